"""A click log as typed arrays. Every column has been given its role, so nothing here depends on a name."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from bandits.abtest.rows import Experiment
from bandits.rewards import bound_amounts, token_of
from bandits.units import Units
from tlbandit.arrays import Flags, Floats, Ints, chunks, first_rows, group_rows, renumber

from ..arrays import earlier_sums
from ..io.cells import Column
from ..schema.sampling import NO_SAMPLING, Sampling
from .clock import BINS, Clock
from .eligibility import Eligibility, Sequences

# Cross-fitting splits a log into this many folds.
FOLDS = 4
VISIT_KINDS = LATER_PAGE, FIRST_PAGE, UNKNOWN_USER = range(3)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_ROW_FIELDS = (
    "item",
    "reward",
    "count",
    "position",
    "page",
    "time",
    "user",
    "propensity",
    "offered",
    "decision_ids",
)


@dataclass(frozen=True)
class ContextColumn:
    """A context variable, which was known for each visit before the item was picked."""

    label: str  # for reports only
    codes: Ints  # by row
    levels: Ints  # by code: the bin of a numeric value, or the category with letter case folded
    numbers: Floats | None  # by code, if the column is numeric


@dataclass(frozen=True)
class LoggedData:
    """The impressions of a log. Unless a comment says otherwise, an array has one entry for each row."""

    item_ids: np.ndarray  # by item
    item: Ints
    reward: Floats  # the reward of one impression, divided by `units.scale`
    count: Ints  # the number of equal impressions that the row stands for
    units: Units
    position: Ints  # from 0, and all 0 in a log without positions
    kept_rows: Ints | None = None  # each row's number in the data set that was read, or None if no row was dropped
    position_labels: tuple[str, ...] = ()
    page: Ints | None = None  # None if every row is a page of its own
    time: Floats | None = None
    user: Ints | None = None  # -1 for an unknown user
    propensity: Floats | None = None  # as logged, and not yet checked
    claims_certainty: bool = False  # every logged propensity was 1
    context: tuple[ContextColumn, ...] = ()
    eligibility: Eligibility | None = None
    # These come from a history file. There is one sequence for each of the log's users, and then for any other users.
    earlier_choices: Sequences | None = None
    experiment: Experiment | None = None
    stated_availability: Floats | None = None  # shape (2, items): start and end in the item file, or NaN
    sampling: Sampling = NO_SAMPLING
    # Only a decision log, which a `Bandit` wrote, has these.
    decision_ids: Column | None = None
    # These are the distinct user histories in the requests, and for each row the index of its history among them.
    logged_histories: tuple[Sequences, Ints] | None = None
    offered: Floats | None = None  # the number of available items, or NaN where the request narrowed the choice

    def __len__(self) -> int:
        return len(self.item)

    @property
    def item_count(self) -> int:
        return len(self.item_ids)

    @property
    def source_row(self) -> Ints:
        """Each row's index in the input data set, which differs from its index here if rows were dropped."""
        return np.arange(len(self), dtype=np.int32) if self.kept_rows is None else self.kept_rows

    def source_of(self, rows: Ints) -> Ints:
        """Return the indices that these `rows` had in the input data set, before any rows were dropped."""
        return rows if self.kept_rows is None else self.kept_rows[rows]

    @property
    def position_count(self) -> int:
        return max(len(self.position_labels), 1)

    @property
    def is_decision_log(self) -> bool:
        return self.decision_ids is not None

    @cached_property
    def impressions(self) -> int:
        return int(self.count.sum())

    @property
    def is_summed(self) -> bool:
        """Whether the log is aggregated or weighted, so that some rows stand for several impressions."""
        return self.impressions > len(self)

    @cached_property
    def effective_count(self) -> Floats | None:
        """Each row's effective number of impressions in tests of the items' shares, or None for one each.

        If the rows have unequal sampling weights, those are scaled to add up to Kish's (1965) effective sample size.
        """
        if not self.sampling.is_uneven:
            return self.count if self.is_summed else None
        return self.count * (self.impressions / np.square(self.count, dtype=float).sum())

    @cached_property
    def reward_events(self) -> float:
        """The number of clicks that were observed, or for amounts the number of impressions that earned anything."""
        if self.sampling.is_uneven:
            return float(np.count_nonzero(self.reward))
        return float(self.total(self.reward > 0 if self.units.name else self.reward))

    @cached_property
    def learnable_reward(self) -> Floats:
        """Each row's reward as a bandit would learn it, which means that outlying amounts are capped."""
        return bound_amounts(self.reward, self.item, 1.0) if self.units.name else self.reward

    @cached_property
    def shown(self) -> Floats:
        """The number of impressions of each item."""
        return np.bincount(self.item, self.count if self.is_summed else None, self.item_count).astype(float)

    @property
    def ones(self) -> Floats:
        """An array with a 1 for each row. It is a broadcast view, so it takes no memory."""
        return np.broadcast_to(np.float32(1), len(self))

    def total(self, values: Floats) -> float:
        """Return the sum of `values`, one for each row, each multiplied by its row's number of impressions (`count`).

        For example, an aggregated row of 100 impressions with the value 0.03 adds 3.
        """
        return float((values * self.count if self.is_summed else values).sum(dtype=float))

    def total_by(self, group: Ints, values: Floats, groups: int = 0) -> Floats:
        """Return for each group the sum of its rows' `values`, each multiplied by the row's number of impressions.

        `group` holds each row's group number. The result has at least `groups` entries.
        """
        totals = np.zeros(max(groups, int(group.max(initial=-1)) + 1))
        # NumPy copies both arrays in 64 bits, so a long log is summed in parts.
        for part in chunks(len(group)) if len(totals) < len(group) / 20 else [slice(None)]:
            weights = values[part] * self.count[part] if self.is_summed else values[part]
            totals += np.bincount(group[part], weights, len(totals))
        return totals

    def total_by_item(self, values: Floats) -> Floats:
        """Return each item's sum of its rows' `values`, each times the row's number of impressions, shape (items,)."""
        return self.total_by(self.item, values, self.item_count)

    @cached_property
    def clock(self) -> Clock | None:
        """The log's time scale, or None if it has no times or only one."""
        if self.time is None or self.time.min() == self.time.max():
            return None
        return Clock.of(self.time, self.count if self.is_summed else None)

    @cached_property
    def time_bin(self) -> Ints:
        """Which of `BINS` time bins of about equal traffic each row falls in; all 0 without a clock."""
        if self.clock is None:
            return np.zeros(len(self), np.int8)
        return np.minimum(self.clock.bins, BINS - 1).astype(np.int8)[self.clock.tick]

    @cached_property
    def unit(self) -> Ints | None:
        """The independent unit of each row: its user, or else its page. It is None if every row is its own unit.

        Under unequal sampling weights it is never None, because a row is one unit however many impressions it stands
        for.
        """
        rows = np.arange(len(self)) if self.sampling.is_uneven else None
        if self.user is None:
            return self.page if rows is None else rows
        # The user numbers have no gaps, so they can number the units.
        if self.user.min() == 0 and np.bincount(self.user).all():
            return self.user if self.user.max() + 1 < len(self) else rows
        anonymous = np.arange(len(self)) if self.page is None else self.page
        unit = group_rows(np.where(self.user >= 0, self.user, self.user.max() + 1 + anonymous))
        return unit if unit.max() + 1 < len(self) else rows

    @cached_property
    def shuffled(self) -> Ints:
        """The rows in a random order that depends on what they hold, and not on their order in the file."""
        columns = [self.time, self.item, self.position, self.user, self.reward, self.propensity]
        keys = np.zeros(len(self), np.uint64)
        for values in [*columns, *(column.codes for column in self.context)]:
            if values is not None:
                keys = (keys ^ (keys >> np.uint64(29)) ^ values.astype(float).view(np.uint64)) * _HASH_MULTIPLIER
        return np.random.default_rng(0).permutation(np.argsort(keys).astype(np.int32))

    @cached_property
    def fold(self) -> Ints:
        """The cross-fitting fold of each row. All rows of one user or page are in one fold."""
        fold = np.empty(len(self), np.int8)
        if self.unit is None:
            fold[self.shuffled] = np.arange(len(self)) % FOLDS
        else:
            fold[self.shuffled] = pd.factorize(self.unit[self.shuffled])[0] % FOLDS
        return fold

    @cached_property
    def _context_kind(self) -> Ints:
        lists = [self.eligibility.candidates.list_of] if self.eligibility else []
        return group_rows(self.fold, *lists, *(column.codes for column in self.context))

    def distinct_pairs(self, rows: Ints, items: Ints, *further: Ints) -> tuple[Ints, Ints, Ints]:
        """Deduplicate (row, item) pairs that have the same context, fold and item.

        Return the distinct pairs' rows and items, and each given pair's index among them. A cross-fitted model of the
        context then has to be evaluated only once for each. `further` arrays, by row, count as more context columns.
        """
        pair = group_rows(self._context_kind[rows], items, *(codes[rows] for codes in further))
        first = first_rows(pair)
        return rows[first], items[first], pair

    @cached_property
    def chronological(self) -> Ints:
        """The rows in time order, or in the file's order without times. The rows of a page are in position order."""
        if self.time is None:
            return np.arange(len(self))
        if np.all(np.diff(self.time) > 0):
            return np.arange(len(self))
        visit = self.user if self.page is None else self.page
        return np.lexsort([codes for codes in (self.position, visit, self.time) if codes is not None]).astype(np.int32)

    @cached_property
    def has_returning_users(self) -> bool:
        """Whether any known user has more than one page, in a log that lists single impressions."""
        if self.user is None or self.is_summed:
            return False
        is_known = self.user >= 0
        pages = is_known.sum() if self.page is None else np.count_nonzero(np.bincount(self.page[is_known]))
        return bool(pages > np.count_nonzero(np.bincount(self.user[is_known])))

    @cached_property
    def earlier_exposures(self) -> Ints:
        """How often the row's user had been shown its item before; all 0 if users do not return."""
        exposures = np.zeros(len(self), np.int32)
        if self.user is not None and self.has_returning_users:
            rows = self.chronological
            is_known = self.user[rows] >= 0
            exposures[rows] = earlier_sums(self.user_item[rows], is_known.astype(np.int32)) * is_known
        return exposures

    @property
    def visit_kind(self) -> Ints:
        """Whether each row is from a `LATER_PAGE` or the `FIRST_PAGE` of its user, or from an `UNKNOWN_USER`.

        It is `LATER_PAGE` throughout if users do not return.
        """
        kind = np.full(len(self), LATER_PAGE, np.int8)
        if self.user is not None and self.has_returning_users:
            page = np.arange(len(self)) if self.page is None else self.page
            first_page = np.empty(self.user.max() + 2, page.dtype)  # The last entry is for the unknown user, -1.
            latest_first = self.chronological[::-1]
            first_page[self.user[latest_first]] = page[latest_first]
            kind[page == first_page[self.user]] = FIRST_PAGE
            kind[self.user < 0] = UNKNOWN_USER
        return kind

    @cached_property
    def user_item(self) -> Ints:
        """Each row's group number, which rows with the same user and item share. Unknown users count as one user.

        The log must have users.
        """
        assert self.user is not None
        return group_rows(self.user + 1, self.item)

    @property
    def follows_click(self) -> Flags:
        """Whether a higher position of the row's page was rewarded."""
        if self.page is None:
            return np.zeros(len(self), bool)
        first_click = np.full(self.page.max() + 1, self.position_count)
        rewarded = np.flatnonzero(self.reward)
        np.minimum.at(first_click, self.page[rewarded], self.position[rewarded])
        return self.position > first_click[self.page]

    def drop_histories(self) -> None:
        """Free the arrays that trace each user's earlier pages. They are worked out again if they are needed."""
        for name in ("chronological", "user_item", "earlier_exposures"):
            vars(self).pop(name, None)

    def rewarded_rows(self) -> Ints:
        """Return the rows that earned anything, in time order."""
        rows = np.flatnonzero(self.reward)
        return rows if self.time is None else rows[np.lexsort([self.item[rows], self.time[rows]])]

    def click_tokens(self, rows: Ints) -> list[str]:
        """Return the tokens by which a bandit would remember these rows' clicks; none if rows have no ID or time."""
        items = self.item_ids[self.item[rows]]
        if self.decision_ids is not None:
            return list(map(token_of, self.decision_ids.take(rows).to_pylist(), items))
        if self.time is None:
            return []
        return list(map(token_of, map("{:.3f}".format, self.time[rows]), items))

    def with_shown_items(self) -> Self:
        """Return this log with a catalogue of only the items that it showed, in the same order."""
        shown, item = renumber(self.item)
        stated = self.stated_availability
        return replace(
            self,
            item_ids=self.item_ids[shown],
            item=item,
            eligibility=self.eligibility and self.eligibility.of_items(shown),
            earlier_choices=None,
            logged_histories=None,
            stated_availability=None if stated is None else stated[:, shown],
        )

    def take(self, rows: Ints) -> Self:
        """Return a log of these rows alone, with the same catalogue."""
        arrays = {name: values.take(rows) for name in _ROW_FIELDS if (values := getattr(self, name)) is not None}
        if self.page is not None:
            arrays["page"] = group_rows(arrays["page"])
        return replace(
            self,
            **arrays,
            kept_rows=self.source_of(rows),
            context=tuple(replace(column, codes=column.codes[rows]) for column in self.context),
            eligibility=self.eligibility and self.eligibility.take(rows),
            logged_histories=self.logged_histories and (self.logged_histories[0], self.logged_histories[1][rows]),
            experiment=self.experiment and replace(self.experiment, variant=self.experiment.variant[rows]),
        )
