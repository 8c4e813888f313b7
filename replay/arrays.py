"""Array operations of the evaluation that need compiled code, pandas or Arrow. The plain ones are in `tlbandit`."""

import ctypes
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import ndtri

from bandits.kernels.jit import entry_point
from tlbandit.arrays import Floats, Ints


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
