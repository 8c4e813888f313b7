import math
from dataclasses import dataclass

from ..core import ranking
from ..core.compiling import inlined, outlined
from ..core.layout import Group, Node, Rng, arm_at
from ..policy import CountingPolicy

_CERTAIN = 1e300  # the depth of a rate of 1: above every other index, yet below an untried arm's


@dataclass(frozen=True)
class KLUCB(CountingPolicy):
    """Untried arms first, then the highest q for which `n KL(s/n, q) <= ln t`.

    Garivier and Cappé (2011), "The KL-UCB algorithm for bounded stochastic bandits and beyond", c = 0.
    """

    name = "kl-ucb"
    counts_pending = True

    @staticmethod
    def select_kernel(node: Node, rng: Rng) -> int:
        if ranking.is_stale(node):
            ranking.move_horizon(node)
            ranking.rebracket(node, _bracket)
        return ranking.highest(node, rng, _index)

    @staticmethod
    def update_kernel(node: Node, arm: int, shown: float, reward: float) -> None:
        record = arm_at(node, arm)
        ranking.refile(node, arm, record.shown, record.reward, 0, _bracket)


@outlined
def _depth(group: Group, rounds: float) -> float:
    """The index as a depth, in which the divergence is convex: Newton's steps from above never overshoot."""
    if not group.shown:
        return math.inf
    mean, allowed = group.reward / group.shown, math.log(max(rounds, 1.0)) / group.shown
    if mean >= 1.0:
        return _CERTAIN
    if not mean or not allowed:
        return allowed - math.log1p(-mean)
    budget = allowed - (mean * math.log(mean) + (1.0 - mean) * math.log1p(-mean))
    depth = budget / (1.0 - mean)
    above = mean + allowed + math.sqrt(allowed * (allowed + 2.0 * mean))
    if above < 1.0:
        depth = min(depth, -math.log1p(-above))
    for _ in range(60):
        rate = -math.expm1(-depth)
        step = ((1.0 - mean) * depth - mean * math.log(rate) - budget) * rate / (rate - mean)
        if not step > 1e-13 * depth:
            break
        depth -= step
    return depth


@inlined
def _index(node: Node, group: Group) -> float:
    return _depth(group, node.total)


@inlined
def _bracket(node: Node, group: Group) -> tuple[float, float]:
    return _depth(group, node.total), _depth(group, max(node.horizon, node.total)) * (1.0 + 1e-9)
