"""All that a run knows, for scripts and papers."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from tlbandit.errors import InputError, suggest

from .experiment.conduct import conduct
from .report import figures
from .report.drawing import save
from .report.findings import Findings
from .running import table_of
from .settings import resolve


class Results:
    """What `study` gives.

    Example:
        >>> results = study("world:auer-2", policies="ucb1:c=0.5,2", rounds=500, replicates=4, trace=0)
        >>> len(results.replicates), len(results.picks), results.cells
        (8, 1000, ['ucb1:c=0.5 (flat)', 'ucb1:c=2 (flat)'])
    """

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self.table: pd.DataFrame = table_of(findings)
        """As `run` returns it."""
        self.replicates: pd.DataFrame = findings.replicates
        """The rows of `replicates.csv`: each replicate's `ctr` and `regret`."""
        self.curves: pd.DataFrame = pd.concat(findings.curves, ignore_index=True)
        """The rows of `curves.csv`."""
        self.picks: pd.DataFrame | None = findings.picks
        """The rows of `picks.csv`, if the run had a `trace`."""
        self.cells: list[str] = [cell.label for cell in findings.cells]
        """Their names, in the order of the table's rows."""

    def plot(self, name: str, cells: Sequence[str | int] | None = None, path: str | Path | None = None) -> Figure:
        """Draw a figure.

        Args:
            name: As in a results folder's `figures`, such as `regret`, `log-regret`, `final-regret` or `sweep`.
            cells: Their names, their policies' names, or rows of the table. By default, the report's choice.
            path: Also save it there. The ending decides the format, such as `.pdf`, `.svg` or `.png`.
        """
        if name not in figures.DRAWERS:
            raise InputError(f"unknown figure {name!r}: {suggest(name, figures.DRAWERS, 'figures')}")
        findings = self._findings
        if cells is not None:
            findings = findings.only(
                [row for own in ([cells] if isinstance(cells, str) else cells) for row in self._rows(own)]
            )
        if (figure := figures.draw(findings, name)) is None:
            raise InputError(f"this run has nothing for the figure {name!r}")
        if path is not None:
            save(figure, path)
        return figure

    def _rows(self, cell: str | int) -> list[int]:
        cells = self._findings.cells
        if rows := [row for row, own in enumerate(cells) if cell in (row, own.label, own.policy_name)]:
            return rows
        raise InputError(f"this run has no cell {cell!r}: {suggest(str(cell), self.cells, 'cells')}")


def study(data: object = None, **settings: object) -> Results:
    """`run` with the same `data` and `settings`, but it gives single replicates, curves, picks and figures too.

    Example:
        >>> results = study("world:means=0.9/0.8", policies=["thompson", "ucb1"], rounds=2_000, replicates=20)
        >>> _ = results.plot("log-regret", cells=["thompson"], path="regret.pdf")
        >>> results.table["policy"].tolist()
        ['thompson', 'ucb1']
    """
    return Results(conduct(resolve({"data": data, **settings})))
