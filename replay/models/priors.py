"""Samples the prior distribution of the items' rates from its own posterior, as in a hierarchical Bayesian model.

A small log says little about the upper tail of the rates, on which a learning policy's CTR depends. So no single prior
is fitted. Priors are sampled from a family of skewed and bimodal distributions of log odds, by sequential Monte Carlo
(Del Moral, Doucet and Jasra, 2006), which keeps the uncertainty about that tail. Each prior is a vector of probability
masses on a grid.
"""

import numpy as np
from scipy.special import betaincinv, expit, log_expit, logit, logsumexp, ndtr

from tlbandit.arrays import Floats, divide

WIDEST_SPREAD = 2.2  # The main mixture component has at most this standard deviation, in log odds.
_GRID_CELLS = 128
_PARTICLES = 128
_MOVES = 8  # Metropolis steps after each resampling
_PARAMETERS = 6
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Grid:
    """A grid of log odds. Its cells are narrowest at the mean rate, so that a prior can make items almost equal."""

    def __init__(self, mean_rate: float) -> None:
        self.centre = float(logit(np.clip(mean_rate, 1e-7, 0.99)))
        reach = np.array([-7.0, max(5.5 - self.centre, 3.0)])
        lowest, highest = np.arcsinh(reach / 0.15)
        self.edges = self.centre + 0.15 * np.sinh(np.linspace(lowest, highest, _GRID_CELLS + 1))
        self.middles = (self.edges[1:] + self.edges[:-1]) / 2
        self.widths = np.diff(self.edges)


class Likelihoods:
    """The binomial likelihood of each grid cell, with one row for each group of items that have nearly equal counts.

    The counts within a group differ by far less than their sampling error.
    """

    def __init__(self, grid: Grid, impressions: Floats, clicks: Floats) -> None:
        impressions = np.maximum(impressions, clicks)
        is_mostly_clicked = clicks > impressions / 2
        root_of_rarer = np.sqrt(np.where(is_mostly_clicked, impressions - clicks, clicks))
        click_band = np.rint(6 * root_of_rarer).astype(np.int64) * 2 + is_mostly_clicked
        size_band = np.rint(4 * np.log1p(impressions) * np.maximum(root_of_rarer.round(), 2)).astype(np.int64)
        _, self.row_of, self.sizes = np.unique(click_band * 2**36 + size_band, return_inverse=True, return_counts=True)
        impressions = np.bincount(self.row_of, impressions) / self.sizes
        clicks = np.bincount(self.row_of, clicks) / self.sizes

        # A likelihood that is narrower than its cell could peak between two midpoints, so it is tempered to the cell's
        # width.
        rate = (clicks + 0.5) / (impressions + 1)
        width = grid.widths[np.clip(np.searchsorted(grid.edges, logit(rate)) - 1, 0, _GRID_CELLS - 1)]
        tempering = np.minimum(1 / (0.36 * width**2 * (impressions + 1) * rate * (1 - rate)), 1)
        logs = np.outer(clicks, log_expit(grid.middles)) + np.outer(impressions - clicks, log_expit(-grid.middles))
        logs *= tempering[:, None]
        self.values = np.exp(logs - logs.max(axis=1, keepdims=True))
        self.is_sharp = tempering < 1


def sample_priors(grid: Grid, likelihoods: Likelihoods, rng: np.random.Generator) -> Floats:
    """Return priors drawn from their posterior, with shape (priors, grid cells).

    The priors are ordered so that any initial subset covers the range from light to heavy upper tails evenly.
    """
    item_count = int(likelihoods.sizes.sum())

    def log_likelihood(particles: Floats) -> Floats:
        return np.log(_masses(grid, particles, item_count) @ likelihoods.values.T) @ likelihoods.sizes

    particles = rng.standard_normal((_PARTICLES, _PARAMETERS))
    log_likelihoods = log_likelihood(particles)
    temperature = 0.0
    step_size = 0.5
    while temperature < 1:
        # Raise the tempering exponent as far as keeps the particles' effective sample size above half their number.
        rises = (1 - temperature) * 0.8 ** np.arange(100)[:, None]
        weights = np.exp(rises * log_likelihoods - logsumexp(rises * log_likelihoods, axis=1, keepdims=True))
        chosen = int(np.argmax(np.square(weights).sum(axis=1) < 2 / _PARTICLES))
        temperature = 1.0 if chosen == 0 else temperature + rises[chosen, 0]
        kept = np.searchsorted(weights[chosen].cumsum(), (np.arange(_PARTICLES) + rng.random()) / _PARTICLES - 1e-12)
        particles, log_likelihoods = particles[kept], log_likelihoods[kept]
        for _ in range(_MOVES * (3 if temperature == 1 else 1)):
            # Differences between particles have the posterior's own scale and correlation (ter Braak, 2006).
            jumps = particles[rng.permutation(_PARTICLES)] - particles[rng.permutation(_PARTICLES)]
            jumps *= step_size * np.exp(rng.normal(0, 0.7, (_PARTICLES, 1))) * (rng.random(jumps.shape) < 0.6)
            proposed = particles + jumps + 1e-3 * rng.standard_normal(jumps.shape)
            proposed_log_likelihoods = log_likelihood(proposed)
            log_ratio = (
                temperature * (proposed_log_likelihoods - log_likelihoods)
                + (particles**2 - proposed**2).sum(axis=1) / 2
            )
            accepted = np.log(rng.random(_PARTICLES)) < log_ratio
            particles[accepted] = proposed[accepted]
            log_likelihoods[accepted] = proposed_log_likelihoods[accepted]
            step_size *= np.exp(accepted.mean() - 0.3)
    masses = _masses(grid, particles, item_count)
    by_tail = np.argsort(masses @ expit(grid.middles) ** 3, kind="stable")
    evenly_spread = ((np.arange(_PARTICLES) + 0.8) * _GOLDEN_RATIO % 1 * _PARTICLES).astype(int)
    return masses[by_tail[evenly_spread]]


def _masses(grid: Grid, particles: Floats, item_count: int) -> Floats:
    """Return the prior that each particle stands for, with shape (particles, grid cells).

    A particle is six standard normal numbers, which parametrise a mixture. The main component is a two-piece normal.
    The second is a normal that may lie anywhere, with a weight from almost 0 up to a half.
    """
    level, spread, skew, share, offset, second_spread = particles.T[:, :, None]
    spread = 0.003 + WIDEST_SPREAD * ndtr(spread) ** 1.7
    upper_sd = np.minimum(0.02 + 2.5 * ndtr(skew), 1.1) * spread
    lower_sd = 2 * spread - upper_sd
    share = 0.5 * (0.2 / item_count) ** (2 * ndtr(share) ** 1.4)
    offset = upper_sd + 0.7 + 1.2 * offset
    second_sd = 0.02 + 0.7 * ndtr(second_spread) ** 2

    # The counts determine the mean odds best, so the mixture is shifted to make them depend on `level` alone.
    lower_odds = lower_sd * np.exp(lower_sd**2 / 2) * ndtr(-lower_sd)
    upper_odds = upper_sd * np.exp(upper_sd**2 / 2) * ndtr(upper_sd)
    mean_odds = (1 - share) * (lower_odds + upper_odds) / spread + share * np.exp(offset + second_sd**2 / 2)
    distance = grid.edges - (grid.centre + level - np.log(mean_odds) * expit(-grid.centre))

    side_sd = np.where(distance < 0, lower_sd, upper_sd)
    main_cdf = (lower_sd / 2 + side_sd * (ndtr(distance / side_sd) - 0.5)) / spread
    cdf = (1 - share) * main_cdf + share * ndtr((distance - offset) / second_sd)
    cdf[:, 0] = 0
    masses = np.maximum(np.diff(cdf), 0) + 1e-9 * grid.widths
    return masses / masses.sum(axis=1, keepdims=True)


def draw_rates(grid: Grid, prior: Floats, impressions: Floats, clicks: Floats, quantiles: Floats) -> Floats:
    """Return these `quantiles` of the items' posterior rates under this `prior`.

    Uniformly distributed quantiles give a posterior draw.
    """
    likelihoods = Likelihoods(grid, impressions, clicks)
    row = likelihoods.row_of
    cdf = (likelihoods.values * prior).cumsum(axis=1)
    # Adding the row's number makes all the rows' CDFs one rising sequence, which a single search can invert.
    stacked = np.append(0, cdf / cdf[:, -1:] + np.arange(len(cdf))[:, None])
    cell = np.clip(np.searchsorted(stacked, row + quantiles) - 1 - row * _GRID_CELLS, 0, _GRID_CELLS - 1)
    below, above = stacked[row * _GRID_CELLS + cell], stacked[row * _GRID_CELLS + cell + 1]
    rates = expit(grid.edges[cell] + grid.widths[cell] * divide(row + quantiles - below, above - below))
    is_sharp = likelihoods.is_sharp[row]  # the prior is flat across so narrow a likelihood
    misses = impressions - clicks
    rates[is_sharp] = betaincinv(clicks[is_sharp] + 0.5, misses[is_sharp] + 0.5, quantiles[is_sharp])
    return rates
