import math
from dataclasses import dataclass

from ..core import ranking
from ..core.compiling import inlined
from ..core.layout import Group, Node, Rng, arm_at
from ..policy import CountingPolicy


@dataclass(frozen=True)
class UCB1(CountingPolicy):
    """Untried arms first, then the highest `s/n + sqrt(2 ln t / n)`.

    Auer, Cesa-Bianchi and Fischer (2002), "Finite-time analysis of the multiarmed bandit problem".
    """

    name = "ucb1"
    counts_pending = True

    @staticmethod
    def select_kernel(node: Node, rng: Rng) -> int:
        if ranking.is_stale(node):
            ranking.move_horizon(node)
            node.low, node.high = _width(node.total), _width(node.horizon)
            ranking.rebracket(node, _bracket)
        return ranking.highest(node, rng, _index)

    @staticmethod
    def update_kernel(node: Node, arm: int, shown: float, reward: float) -> None:
        record = arm_at(node, arm)
        ranking.refile(node, arm, record.shown, record.reward, 0, _bracket)


@inlined
def _width(rounds: float) -> float:
    return math.sqrt(2.0 * math.log(max(rounds, 1.0)))


@inlined
def _index_at(group: Group, width: float) -> float:
    return group.reward / group.shown + width / math.sqrt(group.shown) if group.shown else math.inf


@inlined
def _index(node: Node, group: Group) -> float:
    return _index_at(group, _width(node.total))


@inlined
def _bracket(node: Node, group: Group) -> tuple[float, float]:
    return _index_at(group, node.low), _index_at(group, node.high)
