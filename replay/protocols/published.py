"""BRED as it was published, for comparison with papers: a policy is scored on the rows that it learnt from.

Rows that are drawn with replacement from all the data click at the data's own rates, so no resample has to be made.
"""

from dataclasses import replace

import numpy as np

from ..arrays import Floats, Ints, divide
from ..models.analysis import LogAnalysis
from ..schema.dataset import LOG, Dataset
from ..settings import Settings
from ..simulate.bootstrap import Replay, unseen_clicks
from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from ..simulate.protocol import Protocol
from .interactions import Interactions

_NAME = "bred-published"
_CAVEAT = "BRED as published scores a policy on the rows it learnt from, and overstates every learner."
_METHOD = (
    f"{_CAVEAT} It is here for comparison with papers (Mary, Preux and Nicol, 2014), without their jitter, which "
    "applies to contexts."
)


class PublishedInteractions(Interactions):
    name = _NAME
    options = ("min_rating", "windows", "trace")
    caveat = _CAVEAT
    method = _METHOD

    def draw_rates(self, replicate: int, window: int) -> Floats:
        return np.array([self.windows[window].rates] * 2)


class PublishedLog(Protocol):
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
        self._exposure, self._rates = [], []
        for window in windows:
            exposure, rewards = window.start_counts()[1].T
            self._exposure.append(exposure)
            self._rates.append(np.minimum(divide(rewards, exposure, rewards.sum() / exposure.sum()), 1))
        self._replay = Replay(self.horizon, [window.items for window in windows], self._draw_rates, self.units.scale)
        self.baseline = float(np.mean([rates.mean() for rates in self._rates])) * self.units.scale
        self.best_curve = self.horizon.stops * np.mean([rates.max() for rates in self._rates]) * self.units.scale
        self.sample_size = max(self.log.data.impressions, 2)

    def _draw_rates(self, replicate: int, window: int) -> Floats:
        return np.array([self._rates[window]] * 2)

    def play(self, cell: Cell, labels: Ints | None, replicates: range) -> Outcome:
        return self._replay.play(cell, labels, replicates)

    def influence(self, outcome: Outcome) -> Floats:
        parts = []
        for sensitivity, rates, exposure in zip(
            self._replay.sensitivities(outcome), self._rates, self._exposure, strict=True
        ):
            standard_errors = np.sqrt(divide(rates * (1 - rates), exposure, rates**2))
            parts += [sensitivity * standard_errors, unseen_clicks(divide(sensitivity, exposure))]
        return np.concatenate(parts)

    def columns(self, outcome: Outcome) -> dict[str, float]:
        return self.log.support.columns(float(self.exposure(outcome) @ (self.log.data.shown == 0)))

    def exposure(self, outcome: Outcome) -> Floats:
        return self._replay.exposure(outcome, len(self.played_items))
