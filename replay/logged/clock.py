"""Divides a log's time into ticks, which are steps that hold about equally many impressions."""

from dataclasses import dataclass

import numpy as np

from ..io.times import EARLIEST_DATE, SECONDS_PER_DAY

_MAX_TICKS = 10_000
BINS = 40  # Statistical tests use these coarser steps, which match the points of a run's curves.

# Times up to this bound, which is about the year 5000, may be Unix seconds.
_LATEST_DATE = 1e11
_MAX_DAYS_TO_SHOW_MINUTES = 30


def are_dates(first_time: float) -> bool:
    """Return whether a log whose times begin at `first_time` seems to have them in Unix seconds."""
    return bool(EARLIEST_DATE < first_time < _LATEST_DATE)


@dataclass(frozen=True)
class Clock:
    """Assigns each row of a log to a tick, which is a step of time. Ticks hold about equally many rows.

    Attributes:
        tick: Each row's tick, shape (rows,). Rows with equal times share one.
        times: The time at which each tick begins, shape (ticks,).
        bounds: The share of all impressions made before each tick, and then 1 for the log's end, shape (ticks + 1,).
        last_time: The time of the latest row.
    """

    tick: np.ndarray
    times: np.ndarray
    bounds: np.ndarray
    last_time: float

    @classmethod
    def of(cls, time: np.ndarray, count: np.ndarray | None) -> "Clock":
        """Return a clock whose ticks begin at quantiles of the rows' times, which need not be sorted.

        `count` is the number of impressions in each row, or None for one each.
        """
        ordered = time if np.all(time[1:] >= time[:-1]) else np.sort(time)
        quantile_rows = np.linspace(0, len(time) - 1, min(len(time), _MAX_TICKS)).astype(int)
        times = np.unique(ordered[quantile_rows])
        tick = (np.searchsorted(times, time, "right") - 1).astype(np.int16)
        impressions_before = np.append(0, np.cumsum(np.bincount(tick, count)))
        return cls(tick, times, impressions_before / impressions_before[-1], float(ordered[-1]))

    def __len__(self) -> int:
        """Return the number of ticks."""
        return len(self.times)

    @property
    def bins(self) -> np.ndarray:
        """Return which of `BINS` time bins of about equal traffic each tick falls in, shape (ticks,)."""
        middles = (self.bounds[:-1] + self.bounds[1:]) / 2
        return (middles * BINS).astype(np.int16)

    @property
    def has_dates(self) -> bool:
        """Return whether the times look like Unix seconds. If not, they are taken to be a plain counter."""
        return are_dates(self.times[0])

    def spell(self, share: float) -> str:
        """Return, as text, the time by which this `share` of the impressions had been made.

        The text is like "2024-03-31", like "2024-03-31 14:30" in a short log, or like "time 1,200" for a counter.
        """
        tick = min(int(np.searchsorted(self.bounds, share)), len(self) - 1)
        time = self.times[tick]
        if not self.has_dates:
            return f"time {time:,.0f}" if time == round(time) else f"time {time:.6g}"
        is_long_log = self.last_time - self.times[0] > _MAX_DAYS_TO_SHOW_MINUTES * SECONDS_PER_DAY
        is_midnight = time % SECONDS_PER_DAY == 0
        unit = "D" if is_long_log or is_midnight else "m"
        moment = np.datetime64(int(time), "s").astype(f"datetime64[{unit}]")
        return str(moment).replace("T", " ")
