"""The `labels` protocol, which turns a classification table into a bandit problem."""

from typing import ClassVar

import numpy as np

from bandits.kernels.structs import Record
from bandits.learners.contextual.environments import LabelledRows
from bandits.learners.contextual.model import Model
from tlbandit.arrays import Floats, Ints
from tlbandit.errors import InputError, counted

from ..schema.dataset import LABELS, Dataset
from ..schema.features import Inputs
from ..settings import Settings
from ..simulate.bootstrap import Replay
from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from ..simulate.protocol import CONTEXT, Protocol
from ..simulate.seeds import RESAMPLING
from ..simulate.simulator import Simulator
from ..simulate.trials import Trial


class Labels(Protocol):
    """Shows a policy a table's rows once each, in random order, and rewards it for picking each row's label.

    This is the usual conversion of supervised data (Bietti, Agarwal and Langford, 2021). A policy that uses no context
    cannot tell the rows apart, so it is simulated on the labels' shares.
    """

    name = "labels"
    reads = LABELS
    options: ClassVar[tuple[str, ...]] = ("batch", "delay", "trace", *CONTEXT)
    knows_the_truth = True
    best_name = "always picking the right label"
    method = (
        "Each replicate is one pass over the table's rows, in a new random order. The policy sees a row's other "
        "columns and picks a label. It earns 1 for the row's own label and otherwise 0, and is told nothing else. "
        "The CTR is its accuracy over the whole pass, and the intervals cover the order of the rows and its own draws."
    )

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        self._label: Ints = dataset.events["item"].astype(np.int64)
        row_count = len(self._label)
        rounds = settings.rounds or min(self.default_rounds, row_count)
        if rounds > row_count:
            raise InputError(f"--rounds {rounds} is more than one pass over the {row_count:,} rows of {dataset.name}")
        super().__init__(dataset, settings.model_copy(update={"rounds": rounds}))
        self.conditions = {"rounds": rounds}
        label_count = len(dataset.items)
        self._shares = np.tile(np.bincount(self._label, minlength=label_count) / row_count, (2, 1))
        self._replay = Replay(self.horizon, [self.played_items], self._draw_rates)
        self.baseline = 1 / label_count
        self.best_curve = self.horizon.stops.astype(float)
        self.inputs = Inputs(dataset.items, dataset.visits.attributes, settings.attributes, settings.features)
        self.summary = f"{counted(row_count, 'row')}, {counted(label_count, 'label')}"

    @classmethod
    def default_policies(cls, dataset: Dataset) -> list[str]:
        return ["random", "hierarchical", "linucb", "lints"]

    def _draw_rates(self, replicate: int, window: int) -> Floats:
        """Return each label's share of the rows twice, as the rates to learn from and to be scored by."""
        return self._shares

    def play(self, cell: Cell, labels: Ints | None, replicates: range) -> Outcome:
        """Simulate these replicates of a cell whose items have the cluster `labels`, and return their outcome."""
        if cell.meets_visitors:
            return self._play_trial(self.trial(cell, labels), replicates)[0]
        return self._replay.play(cell, labels, replicates)

    def trained(self, trial: Trial) -> Model:
        """Simulate replicate 0 of a contextual cell, and return its model as it is at the end."""
        return self._play_trial(trial, range(1))[1]

    def _play_trial(self, trial: Trial, replicates: range) -> tuple[Outcome, Model]:
        """Return the outcome of a cell that uses the context, and its model at the end of the last replicate."""
        order = np.arange(len(self._label))

        def environment(simulator: Simulator, common: dict[str, np.ndarray | int]) -> Record:
            return Record(LabelledRows, **common, order=order, label=self._label, rows=len(order))

        simulator = trial.simulator(trial.inputs.pool(order.copy()), environment)

        def set_up(replicate: int) -> Floats:
            order[:] = np.random.default_rng([self.horizon.seed, RESAMPLING, replicate]).permutation(len(order))
            simulator.environment.fields["turn"] = 0
            return self._replay.rates(replicate)

        return self._replay.play_stages([(simulator, set_up)], replicates), simulator.model
