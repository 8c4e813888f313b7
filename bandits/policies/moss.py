"""Defines the MOSS policy, an upper confidence bound whose bonus ends once an arm has had its share of the rounds."""

import math
from dataclasses import dataclass

from ..kernels.layout import Group
from .index import IndexPolicy


@dataclass(frozen=True)
class MOSS(IndexPolicy):
    """Picks untried arms first, and then the one of K arms with the highest `s/n + sqrt(max(ln(t / (K n)), 0) / n)`.

    An arm has been shown n times and earned s, and t is the total of n over all arms.

    Audibert and Bubeck (2009), "Minimax policies for adversarial and stochastic bandits", with the rounds so far in
    place of the horizon.

    Args:
        half_life: The number of rounds after which past counts have half their weight. By default they never decay.

    Example:
        >>> from bandits import Bandit
        >>> bandit = Bandit(MOSS(), ["a", "b"])
        >>> bandit.warm_start({"a": (100, 30), "b": (100, 20)})
        >>> bandit.select()
        'a'
    """

    name = "moss"

    def level(self, total: float, count: int) -> float:
        """Return the mean impressions per arm, t / K, from the `total` of impressions and the `count` of arms."""
        return total / max(count, 1)

    def index(self, arm: Group, level: float) -> float:
        """Return the `arm`'s mean reward, plus a bonus while its impressions are fewer than `level`.

        An untried arm gets infinity.
        """
        if not arm.shown:
            return math.inf
        bonus = math.sqrt(math.log(level / arm.shown) / arm.shown) if level > arm.shown else 0.0
        return arm.reward / arm.shown + bonus
