"""Tells whether a column's cells are yes and no, or counts, or mostly missing."""

import numpy as np

from tlbandit import names
from tlbandit.errors import InputError

from ..io.table import Table

_ALSO_NO = ("", "-1", "-1.0")  # In a yes-or-no column, these cells mean no too.
_MIN_BINARY_SHARE = 0.9  # A column is binary if this share of its cells are yes or no.


def clicks_are_flags(table: Table) -> bool:
    """Return whether every cell of the click column is a yes or a no."""
    return bool(table.as_flags("click").min() >= 0)


def is_binary(table: Table, key: str) -> bool:
    """Return whether nearly all of a column's cells are a yes or a no.

    A few other cells are allowed. They are errors to report later, and must not make the column pass for another kind.
    """
    is_flag = (table.as_flags(key) >= 0) | table.values(key).rows_with(_ALSO_NO)
    return bool(np.mean(is_flag) >= _MIN_BINARY_SHARE)


def has_real_value(table: Table, key: str) -> np.ndarray:
    """Return a mask of the rows whose cell has a real value: not empty, 0, no, a placeholder or a dummy date."""
    values = table.values(key)
    is_missing = values.names_like(names.PLACEHOLDER) | values.names_like(names.NO_SUCH_TIME)
    return ~is_missing[values.codes] & (table.as_flags(key) != 0)


def has_yes_and_no(table: Table, key: str) -> bool:
    """Return whether a column has at least one yes and at least one no."""
    flags = table.as_flags(key)
    return bool((flags == 1).any() and ((flags == 0) | table.values(key).rows_with(_ALSO_NO)).any())


def are_counts(table: Table, key: str) -> bool:
    """Return whether a column holds only blanks and non-negative whole numbers, of which some are above 1."""
    try:
        return table.counts(key, blank=0).max() > 1
    except InputError:
        return False
