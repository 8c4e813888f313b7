"""The starting state of a cell that uses the visitor's context."""

from dataclasses import replace

import numpy as np

from bandits import Contextual
from bandits.checkpoint import Checkpoint
from bandits.contextual.learner import ContextualLearner
from bandits.storage.ids import key_of

from ..arrays import Flags, Ints
from ..schema.features import Inputs, Pool
from ..schema.units import Units
from .cells import Cell
from .contextual import ModelSimulator
from .horizon import Horizon
from .simulator import EnvironmentFactory


class Trial:
    """Holds the learner from which each replicate starts. For a plain-Python policy it only encodes the visitors."""

    def __init__(self, inputs: Inputs, cell: Cell, labels: Ints | None, horizon: Horizon, units: Units) -> None:
        self.inputs, self._cell, self._horizon = inputs, cell, horizon
        if cell.described and labels is not None:
            self._cell = replace(cell, described=cell.described._replace(clusters=labels.tolist()))
        policy = cell.policy if cell.is_contextual else Contextual()
        scale = units.scale if units.name else None
        self.learner: ContextualLearner = inputs.learner(policy, labels, horizon.schedule.slate, scale)
        self.on_offer = np.ones(len(inputs.ids), bool)
        self.from_log: ContextualLearner | None = None  # fitted to a log; an export starts with it

    def learn_log(self, fitted: ContextualLearner, on_offer: Flags, is_warm: bool) -> None:
        """Keep a learner that was `fitted` to a log for the export, and if `is_warm`, start the replicates from it."""
        self.from_log, self.on_offer = fitted, on_offer
        if is_warm:  # expired items stand in for new ones, so the learner must know nothing of them
            checkpoint = self.checkpoint()
            expired = {key_of(self.inputs.ids[item]) for item in np.flatnonzero(~on_offer)}
            keys = ["null" if key in expired else key for key in checkpoint.keys]
            self.learner.adopt(replace(checkpoint, keys=keys), {})

    def simulator(self, pool: Pool, environment: EnvironmentFactory | None = None) -> ModelSimulator:
        """Return a simulator in which the cell meets the visitors of the `pool`."""
        return ModelSimulator(self._cell, self.learner.model, len(self.on_offer), self._horizon, pool, environment)

    def checkpoint(self) -> Checkpoint:
        """Return the state that an export of this cell starts with."""
        return (self.from_log or self.learner).checkpoint(np.inf)
