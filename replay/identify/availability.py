"""Infers each item's availability window, and tests whether the logging policy's item preferences changed over time.

The two questions are answered together, because an item that an adaptive logging policy has stopped showing looks much
like one that has expired.

Time has two units here. A *tick* is a step of the log's `Clock`. A *share of the log* is the fraction of all
impressions made so far, from 0 at the log's start to 1 at its end.
"""

from dataclasses import dataclass, replace

import numpy as np

from tlbandit.contingency import crossed, most_shown, p_of_fit
from tlbandit.errors import InputError, counted

from ..logged.clock import Clock

# Thresholds of the tests.

# Every test has this significance level. Tests of single items divide it by the number of items (Bonferroni).
_SIGNIFICANCE = 0.001
# With this many ticks or more, an item's impressions in one tick may be one visitor's, so they are not independent.
_MIN_TICKS_FOR_FINE_CLOCK = 1_000
# The items' relative propensities are fitted in this many rounds when the catalogue changes over time.
_FITTING_ROUNDS = 30

# Thresholds under either kind of logging policy.

# Turnover is widespread only if at least this many items show it.
_MIN_TURNOVER_ITEMS = 3

# Thresholds under a stationary logging policy.

# Turnover is widespread if the items that clearly arrived or left number this share of the testable items.
_STEADY_TURNOVER_SHARE = 0.2
# An item counts as testable from this many impressions on.
_MIN_IMPRESSIONS_TO_TEST = 5
# Under widespread turnover, this looser significance level is enough to say that an item arrived late or left early.
_TURNOVER_SIGNIFICANCE = 0.02
# Under widespread turnover, an item with fewer impressions than this gets a window of the typical length.
_MIN_IMPRESSIONS_FOR_WINDOW = 3

# Thresholds under an adaptive logging policy.

# An item is established, meaning that its CTR is known well enough to compare, from this many clicks on.
_MIN_CLICKS_ESTABLISHED = 10
# An item has stopped being shown only if its last impression comes before this share of the log.
_LATEST_STOP = 0.97
# A comparison with the remaining items proves an expiry only if the item stopped before this share of the log.
_LATEST_PROVEN_EXPIRY = 0.9
# In that comparison, the item's CTR must be higher by this many standard errors.
_EXPIRY_STANDARD_ERRORS = 2
# The remaining items' impressions must also exceed this share of the number made after the item stopped.
_MIN_SUCCESSOR_TRAFFIC = 0.5
# Turnover is widespread if this share of the established items provably expired.
_ADAPTIVE_TURNOVER_SHARE = 0.1
# Turnover is also widespread if several items stopped and none was shown across this share of the log.
_LONG_LIVED_SPAN = 0.5
# Without widespread turnover, an item arrived late only if its first impression, as a share of the log, comes after
# FACTOR * (the QUANTILE of all items' first impressions) + MARGIN. The policy may take a while to try every item.
_LATE_ARRIVAL_FACTOR = 10
_LATE_ARRIVAL_QUANTILE = 0.75
_LATE_ARRIVAL_MARGIN = 0.01
# Under widespread turnover, an item arrived late if first shown after this share of the expired items' median span.
_LATE_ARRIVAL_SHARE_OF_SPAN = 0.1
# This many window lengths, from 0 to the whole log, are tried in order to match a logged number of eligible items.
_WINDOW_LENGTHS_TRIED = 501
# Items that were never shown stay available to the end, unless more than this share of the catalogue may have left.
_MAX_DEPARTED_SHARE_TO_KEEP_UNSHOWN = 0.2

# Thresholds for the dates in an item file.

# If more than this share of the rows lie outside their item's dates, the two files must write times differently.
_MAX_SHARE_OUTSIDE_DATES = 0.2

# Thresholds for recognising an experiment that ended by dropping its losers.

# At least this share of the items that were shown must have left.
_ENDED_TEST_MIN_DROPPED_SHARE = 0.5
# Less than this share of them may have arrived late.
_ENDED_TEST_MAX_ARRIVED_SHARE = 0.1
# If no more than this many items remain, they count as the winners whatever their CTR.
_ENDED_TEST_MAX_WINNERS = 2

_SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class Availability:
    """Holds each item's availability window: item i is available at tick t if `start[i] <= t < end[i]`.

    Attributes:
        start: The first tick at which each item is available, shape (items,).
        end: The tick from which each item is no longer available, shape (items,).
        ticks: The number of ticks in the log.
        is_stated: Whether the item file gave dates, so that the windows do not rest on the log alone.
        is_over: Whether the item file ends each item before the log's last moment, shape (items,), or None. It marks
            the items that ended within the last tick, which `end` is too coarse to show.
    """

    start: np.ndarray
    end: np.ndarray
    ticks: int
    is_stated: bool = False
    is_over: np.ndarray | None = None

    @property
    def changes(self) -> np.ndarray:
        """Return the sorted ticks at which the set of available items changes, starting with tick 0."""
        ever_available = self.start < self.end
        edges = np.concatenate([[0], self.start[ever_available], self.end[ever_available]])
        return np.setdiff1d(edges, [self.ticks])

    def at(self, tick: int) -> np.ndarray:
        """Return a mask of the items that are available at `tick`, shape (items,)."""
        return (self.start <= tick) & (tick < self.end)

    @property
    def at_the_end(self) -> np.ndarray:
        """Return a mask of the items that are still available when the log ends, shape (items,)."""
        available = self.at(self.ticks - 1)
        return available if self.is_over is None else available & ~self.is_over

    def total(self, values: np.ndarray) -> np.ndarray:
        """Return the sum of the per-item `values` over the items available at each tick, shape (ticks,)."""
        arriving = np.bincount(self.start, values, self.ticks + 1)
        leaving = np.bincount(self.end, values, self.ticks + 1)
        return (arriving - leaving).cumsum()[:-1]

    def uniform_shares(self, weights: np.ndarray, among: np.ndarray) -> np.ndarray:
        """Return the total weight that each item gets if every tick's weight is split evenly, shape (items,).

        `weights` has shape (ticks,). Each is split between the items that are available at that tick and in the mask
        `among`. Items outside the mask get 0.
        """
        per_item = weights / np.maximum(self.total(among), 1)
        cumulative = _sums_before(per_item)
        return (cumulative[self.end] - cumulative[self.start]) * among

    @property
    def is_fixed(self) -> bool:
        """Return whether every item is available from the log's start to its end."""
        return not self.start.any() and bool(np.all(self.end == self.ticks))


class Appearances:
    """Summarises when and how often a log showed each item, as evidence about the item's availability window.

    `item`, `click` and `count` have shape (rows,), and `count` is the number of impressions that a row stands for, or
    None for one each. `items` is the size of the catalogue. Every array attribute has shape (items,).

    Attributes:
        first: The tick of the item's first impression, or the number of ticks if it has none.
        last: The tick of its last impression, or -1 if it has none.
        begins: The share of the log at which its first tick begins.
        ends: The share of the log at which its last tick ends.
        shown: Its number of impressions.
        clicks: Its number of clicks.
        logged: Whether it was shown at all.
        rate_after: The CTR of all the impressions that came after its last tick.
        p_late: The p-value of so late a first impression if the item was always available, at a constant propensity:
            ((ends - begins) / ends) ** (n - 1), for n independent impressions.
        p_early: The p-value of so early a last impression: ((ends - begins) / (1 - begins)) ** (n - 1).
    """

    def __init__(self, clock: Clock, item: np.ndarray, click: np.ndarray, count: np.ndarray | None, items: int) -> None:
        self.clock = clock
        self.ticks = len(clock)

        first = np.full(items, self.ticks, np.int16)
        last = np.full(items, -1, np.int16)
        np.minimum.at(first, item, clock.tick)
        np.maximum.at(last, item, clock.tick)
        self.first = first.astype(int)
        self.last = last.astype(int)
        self.begins = clock.bounds[self.first]
        self.ends = clock.bounds[self.last + 1]

        row_clicks = click if count is None else click * count
        self.shown = np.bincount(item, count, items)
        self.clicks = np.bincount(item, row_clicks, items)
        self.logged = self.shown > 0

        impressions_to_come = _sums_from(np.bincount(clock.tick, count))
        clicks_to_come = _sums_from(np.bincount(clock.tick, row_clicks))
        self.rate_after = (clicks_to_come / np.maximum(impressions_to_come, 1))[self.last + 1]

        span = np.maximum(self.ends - self.begins, 0)
        further_impressions = np.maximum(self._independent_impressions() - 1, 0)
        self.p_late = (span / np.maximum(self.ends, 1e-9)) ** further_impressions
        self.p_early = (span / np.maximum(1 - self.begins, 1e-9)) ** further_impressions

    def _independent_impressions(self) -> np.ndarray:
        """Return how many of each item's impressions count as independent, shape (items,).

        On a fine clock the impressions in one tick may be one visitor's, so the count is capped at the ticks spanned.
        """
        if self.ticks < _MIN_TICKS_FOR_FINE_CLOCK:
            return self.shown
        ticks_spanned = np.maximum(self.last - self.first + 1, 0)
        return np.minimum(self.shown, ticks_spanned)

    def clearly(self, p: np.ndarray) -> np.ndarray:
        """Return a mask of the shown items whose p-value in `p` is significant after a Bonferroni correction."""
        return self.logged & (p < _SIGNIFICANCE / self.logged.sum())

    def windows(self, begins: np.ndarray, ends: np.ndarray) -> Availability:
        """Return availability windows in ticks, given each item's start and end as shares of the log.

        A window is widened where necessary to cover all of the item's impressions.
        """
        middles = (self.clock.bounds[:-1] + self.clock.bounds[1:]) / 2
        start = np.minimum(np.searchsorted(middles, begins), self.first)
        end = np.maximum(np.searchsorted(middles, ends), self.last + 1)
        return Availability(start, np.maximum(start, end), self.ticks)

    def throughout(self) -> Availability:
        """Return windows in which every item is available for the whole log."""
        return self.windows(np.zeros_like(self.begins), np.ones_like(self.ends))


def _sums_before(values: np.ndarray) -> np.ndarray:
    """Return `values[:i].sum()` for each i from 0 to `len(values)` inclusive."""
    return np.append(0, np.cumsum(values))


def _sums_from(values: np.ndarray) -> np.ndarray:
    """Return `values[i:].sum()` for each i from 0 to `len(values)` inclusive."""
    return np.append(values[::-1].cumsum()[::-1], 0)


def under_steady_policy(seen: Appearances) -> Availability:
    """Return each item's availability window, assuming that the logging policy is stationary.

    Under such a policy, a significantly long absence at either end of the log shows that the item was unavailable. Its
    window then reaches beyond its first or last impression by the mean gap between its impressions.
    """
    arrived_late = seen.clearly(seen.p_late)
    left_early = seen.clearly(seen.p_early)
    came_or_went = arrived_late | left_early
    mean_gap = (seen.ends - seen.begins) / np.maximum(seen.shown - 1, 1)

    testable_items = np.sum(seen.shown >= _MIN_IMPRESSIONS_TO_TEST)
    if came_or_went.sum() >= max(_STEADY_TURNOVER_SHARE * testable_items, _MIN_TURNOVER_ITEMS):
        return _steady_windows_with_turnover(seen, mean_gap, came_or_went)
    begins = np.where(arrived_late, seen.begins - mean_gap, 0)
    ends = np.where(left_early, seen.ends + mean_gap, 1)
    return seen.windows(begins, ends)


def _steady_windows_with_turnover(seen: Appearances, mean_gap: np.ndarray, came_or_went: np.ndarray) -> Availability:
    """Return availability windows under a stationary logging policy, given that many items clearly came or went.

    The items that were shown too seldom to prove it are then taken to come and go too: a looser significance level
    applies, the rarest items get a window of the median length, and items that were never shown are never available.
    """
    span = seen.ends - seen.begins
    typical_length = np.median((span + 2 * mean_gap)[came_or_went])
    is_rare = seen.shown < _MIN_IMPRESSIONS_FOR_WINDOW
    margin = np.where(is_rare, np.maximum(typical_length - span, 0) / 2, mean_gap)
    begins = np.where((seen.p_late < _TURNOVER_SIGNIFICANCE) | is_rare, seen.begins - margin, 0)
    ends = np.where((seen.p_early < _TURNOVER_SIGNIFICANCE) | is_rare, seen.ends + margin, 1)
    return seen.windows(np.where(seen.logged, begins, 1), np.where(seen.logged, ends, 0))


def under_adaptive_policy(seen: Appearances, eligible: np.ndarray | None) -> Availability:
    """Return each item's availability window, assuming that the logging policy learns from its clicks.

    Such a policy stops showing poor items by choice, so an absence alone proves nothing. It would not drop an item that
    does better than those it goes on showing, so such an item is taken to have expired.

    `eligible` is the number of eligible items at each decision, in order of time. Only a decision log records it; for
    other logs it is None.
    """
    is_established = seen.clicks >= _MIN_CLICKS_ESTABLISHED
    has_stopped = is_established & seen.clearly(seen.p_early) & (seen.ends < _LATEST_STOP)
    beats_later_traffic = has_stopped & (seen.clicks > seen.rate_after * seen.shown)
    if eligible is not None:
        return _windows_matching_eligible(seen, beats_later_traffic, eligible)

    expired = has_stopped & _beats_its_successors(seen, is_established)
    nothing_lasts = (seen.ends - seen.begins).max() < _LONG_LIVED_SPAN and has_stopped.sum() >= _MIN_TURNOVER_ITEMS
    many_expired = expired.sum() >= max(_MIN_TURNOVER_ITEMS, _ADAPTIVE_TURNOVER_SHARE * is_established.sum())
    if nothing_lasts or many_expired:
        # Where expiry is common, weaker evidence of it is enough.
        return _adaptive_windows_with_turnover(seen, beats_later_traffic if beats_later_traffic.any() else has_stopped)
    return _adaptive_windows_without_turnover(seen, expired)


def _beats_its_successors(seen: Appearances, is_established: np.ndarray) -> np.ndarray:
    """Return a mask of the items whose CTR is clearly above that of their successors, shape (items,).

        (clicks - z * sqrt(clicks)) / impressions  >  successors' clicks / successors' impressions

    An item's successors are the established items whose last impression is later than its own. Other items are left
    out, because the logging policy's exploration of them lowers its CTR. The item must also have stopped well before
    the log's end, and its successors must have much of the traffic; otherwise the policy may only be exploring.
    """
    latest_first = np.argsort(-seen.last, kind="stable")
    outlasted_by = np.searchsorted(-seen.last[latest_first], -seen.last)
    successor_clicks = _sums_before((seen.clicks * is_established)[latest_first])[outlasted_by]
    successor_impressions = _sums_before((seen.shown * is_established)[latest_first])[outlasted_by]

    clicks_lower_bound = seen.clicks - _EXPIRY_STANDARD_ERRORS * np.sqrt(seen.clicks)
    is_better = clicks_lower_bound * successor_impressions > successor_clicks * seen.shown
    impressions_after = (1 - seen.ends) * seen.shown.sum()
    successors_have_traffic = successor_impressions > _MIN_SUCCESSOR_TRAFFIC * impressions_after
    return is_better & (seen.ends < _LATEST_PROVEN_EXPIRY) & successors_have_traffic


def _adaptive_windows_without_turnover(seen: Appearances, expired: np.ndarray) -> Availability:
    """Return availability windows that span the log, except for items that `expired` or came far later than most."""
    most_tried_by = np.quantile(seen.begins[seen.logged], _LATE_ARRIVAL_QUANTILE)
    is_far_later = seen.begins > _LATE_ARRIVAL_FACTOR * most_tried_by + _LATE_ARRIVAL_MARGIN
    arrived_late = seen.clearly(seen.p_late) & is_far_later
    return seen.windows(np.where(arrived_late, seen.begins, 0), np.where(expired, seen.ends, 1))


def _adaptive_windows_with_turnover(seen: Appearances, expired: np.ndarray) -> Availability:
    """Return availability windows in which the other items last at least as long as the median `expired` item."""
    typical_span = np.median((seen.ends - seen.begins)[expired])
    arrived_late = seen.begins > _LATE_ARRIVAL_SHARE_OF_SPAN * typical_span
    begins = np.where(arrived_late, seen.begins, 0)
    typical_length = float(np.median((seen.ends - begins)[expired]))
    return seen.windows(begins, _window_ends(seen, begins, expired, typical_length))


def _windows_matching_eligible(seen: Appearances, expired: np.ndarray, eligible: np.ndarray) -> Availability:
    """Return availability windows that agree with the logged number of `eligible` items at each decision.

    The first `eligible[0]` items to be shown were available from the start. The typical length of a window is the one
    that gives the right mean number of available items.
    """
    initial_items = min(int(eligible[0]), len(seen.first))
    arrived_late = seen.first > np.sort(seen.first)[initial_items - 1]
    begins = np.where(arrived_late, seen.begins, 0)

    lengths = np.linspace(0, 1, _WINDOW_LENGTHS_TRIED)
    mean_available = [np.maximum(_window_ends(seen, begins, expired, length) - begins, 0).sum() for length in lengths]
    matching = min(np.searchsorted(mean_available, eligible.mean()), len(lengths) - 1)
    ends = _window_ends(seen, begins, expired, lengths[matching])

    # No more items can have left than the last count shows. The policy only stopped choosing the rest.
    max_departures = max(int(max(eligible.max(), seen.logged.sum()) - eligible[-1]), 0)
    departed = np.flatnonzero(seen.logged & (ends < 1))
    expired_then_earliest = np.lexsort([ends[departed], ~expired[departed]])
    ends[departed[expired_then_earliest][max_departures:]] = 1
    if max_departures > _MAX_DEPARTED_SHARE_TO_KEEP_UNSHOWN * len(ends):
        return seen.windows(begins, ends)
    return seen.windows(begins, np.where(seen.logged, ends, 1))


def _window_ends(seen: Appearances, begins: np.ndarray, expired: np.ndarray, length: float) -> np.ndarray:
    """Return where each item's window ends if windows typically have this `length`, all as shares of the log.

    An `expired` item ends at its last impression, and one that was never shown at 0. Any other ends `length` after it
    `begins`, but not before its last impression or after the log's end.
    """
    return np.where(expired | ~seen.logged, seen.ends, np.clip(begins + length, seen.ends, 1))


def as_stated(
    seen: Appearances, stated: np.ndarray, shown: Availability, time: np.ndarray, item: np.ndarray
) -> Availability:
    """Return availability windows from the item file's dates, widened where necessary to cover every impression.

    Args:
        seen: The log's impressions, summarised by item.
        stated: Each item's start and end time, shape (2, items), with NaN where the item file gives none.
        shown: The windows that were inferred from the log, which fill in for those NaNs.
        time: The time of each row of the log, in the units of `stated`.
        item: The item of each row of the log.

    Raises:
        InputError: If too many rows show an item outside its dates.
    """
    start, end = stated
    if _ends_are_last_days(end, time, item):
        end = end + _SECONDS_PER_DAY
    outside = np.sum((time < start[item]) | (time > end[item]))
    if outside > _MAX_SHARE_OUTSIDE_DATES * len(time):
        raise InputError(
            f"{outside:,} of the log's {counted(len(time), 'row')} show an item outside its start and end in the item "
            "file; write the times of both files in the same way"
        )
    clock = seen.clock
    begins = np.where(np.isnan(start), clock.bounds[shown.start], _share_of_log_before(clock, start))
    ends = np.where(np.isnan(end), clock.bounds[shown.end], _share_of_log_before(clock, end))
    windows = seen.windows(begins, ends)
    is_over = end < clock.last_time
    some_item_remains = np.any(windows.at_the_end & ~is_over)
    return replace(windows, is_stated=True, is_over=is_over if some_item_remains else None)


def _ends_are_last_days(end: np.ndarray, time: np.ndarray, item: np.ndarray) -> bool:
    """Return whether the items' end dates are inclusive: all are midnights, and an item is shown on its end date."""
    all_at_midnight = not np.any(end[np.isfinite(end)] % _SECONDS_PER_DAY)
    overdue = time - end[item]
    return all_at_midnight and bool(np.any((overdue >= 0) & (overdue < _SECONDS_PER_DAY)))


def _share_of_log_before(clock: Clock, times: np.ndarray) -> np.ndarray:
    """Return the share of the impressions in the ticks that begin before each of the `times`."""
    return np.where(times > clock.last_time, 1, clock.bounds[np.searchsorted(clock.times, times)])


def dropped_the_worst(seen: Appearances, windows: Availability) -> bool:
    """Return whether the windows look like an experiment that dropped its losers, and not like a shrinking catalogue.

    They do if most items left, hardly any arrived, and the remaining ones either did better or are very few.
    """
    left = seen.logged & (windows.end < windows.ticks)
    most_left = left.sum() >= _ENDED_TEST_MIN_DROPPED_SHARE * seen.logged.sum()
    few_arrived = np.mean(windows.start[seen.logged] > 0) < _ENDED_TEST_MAX_ARRIVED_SHARE
    clicks_at_later_rate = seen.shown[left] @ seen.rate_after[left]
    leavers_did_worse = seen.clicks[left].sum() < clicks_at_later_rate
    few_remain = np.sum(seen.logged & ~left) <= _ENDED_TEST_MAX_WINNERS
    return bool(most_left and few_arrived and (leavers_did_worse or few_remain))


def is_steady(
    clock: Clock, windows: Availability, tick: np.ndarray, item: np.ndarray, count: np.ndarray | None
) -> bool:
    """Return whether the rows are consistent with a stationary logging policy, given the availability windows.

    The null hypothesis is that each item i has a constant weight w_i, and that

        P(i is shown at tick t) = w_i / (sum of w_j over the items j available at t).

    The weights are fitted by iterative scaling, and the impressions by item and time bin get a chi-squared test.
    `tick`, `item` and `count` have shape (rows,). `count` is the impressions in each row, or None for one each.
    """
    tested_items, tested_index = most_shown(item, count)
    rows = tested_index >= 0
    row_counts = None if count is None else count[rows]
    observed = crossed(tested_index[rows], clock.bins[tick[rows]], row_counts)
    windows = Availability(windows.start[tested_items], windows.end[tested_items], windows.ticks)
    traffic = np.bincount(tick[rows], row_counts, windows.ticks)
    exposure_before = _fit_exposure(windows, traffic, observed.sum(axis=1))

    bin_edges = np.searchsorted(clock.bins, np.arange(observed.shape[1] + 1))
    edges_within_window = np.clip(bin_edges, windows.start[:, None], windows.end[:, None])
    expected = np.diff(exposure_before[edges_within_window], axis=1)
    return p_of_fit(observed, expected) > _SIGNIFICANCE


def _fit_exposure(windows: Availability, traffic: np.ndarray, impressions: np.ndarray) -> np.ndarray:
    """Return the expected impressions before each tick of an always available item of weight 1, shape (ticks + 1,).

    A stationary policy splits each tick's `traffic` between the available items in proportion to their weights. The
    weights are rescaled in turns so that each item's expected total matches its `impressions`, shape (items,).
    """
    weights = np.ones(len(impressions))
    for _ in range(1 if windows.is_fixed else _FITTING_ROUNDS):
        exposure_before = _sums_before(traffic / np.maximum(windows.total(weights), 1e-12))
        weights = impressions / (exposure_before[windows.end] - exposure_before[windows.start])
    return exposure_before
