"""Finds which cell is best, which cells are tied with it, and what it gains over its baselines."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from ..simulate.protocol import Protocol
from .contest import Contest, Play
from .statistics import Interval, difference, expected_ctr, selection_bias

_MOST_CONTENDERS = 30  # The estimate of selection bias considers at most this many cells.


@dataclass(frozen=True)
class Comparison:
    """Compares a cell with a baseline, `rival`. The `gain` is the cell's CTR minus the baseline's."""

    cell: Cell
    rival: Cell
    gain: Interval
    rival_ctr: float


@dataclass(frozen=True)
class Verdict:
    """The result of comparing a run's cells. If every estimate is withheld, only `best` and `tied` are set."""

    best: Cell
    tied: list[Cell]  # the other cells that the best does not beat significantly
    fresh: Outcome | None = None  # the best cell's outcome on replicates that took no part in the ranking
    confirmed: Interval | None = None  # the best cell's CTR on those fresh replicates
    # The best cell against "random", "flat", "shuffled" and "shared"; and under "context", the best contextual cell
    # against the best other one.
    comparisons: dict[str, Comparison] = field(default_factory=dict)
    cells: Sequence[Cell] = ()  # the distinct cells, as the initial replicates ranked them
    replicates: int = 0  # the number of initial replicates
    beat_uniform: Sequence[Cell] = ()
    # If no cell beats a uniform pick after the correction for multiple comparisons, these cells do without it.
    seem_to_beat_uniform: Sequence[Cell] = ()
    undecided: Sequence[Cell] = ()  # more replicates might separate these cells from the best
    rows_needed: float | None = None  # the rows needed to rank policies, if the log has too few
    selection_bias: float | None = None  # the winner's curse in the best cell's CTR, if replicates share their data

    @property
    def gains(self) -> dict[str, Interval]:
        return {role: comparison.gain for role, comparison in self.comparisons.items()}

    @property
    def has_sole_winner(self) -> bool:
        return not self.tied


def judge(protocol: Protocol, cells: Sequence[Cell], outcomes: Sequence[Outcome], play: Play, count: int) -> Verdict:
    """Return a `Verdict` on which cell is best, which are tied with it, and how it compares with its baselines.

    `cells` are ranked by their `outcomes` on `count` replicates. `play` simulates further replicates.
    """
    distinct: dict[str, tuple[Cell, Outcome]] = {}
    for cell, outcome in zip(cells, outcomes, strict=True):
        distinct.setdefault(cell.identity, (cell, outcome))
    cells, outcomes = zip(*distinct.values(), strict=True)
    contest = Contest(protocol, cells, outcomes, play, count)
    best = contest.leader
    tied = contest.tied
    fresh = contest.fresh()
    beat_uniform = [cell for cell in cells if contest.gap(cell, contest.uniform).low > 0]
    rows_needed = protocol.log.support.rows_needed(shows_gain=bool(beat_uniform)) if protocol.log else None

    def compare(cell: Cell, baseline: Cell) -> Comparison:
        return Comparison(cell, baseline, contest.gap(cell, baseline), float(contest[baseline].outcome.scores.mean()))

    comparisons = {}
    bias = None
    if rows_needed:
        tied = [cell for cell in cells if cell is not best]
    else:
        comparisons = {role: compare(best, baseline) for role, baseline in contest.rivals.items()}
        if pair := contest.contextual_and_rival():
            comparisons["context"] = compare(*pair)
        if protocol.sample_size < math.inf:
            bias = selection_bias([contest[cell] for cell in [best, *tied][:_MOST_CONTENDERS]])
    return Verdict(
        best,
        tied,
        fresh,
        expected_ctr(protocol, fresh),
        comparisons,
        cells,
        count,
        beat_uniform,
        [] if beat_uniform else _seem_to_beat_uniform(protocol, contest, outcomes),
        contest.undecided,
        rows_needed,
        bias,
    )


def _seem_to_beat_uniform(protocol: Protocol, contest: Contest, outcomes: Sequence[Outcome]) -> list[Cell]:
    """Return the cells that are above a uniform pick when no allowance is made for the number of cells."""
    return [
        cell
        for cell, outcome in zip(contest.cells, outcomes, strict=True)
        if cell.identity != contest.uniform.identity
        and outcome.scores.mean() > protocol.baseline
        and (
            expected_ctr(protocol, outcome).low > protocol.baseline
            or difference(contest[cell], contest[contest.uniform])[0].low > 0
        )
    ]
