"""When items will be on offer in the rounds after a log, if they go on coming and going as they did."""

import numpy as np

from ..arrays import Floats
from ..identify.logging_policy import LoggingPolicy

_FEWEST_LIFETIMES = 3  # whole ones, to show a pattern
_FARTHEST = 0.9  # of the log's length; its expired items can stand in for new ones only once


def future_windows(policy: LoggingPolicy, length: float, slate: int) -> Floats | None:
    """Return each item's first and last moment on offer, as shares of a forecast that is `length` times the log.

    The shape is (2, items), and None means that all items stay on offer. The log's expired items stand in for those to
    come, and arrive when they did in the log. At least `slate` items are always on offer.
    """
    is_offered = policy.servable
    if is_offered.all():
        return None
    starts, ends = policy.timeline.windows
    has_arrived = (starts > 0) & (policy.data.shown > 0)
    lifetimes = np.sort((ends - starts)[has_arrived & (ends < 1)])
    if len(lifetimes) < _FEWEST_LIFETIMES:
        return np.array([0.0 * is_offered, 1.0 * is_offered])

    # An item that is on offer gets the median lifetime of those that reached its age.
    age = 1 - starts
    outlived = np.searchsorted(lifetimes, age)
    expected = np.append(lifetimes, np.inf)[(outlived + len(lifetimes)) // 2]
    is_due = (outlived == len(lifetimes)) & (age < 2 * lifetimes[-1])  # one that is far older is taken to be permanent
    remaining = np.where(is_due, 0, expected - age)
    windows = np.where(is_offered, [np.zeros(len(age)), remaining], np.where(has_arrived, [starts, ends], 0))
    windows = np.minimum(windows / min(length, _FARTHEST), 1)

    moments = np.unique(windows[windows < 1])
    arrived, expired = (np.searchsorted(np.sort(bound), moments, "right") for bound in windows)
    if (arrived - expired).min() < slate:
        longest_lasting = np.argsort(-np.where(is_offered, windows[1], -1), kind="stable")[:slate]
        windows[1, longest_lasting] = 1
    return windows
