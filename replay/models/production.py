"""What the system that made the log earns: the baseline of every lift."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

import numpy as np
from scipy import sparse

from tlbandit.arrays import Flags, Floats, Ints, divide, first_rows, group_rows

from ..arrays import normal_quantiles
from ..logged.clock import BINS
from ..logged.data import LoggedData
from .analysis import LogAnalysis
from .factors import MOST_EXPOSURES
from .reward_model import RewardModel

# If the logging policy or the rates changed, this last share of the log is the baseline.
RECENT_SHARE = 0.25
_MOST_REPLACEMENTS = (
    200_000  # This many pairs of a row and an item are looked at, for at least the next number of rows.
)
_FEWEST_REPLACED = 100


class Part(Enum):
    """Which rows of a log stand for what runs today."""

    WHOLE = auto()
    RECENT = auto()
    CONTROL = auto()


@dataclass(frozen=True)
class Production:
    """The mean reward of the system that made a log, which is the baseline of a lift."""

    part: Part
    values: Floats  # by posterior draw: the mean reward of its impressions over the forecast's rounds
    taste_variance: float | None  # as `_taste_variance` gives it

    @classmethod
    def of(cls, log: LogAnalysis, rounds: int, is_forecast: bool) -> Self:
        """Evaluate production for the `rounds` after the log if `is_forecast`, and else over the log's own time."""
        recent = _recent_rows(log, is_forecast)
        part, rows = _rows_of_today(log.data, recent)
        model = log.model
        # A model of weighted rows is of the average user, and not of those whom production picked each item for.
        values = model.logged_values(rows) if log.policy.weights is None else _measured_values(model, rows, part)
        if recent is not None and log.data.clock:
            values = values * _latest_picks_ratio(model, rows)
        replayed_share = min(rounds, len(model.visits)) / log.traffic.pages
        if log.policy.hides_consumed:
            period_share = 1.0 if recent is None else float(recent.mean())
            values = values * _consumption_to_come(model, rows, replayed_share / period_share)
        if model.counts.factors.has_fatigue:
            fatigue = _fatigue_to_come(model, rows, replayed_share)
            values = values * fatigue * _relief_from_competition(model, values, fatigue)
        return cls(part, values * log.data.units.scale, _taste_variance(model))

    @property
    def mean(self) -> float:
        return float(self.values.mean())

    def values_for_a_lift(self, log: LogAnalysis, rounds: int, uses_context: bool) -> Floats:
        """Return `values` with the chance that the visitors of these `rounds` happen to suit either side's picks.

        With V the relative variance between visitors of one item's rate, that has the variance 2 V / impressions. If no
        user was shown an item twice, V is what the context explains, provided that either side `uses_context`.
        """
        model = log.model
        variance = self.taste_variance
        if variance is None and uses_context and model.context:
            variance = float(model.context.predict(model.visits, model.data.item[model.visits]).var())
        error = np.sqrt(2 * (variance or 0.0) / (rounds * log.traffic.slate))
        return self.values * _error_factors(error, model.draw_count, seed=1)


def _rows_of_today(data: LoggedData, recent: Flags | None) -> tuple[Part, Flags]:
    """Return which part of the log stands for what runs today, and a flag for each of its rows."""
    if data.experiment and (is_control := data.experiment.is_control).any():
        if recent is not None and np.any(is_control & recent):
            is_control &= recent
        return Part.CONTROL, is_control
    return (Part.WHOLE, np.ones(len(data), bool)) if recent is None else (Part.RECENT, recent)


def _recent_rows(log: LogAnalysis, is_forecast: bool) -> Flags | None:
    """Flag the log's last part if production or the rates changed before it, and else return None."""
    data, timeline = log.data, log.policy.timeline
    if data.clock is None:
        if not timeline.is_adaptive:
            return None
        # The file may have its newest rows first, but a policy that learns is better at its later end.
        share = np.arange(len(data)) / len(data)
        ends = share >= 1 - RECENT_SHARE, share < RECENT_SHARE
        return max(ends, key=lambda rows: data.reward[rows].mean())
    if np.mean(timeline.windows[0, log.policy.servable] > 0) > 0.5:
        return None  # the catalogue keeps being renewed, so the last part's items are no more typical than any others
    stable_since = log.model.counts.periods.stable_since if is_forecast else 0
    if not (timeline.is_adaptive or stable_since):
        return None
    first_bin = max(int((1 - RECENT_SHARE) * BINS), stable_since)
    return data.time_bin >= min(first_bin, data.time_bin.max())


def _latest_picks_ratio(model: RewardModel, rows: Flags) -> Floats:
    """Return for each draw the mean rate of production's latest picks, over that of its picks in all the `rows`.

    The log cannot say whether a system that changes will go on as in its last hours, like one that learns, or as over
    all these rows, like one that rotates its items. So each draw takes the rows from another of their time bins on.
    """
    data, counts = model.data, model.counts
    impressions = data.total_by(counts.cell_of_row, rows)
    included = np.flatnonzero(impressions)
    cells = counts.cells.take(included)
    exposure = data.total_by(counts.cell_of_row, rows * counts.row_exposure / model.maturity)[included]
    period = counts.periods.of(cells.time_bin)
    first_bins = np.unique(cells.time_bin)
    ratios = np.empty(model.draw_count)
    for number in range(model.draw_count):
        draw = model.sample(number)
        position = draw.factors.position[cells.position]
        rewards = exposure * position * draw.rates[period, cells.item] * draw.exposure_ratio[cells.item]
        worth = impressions[included] * position
        is_latest = cells.time_bin >= first_bins[number % len(first_bins)]
        latest_rate = rewards[is_latest].sum() / worth[is_latest].sum()
        ratios[number] = divide(latest_rate, rewards.sum() / worth.sum(), 1.0)
    return ratios


def mean_and_variance(data: LoggedData, weight: Floats) -> tuple[float, float]:
    """Return the weighted mean reward of an impression, and its variance with users or pages as the units."""
    total_weight = data.total(weight)
    mean = data.total(weight * data.reward) / total_weight
    # A page has each position once, so differences between positions are no part of the noise.
    position_means = divide(data.total_by(data.position, weight * data.reward), data.total_by(data.position, weight))
    residual = weight * (data.reward - position_means.astype(np.float32)[data.position])
    if data.unit is None:
        return mean, data.total(residual**2) / total_weight**2
    return mean, float(np.square(data.total_by(data.unit, residual)).sum()) / total_weight**2


def _measured_values(model: RewardModel, rows: Flags, part: Part) -> Floats:
    """Return the rows' own mean reward at the log's average level, with its sampling error spread over the draws."""
    data = model.data
    mean, variance = mean_and_variance(data, rows)
    level = model.maturity if part is Part.WHOLE else model.maturity * model.counts.factors.mean.level(model.conditions)
    errors = _error_factors(float(divide(np.sqrt(variance), mean)), model.draw_count, seed=0)
    return mean * data.total(rows) / data.total(rows * level) * errors


def _error_factors(relative_error: float, count: int, seed: int) -> Floats:
    """Return `count` log-normal factors in random order. They average 1, and their logs have this deviation."""
    factors = np.exp(relative_error * normal_quantiles(count, np.random.default_rng(seed)))
    return factors / factors.mean()


def _taste_variance(model: RewardModel) -> float | None:
    """Return the relative variance between users of one item's rate, from users who were shown an item repeatedly.

    Over all pairs of such impressions, with rewards r and modelled means m, it is sum(r r') / sum(m m') - 1. It is None
    without any such pair.
    """
    data = model.data
    if data.user is None or not data.earlier_exposures.any():
        return None
    counts, is_repeated = model.counts, np.zeros(len(data), bool)
    is_repeated[data.user_item[data.earlier_exposures > 0]] = True
    rows = np.flatnonzero(is_repeated[data.user_item])
    factors = counts.factors.mean.multiplier(counts.cells)
    exposure = np.bincount(counts.cells.item, factors * data.total_by(counts.cell_of_row, counts.row_exposure))
    rates = divide(data.total_by_item(data.reward)[: len(exposure)], exposure)
    modelled = rates[data.item[rows]] * factors[counts.cell_of_row[rows]] * counts.row_exposure[rows]
    observed, expected = (
        np.square(np.bincount(data.user_item[rows], values)).sum() - np.square(values, dtype=float).sum()
        for values in (data.reward[rows], modelled)
    )
    return max(float(observed / (expected + 1)) - 1, 0.0)


def _consumption_to_come(model: RewardModel, rows: Flags, replayed_share: float) -> float:
    """Return what production's mean rate is multiplied by as users consume its best items and get others instead.

    A logged impression could not be repeated after the log if its user clicked its item on a later page. The forecast's
    own clicks, on `replayed_share` as many pages as the period of the `rows` had, bar that share more. With m as the
    modelled rate,

        ratio = 1 - (1 + replayed_share) * sum over such impressions of (m - m of a replacement) / sum over all of m
    """
    data = model.data
    is_clicked = np.bincount(data.user_item, data.reward > 0) > 0
    assert data.user is not None
    is_barred = rows & is_clicked[data.user_item] & (data.reward == 0) & (data.user >= 0)
    if not is_barred.any():
        return 1.0
    sample = data.shuffled[is_barred[data.shuffled]][: max(_MOST_REPLACEMENTS // data.item_count, _FEWEST_REPLACED)]
    rates = model.mean_rates[data.item] * (model.logged_multipliers if model.policy.odds else 1.0)
    loss = np.mean(rates[sample] - _replacement_rates(model, sample)) * np.count_nonzero(is_barred)
    return float(1 - (1 + replayed_share) * loss / rates[rows].sum())


def _replacement_rates(model: RewardModel, rows: Ints) -> Floats:
    """Return for each row the modelled mean rate of what production would show in place of its page's items."""
    data, policy = model.data, model.policy
    is_allowed = data.eligibility.table(rows) if data.eligibility else np.ones((len(rows), data.item_count), bool)
    page: Ints = np.arange(len(data)) if data.page is None else data.page
    on_page = sparse.csr_array((np.ones(len(data), bool), (page, data.item)), (page.max() + 1, data.item_count))
    assert data.user is not None
    clicks = np.flatnonzero((data.reward > 0) & (data.user >= 0))
    shape = data.user.max() + 1, data.item_count
    consumed = sparse.csr_array((np.ones(len(clicks), bool), (data.user[clicks], data.item[clicks])), shape)
    is_barred = (on_page[page[rows]] + consumed[data.user[rows]]).toarray()
    place, item = np.nonzero(is_allowed & ~is_barred & (data.shown > 0))
    probability = data.shown[item] / policy.eligible_share[item] * np.exp(policy.log_odds(rows[place], item))
    rates = model.mean_rates[item]
    if policy.odds and model.context:
        rates = rates * model.context.predict(rows[place], item)
    return divide(np.bincount(place, probability * rates, len(rows)), np.bincount(place, probability, len(rows)))


def _fatigue_to_come(model: RewardModel, rows: Flags, replayed_share: float) -> Floats:
    """Return for each draw what further exposure will multiply production's reward by, if it goes on as in these rows.

    As in the simulation, a page meets all its user's other logged pages, and those of them that were replayed before
    it, on which production picks anew. Over the forecast, `replayed_share` of the log's pages come again.
    """
    data, rng = model.data, np.random.default_rng(0)
    assert data.user is not None
    is_known, user = data.user >= 0, data.user + 1
    first_of_page = np.arange(len(data)) if data.page is None else first_rows(group_rows(data.page))
    other_pages = np.maximum(np.bincount(user[first_of_page], minlength=user.max() + 1)[user] - 1, 0) * is_known
    logged = (np.bincount(data.user_item)[data.user_item] - 1) * is_known
    repeat_probability = np.minimum(divide(data.total_by_item(logged), data.total_by_item(other_pages)), 1)
    came_earlier = rng.random(np.count_nonzero(rows)) * min(replayed_share, 1)
    replayed = rng.binomial(other_pages[rows], came_earlier * repeat_probability[data.item[rows]])
    future = np.minimum(logged[rows] + replayed, MOST_EXPOSURES)
    factors = model.counts.factors.mean
    worth = (model.sample(0).rates.mean(axis=0)[data.item] * factors.page_effect(model.conditions))[rows]
    logged_mix = np.bincount(model.conditions.exposures[rows], worth, MOST_EXPOSURES + 1)
    future_mix = np.bincount(future, worth, MOST_EXPOSURES + 1)
    fatigue = np.array([model.sample(number).factors.fatigue for number in range(model.draw_count)])
    return (fatigue @ future_mix) / (fatigue @ logged_mix)


def _relief_from_competition(model: RewardModel, values: Floats, fatigue: Floats) -> Floats:
    """Return for each draw what a page regains when `fatigue` lowers its rates, since fewer clicks cut it short.

    With h[k] the rate of position k and s[k] the probability of no click above it, a page earns

        sum over k of h[k] * s[k] ** frailty * (s[k] + continuation * (1 - s[k]))

    `values` are production's mean rewards by draw, before that further fatigue.
    """
    counts, relief = model.counts, np.ones(model.draw_count)
    if not counts.factors.has_competition:
        return relief
    for number in range(model.draw_count):
        factors = model.sample(number).factors
        page_effect = np.average(factors.page_effect(counts.cells), weights=counts.impressions)
        rates = values[number] * factors.position[model.page_order] / page_effect
        logged = factors.no_click_above(rates)
        tired = factors.no_click_above(rates * fatigue[number])
        tired_page = rates @ (factors.attention(tired) * (tired / logged) ** factors.frailty)
        relief[number] = tired_page / (rates @ factors.attention(logged))
    return relief
