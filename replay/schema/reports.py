"""Reads summary reports, whose rows each sum up many impressions, as ad platforms and Search Console export them."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from tlbandit.arrays import Flags, Floats, Ints, group_rows
from tlbandit.errors import InputError, counted
from tlbandit.names import BLANK, ID, LIKE_VARIANTS, SPLITS_OF_CLICKS, USUAL_NAMES

from ..io.cells import as_amounts, as_numbers
from ..io.table import Ids, Table
from .details import is_constant_for_each
from .inquiry import Inquiry
from .schema import Role
from .totals import find_totals

MOST_SPREAD_OUT = 20_000_000  # A report is expanded to at most this many rows.

# A figure may have a currency, a unit or a bound around its digits, or be a duration, as in "< 10%" and "0:01:30".
_FIGURE = re.compile(r"([a-z]{0,2}[^\w\s]{1,2} ?|[a-z]{3} )?\d[\d.,:' ]*([^\w\s]|[a-z]{1,3})?")
_MIN_FIGURE_SHARE = 0.8  # A column holds figures if this share of its filled cells are.
_MAX_CAPPED_SHARE = 0.1  # If more of the clicks than this exceed their impressions, the columns are taken to be wrong.
_SCALING_CORRELATION = 0.8  # A column scales with the counts if its rank correlation with one of them is above this.
_NOT_GROUPED_BY = "the report measures it, and does not group by it"
_MIN_VISITORS = 10  # A report's column with fewer "customer" IDs than this names the advertiser's accounts.


def without_totals(table: Table, allows_fractions: bool, inquiry: Inquiry, is_test: bool = False) -> Table:
    """Return a summary report without its total and subtotal rows, and with its impressions and clicks as numbers.

    Totals, copies and rows without impressions or an item are left out, a blank for clicks is 0, and clicks are capped
    at the row's impressions. A note names the rows for each of these. `allows_fractions` admits fractional rewards,
    and `is_test` says that the report is read as an A/B test.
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
    day_key = "time" if "time" in table else table.find(USUAL_NAMES["time"])
    is_repeat = _find_repeats(table, day_key)
    label_keys = [key for key in ("item", "user") if key in table]
    further_keys = [key for key in table.columns if key not in table or key in ("time", "position")]
    label_keys += [key for key in further_keys if key == day_key or not holds_figures(table, key)]
    if (key := table.find(SPLITS_OF_CLICKS)) and len(table.values(key).names) > 1:
        _ask_if_impressions_repeat(table, key, label_keys, shown, inquiry)
    counts = np.column_stack([np.maximum(shown, 0), earned]) * ~is_repeat[:, None]
    is_total, lacks_item = find_totals(table, label_keys, counts, inquiry, is_test)
    is_kept = ~(is_blank | is_total | lacks_item | is_repeat)
    excess = np.maximum(earned - shown, 0) * is_kept
    if excess.sum() > _MAX_CAPPED_SHARE * earned[is_kept].sum() and np.count_nonzero(excess) > 1:
        table.require("click", excess == 0, f"is more than the row's {table.headers['impressions']!r}, as many are")
    for rows, action in (
        (is_total & ~is_blank, "Left out as totals of other rows"),
        (lacks_item & ~is_blank, "Left out for having no item"),
        (is_repeat, "Left out as copies of other rows, as in downloads that overlap"),
        (is_blank, "Left out for having no number of impressions"),
        (is_kept & (shown == 0) & is_test, "Left out of the test for having no impressions"),
        (is_kept & lacks_clicks & (shown > 1), "A blank is read as no clicks"),
        (excess > 0, "Clicks above the impressions are capped at them"),
    ):
        if rows.any():
            inquiry.notes.append(f"{action}: {table.places(rows)}.")
    if not np.any(shown[is_kept]):
        raise InputError(f"{table.source} has no impressions")
    table = table.with_cells("impressions", pa.array(shown)).with_cells("click", pa.array(earned - excess))
    return table.take(is_kept & (shown > 0))


def _ask_if_impressions_repeat(table: Table, key: str, label_keys: list[str], shown: Ints, inquiry: Inquiry) -> None:
    """Ask for another report if a column such as `click_type` splits the clicks but repeats the impressions."""
    group = group_rows(*(table.values(other).codes for other in label_keys if other != key))
    if 2 * (len(table) - group_rows(group, shown + 1).max() - 1) > len(table) - group.max() - 1:
        inquiry.ask(
            f"The column {table.headers[key]!r} splits the clicks, and repeats the impressions on each of its rows. "
            "Download the report without that segment."
        )


def _find_repeats(table: Table, day_key: str | None) -> Flags:
    """Return a mask of the rows that copy an earlier one in every column, on the days on which all rows come twice."""
    if day_key is None:
        return np.zeros(len(table), bool)
    group = group_rows(*(table.values(key).codes for key in table.columns))
    day = table.values(day_key).codes
    has_copy = np.bincount(group)[group] > 1
    is_whole_day = (np.bincount(day, ~has_copy) == 0) & (np.bincount(day, table.counts("impressions", blank=0) > 1) > 2)
    return is_whole_day[day] & pd.Index(group).duplicated()


def holds_figures(table: Table, key: str) -> bool:
    """Return whether a column's filled cells are numbers, perhaps with a unit, and not labels or dates."""
    values = table.values(key)
    sizes = values.sizes * ~values.names_like(BLANK)
    is_figure = np.isfinite(as_numbers(values.names))
    is_figure |= values.names_like(_FIGURE)
    return bool(sizes[is_figure].sum() > _MIN_FIGURE_SHARE * sizes.sum())


def without_false_roles(table: Table, inquiry: Inquiry) -> Table:
    """Return a report without a position column that holds averages, and without a user role that names accounts.

    A position is an average if it has fractions. A guessed user column names accounts if it has fewer than 10 IDs.
    """
    if "position" in table and np.any(as_numbers(table.columns["position"]) % 1 > 0):
        inquiry.assign(table.headers["position"], Role.OUTCOME, "it is an average, and not a slot")
        table = table.without("position")
    is_guessed = "user" in table and not inquiry.named.includes(table.headers["user"])
    if is_guessed and len(table.values("user").names) < _MIN_VISITORS:
        table = table.without_role("user")
    return table


def find_measures(table: Table, keys: Sequence[str]) -> dict[str, str]:
    """Return `{key: reason}` for those of a report's columns `keys` that are metrics, such as spend or reach.

    A report groups its impressions by some columns, and measures the others afterwards. So a column of figures is only
    context if its values recur, if it tells rows apart that are otherwise alike, and if it does not follow the counts.
    """
    keys = [key for key in keys if not ID.search(table.headers[key]) and table.name(key) not in LIKE_VARIANTS]
    figure_keys = [key for key in keys if holds_figures(table, key)]
    figure_keys = [key for key in figure_keys if not is_constant_for_each(table, key, "item")]
    grouping_keys = [key for key in ("item", "time", "user", "position", "propensity") if key in table]
    grouping_keys += [key for key in table.columns if key not in table and key not in figure_keys]
    group = group_rows(*(table.values(key).codes for key in grouping_keys))
    counts = pd.DataFrame({role: as_numbers(table.columns[role]) for role in ("impressions", "click")})
    counts = counts.loc[:, counts.nunique() > 1]
    reasons = {}
    recurring = {}
    for key in figure_keys:
        values = table.values(key)
        numbers = pd.Series(as_amounts(table.columns[key]))
        if numbers.nunique() > 2 and counts.corrwith(numbers, method="spearman").max() > _SCALING_CORRELATION:
            reasons[key] = "it scales with the counts"
        elif 2 * len(values.names) > max(len(table), 2):
            reasons[key] = _NOT_GROUPED_BY
        elif len(values.names) > 1:
            recurring[key] = values

    def group_count(columns: Iterable[Ids]) -> int:
        return int(group_rows(group, *(values.codes for values in columns)).max()) + 1

    # The columns with the most values are tried first, since those could tell the rows apart by chance.
    all_groups = group_count(recurring.values())
    for key in sorted(recurring, key=lambda key: -len(recurring[key].names)):
        if group_count(values for other, values in recurring.items() if other != key) == all_groups:
            reasons[key] = _NOT_GROUPED_BY
            del recurring[key]
    return reasons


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
