"""`replay.study`, which returns a run's detailed results and figures for use in scripts and papers."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from tlbandit.errors import InputError, suggest

from .experiment.pipeline import run_pipeline
from .report import figures
from .report.drawing import save
from .report.findings import Findings
from .running import table_of
from .settings import resolve


class Results:
    """The detailed results of a run, as `study` returns them. Each cell is one policy with one clustering.

    Example:
        >>> results = study("world:auer-2", policies="ucb1:c=0.5,2", rounds=500, replicates=4, trace=0)
        >>> len(results.replicates), len(results.picks), results.cells
        (8, 1000, ['ucb1:c=0.5 (flat)', 'ucb1:c=2 (flat)'])
    """

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self.table: pd.DataFrame = table_of(findings)
        """The results table that `run` returns, with a row for each cell, best first."""
        self.replicates: pd.DataFrame = findings.replicates
        """The `ctr` and `regret` of each replicate of each cell, as in `replicates.csv`."""
        self.curves: pd.DataFrame = pd.concat(findings.curves, ignore_index=True)
        """Each cell's cumulative reward and regret over the rounds, as in `curves.csv`."""
        self.picks: pd.DataFrame | None = findings.picks
        """Every pick in the replicates that `trace` named, as in `picks.csv`, or None if nothing was traced."""
        self.cells: list[str] = [cell.label for cell in findings.cells]
        """The cells' names, in the order of the rows of `table`."""

    def plot(self, name: str, cells: Sequence[str | int] | None = None, path: str | Path | None = None) -> Figure:
        """Draw one of the report's figures, and return it as a matplotlib `Figure`.

        Args:
            name: The figure's name in a results folder's `figures`, such as `regret`, `log-regret`, `final-regret` or
                `sweep`.
            cells: The cells to draw, each given by its name, its policy's name or its row number in `table`. The
                default is the cells that the report draws.
            path: A file to save the figure to. Its extension, such as `.pdf`, `.svg` or `.png`, decides the format.
        """
        if name not in figures.DRAWERS:
            raise InputError(f"unknown figure {name!r}: {suggest(name, figures.DRAWERS, 'figures')}")
        findings = self._findings
        if cells is not None:
            selectors = [cells] if isinstance(cells, str) else cells
            rows = [row for selector in selectors for row in self._matching_rows(selector)]
            findings = findings.only(rows)
        figure = figures.draw(findings, name)
        if figure is None:
            raise InputError(f"this run has nothing for the figure {name!r}")
        if path is not None:
            save(figure, path)
        return figure

    def _matching_rows(self, selector: str | int) -> list[int]:
        """Return the table's row numbers for a cell's name, a policy's name or a row number.

        Raises:
            InputError: If no cell matches.
        """
        cells = self._findings.cells
        name = self._findings.wording.name
        rows = [row for row, cell in enumerate(cells) if selector in (row, cell.label, name(cell), cell.policy_name)]
        if not rows:
            raise InputError(f"this run's table has no row {selector!r}: {suggest(str(selector), self.cells, 'rows')}")
        return rows


def study(data: object = None, **settings: object) -> Results:
    """Evaluate policies as `run` does, and return `Results` with the table, replicates, curves, picks and figures.

    `data` and the keyword arguments in `settings` mean the same as for `run`.

    Example:
        >>> results = study("world:means=0.9/0.8", policies=["thompson", "ucb1"], rounds=2_000, replicates=20)
        >>> _ = results.plot("log-regret", cells=["thompson"], path="regret.pdf")
        >>> results.table["policy"].tolist()
        ['thompson', 'ucb1']
    """
    findings = run_pipeline(resolve({"data": data, **settings}))
    return Results(findings)
