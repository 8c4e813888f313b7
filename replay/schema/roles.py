"""Columns whose names leave doubt, judged by what they hold.

One that would change the answer gets its role if that is plain, and otherwise stops the run.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from tlbandit.errors import InputError

from ..io.cells import as_numbers
from ..io.columns import SESSIONS, USUAL_NAMES, plain
from ..io.table import Ids, Table
from . import circumstances, streams
from .anonymous import is_placeholder, second_id, visitor_columns
from .times import time_columns

_OUTCOMES = ["response", "label", "outcome", "converted", "isconverted", "conversion"]
_EVENTS = ["action", "actiontype", "behavior", "behaviortype", "behaviour", "interaction", "interactiontype", "type"]
_SHOWN = ["views", "shows", "shown", "displays", "trials", "exposures"]
_REPEATS = ["count", "n", "cnt", "rows", "freq", "frequency"]
_PROBABILITIES = ["probability", "prob", "p"]
_LIKE_A_PROBABILITY = re.compile(r"prob|propens|score|chance|weight|^pi?$")
_LIKE_A_CLICK = re.compile(r"(first|last)?(click(ed)?|geklickt)(at|on|time|timestamp|ts|date|am)")
_LIKE_AN_AMOUNT = re.compile(r".*(revenue|umsatz|gmv|(order|purchase|conversion|sale)s?(value|amount|total)).*")
_NEVER = r"NaT|-1(\.0)?|(1970-01-01|0000-00-00|0001-01-01|1900-01-01).*"
_NO = ("", "-1", "-1.0")
DETAILS = ("title", "category", "text", "tags")


def worth_reading(
    sample: Table,
    item_columns: Collection[str],
    renamed: Mapping[str, str],
    attributes: Collection[str] = (),
    personal: bool = False,
) -> set[str]:
    """The columns without a role that `recognise`, an item's details or a log may need, going by their first rows."""
    if not len(sample):
        return set()
    keys = {sample.find([name]) for name in (*_OUTCOMES, *_EVENTS, *_SHOWN, *_REPEATS)}
    keys |= {key for key in sample.others if _names_events(sample, key) or _could_be_propensities(sample, key, 4)}
    if "click" not in sample and "rating" not in sample:
        keys |= {key for key in sample.others if _is_binary(sample, key) or _is_seldom_earned(sample, key)}
    keys |= {second_id(sample), *(time_columns(sample) if "time" in sample else ())}
    if "event" in sample or any(key and (_names_events(sample, key) or plain(key) in _EVENTS) for key in keys):
        keys |= {*time_columns(sample), sample.find(USUAL_NAMES["request"]), sample.find(SESSIONS)}
        keys.update(visitor_columns(sample)[:2])
        keys |= {sample.find([plain(renamed[role])]) for role in ("time", "request") if role in renamed}
    if "item" in sample:
        may_say_clicks = any(
            key and (plain(key) in _OUTCOMES or _LIKE_A_CLICK.fullmatch(plain(key)) or _names_events(sample, key))
            for key in keys
        )
        if "click" in sample or "event" in sample or may_say_clicks:
            keys |= circumstances.worth_reading(sample, attributes, personal)
        keys |= set(item_details(sample, item_columns, renamed).values())
    return {key for key in keys if key}


def names_an_outcome(name: str) -> bool:
    """Beside the reward, such a column is known only after the pick."""
    return plain(name) in (*USUAL_NAMES["click"], *_OUTCOMES, "purchase", "purchased", "bought", "revenue")


def item_details(table: Table, item_columns: Collection[str], renamed: Mapping[str, str]) -> dict[str, str]:
    """The key of each column that describes the item, by what the item file would call it."""
    names = {role: [plain(renamed[role])] if role in renamed else USUAL_NAMES[role] for role in DETAILS}
    found = {name: table.find(own) for name, own in (names | {name: [plain(name)] for name in item_columns}).items()}
    return {name: key for name, key in found.items() if key and _follows_from(table, key, "item", 0.9)}


def recognise(table: Table, rows_are_choices: bool, uses_ratings: bool) -> Table:
    """With `rows_are_choices`, the user has said so, and no outcome is looked for."""
    table = _with_event(table, rows_are_choices)
    if "click" not in table and "event" not in table:
        table = _with_outcome(table, rows_are_choices, uses_ratings)
    if "click" in table and "impressions" not in table:
        table = _with_counts(table)
    if ("click" in table or "event" in table) and "propensity" not in table and not rows_are_choices:
        table = _with_propensity(table)
    return table


def _stop(table: Table, key: str, what: str, role: str) -> InputError:
    name = table.headers[key]
    return InputError(
        f"{table.source}: the column {name!r} {what}. If so, add --column {role}={_quoted(name)}; "
        f"if not, add --ignore {_quoted(name)}"
    )


def _quoted(name: str) -> str:
    return name if re.fullmatch(r"[\w.:-]+", name) else repr(name)


def _with_event(table: Table, rows_are_choices: bool) -> Table:
    if "event" in table:
        # A concert is an event too.
        if len(table.values("event").names) <= streams.MOST_EVENTS or _names_events(table, "event"):
            return table
        table = table.without("event")
    for key in (key for key in table.others if _names_events(table, key)):
        if plain(table.headers[key]) in _EVENTS:
            return table.with_role("event", key)
        if not rows_are_choices and sum(map(streams.is_known, table.values(key).names)) > 1:  # a cart is a page too
            raise _stop(table, key, "seems to say what kind of event each row is", "event")
    return table


def _with_outcome(table: Table, rows_are_choices: bool, uses_ratings: bool) -> Table:
    if "rating" in table:
        if (
            len(table.values("rating").names) <= 3
            and _is_binary(table, "rating")
            and _varies(table, "rating")
            and not (uses_ratings or rows_are_choices)
        ):
            name = _quoted(table.headers["rating"])
            raise InputError(
                f"{table.source}: the column {table.headers['rating']!r} holds only two values, so not every row is a "
                f"choice. If each row is an item that was shown, add --column click={name}; if only the higher value "
                "is a choice, add --min-rating 1"
            )
        return table
    seldom = [] if rows_are_choices else [key for key in table.others if _is_seldom_earned(table, key)]
    seldom = [key for key in seldom if "user" not in table or not _follows_from(table, key, "user", 1.0, telling=True)]
    for key in (key for key in seldom if _LIKE_A_CLICK.fullmatch(plain(table.headers[key]))):
        return replace(table, columns={**table.columns, key: pa.array(_is_filled(table, key))}).with_role("click", key)
    binary = [key for key in table.others if _is_binary(table, key) and _varies(table, key)]
    named = [key for key in table.others if plain(table.headers[key]) in _OUTCOMES]
    if len(plain_ones := [key for key in named if key in binary]) == 1:
        return table.with_role("click", plain_ones[0])
    if seldom and not (named or binary):
        name = _quoted(table.headers[seldom[0]])
        raise InputError(
            f"{table.source}: the column {table.headers[seldom[0]]!r} is mostly 0 or empty, so each row may be an "
            f"impression. If so, add --reward {name}; if not, add --ignore {name}"
        )
    for key in () if rows_are_choices else named + binary:
        if not any(_follows_from(table, key, owner, 1.0, telling=True) for owner in ("user", "item") if owner in table):
            raise _stop(table, key, "may say whether each row was a click", "click")
    return table


def _with_counts(table: Table) -> Table:
    if (key := table.find(_SHOWN)) and _are_counts(table, key) and table.as_flags("click").min() < 0:
        return table.with_role("impressions", key)
    for key, role in ((table.find(_REPEATS), "count"), (table.find(_SHOWN), "impressions")):
        if key and "user" not in table and _are_counts(table, key):
            if role == "count" and table.as_flags("click").min() >= 0:
                return table.with_role("count", key)
            if role == "count" or not _follows_from(table, key, "item", 1.0, telling=True):
                raise _stop(table, key, "may say how many impressions each row sums up", "impressions")
    return table


def _with_propensity(table: Table) -> Table:
    for key in (key for key in table.others if _could_be_propensities(table, key, 2)):
        if plain(table.headers[key]) in _PROBABILITIES and _fits_the_items(table, key, 2):
            return table.with_role("propensity", key)
        raise _stop(
            table, key, "holds probabilities, and may be the logger's probability of showing the item", "propensity"
        )
    return table


def _names_events(table: Table, key: str) -> bool:
    if len(Ids.of(table.head(key, 20_000)).names) > 20 * streams.MOST_EVENTS:
        return False  # without spelling out every time or ID
    values = table.values(key)
    if len(values.names) > 20 * streams.MOST_EVENTS:
        return False
    return values.sizes[[streams.is_known(name) for name in values.names]].sum() > len(table) / 2 or any(
        streams.is_impression(name) and plain(table.headers[key]) in (*USUAL_NAMES["event"], *_EVENTS)
        for name in values.names
    )


def _is_binary(table: Table, key: str) -> bool:
    """A few other cells are faults to be named, and must not make the column pass for something else."""
    return bool(np.mean((table.as_flags(key) >= 0) | table.values(key).rows_with(_NO)) >= 0.9)


def _is_filled(table: Table, key: str) -> np.ndarray:
    values = table.values(key)
    names = pd.Index(values.names, dtype="str")
    return ~(is_placeholder(names) | names.str.fullmatch(_NEVER))[values.codes] & (table.as_flags(key) != 0)


def _is_seldom_earned(table: Table, key: str) -> bool:
    """A click's time or an amount, which most rows lack."""
    name = plain(table.headers[key])
    is_named = _LIKE_A_CLICK.fullmatch(name) or _LIKE_AN_AMOUNT.fullmatch(name)
    return bool(is_named and _is_filled(table, key).mean() < 0.5)


def _varies(table: Table, key: str) -> bool:
    flags = table.as_flags(key)
    return bool((flags == 1).any() and ((flags == 0) | table.values(key).rows_with(_NO)).any())


def _are_counts(table: Table, key: str) -> bool:
    try:
        return table.counts(key).max() > 1
    except InputError:
        return False


def _probabilities(table: Table, key: str) -> np.ndarray:
    """Of the rows that have one: in a stream, only impressions do."""
    values = as_numbers(table.columns[key])[0]
    return values[~np.isnan(values)]


def _could_be_propensities(table: Table, key: str, slack: float) -> bool:
    values = _probabilities(table, key)
    if "propensity" in table or "item" not in table or not len(values) or not 0 < values.min() < 1 >= values.max():
        return False
    return bool(_LIKE_A_PROBABILITY.search(plain(table.headers[key]))) or _fits_the_items(table, key, slack)


def _fits_the_items(table: Table, key: str, slack: float) -> bool:
    """The mean of 1 / propensity is the number of items that the logger chose among."""
    return 1 / slack < np.mean(1 / _probabilities(table, key)) / len(table.values("item").names) < slack


def commonest(values: Ids, owners: Ids, rows: np.ndarray) -> np.ndarray:
    """For each owner, the code of its commonest value in these rows, or -1."""
    pairs = pd.Series(owners.codes[rows].astype(np.int64) * len(values.names) + values.codes[rows])
    owner, value = np.divmod(
        pairs.value_counts(sort=False).sort_index().sort_values(kind="stable").index, len(values.names)
    )
    found = np.full(len(owners.names), -1)
    found[owner] = value
    return found


def _follows_from(table: Table, key: str, owner: str, share: float, telling: bool = False) -> bool:
    """Whether that share of each owner's further rows agree. `telling`: there must be enough of those."""
    values, owners = table.values(key), table.values(owner)
    rows = ~values.rows_with([""]) | telling
    usual = commonest(values, owners, rows)
    further = np.count_nonzero(rows) - np.count_nonzero(usual >= 0)
    if not rows.any() or (telling and further < 5):
        return False
    return bool(np.count_nonzero((usual[owners.codes] != values.codes) & rows) <= (1 - share) * further)
