"""The distribution from which items' rates come, with its own uncertainty.

A thin log says little about the upper tail, on which a learner's CTR depends. So no single prior is fitted. Priors are
sampled from a family of skewed and two-humped distributions of log odds, by sequential Monte Carlo (Del Moral, Doucet
and Jasra, 2006), and what the counts leave open stays open. A prior is a vector of masses on a grid.
"""

import numpy as np
from scipy.special import betaincinv, expit, log_expit, logit, logsumexp, ndtr

from tlbandit.arrays import Floats, divide

WIDEST_SPREAD = 2.2  # The main hump has at most this standard deviation, in log odds.
_GRID_CELLS = 128
_PARTICLES = 128
_MOVES = 8  # Metropolis steps after each resampling
_PARAMETERS = 6
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Grid:
    """Cells of log odds. They are narrowest at the mean rate, so that a prior can make items almost equal."""

    def __init__(self, mean_rate: float) -> None:
        self.centre = float(logit(np.clip(mean_rate, 1e-7, 0.99)))
        reach = np.array([-7.0, max(5.5 - self.centre, 3.0)])
        lowest, highest = np.arcsinh(reach / 0.15)
        self.edges = self.centre + 0.15 * np.sinh(np.linspace(lowest, highest, _GRID_CELLS + 1))
        self.middles = (self.edges[1:] + self.edges[:-1]) / 2
        self.widths = np.diff(self.edges)


class Likelihoods:
    """The binomial likelihood of each grid cell. Items whose counts differ by far less than their noise share a row."""

    def __init__(self, grid: Grid, impressions: Floats, clicks: Floats) -> None:
        impressions = np.maximum(impressions, clicks)
        is_mostly_clicked = clicks > impressions / 2
        root_of_rarer = np.sqrt(np.where(is_mostly_clicked, impressions - clicks, clicks))
        click_band = np.rint(6 * root_of_rarer).astype(np.int64) * 2 + is_mostly_clicked
        size_band = np.rint(4 * np.log1p(impressions) * np.maximum(root_of_rarer.round(), 2)).astype(np.int64)
        _, self.row_of, self.sizes = np.unique(click_band * 2**36 + size_band, return_inverse=True, return_counts=True)
        impressions = np.bincount(self.row_of, impressions) / self.sizes
        clicks = np.bincount(self.row_of, clicks) / self.sizes

        # A peak that is narrower than its cell could fall between two middles, so it is widened to the cell.
        rate = (clicks + 0.5) / (impressions + 1)
        width = grid.widths[np.clip(np.searchsorted(grid.edges, logit(rate)) - 1, 0, _GRID_CELLS - 1)]
        tempering = np.minimum(1 / (0.36 * width**2 * (impressions + 1) * rate * (1 - rate)), 1)
        logs = np.outer(clicks, log_expit(grid.middles)) + np.outer(impressions - clicks, log_expit(-grid.middles))
        logs *= tempering[:, None]
        self.values = np.exp(logs - logs.max(axis=1, keepdims=True))
        self.is_sharp = tempering < 1


def sample_priors(grid: Grid, likelihoods: Likelihoods, rng: np.random.Generator) -> Floats:
    """Return priors drawn from their posterior, with shape (priors, grid cells).

    They are ordered so that any first few span the light and the heavy tails evenly.
    """
    item_count = int(likelihoods.sizes.sum())

    def log_likelihood(particles: Floats) -> Floats:
        return np.log(_masses(grid, particles, item_count) @ likelihoods.values.T) @ likelihoods.sizes

    particles = rng.standard_normal((_PARTICLES, _PARAMETERS))
    fits = log_likelihood(particles)
    temperature, step_size = 0.0, 0.5
    while temperature < 1:
        # Raise the likelihood's power as far as keeps the effective number of particles above half.
        rises = (1 - temperature) * 0.8 ** np.arange(100)[:, None]
        weights = np.exp(rises * fits - logsumexp(rises * fits, axis=1, keepdims=True))
        chosen = int(np.argmax(np.square(weights).sum(axis=1) < 2 / _PARTICLES))
        temperature = 1.0 if chosen == 0 else temperature + rises[chosen, 0]
        kept = np.searchsorted(weights[chosen].cumsum(), (np.arange(_PARTICLES) + rng.random()) / _PARTICLES - 1e-12)
        particles, fits = particles[kept], fits[kept]
        for _ in range(_MOVES * (3 if temperature == 1 else 1)):
            # Differences between particles have the posterior's own scale and correlation (ter Braak, 2006).
            jumps = particles[rng.permutation(_PARTICLES)] - particles[rng.permutation(_PARTICLES)]
            jumps *= step_size * np.exp(rng.normal(0, 0.7, (_PARTICLES, 1))) * (rng.random(jumps.shape) < 0.6)
            proposed = particles + jumps + 1e-3 * rng.standard_normal(jumps.shape)
            proposed_fits = log_likelihood(proposed)
            log_ratio = temperature * (proposed_fits - fits) + (particles**2 - proposed**2).sum(axis=1) / 2
            accepted = np.log(rng.random(_PARTICLES)) < log_ratio
            particles[accepted] = proposed[accepted]
            fits[accepted] = proposed_fits[accepted]
            step_size *= np.exp(accepted.mean() - 0.3)
    masses = _masses(grid, particles, item_count)
    by_tail = np.argsort(masses @ expit(grid.middles) ** 3, kind="stable")
    evenly_spread = ((np.arange(_PARTICLES) + 0.8) * _GOLDEN_RATIO % 1 * _PARTICLES).astype(int)
    return masses[by_tail[evenly_spread]]


def _masses(grid: Grid, particles: Floats, item_count: int) -> Floats:
    """Return the prior that each particle stands for, with shape (particles, grid cells).

    A particle is six standard normal numbers. They set a two-piece normal hump, and a second, normal hump that may be
    anywhere and hold anything from half of the items to next to none.
    """
    level, spread, skew, share, offset, second_spread = particles.T[:, :, None]
    spread = 0.003 + WIDEST_SPREAD * ndtr(spread) ** 1.7
    upper_sd = np.minimum(0.02 + 2.5 * ndtr(skew), 1.1) * spread
    lower_sd = 2 * spread - upper_sd
    share = 0.5 * (0.2 / item_count) ** (2 * ndtr(share) ** 1.4)
    offset = upper_sd + 0.7 + 1.2 * offset
    second_sd = 0.02 + 0.7 * ndtr(second_spread) ** 2

    # The counts determine the mean odds best, so `level` alone sets them, whatever the other numbers are.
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
    """Return these `quantiles` of the items' posterior rates under this `prior`. Uniform ones give a posterior draw."""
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
