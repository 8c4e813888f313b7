"""A policy run in a synthetic world, and scored by the truth."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, rel_entr

from tlbandit.errors import counted

from ..contextual.inputs import Inputs
from ..contextual.simulator import ModelSimulator, TasteSimulator
from ..contextual.trials import Trial
from ..schema.dataset import WORLD, Dataset
from ..settings import Settings
from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from ..simulate.protocol import CONTEXT, SCHEDULE, Protocol
from ..simulate.simulator import Simulator

_CACHE_BYTES = 400 * 2**20


class _Truth(NamedTuple):
    rates: np.ndarray  # [stretch between drifts, item]
    tastes: np.ndarray  # the same by trait, where visitors differ
    baseline: float
    best_curve: np.ndarray
    least_regret: float


class Online(Protocol):
    name = "online"
    reads = WORLD
    options = (*SCHEDULE, *CONTEXT)
    knows_the_truth = True

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        super().__init__(dataset, settings)
        world, rounds = dataset.world, self.rounds
        assert world is not None
        self._world, self.inputs = world, Inputs.of(dataset, settings)
        self.schedule = replace(self.schedule, delay=world.delay if settings.delay is None else settings.delay)
        self.check_slate(world.items)
        self._starts = world.changes(rounds)
        self._ends = np.append(self._starts[1:], rounds)
        self._alive = [world.alive(start) for start in self._starts.tolist()]
        items, times = np.arange(len(dataset.items)), np.append(self._starts, rounds)
        bounds = np.array([(alive.stop, alive.start) for alive in self._alive]).T
        self._lives = [times[np.searchsorted(bound, items, "right")] for bound in bounds]
        self.traits, self._truths = world.tastes(1)[0] if world.attributes else None, dict[int, _Truth]()
        self._summaries = [self._truth(own)[2:] for own in range(settings.replicates if world.redraw else 1)]
        baselines, curves, constants = zip(*self._summaries, strict=True)
        self.baseline, self.best_curve = float(np.mean(baselines)), np.mean(curves, axis=0)
        self.least_regret = float(np.mean(constants))
        self.best_name = "the truly best item " + ("for each visitor" if world.attributes else "of each round")
        self.summary = counted(world.items, "item") + (
            " with stated rates" if world.means else f" in {counted(min(world.clusters, world.items), 'cluster')}"
        )
        self.method = (
            "The policy runs in a synthetic world whose click rates are known. It sees clicks drawn at those rates, "
            "and each round is scored by the true rate of the item shown, so regret is true regret. "
        ) + (
            "Each replicate has a new world, so intervals cover other worlds like these too."
            if world.redraw
            else "Intervals cover the luck of the runs."
            if world.means
            else "All replicates share one world: intervals cover the luck of the runs, and not other worlds like it, "
            "which redraw=1 adds."
        )

    def __getstate__(self) -> dict:
        return super().__getstate__() | {"_truths": {}}

    def best_curves(self, count: int) -> np.ndarray:
        return np.array([curve for _, curve, _ in self._summaries[:count]])

    def _truth(self, replicate: int) -> _Truth:
        world, replicate = self._world, replicate * self._world.redraw
        if (truth := self._truths.get(replicate)) is not None:
            return truth
        rates = world.rates(self.rounds, replicate).astype(np.float32)
        tastes = world.tastes(self.rounds, replicate)[1] if world.attributes else np.empty(0)
        means, best = [], []
        for start, alive in zip(self._starts, self._alive, strict=True):
            own = np.s_[self._epoch(start), alive.start : alive.stop]
            means.append(rates[own].mean(dtype=float))
            best.append(
                float(
                    np.mean(self.best_page(rates[own] if self.traits is None else expit(self.traits @ tastes[own].T)))
                )
            )
        lengths = self._ends - self._starts
        curve = np.interp(self.stops, [0, *self._ends], np.cumsum([0, *(lengths * best)]))
        is_classic = len(self._starts) == 1 and self.traits is None and self.schedule.slate == 1
        baseline = float(np.average(means, weights=lengths) * self.factors.mean())
        truth = _Truth(rates, tastes, baseline, curve, _lai_robbins(rates[0].astype(float)) if is_classic else 0.0)
        if len(self._truths) * (rates.nbytes + tastes.nbytes) < _CACHE_BYTES:
            self._truths[replicate] = truth
        return truth

    def _epoch(self, at_round: int) -> int:
        return at_round // self._world.drift if self._world.drift else 0

    def make_trial(self, cell: Cell, labels: np.ndarray | None) -> Trial:
        return _WorldTrial(self, self.inputs, cell, labels)

    def play(self, cell: Cell, labels: np.ndarray | None, replicates: range) -> Outcome:
        if cell.meets_visitors:
            return self.trial(cell, labels).play(replicates)
        simulator = Simulator(cell, labels, len(self.played_items), self.stop, self.schedule, self.factors)
        return self.play_on(simulator, replicates)

    def play_on(self, simulator: Simulator, replicates: range) -> Outcome:
        marks = np.union1d(self.stops, self._ends)
        phases = np.split(np.diff(marks, prepend=0), np.searchsorted(marks, self._starts[1:], "right"))
        curves, picks = [], np.zeros((2, len(self.played_items)), np.int64)
        for replicate in replicates:
            simulator.start(self.seed, replicate)
            if self._world.lifetime:
                simulator.set_lives(*self._lives)
            truth, earned = self._truth(replicate), []
            for start, stretches in zip(self._starts, phases, strict=True):
                rates = truth.rates[[epoch := self._epoch(start)] * 2]
                if isinstance(simulator, TasteSimulator):
                    simulator.set_tastes(truth.tastes[epoch])
                    rates = np.ones_like(rates)
                simulator.set_rates(rates)
                earned.append(simulator.advance(stretches))
                picks[1] += simulator.take_picks()
            curves.append(np.concatenate(earned).cumsum()[np.searchsorted(marks, self.stops)])
        return Outcome(np.array(curves), np.array(curves)[:, -1] / (self.rounds * self.schedule.slate), picks, {})


def _lai_robbins(rates: np.ndarray) -> float:
    """No policy that does well on every problem has less regret, in the limit, than this times ln t (1985)."""
    best = rates.max()
    worse = rates[rates < best]
    return float(np.sum((best - worse) / (rel_entr(worse, best) + rel_entr(1 - worse, 1 - best))))


class _WorldTrial(Trial):
    def __init__(self, protocol: Online, inputs: Inputs, cell: Cell, labels: np.ndarray | None) -> None:
        super().__init__(protocol, inputs, cell, labels)
        self._protocol = protocol

    def simulator(self) -> ModelSimulator:
        given, traits = (self._cell, self.learner.model, len(self.on_offer), self._protocol), self._protocol.traits
        if traits is None:
            return ModelSimulator(*given, self.inputs.pool(np.zeros(1, int)))
        rows = np.full(
            (len(traits), 1 + 2 * traits.shape[1]), traits.shape[1], np.float32
        )  # as `contextual.layout` has them
        rows[:, 1::2], rows[:, 2::2] = np.arange(traits.shape[1]), traits
        return TasteSimulator(*given, self.inputs.pool(np.arange(len(traits))), rows)

    def play_on(self, simulator: ModelSimulator, replicates: range) -> Outcome:
        return self._protocol.play_on(simulator, replicates)
