"""Bootstrapped replay (BRED; Mary, Preux and Nicol, 2014), with each replicate scored on what its resample left out."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tlbandit.arrays import Floats, Ints

from .cells import Cell
from .horizon import Horizon
from .outcome import Outcome
from .simulator import Simulator

# This is the response of the picks to the rates, as a multiple of how the picks moved between the halves of a run.
# Scaling the gaps between items by c acts like scaling the rounds by c^2, which gives 1 / ln 2 for a bandit without
# clusters. Two levels compound the response, and the factor 1.6 was fitted to give their intervals the nominal coverage
# (docs/model.md).
PICK_RESPONSE = 1.6 / math.log(2)
CACHE_BYTES = 400 * 2**20

# A simulator, and a function that sets it up for a replicate and returns that replicate's rates.
Stage = tuple[Simulator, Callable[[int], Floats]]


class Replay:
    """Simulates bandit policies on items whose click rates are given for each replicate and time window.

    The rates have shape (2, items). Row 0 generates the clicks that a policy learns from, and row 1 scores its picks.
    """

    def __init__(
        self, horizon: Horizon, catalogues: Sequence[Ints], draw_rates: Callable[[int, int], Floats], scale: float = 1.0
    ) -> None:
        """Set up a replay with a catalogue for each time window, given as row numbers in the whole catalogue.

        `draw_rates(replicate, window)` gives the rates. Rewards are multiplied by `scale`, and averaged over windows.
        """
        self._horizon = horizon
        self._catalogues = catalogues
        self._draw_rates = draw_rates
        self._scale = scale
        self.unit_value = scale * horizon.factors.mean()  # the expected reward of an impression at a rate of 1
        self._edges = np.cumsum([0, *map(len, catalogues)])  # an outcome's picks list each window's items in turn
        self._halfway = np.searchsorted(horizon.stops, horizon.rounds // 2, "right")
        self._cache: dict[tuple[int, int], Floats] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_cache": {}}

    def rates(self, replicate: int, window: int = 0) -> Floats:
        """Return the click rates to learn from and to be scored by, shape (2, items), which all cells share."""
        rates = self._cache.get((replicate, window))
        if rates is None:
            rates = np.ascontiguousarray(self._draw_rates(replicate, window), np.float32)
            if len(self._cache) * rates.nbytes < CACHE_BYTES:
                self._cache[replicate, window] = rates
        return rates

    def simulator(self, cell: Cell, labels: Ints | None, window: int = 0) -> Simulator:
        """Return a simulator of the cell on one window's catalogue. `labels` are the whole catalogue's clusters."""
        horizon = self._horizon
        items = self._catalogues[window]
        labels = None if labels is None else labels[items]
        return Simulator(cell, labels, len(items), horizon.stop, horizon.schedule, horizon.factors)

    def play(self, cell: Cell, labels: Ints | None, replicates: range) -> Outcome:
        """Simulate these replicates of a context-free bandit whose items have the cluster `labels`, in every window."""
        windows = range(len(self._catalogues))
        stages = ((self.simulator(cell, labels, window), partial(self.rates, window=window)) for window in windows)
        return self.play_stages(stages, replicates)

    def play_stages(self, stages: Iterable[Stage], replicates: range) -> Outcome:
        """Run these replicates with each time window's simulator and rates, and average over the windows."""
        earned = np.zeros((len(replicates), len(self._horizon.stops)))
        totals = np.zeros((len(replicates), 2))
        picks = np.zeros((2, self._edges[-1]), np.int64)
        for window, (simulator, set_up) in enumerate(stages):
            for row, replicate in enumerate(replicates):
                simulator.start(self._horizon.seed, replicate, window)
                gains, counts, sums = self.run(simulator, set_up(replicate), self._horizon.stretches)
                earned[row] += gains
                picks[:, self._edges[window] : self._edges[window + 1]] += counts
                totals[row] += sums
        return self.outcome(earned / len(self._catalogues), picks, totals / len(self._catalogues))

    def run(self, simulator: Simulator, rates: Floats, stretches: Ints) -> tuple[Floats, Ints, Floats]:
        """Run a simulator that has been started on these rates.

        Return the reward in each block of rounds in `stretches`, the picks by item in each half of the run, and the
        picks' total expected reward under each of the two rows of `rates`.
        """
        simulator.set_rates(rates)
        gains = []
        picks = []
        for half in (stretches[: self._halfway], stretches[self._halfway :]):
            gains.append(simulator.advance(np.ascontiguousarray(half)))
            picks.append(simulator.take_picks())
        return np.concatenate(gains), np.array(picks), (rates * (picks[0] + picks[1])).sum(axis=1)

    def outcome(self, earned: Floats, picks: Ints, totals: Floats) -> Outcome:
        """Return an `Outcome` with each replicate's cumulative reward, CTR and optimism (in-sample minus held-out CTR).

        `earned` and `totals` have a row for each replicate, with its results from `run`.
        """
        impressions = self._horizon.impressions
        curves = earned.cumsum(axis=1) * self._scale
        in_sample, out_of_sample = totals.T / impressions
        optimism = (in_sample - out_of_sample) * self.unit_value
        return Outcome(curves, curves[:, -1] / impressions, picks, {"optimism": optimism})

    def sensitivities(self, outcome: Outcome) -> list[Floats]:
        """Return for each window the derivative of the outcome's CTR with respect to each item's rate."""
        return np.split(sensitivity_of(outcome.picks) * self.unit_value, self._edges[1:-1])

    def exposure(self, outcome: Outcome, item_count: int) -> Floats:
        """Return each item's share of the picks in all windows together, in a whole catalogue of `item_count`."""
        return np.bincount(
            np.concatenate(self._catalogues), outcome.picks.sum(axis=0) / outcome.picks.sum(), item_count
        )


def sensitivity_of(picks: Ints) -> Floats:
    """Return the derivative of the CTR with respect to each item's rate, from the picks in each half of a run.

        d CTR / d rate[a] = share[a] + PICK_RESPONSE * (late share[a] - early share[a])

    A higher rate raises what the item's picks earn, and also attracts more picks. Wider gaps between items have the
    same effect on a policy as more rounds, so the second term is estimated from how the picks moved between the halves.
    """
    shares = picks.sum(axis=0) / max(picks.sum(), 1)
    if not picks.any(axis=1).all():
        return shares
    early, late = picks / picks.sum(axis=1, keepdims=True)
    return shares + PICK_RESPONSE * (late - early)


def unseen_clicks(one_click: Floats) -> Floats:
    """Return the influence of two further clicks, on the item where `one_click` would move the CTR most.

    Without this term, data with no clicks would give an interval of zero width.
    """
    return np.where(np.arange(len(one_click)) == np.abs(one_click).argmax(), math.sqrt(2) * one_click, 0.0)
