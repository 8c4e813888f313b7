"""The gamma-Poisson model of items' rates, whose marginal likelihood has a closed form.

    rate ~ Gamma(shape, shape / mean),    rewards ~ Poisson(rate * exposure)

Comparing such likelihoods is valid for an adaptive logging policy too, since its picks depended only on rewards that
the likelihood conditions on.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from tlbandit.arrays import TINY, Floats

SHAPES = np.geomspace(0.25, 4_096, 15)  # These shapes range from widely spread rates to almost equal ones.


class GammaFit(NamedTuple):
    """The gamma distribution of items' rates that best explains their counts."""

    shape: float
    mean: float
    log_likelihood: float


def log_marginal(exposure: Floats, rewards: Floats, shape: Floats | float, mean: Floats | float) -> Floats:
    """Return each item's log likelihood with its rate integrated out, up to a term that is free of the parameters."""
    prior_exposure = shape / np.maximum(mean, TINY)
    return (
        gammaln(shape + rewards)
        - gammaln(shape)
        - shape * np.log1p(exposure / prior_exposure)
        - rewards * np.log(prior_exposure + exposure)
    )


def mean_given(exposure: Floats, rewards: Floats, shapes: Floats) -> Floats:
    """Return a column with the maximum-likelihood mean rate for each of the gamma `shapes`, also a column."""
    mean = np.full(shapes.shape, (rewards.sum() + 0.5) / (exposure.sum() + 1))
    for _ in range(4):
        weight = shapes / (shapes + mean * exposure)
        mean = ((weight @ rewards + 0.01) / (weight @ exposure + 0.02))[:, None]
    return mean


def fit(exposure: Floats, rewards: Floats) -> GammaFit:
    """Return the gamma prior, among those with one of `SHAPES`, that makes the items' rewards most likely."""
    means = mean_given(exposure, rewards, SHAPES[:, None])
    likelihoods = log_marginal(exposure, rewards, SHAPES[:, None], means).sum(axis=1)
    best = likelihoods.argmax()
    return GammaFit(SHAPES[best], means[best, 0], likelihoods[best])
