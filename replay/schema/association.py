"""Whether the items that a log shows go with something else in it."""

import numpy as np
import pyarrow as pa
from scipy.special import chdtrc

from ..io.cells import as_numbers
from ..io.table import Ids

MOST_ITEMS = 20_000  # in a test; the others add little
MOST_LEVELS, _BANDS, _RAREST = 50, 8, 0.005


def levels_of(values: Ids) -> np.ndarray:
    """A column as a few levels, by value: bands of a quantity, or else its common values and one for the rest."""
    sizes = values.sizes
    numbers = as_numbers(pa.array(values.names, pa.string()))[0]
    known = np.isfinite(numbers)
    if known.sum() > MOST_LEVELS and sizes[~known & (values.names != "")].sum() < 0.01 * sizes.sum():
        order = np.argsort(numbers)
        levels = np.empty(len(sizes), int)
        levels[order] = (np.cumsum(sizes[order]) - sizes[order] / 2) * _BANDS // sizes[known].sum()
        levels[~known] = -1
    else:
        words, levels = np.unique([name.casefold() for name in values.names], return_inverse=True)
        sizes = np.bincount(levels, sizes, len(words))
        common = sizes >= max(_RAREST * sizes.sum(), np.sort(sizes)[::-1][:MOST_LEVELS][-1])
        levels = np.where(common[levels], levels, -1)
    return np.unique(levels, return_inverse=True)[1].astype(np.int16)


def crossed(item: np.ndarray, level: np.ndarray, count: np.ndarray | None = None, items: int = 0) -> np.ndarray:
    """[item, level]: the sums of `count`."""
    items, width = items or int(item.max()) + 1, int(level.max()) + 1
    return np.bincount(item.astype(np.int64) * width + level, count, items * width).reshape(items, width).astype(float)


def most_shown(item: np.ndarray, count: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The items that a test looks at, and each row's place among them, or -1."""
    sizes = np.bincount(item, count)
    kept = np.sort(np.argsort(-sizes, kind="stable")[: min(MOST_ITEMS, np.count_nonzero(sizes))])
    places = np.full(len(sizes), -1)
    places[kept] = np.arange(len(kept))
    return kept, places[item]


def p_of_independence(item: np.ndarray, level: np.ndarray, count: np.ndarray | None = None) -> float:
    place = most_shown(item, count)[1]
    observed = crossed(place[place >= 0], level[place >= 0], None if count is None else count[place >= 0])
    return p_of_fit(observed, np.broadcast_to(observed.sum(axis=0), observed.shape))


def p_of_fit(observed: np.ndarray, expected: np.ndarray) -> float:
    """That each row is drawn in the proportions of its `expected`, whose columns were fitted.

    Pearson's statistic is given its exact variance, since most cells of a thin log are empty.
    """
    totals, possible = observed.sum(axis=1), expected > 0
    shares = np.where(possible, expected / expected.sum(axis=1, keepdims=True), np.inf)
    statistic = np.sum((observed**2 / shares).sum(axis=1) / totals - totals)
    cells = possible.sum(axis=1)
    mean = np.sum(cells - 1) - (possible.any(axis=0).sum() - 1)
    variance = 2 * mean + np.sum(((1 / shares).sum(axis=1) - cells**2 - 2 * cells + 2) / totals)
    return (
        float(chdtrc(2 * mean**2 / variance, 2 * mean * max(statistic, 0) / variance))
        if min(mean, variance) > 0
        else 1.0
    )
