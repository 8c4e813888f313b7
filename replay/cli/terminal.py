"""Printing to the terminal. Text from users' data is never interpreted as markup or as terminal escape codes."""

import re
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

import pandas as pd
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from tlbandit.errors import counted

from ..experiment import runner
from ..report.tables import column_roles
from ..schema.schema import Schema

_REDIRECTED_WIDTH = 200  # Tables may be this many characters wide when the output goes to a file or a pipe.


def _console() -> Console:
    """Return a console for standard output that prints text literally, and replaces characters it cannot encode."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")
    width = None if sys.stdout.isatty() else _REDIRECTED_WIDTH
    return Console(markup=False, highlight=False, emoji=False, width=width)


def _printable(text: object) -> str:
    """Return `str(text)` with each control character, such as an escape or a newline, replaced by a space."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(text))


def say(lines: Iterable[str], style: str = "") -> None:
    """Print each line to standard output without its control characters, in a Rich `style` such as "bold"."""
    console = _console()
    for line in lines:
        console.print(_printable(line), style=style, soft_wrap=not console.is_terminal)


def say_list(title: str, sentences: Iterable[str]) -> None:
    """Print a title, a bullet for each sentence that is not empty, and a blank line; or nothing if all are empty."""
    bullets = [f"- {sentence}" for sentence in sentences if sentence]
    if bullets:
        say([title, *bullets, ""])


def show(frame: pd.DataFrame, numeric: Collection[str], most: int = 40) -> None:
    """Print the first `most` rows of `frame` as a table, followed by a count of any rows that were left out.

    The columns named in `numeric` are aligned to the right.
    """
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in frame.columns:
        table.add_column(name, justify="right" if name in numeric else "left", overflow="fold")
    for row in frame.head(most).itertuples(index=False):
        table.add_row(*map(_printable, row))
    _console().print(table)
    if len(frame) > most:
        say([f"... and {counted(len(frame) - most, 'more row')}.", ""])


def show_schema(schema: Schema) -> None:
    """Print what each column of the data was taken for, unless the data came without columns of its own."""
    if schema.columns:
        say(["How the columns were read:"])
        show(column_roles(schema), numeric=())


@contextmanager
def progress_bar() -> Iterator[runner.Progress]:
    """Show a progress bar on standard error, and yield a callback `(stage, done, total)` that updates it.

    The bar appears only on a terminal, and is erased when the context ends.
    """
    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=None)
        yield lambda stage, done, total: bar.update(task, description=stage, completed=done, total=total or 1)
