"""Draws the report's figures.

Each function in `DRAWERS` returns a figure's axes, or None if the run has nothing to show in it. Figures with a line
for each cell (a policy with a clustering) show only the few in `Findings.featured`.
"""

from collections.abc import Callable
from functools import partial
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, to_hex
from matplotlib.figure import Figure

from tlbandit.arrays import Floats

from ..decide.statistics import mean_interval
from ..models.production import Part
from ..protocols.log import Log
from ..simulate.cells import Cell
from . import regret
from .drawing import (
    COLOURS,
    GREY,
    INK,
    capital,
    finished,
    lift_colour,
    line_styles,
    logarithmic,
    new_plot,
    signed_percent,
    styled,
    to_svg,
)
from .findings import Findings

_LIGHT_GREY = "#c9ccd1"
_DARK_GREY = "#444444"

_LIFT_PADDING = 0.14  # The lift's axis extends this share of the intervals' span beyond each end.
_LIFT_LABEL_RANGE = (0.2, 0.8)  # A label's centre stays within this part of the span, so that the label fits.

_MAX_ATTRIBUTES = 12
_MAX_ATTRIBUTE_LENGTH = 24

# The heat map's scale starts at no gain and reaches at least this relative CTR, so noise does not look like a gain.
_MIN_HEAT_TOP = 1.25
_LIGHTEST_BLUE = 0.04  # The heat map uses the part of the "Blues" colour map that starts here and has this length.
_BLUES_SPAN = 0.86
_WHITE_TEXT_DEPTH = 0.66  # Text is white where the background is further up the scale than this.

_FAMILY_MARKERS = "os^Dv<>PX*hp" * 2
_MAX_CLUSTER_COUNT_POLICIES = 3
_RUN_BAND_PERCENTILES = [10, 90]
_EARLY_HORIZON_DIVISOR = 64  # A change of leader before 1/64 of the run is no reason to draw the ranks.
_MAX_LINEAR_RANKS = 12

_MIN_ACTIVITY_RATIO = 2
_MAX_ACTIVITY_POINTS = 300
_MIN_EXPOSURE_ITEMS = 12
_MAX_EXPOSURE_POINTS = 120


def draw_all(findings: Findings) -> dict[str, str]:
    """Return the SVG text of each figure that applies to this run, by the figure's name."""
    with styled():
        return {name: to_svg(axes) for name in DRAWERS if (axes := _axes(findings, name))}


def draw(findings: Findings, name: str) -> Figure | None:
    """Return the figure called `name`, which is a key of `DRAWERS`, or None if it does not apply to this run."""
    with styled():
        axes = _axes(findings, name)
        return finished(axes) if axes else None


def _axes(findings: Findings, name: str) -> Axes | None:
    """Draw the named figure for the cells that have estimates, and return its axes, or None if it does not apply.

    If all estimates are withheld, only "per-item" is drawn, since it describes the data alone.
    """
    if findings.obstacle:
        return DRAWERS[name](findings) if name == "per-item" else None
    return DRAWERS[name](findings.estimated)


def _lift(findings: Findings) -> Axes | None:
    """Plot the forecast lift over production, and any measured lift, as intervals, and return the axes.

    Return None if the run has no forecast of the lift.
    """
    launch = findings.launch
    if not launch or launch.lift is None:
        return None
    lifts = {"Forecast for the bandit": launch.lift}
    # The forecast is against today, and a measured lift is only if today means the test's control.
    if launch.measured and isinstance(findings.protocol, Log) and findings.protocol.production.part is Part.CONTROL:
        lifts = {"Measured in the test": launch.measured} | lifts
    height_inches = 0.5 + 0.75 * len(lifts)
    axes = new_plot(f"Change in {findings.protocol.units.total}", "", (4.4, height_inches))
    low = min(0, *(lift.low for lift in lifts.values()))
    high = max(0, *(lift.high for lift in lifts.values()))
    span = high - low
    padding = _LIFT_PADDING * span
    axes.set(xlim=(low - padding - 1e-3, high + padding + 1e-3), ylim=(len(lifts) - 0.45, -0.75), yticks=[])
    axes.axvline(0, color=INK, linewidth=1.2)
    axes.annotate("production", (0, 1), xycoords=("data", "axes fraction"), ha="center", va="bottom", weight="bold")
    label_box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    for row, (name, lift) in enumerate(lifts.items()):
        colour = lift_colour(lift.low, lift.high)
        axes.plot([lift.low, lift.high], [row, row], color=colour, linewidth=13, alpha=0.35, solid_capstyle="butt")
        axes.plot([lift.value], [row], "o", color=colour, markersize=9)
        share_of_span = (lift.value - low) / (span + 1e-9)
        label_x = np.clip(share_of_span, *_LIFT_LABEL_RANGE) * span + low
        axes.text(label_x, row - 0.22, f"{name}: {lift.value:+z.1%}", ha="center", va="bottom", size=9, bbox=label_box)
    axes.xaxis.set_major_formatter(signed_percent)
    axes.spines["left"].set_visible(False)
    return axes


def _attributes(findings: Findings) -> Axes | None:
    """Draw bars of the share of reward that the contextual model loses without each attribute, and return the axes.

    Return None if the run has no contextual cell or no visitor attributes.
    """
    return _loss_bars(findings, findings.explanation.losses[:_MAX_ATTRIBUTES]) if findings.explanation else None


def _sources(findings: Findings) -> Axes | None:
    """Draw bars of the share of reward that the contextual model loses without the candidates' scores or the history.

    Return the axes, or None if the model uses neither.
    """
    return _loss_bars(findings, findings.explanation.source_losses) if findings.explanation else None


def _loss_bars(findings: Findings, losses: pd.Series) -> Axes | None:
    """Draw a bar for each of these named shares of the reward, and return the axes, or None if there are none."""
    if losses.empty:
        return None
    height_inches = 0.5 + 0.28 * len(losses)
    axes = new_plot(f"Loss in {findings.protocol.units.total} without it", "", (3.8, height_inches))
    bars = axes.barh(range(len(losses)), losses, color=COLOURS[0])
    axes.bar_label(bars, fmt="{:z.1%}", padding=3, size=9)
    axes.set_yticks(range(len(losses)), [name[:_MAX_ATTRIBUTE_LENGTH] for name in losses.index])
    axes.set(xlim=(0, max(1.2 * losses.max(), 0.05)), ylim=(len(losses) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(lambda value, _: f"{100 * value:.3g}%")
    axes.grid(False, axis="y")
    return axes


def heat_grid(findings: Findings) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the heat map's values, background colours and text colours, each with shape (policies, clusterings).

    A value is the cell's CTR relative to a uniformly random pick, or NaN if there is none. Colours are hex strings.
    """
    table = findings.shown_table.assign(policy=[cell.heading for cell in findings.cells])
    grid = table.pivot(index="policy", columns="clusters", values="relative_ctr")
    clustering_names = dict.fromkeys(["none", *(findings.settings.clusters or ())])
    grid = grid.reindex(table["policy"].unique(), columns=[name for name in clustering_names if name in grid])
    values = grid.fillna(0)
    scale_top = values.clip(lower=_MIN_HEAT_TOP).max(axis=None)
    depths = values.map(Normalize(1.0, scale_top, clip=True))
    backgrounds = depths.map(lambda depth: to_hex(colormaps["Blues"](_LIGHTEST_BLUE + _BLUES_SPAN * float(depth))))
    text_colours = depths.map(lambda depth: "#ffffff" if depth > _WHITE_TEXT_DEPTH else "#111111")
    return grid, backgrounds, text_colours


def is_worth_a_grid(grid: pd.DataFrame) -> bool:
    """Return whether any policy (row) has values for several clusterings, so that a heat map adds to the ranking."""
    return grid.notna().sum(axis=1).max() > 1


def _heat_map(findings: Findings) -> Axes | None:
    """Draw relative CTR by policy and clustering, and return the axes, or None if no policy has two clusterings."""
    grid, backgrounds, text_colours = heat_grid(findings)
    if not is_worth_a_grid(grid):
        return None
    row_count, column_count = grid.shape
    axes = new_plot("", "", (0.65 * column_count + 0.4, 0.36 * row_count + 0.2))
    rgb = [[list(bytes.fromhex(colour.removeprefix("#"))) for colour in row] for row in backgrounds.to_numpy()]
    axes.pcolormesh(np.array(rgb, np.uint8), edgecolor="white")
    for (row, column), value in np.ndenumerate(grid.to_numpy()):
        text = "-" if np.isnan(value) else f"{value:.2f}"
        colour = text_colours.iat[row, column]
        label = axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", size=9, color=colour)
        label.set_in_layout(False)
    axes.set_xticks(np.arange(column_count) + 0.5, grid.columns, rotation=40, ha="right")
    axes.set_yticks(np.arange(row_count) + 0.5, grid.index)
    axes.set_title(f"{capital(findings.protocol.units.rate)} relative to a uniform pick", size=10)
    axes.invert_yaxis()
    axes.grid(False)
    return axes


def _cluster_count(findings: Findings) -> Axes | None:
    """Plot CTR against the number of clusters, and return the axes.

    Every cell is a grey dot, and the three leading policies get a line for each family of clusterings, such as k-means.
    Return None unless some family was run with at least two numbers of clusters.
    """
    if not findings.clusterings:
        return None
    rows = findings.table.assign(
        policy=[cell.heading for cell in findings.cells],
        count=[1 if cell.is_flat else len(findings.clusterings[cell.method.source].names) for cell in findings.cells],
        family=[_clustering_family(cell) for cell in findings.cells],
    ).sort_values("count")
    clustered = rows[rows["family"] != ""]
    if clustered.groupby("family")["count"].nunique().max() < 2 or rows["count"].nunique() < 2:
        return None
    axes = new_plot("Number of clusters", capital(findings.protocol.units.rate))
    axes.plot(rows["count"], rows["ctr"], ".", color=_LIGHT_GREY, markersize=4)
    markers = dict(zip(sorted(set(clustered["family"])), _FAMILY_MARKERS, strict=False))
    leading_policies = clustered.sort_index()["policy"].unique()[:_MAX_CLUSTER_COUNT_POLICIES]
    for colour, policy in zip(COLOURS, leading_policies, strict=False):
        axes.plot([], [], color=colour, label=policy)  # An empty plot only adds an entry to the legend.
        for family, marker in markers.items():
            line = rows[(rows["policy"] == policy) & rows["family"].isin([family, ""])]
            axes.plot(line["count"], line["ctr"], color=colour, marker=marker, markersize=4, linewidth=1)
            axes.vlines(line["count"], line["ctr_low"], line["ctr_high"], color=colour, linewidth=1)
    for family, marker in markers.items():
        axes.plot([], [], marker, color=_DARK_GREY, markersize=4, label=family)
    logarithmic(axes, "x")
    return axes


def _clustering_family(cell: Cell) -> str:
    """Return the kind of the cell's clustering, such as "kmeans" or "shuffled kmeans", or "" if the cell is flat."""
    if cell.is_flat:
        return ""
    return f"shuffled {cell.method.kind}" if cell.method.shuffled else cell.method.kind


def _over_time(findings: Findings, is_regret: bool) -> Axes | None:
    """Plot each featured cell's mean cumulative reward, or regret if `is_regret`, by round, and return the axes.

    A band covers the middle 80% of the replicates, or under a per-user protocol the mean's 95% confidence interval.
    Return None if the curves have only one point, or for regret under a per-user protocol.
    """
    protocol = findings.protocol
    stops = protocol.horizon.stops
    if len(stops) < 2 or (is_regret and not protocol.has_runs):
        return None
    if is_regret:
        ylabel = "Cumulative regret"
    elif protocol.step == "Rank":
        ylabel = capital(protocol.units.rate)
    else:
        ylabel = f"Cumulative {protocol.units.total}"
    axes = new_plot(protocol.step, ylabel)
    for style, rank in zip(line_styles(), findings.featured, strict=False):
        curves = findings.regrets[rank] if is_regret else findings.outcomes[rank].curves
        axes.plot(stops, curves.mean(axis=0), **style, label=findings.wording.name(findings.cells[rank]))
        # One user has few hits or none, so percentiles over users would say little.
        band = np.percentile(curves, _RUN_BAND_PERCENTILES, axis=0) if protocol.has_runs else mean_interval(curves)
        axes.fill_between(stops, *band, color=style["color"], alpha=0.12, linewidth=0)
    axes.locator_params("x", integer=True)
    return axes


def horizon_ranks(findings: Findings) -> Floats:
    """Return each cell's rank by mean cumulative reward (1 is best) at each recorded round, shape (cells, stops)."""
    rewards = pd.DataFrame([curve[findings.protocol.units.column] for curve in findings.curves])
    return rewards.rank(ascending=False, method="first").to_numpy()


def _horizon(findings: Findings) -> Axes | None:
    """Plot the rank that each featured cell would have had if the run had ended earlier, and return the axes.

    Other cells that ever led are drawn in grey. Return None under a per-user protocol, or if one cell leads from 1/64
    of the run onwards and the user did not choose the cells to draw.
    """
    ranks = horizon_ranks(findings)
    stops = findings.protocol.horizon.stops
    leader_at_stop = ranks.argmin(axis=0)
    later_leaders = set(leader_at_stop[stops >= stops[-1] // _EARLY_HORIZON_DIVISOR])
    if not findings.protocol.has_runs or (len(later_leaders) < 2 and not findings.is_chosen):
        return None
    axes = new_plot("Horizon (rounds)", "Rank")
    colours = dict(zip(findings.featured, cycle(COLOURS), strict=False))
    for cell_index in sorted(set(leader_at_stop) - set(colours)):
        axes.plot(stops, ranks[cell_index], color=_LIGHT_GREY, linewidth=1)
    for cell_index, colour in colours.items():
        label = findings.wording.name(findings.cells[cell_index])
        axes.plot(stops, ranks[cell_index], color=colour, label=label, marker=".", markersize=4)
    logarithmic(axes, "x")
    if len(ranks) > _MAX_LINEAR_RANKS:
        logarithmic(axes, "y")
    else:
        axes.set_yticks(range(1, len(ranks) + 1))
    axes.invert_yaxis()
    return axes


def _activity(findings: Findings, unit: str) -> Axes | None:
    """Plot the data's rows per `unit`, which is "user" or "item", from most to least active, and return the axes.

    Return None if the data has no such column, or the most active has under twice the rows of the least active.
    """
    events = findings.dataset.events
    if not len(events.get(unit, ())):
        return None
    row_counts = np.bincount(events[unit], weights=events.get("count"))
    row_counts = np.sort(row_counts[row_counts > 0])[::-1]
    if row_counts[0] < _MIN_ACTIVITY_RATIO * row_counts[-1]:
        return None
    plotted = np.unique(np.linspace(0, len(row_counts) - 1, _MAX_ACTIVITY_POINTS).astype(int))
    axes = new_plot(f"{unit.capitalize()}s, most active first", f"Rows per {unit}", (4.6, 2.4))
    axes.plot(plotted + 1, row_counts[plotted], color=COLOURS[0])
    logarithmic(axes, "y")
    return axes


def _exposure(findings: Findings) -> Axes | None:
    """Plot the share of each featured cell's picks that go to its k most-picked items against k, and return the axes.

    Return None for a synthetic world, or for a catalogue of fewer than 12 items.
    """
    item_count = len(findings.dataset.items)
    if item_count < _MIN_EXPOSURE_ITEMS or findings.protocol.knows_the_truth:
        return None
    axes = new_plot("Items, most shown first", "Share of all picks")
    top_sizes = np.unique(np.geomspace(1, item_count, _MAX_EXPOSURE_POINTS).round().astype(int))
    for style, rank in zip(line_styles(), findings.featured, strict=False):
        shares = findings.protocol.exposure(findings.outcomes[rank])
        cumulative_shares = np.sort(shares)[::-1].cumsum()
        axes.plot(
            top_sizes, cumulative_shares[top_sizes - 1], **style, label=findings.wording.name(findings.cells[rank])
        )
    axes.plot(top_sizes, top_sizes / item_count, ":", color=GREY, label="even exposure")
    logarithmic(axes, "x")
    return axes


DRAWERS: dict[str, Callable[[Findings], Axes | None]] = {
    "lift": _lift,
    "heat-map": _heat_map,
    "sweep": regret.sweep,
    "sources": _sources,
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
