"""Confidence sequences for the ratio of two rates: intervals that hold however often one looks at them.

Two sides have had y and y' rewards from the exposures e and e'. If the rewards are Poisson and the first side's rate is
exp(theta) times the other's, then each reward falls to the first side with the probability

    p(theta) = e exp(theta) / (e exp(theta) + e')

With the likelihood L(p) = p^y (1 - p)^y' and M as its mean under a prior, M / L(p(theta)) is a martingale at the true
theta. So the probability that it ever reaches 1 / alpha is at most alpha (Ville's inequality), and the values of theta
for which it is lower are a confidence sequence (Robbins, 1970; Lindon and Malek, 2022).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, expit, gammaln, log_expit, logsumexp, ndtri, xlogy

from tlbandit.arrays import TINY, Floats

# The prior mixes two beta distributions, under which theta has a mean of 0 and about these standard deviations. The
# narrow one finds the usual lifts soonest, and the wide one lets a broken variant show after a few rewards.
PRIOR_SDS = (0.1, 1.0)
PRIOR_WEIGHTS = (0.8, 0.2)
# A test of the recommended length reaches a decision at its last look with this probability. Earlier looks add to it.
POWER = 0.85
# The test for a sample ratio mismatch has a Dirichlet prior that is worth this many users.
SPLIT_PRIOR_SIZE = 100
_LARGEST_LOG_RATIO = 30.0
_BISECTIONS = 40


class PairCounts(NamedTuple):
    """The rewards and exposures of some variants and of what each is compared with. All four have the same shape.

    They are effective counts: scaled so that the rewards vary as much as Poisson counts would.
    """

    rewards: Floats
    exposure: Floats
    reference_rewards: Floats
    reference_exposure: Floats

    @property
    def log_exposure_ratio(self) -> Floats:
        return np.log(self.exposure + TINY) - np.log(self.reference_exposure + TINY)

    @property
    def log_ratio(self) -> Floats:
        """The estimate of theta. It is infinite if only one side has rewards, and NaN if neither has."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(self.rewards) - np.log(self.reference_rewards) - self.log_exposure_ratio


class Lifts(NamedTuple):
    """Each variant's relative lift, rate / reference rate - 1, with the ends of its interval."""

    value: Floats
    low: Floats
    high: Floats


def lifts_of(counts: PairCounts, alpha: float) -> Lifts:
    """Return the lifts with their confidence sequence, whose probability of ever missing is at most `alpha`.

    The upper end is infinite while the reference has no rewards.
    """
    least_log_likelihood = _log_marginal_likelihood(counts) + np.log(alpha)

    def is_plausible(log_ratio: Floats) -> np.ndarray:
        return _log_likelihood(counts, log_ratio) > least_log_likelihood

    estimate = np.clip(np.nan_to_num(counts.log_ratio), -_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO)
    low = np.where(counts.rewards > 0, _boundary(is_plausible, estimate, -_LARGEST_LOG_RATIO), -np.inf)
    high = np.where(counts.reference_rewards > 0, _boundary(is_plausible, estimate, _LARGEST_LOG_RATIO), np.inf)
    return Lifts(np.expm1(counts.log_ratio), np.expm1(low), np.expm1(high))


def p_values_of_loss(counts: PairCounts) -> Floats:
    """Return p-values, valid at any time, against a lift of 0 or more: L(p(0)) / M if the estimate is below 0, or 1.

    A p-value is below alpha exactly when the upper end of the confidence sequence at that alpha is below 0.
    """
    return np.where(counts.log_ratio < 0, np.exp(-np.maximum(_log_evidence(counts), 0.0)), 1.0)


def growth_to_detect(exposure: float, reference_exposure: float, lift: float, alpha: float) -> float:
    """Return by what factor two exposures must grow until the interval excludes 0 with the probability `POWER`.

    An exposure is the effective number of rewards that a side would have at the reference's rate, and the first side's
    true `lift` is above 0. The interval must exclude 0 even if the estimate of theta falls short by z(POWER) standard
    errors, where the squared standard error is 1 / y + 1 / y'.
    """

    def is_too_short(log_growth: Floats) -> np.ndarray:
        grown = np.exp(log_growth) * exposure
        grown_reference = np.exp(log_growth) * reference_exposure
        rewards = grown * (1 + lift)
        pessimistic_log_ratio = np.log1p(lift) - ndtri(POWER) * np.sqrt(1 / rewards + 1 / grown_reference)
        share = expit(pessimistic_log_ratio + np.log(exposure / reference_exposure))
        total = rewards + grown_reference
        counts = PairCounts(share * total, grown, (1 - share) * total, grown_reference)
        return (pessimistic_log_ratio <= 0) | (_log_evidence(counts) < -np.log(alpha))

    one_reward = -np.log(min(exposure * (1 + lift), reference_exposure))
    return float(np.exp(_boundary(is_too_short, np.asarray(one_reward), one_reward + _LARGEST_LOG_RATIO)))


def split_p_value(sizes: Floats, shares: Floats) -> float:
    """Return a p-value, valid at any time, for the hypothesis that the variants' `sizes` are multinomial in `shares`.

    It is the likelihood of the shares over the mean likelihood under a Dirichlet prior (Lindon and Malek, 2022).
    """

    def log_beta(parameters: Floats) -> float:
        return float(gammaln(parameters).sum() - gammaln(parameters.sum()))

    prior = SPLIT_PRIOR_SIZE * shares
    log_bayes_factor = log_beta(prior + sizes) - log_beta(prior) - xlogy(sizes, shares).sum()
    return float(np.exp(-max(log_bayes_factor, 0.0)))


def _log_evidence(counts: PairCounts) -> Floats:
    """Return ln(M / L(p(0))), the log Bayes factor against equal rates."""
    return _log_marginal_likelihood(counts) - _log_likelihood(counts, np.zeros(()))


def _log_likelihood(counts: PairCounts, log_ratio: Floats) -> Floats:
    """Return ln L(p(theta)) at theta = `log_ratio`."""
    log_odds = log_ratio + counts.log_exposure_ratio
    return counts.rewards * log_expit(log_odds) + counts.reference_rewards * log_expit(-log_odds)


def _log_marginal_likelihood(counts: PairCounts) -> Floats:
    """Return ln M. Each component of the prior is Beta(a, b), with mean p(0) and with 1 / a + 1 / b = sd ** 2."""
    parts = []
    for deviation, weight in zip(PRIOR_SDS, PRIOR_WEIGHTS, strict=True):
        a = 1 / (deviation**2 * expit(-counts.log_exposure_ratio))
        b = 1 / (deviation**2 * expit(counts.log_exposure_ratio))
        parts.append(np.log(weight) + betaln(a + counts.rewards, b + counts.reference_rewards) - betaln(a, b))
    return logsumexp(parts, axis=0)


def _boundary(holds: Callable[[Floats], np.ndarray], inside: Floats, outside: Floats | float) -> Floats:
    """Return by bisection where a condition that `holds` at `inside` stops holding, on the way to `outside`."""
    for _ in range(_BISECTIONS):
        middle = (inside + outside) / 2
        is_inside = holds(middle)
        inside = np.where(is_inside, middle, inside)
        outside = np.where(is_inside, outside, middle)
    return inside
