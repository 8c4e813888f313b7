"""Estimates each item's overdispersion, which comes from row weights, returning users and variable reward amounts.

An item's weighted totals are scaled to the counts of independent, unweighted clicks that would be as informative:

    effective impressions = scale * sum(w e),    effective clicks = scale * sum(w r)
    scale = sum(w e) / (sum(w^2 e) * typical amount * design effect)

Here w is a row's weight, e its exposure and r its reward. The first ratio is Kish's (1965).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from tlbandit.arrays import Floats, divide

from ..logged.data import LoggedData

# An item's design effect is shrunk toward the pooled one, which has the weight of this many clicks. Amounts are shrunk
# harder. Otherwise one large amount would lower its own item's effective count, while the items without one would keep
# their full weight, which would bias the rates downward.
POOLING_CLICKS = 10.0
POOLING_AMOUNTS = 1_000.0
_LEAST_UNEXPLAINED = 0.2  # This floor on 1 - leverage bounds the correction when few users make up an item's rows.


@dataclass(frozen=True)
class Dispersion:
    """The factors that turn each item's totals into the equivalent counts of independent clicks."""

    scale: Floats  # by item
    typical_amount: Floats  # by item; 1 for clicks
    level_error: float  # the standard error of a log factor common to all rates, due to the sampling of users

    @classmethod
    def fit(cls, data: LoggedData, weight: Floats | None, exposure: Floats) -> Self:
        """Estimate how much more each item's total reward varies than independent clicks would.

        `weight` and `exposure` have a value for each row.
        """
        weighted_exposure = exposure if weight is None else weight * exposure
        total_exposure = data.total_by_item(weighted_exposure)
        squared_weight_exposure = total_exposure if weight is None else data.total_by_item(weight * weighted_exposure)
        kish = divide(total_exposure, squared_weight_exposure, 1.0)
        amounts = _typical_amounts(data)
        is_fractional = bool(data.units.name) or bool(np.any(data.reward % 1))
        if weight is None and data.unit is None and not is_fractional:
            return cls(kish, amounts, 0.0)

        weighted_reward = data.reward if weight is None else weight * data.reward
        rewards = data.total_by_item(weighted_reward)
        rate = divide(rewards, total_exposure)
        residual = weighted_reward - rate.astype(np.float32)[data.item] * weighted_exposure
        if weight is not None:  # A heavily weighted row has high leverage, so its leave-one-out residual is used (HC3).
            residual /= np.maximum(1 - divide(weighted_exposure, total_exposure[data.item]), 1e-3)
        variance = data.total_by_item(residual**2)
        level_error = 0.0
        if data.unit is not None:
            variance, level_error = _clustered_variance(data, residual, weighted_exposure, rewards)
        binomial_variance = rate * np.maximum(
            squared_weight_exposure - rate * data.total_by_item(weighted_exposure**2), 0
        )

        # In these units, the binomial variance is about the item's number of effective clicks.
        variance = variance * (kish / amounts) ** 2
        binomial_variance = binomial_variance * kish**2 / amounts
        pooling = POOLING_AMOUNTS if data.units.name else POOLING_CLICKS
        pooling_weight = np.minimum(
            divide(pooling, binomial_variance, 1.0), 1
        )  # so that no single item dominates the pool
        pooled_effect = (pooling_weight @ variance + 1) / (pooling_weight @ binomial_variance + 1)
        design_effect = (variance + pooling * pooled_effect) / (binomial_variance + pooling)
        least_effect = 0.01 if is_fractional or weight is not None else 1.0
        return cls(kish / (amounts * np.maximum(design_effect, least_effect)), amounts, level_error)


def _typical_amounts(data: LoggedData) -> Floats:
    """Return each item's geometric mean amount, shrunk toward that of all items by one observation."""
    is_rewarded = data.reward > 0
    if not data.units.name or not is_rewarded.any():
        return np.ones(data.item_count)
    log_totals = data.total_by_item(np.log(data.reward, where=is_rewarded, out=np.zeros(len(data))))
    counts = data.total_by_item(is_rewarded)
    return np.exp((log_totals + log_totals.sum() / counts.sum()) / (counts + 1))


def _clustered_variance(data: LoggedData, residual: Floats, exposure: Floats, rewards: Floats) -> tuple[Floats, float]:
    """Return the variance of each item's total reward, clustered by unit, and `Dispersion.level_error`.

    Some users click more on everything, so part of the variance is common to all items. That part gives the level
    error, and is subtracted from each item's variance.
    """
    assert data.unit is not None
    count = data.count.astype(float) if data.is_summed else 1
    shape = data.item_count, int(data.unit.max()) + 1
    residuals = sparse.csr_array((residual * count, (data.item, data.unit)), shape)
    exposures = sparse.csr_array((exposure * count, (data.item, data.unit)), shape)
    within_items = residuals.power(2).sum(axis=1)
    across_items = np.square(residuals.sum(axis=0)).sum() - within_items.sum()
    level_variance = float(divide(max(across_items, 0.0), rewards.sum() ** 2 - np.square(rewards).sum()))
    # A user with much of an item's exposure has high leverage, which shrinks the residuals' variance by that share.
    leverage = divide(exposures.power(2).sum(axis=1), exposures.sum(axis=1) ** 2)
    variance = within_items / np.maximum(1 - leverage, _LEAST_UNEXPLAINED)
    return variance - level_variance * rewards**2, level_variance**0.5
