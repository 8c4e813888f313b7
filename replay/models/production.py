"""Estimates the mean reward of production, the system that made the log. It is the baseline of every lift."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

import numpy as np
from scipy import sparse

from tlbandit.arrays import TINY, Flags, Floats, Ints, divide, first_rows, group_rows

from ..arrays import normal_quantiles
from ..logged.clock import BINS
from ..logged.data import LoggedData
from .analysis import LogAnalysis
from .factors import MOST_EXPOSURES
from .reward_model import RewardModel

# If the logging policy or the rates changed, this last share of the log is the baseline.
RECENT_SHARE = 0.25
_MOST_REPLACEMENTS = 200_000  # Replacements for consumed items are evaluated on about this many (row, item) pairs.
_FEWEST_REPLACED = 100  # The cap on that sample's rows is never below this, however large the catalogue is.


class Part(Enum):
    """Names the part of a log on which production's baseline reward is measured.

    The choices are the whole log, only its most recent rows, or the control group of its A/B test.
    """

    WHOLE = auto()
    RECENT = auto()
    CONTROL = auto()


@dataclass(frozen=True)
class Production:
    """The mean reward of the system that made a log, which is the baseline of a lift."""

    part: Part
    values: Floats  # by posterior draw: the mean reward of its impressions over the forecast's rounds
    taste_variance: float | None  # the relative variance of one item's rate between users, if it can be estimated

    @classmethod
    def of(cls, log: LogAnalysis, rounds: int, is_forecast: bool) -> Self:
        """Evaluate production for the `rounds` after the log if `is_forecast`, and else over the log's own time."""
        recent = _recent_rows(log, is_forecast)
        part, rows = _baseline_rows(log.data, recent)
        model = log.model
        # With propensity weights, the model describes the average user and not the users to whom production showed each
        # item. Production's observed mean reward is then used instead.
        values = model.logged_values(rows) if log.policy.weights is None else _measured_values(model, rows, part)
        if recent is not None and log.data.clock:
            values = values * _latest_picks_ratio(model, rows)
        if recent is not None and log.policy.odds:
            values = values / _visitor_mix_ratio(model, rows)
        replayed_share = min(rounds, len(model.visits)) / log.traffic.pages
        if log.policy.hides_consumed:
            period_share = 1.0 if recent is None else float(recent.mean())
            values = values * _consumption_to_come(model, rows, replayed_share / period_share)
        if model.counts.factors.has_fatigue:
            fatigue = _fatigue_to_come(model, rows, replayed_share)
            values = values * fatigue * _relief_from_competition(model, values, fatigue)
        return cls(part, values * log.data.units.scale, _between_user_variance(model))

    @property
    def mean(self) -> float:
        return float(self.values.mean())

    def values_for_a_lift(self, log: LogAnalysis, rounds: int, uses_context: bool) -> Floats:
        """Return `values` with added noise for the sampling of the visitors who come in these `rounds`.

        Those visitors may happen to suit either policy's picks. With V as the relative variance of one item's rate
        between visitors, this gives the log of the lift the variance 2 V / impressions. If no user was shown an item
        twice, V is the variance of the context multiplier if either policy `uses_context`, and otherwise 0.
        """
        model = log.model
        variance = self.taste_variance
        if variance is None and uses_context and model.context:
            variance = float(model.context.predict(model.visits, model.data.item[model.visits]).var())
        error = np.sqrt(2 * (variance or 0.0) / (rounds * log.traffic.slate))
        return self.values * _error_factors(error, model.draw_count, seed=1)


def _baseline_rows(data: LoggedData, recent: Flags | None) -> tuple[Part, Flags]:
    """Return which part of the log represents current production, and a mask of the rows in that part."""
    if data.experiment and (is_control := data.experiment.is_control).any():
        if recent is not None and np.any(is_control & recent):
            is_control &= recent
        return Part.CONTROL, is_control
    return (Part.WHOLE, np.ones(len(data), bool)) if recent is None else (Part.RECENT, recent)


def _recent_rows(log: LogAnalysis, is_forecast: bool) -> Flags | None:
    """Return a mask of the log's latest rows if production or the rates changed before them, and otherwise None."""
    data = log.data
    timeline = log.policy.timeline
    if data.clock is None:
        if not timeline.is_adaptive:
            return None
        # The file may have its newest rows first, but a policy that learns is better at its later end.
        share = np.arange(len(data)) / len(data)
        ends = share >= 1 - RECENT_SHARE, share < RECENT_SHARE
        return max(ends, key=lambda rows: data.reward[rows].mean())
    if np.mean(timeline.windows[0, log.policy.servable] > 0) > 0.5:
        return None  # The catalogue keeps turning over, so the latest items are no more typical than earlier ones.
    stable_since = log.model.counts.periods.stable_since if is_forecast else 0
    if not (timeline.is_adaptive or stable_since):
        return None
    first_bin = max(int((1 - RECENT_SHARE) * BINS), stable_since)
    return data.time_bin >= min(first_bin, data.time_bin.max())


def _visitor_mix_ratio(model: RewardModel, rows: Flags) -> Floats:
    """Return for each draw production's value on the visits of these `rows`, over its value on all the log's visits.

    A forecast replays visits from the whole log, so production must be judged on the same mix of visitors. With the
    items' shares in these rows, its value for one visit x of the context model's sample is

        sum over a of P(a | x) * rate[a] * multiplier(x, a),    P(a | x) proportional to share[a] * odds(x, a)

    The draws carry the error of using only a sample of the visits.
    """
    context = model.context
    assert context is not None
    is_in_rows = rows[context.rows]
    if is_in_rows.all() or not is_in_rows.any():
        return np.ones(model.draw_count)
    picks = context.logging_odds * model.data.total_by_item(rows) / model.policy.eligible_share.clip(min=TINY)
    by_visit = divide((picks * context.mean_table) @ model.mean_rates, picks.sum(axis=1))
    ratio = divide(by_visit[is_in_rows].mean(), by_visit.mean()) or 1.0
    relative_variance = divide(by_visit.var(), by_visit.mean() ** 2) * (1 / is_in_rows.sum() - 1 / len(by_visit))
    return ratio * _error_factors(float(np.sqrt(relative_variance)), model.draw_count, seed=2)


def _latest_picks_ratio(model: RewardModel, rows: Flags) -> Floats:
    """Return for each draw the mean rate of production's latest picks, over that of its picks in all the `rows`.

    The log cannot say whether a changing policy will continue as in its last hours, like one that learns, or as over
    all these rows, like one that rotates its items. So each draw starts the "latest" picks at a different time bin.
    """
    data = model.data
    counts = model.counts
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
        weighted_impressions = impressions[included] * position
        is_latest = cells.time_bin >= first_bins[number % len(first_bins)]
        latest_rate = rewards[is_latest].sum() / weighted_impressions[is_latest].sum()
        ratios[number] = divide(latest_rate, rewards.sum() / weighted_impressions.sum(), 1.0)
    return ratios


def mean_and_variance(data: LoggedData, weight: Floats) -> tuple[float, float]:
    """Return the weighted mean reward of an impression, and the variance of that mean, clustered by user or page."""
    total_weight = data.total(weight)
    mean = data.total(weight * data.reward) / total_weight
    # A page has each position once, so differences between positions are no part of the noise.
    position_means = divide(data.total_by(data.position, weight * data.reward), data.total_by(data.position, weight))
    residual = weight * (data.reward - position_means.astype(np.float32)[data.position])
    if data.unit is None:
        return mean, data.total(residual**2) / total_weight**2
    return mean, float(np.square(data.total_by(data.unit, residual)).sum()) / total_weight**2


def _measured_values(model: RewardModel, rows: Flags, part: Part) -> Floats:
    """Return the rows' observed mean reward at the log's average time level, with sampling error added in each draw."""
    data = model.data
    mean, variance = mean_and_variance(data, rows)
    level = model.maturity if part is Part.WHOLE else model.maturity * model.counts.factors.mean.level(model.conditions)
    errors = _error_factors(float(divide(np.sqrt(variance), mean)), model.draw_count, seed=0)
    return mean * data.total(rows) / data.total(rows * level) * errors


def _error_factors(relative_error: float, count: int, seed: int) -> Floats:
    """Return `count` shuffled log-normal factors with mean 1, whose logs have standard deviation `relative_error`."""
    factors = np.exp(relative_error * normal_quantiles(count, np.random.default_rng(seed)))
    return factors / factors.mean()


def _between_user_variance(model: RewardModel) -> float | None:
    """Return the relative variance between users of one item's rate, from users who were shown an item repeatedly.

    The estimate is sum(r r') / sum(m m') - 1 over all pairs of impressions of one item to one user, with rewards r and
    modelled means m. It is None if there is no such pair.
    """
    data = model.data
    if data.user is None or not data.earlier_exposures.any():
        return None
    counts = model.counts
    is_repeated = np.zeros(len(data), bool)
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
    """Return the factor on production's mean rate as users consume its best items and are shown others instead.

    A logged impression is lost if its user clicked its item on a later page, because production could not repeat it
    after the log. The forecast has `replayed_share` times as many pages as the period of the `rows`, so its own clicks
    lose that many times as much again. With m as the modelled rate,

        ratio = 1 - (1 + replayed_share) * sum over lost impressions of (m - m of a replacement) / sum over all of m
    """
    data = model.data
    is_clicked = np.bincount(data.user_item, data.reward > 0) > 0
    assert data.user is not None
    is_lost = rows & is_clicked[data.user_item] & (data.reward == 0) & (data.user >= 0)
    if not is_lost.any():
        return 1.0
    sample = data.shuffled[is_lost[data.shuffled]][: max(_MOST_REPLACEMENTS // data.item_count, _FEWEST_REPLACED)]
    rates = model.mean_rates[data.item] * (model.logged_multipliers if model.policy.odds else 1.0)
    loss = np.mean(rates[sample] - _replacement_rates(model, sample)) * np.count_nonzero(is_lost)
    return float(1 - (1 + replayed_share) * loss / rates[rows].sum())


def _replacement_rates(model: RewardModel, rows: Ints) -> Floats:
    """Return for each row the modelled mean rate of what production would show in place of its page's items."""
    data = model.data
    policy = model.policy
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
    """Return for each draw the factor on production's reward from the fatigue that builds up during the forecast.

    Production is assumed to pick as it did in these `rows`. As in the simulation, a page's earlier exposures come from
    all its user's other logged pages, and from those of them that were replayed before it, on which production picks
    anew. The forecast replays `replayed_share` of the log's pages.
    """
    data = model.data
    rng = np.random.default_rng(0)
    assert data.user is not None
    is_known = data.user >= 0
    user = data.user + 1
    first_of_page = np.arange(len(data)) if data.page is None else first_rows(group_rows(data.page))
    other_pages = np.maximum(np.bincount(user[first_of_page], minlength=user.max() + 1)[user] - 1, 0) * is_known
    logged_exposures = (np.bincount(data.user_item)[data.user_item] - 1) * is_known
    repeat_probability = np.minimum(divide(data.total_by_item(logged_exposures), data.total_by_item(other_pages)), 1)
    came_earlier = rng.random(np.count_nonzero(rows)) * min(replayed_share, 1)
    replayed_exposures = rng.binomial(other_pages[rows], came_earlier * repeat_probability[data.item[rows]])
    future_exposures = np.minimum(logged_exposures[rows] + replayed_exposures, MOST_EXPOSURES)
    factors = model.counts.factors.mean
    expected_reward = (model.sample(0).rates.mean(axis=0)[data.item] * factors.page_effect(model.conditions))[rows]
    logged_mix = np.bincount(model.conditions.exposures[rows], expected_reward, MOST_EXPOSURES + 1)
    future_mix = np.bincount(future_exposures, expected_reward, MOST_EXPOSURES + 1)
    fatigue = np.array([model.sample(number).factors.fatigue for number in range(model.draw_count)])
    return (fatigue @ future_mix) / (fatigue @ logged_mix)


def _relief_from_competition(model: RewardModel, values: Floats, fatigue: Floats) -> Floats:
    """Return for each draw the factor by which less competition within a page offsets the further `fatigue`.

    Lower rates mean that fewer pages are cut short by a click. With h[k] as the rate of position k and s[k] as the
    probability of no click above it, a page earns

        sum over k of h[k] * s[k] ** frailty * (s[k] + continuation * (1 - s[k]))

    `values` are production's mean rewards by draw, before that further fatigue.
    """
    counts = model.counts
    relief = np.ones(model.draw_count)
    if not counts.factors.has_competition:
        return relief
    for number in range(model.draw_count):
        factors = model.sample(number).factors
        page_effect = np.average(factors.page_effect(counts.cells), weights=counts.impressions)
        rates = values[number] * factors.position[model.page_order] / page_effect
        logged = factors.no_click_above(rates)
        fatigued = factors.no_click_above(rates * fatigue[number])
        fatigued_page = rates @ (factors.attention(fatigued) * (fatigued / logged) ** factors.frailty)
        relief[number] = fatigued_page / (rates @ factors.attention(logged))
    return relief
