"""The one-screen page of an A/B test, and the folder that holds it."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import matplotlib.dates
import numpy as np
from matplotlib.axes import Axes

from bandits.abtest.measurement import Measurement, Ruling
from bandits.abtest.sentences import describe_test
from bandits.storage.files import write_text
from tlbandit.errors import InputError

from ..logged.clock import are_dates
from .abtest import readable_results, results_table
from .drawing import COLOURS, INK, lift_colour, new_plot, signed_percent, styled, to_svg
from .spreadsheets import protect_inputs, write_csv
from .templates import fill

PAGE = "report.html"
TABLE = "results.csv"
# Every page of a test has this text, which tells a later look that its folder's files are safe to replace.
_PAGE_MARK = "<title>tlbandit abtest:"
_MOST_BARS = 12
_MOST_CURVES = 3
_LONGEST_LABEL = 24
_LARGEST_DRAWN_LIFT = 10.0
_MARGIN = 0.08  # of an axis, on each side
_EARLY_ROOM = 0.6  # The axis over time has this much more room on each side than the final ranges need.


def check_folder(folder: Path) -> None:
    """Raise `InputError` if writing a test's files to this folder would replace files of another kind."""
    page = folder / PAGE
    is_ours = page.is_file() and _PAGE_MARK in page.read_text("utf-8", "replace")
    if folder.is_file() or (not is_ours and (page.exists() or (folder / TABLE).exists())):
        raise InputError(f"{folder} holds files that are not those of an A/B test; choose another --out")


def write_folder(folder: Path, name: str, found: Measurement, notes: Sequence[str], inputs: Iterable[Path]) -> None:
    """Write the page and the table of the test in the log called `name`, in place of those of any earlier look."""
    check_folder(folder)
    protect_inputs(folder / TABLE, inputs)
    folder.mkdir(parents=True, exist_ok=True)
    write_text(folder / PAGE, render_test(name, found, notes))
    write_csv(folder / TABLE, results_table(found))


def render_test(name: str, found: Measurement, notes: Sequence[str]) -> str:
    """Return the HTML of a test's page. `notes` are sentences on how its log was read."""
    figures = {}
    if found.ruling is not Ruling.INVALID and found.rewards.any():
        with styled():
            figures["lifts"] = to_svg(_plot_lifts(found))
            if len(found.assignment.periods.starts) > 1:
                figures["over-time"] = to_svg(_plot_over_time(found))
    values = {"name": name, "decision": found.ruling.value, "notes": notes}
    return fill("abtest.html", figures, report=describe_test(found), table=readable_results(found), **values)


def _leading_challengers(found: Measurement, most: int) -> np.ndarray:
    """Return the indices of up to `most` variants that have a lift, the likeliest to be the best first."""
    ranking = np.lexsort([-found.lifts.low, -found.p_best])
    return ranking[found.is_challenger[ranking]][:most]


def _label(found: Measurement, variant: int) -> str:
    label = found.test.labels[variant]
    return label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…"


def _limits(found: Measurement, variants: np.ndarray, room: float) -> tuple[float, float]:
    """Return the ends of an axis that holds 0 and these variants' ranges, with this share of `room` on each side."""
    low = min(found.lifts.low[variants].min(), 0.0)
    high = min(max(found.lifts.high[variants].max(), 0.0), _LARGEST_DRAWN_LIFT)
    return max(low - room * (high - low), -1.05), high + room * (high - low)


def _plot_lifts(found: Measurement) -> Axes:
    """Draw each leading variant's lift as a dot on the bar of its range, and return the axes."""
    variants = _leading_challengers(found, _MOST_BARS)
    reference = "leader" if found.test.control is None else "control"
    axes = new_plot(f"Lift in {found.units.rate} over the {reference}", "", (4.6, 0.55 + 0.26 * len(variants)))
    left, right = _limits(found, variants, _MARGIN)
    axes.axvline(0, color=INK, linewidth=1.2)
    for row, variant in enumerate(variants):
        value, low, high = (values[variant] for values in found.lifts)
        colour = lift_colour(low, high)
        axes.plot([low, min(high, right)], [row, row], color=colour, linewidth=11, alpha=0.35, solid_capstyle="butt")
        axes.plot([value], [row], "o", color=colour, markersize=7)
    axes.set(xlim=(left, right), ylim=(len(variants) - 0.4, -0.6))
    axes.set_yticks(range(len(variants)), [_label(found, variant) for variant in variants])
    axes.xaxis.set_major_formatter(signed_percent)
    axes.grid(False, axis="y")
    axes.spines["left"].set_visible(False)
    return axes


def _plot_over_time(found: Measurement) -> Axes:
    """Draw the leading variants' lifts and ranges as they stood at earlier times, and return the axes."""
    variants = _leading_challengers(found, _MOST_CURVES)
    times, lifts = found.lifts_over_time()
    has_dates = are_dates(times[0])
    axes = new_plot("" if has_dates else "Time", "Lift", (5.2, 1.6))
    if has_dates:
        times = (times * 1000).astype("datetime64[ms]")
        locator = matplotlib.dates.AutoDateLocator(minticks=2, maxticks=6)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(matplotlib.dates.ConciseDateFormatter(locator))
    bottom, top = _limits(found, variants, _EARLY_ROOM)
    axes.axhline(0, color=INK, linewidth=1.2)
    lines = []
    for variant, colour in zip(variants, COLOURS, strict=False):
        value, low, high = (values[:, variant] for values in lifts)
        axes.fill_between(times, low, np.minimum(high, _LARGEST_DRAWN_LIFT + top), color=colour, alpha=0.16, lw=0)
        lines += axes.plot(times, value, color=colour)
    if len(variants) > 1:
        labels = [_label(found, variant) for variant in variants]
        axes.legend(lines, labels, loc="lower left", bbox_to_anchor=(-0.12, 1), ncols=2 + (len("".join(labels)) < 40))
    axes.set(xlim=(times[0], times[-1]), ylim=(bottom, top))
    axes.yaxis.set_major_formatter(signed_percent)
    return axes
