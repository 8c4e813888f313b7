"""Converts Arrow columns of any type to text and numbers, and keeps repetitive columns small."""

import contextlib
import unicodedata
import uuid
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tlbandit.numbers import COMMA, PATTERNS, POINT, REPLACEMENTS, other_mark

Column: TypeAlias = pa.Array | pa.ChunkedArray

_COMBINING_CHARACTER = r"[\pM\x{1100}-\x{11FF}]"  # These are accents, and the parts of Korean syllables.
_INT16_CODES = 2**15
_TRIAL_ROWS = 1_000  # A conversion that may fail is first tried on this many cells, since Arrow fails slowly.


def is_list(kind: pa.DataType) -> bool:
    """Return whether an Arrow type is a list, a large list or a fixed-size list."""
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def is_text(kind: pa.DataType) -> bool:
    """Return whether an Arrow type holds strings, either plainly or in a dictionary."""
    if pa.types.is_dictionary(kind):
        return is_text(kind.value_type)
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def chunks_of(column: Column) -> list[pa.Array]:
    """Return the chunks of a chunked Arrow array, or a list of one for a plain array."""
    return column.chunks if isinstance(column, pa.ChunkedArray) else [column]


def list_lengths(lists: Column) -> np.ndarray:
    """Return the number of entries in each cell of a column of lists, which is 0 for a null."""
    return np.asarray(pc.list_value_length(lists).fill_null(0))


def lists_of(entries: pa.Array, lengths: np.ndarray) -> pa.Array:
    """Return a column of lists that takes the `entries` in order, `lengths[i]` of them for row i."""
    return pa.ListArray.from_arrays(pa.array(np.append(0, np.cumsum(lengths)), pa.int32()), entries)


class Encoded(NamedTuple):
    """A column whose row i holds `values[codes[i]]`. A value may be null, and may be listed more than once."""

    codes: np.ndarray
    values: pa.Array


def encode(column: Column) -> Encoded:
    """Return a column as codes into its values, so that a conversion has to look at each value only about once."""
    if not pa.types.is_dictionary(column.type):
        is_hashable = pa.types.is_string(column.type) or pa.types.is_primitive(column.type)
        encoded = pc.dictionary_encode(column if is_hashable else as_text(column), "encode")
        if isinstance(encoded, pa.ChunkedArray):
            encoded = encoded.combine_chunks()
        return Encoded(np.asarray(encoded.indices), encoded.dictionary)
    # The chunks' dictionaries are put end to end, after one null for all of them.
    dictionaries = [pa.nulls(1, column.type.value_type)]
    codes = np.empty(len(column), np.int32)
    first_row = 0
    first_code = 1
    for chunk in chunks_of(column):
        chunk_codes = np.asarray(chunk.indices.cast(pa.int32()).fill_null(-first_code))
        codes[first_row : first_row + len(chunk)] = chunk_codes + first_code
        dictionaries.append(chunk.dictionary)
        first_row += len(chunk)
        first_code += len(chunk.dictionary)
    values = pa.concat_arrays(dictionaries)
    occurs = np.zeros(len(values), bool)
    occurs[codes] = True
    return Encoded((np.cumsum(occurs, dtype=np.int32) - 1)[codes], values.filter(occurs))


def packed(column: Column) -> Column:
    """Return a column of strings, or of lists of strings, dictionary-encoded if that saves memory.

    A column of any other type keeps its type.
    """
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if is_list(column.type) and pa.types.is_string(column.type.value_type):
        return lists_of(packed(column.flatten()), list_lengths(column))
    if not pa.types.is_string(column.type):
        return column
    encoded = pc.dictionary_encode(column)
    if len(encoded.dictionary) < _INT16_CODES:
        return encoded.cast(pa.dictionary(pa.int16(), pa.string()))
    return encoded if len(encoded.dictionary) < len(column) / 2 else column


def taken(column: Column, rows: np.ndarray | pa.Array) -> Column:
    """Return a column's cells at these row numbers, with a null where the row number is null.

    A dictionary-encoded column stays encoded.
    """
    if pa.types.is_dictionary(column.type):
        # Widen the dictionary indices before merging the chunks, since the merged dictionary may overflow them.
        whole = pa.chunked_array(chunks_of(column.cast(pa.dictionary(pa.int32(), column.type.value_type))))
        column = whole.combine_chunks()
        if len(column.dictionary) < _INT16_CODES:
            column = column.cast(pa.dictionary(pa.int16(), column.type.value_type))
    elif is_list(column.type) and pa.types.is_dictionary(column.type.value_type):
        column = column.cast(pa.list_(pa.dictionary(pa.int32(), pa.string())))
    return column.take(rows)


def concatenated(parts: list[Column]) -> pa.ChunkedArray:
    """Return columns one after the other, in one type that holds them all.

    If some are lists, the others' cells become lists of one entry. Columns of different types become text.
    """
    chunks = [chunk for part in parts for chunk in chunks_of(part)]
    kinds = {chunk.type for chunk in chunks if chunk.null_count < len(chunk)}
    if len(kinds) > 1 and any(map(is_list, kinds)):
        lists = [as_lists(chunk) for chunk in chunks]
        entries = concatenated([chunk.flatten() for chunk in lists]).chunks
        return pa.chunked_array(map(lists_of, entries, map(list_lengths, lists)))
    if len(kinds) > 1 and not all(map(is_text, kinds)):
        return pa.chunked_array([as_text(chunk) for chunk in chunks], pa.string())
    if len(kinds) > 1:
        kind = pa.dictionary(pa.int32(), pa.string()) if all(map(pa.types.is_dictionary, kinds)) else pa.string()
    else:
        kind = kinds.pop() if kinds else pa.string()
    same = [chunk.cast(kind) if chunk.null_count < len(chunk) else pa.nulls(len(chunk), kind) for chunk in chunks]
    return pa.chunked_array(same, kind)


def as_lists(cells: pa.Array) -> pa.Array:
    """Return an array of lists unchanged, and any other with each filled cell as a list of one entry."""
    if is_list(cells.type):
        return cells
    is_filled = np.asarray(pc.not_equal(as_text(cells), ""))
    return lists_of(cells.filter(is_filled), is_filled)


def as_text(values: Column) -> Column:
    """Return a column as strings without surrounding whitespace, with "" for nulls and with lists joined by `|`.

    Accents are composed (Unicode NFC), so that IDs that look alike are equal.
    """
    text = pc.utf8_trim_whitespace(_cast_to_strings(values).fill_null(""))
    non_ascii = text.filter(pc.invert(pc.string_is_ascii(text)))
    if pc.any(pc.match_substring_regex(non_ascii, _COMBINING_CHARACTER)).as_py():
        return pa.array([unicodedata.normalize("NFC", cell) for cell in text.to_pylist()], pa.string())
    return text


def _cast_to_strings(values: Column) -> Column:
    """Return a column of any type as strings, with whole numbers as plain digits. Nulls stay null, and NaN is ""."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return _cast_to_strings(pc.cast(values, kind.value_type))
    if pa.types.is_floating(kind):
        # An empty cell turns a column of integer IDs into floats. Such IDs must not be written as 1e+10.
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        digits = pc.cast(pc.cast(pc.if_else(whole, values, 0), pa.int64(), safe=False), pa.string())
        decimals = pc.if_else(pc.is_nan(values), "", pc.cast(values, pa.string()))
        return pc.if_else(whole, digits, decimals)
    if pa.types.is_decimal(kind):
        return pc.replace_substring_regex(pc.cast(values, pa.string()), r"\.0*$", "")
    if is_list(kind) and not pa.types.is_nested(kind.value_type):
        lists = [lists_of(as_text(chunk.flatten()), list_lengths(chunk)) for chunk in chunks_of(values)]
        joined = [pc.binary_join(chunk, "|") for chunk in lists]
        return pa.chunked_array(joined, pa.string()) if isinstance(values, pa.ChunkedArray) else joined[0]
    has_no_cast = pa.types.is_nested(kind) or pa.types.is_interval(kind) or isinstance(kind, pa.BaseExtensionType)
    if has_no_cast or "binary" in str(kind):
        is_uuid = kind == pa.binary(16)
        return pa.array([_cell_to_string(cell, is_uuid) for cell in values.to_pylist()], pa.string())
    return pc.cast(values, pa.string())


def _cell_to_string(cell: object, is_uuid: bool) -> str | None:
    """Return a cell as a string, or None for None. Bytes are read as a UUID if `is_uuid`, and otherwise as UTF-8."""
    if not isinstance(cell, bytes):
        return None if cell is None else str(cell)
    return str(uuid.UUID(bytes=cell)) if is_uuid else cell.decode(errors="backslashreplace")


def as_numbers(values: Column | np.ndarray | list[str], decimal_mark: str = POINT) -> np.ndarray:
    """Return a column as floats, with NaN for a cell that is not a number in the grammar of `tlbandit.numbers`.

    `decimal_mark` settles a cell such as "1,234", which fits both notations, if no other cell does. A NumPy array must
    hold strings.
    """
    if isinstance(values, np.ndarray | list):
        values = pa.array(values, pa.string())
    if pa.types.is_dictionary(values.type):
        codes, distinct = encode(values)
        return as_numbers(distinct, decimal_mark)[codes]
    if pa.types.is_float32(values.type) or pa.types.is_decimal(values.type):
        # Going through the decimal text makes 0.1 the same number in every file format.
        values = pc.cast(values, pa.string())
    elif pa.types.is_temporal(values.type):
        return np.full(len(values), np.nan)
    if decimal_mark == POINT or not is_text(values.type):
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pc.cast(values[:_TRIAL_ROWS], pa.float64(), safe=False)
            return np.asarray(pc.cast(values, pa.float64(), safe=False).fill_null(np.nan))
    return _parse_numbers(as_text(values), decimal_mark)


def without_currency(text: Column) -> Column:
    """Return amounts of money without currency signs, and with a minus first where accountants write (5) or 5-."""
    bare = pc.replace_substring_regex(text, r"\s*\p{Sc}\s*", "")
    return pc.replace_substring_regex(bare, r"^\((.+)\)$|^(.+)-$", r"-\1\2")


def as_amounts(values: Column) -> np.ndarray:
    """Return amounts of money as floats, shape (rows,): "$5" is 5, "(5)" is -5, and a non-number is NaN."""
    codes, distinct = encode(values)
    return as_numbers(without_currency(as_text(distinct)))[codes]


def _parse_numbers(text: Column, decimal_mark: str) -> np.ndarray:
    """Parse strings such as "1,234.5", "1.234,5" or "5%" as floats, shape (rows,), with NaN for any other text.

    This is `tlbandit.numbers.parse_column` for a whole Arrow column at once.
    """
    fits = {mark: np.asarray(pc.match_substring_regex(text, f"^{PATTERNS[mark].pattern}$")) for mark in (POINT, COMMA)}
    needed = [mark for mark in fits if np.any(fits[mark] & ~fits[other_mark(mark)])]
    if needed:
        decimal_mark = COMMA if needed == [COMMA] else POINT
    fits[other_mark(decimal_mark)] = fits[other_mark(decimal_mark)] & ~fits[decimal_mark]
    numbers = np.full(len(text), np.nan)
    for mark, rows in fits.items():
        cells = text.filter(rows)
        divisor = np.where(pc.ends_with(cells, "%"), 100.0, 1.0)
        for old, new in REPLACEMENTS[mark].items():
            cells = pc.replace_substring(cells, old, new)
        numbers[rows] = np.asarray(pc.cast(cells, pa.float64())) / divisor
    return numbers
