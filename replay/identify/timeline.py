"""Finds when each item was available, and whether the logging policy changed over time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tlbandit.arrays import Flags, Floats, Ints

from ..logged.clock import Clock
from ..logged.data import LoggedData
from . import availability
from .availability import Appearances, Availability

MOST_TESTED_ROWS = 400_000  # A change that this many rows cannot show is too slight to matter.


@dataclass(frozen=True)
class Timeline:
    """Each item's availability window in a log, and whether the logging policy changed over time."""

    item_count: int
    clock: Clock | None
    offers: Availability | None  # each item's availability window, or None in a log without times
    is_adaptive: bool  # the items' shares of the impressions changed over time

    @property
    def has_turnover(self) -> bool:
        return self.offers is not None and not self.offers.is_fixed

    @cached_property
    def windows(self) -> Floats:
        """The start and end of each item's availability, as shares of the log's impressions, with shape (2, items)."""
        if self.clock is None or self.offers is None:
            return np.outer([0.0, 1.0], np.ones(self.item_count))
        return self.clock.bounds[[self.offers.start, self.offers.end]]

    @property
    def time_on_offer(self) -> Floats:
        """For each item, the share of the log's impressions that were made while it was available."""
        return self.windows[1] - self.windows[0]

    @property
    def offered_at_end(self) -> Flags:
        return np.ones(self.item_count, bool) if self.offers is None else self.offers.at_the_end

    def count_on_offer(self, is_counted: Flags) -> Floats | float:
        """Return for each row how many of the items in the mask `is_counted` were available at the row's time."""
        if self.clock is None or self.offers is None or self.offers.is_fixed:
            return float(is_counted.sum())
        return self.offers.total(is_counted)[self.clock.tick]


def find_timeline(data: LoggedData) -> Timeline:
    """Return each item's availability window, and whether the logging policy changed over time."""
    rows: Ints = np.arange(len(data))
    if len(data) > MOST_TESTED_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(len(data), MOST_TESTED_ROWS, replace=False, shuffle=False))
    if data.clock is None or data.time is None:
        is_adaptive = not data.is_summed and _shares_follow_file_order(data.item[rows], data.item_count)
        return Timeline(data.item_count, None, None, is_adaptive)

    clock = data.clock
    time = data.time
    count = data.effective_count
    appearances = Appearances(
        clock, data.item, data.reward > 0 if data.units.name else data.reward, count, data.item_count
    )

    def with_stated(inferred: Availability) -> Availability:
        if data.stated_availability is None:
            return inferred
        return availability.as_stated(appearances, data.stated_availability, inferred, time, data.item)

    offered = None
    if data.offered is not None:
        offered = data.offered[rows[np.argsort(time[rows], kind="stable")]]
        offered = offered[~np.isnan(offered)] if np.isfinite(offered).any() else None
    never_changed = offered is not None and offered.min() == offered.max() >= appearances.logged.sum()
    offers = with_stated(appearances.throughout() if never_changed else availability.under_steady_policy(appearances))
    is_steady = availability.is_steady(
        clock, offers, clock.tick[rows], data.item[rows], None if count is None else count[rows]
    )
    if is_steady and (offers.is_stated or not availability.dropped_the_worst(appearances, offers)):
        return Timeline(data.item_count, clock, offers, is_adaptive=False)
    if not never_changed:
        offers = with_stated(availability.under_adaptive_policy(appearances, offered))
    return Timeline(data.item_count, clock, offers, is_adaptive=True)


def _shares_follow_file_order(item: Ints, item_count: int) -> bool:
    """Return whether the items' shares differ between parts of the file, unless it is simply sorted by item."""
    if np.count_nonzero(np.diff(item)) < 2 * len(np.unique(item)):
        return False
    clock = Clock.of(np.arange(len(item), dtype=float), None)
    offers = Availability(np.zeros(item_count, int), np.full(item_count, len(clock)), len(clock))
    return not availability.is_steady(clock, offers, clock.tick, item, None)
