"""The types through which each file format's reader hands over a file's rows, one piece at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from .cells import Column

HEADER_SEARCH_ROWS = 30  # The header must be among this many non-empty rows at the top of a table.
SAMPLE_ROWS = 20_000  # This many rows are sampled to decide whether a column is worth reading.
MAX_COLUMNS = 20_000
MAX_LIST_LENGTH = 10_000  # This limits the items of one record, each of which becomes a row.
NO_HEADER = "has no header"  # This is the remark on a file whose first row is data.


class Rows(NamedTuple):
    """The columns read from one piece of a file.

    `place(row)` says where a row, counted from 0 within the piece, is in the file, such as "line 12".
    """

    columns: list[Column]
    place: Callable[[int], str]


class Piece(NamedTuple):
    """A block of consecutive rows of a file, whose columns are read on demand.

    Attributes:
        header: The names of the piece's columns.
        read: `read(positions, as_sample)` yields the columns at those positions in the header, in one or more batches
            of rows. If `as_sample` is true, it may stop after `SAMPLE_ROWS` rows.
        share_read: The fraction of the file that has been read, including this piece.
        remarks: Notes for the user on how the file was read, such as "has no header".
        varies: Whether other pieces of the same file may have different columns.
        listed_fields: The columns that each hold one field of a list of records.
    """

    header: list[str]
    read: Callable[[Sequence[int], bool], Iterator[Rows]]
    share_read: float = 1.0
    remarks: tuple[str, ...] = ()
    varies: bool = False
    listed_fields: frozenset[str] = frozenset()
