"""A log's effective sample size and item coverage, and whether they are enough to rank policies."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tlbandit.arrays import Floats

from .logging_policy import LoggingPolicy
from .propensities import Status

# This many clicks per item detect a click rate 50% above the others', at the 5% level with 80% power: (2.8 / 0.5)^2.
CLICKS_AN_ITEM = 31
FEWEST_CLICKS = 100  # A ranking or a decision needs this many clicks.


@dataclass(frozen=True)
class Support:
    """The sizes of a log that limit what it can show: its rows, its rewards and the items that it covered."""

    impressions: int
    total_reward: float
    reward_events: float  # clicks, or impressions that earned an amount
    effective_impressions: float  # the size of a uniformly random log that would be as informative
    offered_items: int
    shown_items: int
    unshown_items: int

    @classmethod
    def of(cls, policy: LoggingPolicy, effective_by_item: Floats) -> Self:
        """Return the counts and the effective sample size of the logging policy's log.

        `effective_by_item` is each item's Kish effective number of impressions.
        """
        data = policy.data
        timeline = policy.timeline
        is_shown = data.shown > 0
        if policy.is_uniform:
            effective = float(data.impressions)
        elif data.propensity is not None and policy.propensities.status is Status.REAL and not timeline.is_adaptive:
            effective = data.total(1 / data.propensity) ** 2 / data.total(data.propensity**-2)
        else:
            shares = timeline.time_on_offer[is_shown]
            effective = shares.sum() ** 2 / np.sum(shares**2 / np.maximum(effective_by_item[is_shown], 1e-9))
        return cls(
            data.impressions,
            data.total(data.reward),
            data.reward_events,
            float(min(effective, data.impressions)),
            int(np.count_nonzero(timeline.time_on_offer)),
            int(is_shown.sum()),
            int(np.sum(~is_shown)),
        )

    def rows_needed(self, shows_gain: bool) -> float | None:
        """Return how many rows it would take to rank policies, or None if this log has enough.

        `shows_gain` says that some policy clearly beats a uniform pick, in which case `FEWEST_CLICKS` are enough.
        """
        efficiency = self.effective_impressions / self.impressions
        wanted = max(CLICKS_AN_ITEM * self.shown_items, FEWEST_CLICKS)
        if self.total_reward * efficiency >= wanted or (shows_gain and self.reward_events >= FEWEST_CLICKS):
            return None
        return self.impressions * wanted / (max(self.total_reward, 1) * efficiency)

    def columns(self, unsupported: float) -> dict[str, float]:
        """Return the results table's columns on support, for a policy with this share of unsupported picks."""
        return {
            "unsupported": unsupported,
            "effective_sample_size": self.effective_impressions,
            "items_never_logged": self.unshown_items,
        }
