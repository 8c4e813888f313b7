from dataclasses import dataclass

from ..core.layout import Node, Rng, is_barred
from ..policy import Policy


@dataclass(frozen=True)
class First(Policy):
    """Always the first listed arm: the baseline of a fixed choice."""

    name = "first"
    learns = False

    @staticmethod
    def select_kernel(node: Node, rng: Rng) -> int:
        arm = 0
        while is_barred(node, arm):
            arm += 1
        return arm

    @staticmethod
    def chance_kernel(node: Node, rng: Rng, arm: int) -> float:
        return 1.0
