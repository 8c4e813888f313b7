"""Defines the UCB2 policy, an upper confidence bound that keeps each choice for an epoch of several rounds."""

import math
from dataclasses import dataclass

from ..kernels.jit import helper
from ..kernels.layout import Arms, Group, arm_at
from ..kernels.rng import Rng
from .base import setting
from .compiled import ArmNumber, State
from .index import IndexPolicy


@dataclass(frozen=True)
class UCB2(IndexPolicy):
    """Picks the arm with the highest upper confidence bound, and keeps it until its count has grown by a share `alpha`.

    Untried arms come first, and the bound is `s/n + sqrt((1 + alpha) ln(e t / n) / (2 n))`. An arm has been shown n
    times and earned s, and t is the total of n over all arms.

    Auer, Cesa-Bianchi and Fischer (2002), "Finite-time analysis of the multiarmed bandit problem".

    Args:
        alpha: The share, from 0 to 1, by which an arm's impressions grow before the policy chooses again.
        half_life: The number of rounds after which past counts have half their weight. By default they never decay.

    Example:
        >>> from bandits import Bandit
        >>> bandit = Bandit(UCB2(1), ["a", "b"])
        >>> bandit.warm_start({"a": (4, 3), "b": (4, 2)})
        >>> [bandit.select() for _ in range(5)]
        ['a', 'a', 'a', 'a', 'b']
    """

    name = "ucb2"
    alpha: float = setting(0.5, least=0, most=1, unnamed=True)

    _epoch_arm = ArmNumber()
    _epoch_left = State()

    def level(self, total: float, count: int) -> float:
        """Return ln(e t), where t is the `total` of impressions. The `count` of arms is not used."""
        return 1.0 + math.log(max(total, 1.0))

    def index(self, arm: Group, level: float) -> float:
        """Return UCB2's upper bound on the `arm`'s mean reward at the `level` ln(e t), or infinity if it is untried."""
        # Between epochs the paper's tau(r) equals the arm's count, so no epoch number is kept.
        if not arm.shown:
            return math.inf
        spread = (1.0 + self.alpha) * max(level - math.log(arm.shown), 0.0) / (2.0 * arm.shown)
        return arm.reward / arm.shown + math.sqrt(spread)

    def select(self, arms: Arms, rng: Rng) -> int:
        """Return the current epoch's arm, or start an epoch with the best of the `arms`, breaking ties with `rng`."""
        arms._ties = 1
        if self._epoch_left < 1.0 or not arms.is_eligible(self._epoch_arm):
            self._epoch_arm = self._highest(arms, rng)
            self._epoch_left = _epoch_length(arm_at(arms, self._epoch_arm).shown, self.alpha)
        self._epoch_left -= 1.0
        return self._epoch_arm

    propensity = IndexPolicy.propensity


@helper
def _epoch_length(shown: float, alpha: float) -> float:
    """Return how many rounds to keep an arm with `shown` impressions: until they reach the next ceil((1 + alpha)^r)."""
    if shown * alpha <= 1.0:
        return 1.0
    # Start a step short, in case the logarithms rounded up.
    epoch = float(math.floor(math.log(shown) / math.log1p(alpha)))
    while (1.0 + alpha) ** epoch <= shown:
        epoch += 1.0
    return math.ceil((1.0 + alpha) ** epoch) - shown
