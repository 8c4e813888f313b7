"""The types through which each file format's reader hands over a file's rows, one piece at a time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from .cells import Column

HEADER_SEARCH_ROWS = 30  # The header must be among this many non-empty rows at the top of a table.
SAMPLE_ROWS = 20_000  # This many rows are sampled to decide whether a column is worth reading.
MAX_COLUMNS = 20_000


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
        read: `read(positions, as_sample)` returns the columns at those positions in the header. If `as_sample` is
            true, it may return only the first `SAMPLE_ROWS` rows.
        share_read: The fraction of the file that has been read, including this piece.
        remarks: Notes for the user on how the file was read, such as "no header".
        varies: Whether other pieces of the same file may have different columns.
    """

    header: list[str]
    read: Callable[[Sequence[int], bool], Rows]
    share_read: float = 1.0
    remarks: tuple[str, ...] = ()
    varies: bool = False
