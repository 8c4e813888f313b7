"""Finds the columns of a table of events that describe the item, such as its title or its category."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from tlbandit.arrays import chunks
from tlbandit.names import USUAL_NAMES, plain

from ..io.table import Ids, Table
from .schema import Role

DETAILS = ("title", "category", "text", "tags")  # An item file has these roles for columns that describe the item.

_MIN_DETAIL_AGREEMENT = 0.9  # A column describes the item if this share of an item's repeated rows agree on it.
_MIN_REPEATED_ROWS = 5  # It takes this many repeated rows to show that a column is constant for a user or an item.


def item_details(table: Table, item_columns: Collection[str], renamed: Mapping[str, str]) -> dict[str, str]:
    """Return the columns of an event table that describe the item, as `{name in an item file: key in this table}`.

    The columns looked for are `DETAILS`, under the names in `renamed` or their usual ones, and `item_columns`. A column
    counts only if its value is nearly constant for each item.
    """
    spellings = {role: [plain(renamed[role])] if role in renamed else USUAL_NAMES[role] for role in DETAILS}
    spellings |= {name: [plain(name)] for name in item_columns}
    table = replace(table, settled={key: role for key, role in table.settled.items() if role != Role.ITEM})
    details = {}
    for name, names in spellings.items():
        keys = (
            key
            for spelling in names
            for key in table.others
            if spelling in (table.name(key), plain(table.headers[key]))
        )
        if key := next((key for key in keys if _describes_the_item(table, key)), None):
            details[name] = key
    return details


def details_by_item(table: Table, detail_keys: Mapping[str, str], items: Ids) -> pd.DataFrame | None:
    """Return a table with a row for each item, built from the event table's item columns, or None if it has none.

    `detail_keys` maps each column of the result, such as "category", to its key in `table`. `items` holds each row's
    item. An item gets its commonest non-empty value, or "" if it has none.
    """
    if not detail_keys:
        return None
    columns = {"item": pd.Series(items.names, dtype="str")}
    for name, key in detail_keys.items():
        values = table.values(key)
        commonest_codes = commonest(values, items, ~values.rows_with([""]))
        names = np.append(values.names, "")  # An item without a value has the code -1, which selects this "".
        columns[name] = pd.Series(names[commonest_codes], dtype="str")
    return pd.DataFrame(columns)


def commonest(values: Ids, owners: Ids, rows: np.ndarray) -> np.ndarray:
    """Return the code of the most frequent of `values` for each distinct ID in `owners`, shape (distinct owners,).

    `values` and `owners` are two columns of one table, such as the category and the item. Only the rows in the mask
    `rows` are counted, and an owner with none of them gets -1. A tie goes to the highest code.
    """
    counts_by_part = []
    for part in chunks(len(rows)):
        pairs = owners.codes[part].astype(np.int64) * len(values.names) + values.codes[part]
        counts_by_part.append(pd.Series(pairs[rows[part]]).value_counts(sort=False))
    rarest_first = pd.concat(counts_by_part).groupby(level=0).sum().sort_values(kind="stable").index
    owner, value = np.divmod(rarest_first, len(values.names))
    modes = np.full(len(owners.names), -1)
    modes[owner] = value  # The most frequent value is written last, so it stays.
    return modes


def _describes_the_item(table: Table, key: str) -> bool:
    """Return whether a column has values, and they are nearly constant for each item. Empty cells are ignored."""
    values = table.values(key)
    is_filled = ~values.rows_with([""])
    disagreeing, repeated = _count_disagreements(values, table.values("item"), is_filled)
    return bool(is_filled.any() and disagreeing <= (1 - _MIN_DETAIL_AGREEMENT) * repeated)


def is_constant_for_each(table: Table, key: str, role: str) -> bool:
    """Return whether a column has a single value for each user or each item, as `role` says. Empty is a value too.

    The result is False if the table lacks that role, or if too few IDs repeat to tell.
    """
    if role not in table:
        return False
    disagreeing, repeated = _count_disagreements(table.values(key), table.values(role), np.ones(len(table), bool))
    return repeated >= _MIN_REPEATED_ROWS and disagreeing == 0


def _count_disagreements(values: Ids, owners: Ids, rows: np.ndarray) -> tuple[int, int]:
    """Return how many of the masked `rows` differ from their owner's commonest value, and how many repeat an owner.

    The second number counts each owner's rows beyond its first, which are the only ones that could disagree.
    """
    modes = commonest(values, owners, rows)
    disagreeing = np.count_nonzero((modes[owners.codes] != values.codes) & rows)
    repeated = np.count_nonzero(rows) - np.count_nonzero(modes >= 0)
    return int(disagreeing), int(repeated)
