"""Bootstrapped replay: a replicate learns on its resample and is scored on what that left out."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from ..cells import Cell
from ..outcome import Outcome
from .base import RESAMPLING, Protocol
from .simulator import Simulator

_CACHE_BYTES = 400 * 2**20


class Period:
    """One window of the data."""

    items: np.ndarray  # its catalogue, as rows of the whole one
    rates: np.ndarray  # their click rates on all of its data

    @abstractmethod
    def resample(self, rng: np.random.Generator) -> np.ndarray:
        """Rows by item: the rate in the resample, the rate outside it, then any of `Bootstrap.measured`."""


class Bootstrap(Protocol):
    measured: tuple[str, ...] = ()
    _as_published = False

    def __init__(self, periods: list[Any], item_count: int, rounds: int, seed: int) -> None:
        super().__init__(rounds, seed)
        self.periods, self.item_count = periods, item_count
        self.baseline = float(np.mean([period.rates.mean() for period in periods]))
        self.best_curve = self.stops * np.mean([period.rates.max() for period in periods])
        # An outcome's picks list each period's items in turn.
        self._edges = np.cumsum([0, *(len(period.items) for period in periods)])
        self._resamples: dict[tuple[int, int], np.ndarray] = {}

    def score_as_published(self) -> None:
        """Rows drawn with replacement from all the data click at its rates, for learning and scoring alike."""
        self._as_published, self.name = True, "bred-published"
        self.caveat = "BRED as published scores a policy on the rows it learnt from, and overstates every learner."
        self.method = f"{self.caveat} It is here for comparison with papers (Mary, Preux and Nicol, 2014), without their jitter, which applies to contexts."

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_resamples": {}}

    def _resample(self, replicate: int, window: int) -> np.ndarray:
        rates = self._resamples.get((replicate, window))
        if rates is None:
            rng = np.random.default_rng([self.seed, RESAMPLING, replicate, window])
            rates = np.ascontiguousarray(self.periods[window].resample(rng), np.float32)
            if self._as_published:
                rates[:2] = self.periods[window].rates
            if len(self._resamples) * rates.nbytes < _CACHE_BYTES:
                self._resamples[replicate, window] = rates
        return rates

    def play(self, cell: Cell, labels: np.ndarray | None, replicates: range) -> Outcome:
        halves = np.split(np.diff(self.stops, prepend=0), [np.searchsorted(self.stops, self.rounds // 2, "right")])
        earned = np.zeros((len(replicates), len(self.stops)))
        totals = np.zeros((len(replicates), 2 + len(self.measured)))
        picks = np.zeros((2, self._edges[-1]), np.int64)
        for window, period in enumerate(self.periods):
            simulator = Simulator(cell, None if labels is None else labels[period.items], len(period.items))
            for row, replicate in enumerate(replicates):
                rates = self._resample(replicate, window)
                simulator.start(self.seed, replicate, window)
                simulator.set_rates(rates)
                gains, counts = zip(
                    *[(simulator.advance(half), simulator.take_picks()) for half in halves], strict=True
                )
                earned[row] += np.concatenate(gains)
                picks[:, self._edges[window] : self._edges[window + 1]] += counts
                totals[row] += (rates * (counts[0] + counts[1])).sum(axis=1)
        curves = earned.cumsum(axis=1) / len(self.periods)
        learnt, scored, *others = totals.T / (self.rounds * len(self.periods))
        measures = {"optimism": learnt - scored, **dict(zip(self.measured, others, strict=True))}
        return Outcome(curves, curves[:, -1] / self.rounds, picks, measures)

    def sensitivities(self, outcome: Outcome) -> list[np.ndarray]:
        """For each period, how the CTR moves with each item's rate.

        A better rate raises what the item's picks earn, and also draws more picks. Wider gaps between items
        teach a policy what more rounds would, so that second part is read from how picks moved between
        the halves of the run.
        """
        shares = outcome.picks.sum(axis=0) / outcome.picks.sum()
        if self.rounds > 1:
            early, late = outcome.picks / outcome.picks.sum(axis=1, keepdims=True)
            shares = shares + (late - early) / math.log(2)
        return np.split(shares, self._edges[1:-1])

    def shortfall(self, outcome: Outcome) -> float:
        # A policy that learns from a noisy resample does worse than it would online, and its score on that
        # resample is too good. The truth lies about midway at most.
        return max(float(outcome.measures["optimism"].mean()), 0.0) / 2

    def exposure(self, outcome: Outcome) -> np.ndarray:
        items = np.concatenate([period.items for period in self.periods])
        return np.bincount(items, super().exposure(outcome), self.item_count)


def unseen_clicks(one_click: np.ndarray) -> np.ndarray:
    """Influences for two clicks more, where one would move the CTR most: no clicks is not certainty."""
    return np.where(np.arange(len(one_click)) == np.abs(one_click).argmax(), math.sqrt(2) * one_click, 0.0)


def cut_windows(events: dict[str, np.ndarray], windows: int, name: str) -> list[np.ndarray | slice]:
    """The rows of each period, in equal numbers."""
    if windows == 1:
        return [slice(None)]
    if "time" not in events:
        raise ValueError(f"--windows needs a time column, and {name} has none")
    rows = len(events["time"])
    if rows < 2 * windows:
        raise ValueError(f"{name} has {rows:,} rows, too few for {windows:,} windows")
    # Equal times are ordered by the other columns, so that the order of the file does not matter.
    order = np.lexsort([*(events[column] for column in sorted(events) if column != "time"), events["time"]])
    times = events["time"][order]
    cuts = np.arange(1, windows) * rows // windows
    tied = np.searchsorted(times, times[cuts], "right") - np.searchsorted(times, times[cuts], "left")
    worst = int(np.max(tied * (times[cuts] == times[cuts - 1])))
    if worst > max(0.2 * rows / windows, 2):
        raise ValueError(
            f"{name} cannot be cut into {windows} windows: {worst:,} of its {rows:,} rows have the same time, "
            "and a cut falls among them"
        )
    return list(np.split(order, cuts))
