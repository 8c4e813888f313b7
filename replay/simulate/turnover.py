"""Forecasts when items will be available after a log ends, if they keep arriving and expiring as they did in it."""

import numpy as np

from tlbandit.arrays import Flags, Floats, Ints

from ..identify.logging_policy import LoggingPolicy

_MIN_LIFETIMES = 3  # Turnover is forecast only if at least this many items both arrived and expired within the log.
# Each expired item can stand in for a new one only once, so at most this share of the log's turnover is replayed. It is
# stretched to cover a longer forecast.
_MAX_REPLAYED_SHARE = 0.9
_PERMANENT_AGE_RATIO = 2  # An item this many times as old as the longest observed lifetime is taken to be permanent.


def future_windows(policy: LoggingPolicy, length: float, slate: int) -> Floats | None:
    """Return each item's availability window in a forecast that is `length` times as long as the log.

    The result has shape (2, items): the starts and the ends, as fractions of the forecast from 0 to 1. It is None if
    all items stay available. Items that are available at the log's end last for their estimated remaining lifetime.
    Items that arrived and expired in the log stand in for future ones, and repeat their logged windows. At least
    `slate` items are available at all times, if that many are at the log's end.
    """
    is_offered = policy.servable
    if is_offered.all():
        return None
    starts, ends = policy.timeline.windows
    has_arrived = (starts > 0) & (policy.data.shown > 0)
    lifetimes = np.sort((ends - starts)[has_arrived & (ends < 1)])
    zeros = np.zeros(len(starts))
    if len(lifetimes) < _MIN_LIFETIMES:
        return np.array([zeros, is_offered.astype(float)])

    current_windows = np.array([zeros, _remaining_lifetimes(1 - starts, lifetimes)])
    stand_in_windows = np.where(has_arrived, [starts, ends], 0)
    windows = np.where(is_offered, current_windows, stand_in_windows)
    windows = np.minimum(windows / min(length, _MAX_REPLAYED_SHARE), 1)

    if _fewest_available(windows) < slate:
        windows[1, _longest_lasting(windows, is_offered)[:slate]] = 1
    return windows


def _remaining_lifetimes(ages: Floats, lifetimes: Floats) -> Floats:
    """Return how much longer items of these `ages` will be available, given the sorted `lifetimes` of expired items.

        remaining = median(lifetimes that are at least the age) - age

    An item that has outlived them all gets 0, or infinity if it is old enough to be taken as permanent.
    """
    outlived_count = np.searchsorted(lifetimes, ages)
    median_index = (outlived_count + len(lifetimes)) // 2
    median_lifetime = np.append(lifetimes, np.inf)[median_index]
    is_overdue = (outlived_count == len(lifetimes)) & (ages < _PERMANENT_AGE_RATIO * lifetimes[-1])
    return np.where(is_overdue, 0, median_lifetime - ages)


def _fewest_available(windows: Floats) -> int:
    """Return the smallest number of items available at once before time 1, for `windows` of shape (2, items)."""
    starts, ends = windows
    change_times = np.unique(windows[windows < 1])
    arrived = np.searchsorted(np.sort(starts), change_times, "right")
    expired = np.searchsorted(np.sort(ends), change_times, "right")
    return int((arrived - expired).min())


def _longest_lasting(windows: Floats, is_offered: Flags) -> Ints:
    """Return all item numbers, starting with the `is_offered` items in descending order of their windows' ends."""
    _, ends = windows
    return np.argsort(-np.where(is_offered, ends, -1), kind="stable")
