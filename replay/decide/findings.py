"""Everything that a finished run knows, and its tables."""

import platform
from dataclasses import astuple, dataclass, replace
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from clustering import Clusters, Method
from tlbandit.errors import counted

from ..contextual.explaining import Explanation, explain
from ..contextual.trials import Trial
from ..schema.dataset import Dataset
from ..settings import Settings
from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from ..simulate.protocol import Protocol
from .launch import Launch
from .statistics import expected_ctr, lift
from .verdict import Verdict

_MOST_FEATURED = 6
_LIBRARIES = ("tlbandit", "numpy", "scipy", "numba", "pandas", "scikit-learn", "gensim", "nltk")


@cache
def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}


@dataclass(frozen=True)
class Findings:
    settings: Settings
    dataset: Dataset
    protocol: Protocol
    clusterings: dict[Method, Clusters]
    cells: list[Cell]  # best first
    outcomes: list[Outcome]
    verdict: Verdict
    launch: Launch | None  # for a log
    notes: list[str]
    folder: Path | None
    resumed: int  # cells that an earlier run had finished
    picks: pd.DataFrame | None = None  # of the replicates that were traced
    is_chosen: bool = False  # its cells are the user's choice, and figures follow them all

    @property
    def heading(self) -> str:
        protocol = self.protocol
        effort = (
            f"{counted(len(self.outcomes[0].scores), protocol.unit)} of "
            f"{counted(protocol.rounds, protocol.step.lower())}"
        )
        schedule = [f"{name} {value:,}" for name, value in vars(protocol.schedule).items() if value > (name != "delay")]
        conditions = [effort, *schedule, *([f"{self.settings.start} start"] if self.settings.start else [])]
        return f"{self.dataset.name}: {protocol.summary}. Protocol: {protocol.name}, {', '.join(conditions)}."

    @cached_property
    def table(self) -> pd.DataFrame:
        """No column depends on the other cells of the run."""
        protocol, rows = self.protocol, []
        for cell, outcome, regrets in zip(self.cells, self.outcomes, self.regrets, strict=True):
            ctr = expected_ctr(protocol, outcome)
            clicks = outcome.curves[:, -1].mean()
            figures = {
                "ctr": ctr.value,
                "ctr_low": ctr.low,
                "ctr_high": ctr.high,
                "relative_ctr": ctr.value / protocol.baseline if protocol.baseline else np.nan,
                protocol.units.column: clicks,
                "regret": protocol.best_curve[-1] - clicks,
                "ctr_p10": np.percentile(outcome.scores, 10),
                "ctr_p90": np.percentile(outcome.scores, 90),
            }
            low, high = mean_interval(regrets[:, -1])
            if (
                not protocol.knows_the_truth and protocol.has_runs
            ):  # the data's luck counts too; the best is taken as known
                impressions = protocol.rounds * protocol.schedule.slate
                low, high = (protocol.best_curve[-1] - own * impressions for own in (ctr.high, ctr.low))
            tail = {
                "regret_low": low,
                "regret_high": high,
                "regret_p99": np.percentile(regrets[:, -1], 99),
                "regret_max": regrets[:, -1].max(),
            }
            if self.launch:
                figures |= dict(zip(("lift", "lift_low", "lift_high"), astuple(lift(protocol, outcome)), strict=True))
            figures, tail = (dict.fromkeys(own, np.nan) if protocol.obstacle else own for own in (figures, tail))
            figures |= protocol.columns(outcome) | tail
            counts = {"rounds": protocol.rounds, "replicates": len(outcome.scores)}
            rows.append(
                {"policy": cell.policy_name, "clusters": cell.clusters_name}
                | counts
                | {name: float(f"{value:.7g}") for name, value in figures.items()}
                | self._names(cell)
            )
        return pd.DataFrame(rows)

    @cached_property
    def curves(self) -> list[pd.DataFrame]:
        """For each cell, cumulative clicks and regret at each stop."""
        frames = []
        for cell, outcome, regrets in zip(self.cells, self.outcomes, self.regrets, strict=True):
            clicks = outcome.curves.mean(axis=0)
            low, high = np.percentile(outcome.curves, [10, 90], axis=0)
            figures = {
                (name := self.protocol.units.column): clicks,
                f"{name}_p10": low,
                f"{name}_p90": high,
                "regret": self.protocol.best_curve - clicks,
            }
            figures |= dict(zip(("regret_low", "regret_high"), mean_interval(regrets), strict=True))
            frames.append(
                pd.DataFrame(
                    self._names(cell)
                    | {"round": self.protocol.stops}
                    | {name: np.nan if self.protocol.obstacle else values.round(4) for name, values in figures.items()}
                )
            )
        return frames

    @cached_property
    def regrets(self) -> list[np.ndarray]:
        """For each cell, [replicate, stop]."""
        best = self.protocol.best_curves(len(self.outcomes[0].scores))
        return [best - outcome.curves for outcome in self.outcomes]

    @cached_property
    def replicates(self) -> pd.DataFrame:
        frames = []
        for cell, outcome, regrets in zip(self.cells, self.outcomes, self.regrets, strict=True):
            figures = {"ctr": outcome.scores.round(10), "regret": regrets[:, -1].round(4) + 0.0}
            figures = {name: own * (np.nan if self.protocol.obstacle else 1) for name, own in figures.items()}
            frames.append(pd.DataFrame(self._names(cell) | {"replicate": range(len(regrets))} | figures))
        return pd.concat(frames, ignore_index=True)

    @cached_property
    def featured(self) -> list[int]:
        """The ranks that figures follow: the best cell of each leading policy, and the best flat cell."""
        if self.is_chosen or len(self.cells) <= _MOST_FEATURED:
            return list(range(len(self.cells)))
        firsts: dict[str, int] = {}
        for rank, cell in enumerate(self.cells):
            firsts.setdefault(cell.policy_name.partition(":")[0] + cell.segments, rank)
        flat = [rank for rank, cell in enumerate(self.cells) if cell.is_flat]
        return sorted(list(dict.fromkeys([0, *flat[:1], *firsts.values(), *range(_MOST_FEATURED)]))[:_MOST_FEATURED])

    def only(self, ranks: list[int]) -> "Findings":
        ranks = list(dict.fromkeys(ranks))
        cells, outcomes = [self.cells[rank] for rank in ranks], [self.outcomes[rank] for rank in ranks]
        return replace(self, cells=cells, outcomes=outcomes, is_chosen=True)

    def trial_of(self, cell: Cell) -> Trial:
        return self.protocol.trial(cell, None if cell.is_flat else self.clusterings[cell.method].labels)

    @cached_property
    def explanation(self) -> Explanation | None:
        """Of the best contextual cell."""
        cell = next((cell for cell in self.cells if cell.is_contextual), None)
        return None if cell is None or self.protocol.obstacle else explain(self.trial_of(cell))

    def _names(self, cell: Cell) -> dict:
        segments = {"segments": cell.segments or "none"} if self.settings.segments else {}
        return {"policy": cell.policy_name, "clusters": cell.clusters_name, **segments}


def mean_interval(values: np.ndarray) -> tuple[Any, Any]:
    """At 95%, over the first axis."""
    count, mean = len(values), values.mean(axis=0)
    margin = stdtrit(count - 1, 0.975) * values.std(axis=0, ddof=1) / np.sqrt(count) if count > 1 else np.nan
    return mean - margin, mean + margin
