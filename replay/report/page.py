"""The report as one page, with nothing to fetch and no script."""

import base64
from typing import Any

import jinja2
import numpy as np

from clustering import describe
from clustering.clusters import column_text

from .figures import heat_grid, horizon_ranks
from .findings import Findings, versions
from .tables import readable

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("replay.report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def fill(template: str, figures: dict[str, str], **values: Any) -> str:
    images = {
        name: f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}" for name, svg in figures.items()
    }
    return _TEMPLATES.get_template(template).render(figures=images, **values)


def render_page(findings: Findings, figures: dict[str, str]) -> str:
    dataset, verdict = findings.dataset, findings.verdict
    grid, fills, inks = heat_grid(findings)
    contents = (
        describe(list(findings.clusterings.values()), dataset.items, dataset.popularity) if findings.clusterings else []
    )
    shares = findings.protocol.exposure(findings.outcomes[0])
    titles = [
        title or item for title, item in zip(column_text(dataset.items, "title"), dataset.items["item"], strict=True)
    ]
    most_shown = [item for item in np.argsort(-shares, kind="stable")[:10] if shares[item]]
    return fill(
        "report.html",
        figures,
        findings=findings,
        table=readable(findings),
        grid=grid,
        fills=fills,
        inks=inks,
        marks={(cell.heading, cell.clusters_name): "tied" for cell in verdict.tied}
        | {(verdict.best.heading, verdict.best.clusters_name): "best"},
        leaders=[] if findings.obstacle else _leaders(findings.estimated),
        most_shown=[(titles[item], shares[item]) for item in most_shown],
        contents=dict(zip(findings.clusterings, contents, strict=True)),
        titles=titles,
        feature_effects=list(np.exp(findings.explanation.spreads[:12]).items()) if findings.explanation else [],
        versions=versions(),
    )


def _leaders(findings: Findings) -> list[tuple[int, str]]:
    """The leading cell at a few horizons."""
    stops, leaders = findings.protocol.horizon.stops, horizon_ranks(findings).argmin(axis=0)
    chosen = np.unique(np.searchsorted(stops, stops[-1] >> np.array([6, 4, 2, 0])))
    return [(int(stops[stop]), findings.cells[leaders[stop]].label) for stop in chosen]
