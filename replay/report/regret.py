"""Figures for worlds, where regret is true regret, and for sweeps."""

import numpy as np
from matplotlib.axes import Axes

from ..decide.findings import Findings
from .drawing import GREY, capital, line_styles, logarithmic, new_plot


def log_regret(findings: Findings) -> Axes | None:
    protocol = findings.protocol
    if not protocol.knows_the_truth or len(protocol.stops) < 3:
        return None
    axes = new_plot("Round", "Cumulative regret")
    for style, rank in zip(line_styles(), findings.featured, strict=False):
        curve = findings.curves[rank]
        axes.plot(curve["round"], curve["regret"], **style, label=findings.cells[rank].label)
        axes.fill_between(
            curve["round"], curve["regret_low"], curve["regret_high"], color=style["color"], alpha=0.15, linewidth=0
        )
    top = axes.get_ylim()[1]
    if protocol.least_regret:
        axes.plot(
            protocol.stops, protocol.least_regret * np.log(protocol.stops), ":", color="#1b1f24", label="Lai-Robbins"
        )
    axes.set_ylim(0, min(axes.get_ylim()[1], 1.5 * top))
    logarithmic(axes, "x")
    return axes


def final_regret(findings: Findings) -> Axes | None:
    ranks = findings.featured
    if not findings.protocol.knows_the_truth or len(findings.outcomes[0].scores) < 5:
        return None
    regrets = [findings.regrets[rank][:, -1] for rank in ranks]
    axes = new_plot("Regret of single runs", "", (3.6, 0.7 + 0.34 * len(ranks)))
    outliers = {"marker": ".", "markersize": 3, "markeredgecolor": GREY}
    boxes = axes.boxplot(
        regrets,
        orientation="horizontal",
        whis=(5, 95),
        widths=0.6,
        patch_artist=True,
        flierprops=outliers,
        medianprops={"color": "#1b1f24"},
    )
    for style, box in zip(line_styles(), boxes["boxes"], strict=False):
        box.set(facecolor=style["color"], alpha=0.6)
    axes.set_yticks(range(1, len(ranks) + 1), [findings.cells[rank].label[:32] for rank in ranks])
    axes.invert_yaxis()
    if np.max(regrets) > 20 * np.min(regrets) > 0:
        logarithmic(axes, "x")
    return axes


def sweep(findings: Findings) -> Axes | None:
    swept = [(rank, cell, cell.sweep) for rank, cell in enumerate(findings.cells) if cell.sweep]
    lines: dict[str, list[tuple[float, int]]] = {}
    for rank, cell, own in swept:
        lines.setdefault(own.line + cell.label.removeprefix(cell.policy_name), []).append((own.value, rank))
    if not lines:
        return None
    axes = new_plot(", ".join(dict.fromkeys(own.setting for *_, own in swept)), capital(findings.protocol.units.rate))
    for style, (name, points) in zip(line_styles(), list(lines.items())[:12], strict=False):
        values, ranks = zip(*sorted(points), strict=True)
        rows = findings.table.iloc[list(ranks)]
        axes.plot(values, rows["ctr"], **style, marker="o", markersize=4, label=name)
        axes.vlines(values, rows["ctr_low"], rows["ctr_high"], color=style["color"], linewidth=1)
    if others := [rank for rank, cell in enumerate(findings.cells) if not cell.sweep]:
        axes.axhline(
            findings.table["ctr"][others[0]], color=GREY, linestyle="--", label=findings.cells[others[0]].label
        )
    if max(own.value for *_, own in swept) >= 20 * min(own.value for *_, own in swept) > 0:
        logarithmic(axes, "x")
    return axes
