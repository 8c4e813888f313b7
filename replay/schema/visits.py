"""Reads the context of a log's impressions: the time, the visitor, the page, the candidates and any further columns.

It also reads the items' availability windows from an item file.
"""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bandits.migrations.format_2 import BEFORE_SEGMENT_IN_ID
from bandits.storage.decisions import LOG_FORMAT, VARIANT_FIELD
from tlbandit.errors import InputError
from tlbandit.names import AVAILABILITY, CANDIDATES, PLACEHOLDER, RANKER_SCORE, SESSIONS, plain

from ..io.cells import Column, as_numbers
from ..io.table import Ids, Table
from .anonymous import visitor_columns
from .candidates import ItemLists
from .sampling import NO_SAMPLING, Sampling
from .schema import Role
from .times import with_time
from .variants import ABTest

# These name the two attributes that are derived from a decision log: from its segments, and from its `among` lists.
SEGMENT = "the bandit's segment"
AMONG = "the candidates"

_MAX_BOUND_SECONDS = 1e10  # A date further than this from 1970, such as 9999-12-31, stands for no bound.


@dataclass(frozen=True)
class Visits:
    """The context of a log's impressions. Each array has shape (rows,), and is None if the log does not supply it.

    For a data set that is not a log, `attributes` has a value for each user instead of each row.

    Attributes:
        time: Each row's time in Unix seconds.
        visitor: A code for each row's visitor, or -1 if the visitor is anonymous.
        attributes: The further columns, by name. They may describe the visitor, the item or the outcome.
        roles: What each attribute describes, by its name. Until `with_roles` has run, it has only the settled ones.
        of_visitors: The names of the attributes that are known to describe the visitor.
        positions: The names of the positions on a page, in the order of their codes.
        pages: The number of pages if the log has page IDs and no positions, and otherwise 0.
        page: A code for each row's page.
        candidates: The lists of items that the pages were chosen from.
        candidates_column: The name of the attribute that `candidates` was parsed from.
        excluded: The lists of items that the pages were not allowed to show.
        histories: The lists of items that the visitors had chosen before, in a decision log.
        earlier_choices: The `user` and `item` of each row of a history file, oldest first.
        claims_certainty: Whether every logged propensity was 1, although the log shows several items.
        decision_ids: Each row's decision ID, in a `Bandit`'s decision log.
        eligible: The number of items that were available, in a decision log. It is NaN after a page's first row, and
            where the caller restricted the choice with `among` or `exclude`.
        sampling: How the rows stand for the site's impressions, if they are a sample.
        held_out_shares: The distinct shares of the users that a bandit held out, in a decision log that has a holdout.
        test: The A/B test that the log holds, once `with_roles` has run.
    """

    time: np.ndarray | None = None
    visitor: np.ndarray | None = None
    attributes: dict[str, Ids] = field(default_factory=dict)
    roles: Mapping[str, Role] = field(default_factory=dict)
    of_visitors: Collection[str] = ()
    positions: Sequence[str] = ()
    pages: int = 0
    page: np.ndarray | None = None
    candidates: ItemLists | None = None
    candidates_column: str | None = None
    excluded: ItemLists | None = None
    histories: ItemLists | None = None
    earlier_choices: pd.DataFrame | None = None
    claims_certainty: bool = False
    decision_ids: Column | None = None
    eligible: np.ndarray | None = None
    sampling: Sampling = NO_SAMPLING
    held_out_shares: np.ndarray | None = None
    test: ABTest | None = None

    @property
    def shown_scores(self) -> tuple[str, ...]:
        """The names of the attributes that may be a ranker's score of each row's own item."""
        unsettled = (name for name, role in self.roles.items() if role in (Role.ITEM, Role.CONTEXT, Role.OUTCOME))
        named_so = (name for name in unsettled if RANKER_SCORE.fullmatch(plain(name)))
        return tuple(name for name in named_so if name not in self.of_visitors)

    def at(self, rows: np.ndarray) -> "Visits":
        """Return the times, visitors, pages and attributes of the given rows, without candidates or decision fields."""
        return Visits(
            time=None if self.time is None else self.time[rows],
            visitor=None if self.visitor is None else self.visitor[rows],
            attributes={name: Ids(values.codes[rows], values.names) for name, values in self.attributes.items()},
            page=None if self.page is None else self.page[rows],
            of_visitors=self.of_visitors,
            positions=self.positions,
            claims_certainty=self.claims_certainty,
        )

    def with_users(self, users: pd.DataFrame, user: np.ndarray | slice) -> "Visits":
        """Return a copy with the text columns of the table `users` added as attributes of the visitors.

        `user` gives each log row's row number in `users`, or is `slice(None)` to keep one value for each user. An
        existing attribute with the same name as a new one gets " (log)" appended to its name.
        """
        from_users = {}
        for name in users:
            values = Ids.of(pa.array(users[name], pa.string()))
            from_users[name] = Ids(values.codes[user], values.names)
        from_log = {f"{name} (log)" if name in users else name: values for name, values in self.attributes.items()}
        roles = {f"{name} (log)" if name in users else name: role for name, role in self.roles.items()}
        return replace(
            self, attributes=from_users | from_log, roles=roles, of_visitors={*self.of_visitors, *from_users}
        )

    def digest_of_lists(self) -> str:
        """Return a hash of the candidates' features and the histories, which `fingerprint` lacks, or "" without any."""
        parts = []
        if self.candidates and self.candidates.features:
            parts += [self.candidates.items.codes, self.candidates.features.values]
        if self.histories:
            parts += [self.histories.list_of, self.histories.starts, self.histories.items.codes]
        if self.earlier_choices is not None:
            parts.append(pd.util.hash_pandas_object(self.earlier_choices).to_numpy())
        return hashlib.blake2b(b"".join(part.tobytes() for part in parts)).hexdigest() if parts else ""

    def fingerprint(self) -> str:
        """Return a hash, as 16 hexadecimal digits, that is saved with results to detect a change in the context.

        It covers `time`, `visitor`, `eligible`, `pages`, `claims_certainty`, and the attributes' names and codes.
        """
        summary = repr([list(self.attributes), self.claims_certainty, self.pages])
        digest = hashlib.blake2b(summary.encode(), digest_size=8)
        attribute_codes = [values.codes for values in self.attributes.values()]
        for array in (self.time, self.visitor, self.eligible, *attribute_codes):
            if array is not None:
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


def with_time_and_visitor(table: Table, may_guess_visitor: bool) -> Table:
    """Return the table with the time and user roles given to columns that can fill them, where it lacks those roles.

    A visitor ID is preferred for the user role, and then a session ID, but only if `may_guess_visitor`.
    """
    table = with_time(table)
    if "user" in table or not may_guess_visitor:
        return table
    visitor_keys = visitor_columns(table)
    key = visitor_keys[0] if visitor_keys else table.find(SESSIONS)
    return table.with_role("user", key) if key else table


def read_visits(
    table: Table, users: Ids | None, attributes: Collection[str], anonymous: Sequence[str] | None
) -> Visits:
    """Return the visitor and the attributes of each row of a log.

    Args:
        table: The log's rows.
        users: Each row's user ID, or None if the log has none.
        attributes: The keys of the columns to keep as attributes.
        anonymous: The user IDs that, besides "", stand for unknown visitors, or None for the usual placeholders.
    """
    visitor = None
    if users is not None:
        if anonymous is None:
            is_anonymous = users.rows_like(PLACEHOLDER)
        else:
            is_anonymous = users.rows_with(["", *map(str.strip, anonymous)])
        visitor = np.where(is_anonymous, -1, users.codes)
    return Visits(visitor=visitor, attributes={table.headers[key]: table.values(key) for key in attributes})


def with_candidates(found: Visits, table: Table, item: Ids) -> Visits:
    """Return `found` with the item lists of the table's candidates column, or unchanged if it has no such column.

    `item` holds each row's item.

    Raises:
        InputError: If a cell is not a list, or if none of its candidates is an item that the log shows.
    """
    named_key = next((key for key, role in table.settled.items() if role == Role.CANDIDATES), None)
    key = named_key or table.find(CANDIDATES)
    if key is None:
        return found
    if not named_key and not pc.any(pc.match_substring_regex(table.cells(key), r"[\[{|]")).as_py():
        return found  # A column of single values, such as the number of candidates, is an ordinary attribute.
    lists = ItemLists.read(table, key)
    if lists is not None:
        table.require(key, lists.include_any(pd.Index(item.names)), "lists no item that the log shows")
    return replace(found, candidates=lists, candidates_column=table.headers[key])


def with_decisions(found: Visits, table: Table, pages: Mapping[str, Column]) -> Visits:
    """Return `found` with what only a `Bandit`'s decision log records: decision IDs, segments, pages and choice sets.

    `pages` holds whichever of the `PAGE_FIELDS` the log has, with a cell for each row of `table`.
    All the attributes of a decision log are marked as describing the visitor.
    """
    decision_ids = table.cells("decision_id")
    attributes = dict(found.attributes)
    segments = table.cells("tlbandit_segment") if "tlbandit_segment" in table else ""
    if (is_earlier_format := table.numbers("tlbandit_log") < LOG_FORMAT).any():
        in_ids = pc.replace_substring_regex(decision_ids, BEFORE_SEGMENT_IN_ID, "", max_replacements=1)
        segments = pc.if_else(is_earlier_format, in_ids, segments)
    if not isinstance(segments, str) and pc.any(pc.not_equal(segments, "")).as_py():
        attributes[SEGMENT] = Ids.of(segments)

    if "position" in table:  # The lines of one page are consecutive, even if several workers write to the log.
        starts_page = table.numbers("position") == 1
        page: np.ndarray | None = np.maximum(np.cumsum(starts_page) - 1, 0)
    else:
        starts_page = np.ones(len(table), bool)
        page = found.page

    candidates = ItemLists.of_page_field(table, pages["among"]) if "among" in pages else None
    excluded = ItemLists.of_page_field(table, pages["exclude"]) if "exclude" in pages else None
    eligible = None
    if "eligible" in pages:
        is_restricted = np.any([lists.list_of >= 0 for lists in (candidates, excluded) if lists], axis=0)
        eligible = np.where(starts_page & ~is_restricted, as_numbers(pages["eligible"]), np.nan)
        if "among" in pages:  # The list is written only on a page's first line.
            first_row_of_page = np.maximum.accumulate(np.where(starts_page, np.arange(len(table)), 0))
            list_of = candidates.list_of if candidates else np.full(len(table), -1)
            attributes[AMONG] = Ids.of(list_of[first_row_of_page] + 1)

    if candidates and "among_features" in pages:
        candidates = candidates.with_features(table, pages["among_features"])
    held_out_shares = None
    if "tlbandit_holdout" in table and VARIANT_FIELD in attributes:
        shares = as_numbers(table.columns["tlbandit_holdout"])
        held_out_shares = np.unique(shares[np.isfinite(shares)])
        # While there was no holdout, a field of this name was the visitor's own.
        attributes[VARIANT_FIELD] = Ids.of(pc.if_else(np.isfinite(shares), table.cells(VARIANT_FIELD), ""))
    return replace(
        found,
        held_out_shares=held_out_shares,
        histories=ItemLists.of_page_field(table, pages["history"]) if "history" in pages else None,
        attributes=attributes,
        of_visitors=set(attributes),
        decision_ids=decision_ids,
        eligible=eligible,
        page=page,
        candidates=candidates,
        candidates_column=AMONG,
        excluded=excluded,
    )


def read_availability(items: Table, renamed: Mapping[str, str], log_has_time: bool) -> pd.DataFrame | None:
    """Return the availability windows that an item file states, or None if it has no start or end column.

    The result is indexed by item ID, and has the column `start`, `end` or both, in Unix seconds. An empty cell means no
    bound, and becomes -inf or inf. `renamed` holds the column name that the user gave for each role.

    Raises:
        InputError: If a window ends before it starts, or if there are windows and `log_has_time` is false.
    """
    bounds = {}
    for role, no_bound in (("start", -np.inf), ("end", np.inf)):
        key = items.find([plain(renamed[role])] if role in renamed else AVAILABILITY[role])
        if not key:
            continue
        if not log_has_time:
            raise InputError(
                f"{items.source}: the column {items.headers[key]!r} says when items were available, but the log "
                f"has no time. Name it with --column time=NAME, or add --ignore {items.headers[key]!r}"
            )
        bounds[role] = _read_bound(items, key, no_bound)
        if "start" in bounds and "end" in bounds:
            items.require(key, bounds["end"] >= bounds["start"], "is before the item's start")
    if not bounds:
        return None
    windows = pd.DataFrame(bounds, index=items.text("item"))
    return windows[~windows.index.duplicated()]


def _read_bound(items: Table, key: str, no_bound: float) -> np.ndarray:
    """Return a column of dates as Unix seconds, shape (rows,), with `no_bound` for an empty cell.

    A date in the distant past or future becomes -inf or inf.
    """
    seconds = np.full(len(items), no_bound)
    is_filled = ~items.values(key).rows_with([""])
    if is_filled.any():
        times = items.take(is_filled).seconds(key, gaps_matter=True)
        is_distant = np.abs(times) > _MAX_BOUND_SECONDS
        seconds[is_filled] = np.where(is_distant, np.copysign(np.inf, times), times)
    return seconds
