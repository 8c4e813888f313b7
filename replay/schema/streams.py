"""Reads event streams, which have a row for each impression, click or purchase, and joins rewards to impressions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tlbandit import names
from tlbandit.arrays import Flags, Floats, Ints, group_rows
from tlbandit.errors import InputError, counted
from tlbandit.names import plain

from ..io.table import Ids, Table
from .inquiry import Inquiry
from .returns import net_of_refunds, read_amounts

MOST_EVENTS = 50  # An event column with more distinct values than this must prove itself by holding usual event names.

_DEFAULT_WINDOW = "1d"
_SECONDS_PER_UNIT = {"m": 60, "h": 3_600, "d": 86_400}
_MAX_EVENTS_LISTED = 12  # An error message names at most this many events.
# The join fails unless at least one reward in this many finds its impression. Most clicks follow a recommendation, but
# many purchases do not.
_MAX_CLICKS_PER_MATCH = 2
_MAX_AMOUNTS_PER_MATCH = 20


@dataclass(frozen=True)
class Events:
    """Holds the user's settings for reading an event stream. Events that are not named are recognised by usual names.

    Attributes:
        impressions: The names of the events that show an item.
        rewards: The names of the events that are rewards.
        window: The longest time from an impression to its reward, as seconds or as text like "30m". None means a day.
    """

    impressions: Sequence[str] = ()
    rewards: Sequence[str] = ()
    window: str | float | None = None

    def __bool__(self) -> bool:
        """Return whether the user named any impression or reward event, or set the join window."""
        return bool(self.impressions or self.rewards or self.window is not None)

    @property
    def seconds(self) -> float:
        """Return the join window in seconds, or raise an InputError if it cannot be parsed."""
        text = _DEFAULT_WINDOW if self.window is None else str(self.window).strip().lower()
        match = re.fullmatch(r"(\d+\.?\d*) *(s|sec|second|m|min|minute|h|hour|d|day|)s?", text)
        if not match:
            raise InputError(f"--join-window {self.window}: write a time such as 90s, 30m, 12h or 7d")
        number, unit = match.groups()
        return float(number) * _SECONDS_PER_UNIT.get(unit[:1], 1)


def is_impression(name: str) -> bool:
    """Return whether an event's name is a usual one for showing an item, such as "impression" or "view_item_list"."""
    return bool(names.LIKE_AN_IMPRESSION.fullmatch(plain(name))) and not _is_click(name)


def _is_click(name: str) -> bool:
    """Return whether an event's name is a usual one for a click, and not a negation such as "no_click"."""
    return bool(names.LIKE_A_CLICK.fullmatch(plain(name))) and not _is_refusal(name)


def _is_refusal(name: str) -> bool:
    """Return whether an event's name is a usual one for negative feedback, such as "skip" or "refund"."""
    return bool(names.REFUSAL_EVENT.fullmatch(plain(name)))


def is_known(name: str) -> bool:
    """Return whether an event's name is a usual one for an impression, a click, negative feedback or an interaction."""
    kinds = (names.LIKE_AN_IMPRESSION, names.LIKE_A_CLICK, names.REFUSAL_EVENT, names.CHOICE_EVENT)
    return any(kind.fullmatch(plain(name)) for kind in kinds)


def is_refund(name: str) -> bool:
    """Return whether an event's name is a usual one for giving money back, such as "refund" or "Order Cancelled"."""
    return bool(names.REFUND_EVENT.fullmatch(plain(name)))


def event_in_name(path: Path) -> dict[str, str]:
    """Return `{"event": "impression"}` or `{"event": "click"}` if the file's name has just one of the words, else `{}`.

    This supplies the event column of a stream that comes as separate files, such as `impressions.csv` and `clicks.csv`.
    """
    words = set(names.EVENT_IN_FILE_NAME.findall(path.name.lower()))
    return {"event": words.pop()} if len(words) == 1 else {}


def sort_events(table: Table, given: Events, rows_are_choices: bool, inquiry: Inquiry) -> tuple[list[str], list[str]]:
    """Return the names of the stream's impression events and the names of its reward events, the commonest first.

    The names in `given` take precedence over guesses. If the stream has no impressions, or `rows_are_choices` says to
    read it as interactions, the first list is empty and the second names the events in which a user chose an item. The
    second list may be empty if the table has a click column. The user is asked about an event that has an item and an
    unknown name, unless they have named the rewards.

    Raises:
        InputError: If a given event is not in the table, or the events cannot be classified.
    """
    events = table.values("event")
    sizes = dict(sorted(zip(events.names.tolist(), events.sizes.tolist(), strict=True), key=lambda pair: -pair[1]))
    listing = f"its column {table.headers['event']!r} holds " + ", ".join(
        f"{name!r} ({size:,})" for name, size in list(sizes.items())[:_MAX_EVENTS_LISTED]
    )

    def as_spelt_in_table(wanted: Sequence[str], flag: str) -> list[str]:
        """Return the table's events that match those `wanted` with `flag`, ignoring case and punctuation."""
        for name in wanted:
            if plain(name) not in map(plain, sizes):
                raise InputError(f"{flag} {name}: {table.source} has no such event; {listing}")
        return [name for name in sizes if plain(name) in map(plain, wanted)]

    rewards = as_spelt_in_table(given.rewards, "--reward-event")
    shown = as_spelt_in_table(given.impressions, "--impression-event")
    if not shown:
        shown = [name for name in sizes if is_impression(name) and name not in rewards]
    if set(shown) & set(rewards):
        raise InputError("one event cannot be both the impression and the reward")
    clicks = [name for name in sizes if _is_click(name) and name not in shown]
    if not shown and clicks and not rows_are_choices:
        # An item that is clicked was first viewed in a list, so views that outnumber the clicks are the impressions.
        views = [name for name in sizes if names.VIEW_EVENT.fullmatch(plain(name)) and name not in rewards]
        shown = [name for name in views if sizes[name] > sizes[clicks[0]]]
    others = [name for name in sizes if name and name not in shown and not _is_refusal(name)]

    has_item = np.bincount(events.codes, ~table.values("item").rows_with([""]), len(events.names)) > 0
    unknown = [name for name in events.names[has_item] if name in others and not is_known(name)]
    # A name such as "unsubscribe_click" is only taken at its word if no other event could be meant.
    for guessed, is_given, pattern in (
        (shown, given.impressions, names.IMPRESSION_EVENT),
        (clicks, given.rewards, names.CLICK_EVENT),
    ):
        with_items = [name for name in guessed if name in events.names[has_item]]
        loose = [name for name in with_items if not pattern.fullmatch(plain(name))]
        if shown and not (is_given or rows_are_choices) and len(with_items) > 1 and loose:
            flag, kind = (
                ("--impression-event", "shows an item") if guessed is shown else ("--reward-event", "is a reward")
            )
            inquiry.ask(f"Which of the events {', '.join(map(repr, with_items))} {kind}? Name each with {flag}.")
    unknown_listing = ", ".join(f"{name!r} ({sizes[name]:,})" for name in unknown[:_MAX_EVENTS_LISTED])

    if shown and not rows_are_choices:
        if rewards or "click" in table:
            return shown, rewards or clicks
        if not clicks and len(others) == 1 and is_known(others[0]):
            return shown, others
        if not clicks:
            inquiry.ask(
                f"There are impressions, but which event is the reward? Name it with --reward-event; {listing}."
            )
            return shown, others[:1]
        if unknown:
            inquiry.ask(
                f"These events have items, and names that are not known: {unknown_listing}. The guess is that "
                f"{shown[0]!r} shows an item, and that {clicks[0]!r} is its reward. Name each reward with "
                "--reward-event, and any further event that shows an item with --impression-event."
            )
        return shown, clicks

    if rewards:
        return [], rewards
    if not others:
        raise InputError(f"{table.source} has no event that is a choice; {listing}")
    if unknown and not (rows_are_choices or "click" in table or len(sizes) == 1):
        inquiry.ask(
            f"The rows are a stream of events, and these names are not known: {unknown_listing}. In all, {listing}. "
            "Name the one that shows an item with --impression-event, and its reward with --reward-event. If none "
            "shows an item, name each choice with --reward-event, or add --protocol interactions if all are choices."
        )
    return [], others


def events_with_amounts(table: Table, given: Events, inquiry: Inquiry) -> list[str]:
    """Return the name of the event whose rows carry the reward amounts, as a list of one name or none.

    It is the event, other than an impression or negative feedback, that has non-zero amounts in the click column. A
    price may be logged on every event, so a purchase event takes precedence. The user is asked if several qualify.
    """
    events = table.values("event")
    has_amount = ~table.values("click").rows_with(["", "0", "0.0", "0.00"])
    paying = list(events.names[np.unique(events.codes[has_amount])])
    if given.impressions:
        shown = [plain(name) for name in given.impressions]
        paying = [name for name in paying if plain(name) not in shown]
    else:
        paying = [name for name in paying if not is_impression(name)]
    paying = [name for name in paying if not _is_refusal(name)]
    purchases = [name for name in paying if names.PURCHASE_EVENT.fullmatch(plain(name))]
    rewards = purchases or paying
    if len(rewards) > 1:
        inquiry.ask(
            f"The events {' and '.join(map(repr, rewards[:_MAX_EVENTS_LISTED]))} have a {table.headers['click']!r}. "
            "Name those that count with --reward-event."
        )
    return rewards


def first_with_key(keys: np.ndarray, is_shown: np.ndarray) -> np.ndarray:
    """Return, for each row, the index of the first impression row with the same key, or -1 if there is none.

    `keys` holds integer codes, and the mask `is_shown` marks the impressions. All arrays have shape (rows,).
    """
    first = np.full(keys.max() + 1, -1)
    rows = np.flatnonzero(is_shown)[::-1]  # They are reversed so that the earliest row is written last.
    first[keys[rows]] = rows
    return first[keys]


def join(table: Table, is_shown: Flags, given: Events, inquiry: Inquiry) -> tuple[Table, Floats]:
    """Join a stream's rewards to its impressions, and return the impression rows and the reward of each.

    Each row is an impression, where the mask `is_shown` is true, or else a reward. A reward is matched by request ID
    and item where it has such an ID, and otherwise to the user's latest impression of the item within `given.window`.
    An impression's reward is 1 or 0. If the table has a click column, that holds amounts, which are summed instead, and
    from which refunds are taken off. Repeated impressions and repeated rewards count once.

    Raises:
        InputError: If no column can join the rows, or too few rewards find an impression.
    """
    amounts = _signed_amounts(table, is_shown, inquiry) if "click" in table else None
    is_reward = ~is_shown if amounts is None else ~is_shown & (amounts >= 0) & ~_refund_rows(table)
    impression_row, is_kept, joined_by = _match_rewards(table, is_shown, given)
    impression_row[~is_reward] = -1
    rewards = np.count_nonzero(is_reward)
    matched = np.count_nonzero(impression_row >= 0)
    max_rewards_per_match = _MAX_CLICKS_PER_MATCH if amounts is None else _MAX_AMOUNTS_PER_MATCH
    if max_rewards_per_match * matched < rewards:
        first_unmatched = int(np.argmax(is_reward & (impression_row < 0)))
        raise InputError(
            f"{table.source}: only {matched:,} of {counted(rewards, 'reward')} found an impression by {joined_by}. "
            f"The first that did not is at {table.place(first_unmatched)}. Give all the files, or set "
            "--join-window or --column request=NAME"
        )
    unmatched = f"; {rewards - matched:,} found no match" if matched < rewards else ""
    inquiry.notes.append(
        f"Joined {matched:,} of {counted(rewards, 'reward')} to an impression by {joined_by}{unmatched}."
    )
    earned, distinct_rewards = _rewards_by_impression(table, impression_row, amounts)
    if repeated_rewards := matched - distinct_rewards:
        inquiry.notes.append(f"Left out: {counted(repeated_rewards, 'repeated reward')}.")
    if repeated_impressions := is_shown.sum() - is_kept.sum():
        inquiry.notes.append(f"Left out: {counted(repeated_impressions, 'repeated impression')}.")
    if amounts is not None and amounts.min() < 0:
        # A refund may come weeks later, so it is matched to its buyer's amounts without a window.
        buyer_role = next((role for role in ("user", "request") if role in table), None)
        buyer = table.values(buyer_role).codes if buyer_role else None
        signed = earned + np.minimum(amounts, 0)
        earned = net_of_refunds(signed, table.values("item").codes, buyer, inquiry, of_any_buyer=False)
    return table.take(is_kept), earned[is_kept]


def _refund_rows(table: Table) -> Flags:
    """Return a mask of a stream's rows whose event is a refund."""
    events = table.values("event")
    return events.rows_with(filter(is_refund, events.names))


def _signed_amounts(table: Table, is_shown: Flags, inquiry: Inquiry) -> Floats:
    """Return each row's amount: 0 for an impression or a repeated refund, and negative for any other refund."""
    others = table.take(~is_shown)
    is_refund_row = _refund_rows(others)
    written = read_amounts(others, is_refund_row)
    if np.any(is_refund_row & (written == 0)):
        inquiry.notes.append(
            f"Not taken off, for lack of an amount: the refunds in {others.places(is_refund_row & (written == 0))}. "
            "If another column has it, add --column refund=NAME."
        )
    written = np.where(is_refund_row, -np.abs(written), written)
    if "time" in table:
        keys = {role: others.values(role).codes for role in ("user", "request", "item", "time") if role in others}
        written[pd.DataFrame({**keys, "amount": written}).duplicated().to_numpy() & (written < 0)] = 0
    amounts = np.zeros(len(table))
    amounts[~is_shown] = written
    return amounts


def _match_rewards(table: Table, is_shown: np.ndarray, given: Events) -> tuple[np.ndarray, np.ndarray, str]:
    """Match each reward row to an impression row, by request ID if possible and otherwise by user and item.

    Returns:
        The row index of each reward's impression, with -1 for unmatched rewards and for impressions; a mask of the
        impressions that do not repeat an earlier one; and a phrase that names the columns used.
    """
    item = table.values("item")
    impression_row = np.full(len(table), -1, np.int32)
    is_pending = ~is_shown
    is_kept = is_shown
    joined_by = []
    if "request" in table:
        request = table.values("request")
        has_request = ~request.rows_with([""])
        first = _first_in_request(request, item, is_shown, has_request)
        # If no reward shares an ID with an impression, the IDs identify single events, and the user is the better key.
        if (first[is_pending] >= 0).any() or "user" not in table:
            impression_row[is_pending] = first[is_pending]
            is_kept = is_shown & (~has_request | (first == np.arange(len(first))))
            is_pending &= ~has_request
            joined_by.append(repr(table.headers["request"]))
    if is_pending.any() and "user" in table:
        keys = table.values("user").codes.astype(np.int64) * len(item.names) + item.codes
        impression_row[is_pending] = _latest_before(table, keys, is_kept, is_pending, given)
        within = f"within {given.window or _DEFAULT_WINDOW}" if "time" in table else "in the order of the rows"
        joined_by.append(f"{table.headers['user']!r} and {table.headers['item']!r} {within}")
    elif not joined_by:
        raise InputError(
            f"{table.source}: nothing joins a reward to its impression. "
            "Name a request's ID with --column request=NAME, "
            "or the visitor with --column user=NAME"
        )
    return impression_row, is_kept, " or ".join(joined_by)


def _first_in_request(request: Ids, item: Ids, is_shown: np.ndarray, has_request: np.ndarray) -> np.ndarray:
    """Return, for each row, the index of the first impression with the same request ID and item, or -1.

    A reward need not name its item if its request showed only one.
    """
    first = first_with_key(group_rows(request.codes, item.codes), is_shown & has_request)
    is_first = first == np.arange(len(first))
    items_in_request = np.bincount(request.codes[is_first], minlength=len(request.names))
    item_is_implied = item.rows_with([""]) & (items_in_request == 1)[request.codes] & ~is_shown
    first[item_is_implied] = first_with_key(request.codes, is_shown)[item_is_implied]
    return first


def _rewards_by_impression(table: Table, impression_row: Ints, amounts: Floats | None) -> tuple[Floats, int]:
    """Return the reward that each row earned, shape (rows,), and the number of distinct rewards that were counted.

    `impression_row` gives each reward's impression, or -1. Without `amounts`, an impression earns 1 however many
    rewards it has. With them, it earns the sum of their amounts, where rewards of equal amount and time count once.
    """
    is_matched = impression_row >= 0
    impressions = impression_row[is_matched]
    if amounts is None:
        is_rewarded = np.zeros(len(table), bool)
        is_rewarded[impressions] = True
        return is_rewarded.astype(np.float32), int(is_rewarded.sum())
    matched = table.take(is_matched)
    rewards = pd.DataFrame({"impression": impressions, "amount": amounts[is_matched]})
    if "time" in table:
        rewards = rewards.assign(time=matched.text("time"))
    rewards = rewards.drop_duplicates()
    return np.bincount(rewards["impression"], rewards["amount"], len(table)), len(rewards)


def _latest_before(table: Table, keys: Ints, is_shown: Flags, is_reward: Flags, given: Events) -> Ints:
    """Return, for each reward row, the index of the latest impression with its key that is not later than it, or -1.

    The impression must lie within the join window. Without a time column, the order of the rows stands for time.
    """
    window = given.seconds if "time" in table else None
    if "time" in table:
        times = table.seconds("time", gaps_matter=True)
    elif given.window is None:
        times = np.arange(len(table), dtype=float)
    else:
        raise InputError(
            f"--join-window needs a time column, and {table.source} has none; name it with --column time=NAME"
        )

    def in_time_order(is_included: Flags) -> pd.DataFrame:
        rows = np.flatnonzero(is_included)
        return pd.DataFrame({"row": rows, "key": keys[rows], "time": times[rows]}).sort_values("time", kind="stable")

    rewards = in_time_order(is_reward)
    impressions = in_time_order(is_shown & pd.Index(keys, copy=False).isin(rewards["key"]))
    joined = pd.merge_asof(rewards, impressions, on="time", by="key", tolerance=window, suffixes=("", "_shown"))
    return joined.sort_values("row")["row_shown"].fillna(-1).to_numpy(np.int32)
