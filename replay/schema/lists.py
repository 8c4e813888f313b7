"""Gives each item its own row where one record holds several, as in GA4, Segment and Metarank, or in a session."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tlbandit.arrays import Flags, Ints
from tlbandit.errors import InputError, counted, listed
from tlbandit.names import (
    CLICKED_ITEMS,
    ITEM_LISTS,
    NOT_SET,
    USUAL_NAMES,
    last_part,
    plain,
)

from ..io.cells import (
    Column,
    as_text,
    encode,
    is_list,
    is_text,
    list_lengths,
)
from ..io.columns import Wanted, short_names
from ..io.lists_in_text import BRACKETED, SPELLINGS, parse_list
from ..io.pieces import MAX_LIST_LENGTH
from ..io.records import flatten, from_json_values
from ..io.table import Table
from .inquiry import Inquiry, flag
from .records import Records, is_filled
from .schema import AMOUNT

# A stream's kinds of event may each keep these roles in a column of their own, such as a list and a single field.
_MERGED_ROLES = ("item", "position", "click", "propensity", "time")
_SCREENING_ROWS = 2_000


def columns_of_lists(sample: Table) -> set[str]:
    """Return the keys of the extra columns to read so that records with lists of items can be split into rows.

    They are second columns for a role such as the item, and lists that may hold the items where that column is empty.
    """
    if "item" not in sample:
        return set()
    keys = {key for role in _MERGED_ROLES for key in _namesakes(sample, role)}
    if not any(is_list(sample.columns[key].type) for key in ("item", *keys)):
        keys = set()
    if not is_filled(sample.columns["item"]).all():
        keys.update(key for key in sample.others if _holds_lists(sample, key))
    return keys


def unnest(table: Table, wanted: Wanted, inquiry: Inquiry) -> Table:
    """Return a table whose records list several items with a row for each item, and any other table unchanged.

    Lists that run parallel to the items give each row its own entry, and the record's other cells are repeated. A click
    column may instead name the items that were clicked. Unless a record is a session or a report, it is a page, and its
    order gives the positions if no field does.
    """
    if "item" not in table or "tlbandit_log" in table:
        return table
    table = _with_parsed_lists(table, wanted)
    item_keys = _item_columns(table, inquiry)
    if not any(is_list(table.columns[key].type) for key in item_keys):
        return table

    lengths = np.zeros(len(table), np.int32)
    for key in reversed(item_keys):
        entry_counts = _entry_counts(table.columns[key])
        lengths = np.where(entry_counts > 0, entry_counts, lengths)
    if lengths.max() > MAX_LIST_LENGTH:
        raise InputError(
            f"{table.place(int(lengths.argmax()))} lists {lengths.max():,} items in one record; "
            f"the limit is {MAX_LIST_LENGTH:,}"
        )
    records = Records(table, lengths)
    parallel_keys = [key for key in table.columns if key in item_keys or records.is_parallel(key)]
    parallel_keys = [key for key in parallel_keys if is_list(table.columns[key].type)]
    rows = records.rows(parallel_keys)

    rows = _merged(rows, "item", item_keys)
    listed_roles = {"item", *parallel_keys}
    for role in _MERGED_ROLES[1:]:
        keys = [role, *_namesakes(rows, role)] if role in rows else []
        if listed_keys := [key for key in keys if key in parallel_keys]:
            rows = _merged(rows, role, [*listed_keys, *(key for key in keys if key not in listed_keys)])
            listed_roles.add(role)
    if "click" in rows and "click" not in listed_roles:
        rows = records.with_clicked_items(rows, inquiry)
    elif not any(role in rows for role in ("click", "event", "rating")):
        rows = records.with_found_clicks(rows, [key for key in rows.others if key not in parallel_keys], inquiry)
    is_session = any(key in ("time", "event", "impressions") or _is_named_a_time(table, key) for key in listed_roles)
    if lengths.max() > 1 and not is_session:
        rows = records.with_positions(rows, "position" in listed_roles)
    return replace(rows, listed_fields=rows.listed_fields | {rows.headers["item"]})


def without_empty_lists(table: Table, needs_an_item: Flags, inquiry: Inquiry) -> Table:
    """Return the result of `unnest` without the rows that came from an empty list of items, and note their number.

    Only rows in the mask `needs_an_item` are dropped for that. A row whose item is "(not set)" always is.
    """
    if table.headers["item"] not in table.listed_fields:
        return table
    items = table.values("item")
    is_empty = (needs_an_item & items.rows_with([""])) | items.rows_like(NOT_SET)
    if is_empty.all():
        raise InputError(f"{table.source}: every list in the column {table.headers['item']!r} is empty")
    if is_empty.any():
        inquiry.notes.append(f"Left out: {counted(is_empty.sum(), 'record')} without an item.")
    return table.take(~is_empty)


def _entry_counts(column: Column) -> Ints:
    """Return the length of each list of a column. Any other cell counts as one entry, unless it is empty."""
    return list_lengths(column) if is_list(column.type) else is_filled(column).astype(np.int32)


def _is_named_a_time(table: Table, key: str) -> bool:
    """Return whether a column has a name for a time or an event type, such as `timestamp`, `event` or `type`."""
    return table.name(key) in (*USUAL_NAMES["time"], *USUAL_NAMES["event"], "type")


def _holds_lists(table: Table, key: str) -> bool:
    """Return whether a column holds lists, or text in which most of the first filled cells are written as lists."""
    kind = table.columns[key].type
    if not is_text(kind):
        return is_list(kind)
    cells = as_text(table.head(key, _SCREENING_ROWS))
    cells = cells.filter(pc.not_equal(cells, ""))
    return bool(len(cells) and np.mean(pc.match_substring_regex(cells, BRACKETED)) > 0.5)


def _with_parsed_lists(table: Table, wanted: Wanted) -> Table:
    """Return the table with lists that are written as text, such as `[1, 2]` in a CSV item column, parsed as lists.

    Lists without brackets are only recognised under a plural name, since an ID may hold any of their separators.
    """
    if not is_text(table.columns["item"].type):
        return table
    first_cells = as_text(table.head("item", _SCREENING_ROWS))
    separators = [mark for mark in "|;, " if pc.any(pc.match_substring(first_cells, mark)).as_py()]
    is_plural = table.name("item") in ITEM_LISTS
    # Each of these is a sign of lists, and an ID may well show one of them, as "[A]" and "Red Wine" do.
    if is_plural + bool(separators) + _holds_lists(table, "item") < 2:
        return table
    for key in list(table.columns):
        is_of_items = key == "item" or bool(CLICKED_ITEMS.fullmatch(table.name(key))) or key == "click"
        is_parsed = is_of_items or (_holds_lists(table, key) and wanted.opens(table.headers[key], ()))
        if not (is_parsed and is_text(table.columns[key].type)):
            continue
        try:
            table = _with_fields(table, key, _parsed_column(table, key, [*separators, "|"][0]), wanted)
        except InputError:
            if key in table:  # A further column that is no list stays text.
                raise
    return table


def _parsed_column(table: Table, key: str, separator: str) -> pa.Array:
    """Return a column of text as lists, or raise an InputError for a cell that is not one."""
    spellings = table.values(key)
    lists = []
    for code, spelling in enumerate(spellings.names):
        try:
            lists.append(parse_list(spelling, separator))
        except ValueError:
            table.reject(key, int(np.argmax(spellings.codes == code)), f"is not a list such as {SPELLINGS}")
    return from_json_values(lists).take(spellings.codes)


def _with_fields(table: Table, key: str, lists: pa.Array, wanted: Wanted) -> Table:
    """Return the table with these `lists` in the column `key`, or with a column for each field of their records."""
    header = table.headers[key]
    flat = flatten([header], [lists], wanted)
    if not flat.listed_fields:
        return table.with_cells(key, lists)
    table = table.without(key)
    table = replace(
        table,
        columns=table.columns | dict(zip(flat.names, flat.columns, strict=True)),
        headers=table.headers | {name: name for name in flat.names},
        all_headers=[name for old in table.all_headers for name in (flat.names if old == header else [old])],
        listed_fields=table.listed_fields | flat.listed_fields,
    )
    for role, position in wanted.locate(flat.names).items():
        if role not in table:
            table = table.with_role(role, flat.names[position])
    if "item" not in table:
        raise wanted.not_found(table.all_headers, table.source, "item", "; call the field of its ID item_id")
    return table


def _namesakes(table: Table, role: str) -> list[str]:
    """Return the keys of the other columns that could also fill a role, such as `product_id` beside `item_id`.

    They have a usual name of the role, or the user gave it to them too.
    """
    names = {last_part(table.headers[role])} - {"id"} if role in table else set()
    # The click's synonyms are not searched for, since a column with such a name may hold a different reward.
    if role in table and role != "click":
        names.update(USUAL_NAMES[role])
    roles = (role, "reward", AMOUNT) if role == "click" else (role,)
    named = [key for key, given in table.settled.items() if given in roles and key in table.columns]
    return named + [key for key in table.others if names.intersection(short_names(table.headers[key]))]


def _item_columns(table: Table, inquiry: Inquiry) -> list[str]:
    """Return the keys of the columns that hold the records' items. The first that is filled holds a record's.

    A stream may list the items of an impression, and have a single field for the item of a click.
    """
    namesakes = _namesakes(table, "item")
    header = table.headers["item"]
    is_named = inquiry.named.includes(header)
    if not is_list(table.columns["item"].type) and table.name("item") in ITEM_LISTS and not is_named:
        inquiry.ask(
            f"The column {header!r} is named like a list, but holds none such as {SPELLINGS}. If each cell is one "
            f"item's ID, add {flag('item', header)}; if not, name the item's column with --column item=NAME."
        )
    list_keys = [key for key in table.others if key != "item" and is_list(table.columns[key].type)]
    if not (list_keys or namesakes):
        return ["item"]

    keys = ["item"]
    has_item = is_filled(table.columns["item"])
    for key in sorted(namesakes, key=lambda key: not is_list(table.columns[key].type)):
        has_value = is_filled(table.columns[key])
        name = table.headers[key]
        is_list_of_items = key in list_keys and any(plain(part) in ITEM_LISTS for part in name.split("."))
        if is_list_of_items and not (is_named or is_list(table.columns["item"].type)) and np.any(has_value & has_item):
            inquiry.ask(
                f"Some records have both an item in {header!r} and a list in {name!r}. If the list is what was shown "
                f"or chosen, add {flag('item', name)}; if not, add {flag('item', header)}."
            )
        may_fill = key in list_keys or key in table.settled or "event" in table
        if may_fill and np.any(has_value & ~has_item):
            keys.append(key)
            has_item = has_item | has_value
    if list_keys and keys == ["item"] and not (has_item.all() or is_named or "event" in table):
        inquiry.ask(
            f"The column {header!r} is often empty, and there are lists in "
            f"{listed([table.headers[key] for key in list_keys])}. Name the list of the items that were shown with "
            "--column item=NAME, and the list of those that were clicked with --column click=NAME."
        )
    return keys


def _merged(rows: Table, role: str, keys: list[str]) -> Table:
    """Return the table with the columns `keys` coalesced into the role's column, and the others of them removed.

    Each row gets its first non-empty cell, in the order of `keys`.
    """
    if keys == [role]:
        return rows
    source = np.zeros(len(rows), np.int32)
    for number, key in reversed(list(enumerate(keys))):
        source[is_filled(rows.columns[key])] = number
    columns = [encode(rows.columns[key]) for key in keys]
    first_codes = np.cumsum([0, *(len(column.values) for column in columns)])
    codes = np.choose(source, [column.codes for column in columns]) + first_codes[source]
    values = pa.concat_arrays([as_text(column.values) for column in columns])
    distinct = pc.dictionary_encode(values)
    cells = pa.DictionaryArray.from_arrays(np.asarray(distinct.indices)[codes], distinct.dictionary)
    for key in keys:
        rows = rows if key == role else rows.merging(key, role)
    return rows.with_cells(role, cells)
