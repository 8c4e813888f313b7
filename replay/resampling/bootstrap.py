"""Bootstrapped replay: a replicate learns on its resample and is scored on what that left out."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from tlbandit.errors import InputError, counted

from ..schema.dataset import Dataset
from ..settings import Settings
from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from ..simulate.protocol import RESAMPLING, Protocol
from ..simulate.simulator import Simulator

# Scaling the gaps is like scaling the rounds by the square, which gives 1 / ln 2. Two levels compound that, and
# their intervals only cover with this much more.
_RESPONSE = 1.6 / math.log(2)
_CACHE_BYTES = 400 * 2**20

Stage = tuple[Simulator, Callable[[int], np.ndarray]]  # with what sets it up for a replicate, and gives the rates


class Window:
    """A stretch of the data's time; by default all of it."""

    items: np.ndarray  # its catalogue, as rows of the whole one
    rates: np.ndarray  # their click rates on all of its data

    origin: np.ndarray  # for each of its units, a user or a row, its number in the data set

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """A resample, for `inside` and `rates_in`."""

    def inside(self, drawn: np.ndarray) -> np.ndarray:
        """The units that are in it."""
        return np.flatnonzero(drawn)

    @abstractmethod
    def rates_in(
        self, drawn: np.ndarray, members: np.ndarray | None = None, fallback: np.ndarray | None = None
    ) -> np.ndarray:
        """Rows by item: the rate in the resample, the rate outside it, then any of `Bootstrap.measured`.

        With `members`, among those units alone, and from `fallback` where they say nothing.
        """

    @abstractmethod
    def segment_influence(self, segment_of: np.ndarray, sensitivities: np.ndarray) -> np.ndarray:
        """Of the units on a CTR that moves with each segment's rates by its share times its sensitivity."""

    @abstractmethod
    def other_influence(self, sensitivity: np.ndarray) -> np.ndarray:
        """The uncertainty that does not show in the units' scatter."""


class Bootstrap(Protocol):
    measured: tuple[str, ...] = ()

    def __init__(self, dataset: Dataset, settings: Settings, windows: list[Any]) -> None:
        super().__init__(dataset, settings)
        self.windows, self.item_count = windows, len(dataset.items)
        self.plan_pages(settings)
        self.unit_value = self.units.scale * self.factors.mean()  # of an impression at a rate of 1
        self.baseline = float(np.mean([window.rates.mean() for window in windows]) * self.unit_value)
        self.best_curve = self.stops * np.mean([self.best_page(window.rates) for window in windows]) * self.units.scale
        # An outcome's picks list each window's items in turn.
        self._edges = np.cumsum([0, *(len(window.items) for window in windows)])
        self._halfway = np.searchsorted(self.stops, self.rounds // 2, "right")
        self._resamples: dict[tuple[int, int], np.ndarray] = {}

    def plan_pages(self, settings: Settings) -> None:
        self.check_slate(min(len(window.items) for window in self.windows))

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_resamples": {}}

    def rates_for(self, replicate: int, number: int, labels: np.ndarray | None) -> np.ndarray:
        """What the replicate plays on in a window. `labels` are its items' clusters, if they may mean something."""
        rates = self._resamples.get((replicate, number))
        if rates is None:
            rng = np.random.default_rng([self.seed, RESAMPLING, replicate, number])
            rates = np.ascontiguousarray(self.rates_of(self.windows[number], rng), np.float32)
            if len(self._resamples) * rates.nbytes < _CACHE_BYTES:
                self._resamples[replicate, number] = rates
        return rates

    def rates_of(self, window: Window, rng: np.random.Generator) -> np.ndarray:
        """One replicate's rates, in the rows of `Window.rates_in`."""
        return window.rates_in(window.draw(rng))

    def play(self, cell: Cell, labels: np.ndarray | None, replicates: range) -> Outcome:
        if cell.meets_visitors:
            return self.trial(cell, labels).play(replicates)

        def stage(number: int) -> Stage:
            own = None if labels is None else labels[self.windows[number].items]
            simulator = Simulator(cell, own, len(self.windows[number].items), self.stop, self.schedule, self.factors)
            return simulator, partial(self.rates_for, number=number, labels=None if cell.method.shuffled else own)

        beside = partial(self.beside, labels=None if cell.method.shuffled else labels)
        return self.play_on(map(stage, range(len(self.windows))), replicates, beside)

    def play_on(self, stages: Iterable[Stage], replicates: range, beside: Callable[[int], dict[str, float]]) -> Outcome:
        """There is a stage for each window."""
        stretches = np.diff(self.stops, prepend=0)
        earned = np.zeros((len(replicates), len(self.stops)))
        totals = np.zeros((len(replicates), 2 + len(self.measured)))
        picks = np.zeros((2, self._edges[-1]), np.int64)
        for number, (simulator, rates_for) in enumerate(stages):
            for row, replicate in enumerate(replicates):
                simulator.start(self.seed, replicate, number, counts=self.start_from())
                gains, counts, sums = self.play_started(simulator, rates_for(replicate), stretches, number)
                earned[row] += gains
                picks[:, self._edges[number] : self._edges[number + 1]] += counts
                totals[row] += sums
        return self.outcome(
            earned / len(self.windows), picks, totals / len(self.windows), list(map(beside, replicates))
        )

    def start_from(self, history: dict[str, list] | None = None) -> np.ndarray | None:
        """The counts that a policy starts with, if any: of the whole data, or of a segment's `history`."""
        return None

    def history(self, members: np.ndarray) -> dict[str, list] | None:
        """What an export's bandit for these of the window's units starts with."""
        return None

    def beside(self, replicate: int, labels: np.ndarray | None) -> dict[str, float]:
        """Measures of the replicate's rates that owe nothing to the policy."""
        return {}

    def multipliers(self, replicate: int, factor: float) -> np.ndarray:
        """In place of a replicate's rates, where a contextual model's are to be multiplied by the `factor`."""
        raise NotImplementedError

    def segment_rates(
        self, replicate: int, segment_of: np.ndarray, drawn: np.ndarray | None, labels: np.ndarray | None
    ) -> np.ndarray:
        """`rates_for` each segment. `drawn` is the replicate's resample, if the segments were found in it."""
        (window,) = self.windows
        drawn = self.resample(replicate) if drawn is None else drawn
        overall = window.rates_in(drawn)
        rates = [window.rates_in(drawn, segment_of == segment, overall) for segment in range(segment_of.max() + 1)]
        return np.array(rates, np.float32)

    def resample(self, replicate: int) -> np.ndarray:
        """Of the first window."""
        return self.windows[0].draw(np.random.default_rng([self.seed, RESAMPLING, replicate, 0]))

    def play_started(
        self, simulator: Simulator, rates: np.ndarray, stretches: np.ndarray, number: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What each stretch earned, the picks in each half, and each row of `rates` summed over the picks."""
        simulator.set_rates(rates)
        halves = np.ascontiguousarray(stretches[: self._halfway]), np.ascontiguousarray(stretches[self._halfway :])
        gains, counts = zip(*[(simulator.advance(half), simulator.take_picks()) for half in halves], strict=True)
        return np.concatenate(gains), np.array(counts), (rates * (counts[0] + counts[1])).sum(axis=1)

    def outcome(
        self, earned: np.ndarray, picks: np.ndarray, totals: np.ndarray, beside: list[dict[str, float]]
    ) -> Outcome:
        impressions = self.rounds * self.schedule.slate
        curves, (learnt, scored, *others) = earned.cumsum(axis=1) * self.units.scale, totals.T / impressions
        measures = {"optimism": (learnt - scored) * self.unit_value, **dict(zip(self.measured, others, strict=True))}
        measures |= {name: np.array([own[name] for own in beside]) for name in beside[0]}
        return Outcome(curves, curves[:, -1] / impressions, picks, measures)

    def sensitivities(self, outcome: Outcome) -> list[np.ndarray]:
        """By window."""
        return np.split(sensitivity_of(outcome.picks) * self.unit_value, self._edges[1:-1])

    def shortfall(self, outcome: Outcome) -> float:
        # A policy that learns from a noisy resample does worse than it would online, and its score on that
        # resample is too good. The truth lies about midway at most.
        return max(float(outcome.measures["optimism"].mean()), 0.0) / 2

    def exposure(self, outcome: Outcome) -> np.ndarray:
        items = np.concatenate([window.items for window in self.windows])
        return np.bincount(items, super().exposure(outcome), self.item_count)


def sensitivity_of(picks: np.ndarray) -> np.ndarray:
    """How the CTR moves with each item's rate, from the picks in each half of the run.

    A better rate raises what the item's picks earn, and also draws more picks. Wider gaps between items teach a
    policy what more rounds would, so that second part is read from how picks moved between the halves.
    """
    shares = picks.sum(axis=0) / max(picks.sum(), 1)
    if not picks.any(axis=1).all():
        return shares
    early, late = picks / picks.sum(axis=1, keepdims=True)
    return shares + _RESPONSE * (late - early)


def unseen_clicks(one_click: np.ndarray) -> np.ndarray:
    """Influences for two clicks more, where one would move the CTR most: no clicks is not certainty."""
    return np.where(np.arange(len(one_click)) == np.abs(one_click).argmax(), math.sqrt(2) * one_click, 0.0)


def renumber(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The codes that occur, and each row's position among them."""
    occurs = np.bincount(codes) > 0
    return np.flatnonzero(occurs), (np.cumsum(occurs, dtype=np.int32) - 1)[codes]


def cut_windows(events: dict[str, np.ndarray], windows: int, name: str) -> list[np.ndarray | slice]:
    """The rows of each window, in equal numbers."""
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
    worst = int(np.max(tied * (times[cuts] == times[cuts - 1])))
    if worst > max(0.2 * rows / windows, 2):
        raise InputError(
            f"{name} cannot be cut into {windows} windows: {worst:,} of its {rows:,} rows have the same time, "
            "and a cut falls among them"
        )
    if "count" in events:  # a day's sums stay together
        cuts = np.searchsorted(times, times[cuts], "left")
    return list(np.split(order, cuts))
