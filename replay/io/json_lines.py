"""Reads JSON Lines, or one JSON array of records. Numbers are kept as text, exactly as they are written."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from tlbandit.errors import InputError, counted

from .delimited import encoding_remark
from .files import open_text
from .pieces import SAMPLE_ROWS, Piece, Rows

_BLOCK = 2**23  # This many characters are read at a time.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda name: None)


def read_json(path: Path, encoding: str | None) -> Iterator[Piece]:
    """Yield a JSON Lines file, or a file with one JSON array of objects, as pieces with a column for each field.

    Invalid JSON raises an InputError, except that a decision log's truncated lines are skipped with a remark.
    """
    with open_text(path, encoding) as text:
        line = 1
        block = text.read(_BLOCK)
        is_array = block.lstrip().startswith("[")
        unit = "record" if is_array else "line"
        is_decision_log = False
        while block.strip() or text.share_read < 1:
            is_decision_log = is_decision_log or '"tlbandit_log": ' in block
            torn: list[int] = []
            if is_array:
                records = _decode_array(path, block + text.read(-1), lambda number: number)
                numbers: Sequence[int] = range(1, len(records) + 1)
            else:
                records, numbers, torn = _decode_lines(path, block, line, is_decision_log)
            bad = next(
                (number for number, record in zip(numbers, records, strict=False) if type(record) is not dict), None
            )
            if bad or len(records) != len(numbers):
                raise InputError(f"{path}, {unit} {bad or numbers[0]}: expected one JSON object for each row")
            columns = dict(_columns(records, ""))
            read = partial(_read, list(columns.values()), partial(_place, unit, numbers))
            remarks = encoding_remark(text)
            if torn:
                remarks.append(f"without {counted(len(torn), 'torn line')} (see {path.name}, line {torn[0]:,})")
            if records:
                yield Piece(list(columns), read, text.share_read, tuple(remarks), varies=True)
            line = text.lines + 1
            block = text.read(_BLOCK)
            if not block:
                return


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
        return _DECODER.decode(array)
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
                record, end = _DECODER.raw_decode(line, start)
            except (json.JSONDecodeError, RecursionError):
                record = None
            if type(record) is dict and "tlbandit_log" in record:
                records.append(record)
                numbers.append(number)
            else:
                torn.add(number)
                end = start + 1
            start = line.find("{", end)
    return records, numbers, sorted(torn)


def _columns(records: list[dict], prefix: str) -> Iterator[tuple[str, list]]:
    """Yield each field's name, after `prefix`, and its value in every record, with None where a record lacks it.

    Nested objects are flattened, and their fields are named as in `properties.item_id`.
    """
    for key in dict.fromkeys(chain.from_iterable(records)):
        cells = [record.get(key) for record in records]
        if dict in set(map(type, cells)):
            yield from _columns([cell if type(cell) is dict else {} for cell in cells], f"{prefix}{key}.")
        else:
            yield prefix + key, cells


def _read(columns: list[list], place: Callable[[int], str], positions: Sequence[int], as_sample: bool) -> Rows:
    """Return the columns at `positions` as Arrow arrays, cut to the first `SAMPLE_ROWS` rows if `as_sample`."""
    limit = SAMPLE_ROWS if as_sample else None
    return Rows([_to_arrow(columns[position][:limit]) for position in positions], place)


def _to_arrow(cells: list) -> pa.Array:
    """Return JSON values as an Arrow array of strings, or of lists of strings if every non-null value is a list."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {list}:
        return pa.array([cell and list(map(_cell_to_string, cell)) for cell in cells], pa.list_(pa.string()))
    return pa.array(cells if kinds <= {str} else list(map(_cell_to_string, cells)), pa.string())


def _cell_to_string(cell: Any) -> str | None:
    """Return a JSON value as text: a string or None unchanged, a list joined by `|`, and anything else as JSON."""
    if isinstance(cell, list):
        return "|".join(_cell_to_string(part) or "" for part in cell)
    return cell if cell is None or isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)
