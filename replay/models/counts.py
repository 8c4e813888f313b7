"""A log reduced to effective counts by cell, with the factors that those counts imply."""

from functools import cached_property

import numpy as np

from tlbandit.arrays import Floats, divide

from ..identify.logging_policy import LoggingPolicy
from .change_points import Periods, find_periods
from .dispersion import Dispersion
from .factors import Conditions, FactorModel, Factors


class Counts:
    """Holds a log's effective counts by cell, where a cell is the set of rows that have equal `Conditions`.

    A cell's totals are scaled so that they have the variance of independent, unweighted clicks.
    """

    def __init__(self, policy: LoggingPolicy, conditions: Conditions, row_exposure: Floats) -> None:
        """Total the log's rewards and exposure by cell, and fit the factors to those totals.

        `row_exposure` is the known multiplier of each row's rate, from its context and its maturity.
        """
        self._data = data = policy.data
        self.row_exposure = row_exposure
        self.dispersion = Dispersion.fit(data, policy.weights, row_exposure)
        self.cells, self.cell_of_row = conditions.grouped()
        weight = 1.0 if policy.weights is None else policy.weights
        scale = self.dispersion.scale[self.cells.item]
        self.impressions = data.total_by(self.cell_of_row, data.ones)
        self.reward = scale * data.total_by(self.cell_of_row, weight * data.reward)
        self.exposure = scale * data.total_by(self.cell_of_row, weight * row_exposure)
        self.preference = standardised_log(policy.prior_preference, data.shown > 0)
        self.factors = FactorModel(
            self.cells,
            self.impressions,
            self.reward,
            self.exposure,
            data.position_count,
            self.preference,
            policy.timeline.is_adaptive,
        )

    @cached_property
    def periods(self) -> Periods:
        exposure = self.exposure * self.factors.mean.multiplier(self.cells)
        return find_periods(self.cells.item, self.cells.time_bin, exposure, self.reward)

    def by_period(self, values: Floats) -> Floats:
        """Return the sums of `values`, one for each of `cells`, by period and item, with shape (periods, items)."""
        items = self._data.item_count
        pair = self.periods.of(self.cells.time_bin).astype(np.int64) * items + self.cells.item
        return np.bincount(pair, values, len(self.periods) * items).reshape(-1, items)

    def exposure_under(self, factors: Factors) -> Floats:
        """Return the effective impressions, each times its multiplier under `factors`, with shape (periods, items)."""
        return self.by_period(self.exposure * factors.multiplier(self.cells))

    def position_means(self, factors: Factors) -> Floats:
        """Return each position's mean multiplier in the log, with the clicks above it averaged out."""
        position = self.cells.position
        count = self._data.position_count
        totals = np.bincount(position, self.impressions * factors.page_effect(self.cells), count)
        return divide(totals, np.bincount(position, self.impressions, count), factors.position)


def standardised_log(values: Floats | None, is_typical: np.ndarray) -> Floats | None:
    """Return the log of positive `values`, limited to the range of the typical ones and standardised among those.

    Return None if there are no values, or if the typical ones are all equal.
    """
    if values is None or not np.ptp(values[is_typical]):
        return None
    logs = np.log(values)
    typical = logs[is_typical]
    return (np.clip(logs, typical.min(), typical.max()) - typical.mean()) / typical.std()
