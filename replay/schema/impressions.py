"""Reads a table with a row for each impression, or for each group of like ones, into the arrays of a log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bandits.units import Units
from tlbandit import names
from tlbandit.arrays import Flags, Floats, Ints
from tlbandit.errors import InputError, counted

from ..io.cells import Column
from ..io.header import ONE_ROW_EACH, SEVERAL_IMPRESSIONS
from ..io.table import Ids, Table
from ..io.times import EARLIEST_DATE
from . import reports, roles, visits
from .dataset import LOG, Raw
from .decision_log import counts_in_stores, served_keys
from .details import DETAILS, details_by_item, item_details
from .inquiry import Inquiry, typed
from .needs import Needs
from .pages import page_column, with_position, without_repeats
from .sampling import NO_SAMPLING, Sampling, read_sampling
from .schema import MERGED_ROLES, Role
from .times import find_stray_times
from .visits import Visits

MAX_POSITIONS = 1_000

_MIN_PROPENSITY = 1e-15
_MAX_SEVERAL_ITEMS_SHARE = 0.5  # If more of the distinct item IDs look like whole pages, they are taken to be pages.


@dataclass(frozen=True)
class Impressions:
    """A log's rows with their rewards.

    Attributes:
        table: The rows.
        clicks: Each row's reward per impression.
        counts: The number of impressions in each row, or None if each row is one.
        page_fields: A decision log's columns that describe the page, by name, or None for any other log.
    """

    table: Table
    clicks: Floats
    counts: Ints | None = None
    page_fields: Mapping[str, Column] | None = None

    def take(self, rows: Flags) -> "Impressions":
        """Return the impressions of the rows where the boolean mask `rows` is true."""
        counts = None if self.counts is None else self.counts[rows]
        fields = self.page_fields and {name: cells.filter(rows) for name, cells in self.page_fields.items()}
        return Impressions(self.table.take(rows), self.clicks[rows], counts, fields)


def read_clicks(table: Table, allows_fractions: bool) -> Floats:
    """Return the click column as float32, shape (rows,): 0 or 1, or with `allows_fractions` any number in between."""
    if not allows_fractions or table.as_flags("click").min() >= 0:
        return table.flags("click").astype(np.float32)
    rewards = table.numbers("click")
    problem = f"is not between 0 and 1; for amounts, add --reward {typed(table.headers['click'])}"
    table.require("click", (rewards >= 0) & (rewards <= 1), problem)
    return rewards.astype(np.float32)


def item_ids(table: Table) -> Ids:
    """Return the item column as encoded IDs, and raise an InputError if a cell does not seem to be one item's ID.

    In a decision log any text is an ID, since a bandit wrote it as it was given.
    """
    if "tlbandit_log" in table:
        items = table.values("item")
        table.require("item", ~items.rows_with([""]), "is an empty ID")
        return items
    items = table.ids("item")
    is_a_page = items.names_like(SEVERAL_IMPRESSIONS)
    if is_a_page.mean() > _MAX_SEVERAL_ITEMS_SHARE:
        table.require("item", ~is_a_page[items.codes], ONE_ROW_EACH)
    return items


def record_details(table: Table, detail_keys: Mapping[str, str], inquiry: Inquiry) -> None:
    """Record in `inquiry` the roles of the columns that describe the item, such as its title or category.

    `detail_keys` maps each such detail to its column's key in `table`.
    """
    for detail, key in detail_keys.items():
        inquiry.assign(table.headers[key], detail if detail in DETAILS else Role.ITEM, "its name and values")


def read_log(name: str, rows: Impressions, needs: Needs, inquiry: Inquiry) -> Raw:
    """Return a table's impressions as a `Raw` log called `name`, and record its columns' roles in `inquiry`."""
    is_decision_log = rows.page_fields is not None
    detail_keys = item_details(rows.table, needs.item_columns, inquiry.named.first)
    table = visits.with_time_and_visitor(rows.table, may_guess_visitor=rows.counts is None)
    if "rating" in table and not inquiry.named.includes(table.headers["rating"]):
        table = table.without_role("rating")  # A log has no use for ratings, so its values must show what it is.
    if needs.reward and not is_decision_log:
        other_rewards = [key for key in table.others if table.name(key) in names.OTHER_REWARDS]
        table = table.without(*other_rewards)
    if rows.counts is None and not is_decision_log:
        table, clicks, notes = without_repeats(table, rows.clicks)
        inquiry.notes += notes
        rows = replace(rows, clicks=clicks)
        table = with_position(roles.without_false_position(table, inquiry))
    inquiry.record(table)
    unread_time = table.find(names.USUAL_NAMES["time"]) if "time" not in table else None
    if unread_time and table.first_rows(1).text(unread_time).str.contains(r"\d:\d\d").any():
        inquiry.notes.append(
            f"The log is read without times, since those in {table.headers[unread_time]!r} are unclear."
        )
    if "position" in table and table.headers["position"] not in table.all_headers:
        inquiry.notes.append("An item's position is taken to be its order in its record's list.")
    rows, seconds = _without_stray_times(replace(rows, table=table), inquiry)
    rows, sampling = _with_sampling(rows, needs, inquiry)
    if rows.counts is not None and needs.visitors:
        seconds = None if seconds is None else np.repeat(seconds, rows.counts)
        rows = Impressions(*reports.spread_out(rows.table, rows.clicks, rows.counts))

    table = rows.table
    # The positions in a decision log already show where each page starts.
    page_key = None if is_decision_log and "position" in table else page_column(table)
    further_keys = [key for key in table.columns if key not in table and table.settled.get(key) not in MERGED_ROLES]
    attribute_keys = [key for key in further_keys if key not in (*detail_keys.values(), page_key)]
    raw = _read_impressions(name, rows, attribute_keys, needs)
    if needs.visitors:
        keys = [key for key in further_keys if names.plain(key) not in names.USUAL_NAMES["time"]]
        raw.context = pd.DataFrame({key: table.text(key) for key in keys}, index=range(len(table)))
    raw.visits = replace(raw.visits, time=seconds, sampling=sampling)
    if page_key and rows.counts is None:
        raw.visits = _with_page_ids(raw.visits, table, page_key)
        inquiry.record(table.with_role("request", page_key))
    if rows.page_fields is None:
        raw.visits = visits.with_candidates(raw.visits, table, raw.item)
    else:
        raw.served_keys = served_keys(table, raw.item)
        raw.in_stores = counts_in_stores(table, raw.item, rows.clicks)
        raw.visits = visits.with_decisions(raw.visits, table, rows.page_fields)
    raw.details = details_by_item(table, detail_keys, raw.item)
    record_details(table, detail_keys, inquiry)
    return raw


def _without_stray_times(rows: Impressions, inquiry: Inquiry) -> tuple[Impressions, Floats | None]:
    """Return the rows without the few whose date is far from all the others, and their times in seconds, if any."""
    table = rows.table
    if "time" not in table:
        return rows, None
    try:
        seconds = table.seconds("time")
    except InputError as error:
        raise InputError(f"{error}, or go without times by --ignore {typed(table.headers['time'])}") from error
    is_stray = find_stray_times(seconds)
    if not is_stray.any() or np.median(seconds) < EARLIEST_DATE:  # A counter may well have gaps.
        return rows, seconds
    first = int(is_stray.argmax())
    spelling = table.take(np.array([first])).text("time")[0]
    inquiry.notes.append(
        f"Set aside for a date far from all the others: {counted(is_stray.sum(), 'row')}, such as {spelling!r} at "
        f"{table.place(first)}."
    )
    return rows.take(~is_stray), seconds[~is_stray]


def _with_sampling(rows: Impressions, needs: Needs, inquiry: Inquiry) -> tuple[Impressions, Sampling]:
    """Return the rows with the counts that their sampling weights give them, if they have any, and the `Sampling`."""
    counts, sampling = read_sampling(rows.table, rows.clicks, inquiry)
    if sampling != NO_SAMPLING and rows.counts is not None:
        raise InputError(
            f"{rows.table.source} has both sums and sampling weights; give a row for each sampled impression"
        )
    if sampling.is_uneven and needs.visitors:
        raise InputError(f"{rows.table.source} is a sample with unequal weights, which --segments cannot use")
    return rows if counts is None else replace(rows, counts=counts), sampling


def _read_impressions(name: str, rows: Impressions, attribute_keys: list[str], needs: Needs) -> Raw:
    """Return a `Raw` log with each row's item, reward, user, propensity, position and attributes, where known.

    Amounts are divided by the scale of the result's `units`.
    """
    table = rows.table
    clicks = rows.clicks
    if clicks.min() == 1 and not needs.reward:
        raise InputError(f"every row of {table.source} is a click; a log must also hold the impressions that got none")
    raw = Raw(name, LOG, item_ids(table), None, {"click": clicks.astype(np.float32, copy=False)})
    if needs.reward:
        header = table.headers["click"]
        reward_name = header if names.plain(needs.reward) == names.plain(header) else needs.reward
        raw.units = Units.of(reward_name, clicks, raw.item.codes)
        raw.values["click"] = (clicks / raw.units.scale).astype(np.float32)
    if "user" in table:
        raw.user = table.values("user")
    if rows.counts is not None:
        raw.values["count"] = rows.counts

    claims_certainty = False
    if "propensity" in table:
        propensity = table.numbers("propensity")
        table.require("propensity", (propensity > _MIN_PROPENSITY) & (propensity <= 1), "is not a probability above 0")
        claims_certainty = bool(propensity.min() == 1) and len(raw.item.names) != 1
        if not claims_certainty:
            raw.values["propensity"] = propensity
    position_names: Sequence[str] = ()
    if "position" in table:
        positions = _positions(table)
        raw.values["position"] = positions.codes
        position_names = positions.names.tolist()
    if "time" in table and needs.time:
        raw.values["time"] = table.times("time")

    named_attributes = set(map(names.plain, needs.attributes))
    raw.visits = replace(
        visits.read_visits(table, raw.user, attribute_keys, needs.anonymous),
        roles={table.headers[key]: Role(table.settled[key]) for key in attribute_keys if key in table.settled},
        of_visitors={table.headers[key] for key in attribute_keys if names.plain(key) in named_attributes},
        positions=position_names,
        claims_certainty=claims_certainty,
    )
    return raw


def _positions(table: Table) -> Ids:
    """Return the position column as encoded IDs, and raise an InputError for an empty cell or too many positions."""
    positions = table.values("position")
    table.require("position", ~positions.rows_with([""]), "is an empty position")
    if len(positions.names) > MAX_POSITIONS:
        raise InputError(
            f"{table.source} has {len(positions.names):,} different positions in {table.headers['position']!r}; "
            f"the limit is {MAX_POSITIONS:,}"
        )
    return positions


def _with_page_ids(found: Visits, table: Table, page_key: str) -> Visits:
    """Return `found` with each row's page taken from the column `page_key`, or unchanged if any cell there is empty."""
    page_ids = table.values(page_key)
    if "" in page_ids.names:
        return found
    page_count = 0 if "position" in table else len(page_ids.names)
    return replace(found, pages=page_count, page=page_ids.codes)
