"""The report's figures. However many cells a run has, each figure follows a handful."""

from collections.abc import Callable
from functools import partial
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, to_hex
from matplotlib.figure import Figure

from ..decide.statistics import mean_interval
from . import regret
from .drawing import COLOURS, GREY, capital, finished, line_styles, logarithmic, new_plot, styled, to_svg
from .findings import Findings


def draw_all(findings: Findings) -> dict[str, str]:
    """SVG text by name, leaving out figures that this run has nothing for."""
    with styled():
        return {name: to_svg(axes) for name in DRAWERS if (axes := _axes(findings, name))}


def draw(findings: Findings, name: str) -> Figure | None:
    with styled():
        return finished(axes) if (axes := _axes(findings, name)) else None


def _axes(findings: Findings, name: str) -> Axes | None:
    if findings.obstacle:
        return DRAWERS[name](findings) if name == "per-item" else None
    return DRAWERS[name](findings.estimated)


def _lift(findings: Findings) -> Axes | None:
    """The range of the change against today, on a line whose zero is today."""
    if not (launch := findings.launch) or launch.lift is None:
        return None
    rows = [
        ("Forecast for the bandit", launch.lift),
        *([("Measured in the test", launch.measured)] if launch.measured else []),
    ]
    axes = new_plot(f"Change in {findings.protocol.units.total}", "", (4.4, 0.5 + 0.75 * len(rows)))
    low, high = min(0, *(own.low for _, own in rows)), max(0, *(own.high for _, own in rows))
    axes.set(
        xlim=(low - 0.14 * (high - low) - 1e-3, high + 0.14 * (high - low) + 1e-3),
        ylim=(len(rows) - 0.45, -0.75),
        yticks=[],
    )
    axes.axvline(0, color="#1b1f24", linewidth=1.2)
    axes.annotate("today", (0, 1), xycoords=("data", "axes fraction"), ha="center", va="bottom", weight="bold")
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    for row, (name, own) in enumerate(rows):
        colour = COLOURS[2] if own.low > 0 else COLOURS[1] if own.high < 0 else COLOURS[0]
        axes.plot([own.low, own.high], [row, row], color=colour, linewidth=13, alpha=0.35, solid_capstyle="butt")
        axes.plot([own.value], [row], "o", color=colour, markersize=9)
        place = np.clip((own.value - low) / (high - low + 1e-9), 0.2, 0.8) * (high - low) + low
        axes.text(place, row - 0.22, f"{name}: {own.value:+z.1%}", ha="center", va="bottom", size=9, bbox=backing)
    axes.xaxis.set_major_formatter(lambda value, _: f"{100 * value:+.4g}%" if round(value, 9) else "0")
    axes.spines["left"].set_visible(False)
    return axes


def _attributes(findings: Findings) -> Axes | None:
    if findings.explanation is None or not len(losses := findings.explanation.losses[:12]):
        return None
    axes = new_plot(f"Loss in {findings.protocol.units.total} without it", "", (3.8, 0.5 + 0.28 * len(losses)))
    axes.bar_label(axes.barh(range(len(losses)), losses, color=COLOURS[0]), fmt="{:z.1%}", padding=3, size=9)
    axes.set_yticks(range(len(losses)), [name[:24] for name in losses.index])
    axes.set(xlim=(0, max(1.2 * losses.max(), 0.05)), ylim=(len(losses) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(lambda value, _: f"{100 * value:.3g}%")
    axes.grid(False, axis="y")
    return axes


def heat_grid(findings: Findings) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Relative CTR by policy and clustering, with each entry's background and text colour."""
    table = findings.table.assign(policy=[cell.heading for cell in findings.cells])
    grid = table.pivot(index="policy", columns="clusters", values="relative_ctr")
    grid = grid.reindex(
        table["policy"].unique(),
        columns=[name for name in dict.fromkeys(["none", *(findings.settings.clusters or ())]) if name in grid],
    )
    # The scale starts at no gain and spans at least a quarter, so that noise does not look like a finding.
    depth = grid.fillna(0).map(Normalize(1.0, grid.fillna(0).clip(1.25).max(axis=None), clip=True))
    fills = depth.map(lambda share: to_hex(colormaps["Blues"](0.04 + 0.86 * float(share))))
    return grid, fills, depth.map(lambda share: "#ffffff" if share > 0.66 else "#111111")


def is_worth_a_grid(grid: pd.DataFrame) -> bool:
    """Else the ranking says the same."""
    return grid.notna().sum(axis=1).max() > 1


def _heat_map(findings: Findings) -> Axes | None:
    grid, fills, inks = heat_grid(findings)
    if not is_worth_a_grid(grid):
        return None
    axes = new_plot("", "", (0.65 * grid.shape[1] + 0.4, 0.36 * grid.shape[0] + 0.2))
    pixels = [[list(bytes.fromhex(fill[1:])) for fill in row] for row in fills.to_numpy()]
    axes.pcolormesh(np.array(pixels, np.uint8), edgecolor="white")
    for (row, column), value in np.ndenumerate(grid.to_numpy()):
        label = axes.text(
            column + 0.5,
            row + 0.5,
            f"{value:.2f}".replace("nan", "-"),
            ha="center",
            va="center",
            size=9,
            color=inks.iat[row, column],
        )
        label.set_in_layout(False)
    axes.set_xticks(np.arange(grid.shape[1]) + 0.5, grid.columns, rotation=40, ha="right")
    axes.set_yticks(np.arange(grid.shape[0]) + 0.5, grid.index)
    axes.set_title(f"{capital(findings.protocol.units.rate)} relative to a uniform pick", size=10)
    axes.invert_yaxis()
    axes.grid(False)
    return axes


def _cluster_count(findings: Findings) -> Axes | None:
    if not findings.clusterings:
        return None
    rows = findings.table.assign(
        policy=[cell.heading for cell in findings.cells],
        count=[1 if cell.is_flat else len(findings.clusterings[cell.method.source].names) for cell in findings.cells],
        family=[
            "" if cell.is_flat else "shuffled " * cell.method.shuffled + cell.method.kind for cell in findings.cells
        ],
    ).sort_values("count")
    if rows[rows["family"] != ""].groupby("family")["count"].nunique().max() < 2 or rows["count"].nunique() < 2:
        return None
    axes = new_plot("Clusters (1 is flat)", capital(findings.protocol.units.rate))
    axes.plot(rows["count"], rows["ctr"], ".", color="#c9ccd1", markersize=4)
    families = dict(zip(sorted(set(rows["family"]) - {""}), "os^Dv<>PX*hp" * 2, strict=False))
    leading = rows[rows["family"] != ""].sort_index()["policy"].unique()[:3]
    for colour, policy in zip(COLOURS, leading, strict=False):
        axes.plot([], [], color=colour, label=policy)
        for family, marker in families.items():
            line = rows[(rows["policy"] == policy) & rows["family"].isin([family, ""])]
            axes.plot(line["count"], line["ctr"], color=colour, marker=marker, markersize=4, linewidth=1)
            axes.vlines(line["count"], line["ctr_low"], line["ctr_high"], color=colour, linewidth=1)
    for family, marker in families.items():
        axes.plot([], [], marker, color="#444444", markersize=4, label=family)
    logarithmic(axes, "x")
    return axes


def _over_time(findings: Findings, is_regret: bool) -> Axes | None:
    protocol, units = findings.protocol, findings.protocol.units
    if len(protocol.horizon.stops) < 2 or (is_regret and not protocol.has_runs):
        return None
    total = capital(units.rate) if protocol.step == "Rank" else f"Cumulative {units.total}"
    axes = new_plot(protocol.step, "Cumulative regret" if is_regret else total)
    for style, rank in zip(line_styles(), findings.featured, strict=False):
        runs = findings.regrets[rank] if is_regret else findings.outcomes[rank].curves
        axes.plot(protocol.horizon.stops, runs.mean(axis=0), **style, label=findings.cells[rank].label)
        # A user's hits are a few or none, so there the band is of the mean.
        band = np.percentile(runs, [10, 90], axis=0) if protocol.has_runs else mean_interval(runs)
        axes.fill_between(protocol.horizon.stops, *band, color=style["color"], alpha=0.12, linewidth=0)
    axes.locator_params("x", integer=True)
    return axes


def horizon_ranks(findings: Findings) -> np.ndarray:
    """[cell, stop]: where the cell would rank had the run ended there."""
    return (
        pd.DataFrame([curve[findings.protocol.units.column] for curve in findings.curves])
        .rank(ascending=False, method="first")
        .to_numpy()
    )


def _horizon(findings: Findings) -> Axes | None:
    ranks, stops = horizon_ranks(findings), findings.protocol.horizon.stops
    leaders = set(ranks.argmin(axis=0)[stops >= stops[-1] >> 6])
    if not findings.protocol.has_runs or (len(leaders) < 2 and not findings.is_chosen):
        return None
    axes = new_plot("Horizon (rounds)", "Rank")
    colours = dict(zip(findings.featured, cycle(COLOURS), strict=False))
    for rank in sorted(set(ranks.argmin(axis=0)) - set(colours)):
        axes.plot(stops, ranks[rank], color="#c9ccd1", linewidth=1)
    for rank, colour in colours.items():
        axes.plot(stops, ranks[rank], color=colour, label=findings.cells[rank].label, marker=".", markersize=4)
    logarithmic(axes, "x")
    if len(ranks) > 12:
        logarithmic(axes, "y")
    else:
        axes.set_yticks(range(1, len(ranks) + 1))
    axes.invert_yaxis()
    return axes


def _activity(findings: Findings, unit: str) -> Axes | None:
    if not len(findings.dataset.events.get(unit, ())):
        return None
    counts = np.sort(np.bincount(findings.dataset.events[unit], findings.dataset.events.get("count")))[::-1]
    counts = counts[counts > 0]
    if counts[0] < 2 * counts[-1]:
        return None
    shown = np.unique(np.linspace(0, len(counts) - 1, 300).astype(int))
    axes = new_plot(f"{unit.capitalize()}s, most active first", f"Rows per {unit}", (4.6, 2.4))
    axes.plot(shown + 1, counts[shown], color=COLOURS[0])
    logarithmic(axes, "y")
    return axes


def _exposure(findings: Findings) -> Axes | None:
    if (count := len(findings.dataset.items)) < 12 or findings.protocol.knows_the_truth:
        return None
    axes = new_plot("Items, most shown first", "Share of all picks")
    shown = np.unique(np.geomspace(1, count, 120).round().astype(int))
    for style, rank in zip(line_styles(), findings.featured, strict=False):
        shares = np.sort(findings.protocol.exposure(findings.outcomes[rank]))[::-1].cumsum()
        axes.plot(shown, shares[shown - 1], **style, label=findings.cells[rank].label)
    axes.plot(shown, shown / count, ":", color=GREY, label="even exposure")
    logarithmic(axes, "x")
    return axes


DRAWERS: dict[str, Callable[[Findings], Axes | None]] = {
    "lift": _lift,
    "heat-map": _heat_map,
    "sweep": regret.sweep,
    "attributes": _attributes,
    "cluster-count": _cluster_count,
    "clicks": partial(_over_time, is_regret=False),
    "regret": partial(_over_time, is_regret=True),
    "log-regret": regret.log_regret,
    "final-regret": regret.final_regret,
    "horizon": _horizon,
    "per-user": partial(_activity, unit="user"),
    "per-item": partial(_activity, unit="item"),
    "exposure": _exposure,
}
