"""A log's time, in ticks that hold about equally many impressions."""

from dataclasses import dataclass

import numpy as np

_TICKS = 10_000
BINS = 40  # coarser steps, for tests; they match the stops of a run's curves


@dataclass(frozen=True)
class Clock:
    tick: np.ndarray  # by row; equal times share one
    times: np.ndarray  # by tick: when it begins
    bounds: np.ndarray  # by tick, and for the end: the share of the impressions before it
    last_time: float

    @classmethod
    def of(cls, time: np.ndarray, count: np.ndarray | None) -> "Clock":
        ordered = time if np.all(time[1:] >= time[:-1]) else np.sort(time)
        times = np.unique(ordered[np.linspace(0, len(time) - 1, min(len(time), _TICKS)).astype(int)])
        tick = (np.searchsorted(times, time, "right") - 1).astype(np.int16)
        before = np.append(0, np.cumsum(np.bincount(tick, count)))
        return cls(tick, times, before / before[-1], float(ordered[-1]))

    def __len__(self) -> int:
        return len(self.times)

    @property
    def bins(self) -> np.ndarray:
        """By tick."""
        return ((self.bounds[:-1] + self.bounds[1:]) / 2 * BINS).astype(np.int16)

    @property
    def has_dates(self) -> bool:
        """Else its times are a counter."""
        return bool(1e8 < self.times[0] < 1e11)

    def spell(self, share: float) -> str:
        """The time by which that share of the impressions had been made."""
        time = self.times[min(int(np.searchsorted(self.bounds, share)), len(self) - 1)]
        if not self.has_dates:
            return f"time {time:,.0f}" if time == round(time) else f"time {time:.6g}"
        unit = "D" if self.last_time - self.times[0] > 30 * 86_400 or not time % 86_400 else "m"
        return str(np.datetime64(int(time), "s").astype(f"datetime64[{unit}]")).replace("T", " ")
