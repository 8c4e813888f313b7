import math
from dataclasses import dataclass

from ..core import lottery
from ..core.compiling import inlined
from ..core.layout import Group, Node, Rng, arm_at
from ..policy import CountingPolicy


@dataclass(frozen=True)
class Softmax(CountingPolicy):
    """Arms in proportion to `exp(mean / temperature)`, an untried arm's mean being 0."""

    name = "softmax"
    temperature: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("temperature", lambda value: value > 0, "above 0")

    @staticmethod
    def select_kernel(node: Node, rng: Rng) -> int:
        lottery.keep_in_range(node, _weight)
        return lottery.draw(node, rng)

    @staticmethod
    def chance_kernel(node: Node, rng: Rng, arm: int) -> float:
        return lottery.share(node, arm)

    @staticmethod
    def update_kernel(node: Node, arm: int, shown: float, reward: float) -> None:
        record = arm_at(node, arm)
        lottery.refile(node, arm, 1.0, record.reward / record.shown if record.shown else 0.0, _weight)


@inlined
def _weight(node: Node, group: Group) -> float:
    return math.exp((group.reward - node.level) / node.parameter)
