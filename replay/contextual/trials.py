"""What a protocol needs to play a contextual cell."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from bandits import Contextual
from bandits.checkpoint import Checkpoint
from bandits.contextual.learner import ContextualLearner
from bandits.contextual.model import Model

from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from ..simulate.protocol import Protocol
from .inputs import Inputs
from .simulator import ModelSimulator


class Trial(ABC):
    def __init__(self, protocol: Protocol, inputs: Inputs, cell: Cell, labels: np.ndarray | None) -> None:
        self.inputs, self._cell, self._labels = inputs, cell, labels
        if cell.described and labels is not None:
            self._cell = replace(cell, described=cell.described._replace(clusters=labels.tolist()))
        scale = protocol.units.scale if protocol.units.name else None
        self.learner: ContextualLearner = inputs.learner(
            cell.policy if cell.is_contextual else Contextual(), labels, protocol.schedule.slate, scale
        )
        self.on_offer = np.ones(len(inputs.ids), bool)

    @abstractmethod
    def simulator(self) -> ModelSimulator: ...

    @abstractmethod
    def play_on(self, simulator: ModelSimulator, replicates: range) -> Outcome: ...

    def play(self, replicates: range) -> Outcome:
        return self.play_on(self.simulator(), replicates)

    def checkpoint(self) -> Checkpoint:
        """What an export starts with."""
        return self.learner.checkpoint(np.inf)

    def trained(self) -> Model:
        """To explain."""
        self.play_on(simulator := self.simulator(), range(1))
        return simulator.model
