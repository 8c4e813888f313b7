"""Defines the reward model of a log. For item a in position k of a visit with context x, at time t,

    E[reward] = rate[period of t, a] * context(x, a) * factors(k, t, earlier exposures, click above) * maturity(t)

`RewardModel.fit` fits it, `predict` gives cross-fitted means, and `sample` gives the posterior draws in which every
policy of a run is simulated. docs/model.md has the whole model in one place.
"""

import threading
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from tlbandit.arrays import Floats, Ints, divide

from ..arrays import normal_quantiles
from ..identify.logging_policy import LoggingPolicy
from ..schema.features import Inputs
from .candidates import PairFeatures
from .context import ContextModel
from .counts import Counts, standardised_log
from .factors import ADJUSTMENT_SD, Conditions, Factors
from .items import ItemModel
from .late_rewards import find_late_rewards
from .linear import LinearFit, Observations
from .poisson import Term
from .time_check import is_confounded_by_time
from .visit_sample import VisitSample

COVARIATE_SD = 1.0  # The coefficients of an item covariate have at most this prior standard deviation.
MOST_VISITS = 20_000
# The context model has many coefficients, which a few heavily weighted rows would make unstable. For that model the
# weights are therefore truncated at this multiple of their mean (Ionides, 2008). The items' rates, which carry the
# correction for confounding, use the untruncated weights.
LARGEST_CONTEXT_WEIGHT = 3.0
# A target policy's shares are raised by this fraction of its largest one before logs are taken.
_LEAST_TARGET_SHARE = 1e-3
_MOST_CHANGES_OF_CONTEXT = 3
_MOST_REWEIGHTED_ROWS = 40_000
_fitting_context = threading.RLock()


@dataclass(frozen=True)
class Draw:
    """One posterior draw of the reward model: the items' rates, and the multipliers for position, time and fatigue.

    Its table of context multipliers comes from `RewardModel.context`, under the same draw number.
    """

    rates: Floats  # shape (periods, items), for the average visit under the log's average conditions
    factors: Factors
    exposure_ratio: Floats  # by item: this draw's mean context multiplier on its logged rows, over the cross-fitted one
    residual_confounding: Floats  # by item: the factor on its rate when it is shown regardless of the context
    unsupported_reward: Floats | None  # by item: the share of its reward that comes from visits without overlap


class RewardModel:
    """A Bayesian model of an impression's mean reward, fitted to a log and the model of its logging policy.

    The mean is the item's rate times multipliers for the context, the position, the time and fatigue.
    """

    def __init__(
        self, policy: LoggingPolicy, inputs: Inputs, pairs: PairFeatures, draw_count: int, seed: list[int]
    ) -> None:
        self.pairs = pairs
        self.policy = policy
        self.inputs = inputs
        self.draw_count = draw_count
        self._seed = seed
        self.data = data = policy.data
        self.conditions = Conditions.of(policy)
        self.late_rewards = find_late_rewards(data, policy.weights)
        self.maturity = data.ones if self.late_rewards is None else self.late_rewards.maturity
        self._fit_counts(self.maturity)
        self.context_since = 0  # the time bin since which the context's effect has been constant
        self._linear_fit: LinearFit | None = None
        self._context: ContextModel | None = None
        self._item_terms: dict[str, Term] = {}

    @classmethod
    def fit(
        cls,
        policy: LoggingPolicy,
        inputs: Inputs,
        pairs: PairFeatures,
        draw_count: int,
        seed: list[int],
        target_shares: Floats | None = None,
    ) -> Self:
        """Fit the model. `inputs` encodes the log's context and the items' features, and `pairs` its candidates.

        `target_shares` are each item's share of a target policy's picks, if that policy was trained on other data. Such
        a policy may know which items are good, so the shares are a covariate of the items' rates.
        """
        model = cls(policy, inputs, pairs, draw_count, seed)
        data = model.data
        if policy.odds:  # the context confounds the items' rates, so it is adjusted for
            model._fit_counts(model.maturity * model.logged_multipliers)
        if (preference := model.counts.preference) is not None:
            term = Term.of_values(preference, COVARIATE_SD, learns_sd=True)
            if policy.timeline.is_adaptive:  # An adaptive policy measures too few items well to learn this prior from.
                term = replace(term, least_sd=COVARIATE_SD / 2)
            model._item_terms["preference"] = term
        if target_shares is not None:
            target_preference = standardised_log(
                target_shares + _LEAST_TARGET_SHARE * target_shares.max(), data.shown > 0
            )
            if target_preference is not None:
                # A target may favour a single item, so the prior is fixed and not learnt. The coefficient is the log
                # rate ratio between the target's most and least preferred items.
                model._item_terms["target"] = Term.of_values(
                    target_preference / np.ptp(target_preference), COVARIATE_SD
                )
        features, groups = inputs.item_matrix
        for group in np.unique(groups):
            model._item_terms[f"feature {group}"] = Term(features[:, groups == group], COVARIATE_SD, learns_sd=True)
        return model

    def _fit_counts(self, row_exposure: Floats) -> None:
        """Set `counts` and `is_confounded_by_time`, given each row's known multiplier.

        The logging policy's regimes are added only if the check of time fails without them, because their levels are
        hard to tell from the items' rates and so make those much noisier.
        """
        self.counts = Counts(self.policy, self.conditions, row_exposure)
        self.is_confounded_by_time = not self.policy.is_uniform and is_confounded_by_time(self.data, self.counts)
        if self.is_confounded_by_time and not self.conditions.regime.any() and (regime := self.policy.regime).any():
            self.conditions = replace(self.conditions, regime=regime)
            self._fit_counts(row_exposure)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_linear_fit": None}  # The fit holds compiled code, so it is redone after unpickling.

    # The context

    @cached_property
    def visits(self) -> Ints:
        """One row of each of a random sample of the log's pages, in random order."""
        data = self.data
        if data.is_summed:
            shares = data.count[data.shuffled] / data.impressions
            return np.random.default_rng(0).choice(data.shuffled, MOST_VISITS, p=shares)
        if data.page is None:
            return data.shuffled[:MOST_VISITS]
        rows = data.shuffled[~pd.Index(data.page[data.shuffled]).duplicated()]
        return np.random.default_rng(0).permutation(rows)[:MOST_VISITS]

    @property
    def context(self) -> ContextModel | None:
        """The model of the context's effect, or None if the log has no context. It is fitted on first use."""
        with _fitting_context:
            if self._context is None and (self.data.context or self.policy.odds or self.pairs.keys):
                without_position = replace(self.counts.factors.mean, position=np.ones(self.data.position_count))
                by_cell = without_position.multiplier(self.counts.cells).astype(np.float32)
                exposure = self.maturity * by_cell[self.counts.cell_of_row]
                rng = np.random.default_rng([*self._seed, 1])
                history_matters = self.policy.odds or self.policy.hides_consumed or self.counts.factors.has_fatigue
                visits = VisitSample.of(self.data, self.visits, bool(history_matters) and self.data.has_returning_users)
                self._context = ContextModel(
                    self.policy, self.inputs, self.pairs, self.linear_fit, exposure, visits, self.draw_count, rng
                )
            return self._context

    @property
    def linear_fit(self) -> LinearFit:
        """The contextual policy's model of the rows since the context's effect last changed."""
        with _fitting_context:
            if self._linear_fit is None:
                fit = self.fit_linear(self.inputs, None, self.context_since)
                for _ in range(_MOST_CHANGES_OF_CONTEXT):
                    if (since := fit.change_point()) is None:
                        break
                    self.context_since = since
                    fit = self.fit_linear(self.inputs, None, since)
                self._linear_fit = fit
            return self._linear_fit

    def fit_linear(self, inputs: Inputs, labels: Ints | None, first_bin: int) -> LinearFit:
        """Fit the contextual policy's model, with these columns and clusters, to the rows from time bin `first_bin`."""
        weight = self.policy.weights
        if weight is not None:
            weight = np.minimum(weight, LARGEST_CONTEXT_WEIGHT * self.data.total(weight) / self.data.impressions)
            weight *= self.data.total(weight) / self.data.total(weight**2)
        level = self.counts.factors.mean.level(self.counts.cells).astype(np.float32)[self.counts.cell_of_row]
        log_level = np.log(self.maturity * level + 1e-9)
        observations = Observations.of(self.data, weight, first_bin)
        return LinearFit(self.data, inputs, self.pairs, labels, observations, np.argsort(self.page_order), log_level)

    @property
    def page_order(self) -> Ints:
        """The positions in the order in which a page is filled: by number, or from the best if they have names."""
        if all(label.replace(".", "", 1).isdecimal() for label in self.data.position_labels):
            return np.arange(self.data.position_count)
        return np.argsort(-self.counts.factors.mean.position, kind="stable")

    # The items

    @cached_property
    def items(self) -> ItemModel:
        counts = self.counts
        rng = np.random.default_rng([*self._seed, 2])
        exposure = counts.exposure_under(counts.factors.mean)
        rewards = counts.by_period(counts.reward)
        is_adaptive = self.policy.timeline.is_adaptive
        return ItemModel(exposure, rewards, counts.periods, self._item_terms, is_adaptive, rng)

    def sample(self, number: int) -> Draw:
        """Return posterior draw `number`, from 0 to `draw_count` - 1."""
        return self._draws[number]

    @cached_property
    def _draws(self) -> list[Draw]:
        counts = self.counts
        rng = np.random.default_rng([*self._seed, 3])
        level_error = np.hypot(counts.dispersion.level_error, self.late_rewards.level_error if self.late_rewards else 0)
        exposure_ratios = self._exposure_ratios()
        confounding = self.residual_confounding(self.item_adjustments())
        # Each item's draws are stratified, as in a Latin hypercube, so that their mean has little Monte Carlo error.
        strata = rng.permuted(np.tile(np.arange(self.draw_count, dtype=np.int16), (self.data.item_count, 1)), axis=1)
        levels = np.exp(level_error * normal_quantiles(self.draw_count, rng))
        draws = []
        for number, factors in enumerate(counts.factors.sample(self.draw_count, rng)):
            quantiles = (strata[:, number] + rng.random(len(strata))) / self.draw_count
            rates = self.items.sample(number, counts.exposure_under(factors), quantiles, rng)
            # The counts measure an item's rate on the visits that it was shown to. The adjustment to all visits comes
            # after shrinkage, because a narrow prior on the items would otherwise erase its uncertainty.
            rates *= levels[number] / exposure_ratios[number]
            unsupported = None
            if self.policy.odds and self._context and self._context.unsupported.any():
                table = self._context.sample_table(number) * self._context.eligible
                unsupported = divide((table * self._context.unsupported).sum(axis=0), table.sum(axis=0))
            draws.append(
                Draw(rates.astype(np.float32), factors, exposure_ratios[number], confounding[number], unsupported)
            )
        # The mean of so few draws has Monte Carlo error. The log's observed mean reward is a control variate for it.
        correction = 1.0
        if self.policy.weights is None and self.data.reward_events:
            observed = self.data.total(self.data.reward) / self.data.total(self.maturity)
            correction = observed / self._logged_values(draws, counts.impressions > 0, self._unweighted_exposure).mean()
        return [replace(draw, rates=np.minimum(draw.rates * correction, 1, dtype=np.float32)) for draw in draws]

    def _exposure_ratios(self) -> Floats:
        """Return each item's mean context multiplier on its logged rows in each draw, divided by the cross-fitted one.

        The shape is (draws, items). The ratios are 1 unless the context confounds.
        """
        data = self.data
        context = self._context
        if not (self.policy.odds and context):
            return np.broadcast_to(1.0, (self.draw_count, data.item_count))
        rows = data.shuffled[:_MOST_REWEIGHTED_ROWS]
        weight = data.count[rows] * (1.0 if self.policy.weights is None else self.policy.weights[rows])
        multipliers = self.counts.row_exposure[rows] / self.maturity[rows]
        cross_fitted = np.bincount(data.item[rows], weight * multipliers, data.item_count)
        logged = context.logged_pairs(rows)
        draws = (context.sample_multipliers(number, logged) for number in range(self.draw_count))
        totals = [np.bincount(logged.item, weight * drawn, data.item_count) for drawn in draws]
        return divide(np.array(totals), cross_fitted, 1.0)

    def item_adjustments(self) -> Floats:
        """Return each item's mean context multiplier on its logged rows, or 1 unless the context confounds."""
        data = self.data
        if not self.policy.odds:
            return np.ones(data.item_count)
        return divide(data.total_by_item(self.logged_multipliers), data.shown, 1.0)

    def residual_confounding(self, adjustments: Floats) -> Floats:
        """Return random factors for the residual confounding in some estimates, with shape (draws, estimates).

            factor = A ^ e,    e ~ N(0, ADJUSTMENT_SD^2)

        Each of the `adjustments` A is the mean context multiplier of the logged rows behind an estimate, divided by
        that of the picks being evaluated. The confounding that a model misses is taken to be proportional to the
        confounding that it finds (Altonji, Elder and Taber, 2005). The factor is 1 if the logging policy ignores the
        context, or if propensity weights correct for it.
        """
        if not self.policy.odds or self.policy.weights is not None:
            return np.broadcast_to(1.0, (self.draw_count, len(adjustments)))
        shares = ADJUSTMENT_SD * normal_quantiles(self.draw_count, np.random.default_rng([*self._seed, 6]))
        return adjustments ** shares[:, None]

    # The logging policy's own picks

    @cached_property
    def _unweighted_exposure(self) -> Floats:
        """By cell, the unweighted sum of its rows' context multipliers."""
        return self.data.total_by(self.counts.cell_of_row, self.counts.row_exposure / self.maturity)

    def logged_values(self, rows: np.ndarray) -> Floats:
        """Return for each draw the modelled mean reward of the rows in the mask `rows`, at the average time level."""
        data = self.data
        counts = self.counts
        exposure = data.total_by(counts.cell_of_row, rows * counts.row_exposure / self.maturity)
        values = self._logged_values(self._draws, exposure > 0, exposure)
        return values * counts.impressions[exposure > 0].sum() / data.total(rows)

    def _logged_values(self, draws: list[Draw], is_included: np.ndarray, exposure: Floats) -> Floats:
        cells = self.counts.cells.take(np.flatnonzero(is_included))
        period = self.counts.periods.of(cells.time_bin)
        exposure = exposure[is_included]
        totals = [
            exposure
            @ (
                draw.rates[period, cells.item]
                * draw.exposure_ratio[cells.item]
                * draw.factors.page_effect(cells)
                * draw.factors.fatigue[cells.exposures]
            )
            for draw in draws
        ]
        return np.array(totals) / self.counts.impressions[is_included].sum()

    # Cross-fitted means

    def predict(self) -> Floats:
        """Return each row's predicted mean reward, without using the row's observed reward.

        The item's rate is its gamma posterior mean without the row, and the context's multiplier is cross-fitted.
        """
        row_rewards, row_exposure = self._row_counts
        rewards = self.data.total_by_item(row_rewards)[self.data.item] - row_rewards
        exposure = self.data.total_by_item(row_exposure)[self.data.item] - row_exposure
        rates = self._posterior_means(np.maximum(rewards, 0), np.maximum(exposure, 0), self.data.item)
        return np.minimum(rates * self.logged_multipliers * self.row_factors, 1.0)

    @cached_property
    def mean_rates(self) -> Floats:
        """Each item's gamma posterior mean rate, on the scale of `predict`."""
        rewards, exposure = map(self.data.total_by_item, self._row_counts)
        return self._posterior_means(rewards, exposure, np.arange(self.data.item_count))

    def _posterior_means(self, rewards: Floats, exposure: Floats, items: Ints) -> Floats:
        # The target's covariate rests on few rows, so it is noisy. The draws carry that uncertainty, but these means
        # drop the covariate unless it is significant.
        prior = self.items.gamma_prior
        tilt = self.items.tilt_unless_doubtful("target")
        return (prior.shape + rewards) / ((prior.shape / (prior.mean * tilt))[items] + exposure)

    @cached_property
    def logged_multipliers(self) -> Floats:
        """The cross-fitted context multiplier of each row's logged item; all 1 in a log without context."""
        if self.context is None:
            return self.data.ones
        return self.context.predict(np.arange(len(self.data)), self.data.item)

    @property
    def row_factors(self) -> Floats:
        """Each row's multiplier from position, time, maturity and mean fatigue, which is the same for any item."""
        factors = self.counts.factors.mean
        cells = self.counts.cells
        by_position = self.counts.position_means(factors) * self.mean_fatigue
        by_cell = (by_position[cells.position] * factors.level(cells)).astype(np.float32)
        return by_cell[self.counts.cell_of_row] * self.maturity

    @cached_property
    def mean_fatigue(self) -> float:
        """The mean fatigue factor of the log's impressions."""
        counts = self.counts
        return float(np.average(counts.factors.mean.fatigue[counts.cells.exposures], weights=counts.impressions))

    @cached_property
    def _row_counts(self) -> tuple[Floats, Floats]:
        """Two arrays of shape (rows,): one impression's reward, and its multiplier of the item's rate.

        Both are scaled by the row's propensity weight, if any, and by the item's correction for overdispersion.
        """
        weight = self.counts.dispersion.scale[self.data.item]
        weight = weight if self.policy.weights is None else weight * self.policy.weights
        return weight * self.data.reward, weight * self.logged_multipliers * self.row_factors
