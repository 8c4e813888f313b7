"""Reads clusters from a column of the item file, and splits cells that list several categories."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Iterable

import pandas as pd

from tlbandit.errors import InputError

from .clusters import Clusters, column_text

UNCATEGORISED = "(none)"  # This is the name of the cluster of the items that have no value.
# A character is the separator if at least this share of the parts occur in other cells too. They are tried in order.
_MIN_RECURRING_SHARE = {";": 0.0, ",": 0.0, "/": 0.6, " ": 0.9}
_LIST = re.compile(r"[\[{](.*)[\]}]", re.DOTALL)  # This matches text in square brackets or braces.
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*["]""")  # This matches a string in either kind of quotes.
_NAMED = re.compile(rf"""['"]name['"]: *({_QUOTED.pattern})""")  # This finds 'Drama' in [{'id': 18, 'name': 'Drama'}].


def category_splitter(cells: Iterable[str]) -> Callable[[str], list[str]]:
    """Return a function that splits one cell into its distinct categories. `cells` are all those of the column.

    A cell may be written as `a|b`, `['a', 'b']`, `a, b`, `a/b` or `a b`. The separator is inferred from the `cells`.
    """
    separator = _separator({cell for cell in cells if not _LIST.fullmatch(cell)})

    def split(cell: str) -> list[str]:
        if bracketed := _LIST.fullmatch(cell):
            parts = _list_entries(bracketed[1])
        else:
            parts = cell.split("|" if "|" in cell else separator)
        names = (part.strip(' "') for part in parts)
        return list(dict.fromkeys(name for name in names if name))

    return split


def _list_entries(contents: str) -> list[str]:
    """Return the entries in the `contents` of a list's brackets: quoted strings, records' names, or bare words."""
    first_character = contents.lstrip()[:1]
    if first_character not in "'\"{[":
        return contents.split(",")
    literals = _NAMED.findall(contents) or _QUOTED.findall(contents)
    return [_unquoted(literal) for literal in literals]


def _separator(cells: set[str]) -> str:
    """Return the character that separates the categories in these distinct cells of a column, or "|" if none does.

    A character may also be part of a name, as in "Film, Silent" or "Science Fiction". It counts as the separator only
    if enough of the parts also occur in other cells. Single words recur in any names, so a space must pass a further
    test: there are more distinct cells than words, the cells differ in length, and some have three words or more.
    """
    if any("|" in cell for cell in cells):
        return "|"
    for separator, min_share in _MIN_RECURRING_SHARE.items():
        parts_by_cell = [{part.strip() for part in cell.split(separator)} - {""} for cell in cells]
        cells_with_part = Counter(part for parts in parts_by_cell for part in parts)
        recurs = [cells_with_part[part] > 1 for parts in parts_by_cell if len(parts) > 1 for part in parts]
        if not any(recurs) or sum(recurs) < min_share * len(recurs):
            continue
        lengths = {len(parts) for parts in parts_by_cell if parts}
        combines_freely = len(cells) > len(cells_with_part) and len(lengths) > 1 and max(lengths) > 2
        if separator != " " or combines_freely:
            return separator
    return "|"


def _unquoted(literal: str) -> str:
    """Return the text of a Python or JSON string `literal`. If it is malformed, only its quotes are removed."""
    try:
        return ast.literal_eval(literal.replace(r"\/", "/"))
    except (ValueError, SyntaxError):
        return literal[1:-1]


def categories_of(items: pd.DataFrame) -> list[list[str]]:
    """Return the list of each item's categories, in lower case, from the `category` column."""
    cells = [cell.lower() for cell in column_text(items, "category")]
    split = category_splitter(cells)
    return [split(cell) for cell in cells]


def by_category(items: pd.DataFrame) -> Clusters:
    """Return clusters that group the items by their first listed category. Items without one form one cluster."""
    split = category_splitter(column_text(items, "category"))

    def first_category(cell: str) -> str:
        categories = split(cell)
        return categories[0] if categories else ""

    return _by_value(items, "category", first_category)


def by_column(items: pd.DataFrame, name: str) -> Clusters:
    """Return a cluster for each distinct value of the column called `name`, which may be written in any case."""
    matches = [column for column in items if str(column).casefold() == name.casefold()]
    if not matches:
        raise InputError(f"column:{name}: the items have no such column; they have {', '.join(map(str, items))}")
    column = name if name in matches else matches[0]
    return _by_value(items, column, str)


def _by_value(items: pd.DataFrame, column: str, name_of: Callable[[str], str]) -> Clusters:
    """Return clusters in which each item's cluster is named by `name_of(its cell in the column)`.

    Names that differ only in case are one cluster, under the spelling that came first.
    """
    spellings: dict[str, str] = {}

    def assign(new_items: pd.DataFrame) -> list[str]:
        names = [name_of(cell) for cell in column_text(new_items, column)]
        return [spellings.setdefault(name.casefold(), name or UNCATEGORISED) for name in names]

    clusters = Clusters.named(assign(items), assign)
    if clusters.names == [UNCATEGORISED]:
        raise InputError(f"no item has a {column}; give an item file with values in a {column!r} column")
    return clusters
