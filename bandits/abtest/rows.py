"""The input of a measurement: an A/B test's design, and its impressions as plain arrays."""

from dataclasses import dataclass, field

import numpy as np

from tlbandit.arrays import Flags, Floats, Ints

from ..units import Units


@dataclass(frozen=True)
class Experiment:
    """An A/B test's variants, and which of them each row of a log is in."""

    variant: Ints  # by row: its place in `labels`, or -1 if the row is outside the test
    labels: tuple[str, ...]
    control: int | None
    shares: Floats | None  # by variant, as they were intended, or None if none were fixed
    is_among_items: bool = False  # whether the variants are the log's items
    is_holdout: bool = False  # whether the test is a `Bandit.hold_out`, read from a decision log

    @property
    def is_control(self) -> Flags:
        """A flag for each row of the control. Without a control, no row has one."""
        return np.zeros(len(self.variant), bool) if self.control is None else self.variant == self.control


@dataclass(frozen=True)
class ExperimentRows:
    """The impressions of a test, which all have a variant. Each array has shape (rows,), and is None if unknown."""

    test: Experiment
    reward: Floats  # the reward per impression, divided by `units.scale`
    count: Ints | None = None  # the equal impressions that a row stands for, or None for one each
    user: Ints | None = None  # from 0, and -1 for an unknown user
    page: Ints | None = None  # from 0 and without gaps
    position: Ints | None = None
    time: Floats | None = None
    has_dates: bool = False  # whether the times are Unix seconds
    sample_count: Floats | None = None  # the row's effective sample size, if the log is an unequally weighted sample
    units: Units = field(default_factory=Units)
    days: float | None = None  # the test's duration, or None unless its dates span at least a day
    outside_impressions: int = 0  # the number of the log's impressions that have no variant

    def __len__(self) -> int:
        return len(self.reward)

    @property
    def page_count(self) -> float:
        """The number of pages, with each impression as one if the pages are unknown."""
        if self.page is not None:
            return float(self.page.max() + 1)
        return float(len(self) if self.count is None else self.count.sum())
