"""Decides the roles of columns whose names are ambiguous, by looking at their values.

A column that would change the results gets its role if the evidence is clear. Otherwise the run stops with an error
that asks the user.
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
from . import streams, visits
from .anonymous import is_placeholder, second_id, visitor_columns
from .times import time_columns

# These names and patterns are compared with column names, as `plain` normalises them.
_OUTCOME_NAMES = ["response", "label", "outcome", "converted", "isconverted", "conversion"]
_EVENT_NAMES = [
    "action",
    "actiontype",
    "behavior",
    "behaviortype",
    "behaviour",
    "interaction",
    "interactiontype",
    "type",
]
_IMPRESSION_COUNT_NAMES = ["views", "shows", "shown", "displays", "trials", "exposures"]
_ROW_COUNT_NAMES = ["count", "n", "cnt", "rows", "freq", "frequency"]
_PROBABILITY_NAMES = ["probability", "prob", "p"]
_LIKE_A_PROBABILITY = re.compile(r"prob|propens|score|chance|weight|^pi?$")
_LIKE_A_CLICK_TIME = re.compile(r"(first|last)?(click(ed)?|geklickt)(at|on|time|timestamp|ts|date|am)")
_LIKE_AN_AMOUNT = re.compile(r".*(revenue|umsatz|gmv|(order|purchase|conversion|sale)s?(value|amount|total)).*")

_NEVER = r"NaT|-1(\.0)?|(1970-01-01|0000-00-00|0001-01-01|1900-01-01).*"  # Exports write these for "no such time".
_ALSO_NO = ("", "-1", "-1.0")  # In a yes-or-no column, these cells mean no too.
DETAILS = ("title", "category", "text", "tags")  # An item file has these roles for columns that describe the item.

_EVENT_SAMPLE_ROWS = 20_000
_MAX_EVENT_VALUES = 20 * streams.MOST_EVENTS  # A column with more distinct values is never taken for event types.
_MIN_BINARY_SHARE = 0.9  # A column is binary if this share of its cells are yes or no.
_MIN_DETAIL_AGREEMENT = 0.9  # A column describes the item if this share of an item's repeated rows agree on it.
_MIN_REPEATED_ROWS = 5  # It takes this many repeated rows to show that a column is constant for a user or an item.
# The mean of 1 / propensity must be within this factor of the number of items. The first rows get a looser factor.
_PROPENSITY_SLACK = 2
_SAMPLE_PROPENSITY_SLACK = 4


def worth_reading(
    sample: Table,
    item_columns: Collection[str],
    renamed: Mapping[str, str],
    attributes: Collection[str] = (),
    personal: bool = False,
) -> set[str]:
    """Return the keys of the columns without a role that should be read in full, judging by a file's first rows.

    They are the columns that `recognise` may give a role, that describe the items, or that a click log may need.

    Args:
        sample: The file's first rows.
        item_columns: The names of further item columns that the run uses.
        renamed: The column name that the user gave for each role.
        attributes: The names of the context columns that must be read.
        personal: Whether a target policy may use the visitors' context.
    """
    if not len(sample):
        return set()
    keys = _role_candidates(sample)
    if "event" in sample or any(_holds_event_names(sample, key) or plain(key) in _EVENT_NAMES for key in keys):
        keys |= _join_columns(sample, renamed)
    if "item" in sample:
        if "click" in sample or "event" in sample or any(_may_record_clicks(sample, key) for key in keys):
            keys |= visits.worth_reading(sample, attributes, personal)
        keys |= set(item_details(sample, item_columns, renamed).values())
    return {key for key in keys if key}


def _role_candidates(sample: Table) -> set[str]:
    """Return the keys of the columns that may hold an outcome, event type, count, propensity, second ID or time."""
    keys = {sample.find([name]) for name in _OUTCOME_NAMES + _EVENT_NAMES + _IMPRESSION_COUNT_NAMES + _ROW_COUNT_NAMES}
    for key in sample.others:
        if _holds_event_names(sample, key) or _could_be_propensities(sample, key, _SAMPLE_PROPENSITY_SLACK):
            keys.add(key)
    if "click" not in sample and "rating" not in sample:
        keys.update(key for key in sample.others if _is_binary(sample, key) or _is_sparse_reward(sample, key))
    keys.add(second_id(sample))
    if "time" in sample:
        keys.update(time_columns(sample))
    return {key for key in keys if key}


def _join_columns(sample: Table, renamed: Mapping[str, str]) -> set[str]:
    """Return the keys of the time, request, session and visitor columns, which may join rewards to impressions."""
    keys = {*time_columns(sample), sample.find(USUAL_NAMES["request"]), sample.find(SESSIONS)}
    keys.update(visitor_columns(sample)[:2])
    keys.update(sample.find([plain(renamed[role])]) for role in ("time", "request") if role in renamed)
    return {key for key in keys if key}


def _may_record_clicks(sample: Table, key: str) -> bool:
    """Return whether a column is named like an outcome or a click's time, or holds event names."""
    name = plain(key)
    return bool(name in _OUTCOME_NAMES or _LIKE_A_CLICK_TIME.fullmatch(name) or _holds_event_names(sample, key))


def names_an_outcome(name: str) -> bool:
    """Return whether a column's name is a usual one for an outcome, such as a click, a purchase or revenue.

    Such a column is a post-treatment variable: it is known only after the item was shown, so it is not context.
    """
    return plain(name) in (*USUAL_NAMES["click"], *_OUTCOME_NAMES, "purchase", "purchased", "bought", "revenue")


def item_details(table: Table, item_columns: Collection[str], renamed: Mapping[str, str]) -> dict[str, str]:
    """Return the columns of an event table that describe the item, as `{name in an item file: key in this table}`.

    The columns looked for are `DETAILS`, under the names in `renamed` or their usual ones, and `item_columns`. A column
    counts only if its value is nearly constant for each item.
    """
    spellings = {role: [plain(renamed[role])] if role in renamed else USUAL_NAMES[role] for role in DETAILS}
    spellings |= {name: [plain(name)] for name in item_columns}
    details = {}
    for name, names in spellings.items():
        key = table.find(names)
        if key and _describes_the_item(table, key):
            details[name] = key
    return details


def recognise(table: Table, rows_are_choices: bool, uses_ratings: bool) -> Table:
    """Return the table with the event, click, count and propensity roles given to columns whose values fit them.

    Args:
        table: The table, with the roles that its column names have already settled.
        rows_are_choices: Whether the user said that each row is an item that someone chose. If so, no column is taken
            for propensities, and no error is raised about a column that might be an outcome.
        uses_ratings: Whether the run uses ratings. If so, a rating column with only two values is accepted.

    Raises:
        InputError: If a column may have one of these roles but that is not clear. The message names the flags to add.
    """
    table = _with_event(table, rows_are_choices)
    if "click" not in table and "event" not in table:
        table = _with_outcome(table, rows_are_choices, uses_ratings)
    if "click" in table and "impressions" not in table:
        table = _with_counts(table)
    if ("click" in table or "event" in table) and "propensity" not in table and not rows_are_choices:
        table = _with_propensity(table)
    return table


def _ambiguity_error(table: Table, key: str, suspicion: str, role: str) -> InputError:
    """Return an error that states the `suspicion` about a column, and asks the user to give it `role` or ignore it."""
    name = table.headers[key]
    return InputError(
        f"{table.source}: the column {name!r} {suspicion}. If so, add --column {role}={_quoted(name)}; "
        f"if not, add --ignore {_quoted(name)}"
    )


def _quoted(name: str) -> str:
    """Return a column's name as it would be typed in a shell, in quotes if it has unusual characters."""
    return name if re.fullmatch(r"[\w.:-]+", name) else repr(name)


def _with_event(table: Table, rows_are_choices: bool) -> Table:
    """Return the table with the event role on the column that gives each row's event type, if there is one.

    A column that has the role by its name alone is dropped if it holds many values that are not event types.
    """
    if "event" in table:
        if len(table.values("event").names) <= streams.MOST_EVENTS or _holds_event_names(table, "event"):
            return table
        table = table.without("event")  # It may hold events in another sense, such as concerts.
    for key in table.others:
        if not _holds_event_names(table, key):
            continue
        if plain(table.headers[key]) in _EVENT_NAMES:
            return table.with_role("event", key)
        # One known name is not enough, because "cart" may also be the name of a page.
        if not rows_are_choices and sum(map(streams.is_known, table.values(key).names)) > 1:
            raise _ambiguity_error(table, key, "seems to say what kind of event each row is", "event")
    return table


def _with_outcome(table: Table, rows_are_choices: bool, uses_ratings: bool) -> Table:
    """Return the table with the click role on a column that clearly records clicks, or unchanged if none might.

    A mostly empty column of click times is clear, and becomes a yes-or-no column. So is a single binary column that is
    named like an outcome. An InputError is raised for a column that only might record clicks.
    """
    if "rating" in table:
        if not (uses_ratings or rows_are_choices):
            _reject_binary_ratings(table)
        return table

    sparse = [] if rows_are_choices else [key for key in table.others if _is_sparse_reward(table, key)]
    sparse = [key for key in sparse if not _is_constant_for_each(table, key, "user")]
    for key in sparse:
        if _LIKE_A_CLICK_TIME.fullmatch(plain(table.headers[key])):
            clicks = pa.array(_is_filled(table, key))
            return replace(table, columns={**table.columns, key: clicks}).with_role("click", key)

    binary = [key for key in table.others if _is_binary(table, key) and _has_yes_and_no(table, key)]
    named = [key for key in table.others if plain(table.headers[key]) in _OUTCOME_NAMES]
    named_and_binary = [key for key in named if key in binary]
    if len(named_and_binary) == 1:
        return table.with_role("click", named_and_binary[0])
    if rows_are_choices:
        return table

    if sparse and not (named or binary):
        header = table.headers[sparse[0]]
        raise InputError(
            f"{table.source}: the column {header!r} is mostly 0 or empty, so each row may be an "
            f"impression. If so, add --reward {_quoted(header)}; if not, add --ignore {_quoted(header)}"
        )
    for key in named + binary:
        if not (_is_constant_for_each(table, key, "user") or _is_constant_for_each(table, key, "item")):
            raise _ambiguity_error(table, key, "may say whether each row was a click", "click")
    return table


def _reject_binary_ratings(table: Table) -> None:
    """Raise an InputError if the rating column holds only yes and no, because it may then record clicks."""
    if len(table.values("rating").names) <= 3 and _is_binary(table, "rating") and _has_yes_and_no(table, "rating"):
        header = table.headers["rating"]
        raise InputError(
            f"{table.source}: the column {header!r} holds only two values, so not every row is a "
            f"choice. If each row is an item that was shown, add --column click={_quoted(header)}; if only the higher "
            "value is a choice, add --min-rating 1"
        )


def _with_counts(table: Table) -> Table:
    """Return the table with a role on the column that says how many impressions each row stands for, if there is one.

    The role is "impressions" if the click column holds sums, and "count" if each row stands for identical impressions
    with a yes-or-no click. An InputError is raised for a column that only might hold such counts.
    """
    suspicion = "may say how many impressions each row sums up"
    impressions_key = table.find(_IMPRESSION_COUNT_NAMES)
    has_impression_counts = impressions_key is not None and _are_counts(table, impressions_key)
    if impressions_key and has_impression_counts and not _clicks_are_flags(table):
        return table.with_role("impressions", impressions_key)
    if "user" in table:
        return table
    count_key = table.find(_ROW_COUNT_NAMES)
    if count_key and _are_counts(table, count_key):
        if _clicks_are_flags(table):
            return table.with_role("count", count_key)
        raise _ambiguity_error(table, count_key, suspicion, "impressions")
    if impressions_key and has_impression_counts and not _is_constant_for_each(table, impressions_key, "item"):
        raise _ambiguity_error(table, impressions_key, suspicion, "impressions")
    return table


def _clicks_are_flags(table: Table) -> bool:
    """Return whether every cell of the click column is a yes or a no."""
    return bool(table.as_flags("click").min() >= 0)


def _with_propensity(table: Table) -> Table:
    """Return the table with the propensity role on the first column that could hold propensities, if there is one.

    That column must both be named as a probability and fit the number of items. Otherwise an InputError is raised.
    """
    key = next((key for key in table.others if _could_be_propensities(table, key, _PROPENSITY_SLACK)), None)
    if key is None:
        return table
    if plain(table.headers[key]) in _PROBABILITY_NAMES and _fits_the_items(table, key, _PROPENSITY_SLACK):
        return table.with_role("propensity", key)
    raise _ambiguity_error(
        table, key, "holds probabilities, and may be the logger's probability of showing the item", "propensity"
    )


def _holds_event_names(table: Table, key: str) -> bool:
    """Return whether a column's values look like event types, such as "impression" and "click".

    They do if most rows hold a usual event name, or if the column is named like an event type and has an impression.
    """
    # The first rows are checked on their own so that a whole column of times or IDs is not converted to text.
    if len(Ids.of(table.head(key, _EVENT_SAMPLE_ROWS)).names) > _MAX_EVENT_VALUES:
        return False
    values = table.values(key)
    if len(values.names) > _MAX_EVENT_VALUES:
        return False
    known_rows = values.sizes[[streams.is_known(name) for name in values.names]].sum()
    if known_rows > len(table) / 2:
        return True
    is_named = plain(table.headers[key]) in (*USUAL_NAMES["event"], *_EVENT_NAMES)
    return is_named and any(map(streams.is_impression, values.names))


def _is_binary(table: Table, key: str) -> bool:
    """Return whether nearly all of a column's cells are a yes or a no.

    A few other cells are allowed. They are errors to report later, and must not make the column pass for another kind.
    """
    is_flag = (table.as_flags(key) >= 0) | table.values(key).rows_with(_ALSO_NO)
    return bool(np.mean(is_flag) >= _MIN_BINARY_SHARE)


def _is_filled(table: Table, key: str) -> np.ndarray:
    """Return a mask of the rows whose cell has a real value: not empty, 0, no, a placeholder or a dummy date."""
    values = table.values(key)
    names = pd.Index(values.names, dtype="str")
    is_missing = is_placeholder(names) | names.str.fullmatch(_NEVER)
    return ~is_missing[values.codes] & (table.as_flags(key) != 0)


def _is_sparse_reward(table: Table, key: str) -> bool:
    """Return whether a column is named like a click's time or an amount of money, and most rows have no value in it."""
    name = plain(table.headers[key])
    is_named = _LIKE_A_CLICK_TIME.fullmatch(name) or _LIKE_AN_AMOUNT.fullmatch(name)
    return bool(is_named and _is_filled(table, key).mean() < 0.5)


def _has_yes_and_no(table: Table, key: str) -> bool:
    """Return whether a column has at least one yes and at least one no."""
    flags = table.as_flags(key)
    return bool((flags == 1).any() and ((flags == 0) | table.values(key).rows_with(_ALSO_NO)).any())


def _are_counts(table: Table, key: str) -> bool:
    """Return whether a column holds only non-negative whole numbers, of which some are above 1."""
    try:
        return table.counts(key).max() > 1
    except InputError:
        return False


def _numbers_present(table: Table, key: str) -> np.ndarray:
    """Return a column's numbers, skipping other cells. In an event stream only the impressions have a propensity."""
    values = as_numbers(table.columns[key])[0]
    return values[~np.isnan(values)]


def _could_be_propensities(table: Table, key: str, slack: float) -> bool:
    """Return whether a column could supply the propensities that the table lacks.

    Its numbers must lie in (0, 1] and not all be 1. It must also be named like a probability, or fit the number of
    items to within a factor of `slack`.
    """
    if "propensity" in table or "item" not in table:
        return False
    first_values = as_numbers(table.head(key, _EVENT_SAMPLE_ROWS))[0]
    if np.any(first_values > 1) or np.isnan(first_values).all():  # This spares converting most columns in full.
        return False
    values = _numbers_present(table, key)
    if not (0 < values.min() < 1 and values.max() <= 1):
        return False
    return bool(_LIKE_A_PROBABILITY.search(plain(table.headers[key]))) or _fits_the_items(table, key, slack)


def _fits_the_items(table: Table, key: str, slack: float) -> bool:
    """Return whether the mean of 1 / value in a column is within a factor of `slack` of the number of items.

    For true propensities, E[1 / propensity] is the number of items that the logging policy chose among.
    """
    implied_items = np.mean(1 / _numbers_present(table, key))
    ratio = implied_items / len(table.values("item").names)
    return 1 / slack < ratio < slack


def commonest(values: Ids, owners: Ids, rows: np.ndarray) -> np.ndarray:
    """Return the code of the most frequent of `values` for each distinct ID in `owners`, shape (distinct owners,).

    `values` and `owners` are two columns of one table, such as the category and the item. Only the rows in the mask
    `rows` are counted, and an owner with none of them gets -1. A tie goes to the highest code.
    """
    pairs = pd.Series(owners.codes[rows].astype(np.int64) * len(values.names) + values.codes[rows])
    rarest_first = pairs.value_counts(sort=False).sort_index().sort_values(kind="stable").index
    owner, value = np.divmod(rarest_first, len(values.names))
    modes = np.full(len(owners.names), -1)
    modes[owner] = value  # The most frequent value is written last, so it stays.
    return modes


def _describes_the_item(table: Table, key: str) -> bool:
    """Return whether a column has values, and they are nearly constant for each item. Empty cells are ignored."""
    values = table.values(key)
    is_filled = ~values.rows_with([""])
    disagreeing, repeated = _count_disagreements(values, table.values("item"), is_filled)
    return bool(is_filled.any() and disagreeing <= (1 - _MIN_DETAIL_AGREEMENT) * repeated)


def _is_constant_for_each(table: Table, key: str, role: str) -> bool:
    """Return whether a column has a single value for each user or each item, as `role` says. Empty is a value too.

    The result is False if the table lacks that role, or if too few IDs repeat to tell.
    """
    if role not in table:
        return False
    disagreeing, repeated = _count_disagreements(table.values(key), table.values(role), np.ones(len(table), bool))
    return repeated >= _MIN_REPEATED_ROWS and disagreeing == 0


def _count_disagreements(values: Ids, owners: Ids, rows: np.ndarray) -> tuple[int, int]:
    """Return how many of the masked `rows` differ from their owner's commonest value, and how many repeat an owner.

    The second number counts each owner's rows beyond its first, which are the only ones that could disagree.
    """
    modes = commonest(values, owners, rows)
    disagreeing = np.count_nonzero((modes[owners.codes] != values.codes) & rows)
    repeated = np.count_nonzero(rows) - np.count_nonzero(modes >= 0)
    return int(disagreeing), int(repeated)
