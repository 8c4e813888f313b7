from dataclasses import dataclass

from ..core.layout import Node, Rng
from ..core.picking import any_arm
from ..policy import Policy


@dataclass(frozen=True)
class Random(Policy):
    """Every arm is equally likely, whatever it has earned."""

    name = "random"
    learns = False

    @staticmethod
    def select_kernel(node: Node, rng: Rng) -> int:
        return any_arm(node, rng)

    @staticmethod
    def chance_kernel(node: Node, rng: Rng, arm: int) -> float:
        return 1.0 / (node.size - node.barred_count)
