"""Reads JSON Lines, or one JSON array of records.

Arrow parses a block of lines several times as fast as Python, but only if each field keeps to one type and every key
can be a column. Any other block is decoded in Python, which also finds the line of an error.
"""

import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tlbandit.errors import InputError, counted

from .cells import Column, is_list
from .columns import Wanted
from .delimited import encoding_remark
from .fields import MAX_RARE_FIELDS, FieldChooser
from .files import open_text
from .pieces import Piece
from .records import EXACT_JSON, from_json_values, piece_of, without_lone_surrogates

_BLOCK = 2**23  # This many characters are read at a time.
# Arrow gives every key a cell in every object, so it parses a block in slices, between which the fields are counted.
_SLICE = 2**19  # A slice has about this many bytes, or fewer if it could otherwise have too many cells.
_MAX_SLICE_CELLS = 2**26
_MAX_ARROW_DEPTH = 50  # Arrow's stack overflows on records that are nested thousands deep.
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # As signed bytes, these are 1 and -1.
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))
_EXACT_FLOATS = 2.0**53  # A float holds every whole number up to this one exactly.
# Every line of a decision log has these fields, which tell it from an object within a torn line.
_DECISION_LOG_FIELDS = {"decision_id", "time", "item", "reward", "tlbandit_log"}


def read_json(path: Path, wanted: Wanted, encoding: str | None, chooser: FieldChooser) -> Iterator[Piece]:
    """Yield a JSON Lines file, or a file with one JSON array of objects, as pieces with a column for each field.

    The `chooser` says which keys are fields. Invalid JSON raises an InputError, except that a decision log's
    truncated lines are skipped with a remark.
    """
    with open_text(path, encoding) as text:
        line = 1
        block = text.read(_BLOCK)
        is_array = re.match(r"\s*(\[|\{\s*\n)", block) is not None  # An indented object is an array of one record.
        is_decision_log = False
        parser = _ArrowParser(chooser)
        while block:
            is_decision_log = is_decision_log or '"tlbandit_log"' in block
            remarks = encoding_remark(text)
            block = without_lone_surrogates(block + text.read(-1) if is_array else block)
            numbers: Sequence[int]
            if is_array:
                records = _decode_array(path, block, lambda number: number)
                records = records if isinstance(records, list) else [records]
                numbers = range(1, len(records) + 1)
                table = _table_of(path, records, "record", numbers, chooser)
            elif not is_decision_log and (table := parser.parse(block)) is not None:
                numbers = range(line, line + len(table))
            else:
                records, numbers, torn = _decode_lines(path, block, line, is_decision_log)
                table = _table_of(path, records, "line", numbers, chooser)
                del records  # They take many times the memory of the table, and must not last into the next block.
                if torn:
                    lines = counted(len(torn), "torn line")
                    remarks.append(f"was read without {lines} (see {path.name}, line {torn[0]:,})")
            if len(table):
                piece = piece_of(table, wanted, partial(_place, "record" if is_array else "line", numbers))
                yield piece._replace(share_read=text.share_read, remarks=tuple(remarks), varies=True)
            line = text.lines + 1
            block = text.read(_BLOCK)


class _ArrowParser:
    """Parses a file's blocks with Arrow, and keeps text that looks like a date as text, since it may be an ID."""

    def __init__(self, chooser: FieldChooser) -> None:
        self._chooser = chooser
        self._text_fields: pa.Schema | None = None  # Arrow took these for dates in the lines so far.

    def parse(self, block: str) -> pa.Table | None:
        """Return the block as a table with a row for each line, or None if Arrow cannot read it exactly."""
        data = block.rstrip().encode()
        if not data or self._chooser.has_left_out or _depth(data) > _MAX_ARROW_DEPTH:
            return None
        line_count = data.count(b"\n") + 1
        try:
            table = self._read_slices(data)
        except pa.ArrowException:
            return None
        if table is None or len(table) != line_count or any(map(_may_have_lost_digits, table.columns)):
            return None
        self._chooser.keep_all(table.schema, line_count)
        return table

    def _read_slices(self, data: bytes) -> pa.Table | None:
        """Parse JSON Lines a few at a time, and return None as soon as they have too many different keys."""
        tables = []
        schema = pa.schema([])
        excess_fields = 0
        for lines in _slices(data, _SLICE):
            if _most_cells(lines) > _MAX_SLICE_CELLS:
                return None
            table = self._read_with_dates_as_text(lines)
            tables.append(table)
            wider = pa.unify_schemas([schema, table.schema], promote_options="permissive")
            if wider != schema:
                schema = wider
                excess_fields = self._chooser.field_count(schema) - MAX_RARE_FIELDS
            # Beyond the allowance for rare fields, there may be as many as the average line spells out.
            if excess_fields > 0 and excess_fields * len(table) > lines.count(b'":'):
                return None
        return pa.concat_tables(tables, promote_options="permissive").combine_chunks()

    def _read_with_dates_as_text(self, data: bytes) -> pa.Table:
        """Parse JSON Lines, and parse them again if Arrow took any text for dates."""
        table = self._read(data)
        if date_fields := _dates_as_text(pa.struct(table.schema)):
            known = [self._text_fields] if self._text_fields else []
            self._text_fields = pa.unify_schemas([*known, pa.schema(date_fields)])
            table = self._read(data)
        return table

    def _read(self, data: bytes) -> pa.Table:
        """Parse JSON Lines, inferring the type of every field that is not known to be text."""
        read_options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
        parse_options = pyarrow.json.ParseOptions(explicit_schema=self._text_fields)
        return pyarrow.json.read_json(pa.BufferReader(data), read_options, parse_options)


def _slices(data: bytes, size: int) -> Iterator[bytes]:
    """Yield JSON Lines in parts of about `size` bytes, each of which is one line or within `_MAX_SLICE_CELLS`."""
    stream = io.BytesIO(data)
    while lines := stream.read(size) + stream.readline():
        if size and _most_cells(lines) > _MAX_SLICE_CELLS:
            yield from _slices(lines, size // 2)
        else:
            yield lines


def _most_cells(data: bytes) -> int:
    """Return an upper bound on the cells that JSON text needs as a table: its objects times its keys."""
    characters = np.frombuffer(data, np.uint8)
    objects = np.count_nonzero(characters == ord("{"))
    keys = np.count_nonzero(characters == ord(":"))
    return int(objects) * int(keys)


def _depth(data: bytes) -> int:
    """Return how deeply the brackets and braces of JSON text are nested."""
    steps = np.frombuffer(data.translate(_DEPTH_STEPS, _NOT_BRACKETS), np.int8)
    return int(np.cumsum(steps, dtype=np.int32).max(initial=0))


def _dates_as_text(kind: pa.DataType) -> pa.DataType | None:
    """Return a type cut down to the fields that are timestamps, with strings in their place, or None if it has none."""
    if pa.types.is_timestamp(kind):
        return pa.string()
    if is_list(kind):
        entry = _dates_as_text(kind.value_type)
        return None if entry is None else pa.list_(entry)
    if not pa.types.is_struct(kind):
        return None
    fields = [(field.name, _dates_as_text(field.type)) for field in kind]
    kept = [(name, field_type) for name, field_type in fields if field_type is not None]
    return pa.struct(kept) if kept else None


def _may_have_lost_digits(column: Column) -> bool:
    """Return whether a column holds, at any depth, a float so large that it may be a rounded whole number."""
    if is_list(column.type):
        return _may_have_lost_digits(pc.list_flatten(column))
    if pa.types.is_struct(column.type):
        return any(map(_may_have_lost_digits, column.flatten()))
    return pa.types.is_floating(column.type) and (pc.max(pc.abs(column)).as_py() or 0) >= _EXACT_FLOATS


def _table_of(path: Path, records: list, unit: str, numbers: Sequence[int], chooser: FieldChooser) -> pa.Table:
    """Return decoded JSON objects as an Arrow table with a row for each, in which every scalar is a string.

    For error messages, `numbers` has each object's number in the file, and `unit` is "line" or "record".
    """
    bad = next((number for number, record in zip(numbers, records, strict=False) if type(record) is not dict), None)
    if bad or len(records) != len(numbers):
        raise InputError(f"{path}, {unit} {bad or numbers[0]}: expected one JSON object for each row")
    try:
        fields = from_json_values(records, chooser)
    except RecursionError:
        raise InputError(f"{path} cannot be read: it is nested too deeply") from None
    return pa.Table.from_struct_array(fields) if pa.types.is_struct(fields.type) else pa.table({})


def _place(unit: str, numbers: Sequence[int], row: int) -> str:
    """Return where a piece's row is in its file, such as "line 12" or "record 12"."""
    return f"{unit} {numbers[row]}"


def _decode_lines(path: Path, block: str, first: int, is_decision_log: bool) -> tuple[list, Sequence[int], list[int]]:
    """Return the records in a block of JSON Lines, their line numbers, and the numbers of any truncated lines.

    The block starts at line `first`. Invalid JSON raises an InputError unless the file is a decision log.
    """
    lines = block.split("\n")
    filled = [number for number, line in enumerate(lines, first) if line.strip()]
    array = "[" + ",\n".join(filter(str.strip, lines)) + "]"
    try:
        records = _decode_array(path, array, lambda number: filled[number - 1])
    except InputError:
        if not is_decision_log:
            raise
        return _salvage(lines, first)
    # The line numbers are kept for error messages, and a range takes far less memory than a list.
    consecutive = range(first, first + len(filled))
    has_gaps = bool(filled) and filled[-1] != consecutive[-1]
    return records, filled if has_gaps else consecutive, []


def _decode_array(path: Path, array: str, line_of: Callable[[int], int]) -> list:
    """Return the elements of a JSON array, or raise an InputError that names the invalid line.

    `line_of` maps a line number within `array` to the line number in the file.
    """
    try:
        return EXACT_JSON.decode(array)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path} cannot be read: line {line_of(error.lineno)} is not valid JSON ({error.msg})"
        ) from error
    except RecursionError:
        raise InputError(f"{path} cannot be read: it is nested too deeply") from None


def _salvage(lines: list[str], first: int) -> tuple[list, list[int], list[int]]:
    """Return a damaged decision log's intact records, their line numbers, and the numbers of its truncated lines.

    Lines are numbered from `first`. A full disk or a crash can cut a record short, and the next record may then
    follow on the same line.
    """
    records = []
    numbers = []
    torn = set()
    for number, line in enumerate(lines, first):
        start = 0 if line.strip() else -1
        while start >= 0:
            try:
                record, end = EXACT_JSON.raw_decode(line, start)
            except (json.JSONDecodeError, RecursionError):
                record = None
            if type(record) is dict and record.keys() >= _DECISION_LOG_FIELDS:
                records.append(record)
                numbers.append(number)
            else:
                torn.add(number)
                end = start + 1
            start = line.find("{", end)
    return records, numbers, sorted(torn)
