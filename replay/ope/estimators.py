"""Off-policy estimators as functions of arrays. Unless stated otherwise, every array has shape (rows,).

A weight is the target policy's probability of the row's item over the logging policy's:

    w_i = target(a_i | x_i) / logging(a_i | x_i)
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaincinv, ndtri, stdtrit

from tlbandit.arrays import TINY, Floats, Ints


@dataclass(frozen=True)
class Sample:
    """The sampling design of a log's rows: each row's weight in a mean, and the clusters for its variance."""

    share: Floats  # each row's share of all impressions; the shares add up to 1
    count: Ints  # the number of impressions that each row stands for
    unit: Ints | None  # the user or page of each row, if rows are not independent

    def mean(self, values: Floats) -> float:
        return float(self.share @ values)

    def variance(self, influence: Floats) -> float:
        """Return the variance of the mean of `influence`, which must be centred, clustered by unit.

        The result is never below the variance that independent rows would give.
        """
        parts = self.share * influence
        unclustered = float(np.sum(parts**2 / self.count))
        if self.unit is None:
            return unclustered
        return max(float(np.square(np.bincount(self.unit, parts)).sum()) * self._student_factor, unclustered)

    @cached_property
    def _student_factor(self) -> float:
        """The small-sample factor (t quantile / normal quantile)^2 on the variance, for Kish's number of units."""
        assert self.unit is not None
        units = 1 / np.square(np.bincount(self.unit, self.share)).sum()
        return float(stdtrit(max(units - 1, 1), 0.975) / ndtri(0.975)) ** 2


@dataclass(frozen=True)
class Estimate:
    """A point estimate of a policy's mean reward, with the variance of that estimate."""

    value: float
    variance: float


def ips(sample: Sample, reward: Floats, weight: Floats) -> Estimate:
    """Return the inverse propensity score estimate (Horvitz and Thompson, 1952): the mean of w_i * r_i."""
    value = sample.mean(weight * reward)
    return Estimate(value, sample.variance(weight * reward - value))


def snips(sample: Sample, reward: Floats, weight: Floats) -> Estimate:
    """Return the self-normalised estimate (Swaminathan and Joachims, 2015): mean(w_i * r_i) / mean(w_i)."""
    mean_weight = max(sample.mean(weight), TINY)
    value = sample.mean(weight * reward) / mean_weight
    return Estimate(value, sample.variance(weight * (reward - value) / mean_weight))


def direct_method(values_by_draw: Floats) -> Estimate:
    """Return the posterior mean and variance of the target's value, from its value in each draw of a reward model."""
    count = len(values_by_draw)
    return Estimate(float(values_by_draw.mean()), float(values_by_draw.var(ddof=1)) * (1 + 1 / count))


def doubly_robust(
    sample: Sample, reward: Floats, weight: Floats, predicted_logged: Floats, predicted_target: Floats
) -> Estimate:
    """Return the doubly robust estimate (Dudík, Langford and Li, 2011): the mean of

        v_i = q(x_i, target) + w_i * (r_i - q(x_i, a_i))

    The predictions q must be cross-fitted. If w is computed for the items' categories and not for single items, this is
    OffCEM (Saito, Ren and Joachims, 2023).
    """
    values = predicted_target + weight * (reward - predicted_logged)
    value = sample.mean(values)
    return Estimate(value, sample.variance(values - value))


def gamma_interval(estimate: Estimate, one_reward: float) -> tuple[float, float]:
    """Return Fay and Feuer's (1997) 95% interval for a weighted count, which holds with few clicks.

    Its upper end allows for one further reward, which would add `one_reward` to the estimate.
    """
    value = max(estimate.value, 0.0)
    variance = estimate.variance
    low = gammaincinv(value**2 / variance, 0.025) * variance / value if value > 0 and variance > 0 else value
    mean = value + one_reward
    variance = variance + one_reward**2
    high = gammaincinv(mean**2 / variance, 0.975) * variance / mean if mean > 0 and variance > 0 else value
    # The gamma distribution's upper quantile collapses when its variance dwarfs its mean.
    return float(low), float(max(high, value + ndtri(0.975) * np.sqrt(estimate.variance)))
