"""Reads a table from files of any supported format, or from a DataFrame or any table that speaks Arrow.

Every table is read through this module. It keeps only the columns that are needed, so memory use depends on those
columns and not on the size of the files.
"""

import bisect
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tlbandit.errors import InputError, counted
from tlbandit.names import plain

from .cells import Column, concatenated, is_list, is_text, list_lengths, packed
from .columns import Wanted
from .delimited import Layout, read_delimited
from .fields import FieldChooser
from .files import expand, format_of
from .json_lines import read_json
from .pieces import MAX_COLUMNS, MAX_LIST_LENGTH, NO_HEADER, Piece, Rows
from .table import Table
from .typed import ArrowStream, read_arrow, read_arrow_file, read_frame, read_parquet, read_workbook

Source: TypeAlias = str | Path | pd.DataFrame | ArrowStream | Sequence[str | Path]
MAX_ROWS = 200_000_000
MAX_KEPT_BYTES = 8 * 2**30

_MIN_ROWS_TO_EXTRAPOLATE = 100_000
_EXTRAPOLATED_SHARE = 0.8  # Sizes are projected to only this share of the input, which leaves a margin for error.
_ROLES_IN_ALL_FILES_OR_NONE = {"user", "click", "impressions", "propensity", "position"}


def files_of(source: Source) -> list[Path]:
    """Return the files that a source refers to, with patterns and folders expanded. A table in memory has none."""
    if isinstance(source, pd.DataFrame | ArrowStream):
        return []
    return expand([source] if isinstance(source, str | Path) else source)


def read_table(
    source: Source,
    wanted: Wanted,
    encoding: str | None = None,
    label: str = "the table",
    *,
    may_be_empty: bool = False,
    layout: Layout | None = None,
    worth_reading: Callable[[Table], Collection[str]] | None = None,
    constants: Callable[[Path], Mapping[str, str]] = lambda path: {},
) -> Table:
    """Return the wanted columns of a DataFrame, a file or several files as one table, without its blank rows.

    Args:
        source: A DataFrame, any table that speaks Arrow, or one or more paths, glob patterns or folders.
        wanted: The columns to read.
        encoding: The encoding of text files. By default it is detected.
        label: What messages call a DataFrame, which has no name.
        may_be_empty: Whether to accept a table without rows, instead of raising an InputError.
        layout: The delimiter and column names of a delimited file, if they are known in advance.
        worth_reading: A function that is given the first rows of all columns, and returns the keys of the columns
            without a role that should be read too.
        constants: A function that returns the constant columns that a file's path implies, as values by column
            name. It is used only for a folder or for several files.
    """
    if isinstance(source, pd.DataFrame | ArrowStream):
        collector = _Collector(label, wanted, worth_reading)
        for piece in read_frame(source, wanted) if isinstance(source, pd.DataFrame) else read_arrow(source, wanted):
            collector.add(label, piece, piece.share_read)
        return collector.table(may_be_empty)
    paths = files_of(source)
    name = str(paths[0])
    if len(paths) > 1:
        name += f" and {counted(len(paths) - 1, 'more file')}"
    collector = _Collector(str(source) if isinstance(source, str | Path) else name, wanted, worth_reading)
    has_parts = len(paths) > 1 or Path(str(source)).is_dir()
    sizes = np.array([path.stat().st_size for path in paths]) + 1  # Adding 1 keeps the total from being 0.
    for path, size, before in zip(paths, sizes, np.cumsum(sizes) - sizes, strict=True):
        implied = {**_partitions(path), **constants(path)} if has_parts else {}
        if size == 1:  # The file is empty.
            continue
        try:
            for piece in _pieces(path, wanted, encoding, layout, collector.chooser):
                share_read = (before + size * piece.share_read) / sizes.sum()
                collector.add(str(path), _with_constants(piece, implied), share_read)
        except (OSError, pa.ArrowException, zipfile.BadZipFile) as error:
            raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from error
    return collector.table(may_be_empty)


def _pieces(
    path: Path, wanted: Wanted, encoding: str | None, layout: Layout | None, chooser: FieldChooser
) -> Iterator[Piece]:
    """Return an iterator over a file's batches of rows, using the reader for the file's format."""
    match format_of(path):
        case "text":
            return read_delimited(path, wanted, encoding, layout)
        case "json":
            return read_json(path, wanted, encoding, chooser)
        case "parquet":
            return read_parquet(path, wanted)
        case "arrow" | "arrow stream" as kind:
            return read_arrow_file(path, wanted, is_stream=kind == "arrow stream")
        case "zip":
            return read_workbook(path, wanted)
        case kind:
            raise InputError(f"{path} is in the {kind} format, which is not read; save the table as CSV or Parquet")


def _partitions(path: Path) -> dict[str, str]:
    """Return the values, by column name, that Spark and Hive keep in the names of a file's folders.

    For `day=2026-03-01/part-0.parquet` the result is `{"day": "2026-03-01"}`.
    """
    found = {}
    for folder in path.parents:
        name, equals, value = folder.name.partition("=")
        if not equals:
            break
        found[name] = "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
    return found


def _with_constants(piece: Piece, constants: Mapping[str, str]) -> Piece:
    """Return the piece with a constant column appended for each name in `constants` that it does not already have.

    `constants` maps a column's name to its value on every row, as in `{"day": "2026-03-01"}`.
    """
    constants = {name: value for name, value in constants.items() if plain(name) not in map(plain, piece.header)}
    width = len(piece.header)
    values = list(constants.values())

    def read(positions: Sequence[int], as_sample: bool) -> Iterator[Rows]:
        """Yield the columns at `positions`, where those past the piece's width are the constants."""
        # At least one column is read from the file, to learn the number of rows.
        in_file = [position for position in positions if position < width] or [0]
        for rows in piece.read(in_file, as_sample):
            by_position = dict(zip(in_file, rows.columns, strict=True))
            count = len(rows.columns[0])
            columns = [by_position[at] if at < width else pa.repeat(values[at - width], count) for at in positions]
            yield Rows(columns, rows.place)

    return piece._replace(header=[*piece.header, *constants], read=read) if constants else piece


class _Collector:
    """Builds one table from pieces whose columns may be spelt and ordered differently.

    A column is identified by its key, which is its role if it has one, and otherwise its name.

    Attributes:
        chooser: It picks the keys that become columns in all the table's JSON files.
    """

    def __init__(self, source: str, wanted: Wanted, worth_reading: Callable[[Table], Collection[str]] | None) -> None:
        self.chooser = FieldChooser(wanted)
        self._source = source
        self._wanted = wanted
        self._worth_reading = worth_reading
        self._pieces: list[dict[str, Column]] = []
        self._places: list[Callable[[int], str]] = []
        self._starts = [0]  # It holds each piece's first row in the table, and then the number of rows.
        self._bytes = 0
        self._headers: dict[str, str] = {}  # It maps the key of each kept column to its name in the file.
        self._all_headers: dict[str, str] = {}  # It does the same for every column, kept or not.
        self._roles: set[str] = set()
        self._key_by_plain_name: dict[str, str] = {}
        self._remarks: dict[str, None] = {}  # The dict serves as an ordered set.
        self._listed_fields: frozenset[str] = frozenset()
        self._entries = 0  # It counts the rows, or the entries of their lists of items if there are more of those.
        self._roles_by_file: dict[str, set[str]] = {}

    def add(self, file: str, piece: Piece, share_read: float) -> None:
        """Read the wanted columns of a piece of `file`, and append its rows to the table.

        `share_read` is the fraction of the whole input that has been read, including this piece.
        """
        if len(piece.header) > MAX_COLUMNS:
            raise InputError(f"{file} has {len(piece.header):,} columns; the limit is {MAX_COLUMNS:,}")
        self._listed_fields |= piece.listed_fields
        roles = self._locate(file, piece)
        named = self._others(piece.header, roles)
        others = {key: place for key, place in named.items() if plain(piece.header[place]) not in self._wanted.ignored}
        if new := [key for key in others if key not in self._all_headers]:
            keep = new if self._wanted.others else self._choose_others(file, piece, roles, others)
            self._headers |= {key: piece.header[others[key]] for key in new if key in keep}
        for key, position in sorted((roles | named).items(), key=lambda pair: pair[1]):
            self._all_headers.setdefault(key, piece.header[position])
        self._headers = {role: piece.header[position] for role, position in roles.items()} | self._headers
        self._roles |= roles.keys()
        self._remarks |= dict.fromkeys(piece.remarks)
        positions = roles | {key: position for key, position in others.items() if key in self._headers}
        for rows in piece.read(list(positions.values()), False) if positions else ():
            self._keep(file, list(positions), rows)
            self._check_limits(share_read)

    def _check_limits(self, share_read: float) -> None:
        """Raise an InputError if the table exceeds the limit on rows or on memory, or is on course to.

        The final size is extrapolated from the fraction `share_read` of the input, so that a huge input fails early.
        """
        rows = self._entries
        if share_read > _EXTRAPOLATED_SHARE or rows < _MIN_ROWS_TO_EXTRAPOLATE:
            scale = 1.0
        else:
            scale = _EXTRAPOLATED_SHARE / share_read
        if rows * scale > MAX_ROWS:
            raise InputError(f"{self._source} has more than the limit of {MAX_ROWS:,} rows")
        if self._bytes * scale > MAX_KEPT_BYTES:
            raise InputError(
                f"{self._source} has more than the limit of {MAX_KEPT_BYTES / 2**30:g} GB in the columns that are "
                "read; --ignore leaves out others"
            )

    def _locate(self, file: str, piece: Piece) -> dict[str, int]:
        """Return the position of each role's column in a piece, and record which roles the file has.

        Raise an InputError if a role's column is ambiguous or out of range, or if a required role is missing from a
        file whose pieces all have the same columns.
        """
        wanted = self._wanted
        names = list(map(plain, piece.header))
        roles = wanted.locate(piece.header)
        if wanted.positions and (NO_HEADER in piece.remarks or wanted.missing(piece.header)):
            by_place = {
                role: place for role, place in wanted.positions.items() if role in (*wanted.required, *wanted.optional)
            }
            roles = {role: place for role, place in roles.items() if place not in by_place.values()} | by_place
        for role, position in roles.items():
            if position >= len(names):
                raise InputError(f"--column {role}={position + 1}: {file} has only {counted(len(names), 'column')}")
            # A decision log's fields go by their exact names, and a visitor's attribute may resemble any of them.
            if names.count(names[position]) > 1 and "tlbandit_log" not in piece.header:
                raise InputError(f"{file} has more than one column called {piece.header[position]!r}")
        if not piece.varies:
            if missing := [role for role in wanted.required if role not in roles]:
                raise wanted.not_found(piece.header, file, missing[0])
            self._roles_by_file[file] = set(roles)
        return roles

    def _others(self, header: list[str], roles: dict[str, int]) -> dict[str, int]:
        """Return the position, by key, of each named column that has no role.

        The key is the column's name as it was first spelt in any piece, except that two spellings that have occurred
        side by side are two columns. If the key is taken, or is a wanted role, the column's number is appended, as in
        "price (4)".
        """
        others: dict[str, int] = {}
        taken = set(roles.values())
        reserved = {*self._wanted.required, *self._wanted.optional}
        names = list(map(str.strip, header))
        spellings = set(names)
        for position, name in enumerate(names):
            if not name or position in taken:
                continue
            key = self._key_by_plain_name.setdefault(plain(name), name)
            if key in others or key in spellings or name in self._all_headers:
                key = name
            if key in others or key in reserved:
                key = f"{key} ({position + 1})"
            others[key] = position
        return others

    def _choose_others(self, file: str, piece: Piece, roles: dict[str, int], others: dict[str, int]) -> Collection[str]:
        """Return the keys of the columns without a role that `worth_reading` picks from a sample of the piece."""
        if not self._worth_reading:
            return ()
        positions = roles | others
        rows = next(piece.read(list(positions.values()), True))
        columns = dict(zip(positions, rows.columns, strict=True))
        headers = {key: piece.header[position] for key, position in positions.items()}
        self._count_entries(file, columns.get("item"), rows)
        place = partial(_place, file, rows.place, None)
        sample = Table(file, columns, headers, place, frozenset(roles), piece.header, listed_fields=self._listed_fields)
        return self._worth_reading(sample.take(_filled_rows(rows.columns)))

    def _keep(self, file: str, keys: list[str], rows: Rows) -> None:
        """Store a piece's non-blank rows under these column keys, dictionary-encoding text columns without a role."""
        columns = rows.columns
        self._entries += self._count_entries(file, dict(zip(keys, columns, strict=True)).get("item"), rows)
        filled = _filled_rows(columns)
        kept = None if filled.all() else np.flatnonzero(filled)
        if kept is not None:
            columns = [column.take(kept) for column in columns]
        # Text that seldom repeats is not worth packing, and most roles have such text or are converted to numbers.
        columns = [
            packed(column) if key not in self._roles or is_list(column.type) else column
            for key, column in zip(keys, columns, strict=True)
        ]
        self._pieces.append(dict(zip(keys, columns, strict=True)))
        self._places.append(partial(_place, file, rows.place, kept))
        self._starts.append(self._starts[-1] + len(columns[0]))
        self._bytes += sum(column.nbytes for column in columns)

    def _count_entries(self, file: str, items: Column | None, rows: Rows) -> int:
        """Return how many rows a batch will become, and raise an InputError if a record lists too many `items`."""
        if items is None or not is_list(items.type) or not len(items):
            return len(rows.columns[0])
        lengths = list_lengths(items)
        if lengths.max() > MAX_LIST_LENGTH:
            raise InputError(
                f"{file}, {rows.place(int(lengths.argmax()))} lists {lengths.max():,} items in one record; "
                f"the limit is {MAX_LIST_LENGTH:,}"
            )
        return int(np.maximum(lengths, 1).sum())

    def table(self, may_be_empty: bool) -> Table:
        """Return all the pieces as one table, with the columns that have a role first.

        Raise an InputError if a required role is missing, if the files disagree on their roles, or if there are no
        rows and `may_be_empty` is false.
        """
        if not self._all_headers and not may_be_empty:
            raise InputError(f"{self._source} is empty")
        if self._all_headers and (missing := [role for role in self._wanted.required if role not in self._roles]):
            raise self._wanted.not_found(list(self._all_headers.values()), self._source, missing[0])
        if not self._starts[-1] and not may_be_empty:
            raise InputError(f"{self._source} has a header but no rows")
        for file, roles in self._roles_by_file.items():
            lacking = (self._roles - roles) & _ROLES_IN_ALL_FILES_OR_NONE
            if lacking and "event" not in self._roles:  # Files of different events may have different columns.
                raise InputError(
                    f"{file} has no {min(lacking)!r} column, unlike the other files, so they are not one table"
                )
        starts = self._starts
        places = self._places

        def place(row: int) -> str:
            """Return the file and the line or row that a row of the whole table came from."""
            piece = bisect.bisect_right(starts, row) - 1
            return places[piece](row - starts[piece])

        keys = sorted(self._headers, key=lambda key: key not in self._roles)
        columns = {key: self._joined(key) for key in keys}
        headers = {key: self._headers[key] for key in keys}
        all_headers = list(dict.fromkeys(self._all_headers.values()))
        return Table(
            self._source,
            columns,
            headers,
            place,
            frozenset(self._roles),
            all_headers,
            [*self._remarks, *self.chooser.remarks()],
            listed_fields=self._listed_fields,
        )

    def _joined(self, key: str) -> pa.ChunkedArray:
        """Return one column across all pieces, with nulls where a piece lacks it, and as text if their types differ."""
        sizes = np.diff(self._starts).tolist()
        return concatenated([piece.get(key, pa.nulls(size)) for piece, size in zip(self._pieces, sizes, strict=True)])


def _place(file: str, within: Callable[[int], str], kept: np.ndarray | None, row: int) -> str:
    """Return where a piece's row came from, such as "log.csv, line 12".

    `kept` holds the original numbers of the rows left after blank ones were dropped, or is None if none were dropped.
    """
    return f"{file}, {within(row if kept is None else int(kept[row]))}"


def _filled_rows(columns: list[Column]) -> np.ndarray:
    """Return a boolean mask, shape (rows,), of the rows that have a value other than null, NaN or blank text.

    For speed, each column is inspected only in the rows where all earlier columns are empty.
    """
    filled = np.zeros(len(columns[0]), bool)
    empty = None
    for column in columns:
        cells = column if empty is None else column.take(empty)
        if is_list(cells.type):
            has_value = list_lengths(cells) > 0
        elif is_text(cells.type):
            not_blank = pc.and_kleene(pc.not_equal(cells, ""), pc.invert(pc.ascii_is_space(cells)))
            has_value = np.asarray(not_blank.fill_null(False))
        else:
            has_value = ~np.asarray(pc.is_null(cells, nan_is_null=True))
        filled[slice(None) if empty is None else empty] = has_value
        if filled.all():
            break
        empty = np.flatnonzero(~filled)
    return filled
