"""Each variant's probability of being the best, and the share of the next period's traffic that follows from it."""

import numpy as np

from tlbandit.arrays import Flags, Floats, divide

from .tallies import Tallies

_DRAWS = 20_000
_MOST_STEPS = 100
_TOLERANCE = 1e-6
# A variant's share is proportional to this power of its probability of being best. Thompson sampling uses 1.
SHARPNESS = 1.5
# A variant with no evidence against it keeps at least this share, unless such shares would sum to over `MOST_RESERVED`.
LEAST_SHARE = 0.01
MOST_RESERVED = 0.1


def probabilities_of_best(tallies: Tallies) -> Floats:
    """Return each variant's posterior probability of having the highest rate.

    The model is  rewards[s, v] / dispersion[v] ~ Poisson(n[s, v] * level[s] * rate[v])  for stratum s and variant v,
    where n is the impressions divided by the dispersion. Each stratum's level is a free parameter, so that a trend
    favours no variant. Each rate has the prior Gamma(1, 1), which is worth one reward. The posterior of the log rates
    is approximated as normal (Laplace's method).
    """
    log_rates, information = _fit_log_rates(tallies)
    normals = np.random.default_rng(0).standard_normal((_DRAWS, len(log_rates)))
    draws = log_rates + normals @ np.linalg.inv(np.linalg.cholesky(information))
    return np.bincount(draws.argmax(axis=1), minlength=len(log_rates)) / _DRAWS


def _fit_log_rates(tallies: Tallies) -> tuple[Floats, Floats]:
    """Return the posterior mode of the variants' log rates and the information matrix there, by Newton's method."""
    impressions = tallies.impressions / tallies.dispersion
    rewards = tallies.rewards / tallies.dispersion
    stratum_rewards = rewards.sum(axis=1, keepdims=True)
    log_rates = np.zeros(impressions.shape[1])
    for _ in range(_MOST_STEPS):
        rates = np.exp(log_rates)
        shares = divide(impressions * rates, (impressions @ rates)[:, None])
        expected = stratum_rewards * shares
        gradient = np.sum(rewards - expected, axis=0) + 1 - rates
        information = np.diag(expected.sum(axis=0) + rates) - expected.T @ shares
        step = np.linalg.solve(information, gradient)
        largest_change = np.abs(step).max()
        log_rates += step / max(largest_change, 1.0)
        if largest_change < _TOLERANCE:
            break
    return log_rates, information


def next_shares(p_best: Floats, p_values: Floats, is_beaten: Flags) -> Floats:
    """Return each variant's share of the next period's traffic.

    Each variant keeps `LEAST_SHARE` times the square root of its entry of `p_values`, which test whether it is as good
    as the leader. The rest is divided in proportion to `p_best ** SHARPNESS`. Only a variant flagged in `is_beaten`
    gets nothing.
    """
    minimum_shares = min(LEAST_SHARE, MOST_RESERVED / len(p_best)) * np.sqrt(p_values) * ~is_beaten
    weights = p_best**SHARPNESS * ~is_beaten
    return minimum_shares + (1 - minimum_shares.sum()) * weights / weights.sum()
