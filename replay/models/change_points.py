"""Finds the times at which the items' rates changed relative to each other, by binary segmentation.

At a change point each item draws a new rate with probability `share`, and keeps its rate otherwise. With m the
gamma-Poisson marginal likelihood, the log Bayes factor of a change is

    sum over items of ln((1 - share) m(before + after) + share m(before) m(after))  -  ln m(all, no change)

A rise or fall of all rates together is no change point: the time factor has taken it out of the exposures.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from tlbandit.arrays import Floats, Ints

from ..logged.clock import BINS
from . import gamma

# Without any change, the best cut reaches this log Bayes factor in about one log of a thousand.
LEAST_LOG_BAYES_FACTOR = 9.0
MOST_PERIODS = 12
_MOST_ITEMS = 4_000
_SHARES = np.array([0.002, 0.01, 0.05, 0.2, 0.5, 0.9, 0.9999])[:, None]
_SHAPES = np.array([0.5, 1.5, 5.0, 20.0])[:, None]


class Change(NamedTuple):
    """A change point, at which a `share` of the items draw new rates from a gamma distribution of this `shape`."""

    share: float = 0.0
    shape: float = 1.0
    log_bayes_factor: float = 0.0

    def probabilities(self, before: Floats, after: Floats) -> Floats:
        """Return the probability that each item's rate changed.

        `before` and `after` have shape (2, items): the exposure, and then the rewards.
        """
        exposure, rewards = np.hstack([before, after])
        mean = gamma.mean_given(exposure, rewards, np.array([[self.shape]]))[0, 0]
        early, late, both = (
            gamma.log_marginal(counts[0], counts[1], self.shape, mean) for counts in (before, after, before + after)
        )
        return expit(logit(self.share) + early + late - both)


@dataclass(frozen=True)
class Periods:
    """The periods into which change points divide a log."""

    edges: tuple[int, ...] = (0, BINS)  # in time bins
    changes: tuple[Change, ...] = ()  # from each period to the next

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def stable_since(self) -> int:
        """The time bin since which most items have kept their rates."""
        return max(
            (edge for edge, change in zip(self.edges[1:], self.changes, strict=False) if change.share >= 0.5), default=0
        )

    def of(self, time_bin: Ints) -> Ints:
        """Return the number of the period, counted from 0, that each entry of `time_bin` falls in."""
        return np.repeat(np.arange(len(self), dtype=np.int8), np.diff(self.edges))[time_bin]


def find_periods(item: Ints, time_bin: Ints, exposure: Floats, rewards: Floats) -> Periods:
    """Return the periods found by splitting the log recursively while the Bayes factor favours a change.

    The arrays have an entry for each cell of `Counts`. `exposure` and `rewards` are effective counts.
    """
    if not time_bin.any():
        return Periods()
    item_totals = np.bincount(item, exposure)
    tested = np.flatnonzero(item_totals)[:: np.count_nonzero(item_totals) // _MOST_ITEMS + 1]
    is_tested = np.isin(item, tested)
    cell = time_bin[is_tested].astype(np.int64) * len(tested) + np.searchsorted(tested, item[is_tested])
    cumulative = np.zeros((BINS + 1, 2, len(tested)))
    for kind, values in enumerate((exposure, rewards)):
        cumulative[1:, kind] = np.bincount(cell, values[is_tested], BINS * len(tested)).reshape(BINS, -1).cumsum(axis=0)

    def change_at(start: int, cut: int, end: int) -> Change:
        return _fit_change(cumulative[cut] - cumulative[start], cumulative[end] - cumulative[cut])

    def best_cut(start: int, end: int) -> tuple[float, int]:
        """Return (log Bayes factor, time bin) of the likeliest change point between the bins `start` and `end`.

        The search uses a coarse grid, which is refined if it is promising.
        """
        step = max((end - start) // 8, 1)
        evidence, cut = max(
            (change_at(start, cut, end).log_bayes_factor, cut) for cut in range(start + step, end, step)
        )
        if evidence < LEAST_LOG_BAYES_FACTOR / 2:
            return evidence, cut
        nearby = range(max(cut - step, start) + 1, min(cut + step, end))
        return max((change_at(start, cut, end).log_bayes_factor, cut) for cut in nearby)

    edges = [0, BINS]
    waiting = [(0, BINS)]
    while waiting and len(edges) <= MOST_PERIODS:
        start, end = waiting.pop(0)
        evidence, cut = best_cut(start, end) if end - start > 1 else (0.0, 0)
        if evidence > LEAST_LOG_BAYES_FACTOR:
            edges = sorted([*edges, cut])
            waiting += [(start, cut), (cut, end)]
    changes = [change_at(start, cut, end) for (start, cut), (_, end) in pairwise(pairwise(edges))]
    return Periods(tuple(edges), tuple(changes))


def _fit_change(before: Floats, after: Floats) -> Change:
    """Return the most likely change between two periods. Each has shape (2, items): exposure, and then rewards."""
    exposure, rewards = np.maximum(before + after, 0)
    if min(before[0].sum(), after[0].sum()) < 1 or not rewards.any():
        return Change()
    mean = gamma.mean_given(exposure, rewards, _SHAPES)
    kept = gamma.log_marginal(exposure, rewards, _SHAPES, mean)
    redrawn = gamma.log_marginal(before[0], before[1], _SHAPES, mean)
    redrawn += gamma.log_marginal(after[0], after[1], _SHAPES, mean)
    mixtures = np.logaddexp(np.log1p(-_SHARES) + kept[:, None], np.log(_SHARES) + redrawn[:, None]).sum(axis=2)
    shape, share = np.unravel_index(mixtures.argmax(), mixtures.shape)
    no_change = max(gamma.fit(exposure, rewards).log_likelihood, kept.sum(axis=1).max())
    return Change(_SHARES[share, 0], _SHAPES[shape, 0], mixtures.max() - no_change)
