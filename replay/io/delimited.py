"""Delimited text, which Arrow parses a block at a time. Around it are the search for the header, and our errors."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from tlbandit.errors import InputError, counted

from .columns import Wanted, is_usual
from .files import Text, open_text
from .pieces import HEADER_SEARCH_ROWS, Piece, Rows

_FIRST_BLOCK, _BLOCK, _LONGEST_CELL = 2**20, 2**23, 2**24
_DELIMITERS = (",", ";", "\t", "|", "::", " ")
_STAND_IN = "\x1f"  # for "::", since Arrow takes one character
_PACKED = re.compile(r"\S+-[01]( \S+-[01])+")
ONE_ROW_EACH = "holds several items; each impression needs its own row, with its item and its click"


@dataclass(frozen=True)
class Layout:
    """Of a published file, whose cells are never quoted. A column whose name is "" is skipped."""

    delimiter: str
    header: Sequence[str]
    has_header: bool = False
    encoding: str | None = None


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    quoting: str = "doubled"  # or "backslash", or "none"

    @cached_property
    def quoted(self) -> re.Pattern[str]:
        """A quoted cell with the delimiter before it, which may be followed by spaces."""
        return re.compile(rf"(?:^|(?<={re.escape(self.delimiter)})){self._spaces}({self._cell})", re.MULTILINE)

    @cached_property
    def sound(self) -> re.Pattern[str]:
        """Text up to the first quote that opens a cell and does not close where the cell ends."""
        edge = re.escape(self.delimiter) + r"\n"
        opening = rf"(?:(?<![^{edge}])|(?<=[{edge}] )|(?<=[{edge}]  ))"
        return re.compile(rf'(?:[^"]*+(?:{opening}{self._cell}{self._spaces}(?![^{edge}])|(?!{opening})"))*+[^"]*+')

    @property
    def _cell(self) -> str:
        return r'"(?:[^"\\]++|\\[\s\S]|"")*+"' if self.quoting == "backslash" else r'"(?:[^"]++|"")*+"'

    @property
    def _spaces(self) -> str:
        return "" if self.delimiter == " " else " *+"

    def parse(self, block: str, names: list[str] | None = None, wanted: Sequence[str] = ()) -> pa.Table:
        """Every record is a row, even an empty one. Without `names`, the first is the header."""
        data = block.encode()
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter,
                quote_char=False if self.quoting == "none" else '"',
                escape_char="\\" if self.quoting == "backslash" else False,
                newlines_in_values=True,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted
            ),
        )

    def tidy(self, block: str) -> str:
        """Arrow takes a quote after a space for a part of the cell."""
        spaced = self.quoting != "none" and self.delimiter != " " and ' "' in block
        return self.quoted.sub(r"\1", block) if spaced and f"{self.delimiter} " in block else block

    def records(self, block: str) -> list[tuple[str, int]]:
        """Each record's text, and its number of cells."""
        masked = block if self.quoting == "none" else self.quoted.sub(lambda cell: "x" * len(cell[0]), block)
        records, start = [], 0
        for line in masked.removesuffix("\n").split("\n"):
            records.append((block[start : start + len(line)], line.count(self.delimiter) + 1))
            start += len(line) + 1
        return records


def read_delimited(path: Path, wanted: Wanted, encoding: str | None, layout: Layout | None = None) -> Iterator[Piece]:
    with open_text(path, encoding or (layout.encoding if layout else None)) as text:
        block = text.read(_FIRST_BLOCK)
        if not block.strip():
            return
        if layout:
            delimiter, header, skipped = layout.delimiter, list(layout.header), int(layout.has_header)
        else:
            delimiter, header, skipped = _find_header(block, wanted, str(path))
        dialect = _Dialect(_STAND_IN if delimiter == "::" else delimiter, "none" if layout else "doubled")
        remarks = (*["no header"] * (not skipped and not layout), *encoding_remark(text))
        block, line = "".join(block.split("\n", skipped)[skipped:]), skipped + 1
        while True:
            dialect, block = _whole_records(
                text, dialect, block.replace("::", _STAND_IN) if delimiter == "::" else block, line
            )
            read = partial(_parse, dialect, dialect.tidy(block), len(header), f"{path}", line, not layout)
            yield Piece(header, read, text.share_read, remarks)
            line, block = text.lines + 1, text.read(_BLOCK)
            if not block:
                return


def encoding_remark(text: Text) -> list[str]:
    return [] if re.match(r"utf[-_]?8", text.encoding, re.IGNORECASE) else [f"read as {text.encoding}"]


def _whole_records(text: Text, dialect: _Dialect, block: str, line: int) -> tuple[_Dialect, str]:
    """The block with the rest of any cell that it ends in, and the dialect in which its quotes are sound.

    After a quote that is not closed, Arrow would read on through other rows without a word.
    """
    if dialect.quoting == "none" or '"' not in block:
        return dialect, block
    broken_at = 0
    for trial in dict.fromkeys([dialect, replace(dialect, quoting="backslash")]):
        end = 0
        while (end := trial.sound.match(block, end).end()) < len(block):  # type: ignore[union-attr]
            if (
                trial.quoted.match(block, end)
                or len(block) - end > _LONGEST_CELL
                or not (more := text.read(_FIRST_BLOCK))
            ):
                break
            block += more
        else:
            return trial, block
        broken_at = max(broken_at, end)
    if dialect.delimiter in ("\t", _STAND_IN):  # hand-made TSV leaves quotes as they are
        return replace(dialect, quoting="none"), block
    line += block.count("\n", 0, broken_at)
    raise InputError(f"{text.path}, line {line}: a quote opens here and is not closed where its cell ends")


def _parse(
    dialect: _Dialect, block: str, width: int, source: str, line: int, pads: bool, positions: Sequence[int], _: bool
) -> Rows:
    names = list(map(str, range(width)))
    wanted = [names[position] for position in positions]
    if not block:
        return Rows([pa.array([], pa.string()) for _ in wanted], str)
    try:
        table = dialect.parse(block, names, wanted)
    except pa.ArrowInvalid:
        table = dialect.parse(_evened(dialect, block, width, source, line, pads), names, wanted)
    # Only the few rows that span lines are remembered.
    spanning = np.zeros(0, int)
    if dialect.quoting != "none" and '"' in block and len(table) < block.count("\n") + (block[-1] != "\n"):
        extra = [record.count("\n") for record, _ in dialect.records(block)]
        spanning = np.repeat(np.arange(len(extra)), extra)
    return Rows(table.columns, lambda row: f"line {line + row + np.searchsorted(spanning, row)}")


def _evened(dialect: _Dialect, block: str, width: int, source: str, line: int, pads: bool) -> str:
    """Empty cells at the end of a row may be left out, or be too many."""
    rows = []
    for record, cells in dialect.records(block):
        row = record if cells <= width else record.rstrip(dialect.delimiter + " ")
        cells -= record.count(dialect.delimiter) - row.count(dialect.delimiter)
        if cells > width or (cells < width and not pads and row.strip()):
            shown = record.replace(_STAND_IN, "::")[:60]
            raise InputError(
                f"{source}, line {line}: {shown!r} has {counted(cells, 'cell')}, "
                f"and the table {counted(width, 'column')}"
            )
        rows.append(row + dialect.delimiter * (width - cells))
        line += record.count("\n") + 1
    return "\n".join(rows) + "\n"


def _find_header(block: str, wanted: Wanted, source: str) -> tuple[str, list[str], int]:
    """The delimiter, the columns' names, and the number of lines before the first row."""
    lines = block.split("\n", 20 * HEADER_SEARCH_ROWS)[: 20 * HEADER_SEARCH_ROWS]
    candidates = []
    for start in islice((number for number, line in enumerate(lines) if line.strip()), HEADER_SEARCH_ROWS):
        # A name may span lines.
        end = next(
            (end for end in range(start + 1, start + 5) if not "".join(lines[start:end]).count('"') % 2), start + 1
        )
        splits = [(*split, start, end) for split in _splits("\n".join(lines[start:end]))]
        named = [split for split in splits if wanted.required and not wanted.missing(split[1])]
        usual = max(
            named or splits,
            key=lambda split: (split[0] != " " or len(splits) == 1, sum(map(is_usual, split[1])), _filled(split[1])),
        )
        candidates.append(usual if usual[0] != " " or _filled(usual[1]) == sum(map(is_usual, usual[1])) else splits[0])
    if (chosen := choose_header([cells for _, cells, _, _ in candidates], wanted, source)) is not None:
        number, is_header = chosen
        delimiter, cells, start, end = candidates[number]
        return (delimiter, cells, end) if is_header else (delimiter, places(len(cells)), start)
    raise InputError(f"{source} is empty")


def _splits(line: str) -> Iterator[tuple[str, list[str]]]:
    """The line's cells under each delimiter that it holds; under a comma in any case."""
    for delimiter in (delimiter for delimiter in _DELIMITERS if delimiter == "," or delimiter in line):
        for quoting in ("doubled", "none"):
            dialect = _Dialect(_STAND_IN if delimiter == "::" else delimiter, quoting)
            with suppress(pa.ArrowInvalid):
                names = dialect.parse(dialect.tidy(line.replace(delimiter, dialect.delimiter)) + "\n").column_names
                yield delimiter, [name.strip() for name in names]
                break


def _filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def places(count: int) -> list[str]:
    """As names for columns that have none."""
    return [f"column {number + 1}" for number in range(count)]


def choose_header(rows: Sequence[list[str]], wanted: Wanted, source: str) -> tuple[int, bool] | None:
    """Among a table's first rows: the one that it starts with, below any title, and whether that is a header."""
    if not any(map(_filled, rows)):
        return None
    widest = max(map(_filled, rows))
    first = next(number for number, cells in enumerate(rows) if _filled(cells) >= max(widest - 1, min(widest, 2)))
    if not wanted.required:
        return first, True
    named = [number for number, cells in enumerate(rows) if not replace(wanted, renamed=wanted.named).missing(cells)]
    if named:  # a title such as "Item:, all" may come before it
        return max(named, key=lambda number: (sum(map(is_usual, rows[number])) > 1, number == named[0])), True
    if wanted.positions:
        return first, _looks_like_names(rows[first], rows[first + 1 :])
    if packed := next((cell for cell in rows[-1] if _PACKED.fullmatch(cell)), None):
        raise InputError(f"{source}: {packed[:60]!r} {ONE_ROW_EACH}")
    closest = min(
        rows, key=lambda cells: (len(wanted.missing(cells)), -sum(map(is_usual, cells)), cells is not rows[first])
    )
    raise wanted.not_found(closest, source, wanted.missing(closest)[0])


def _looks_like_names(first: list[str], rest: Sequence[list[str]]) -> bool:
    """It does if it has a usual name, or no digit where every later row has one."""
    has_digit = re.compile(r"\d").search
    later = [cells for cells in rest if len(cells) == len(first)]
    return any(
        (is_usual(name) and all(cells[place] != name for cells in later))
        or (name and later and not has_digit(name) and all(has_digit(cells[place]) for cells in later))
        for place, name in enumerate(first)
    )
