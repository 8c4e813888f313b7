"""Finds the times at which a log's click rates changed."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..logged.clock import BINS
from . import gamma

# Gains in log likelihood. Chance gives the first at the best of all cuts in about one log of a thousand.
_CLEAR, _CLEARLY_MORE = 9.0, 5.0
_MOST_ITEMS, _MOST_PERIODS = 4_000, 12
_CHANGED_SHARES = np.array([0.002, 0.01, 0.05, 0.2, 0.5, 0.9, 0.9999])[:, None]
_SHAPES = np.array([0.5, 1.5, 5.0, 20.0])[:, None]


class Change(NamedTuple):
    """All rates are multiplied by `level`, and a `share` of the items draw theirs anew."""

    level: float = 1.0
    share: float = 0.0
    shape: float = 1.0  # of the rates' distribution
    gain: float = 0.0

    def log_odds(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """That each item is one of those. Both are [shown or clicks, item], at one level."""
        shown, clicks = np.hstack([before, after])
        mean = gamma.mean_given(shown, clicks, np.array([[self.shape]]))[0, 0]
        early, late, both = (gamma.log_marginal(n, s, self.shape, mean) for n, s in (before, after, before + after))
        return np.log(self.share / (1 - self.share)) + early + late - both


@dataclass(frozen=True)
class Periods:
    """Within each, the rates hold still."""

    edges: tuple[int, ...] = (0, BINS)
    changes: tuple[Change, ...] = ()  # from each to the next

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def levels(self) -> np.ndarray:
        """1 on average."""
        levels = np.cumprod([1.0, *(change.level for change in self.changes)])
        return levels / np.average(levels, weights=np.diff(self.edges))

    @property
    def last_upheaval(self) -> int:
        """The period since which most items have kept their rates."""
        return max((period for period, change in enumerate(self.changes, 1) if change.share >= 0.5), default=0)

    def of(self, bins: np.ndarray) -> np.ndarray:
        return np.repeat(np.arange(len(self), dtype=np.int8), np.diff(self.edges))[bins]


def find_periods(counts: np.ndarray) -> Periods:
    """From [shown or clicks, bin, item], by cutting in two for as long as that is clearly better."""
    counts = counts[:, :, counts[0].any(axis=0)]
    counts = counts[:, :, :: counts.shape[2] // _MOST_ITEMS + 1]
    before = np.zeros((BINS + 1, 2, counts.shape[2]))
    before[1 : counts.shape[1] + 1] = counts.swapaxes(0, 1)
    before = before.cumsum(axis=0)

    def change(start: int, cut: int, end: int) -> Change:
        return _compare(before[cut] - before[start], before[end] - before[cut])

    def best_cut(start: int, end: int) -> tuple[float, int]:
        step = max((end - start) // 8, 1)
        gain, cut = max((change(start, cut, end).gain, cut) for cut in range(start + step, end, step))
        near = range(max(cut - step, start) + 1, min(cut + step, end)) if gain > _CLEAR / 2 else ()
        return max([(gain, cut), *((change(start, own, end).gain, own) for own in near if own != cut)])

    edges, waiting = [0, BINS], [(0, BINS)]
    while waiting and len(edges) <= _MOST_PERIODS:
        start, end = waiting.pop(0)
        gain, cut = best_cut(start, end) if end - start > 1 else (0.0, 0)
        if gain > _CLEAR:
            edges, waiting = sorted([*edges, cut]), [*waiting, (start, cut), (cut, end)]
    return Periods(tuple(edges), tuple(change(start, cut, end) for (start, cut), (_, end) in pairwise(pairwise(edges))))


def _compare(before: np.ndarray, after: np.ndarray) -> Change:
    if min(before[0].sum(), after[0].sum()) < 1 or not (before[1].any() or after[1].any()):
        return Change()
    clicks, late_clicks = before[1] + after[1], after[1].sum()
    shape, early, still = gamma.fit(before[0] + after[0], clicks)
    late = early
    for _ in range(20):
        relative = (shape + clicks) / (shape + early * before[0] + late * after[0])
        early, late = ((own[1].sum() + 0.5) / (own[0] @ relative) for own in (before, after))
    level = late / early
    scaled = Change(
        level, gain=gamma.fit(before[0] + level * after[0], clicks)[2] + late_clicks * np.log(level) - still
    )

    means = [gamma.mean_given(n, s, _SHAPES) for n, s in (before, after)]
    apart = gamma.log_marginal(before[0], before[1], _SHAPES, means[0])
    apart += gamma.log_marginal(after[0], after[1], _SHAPES, means[1])
    levels = means[1] / means[0]
    kept = gamma.log_marginal(before[0] + levels * after[0], clicks, _SHAPES, means[0]) + after[1] * np.log(levels)
    gains = np.logaddexp(np.log1p(-_CHANGED_SHARES) + kept[:, None], np.log(_CHANGED_SHARES) + apart[:, None]).sum(
        axis=2
    )
    row, column = np.unravel_index(gains.argmax(), gains.shape)
    redrawn = Change(levels[row, 0], _CHANGED_SHARES[column, 0], _SHAPES[row, 0], gains.max() - still)
    return redrawn if redrawn.gain > scaled.gain + _CLEARLY_MORE else scaled
