"""Defines the epsilon-greedy policy, which explores uniformly in a share of its rounds."""

from dataclasses import dataclass

from ..kernels import heap
from ..kernels.layout import NONE, Arms, Group, arm_at, group_at, is_barred
from ..kernels.rng import Rng
from .base import setting
from .compiled import CountingPolicy


@dataclass(frozen=True)
class EpsilonGreedy(CountingPolicy):
    """Picks a uniformly random arm with probability `epsilon`, and otherwise the arm with the highest mean reward.

    An arm that was never shown has a mean of 0.

    Args:
        epsilon: The probability of picking a uniformly random arm.
        decay: If given, that probability is `epsilon decay / (decay + t)` in round t, so it has halved by
            round `decay`.
        half_life: The number of rounds after which past counts have half their weight. By default they never decay.

    Example:
        >>> from bandits import Bandit
        >>> bandit = Bandit(EpsilonGreedy(0.2, decay=100), ["a", "b"], seed=0)
        >>> bandit.warm_start({"a": (100, 30)})
        >>> round(bandit.decide().propensity, 2)
        0.95
    """

    name = "epsilon-greedy"
    epsilon: float = setting(0.1, least=0, most=1, unnamed=True)
    decay: float | None = setting(None, above=0)

    def select(self, arms: Arms, rng: Rng) -> int:
        return arms.any_eligible(rng) if rng.uniform() < self._epsilon(arms) else heap.highest(self, arms, rng)

    def propensity(self, arms: Arms, arm: int, rng: Rng) -> float:
        """Return the probability of picking the `arm` from the `arms`, at random or greedily. It may use `rng`."""
        epsilon = self._epsilon(arms)
        return (1.0 - epsilon) * heap.share_of_highest(self, arms, arm, rng) + epsilon / arms.eligible_count

    def _index_now(self, arms: Arms, group: Group) -> float:
        """Return the mean reward of the `group`'s arms, which this policy stores in `group.reward`."""
        return group.reward

    def _epsilon(self, arms: Arms) -> float:
        """Return the probability of exploring in this round, which falls with the impressions if `decay` is set."""
        return self.epsilon * self.decay / (self.decay + arms.total) if self.decay else self.epsilon

    def _refresh(self, arms: Arms, arm: int) -> None:
        """Move the `arm` to the heap's group for its current mean reward, or out of the heap if it is not open."""
        # Groups are keyed by the mean alone, so that 1 of 2 and 2 of 4 tie.
        counts = arm_at(arms, arm)
        mean = counts.reward / counts.shown if counts.shown else 0.0
        if counts.group == NONE or group_at(arms, counts.group).reward != mean or is_barred(arms, arm):
            heap.refile(self, arms, arm, 1.0, mean, 0.0)

    def _bracket(self, arms: Arms, group: Group) -> tuple[float, float]:
        """Return the `group`'s mean reward as both the lower and the upper bound on its index, which is that mean."""
        return group.reward, group.reward
