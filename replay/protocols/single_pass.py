"""Li et al.'s replay, for comparison with papers: one pass through the log, keeping the rows that match."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bandits.engine.environments import Rows
from bandits.kernels.structs import Record
from tlbandit.errors import InputError, counted

from ..logs.examining import examine
from ..logs.sentences import describe
from ..logs.support import Support, summarise
from ..resampling.bootstrap import renumber, unseen_clicks
from ..resampling.impressions import rates_or_pooled
from ..schema.dataset import LOG, Dataset
from ..settings import Settings
from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from ..simulate.protocol import Protocol
from ..simulate.simulator import Simulator


class _LogReader(Simulator):
    def __init__(self, cell: Cell, labels: np.ndarray | None, count: int, stop: np.ndarray, **log: np.ndarray) -> None:
        self._log = log
        super().__init__(cell, labels, count, stop)

    def make_environment(self, **common: np.ndarray | int) -> Record:
        return Record(Rows, **common, **self._log, order=self.order, rows=len(self._log["item"]))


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
        events, rounds = dataset.events, settings.rounds or self.default_rounds
        if "count" in events:
            raise InputError(
                f"{dataset.name} holds sums, and --protocol {self.name} needs each impression in its order"
            )
        order = np.argsort(events["time"], kind="stable") if "time" in events else slice(None)
        self._items, self._item = renumber(events["item"][order])
        self._click, self._item_count = events["click"][order], len(dataset.items)
        propensity = events["propensity"][order] if "propensity" in events else np.ones(len(self._item))
        least = np.ones(len(self._items))
        np.minimum.at(least, self._item, propensity)
        self._keep = least[self._item] / propensity
        lasts = max(len(self._item) // len(self._items), 1)
        super().__init__(dataset, settings.model_copy(update={"rounds": min(rounds, lasts)}))
        self.played_items = self._items
        self._rates = rates_or_pooled(
            np.bincount(self._item, self._click * self._keep), np.bincount(self._item, self._keep)
        )
        self.baseline, self.best_curve = float(self._rates.mean()), self.stops * self._rates.max()
        found = examine(dataset)
        self._support, self.origins = Support(found), describe(found)
        self.summary, self.notes = summarise(dataset), list(self._support.notes)
        if self.rounds < rounds:
            self.notes.append(
                f"One pass matches about one row in {len(self._items):,}, so it lasts "
                f"{counted(self.rounds, 'round')} at most."
            )
        if "position" in events:
            self.notes.append("This protocol ignores positions, as published; the default, log, does not.")

    def play(self, cell: Cell, labels: np.ndarray | None, replicates: range) -> Outcome:
        log = {"item": self._item, "click": self._click, "keep": self._keep}
        simulator = _LogReader(
            cell, None if labels is None else labels[self._items], len(self._items), self.stop, **log
        )
        curves, matches, picks = [], [], np.zeros((2, self._item_count), np.int64)
        for replicate in replicates:
            simulator.start(self.seed, replicate)
            simulator.environment.fields["next_row"] = 0
            clicks = simulator.advance(np.diff(self.stops, prepend=0)).cumsum()
            picks[1, self._items] += (counts := simulator.take_picks())
            matches.append(matched := int(counts.sum()))
            curves.append(
                clicks + np.maximum(self.stops - matched, 0) * (clicks[-1] / matched if matched else self.baseline)
            )
        return Outcome(np.array(curves), np.array(curves)[:, -1] / self.rounds, picks, {"matched": np.array(matches)})

    def influence(self, outcome: Outcome) -> np.ndarray:
        shares, matched = self.exposure(outcome)[self._items], max(outcome.measures["matched"].mean(), 1)
        return np.append(
            np.sqrt(shares * self._rates * (1 - self._rates) / matched), unseen_clicks(np.sqrt(shares) / matched)
        )

    def columns(self, outcome: Outcome) -> dict[str, float]:
        matched = float(outcome.measures["matched"].mean())
        return {
            "unsupported": 1 - matched / self.rounds,
            "effective_sample_size": matched,
            "items_never_logged": self._support.never_logged,
        }

    def handover(self) -> dict[str, Any]:
        return self._support.handover

    def objection(self, shows_gain: bool) -> str:
        return self._support.objection(shows_gain)
