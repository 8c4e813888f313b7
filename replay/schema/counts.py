"""Finds the columns that say how many impressions and clicks each row of a table stands for."""

import numpy as np

from tlbandit import names
from tlbandit.arrays import group_rows
from tlbandit.errors import listed

from ..io.table import SCREENING_ROWS, Table
from .details import is_constant_for_each
from .flags import are_counts, clicks_are_flags, is_binary
from .inquiry import Inquiry, flag
from .needs import Needs
from .schema import Role
from .variants import MOST_VARIANTS

_MAX_COUNT_RATIO = 0.8  # In a tally of equal rows, those with a click have at most this share of the mean count.
_MAX_SUGGESTIONS = 8


def may_hold_sums(table: Table) -> bool:
    """Return whether a table's rows may each sum up several impressions.

    They may if the click column, or one named like a number of impressions, holds whole numbers with some above 1.
    """
    keys = [key for key in table.others if names.COUNT_OF_IMPRESSIONS.fullmatch(table.name(key))]
    return any(are_counts(table, key) for key in keys) or ("click" in table and _has_sums_of_clicks(table))


def with_test_counts(table: Table) -> Table:
    """Return an A/B test's table with columns such as `conversions` and `visitors` as its clicks and impressions.

    A role that another column already has is left as it is.
    """
    if "event" in table:
        return table
    if "click" not in table and (key := table.find(names.CONVERSIONS)):
        table = table.with_role("click", key)
    if "click" not in table or "impressions" in table or "user" in table:
        return table
    # Beside a yes or no on many rows, a number such as `sessions` describes the visitor.
    is_summed = len(table) <= MOST_VARIANTS or not is_binary(table.first_rows(SCREENING_ROWS), "click")
    key = table.find([*names.IMPRESSION_COUNTS, *names.PARTICIPANTS])
    return table.with_role("impressions", key) if is_summed and key and are_counts(table, key) else table


def with_guessed_impressions(table: Table, inquiry: Inquiry) -> Table:
    """Return the table with the impressions role on a column that seems to count them, and ask the user to confirm.

    The table is unchanged unless one column of counts is named like impressions and another like clicks.
    """
    impressions, clicks = (
        [key for key in table.others if pattern.fullmatch(table.name(key)) and are_counts(table, key)]
        for pattern in (names.COUNT_OF_IMPRESSIONS, names.COUNT_OF_CLICKS)
    )
    if not (impressions and clicks) or is_constant_for_each(table, impressions[0], "item"):
        return table
    inquiry.ask_about(table.headers[impressions[0]], "may say how many impressions each row sums up", "impressions")
    return table.with_role("impressions", impressions[0])


def with_guessed_clicks(table: Table, inquiry: Inquiry) -> Table:
    """Ask which column of a report holds its clicks, and return the report with the likeliest one in that role."""
    impressions = table.counts("impressions", blank=0).sum()
    keys = [key for key in table.others if are_counts(table, key) and table.counts(key, blank=0).sum() < impressions]
    keys.sort(key=lambda key: not names.LIKE_A_CLICK.fullmatch(table.name(key)))
    fitting = f", such as {listed([table.headers[key] for key in keys], _MAX_SUGGESTIONS)}" if keys else ""
    inquiry.ask(f"Which column holds the clicks, or whatever else is the reward{fitting}? Add --column click=NAME.")
    return table.with_role("click", keys[0]) if keys else table


def ask_which_click(table: Table, inquiry: Inquiry) -> None:
    """Ask which column is the reward if a report counts several kinds of click, and the user has not named one."""
    header = table.headers["click"]
    if table.name("click") in names.KINDS_OF_CLICK and not inquiry.named.includes(header):
        others = [table.headers[key] for key in table.others if table.name(key) in names.KINDS_OF_CLICK]
        if others:
            inquiry.ask(
                f"There are several kinds of click: {listed([header, *others])}. Name the one that is the reward, "
                f"as in {flag('click', header)}."
            )


def with_counts(table: Table, needs: Needs, inquiry: Inquiry) -> Table:
    """Find any column that holds each row's number of impressions, and return the table with that column's role set.

    The role is "impressions" if the click column holds sums, and "count" if each row stands for identical impressions
    with a yes-or-no click. The user is asked about a column that only might hold such counts.
    """
    suspicion = "may say how many impressions each row sums up"
    if "count" in table:
        return table
    if "impressions" in table:
        # Beside yes-or-no clicks, a number that each user keeps is their own total, and not the row's.
        header = table.headers["impressions"]
        is_guessed = not inquiry.named.includes(header) and clicks_are_flags(table)
        varies = is_guessed and len(table.values("impressions").names) > 2
        if varies and any(is_constant_for_each(table, "impressions", owner) for owner in ("user", "item")):
            inquiry.ask_about(header, f"is the same on all of a user's or item's rows, but {suspicion}", "impressions")
        return table
    impressions_key = table.find(names.IMPRESSION_COUNTS)
    has_impression_counts = impressions_key is not None and are_counts(table, impressions_key)
    if impressions_key and has_impression_counts and not clicks_are_flags(table):
        return table.with_role("impressions", impressions_key)
    if "user" in table:
        return table
    count_key = table.find(names.ROW_COUNTS)
    if count_key and are_counts(table, count_key):
        if clicks_are_flags(table):
            if not _counts_equal_rows(table, count_key):
                inquiry.ask_about(table.headers[count_key], "may count equal rows", "count", Role.CONTEXT)
            return table.with_role("count", count_key)
        inquiry.ask_about(table.headers[count_key], suspicion, "impressions")
        return table.with_role("impressions", count_key)
    if impressions_key and has_impression_counts and not is_constant_for_each(table, impressions_key, "item"):
        inquiry.ask_about(table.headers[impressions_key], suspicion, "impressions")
        return table.without(impressions_key)
    holds_sums = not (needs.reward or "event" in table) and _has_sums_of_clicks(table)
    if holds_sums and table.name("click") != "reward" and "reward" not in inquiry.named.first:
        clicks = table.counts("click", blank=0).sum()
        keys = [key for key in table.others if are_counts(table, key) and table.counts(key, blank=0).sum() > clicks]
        if keys:
            inquiry.ask(
                f"The column {table.headers['click']!r} holds sums, so which one holds their impressions, such as "
                f"{listed([table.headers[key] for key in keys], _MAX_SUGGESTIONS)}? Add --column impressions=NAME."
            )
            return table.with_role("impressions", keys[0])
    return table


def _has_sums_of_clicks(table: Table) -> bool:
    """Return whether the click column holds counts. If its first rows are all yes or no, it is taken not to."""
    first_rows = table.first_rows(SCREENING_ROWS)
    return not is_binary(first_rows, "click") and are_counts(table, "click")


def _counts_equal_rows(table: Table, key: str) -> bool:
    """Return whether the column `key` seems to count identical impressions, as `COUNT(*)` does after a `GROUP BY`.

    It does if the clicked rows have lower counts, or if the rows come in pairs of a click and a non-click. An attribute
    of the visitor such as `frequency` shows neither.
    """
    is_click = table.as_flags("click") > 0
    if is_click.all() or not is_click.any():
        return True
    counts = table.counts(key, blank=0)
    group = group_rows(*(table.values(other).codes for other in table.columns if other not in (key, "click")))
    come_in_pairs = np.bincount(group).max() == 2 and np.mean(np.isin(group[is_click], group[~is_click])) > 0.5
    return bool(come_in_pairs or counts[is_click].mean() < _MAX_COUNT_RATIO * counts[~is_click].mean())
