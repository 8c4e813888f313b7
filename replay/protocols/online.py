"""A policy run in a synthetic world, and scored by the truth."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, rel_entr

from bandits.contextual.model import Model
from tlbandit.errors import counted

from ..schema.dataset import WORLD, Dataset
from ..schema.features import Inputs
from ..settings import Settings
from ..simulate.bootstrap import CACHE_BYTES
from ..simulate.cells import Cell
from ..simulate.contextual import LinearWorld, ModelSimulator
from ..simulate.outcome import Outcome
from ..simulate.protocol import CONTEXT, SCHEDULE, Protocol
from ..simulate.simulator import Simulator
from ..simulate.trials import Trial


class _Truth(NamedTuple):
    rates: np.ndarray  # shape (stretches between drifts, items)
    coefficients: np.ndarray  # shape (stretches, items, features), where visitors differ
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
        world, rounds = dataset.world, self.horizon.rounds
        assert world is not None
        self._world = world
        self.inputs = Inputs(dataset.items, dataset.circumstances.attributes, settings.attributes, settings.features)
        delay = world.delay if settings.delay is None else settings.delay
        self.horizon = replace(self.horizon, schedule=replace(self.horizon.schedule, delay=delay))
        self.check_slate(world.items)

        # A phase is a stretch of rounds in which neither the rates nor the catalogue change.
        self._phase_starts = world.changes(rounds)
        self._phase_ends = np.append(self._phase_starts[1:], rounds)
        self._alive = [world.alive(start) for start in self._phase_starts.tolist()]
        items, edges = np.arange(len(dataset.items)), np.append(self._phase_starts, rounds)
        bounds = np.array([(alive.stop, alive.start) for alive in self._alive]).T
        self._lives = [edges[np.searchsorted(bound, items, "right")] for bound in bounds]
        self._contexts = world.tastes(1)[0] if world.attributes else None
        self._truths: dict[int, _Truth] = {}

        worlds = settings.replicates if world.redraw else 1
        baselines, self._best_curves, least_regrets = zip(
            *(self._truth(number)[2:] for number in range(worlds)), strict=True
        )
        self.baseline = float(np.mean(baselines))
        self.best_curve = np.mean(self._best_curves, axis=0)
        self.least_regret = float(np.mean(least_regrets))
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
        return np.array(self._best_curves[:count])

    def _truth(self, replicate: int) -> _Truth:
        """Return the world that a replicate runs in, with what a uniform pick and the best page earn there."""
        world, horizon = self._world, self.horizon
        replicate = replicate if world.redraw else 0
        if (truth := self._truths.get(replicate)) is not None:
            return truth
        rates = world.rates(horizon.rounds, replicate).astype(np.float32)
        coefficients = world.tastes(horizon.rounds, replicate)[1] if world.attributes else np.empty(0)
        means, best = [], []
        for start, alive in zip(self._phase_starts, self._alive, strict=True):
            living = np.s_[self._epoch(start), alive.start : alive.stop]
            means.append(rates[living].mean(dtype=float))
            by_visitor = rates[living] if self._contexts is None else expit(self._contexts @ coefficients[living].T)
            best.append(float(np.mean(horizon.best_page(by_visitor))))
        lengths = self._phase_ends - self._phase_starts
        curve = np.interp(horizon.stops, [0, *self._phase_ends], np.cumsum([0, *(lengths * best)]))
        is_classic = len(lengths) == 1 and self._contexts is None and horizon.schedule.slate == 1
        baseline = float(np.average(means, weights=lengths) * horizon.factors.mean())
        least_regret = _lai_robbins(rates[0].astype(float)) if is_classic else 0.0
        truth = _Truth(rates, coefficients, baseline, curve, least_regret)
        if len(self._truths) * (rates.nbytes + coefficients.nbytes) < CACHE_BYTES:
            self._truths[replicate] = truth
        return truth

    def _epoch(self, at_round: int) -> int:
        """Return how many times the rates have been drawn anew by this round."""
        return at_round // self._world.drift if self._world.drift else 0

    def play(self, cell: Cell, labels: np.ndarray | None, replicates: range) -> Outcome:
        if cell.meets_visitors:
            return self._play(*self._contextual_simulator(self.trial(cell, labels)), replicates)
        horizon = self.horizon
        simulator = Simulator(cell, labels, len(self.played_items), horizon.stop, horizon.schedule, horizon.factors)
        return self._play(simulator, None, replicates)

    def trained(self, trial: Trial) -> Model:
        simulator, environment = self._contextual_simulator(trial)
        self._play(simulator, environment, range(1))
        return simulator.model

    def _contextual_simulator(self, trial: Trial) -> tuple[ModelSimulator, LinearWorld | None]:
        if self._contexts is None:
            return trial.simulator(trial.inputs.pool(np.zeros(1, int))), None
        environment = LinearWorld(self._contexts, len(self.played_items))
        return trial.simulator(trial.inputs.pool(np.arange(len(self._contexts))), environment), environment

    def _play(self, simulator: Simulator, environment: LinearWorld | None, replicates: range) -> Outcome:
        horizon = self.horizon
        marks = np.union1d(horizon.stops, self._phase_ends)
        phases = np.split(np.diff(marks, prepend=0), np.searchsorted(marks, self._phase_starts[1:], "right"))
        curves, picks = [], np.zeros((2, len(self.played_items)), np.int64)
        for replicate in replicates:
            simulator.start(horizon.seed, replicate)
            if self._world.lifetime:
                simulator.set_lives(*self._lives)
            truth, earned = self._truth(replicate), []
            for start, stretches in zip(self._phase_starts, phases, strict=True):
                epoch = self._epoch(start)
                rates = truth.rates[[epoch, epoch]]
                if environment:
                    environment.coefficients[:] = truth.coefficients[epoch]
                    rates = np.ones_like(rates)
                simulator.set_rates(rates)
                earned.append(simulator.advance(stretches))
                picks[1] += simulator.take_picks()
            curves.append(np.concatenate(earned).cumsum()[np.searchsorted(marks, horizon.stops)])
        return Outcome(np.array(curves), np.array(curves)[:, -1] / horizon.impressions, picks, {})


def _lai_robbins(rates: np.ndarray) -> float:
    """Return the constant c of Lai and Robbins's (1985) lower bound on regret, c ln t, for these click rates.

    c = sum over the worse items of (best - rate) / KL(rate, best)
    """
    best = rates.max()
    worse = rates[rates < best]
    return float(np.sum((best - worse) / (rel_entr(worse, best) + rel_entr(1 - worse, 1 - best))))
