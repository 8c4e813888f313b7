"""Fills the HTML templates. A page is self-contained: it has its figures embedded, and no scripts."""

import base64
import html
import re
from typing import Any

import jinja2

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("replay.report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def _with_code(text: str) -> str:
    """Return `text` as HTML, escaped, with each span between backticks set as code."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(text, quote=False))


_TEMPLATES.filters["with_code"] = _with_code


def fill(template: str, figures: dict[str, str], **values: Any) -> str:
    """Return the HTML of the Jinja `template`, a file in this package, rendered with `values`.

    `figures` maps names to SVG text. The template gets it as `figures`, with each SVG turned into a data URL.
    """
    images = {
        name: f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}" for name, svg in figures.items()
    }
    return _TEMPLATES.get_template(template).render(figures=images, **values)
