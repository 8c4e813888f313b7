"""Defines the softmax (Boltzmann) policy, which picks better arms more often."""

import math
from dataclasses import dataclass

from ..kernels import sum_tree
from ..kernels.layout import Arms, Group, arm_at
from ..kernels.rng import Rng
from .base import setting
from .compiled import CountingPolicy, State


@dataclass(frozen=True)
class Softmax(CountingPolicy):
    """Picks each arm with a probability in proportion to `exp(mean reward / temperature)`.

    An arm that was never shown has a mean of 0.

    Args:
        temperature: A higher value makes the picks more uniform, and a lower one makes them greedier.
        half_life: The number of rounds after which past counts have half their weight. By default they never decay.

    Example:
        >>> from bandits import Bandit
        >>> bandit = Bandit(Softmax(0.5), ["a", "b"])
        >>> bandit.update("a", 1)
        >>> round(bandit.probabilities()["a"], 1)
        0.9
    """

    name = "softmax"
    temperature: float = setting(0.1, above=0, unnamed=True)

    _shift = State()  # This is subtracted from every mean, so that the weights stay in a float's range.

    def select(self, arms: Arms, rng: Rng) -> int:
        sum_tree.keep_in_range(self, arms)
        return sum_tree.draw(self, arms, rng)

    def propensity(self, arms: Arms, arm: int, rng: Rng) -> float:
        return sum_tree.share(self, arms, arm)

    def _refresh(self, arms: Arms, arm: int) -> None:
        """Move the `arm` to the sum tree's group for its current mean reward."""
        counts = arm_at(arms, arm)
        sum_tree.refile(self, arms, arm, 1.0, counts.reward / counts.shown if counts.shown else 0.0)

    def _weight(self, arms: Arms, group: Group) -> float:
        """Return the sampling weight of one arm of the `group`, whose `reward` field holds its mean reward."""
        return math.exp((group.reward - self._shift) / self.temperature)
