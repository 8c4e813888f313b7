"""Reads summary reports, whose rows each sum up many impressions, as ad platforms and Search Console export them."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from tlbandit.errors import InputError, counted
from tlbandit.names import BLANK, ID, LIKE_A_TOTAL, TOTAL

from ..arrays import Flags, Floats, Ints, group_rows
from ..io.cells import as_numbers
from ..io.table import Table
from .details import is_constant_for_each
from .inquiry import Inquiry
from .schema import Role

MOST_SPREAD_OUT = 20_000_000  # A report is expanded to at most this many rows.

_NO_ITEM = re.compile("|-+|[\u2013\u2014]")
# A figure may have a currency, a unit or a bound around its digits, or be a duration, as in "< 10%" and "0:01:30".
_FIGURE = re.compile(r"([a-z]{0,2}[^\w\s]{1,2} ?|[a-z]{3} )?\d[\d.,:' ]*([^\w\s]|[a-z]{1,3})?")
_MIN_FIGURE_SHARE = 0.8  # A column holds figures if this share of its filled cells are.
_TOTAL_TOLERANCE = 0.02  # Platforms estimate their totals, which may fall short of their rows' sum by this share.
_MAX_CAPPED_SHARE = 0.1  # If more of the clicks than this exceed their impressions, the columns are taken to be wrong.
_SCALING_CORRELATION = 0.8  # A column scales with the counts if its rank correlation with one of them is above this.
_MAX_PLACES_NAMED = 5
_MIN_VISITORS = 10  # A report's column with fewer "customer" IDs than this names the advertiser's accounts.


def without_totals(table: Table, allows_fractions: bool, inquiry: Inquiry) -> Table:
    """Return a report's rows of single items, with plain numbers as their impressions and clicks.

    Totals, subtotals and rows without impressions are left out, a blank for clicks is 0, and clicks are capped at the
    row's impressions. A note names the rows for each of these. `allows_fractions` admits a fractional sum of rewards.
    """
    shown = table.counts("impressions", blank=-1)
    lacks_clicks = table.values("click").rows_like(BLANK)
    earned = np.zeros(len(table))
    with_clicks = table.take(~lacks_clicks)
    if len(with_clicks) and allows_fractions:
        earned[~lacks_clicks] = with_clicks.numbers("click")
    elif len(with_clicks):
        earned[~lacks_clicks] = with_clicks.flags("click") if shown.max() <= 1 else with_clicks.counts("click")
    table.require("click", earned >= 0, "is below 0")

    is_blank = shown < 0
    is_total = _find_totals(table, np.maximum(shown, 0), earned, inquiry)
    is_kept = ~is_blank & ~is_total
    excess = np.maximum(earned - shown, 0) * is_kept
    if excess.sum() > _MAX_CAPPED_SHARE * earned[is_kept].sum() and np.count_nonzero(excess) > 1:
        table.require("click", excess == 0, f"is more than the row's {table.headers['impressions']!r}, as many are")
    for rows, action in (
        (is_total & ~is_blank, "Left out as totals of other rows"),
        (is_blank, "Left out for having no number of impressions"),
        (is_kept & lacks_clicks & (shown > 1), "A blank is read as no clicks"),
        (excess > 0, "Clicks above the impressions are capped at them"),
    ):
        if rows.any():
            inquiry.notes.append(f"{action}: {_places(table, rows)}.")
    if not np.any(shown[is_kept]):
        raise InputError(f"{table.source} has no impressions")
    table = table.with_cells("impressions", pa.array(shown)).with_cells("click", pa.array(earned - excess))
    return table.take(is_kept & (shown > 0))


def _places(table: Table, rows: Flags) -> str:
    """Return the number of flagged rows and where the first few are, such as "2 rows (ads.csv, line 7, line 8)"."""
    numbers = np.flatnonzero(rows)
    first, *others = (table.place(int(row)) for row in numbers[:_MAX_PLACES_NAMED])
    same_file = f"{first.rpartition(', ')[0]}, "
    places = [first, *(place.removeprefix(same_file) for place in others)]
    return f"{counted(len(numbers), 'row')} ({', '.join(places)}{', ...' if len(numbers) > len(places) else ''})"


def holds_figures(table: Table, key: str) -> bool:
    """Return whether a column's filled cells are numbers, perhaps with a unit, and not labels or dates."""
    values = table.values(key)
    sizes = values.sizes * ~values.names_like(BLANK)
    is_figure = np.isfinite(as_numbers(values.names))
    is_figure |= values.names_like(_FIGURE)
    return bool(sizes[is_figure].sum() > _MIN_FIGURE_SHARE * sizes.sum())


def _find_totals(table: Table, shown: Ints, earned: Floats, inquiry: Inquiry) -> Flags:
    """Return a mask of the rows that sum up other rows.

    A row without an item is one if it is labelled as a total. Any other row that lacks an item, or that has a label
    such as "Total" or "All", is one only if its counts are those of the rows that it would cover.
    """
    further_keys = [key for key in table.columns if key not in table]
    label_keys = [key for key in ("item", "time", "user", "position") if key in table]
    label_keys += [key for key in further_keys if not holds_figures(table, key)]
    labels = [table.values(key) for key in label_keys]
    lacks_item = labels[0].rows_like(_NO_ITEM)
    says_total = np.any([values.rows_like(TOTAL) for values in labels], axis=0)
    hints_at_total = np.column_stack([values.rows_like(LIKE_A_TOTAL) for values in labels])
    is_suspect = lacks_item | says_total | hints_at_total.any(axis=1)
    if not is_suspect.any():
        return is_suspect

    is_total = lacks_item & hints_at_total.any(axis=1)
    # A cell that says "Total", "All" or nothing stands for every value of its column.
    is_wild = hints_at_total | np.column_stack([values.rows_like(_NO_ITEM) for values in labels])
    is_wild &= is_suspect[:, None]
    is_wild[lacks_item | labels[0].rows_like(TOTAL), 0] = True
    codes = np.column_stack([values.codes for values in labels])
    counts = pd.DataFrame({"shown": shown, "earned": earned})
    is_doubtless = lacks_item | says_total
    for pattern in np.unique(is_wild[is_suspect], axis=0):
        rows = is_suspect & (is_wild == pattern).all(axis=1)
        # A column that says "All" on every row is no sign of a total, so the details may have it too.
        is_detail = ~is_doubtless & ~rows & ~(is_wild & pattern & ~is_wild.all(axis=0)).any(axis=1)
        group = group_rows(np.zeros(len(table), int), *codes[:, ~pattern].T)
        sums = counts.mul(is_detail, axis=0).groupby(group).transform("sum")
        is_total |= rows & _agree(counts, sums, is_doubtless)

    is_detail = ~is_doubtless & ~is_total
    details = counts.mul(is_detail, axis=0)
    run = np.cumsum(~is_detail)  # A run is a row that may be a total, with the rows of single items below it.
    below = details.groupby(run).transform("sum")
    above = details.groupby(np.append(0, run[:-1])).transform("sum")
    labels_its_item = lacks_item | hints_at_total[:, 0]
    for sums in (below, above):
        is_total |= is_doubtless & labels_its_item & _agree(counts, sums, is_doubtless)
    # A grand total may include items that the report omits. Subtotals of any kind stand beside it.
    is_total |= is_doubtless & labels_its_item & (shown >= (1 - _TOTAL_TOLERANCE) * details["shown"].sum())
    block = np.cumsum(is_detail)
    is_total |= is_doubtless & np.isin(block, block[is_total])

    is_open = (lacks_item | labels[0].rows_like(TOTAL)) & ~is_total & (shown > 0)
    if is_open.any():
        inquiry.ask(
            f"The item in {table.headers['item']!r} is missing or is called a total in {_places(table, is_open)}, but "
            "the counts there are not the sum of other rows. Delete such a row, or give it its item's name."
        )
    return is_total | is_open | lacks_item


def _agree(counts: pd.DataFrame, sums: pd.DataFrame, may_differ: Flags) -> Flags:
    """Return whether each row's impressions and clicks are its `sums`, within a tolerance where it `may_differ`."""
    slack = _TOTAL_TOLERANCE * sums["shown"] * may_differ
    same_impressions = ((counts["shown"] - sums["shown"]).abs() <= slack) & (sums["shown"] > 0)
    return (same_impressions & (may_differ | np.isclose(counts["earned"], sums["earned"]))).to_numpy()


def without_false_roles(table: Table, inquiry: Inquiry) -> Table:
    """Return a report without the roles that its values deny: an average as the position, an account as the user."""
    if "position" in table and np.any(as_numbers(table.columns["position"]) % 1 > 0):
        inquiry.assign(table.headers["position"], Role.OUTCOME, "it is an average, and not a slot")
        table = table.without("position")
    is_guessed = "user" in table and not inquiry.named.includes(table.headers["user"])
    if is_guessed and len(table.values("user").names) < _MIN_VISITORS:
        table = table.without_role("user")
    return table


def find_measures(table: Table, keys: Sequence[str]) -> dict[str, str]:
    """Return, by key, why each of these columns of a report is a measure such as spend or reach, for those that are.

    A report groups its impressions by some columns, and measures the others afterwards. So a column of figures is only
    context if its values recur, if it tells rows apart that are otherwise alike, and if it does not follow the counts.
    """
    figure_keys = [key for key in keys if holds_figures(table, key) and not ID.search(table.headers[key])]
    figure_keys = [key for key in figure_keys if not is_constant_for_each(table, key, "item")]
    grouping_keys = [key for key in ("item", "time", "user", "position", "propensity") if key in table]
    grouping_keys += [key for key in table.columns if key not in table and key not in figure_keys]
    group = group_rows(*(table.values(key).codes for key in grouping_keys))
    counts = pd.DataFrame({role: as_numbers(table.columns[role]) for role in ("impressions", "click")})
    reasons = {}
    for key, values in sorted(((key, table.values(key)) for key in figure_keys), key=lambda pair: len(pair[1].names)):
        numbers = pd.Series(as_numbers(values.names)[values.codes])
        finer_group = group_rows(group, values.codes)
        varies = numbers.nunique() > 2
        if (
            varies
            and counts.loc[:, counts.nunique() > 1].corrwith(numbers, method="spearman").max() > _SCALING_CORRELATION
        ):
            reasons[key] = "it scales with the counts"
        elif 2 * len(values.names) > len(table) or finer_group.max() == group.max():
            reasons[key] = "the report measures it, and does not group by it"
        else:
            group = finer_group
    return {key: reason for key, reason in reasons.items() if len(table.values(key).names) > 1}


def split_sums(table: Table) -> tuple[Table, Floats, Ints | None]:
    """Split each row that `without_totals` returned into a clicked row and an unclicked row.

    A fractional sum tells only the mean reward, so it becomes one row with that mean.

    Returns:
        The new rows; the reward per impression of each; and the number of impressions in each, or None if all are 1.
    """
    shown = as_numbers(table.columns["impressions"])
    earned = as_numbers(table.columns["click"])
    is_whole = earned == np.round(earned)
    clicked_counts = np.where(is_whole, earned, shown)
    clicked_rewards = np.where(is_whole, 1.0, earned / shown)
    unclicked_counts = np.where(is_whole, shown - earned, 0)
    counts = np.column_stack([clicked_counts, unclicked_counts]).ravel()
    rewards = np.column_stack([clicked_rewards, np.zeros(len(table))]).ravel()
    kept = np.flatnonzero(counts)
    counts = counts[kept].astype(np.int64)
    return table.take(kept // 2), rewards[kept].astype(np.float32), counts if counts.max() > 1 else None


def spread_out(table: Table, clicks: Floats, counts: Ints) -> tuple[Table, Floats]:
    """Return the table and its `clicks` with each row repeated `counts` times, so that each impression has a row.

    Methods that tell visitors apart need this form.

    Raises:
        InputError: If that would make more than `MOST_SPREAD_OUT` rows.
    """
    if counts.sum() > MOST_SPREAD_OUT:
        raise InputError(
            f"{table.source} sums up {counted(counts.sum(), 'impression')}; with --segments the limit is "
            f"{MOST_SPREAD_OUT:,}"
        )
    rows = np.repeat(np.arange(len(counts)), counts)
    return table.take(rows), clicks[rows]
