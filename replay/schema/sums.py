"""Reads tables that do not have a row for each event: aggregated counts, and user-by-item matrices."""

import re

import numpy as np

from tlbandit.errors import InputError, counted

from ..io.cells import as_numbers
from ..io.columns import USUAL_NAMES, is_usual, plain
from ..io.table import Ids, Table
from .dataset import INTERACTIONS, Raw, describe_use

MOST_SPREAD_OUT = 20_000_000  # An aggregated log is expanded to at most this many rows.
_TOTAL_LABEL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|all)\b.*|-*", re.IGNORECASE)
_MIN_ITEMS_PER_OTHER_COLUMN = 3  # Beside several items, a matrix may have a column of something else, such as notes.


def split_sums(table: Table, is_reward: bool) -> tuple[Table, np.ndarray, np.ndarray | None, list[str]]:
    """Split each aggregated row of impressions and clicks into a clicked row and an unclicked row.

    With `is_reward`, the click column may hold fractions. A fractional sum tells only the mean reward, so it becomes
    one row with that mean. Rows with no impressions are dropped, as is a row that holds the total of the others.

    Returns:
        The new rows; the reward per impression of each; the number of impressions in each, or None if all are 1; and
        notes for the user.
    """
    shown = table.counts("impressions")
    if is_reward:
        earned = table.numbers("click")
    elif shown.max() <= 1:
        earned = table.flags("click")
    else:
        earned = table.counts("click")
    table.require(
        "click",
        (earned >= 0) & (earned <= shown),
        f"is more than the row's {table.headers['impressions']!r}, or below 0",
    )
    notes = []
    is_total = _is_total_row(table, shown)
    if is_total.any():
        notes.append(f"Left out as the total of the others: {table.place(int(is_total.argmax()))}.")

    is_whole = earned == np.round(earned)
    clicked_counts = np.where(is_whole, earned, shown)
    clicked_rewards = np.where(is_whole, 1.0, earned / np.maximum(shown, 1))
    unclicked_counts = np.where(is_whole, shown - earned, 0)
    counts = np.concatenate([clicked_counts, unclicked_counts])
    rewards = np.concatenate([clicked_rewards, np.zeros(len(table))])

    kept = np.flatnonzero((counts > 0) & ~np.tile(is_total, 2))
    if not len(kept):
        raise InputError(f"{table.source} has no impressions")
    kept = kept[np.argsort(kept % len(table), kind="stable")]  # This restores the order of the file's rows.
    counts = counts[kept].astype(np.int64)
    rows = table.take(kept % len(table))
    return rows, rewards[kept].astype(np.float32), counts if counts.max() > 1 else None, notes


def _is_total_row(table: Table, shown: np.ndarray) -> np.ndarray:
    """Return a mask of the rows whose item reads like "Total" and whose impressions equal the sum of the others'."""
    items = table.values("item")
    is_labelled = items.rows_with(filter(_TOTAL_LABEL.fullmatch, items.names))
    return is_labelled & (shown == shown[~is_labelled].sum())


def spread_out(table: Table, clicks: np.ndarray, counts: np.ndarray) -> tuple[Table, np.ndarray]:
    """Return the table and its `clicks` with each row repeated `counts` times, so that each impression has a row.

    Methods that tell visitors apart need this form.

    Raises:
        InputError: If that would make more than `MOST_SPREAD_OUT` rows.
    """
    if counts.sum() > MOST_SPREAD_OUT:
        raise InputError(
            f"{table.source} sums up {counted(counts.sum(), 'impression')}; with --segments the limit is "
            f"{MOST_SPREAD_OUT:,}"
        )
    rows = np.repeat(np.arange(len(counts)), counts)
    return table.take(rows), clicks[rows]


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
        key for key in keys if key in flag_keys or (empty[key] | np.isfinite(as_numbers(table.columns[key])[0])).all()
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
    return table.find([*USUAL_NAMES["user"], "id", "name"])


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
        numbers = np.where(flags >= 0, flags, as_numbers(table.columns[key])[0])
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
