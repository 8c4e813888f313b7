"""What is particular to a table that is read as an A/B test: its periods, its rewards, and its lack of items."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from tlbandit import names
from tlbandit.errors import InputError, listed

from ..io.table import Table
from .flags import are_counts, is_binary
from .inquiry import Inquiry, typed
from .schema import Role


def as_a_test(table: Table, inquiry: Inquiry) -> Table:
    """Return the table with its roles adjusted for an A/B test, such as a column of weeks taken as the time.

    If a column such as `experiment_id` shows several tests in the table, add a question to `inquiry`.
    """
    key = table.find(names.TEST_IDS)
    if key and _names_several_tests(table, key):
        header = table.headers[key]
        inquiry.ask(
            f"The column {header!r} seems to name several tests. Keep the rows of one; or if it holds the variants, "
            f"add --variant {typed(header)}; or to pool them, add --ignore {typed(header)}."
        )
    if "event" in table:
        return _without_variant_as_item(table, inquiry)
    return _with_period(table, inquiry) if "impressions" in table else table


def _names_several_tests(table: Table, key: str) -> bool:
    """Return whether a column such as `experiment_id` has several values while another column holds the variants."""
    others = table.without(key)
    stands_in = table.name("item") not in names.USUAL_NAMES["item"]
    has_variants = stands_in or others.find(names.LIKE_VARIANTS) or Role.VARIANT in table.settled.values()
    return bool(has_variants and np.count_nonzero(~table.values(key).names_like(names.NO_VARIANT)) > 1)


def _without_variant_as_item(table: Table, inquiry: Inquiry) -> Table:
    """Return an event stream in which a variant column that was taken for the item gets the variant role instead.

    Every row then has the item "all", so that a reward need not name its variant to be joined to its impression.
    """
    header = table.headers["item"]
    is_item = names.last_part(header) in (*names.USUAL_NAMES["item"], *names.TESTED_THINGS)
    if is_item or "item" in inquiry.named.first:
        return table
    table = table.without_role("item")
    variant_key = next(key for key in table.others if table.headers[key] == header)
    return replace(
        table,
        columns=table.columns | {"item": pa.repeat("all", len(table))},
        headers=table.headers | {"item": "item"},
        roles=table.roles | {"item"},
        settled={**table.settled, variant_key: Role.VARIANT},
    )


def _with_period(table: Table, inquiry: Inquiry) -> Table:
    """Return a report with a period column, such as the week, numbered from 1 and used as its time if it has none.

    A `created_at` column is dropped unless the user named it, since it says when a variant was made.
    """
    if "time" in table and table.name("time") == "createdat" and not inquiry.named.includes(table.headers["time"]):
        table = table.without("time")
    key = table.find(names.PERIODS)
    if "time" in table or key is None:
        return table
    return table.with_cells(key, pa.array(table.values(key).codes + 1)).with_role("time", key)


def require_rewards(table: Table, allows_fractions: bool) -> None:
    """Raise an InputError that says what to add, unless a test's table has a column that can be its clicks."""
    if "click" not in table:
        raise InputError(
            f"{table.source} has no column that is clearly its clicks or conversions. Name one of "
            f"{listed(table.all_headers)} with --column click=NAME, or for amounts with --reward NAME"
        )
    if not ("impressions" in table or allows_fractions or is_binary(table, "click")) and are_counts(table, "click"):
        header = table.headers["click"]
        raise InputError(
            f"{table.source}: the column {header!r} holds counts. If each row is one user, add "
            f"--reward {typed(header)}; if it sums up several, name their number with --column impressions=NAME"
        )
