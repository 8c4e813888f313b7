"""The rules found by subgroup discovery, presented as a table, a bar chart and an HTML page."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .drawing import COLOURS, GREY, new_plot, styled, to_svg
from .templates import fill

# Every page from `render_rules` contains this text, which tells a later command that the file is safe to replace.
PAGE_MARK = "<title>tlbandit segments:"

LEGEND = (
    '"confidence" is the target\'s rate among the rule\'s rows, and "lift" is that rate over the overall one. '
    '"sensitivity" is the share of the target\'s rows that the rule covers, "unusualness" is weighted relative '
    'accuracy, and "significance" is a likelihood ratio.'
)

_COLUMN_FORMATS = {
    "rows": "{:,}",
    "confidence": "{:.3f}",
    "sensitivity": "{:.3f}",
    "unusualness": "{:.3g}",
    "significance": "{:,.0f}",
    "lift": "{:.2f}",
}


def readable_rules(rules: pd.DataFrame) -> pd.DataFrame:
    """Return a table for display, with each rule's rank, its text, and its quality measures formatted as strings.

    `rules` is the result of `replay.segments`. Its `target` column is kept if it has one.
    """
    measures = {name: rules[name].map(template.format) for name, template in _COLUMN_FORMATS.items()}
    return pd.DataFrame(
        {"rank": range(1, len(rules) + 1), **rules.filter(["target"]), "rule": rules["rule"], **measures}
    )


def render_rules(name: str, rules: pd.DataFrame) -> str:
    """Return an HTML page with the notes, table and bar chart of `rules`, the result of `replay.segments`.

    `name` is the data's name, for the title. The chart is left out if there are no rules.
    """
    figures = {}
    if len(rules):
        with styled():
            figures["rates"] = to_svg(_plot_rates(rules))
    return fill("subgroups.html", figures, name=name, notes=rules.attrs["notes"], table=readable_rules(rules))


def _plot_rates(rules: pd.DataFrame) -> Axes:
    """Draw a bar for the target's rate among each rule's rows, and return the axes.

    A dot marks the rule's rate on held-out rows, and a dashed line marks the rate over all rows.
    """
    height_inches = 0.8 + 0.4 * len(rules)
    axes = new_plot("Share of rows with the target", "", (4.6, height_inches))
    positions = np.arange(len(rules))
    axes.barh(positions, rules["rate"], 0.6, color=COLOURS[5], label="the rule's rows")
    axes.plot(
        rules["held_out_rate"],
        positions,
        "o",
        color="#111111",
        markersize=4,
        label="those that the search did not see",
    )
    # With several target values, each rule has a base rate. Otherwise all rules share one.
    base_rates = rules["base_rate"] if "base_rate" in rules else np.full(len(rules), rules.attrs["base_rate"])
    axes.vlines(base_rates, positions - 0.5, positions + 0.5, color=GREY, linestyle="--", label="all rows")
    axes.set_yticks(positions, [f"rule {position + 1}" for position in positions])
    axes.set_ylim(len(rules) - 0.4, -0.6)  # The axis is inverted, so that the first rule is on top.
    return axes
