"""Finds the row of a text file or a sheet that holds the columns' names, below any title."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from tlbandit.errors import InputError
from tlbandit.numbers import parse_number

from .columns import Wanted, is_usual

SEVERAL_IMPRESSIONS = re.compile(r"\S+-[01]( \S+-[01])+")  # It matches items with their clicks, as in "N1-0 N2-1".
ONE_ROW_EACH = "holds several items; each impression needs its own row, with its item and its click"


def count_filled(cells: Sequence[str]) -> int:
    """Return how many of the cells are not empty."""
    return sum(map(bool, cells))


def count_usual(cells: Sequence[str]) -> int:
    """Return how many of the cells are recognised column names, such as "user_id" or "clicks"."""
    return sum(map(is_usual, cells))


def places(count: int) -> list[str]:
    """Return the names "column 1", "column 2" and so on, for a table of `count` columns that has no header."""
    return [f"column {number + 1}" for number in range(count)]


def choose_header(rows: Sequence[list[str]], wanted: Wanted, source: str) -> tuple[int, bool] | None:
    """Return the index of the row at which a table starts, below any title, and whether that row is a header.

    `rows` are the first rows of the file `source`. Return None if they are all empty. Raise MissingColumn if no row
    names the required columns and the user has not given their positions.
    """
    if not any(map(count_filled, rows)):
        return None
    widest = max(map(count_filled, rows))
    min_filled = max(widest - 1, min(widest, 2))
    first = next(number for number, cells in enumerate(rows) if count_filled(cells) >= min_filled)
    by_name = replace(wanted, renamed=wanted.named)
    # A row with numbers is data, even if one of its cells is spelt like a column's name, once a header has come.
    headers = [number for number in range(first, len(rows)) if _is_header(rows[number], by_name)]
    if not wanted.required:
        return (headers or [first])[0], True
    named = [
        number
        for number, cells in enumerate(rows)
        if not by_name.missing(cells) and not (headers and number > headers[0] and _has_number(cells))
    ]
    if named:
        # A title such as "Item:, all" may come before the header, so a row with several usual names is preferred.
        return max(named, key=lambda number: (count_usual(rows[number]) > 1, number == named[0])), True
    if wanted.positions:
        return first, _looks_like_names(rows[first], rows[first + 1 :])
    for cell in rows[-1]:
        if SEVERAL_IMPRESSIONS.fullmatch(cell):
            raise InputError(f"{source}: {cell[:60]!r} {ONE_ROW_EACH}")
    candidates = [rows[number] for number in headers] or rows
    closest = min(
        candidates, key=lambda cells: (len(wanted.missing(cells)), -count_usual(cells), cells is not rows[first])
    )
    raise wanted.not_found(closest, source, wanted.missing(closest)[0])


def _has_number(cells: Sequence[str]) -> bool:
    """Return whether any of the cells is a number."""
    return not all(math.isnan(parse_number(cell)) for cell in cells)


def _is_header(cells: list[str], wanted: Wanted) -> bool:
    """Return whether a row names the column of a wanted role, and holds no number."""
    return bool(wanted.locate(cells)) and not _has_number(cells)


def _looks_like_names(first: list[str], rest: Sequence[list[str]]) -> bool:
    """Return whether the row `first` looks like a header for the rows `rest`.

    It does if one of its cells is a usual column name that does not recur below, or has no digit although every cell
    below has one.
    """
    has_digit = re.compile(r"\d").search
    later = [cells for cells in rest if len(cells) == len(first)]
    for position, name in enumerate(first):
        below = [cells[position] for cells in later]
        if is_usual(name) and name not in below:
            return True
        if name and below and not has_digit(name) and all(map(has_digit, below)):
            return True
    return False
