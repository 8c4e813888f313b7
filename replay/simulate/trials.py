"""The starting state of a cell that uses the visitor's context."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bandits import Contextual
from bandits.checkpoint import Checkpoint
from bandits.learners.contextual.learner import ContextualLearner
from bandits.storage.ids import key_of
from bandits.units import Units
from tlbandit.arrays import Flags, Ints

from ..schema.features import Inputs, Pool
from .cells import Cell
from .contextual import ModelSimulator
from .horizon import Horizon
from .simulator import EnvironmentFactory

_NO_ITEM_KEY = "null"  # A checkpoint entry with this key matches no item, and is adopted as an anonymous retired one.


class Trial:
    """The initial learner of a cell that uses the visitor's context. Each replicate starts from a copy of its model.

    For a plain-Python policy, the learner is a default `Contextual` one whose only job is to encode the visitors.

    Attributes:
        inputs: The item features and visitor attributes that the learner may use.
        learner: The learner that replicates start from.
        on_offer: For each item, whether it is available. After `learn_log`, this refers to the end of the log.
        from_log: The learner that was fitted to a log, if there is one.
    """

    def __init__(self, inputs: Inputs, cell: Cell, labels: Ints | None, horizon: Horizon, units: Units) -> None:
        self.inputs = inputs
        self._cell = cell
        self._horizon = horizon
        if cell.described and labels is not None:
            self._cell = replace(cell, described=cell.described._replace(clusters=labels.tolist()))
        policy = cell.policy if cell.is_contextual else Contextual()
        scale = units.scale if units.name else None
        self.learner: ContextualLearner = inputs.learner(policy, labels, horizon.schedule.slate, scale)
        self.on_offer = np.ones(len(inputs.ids), bool)
        self.from_log: ContextualLearner | None = None

    def learn_log(self, fitted: ContextualLearner, on_offer: Flags, is_warm: bool) -> None:
        """Keep a learner that was `fitted` to a log for export, and if `is_warm`, also start the replicates from it.

        `on_offer` flags the items that are available at the end of the log.
        """
        self.from_log = fitted
        self.on_offer = on_offer
        if is_warm:
            # Expired items stand in for new ones in the simulation, so the learner must not recognise them.
            checkpoint = self.checkpoint()
            expired = {key_of(self.inputs.ids[item]) for item in np.flatnonzero(~on_offer)}
            keys = [_NO_ITEM_KEY if key in expired else key for key in checkpoint.keys]
            self.learner.adopt(replace(checkpoint, keys=keys), {})

    def describe_candidates(self, keys: Sequence[int]) -> None:
        """Give the learner that replicates start from the features of candidates that have these keys."""
        model = self.learner.model
        if keys and not set(keys) <= set(model.encoder.candidate_keys):
            self.learner.use(model.rearranged(model.encoder.with_candidate_keys(keys)))
            self.learner.model.refit()

    def simulator(self, pool: Pool, environment: EnvironmentFactory | None = None) -> ModelSimulator:
        """Return a simulator that runs the cell from its initial model, with visitors drawn from `pool`."""
        return ModelSimulator(self._cell, self.learner.model, len(self.on_offer), self._horizon, pool, environment)

    def checkpoint(self) -> Checkpoint:
        """Return the state to export: that of the learner fitted to a log if there is one, or else the initial one."""
        return (self.from_log or self.learner).checkpoint(np.inf)
