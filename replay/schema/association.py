"""Groups a column's values into a few levels, so that its association with the items can be tested."""

import numpy as np

from ..io.cells import as_numbers
from ..io.table import Ids

MOST_LEVELS = 50  # A column with more distinct values than this is binned or pooled.
_QUANTILE_BINS = 8
_MIN_LEVEL_SHARE = 0.005  # Values in a smaller share of the rows are pooled into one level.
_MAX_TEXT_SHARE = 0.01  # A column is numeric only if a smaller share of its rows hold other text.


def levels_of(values: Ids) -> np.ndarray:
    """Group a column's distinct values into a few levels, and return each value's level, shape (distinct values,).

    A numeric column with many values is cut into quantile bins, with one more level for cells that are not numbers. In
    any other column, each common value is a level, ignoring case, and the rare values share one. Levels are numbered
    from 0. Index the result with `values.codes` to get each row's level.
    """
    sizes = values.sizes
    numbers = as_numbers(values.names)
    is_number = np.isfinite(numbers)
    if is_number.sum() > MOST_LEVELS and sizes[~is_number & (values.names != "")].sum() < _MAX_TEXT_SHARE * sizes.sum():
        levels = _quantile_levels(numbers, sizes)
    else:
        levels = _common_value_levels(values.names, sizes)
    return np.unique(levels, return_inverse=True)[1].astype(np.int16)


def _quantile_levels(numbers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return each distinct number's quantile bin, or -1 if it is not finite. `sizes` counts the rows of each."""
    is_number = np.isfinite(numbers)
    order = np.argsort(numbers)
    middle_ranks = np.cumsum(sizes[order]) - sizes[order] / 2
    levels = np.empty(len(sizes), int)
    levels[order] = middle_ranks * _QUANTILE_BINS // sizes[is_number].sum()
    levels[~is_number] = -1
    return levels


def _common_value_levels(names: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return a code for each distinct value, ignoring case, or -1 if it is rare. `sizes` counts the rows of each."""
    words, levels = np.unique([name.casefold() for name in names], return_inverse=True)
    word_sizes = np.bincount(levels, sizes, len(words))
    largest_sizes = np.sort(word_sizes)[::-1][:MOST_LEVELS]
    is_common = word_sizes >= max(_MIN_LEVEL_SHARE * word_sizes.sum(), largest_sizes[-1])
    return np.where(is_common[levels], levels, -1)
