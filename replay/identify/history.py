"""How the logging policy depends on the user's earlier pages, beyond what the context columns explain.

A policy that knows something lasting about a user, such as their taste, shows them the same items again. So for each
impression we count how often the user's earlier pages had its item, and likewise for the swapped item:

    repeat ratio = sum(repeats of the logged item) / sum(odds(x, swapped item) * repeats of the swapped item)

The ratio is 1 if the policy depends on nothing but the time and the context x.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..arrays import Flags, Floats, Ints, divide
from ..logged.data import LoggedData
from .swaps import Swaps

PERSONALISATION_Z = 3.0
# The model of the context may miss this share of the log repeat ratio that it explains.
MISFIT_SHARE = 0.1
WIDEST_CHECK = 0.04  # the largest standard error of the log repeat ratio at which the check counts as made
# The check also needs at least this many repeats to be expected by chance.
FEWEST_REPEATS = 200.0
LEAST_REPEAT_RATIO = 0.85  # below this, the site avoids repeats, so their absence proves nothing
_FEWEST_AVOIDED = 20.0  # clicked items that would have been shown again by chance
_MOST_LEAKED = 0.05  # the share of those that may be shown again all the same


@dataclass(frozen=True)
class Repeats:
    """Repeats of the logged items, against those expected from the time and the context. Each row counts twice."""

    observed: float
    expected: float
    expected_without_context: float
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

    of_seen: Repeats  # of all items that the user was shown; without clicked ones, if the site hides those
    of_clicked: Repeats
    hides_consumed: bool  # a user is never shown an item again once they have clicked it

    @property
    def shows_personalisation(self) -> bool:
        return self.of_seen.shows_personalisation or self.of_clicked.shows_personalisation

    @property
    def is_informative(self) -> bool:
        """Whether personalisation would have shown: enough users return, and no frequency cap hides their repeats."""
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
        seen, clicked = _earlier_counts(data, swaps)

        def repeats(counts: Floats, entries: Flags) -> Repeats:
            logged, swapped = counts[:2, entries].astype(float)
            odds = divide(swapped_odds[entries], swapped_odds[entries].sum() / max(entries.sum(), 1))
            excess_by_user = np.bincount(user[entries], logged - odds * swapped)
            error = float(np.linalg.norm(excess_by_user))
            return Repeats(float(logged.sum()), float(odds @ swapped), float(swapped.sum()), error)

        is_known = user >= 0
        consumed = repeats(clicked, is_known)
        hides_consumed = consumed.expected >= 2 * _FEWEST_AVOIDED and consumed.ratio < _MOST_LEAKED
        entries = is_known & swaps.is_exchangeable
        if hides_consumed:  # compare only pages that could have exchanged their items
            entries &= ~clicked.any(axis=0)
        return cls(repeats(seen, entries), repeats(clicked, entries), hides_consumed)


def _earlier_counts(data: LoggedData, swaps: Swaps) -> tuple[Floats, Floats]:
    """Return how often the user's earlier pages showed an item, and how often it was clicked there.

    Both have shape (3, entries): for each entry's logged item, for its swapped item, and for the logged item in the
    history of the neighbour's user.
    """
    assert data.user is not None
    logged, user = swaps.sampled_rows, data.user + 1
    page: Ints = np.arange(len(data)) if data.page is None else data.page
    page_time = np.zeros(page.max() + 1, np.int32)
    page_time[page[logged]] = np.arange(len(logged))

    def first_key(rows: Ints, items: Ints) -> Ints:
        """Return the sort key of each row's user with its item at time 0. Adding a time gives an impression's key."""
        return (user[rows].astype(np.int64) * data.item_count + items) * len(logged)

    keys = first_key(logged, data.item[logged]) + page_time[page[logged]]
    histories = np.sort(keys), np.sort(keys[data.reward[logged] > 0])
    counts = np.empty((2, 3, len(swaps.row)), np.float32)
    logged_item = data.item[swaps.row]
    questions = (swaps.row, logged_item), (swaps.row, swaps.swapped_item), (swaps.neighbour, logged_item)
    for number, (rows, items) in enumerate(questions):
        start = first_key(rows, items)
        now = start + page_time[page[rows]]
        order = np.argsort(now)  # sorted keys are far quicker to look up
        for history, found in zip(histories, counts[:, number], strict=True):
            found[order] = np.searchsorted(history, now[order]) - np.searchsorted(history, start[order])
    return counts[0], counts[1]
