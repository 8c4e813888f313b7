"""Turns nested records into columns, whether they come from JSON, Parquet or a DataFrame."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .cells import Column, chunks_of, is_list, list_lengths, lists_of
from .columns import Wanted
from .fields import FieldChooser, Keys
from .pieces import SAMPLE_ROWS, Piece, Rows

# It keeps numbers as text, exactly as they are written, so that no digit of a long ID is lost.
EXACT_JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda name: None)
_SURROGATE_START = re.compile(r"\\u[dD]")
# The group holds what is valid and must be skipped whole: an escaped backslash, or a pair of surrogates.
_SURROGATE_ESCAPE = re.compile(
    r"\\(?:(\\|u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2}))|u(?i:d[89a-f][0-9a-f]{2}))"
)


class Flat(NamedTuple):
    """A table's columns without nested records, and the names of those that are a field of a list of records."""

    names: list[str]
    columns: list[Column]
    listed_fields: frozenset[str]


def flatten(names: Sequence[str], columns: Sequence[Column], wanted: Wanted) -> Flat:
    """Return these columns with each field of a record as a column of its own, named as in `properties.item_id`.

    If `wanted` opens a list of records, each of their fields becomes a column of lists, named as in `items.price`.
    """
    flat_names = []
    flat_columns = []
    listed_fields: set[str] = set()
    for outer_name, outer_column in zip(names, columns, strict=True):
        for name, column in _fields(outer_name, outer_column):
            parts = [(name, column)]
            if is_list(column.type) and pa.types.is_struct(column.type.value_type) and wanted.opens(name, names):
                parts = list(_listed_fields(name, column))
                listed_fields.update(field for field, _ in parts)
            for part_name, part in parts:
                flat_names.append(part_name)
                flat_columns.append(part)
    return Flat(flat_names, flat_columns, frozenset(listed_fields))


def _fields(name: str, column: Column) -> Iterator[tuple[str, Column]]:
    """Yield the name and the column of each field of a column of records, at any depth, or else the column itself."""
    if not pa.types.is_struct(column.type):
        yield name, column
        return
    for field, values in zip(column.type, column.flatten(), strict=True):
        yield from _fields(f"{name}.{field.name}", values)


def _listed_fields(name: str, column: Column) -> Iterator[tuple[str, Column]]:
    """Yield the name of each field of a column that holds lists of records, with a column of lists of that field."""
    lists = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    lengths = list_lengths(lists)
    for field_name, entries in _fields(name, lists.flatten()):
        yield field_name, lists_of(entries, lengths)


def in_usual_types(column: Column) -> Column:
    """Return a column with the same values in plain Arrow types, which every compute function accepts.

    Dictionaries and run-end encodings are decoded, views become plain strings or lists, and float16 becomes float64.
    """
    kind = column.type
    if isinstance(column, pa.ChunkedArray) and column.num_chunks:
        return pa.chunked_array(map(in_usual_types, chunks_of(column)))
    if isinstance(column, pa.ChunkedArray):
        return in_usual_types(pa.array([], kind))
    if pa.types.is_dictionary(kind):
        return in_usual_types(column.dictionary).take(column.indices)
    if pa.types.is_run_end_encoded(kind):
        return in_usual_types(pc.run_end_decode(column))
    if is_list(kind) or pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind):
        return lists_of(in_usual_types(column.flatten()), list_lengths(column))
    if pa.types.is_struct(kind) and kind.num_fields:
        fields = [in_usual_types(values) for values in column.flatten()]
        return pa.StructArray.from_arrays(fields, [field.name for field in kind])
    if pa.types.is_float16(kind):
        # The shortest decimal that gives the same half-precision float is the number that was meant.
        distinct, codes = np.unique(column.to_numpy(zero_copy_only=False), return_inverse=True)
        return pa.array(distinct.astype(str).astype(float)[codes], from_pandas=True)
    usual = {pa.string_view(): pa.string(), pa.large_string(): pa.string(), pa.binary_view(): pa.binary()}
    return column.cast(usual[kind]) if kind in usual else column


def piece_of(table: pa.Table, wanted: Wanted, place: Callable[[int], str]) -> Piece:
    """Return an Arrow table as a `Piece`, with nested records flattened into columns.

    `place(row)` gives a row's location for error messages, such as "line 12".
    """
    flat = flatten(table.column_names, table.columns, wanted)
    return Piece(flat.names, partial(_read, flat.columns, place), listed_fields=flat.listed_fields)


def _read(
    columns: list[Column], place: Callable[[int], str], positions: Sequence[int], as_sample: bool
) -> Iterator[Rows]:
    """Yield the `columns` at `positions`, cut to the first `SAMPLE_ROWS` rows if `as_sample`."""
    rows = slice(SAMPLE_ROWS if as_sample else None)
    yield Rows([in_usual_types(columns[position][rows]) for position in positions], place)


def without_lone_surrogates(text: str) -> str:
    """Return JSON text in which each escape for half a character, such as a cut emoji, is the escape for U+FFFD.

    JSON allows such an escape, but UTF-8, and so Arrow, cannot hold what it stands for.
    """
    if "\\" not in text or not _SURROGATE_START.search(text):
        return text
    return _SURROGATE_ESCAPE.sub(lambda escape: escape[0] if escape[1] else r"\ufffd", text)


def from_json_values(cells: list, chooser: FieldChooser | None = None, place: Keys = ()) -> pa.Array:
    """Return values that `EXACT_JSON` decoded as an Arrow array of records, of lists or of strings.

    Among records, any other value is taken to be missing. Among lists, any other value is a list of one entry. A record
    keeps the keys that the `chooser` picks, or all without one. `place` is where the values are in their rows.
    """
    kinds = set(map(type, cells)) - {type(None)}
    if list in kinds:
        lists = [cell if type(cell) is list else [] if cell is None else [cell] for cell in cells]
        lengths = np.fromiter(map(len, lists), int, len(lists))
        return lists_of(from_json_values(list(chain.from_iterable(lists)), chooser, place), lengths)
    if dict in kinds:
        records = [cell if type(cell) is dict else {} for cell in cells]
        key_counts = Counter(chain.from_iterable(records))
        keys = chooser.choose(place, key_counts, len(records)) if chooser else list(key_counts)
        fields = [from_json_values([record.get(key) for record in records], chooser, (*place, key)) for key in keys]
        return pa.StructArray.from_arrays(fields, keys) if keys else pa.nulls(len(cells), pa.string())
    return pa.array(cells if kinds <= {str} else list(map(_as_string, cells)), pa.string())


def with_text_leaves(cell: Any) -> Any:
    """Return a cell with its lists and records kept, and with every other value as a string, or None if missing."""
    if isinstance(cell, dict):
        return {str(name): with_text_leaves(value) for name, value in cell.items()}
    if isinstance(cell, list | tuple | np.ndarray):
        return [with_text_leaves(entry) for entry in cell]
    return None if pd.isna(cell) is True else str(cell)


def _as_string(cell: Any) -> str | None:
    """Return a string or None unchanged, and any other JSON value as JSON text."""
    return cell if cell is None or isinstance(cell, str) else json.dumps(cell)
