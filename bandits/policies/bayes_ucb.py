"""Defines the Bayes-UCB policy, which picks by an upper quantile of each arm's posterior."""

from dataclasses import dataclass

from ..kernels.beta import bracket_quantiles, quantile
from ..kernels.layout import Arms, Group
from .index import IndexPolicy
from .priors import BetaPolicy


@dataclass(frozen=True)
class BayesUCB(BetaPolicy, IndexPolicy):
    """Picks the arm with the highest `1 - 1/(t+1)` quantile of its posterior, Beta(alpha + s, beta + n - s).

    An arm has been shown n times and earned s, and t is the total of n over all arms.

    Kaufmann, Cappé and Garivier (2012), "On Bayesian upper confidence bounds for bandit problems", c = 0.

    Args:
        alpha: The number of clicks that the prior stands for, 0.01 or more.
        beta: The number of impressions without a click that the prior stands for, 0.01 or more.
        half_life: The number of rounds after which past counts have half their weight. By default they never decay.

    Example:
        >>> from bandits import Bandit
        >>> bandit = Bandit(BayesUCB(alpha=1, beta=20), range(1_000))
        >>> bandit.update(7, 1)
        >>> bandit.select()
        7
    """

    name = "bayes-ucb"

    def level(self, total: float, count: int) -> float:
        """Return t + 1, where t is the `total` of impressions. The `count` of arms is not used."""
        return total + 1.0

    def index(self, arm: Group, level: float) -> float:
        """Return the `1 - 1/level` quantile x of the `arm`'s posterior at this `level`, on the scale -ln(1 - x)."""
        a, b = self._posterior(arm)
        return quantile(a, b, 1.0 / level)

    def _bracket(self, arms: Arms, group: Group) -> tuple[float, float]:
        """Return a lower bound on the `group`'s index now, and an upper bound that holds until `arms._valid_until`."""
        a, b = self._posterior(group)
        return bracket_quantiles(a, b, arms.total + 1.0, max(arms._valid_until, arms.total) + 1.0)
