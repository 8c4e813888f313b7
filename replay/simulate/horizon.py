"""The conditions that every simulation of a run shares."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bandits.engine.simulate import Schedule
from tlbandit.arrays import Floats, Ints

_EVEN_STOPS = 40
_HALVING_STOPS = 10


@dataclass(frozen=True)
class Horizon:
    """The length, page layout, feedback schedule and seed that all simulations of a run share.

    Attributes:
        rounds: The number of rounds in a replicate. Each round shows one page.
        schedule: The slate size, and the batching and delay of feedback.
        factors: The position bias, as a multiplier of the click rate for each position of a page.
        seed: The run's random seed.
        stop: An array of one byte, which another thread sets to cancel the simulations.
    """

    rounds: int
    schedule: Schedule
    factors: Floats
    seed: int
    stop: np.ndarray = field(default_factory=lambda: np.zeros(1, np.uint8))

    @cached_property
    def stops(self) -> Ints:
        """Return the round counts at which cumulative reward is recorded, in ascending order and ending in `rounds`.

        They are 40 even steps, together with rounds / 2, rounds / 4, ..., rounds / 1024 for plots on a log scale.
        """
        even = np.arange(1, _EVEN_STOPS + 1) * self.rounds // _EVEN_STOPS
        halving = self.rounds // 2 ** np.arange(1, _HALVING_STOPS + 1)
        return np.setdiff1d(np.union1d(even, halving), [0])

    @cached_property
    def stretches(self) -> Ints:
        """Return the number of rounds that lead up to each of the `stops`, from the previous one or from the start."""
        return np.diff(self.stops, prepend=0)

    @property
    def impressions(self) -> int:
        """Return the number of items that one replicate shows: the rounds times the slate size."""
        return self.rounds * self.schedule.slate

    def best_page(self, rates: Floats) -> Floats:
        """Return the expected clicks on the best page, with shape (...), for click `rates` of shape (..., items).

        clicks = sum over k of min(k-th highest rate * k-th highest position factor, 1)
        """
        slate = self.schedule.slate
        top_rates = np.partition(rates, -slate)[..., -slate:]
        click_probabilities = np.minimum(np.sort(top_rates) * np.sort(self.factors), 1)
        return click_probabilities.sum(axis=-1)
