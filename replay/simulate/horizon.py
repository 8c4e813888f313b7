"""The conditions that every simulation of a run shares."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bandits.engine.simulate import Schedule

from ..arrays import Floats, Ints


@dataclass(frozen=True)
class Horizon:
    rounds: int
    schedule: Schedule
    factors: Floats  # what each position of a page multiplies an item's rate by
    seed: int
    stop: np.ndarray = field(default_factory=lambda: np.zeros(1, np.uint8))  # another thread sets it to end the runs

    @cached_property
    def stops(self) -> Ints:
        """The rounds at which curves are recorded: 40 even steps, and doubling ones for plots over the horizon."""
        even = np.arange(1, 41) * self.rounds // 40
        doubling = self.rounds >> np.arange(1, 11)
        return np.setdiff1d(np.union1d(even, doubling), [0])

    @property
    def stretches(self) -> Ints:
        """The number of rounds from each stop to the next."""
        return np.diff(self.stops, prepend=0)

    @property
    def impressions(self) -> int:
        return self.rounds * self.schedule.slate

    def best_page(self, rates: Floats) -> Floats:
        """Return the expected clicks of the best page, for click rates whose last axis is the items."""
        slate = self.schedule.slate
        best = np.partition(rates, -slate)[..., -slate:]
        return np.minimum(np.sort(best) * np.sort(self.factors), 1).sum(axis=-1)
