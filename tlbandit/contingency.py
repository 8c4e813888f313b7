"""Contingency tables, and tests of whether the items that a log shows depend on another variable, such as the time."""

import numpy as np
from scipy.special import chdtrc

MOST_ITEMS = 20_000  # A test uses only this many of the most shown items, because the others add little.


def crossed(
    item: np.ndarray, level: np.ndarray, count: np.ndarray | None = None, items: int = 0, levels: int = 0
) -> np.ndarray:
    """Return the contingency table of two integer codes, as floats of shape (items, levels).

    `item`, `level` and `count` have shape (rows,). A cell holds the sum of `count` over its rows, or their number if
    `count` is None. `items` and `levels` set the table's shape, which by default is the highest codes plus 1.
    """
    items = items or int(item.max()) + 1
    levels = levels or int(level.max()) + 1
    cell = item.astype(np.int64) * levels + level
    return np.bincount(cell, count, items * levels).reshape(items, levels).astype(float)


def most_shown(item: np.ndarray, count: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted codes of the `MOST_ITEMS` most shown items, and each row's index into those codes.

    The index has shape (rows,), and is -1 where the row's item is not among them. `count` is the number of impressions
    in each row, or None for one each. Items without impressions are never included.
    """
    impressions = np.bincount(item, count)
    limit = min(MOST_ITEMS, np.count_nonzero(impressions))
    kept = np.sort(np.argsort(-impressions, kind="stable")[:limit])
    index_of_item = np.full(len(impressions), -1)
    index_of_item[kept] = np.arange(len(kept))
    return kept, index_of_item[item]


def p_of_independence(item: np.ndarray, level: np.ndarray, count: np.ndarray | None = None) -> float:
    """Return the p-value of Pearson's chi-squared test that the item shown is independent of `level`.

    The expected count of a cell is its item's total * its level's total / the grand total; `p_of_fit` gives the
    statistic. Only the `MOST_ITEMS` most shown items are tested. All arrays have shape (rows,), and `count` is the
    number of impressions in each row, or None for one each.
    """
    index = most_shown(item, count)[1]
    rows = index >= 0
    observed = crossed(index[rows], level[rows], None if count is None else count[rows])
    return p_of_fit(observed, np.broadcast_to(observed.sum(axis=0), observed.shape))


def p_of_fit(observed: np.ndarray, expected: np.ndarray) -> float:
    """Return the p-value of the hypothesis that each row of `observed` is multinomial in the proportions of `expected`.

    Both have shape (items, levels). The rows of `expected` may have any scale, and its column effects are taken to have
    been fitted to the data. For row i with total n_i, proportions p_ij and k_i cells where p_ij > 0:

        X = sum_ij (observed_ij - n_i * p_ij) ** 2 / (n_i * p_ij)
        mean = sum_i (k_i - 1) - (levels in use - 1)
        variance = 2 * mean + sum_i (sum_j 1 / p_ij - k_i ** 2 - 2 * k_i + 2) / n_i

    Pearson's statistic X is compared with a scaled chi-squared distribution of that mean and variance. The exact
    variance is needed because most cells of a sparse log are empty. The result is 1 if there is nothing to test.
    """
    totals = observed.sum(axis=1)
    possible = expected > 0
    # An infinite proportion makes an impossible cell drop out of the sums below.
    proportions = np.where(possible, expected / expected.sum(axis=1, keepdims=True), np.inf)
    statistic = np.sum((observed**2 / proportions).sum(axis=1) / totals - totals)

    cells = possible.sum(axis=1)
    fitted_parameters = possible.any(axis=0).sum() - 1
    mean = np.sum(cells - 1) - fitted_parameters
    variance = 2 * mean + np.sum(((1 / proportions).sum(axis=1) - cells**2 - 2 * cells + 2) / totals)
    if min(mean, variance) > 0:
        degrees_of_freedom = 2 * mean**2 / variance
        scaled_statistic = 2 * mean * max(statistic, 0) / variance
        return float(chdtrc(degrees_of_freedom, scaled_statistic))
    return 1.0
