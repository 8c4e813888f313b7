"""Works out an A/B test's randomisation units and time periods, and checks how they were assigned to variants."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

import numpy as np
from scipy.special import bdtr

from tlbandit.arrays import Floats, Ints, first_rows, group_rows, renumber
from tlbandit.contingency import crossed, p_of_independence

from .rows import ExperimentRows
from .sequential import split_p_value

SIGNIFICANCE = 0.001  # the level of the tests for a sample ratio mismatch, a change in the split, and a ramp
# This level applies to a change in the split if the variants are items, whose shares are often reallocated daily.
SIGNIFICANCE_AMONG_ITEMS = 0.1
# A test is invalid if a larger share of its users was in several variants, unless a ramp (a gradual rollout) moved
# them.
MOST_CROSSOVERS = 0.01
# Variants are compared within periods of about this many pages, which never span midnight.
PAGES_A_PERIOD = 500
_MOST_PERIODS = 1_000
_FEWEST_PAGES_PER_TIME = 10  # Each of a log's distinct times is a period, if they have this many pages on average.
_PHASES = 20  # To detect a change in the split, consecutive periods are grouped into at most this many phases.
_SECONDS_PER_DAY = 86_400
_MOST_SAMPLED_TIMES = 200_000


class Unit(StrEnum):
    """The unit of randomisation, which is what was assigned to a variant."""

    USER = "user"
    PAGE = "page"
    IMPRESSION = "impression"


@dataclass(frozen=True)
class Periods:
    """The stretches of a test's time within which its variants are compared."""

    of_row: Ints
    starts: Floats  # by period: its first time, or 0 in a log without times

    @classmethod
    def of(cls, data: ExperimentRows) -> Self:
        """Divide a test's rows by their times."""
        time = data.time
        page_count = data.page_count
        if time is None:
            return cls(np.zeros(len(data), np.int32), np.zeros(1))
        sample = np.sort(np.append(time[:: len(data) // _MOST_SAMPLED_TIMES + 1], time.min()))
        starts = np.unique(sample)
        if len(starts) > min(_MOST_PERIODS, page_count / _FEWEST_PAGES_PER_TIME):
            period_count = int(np.clip(page_count // PAGES_A_PERIOD, 1, _MOST_PERIODS))
            starts = np.unique(sample[np.arange(period_count) * len(sample) // period_count])
            if data.has_dates:
                midnights = np.unique(sample // _SECONDS_PER_DAY) * _SECONDS_PER_DAY
                starts = np.union1d(starts, midnights[1:])
        occurring, of_row = renumber(np.searchsorted(starts, time, "right") - 1)
        return cls(of_row, starts[occurring])

    @property
    def phase_of_row(self) -> Ints:
        """Each row's phase, numbered from 0 without gaps. A phase is one of at most `_PHASES` runs of periods."""
        return self.of_row * min(_PHASES, len(self.starts)) // len(self.starts)


@dataclass(frozen=True)
class Crossovers:
    """How many of a test's users were in more than one variant."""

    users: int  # the number of users with a known ID
    several: int  # the number of them who were in more than one variant
    unexplained: int  # the number of `several` whose moves no ramp explains

    @classmethod
    def of(cls, user: Ints, variant: Ints, time: Floats | None) -> Self:
        """Count the users seen in several variants. Each array has one entry a row, and an unknown `user` is -1.

        A ramp moves users one way between two variants. So a move is explained if clearly more moves went that way than
        the other, by a sign test.
        """
        user = user + 1
        pair = group_rows(user, variant)
        variants_of_user = np.bincount(user[first_rows(pair)])
        variants_of_user[0] = 0
        users = int(np.count_nonzero(variants_of_user))
        several = int(np.count_nonzero(variants_of_user > 1))
        if not several or time is None:
            return cls(users, several, several)
        rows = np.flatnonzero(variants_of_user[user] > 1)
        rows = rows[np.lexsort([time[rows], user[rows]])]
        is_move = (np.diff(user[rows]) == 0) & (np.diff(variant[rows]) != 0)
        before = variant[rows[:-1][is_move]]
        after = variant[rows[1:][is_move]]
        variant_count = int(variant.max()) + 1
        moves = crossed(before, after, items=variant_count, levels=variant_count)
        is_one_way = bdtr(moves.T, (moves + moves.T).astype(int), 0.5) < SIGNIFICANCE
        is_unexplained = ~is_one_way[before, after]
        return cls(users, several, len(np.unique(user[rows[1:][is_move]][is_unexplained])))

    @property
    def show_a_ramp(self) -> bool:
        return self.unexplained < self.several

    @property
    def are_too_many(self) -> bool:
        return self.unexplained > MOST_CROSSOVERS * self.users


@dataclass(frozen=True)
class Split:
    """How a test's traffic was divided among its variants."""

    unit: Unit
    sizes: Floats  # by variant: its number of units
    intended: Floats | None  # by variant: its share, or None if the user said that there were no fixed shares
    changes: bool  # whether the split changed over time, as in a ramp or under a bandit

    @property
    def is_checked(self) -> bool:
        """Whether the sizes can be tested against fixed intended shares."""
        return self.intended is not None and not self.changes

    @property
    def is_mismatch(self) -> bool:
        """Whether there is a sample ratio mismatch: a steady split that is not the intended one."""
        return self.intended is not None and self.is_checked and split_p_value(self.sizes, self.intended) < SIGNIFICANCE


@dataclass(frozen=True)
class Assignment:
    """The units and the periods of a test's rows, with the checks on how they were assigned."""

    unit: Ints | None  # by row: its user or page within its variant, or None if each impression is independent
    periods: Periods
    cohort: Ints  # by row: the phase in which its user was first seen if the split changed, and otherwise 0
    stratum: Ints  # by row
    split: Split
    crossovers: Crossovers | None  # None without user IDs

    @classmethod
    def of(cls, data: ExperimentRows) -> Self:
        """Work out the units and strata of a test's rows, and check how they were assigned."""
        test = data.test
        periods = Periods.of(data)
        has_users = data.user is not None and data.user.max() >= 0
        user_or_page = _user_numbers(data) if has_users else data.page
        if user_or_page is None and data.sample_count is not None:
            user_or_page = np.arange(len(data))
        unit = None if user_or_page is None else group_rows(user_or_page, test.variant)

        # If the variants are items, a user often sees several. The unit of randomisation is then the impression.
        is_sticky = (
            user_or_page is not None and unit is not None and unit.max() <= (1 + MOST_CROSSOVERS) * user_or_page.max()
        )
        if unit is None or data.sample_count is not None or (test.is_among_items and not is_sticky):
            split = _split_of_impressions(data, periods)
        else:
            split = _split_of_units(data, periods, unit, Unit.USER if has_users else Unit.PAGE)

        crossovers = Crossovers.of(data.user, test.variant, data.time) if has_users and data.user is not None else None
        if crossovers and crossovers.show_a_ramp and not crossovers.are_too_many:
            split = replace(split, changes=True)

        keys = [periods.of_row]
        if test.is_among_items and data.position is not None:
            keys.append(data.position)
        cohort = np.zeros(len(data), np.int8)
        if split.changes and split.unit is Unit.USER and user_or_page is not None:
            # Under a ramp the variants differ in how long their users have been in the test, so stratify by entry time.
            cohort = _entry_phases(user_or_page, periods)
        return cls(unit, periods, cohort, group_rows(*keys, cohort), split, crossovers)


def _user_numbers(data: ExperimentRows) -> Ints:
    """Return a number from 0 for each row's user, with each page of an unknown user counted as a user of its own."""
    assert data.user is not None
    if data.user.min() >= 0:
        return renumber(data.user)[1]
    page = np.arange(len(data)) if data.page is None else data.page
    return group_rows(np.where(data.user >= 0, data.user, data.user.max() + 1 + page))


def _significance_of_change(data: ExperimentRows) -> float:
    return SIGNIFICANCE_AMONG_ITEMS if data.test.is_among_items else SIGNIFICANCE


def _split_of_impressions(data: ExperimentRows, periods: Periods) -> Split:
    variant = data.test.variant
    count = data.count if data.sample_count is None else data.sample_count
    sizes = np.bincount(variant, count, len(data.test.labels)).astype(float)
    changes = p_of_independence(variant, periods.phase_of_row, count) < _significance_of_change(data)
    return Split(Unit.IMPRESSION, sizes, data.test.shares, changes)


def _split_of_units(data: ExperimentRows, periods: Periods, unit: Ints, kind: Unit) -> Split:
    """Return the split of the users or pages. It counts as changing if the active units' split varies by phase."""
    variant = data.test.variant
    sizes = np.bincount(variant[first_rows(unit)], minlength=len(data.test.labels)).astype(float)
    phase = periods.phase_of_row
    active = first_rows(group_rows(unit, phase))
    changes = p_of_independence(variant[active], phase[active]) < _significance_of_change(data)
    return Split(kind, sizes, data.test.shares, changes)


def _entry_phases(user: Ints, periods: Periods) -> Ints:
    """Return for each row the phase in which its user was first seen."""
    first_phase = np.full(user.max() + 1, _PHASES, np.int32)
    np.minimum.at(first_phase, user, periods.phase_of_row.astype(np.int32))
    return first_phase[user]
