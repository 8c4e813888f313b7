"""The `bred-published` protocol: bootstrapped replay (BRED) as in Mary, Preux and Nicol (2014).

It scores a policy on the rows that it learnt from, which overstates learning policies, so it is only for comparison
with papers. Rows drawn with replacement from all the data click at the data's own rates, so no resample is made.
"""

from dataclasses import replace

import numpy as np

from tlbandit.arrays import Floats, Ints, divide

from ..models.analysis import LogAnalysis
from ..schema.dataset import LOG, Dataset
from ..settings import Settings
from ..simulate.bootstrap import Replay, unseen_clicks
from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from ..simulate.protocol import Protocol
from .interactions import Interactions

_NAME = "bred-published"
_CAVEAT = "BRED as published scores a policy on the rows it learnt from, so it overstates every policy that learns."
_METHOD = (
    f"{_CAVEAT} It is here for comparison with papers (Mary, Preux and Nicol, 2014), without their jitter, which "
    "applies to contexts."
)


class PublishedInteractions(Interactions):
    """Published BRED on ratings, plays or purchases: a policy learns from all users, and is scored on them too."""

    name = _NAME
    options = ("min_rating", "windows", "trace")
    caveat = _CAVEAT
    method = _METHOD

    def draw_rates(self, replicate: int, window: int) -> Floats:
        """Return the window's observed click rates twice, with shape (2, items), whatever the replicate."""
        return np.array([self.windows[window].rates] * 2)


class PublishedLog(Protocol):
    """Published BRED on a click log: a policy learns from each item's logged click rate, and is scored by it too."""

    name = _NAME
    reads = LOG
    options = ("windows", "trace")
    caveat = _CAVEAT
    method = _METHOD

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        super().__init__(dataset, settings)
        self.log: LogAnalysis = LogAnalysis.of(dataset)
        windows = self.log.in_windows(dataset, settings.windows)
        self.horizon = replace(self.horizon, factors=np.ones(1))
        self._impressions: list[Floats] = []  # Both lists have an array of shape (items,) for each window.
        self._rates: list[Floats] = []
        for window in windows:
            impressions, rewards = window.start_counts()[1].T  # These counts are corrected for position and context.
            overall_rate = rewards.sum() / impressions.sum()
            self._impressions.append(impressions)
            self._rates.append(np.minimum(divide(rewards, impressions, default=overall_rate), 1))
        self._replay = Replay(self.horizon, [window.items for window in windows], self._draw_rates, self.units.scale)
        self.baseline = float(np.mean([rates.mean() for rates in self._rates])) * self.units.scale
        self.best_curve = self.horizon.stops * np.mean([rates.max() for rates in self._rates]) * self.units.scale
        self.sample_size = max(self.log.data.impressions, 2)

    def _draw_rates(self, replicate: int, window: int) -> Floats:
        """Return the window's logged click rates twice, with shape (2, items), whatever the replicate."""
        return np.array([self._rates[window]] * 2)

    def play(self, cell: Cell, labels: Ints | None, replicates: range) -> Outcome:
        """Simulate these replicates of a cell whose items have the cluster `labels`, and return their outcome."""
        return self._replay.play(cell, labels, replicates)

    def influence(self, outcome: Outcome) -> Floats:
        """Return terms whose squares sum to the sampling variance of the outcome's CTR, by the delta method.

            term[item] = d CTR / d rate * sqrt(rate * (1 - rate) / impressions)

        An item with no impressions has a standard error equal to its rate. Each window's terms are followed by as many
        again, for clicks that the log may lack by chance.
        """
        terms = []
        sensitivities = self._replay.sensitivities(outcome)
        for sensitivity, rates, impressions in zip(sensitivities, self._rates, self._impressions, strict=True):
            standard_errors = np.sqrt(divide(rates * (1 - rates), impressions, default=rates**2))
            terms.append(sensitivity * standard_errors)
            terms.append(unseen_clicks(divide(sensitivity, impressions)))
        return np.concatenate(terms)

    def columns(self, outcome: Outcome) -> dict[str, float]:
        """Return the outcome's share of picks of unlogged items, the log's effective size and its count of such items.

        They are keyed by their column names in the results table.
        """
        is_unlogged = self.log.data.shown == 0
        unsupported_share = float(self.exposure(outcome) @ is_unlogged)
        return self.log.support.columns(unsupported_share)

    def exposure(self, outcome: Outcome) -> Floats:
        """Return each catalogue item's share of the outcome's picks over all windows, with shape (items,)."""
        return self._replay.exposure(outcome, len(self.played_items))
