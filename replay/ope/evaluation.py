"""Applies the four estimators to a log and a fixed target, each only where the log meets its assumptions."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np
from scipy import sparse

from tlbandit.arrays import TINY, Floats, Ints, divide, group_rows
from tlbandit.contingency import crossed
from tlbandit.errors import InputError

from ..identify.identification import NotIdentified, Reason, has_fixed_positions
from ..identify.logging_policy import MOST_UNSUPPORTED, LoggingPolicy
from ..identify.propensities import Status
from ..models.analysis import LogAnalysis
from . import estimators
from .estimators import Estimate, Sample
from .interference import competition_ratios, target_fatigue
from .probabilities import TargetProbabilities

ESTIMATORS = ("ips", "snips", "dm", "dr")
# Importance weights whose mean is within this distance of 1 are accepted, whatever its standard error.
WEIGHT_TOLERANCE = 0.03
# On estimated propensities, `ips` is withheld if more than this share of the target's picks lack overlap.
MOST_UNCOUNTED = 0.1
MANY_ITEMS = 100  # With this many items or more, `dr` may weight by category.
# If the target has more (row, item) pairs than this, the reward model is evaluated on a sample of them.
_MOST_PREDICTIONS = 600_000


class Unmet(Enum):
    """Names the reason why one estimator cannot be used on a log, such as that the log has no propensities."""

    LEARNT_FROM_ROWS = auto()  # the target policy was trained on these same rows
    NO_PROPENSITIES = auto()  # the logging policy was adaptive, and has no valid logged propensities
    WEIGHTS_MISS_ONE = auto()  # the importance weights do not average 1
    UNCOUNTED_PICKS = auto()  # too many of the target's picks lack overlap, and `ips` would count them as 0
    ONLY_SHOWN_ITEMS = auto()  # the target's probabilities are given only for the logged items
    UNKNOWN_CONTEXT = auto()  # the target depends on context that the reward model does not have


@dataclass(frozen=True)
class Result:
    """One estimator's estimate with its 95% interval, in the log's scaled units, or why it is withheld."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan
    withheld: Reason | Unmet | None = None


class Evaluation:
    """The off-policy estimates of one fixed target policy on one log, with their overlap and weights."""

    def __init__(self, log: LogAnalysis, target: TargetProbabilities, has_learnt: bool) -> None:
        """Prepare the estimates, which are worked out when they are first read.

        `has_learnt` says that the target was fitted to these same rows.
        """
        data = log.data
        self._target = target
        self._has_learnt = has_learnt
        # Rows for which none of the target's items was eligible are left out.
        scored = data.count * ((target.table.sum(axis=1) > 0)[target.kind] if target.is_whole else 1)
        self.scored_rows = int(scored.sum())
        if not self.scored_rows:
            raise InputError("none of the target's items was available in the rows that could score it")
        self._sample = Sample(scored / self.scored_rows, data.count, data.unit)
        by_position = target.by_item(data.position, self._sample.share)
        self.picks: Floats = by_position.sum(axis=0)  # each item's share of the target's picks

        self.log = log
        if target.is_whole and not has_learnt:
            shares = divide(self.picks, log.policy.timeline.time_on_offer * log.policy.eligible_share)
            self.log = log.with_target(shares)
        self._data = data
        self._policy = log.policy
        was_shown = crossed(data.item, data.position, None, data.item_count).T > 0
        # This is the share of the target's picks whose item the log never showed in that position.
        self._unshown_in_position = float(np.sum(by_position * ~was_shown))
        self._target_probability = target.table[target.kind, data.item]  # target(a_i | x_i) for the logged item a_i

    # Overlap

    @cached_property
    def _visit_probabilities(self) -> Floats:
        """The target's probabilities for the context model's visits, with shape (visits, items)."""
        context = self.log.model.context
        assert context is not None
        return self._target.table[self._target.kind[context.rows]].toarray()

    @cached_property
    def _without_overlap(self) -> float:
        """The share of the target's picks that the logging policy could not have made."""
        never_shown = self._policy.never_shown_by_rule
        if not (self._policy.odds and self._target.is_whole and (context := self.log.model.context)):
            return float(self.picks @ never_shown)
        probabilities = self._visit_probabilities
        return float(divide(np.sum(probabilities * np.maximum(context.unsupported, never_shown)), probabilities.sum()))

    @property
    def unsupported(self) -> float:
        """The share of the target's picks that lack overlap or, if larger, whose (item, position) was never logged."""
        return round(min(max(self._unshown_in_position, self._without_overlap), 1.0), 9)

    def _reason_to_withhold(self) -> Reason | None:
        """Return the reason to withhold all four estimates, or None if there is none."""
        if isinstance(found := self.log.identification, NotIdentified):
            return found.reason
        if self._without_overlap > MOST_UNSUPPORTED:
            is_by_item = self.picks @ self._policy.never_shown_by_rule > MOST_UNSUPPORTED
            return Reason.UNSHOWN_ITEMS if is_by_item else Reason.NO_OVERLAP
        if self._unshown_in_position > MOST_UNSUPPORTED and has_fixed_positions(self._policy):
            return Reason.FIXED_POSITIONS
        return None

    # Weights

    @cached_property
    def weights(self) -> tuple[Floats | None, Unmet | None]:
        """Each row's importance weight, or None without propensities, and any reason why the weights are unusable.

        Valid logged propensities are tried first. If their weights do not average 1, estimated propensities replace
        them, unless the logging policy was adaptive or the logged propensities differ between visitors.
        """
        policy = self._policy
        weight = None
        if self._data.propensity is not None and policy.propensities.status is Status.REAL:
            weight = self._target_probability / self._data.propensity
            if self._averages_one(weight) or policy.weights is not None or policy.timeline.is_adaptive:
                return weight, None if self._averages_one(weight) else Unmet.WEIGHTS_MISS_ONE
        if policy.estimated_propensities is None:
            return None, Unmet.NO_PROPENSITIES
        weight = self._target_probability / policy.estimated_propensities
        return weight, None if self._averages_one(weight) else Unmet.WEIGHTS_MISS_ONE

    def _averages_one(self, weight: Floats) -> bool:
        """Return whether the mean weight is consistent with a value from 1 - `unsupported` to 1, as it should be."""
        mean = self._sample.mean(weight)
        gap = max(1 - self.unsupported - mean, mean - 1)
        allowed = 3 * np.sqrt(self._sample.variance(weight - mean))
        # An adaptive policy's weights are so heavy-tailed that any mean would pass, so the allowance is capped.
        return bool(gap < max(WEIGHT_TOLERANCE, min(allowed, 0.3) if self._policy.timeline.is_adaptive else allowed))

    @property
    def mean_weight(self) -> float:
        weight = self.weights[0]
        return np.nan if weight is None else self._sample.mean(weight)

    @property
    def effective_rows(self) -> float:
        """Kish's effective sample size for the target, from its weights if usable, or else from the items' counts."""
        weight, unmet = self.weights
        if weight is not None and not unmet:
            return self.scored_rows * float(divide(self._sample.mean(weight) ** 2, self._sample.mean(weight**2)))
        is_shown = self._data.shown > 0
        picks = self.picks[is_shown]
        return float(divide(picks.sum() ** 2, np.sum(picks**2 / self._data.shown[is_shown])))

    # The reward model

    @cached_property
    def _target_fatigue(self) -> Floats:
        """Each item's mean fatigue factor under the target policy, divided by the log's mean fatigue factor."""
        model = self.log.model
        return target_fatigue(model, self._target, self._sample.share) / model.mean_fatigue

    @cached_property
    def _row_correction(self) -> Floats:
        """The factor on each row's reward for competition on the target's pages, and for rewards yet to arrive."""
        model = self.log.model
        observed_share = model.late_rewards.observed_share if model.late_rewards else 1.0
        return competition_ratios(model, self._target, self._sample.share)[self._data.position] / observed_share

    @cached_property
    def _reward(self) -> Floats:
        """Each row's reward, corrected to the competition and the fatigue of the target's own pages."""
        model = self.log.model
        data = self._data
        reward = data.reward * self._row_correction
        if model.counts.factors.has_fatigue:
            logged = model.counts.factors.mean.fatigue[model.conditions.exposures]
            mean_logged = divide(data.total_by_item(logged), data.shown, 1.0)
            reward *= (self._target_fatigue * model.mean_fatigue / mean_logged)[data.item]
        return reward

    def _values_by_draw(self, picks: Floats) -> Floats:
        """Return for each posterior draw the expected reward of `picks`, which have shape (periods, items)."""
        model = self.log.model
        draws = map(model.sample, range(model.draw_count))
        return np.array([np.sum(picks * draw.rates * draw.residual_confounding) for draw in draws])

    @cached_property
    def _direct(self) -> Estimate:
        """The direct-method estimate, which is the target's mean reward under the posterior of the reward model.

        If the target depends on the context, the variance includes the error of using only a sample of the visits.
        """
        model = self.log.model
        periods = self.log.model.counts.periods
        picks = np.zeros((len(periods), self._data.item_count))
        row_weight = self._sample.share * model.row_factors * self._row_correction
        by_period = self._target.by_item(periods.of(self._data.time_bin), row_weight)
        picks[: len(by_period)] = by_period * self._target_fatigue
        if self._target.table.shape[0] == 1 or (context := model.context) is None:
            return estimators.direct_method(self._values_by_draw(picks))

        # Each item earns its rate times its mean multiplier over the visits for which the target picks it.
        probabilities = self._visit_probabilities
        draws = range(model.draw_count)
        totals = np.array([np.sum(probabilities * context.sample_table(number), axis=0) for number in draws])
        multipliers = divide(totals, probabilities.sum(axis=0), 1.0)  # shape (draws, items)
        multipliers *= model.residual_confounding(divide(model.item_adjustments(), multipliers.mean(axis=0), 1.0))
        values = np.array([np.sum(picks * model.sample(number).rates * multipliers[number]) for number in draws])

        by_visit = (probabilities * context.sample_table(draws[-1])) @ model.sample(draws[-1]).rates.mean(axis=0)
        visits_variance = values.mean() ** 2 * divide(by_visit.var(), by_visit.mean() ** 2) / len(by_visit)
        estimate = estimators.direct_method(values)
        return replace(estimate, variance=estimate.variance + float(visits_variance))

    @cached_property
    def _predictions(self) -> tuple[Floats, Floats]:
        """The cross-fitted predictions q(x_i, a_i) for each row's logged item, and q(x_i, target) for the target."""
        model = self.log.model
        data = self._data
        target = self._target
        rates = model.mean_rates * self._target_fatigue
        factors = model.row_factors
        predicted = (target.table @ rates)[target.kind] * factors
        if (context := model.context) is not None:
            rows, items, shares = _sampled_picks(target)
            without_context = rates[items] * factors[rows]
            with_context = np.minimum(without_context * context.predict(rows, items), 1)
            predicted += np.bincount(rows, shares * (with_context - without_context), len(data))
        # For the logged item, q(x_i, target) must use the same leave-one-out prediction as q(x_i, a_i).
        logged = np.minimum(model.predict() * self._target_fatigue[data.item], 1)
        in_sample = np.minimum(rates[data.item] * model.logged_multipliers * factors, 1)
        predicted += self._target_probability * (logged - in_sample)
        return logged * self._row_correction, predicted * self._row_correction

    def _doubly_robust(self, weight: Floats) -> tuple[Estimate, Floats]:
        """Return the doubly robust estimate and the importance weights that it used, by item or by category.

        Category weights are used if their estimate is more precise and agrees with the other (Su et al., 2020).
        """
        by_item = estimators.doubly_robust(self._sample, self._reward, weight, *self._predictions)
        # The weights cannot correct the unsupported picks, so those carry the reward model's variance.
        by_item = replace(by_item, variance=by_item.variance + self.unsupported * self._direct.variance)
        if (category_weight := self._category_weights()) is None:
            return by_item, weight
        by_category = estimators.doubly_robust(self._sample, self._reward, category_weight, *self._predictions)
        # Category weights do not correct for differences within a category, so the model's variance is added for them.
        data = self._data
        uncorrected = self.picks - np.bincount(data.item, self._sample.share * category_weight, data.item_count)
        periods = len(self.log.model.counts.periods)
        model_variance = self._values_by_draw(np.tile(uncorrected / periods, (periods, 1))).var(ddof=1)
        by_category = replace(by_category, variance=by_category.variance + model_variance)
        # If few logged items match the target's picks, the sample variance is too low, so the error has a floor.
        least_error = np.sqrt(self._one_reward(weight) * max(by_category.value, 0))
        item_error = max(np.sqrt(by_item.variance), least_error)
        agrees = abs(by_category.value - by_item.value) < 2 * (item_error + np.sqrt(by_category.variance))
        return (by_category, category_weight) if agrees and by_category.variance < item_error**2 else (by_item, weight)

    def _category_weights(self) -> Floats | None:
        """Return each row's importance weight by category, or None if such weights do not apply or are invalid.

        The weight is the target's probability of the logged item's category divided by the logging policy's.
        """
        data = self._data
        policy = self._policy
        category = group_rows(self.log.inputs.categories + 1)
        has_hidden_confounder = policy.weights is not None and not policy.odds
        if data.item_count < MANY_ITEMS or not category.any() or has_hidden_confounder or data.eligibility:
            return None
        category_log = replace(
            data,
            item_ids=np.arange(category.max() + 1),
            item=category[data.item],
            user=None,
            propensity=None,
            stated_availability=None,
            offered=None,
        )
        if (propensity := LoggingPolicy.fit(category_log).estimated_propensities) is None:
            return None
        membership = sparse.csr_array((np.ones(len(category)), (np.arange(len(category)), category)))
        weight = (self._target.table @ membership)[self._target.kind, category_log.item] / propensity
        return weight if self._averages_one(weight) else None

    # Results

    def _one_reward(self, weight: Floats) -> float:
        """Return what one further click, with a weight that is typical of the target's picks, adds to an estimate."""
        return self._sample.mean(weight**2) / max(self._sample.mean(weight), TINY) / self.scored_rows

    def _result(self, estimate: Estimate, one_reward: float, unsupported: float) -> Result:
        """Return an estimate within the rewards' range, with an interval that allows for its `unsupported` share.

        The unsupported picks may earn anything from nothing to the best item's rate (Manski, 1990).
        """
        largest_reward = max(float(self._data.reward.max()), 1.0)
        value = float(np.clip(estimate.value, 0, largest_reward))
        low, high = estimators.gamma_interval(replace(estimate, value=value), one_reward)
        if unsupported:
            low *= 1 - unsupported
            high += unsupported * self.log.model.mean_rates.max()
        return Result(value, min(low, value), float(np.clip(high, value, largest_reward)))

    @cached_property
    def results(self) -> dict[str, Result]:
        """Each estimator's result, in the order of `ESTIMATORS`."""
        if reason := self._reason_to_withhold():
            return dict.fromkeys(ESTIMATORS, Result(withheld=reason))
        results = dict.fromkeys(ESTIMATORS, Result(withheld=Unmet.ONLY_SHOWN_ITEMS))
        if self._target.is_whole and self._target.follows_context:
            results["dm"] = self._result(self._direct, 0.0, self._without_overlap)
        elif self._target.is_whole:
            results["dm"] = Result(withheld=Unmet.UNKNOWN_CONTEXT)

        weight, unmet = self.weights
        if self._has_learnt or unmet or weight is None:
            withheld = Result(withheld=Unmet.LEARNT_FROM_ROWS if self._has_learnt else unmet)
            return results | dict.fromkeys(("ips", "snips", "dr")[: 3 if self._target.is_whole else 2], withheld)
        one_reward = self._one_reward(weight)
        results["ips"] = self._result(estimators.ips(self._sample, self._reward, weight), one_reward, self.unsupported)
        if self.unsupported > MOST_UNCOUNTED and not (self._policy.has_real_propensities or self._policy.is_uniform):
            results["ips"] = Result(withheld=Unmet.UNCOUNTED_PICKS)
        snips = estimators.snips(self._sample, self._reward, weight)
        results["snips"] = self._result(snips, one_reward, self._without_overlap)
        if self._target.is_whole:
            estimate, weight_used = self._doubly_robust(weight)
            results["dr"] = self._result(estimate, self._one_reward(weight_used), self._without_overlap)
        return results

    @property
    def preferred(self) -> str:
        """The estimator to rely on, or "" if all are withheld.

        The order of preference is `dr`, `snips`, `dm`. An adaptive logging policy gives noisy importance weights, so
        there `dm` comes first, unless it lies outside the interval of `dr` or the rows have stabilised weights.
        """
        dm, dr = self.results["dm"], self.results["dr"]
        prefers_model = self._policy.timeline.is_adaptive and self._policy.weights is None
        order = ("dr", "snips", "dm")
        if prefers_model and not (dm.value < dr.low or dm.value > dr.high):
            order = ("dm", "dr", "snips")
        return next((name for name in order if not self.results[name].withheld), "")


def _sampled_picks(target: TargetProbabilities) -> tuple[Ints, Ints, Floats]:
    """Return (row, item, share) triples whose shares add up to each row's probabilities, exactly or on average.

    If the target's picks are too many to list, each row gets a few by systematic sampling.
    """
    table = target.table
    rows = np.arange(len(target.kind))
    lengths = np.diff(table.indptr)[target.kind]
    if lengths.sum() <= _MOST_PREDICTIONS:
        listed = table[target.kind].tocoo()
        return listed.row, listed.col, listed.data
    rows = rows[lengths > 0]
    count = max(_MOST_PREDICTIONS // len(rows), 1)
    cumulative = np.append(0, table.data.cumsum())
    offsets = (np.random.default_rng(0).uniform(1e-6, 1 - 1e-6, (len(rows), 1)) + np.arange(count)) / count
    points = cumulative[table.indptr[target.kind[rows]], None] + offsets
    entries = np.minimum(np.searchsorted(cumulative, points.ravel()), table.nnz) - 1
    return np.repeat(rows, count), table.indices[entries], np.full(len(entries), 1 / count)
