"""Pairs each logged impression with the item of a neighbouring page, as permutation weighting needs.

The neighbour is close in time, in the same position and in the same arm of a test, but belongs to another user. If
the logging policy ignores who the user is, the logged item and the swapped one are exchangeable, however much the
policy favours some items or changes over time.
"""

from dataclasses import dataclass

import numpy as np

from tlbandit.arrays import Ints, group_rows

from ..logged.data import LoggedData

MOST_ROWS = 300_000
_MOST_SKIPPED = 20  # The search for a neighbour skips at most this many rows of the same user.


@dataclass(frozen=True)
class Swaps:
    """Holds the swaps: entry i pairs the logged row `row[i]` with `swapped_item[i]`. A row has up to two entries."""

    sampled_rows: Ints  # all the rows that were looked at, in time order
    row: Ints
    neighbour: Ints  # the row that the swapped item comes from
    swapped_item: Ints
    is_exchangeable: np.ndarray  # each of the two pages could have shown the other's item


def find_swaps(data: LoggedData, order_is_time: bool) -> Swaps:
    """Pair each row with its previous and its next neighbour.

    `order_is_time` says that the file's order follows time, in a log that has no times. A large log is first reduced to
    a sample of whole users.
    """
    rows = _sample(data, order_is_time)
    arm = np.zeros(len(rows), np.int8) if data.experiment is None else data.experiment.variant[rows] + 1
    stratum = group_rows(data.position[rows], arm)
    by_stratum = np.argsort(stratum, kind="stable")
    ordered, stratum = rows[by_stratum], stratum[by_stratum]
    unit = np.arange(len(rows)) if data.unit is None else data.unit[ordered]

    places, neighbours = [], []
    for step in (-1, 1):
        place = np.arange(len(rows))
        neighbour = place + step
        for _ in range(_MOST_SKIPPED):
            is_inside = (neighbour >= 0) & (neighbour < len(rows))
            place, neighbour = place[is_inside], neighbour[is_inside]
            is_found = unit[neighbour] != unit[place]
            is_valid = is_found & (stratum[neighbour] == stratum[place])
            places.append(place[is_valid])
            neighbours.append(neighbour[is_valid])
            place, neighbour = place[~is_found], neighbour[~is_found] + step
    row, partner = ordered[np.concatenate(places)], ordered[np.concatenate(neighbours)]
    is_exchangeable = np.ones(len(row), bool)
    if data.eligibility:
        is_exchangeable = data.eligibility.allows(row, data.item[partner]) & data.eligibility.allows(
            partner, data.item[row]
        )
    return Swaps(rows, row, partner, data.item[partner], is_exchangeable)


def _sample(data: LoggedData, order_is_time: bool) -> Ints:
    """Return at most about `MOST_ROWS` impressions as row numbers, in time order with ties broken at random."""
    rng = np.random.default_rng(0)
    rows = np.arange(len(data)) if data.time is None and order_is_time else data.shuffled
    share = min(MOST_ROWS / data.impressions, 1.0)
    if data.effective_count is not None:
        share = min(share, data.effective_count.sum() / data.impressions)
        rows = np.repeat(rows, rng.binomial(data.count[rows], share))
        rows = rng.permutation(rows)
    elif share < 1 and data.unit is not None:
        rows = rows[(rng.random(data.unit.max() + 1) < share)[data.unit[rows]]][: 2 * MOST_ROWS]
    elif share < 1:
        rows = rows[rng.random(len(rows)) < share]
    return rows if data.time is None else rows[np.argsort(data.time[rows], kind="stable")]
