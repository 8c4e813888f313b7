"""Reads delimited text such as CSV and TSV.

Arrow parses the text a block at a time. This module finds the delimiter and the header, and reports malformed rows.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tlbandit.errors import InputError, counted

from .columns import Wanted
from .files import Text, open_text
from .header import choose_header, count_filled, count_usual, places
from .pieces import HEADER_SEARCH_ROWS, NO_HEADER, Piece, Rows

# These three sizes are in characters.
_FIRST_BLOCK = 2**20
_BLOCK = 2**23
_LONGEST_CELL = 2**24

_MAX_HEADER_LINES = 4  # A header may span lines, because a quoted name may hold a line break.
_DELIMITERS = (",", ";", "\t", "|", "::", " ")
_DOUBLE_COLON_STAND_IN = "\x1f"  # It replaces "::", because Arrow's delimiter must be one character.


@dataclass(frozen=True)
class Layout:
    """The known format of a published data set's file, whose cells are never quoted.

    `header` names the columns, and a column named "" is skipped. If `has_header`, the file's first line is dropped.
    """

    delimiter: str
    header: Sequence[str]
    has_header: bool = False
    encoding: str | None = None


@dataclass(frozen=True)
class _Dialect:
    """The delimiter and the quoting style of a delimited file.

    `quoting` says how a quote inside a quoted cell is escaped: "doubled" or "backslash". With "none", a quote is an
    ordinary character.
    """

    delimiter: str
    quoting: str = "doubled"

    @cached_property
    def quoted(self) -> re.Pattern[str]:
        """Return a pattern for a quoted cell that follows a delimiter or starts a line, with any spaces before it.

        Group 1 is the cell, with its quotes and without the spaces.
        """
        return re.compile(rf"(?:^|(?<={re.escape(self.delimiter)})){self._spaces}({self._cell})", re.MULTILINE)

    @cached_property
    def well_quoted(self) -> re.Pattern[str]:
        """Return a pattern for the text up to the first quote that opens a cell and is not closed where it ends."""
        edge = re.escape(self.delimiter) + r"\n"
        opening = rf"(?:(?<![^{edge}])|(?<=[{edge}] )|(?<=[{edge}]  ))"
        return re.compile(rf'(?:[^"]*+(?:{opening}{self._cell}{self._spaces}(?![^{edge}])|(?!{opening})"))*+[^"]*+')

    @property
    def _cell(self) -> str:
        """Return the regular expression for one quoted cell, including its quotes."""
        return r'"(?:[^"\\]++|\\[\s\S]|"")*+"' if self.quoting == "backslash" else r'"(?:[^"]++|"")*+"'

    @property
    def _spaces(self) -> str:
        """Return the regular expression for the spaces that may pad a quoted cell."""
        return "" if self.delimiter == " " else " *+"

    def parse(self, block: str, names: list[str] | None = None, wanted: Sequence[str] = ()) -> pa.Table:
        """Parse a block of text into an Arrow table with a row for every record, even an empty one.

        `names` names all the columns; without it, the first record is the header. If `wanted` lists any columns, only
        those are returned, as strings.
        """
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

    def with_stand_in(self, block: str) -> str:
        """Return text from the file with each "::" replaced by its one-character stand-in, if it is the delimiter."""
        return block.replace("::", self.delimiter) if self.delimiter == _DOUBLE_COLON_STAND_IN else block

    def tidy(self, block: str) -> str:
        """Return the block without the spaces between a delimiter and an opening quote.

        Arrow would take a quote that follows a space for part of the cell's text.
        """
        spaced = self.quoting != "none" and self.delimiter != " " and ' "' in block
        return self.quoted.sub(r"\1", block) if spaced and f"{self.delimiter} " in block else block

    def records(self, block: str) -> list[tuple[str, int]]:
        """Split a block into records, which may span lines, and return each one's text and number of cells."""
        # Masking the quoted cells hides the delimiters and line breaks inside them.
        masked = block if self.quoting == "none" else self.quoted.sub(lambda cell: "x" * len(cell[0]), block)
        records = []
        start = 0
        for line in masked.removesuffix("\n").split("\n"):
            records.append((block[start : start + len(line)], line.count(self.delimiter) + 1))
            start += len(line) + 1
        return records


def read_delimited(path: Path, wanted: Wanted, encoding: str | None, layout: Layout | None = None) -> Iterator[Piece]:
    """Yield a delimited text file as pieces that each hold whole records. A blank file yields nothing.

    Unless `layout` states them, the delimiter and the header are detected with the help of the `wanted` columns.
    """
    with open_text(path, encoding or (layout.encoding if layout else None)) as text:
        block = text.read(_FIRST_BLOCK)
        if not block.strip():
            return
        if layout:
            delimiter = layout.delimiter
            header = list(layout.header)
            skipped = int(layout.has_header)
        else:
            delimiter, header, skipped = _find_header(block, wanted, str(path))
        dialect = _Dialect(_one_character(delimiter), "none" if layout else "doubled")
        remarks = tuple(encoding_remark(text))
        if not skipped and not layout:
            remarks = (NO_HEADER, *remarks)
        block = "".join(block.split("\n", skipped)[skipped:])
        line = skipped + 1
        while True:
            dialect, block = _whole_records(text, dialect, dialect.with_stand_in(block), line)
            read = partial(_parse, dialect, dialect.tidy(block), len(header), f"{path}", line, not layout)
            yield Piece(header, read, text.share_read, remarks)
            line = text.lines + 1
            block = text.read(_BLOCK)
            if not block:
                return


def _one_character(delimiter: str) -> str:
    """Return a delimiter unchanged, except that "::" becomes a control character, since Arrow needs a single one."""
    return _DOUBLE_COLON_STAND_IN if delimiter == "::" else delimiter


def encoding_remark(text: Text) -> list[str]:
    """Return a list with one note for the user that names the file's encoding, or an empty list if it is UTF-8."""
    return [] if re.match(r"utf[-_]?8", text.encoding, re.IGNORECASE) else [f"was read as {text.encoding}"]


def _whole_records(text: Text, dialect: _Dialect, block: str, line: int) -> tuple[_Dialect, str]:
    """Return a dialect in which the block's quotes are well formed, and the block extended to end outside any quotes.

    If the block ends inside a quoted cell, more is read from `text`. If no dialect fits, raise an InputError, counting
    lines from `line`. This check is needed because Arrow silently swallows the rows after an unclosed quote.
    """
    if dialect.quoting == "none" or '"' not in block:
        return dialect, block
    broken_at = 0
    for trial in dict.fromkeys([dialect, replace(dialect, quoting="backslash")]):
        end = 0
        while (end := trial.well_quoted.match(block, end).end()) < len(block):  # type: ignore[union-attr]
            closes_too_early = trial.quoted.match(block, end)
            if closes_too_early or len(block) - end > _LONGEST_CELL:
                break
            more = text.read(_FIRST_BLOCK)
            if not more:
                break
            block += dialect.with_stand_in(more)
        else:
            return trial, block
        broken_at = max(broken_at, end)
    if dialect.delimiter in ("\t", _DOUBLE_COLON_STAND_IN):  # Hand-made TSV does not escape its quotes.
        return replace(dialect, quoting="none"), block
    line += block.count("\n", 0, broken_at)
    raise InputError(f"{text.path}, line {line}: a quote opens here and is not closed where its cell ends")


def _parse(
    dialect: _Dialect, block: str, width: int, source: str, line: int, pads: bool, positions: Sequence[int], _: bool
) -> Iterator[Rows]:
    """Parse a block of records with `width` columns, and yield the columns at `positions` as strings.

    The block starts at `line` of the file `source`. If `pads`, rows that are too short are filled with empty cells.
    The last argument is the `as_sample` flag of `Piece.read`; it is ignored, and all rows are returned.
    """
    names = list(map(str, range(width)))
    wanted = [names[position] for position in positions]
    if not block:
        yield Rows([pa.array([], pa.string()) for _ in wanted], str)
        return
    try:
        table = dialect.parse(block, names, wanted)
    except pa.ArrowInvalid:
        table = dialect.parse(_evened(dialect, block, width, source, line, pads), names, wanted)
    # To find a row's line later, only the few rows that span lines are remembered, once for each extra line.
    spanning = np.zeros(0, int)
    if dialect.quoting != "none" and '"' in block and len(table) < block.count("\n") + (block[-1] != "\n"):
        extra = [record.count("\n") for record, _ in dialect.records(block)]
        spanning = np.repeat(np.arange(len(extra)), extra)
    columns = table.columns
    if dialect.delimiter == _DOUBLE_COLON_STAND_IN and '"' in block:  # A quoted cell may hold the delimiter.
        columns = [pc.replace_substring(column, _DOUBLE_COLON_STAND_IN, "::") for column in columns]
    yield Rows(columns, lambda row: f"line {line + row + np.searchsorted(spanning, row)}")


def _evened(dialect: _Dialect, block: str, width: int, source: str, line: int, pads: bool) -> str:
    """Return the block with exactly `width` cells in each record, by adding or removing empty cells at its end.

    Raise an InputError for a record that is still too long, or for one that is short but not blank unless `pads`.
    """
    rows = []
    for record, cells in dialect.records(block):
        row = record if cells <= width else record.rstrip(dialect.delimiter + " ")
        cells -= record.count(dialect.delimiter) - row.count(dialect.delimiter)
        if cells > width or (cells < width and not pads and row.strip()):
            shown = record.replace(_DOUBLE_COLON_STAND_IN, "::")[:60]
            raise InputError(
                f"{source}, line {line}: {shown!r} has {counted(cells, 'cell')}, "
                f"and the table {counted(width, 'column')}"
            )
        rows.append(row + dialect.delimiter * (width - cells))
        line += record.count("\n") + 1
    return "\n".join(rows) + "\n"


class _Split(NamedTuple):
    """A record's cells under one choice of delimiter."""

    delimiter: str
    cells: list[str]


def _find_header(block: str, wanted: Wanted, source: str) -> tuple[str, list[str], int]:
    """Return the delimiter, the column names and the number of lines before the data, from a file's first block."""
    max_lines = 20 * HEADER_SEARCH_ROWS  # This leaves room for blank lines.
    lines = block.split("\n", max_lines)[:max_lines]
    starts = list(islice((number for number, line in enumerate(lines) if line.strip()), HEADER_SEARCH_ROWS))
    ends = [_record_end(lines, start) for start in starts]
    splits = [_best_split("\n".join(lines[start:end]), wanted) for start, end in zip(starts, ends, strict=True)]
    chosen = choose_header([split.cells for split in splits], wanted, source)
    if chosen is None:
        raise InputError(f"{source} is empty")
    number, is_header = chosen
    delimiter, cells = splits[number]
    if is_header:
        return delimiter, cells, ends[number]
    return delimiter, places(len(cells)), starts[number]


def _record_end(lines: list[str], start: int) -> int:
    """Return the index just past the record that begins at `lines[start]`, which runs on until its quotes pair up.

    The record is taken to be one line if they do not pair up within a few lines, or if those lines are not one record
    under any delimiter. That happens when the first quote is an inch mark, or closes a cell from an earlier line.
    """
    for end in range(start + 1, start + _MAX_HEADER_LINES + 1):
        record = "\n".join(lines[start:end])
        if record.count('"') % 2 == 0:
            is_one_record = end == start + 1 or any(map(_is_plausible, _splits(record)))
            return end if is_one_record else start + 1
    return start + 1


def _best_split(record: str, wanted: Wanted) -> _Split:
    """Return the delimiter under which a record looks most like a header, with the record's cells.

    A split that has all the required columns is preferred, then a delimiter other than the space, then more usual
    column names, then more non-empty cells. The space is accepted only if every non-empty cell is a usual name.
    """
    splits = list(_splits(record))

    def rank(split: _Split) -> tuple[bool, int, int]:
        return split.delimiter != " " or len(splits) == 1, count_usual(split.cells), count_filled(split.cells)

    complete = [split for split in splits if wanted.required and not wanted.missing(split.cells)]
    best = max(complete or splits, key=rank)
    return best if _is_plausible(best) else splits[0]


def _is_plausible(split: _Split) -> bool:
    """Return whether a split could be a header. One at spaces could only if every non-empty cell is a usual name."""
    return split.delimiter != " " or count_filled(split.cells) == count_usual(split.cells)


def _splits(line: str) -> Iterator[_Split]:
    """Yield the line's cells under the comma, and then under each other known delimiter that the line contains.

    `line` may hold quoted line breaks. A delimiter under which it is not exactly one record is skipped.
    """
    for delimiter in _DELIMITERS:
        if delimiter != "," and delimiter not in line:
            continue
        for quoting in ("doubled", "none"):
            dialect = _Dialect(_one_character(delimiter), quoting)
            with suppress(pa.ArrowInvalid):
                record = dialect.tidy(line.replace(delimiter, dialect.delimiter))
                table = dialect.parse(record + "\n")
                if not table.num_rows:  # Arrow takes the first record for the header, so any row is a second record.
                    yield _Split(delimiter, [name.strip() for name in table.column_names])
                    break
