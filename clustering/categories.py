"""Clusters that the item file already names."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Iterable

import pandas as pd

from tlbandit.errors import InputError

from .clusters import Clusters, column_text

UNCATEGORISED = "(none)"
# A mark parts categories if at least this share of the parts occur in other cells too. The first that does is taken.
_LEAST_RECURRING_SHARE = {";": 0.0, ",": 0.0, "/": 0.6, " ": 0.9}
_LIST = re.compile(r"[\[{](.*)[\]}]", re.DOTALL)
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*["]""")
_NAMED = re.compile(rf"""['"]name['"]: *({_QUOTED.pattern})""")  # as in [{'id': 18, 'name': 'Drama'}]


def category_splitter(cells: Iterable[str]) -> Callable[[str], list[str]]:
    """Return a function that takes a cell of this column apart, be it `a|b`, `['a', 'b']`, `a, b`, `a/b` or `a b`."""
    separator = _separator({cell for cell in cells if not _LIST.fullmatch(cell)})

    def split(cell: str) -> list[str]:
        parts = cell.split("|" if "|" in cell else separator)
        if listed := _LIST.fullmatch(cell):
            quoted = _NAMED.findall(listed[1]) or _QUOTED.findall(listed[1])
            parts = [_unquoted(part) for part in quoted] if listed[1].lstrip()[:1] in "'\"{[" else listed[1].split(",")
        return list(dict.fromkeys(filter(None, (part.strip(' "') for part in parts))))

    return split


def _separator(cells: set[str]) -> str:
    """Return the mark between the categories of a column with these distinct cells, or a bar if nothing shows one.

    A mark may also be part of a name, as in "Film, Silent" or "Science Fiction". It parts categories only if enough of
    the parts also occur in other company. Words recur in any names, so a space also needs more combinations than words,
    of different lengths and some of three words.
    """
    if any("|" in cell for cell in cells):
        return "|"
    for mark, least_share in _LEAST_RECURRING_SHARE.items():
        parts = [{part.strip() for part in cell.split(mark)} - {""} for cell in cells]
        company = Counter(part for cell_parts in parts for part in cell_parts)
        recurs = [company[part] > 1 for cell_parts in parts if len(cell_parts) > 1 for part in cell_parts]
        lengths = set(map(len, filter(None, parts)))
        combines_freely = len(cells) > len(company) and len(lengths) > 1 and max(lengths) > 2
        if any(recurs) and sum(recurs) >= least_share * len(recurs) and (mark != " " or combines_freely):
            return mark
    return "|"


def _unquoted(literal: str) -> str:
    try:
        return ast.literal_eval(literal.replace(r"\/", "/"))
    except (ValueError, SyntaxError):
        return literal[1:-1]


def categories_of(items: pd.DataFrame) -> list[list[str]]:
    """Each item's, in lower case."""
    cells = [cell.lower() for cell in column_text(items, "category")]
    return list(map(category_splitter(cells), cells))


def by_category(items: pd.DataFrame) -> Clusters:
    """The first of each item's categories."""
    split = category_splitter(column_text(items, "category"))
    return _by_value(items, "category", lambda cell: next(iter(split(cell)), ""))


def by_column(items: pd.DataFrame, name: str) -> Clusters:
    matches = [column for column in items if str(column).casefold() == name.casefold()]
    if not matches:
        raise InputError(f"column:{name}: the items have no such column; they have {', '.join(map(str, items))}")
    return _by_value(items, name if name in matches else matches[0], str)


def _by_value(items: pd.DataFrame, column: str, name_of: Callable[[str], str]) -> Clusters:
    """Spellings that differ only in case are one cluster."""
    spellings: dict[str, str] = {}

    def assign(items: pd.DataFrame) -> list[str]:
        values = map(name_of, column_text(items, column))
        return [spellings.setdefault(value.casefold(), value or UNCATEGORISED) for value in values]

    clusters = Clusters.named(assign(items), assign)
    if clusters.names == [UNCATEGORISED]:
        raise InputError(f"no item has a {column}; give an item file with values in a {column!r} column")
    return clusters
