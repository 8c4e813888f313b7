"""Corrects the reward model on the picks that matter most: the items that it ranks first for each visit.

A model that fits the average row can still misjudge the few pairs on which a contextual policy concentrates. The doubly
robust estimator in its ratio form (Robins et al., 2007) gives a second estimate for those pairs. Let g(x) be the best
items for a visit under a linear fit that did not see it, and let m be the cross-fitted mean reward. Then

    held-out value = mean of m(x, g(x)) * sum(w reward) / sum(w m)

where the sums run over the logged rows whose item is in g(x), and w = 1 / P(item | x). A fit to all the rows picks
better than one without a fold, by a factor that the linear posterior gives. With that factor,

    misfit = held-out value * factor / (the greedy picks' value in the posterior draws) - 1

This is a noisy measurement of the true misfit, which has a normal prior around 0. The posterior therefore follows the
reward model where the log has few such rows, and the measurement where it has many. Confounding that the fitted odds
miss biases both alike, so it enters as a separate factor.
"""

import numpy as np

from tlbandit.arrays import Floats, Ints, group_rows

from ..arrays import normal_quantiles
from .context import ContextModel
from .reward_model import RewardModel

# The misfit's prior standard deviation is this share of the log gain that the model credits to the context.
MISFIT_SD = 0.1


def greedy_ratios(model: RewardModel, slate: int, rng: np.random.Generator) -> Floats:
    """Return for each posterior draw the factor on the modelled rewards of a contextual policy.

    The factor is 1 + misfit, times the residual confounding of the greedy picks. `slate` is the page length.
    """
    context = model.context
    if context is None or not model.data.reward_events:
        return np.ones(model.draw_count)
    rates = np.array([model.sample(number).rates for number in range(model.draw_count)])
    greedy, cross_fitted_greedy = (context.greedy_table(slate, is_cross_fitted) for is_cross_fitted in (False, True))
    if not greedy.any():
        return np.ones(model.draw_count)
    visit, item = np.nonzero(greedy)
    drawn = [rates[number, -1, item] * context.sample_table(number)[visit, item] for number in range(len(rates))]
    modelled_value = np.minimum(drawn, 1).mean(dtype=float)
    prior_sd = MISFIT_SD * abs(np.log(modelled_value / rates[:, -1, item].mean()))

    mean_rates = rates.mean(axis=0)
    visit, item = np.nonzero(cross_fitted_greedy)
    pick_multipliers = context.predict(context.rows[visit], item)
    cross_fitted_value = np.minimum(mean_rates[-1, item] * pick_multipliers, 1).mean()
    logged_rows = context.greedy_rows(slate)
    ratio, error = _observed_over_expected(model, context, logged_rows, mean_rates)
    gain_from_all_rows = context.linear_value(greedy) / context.linear_value(cross_fitted_greedy)
    misfit = cross_fitted_value * ratio * gain_from_all_rows / modelled_value - 1

    measurement_weight = prior_sd**2 / (prior_sd**2 + error**2 + 1e-12)
    posterior_sd = prior_sd * np.sqrt(1 - measurement_weight)
    misfit_factors = (1 + measurement_weight * misfit) * np.exp(posterior_sd * normal_quantiles(model.draw_count, rng))

    if not (model.policy.odds and len(logged_rows)):
        return misfit_factors
    adjustment = model.logged_multipliers[logged_rows].mean() / pick_multipliers.mean()
    return misfit_factors * model.residual_confounding(np.array([adjustment]))[:, 0]


def _observed_over_expected(
    model: RewardModel, context: ContextModel, rows: Ints, mean_rates: Floats
) -> tuple[float, float]:
    """Return sum(w reward) / sum(w m) over these rows and its standard error, which is infinite without rows.

    The error is clustered by user, and is at least what independent clicks would give.
    """
    data = model.data
    policy = model.policy
    log_odds = policy.log_odds(rows, data.item[rows]) if len(rows) else np.zeros(0)
    is_supported = ~policy.is_unsupported(log_odds)
    rows, log_odds = rows[is_supported], log_odds[is_supported]
    if not len(rows):
        return 1.0, np.inf
    item = data.item[rows]
    conditions = model.conditions.take(rows)
    weight = np.exp(-log_odds) / data.shown[item] * policy.eligible_share[item]
    if policy.weights is not None:
        weight *= policy.weights[rows]
    rates = mean_rates[model.counts.periods.of(conditions.time_bin), item] * context.predict(rows, item)
    mean = np.minimum(rates * model.counts.factors.mean.multiplier(conditions), 1) * model.maturity[rows]

    observed, expected = (weight * data.count[rows] * values for values in (data.reward[rows], mean))
    ratio = observed.sum() / expected.sum()
    unit = np.arange(len(rows)) if data.unit is None else group_rows(data.unit[rows])
    clustered = np.square(np.bincount(unit, observed - ratio * expected)).sum()
    binomial = (weight * (1 - mean)) @ expected * model.counts.dispersion.typical_amount.mean()
    return float(ratio), float(np.sqrt(max(clustered, binomial)) / expected.sum())
