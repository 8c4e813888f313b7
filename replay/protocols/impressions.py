"""A click log's rows, weighted, and the click rate that they give each item."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import chdtrc, pdtr

from bandits.core.compiling import entry_point
from bandits.core.draws import bits
from bandits.core.engine import random_streams

from .bootstrap import Period, unseen_clicks
from .positions import PositionEffects, fit_positions

_POISSON_STEPS = (pdtr(np.arange(8), 1.0) * 2**32).astype(np.uint32)


def propensities(events: dict[str, np.ndarray]) -> tuple[np.ndarray, str]:
    """Each row's chance of its item, and a sentence on where that came from if not from the log."""
    if "propensity" in events:
        logged, implied = len(np.unique(events["item"])), np.mean(1 / events["propensity"])
        if 0.5 < implied / logged < 2:
            return events["propensity"], ""
        return events["propensity"], (
            f"The propensities suggest a choice among about {implied:,.0f} items at a time, but {logged:,} are "
            "logged. Items that had no chance for some visitors are judged only by the others."
        )
    item = np.unique(events["item"], return_inverse=True)[1]
    position = events.get("position", np.zeros_like(item))
    _, cell, counts = np.unique(position.astype(np.int64) * len(item) + item, return_inverse=True, return_counts=True)
    items, in_position = int(item.max()) + 1, np.bincount(position)
    shares = counts[cell] / in_position[position]
    chi_squared = items * shares.sum() - len(item)
    if items == 1 or chdtrc((items - 1) * np.count_nonzero(in_position), chi_squared) > 0.001:
        return np.full(
            len(item), 1 / items
        ), "The log has no propensities. Its items are shown about equally often, so it is taken as uniform."
    return shares, (
        "The log has no propensities and is not uniform, so they are estimated from how often each item was shown. "
        "That assumes that the choice of item did not depend on the visitor or on the time; if it did, the figures "
        "are biased, and only logged propensities can mend that."
    )


@entry_point(releases_gil=True)
def _resample_rows(item: np.ndarray, clicks: np.ndarray, exposure: np.ndarray, rngs: Any, sums: np.ndarray) -> None:
    """Each row enters a Poisson(1) number of times: the bootstrap, in one pass. sums[item, side, clicks or exposure]."""
    for row in range(len(item)):
        point, times = np.uint32(bits(rngs[0]) >> np.uint64(32)), 0
        for step in range(8):
            times += point > _POISSON_STEPS[step]
        number, left_out = np.uint64(item[row]), times == 0
        sums[number, 0, 0] += times * clicks[row]
        sums[number, 0, 1] += times * exposure[row]
        sums[number, 1, 0] += left_out * clicks[row]
        sums[number, 1, 1] += left_out * exposure[row]


def rates_or_pooled(clicks: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    pooled = clicks.sum() / exposure.sum() if exposure.any() else 0.0
    return np.minimum(np.divide(clicks, exposure, out=np.full(len(clicks), pooled), where=exposure > 0), 1.0)


class Impressions(Period):
    """An item's rate is its weighted clicks over its weighted exposure, a row's exposure being its position's factor."""

    def __init__(self, events: dict[str, np.ndarray], items: np.ndarray) -> None:
        """`events["item"]` counts within `items`. Without `propensity`, all rows weigh the same."""
        self.items, self.item = items, events["item"]
        click, position = events["click"], events.get("position")
        weight = 1 / events["propensity"] if "propensity" in events else np.ones(len(click))
        self.positions = PositionEffects(np.ones(1), np.zeros((1, 1)), True)
        if position is not None and position.min() < position.max():
            self.positions = fit_positions(self.item, position, click)
        else:
            position = np.zeros(len(click), np.int32)
        self.factor = self.positions.factors.astype(np.float32)[position]
        self.clicks, self.exposure = (weight * click).astype(np.float32), (weight * self.factor).astype(np.float32)
        self.total_clicks, self.total_exposure = self._by_item(self.clicks), self._by_item(self.exposure)
        self.rates = rates_or_pooled(self.total_clicks, self.total_exposure)
        self.raw_counts = np.bincount(self.item, minlength=len(items)), self._by_item(click)
        self.logged = self.total_exposure > 0
        scale = np.where(self.logged, self.total_exposure, np.inf)
        self.effective_rows = self.total_exposure**2 / np.maximum(self._by_item(weight * self.exposure), 1e-300)
        # Heavy rows that happened not to click hide their variance from the residuals, hence the binomial floor.
        residuals = self._by_item((self.clicks - self.rates[self.item] * self.exposure) ** 2) / scale**2
        binomial = self.rates * (1 - self.rates) / np.maximum(self.effective_rows, 1)
        self.deviations = np.where(self.logged, np.sqrt(np.maximum(residuals, binomial)), self.rates)
        by_position = sparse.csr_array(
            (self.exposure, (self.item, position)), shape=(len(items), len(self.positions.factors))
        )
        self._position_shares = sparse.diags_array(self.rates / scale) @ by_position

    def _by_item(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.item, values, len(self.items))

    def resampled_sums(self, rng: np.random.Generator) -> np.ndarray:
        sums = np.zeros((len(self.items), 2, 2))
        _resample_rows(self.item, self.clicks, self.exposure, random_streams(int(rng.integers(2**63))), sums)
        return sums

    def resample(self, rng: np.random.Generator) -> np.ndarray:
        inside, outside = self.resampled_sums(rng).transpose(1, 2, 0)
        return np.array([rates_or_pooled(*inside), rates_or_pooled(*outside), (inside[1] == 0) | (outside[1] == 0)])

    def influence(self, sensitivity: np.ndarray) -> np.ndarray:
        """Of a figure that moves with each item's rate by `sensitivity`."""
        never_logged = sensitivity[~self.logged] @ self.rates[~self.logged] / 2  # they may all differ one way
        through_positions = self._position_shares.T @ sensitivity @ self.positions.error
        unseen = unseen_clicks(sensitivity * self.logged / np.maximum(self.effective_rows, 1))
        return np.concatenate([sensitivity * self.deviations, through_positions, [never_logged], unseen])
