"""Defines the UCB1-Tuned policy, whose confidence bound uses the variance of each arm's rewards."""

import math
from dataclasses import dataclass

from ..kernels.layout import Arms, Group
from .compiled import ArmState
from .index import IndexPolicy


@dataclass(frozen=True)
class UCBTuned(IndexPolicy):
    """Picks untried arms first, and then the highest `s/n + sqrt(min(1/4, v + sqrt(2 ln t / n)) ln t / n)`.

    An arm has been shown n times and earned s, and t is the total of n over all arms.

    `v` is the variance of the arm's rewards. Counts that come summed, from a warm start or from other workers, are
    taken to be of clicks.

    Auer, Cesa-Bianchi and Fischer (2002), "Finite-time analysis of the multiarmed bandit problem".

    Args:
        half_life: The number of rounds after which past counts have half their weight. By default they never decay.

    Example:
        >>> from bandits import Bandit
        >>> bandit = Bandit(UCBTuned(), ["a", "b"])
        >>> bandit.warm_start({"a": (1_000, 300), "b": (2, 0)})
        >>> bandit.select()
        'b'
    """

    name = "ucb-tuned"
    # This sums r (1 - r) over an arm's rewards. It is 0 for clicks, so arms with equal counts still share a group.
    _fractions = ArmState(fades=True)

    def update(self, arms: Arms, arm: int, shown: float, reward: float) -> None:
        """Add r (1 - r) for a fractional `reward` r to the sum from which the `arm`'s variance is computed.

        Counts with `shown` above 1 are taken to be sums of clicks, which add nothing. `arms` is not used.
        """
        if 0.0 < reward < 1.0 and shown <= 1.0:
            self._fractions[arm] += reward * (1.0 - reward)

    def tag(self, arm: int) -> float:
        """Return the sum of r (1 - r) over the `arm`'s rewards r, from which `index` computes their variance."""
        return self._fractions[arm]

    def index(self, arm: Group, level: float) -> float:
        """Return the `arm`'s mean reward plus a bonus that grows with its variance and with `level`, which is ln t.

        An untried arm gets infinity.
        """
        if not arm.shown:
            return math.inf
        mean, allowed = arm.reward / arm.shown, level / arm.shown
        variance = max(mean * (1.0 - mean) - arm.tag / arm.shown, 0.0)
        return mean + math.sqrt(min(0.25, variance + math.sqrt(2.0 * allowed)) * allowed)
