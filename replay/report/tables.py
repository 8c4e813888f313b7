"""The results as a table to read: in the terminal, the page, Markdown and LaTeX."""

import math
import re

import pandas as pd

from .findings import Findings

_TEXT_COLUMNS = ("policy", "clusters", "segments")
_PROTOCOL_COLUMNS = {"unsupported": "{:.1%}", "ndcg": "{:.4f}", "coverage": "{:.1%}"}


def readable(findings: Findings, brief: bool = False) -> pd.DataFrame:
    """Formatted text. A rank with "=" cannot be told from the best."""
    table, verdict, units = findings.table, findings.verdict, findings.protocol.units
    if findings.obstacle:
        return table[[name for name in _TEXT_COLUMNS if name in table]].assign(**{units.rate: "withheld"})
    table, withheld = table[: findings.estimated_count], table[findings.estimated_count :]
    magnitude = math.floor(math.log10(table["ctr"].max() or 1))
    digits = max(3 - magnitude, 0) if units.name else max(4, 2 - magnitude)

    def span(low: str, high: str) -> list[str]:
        return [f"{a:.{digits}f}-{b:.{digits}f}" for a, b in zip(table[low], table[high], strict=True)]

    tied = {cell.label for cell in [verdict.best, *verdict.tied]} if verdict.tied else set()
    columns = {
        "rank": [f"{'=' * (cell.label in tied)}{rank}" for rank, cell in enumerate(findings.estimated.cells, 1)],
        "policy": table["policy"],
        "clusters": table["clusters"],
        **({"segments": table["segments"]} if "segments" in table else {}),
        units.rate: table["ctr"].map(lambda ctr: f"{ctr:.{digits}f}"),
        "95% interval": span("ctr_low", "ctr_high"),
        "relative": table["relative_ctr"].map("{:.2f}".format).replace("nan", "-"),
    }
    if "lift" in table and table["lift"].notna().all():
        lifts = table[["lift", "lift_low", "lift_high"]].to_numpy()
        columns["lift over today"] = ["{:+z.1%} ({:+z.0%} to {:+z.0%})".format(*row) for row in lifts]
    columns |= {name: table[name].map(form.format) for name, form in _PROTOCOL_COLUMNS.items() if name in table}
    if findings.protocol.knows_the_truth:
        columns["regret"] = [
            "{:z,.1f} ({:z,.0f} to {:z,.0f})".format(*row).replace(" (nan to nan)", "")
            for row in table[["regret", "regret_low", "regret_high"]].to_numpy()
        ]
        columns["99% of runs below"] = table["regret_p99"].map("{:z,.0f}".format)
    elif not brief and findings.protocol.has_runs:
        columns[f"total {units.name}" if units.name else "clicks"] = table[units.column].map("{:,.1f}".format)
        columns["regret"] = table["regret"].map("{:z,.1f}".format)
        columns["80% of runs"] = span("ctr_p10", "ctr_p90")
    if withheld.empty:
        return pd.DataFrame(columns)
    names = withheld[[name for name in _TEXT_COLUMNS if name in withheld]]
    shares = withheld["unsupported"].map(_PROTOCOL_COLUMNS["unsupported"].format)
    return pd.concat([pd.DataFrame(columns), names.assign(**{units.rate: "withheld"}, unsupported=shares)]).fillna("")


def markdown(table: pd.DataFrame) -> str:
    rule = [":--" if name in _TEXT_COLUMNS else "--:" for name in table.columns]
    header, *rows = (
        [re.sub(r"([\\`*_<>|\[\]&$])", r"\\\1", " ".join(cell.split())) for cell in row]
        for row in [table.columns, *table.to_numpy()]
    )
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *rows])


def latex(table: pd.DataFrame) -> str:
    """Needs the booktabs and longtable packages."""
    alignment = "".join("l" if name in _TEXT_COLUMNS else "r" for name in table.columns)
    styler = table.style.format(escape="latex").format_index(escape="latex", axis="columns").hide()
    return styler.to_latex(column_format=alignment, hrules=True, environment="longtable")
