from dataclasses import dataclass

from ..core.layout import Node, Rng
from ..policy import Policy


@dataclass(frozen=True)
class Random(Policy):
    """Every arm is equally likely, whatever it has earned."""

    name = "random"
    has_rule = False
    learns = False

    @staticmethod
    def chance_kernel(node: Node, rng: Rng, arm: int) -> float:
        return 1.0 / (node.size - node.barred_count)
