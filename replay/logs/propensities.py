"""What a log's propensities are worth, and what can stand in for them."""

import numpy as np
from scipy.special import chdtrc

from ..schema.association import crossed

_CLEAR = 4.0  # standard errors


def can_be_real(propensity: np.ndarray, on_offer: np.ndarray | float, count: np.ndarray) -> tuple[bool, float]:
    """Whether they can, and the number of items that they imply a choice among: the mean of 1 / propensity."""
    ratios = 1 / (propensity * on_offer)
    mean = np.average(ratios, weights=count)
    error = np.sqrt(np.average((ratios - mean) ** 2, weights=count) / count.sum())
    return bool(abs(mean - 1) < 0.25 + _CLEAR * error), float(np.average(1 / propensity, weights=count))


def follow_the_visitor(
    propensity: np.ndarray,
    kind: np.ndarray,
    click: np.ndarray,
    count: np.ndarray,
    visitor: np.ndarray | None,
    has_time: bool,
) -> tuple[bool, bool]:
    """Whether they differ between visitors who are of one `kind` and time, and whether clicks go with that.

    A logger that only learns changes its propensities slowly, and cannot foresee who will click. Rows are in order.
    """
    order = np.argsort(kind, kind="stable")
    logs, kind, click, count = np.log(propensity[order]), kind[order], click[order], count[order]

    def mean(values: np.ndarray) -> np.ndarray:
        return (np.bincount(kind, values * count) / np.maximum(np.bincount(kind, count), 1))[kind]

    spread, rate = logs - mean(logs), mean(click)
    if np.average(spread**2, weights=count) < 1e-3:
        return False, False
    steps = np.append(0, np.diff(logs) * (kind[1:] == kind[:-1]))
    noise = np.maximum(mean((click - rate) ** 2), 1e-9)
    overall, at_once = (
        np.sum(count * own * (click - rate)) / np.sqrt(np.sum(count * own**2 * noise) + 1) for own in (spread, steps)
    )
    # Two visitors in a row who got one item had the same propensity, even from a logger that often changes its mind.
    in_a_row = (np.diff(order) == 1) & (kind[1:] == kind[:-1])
    if visitor is not None:
        in_a_row &= (np.diff(visitor[order]) != 0) | (visitor[order][1:] < 0)
    is_slow = np.mean(steps**2) < np.mean(spread**2) or (
        in_a_row.sum() >= 100 and np.mean(steps[1:][in_a_row] ** 2) < 0.1 * np.mean(spread**2)
    )
    has_order = count.max() == 1 and (has_time or len(np.unique(logs)) >= 20)
    if not (has_order and is_slow):
        return True, abs(overall) > _CLEAR
    # Learning alone makes `overall` negative: an item is shown most after its luckiest rows.
    foresees = abs(at_once) > _CLEAR or overall > _CLEAR
    return foresees, foresees


def is_uniform(item: np.ndarray, position: np.ndarray, count: np.ndarray | None) -> bool:
    table = crossed(item, position, count)
    table = table[table.any(axis=1)][:, table.any(axis=0)]
    statistic = np.sum(len(table) * (table**2).sum(axis=0) / table.sum(axis=0)) - table.sum()
    return len(table) == 1 or chdtrc((len(table) - 1) * table.shape[1], max(statistic, 0)) > 0.001


def differs_by_visitor(item: np.ndarray, time: np.ndarray | None, visitor: np.ndarray | None) -> bool:
    """For a logger that says it left nothing to chance: each visitor kept one item, or items came in no pattern."""
    chance = np.sum((np.bincount(item) / len(item)) ** 2)
    if chance > 0.9:
        return False
    if visitor is not None:
        order = np.argsort(visitor, kind="stable")
        is_return = (np.diff(visitor[order]) == 0) & (visitor[order][1:] >= 0)
        if is_return.sum() >= 100:
            return bool(np.mean(np.diff(item[order])[is_return] == 0) > (1 + chance) / 2)
    if time is None or len(item) < 100:
        return False
    return bool(0.5 < np.mean(np.diff(item[np.argsort(time, kind="stable")]) == 0) / chance < 2)
