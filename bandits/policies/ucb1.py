"""Defines the UCB1 policy, which picks by an upper confidence bound on each arm's mean reward."""

import math
from dataclasses import dataclass

from ..kernels.layout import Group
from .base import setting
from .index import IndexPolicy


@dataclass(frozen=True)
class UCB1(IndexPolicy):
    """Picks untried arms first, and then the arm with the highest `s/n + sqrt(c ln t / n)`.

    An arm has been shown n times and earned s, and t is the total of n over all arms.

    Auer, Cesa-Bianchi and Fischer (2002), "Finite-time analysis of the multiarmed bandit problem".

    Args:
        c: The weight of exploration. A higher value explores more.
        half_life: The number of rounds after which past counts have half their weight. By default they never decay.

    Example:
        >>> from bandits import Bandit
        >>> bandit = Bandit(UCB1(c=0.5), ["a", "b"])
        >>> bandit.update("a", 1)
        >>> bandit.select()
        'b'
    """

    name = "ucb1"
    c: float = setting(2.0, least=0, most=1e9)

    def level(self, total: float, count: int) -> float:
        """Return sqrt(c ln t), where t is the `total` of impressions. The `count` of arms is not used."""
        return math.sqrt(self.c * math.log(max(total, 1.0)))

    def index(self, arm: Group, level: float) -> float:
        """Return the `arm`'s mean reward plus `level` / sqrt(its impressions), or infinity if it is untried."""
        return arm.reward / arm.shown + level / math.sqrt(arm.shown) if arm.shown else math.inf
