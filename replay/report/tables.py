"""Formats the results table for people to read: in the terminal, the HTML report, Markdown and LaTeX."""

import math
import re
from collections.abc import Sequence

import pandas as pd

from tlbandit.errors import listed

from ..decide.statistics import Interval
from ..schema.schema import SHARED_ROLES, Schema, Use
from .findings import Findings
from .wording import spell_lift

_MAX_COLUMNS_LISTED = 12
_TEXT_COLUMNS = ("policy", "clusters", "segments")
_PROTOCOL_FORMATS = {"unsupported": "{:.1%}", "ndcg": "{:.4f}", "coverage": "{:.1%}"}
_NOTABLE_UNSUPPORTED = 5e-4  # A smaller share would be printed as 0.0%.
_FEWEST_RUNS_FOR_PERCENTILE = 100  # Fewer runs cannot show a 99th percentile.
_MARKDOWN_SPECIAL = re.compile(r"([\\`*_<>|\[\]&$])")


def readable(findings: Findings, brief: bool = False) -> pd.DataFrame:
    """Return the results as a table of formatted strings, with a row for each cell, best first.

    If cells are statistically tied with the best one, all their ranks start with "=". A cell whose estimates are
    withheld comes last, and reads "withheld". `brief` leaves out the total reward, the regret and the spread between
    replicates, except that true regret in a synthetic world is always shown. The share of unsupported picks
    is left out if it is nil for every cell.
    """
    table = findings.shown_table
    rate_name = findings.protocol.units.rate
    names = table[[name for name in _TEXT_COLUMNS if name in table]]
    if findings.obstacle:
        return names.assign(**{rate_name: "withheld"})
    estimated_count = findings.estimated_count
    estimated_rows = _estimated_rows(findings, brief)
    if estimated_count == len(table):
        if "unsupported" in table and table["unsupported"].max() < _NOTABLE_UNSUPPORTED:
            return estimated_rows.drop(columns="unsupported")
        return estimated_rows
    unsupported = table[estimated_count:]["unsupported"].map(_PROTOCOL_FORMATS["unsupported"].format)
    withheld_rows = names[estimated_count:].assign(**{rate_name: "withheld"}, unsupported=unsupported)
    return pd.concat([estimated_rows, withheld_rows]).fillna("")


def _estimated_rows(findings: Findings, brief: bool) -> pd.DataFrame:
    """Return the formatted rows of the cells that have estimates. `brief` is as in `readable`."""
    table = findings.shown_table[: findings.estimated_count]
    verdict = findings.verdict
    units = findings.protocol.units
    rate = findings.wording.rate

    def ranges(low_column: str, high_column: str) -> list[str]:
        """Return the text "low-high" for each row, from the two named columns."""
        bounds = zip(table[low_column], table[high_column], strict=True)
        return [f"{rate(low)}-{rate(high)}" for low, high in bounds]

    tied = {cell.label for cell in [verdict.best, *verdict.tied]} if verdict.tied else set()
    ranked_cells = enumerate(findings.estimated.cells, 1)
    columns = {
        "rank": [f"={rank}" if cell.label in tied else str(rank) for rank, cell in ranked_cells],
        **{name: table[name] for name in _TEXT_COLUMNS if name in table},
        units.rate: table["ctr"].map(rate),
        "95% interval": ranges("ctr_low", "ctr_high"),
        "relative": table["relative_ctr"].map("{:.2f}".format).replace("nan", "-"),
    }
    if "lift" in table and table["lift"].notna().all():
        lifts = [Interval(*row) for row in table[["lift", "lift_low", "lift_high"]].to_numpy()]
        columns["lift"] = [spell_lift(lift, label="") for lift in lifts]
    columns |= {name: table[name].map(form.format) for name, form in _PROTOCOL_FORMATS.items() if name in table}
    if findings.protocol.knows_the_truth:
        regrets = table[["regret", "regret_low", "regret_high"]].to_numpy()
        columns["regret"] = [_regret_text(regret, low, high) for regret, low, high in regrets]
        if table["replicates"].min() >= _FEWEST_RUNS_FOR_PERCENTILE:
            columns["99% of runs below"] = table["regret_p99"].map("{:z,.0f}".format)
        else:
            columns["worst run"] = table["regret_max"].map("{:z,.0f}".format)
    elif not brief and findings.protocol.has_runs:
        total_name = f"total {units.name}" if units.name else "clicks"
        columns[total_name] = table[units.column].map("{:,.1f}".format)
        columns["regret"] = table["regret"].map("{:z,.1f}".format)
        columns["80% of runs"] = ranges("ctr_p10", "ctr_p90")
    return pd.DataFrame(columns)


def legend(findings: Findings, table: pd.DataFrame) -> list[str]:
    """Return a sentence on each column of the `readable` table whose name does not explain it."""
    if findings.obstacle:
        return []
    rate = findings.protocol.units.rate
    sentences = []
    if table["rank"].str.startswith("=").any():
        sentences.append('A rank with "=" is statistically tied with the leader.')
    if _wins_despite_overlap(findings):
        sentences.append(
            "The verdict compares policies on the same data, with extra replicates where they are close, so it can "
            "separate two whose intervals overlap."
        )
    sentences.append(f'"relative" is the {rate} divided by that of random picks.')
    if "lift" in table:
        sentences.append(f'"lift" is the change in {rate} from production.')
    if findings.shows_fresh_leader:
        sentences.append(
            "Like the decision, the leader's row uses fresh replicates, to avoid selection bias; results.csv has the "
            "replicates that ranked it."
        )
    if "unsupported" in table:
        sentences.append(
            '"unsupported" is the share of picks that the log cannot evaluate, because production (almost) never '
            "showed that item to such a visitor; the intervals allow for them."
        )
    if "regret" in table:
        sentences.append(f'"regret" is the reward lost over a run, compared with {findings.protocol.best_name}.')
    if "99% of runs below" in table:
        sentences.append('"99% of runs below" is its 99th percentile.')
    if "worst run" in table:
        sentences.append('"worst run" is the highest regret of any replicate.')
    if "coverage" in table:
        sentences.append('"coverage" is the share of the items that were ever recommended.')
    return sentences


def _wins_despite_overlap(findings: Findings) -> bool:
    """Return whether the leader significantly beats a policy whose confidence interval overlaps the leader's own.

    Random picks count as such a policy if their CTR is above the lower end of the leader's interval.
    """
    verdict = findings.verdict
    table = findings.shown_table
    rows = zip(findings.estimated.cells[1:], table["ctr_high"][1:], strict=False)
    beaten = [high for cell, high in rows if cell not in verdict.tied and cell.identity != verdict.best.identity]
    if verdict.best in verdict.beat_uniform:
        beaten.append(findings.protocol.baseline)
    return any(high > table["ctr_low"].iloc[0] for high in beaten)


def _regret_text(regret: float, low: float, high: float) -> str:
    """Return text such as "12.3 (10 to 15)", without the interval if its ends are NaN, as with a single replicate."""
    if math.isnan(low) and math.isnan(high):
        return f"{regret:z,.1f}"
    return f"{regret:z,.1f} ({low:z,.0f} to {high:z,.0f})"


def markdown(table: pd.DataFrame, legend: Sequence[str] = ()) -> str:
    """Return a table of strings in Markdown, with names aligned left, numbers aligned right and the `legend` below."""
    header = [_escape_markdown(name) for name in table.columns]
    alignments = [":--" if name in _TEXT_COLUMNS else "--:" for name in table.columns]
    rows = [[_escape_markdown(text) for text in row] for row in table.to_numpy()]
    text = "".join(f"| {' | '.join(row)} |\n" for row in [header, alignments, *rows])
    return f"{text}\n{_escape_markdown(' '.join(legend))}\n" if legend else text


def _escape_markdown(text: str) -> str:
    """Return `text` on one line, with a backslash before each character that has a meaning in Markdown."""
    one_line = " ".join(text.split())
    return _MARKDOWN_SPECIAL.sub(r"\\\1", one_line)


def column_roles(schema: Schema) -> pd.DataFrame:
    """Return the schema as a small table of text, in which columns with the same role and reason share a row."""
    names_by_use: dict[Use, list[str]] = {}
    for name, use in schema.columns.items():
        names_by_use.setdefault(use, []).append(name)
    uses = sorted(names_by_use, key=lambda use: SHARED_ROLES.index(use.role) if use.role in SHARED_ROLES else -1)
    rows = [[listed(names_by_use[use], _MAX_COLUMNS_LISTED), str(use.role), use.reason] for use in uses]
    return pd.DataFrame(rows, columns=["column", "role", "why"])


def latex(table: pd.DataFrame, legend: Sequence[str] = ()) -> str:
    """Return a table of strings as LaTeX source, which needs the booktabs and longtable packages.

    The `legend` follows as comments, from which an author can write a caption.
    """
    alignment = "".join("l" if name in _TEXT_COLUMNS else "r" for name in table.columns)
    styler = table.style.format(escape="latex").format_index(escape="latex", axis="columns").hide()
    comments = "".join(f"% {' '.join(sentence.split())}\n" for sentence in legend)
    return styler.to_latex(column_format=alignment, hrules=True, environment="longtable") + comments
