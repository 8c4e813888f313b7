"""JSON Lines, or one JSON array of records. Numbers are kept as they are written."""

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

_BLOCK = 2**23
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda name: None)


def read_json(path: Path, encoding: str | None) -> Iterator[Piece]:
    with open_text(path, encoding) as text:
        line, block = 1, text.read(_BLOCK)
        is_array, is_decision_log = block.lstrip().startswith("["), False
        while block.strip() or text.share_read < 1:
            is_decision_log = is_decision_log or '"tlbandit_log": ' in block
            torn: list[int] = []
            if is_array:
                records, place = _records(path, block + text.read(-1), lambda number: number), "record {}".format
                numbers: Sequence[int] = range(1, len(records) + 1)
            else:
                lines = block.split("\n")
                filled = [number for number, own in enumerate(lines, line) if own.strip()]
                numbers, place = (
                    filled if len(filled) < len(lines) - 1 else range(line, line + len(filled)),
                    "line {}".format,
                )
                if filled and filled[-1] != numbers[-1]:
                    numbers = filled
                joined = "[" + ",\n".join(filter(str.strip, lines)) + "]"
                try:
                    records = _records(path, joined, lambda number, filled=filled: filled[number - 1])  # type: ignore[misc]
                except InputError:
                    if not is_decision_log:
                        raise
                    records, numbers, torn = _salvage(lines, line)
            bad = next(
                (number for number, record in zip(numbers, records, strict=False) if type(record) is not dict), None
            )
            if bad or len(records) != len(numbers):
                raise InputError(f"{path}, {place(bad or numbers[0])}: expected one JSON object for each row")
            columns = dict(_columns(records, ""))
            read = partial(_read, list(columns.values()), lambda row, numbers=numbers, place=place: place(numbers[row]))  # type: ignore[misc]
            remarks = encoding_remark(text)
            if torn:
                remarks = [
                    *remarks,
                    f"without {counted(len(torn), 'torn line')} (see {path.name}, line {torn[0]:,})",
                ]
            if records:
                yield Piece(list(columns), read, text.share_read, tuple(remarks), varies=True)
            line, block = text.lines + 1, text.read(_BLOCK)
            if not block:
                return


def _records(path: Path, array: str, line_of: Callable[[int], int]) -> list:
    try:
        return _DECODER.decode(array)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path} cannot be read: line {line_of(error.lineno)} is not valid JSON ({error.msg})"
        ) from error
    except RecursionError:
        raise InputError(f"{path} cannot be read: it is nested too deeply") from None


def _salvage(lines: list[str], first: int) -> tuple[list, list[int], list[int]]:
    """A decision log's records, their lines, and the lines that a full disk or a crash cut short.

    The next record may follow on the same line.
    """
    records, numbers, torn = [], [], set()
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
    """A nested object's fields are named as in `properties.item_id`."""
    for key in dict.fromkeys(chain.from_iterable(records)):
        cells = [record.get(key) for record in records]
        if dict in set(map(type, cells)):
            yield from _columns([cell if type(cell) is dict else {} for cell in cells], f"{prefix}{key}.")
        else:
            yield prefix + key, cells


def _read(columns: list[list], place: Callable[[int], str], positions: Sequence[int], as_sample: bool) -> Rows:
    return Rows([_array(columns[position][: SAMPLE_ROWS if as_sample else None]) for position in positions], place)


def _array(cells: list) -> pa.Array:
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {list}:
        return pa.array([cell and list(map(_spell, cell)) for cell in cells], pa.list_(pa.string()))
    return pa.array(cells if kinds <= {str} else list(map(_spell, cells)), pa.string())


def _spell(cell: Any) -> str | None:
    if isinstance(cell, list):
        return "|".join(_spell(part) or "" for part in cell)
    return cell if cell is None or isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)
