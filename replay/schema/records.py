"""Turns records that each list several items into rows, with each row's own click and position."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tlbandit.arrays import Flags, Ints
from tlbandit.errors import InputError, counted, listed
from tlbandit.names import (
    CLICKED_ITEMS,
    LIKE_CANDIDATES,
    PLACEHOLDER,
    plain,
)

from ..io.cells import (
    Column,
    as_lists,
    as_numbers,
    as_text,
    chunks_of,
    concatenated,
    encode,
    is_list,
    list_lengths,
    taken,
)
from ..io.table import Ids, Table
from .inquiry import Inquiry
from .schema import Role

_MIN_OWN_SHARE = 0.9  # A column may name the clicked items if this share of its IDs are items of their own record.
_ORDER_IN_THE_LIST = "(the order in the list)"  # This stands for the name of a position column that the file lacks.


def is_filled(column: Column) -> Flags:
    """Return a mask of the rows whose cell is neither null, blank text nor an empty list."""
    if is_list(column.type):
        return list_lengths(column) > 0
    codes, values = encode(column)
    return np.asarray(pc.not_equal(as_text(values), ""))[codes]


class Records:
    """Explodes a table whose records each list several items into a row for each item.

    A record with an empty list becomes one row without an item.
    """

    def __init__(self, table: Table, lengths: Ints) -> None:
        """Map each new row to its record and its place in the list. `lengths` is each record's number of items."""
        self._table = table
        self._lengths = lengths
        row_counts = np.maximum(lengths, 1)
        self._record = np.repeat(np.arange(len(table), dtype=np.int32), row_counts)
        first_row = (np.cumsum(row_counts) - row_counts).astype(np.int32)
        self._entry = np.arange(len(self._record), dtype=np.int32) - first_row[self._record]

    def is_parallel(self, key: str) -> bool:
        """Return whether a column's lists have an entry for each of a record's items, wherever they have any."""
        column = self._table.columns[key]
        if not is_list(column.type) or self._table.settled.get(key) == Role.CANDIDATES:
            return False
        if LIKE_CANDIDATES.fullmatch(self._table.name(key)):
            return False
        lengths = list_lengths(column)
        is_field = self._table.headers[key] in self._table.listed_fields
        # A list of the clicked items is empty on some pages and may fill others, so it must fit on all of them.
        may_be_empty = (lengths == 0) & (is_field or key != "click")
        return bool(np.all((lengths == self._lengths) | may_be_empty) and (lengths.any() or is_field))

    def rows(self, parallel_keys: list[str]) -> Table:
        """Return the table with a row for each item, in which each list in `parallel_keys` gives a row its own entry.

        A record's other cells are repeated, except that the fields of other lists of records are left out.
        """
        table = self._table
        columns = {}
        for key, column in table.columns.items():
            if key in parallel_keys:
                columns[key] = self._entries(key)
            elif table.headers[key] not in table.listed_fields or key in table:
                columns[key] = self._repeated(column)
        place = table.place
        record = self._record
        rows = table.without(*(table.columns.keys() - columns.keys()))
        return replace(rows, columns=columns, place=lambda row: place(int(record[row])))

    def _entries(self, key: str) -> Column:
        """Return each row's entry of a column of lists, or a null if its record's list is of another length."""
        column = self._table.columns[key]
        entries = pc.list_flatten(column)
        if is_list(entries.type) and key in self._table:
            raise InputError(
                f"{self._table.source}: the column {self._table.headers[key]!r} is a list within a list; "
                "give each record of the outer list its own row"
            )
        lengths = list_lengths(column)
        if len(entries) == len(self._record) and np.array_equal(lengths, self._lengths):
            return entries
        has_entry = (lengths == self._lengths) & (lengths > 0)
        first_entry = (np.cumsum(lengths) - lengths).astype(np.int32)
        return taken(entries, pa.array(first_entry[self._record] + self._entry, mask=~has_entry[self._record]))

    def _repeated(self, column: Column) -> Column:
        """Return each row's copy of its record's cell. Text goes into a dictionary, so that only a code is copied."""
        if pa.types.is_nested(column.type) or pa.types.is_string(column.type):
            column = pc.dictionary_encode(as_text(column))
        return taken(column, self._record)

    def _listed_items(self, key: str, items: Ids) -> tuple[Flags, Flags]:
        """Compare the IDs in a column of the records, in lists or single, with each record's own items.

        Return whether each row's item is among them, and whether each of them is an item of its record. `items` has
        each row's item.
        """
        lists = concatenated([as_lists(chunk) for chunk in chunks_of(self._table.columns[key])])
        record = np.repeat(np.arange(len(self._table)), list_lengths(lists))
        ids = Ids.of(pc.list_flatten(lists))
        item = pd.Index(items.names).get_indexer(ids.names)[ids.codes]
        listed_pairs = np.where(item < 0, -1, record * len(items.names) + item)
        row_pairs = self._record.astype(np.int64) * len(items.names) + items.codes
        is_listed = np.asarray(pc.is_in(pa.array(row_pairs), pa.array(listed_pairs)))
        return is_listed, np.isin(listed_pairs, row_pairs[is_listed])

    def _holds_flags(self, key: str) -> bool:
        """Return whether each filled cell of a column of the records is a yes or a no."""
        values = self._table.values(key)
        return bool(np.all((self._table.as_flags(key) >= 0) | values.rows_with([""])))

    def with_found_clicks(self, rows: Table, keys: list[str], inquiry: Inquiry) -> Table:
        """Return the rows with a boolean click column, if one of the columns `keys` seems to list the clicked items.

        Such a column names some, but not all, of its records' own items. Without one, the rows are unchanged.
        """
        items = rows.values("item")
        for key in keys:
            header = self._table.headers[key]
            if self._holds_flags(key) or LIKE_CANDIDATES.fullmatch(plain(header)):
                continue
            is_listed, is_own_item = self._listed_items(key, items)
            if is_own_item.sum() > _MIN_OWN_SHARE * len(is_own_item) and not is_listed.all():
                if not CLICKED_ITEMS.fullmatch(plain(header)):
                    inquiry.ask_about(header, "names some of each record's items, which may be the clicks", "click")
                return rows.with_cells(key, pa.array(is_listed)).with_role("click", key)
        return rows

    def with_clicked_items(self, rows: Table, inquiry: Inquiry) -> Table:
        """Return the rows with a yes-or-no click, where the records' click column names the items that were clicked.

        Raises:
            InputError: If it instead holds one click or amount for several items.
        """
        table = self._table
        is_clicked, was_shown = self._listed_items("click", rows.values("item"))
        is_scalar = not is_list(table.columns["click"].type)
        if not (is_scalar and self._holds_flags("click")) and 2 * was_shown.sum() > len(was_shown):
            if unshown := len(was_shown) - was_shown.sum():
                inquiry.notes.append(f"Left out: {counted(unshown, 'click')} on an item that its page does not list.")
            return rows.with_cells("click", pa.array(is_clicked))
        has_reward = is_filled(table.columns["click"]) & (table.as_flags("click") != 0)
        fields = [name for name in table.all_headers if name in table.listed_fields]
        table.require(
            "click",
            ~has_reward | (is_scalar & (self._lengths <= 1)),
            "does not say which of the record's items earned it. Name a list with an entry for each item, or a list of "
            f"the items that were clicked{'; the lists are ' + listed(fields) if fields else ''}",
        )
        return rows

    def with_positions(self, rows: Table, is_listed: bool) -> Table:
        """Return the rows with their order in the list as the position, wherever no field of the list states one."""
        order = self._entry + 1
        if is_listed:
            positions = rows.values("position")
            is_missing = positions.names_like(PLACEHOLDER)
            numbers = as_numbers(positions.names)
            if not is_missing.any() or not np.isfinite(numbers[~is_missing]).all():
                return rows
            first_position = 0 if np.any(numbers == 0) else 1
            filled = np.where(is_missing[positions.codes], self._entry + first_position, numbers[positions.codes])
            return rows.with_cells("position", pa.array(filled.astype(np.int32)))
        if "position" in rows:  # It is the position of the whole list, or of a click.
            rows = rows.without_role("position")
        rows = replace(rows, headers=rows.headers | {"position": _ORDER_IN_THE_LIST}, roles=rows.roles | {"position"})
        return rows.with_cells("position", pa.array(order))
