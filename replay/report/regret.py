"""Figures of regret in simulated worlds, where the true reward rates are known, and of parameter sweeps."""

import numpy as np
from matplotlib.axes import Axes

from .drawing import GREY, capital, line_styles, logarithmic, new_plot
from .findings import Findings

_INK = "#1b1f24"
_MIN_CURVE_POINTS = 3
_MIN_BOX_REPLICATES = 5
_MAX_LABEL_LENGTH = 40
_MAX_SWEEP_LINES = 12
_LOG_SCALE_RATIO = 20  # An axis becomes logarithmic when its values are positive and span about this ratio or more.
_MAX_BOUND_STRETCH = 1.5  # The lower bound's line may stretch the y axis by this factor at most.


def log_regret(findings: Findings) -> Axes | None:
    """Plot mean cumulative regret against the round, on a logarithmic x axis, and return the axes.

    Each featured cell (a policy with a clustering) gets a line and a 95% confidence band. Lai and Robbins's asymptotic
    lower bound is added where it applies. Return None if true regret is unknown or the curves have under three points.
    """
    protocol = findings.protocol
    if not protocol.knows_the_truth or len(protocol.horizon.stops) < _MIN_CURVE_POINTS:
        return None
    axes = new_plot("Round", "Cumulative regret")
    for style, rank in zip(line_styles(), findings.featured, strict=False):
        curve = findings.curves[rank]
        axes.plot(curve["round"], curve["regret"], **style, label=findings.wording.name(findings.cells[rank]))
        axes.fill_between(
            curve["round"], curve["regret_low"], curve["regret_high"], color=style["color"], alpha=0.15, linewidth=0
        )
    _, top_without_bound = axes.get_ylim()
    if protocol.least_regret:
        lower_bound = protocol.least_regret * np.log(protocol.horizon.stops)
        axes.plot(protocol.horizon.stops, lower_bound, ":", color=_INK, label="Lai-Robbins")
    _, top_with_bound = axes.get_ylim()
    axes.set_ylim(0, min(top_with_bound, _MAX_BOUND_STRETCH * top_without_bound))
    logarithmic(axes, "x")
    return axes


def final_regret(findings: Findings) -> Axes | None:
    """Draw a box plot of the replicates' final cumulative regret for each featured cell, and return the axes.

    The whiskers reach the 5th and 95th percentiles. Return None if true regret is unknown or there are fewer than five
    replicates.
    """
    ranks = findings.featured
    if not findings.protocol.knows_the_truth or len(findings.outcomes[0].scores) < _MIN_BOX_REPLICATES:
        return None
    regrets = [findings.regrets[rank][:, -1] for rank in ranks]
    height_inches = 0.7 + 0.34 * len(ranks)
    axes = new_plot("Regret of single runs", "", (3.6, height_inches))
    outlier_style = {"marker": ".", "markersize": 3, "markeredgecolor": GREY}
    boxes = axes.boxplot(
        regrets,
        orientation="horizontal",
        whis=(5, 95),
        widths=0.6,
        patch_artist=True,
        flierprops=outlier_style,
        medianprops={"color": _INK},
    )
    for style, box in zip(line_styles(), boxes["boxes"], strict=False):
        box.set(facecolor=style["color"], alpha=0.6)
    labels = [findings.wording.name(findings.cells[rank])[:_MAX_LABEL_LENGTH] for rank in ranks]
    axes.set_yticks(range(1, len(ranks) + 1), labels)
    axes.invert_yaxis()
    if max(map(np.max, regrets)) > _LOG_SCALE_RATIO * min(map(np.min, regrets)) > 0:
        logarithmic(axes, "x")
    return axes


def sweep(findings: Findings) -> Axes | None:
    """Plot the CTR or mean reward, with its interval, against the value of a swept setting, and return the axes.

    Cells that differ only in that setting form a line, and up to 12 lines are drawn. A dashed horizontal line marks the
    best cell outside the sweeps. Return None if the run sweeps no numeric setting.
    """
    places = []
    lines: dict[str, list[tuple[float, int]]] = {}  # Each line's points are (the setting's value, the cell's rank).
    for rank, cell in enumerate(findings.cells):
        if cell.sweep:
            places.append(cell.sweep)
            line_name = cell.sweep.line + findings.wording.name(cell).removeprefix(cell.policy_name)
            lines.setdefault(line_name, []).append((cell.sweep.value, rank))
    if not lines:
        return None
    setting_names = dict.fromkeys(place.setting for place in places)
    axes = new_plot(", ".join(setting_names), capital(findings.protocol.units.rate))
    for style, (name, points) in zip(line_styles(), list(lines.items())[:_MAX_SWEEP_LINES], strict=False):
        values, ranks = zip(*sorted(points), strict=True)
        rows = findings.table.iloc[list(ranks)]
        axes.plot(values, rows["ctr"], **style, marker="o", markersize=4, label=name)
        axes.vlines(values, rows["ctr_low"], rows["ctr_high"], color=style["color"], linewidth=1)
    unswept_ranks = [rank for rank, cell in enumerate(findings.cells) if not cell.sweep]
    if unswept_ranks:
        best = unswept_ranks[0]
        label = findings.wording.name(findings.cells[best])
        axes.axhline(findings.table["ctr"][best], color=GREY, linestyle="--", label=label)
    swept_values = [place.value for place in places]
    if max(swept_values) >= _LOG_SCALE_RATIO * min(swept_values) > 0:
        logarithmic(axes, "x")
    return axes
