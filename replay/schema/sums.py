"""Tables that do not have a row for each event: summed counts, and a column for each item."""

import re

import numpy as np

from tlbandit.errors import InputError, counted

from ..io.cells import as_numbers
from ..io.columns import USUAL_NAMES, is_usual, plain
from ..io.table import Ids, Table
from .dataset import INTERACTIONS, Raw, describe_use

MOST_SPREAD_OUT = 20_000_000
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|all)\b.*|-*", re.IGNORECASE)


def split_sums(table: Table, is_reward: bool) -> tuple[Table, np.ndarray, np.ndarray | None, list[str]]:
    """Rows of impressions that are alike: each one's click and count, and notes. Counts are None if they are all 1."""
    shown, notes = table.counts("impressions"), []
    earned = (
        table.numbers("click") if is_reward else table.flags("click") if shown.max() <= 1 else table.counts("click")
    )
    table.require(
        "click",
        (earned >= 0) & (earned <= shown),
        f"is more than the row's {table.headers['impressions']!r}, or below 0",
    )
    items = table.values("item")
    is_total = items.rows_with(filter(_TOTAL.fullmatch, items.names))
    is_total &= shown == shown[~is_total].sum()
    if is_total.any():
        notes.append(f"Left out as the total of the others: {table.place(int(is_total.argmax()))}.")
    whole = earned == np.round(earned)
    # A sum of fractions says only what their mean was.
    parts = [
        (np.where(whole, earned, shown), np.where(whole, 1.0, earned / np.maximum(shown, 1))),
        (whole * (shown - earned), 0 * earned),
    ]
    counts, clicks = (np.concatenate(column) for column in zip(*parts, strict=True))
    kept = np.flatnonzero((counts > 0) & ~np.tile(is_total, 2))
    if not len(kept):
        raise InputError(f"{table.source} has no impressions")
    kept = kept[np.argsort(kept % len(table), kind="stable")]
    counts = counts[kept].astype(np.int64)
    return table.take(kept % len(table)), clicks[kept].astype(np.float32), counts if counts.max() > 1 else None, notes


def spread_out(table: Table, clicks: np.ndarray, counts: np.ndarray) -> tuple[Table, np.ndarray]:
    """A row for each impression, for methods that tell visitors apart."""
    if counts.sum() > MOST_SPREAD_OUT:
        raise InputError(
            f"{table.source} sums up {counted(counts.sum(), 'impression')}; with --segments the limit is "
            f"{MOST_SPREAD_OUT:,}"
        )
    rows = np.repeat(np.arange(len(counts)), counts)
    return table.take(rows), clicks[rows]


def item_columns(table: Table) -> list[str]:
    """If the table has a row for each user and a column for each item, those columns."""
    keys = [key for key in table.others if key != _user_column(table)]
    if len(keys) < 2 or not len(table) or any(is_usual(table.headers[key]) for key in keys):
        return []
    if all(plain(table.headers[key]) in ("0", "1") for key in keys):  # it has no header
        return []
    empty = {key: table.values(key).rows_with([""]) for key in keys}
    flags = [key for key in keys if (empty[key] | (table.as_flags(key) >= 0)).all()]
    numbers = [
        key for key in keys if key in flags or (empty[key] | np.isfinite(as_numbers(table.columns[key])[0])).all()
    ]
    # Ratings leave gaps. Beside several items there may be a column of something else, such as notes.
    found = numbers if sum(empty[key].any() for key in numbers) > max(len(numbers) / 2, 2) else flags
    rest = [key for key in keys if key not in found]
    # A few bad cells must not hide an item.
    if any(np.mean(table.as_flags(key) >= 0) > 0.5 for key in rest):
        return []
    return found if 3 * len(rest) <= len(found) else []


def _user_column(table: Table) -> str | None:
    return table.find([*USUAL_NAMES["user"], "id", "name"])


def read_matrix(name: str, table: Table, keys: list[str]) -> Raw:
    """A cell is a choice unless it is empty, 0 or no. Other numbers are ratings too."""
    user_key = _user_column(table)
    users = table.ids(user_key) if user_key else Ids.of(np.arange(1, len(table) + 1))
    rows, ratings = [], []
    for key in keys:
        flags = table.as_flags(key)
        numbers = np.where(flags >= 0, flags, as_numbers(table.columns[key])[0])
        rows.append(np.flatnonzero(numbers > 0))
        ratings.append(numbers[rows[-1]])
    item = np.repeat(np.arange(len(keys)), list(map(len, rows)))
    # Users and items without any choice are still there, as rows that are no click.
    row, unchosen = np.concatenate(rows), np.setdiff1d(np.arange(len(keys)), item)
    idle = np.setdiff1d(np.arange(len(table)), row)
    row, item = np.concatenate([row, idle, 0 * unchosen]), np.concatenate([item, idle % len(keys), unchosen])
    rating = np.concatenate([*ratings, np.zeros(len(idle) + len(unchosen))]).astype(float)
    items = Ids.of(np.array([table.headers[key] for key in keys]))
    raw = Raw(
        name,
        INTERACTIONS,
        Ids(items.codes[item], items.names),
        Ids(users.codes[row], users.names),
        {},
        lists_items=True,
    )
    raw.values |= {"rating": rating, "click": (rating > 0).astype(np.float32)}
    taken = {"user": table.headers[user_key]} if user_key else {}
    raw.notes.append(describe_use(name, table, taken, keys, "a row for each user, and the items"))
    return raw
