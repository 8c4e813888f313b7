"""Reads the formats whose cells have types: Parquet and Arrow files, spreadsheets, and tables in memory."""

import datetime
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd
import pyarrow as pa

from tlbandit.errors import InputError, listed
from tlbandit.names import plain

from .cells import Column
from .columns import MissingColumn, Wanted, is_usual
from .header import choose_header, places
from .pieces import HEADER_SEARCH_ROWS, NO_HEADER, SAMPLE_ROWS, Piece, Rows
from .records import flatten, from_json_values, in_usual_types, piece_of, with_text_leaves

MAX_WORKBOOK_BYTES = 4 * 2**30
_BATCH_ROWS = 100_000
# Parquet's writers put one of these between the name of a list and the names of its records' fields.
_LIST_LEVELS = re.compile(r"\.(list\.\w+|bag\.array\w*|array)(?=\.|$)")


@runtime_checkable
class ArrowStream(Protocol):
    """Any table that hands its rows over through Arrow's C stream interface, as Polars, DuckDB and PyArrow do."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Return a PyCapsule that holds the table's rows as an `ArrowArrayStream`."""


def read_arrow(source: ArrowStream, wanted: Wanted) -> Iterator[Piece]:
    """Yield an in-memory table, such as one from Polars or PyArrow, as pieces of at most 100,000 rows.

    Error messages count its rows from 0, as DataFrames do.
    """
    table = pa.table(source)
    for first in range(0, max(len(table), 1), _BATCH_ROWS):
        piece = piece_of(table.slice(first, _BATCH_ROWS), wanted, partial(_row_number, first))
        yield piece._replace(share_read=min((first + _BATCH_ROWS) / max(len(table), 1), 1.0))


def read_arrow_file(path: Path, wanted: Wanted, is_stream: bool) -> Iterator[Piece]:
    """Yield a piece for each batch of rows in a Feather file, or in a file that holds an Arrow stream."""
    with pa.OSFile(str(path)) as file:
        batches: Iterable[pa.RecordBatch]
        if is_stream:
            batches = pa.ipc.open_stream(file)
        else:
            reader = pa.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        first = 1
        for batch in batches:
            yield piece_of(pa.table(batch), wanted, partial(_row_number, first))
            first += len(batch)


def _row_number(first: int, row: int) -> str:
    """Return where a batch's row is, such as "row 12", given the number of the batch's `first` row."""
    return f"row {first + row}"


def read_frame(frame: pd.DataFrame, wanted: Wanted) -> Iterator[Piece]:
    """Yield a DataFrame as a single piece. A named index is read too, if it has a usual name or a column is missing."""
    index_names = [str(name) for name in frame.index.names if name is not None and name not in frame.columns]
    if index_names and (wanted.missing(list(map(str, frame.columns))) or any(map(is_usual, index_names))):
        frame = frame.reset_index(allow_duplicates=True)
    # Only the columns of records are converted at once, since their fields are part of the header.
    names = list(map(str, frame.columns))
    header: list[str] = []
    columns: list[pd.Series | Column] = []
    listed_fields: set[str] = set()
    for name, (_, values) in zip(names, frame.items(), strict=True):
        if _holds_records(values, wanted.opens(name, names)):
            flat = flatten([name], [_from_series(values)], wanted)
            header += flat.names
            columns += flat.columns
            listed_fields |= flat.listed_fields
        else:
            header.append(name)
            columns.append(values)
    yield Piece(header, partial(_frame_rows, columns, frame.index), listed_fields=frozenset(listed_fields))


def _holds_records(values: pd.Series, in_lists: bool) -> bool:
    """Return whether a Series holds dicts, or if `in_lists`, lists of dicts, judging by its first rows."""
    if isinstance(values.dtype, pd.ArrowDtype):
        return pa.types.is_nested(values.dtype.pyarrow_dtype)
    if values.dtype != object:
        return False
    for cell in values.dropna().iloc[:SAMPLE_ROWS]:
        if not isinstance(cell, list | tuple | np.ndarray):
            return isinstance(cell, dict)
        if len(cell):
            return in_lists and isinstance(cell[0], dict)
    return False


def _frame_rows(
    columns: list[pd.Series | Column], labels: pd.Index, positions: Sequence[int], as_sample: bool
) -> Iterator[Rows]:
    """Yield the `columns` at `positions` as Arrow arrays, cut to the first `SAMPLE_ROWS` rows if `as_sample`."""
    rows = slice(SAMPLE_ROWS if as_sample else None)
    chosen = [columns[position] for position in positions]
    arrays = [_from_series(cells.iloc[rows]) if isinstance(cells, pd.Series) else cells[rows] for cells in chosen]
    yield Rows(list(map(in_usual_types, arrays)), lambda row: f"row {labels[row]}")


def _from_series(values: pd.Series) -> Column:
    """Return a Series as an Arrow array, which holds text if no one Arrow type fits all the values."""
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.start_time
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return from_json_values([with_text_leaves(cell) for cell in values])


def read_parquet(path: Path, wanted: Wanted) -> Iterator[Piece]:
    """Yield a piece for each non-empty row group of a Parquet file, with nested records flattened into columns."""
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        schema = file.schema_arrow
        flat = flatten(schema.names, [pa.nulls(0, kind) for kind in schema.types], wanted)
        rows = file.metadata.num_rows
        first = 0
        for group in range(file.num_row_groups):
            size = file.metadata.row_group(group).num_rows
            if size:
                read = partial(_parquet_rows, file, wanted, flat.names, group, first)
                yield Piece(flat.names, read, (first + size) / rows, listed_fields=flat.listed_fields)
            first += size


def _parquet_rows(
    file: Any, wanted: Wanted, header: list[str], group: int, first: int, positions: Sequence[int], as_sample: bool
) -> Iterator[Rows]:
    """Yield the columns at `positions` of a Parquet row group in batches, of `SAMPLE_ROWS` rows if `as_sample`.

    `first` is the number of rows that come before the group in the file. Other fields of a record are not read.
    """
    names = [header[position] for position in positions]
    prefixes = tuple(f"{name}." for name in names)
    leaves = [leaf.path for leaf in file.schema if f"{_LIST_LEVELS.sub('', leaf.path)}.".startswith(prefixes)]
    for batch in file.iter_batches(SAMPLE_ROWS if as_sample else _BATCH_ROWS, [group], leaves, use_threads=False):
        flat = flatten(batch.schema.names, batch.columns, wanted)
        by_name = dict(zip(flat.names, flat.columns, strict=True))
        yield Rows([in_usual_types(by_name[name]) for name in names], partial(_row_number, first + 1))
        first += len(batch)


def read_workbook(path: Path, wanted: Wanted) -> Iterator[Piece]:
    """Yield, as a single piece of text cells, the sheet of an Excel workbook that has the required columns.

    Raise an InputError if several sheets have them, or if none does. An empty workbook yields nothing.
    """
    found = {}
    faults = []
    for name, cells in sorted(_read_sheets(path).items(), key=lambda pair: -len(pair[1])):
        try:
            if chosen := choose_header(cells[:HEADER_SEARCH_ROWS].to_numpy().tolist(), wanted, str(path)):
                first_row, has_header = chosen
                header = cells.iloc[first_row].tolist() if has_header else places(cells.shape[1])
                rows = cells[first_row + has_header :]
                read = partial(_frame_rows, [values for _, values in rows.items()], rows.index)
                found[name] = Piece(header, read, remarks=() if has_header else (NO_HEADER,))
        except MissingColumn as fault:
            faults.append(fault)
    if faults and not found:
        raise faults[0]
    # A column that the user named picks the sheet.
    named = set(map(plain, wanted.named.values()))
    matches = {name: len(named.intersection(map(plain, piece.header))) for name, piece in found.items()}
    best = [name for name in found if matches[name] == max(matches.values())]
    if len(best) > 1 and wanted.required:
        sheets = "; ".join(f"{name} has {listed(found[name].header)}" for name in best)
        raise InputError(
            f"{path} has the columns on several sheets ({sheets}); keep one, or name a column that only one of them "
            "has, as in --column item=NAME"
        )
    yield from (found[name] for name in best[:1])


def _read_sheets(path: Path) -> dict[str, pd.DataFrame]:
    """Return each sheet of a workbook by name, as text without its empty rows, and indexed by the rows' numbers."""
    from python_calamine import CalamineError, CalamineWorkbook

    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError(f"{path} is a zip archive or a saved policy, not a table; unpack an archive first")
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise InputError(f"{path} unpacks to more than the limit of {MAX_WORKBOOK_BYTES // 2**30} GB")
    sheets = {}
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            for name in workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
                cells = pd.DataFrame([list(map(_cell_text, row)) for row in rows], range(1, len(rows) + 1), dtype="str")
                sheets[name] = cells[(cells != "").any(axis=1)]
    except CalamineError as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    return sheets


def _cell_text(cell: Any) -> str:
    """Return a workbook's cell as text: a whole number without decimals, and an error as it is shown, such as #REF!."""
    if isinstance(cell, float):
        # A number is typed, so three decimals get a fourth, lest they be taken for a group of thousands.
        return str(int(cell)) if cell.is_integer() else re.sub(r"(\.\d{3})$", r"\g<1>0", repr(cell))
    if isinstance(cell, str | int | datetime.date | datetime.time | datetime.timedelta):
        return str(cell).strip()
    return cell.value
