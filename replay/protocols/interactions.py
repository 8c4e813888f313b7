"""Ratings, plays or purchases: a round is a click if a random user has an interaction with the item."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from tlbandit.errors import counted

from ..contextual.inputs import Inputs
from ..contextual.simulator import ChoiceSimulator, ModelSimulator
from ..contextual.trials import Trial
from ..resampling.bootstrap import Bootstrap, cut_windows
from ..resampling.users import Users
from ..schema.dataset import INTERACTIONS, Dataset
from ..settings import Settings
from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from ..simulate.protocol import CONTEXT, SCHEDULE


class Interactions(Bootstrap):
    name = "interactions"
    reads = INTERACTIONS
    rows_are_choices = True
    options: ClassVar[tuple[str, ...]] = ("min_rating", "windows", "segments", *SCHEDULE, *CONTEXT)
    method = (
        "Each replicate resamples the users. In a round one of them visits anonymously, and the policy sees a "
        "click if that user has an interaction with the item shown. The round is scored by the item's click "
        "rate among the users that the resample left out, so no policy is credited for memorising its sample. "
        "An interaction stands in for a click: the figures rank policies, and do not forecast a site's CTR."
    )

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        min_rating = settings.min_rating
        events, hit = dataset.events, dataset.is_hit(min_rating)
        cuts = cut_windows(events, settings.windows, dataset.name)
        windows = [Users(events["user"][rows], events["item"][rows], hit[rows], dataset.lists_items) for rows in cuts]
        super().__init__(dataset, settings, windows)
        self.inputs = Inputs.of(dataset, settings) if "attributes" in self.options and len(windows) == 1 else None
        self.sample_size = len(dataset.user_ids)
        chosen = sum(window.chosen for window in windows)
        rated = "" if min_rating is None else f" rated {min_rating:g} or more"
        self.summary = (
            f"{counted(self.sample_size, 'user')}, {counted(self.item_count, 'item')}, "
            f"{counted(chosen, 'interaction')}{rated}"
        )

    def make_trial(self, cell: Cell, labels: np.ndarray | None) -> Trial:
        return _RatingsTrial(self, self.inputs, cell, labels)

    def influence(self, outcome: Outcome) -> np.ndarray:
        by_user, unseen = np.zeros(int(self.sample_size)), []
        for window, sensitivity in zip(self.windows, self.sensitivities(outcome), strict=True):
            by_user[window.origin] += window.segment_influence(np.zeros(len(window.origin), np.int8), sensitivity[None])
            unseen.append(window.other_influence(sensitivity))
        if len(outcome.traces):  # each user got pages of their own, so what those earned replaces the picks' part
            (window,), (pages, hits) = self.windows, outcome.traces.reshape(-1, 2).T
            shares = self.exposure(outcome)[None] * self.unit_value
            by_user[window.origin] -= window.segment_influence(np.zeros(len(window.origin), np.int8), shares)
            by_user[window.origin] += (hits - pages * (hits.sum() / pages.sum())) / (
                1e6 * pages.sum() * self.schedule.slate
            )
        return np.concatenate([by_user, *unseen])


class _RatingsTrial(Trial):
    def __init__(self, protocol: Interactions, inputs: Inputs, cell: Cell, labels: np.ndarray | None) -> None:
        super().__init__(protocol, inputs, cell, labels)
        self._protocol, (self._users,) = protocol, protocol.windows

    def simulator(self) -> ModelSimulator:
        model, pool = self.learner.model, self.inputs.pool(self._users.origin)
        if not self.inputs.attributes:
            return ModelSimulator(self._cell, model, len(self.on_offer), self._protocol, pool)
        return ChoiceSimulator(self._cell, model, self._protocol, pool, self._users.hits)

    def play_on(self, simulator: ModelSimulator, replicates: range) -> Outcome:
        protocol = self._protocol

        def start(replicate: int) -> np.ndarray:
            if isinstance(simulator, ChoiceSimulator):
                simulator.set_resample(protocol.resample(replicate))
            return protocol.rates_for(replicate, 0, None)

        outcome = protocol.play_on([(simulator, start)], replicates, lambda replicate: {})
        return replace(outcome, traces=simulator.tallies.ravel()) if isinstance(simulator, ChoiceSimulator) else outcome
