"""What a log says of each impression besides its item, position and reward: when it was, and who saw it."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tlbandit.errors import InputError

from ..io.cells import Column, as_numbers
from ..io.columns import SESSIONS, plain
from ..io.pieces import SAMPLE_ROWS
from ..io.table import Ids, Table
from .anonymous import is_placeholder, visitor_columns
from .association import MOST_LEVELS, levels_of, p_of_independence
from .candidates import ItemLists
from .pages import LIKE_A_POSITION, page_column
from .times import time_columns, with_time

SEGMENT = "the bandit's segment"  # a column that the IDs of a decision log imply
AMONG = "the candidates"  # the column that a decision log's `among` lists become
CANDIDATE_NAMES = ["candidates", "candidateitems", "candidateids"]
_VARIANTS = ["variant", "abvariant", "abgroup", "abtest", "testgroup", "experimentgroup", "treatment"]
_CONTROLS = ["control", "today", "production", "baseline", "current", "holdout", "a", "0", "false"]
_MOST_READ, _READ_ANYWAY = 30, 16
_NEVER = 1e10  # seconds from 1970: a date such as 9999-12-31 stands for no bound
LIFE_NAMES = {
    "start": ["start", "startdate", "starttime", "startsat", "validfrom", "availablefrom"],
    "end": ["end", "enddate", "endtime", "endsat", "validto", "validuntil", "availableuntil", "expires", "expiresat"],
}


class Test(NamedTuple):
    """An A/B test: the attribute that says who got what, and its two values."""

    column: str
    control: str
    tested: str


@dataclass(frozen=True)
class Circumstances:
    """Arrays are by row."""

    time: np.ndarray | None = None
    visitor: np.ndarray | None = None  # a number for each, or -1 if unknown
    attributes: dict[str, Ids] = field(default_factory=dict)
    of_visitors: Collection[str] = ()  # the attributes that are known to describe them, and not the item
    positions: Sequence[str] = ()  # their names
    pages: int = 0  # how many, if it has IDs for them and no positions
    page: np.ndarray | None = None  # a number for each page ID
    candidates: ItemLists | None = None
    candidates_column: str | None = None  # the attribute that they were parsed from
    excluded: ItemLists | None = None
    claims_certainty: bool = False  # every propensity was 1
    # Of a decision log.
    decision_ids: Column | None = None
    eligible: np.ndarray | None = None  # the items on offer; NaN where the choice was narrowed

    @property
    def test(self) -> Test | None:
        for name, values in self.attributes.items():
            if plain(name) in _VARIANTS and len(values.names) == 2 and values.sizes.all():
                ranks = [_CONTROLS.index(own) if own in _CONTROLS else np.inf for own in map(plain, values.names)]
                if min(ranks) < np.inf:
                    return Test(name, *values.names[np.argsort(ranks)])
        return None

    def at(self, rows: np.ndarray) -> "Circumstances":
        """Return the times, visitors and attributes of these rows alone."""
        return Circumstances(
            None if self.time is None else self.time[rows],
            None if self.visitor is None else self.visitor[rows],
            {name: Ids(values.codes[rows], values.names) for name, values in self.attributes.items()},
            self.of_visitors,
            self.positions,
            claims_certainty=self.claims_certainty,
        )

    def with_users(self, users: pd.DataFrame, user: np.ndarray | slice) -> "Circumstances":
        """`users` has attributes for each `user`. Where the log has a column of the same name, that is renamed."""
        own = {name + " (log)" * (name in users): values for name, values in self.attributes.items()}
        listed = {name: Ids.of(pa.array(users[name], pa.string())) for name in users}
        attributes = {name: Ids(values.codes[user], values.names) for name, values in listed.items()} | own
        return replace(self, attributes=attributes, of_visitors={*self.of_visitors, *listed})

    def fingerprint(self) -> str:
        arrays = [self.time, self.visitor, self.eligible, *(own.codes for own in self.attributes.values())]
        digest = hashlib.blake2b(
            repr([list(self.attributes), self.claims_certainty, self.pages]).encode(), digest_size=8
        )
        for values in arrays:
            digest.update(b"" if values is None else np.ascontiguousarray(values).data)
        return digest.hexdigest()


def worth_reading(sample: Table, named: Collection[str], personal: bool) -> set[str]:
    """Going by a log's first rows. Memory must not follow a wide file's size, so few attributes are read on spec."""
    keys = {
        *time_columns(sample),
        *visitor_columns(sample)[: "user" not in sample],
        page_column(sample),
        sample.find(SESSIONS),
        sample.find(_VARIANTS),
        sample.find(CANDIDATE_NAMES),
        *(sample.find([plain(name)]) for name in named),
    }
    if "position" not in sample:
        keys.update(key for key in sample.others if LIKE_A_POSITION.fullmatch(plain(sample.headers[key])))
    if "tlbandit_log" in sample:
        keys |= {"eligible", "among", "exclude"} & set(sample.others)
    item, doubts = sample.values("item").codes, {}
    for key in (key for key in sample.others if key not in keys):
        values = sample.values(key)
        levels = levels_of(values)
        if levels.any() or len(values.names) == 1:  # it may vary later
            doubts[key] = p_of_independence(item, levels[values.codes])
        if MOST_LEVELS < len(values.names) < len(sample) / 3:  # its many values may each have their own items
            doubt = p_of_independence(item, values.codes % (4 * MOST_LEVELS))
            doubts |= {key: doubt} if doubt < min(doubts.get(key, 1.0), 1e-4) else {}
    has_propensities = "propensity" in sample and not np.all(as_numbers(sample.columns["propensity"])[0] == 1)
    anyway = 0 if has_propensities and len(sample) >= SAMPLE_ROWS and not personal else _READ_ANYWAY
    suspects = [key for key in sorted(doubts, key=doubts.__getitem__) if doubts[key] < 0.01]
    return {key for key in keys if key} | {*suspects[:_MOST_READ], *list(doubts)[:anyway]}


def with_time_and_visitor(table: Table) -> Table:
    table = with_time(table)
    if "user" not in table and (key := next(iter(visitor_columns(table)), table.find(SESSIONS))):
        table = table.with_role("user", key)
    return table


def read_circumstances(
    table: Table, users: Ids | None, attributes: Collection[str], anonymous: Sequence[str] | None
) -> Circumstances:
    visitor = None
    if users:
        names = pd.Index(users.names, dtype="str")
        unknown = is_placeholder(names) if anonymous is None else names.isin(["", *map(str.strip, anonymous)])
        visitor = np.where(unknown[users.codes], -1, users.codes)
    try:
        time = table.seconds("time") if "time" in table else None
    except InputError as error:
        raise InputError(f"{error}, or go without times by --ignore {table.headers['time']!r}") from error
    return Circumstances(time, visitor, {table.headers[key]: table.values(key) for key in attributes})


def with_candidates(found: Circumstances, table: Table, item: Ids, renamed: Mapping[str, str]) -> Circumstances:
    """Return `found` with the lists of the table's `candidates` column, if it has one."""
    is_named = "candidates" in renamed
    key = table.find([plain(renamed["candidates"])] if is_named else CANDIDATE_NAMES)
    if key is None or (not is_named and not pc.any(pc.match_substring_regex(table.cells(key), r"[\[{|]")).as_py()):
        return found  # a column of single values, such as a count of candidates, is an ordinary one
    lists = ItemLists.read(table, key)
    if lists and not pd.Index(lists.items.names).isin(item.names).any():
        table.reject(key, int(np.argmax(lists.list_of >= 0)), "lists no item that the log shows")
    return replace(found, candidates=lists, candidates_column=table.headers[key])


def with_decisions(found: Circumstances, table: Table, pages: Mapping[str, Column]) -> Circumstances:
    """`pages` has a decision log's columns on what each page was picked from."""
    ids, attributes = table.cells("decision_id"), dict(found.attributes)
    if pc.any(pc.match_substring(ids, "-")).as_py():  # a segmented bandit ends each ID with the segment's number
        attributes[SEGMENT] = Ids.of(pc.replace_substring_regex(ids, r"^[^-]*", ""))
    eligible = None
    if "eligible" in pages:
        is_first = table.numbers("position") == 1 if "position" in table else np.ones(len(table), bool)
        narrowed = [np.asarray(pc.not_equal(pages[key], "")) for key in ("among", "exclude") if key in pages]
        eligible = np.where(is_first & ~np.any(narrowed, axis=0), as_numbers(pages["eligible"])[0], np.nan)
        if "among" in pages:  # it is on a page's first line alone
            page_start = np.maximum.accumulate(np.where(is_first, np.arange(len(table)), 0))
            attributes[AMONG] = Ids.of(pages["among"].take(page_start))
    page = found.page
    if "position" in table:  # another worker's lines never come between those of one page
        page = np.maximum(np.cumsum(table.numbers("position") == 1) - 1, 0)
    candidates, excluded = (
        ItemLists.read(table, "item", pages[key]) if key in pages else None for key in ("among", "exclude")
    )
    return replace(
        found,
        attributes=attributes,
        of_visitors=set(attributes),
        decision_ids=ids,
        eligible=eligible,
        page=page,
        candidates=candidates,
        candidates_column=AMONG,
        excluded=excluded,
    )


def read_lives(items: Table, renamed: Mapping[str, str], log_has_time: bool) -> pd.DataFrame | None:
    """By item, its `start` and `end` as far as the item file has such columns. An empty cell is no bound."""
    lives = {}
    for (role, names), unbounded in zip(LIFE_NAMES.items(), (-np.inf, np.inf), strict=True):
        if key := items.find([plain(renamed[role])] if role in renamed else names):
            if not log_has_time:
                raise InputError(
                    f"{items.source}: the column {items.headers[key]!r} says when items were on offer, but the log "
                    f"has no time. Name it with --column time=NAME, or add --ignore {items.headers[key]!r}"
                )
            given, lives[role] = ~items.values(key).rows_with([""]), np.full(len(items), unbounded)
            if given.any():
                times = items.take(given).seconds(key, gaps_matter=True)
                lives[role][given] = np.where(np.abs(times) > _NEVER, np.copysign(np.inf, times), times)
            if len(lives) == 2:
                items.require(key, lives["end"] >= lives["start"], "is before the item's start")
    frame = pd.DataFrame(lives, index=items.text("item"))
    return frame[~frame.index.duplicated()] if lives else None
