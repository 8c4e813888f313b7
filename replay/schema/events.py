"""Decides whether a table is a log of impressions or a list of interactions, and reads its rows into arrays.

A log has a row for each item that was shown, with or without a reward. Interactions, such as ratings or purchases, have
a row only for each item that a user chose. Event streams and a `Bandit`'s decision logs are converted to one of these.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from tlbandit.errors import InputError, counted

from ..io.cells import Column, as_numbers, is_list
from ..io.columns import SESSIONS, USUAL_NAMES, Wanted, plain
from ..io.delimited import ONE_ROW_EACH
from ..io.table import Ids, Table
from . import roles, streams, sums, visits
from .anonymous import visitor_columns, with_second_id, without_anonymous
from .dataset import INTERACTIONS, LOG, Raw, describe_use
from .decision_log import counts_in_stores, join_clicks_to_decisions, split_off_page_fields
from .pages import page_column, with_position, without_repeats
from .times import with_time
from .units import Units
from .visits import Visits

OWN_LOG = ["decision_id", "exact", "tlbandit_log", "tlbandit_store"]  # These roles belong to a `Bandit`'s decision log.
# A table of events must have an item column, and may have columns with these roles.
OPTIONAL = ["user", "rating", "click", "propensity", "position", "impressions", "event", *OWN_LOG]
MAX_POSITIONS = 1_000

_MAX_EVENTS_LISTED = 12  # A message names at most this many events.
_MIN_PROPENSITY = 1e-15
_SEVERAL_ITEMS = r"\[.*,.*\]|\S+-[01]( \S+-[01])+"  # It matches "[a, b]", and items with clicks as in "N1-0 N2-1".
_MAX_SEVERAL_ITEMS_SHARE = 0.5  # If more of the distinct item IDs look like lists, they are taken to be lists.


@dataclass
class Needs:
    """Holds what a run needs from a table of events, and what the user has said about how to read it.

    Attributes:
        kind: `LOG` or `INTERACTIONS` if the protocol accepts only one, or None to infer it from the columns.
        rows_are_choices: Whether the user has said that each row is an item that a user chose.
        time: Whether the events need a `time` array to sort by. A log's `Visits` get the times in any case.
        visitors: Whether the visitors' attributes are needed as a table, in `Dataset.visitors`.
        personal: Whether a target policy may use the visitors' context.
        attributes: The names of a log's columns that describe the visitor and must be read.
        all_items: Whether the catalogue of interactions should include the item file's items that no one chose.
        ratings: Whether ratings are used, and so must be valid numbers.
        reward: The name of the column of reward amounts, such as revenue, or None if the rewards are clicks.
        item_columns: The names of the item columns that the run clusters by.
        events: The user's settings for reading an event stream.
        anonymous: The user IDs that stand for unknown visitors, or None to guess them.
    """

    kind: str | None = None
    rows_are_choices: bool = False
    time: bool = False
    visitors: bool = False
    personal: bool = False
    attributes: Collection[str] = ()
    all_items: bool = False
    ratings: bool = False
    reward: str | None = None
    item_columns: Collection[str] = ()
    events: streams.Events = field(default_factory=streams.Events)
    anonymous: Sequence[str] | None = None


def read_events(name: str, table: Table, needs: Needs, renamed: Mapping[str, str]) -> Raw:
    """Read a table as a log of impressions or as interactions, and return it as a `Raw` data set called `name`.

    `renamed` holds the column name that the user gave for each role. The first of the result's notes says how each
    column was used.

    Raises:
        InputError: If the kind of table cannot be told, a needed column is missing, or a cell is invalid.
    """
    allows_fractions = "reward" in renamed or plain(table.headers.get("click", "")) == "reward"
    notes: list[str] = []
    clicks = None  # This becomes each row's reward, which may be a fraction or an amount.
    page_fields = None  # Only a decision log has these.
    if "tlbandit_log" in table:
        table, clicks, notes = join_clicks_to_decisions(table)
        needs = replace(needs, reward=_decision_log_reward(table, clicks, needs.reward))
        table, page_fields = split_off_page_fields(table)
    else:
        table = _with_inferred_roles(table, needs)

    if "event" in table:
        table, clicks, notes = _from_stream(table, needs, renamed)
    elif needs.events:
        raise InputError(f"{table.source} has no column of events; name it with --column event=NAME")
    if needs.reward and clicks is None:
        clicks = _amounts_of_log(table, needs)

    kind = needs.kind or (LOG if clicks is not None else _kind_from_columns(table, allows_fractions))
    if kind == LOG:
        counts = None
        if clicks is None:
            table, clicks, counts, count_notes = _clicks_of_log(table, allows_fractions)
            notes += count_notes
        raw = _read_log(name, table, clicks, counts, page_fields, needs, renamed)
    else:
        raw = _read_interactions(name, table, clicks, allows_fractions, needs, renamed)
    raw.notes[1:1] = notes  # These come after the note on the columns, and before the notes of later steps.
    return raw


def _decision_log_reward(table: Table, rewards: np.ndarray, given_name: str | None) -> str | None:
    """Return the name under which to report a decision log's reward amounts, or None to report them as clicks.

    `given_name` is the value of `--reward`, which need not be a column's name. Raise an InputError if it is not one
    and the `rewards` are all 0 or 1, because the log then holds no amounts that the user could have meant.
    """
    if not given_name:
        return "reward" if rewards.max() > 1 else None
    names_the_column = plain(given_name) in ("reward", plain(table.headers["click"]))
    if not names_the_column and np.isin(rewards, (0, 1)).all():
        raise InputError(f"--reward {given_name}: {table.source} has no such column, and its rewards are only clicks")
    return given_name


def _with_inferred_roles(table: Table, needs: Needs) -> Table:
    """Return a table that is not a decision log with roles given to the columns that have unusual names."""
    if "decision_id" in table:  # In another system's log, a decision ID is just the ID of a request.
        table = table.without("exact", "tlbandit_log").with_role("request", "decision_id")
    else:
        table = table.without(*OWN_LOG)
    table = roles.recognise(table, needs.rows_are_choices, needs.ratings)
    if "time" in table or "event" in table:
        table = with_time(table)
    if needs.anonymous is None:
        table = with_second_id(table)
    return table


def _from_stream(table: Table, needs: Needs, renamed: Mapping[str, str]) -> tuple[Table, np.ndarray | None, list[str]]:
    """Convert an event stream to a table with a row for each impression, or for each interaction if it has none.

    Returns:
        The table; each impression's reward, shape (rows,), or None if the rows are interactions or have their rewards
        in the click column; and notes for the user.
    """
    settings = needs.events
    if needs.reward and not settings.rewards:
        settings = replace(settings, rewards=streams.events_with_amounts(table, settings))
    impression_events, reward_events = streams.sort_events(table, settings, needs.kind == INTERACTIONS)
    if needs.reward and not impression_events:
        raise InputError(f"--reward needs impressions, and {table.source} has none; name them with --impression-event")
    if needs.reward and not settings.rewards:  # The amounts are on the impressions' own rows.
        reward_events = []

    events = table.values("event")
    if "click" in table and not (impression_events and reward_events):  # There is nothing to join.
        if not impression_events or len(impression_events) == len(events.names):
            return table.without("event"), None, []
        note = f"Only the events {_listed(impression_events)} are impressions."
        return table.take(events.rows_with(impression_events)), None, [note]

    table = _with_join_columns(table, renamed)
    if not needs.reward:
        table = table.without("click")
    used_events = impression_events + reward_events
    left_out = _describe_unused_events(events, used_events)
    table = table.take(events.rows_with(used_events))
    if not impression_events:
        opening = "Each" if needs.kind == INTERACTIONS else "There are no impressions, so these are interactions: each"
        notes = [f"{opening} {_listed(reward_events)} is a choice.{left_out}"]
        lacks_item = table.values("item").rows_with([""])
        if lacks_item.any():
            notes.append(f"Left out: {counted(np.sum(lacks_item), 'event')} without an item.")
        return table.without("request").take(~lacks_item), None, notes

    notes = [f"An impression is {_listed(impression_events)}, and its reward {_listed(reward_events)}.{left_out}"]
    if "user" in table and "request" not in table:
        table, anonymous_notes = without_anonymous(table, needs.anonymous)
        notes += anonymous_notes
        _require_known_visitor(table, impression_events)
        _require_known_visitor(table, reward_events)
        table.ids("user")  # This raises an error if a user ID is empty.
    is_impression = table.values("event").rows_with(impression_events)
    table, clicks, join_notes = streams.join(table, is_impression, settings)
    return table, clicks, notes + join_notes


def _require_known_visitor(table: Table, events: list[str]) -> None:
    """Raise an InputError if a stream has none of these `events` left after its anonymous rows were removed."""
    if not table.values("event").rows_with(events).any():
        raise InputError(
            f"{table.source}: by the column {table.headers['user']!r}, every {_listed(events)} is from a visitor who "
            "is not known, so no reward can be joined to its impression. Name a request's ID with "
            "--column request=NAME, or another ID of the visitor with --column user=NAME"
        )


def _with_join_columns(table: Table, renamed: Mapping[str, str]) -> Table:
    """Return a stream's table with the request and user roles given to the columns that can fill them, if any.

    A session ID can fill the user role. `renamed` holds the column name that the user gave for each role.
    """
    visitor_names = [*SESSIONS, *(plain(table.headers[key]) for key in visitor_columns(table))]
    for role, usual_names in (("request", USUAL_NAMES["request"]), ("user", visitor_names)):
        names = [plain(renamed[role])] if role in renamed else usual_names
        if role not in table and (key := table.find(names)):
            table = table.with_role(role, key)
    return table


def _describe_unused_events(events: Ids, used: Collection[str]) -> str:
    """Return a sentence, with a space before it, that names and counts the events not in `used`, or "" if none."""
    sizes = zip(events.names, events.sizes, strict=True)
    unused = [f"{name!r} ({size:,})" for name, size in sizes if name not in used]
    if not unused:
        return ""
    return f" Other events are left out: {', '.join(unused[:_MAX_EVENTS_LISTED])}."


def _listed(events: list[str]) -> str:
    """Return the first few event names as a phrase for a message, such as "'click' or 'tap'"."""
    return " or ".join(map(repr, events[:_MAX_EVENTS_LISTED]))


def _kind_from_columns(table: Table, allows_fractions: bool) -> str:
    """Return `LOG` if a table has clicks and `INTERACTIONS` if not, or raise an InputError if that is in doubt.

    `allows_fractions` says whether the click column may hold rewards between 0 and 1.
    """
    advice = (
        "Choose --protocol log if each row is an item that was shown, or --protocol interactions if it is one "
        "that a user chose"
    )
    if "click" not in table:
        if "propensity" in table or "impressions" in table or "user" not in table:
            raise InputError(
                f"{table.source} needs a 'click' column if it is a log of impressions, or a 'user' column and no "
                "propensities or impressions if it holds ratings or purchases; name one with --column click=NAME or "
                "--column user=NAME"
            )
        return INTERACTIONS
    if "user" in table and "rating" in table:
        raise InputError(f"{table.source} has both ratings and clicks. {advice}")
    if "user" in table and "impressions" not in table and _clicks(table, allows_fractions).all():
        raise InputError(f"every row of {table.source} is a click. {advice}")
    return LOG


def _amounts_of_log(table: Table, needs: Needs) -> np.ndarray:
    """Return each impression's reward amount, such as its revenue, from the click column, shape (rows,).

    Raises:
        InputError: If the rows are aggregated, or look like a list of purchases without the other impressions.
    """
    if "impressions" in table or "count" in table:
        raise InputError(
            f"{table.source} holds sums, which hide how much amounts vary; --reward needs a row for each impression"
        )
    amounts = table.amounts("click")
    could_be_purchases = "user" in table and "propensity" not in table and "position" not in table
    if needs.kind is None and could_be_purchases and amounts.all():
        raise InputError(
            f"every row of {table.source} has a {table.headers['click']!r} above 0. --reward needs all impressions, "
            "also those that earned nothing; if these are all, add --protocol log"
        )
    return amounts


def _clicks(table: Table, allows_fractions: bool) -> np.ndarray:
    """Return the click column as float32, shape (rows,): 0 or 1, or with `allows_fractions` any number in between."""
    if not allows_fractions or table.as_flags("click").min() >= 0:
        return table.flags("click").astype(np.float32)
    rewards = table.numbers("click")
    problem = f"is not between 0 and 1; for amounts, add --reward {table.headers['click']!r}"
    table.require("click", (rewards >= 0) & (rewards <= 1), problem)
    return rewards.astype(np.float32)


def _clicks_of_log(table: Table, allows_fractions: bool) -> tuple[Table, np.ndarray, np.ndarray | None, list[str]]:
    """Read the clicks of a log whose rows may each stand for several impressions.

    `allows_fractions` says whether a reward may lie between 0 and 1.

    Returns:
        The rows, with sums split into clicked and unclicked rows; the reward per impression of each; the number of
        impressions in each, or None if each row is one impression; and notes for the user.
    """
    if "click" not in table:
        raise InputError(
            f"{table.source} has no 'click' column, so it is not a log of impressions. Ratings and purchases show "
            "only what people chose, and cannot be replayed as impressions; `tlbandit run` takes them as interactions"
        )
    if "impressions" in table:
        return sums.split_sums(table, allows_fractions)
    if "count" not in table:
        return table, _clicks(table, allows_fractions), None, []
    table = table.take(table.counts("count") > 0)
    return table, _clicks(table, allows_fractions), table.counts("count"), []


def _item_ids(table: Table) -> Ids:
    """Return the item column as encoded IDs, and raise an InputError if its cells hold lists of items."""
    items = table.ids("item")
    if is_list(table.columns["item"].type):
        lists = [name for name in items.names if "|" in name]  # As text, a list has bars between its entries.
        table.require("item", ~items.rows_with(lists), ONE_ROW_EACH)
    looks_like_a_list = pd.Index(items.names, dtype="str").str.fullmatch(_SEVERAL_ITEMS)
    if looks_like_a_list.mean() > _MAX_SEVERAL_ITEMS_SHARE:
        table.require("item", ~looks_like_a_list[items.codes], ONE_ROW_EACH)
    return items


def _read_interactions(
    name: str, table: Table, clicks: np.ndarray | None, allows_fractions: bool, needs: Needs, renamed: Mapping[str, str]
) -> Raw:
    """Return a table's rows as a `Raw` data set of interactions, whose first note says how each column was used.

    If each row's reward is given in `clicks`, only the rewarded rows are kept. Anonymous visitors' rows are left out.
    `allows_fractions` says whether the table's click column may hold rewards between 0 and 1.
    """
    detail_keys = roles.item_details(table, needs.item_columns, renamed)
    if clicks is not None:
        table = table.without("click").take(clicks > 0)
    if "user" not in table:
        raise Wanted(["user"]).not_found(table.all_headers, table.source, "user")
    table, notes = without_anonymous(table, needs.anonymous)

    values = {}
    if "rating" in table and needs.ratings:
        values["rating"] = table.numbers("rating")
    elif "rating" in table:  # Unused ratings need not be valid. They are kept so that the fingerprint covers them.
        values["rating"] = as_numbers(table.columns["rating"])[0]
    if "time" in table and needs.time:
        values["time"] = table.times("time")
    if "click" in table and "impressions" in table:
        values["click"] = (table.counts("click") > 0).astype(np.float32)
    elif "click" in table:
        values["click"] = _clicks(table, allows_fractions)

    raw = Raw(name, INTERACTIONS, _item_ids(table), table.ids("user"), values)
    raw.details = _item_details(table, detail_keys, raw.item)
    used_roles = {"user", "item", "event", *values}
    if not needs.ratings:
        used_roles.discard("rating")
    raw.notes = [_describe_columns(name, table, used_roles, detail_keys, [], needs), *notes]
    return raw


def _read_log(
    name: str,
    table: Table,
    clicks: np.ndarray,
    counts: np.ndarray | None,
    page_fields: Mapping[str, Column] | None,
    needs: Needs,
    renamed: Mapping[str, str],
) -> Raw:
    """Return a table's rows as a `Raw` log of impressions, whose first note says how each column was used.

    Args:
        name: The name of the data set.
        table: The log's rows.
        clicks: Each row's reward per impression, shape (rows,).
        counts: The number of impressions in each row, or None if each row is one.
        page_fields: A decision log's columns that describe the page, by name, or None for any other log.
        needs: What the run needs from the log.
        renamed: The column name that the user gave for each role.
    """
    is_decision_log = page_fields is not None
    detail_keys = roles.item_details(table, needs.item_columns, renamed)
    table = visits.with_time_and_visitor(table)
    if needs.reward and not is_decision_log:
        other_outcomes = [key for key in table.others if roles.names_an_outcome(table.headers[key])]
        table = table.without(*other_outcomes)
    notes: list[str] = []
    if counts is None and not is_decision_log:
        table, clicks, notes = without_repeats(table, clicks)
        table = with_position(table)
    # The positions in a decision log already show where each page starts.
    page_key = None if is_decision_log and "position" in table else page_column(table)
    context_keys = [key for key in table.others if key not in (*detail_keys.values(), page_key)]
    if counts is not None and needs.visitors:
        table, clicks = sums.spread_out(table, clicks, counts)
        counts = None

    raw = _read_impressions(name, table, clicks, counts, context_keys, needs)
    if page_key and counts is None:
        raw.visits = _with_page_ids(raw.visits, table, page_key)
    if page_fields is None:
        raw.visits = visits.with_candidates(raw.visits, table, raw.item, renamed)
    else:
        raw.in_stores = counts_in_stores(table, raw.item, clicks)
        raw.visits = visits.with_decisions(raw.visits, table, page_fields)
    raw.details = _item_details(table, detail_keys, raw.item)
    used_roles = {"item", "impressions", "count", "event", "request", "user", "time", *OWN_LOG, *raw.values}
    if page_fields:  # They were split off, but they are used.
        table = replace(table, all_headers=[header for header in table.all_headers if header not in page_fields])
    raw.notes = [_describe_columns(name, table, used_roles, detail_keys, context_keys, needs), *notes]
    return raw


def _read_impressions(
    name: str, table: Table, clicks: np.ndarray, counts: np.ndarray | None, context_keys: list[str], needs: Needs
) -> Raw:
    """Return a `Raw` log with each row's item, reward, user, propensity, position, time and context, where known.

    `clicks` holds each row's reward, and `counts` its number of impressions, or is None for one each. Amounts are
    divided by the scale of the result's `units`. `context_keys` are the columns to keep as attributes.
    """
    if clicks.min() == 1 and not needs.reward:
        raise InputError(f"every row of {table.source} is a click; a log must also hold the impressions that got none")
    raw = Raw(name, LOG, _item_ids(table), None, {"click": clicks.astype(np.float32, copy=False)})
    if needs.reward:
        header = table.headers["click"]
        reward_name = header if plain(needs.reward) == plain(header) else needs.reward
        raw.units = Units.of(reward_name, clicks, raw.item.codes)
        raw.values["click"] = (clicks / raw.units.scale).astype(np.float32)
    if "user" in table:
        raw.user = table.values("user")
    if counts is not None:
        raw.values["count"] = counts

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
    if needs.visitors:
        keys = [key for key in table.others if plain(key) not in USUAL_NAMES["time"]]
        raw.context = pd.DataFrame({key: table.text(key) for key in keys}, index=range(len(table)))

    named_attributes = set(map(plain, needs.attributes))
    raw.visits = replace(
        visits.read_visits(table, raw.user, context_keys, needs.anonymous),
        of_visitors={table.headers[key] for key in context_keys if plain(key) in named_attributes},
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
            f"{table.source} has {len(positions.names):,} different positions; the limit is {MAX_POSITIONS:,}"
        )
    return positions


def _with_page_ids(found: Visits, table: Table, page_key: str) -> Visits:
    """Return `found` with each row's page taken from the column `page_key`, or unchanged if any cell there is empty."""
    page_ids = table.values(page_key)
    if "" in page_ids.names:
        return found
    page_count = 0 if "position" in table else len(page_ids.names)
    return replace(found, pages=page_count, page=page_ids.codes)


def _item_details(table: Table, detail_keys: Mapping[str, str], items: Ids) -> pd.DataFrame | None:
    """Return a table with a row for each item, built from the event table's item columns, or None if it has none.

    `detail_keys` maps each column of the result, such as "category", to its key in `table`. `items` holds each row's
    item. An item gets its commonest non-empty value, or "" if it has none.
    """
    if not detail_keys:
        return None
    columns = {"item": pd.Series(items.names, dtype="str")}
    for name, key in detail_keys.items():
        values = table.values(key)
        commonest_codes = roles.commonest(values, items, ~values.rows_with([""]))
        names = np.append(values.names, "")  # An item without a value has the code -1, which selects this "".
        columns[name] = pd.Series(names[commonest_codes], dtype="str")
    return pd.DataFrame(columns)


def _describe_columns(
    name: str,
    table: Table,
    used_roles: Collection[str],
    detail_keys: Mapping[str, str],
    context_keys: Sequence[str],
    needs: Needs,
) -> str:
    """Return the note that tells the user which columns were read for a role, an item detail or the context."""
    header_by_use = {role: table.headers[role] for role in table.columns if role in used_roles}
    header_by_use |= {detail: table.headers[key] for detail, key in detail_keys.items()}
    if needs.reward:
        header_by_use = {"reward" if use == "click" else use: header for use, header in header_by_use.items()}
    return describe_use(name, table, header_by_use, context_keys)
