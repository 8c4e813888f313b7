"""Li et al.'s replay, for comparison with papers: one pass through the log, keeping the rows that match."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bandits.engine.environments import Rows
from bandits.kernels.structs import Record
from tlbandit.errors import InputError, counted

from ..arrays import renumber
from ..models.analysis import LogAnalysis
from ..schema.dataset import LOG, Dataset
from ..settings import Settings
from ..simulate.bootstrap import unseen_clicks
from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from ..simulate.protocol import Protocol
from ..simulate.simulator import Simulator


class SinglePass(Protocol):
    name = "single-pass"
    reads = LOG
    options = ("trace",)
    method = (
        "The replay of Li, Chu, Langford and Wang (2011). The policy picks an item, and the log is read on, in time "
        "order, to the next row that showed it; the policy sees that row's click and is scored by it. Rows are "
        "thinned by their propensities where those vary. A run ends with the log, and its curve is extended at its "
        "own CTR. Positions are ignored, as published."
    )

    @classmethod
    def reads_time(cls, cells: Sequence[Cell]) -> bool:
        return True

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        super().__init__(dataset, settings)
        events = dataset.events
        if "count" in events:
            raise InputError(
                f"{dataset.name} holds sums, and --protocol {self.name} needs each impression in its order"
            )
        self.log: LogAnalysis = LogAnalysis.of(dataset)
        order = np.argsort(events["time"], kind="stable") if "time" in events else slice(None)
        self.played_items, self._item = renumber(events["item"][order])
        self._click = events["click"][order]
        propensity = events["propensity"][order] if "propensity" in events else np.ones(len(self._item))
        least_propensity = np.ones(len(self.played_items))
        np.minimum.at(least_propensity, self._item, propensity)
        self._keep = least_propensity[self._item] / propensity  # the probability that a matching row is used
        self._rates = np.bincount(self._item, self._click * self._keep) / np.bincount(self._item, self._keep)

        most_rounds = max(len(self._item) // len(self.played_items), 1)
        if most_rounds < self.horizon.rounds:
            self.horizon = replace(self.horizon, rounds=most_rounds)
            self.notes.append(
                f"One pass matches about one row in {len(self.played_items):,}, so it lasts "
                f"{counted(most_rounds, 'round')} at most."
            )
        if "position" in events:
            self.notes.append("This protocol ignores positions, as published; the default, log, does not.")
        self.baseline = float(self._rates.mean())
        self.best_curve = self.horizon.stops * self._rates.max()

    def _environment(self, simulator: Simulator, common: dict[str, np.ndarray | int]) -> Record:
        log = {"item": self._item, "click": self._click, "keep": self._keep}
        return Record(Rows, **common, **log, order=simulator.order, rows=len(self._item))

    def play(self, cell: Cell, labels: np.ndarray | None, replicates: range) -> Outcome:
        horizon, items = self.horizon, self.played_items
        labels = None if labels is None else labels[items]
        simulator = Simulator(cell, labels, len(items), horizon.stop, environment=self._environment)
        curves, matches, picks = [], [], np.zeros((2, self.log.data.item_count), np.int64)
        for replicate in replicates:
            simulator.start(horizon.seed, replicate)
            simulator.environment.fields["next_row"] = 0
            clicks = simulator.advance(horizon.stretches).cumsum()
            counts = simulator.take_picks()
            picks[1, items] += counts
            matched = int(counts.sum())
            matches.append(matched)
            ctr = clicks[-1] / matched if matched else self.baseline
            curves.append(clicks + np.maximum(horizon.stops - matched, 0) * ctr)
        return Outcome(
            np.array(curves), np.array(curves)[:, -1] / horizon.rounds, picks, {"matched": np.array(matches)}
        )

    def influence(self, outcome: Outcome) -> np.ndarray:
        shares = self.exposure(outcome)[self.played_items]
        matched = max(outcome.measures["matched"].mean(), 1)
        binomial = np.sqrt(shares * self._rates * (1 - self._rates) / matched)
        return np.append(binomial, unseen_clicks(np.sqrt(shares) / matched))

    def columns(self, outcome: Outcome) -> dict[str, float]:
        matched = float(outcome.measures["matched"].mean())
        return self.log.support.columns(1 - matched / self.horizon.rounds) | {"effective_sample_size": matched}
