"""The Matplotlib style that all figures share, and helpers to create, finish and save a figure."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any, cast

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator

from tlbandit.errors import InputError

# These colours are from Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
GREY = "#8a8f98"
INK = "#1b1f24"
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # Text stays text, and is drawn with the viewer's fonts.
    "pdf.fonttype": 42,  # This is TrueType. Journals refuse the default, Type 3.
    "svg.hashsalt": "tlbandit",  # A fixed salt gives the same element IDs on every run.
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 10,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8eaed",
    "legend.frameon": False,
    "legend.fontsize": 9,
}

# A logarithmic axis whose data spans more than this ratio has ticks only at powers of ten.
_WIDE_LOG_RATIO = 30
_SVG_DPI = 72  # Matplotlib lays out every SVG file at this resolution.


@contextmanager
def styled() -> Iterator[None]:
    """Apply the project's Matplotlib style within the context, and silence warnings about missing glyphs."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # A glyph that Matplotlib's font lacks does no harm in SVG, where the viewer's fonts draw the text.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def new_plot(xlabel: str, ylabel: str, size: tuple[float, float] = (4.6, 3.0)) -> Axes:
    """Return the labelled axes of a new figure of `size` (width, height) in inches, with tick labels such as "20k".

    The default size is small enough that the text is still legible at a phone's width.
    """
    axes = Figure(figsize=size).add_subplot(xlabel=xlabel, ylabel=ylabel)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(_tick_label))
    axes.locator_params(nbins=5)
    return axes


def logarithmic(axes: Axes, which: str) -> None:
    """Give the axis `which`, "x" or "y", a logarithmic scale. Call it after plotting: the ticks depend on the data.

    A wide range has ticks at powers of ten, and a narrow one also at two and five times each power.
    """
    getattr(axes, f"set_{which}scale")("log")
    axis = getattr(axes, f"{which}axis")
    axis.set_major_formatter(FuncFormatter(_tick_label))
    low, high = axis.get_data_interval()
    if high > _WIDE_LOG_RATIO * low:
        axis.set_minor_locator(NullLocator())
    else:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_minor_formatter(NullFormatter())


def _tick_label(value: float, position: int | None = None) -> str:
    """Return a short label for a tick, such as "0.05", "20k" or "1.5M". Matplotlib passes `position`; it is unused."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:g}{suffix}"
    return f"{round(value, 10):g}"


def signed_percent(value: float, position: float | None = None) -> str:
    """Return a tick's label for a lift, such as "+5%". Matplotlib passes `position`; it is unused."""
    return f"{100 * value:+.4g}%" if round(value, 9) else "0"


def lift_colour(low: float, high: float) -> str:
    """Return the colour of a lift with this range: green for a clear gain, red for a clear loss, and otherwise blue."""
    neutral, loss, gain = COLOURS[:3]
    if low > 0:
        return gain
    return loss if high < 0 else neutral


def line_styles() -> Iterator[dict[str, Any]]:
    """Return an endless cycle of `color` and `linestyle` keywords for `plot`: each colour solid, then each dashed."""
    return cycle([{"color": colour, "linestyle": dashes} for dashes in ("-", "--", "-.") for colour in COLOURS])


def capital(text: str) -> str:
    """Return `text` with its first character in upper case and the rest unchanged."""
    return text[0].upper() + text[1:]


def finished(axes: Axes) -> Figure:
    """Add a legend below the axes if anything on them has a label, and return their figure."""
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="upper left", bbox_to_anchor=(-0.1, -0.2))
    return cast(Figure, axes.figure)


def to_svg(axes: Axes) -> str:
    """Return the figure of `axes`, with its legend, as SVG text that has no date or other metadata."""
    text = io.StringIO()
    metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])  # Matplotlib omits a field that is None.
    figure = finished(axes)
    # The figure is cropped to its contents. `bbox_inches="tight"` would do the same, but renders the figure twice.
    FigureCanvasSVG(figure)
    figure.set_dpi(_SVG_DPI)
    extent = figure.get_tightbbox().padded(matplotlib.rcParams["savefig.pad_inches"])
    figure.savefig(text, format="svg", bbox_inches=extent, metadata=metadata)
    return text.getvalue()


def save(figure: Figure, path: str | Path) -> None:
    """Write the figure to `path` in the format that its extension names. An unknown extension raises `InputError`."""
    extension = Path(path).suffix[1:].lower()
    if extension not in figure.canvas.get_supported_filetypes():
        raise InputError(f"{path}: a figure's name ends in its format, such as .pdf, .svg or .png")
    with styled():
        figure.savefig(path, bbox_inches="tight", dpi=200)
