"""Names for NumPy array types, and the few array operations that every stage uses."""

import ctypes
import sys
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import ndtri

from bandits.kernels.jit import entry_point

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
            key = pd.factorize(key, sort=True)[0]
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


def earlier_sums(group: Ints, values: Floats) -> Floats:
    """Return for each row the sum of `values` over the earlier rows of its group. Groups are numbered from 0."""
    sums, totals = np.empty_like(values), np.zeros(group.max(initial=-1) + 1, values.dtype)
    _running_totals(group.astype(np.int32, copy=False), values, totals, sums)
    return sums


@entry_point(releases_gil=True)
def _running_totals(group: Ints, values: Floats, totals: Floats, sums: Floats) -> None:
    for row in range(len(group)):
        sums[row] = totals[group[row]]
        totals[group[row]] += values[row]


def divide(numerator: Floats | float, denominator: Floats | float, default: Floats | float = 0.0) -> Floats:
    """Return `numerator / denominator`, with `default` wherever the denominator is not positive."""
    is_positive = np.greater(denominator, 0)
    return np.where(is_positive, numerator / np.where(is_positive, denominator, 1), default)


def chunks(length: int) -> list[slice]:
    """Return consecutive slices that cover `length` rows, short enough that work on one takes little memory."""
    return [slice(start, start + _CHUNK) for start in range(0, length, _CHUNK)]


class SparseCounts:
    """Totals by (row, column) pair, for tables that are too large to hold whole."""

    def __init__(self, rows: Ints, columns: Ints, width: int, values: Floats | None = None) -> None:
        """Sum `values`, or count, by pair. Every column, here and in a lookup, must be below `width`."""
        self._width = width
        pair, keys = pd.factorize(rows.astype(np.int64) * width + columns)
        self._keys = pd.Index(keys)
        self._totals = np.append(np.bincount(pair, values, len(keys)), 0)

    def __call__(self, rows: Ints, columns: Ints) -> Floats:
        """Return the total of each given pair, which is 0 for a pair that never occurred."""
        return self._totals[self._keys.get_indexer(rows.astype(np.int64) * self._width + columns)]


def release_free_memory() -> None:
    """Hand the memory that Arrow and NumPy have freed back to the system, so that the next stage can use it.

    Arrow, the main thread and each worker thread allocate from their own pools, and cannot reuse each other's.
    """
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):  # Only glibc has it.
        trim(0)


def normal_quantiles(count: int, rng: np.random.Generator) -> Floats:
    """Return `count` evenly spaced quantiles of the standard normal in random order, as a sample whose mean is 0."""
    return rng.permutation(ndtri((np.arange(count) + 0.5) / count))
