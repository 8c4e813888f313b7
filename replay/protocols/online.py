"""The `online` protocol: a policy runs in a synthetic world, and is scored by the true click rates."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, rel_entr

from bandits.learners.contextual.model import Model
from tlbandit.arrays import Floats, Ints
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
    """The true parameters of one replicate's world, and its benchmarks. An epoch is the period between two drifts.

    Attributes:
        rates: The click rates, averaged over visitors, with shape (epochs, items).
        coefficients: The logistic coefficients, with shape (epochs, items, features). Empty if visitors are all alike.
        baseline: The expected CTR of picking uniformly at random.
        best_curve: The expected cumulative clicks of always showing the best page, with shape (stops,).
        least_regret: The constant of Lai and Robbins's lower bound on regret, or 0 where the bound does not apply.
    """

    rates: Floats
    coefficients: Floats
    baseline: float
    best_curve: Floats
    least_regret: float


class Online(Protocol):
    """Runs a policy in a synthetic world whose click rates are known, so that its true regret can be measured.

    A run is divided into phases, within which neither the click rates nor the set of available items change.
    """

    name = "online"
    reads = WORLD
    options = (*SCHEDULE, *CONTEXT)
    knows_the_truth = True

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        super().__init__(dataset, settings)
        world = dataset.world
        rounds = self.horizon.rounds
        assert world is not None
        self._world = world
        self.inputs = Inputs(dataset.items, dataset.visits.attributes, settings.attributes, settings.features)
        delay = world.delay if settings.delay is None else settings.delay
        self.horizon = replace(self.horizon, schedule=replace(self.horizon.schedule, delay=delay))
        self.check_slate(world.items)

        self._phase_starts = world.changes(rounds)
        self._phase_ends = np.append(self._phase_starts[1:], rounds)
        self._phase_items = [world.alive(start) for start in self._phase_starts.tolist()]
        self._arrival_rounds, self._expiry_rounds = self._availability(len(dataset.items))
        self._contexts = world.tastes(1)[0] if world.attributes else None
        self._truths: dict[int, _Truth] = {}

        baselines = []
        least_regrets = []
        self._best_curves = []
        for replicate in range(settings.replicates if world.redraw else 1):
            truth = self._truth(replicate)
            baselines.append(truth.baseline)
            least_regrets.append(truth.least_regret)
            self._best_curves.append(truth.best_curve)
        self.baseline = float(np.mean(baselines))
        self.best_curve = np.mean(self._best_curves, axis=0)
        self.least_regret = float(np.mean(least_regrets))

        self.best_name = "the truly best item " + ("for each visitor" if world.attributes else "of each round")
        self.summary = counted(world.items, "item") + (
            " with stated rates" if world.means else f" in {counted(min(world.clusters, world.items), 'cluster')}"
        )
        if world.redraw:
            interval_scope = "Each replicate has a new world, so intervals cover other worlds like these too."
        elif world.means:
            interval_scope = "Intervals cover the Monte Carlo error."
        else:
            interval_scope = (
                "All replicates share one world, so intervals cover only the Monte Carlo error. With redraw=1 they "
                "also cover the variation between worlds."
            )
        self.method = (
            "The policy runs in a synthetic world whose click rates are known. It sees clicks drawn at those rates, "
            "and each round is scored by the true rate of the item shown, so regret is true regret. "
        ) + interval_scope

    @property
    def can_stop_early(self) -> bool:
        """Whether a cell may be stopped early, which requires that all replicates share one world.

        With a new world for each replicate, regret is measured against the mean over all the worlds.
        """
        return not self._world.redraw

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, without the cached worlds."""
        return super().__getstate__() | {"_truths": {}}

    def _availability(self, item_count: int) -> tuple[Ints, Ints]:
        """Return the round in which each item arrives and the round in which it expires, each with shape (items,).

        An arrival or expiry that does not happen within the run is given the run's length.
        """
        items = np.arange(item_count)
        phase_edges = np.append(self._phase_starts, self.horizon.rounds)
        # Each phase's items are a range of item numbers, and the ranges only move upwards.
        arrival_phases = np.searchsorted([available.stop for available in self._phase_items], items, "right")
        expiry_phases = np.searchsorted([available.start for available in self._phase_items], items, "right")
        return phase_edges[arrival_phases], phase_edges[expiry_phases]

    def best_curves(self, count: int) -> Floats:
        """Return the best page's expected cumulative clicks in each of the first `count` replicates' worlds.

        The shape is (count, stops), or (1, stops) if all replicates share one world.
        """
        return np.array(self._best_curves[:count])

    def _truth(self, replicate: int) -> _Truth:
        """Return the true parameters and benchmarks of the replicate's world, from a cache if possible."""
        world_number = replicate if self._world.redraw else 0
        truth = self._truths.get(world_number)
        if truth is None:
            truth = self._make_truth(world_number)
            if len(self._truths) * (truth.rates.nbytes + truth.coefficients.nbytes) < CACHE_BYTES:
                self._truths[world_number] = truth
        return truth

    def _make_truth(self, world_number: int) -> _Truth:
        """Draw the world with this number, and return its true parameters and benchmarks."""
        world = self._world
        horizon = self.horizon
        rates = world.rates(horizon.rounds, world_number).astype(np.float32)
        coefficients = world.tastes(horizon.rounds, world_number)[1] if world.attributes else np.empty(0)

        mean_rates = []  # Both lists have an entry for each phase.
        best_clicks = []
        for start, available in zip(self._phase_starts, self._phase_items, strict=True):
            in_phase = np.s_[self._epoch(start), available.start : available.stop]
            mean_rates.append(rates[in_phase].mean(dtype=float))
            if self._contexts is None:
                visitor_rates = rates[in_phase]
            else:
                visitor_rates = expit(self._contexts @ coefficients[in_phase].T)
            best_clicks.append(float(np.mean(horizon.best_page(visitor_rates))))

        phase_lengths = self._phase_ends - self._phase_starts
        best_totals = np.cumsum([0, *(phase_lengths * best_clicks)])
        best_curve = np.interp(horizon.stops, [0, *self._phase_ends], best_totals)
        baseline = float(np.average(mean_rates, weights=phase_lengths) * horizon.factors.mean())
        is_classic_bandit = len(phase_lengths) == 1 and self._contexts is None and horizon.schedule.slate == 1
        least_regret = _lai_robbins(rates[0].astype(float)) if is_classic_bandit else 0.0
        return _Truth(rates, coefficients, baseline, best_curve, least_regret)

    def _epoch(self, at_round: int) -> int:
        """Return how many times the click rates have drifted by this round."""
        return at_round // self._world.drift if self._world.drift else 0

    def play(self, cell: Cell, labels: Ints | None, replicates: range) -> Outcome:
        """Simulate these replicates of a cell whose items have the cluster `labels`, and return their outcome."""
        if cell.meets_visitors:
            contextual_simulator, environment = self._contextual_simulator(self.trial(cell, labels))
            return self._play(contextual_simulator, environment, replicates)
        horizon = self.horizon
        simulator = Simulator(cell, labels, len(self.played_items), horizon.stop, horizon.schedule, horizon.factors)
        return self._play(simulator, None, replicates)

    def trained(self, trial: Trial) -> Model:
        """Simulate replicate 0 of a contextual cell, and return its model as it is at the end."""
        simulator, environment = self._contextual_simulator(trial)
        self._play(simulator, environment, range(1))
        return simulator.model

    def _contextual_simulator(self, trial: Trial) -> tuple[ModelSimulator, LinearWorld | None]:
        """Return a simulator for a contextual cell, and its environment, which is None if visitors are all alike."""
        if self._contexts is None:
            single_visitor = trial.inputs.pool(np.zeros(1, int))
            return trial.simulator(single_visitor), None
        environment = LinearWorld(self._contexts, len(self.played_items))
        all_visitors = trial.inputs.pool(np.arange(len(self._contexts)))
        return trial.simulator(all_visitors, environment), environment

    def _play(self, simulator: Simulator, environment: LinearWorld | None, replicates: range) -> Outcome:
        """Run the replicates phase by phase, loading each phase's true parameters, and return their outcome."""
        horizon = self.horizon
        # The simulation pauses wherever the curve is recorded or a phase ends.
        pauses = np.union1d(horizon.stops, self._phase_ends)
        stretches_by_phase = np.split(
            np.diff(pauses, prepend=0), np.searchsorted(pauses, self._phase_starts[1:], "right")
        )
        pause_of_stop = np.searchsorted(pauses, horizon.stops)
        curves = np.empty((len(replicates), len(horizon.stops)))
        picks = np.zeros((2, len(self.played_items)), np.int64)
        for row, replicate in enumerate(replicates):
            simulator.start(horizon.seed, replicate)
            if self._world.lifetime:
                simulator.set_availability(self._arrival_rounds, self._expiry_rounds)
            truth = self._truth(replicate)
            earned = []
            for start, stretches in zip(self._phase_starts, stretches_by_phase, strict=True):
                epoch = self._epoch(start)
                rates = truth.rates[[epoch, epoch]]  # The same rates generate the feedback and score the policy.
                if environment:
                    environment.coefficients[:] = truth.coefficients[epoch]
                    rates = np.ones_like(rates)  # This environment multiplies its own probabilities by the rates.
                simulator.set_rates(rates)
                earned.append(simulator.advance(stretches))
                picks[1] += simulator.take_picks()
            curves[row] = np.concatenate(earned).cumsum()[pause_of_stop]
        return Outcome(curves, curves[:, -1] / horizon.impressions, picks, {})


def _lai_robbins(rates: Floats) -> float:
    """Return the constant c of Lai and Robbins's (1985) asymptotic lower bound on regret, c ln t, for these rates.

    c = sum over the suboptimal items of (best - rate) / KL(Bernoulli(rate) || Bernoulli(best))
    """
    best = rates.max()
    suboptimal = rates[rates < best]
    divergences = rel_entr(suboptimal, best) + rel_entr(1 - suboptimal, 1 - best)
    return float(np.sum((best - suboptimal) / divergences))
