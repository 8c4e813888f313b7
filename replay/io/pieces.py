"""What each format's reader yields: a file's rows, a piece at a time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from .cells import Column

HEADER_SEARCH_ROWS = 30
SAMPLE_ROWS = 20_000
MAX_COLUMNS = 20_000


class Rows(NamedTuple):
    columns: list[Column]
    place: Callable[[int], str]  # of a row, such as "line 12"


class Piece(NamedTuple):
    header: list[str]
    # The columns at these positions. If the flag is set, the first rows will do.
    read: Callable[[Sequence[int], bool], Rows]
    share_read: float = 1.0  # of the file, with this piece
    remarks: tuple[str, ...] = ()
    varies: bool = False  # other pieces of the file may have other columns
