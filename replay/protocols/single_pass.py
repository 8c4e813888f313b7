"""The `single-pass` protocol: the replay method of Li et al. (2011), for comparison with papers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bandits.engine.environments import Rows
from bandits.kernels.structs import Record
from tlbandit.arrays import Floats, Ints, renumber
from tlbandit.errors import InputError, counted

from ..models.analysis import LogAnalysis
from ..schema.dataset import LOG, Dataset
from ..settings import Settings
from ..simulate.bootstrap import unseen_clicks
from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from ..simulate.protocol import Protocol
from ..simulate.simulator import Simulator


class SinglePass(Protocol):
    """Replays a log once in time order, using only the rows whose item matches the policy's pick (Li et al., 2011).

    Where an item's propensities vary, rejection sampling evens them out:

        P(a matching row is used) = the item's smallest propensity / the row's propensity
    """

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
        """Return True, since the log is replayed in time order whatever the cells are."""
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
        self._keep_probability = least_propensity[self._item] / propensity
        kept_clicks = np.bincount(self._item, self._click * self._keep_probability)
        kept_rows = np.bincount(self._item, self._keep_probability)
        self._rates = kept_clicks / kept_rows

        most_rounds = max(len(self._item) // len(self.played_items), 1)
        if most_rounds < self.horizon.rounds:
            self.horizon = replace(self.horizon, rounds=most_rounds)
            self.notes.append(
                f"About one row in {len(self.played_items):,} matches the policy's pick, so one pass lasts "
                f"{counted(most_rounds, 'round')} at most."
            )
        if "position" in events:
            self.notes.append("This protocol ignores positions, as published. The default one models them.")
        self.baseline = float(self._rates.mean())
        self.best_curve = self.horizon.stops * self._rates.max()

    def _environment(self, simulator: Simulator, common: dict[str, np.ndarray | int]) -> Record:
        """Return the compiled environment that answers each pick with the next matching row of the log."""
        log = {"item": self._item, "click": self._click, "keep": self._keep_probability}
        return Record(Rows, **common, **log, order=simulator.order, rows=len(self._item))

    def play(self, cell: Cell, labels: Ints | None, replicates: range) -> Outcome:
        """Replay the log once for each replicate, and return the outcome. Its "matched" measure counts the rows used.

        If the log runs out before the last round, the curve is extended at the replicate's CTR so far.
        """
        horizon = self.horizon
        items = self.played_items
        labels = None if labels is None else labels[items]
        simulator = Simulator(cell, labels, len(items), horizon.stop, environment=self._environment)
        curves = np.empty((len(replicates), len(horizon.stops)))
        matched_counts = []
        picks = np.zeros((2, self.log.data.item_count), np.int64)
        for row, replicate in enumerate(replicates):
            simulator.start(horizon.seed, replicate)
            simulator.environment.fields["next_row"] = 0
            cumulative_clicks = simulator.advance(horizon.stretches).cumsum()
            pick_counts = simulator.take_picks()
            picks[1, items] += pick_counts
            matched = int(pick_counts.sum())
            matched_counts.append(matched)
            ctr = cumulative_clicks[-1] / matched if matched else self.baseline
            unmatched_rounds = np.maximum(horizon.stops - matched, 0)
            curves[row] = cumulative_clicks + unmatched_rounds * ctr
        return Outcome(curves, curves[:, -1] / horizon.rounds, picks, {"matched": np.array(matched_counts)})

    def influence(self, outcome: Outcome) -> Floats:
        """Return terms whose squares sum to the sampling variance of the outcome's CTR, two for each logged item.

        The first half are binomial, sqrt(share of picks * rate * (1 - rate) / matched rows). The second half allow for
        clicks that the log may lack by chance.
        """
        shares = self.exposure(outcome)[self.played_items]
        matched = max(outcome.measures["matched"].mean(), 1)
        binomial = np.sqrt(shares * self._rates * (1 - self._rates) / matched)
        return np.append(binomial, unseen_clicks(np.sqrt(shares) / matched))

    def columns(self, outcome: Outcome) -> dict[str, float]:
        """Return the results table's columns on the log's support for this outcome.

        Rounds with no matching row count as unsupported, and the effective sample size is the mean rows matched.
        """
        matched = float(outcome.measures["matched"].mean())
        unmatched_share = 1 - matched / self.horizon.rounds
        return self.log.support.columns(unmatched_share) | {"effective_sample_size": matched}
