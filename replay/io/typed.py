"""Tables whose cells have types: Parquet, spreadsheets and DataFrames."""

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
    if wanted.missing(list(map(str, frame.columns))) and any(name is not None for name in frame.index.names):
        frame = frame.reset_index()
    yield Piece(list(map(str, frame.columns)), partial(_frame_rows, frame, 0))


def _frame_rows(frame: pd.DataFrame, first_label: int, positions: Sequence[int], as_sample: bool) -> Rows:
    rows, labels = frame.iloc[: SAMPLE_ROWS if as_sample else None], frame.index
    columns = [_from_series(rows.iloc[:, position]) for position in positions]
    return Rows(columns, lambda row: f"row {labels[row] + first_label if first_label else labels[row]}")


def _from_series(values: pd.Series) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # mixed types
        return pa.array(values.map(str, na_action="ignore"), pa.string(), from_pandas=True)


def read_parquet(path: Path) -> Iterator[Piece]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        header, rows, first = _flat(file.schema_arrow.empty_table()).column_names, file.metadata.num_rows, 0
        for group in range(file.num_row_groups):
            size = file.metadata.row_group(group).num_rows
            if size:
                yield Piece(header, partial(_parquet_rows, file, header, group, first), (first + size) / rows)
            first += size


def _flat(table: pa.Table) -> pa.Table:
    """A nested record's fields are named as in `properties.item_id`."""
    return _flat(table.flatten()) if any(map(pa.types.is_struct, table.schema.types)) else table


def _parquet_rows(
    file: Any, header: list[str], group: int, first: int, positions: Sequence[int], as_sample: bool
) -> Rows:
    names = [header[position] for position in positions]
    if as_sample:
        table = pa.table(next(file.iter_batches(SAMPLE_ROWS, [group], names)))
    else:
        table = file.read_row_group(group, names, use_threads=False)
    table = _flat(table)
    return Rows([table[name] for name in names], lambda row: f"row {first + row + 1}")


def read_workbook(path: Path, wanted: Wanted) -> Iterator[Piece]:
    from python_calamine import CalamineError

    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise InputError(f"{path} unpacks to more than the limit of {MAX_WORKBOOK_BYTES // 2**30} GB")
    try:
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine")
    except CalamineError as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    found, faults = {}, []
    for name, sheet in sorted(sheets.items(), key=lambda pair: -len(pair[1])):
        cells = sheet.map(lambda cell: str(cell).strip())
        cells = cells[(cells != "").any(axis=1)]
        try:
            if chosen := choose_header(cells[:HEADER_SEARCH_ROWS].to_numpy().tolist(), wanted, str(path)):
                found[name] = cells[chosen[0] :], chosen[1]
        except MissingColumn as fault:
            faults.append(fault)
    if len(found) > 1:
        raise InputError(f"{path} has the columns on several sheets ({', '.join(found)}); keep one")
    if faults and not found:
        raise faults[0]
    for cells, has_header in found.values():
        header = cells.iloc[0].tolist() if has_header else places(cells.shape[1])
        yield Piece(
            header, partial(_frame_rows, cells[int(has_header) :], 1), remarks=("no header",) * (not has_header)
        )
