from dataclasses import dataclass

from ..core import beta, ranking
from ..core.compiling import inlined
from ..core.layout import Group, Node, Rng, arm_at
from ..policy import CountingPolicy


@dataclass(frozen=True)
class BayesUCB(CountingPolicy):
    """The highest `1 - 1/(t+1)` quantile of Beta(1+s, 1+n-s).

    Kaufmann, Cappé and Garivier (2012), "On Bayesian upper confidence bounds for bandit problems", c = 0.
    """

    name = "bayes-ucb"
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


@inlined
def _index(node: Node, group: Group) -> float:
    return beta.quantile(1.0 + group.reward, 1.0 + (group.shown - group.reward), 1.0 / (node.total + 1.0))


@inlined
def _bracket(node: Node, group: Group) -> tuple[float, float]:
    a, b = 1.0 + group.reward, 1.0 + (group.shown - group.reward)
    return beta.bracket_quantiles(a, b, node.total + 1.0, max(node.horizon, node.total) + 1.0)
