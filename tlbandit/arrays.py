"""Names for NumPy array types, and the few array operations that evaluation and serving both use."""

from typing import TypeAlias

import numpy as np

Floats: TypeAlias = np.ndarray
Ints: TypeAlias = np.ndarray
Flags: TypeAlias = np.ndarray

TINY = 1e-300  # This keeps a denominator or the argument of a logarithm above 0.
_CHUNK = 100_000


def renumber(codes: Ints) -> tuple[Ints, Ints]:
    """Return the distinct values of non-negative `codes` in ascending order, and each code's index among them."""
    occurs = np.bincount(codes) > 0
    return np.flatnonzero(occurs), (np.cumsum(occurs, dtype=np.int32) - 1)[codes]


def group_rows(*columns: Ints) -> Ints:
    """Return a group number from 0 for each row. Rows share one if they agree in all the non-negative `columns`.

    The groups are numbered in lexicographic order of their values, so the numbers do not depend on the rows' order.
    """
    key = np.zeros(len(columns[0]), np.int64)
    key_count = 1
    for column in columns:
        size = int(column.max(initial=0)) + 1
        if size == 1:
            continue
        if key_count * size > 2**62:
            key = np.unique(key, return_inverse=True)[1]
            key_count = len(key)
        key *= size
        key += column
        key_count *= size
    if key_count < 4 * len(key):
        return renumber(key)[1].astype(np.int32, copy=False)
    order, groups = np.argsort(key), np.zeros(len(key), np.int32)
    key.sort()
    groups[order[1:]] = np.cumsum(key[1:] != key[:-1], dtype=np.int32)
    return groups


def first_rows(group: Ints) -> Ints:
    """Return the index of the first row of each group, for groups that are numbered from 0 without gaps."""
    first = np.empty(group.max(initial=-1) + 1, np.intp)
    first[group[::-1]] = np.arange(len(group))[::-1]
    return first


def divide(numerator: Floats | float, denominator: Floats | float, default: Floats | float = 0.0) -> Floats:
    """Return `numerator / denominator`, with `default` wherever the denominator is not positive."""
    is_positive = np.greater(denominator, 0)
    return np.where(is_positive, numerator / np.where(is_positive, denominator, 1), default)


def chunks(length: int) -> list[slice]:
    """Return consecutive slices that cover `length` rows, short enough that work on one takes little memory."""
    return [slice(start, start + _CHUNK) for start in range(0, length, _CHUNK)]
