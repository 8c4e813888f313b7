"""Renders the files of a results folder that are meant for people: tables, figures and the HTML report."""

import pandas as pd

from . import tables
from .figures import draw_all
from .findings import Findings
from .page import render_page
from .spreadsheets import to_csv


def render(findings: Findings) -> dict[str, str]:
    """Return the text of each of the run's report files, keyed by its path relative to the results folder."""
    figures = draw_all(findings)
    table = tables.readable(findings)
    legend = tables.legend(findings, table)
    assignments = {str(method): clusters.assignment for method, clusters in findings.clusterings.items()}
    return {
        "results.csv": to_csv(findings.table),
        "results.md": tables.markdown(table, legend),
        "results.tex": tables.latex(table, legend),
        "curves.csv": to_csv(pd.concat(findings.curves)),
        "replicates.csv": to_csv(findings.replicates),
        **({} if findings.picks is None else {"picks.csv": to_csv(findings.picks)}),
        "clusters.csv": to_csv(findings.dataset.items[["item"]].assign(**assignments)),
        **({"schema.toml": findings.dataset.schema.to_toml()} if findings.dataset.schema.columns else {}),
        "report.html": render_page(findings, figures),
        **{f"figures/{name}.svg": svg for name, svg in figures.items()},
    }
