"""Tells a click log from a table of interactions, and reads either's rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from tlbandit.errors import InputError, counted

from ..io.cells import as_numbers, is_list
from ..io.columns import SESSIONS, USUAL_NAMES, Wanted, plain
from ..io.delimited import ONE_ROW_EACH
from ..io.table import Ids, Table
from . import circumstances, roles, streams, sums
from .anonymous import visitor_columns, with_second_id, without_anonymous
from .dataset import INTERACTIONS, LOG, Raw, describe_use
from .decision_log import counts_in_stores, join_clicks_to_decisions, split_off_page_fields
from .pages import page_column, with_position, without_repeats
from .times import with_time
from .units import Units

OWN_LOG = ["decision_id", "exact", "tlbandit_log", "tlbandit_store"]
OPTIONAL = ["user", "rating", "click", "propensity", "position", "impressions", "event", *OWN_LOG]
MAX_POSITIONS = 1_000


@dataclass
class Needs:
    """What a run wants of its events, and what the user has said about them."""

    kind: str | None = None  # where the protocol decides it
    rows_are_choices: bool = False  # the user says that it is interactions
    time: bool = False  # to order the rows by; a log's is read in any case
    visitors: bool = False  # what is known about them
    personal: bool = False  # a policy may go by their attributes
    attributes: Collection[str] = ()  # of a log's visitors, that must be read
    all_items: bool = False  # of the item file, also those that no one chose
    ratings: bool = False
    reward: str | None = None  # the column of amounts
    item_columns: Collection[str] = ()  # by which it clusters
    events: streams.Events = field(default_factory=streams.Events)
    anonymous: Sequence[str] | None = None


def read_events(name: str, table: Table, needs: Needs, renamed: Mapping[str, str]) -> Raw:
    """The first note says what each column was taken for."""
    is_reward = "reward" in renamed or plain(table.headers.get("click", "")) == "reward"
    notes: list[str] = []
    clicks = counts = pages = None
    if "tlbandit_log" in table:
        table, clicks, notes = join_clicks_to_decisions(table)
        if (
            plain(needs.reward or "reward") not in ("reward", plain(table.headers["click"]))
            and np.isin(clicks, (0, 1)).all()
        ):
            raise InputError(
                f"--reward {needs.reward}: {table.source} has no such column, and its rewards are only clicks"
            )
        needs = replace(needs, reward=needs.reward or ("reward" if clicks.max() > 1 else None))
        table, pages = split_off_page_fields(table)
    else:
        table = roles.recognise(
            table.without(*OWN_LOG) if "decision_id" not in table else _as_request(table),
            needs.rows_are_choices,
            needs.ratings,
        )
        table = with_time(table) if "time" in table or "event" in table else table
        table = with_second_id(table) if needs.anonymous is None else table
    if "event" in table:
        table, clicks, notes = _from_stream(table, needs, renamed)
    elif needs.events:
        raise InputError(f"{table.source} has no column of events; name it with --column event=NAME")
    if needs.reward and clicks is None:
        clicks = _amounts_of_log(table, needs)
    kind = needs.kind or (LOG if clicks is not None else _kind_from_columns(table, is_reward))
    if kind == LOG and clicks is None:
        table, clicks, counts, more = _clicks_of_log(table, is_reward)
        notes += more
    details = roles.item_details(table, needs.item_columns, renamed)
    attributes = []
    if kind == LOG:
        table = circumstances.with_time_and_visitor(table)
        if needs.reward and pages is None:
            table = table.without(*(key for key in table.others if roles.names_an_outcome(table.headers[key])))
        assert clicks is not None
        if pages is None and counts is None:
            table, clicks, more = without_repeats(table, clicks)
            table, notes = with_position(table), notes + more
        requests = page_column(table) if pages is None or "position" not in table else None
        attributes = [key for key in table.others if key not in (*details.values(), requests)]
        if counts is not None and needs.visitors:
            (table, clicks), counts = sums.spread_out(table, clicks, counts), None
        raw, used = _read_log(name, table, clicks, counts, needs, attributes)
        if requests and counts is None and "" not in (ids := table.values(requests)).names:
            page_count = 0 if "position" in table else len(ids.names)
            raw.circumstances = replace(raw.circumstances, pages=page_count, page=ids.codes)
        if pages is None:
            raw.circumstances = circumstances.with_candidates(raw.circumstances, table, raw.item, renamed)
        if pages is not None:
            raw.in_stores = counts_in_stores(table, raw.item, clicks)
            raw.circumstances = circumstances.with_decisions(raw.circumstances, table, pages)
    else:
        table = table if clicks is None else table.without("click").take(clicks > 0)
        table, more = without_anonymous(table, needs.anonymous) if "user" in table else (table, [])
        notes += more
        raw, used = _read_interactions(name, table, is_reward, needs)
    if details:
        raw.details = _details(table, details, raw)
    taken = {role: table.headers[role] for role in table.columns if role in used} | {
        name: table.headers[key] for name, key in details.items()
    }
    if needs.reward:
        taken = {"reward" if role == "click" else role: header for role, header in taken.items()}
    raw.notes[:0] = [describe_use(name, table, taken, attributes), *notes]
    return raw


def _as_request(table: Table) -> Table:
    return table.without("exact", "tlbandit_log").with_role("request", "decision_id")


def _from_stream(table: Table, needs: Needs, renamed: Mapping[str, str]) -> tuple[Table, np.ndarray | None, list[str]]:
    """The impressions and their clicks, or else the choices and None."""
    given = needs.events
    if needs.reward and not given.rewards:
        given = replace(given, rewards=streams.events_with_amounts(table, given))
    shown, rewards = streams.sort_events(table, given, needs.kind == INTERACTIONS)
    if needs.reward and not shown:
        raise InputError(f"--reward needs impressions, and {table.source} has none; name them with --impression-event")
    if needs.reward and not given.rewards:  # the amounts are on the impressions' own rows
        rewards = []
    if "click" in table and not (shown and rewards):  # its clicks are in a column, and the events add nothing
        if not shown or len(shown) == len(table.values("event").names):
            return table.without("event"), None, []
        return (
            table.take(table.values("event").rows_with(shown)),
            None,
            [f"Only the events {_listed(shown)} are impressions."],
        )
    visitors = [*SESSIONS, *(plain(table.headers[key]) for key in visitor_columns(table))]
    for role, names in (("request", USUAL_NAMES["request"]), ("user", visitors)):
        if role not in table and (key := table.find([plain(renamed[role])] if role in renamed else names)):
            table = table.with_role(role, key)
    events = table.values("event")
    others = [
        f"{name!r} ({size:,})"
        for name, size in zip(events.names, events.sizes, strict=True)
        if name not in shown + rewards
    ]
    left_out = f" Other events are left out: {', '.join(others[:12])}." if others else ""
    table = (table if needs.reward else table.without("click")).take(events.rows_with(shown + rewards))
    if not shown:
        why = "" if needs.kind == INTERACTIONS else "There are no impressions, so these are interactions: "
        table = table.without("request")
        named = ~table.values("item").rows_with([""])
        nameless = [f"Left out: {counted(np.sum(~named), 'event')} without an item."] * (not named.all())
        return (
            table.take(named),
            None,
            [f"{why}{'each' if why else 'Each'} {_listed(rewards)} is a choice.{left_out}", *nameless],
        )
    notes = [f"An impression is {_listed(shown)}, and its reward {_listed(rewards)}.{left_out}"]
    if "user" in table and "request" not in table:
        table, more = without_anonymous(table, needs.anonymous)
        notes += more
        table.ids("user")
    table, clicks, more = streams.join(table, table.values("event").rows_with(shown), given)
    return table, clicks, notes + more


def _listed(events: list[str]) -> str:
    return " or ".join(map(repr, events[:12]))


def _kind_from_columns(table: Table, is_reward: bool) -> str:
    choose = (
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
        raise InputError(f"{table.source} has both ratings and clicks. {choose}")
    if "user" in table and "impressions" not in table and _clicks(table, is_reward).all():
        raise InputError(f"every row of {table.source} is a click. {choose}")
    return LOG


def _amounts_of_log(table: Table, needs: Needs) -> np.ndarray:
    if "impressions" in table or "count" in table:
        raise InputError(
            f"{table.source} holds sums, which hide how much amounts vary; --reward needs a row for each impression"
        )
    amounts = table.amounts("click")
    if (
        needs.kind is None
        and amounts.all()
        and "user" in table
        and "propensity" not in table
        and "position" not in table
    ):
        raise InputError(
            f"every row of {table.source} has a {table.headers['click']!r} above 0. --reward needs all impressions, "
            "also those that earned nothing; if these are all, add --protocol log"
        )
    return amounts


def _clicks(table: Table, is_reward: bool) -> np.ndarray:
    if not is_reward or table.as_flags("click").min() >= 0:
        return table.flags("click").astype(np.float32)
    rewards = table.numbers("click")
    table.require(
        "click",
        (rewards >= 0) & (rewards <= 1),
        f"is not between 0 and 1; for amounts, add --reward {table.headers['click']!r}",
    )
    return rewards.astype(np.float32)


def _clicks_of_log(table: Table, is_reward: bool) -> tuple[Table, np.ndarray, np.ndarray | None, list[str]]:
    if "click" not in table:
        raise InputError(
            f"{table.source} has no 'click' column, so it is not a log of impressions. Ratings and purchases show "
            "only what people chose, and cannot be replayed as impressions; `tlbandit run` takes them as interactions"
        )
    if "impressions" in table:
        return sums.split_sums(table, is_reward)
    if "count" not in table:
        return table, _clicks(table, is_reward), None, []
    table = table.take(table.counts("count") > 0)
    return table, _clicks(table, is_reward), table.counts("count"), []


def _item_ids(table: Table) -> Ids:
    items = table.ids("item")
    if is_list(table.columns["item"].type):
        table.require("item", ~items.rows_with(name for name in items.names if "|" in name), ONE_ROW_EACH)
    packed = pd.Index(items.names, dtype="str").str.fullmatch(r"\[.*,.*\]|\S+-[01]( \S+-[01])+")
    if packed.mean() > 0.5:
        table.require("item", ~packed[items.codes], ONE_ROW_EACH)
    return items


def _read_interactions(name: str, table: Table, is_reward: bool, needs: Needs) -> tuple[Raw, set[str]]:
    if "user" not in table:
        raise Wanted(["user"]).not_found(table.all_headers, table.source, "user")
    values = {}
    if "rating" in table:  # a run that does not use them takes any, but still notices when they change
        values["rating"] = table.numbers("rating") if needs.ratings else as_numbers(table.columns["rating"])[0]
    if "time" in table and needs.time:
        values["time"] = table.times("time")
    if "click" in table:
        values["click"] = (
            (table.counts("click") > 0).astype(np.float32) if "impressions" in table else _clicks(table, is_reward)
        )
    used = {"user", "item", "event", *values} - ({"rating"} if not needs.ratings else set())
    return Raw(name, INTERACTIONS, _item_ids(table), table.ids("user"), values), used


def _read_log(
    name: str, table: Table, clicks: np.ndarray, counts: np.ndarray | None, needs: Needs, attributes: list[str]
) -> tuple[Raw, set[str]]:
    if clicks.min() == 1 and not needs.reward:
        raise InputError(f"every row of {table.source} is a click; a log must also hold the impressions that got none")
    raw = Raw(name, LOG, _item_ids(table), None, {"click": clicks.astype(np.float32, copy=False)})
    if needs.reward:
        raw.units = Units.of(
            table.headers["click"] if plain(needs.reward) == plain(table.headers["click"]) else needs.reward,
            clicks,
            raw.item.codes,
        )
        raw.values["click"] = (clicks / raw.units.scale).astype(np.float32)
    raw.user = table.values("user") if "user" in table else None
    known: dict[str, Any] = {}
    if counts is not None:
        raw.values["count"] = counts
    if "propensity" in table:
        propensity = table.numbers("propensity")
        table.require("propensity", (propensity > 1e-15) & (propensity <= 1), "is not a probability above 0")
        if propensity.min() < 1 or len(raw.item.names) == 1:
            raw.values["propensity"] = propensity
        else:
            known["claims_certainty"] = True
    if "position" in table:
        positions = table.values("position")
        table.require("position", ~positions.rows_with([""]), "is an empty position")
        if len(positions.names) > MAX_POSITIONS:
            raise InputError(
                f"{table.source} has {len(positions.names):,} different positions; the limit is {MAX_POSITIONS:,}"
            )
        raw.values["position"], known["positions"] = positions.codes, positions.names.tolist()
    if "time" in table and needs.time:
        raw.values["time"] = table.times("time")
    if needs.visitors:
        further = [key for key in table.others if plain(key) not in USUAL_NAMES["time"]]
        raw.context = pd.DataFrame({key: table.text(key) for key in further}, index=range(len(table)))
    known["of_visitors"] = {table.headers[key] for key in attributes if plain(key) in map(plain, needs.attributes)}
    raw.circumstances = replace(circumstances.read_circumstances(table, raw.user, attributes, needs.anonymous), **known)
    return raw, {"item", "impressions", "count", "event", "request", "user", "time", *OWN_LOG, *raw.values}


def _details(table: Table, keys: dict[str, str], raw: Raw) -> pd.DataFrame:
    """An item file from the table's own columns: each item's commonest value."""
    frame = {"item": pd.Series(raw.item.names, dtype="str")}
    for name, key in keys.items():
        values = table.values(key)
        usual = roles.commonest(values, raw.item, ~values.rows_with([""]))
        frame[name] = pd.Series(np.append(values.names, "")[usual], dtype="str")
    return pd.DataFrame(frame)
