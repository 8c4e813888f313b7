"""Everything that a finished run knows, with its tables and sentences."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

from clustering import Clusters, Method
from tlbandit.arrays import Floats
from tlbandit.errors import counted

from ..decide.launch import Launch
from ..decide.statistics import Interval, expected_ctr, lift, mean_interval
from ..decide.verdict import Verdict
from ..identify.identification import NotIdentified, Reason
from ..protocols.log import Log
from ..schema.dataset import LABELS, WORLD, Dataset
from ..settings import Settings
from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from ..simulate.protocol import Protocol
from ..simulate.trials import Trial
from .explanation import Explanation, explain
from .launch import LaunchReport, describe_launch, describe_leading_items
from .log import describe_log, describe_obstacle, describe_support, summarise
from .notes import describe_cells, describe_sources
from .verdict import VerdictReport, describe_context, describe_more_replicates, describe_verdict
from .wording import Wording, rate_decimals

_MOST_FEATURED = 6
_LIBRARIES = ("tlbandit", "numpy", "scipy", "numba", "pandas", "scikit-learn", "gensim", "nltk")


@cache
def versions() -> dict[str, str]:
    """Return the versions of Python and of the libraries that results depend on."""
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}


@dataclass(frozen=True)
class Findings:
    """Everything that a run found, from which its table, sentences and report are made."""

    settings: Settings
    dataset: Dataset
    protocol: Protocol
    clusterings: dict[Method, Clusters]
    cells: list[Cell]  # best first
    outcomes: list[Outcome]
    estimated_count: int  # the first so many cells have estimates, and the others' are withheld
    verdict: Verdict
    decision: Launch | None  # for a log
    folder: Path | None
    resumed: int  # cells that an earlier run had finished
    picks: pd.DataFrame | None = None  # of the replicates that were traced
    is_chosen: bool = False  # its cells are the user's choice, and figures follow them all

    # Sentences

    @property
    def obstacle(self) -> Reason | None:
        """Why every cell's estimates are withheld, if they are."""
        if isinstance(self.protocol, Log) and isinstance(self.protocol.identification, NotIdentified):
            return self.protocol.identification.reason
        return None if self.estimated_count else Reason.NO_OVERLAP

    @property
    def summary(self) -> str:
        """A line of text on the size of the data, such as its numbers of rows and items."""
        return summarise(self.dataset) if self.protocol.log else self.protocol.summary

    @property
    def heading(self) -> str:
        """A run's summary line: the data, the protocol and the conditions."""
        protocol, horizon = self.protocol, self.protocol.horizon
        replicates = counted(len(self.outcomes[0].scores), protocol.unit)
        conditions = [f"{replicates} of {counted(horizon.rounds, protocol.step.lower())}"]
        conditions += [
            f"{name} {value:,}" for name, value in vars(horizon.schedule).items() if value > (name != "delay")
        ]
        if self.settings.start:
            conditions.append(f"{self.settings.start} start")
        return f"{self.dataset.name}: {self.summary}. Protocol: {protocol.name}, {', '.join(conditions)}."

    @cached_property
    def evidence(self) -> str | None:
        """The log's study design: "experiment", "randomised" or "observational". It is None for other data."""
        return self.protocol.log.identification.evidence.value if self.protocol.log else None

    @cached_property
    def origins(self) -> list[str]:
        """Sentences on the log's study design, logging policy, visitors, items and rewards; none for other data."""
        log = self.protocol.log
        return describe_log(log, log.identification) if log else []

    @cached_property
    def notes(self) -> list[str]:
        """Sentences on the data and on how the cells were run."""
        protocol = self.protocol
        notes = [*self.dataset.notes, *(describe_support(protocol.log) if protocol.log else ()), *protocol.notes]
        notes += describe_cells(protocol, self.cells, self.dataset.visits.candidates)
        notes += [self.sources_sentence] if self.sources_sentence else []
        return notes + list(dict.fromkeys(outcome.note for outcome in self.outcomes if outcome.note))

    @cached_property
    def wording(self) -> Wording:
        """The formatter for this run's text: whether policy names mention clusters, and a CTR's decimal places."""
        has_clusters = any(not cell.is_flat for cell in [self.verdict.best, *self.verdict.cells, *self.cells])
        return Wording(has_clusters, rate_decimals(self.table["ctr"].max(), bool(self.protocol.units.name)))

    @cached_property
    def verdict_report(self) -> VerdictReport:
        """The sentences on which policy won, grouped into the ranking, the reasons for it and the caveats."""
        log = self.protocol.log
        if log and self.obstacle:
            why, remedy = describe_obstacle(log, self.obstacle)
            return VerdictReport(f"This log cannot rank policies, so their estimates are withheld: {why}. {remedy}")
        ctr = Interval(*self.table.loc[0, ["ctr", "ctr_low", "ctr_high"]])
        if self.shows_fresh_leader and self.verdict.confirmed:
            ctr = self.verdict.confirmed
        report = describe_verdict(self.protocol, self.verdict, ctr, self.wording)
        if log and (withheld := self.cells[self.estimated_count :]):
            why = describe_obstacle(log, Reason.NO_OVERLAP)[0]
            report.reasons.append(f"The estimates for {self.wording.names(withheld)} are withheld: {why}.")
        return report

    @property
    def verdict_sentences(self) -> list[str]:
        """The verdict as a flat list: its headline, its reasons, any advice to run more replicates, and its caveats."""
        report = self.verdict_report
        return [report.headline, *report.reasons, *filter(None, [self.more_replicates]), *report.caveats]

    @property
    def verdict_headline(self) -> str:
        """The verdict's headline, less any tie with a simpler policy that the launch decision has already stated."""
        return self.verdict_report.ranking if self.launch and self.launch.lift else self.verdict_report.headline

    @property
    def more_replicates(self) -> str:
        """Advice to run more replicates if Monte Carlo error may be hiding a difference, and otherwise ""."""
        return describe_more_replicates(self.protocol, self.verdict, self.wording)

    @property
    def next_step(self) -> str:
        """The action that the report recommends to the user. It starts in lower case, to follow the label "Next:"."""
        if self.launch:
            return self.launch.next_step
        if self.protocol.log:
            return "for a launch decision, run this again without --protocol."
        if self.protocol.reads == LABELS:
            return "this table is a benchmark, so try the policies on your own click log, with `tlbandit run FILE`."
        if self.protocol.reads == WORLD or self.settings.data is None:
            return "this data is synthetic, so try the policies on your own ratings or log, with `tlbandit run FILE`."
        if not self.verdict.beat_uniform:
            return "try more --rounds, other policies or more data before you choose one."
        if not self.protocol.exports:
            return "`tlbandit recommend` lists what a policy would show one user, and --save keeps the fitted model."
        if self.verdict.best.is_linear_bandit:
            return "the leader is only a baseline and cannot be served, so compare it with --policy contextual."
        deploy = "export the leader with `tlbandit export`"
        if self.verdict.best.is_plain_python:
            deploy = "put the leader in service"
        return f"{deploy}, and measure it in an A/B test. This data ranks policies, but cannot forecast a live CTR."

    @cached_property
    def sources_sentence(self) -> str:
        """What the candidates' scores and the histories add to a contextual cell on a log, or "" if it has neither."""
        log = self.protocol.log
        if log is None or not any(cell.is_contextual for cell in self.cells[: self.estimated_count]):
            return ""
        losses = self.explanation.source_losses if log.pairs.keys and self.explanation else pd.Series()
        return describe_sources(losses, log.pairs.history_use)

    @property
    def context_sentence(self) -> str:
        return describe_context(self.protocol, self.verdict, self.wording)

    @cached_property
    def launch(self) -> LaunchReport | None:
        if self.decision is None or not isinstance(self.protocol, Log):
            return None
        return describe_launch(
            self.protocol, self.verdict, self.decision, self.obstacle, self.wording, self.dataset.schema
        )

    @cached_property
    def leading_items(self) -> str:
        """Sentences that name the best of a log's few items, or "" if it has many or cannot rank them."""
        return (
            describe_leading_items(self.protocol.log)
            if self.decision and self.protocol.log and not self.obstacle
            else ""
        )

    # Tables

    @cached_property
    def table(self) -> pd.DataFrame:
        """The contents of `results.csv`: a row for each cell, with its CTR, interval, regret and any lift.

        No value depends on the other cells of the run.
        """
        return self._regret_if_any(pd.DataFrame(map(self._row, range(len(self.cells)))))

    def _regret_if_any(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return a table without its columns on regret, if the protocol has none."""
        return frame if self.protocol.has_regret else frame.drop(columns=frame.filter(regex="^regret").columns)

    @property
    def shows_fresh_leader(self) -> bool:
        """Whether a launch decision gives the leader's lift, which is always from its fresh replicates."""
        return bool(self.decision and self.decision.lift) and self.cells[0] is self.verdict.best

    @cached_property
    def shown_table(self) -> pd.DataFrame:
        """The table for people to read: `table`, with the leader's row made to agree with any launch decision."""
        if not self.shows_fresh_leader:
            return self.table
        assert self.decision and self.decision.lift and self.verdict.fresh
        gain = self.decision.lift
        leader = replace(self, cells=self.cells[:1], outcomes=[self.verdict.fresh], estimated_count=1).table
        leader = leader.assign(lift=gain.value, lift_low=gain.low, lift_high=gain.high)
        return pd.concat([leader, self.table[1:]])

    def _row(self, rank: int) -> dict[str, object]:
        protocol, horizon = self.protocol, self.protocol.horizon
        cell, outcome, regrets = self.cells[rank], self.outcomes[rank], self.regrets[rank][:, -1]
        ctr, total, best = expected_ctr(protocol, outcome), outcome.curves[:, -1].mean(), protocol.best_curve[-1]
        estimates = {
            "ctr": ctr.value,
            "ctr_low": ctr.low,
            "ctr_high": ctr.high,
            "relative_ctr": ctr.value / protocol.baseline if protocol.baseline else np.nan,
            protocol.units.column: total,
            "regret": best - total,
            "ctr_p10": np.percentile(outcome.scores, 10),
            "ctr_p90": np.percentile(outcome.scores, 90),
        }
        if self.decision:
            gain = lift(protocol, outcome)
            estimates |= {"lift": gain.value, "lift_low": gain.low, "lift_high": gain.high}
        low, high = mean_interval(regrets)
        if protocol.knows_the_truth:  # Expected regret against the optimal policy is never negative.
            low = np.maximum(low, min(regrets.mean(), 0.0))
        elif protocol.has_runs:  # Use the CTR's interval, which includes sampling error, and a fixed best reward.
            low, high = best - ctr.high * horizon.impressions, best - ctr.low * horizon.impressions
        tail = {
            "regret_low": low,
            "regret_high": high,
            "regret_p99": np.percentile(regrets, 99),
            "regret_max": regrets.max(),
        }
        values = self._shown(rank, estimates) | protocol.columns(outcome) | self._shown(rank, tail)
        names = {"policy": cell.policy_name, "clusters": cell.clusters_name}
        counts = {"rounds": horizon.rounds, "replicates": len(outcome.scores)}
        return names | counts | {name: float(f"{value:.7g}") for name, value in values.items()} | self._names(cell)

    def _shown(self, rank: int, estimates: dict) -> dict:
        """Return the `estimates` of the cell at this rank, or NaN for each if they are withheld."""
        return estimates if rank < self.estimated_count else dict.fromkeys(estimates, np.nan)

    @cached_property
    def curves(self) -> list[pd.DataFrame]:
        """A table for each cell, with its mean cumulative reward and regret, and their ranges, by recorded round."""
        frames, name = [], self.protocol.units.column
        for rank, (cell, outcome, regrets) in enumerate(zip(self.cells, self.outcomes, self.regrets, strict=True)):
            total = outcome.curves.mean(axis=0)
            low, high = np.percentile(outcome.curves, [10, 90], axis=0)
            curves = {name: total, f"{name}_p10": low, f"{name}_p90": high, "regret": self.protocol.best_curve - total}
            curves |= dict(zip(("regret_low", "regret_high"), mean_interval(regrets), strict=True))
            rounded = {column: values.round(4) for column, values in curves.items()}
            rounds = {"round": self.protocol.horizon.stops}
            frames.append(self._regret_if_any(pd.DataFrame(self._names(cell) | rounds | self._shown(rank, rounded))))
        return frames

    @cached_property
    def regrets(self) -> list[Floats]:
        """For each cell, the cumulative regret with shape (replicates, stops)."""
        return [self.protocol.best_curves(len(outcome.scores)) - outcome.curves for outcome in self.outcomes]

    @cached_property
    def replicates(self) -> pd.DataFrame:
        """The contents of `replicates.csv`: a row for each cell and replicate, with its CTR and any final regret."""
        frames = []
        for rank, (cell, outcome, regrets) in enumerate(zip(self.cells, self.outcomes, self.regrets, strict=True)):
            results = {"ctr": outcome.scores.round(10), "regret": regrets[:, -1].round(4) + 0.0}
            numbers = {"replicate": range(len(regrets))}
            frames.append(pd.DataFrame(self._names(cell) | numbers | self._shown(rank, results)))
        return self._regret_if_any(pd.concat(frames, ignore_index=True))

    def _names(self, cell: Cell) -> dict:
        segments = {"segments": cell.segments or "none"} if self.settings.segments else {}
        return {"policy": cell.policy_name, "clusters": cell.clusters_name, **segments}

    # For figures

    @cached_property
    def featured(self) -> list[int]:
        """The indices in `cells` of those that are plotted: the best of each leading policy, and the best flat cell."""
        if self.is_chosen or len(self.cells) <= _MOST_FEATURED:
            return list(range(len(self.cells)))
        firsts: dict[str, int] = {}
        for rank, cell in enumerate(self.cells):
            firsts.setdefault(cell.policy_name.partition(":")[0] + cell.segments, rank)
        flat = [rank for rank, cell in enumerate(self.cells) if cell.is_flat]
        return sorted(list(dict.fromkeys([0, *flat[:1], *firsts.values(), *range(_MOST_FEATURED)]))[:_MOST_FEATURED])

    def only(self, ranks: Sequence[int]) -> "Findings":
        """Return these findings with only the cells at these ranks, less any whose estimates are withheld."""
        ranks = [rank for rank in dict.fromkeys(ranks) if rank < self.estimated_count]
        cells, outcomes = [self.cells[rank] for rank in ranks], [self.outcomes[rank] for rank in ranks]
        return replace(self, cells=cells, outcomes=outcomes, estimated_count=len(ranks), is_chosen=True)

    @cached_property
    def estimated(self) -> "Findings":
        """These findings without the cells whose estimates are withheld."""
        if self.estimated_count == len(self.cells):
            return self
        return replace(self.only(range(self.estimated_count)), is_chosen=self.is_chosen)

    def trial_of(self, cell: Cell) -> Trial:
        return self.protocol.trial(cell, None if cell.is_flat else self.clusterings[cell.method].labels)

    @cached_property
    def explanation(self) -> Explanation | None:
        """What the model of the best contextual cell depends on, if there is such a cell with estimates."""
        cell = next((cell for cell in self.cells[: self.estimated_count] if cell.is_contextual), None)
        if cell is None:
            return None
        trial = self.trial_of(cell)
        return explain(trial, self.protocol.trained(trial), self.protocol.log)
