"""The one reader of tables. It keeps only the columns that are needed, so memory does not follow the files' size."""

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

from .cells import Column, as_text
from .columns import Wanted, plain
from .delimited import Layout, read_delimited
from .files import expand, format_of
from .json_lines import read_json
from .pieces import MAX_COLUMNS, Piece, Rows
from .table import Table, packed
from .typed import read_frame, read_parquet, read_workbook

Source: TypeAlias = str | Path | pd.DataFrame | Sequence[str | Path]
MAX_ROWS = 200_000_000
MAX_KEPT_BYTES = 8 * 2**30


def files_of(source: Source) -> list[Path]:
    if isinstance(source, pd.DataFrame):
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
    """The wanted columns of one file or several.

    `label` stands in messages for a DataFrame, which has no name. `worth_reading` sees the first rows of all
    columns, and gives those without a role to read too. `constants` gives columns that a file's name stands for.
    """
    if isinstance(source, pd.DataFrame):
        collector = _Collector(label, wanted, worth_reading)
        for piece in read_frame(source, wanted):
            collector.add(label, piece, 1.0)
        return collector.table(may_be_empty)
    paths = files_of(source)
    name = str(paths[0]) + (f" and {counted(len(paths) - 1, 'more file')}" if len(paths) > 1 else "")
    collector = _Collector(str(source) if isinstance(source, str | Path) else name, wanted, worth_reading)
    sizes = np.array([path.stat().st_size for path in paths]) + 1
    for path, size, before in zip(paths, sizes, np.cumsum(sizes) - sizes, strict=True):
        further = {**_partitions(path), **constants(path)} if len(paths) > 1 or Path(str(source)).is_dir() else {}
        try:
            for piece in _pieces(path, wanted, encoding, layout) if size > 1 else ():
                collector.add(
                    str(path), _with_constants(piece, further), (before + size * piece.share_read) / sizes.sum()
                )
        except (OSError, pa.ArrowException, zipfile.BadZipFile) as error:
            raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from error
    return collector.table(may_be_empty)


def _pieces(path: Path, wanted: Wanted, encoding: str | None, layout: Layout | None) -> Iterator[Piece]:
    kind = format_of(path)
    if kind == "parquet":
        return read_parquet(path)
    if kind == "xlsx":
        return read_workbook(path, wanted)
    with path.open("rb") as file:
        if file.read(4) == b"PK\3\4":
            raise InputError(f"{path} is a zip archive or a saved policy, not a table")
    return read_json(path, encoding) if kind == "json" else read_delimited(path, wanted, encoding, layout)


def _partitions(path: Path) -> dict[str, str]:
    """Spark and Hive keep a column in the folders' names, as in `day=2026-03-01/part-0.parquet`."""
    found = {}
    for folder in path.parents:
        name, equals, value = folder.name.partition("=")
        if not equals:
            break
        found[name] = "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
    return found


def _with_constants(piece: Piece, constants: Mapping[str, str]) -> Piece:
    constants = {name: value for name, value in constants.items() if plain(name) not in map(plain, piece.header)}
    width, values = len(piece.header), list(constants.values())

    def read(positions: Sequence[int], as_sample: bool) -> Rows:
        own = [position for position in positions if position < width] or [0]
        rows = piece.read(own, as_sample)
        columns, count = dict(zip(own, rows.columns, strict=True)), len(rows.columns[0])
        return Rows(
            [columns[at] if at < width else pa.repeat(values[at - width], count) for at in positions], rows.place
        )

    return piece._replace(header=[*piece.header, *constants], read=read) if constants else piece


class _Collector:
    """Makes one table of pieces, whose columns may be spelt and ordered differently."""

    def __init__(self, source: str, wanted: Wanted, worth_reading: Callable[[Table], Collection[str]] | None) -> None:
        self._source, self._wanted, self._worth_reading = source, wanted, worth_reading
        self._pieces: list[dict[str, Column]] = []
        self._places: list[Callable[[int], str]] = []
        self._starts, self._bytes = [0], 0
        self._headers: dict[str, str] = {}  # of the columns that are kept, by key
        self._roles: set[str] = set()
        self._seen: dict[str, str] = {}  # every column's key, by its plain name
        self._all_headers: dict[str, str] = {}
        self._remarks: dict[str, None] = {}
        self._roles_by_file: dict[str, set[str]] = {}

    def add(self, file: str, piece: Piece, share_read: float) -> None:
        if len(piece.header) > MAX_COLUMNS:
            raise InputError(f"{file} has {len(piece.header):,} columns; the limit is {MAX_COLUMNS:,}")
        roles = self._locate(file, piece)
        others = self._others(piece.header, roles)
        if new := [key for key in others if key not in self._all_headers]:
            keep = new if self._wanted.others else self._sample(file, piece, roles, others)
            self._headers |= {key: piece.header[others[key]] for key in new if key in keep}
        for key, position in (roles | others).items():
            self._all_headers.setdefault(key, piece.header[position])
        self._headers = {role: piece.header[position] for role, position in roles.items()} | self._headers
        self._roles |= roles.keys()
        self._remarks |= dict.fromkeys(piece.remarks)
        positions = roles | {key: position for key, position in others.items() if key in self._headers}
        if positions:
            self._keep(file, list(positions), piece.read(list(positions.values()), False))
        # The first rows tell what the rest will need.
        scale = 1.0 if share_read > 0.8 or self._starts[-1] < 100_000 else 0.8 / share_read
        for amount, limit, what in (
            (self._starts[-1], MAX_ROWS, f"{MAX_ROWS:,} rows"),
            (
                self._bytes,
                MAX_KEPT_BYTES,
                f"{MAX_KEPT_BYTES / 2**30:g} GB in the columns that are read; --ignore leaves out others",
            ),
        ):
            if amount * scale > limit:
                raise InputError(f"{self._source} has more than the limit of {what}")

    def _locate(self, file: str, piece: Piece) -> dict[str, int]:
        wanted, names = self._wanted, list(map(plain, piece.header))
        roles = wanted.locate(piece.header)
        if wanted.positions and ("no header" in piece.remarks or wanted.missing(piece.header)):
            by_place = {
                role: place for role, place in wanted.positions.items() if role in (*wanted.required, *wanted.optional)
            }
            roles = {role: place for role, place in roles.items() if place not in by_place.values()} | by_place
        for role, position in roles.items():
            if position >= len(names):
                raise InputError(f"--column {role}={position + 1}: {file} has only {counted(len(names), 'column')}")
            if names.count(names[position]) > 1:
                raise InputError(f"{file} has more than one column called {piece.header[position]!r}")
        if not piece.varies:
            if missing := [role for role in wanted.required if role not in roles]:
                raise wanted.not_found(piece.header, file, missing[0])
            self._roles_by_file[file] = set(roles)
        return roles

    def _others(self, header: list[str], roles: dict[str, int]) -> dict[str, int]:
        """Under their own names, as far as those are free."""
        others: dict[str, int] = {}
        taken, reserved = set(roles.values()), {*self._wanted.required, *self._wanted.optional}
        for position, name in enumerate(map(str.strip, header)):
            if name and position not in taken:
                key = self._seen.setdefault(plain(name), name)
                key = name if key in others else key
                others[f"{key} ({position + 1})" if key in others or key in reserved else key] = position
                if plain(name) in self._wanted.ignored:
                    self._all_headers.setdefault(others.popitem()[0], name)
        return others

    def _sample(self, file: str, piece: Piece, roles: dict[str, int], others: dict[str, int]) -> Collection[str]:
        if not self._worth_reading:
            return ()
        positions = roles | others
        columns = dict(zip(positions, piece.read(list(positions.values()), True).columns, strict=True))
        headers = {key: piece.header[position] for key, position in positions.items()}
        sample = Table(file, columns, headers, str, frozenset(roles))
        return self._worth_reading(sample.take(_filled_rows(list(columns.values()))))

    def _keep(self, file: str, keys: list[str], rows: Rows) -> None:
        columns, filled = rows.columns, _filled_rows(rows.columns)
        kept = None if filled.all() else np.flatnonzero(filled)
        if kept is not None:
            columns = [column.take(kept) for column in columns]
        columns = [own if key in self._roles else packed(own) for key, own in zip(keys, columns, strict=True)]
        self._pieces.append(dict(zip(keys, columns, strict=True)))
        self._places.append(partial(_place, file, rows.place, kept))
        self._starts.append(self._starts[-1] + len(columns[0]))
        self._bytes += sum(column.nbytes for column in columns)

    def table(self, may_be_empty: bool) -> Table:
        if not self._all_headers and not may_be_empty:
            raise InputError(f"{self._source} is empty")
        if self._all_headers and (missing := [role for role in self._wanted.required if role not in self._roles]):
            raise self._wanted.not_found(list(self._all_headers.values()), self._source, missing[0])
        if not self._starts[-1] and not may_be_empty:
            raise InputError(f"{self._source} has a header but no rows")
        for file, roles in self._roles_by_file.items():
            if "event" not in self._roles and (
                lacking := (self._roles - roles) & {"user", "click", "impressions", "propensity", "position"}
            ):
                raise InputError(
                    f"{file} has no {min(lacking)!r} column, unlike the other files, so they are not one table"
                )
        starts, places = self._starts, self._places

        def place(row: int) -> str:
            piece = bisect.bisect_right(starts, row) - 1
            return places[piece](row - starts[piece])

        keys = sorted(self._headers, key=lambda key: key not in self._roles)
        columns = {key: self._joined(key) for key in keys}
        headers = {key: self._headers[key] for key in keys}
        all_headers = list(dict.fromkeys(self._all_headers.values()))
        return Table(self._source, columns, headers, place, frozenset(self._roles), all_headers, list(self._remarks))

    def _joined(self, key: str) -> pa.ChunkedArray:
        parts = [piece.get(key) for piece in self._pieces]
        if len({part.type for part in parts if part is not None}) > 1:
            parts = [None if part is None else as_text(part) for part in parts]
        kind = next((part.type for part in parts if part is not None), pa.string())
        sizes = np.diff(self._starts).tolist()
        parts = [pa.nulls(size, kind) if part is None else part for part, size in zip(parts, sizes, strict=True)]
        return pa.chunked_array([chunk for part in parts for chunk in getattr(part, "chunks", [part])], kind)


def _place(file: str, within: Callable[[int], str], kept: np.ndarray | None, row: int) -> str:
    return f"{file}, {within(row if kept is None else int(kept[row]))}"


def _filled_rows(columns: list[Column]) -> np.ndarray:
    """Later columns are looked at only in the rows that are empty so far."""
    filled = np.zeros(len(columns[0]), bool)
    empty = None
    for column in columns:
        cells = column if empty is None else column.take(empty)
        if pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
            has_value = np.asarray(
                pc.and_kleene(pc.not_equal(cells, ""), pc.invert(pc.ascii_is_space(cells))).fill_null(False)
            )
        else:
            has_value = ~np.asarray(pc.is_null(cells, nan_is_null=True))
        filled[slice(None) if empty is None else empty] = has_value
        if filled.all():
            break
        empty = np.flatnonzero(~filled)
    return filled
