"""The bandit that `export` would write from a log, in the rounds that follow it."""

from dataclasses import replace

import numpy as np

from ..logs.diagnosis import Diagnosis
from ..schema.dataset import Dataset
from ..settings import Settings
from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from ..simulate.protocol import Rival
from .modelled import ModelledLog

_FARTHEST = 0.9  # of the log's length; its items can stand in for new ones only once


class Forecast(ModelledLog):
    start, worlds = "warm", 50
    method = (
        "Each policy starts with the log's counts, as its export would. Replay cannot score that, since it has learnt "
        "from every row. Instead, 50 sets of rates that could have given the log are drawn from a posterior, which "
        "discounts the luck in those counts, and the replicates take turns with them. The policy runs online on the "
        "rates as they are at the log's end, and each impression is scored by the rate of its item."
    )

    def __init__(self, dataset: Dataset, settings: Settings, whole: Diagnosis, parts: list[Diagnosis]) -> None:
        # The lift is over the log's mean, so a general rise or fall since then must not count.
        self._level = whole.periods.levels[-1]
        self._levels = whole.periods.levels[:, None]
        self._on_offer = whole.to_serve
        super().__init__(dataset, settings, whole, parts)
        self._start = self.start_from(self.support.handover["history"])

    def most_on_a_page(self, parts: list[Diagnosis]) -> int:
        return int(self._on_offer.sum())

    def timeline(self, part: Diagnosis) -> tuple[np.ndarray | None, np.ndarray]:
        """Items go on coming and going as they did: the log's expired ones stand in for those to come."""
        if self._on_offer.all():
            return None, np.array([0.0, 1.0])
        (starts, ends), living = part.life_shares, self._on_offer
        whole_lives = (ends - starts)[(has_arrived := (starts > 0) & (part.shown > 0)) & (ends < 1)]
        if len(whole_lives) < 3:  # too few came and went to show a pattern
            return np.array([0.0 * living, 1.0 * living]), np.array([0.0, 1.0])
        # An item that is already old lives on as those did that got as old.
        whole_lives.sort()
        outlived = np.searchsorted(whole_lives, 1 - starts)
        expected = np.append(whole_lives, np.inf)[(outlived + len(whole_lives)) // 2]
        left = np.where((outlived == len(whole_lives)) & (1 - starts < 2 * whole_lives[-1]), 0, expected + starts - 1)
        lives = np.where(living, [np.zeros(len(left)), left], np.where(has_arrived, [starts, ends], 0))
        lives = np.minimum(lives / min(self.rounds / self.production.pages, _FARTHEST), 1)
        moments = np.unique(lives[lives < 1])
        counts = np.searchsorted(np.sort(lives[0]), moments, "right") - np.searchsorted(
            np.sort(lives[1]), moments, "right"
        )
        if counts.min() < self.schedule.slate:
            lives[1, np.argsort(-np.where(living, lives[1], -1), kind="stable")[: self.schedule.slate]] = 1
        return lives, np.array([0.0, 1.0])

    def rates_for(self, replicate: int, number: int, labels: np.ndarray | None) -> np.ndarray:
        return np.minimum(super().rates_for(replicate, number, labels)[-1:] / np.float32(self._level), 1)

    def multipliers(self, replicate: int, factor: float) -> np.ndarray:
        return np.full((1, self.item_count), factor)

    def start_from(self, history: dict[str, list] | None = None) -> np.ndarray:
        if history is None:
            return self._start
        return np.array(history["corrected"]) / [1, self.units.scale] * self._on_offer[:, None]

    def play(self, cell: Cell, labels: np.ndarray | None, replicates: range) -> Outcome:
        note = f"{cell.policy_name} is plain Python, which takes no counts and cannot be exported, so it starts cold."
        outcome = super().play(cell, labels, replicates)
        return replace(outcome, note=note) if cell.is_plain_python else outcome

    def beside(self, replicate: int, labels: np.ndarray | None) -> dict[str, float]:
        rates, today = self._posteriors[0].draw(replicate % self.worlds, labels), self.production.today
        return super().beside(replicate, labels) | {"today": float(np.sum(rates / self._levels * today.exposure))}

    def rival(self, outcome: Outcome, is_today: bool) -> Rival:
        today = self.production.today
        if not is_today or today is self.production.whole:
            return super().rival(outcome, False)
        # Where the model can follow the logger, the earlier rows of its items also say what it earns now.
        modelled = outcome.measures["today"]
        return self.paired(today, modelled, today.mean / today.level if self._is_weighted else modelled.mean())
