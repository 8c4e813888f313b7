"""Cuts a data set's rows into periods of equal size."""

import numpy as np

from tlbandit.arrays import Ints
from tlbandit.errors import InputError, counted

# At most this share of a window's rows may have the very time at which the log is cut.
_MOST_TIED_SHARE = 0.2


def cut_windows(events: dict[str, np.ndarray], windows: int, name: str) -> list[Ints | slice]:
    """Split the events into `windows` consecutive periods with about equally many events, and return their rows.

    Each is an array of row numbers in time order, but a single window is `slice(None)`. Errors call the data `name`.
    """
    if windows == 1:
        return [slice(None)]
    if "time" not in events:
        raise InputError(f"--windows needs a time column, and {name} has none")
    # Equal times are ordered by the other columns, so that the order of the file does not matter.
    order = np.lexsort([*(events[column] for column in sorted(events) if column != "time"), events["time"]])
    times = events["time"][order]
    before = np.append(0, np.cumsum(events["count"][order])) if "count" in events else np.arange(len(order) + 1)
    rows = int(before[-1])
    cuts = np.minimum(np.searchsorted(before, np.arange(1, windows) * rows // windows), len(order) - 1)
    if rows < 2 * windows or not np.diff(cuts, prepend=0).all():
        raise InputError(f"{name} has {counted(len(order), 'row')}, too few for {windows:,} windows")
    tied = before[np.searchsorted(times, times[cuts], "right")] - before[np.searchsorted(times, times[cuts], "left")]
    most_tied = int(np.max(tied * (times[cuts] == times[cuts - 1])))
    if most_tied > max(_MOST_TIED_SHARE * rows / windows, 2):
        raise InputError(
            f"{name} cannot be cut into {windows} windows: {most_tied:,} of its {rows:,} rows have the same time, "
            "and a cut falls among them"
        )
    if "count" in events:  # a day's sums stay together
        cuts = np.searchsorted(times, times[cuts], "left")
    return list(np.split(order, cuts))
