"""Event streams: a row for each impression, click or purchase. Each reward is joined to its impression."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tlbandit.errors import InputError, counted

from ..io.columns import plain
from ..io.table import Table

MOST_EVENTS = 50
# Compared with an event's plain name.
_IMPRESSION = re.compile(
    r".*impression.*|imp|impr|(item|product|ad|recommendation)?(show|shown|display|displayed|served|exposure|exposed|seen)"
    r"|viewitemlist|viewpromotion|productlistviewed|promotionviewed|recommended"
)
_CLICK = re.compile(r".*click.*|tap|tapped|select|selectitem|selectpromotion|selectcontent")
_VIEW = re.compile(r"(item|product|ad)?view(ed)?")
_REFUSAL = re.compile(r".*(dislike|unlike|skip|remove|hide|dismiss|refund|return|cancel|noclick|notclick|unclick).*")
_PURCHASE = re.compile(r".*(purchase|transaction|ordercomplete|orderplaced).*|order|buy|bought|sale")
_CHOICE = re.compile(
    r".*(view|cart|basket|purchase|checkout|order|transaction|wishlist|favou?rite|bookmark|conver).*|pv|fav"
    r"|(buy|bought|like|rate|rating|play|watch|read|share|download|save|listen|open|comment|follow|install)(e?d)?"
)


@dataclass(frozen=True)
class Events:
    """The user's word on a stream. Events that are not named are recognised by their usual names."""

    impressions: Sequence[str] = ()
    rewards: Sequence[str] = ()
    window: str | float | None = None  # within which a reward must follow its impression

    def __bool__(self) -> bool:
        return bool(self.impressions or self.rewards or self.window is not None)

    @property
    def seconds(self) -> float:
        text = "1d" if self.window is None else str(self.window).strip().lower()
        match = re.fullmatch(r"(\d+\.?\d*) *(s|sec|second|m|min|minute|h|hour|d|day|)s?", text)
        if not match:
            raise InputError(f"--join-window {self.window}: write a time such as 90s, 30m, 12h or 7d")
        return float(match[1]) * {"m": 60, "h": 3_600, "d": 86_400}.get(match[2][:1], 1)


def is_impression(name: str) -> bool:
    return bool(_IMPRESSION.fullmatch(plain(name))) and not _is_click(name)


def _is_click(name: str) -> bool:
    return bool(_CLICK.fullmatch(plain(name))) and not _REFUSAL.fullmatch(plain(name))


def is_known(name: str) -> bool:
    return any(kind.fullmatch(plain(name)) for kind in (_IMPRESSION, _CLICK, _REFUSAL, _CHOICE))


def event_in_name(path: Path) -> dict[str, str]:
    """For a stream that comes as `impressions.csv` and `clicks.csv`."""
    words = set(re.findall(r"impression|click", path.name.lower()))
    return {"event": words.pop()} if len(words) == 1 else {}


def sort_events(table: Table, given: Events, rows_are_choices: bool) -> tuple[list[str], list[str]]:
    """The names of the impressions, and of the rewards. Without impressions, the rewards are choices."""
    events = table.values("event")
    sizes = dict(sorted(zip(events.names.tolist(), events.sizes.tolist(), strict=True), key=lambda pair: -pair[1]))
    listing = f"its column {table.headers['event']!r} holds " + ", ".join(
        f"{name!r} ({size:,})" for name, size in list(sizes.items())[:12]
    )

    def named(names: Sequence[str], flag: str) -> list[str]:
        for name in names:
            if plain(name) not in map(plain, sizes):
                raise InputError(f"{flag} {name}: {table.source} has no such event; {listing}")
        return [name for name in sizes if plain(name) in map(plain, names)]

    rewards = named(given.rewards, "--reward-event")
    shown = named(given.impressions, "--impression-event") or [
        name for name in sizes if is_impression(name) and name not in rewards
    ]
    if set(shown) & set(rewards):
        raise InputError("one event cannot be both the impression and the reward")
    clicks = [name for name in sizes if _is_click(name) and name not in shown]
    if not shown and clicks and not rows_are_choices:  # what is clicked on was viewed in a list
        shown = [
            name
            for name in sizes
            if _VIEW.fullmatch(plain(name)) and name not in rewards and sizes[name] > sizes[clicks[0]]
        ]
    rest = [name for name in sizes if name and name not in shown and not _REFUSAL.fullmatch(plain(name))]
    if shown and not rows_are_choices:
        if not (rewards := rewards or clicks or (rest if len(rest) == 1 else [])) and "click" not in table:
            raise InputError(
                f"{table.source} has impressions, but which event is the reward? Name it with --reward-event; {listing}"
            )
        return shown, rewards
    if not (rewards or rows_are_choices or "click" in table or len(sizes) == 1 or (rest and is_known(rest[0]))):
        raise InputError(
            f"{table.source} is a stream of events, and {listing}. Name the one that shows an item with "
            "--impression-event and its reward with --reward-event; or add --protocol interactions if each is a choice"
        )
    if not (rewards or rest):
        raise InputError(f"{table.source} has no event that is a choice; {listing}")
    return [], rewards or rest


def events_with_amounts(table: Table, given: Events) -> list[str]:
    """Those after an impression whose rewards are above 0. A price may be on every event, so purchases go first."""
    events, has_amount = table.values("event"), ~table.values("click").rows_with(["", "0", "0.0", "0.00"])
    shown = [plain(name) for name in given.impressions]
    names = [
        name
        for name in events.names[np.unique(events.codes[has_amount])]
        if not (plain(name) in shown if shown else is_impression(name)) and not _REFUSAL.fullmatch(plain(name))
    ]
    purchases = [name for name in names if _PURCHASE.fullmatch(plain(name))]
    if len(purchases or names) > 1:
        raise InputError(
            f"{table.source}: the events {' and '.join(map(repr, (purchases or names)[:12]))} have a "
            f"{table.headers['click']!r}. Name those that count with --reward-event"
        )
    return purchases or names


def combine(*columns: np.ndarray) -> np.ndarray:
    """One code for each combination of codes."""
    return pd.factorize(columns[0].astype(np.int64) * (int(columns[1].max()) + 1) + columns[1])[0]


def first_with_key(keys: np.ndarray, is_shown: np.ndarray) -> np.ndarray:
    """For each row, the first impression that has its key, or -1."""
    first, rows = np.full(keys.max() + 1, -1), np.flatnonzero(is_shown)[::-1]
    first[keys[rows]] = rows
    return first[keys]


def join(table: Table, is_shown: np.ndarray, given: Events) -> tuple[Table, np.ndarray, list[str]]:
    """From rows that are impressions or rewards: the impressions, what each earned, and notes.

    If the table has a `click` column, that holds the rewards' amounts, and they add up.
    """
    item, owner, ways, notes = table.values("item"), np.full(len(table), -1), [], []
    waiting, is_first = ~is_shown, is_shown.copy()
    if "request" in table:
        request = table.values("request")
        has_request = ~request.rows_with([""])
        first = first_with_key(combine(request.codes, item.codes), is_shown & has_request)
        # A reward need not name its item if its request had only one.
        only = np.bincount(request.codes[first == np.arange(len(first))], minlength=len(request.names)) == 1
        nameless = item.rows_with([""]) & only[request.codes] & waiting
        first[nameless] = first_with_key(request.codes, is_shown)[nameless]
        if (first[waiting] >= 0).any() or "user" not in table:  # else each event has an ID of its own
            owner[waiting], is_first = first[waiting], is_shown & (~has_request | (first == np.arange(len(first))))
            waiting &= ~has_request
            ways.append(repr(table.headers["request"]))
    if waiting.any() and "user" in table:
        owner[waiting] = _latest_before(table, combine(table.values("user").codes, item.codes), is_first, given)[
            waiting
        ]
        within = f"within {given.window or '1d'}" if "time" in table else "in the order of the rows"
        ways.append(f"{table.headers['user']!r} and {table.headers['item']!r} {within}")
    elif not ways:
        raise InputError(
            f"{table.source}: nothing joins a reward to its impression. "
            "Name a request's ID with --column request=NAME, "
            "or the visitor with --column user=NAME"
        )
    rewards, owners = np.count_nonzero(~is_shown), owner[owner >= 0]
    rewarded, by = np.bincount(owners, minlength=len(table)) > 0, " or ".join(ways)
    # Many purchases follow no recommendation, but most clicks do.
    if (20 if "click" in table else 2) * len(owners) < rewards:
        raise InputError(
            f"{table.source}: only {len(owners):,} of {counted(rewards, 'reward')} found an impression by {by}. "
            "The first "
            f"that did not is at {table.place(int(np.argmax(~is_shown & (owner < 0))))}. Give all the files, or set "
            "--join-window or --column request=NAME"
        )
    notes.append(
        f"Joined {len(owners):,} of {counted(rewards, 'reward')} to an impression by {by}; "
        f"{rewards - len(owners):,} found no match."
    )
    earned: np.ndarray
    earned, repeats = rewarded.astype(np.float32), len(owners) - rewarded.sum()
    if "click" in table:
        matched = table.take(owner >= 0)
        rows = pd.DataFrame({"owner": owners, "amount": matched.amounts("click")})
        rows = (rows.assign(time=matched.text("time")) if "time" in table else rows).drop_duplicates()
        earned, repeats = np.bincount(rows["owner"], rows["amount"], len(table)), len(owners) - len(rows)
    for count, what in (
        (repeats, "repeated reward"),
        (is_shown.sum() - is_first.sum(), "repeated impression"),
    ):
        if count:
            notes.append(f"Left out: {counted(count, what)}.")
    return table.take(is_first), earned[is_first], notes


def _latest_before(table: Table, keys: np.ndarray, is_shown: np.ndarray, given: Events) -> np.ndarray:
    """For each row, the latest impression with its key that is no later and within the window, or -1."""
    if "time" in table:
        times = table.seconds("time", gaps_matter=True)
        order = np.lexsort([~is_shown, times, keys])
    elif given.window is not None:
        raise InputError(
            f"--join-window needs a time column, and {table.source} has none; name it with --column time=NAME"
        )
    else:
        times, order = np.zeros(len(keys)), np.argsort(keys, kind="stable")
    latest = order[np.maximum.accumulate(np.where(is_shown[order], np.arange(len(order)), 0))]
    fits = is_shown[latest] & (keys[latest] == keys[order]) & (times[order] - times[latest] <= given.seconds)
    owner = np.empty(len(order), int)
    owner[order] = np.where(fits, latest, -1)
    return owner
