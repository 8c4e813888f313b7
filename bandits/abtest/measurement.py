"""What an A/B test measured, whether it can be trusted, and what to do about it. docs/model.md has the formulas."""

import math
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from tlbandit.arrays import Flags, Floats, divide, first_rows

from ..units import Units
from .allocation import next_shares, probabilities_of_best
from .assignment import Assignment, Crossovers, Split, Unit
from .rows import Experiment, ExperimentRows
from .sequential import Lifts, PairCounts, growth_to_detect, lifts_of, p_values_of_loss
from .tallies import Observations, Tallies

ALPHA = 0.05
# This is the minimum detectable effect for which a test's length is recommended, when the estimated lift is smaller.
SMALLEST_TESTED_LIFT = 0.05
_MOST_LOOKS = 60


class Ruling(StrEnum):
    """What to do after a look at a test, as `.attrs["decision"]` names it."""

    SHIP = "ship"
    ROLL_BACK = "roll-back"
    CONTINUE = "continue"
    INVALID = "invalid"


class Fault(Enum):
    """Why a test is invalid."""

    MISMATCH = auto()  # the variants' sizes do not fit the intended split
    CROSSOVERS = auto()  # users were in several variants
    EXPOSURE = auto()  # a difference in impressions per user accounts for most of a clear lift
    NO_OVERLAP = auto()  # no variant ran at the same time as the one that it is compared with


class Effort(NamedTuple):
    """The total sample size and duration that a test needs, at its present split, to detect a given lift."""

    lift: float
    units: float
    days: int | None


@dataclass(frozen=True)
class Measurement:
    """One interim analysis, or look, of an A/B test.

    Its arrays have an entry for each variant, and each result is computed when it is first used.
    """

    test: Experiment
    units: Units
    assignment: Assignment
    rows: Observations
    tallies: Tallies
    outside_impressions: int  # the number of the log's impressions that have no variant
    days: float | None  # the test's duration, or None unless its log has dates that span at least a day
    last_time: float | None

    @classmethod
    def of(cls, data: ExperimentRows) -> Self:
        """Measure the test that has these impressions."""
        test = data.test
        assignment = Assignment.of(data)
        are_means = data.count is not None and not data.units.name
        rows = Observations(test.variant, data.reward, data.count, assignment.unit, are_means)
        tallies = Tallies.of(rows, assignment.stratum, len(test.labels), data.page_count)
        last_time = None if data.time is None else float(data.time.max())
        return cls(test, data.units, assignment, rows, tallies, data.outside_impressions, data.days, last_time)

    @property
    def split(self) -> Split:
        return self.assignment.split

    @property
    def crossovers(self) -> Crossovers | None:
        return self.assignment.crossovers

    @cached_property
    def impressions(self) -> Floats:
        return self.tallies.impressions.sum(axis=0)

    @cached_property
    def rewards(self) -> Floats:
        return self.tallies.rewards.sum(axis=0) * self.units.scale

    @cached_property
    def p_best(self) -> Floats:
        return probabilities_of_best(self.tallies)

    @property
    def leader(self) -> int:
        """The variant that is most likely the best."""
        return int(self.p_best.argmax())

    @property
    def reference(self) -> int:
        """The variant that lifts are measured against: the control, or without one the leader."""
        return self.leader if self.test.control is None else self.test.control

    @property
    def is_challenger(self) -> Flags:
        """A flag for every variant but the reference."""
        return np.arange(len(self.impressions)) != self.reference

    @property
    def alpha(self) -> float:
        """The error rate of one comparison, by Bonferroni's correction. Without a control, any pair may be compared."""
        return _alpha_of_each(len(self.impressions), all_pairs=self.test.control is None)

    @cached_property
    def lifts(self) -> Lifts:
        """Each variant's lift over the reference, whose own is exactly 0."""
        return Lifts(*np.where(self.is_challenger, lifts_of(self.tallies.against(self.reference), self.alpha), 0.0))

    @cached_property
    def p_values(self) -> Floats:
        """Each variant's p-value for the null hypothesis that it is at least as good as the leader."""
        return p_values_of_loss(self.tallies.against(self.leader))

    @property
    def is_beaten(self) -> Flags:
        """A flag for each variant that is clearly worse than the leader."""
        return self.p_values < _alpha_of_each(len(self.impressions), all_pairs=True)

    @cached_property
    def challenger(self) -> int:
        """The variant other than the reference that is most likely the best, preferring any that clearly beat it."""
        is_eligible = self.lifts.low > 0 if np.any(self.lifts.low > 0) else self.is_challenger
        ranking = np.lexsort([self.lifts.low, self.p_best, is_eligible])
        return int(ranking[-1])

    @cached_property
    def impressions_lifts(self) -> Lifts | None:
        """Each variant's lift in impressions per user, among users who were first seen at similar times.

        It is None without user IDs, if a ramp moved some users, or if the variants had no fixed shares.
        """
        rows = self.rows
        if rows.unit is None or self.split.unit is not Unit.USER or self.split.intended is None:
            return None
        if self.crossovers and self.crossovers.show_a_ramp:
            return None
        first_row = first_rows(rows.unit)
        variant = rows.variant[first_row]
        users = Observations(variant, np.bincount(rows.unit, rows.size).astype(float), None, None)
        tallies = Tallies.of(users, self.assignment.cohort[first_row], len(self.impressions), len(variant))
        return lifts_of(tallies.against(self.reference), self.alpha)

    @cached_property
    def is_explained_by_exposure(self) -> Flags:
        """A flag for each clear lift of which over half is due to a clear difference in impressions per user.

        If a variant loses rows without rewards, its rate rises although its users earn no more.
        """
        exposure = self.impressions_lifts
        if exposure is None:
            return np.zeros(len(self.impressions), bool)
        # The lift in reward per user is (1 + lift) (1 + exposure) - 1. "Over half" is measured on the log scale.
        balance = (1 + self.lifts.value) * (1 + exposure.value) ** 2
        is_false_gain = (self.lifts.low > 0) & (exposure.high < 0) & (balance < 1)
        is_false_loss = (self.lifts.high < 0) & (exposure.low > 0) & (balance > 1)
        return is_false_gain | is_false_loss

    @cached_property
    def faults(self) -> list[Fault]:
        has_crossovers = self.crossovers is not None and self.crossovers.are_too_many
        is_found = {
            Fault.MISMATCH: self.split.is_mismatch,
            Fault.CROSSOVERS: has_crossovers and not self.test.is_among_items,
            Fault.EXPOSURE: self.is_explained_by_exposure.any(),
            Fault.NO_OVERLAP: not self.tallies.shared_impressions(self.reference)[self.is_challenger].any(),
        }
        return [fault for fault in Fault if is_found[fault]]

    @cached_property
    def ruling(self) -> Ruling:
        if self.faults:
            return Ruling.INVALID
        if np.all(self.lifts.high[self.is_challenger] < 0):
            return Ruling.SHIP if self.test.control is None else Ruling.ROLL_BACK
        if self.test.control is not None and np.any(self.lifts.low > 0):
            return Ruling.SHIP
        return Ruling.CONTINUE

    @property
    def winner(self) -> int | None:
        """The variant to serve from now on, which after a roll-back is the control, or None without a decision."""
        if self.ruling in (Ruling.CONTINUE, Ruling.INVALID):
            return None
        return self.challenger if np.any(self.lifts.low > 0) and self.test.control is not None else self.reference

    @cached_property
    def next_share(self) -> Floats:
        """The split for the next period. An invalid test keeps to the intended one, or else to equal shares."""
        if self.ruling is not Ruling.INVALID:
            return next_shares(self.p_best, self.p_values, self.is_beaten)
        count = len(self.impressions)
        return np.full(count, 1 / count) if self.split.intended is None else self.split.intended

    @cached_property
    def effort(self) -> Effort | None:
        """The sample needed to tell the challenger from the reference, or None if the test is over or lacks rewards."""
        counts = self.tallies.against(self.reference)
        pair = [float(values[self.challenger]) for values in counts]
        rewards, exposure, reference_rewards, reference_exposure = pair
        if self.ruling is not Ruling.CONTINUE or not (rewards and reference_rewards):
            return None
        rates = sorted([rewards / exposure, reference_rewards / reference_exposure])
        lift = max(rates[1] / rates[0] - 1, SMALLEST_TESTED_LIFT)
        growth = growth_to_detect(exposure * rates[0], reference_exposure * rates[0], lift, self.alpha)
        return Effort(lift, growth * self.split.sizes.sum(), math.ceil(growth * self.days) if self.days else None)

    def lifts_over_time(self) -> tuple[Floats, Lifts]:
        """Return the times of some earlier looks and of this one, and the lifts at each, shape (looks, variants).

        The earlier intervals use the dispersions of the whole test. Without times, there is only this look.
        """
        periods = self.assignment.periods
        period_of_stratum = periods.of_row[first_rows(self.assignment.stratum)]
        looks = np.unique(np.linspace(0, len(periods.starts) - 1, _MOST_LOOKS).round().astype(int))
        ends = np.append(periods.starts[1:], self.last_time or 0.0)
        are_single_times = ends[-1] == periods.starts[-1]  # A daily report's date stands for its whole day.
        counts = [self.tallies.of_strata(period_of_stratum <= look).against(self.reference) for look in looks]
        stacked = PairCounts(*np.stack(counts, axis=1))
        return (periods.starts if are_single_times else ends)[looks], lifts_of(stacked, self.alpha)

    @property
    def rates(self) -> Floats:
        """Each variant's mean reward for an impression, as it was observed."""
        return divide(self.rewards, self.impressions)


def _alpha_of_each(variant_count: int, all_pairs: bool) -> float:
    """Return `ALPHA` divided among all pairs of the variants, or else among the comparisons with one of them."""
    return ALPHA / (math.comb(variant_count, 2) if all_pairs else variant_count - 1)
