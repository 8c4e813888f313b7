import math
from dataclasses import dataclass

from ..core import lottery
from ..core.compiling import inlined
from ..core.draws import uniform
from ..core.layout import NONE, Group, Node, Rng, arm_at
from ..core.picking import any_arm
from ..policy import Policy


@dataclass(frozen=True)
class Exp3(Policy):
    """Exponential weights on importance-weighted rewards, with the share `gamma` of picks uniform.

    Auer, Cesa-Bianchi, Freund and Schapire (2002), "The nonstochastic multiarmed bandit problem".
    """

    name = "exp3"
    gamma: float = 0.1

    def __post_init__(self) -> None:
        self._require("gamma", lambda value: 0 < value <= 1, "above 0 and at most 1")

    @staticmethod
    def select_kernel(node: Node, rng: Rng) -> int:
        lottery.keep_in_range(node, _weight)
        return any_arm(node, rng) if uniform(rng) < node.parameter else lottery.draw(node, rng)

    @staticmethod
    def chance_kernel(node: Node, rng: Rng, arm: int) -> float:
        return _chance(node, arm)

    @staticmethod
    def update_kernel(node: Node, arm: int, shown: float, reward: float) -> None:
        record = arm_at(node, arm)  # `extra` is its log weight
        if reward and record.group != NONE:
            lottery.keep_in_range(node, _weight)
            record.extra += node.parameter * reward / (_chance(node, arm) * (node.size - node.barred_count))
        if reward or not shown:
            lottery.refile(node, arm, 1.0, record.extra, _weight)


@inlined
def _chance(node: Node, arm: int) -> float:
    return (1.0 - node.parameter) * lottery.share(node, arm) + node.parameter / (node.size - node.barred_count)


@inlined
def _weight(node: Node, group: Group) -> float:
    return math.exp(group.reward - node.level)
