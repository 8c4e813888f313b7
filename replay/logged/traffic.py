"""The size of a log's pages and of its traffic."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .data import LoggedData

LONGEST_PAGE = 50
_SECONDS_PER_WEEK = 7 * 86_400
# Traffic varies over the day, so a log shorter than this, in seconds, is not extrapolated to a week.
_SHORTEST_DURATION = 23 * 3_600


@dataclass(frozen=True)
class Traffic:
    """How many pages and visitors a log has, and over how long a time."""

    impressions: float
    pages: float
    visitors: float  # distinct users, with each page of an unknown user counted as one
    weeks: float | None  # the log's duration, or None unless its times are dates that span a day

    @classmethod
    def of(cls, data: LoggedData) -> Self:
        if data.position_count > 1:
            pages = data.total_by(data.position, data.ones).max()
        else:
            pages = data.impressions if data.page is None else data.page.max() + 1
        visitors = pages if data.user is None or data.unit is None else min(data.unit.max() + 1, pages)
        scale = data.sampling.scale
        return cls(float(data.impressions * scale), float(pages * scale), float(visitors * scale), weeks_of(data))

    @property
    def slate(self) -> int:
        """The usual number of items on a page."""
        return min(round(self.impressions / self.pages), LONGEST_PAGE)


def weeks_of(data: LoggedData) -> float | None:
    """Return how many weeks a log lasts, or None unless its times are dates that span a day."""
    clock = data.clock
    if not (clock and clock.has_dates):
        return None
    last_span = np.median(np.diff(clock.times))  # a daily report's last date stands for a whole day
    duration = float(clock.last_time - clock.times[0] + last_span)
    return duration / _SECONDS_PER_WEEK if duration >= _SHORTEST_DURATION else None
