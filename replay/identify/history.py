"""Measures how the logging policy depends on the user's earlier pages, beyond what the context columns explain.

A policy that knows a lasting preference of a user shows that user the same items again. So for each impression we count
how often the user's earlier pages had the logged item, and how often they had the swapped item, which is the one that a
neighbouring page of another user showed (see `swaps`):

    repeat ratio = sum(repeats of the logged item) / sum(odds(x, swapped item) * repeats of the swapped item)

The ratio is 1 if the policy depends on nothing but the time and the context x.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tlbandit.arrays import Flags, Floats, Ints, divide

from ..logged.data import LoggedData
from .swaps import Swaps

PERSONALISATION_Z = 3.0
# An excess of repeats is put down to error in the context model if, on the log scale, it is at most this share of the
# excess that the model explains.
MISFIT_SHARE = 0.1
# The check for hidden personalisation is informative only if the log repeat ratio has at most this standard error.
WIDEST_CHECK = 0.04
# The check also needs at least this many repeats to be expected by chance.
FEWEST_REPEATS = 200.0
# A repeat ratio below this value indicates a frequency cap, which would mask any personalisation.
LEAST_REPEAT_RATIO = 0.85
# A site is taken to hide consumed items only if chance alone would have repeated at least this many clicked items.
_FEWEST_AVOIDED = 20.0
# Such a site must also have shown less than this share of those expected repeats.
_MOST_LEAKED = 0.05


@dataclass(frozen=True)
class Repeats:
    """Compares the repeats of the logged items with the number expected from the time and the context alone.

    Each row counts twice, because it is paired with both its previous and its next neighbour.
    """

    observed: float
    expected: float
    expected_without_context: float  # expected from the time alone, ignoring the context and any candidate lists
    standard_error: float  # of observed - expected, clustered by user

    @property
    def ratio(self) -> float:
        return (self.observed + 0.5) / (self.expected + 0.5)

    @property
    def shows_personalisation(self) -> bool:
        """Whether the excess of repeats is significant, and too large to be an error in the model of the context."""
        explained = max((self.expected + 0.5) / (self.expected_without_context + 0.5), 1.0)
        excess = self.observed - self.expected
        return excess > PERSONALISATION_Z * self.standard_error and self.ratio > explained**MISFIT_SHARE


@dataclass(frozen=True)
class HistoryEffects:
    """How the logging policy's picks depended on what the same user saw and clicked earlier."""

    of_seen: Repeats  # repeats of any item that the user was shown, except clicked items if the site hides those
    of_clicked: Repeats  # repeats of the items that the user clicked
    hides_consumed: bool  # a user is never shown an item again once they have clicked it

    @property
    def shows_personalisation(self) -> bool:
        return self.of_seen.shows_personalisation or self.of_clicked.shows_personalisation

    @property
    def is_informative(self) -> bool:
        """Whether the check could detect personalisation: enough users return, and no frequency cap masks it."""
        expected = self.of_seen.expected
        is_precise = expected >= 2 * FEWEST_REPEATS and self.of_seen.standard_error <= WIDEST_CHECK * expected
        return is_precise and not self.avoids_repeats

    @property
    def avoids_repeats(self) -> bool:
        """Whether users got the same items again clearly less often than by chance, as under a frequency cap."""
        return self.of_seen.expected >= 2 * FEWEST_REPEATS and self.of_seen.ratio < LEAST_REPEAT_RATIO

    @classmethod
    def fit(cls, data: LoggedData, swaps: Swaps, swapped_odds: Floats) -> Self:
        """Measure how often users were shown the same items again, against what chance would give.

        `swapped_odds` has odds(x, swapped item) for each entry of the `swaps`, in a log whose users return.
        """
        assert data.user is not None
        user = data.user[swaps.row]
        is_known = user >= 0
        histories = _Histories(data, swaps.sampled_rows)
        logged_seen, logged_clicked = histories.of_logged_items(swaps.row)
        swapped_seen, swapped_clicked = histories.counts(swaps.row, swaps.swapped_item)
        seen = np.stack([logged_seen, swapped_seen])
        clicked = np.stack([logged_clicked, swapped_clicked])

        def repeats(counts: Floats, entries: Flags) -> Repeats:
            logged, swapped = counts[:, entries].astype(float)
            odds = divide(swapped_odds[entries], swapped_odds[entries].sum() / max(entries.sum(), 1))
            excess_by_user = np.bincount(user[entries], logged - odds * swapped)
            error = float(np.linalg.norm(excess_by_user))
            # If no odds were fitted, the comparison of exchangeable pages is exact, so no model error is allowed for.
            unadjusted = counts[1, is_known if np.any(swapped_odds != 1) else entries].astype(float)
            without_context = unadjusted.sum() * entries.sum() / max(len(unadjusted), 1)
            return Repeats(float(logged.sum()), float(odds @ swapped), float(without_context), error)

        consumed = repeats(clicked, is_known)
        hides_consumed = consumed.expected >= 2 * _FEWEST_AVOIDED and consumed.ratio < _MOST_LEAKED
        entries = is_known & swaps.is_exchangeable
        if hides_consumed:  # compare only pages that could have exchanged their items
            neighbour_clicked = histories.counts(swaps.neighbour, data.item[swaps.row])[1]
            entries &= ~clicked.any(axis=0) & (neighbour_clicked == 0)
        return cls(repeats(seen, entries), repeats(clicked, entries), hides_consumed)


class _Histories:
    """Indexes what each user was shown and clicked, as sorted integer keys of (user, item, time)."""

    def __init__(self, data: LoggedData, sampled_rows: Ints) -> None:
        """Index the `sampled_rows`, which are in time order, of a log that has users."""
        self._data = data
        self._sampled_rows = sampled_rows
        self._page: Ints = np.arange(len(data)) if data.page is None else data.page
        self._page_time = np.zeros(self._page.max() + 1, np.int32)
        self._page_time[self._page[sampled_rows]] = np.arange(len(sampled_rows))
        keys = self._keys(sampled_rows, data.item[sampled_rows])[1]
        self._seen = np.sort(keys)
        self._clicked = np.sort(keys[data.reward[sampled_rows] > 0])

    def _keys(self, rows: Ints, items: Ints) -> tuple[Ints, Ints]:
        """Return two keys for each row's user and its entry of `items`: at the log's start, and at the row's time."""
        assert self._data.user is not None
        user = self._data.user[rows].astype(np.int64) + 1
        start = (user * self._data.item_count + items) * len(self._sampled_rows)
        return start, start + self._page_time[self._page[rows]]

    def counts(self, rows: Ints, items: Ints) -> Floats:
        """Return how often each row's user had seen its entry of `items`, and clicked it, with shape (2, rows)."""
        start, now = self._keys(rows, items)
        order = np.argsort(now)  # Sorted keys are far quicker to look up.
        start, now = start[order], now[order]
        counts = np.empty((2, len(rows)), np.float32)
        for history, found in zip((self._seen, self._clicked), counts, strict=True):
            found[order] = np.searchsorted(history, now) - np.searchsorted(history, start)
        return counts

    def of_logged_items(self, rows: Ints) -> Floats:
        """Return how often each row's user had seen the row's own item before, and clicked it, with shape (2, rows).

        The `rows` must be among the sampled ones. A row that is listed twice is looked up only once.
        """
        place_in_sample = np.zeros(len(self._data), np.int32)
        place_in_sample[self._sampled_rows] = np.arange(len(self._sampled_rows))
        return self.counts(self._sampled_rows, self._data.item[self._sampled_rows])[:, place_in_sample[rows]]
