"""Finds the rows of a summary report that are totals or subtotals of its other rows.

A label such as "Total" only makes a row a suspect, since an item may have such a name. The row's counts decide.
"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tlbandit.arrays import Flags, Floats, group_rows
from tlbandit.names import LIKE_A_TOTAL, TOTAL

from ..io.table import Ids, Table
from .inquiry import Inquiry

_NO_LABEL = re.compile("|-+|[\u2013\u2014]")
_TOLERANCE = 0.02  # Platforms estimate their totals, so a row that says "Total" may miss its rows' sum by this share.
_MOST_LEVELS = 4  # A report's rows may be summed up this many times, in its subtotals and its grand total.
# Without a label, the counts alone show totals only if they cover this many rows and impressions, and some clicks.
_FEWEST_UNLABELLED_ROWS = 3
_FEWEST_UNLABELLED_IMPRESSIONS = 100
_MOST_ROWS_WITHOUT_AN_ITEM = 0.2  # If a larger share lacks the item, it was probably written only once for each group.


def find_totals(
    table: Table, label_keys: Sequence[str], counts: Floats, inquiry: Inquiry, is_test: bool
) -> tuple[Flags, Flags]:
    """Return a mask of the rows that sum up other rows, and a mask of the other rows that have no item.

    `label_keys` are the columns that say what a row is about, with the item first. `counts` has each row's impressions
    and clicks, shape (rows, 2). The user is asked if the rows that remain do not fit the report's own grand total.
    If the report `is_test`, a total needs a label, since a control may well be as large as the other variants together.
    """
    labels = [table.values(key) for key in label_keys]
    lacks_item = labels[0].rows_like(_NO_LABEL)
    says_total = np.any([values.rows_like(TOTAL) for values in labels], axis=0)
    hints = np.column_stack([values.rows_like(LIKE_A_TOTAL) for values in labels])
    is_marked = lacks_item | says_total  # Such a row can hardly be an item's own.
    is_total = lacks_item & hints.any(axis=1)
    is_total |= _totals_of_like_rows(labels, hints, is_marked, counts)
    if hints[:, 0].any():  # An item that is called like a total may have subtotals of its own.
        is_total |= _totals_of_like_rows(labels, hints & (np.arange(len(labels)) > 0), is_marked, counts)
    is_total |= _totals_of_runs(counts, is_marked | is_total) & is_marked & (lacks_item | hints[:, 0])
    for _ in range(_MOST_LEVELS):
        rows = np.flatnonzero(~is_total & (counts[:, 0] > 0) & ~(is_marked & _is_largest(counts)))
        is_total[rows] = _exact_totals(counts[rows], (is_marked | hints.any(axis=1))[rows])
    if is_test:
        is_total &= is_marked | hints.any(axis=1)

    # A grand total may include items that the report omits, and subtotals of any kind may stand beside it.
    is_detail = ~is_marked & ~is_total
    detail_impressions = counts[is_detail, 0].sum()
    is_total |= is_marked & (lacks_item | hints[:, 0]) & (counts[:, 0] >= (1 - _TOLERANCE) * detail_impressions)
    block = np.cumsum(is_detail)
    is_total |= says_total & np.isin(block, block[is_total])

    is_unexplained = ~is_total & (counts[:, 0] > 0)
    header = table.headers["item"]
    if np.count_nonzero(lacks_item & is_unexplained) > max(_MOST_ROWS_WITHOUT_AN_ITEM * len(table), 1):
        inquiry.ask(
            f"The column {header!r} is empty in {table.places(lacks_item & is_unexplained)}, whose counts are no "
            "totals. Write the item on every row; in a pivot table, choose Repeat All Item Labels."
        )
    elif np.any(is_false_total := labels[0].rows_like(TOTAL) & is_unexplained):
        inquiry.ask(
            f"The column {header!r} says that {table.places(is_false_total)} sums up others, but the other rows do not "
            "add up to that. Delete any subtotals that have no such label, or rename the item if it is one."
        )
        is_total |= is_false_total
    return is_total, lacks_item & ~is_total


def _is_largest(counts: Floats) -> Flags:
    """Return a mask of the rows with the most impressions, which are column 0 of `counts`, shape (rows, 2)."""
    return counts[:, 0] == counts[:, 0].max()


def _totals_of_like_rows(labels: list[Ids], hints: Flags, is_marked: Flags, counts: Floats) -> Flags:
    """Flag the rows whose counts are the sum of the rows with the same labels, where "Total", "All" or "" match any.

    `hints` flags the labels like "Total" and "All", shape (rows, labels).
    """
    is_wild = hints | np.column_stack([values.rows_like(_NO_LABEL) for values in labels])
    # A label that is the same on every row stands for nothing.
    is_wild &= ~is_wild.all(axis=0)
    is_total = np.zeros(len(counts), bool)
    suspects = np.flatnonzero(is_wild.any(axis=1))
    if not len(suspects):
        return is_total
    codes = np.column_stack([values.codes for values in labels])
    patterns, pattern_of_suspect = np.unique(is_wild[suspects], axis=0, return_inverse=True)
    for number, pattern in enumerate(patterns[: 2**_MOST_LEVELS]):
        rows = suspects[pattern_of_suspect.ravel() == number]
        is_covered = ~is_marked & ~is_wild[:, pattern].any(axis=1)
        group = group_rows(np.zeros(len(counts), int), *codes[:, ~pattern].T)
        agrees = _agree(counts, _sums_by(group, counts, is_covered), is_marked)[rows]
        # A few small counts agree by chance, so unmarked rows are only totals if most of those like them are.
        is_total[rows] = agrees & (is_marked[rows] | (np.average(agrees, weights=counts[rows, 0] + 1e-9) > 0.5))
    return is_total


def _totals_of_runs(counts: Floats, is_break: Flags) -> Flags:
    """Return a mask of the rows that sum up the run of rows just above or below them, up to the next `is_break`.

    `counts` has each row's impressions and clicks, shape (rows, 2).
    """
    run_below = np.cumsum(is_break)
    run_above = np.append(0, run_below[:-1])
    sums = (_sums_by(run, counts, ~is_break) for run in (run_below, run_above))
    return np.any([_agree(counts, run_sums, is_break) for run_sums in sums], axis=0)


def _sums_by(group: np.ndarray, counts: Floats, is_included: Flags) -> Floats:
    """Return for each row the summed impressions and clicks of its group's included rows, shape (rows, 2)."""
    return pd.DataFrame(counts * is_included[:, None]).groupby(group).transform("sum").to_numpy()


def _agree(counts: Floats, sums: Floats, may_differ: Flags) -> Flags:
    """Return a mask of the rows whose impressions and clicks, `counts` of shape (rows, 2), equal positive `sums`.

    Where `may_differ` is true, only the impressions are compared, and they may be off by 2%.
    """
    is_close = np.abs(counts[:, 0] - sums[:, 0]) <= _TOLERANCE * sums[:, 0]
    return (sums[:, 0] > 0) & np.where(may_differ, is_close, np.isclose(counts, sums, rtol=1e-12).all(axis=1))


def _exact_totals(counts: Floats, is_labelled: Flags) -> Flags:
    """Flag the rows, whatever their names, that are exactly the sum of those above them or those below them.

    Such rows must together cover all the others. A first or last row that covers them several times over is a grand
    total, which stands beside subtotals.
    """
    for order in (slice(None), slice(None, None, -1)):
        ordered = counts[order]
        is_total = _sums_of_rows_above(ordered)
        if not is_total.any() and len(ordered) > 2 * _FEWEST_UNLABELLED_ROWS:
            levels = np.arange(2, _MOST_LEVELS + 1)[:, None]
            has_subtotals = any(_sums_of_rows_above(rows).any() for rows in (ordered[:-1], ordered[-2::-1]))
            is_total[-1] = has_subtotals and np.all(levels * ordered[-1] == ordered[:-1].sum(axis=0), axis=1).any()
        totals = int(np.count_nonzero(is_total))
        impressions, clicks = ordered[is_total].sum(axis=0)
        is_beyond_chance = (
            len(ordered) - totals >= max(_FEWEST_UNLABELLED_ROWS, 2 * totals)
            and impressions >= _FEWEST_UNLABELLED_IMPRESSIONS
            and clicks > 0
        )
        if totals and (is_beyond_chance or is_labelled[order][is_total].all()):
            return is_total[order]
    return np.zeros(len(counts), bool)


def _sums_of_rows_above(counts: Floats) -> Flags:
    """Return a mask of the subtotals: rows whose impressions and clicks sum up all rows since the last subtotal.

    `counts` has shape (rows, 2). The mask is all false unless every other row belongs to a subtotal.
    """
    is_total = np.zeros(len(counts), bool)
    sums_from_the_end = np.cumsum(counts[::-1], axis=0)
    end = 0
    while end < len(counts):
        # The run that this row sums up ends where the running sum has grown by twice the row's counts.
        target = sums_from_the_end[end] + counts[-1 - end]
        last = int(np.searchsorted(sums_from_the_end[:, 0], target[0]))
        if last in (end, len(counts)) or not np.allclose(sums_from_the_end[last], target, rtol=1e-12):
            return np.zeros(len(counts), bool)
        is_total[-1 - end] = True
        end = last + 1
    return is_total
