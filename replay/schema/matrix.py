"""Reads a user-by-item matrix, which has a row for each user and a column for each item."""

import numpy as np

from tlbandit.names import MATRIX_USERS, plain

from ..io.cells import as_numbers
from ..io.columns import is_usual
from ..io.table import Ids, Table
from .dataset import INTERACTIONS, Raw, describe_use

_MIN_ITEMS_PER_OTHER_COLUMN = 3  # Beside several items, a matrix may have a column of something else, such as notes.


def item_columns(table: Table) -> list[str]:
    """Return the keys of the item columns if the table is a user-by-item matrix, and otherwise an empty list.

    Such a matrix has a row for each user and a column for each item. Its cells are yes-or-no flags or ratings.
    """
    user_key = _user_column(table)
    keys = [key for key in table.others if key != user_key]
    if len(keys) < 2 or not len(table) or any(is_usual(table.headers[key]) for key in keys):
        return []
    if all(plain(table.headers[key]) in ("0", "1") for key in keys):  # The file has no header, so these are cells.
        return []
    empty = {key: table.values(key).rows_with([""]) for key in keys}
    flag_keys = [key for key in keys if (empty[key] | (table.as_flags(key) >= 0)).all()]
    numeric_keys = [
        key for key in keys if key in flag_keys or (empty[key] | np.isfinite(as_numbers(table.columns[key]))).all()
    ]
    # Users rate only some items, so numbers are taken for ratings only if most of their columns have empty cells.
    columns_with_gaps = sum(empty[key].any() for key in numeric_keys)
    holds_ratings = columns_with_gaps > max(len(numeric_keys) / 2, 2)
    item_keys = numeric_keys if holds_ratings else flag_keys
    other_keys = [key for key in keys if key not in item_keys]
    # A column of mostly flags is an item with a few bad cells, which must not be dropped silently.
    if any(np.mean(table.as_flags(key) >= 0) > 0.5 for key in other_keys):
        return []
    return item_keys if _MIN_ITEMS_PER_OTHER_COLUMN * len(other_keys) <= len(item_keys) else []


def _user_column(table: Table) -> str | None:
    """Return the key of the column that names a matrix's users, or None if it has none."""
    return table.find(MATRIX_USERS)


def read_matrix(name: str, table: Table, keys: list[str]) -> Raw:
    """Return a user-by-item matrix as a data set of interactions called `name`. `keys` are the item columns.

    A cell is an interaction if it holds a yes or a positive number, and that number is also its rating. An empty cell,
    a 0 or a no is not. A user or an item without any interaction is kept, as one row whose click and rating are 0.
    """
    user_key = _user_column(table)
    users = table.ids(user_key) if user_key else Ids.of(np.arange(1, len(table) + 1))
    items = Ids.of(np.array([table.headers[key] for key in keys]))
    rows_by_item = []
    ratings_by_item = []
    for key in keys:
        flags = table.as_flags(key)
        numbers = np.where(flags >= 0, flags, as_numbers(table.columns[key]))
        chosen = np.flatnonzero(numbers > 0)
        rows_by_item.append(chosen)
        ratings_by_item.append(numbers[chosen])
    row = np.concatenate(rows_by_item)
    column = np.repeat(np.arange(len(keys)), list(map(len, rows_by_item)))

    # Each idle user is paired with an arbitrary item, and each unchosen item with the first user.
    idle_rows = np.setdiff1d(np.arange(len(table)), row)
    unchosen_columns = np.setdiff1d(np.arange(len(keys)), column)
    row = np.concatenate([row, idle_rows, np.zeros_like(unchosen_columns)])
    column = np.concatenate([column, idle_rows % len(keys), unchosen_columns])
    rating = np.concatenate([*ratings_by_item, np.zeros(len(idle_rows) + len(unchosen_columns))]).astype(float)

    raw = Raw(
        name,
        INTERACTIONS,
        Ids(items.codes[column], items.names),
        Ids(users.codes[row], users.names),
        {},
        lists_items=True,
    )
    raw.values |= {"rating": rating, "click": (rating > 0).astype(np.float32)}
    taken = {"user": table.headers[user_key]} if user_key else {}
    raw.notes.append(describe_use(name, table, taken, keys, "a row for each user, and the items"))
    return raw
