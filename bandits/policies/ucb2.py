import math
from dataclasses import dataclass

from ..core import ranking
from ..core.compiling import inlined
from ..core.layout import Group, Node, Rng, arm_at, is_barred
from ..policy import CountingPolicy


@dataclass(frozen=True)
class UCB2(CountingPolicy):
    """Like UCB1, but stays with its choice until that arm's count has grown by the share `alpha`.

    Auer, Cesa-Bianchi and Fischer (2002), "Finite-time analysis of the multiarmed bandit problem".
    Between epochs the paper's tau(r) equals the arm's count, so no epoch number is kept.
    """

    name = "ucb2"
    counts_pending = True
    alpha: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("alpha", lambda value: 0 <= value <= 1, "between 0 and 1")

    @staticmethod
    def select_kernel(node: Node, rng: Rng) -> int:
        node.ties = 1
        if node.streak_left < 1.0 or is_barred(node, node.streak_arm):
            if ranking.is_stale(node):
                ranking.move_horizon(node)
                node.low, node.high = _log_rounds(node.total), _log_rounds(node.horizon)
                ranking.rebracket(node, _bracket)
            node.streak_arm = ranking.highest(node, rng, _index)
            node.streak_left = _epoch_length(arm_at(node, node.streak_arm).shown, node.parameter)
        node.streak_left -= 1.0
        return node.streak_arm

    @staticmethod
    def update_kernel(node: Node, arm: int, shown: float, reward: float) -> None:
        record = arm_at(node, arm)
        ranking.refile(node, arm, record.shown, record.reward, 0, _bracket)


@inlined
def _epoch_length(shown: float, alpha: float) -> float:
    """Rounds until the count reaches the next value of ceil((1 + alpha)^r)."""
    if shown * alpha <= 1.0:
        return 1.0
    # Start a step short, in case the logarithms rounded up.
    epoch = float(math.floor(math.log(shown) / math.log1p(alpha)))
    while (1.0 + alpha) ** epoch <= shown:
        epoch += 1.0
    return math.ceil((1.0 + alpha) ** epoch) - shown


@inlined
def _log_rounds(rounds: float) -> float:
    return 1.0 + math.log(max(rounds, 1.0))


@inlined
def _index_at(node: Node, group: Group, log_rounds: float) -> float:
    """`group.rate` holds ln n."""
    if not group.shown:
        return math.inf
    spread = (1.0 + node.parameter) * max(log_rounds - group.rate, 0.0) / (2.0 * group.shown)
    return group.reward / group.shown + math.sqrt(spread)


@inlined
def _index(node: Node, group: Group) -> float:
    return _index_at(node, group, _log_rounds(node.total))


@inlined
def _bracket(node: Node, group: Group) -> tuple[float, float]:
    group.rate = math.log(group.shown) if group.shown else 0.0
    return _index_at(node, group, node.low), _index_at(node, group, node.high)
