"""Renders the report as one self-contained HTML page, with embedded figures and no scripts."""

import numpy as np

from clustering import describe
from clustering.clusters import column_text

from .figures import heat_grid, horizon_ranks
from .findings import Findings, versions
from .tables import column_roles, legend, readable
from .templates import fill

_MAX_MOST_SHOWN = 10
_MAX_FEATURE_EFFECTS = 12
_HORIZON_DIVISORS = np.array([64, 16, 4, 1])  # The leader is listed at 1/64, 1/16 and 1/4 of the run, and at its end.


def render_page(findings: Findings, figures: dict[str, str]) -> str:
    """Return the HTML of a run's report. `figures` maps the names of its figures to their SVG text."""
    dataset = findings.dataset
    verdict = findings.verdict
    grid, backgrounds, text_colours = heat_grid(findings)
    marks = {(cell.heading, cell.clusters_name): "tied" for cell in verdict.tied}
    marks[verdict.best.heading, verdict.best.clusters_name] = "best"

    cluster_contents = {}
    if findings.clusterings:
        descriptions = describe(list(findings.clusterings.values()), dataset.items, dataset.popularity)
        cluster_contents = dict(zip(findings.clusterings, descriptions, strict=True))

    titles = [
        title or item for title, item in zip(column_text(dataset.items, "title"), dataset.items["item"], strict=True)
    ]
    shares = findings.protocol.exposure(findings.outcomes[0])
    top_items = np.argsort(-shares, kind="stable")[:_MAX_MOST_SHOWN]
    most_shown = [(titles[item], shares[item]) for item in top_items if shares[item]]

    feature_effects = []
    if findings.explanation:
        # The spreads are on a log scale, and the page shows them as factors.
        feature_effects = list(np.exp(findings.explanation.spreads[:_MAX_FEATURE_EFFECTS]).items())

    table = readable(findings)
    return fill(
        "report.html",
        figures,
        findings=findings,
        table=table,
        legend=legend(findings, table),
        columns=column_roles(dataset.schema),
        grid=grid,
        fills=backgrounds,
        inks=text_colours,
        marks=marks,
        leaders=[] if findings.obstacle else _leaders(findings.estimated),
        most_shown=most_shown,
        contents=cluster_contents,
        titles=titles,
        feature_effects=feature_effects,
        versions=versions(),
    )


def _leaders(findings: Findings) -> list[tuple[int, str]]:
    """Return (rounds, label of the cell that leads after that many rounds) for up to four points of the run."""
    stops = findings.protocol.horizon.stops
    leader_at_stop = horizon_ranks(findings).argmin(axis=0)
    listed_stops = np.unique(np.searchsorted(stops, stops[-1] // _HORIZON_DIVISORS))
    name = findings.wording.name
    return [(int(stops[index]), name(findings.cells[leader_at_stop[index]])) for index in listed_stops]
