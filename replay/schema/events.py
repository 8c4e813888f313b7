"""Decides whether a table is a log of impressions or a list of interactions, and reads its rows into arrays.

A log has a row for each item that was shown, with or without a reward. Interactions, such as ratings or purchases, have
a row only for each item that a user chose. Lists of items, event streams, summary reports and a `Bandit`'s decision
logs are converted to one of these.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from tlbandit import names
from tlbandit.arrays import Floats
from tlbandit.errors import InputError, counted, listed

from ..arrays import release_free_memory
from ..io.cells import as_numbers
from ..io.columns import Wanted
from ..io.table import Ids, Table
from . import reports, roles, streams
from .abtest_tables import as_a_test, require_rewards
from .anonymous import visitor_columns, with_second_id, without_anonymous
from .dataset import INTERACTIONS, LOG, Raw, describe_remarks
from .decision_log import join_clicks_to_decisions, split_off_page_fields
from .details import details_by_item, item_details
from .impressions import Impressions, item_ids, read_clicks, read_log, record_details
from .inquiry import OWN_LOG, Inquiry
from .lists import unnest, without_empty_lists
from .needs import Needs
from .returns import amount_columns, net_of_refunds, read_amounts, without_returns
from .schema import AMOUNT, Role, Use
from .times import with_time

# A table of events must have an item column, and may have columns with these roles.
OPTIONAL = ["user", "rating", "click", "propensity", "position", "impressions", "event", *OWN_LOG]

_MIN_KEPT_SHARE = 0.3  # Negative amounts are only taken for refunds if this share of the positive ones remains.
_MIN_SUMMED_AMOUNTS = 3  # A last row is only taken for a total if it is the sum of this many amounts or more.
_MAX_EVENTS_LISTED = 12  # A message names at most this many events.


def read_events(name: str, table: Table, wanted: Wanted, needs: Needs, inquiry: Inquiry) -> Raw:
    """Read a table as a log of impressions or as interactions, and return it as a `Raw` data set called `name`.

    `wanted` is how its columns were located. Each column's role and any open question are recorded in `inquiry`.

    Raises:
        InputError: If the kind of table cannot be told, a needed column is missing, or a cell is invalid.
    """
    inquiry.notes += describe_remarks(name, table)
    table = roles.with_settled(table, inquiry.named)
    allows_fractions = "reward" in inquiry.named.first or ("click" in table and table.name("click") == "reward")
    if "tlbandit_log" in table:
        return _read_decision_log(name, table, needs, inquiry)
    try:
        table = roles.with_settled(unnest(table, wanted, inquiry), inquiry.named)
        table = _with_inferred_roles(table, needs, allows_fractions, inquiry)
    finally:
        _record(table, needs, allows_fractions, inquiry)

    clicks = None  # This becomes each row's reward, which may be a fraction or an amount.
    if "event" in table:
        release_free_memory()
        table, clicks = _from_stream(table, needs, inquiry)
        release_free_memory()
    elif needs.events:
        raise InputError(f"{table.source} has no column of events; name it with --column event=NAME")
    if clicks is None:
        table = without_empty_lists(table, np.ones(len(table), bool), inquiry)
    if needs.reward and clicks is None:
        if needs.test.is_required and "impressions" in table and "user" in table:
            return read_log(name, _amounts_of_users(table), needs, inquiry)
        table, clicks = _amounts_of_log(table, needs, inquiry)

    kind = needs.kind or (LOG if clicks is not None else _kind_from_columns(table, allows_fractions))
    if needs.test.is_required and clicks is None:
        require_rewards(table, allows_fractions)
    if kind != LOG:
        return _read_interactions(name, table, clicks, allows_fractions, needs, inquiry)
    if clicks is not None:
        return read_log(name, Impressions(table, clicks), needs, inquiry)
    return read_log(name, _impressions_of_log(table, allows_fractions, inquiry), needs, inquiry)


def _record(table: Table, needs: Needs, allows_fractions: bool, inquiry: Inquiry) -> None:
    """Record each column's role in `inquiry`, with the click column as "click", "reward" (0 to 1) or "amount"."""
    inquiry.record(table)
    reward_role = AMOUNT if needs.reward else "reward" if allows_fractions else "click"
    for name, use in inquiry.uses.items():
        if use.role == "click":
            inquiry.uses[name] = use._replace(role=reward_role)


def _read_decision_log(name: str, table: Table, needs: Needs, inquiry: Inquiry) -> Raw:
    """Read the log that a `Bandit` wrote, whose columns have fixed names."""
    _record(table, replace(needs, reward=None), True, inquiry)
    table, rewards, notes = join_clicks_to_decisions(table)
    inquiry.notes += notes
    needs = replace(needs, reward=_decision_log_reward(table, rewards, needs.reward))
    if "time" not in table and "time" in table.others:  # Left to a guess, a visitor's attribute might get the role.
        table = table.with_role("time", "time")
    table, page_fields = split_off_page_fields(table)
    if needs.kind == INTERACTIONS:
        return _read_interactions(name, table, rewards, True, needs, inquiry)
    # The fields that describe the page are used, but have no role that the user could change.
    kept_headers = [header for header in table.all_headers if header not in page_fields or header in table.columns]
    table = replace(table, all_headers=kept_headers)
    return read_log(name, Impressions(table, rewards, page_fields=page_fields), needs, inquiry)


def _decision_log_reward(table: Table, rewards: Floats, given_name: str | None) -> str | None:
    """Return the name under which to report a decision log's reward amounts, or None to report them as clicks.

    `given_name` is the value of `--reward`, which need not be a column's name. Raise an InputError if it is not one
    and the `rewards` are all 0 or 1, because the log then holds no amounts that the user could have meant.
    """
    if not given_name:
        return "reward" if rewards.max() > 1 else None
    names_the_column = names.plain(given_name) in ("reward", table.name("click"))
    if not names_the_column and np.isin(rewards, (0, 1)).all():
        raise InputError(f"--reward {given_name}: {table.source} has no such column, and its rewards are only clicks")
    return given_name


def _with_inferred_roles(table: Table, needs: Needs, allows_fractions: bool, inquiry: Inquiry) -> Table:
    """Return a table that is not a decision log with roles given to its columns, and without a report's totals."""
    if "decision_id" in table and "request" not in table:  # In another system's log, it is just the ID of a request.
        table = table.with_role("request", "decision_id")
    table = table.without(*OWN_LOG)
    table = roles.recognise(table, needs, inquiry)
    for role, key in amount_columns(table).items() if needs.reward else ():
        table = table.with_role(role, key)
    if "impressions" in table and "click" in table and not needs.reward and "event" not in table:
        table = reports.without_totals(table, allows_fractions, inquiry, needs.test.is_required)
        table = reports.without_false_roles(table, inquiry)
    if ("click" in table or "event" in table) and not needs.rows_are_choices:
        table = roles.with_weights(table, inquiry)
    if "time" in table or "event" in table or "impressions" in table or needs.is_history:
        table = with_time(table)
    if needs.test.is_required:
        table = as_a_test(table, inquiry)
    if needs.anonymous is None or "second-user" in table:
        table = with_second_id(table)
    return table


def _from_stream(table: Table, needs: Needs, inquiry: Inquiry) -> tuple[Table, Floats | None]:
    """Convert an event stream to a table with a row for each impression, or for each interaction if it has none.

    Returns:
        The table, and each impression's reward. That is None if the rows are interactions, or have their rewards in the
        click column.
    """
    settings = needs.events
    if needs.reward and not settings.rewards:
        settings = replace(settings, rewards=streams.events_with_amounts(table, settings, inquiry))
    impression_events, reward_events = streams.sort_events(table, settings, needs.kind == INTERACTIONS, inquiry)
    if needs.reward and not impression_events:
        raise InputError(f"--reward needs impressions, and {table.source} has none; name them with --impression-event")
    if needs.reward and not settings.rewards:  # The amounts are on the impressions' own rows.
        reward_events = []
    inquiry.impression_events = impression_events
    inquiry.reward_events = reward_events

    events = table.values("event")
    if "click" in table and not (impression_events and reward_events):  # There is nothing to join.
        if not impression_events or len(impression_events) == len(events.names):
            return table.without("event"), None
        inquiry.notes.append(f"Only the events {_listed(impression_events)} are impressions.")
        return table.take(events.rows_with(impression_events)), None

    table = _with_join_columns(table)
    if not needs.reward:
        table = table.without("click")
    refund_events = [name for name in events.names if needs.reward and streams.is_refund(name)]
    used_events = impression_events + reward_events + refund_events
    left_out = _describe_unused_events(events, used_events)
    table = table.take(events.rows_with(used_events))
    if not impression_events:
        opening = "Each" if needs.kind == INTERACTIONS else "There are no impressions, so these are interactions: each"
        inquiry.notes.append(f"{opening} {_listed(reward_events)} is a choice.{left_out}")
        lacks_item = table.values("item").rows_with([""])
        if lacks_item.any():
            inquiry.notes.append(f"Left out: {counted(np.sum(lacks_item), 'event')} without an item.")
        return table.without("request").take(~lacks_item), None

    inquiry.record(table)
    refunds = f" A refund is {_listed(refund_events)}." if refund_events else ""
    inquiry.notes.append(
        f"An impression is {_listed(impression_events)}, and its reward {_listed(reward_events)}.{refunds}{left_out}"
    )
    table = without_empty_lists(table, table.values("event").rows_with(impression_events), inquiry)
    if "user" in table and "request" not in table:
        table, anonymous_notes = without_anonymous(table, needs.anonymous)
        inquiry.notes += anonymous_notes
        _require_known_visitor(table, impression_events)
        _require_known_visitor(table, reward_events)
        table.ids("user")  # This raises an error if a user ID is empty.
    return streams.join(table, table.values("event").rows_with(impression_events), settings, inquiry)


def _require_known_visitor(table: Table, events: list[str]) -> None:
    """Raise an InputError if a stream has none of these `events` left after its anonymous rows were removed."""
    if events and not table.values("event").rows_with(events).any():
        raise InputError(
            f"{table.source}: by the column {table.headers['user']!r}, every {_listed(events)} is from a visitor who "
            "is not known, so no reward can be joined to its impression. Name a request's ID with "
            "--column request=NAME, or another ID of the visitor with --column user=NAME"
        )


def _with_join_columns(table: Table) -> Table:
    """Return a stream's table with the request and user roles given to the columns that can fill them, if any.

    A session ID can fill the user role.
    """
    if "request" not in table and (key := table.find(names.USUAL_NAMES["request"])):
        table = table.with_role("request", key)
    user_keys = [key for key in (table.find(names.SESSIONS), *visitor_columns(table)) if key]
    return table.with_role("user", user_keys[0]) if user_keys and "user" not in table else table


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
                f"--column user=NAME. Its columns are {listed(table.all_headers)}"
            )
        return INTERACTIONS
    if "user" in table and "rating" in table:
        raise InputError(f"{table.source} has both ratings and clicks. {advice}")
    if "user" in table and "impressions" not in table and read_clicks(table, allows_fractions).all():
        raise InputError(f"every row of {table.source} is a click. {advice}")
    return LOG


def _amounts_of_log(table: Table, needs: Needs, inquiry: Inquiry) -> tuple[Table, Floats]:
    """Return a log without any last row of totals, and each impression's amount, such as its revenue, net of refunds.

    Raises:
        InputError: If the rows are aggregated, or look like a list of purchases without the other impressions.
    """
    if "impressions" in table or "count" in table:
        raise InputError(
            f"{table.source} holds sums, which hide how much amounts vary; --reward needs a row for each impression"
            + (" or for each user" if needs.test.is_required else "")
        )
    amounts = read_amounts(table)
    if np.count_nonzero(amounts) > _MIN_SUMMED_AMOUNTS and np.isclose(2 * amounts[-1], amounts.sum()):
        is_total = np.arange(len(table)) == len(table) - 1
        if np.count_nonzero(table.values("item").codes == table.values("item").codes[-1]) == 1:
            inquiry.notes.append(f"Left out as the total of the other rows: {table.places(is_total)}.")
            table = table.take(~is_total)
            amounts = amounts[:-1]
    could_be_purchases = "user" in table and "propensity" not in table and "position" not in table
    if needs.kind is None and could_be_purchases and amounts.all():
        raise InputError(
            f"every row of {table.source} has a {table.headers['click']!r} other than 0. --reward needs all "
            "impressions, also those that earned nothing; if these are all, add --protocol log"
        )
    if amounts.min() >= 0:
        return table, amounts
    if amounts.sum() < _MIN_KEPT_SHARE * np.maximum(amounts, 0).sum():
        table.require("click", amounts >= 0, "is not an amount from 0 up, and too much is negative to be refunds")
    buyer = table.values("user").codes if "user" in table else None
    return table, net_of_refunds(amounts, table.values("item").codes, buyer, inquiry, of_any_buyer=True)


def _amounts_of_users(table: Table) -> Impressions:
    """Return an A/B test's table of totals per user as `Impressions`, with each row's mean amount per impression."""
    table.require("impressions", table.counts("impressions") > 0, "is not a number of impressions above 0")
    counts = table.counts("impressions")
    return Impressions(table, table.amounts("click") / counts, counts)


def _impressions_of_log(table: Table, allows_fractions: bool, inquiry: Inquiry) -> Impressions:
    """Read the clicks of a log whose rows may each stand for several impressions.

    `allows_fractions` says whether a reward may lie between 0 and 1.
    """
    if "click" not in table:
        raise InputError(
            f"{table.source} has no 'click' column, so it is not a log of impressions. Ratings and purchases show "
            "only what people chose, and cannot be replayed as impressions; `tlbandit run` takes them as interactions"
        )
    if "impressions" in table:
        if "event" in inquiry.schema().roles.values():  # Its events have only now been sorted out.
            table = reports.without_totals(table, allows_fractions, inquiry)
        is_summed = as_numbers(table.columns["impressions"]).max() > 1
        measures = reports.find_measures(table, table.others) if is_summed else {}
        for key, reason in measures.items():
            inquiry.assign(table.headers[key], Role.OUTCOME, reason)
        table = replace(table, settled={**table.settled, **dict.fromkeys(measures, Role.OUTCOME)})
        return Impressions(*reports.split_sums(table))
    if "count" not in table:
        return Impressions(table, read_clicks(table, allows_fractions))
    table = table.take(table.counts("count") > 0)
    return Impressions(table, read_clicks(table, allows_fractions), table.counts("count"))


def _read_interactions(
    name: str, table: Table, clicks: Floats | None, allows_fractions: bool, needs: Needs, inquiry: Inquiry
) -> Raw:
    """Return a table's rows as a `Raw` data set of interactions, without returns or anonymous visitors' rows.

    If each row's reward is given in `clicks`, only the rewarded rows are kept. `allows_fractions` says whether the
    table's click column may hold rewards between 0 and 1.
    """
    detail_keys = item_details(table, needs.item_columns, inquiry.named.first)
    if clicks is not None:
        table = table.without("click").take(clicks > 0)
    if "user" not in table:
        raise Wanted(["user"]).not_found(table.all_headers, table.source, "user")
    table = without_returns(table, inquiry)
    table, notes = without_anonymous(table, needs.anonymous)
    inquiry.notes += notes

    values = {}
    if "rating" in table and needs.ratings:
        values["rating"] = table.numbers("rating")
    elif "rating" in table:  # Unused ratings need not be valid. They are kept so that the fingerprint covers them.
        values["rating"] = as_numbers(table.columns["rating"])
        inquiry.uses[table.headers["rating"]] = Use("rating", "every rating counts, unless you add --min-rating")
    if "time" in table and needs.time:
        values["time"] = table.times("time")
    if "click" in table and "impressions" in table:
        values["click"] = (as_numbers(table.columns["click"]) > 0).astype(np.float32)
    elif "click" in table:
        values["click"] = read_clicks(table, allows_fractions)

    raw = Raw(name, INTERACTIONS, item_ids(table), table.ids("user"), values)
    raw.details = details_by_item(table, detail_keys, raw.item)
    inquiry.record(table)
    record_details(table, detail_keys, inquiry)
    if "position" in table:  # Only a log has positions.
        inquiry.uses.pop(table.headers["position"], None)
    return raw
