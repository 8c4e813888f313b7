"""Decides the roles of columns whose names are ambiguous or absent, by looking at their values.

A column that would change the results gets its role if the evidence is clear. Otherwise the user is asked, and reading
goes on with the likelier answer in order to find any further questions.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from tlbandit import names

from ..io.cells import as_numbers
from ..io.columns import short_names
from ..io.table import SCREENING_ROWS, Ids, Table
from . import streams
from .counts import ask_which_click, with_counts, with_guessed_clicks, with_guessed_impressions, with_test_counts
from .details import is_constant_for_each
from .flags import are_counts, has_real_value, has_yes_and_no, is_binary
from .inquiry import Inquiry, flag, typed
from .needs import Needs
from .reports import holds_figures
from .returns import with_returns
from .sampling import with_sampling
from .schema import NamedColumns, Role

_MAX_EVENT_VALUES = 20 * streams.MOST_EVENTS  # A column with more distinct values is never taken for event types.
# The mean of 1 / propensity must be within this factor of the number of items. The first rows get a looser factor.
_PROPENSITY_SLACK = 2
_SAMPLE_PROPENSITY_SLACK = 4
_MIN_ROWS_FOR_A_HABIT = 200  # In a shorter log, each user may keep to one position by chance.


def with_settled(table: Table, named: NamedColumns) -> Table:
    """Return the table with the roles that the user gave to extra columns, such as "context", added to `settled`.

    No other role is then inferred for those columns.
    """
    settled = dict(table.settled)
    for key in table.others:
        given = [named.further[name] for name in short_names(table.headers[key]) if name in named.further]
        is_nested_namesake = names.plain(table.headers[key]) not in named.further and any(
            names.plain(header) in short_names(table.headers[key])[1:] for header in table.all_headers
        )
        if given and not is_nested_namesake:
            settled[key] = given[0]
    return replace(table, settled=settled)


def candidate_columns(sample: Table) -> set[str]:
    """Return the keys of the columns that may hold an outcome, an event type, a count or a propensity."""
    usual_names = [*names.BINARY_OUTCOMES, *names.EVENT_TYPES, *names.IMPRESSION_COUNTS, *names.ROW_COUNTS]
    keys = {sample.find([name]) for name in usual_names}
    for key in sample.others:
        if _holds_event_names(sample, key) or _could_be_propensities(sample, key, _SAMPLE_PROPENSITY_SLACK):
            keys.add(key)
    if "click" not in sample and "rating" not in sample:
        keys.update(key for key in sample.others if is_binary(sample, key) or _is_sparse_reward(sample, key))
    return {key for key in keys if key}


def may_hold_events(sample: Table, key: str) -> bool:
    """Return whether a column is named like an event type, or holds event names."""
    return sample.name(key) in names.EVENT_TYPES or _holds_event_names(sample, key)


def may_record_clicks(sample: Table, key: str) -> bool:
    """Return whether a column is named like an outcome or a click's time, or holds event names."""
    name = sample.name(key)
    return bool(name in names.BINARY_OUTCOMES or names.CLICK_TIME.fullmatch(name) or _holds_event_names(sample, key))


def possible_items(sample: Table) -> list[str]:
    """Return the keys of the columns that may name the item if none has a usual name, the likeliest first."""
    distinct = {key: len(sample.values(key).names) for key in sample.others}
    keys = [key for key in distinct if distinct[key] > 1 and not names.TIME.fullmatch(sample.name(key))]
    keys = [key for key in keys if sample.name(key) not in names.USUAL_NAMES["time"]]
    return sorted(keys, key=lambda key: (holds_figures(sample, key), -distinct[key]))


def recognise(table: Table, needs: Needs, inquiry: Inquiry) -> Table:
    """Return the table with the roles of events, clicks, returns and counts given to columns whose values fit them.

    If the user said that the rows are choices, nothing is asked about a column that might be an outcome.
    """
    table = _with_event(table, needs.rows_are_choices, inquiry)
    if "event" in table:
        table = _with_subtypes(table, needs.events)
    if needs.test.is_required:
        table = with_test_counts(table)
    if "click-time" in table:
        table = _with_click_from_times(table, "click-time", inquiry)
    if not any(role in table for role in ("click", "impressions")):
        table = with_returns(table)
    if not any(role in table for role in ("click", "event", "impressions")) and not needs.rows_are_choices:
        table = with_guessed_impressions(table, inquiry)
    if "click" not in table and "event" not in table:
        table = _with_outcome(table, needs, inquiry)
    if "click" in table:
        ask_which_click(table, inquiry)
        table = with_counts(table, needs, inquiry)
    return table


def with_weights(table: Table, inquiry: Inquiry) -> Table:
    """Return a log with the roles of sampling weights and propensities given to columns whose values fit them."""
    table = with_sampling(table, inquiry)
    if "propensity" in table:
        return table
    for key in [key for key in table.others if _could_be_propensities(table, key, _PROPENSITY_SLACK)]:
        if table.name(key) in names.PROBABILITIES and _fits_the_items(table, key, _PROPENSITY_SLACK):
            return table.with_role("propensity", key)
        suspicion = "holds probabilities, and may be production's probability of showing the item"
        inquiry.ask_about(table.headers[key], suspicion, "propensity")
        table = table.without(key)
    return table


def _with_event(table: Table, rows_are_choices: bool, inquiry: Inquiry) -> Table:
    """Return the table with the event role on the column that gives each row's event type, if there is one.

    A column that has the role by its name alone is dropped if it holds many values that are not event types.
    """
    if "event" in table:
        if len(table.values("event").names) <= streams.MOST_EVENTS or _holds_event_names(table, "event"):
            return table
        table = table.without("event")  # It may hold events in another sense, such as concerts.
    if "impressions" in table and "click" in table:  # A report's column such as "Result type" names what it counts.
        return table
    for key in table.others:
        if not _holds_event_names(table, key):
            continue
        if table.name(key) in (*names.EVENT_TYPES, *names.USUAL_NAMES["event"]):
            return table.with_role("event", key)
        # One known name is not enough, because "cart" may also be the name of a page.
        if (
            not (rows_are_choices or _varies_beside_clicks(table, key))
            and sum(map(streams.is_known, table.values(key).names)) > 1
        ):
            inquiry.ask_about(table.headers[key], "seems to say what kind of event each row is", "event")
            return table.with_role("event", key)
    return table


def _varies_beside_clicks(table: Table, key: str) -> bool:
    """Return whether the rows with a column's commonest value include both clicks and non-clicks.

    That suggests that the column is an attribute, and not the event type.
    """
    if "click" not in table:
        return False
    values = table.values(key)
    flags = table.as_flags("click")[values.codes == values.sizes.argmax()]
    return flags.min() == 0 and flags.max() == 1


def possible_subtypes(table: Table) -> list[str]:
    """Return the keys of the columns such as `action` or `type` that may refine a vague event like "interaction"."""
    named = [key for key, role in table.settled.items() if role == "event" and key in table.columns]
    return named + [key for key in table.others if names.last_part(table.headers[key]) in names.EVENT_TYPES]


def _with_subtypes(table: Table, given: streams.Events) -> Table:
    """Return a stream with unknown event names, such as "interaction", replaced from a column such as `action`.

    An event that the user has named stays as it is.
    """
    named = set(map(names.plain, [*given.impressions, *given.rewards]))
    for key in possible_subtypes(table):
        events = table.values("event")
        subtypes = table.values(key)
        vague = [name for name in events.names if not streams.is_known(name) and names.plain(name) not in named]
        is_replaced = events.rows_with(vague) & ~subtypes.rows_with([""])
        is_known = subtypes.rows_with(filter(streams.is_known, subtypes.names))
        if np.any(is_replaced) and (key in table.settled or is_known[is_replaced].mean() > 0.5):
            codes = np.where(is_replaced, len(events.names) + subtypes.codes, events.codes)
            spellings = pa.array([*events.names, *subtypes.names], pa.string()).dictionary_encode()
            table = table.with_cells("event", spellings.take(codes)).merging(key, "event")
    return table


def _with_click_from_times(table: Table, key: str, inquiry: Inquiry) -> Table:
    """Return the table with a column of click times turned into the click column: true wherever it has a time."""
    inquiry.assign(table.headers[key], "click-time", "its name and values")
    return table.with_cells(key, pa.array(has_real_value(table, key))).with_role("click", key)


def _with_outcome(table: Table, needs: Needs, inquiry: Inquiry) -> Table:
    """Return the table with the click role on a column that records clicks, or unchanged if none might.

    A mostly empty column of click times is clear. So is a single binary column that is named like an outcome. The user
    is asked about any column that only might record clicks.
    """
    if "rating" in table:
        if not (needs.ratings or needs.rows_are_choices):
            _ask_about_binary_ratings(table, inquiry)
        return table
    if "impressions" in table and not needs.rows_are_choices and are_counts(table, "impressions"):
        return with_guessed_clicks(table, inquiry)

    sparse = [] if needs.rows_are_choices else [key for key in table.others if _is_sparse_reward(table, key)]
    sparse = [key for key in sparse if not is_constant_for_each(table, key, "user")]
    for key in sparse:
        if names.CLICK_TIME.fullmatch(table.name(key)):
            return _with_click_from_times(table, key, inquiry)

    binary = [key for key in table.others if is_binary(table, key) and has_yes_and_no(table, key)]
    named = [key for key in table.others if table.name(key) in names.BINARY_OUTCOMES]
    named_and_binary = [key for key in named if key in binary]
    if len(named_and_binary) == 1:
        return table.with_role("click", named_and_binary[0])
    if needs.rows_are_choices:
        return table

    if sparse and not (named or binary):
        header = table.headers[sparse[0]]
        inquiry.ask(
            f"The column {header!r} is mostly 0 or empty, so each row may be an impression. If so, add "
            f"--reward {typed(header)}; if not, add --ignore {typed(header)}."
        )
    suspects = [
        key
        for key in dict.fromkeys(named + binary)
        if not (is_constant_for_each(table, key, "user") or is_constant_for_each(table, key, "item"))
    ]
    for key in suspects:
        inquiry.ask_about(table.headers[key], "may say whether each row was a click", "click")
    guess = next((key for key in suspects if key in binary), None)
    return table.with_role("click", guess) if guess else table


def _ask_about_binary_ratings(table: Table, inquiry: Inquiry) -> None:
    """Ask what the rating column means if it holds only yes and no, because it may then record clicks."""
    if len(table.values("rating").names) <= 3 and is_binary(table, "rating") and has_yes_and_no(table, "rating"):
        header = table.headers["rating"]
        inquiry.ask(
            f"The column {header!r} holds only two values, so not every row is a choice. If each row is an item that "
            f"was shown, add {flag('click', header)}; if only the higher value is a choice, add --min-rating 1."
        )


def without_false_position(table: Table, inquiry: Inquiry) -> Table:
    """Return a log without the position role on a column such as `rank` if it describes the user and not a slot."""
    if "position" not in table or inquiry.named.includes(table.headers["position"]):
        return table
    first_rows = table.first_rows(SCREENING_ROWS)
    positions = first_rows.values("position")
    if np.any(as_numbers(positions.names) % 1 > 0):
        inquiry.ask_about(table.headers["position"], "has fractions, but may be the slot on the page", "position")
        return table.without("position")
    if (
        len(positions.names) > 1
        and len(first_rows) >= _MIN_ROWS_FOR_A_HABIT
        and is_constant_for_each(first_rows, "position", "user")
    ):
        suspicion = "is the same on all of a user's rows, but may be the slot on the page"
        inquiry.ask_about(table.headers["position"], suspicion, "position", Role.CONTEXT)
    return table


def _holds_event_names(table: Table, key: str) -> bool:
    """Return whether a column's values look like event types, such as "impression" and "click".

    They do if most rows hold a usual event name, or if the column is named like an event type and has an impression.
    """
    # The first rows are checked on their own so that a whole column of times or IDs is not converted to text.
    if len(Ids.of(table.head(key, SCREENING_ROWS)).names) > _MAX_EVENT_VALUES:
        return False
    values = table.values(key)
    if len(values.names) > _MAX_EVENT_VALUES:
        return False
    known_rows = values.sizes[[streams.is_known(name) for name in values.names]].sum()
    if known_rows > len(table) / 2:
        return True
    is_named = table.name(key) in (*names.USUAL_NAMES["event"], *names.EVENT_TYPES)
    return is_named and any(map(streams.is_impression, values.names))


def _is_sparse_reward(table: Table, key: str) -> bool:
    """Return whether a column is named like a click's time or an amount of money, and most rows have no value in it."""
    name = table.name(key)
    is_named = names.CLICK_TIME.fullmatch(name) or names.AMOUNT.fullmatch(name)
    return bool(is_named and has_real_value(table, key).mean() < 0.5)


def _numbers_present(table: Table, key: str) -> np.ndarray:
    """Return a column's numbers, skipping other cells. In an event stream only the impressions have a propensity."""
    values = as_numbers(table.columns[key])
    return values[~np.isnan(values)]


def _could_be_propensities(table: Table, key: str, slack: float) -> bool:
    """Return whether a column could supply the propensities that the table lacks.

    Its numbers must lie in (0, 1] and not all be 1. It must also be named like a probability, or fit the number of
    items to within a factor of `slack`.
    """
    if "propensity" in table or "item" not in table:
        return False
    first_values = as_numbers(table.head(key, SCREENING_ROWS))
    if np.any(first_values > 1) or (np.isnan(first_values).all() and "event" not in table):
        # This spares converting most columns in full.
        return False
    values = _numbers_present(table, key)
    if not (len(values) and 0 < values.min() < 1 and values.max() <= 1):
        return False
    if "impressions" in table:  # A report's rates and costs lie in this range too.
        return bool(names.LIKE_A_PROPENSITY.fullmatch(table.name(key)))
    return bool(names.LIKE_A_PROBABILITY.fullmatch(table.name(key))) or _fits_the_items(table, key, slack)


def _fits_the_items(table: Table, key: str, slack: float) -> bool:
    """Return whether the mean of 1 / value in a column is within a factor of `slack` of the number of items.

    For true propensities, E[1 / propensity] is the number of items that the logging policy chose among.
    """
    implied_items = np.mean(1 / _numbers_present(table, key))
    ratio = implied_items / len(table.values("item").names)
    return 1 / slack < ratio < slack
