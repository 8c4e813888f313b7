"""Finds a log's page IDs, its position column under an unusual name, and impressions that were exported twice."""

import numpy as np
import pandas as pd

from tlbandit.errors import counted
from tlbandit.names import PAGES, POSITION

from ..io.cells import as_numbers
from ..io.table import Table

_SAMPLE_ROWS = 200_000  # A possible position column is checked on this many rows.
_MAX_PAGE_LENGTH = 100
_SCREENING_ROWS = 20 * _MAX_PAGE_LENGTH  # A quicker check on this many rows comes first.
_MIN_NUMBERED_SHARE = 0.9  # A position column must number more than this share of the pages without gap or repeat.
_MIN_MEAN_PAGE_LENGTH = 1.5
_MIN_AGREEING_SHARE = 0.8  # Repeats are copies if this share of the clicked ones have the click on every row.


def page_column(table: Table) -> str | None:
    """Return the key of the column that identifies each row's page or request, or None if there is none."""
    return "request" if "request" in table else table.find(PAGES)


def with_position(table: Table) -> Table:
    """Return the table with the position role given to a column that numbers the rows of each page, whatever its name.

    A page is the rows that share a page ID, or a time and any user. For a column that is named like a position, a page
    may also be a run of rows that starts at its lowest number. The table is unchanged if it already has a position, or
    if no column fits.
    """
    if "position" in table:
        return table
    candidates = [key for key in table.others if _could_number_a_page(table, key)]
    if not candidates:
        return table
    sample = table.first_rows(_SAMPLE_ROWS)
    groupings = _page_groupings(sample)
    for key in candidates:
        numbers = as_numbers(sample.columns[key])
        position = numbers - np.nanmin(numbers)
        if POSITION.fullmatch(table.name(key)):
            runs = [np.cumsum(position == 0)]
            tried = [*groupings, runs]
        elif pd.Series(position).groupby(sample.values("item").codes).nunique().max() == 1:
            continue  # Each item always has the same number, so the column numbers the items.
        else:
            tried = groupings
        if any(_numbers_each_page(position, grouping) for grouping in tried):
            return table.with_role("position", key)
    return table


def _page_groupings(table: Table) -> list[list[np.ndarray]]:
    """Return the possible ways to group the rows into pages, each as a list of code arrays of shape (rows,)."""
    groupings = []
    if page_key := page_column(table):
        groupings.append([table.values(page_key).codes])
    if "time" in table:
        groupings.append([table.values(role).codes for role in ("user", "time") if role in table])
    return groupings


def _numbers_each_page(position: np.ndarray, grouping: list[np.ndarray]) -> bool:
    """Return whether `position` counts 0, 1, 2, ... within nearly every group, and groups tend to have several rows."""
    pages = pd.Series(position).groupby(grouping).agg(["size", "nunique", "max"])
    is_numbered = (pages["size"] == pages["nunique"]) & (pages["size"] == pages["max"] + 1)
    return bool(is_numbered.mean() > _MIN_NUMBERED_SHARE and pages["size"].mean() > _MIN_MEAN_PAGE_LENGTH)


def _could_number_a_page(table: Table, key: str) -> bool:
    """Return whether the distinct values in a column's first rows are a short run of integers from 0 or 1."""
    numbers = np.unique(as_numbers(table.head(key, _SCREENING_ROWS)))
    return 1 < len(numbers) <= _MAX_PAGE_LENGTH and numbers[0] in (0, 1) and bool(np.all(np.diff(numbers) == 1))


def without_repeats(table: Table, clicks: np.ndarray) -> tuple[Table, np.ndarray, list[str]]:
    """Return the table and its `clicks` without duplicated impressions, and a note on how many were left out.

    Exports that overlap hold some impressions twice, with the same page ID, item, position, time and user. The first
    copy is kept, with the largest of the copies' clicks, because the click may have arrived between the exports.
    Nothing is left out unless the repeated rows mostly agree on their clicks.
    """
    page_key = page_column(table)
    if not page_key:
        return table, clicks, []
    page_ids = table.values(page_key)
    roles = [role for role in ("item", "position", "time", "user") if role in table]
    if len(page_ids.names) >= len(table) or not roles:
        return table, clicks, []
    # A row without a page ID gets a negative code that no other row has.
    page = np.where(page_ids.rows_with([""]), -1 - np.arange(len(table)), page_ids.codes)
    rows = pd.DataFrame({"id": page, **{role: table.values(role).codes for role in roles}})
    impression = rows.groupby(list(rows), sort=False).ngroup().to_numpy()
    copies = np.bincount(impression)
    clicked_copies = np.bincount(impression, clicks > 0)
    # Copies agree on their clicks. An item that was really shown again under one ID seldom gets a click each time.
    is_clicked_repeat = (copies > 1) & (clicked_copies > 0)
    if not is_clicked_repeat.any() or np.mean((clicked_copies == copies)[is_clicked_repeat]) < _MIN_AGREEING_SHARE:
        return table, clicks, []
    first_rows = np.unique(impression, return_index=True)[1]
    note = f"Left out: {counted(len(table) - len(first_rows), 'repeated impression')}, by {table.headers[page_key]!r}."
    return table.take(first_rows), pd.Series(clicks).groupby(impression).max().to_numpy(), [note]
