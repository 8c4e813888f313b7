"""Poisson regression with a gamma random effect for each item (Hausman, Hall and Griliches, 1984).

    reward_i ~ Poisson(exposure_i * exp(x_i . beta) * u[item_i]),    u ~ Gamma(shape, shape)

With u integrated out, the log likelihood is

    sum_i reward_i x_i . beta  -  sum_a (shape + rewards_a) ln(shape + sum_{i of a} exposure_i exp(x_i . beta))

Every regression of the reward model is this one. Its posterior is approximated by a normal distribution at the mode.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import chdtrc

from tlbandit.arrays import Floats, Ints

from . import gamma

_INTERCEPT_SD = 10.0
_MOST_STEPS = 30
_TOLERANCE = 0.01  # The fit stops when a Newton step's squared length, in standard errors, is below this.
_LONGEST_STEP = 2.0
_MOST_ITEMS_FOR_SHAPE = 5_000


@dataclass(frozen=True)
class Term:
    """Columns of the design matrix, whose coefficients have independent priors N(prior_mean, prior_sd^2)."""

    columns: sparse.csr_array
    prior_sd: float
    prior_mean: float = 0.0
    learns_sd: bool = False  # by empirical Bayes (MacKay, 1992), with `prior_sd` as the upper limit
    least_sd: float = 0.01  # the lower limit of a learnt standard deviation

    @classmethod
    def of_levels(cls, level: Ints, levels: int, prior_sd: float, learns_sd: bool = False) -> "Term":
        """Return a term with one coefficient for each level of a category. A negative level has none."""
        has_level = level >= 0
        starts = np.append(0, np.cumsum(has_level))
        columns = sparse.csr_array((np.ones(starts[-1]), level[has_level], starts), (len(level), levels))
        return cls(columns, prior_sd, learns_sd=learns_sd)

    @classmethod
    def of_values(cls, values: Floats, prior_sd: float, prior_mean: float = 0.0, learns_sd: bool = False) -> "Term":
        """Return a term with one coefficient for each column of `values`, or for its only one."""
        return cls(sparse.csr_array(values.reshape(len(values), -1).astype(float)), prior_sd, prior_mean, learns_sd)


@dataclass(frozen=True)
class Regression:
    """A fitted Poisson regression: the normal posterior of its coefficients, of which the first is the intercept."""

    mean: Floats
    covariance: Floats
    slices: dict[str, slice]  # by term
    fitted: Floats  # each row's mean reward, with its item's random effect at the posterior mean
    vanished: frozenset[str]  # the terms whose learnt standard deviation fell to its lower limit

    def coefficients(self, vector: Floats | None = None) -> dict[str, Floats]:
        """Return a vector of coefficients, by default the posterior mean, split by term."""
        return {name: (self.mean if vector is None else vector)[part] for name, part in self.slices.items()}

    def sample(self, count: int, rng: np.random.Generator) -> list[dict[str, Floats]]:
        """Return `count` posterior draws, each split by term."""
        vectors = rng.multivariate_normal(self.mean, self.covariance, count, check_valid="ignore", method="eigh")
        return [self.coefficients(vector) for vector in vectors]

    def z_score(self, term: str, contrast: Floats | None = None) -> float:
        """Return the posterior mean divided by the posterior standard deviation, for a coefficient or a contrast.

        Without a `contrast`, the `term` must have a single coefficient.
        """
        part = self.slices[term]
        contrast = np.ones(1) if contrast is None else contrast
        return float(contrast @ self.mean[part] / np.sqrt(contrast @ self.covariance[part, part] @ contrast))

    def p_of_equal_levels(self, term: str) -> float:
        """Return the p-value of Wald's test that all the coefficients of a `term` are equal."""
        part = self.slices[term]
        differences = np.diff(np.eye(part.stop - part.start), axis=0)
        gaps = differences @ self.mean[part]
        statistic = gaps @ np.linalg.solve(differences @ self.covariance[part, part] @ differences.T, gaps)
        return float(chdtrc(len(gaps), statistic))


def fit_poisson(
    terms: Mapping[str, Term],
    reward: Floats,
    exposure: Floats,
    item: Ints,
    cluster: Ints | None = None,
    largest_shape: float = np.inf,
) -> Regression:
    """Fit the regression by Newton's method. All arrays have one entry for each row of the terms.

    With `cluster`, the covariance allows for correlation within a cluster, and for weights in `reward` and `exposure`.
    It is the model-based covariance plus any excess of the sandwich estimate over it (Liang and Zeger, 1986).
    `largest_shape` caps the gamma shape, which keeps the variance of the items' random effects away from 0.
    """
    item_count = int(item.max()) + 1
    item_rewards = np.bincount(item, reward, item_count)
    overall = np.log((reward.sum() + 0.5) / (exposure.sum() + 1))
    terms = {"intercept": Term.of_values(np.ones(len(item)), _INTERCEPT_SD, overall), **terms}
    design = sparse.hstack([term.columns for term in terms.values()], "csr")
    sizes = [term.columns.shape[1] for term in terms.values()]
    slices = {name: slice(end - size, end) for name, size, end in zip(terms, sizes, np.cumsum(sizes), strict=True)}
    prior_mean = np.repeat([term.prior_mean for term in terms.values()], sizes)
    prior_sd = np.repeat([term.prior_sd for term in terms.values()], sizes)
    learnt = [(slices[name], term) for name, term in terms.items() if term.learns_sd]
    by_item = sparse.csr_array((np.ones(len(item)), (item, np.arange(len(item)))), (item_count, len(item)))
    items_for_shape = slice(None, None, item_count // _MOST_ITEMS_FOR_SHAPE + 1)

    beta = prior_mean.copy()
    for _ in range(_MOST_STEPS):
        mean = exposure * np.exp(np.minimum(design @ beta, 30))
        item_means = np.bincount(item, mean, item_count)
        shape = min(gamma.fit(item_means[items_for_shape], item_rewards[items_for_shape]).shape, largest_shape)
        fitted = mean * ((shape + item_rewards) / (shape + item_means))[item]
        weighted = sparse.diags_array(fitted) @ design
        item_sums = by_item @ weighted
        item_centres = sparse.diags_array(1 / (shape + item_rewards)) @ item_sums
        information = (design.T @ weighted - item_sums.T @ item_centres).toarray()
        gradient = design.T @ (reward - fitted)

        mode, precision = _posterior_mode(information, gradient + information @ beta, prior_mean, prior_sd, learnt)
        step = mode - beta
        beta += step / max(np.abs(step).max() / _LONGEST_STEP, 1.0)
        if step @ precision @ step < _TOLERANCE:
            break

    covariance = np.linalg.inv(precision)
    if cluster is not None:
        by_cluster = sparse.csr_array((reward - fitted, (cluster, np.arange(len(item)))))
        scores = by_cluster @ design - (by_cluster @ by_item.T) @ item_centres
        covariance += covariance @ _positive_part((scores.T @ scores).toarray() - information) @ covariance
    vanished = (
        name for name, term in terms.items() if term.learns_sd and prior_sd[slices[name]].max() <= term.least_sd
    )
    return Regression(beta, covariance, slices, fitted, frozenset(vanished))


def _posterior_mode(
    information: Floats, shift: Floats, prior_mean: Floats, prior_sd: Floats, learnt: list[tuple[slice, Term]]
) -> tuple[Floats, Floats]:
    """Return the mode and the precision under a quadratic log likelihood, and update the learnt `prior_sd` in place."""
    for _ in range(20 if learnt else 1):
        precision = information + np.diag(prior_sd**-2)
        covariance = np.linalg.inv(precision)
        mode = covariance @ (shift + prior_mean / prior_sd**2)
        for part, term in learnt:
            effective_parameters = np.sum(1 - np.diag(covariance)[part] / prior_sd[part] ** 2)
            estimate = np.sqrt(np.sum(mode[part] ** 2) / max(effective_parameters, 1e-9))
            prior_sd[part] = np.clip(estimate, term.least_sd, term.prior_sd)
    return mode, precision


def _positive_part(matrix: Floats) -> Floats:
    """Return a symmetric matrix with its negative eigenvalues set to 0."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 0)) @ vectors.T
