"""What a log's rows say of its pages: their IDs, their positions under an unusual name, and rows that came twice."""

import re

import numpy as np
import pandas as pd

from tlbandit.errors import counted

from ..io.cells import as_numbers
from ..io.columns import USUAL_NAMES, plain
from ..io.table import Table

PAGES = ["pageid", *USUAL_NAMES["request"]]
LIKE_A_POSITION = re.compile(r".*(position|pos|slot|rank|index|idx|order|place|platz)")
_LOOKED_AT, _LONGEST, _AGREEING = 200_000, 100, 0.8


def page_column(table: Table) -> str | None:
    return "request" if "request" in table else table.find(PAGES)


def with_position(table: Table) -> Table:
    """A column is the position, whatever its name, if it numbers the rows of each page."""
    numbered = [] if "position" in table else [key for key in table.others if _could_number_a_page(table, key)]
    if not numbered:
        return table
    first = table.take(np.arange(min(len(table), _LOOKED_AT)))
    keys = [[key for key in (page_column(table),) if key], [key for key in ("user", "time") if key in table]]
    pages = [[first.values(key).codes for key in own] for own in keys if own and own != ["user"]]
    for key in numbered:
        place = as_numbers(first.columns[key])[0]
        place, is_named = place - np.nanmin(place), bool(LIKE_A_POSITION.fullmatch(plain(table.headers[key])))
        if not is_named and pd.Series(place).groupby(first.values("item").codes).nunique().max() == 1:
            continue  # it numbers the items
        for page in pages + [[np.cumsum(place == 0)]] * is_named:
            sizes = pd.Series(place).groupby(page).agg(["size", "nunique", "max"])
            is_numbered = (sizes["size"] == sizes["nunique"]) & (sizes["size"] == sizes["max"] + 1)
            if is_numbered.mean() > 0.9 and sizes["size"].mean() > 1.5:
                return table.with_role("position", key)
    return table


def _could_number_a_page(table: Table, key: str) -> bool:
    numbers = np.unique(as_numbers(table.head(key, 20 * _LONGEST))[0])
    return 1 < len(numbers) <= _LONGEST and numbers[0] in (0, 1) and bool(np.all(np.diff(numbers) == 1))


def without_repeats(table: Table, clicks: np.ndarray) -> tuple[Table, np.ndarray, list[str]]:
    """Exports that overlap have some impressions twice. The later one may have had its click by then."""
    if not (key := page_column(table)):
        return table, clicks, []
    ids, codes = table.values(key), {}
    if len(ids.names) < len(table):
        codes = {own: table.values(own).codes for own in ("item", "position", "time", "user") if own in table}
    if not codes:
        return table, clicks, []
    rows = pd.DataFrame({"id": np.where(ids.rows_with([""]), -1 - np.arange(len(table)), ids.codes), **codes})
    same = rows.groupby(list(rows), sort=False).ngroup().to_numpy()
    sizes, rewarded = np.bincount(same), np.bincount(same, clicks > 0)
    # Copies agree on their clicks. An item that was really shown again under one ID seldom gets a click each time.
    is_telling = (sizes > 1) & (rewarded > 0)
    if not is_telling.any() or np.mean((rewarded == sizes)[is_telling]) < _AGREEING:
        return table, clicks, []
    first = np.unique(same, return_index=True)[1]
    note = f"Left out: {counted(len(table) - len(first), 'repeated impression')}, by {table.headers[key]!r}."
    return table.take(first), pd.Series(clicks).groupby(same).max().to_numpy(), [note]
