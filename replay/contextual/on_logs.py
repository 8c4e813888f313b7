"""Plays a contextual cell on a log."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from bandits.checkpoint import Checkpoint
from bandits.contextual.beliefs import expected_rates
from bandits.contextual.model import Model
from bandits.storage.ids import key_of

from ..logs.diagnosis import Diagnosis
from ..logs.support import FEWEST_CLICKS
from ..resampling.bootstrap import Bootstrap
from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from ..simulate.protocol import RESAMPLING
from .changes import fit_recent
from .checking import draw_errors, errors_of, pages_of
from .fitting import LogModel, dense
from .inputs import Inputs
from .interactions import Interactions
from .simulator import ModelSimulator, TasteSimulator
from .trials import Trial

_POOL, _SAMPLED_ROWS, _COMPARED, _FEWEST_WORLDS = 50_000, 20_000, 500, 20


class LogTrial(Trial):
    """No row can be replayed for a policy that goes by the visitor, so it runs in worlds drawn from a model."""

    def __init__(
        self, protocol: Bootstrap, inputs: Inputs, cell: Cell, labels: np.ndarray | None, found: Diagnosis
    ) -> None:
        super().__init__(protocol, inputs, cell, labels)
        self._protocol, self.on_offer, slate, is_warm = (
            protocol,
            found.to_serve,
            protocol.schedule.slate,
            protocol.start_from() is not None,
        )
        fitted, left_out = fit_recent(found, inputs, labels, slate)
        self._exported = self._fitted = fitted
        self._note = (
            f"Visitors' tastes changed, so contextual's model leaves out the first {left_out:.0%} of the rows."
            * bool(left_out)
        )
        if is_warm:  # expired items stand in for new ones, of which it must know nothing
            checkpoint, gone = self.checkpoint(), {key_of(inputs.ids[item]) for item in np.flatnonzero(~self.on_offer)}
            self.learner.adopt(
                replace(checkpoint, keys=["null" if key in gone else key for key in checkpoint.keys]), {}
            )
        elif found.periods.last_upheaval or left_out:
            self._fitted = fitted = LogModel(found, inputs, labels, np.arange(len(found.events["item"])), slate)
        self.worlds, rng = (
            protocol.worlds or _FEWEST_WORLDS,
            np.random.default_rng([protocol.seed, RESAMPLING, 0, 1, 1]),
        )
        self._pool = inputs.pool(visitors := fitted.origin[fitted.sample(np.arange(len(fitted.rows)), _POOL)])
        self._tastes = [fitted.draw(rng).astype(np.float32) for _ in range(self.worlds)]
        if protocol.worlds:
            self._pair_worlds()
        self._levels = fitted.levels(self.worlds, rng)
        offered = self.on_offer if is_warm else found.shown > 0
        self._kind_of, self._ratios = None, [np.ones((1, 1))] * self.worlds
        if cell.is_contextual:
            self._errors = errors_of(fitted, self.worlds, slate, offered, rng) * self._shortfall_of_worlds(offered)
        else:  # its picks are not the model's, so the worlds themselves must have what the model misses
            missed = Interactions(fitted)
            self._kind_of, self._ratios = missed.kind_of[visitors], [missed.draw(rng) for _ in range(self.worlds)]
            self._errors = draw_errors(0.0, 0.0, self.worlds, rng)
        self._logger = self._earnings_of_logger(found)

    def _shortfall_of_worlds(self, offered: np.ndarray) -> float:
        """What is checked is the model's own expectation of its picks, so the worlds must earn that on average."""
        fitted, model = self._fitted, self._fitted.model.copy()
        model.meet(fitted.visitors)
        rows = fitted.rows[fitted.sample(np.arange(len(fitted.rows)), 4 * _COMPARED)]
        rows[:, 1] = pages_of(model, rows[:, 0], 1, offered)[:, 0]
        in_worlds = np.mean([fitted.rates(tastes, rows) for tastes in self._tastes])
        return float(np.minimum(fitted.expected(model, rows, np.zeros(1)), 1).mean() / in_worlds)

    def _pair_worlds(self) -> None:
        """Where the other cells' world is kind to the best items, so is this one's, or the two would seem unrelated."""
        theirs = (
            np.array([self._protocol.rates_for(world, 0, None)[-1] for world in range(self.worlds)]) * self.on_offer
        )
        best = np.argsort(-theirs.mean(axis=0))[: self._protocol.schedule.slate + 1]
        traits = dense(self._pool.rows[:: _POOL // _COMPARED], self._tastes[0].shape[1])
        ours = [
            expected_rates(traits @ tastes[best].T, 0.0, bool(self.learner.reward_scale)).mean()
            for tastes in self._tastes
        ]
        self._tastes = [
            self._tastes[world] for world in np.argsort(ours)[np.argsort(np.argsort(theirs[:, best].sum(axis=1)))]
        ]

    def _earnings_of_logger(self, found: Diagnosis) -> dict[str, np.ndarray]:
        """By world. They are scaled so that the rows that were fitted earn what they did."""
        fitted, production = self._fitted, self._protocol.production

        def earned(rows: np.ndarray) -> np.ndarray:
            sample = fitted.rows[fitted.sample(rows, min(_SAMPLED_ROWS, int(fitted.seen[rows, 0].sum())))]
            return self._levels * [fitted.rates(tastes, sample).mean() for tastes in self._tastes]

        whole, seen = earned(np.arange(len(fitted.rows))), fitted.seen
        today = np.flatnonzero(found.events["today"][fitted.origin] if "today" in found.events else [])
        if (
            self._protocol.worlds and self._protocol.rewards < FEWEST_CLICKS
        ):  # the level is then a prior's, and must be the others'
            self._errors *= (
                np.mean([self._protocol.beside(world, None)["whole"] for world in range(self.worlds)]) / whole.mean()
            )
        scale = seen[:, 1].sum() / (seen[:, 0] @ np.exp(seen[:, 2])) / whole.mean()
        return {
            "whole": whole / whole.mean() * production.whole.mean,
            "today": (earned(today) if len(today) else whole) * scale,
        }

    @cached_property
    def _position_shares(self) -> np.ndarray:
        shown = np.bincount(self._fitted.rows[:, 2], self._fitted.seen[:, 0], self._fitted.positions)
        return shown / shown.sum()

    def simulator(self) -> ModelSimulator:
        given = self._cell, self.learner.model, len(self.on_offer), self._protocol, self._pool, self._pool.rows
        return TasteSimulator(*given, self._position_shares, self._kind_of)

    def play_on(self, simulator: ModelSimulator, replicates: range) -> Outcome:
        assert isinstance(simulator, TasteSimulator)

        def start(replicate: int) -> np.ndarray:
            tastes, factor = self._tastes[world := replicate % self.worlds], self._levels[world] * self._errors[world]
            simulator.set_tastes(tastes)
            simulator.mix[:, 0] = self._fitted.offsets(tastes)
            simulator.ratios[:] = self._ratios[world][: len(simulator.ratios)]
            return self._protocol.multipliers(replicate, factor).astype(np.float32)

        def beside(replicate: int) -> dict[str, float]:
            return {"world": replicate % self.worlds} | {
                name: own[replicate % self.worlds] for name, own in self._logger.items()
            }

        return replace(self._protocol.play_on([(simulator, start)], replicates, beside), note=self._note)

    def checkpoint(self) -> Checkpoint:
        return self._exported.learner.checkpoint(np.inf)

    def trained(self) -> Model:
        return self._exported.model
