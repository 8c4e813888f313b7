"""Reads the formats whose cells have types: Parquet files, spreadsheets and DataFrames."""

import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from tlbandit.errors import InputError

from .columns import MissingColumn, Wanted
from .delimited import choose_header, places
from .pieces import HEADER_SEARCH_ROWS, SAMPLE_ROWS, Piece, Rows

MAX_WORKBOOK_BYTES = 4 * 2**30


def read_frame(frame: pd.DataFrame, wanted: Wanted) -> Iterator[Piece]:
    """Yield a DataFrame as a single piece. If a required column is missing, a named index is read as columns too."""
    if wanted.missing(list(map(str, frame.columns))) and any(name is not None for name in frame.index.names):
        frame = frame.reset_index()
    yield Piece(list(map(str, frame.columns)), partial(_frame_rows, frame, 0))


def _frame_rows(frame: pd.DataFrame, first_label: int, positions: Sequence[int], as_sample: bool) -> Rows:
    """Return a DataFrame's columns at `positions` as Arrow arrays, cut to the first `SAMPLE_ROWS` rows if `as_sample`.

    Messages name a row by its index label plus `first_label`, which is 1 for a spreadsheet and otherwise 0.
    """
    rows = frame.iloc[: SAMPLE_ROWS if as_sample else None]
    labels = frame.index
    columns = [_from_series(rows.iloc[:, position]) for position in positions]
    return Rows(columns, lambda row: f"row {labels[row] + first_label if first_label else labels[row]}")


def _from_series(values: pd.Series) -> pa.Array:
    """Return a Series as an Arrow array, which holds strings if no one Arrow type fits all the values."""
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array(values.map(str, na_action="ignore"), pa.string(), from_pandas=True)


def read_parquet(path: Path) -> Iterator[Piece]:
    """Yield a piece for each non-empty row group of a Parquet file, with nested records flattened into columns."""
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        header = _flat(file.schema_arrow.empty_table()).column_names
        rows = file.metadata.num_rows
        first = 0
        for group in range(file.num_row_groups):
            size = file.metadata.row_group(group).num_rows
            if size:
                yield Piece(header, partial(_parquet_rows, file, header, group, first), (first + size) / rows)
            first += size


def _flat(table: pa.Table) -> pa.Table:
    """Return the table with each field of a nested record as a column, named as in `properties.item_id`."""
    return _flat(table.flatten()) if any(map(pa.types.is_struct, table.schema.types)) else table


def _parquet_rows(
    file: Any, header: list[str], group: int, first: int, positions: Sequence[int], as_sample: bool
) -> Rows:
    """Return the columns at `positions` of a Parquet row group, cut to the first `SAMPLE_ROWS` rows if `as_sample`.

    `first` is the number of rows that come before the group in the file.
    """
    names = [header[position] for position in positions]
    if as_sample:
        table = pa.table(next(file.iter_batches(SAMPLE_ROWS, [group], names)))
    else:
        table = file.read_row_group(group, names, use_threads=False)
    table = _flat(table)
    return Rows([table[name] for name in names], lambda row: f"row {first + row + 1}")


def read_workbook(path: Path, wanted: Wanted) -> Iterator[Piece]:
    """Yield, as a single piece of text cells, the sheet of an Excel workbook that has the required columns.

    Raise an InputError if several sheets have them, or if none does. An empty workbook yields nothing.
    """
    from python_calamine import CalamineError

    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise InputError(f"{path} unpacks to more than the limit of {MAX_WORKBOOK_BYTES // 2**30} GB")
    try:
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine")
    except CalamineError as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    found = {}
    faults = []
    for name, sheet in sorted(sheets.items(), key=lambda pair: -len(pair[1])):
        cells = sheet.map(lambda cell: str(cell).strip())
        cells = cells[(cells != "").any(axis=1)]
        try:
            if chosen := choose_header(cells[:HEADER_SEARCH_ROWS].to_numpy().tolist(), wanted, str(path)):
                first_row, has_header = chosen
                found[name] = cells[first_row:], has_header
        except MissingColumn as fault:
            faults.append(fault)
    if len(found) > 1:
        raise InputError(f"{path} has the columns on several sheets ({', '.join(found)}); keep one")
    if faults and not found:
        raise faults[0]
    for cells, has_header in found.values():
        if has_header:
            yield Piece(cells.iloc[0].tolist(), partial(_frame_rows, cells[1:], 1))
        else:
            yield Piece(places(cells.shape[1]), partial(_frame_rows, cells, 1), remarks=("no header",))
