"""How much a log's rows say about each item, given their weights, returning users and the sizes of amounts.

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

# An item's design effect is shrunk toward that of all items, which counts for this many clicks. Amounts are shrunk
# harder, or one large amount would make its own item seem less well known, and the items without one would err low.
POOLING_CLICKS = 10.0
POOLING_AMOUNTS = 1_000.0
_LEAST_UNEXPLAINED = 0.2  # This bounds the correction for users who make up most of an item's rows.


@dataclass(frozen=True)
class Dispersion:
    """The factors that turn each item's totals into the equivalent counts of independent clicks."""

    scale: Floats  # by item
    typical_amount: Floats  # by item; 1 for clicks
    level_error: float  # the standard error of the log of all rates at once, from which users happened to come

    @classmethod
    def fit(cls, data: LoggedData, weight: Floats | None, exposure: Floats) -> Self:
        """Estimate how much more each item's total reward varies than independent clicks would.

        `weight` and `exposure` have a value for each row.
        """
        weighted_exposure = exposure if weight is None else weight * exposure
        total_exposure = data.total_by_item(weighted_exposure)
        squares = total_exposure if weight is None else data.total_by_item(weight * weighted_exposure)
        kish = divide(total_exposure, squares, 1.0)
        amounts = _typical_amounts(data)
        is_fractional = bool(data.units.name) or bool(np.any(data.reward % 1))
        if weight is None and data.unit is None and not is_fractional:
            return cls(kish, amounts, 0.0)

        weighted_reward = data.reward if weight is None else weight * data.reward
        rewards = data.total_by_item(weighted_reward)
        rate = divide(rewards, total_exposure)
        residual = weighted_reward - rate.astype(np.float32)[data.item] * weighted_exposure
        if weight is not None:  # a heavy row pulls its item's rate along, so its residual is taken without it (HC3)
            residual /= np.maximum(1 - divide(weighted_exposure, total_exposure[data.item]), 1e-3)
        variance, level_error = data.total_by_item(residual**2), 0.0
        if data.unit is not None:
            variance, level_error = _clustered_variance(data, residual, weighted_exposure, rewards)
        binomial_variance = rate * np.maximum(squares - rate * data.total_by_item(weighted_exposure**2), 0)

        # In these units, the binomial variance is about the item's number of effective clicks.
        variance = variance * (kish / amounts) ** 2
        binomial_variance = binomial_variance * kish**2 / amounts
        pooling = POOLING_AMOUNTS if data.units.name else POOLING_CLICKS
        capped = np.minimum(divide(pooling, binomial_variance, 1.0), 1)  # so that no one item speaks for all
        pooled_effect = (capped @ variance + 1) / (capped @ binomial_variance + 1)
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
    """Return the variance of each item's total reward with users as the units, and the level error.

    The part of the variance that all items share, because some users click more on everything, is the level error.
    It is taken out of the items' own variances.
    """
    assert data.unit is not None
    count = data.count.astype(float) if data.is_summed else 1
    shape = data.item_count, int(data.unit.max()) + 1
    residuals = sparse.csr_array((residual * count, (data.item, data.unit)), shape)
    exposures = sparse.csr_array((exposure * count, (data.item, data.unit)), shape)
    within_items = residuals.power(2).sum(axis=1)
    across_items = np.square(residuals.sum(axis=0)).sum() - within_items.sum()
    level_variance = float(divide(max(across_items, 0.0), rewards.sum() ** 2 - np.square(rewards).sum()))
    # A user with much of an item's exposure pulls its rate along, which hides that share of the variance.
    leverage = divide(exposures.power(2).sum(axis=1), exposures.sum(axis=1) ** 2)
    variance = within_items / np.maximum(1 - leverage, _LEAST_UNEXPLAINED)
    return variance - level_variance * rewards**2, level_variance**0.5
