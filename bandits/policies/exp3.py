"""Defines the Exp3 policy, which assumes nothing about how the rewards are generated."""

import math
from dataclasses import dataclass

from ..kernels import sum_tree
from ..kernels.jit import outlined
from ..kernels.layout import NONE, Arms, Group, arm_at, is_barred
from ..kernels.rng import Rng
from .base import setting
from .compiled import ArmState, CompiledPolicy, State, likely_propensity


@dataclass(frozen=True)
class Exp3(CompiledPolicy):
    """Picks arms at random by exponential weights, which grow with each reward divided by its pick's propensity.

    Among K arms, arm i has the probability `p_i = (1 - gamma) w_i / sum(w) + gamma / K`. A reward r for it multiplies
    its weight by `exp(gamma r / (p_i K))`.

    Auer, Cesa-Bianchi, Freund and Schapire (2002), "The nonstochastic multiarmed bandit problem".

    Args:
        gamma: The share of picks that are uniform.

    Example:
        >>> from bandits import Bandit
        >>> bandit = Bandit(Exp3(0.2), ["a", "b"])
        >>> bandit.warm_start({"a": (5_000, 250), "b": (1_000, 100)})
        >>> round(bandit.probabilities()["b"], 1)
        0.9
    """

    name = "exp3"
    gamma: float = setting(0.1, above=0, most=1, unnamed=True)

    _log_weight = ArmState()
    # A warm start's counts are kept apart, and weighed all together, so that it may come in any number of parts.
    _warm_shown, _warm_reward, _warm_gain = ArmState(), ArmState(), ArmState()
    _warm_total, _weighed_total = State(), State()
    _shift = State()  # This is subtracted from every log weight, so that the weights stay in a float's range.

    def select(self, arms: Arms, rng: Rng) -> int:
        self._bring_up_to_date(arms)
        return arms.any_eligible(rng) if rng.uniform() < self.gamma else sum_tree.draw(self, arms, rng)

    def propensity(self, arms: Arms, arm: int, rng: Rng) -> float:
        self._bring_up_to_date(arms)
        return (1.0 - self.gamma) * sum_tree.share(self, arms, arm) + self.gamma / arms.eligible_count

    def update(self, arms: Arms, arm: int, shown: float, reward: float, propensity: float) -> None:  # type: ignore[override]
        """Raise the `arm`'s log weight by gamma * `reward` / (`propensity` * the number of `arms`).

        If `shown` is 0, the reward is a late click, and the rise is at most the reward.
        """
        if reward and arms.count:
            gain = self.gamma * reward / (propensity * arms.count)
            # A true propensity is at least gamma / count, so gain <= reward. A late click's is unverified, so cap it.
            self._log_weight[arm] += gain if shown else min(gain, reward)
            self._refile(arms, arm)

    def _weighs(self, reward: float) -> bool:
        """Return whether the `reward` needs its propensity. A reward of 0 does not, because it changes no weight."""
        return reward != 0.0

    def _warm_start(self, arms: Arms, arm: int, shown: float, reward: float, propensity: float) -> None:
        """Add a warm start's counts to separate totals, which are turned into weights before the next pick."""
        self._warm_shown[arm] += shown
        self._warm_reward[arm] += reward
        self._warm_total += shown

    def _bring_up_to_date(self, arms: Arms) -> None:
        """Turn any new warm-start counts into weights, and rescale the weights if they are about to overflow."""
        if self._weighed_total != self._warm_total:
            self._weigh_warm_start(arms)
        sum_tree.keep_in_range(self, arms)

    @outlined
    def _weigh_warm_start(self, arms: Arms) -> None:
        """Recompute what the warm start's rewards add to each arm's log weight.

        Their propensities are unknown, and are estimated from each arm's share of the warm start's impressions.
        """
        self._weighed_total = self._warm_total
        for arm in range(arms.size):
            if self._warm_reward[arm]:
                propensity = likely_propensity(self._warm_shown[arm], self._warm_total, 1.0 / arms.count)
                self._warm_gain[arm] = self.gamma * self._warm_reward[arm] / (propensity * arms.count)
                self._refile(arms, arm)

    def _refresh(self, arms: Arms, arm: int) -> None:
        """Insert the `arm` into the sum tree if it is missing there, or remove it if it is no longer open."""
        if arm_at(arms, arm).group == NONE or is_barred(arms, arm):
            self._refile(arms, arm)

    def _refile(self, arms: Arms, arm: int) -> None:
        """Move the `arm` to the sum tree's group for its current log weight, including the part from a warm start."""
        sum_tree.refile(self, arms, arm, 1.0, self._log_weight[arm] + self._warm_gain[arm])

    def _weight(self, arms: Arms, group: Group) -> float:
        """Return the sampling weight of one arm of the `group`, whose `reward` field holds its log weight."""
        return math.exp(group.reward - self._shift)
