"""Impressions with a click column. A replicate resamples the rows."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from ..contextual.inputs import Inputs
from ..contextual.marginals import with_modelled_rates
from ..contextual.on_logs import LogTrial
from ..logs.diagnosis import Diagnosis
from ..logs.examining import examine
from ..logs.priors import PRIOR_DOUBT
from ..logs.production import Production
from ..logs.sentences import assumptions, describe, obstacle
from ..logs.support import Support, position_notes, summarise
from ..logs.visitors import not_known_beforehand
from ..resampling.bootstrap import Bootstrap, cut_windows
from ..schema.dataset import LOG, Dataset
from ..settings import Settings
from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from ..simulate.protocol import CONTEXT, SCHEDULE, Protocol, Rival


class ReplayedLog(Bootstrap):
    name = "log"
    reads = LOG
    options: ClassVar[tuple[str, ...]] = ("windows", "segments", "start", "reward", *SCHEDULE, *CONTEXT)
    measured = ("unsupported",)
    start = "cold"
    production: Production
    method = (
        "Each replicate resamples the log's rows, or its visitors where they return. The policy starts from nothing, "
        "and sees the reward of one of its item's rows in the resample, drawn by the rows' weights. Each impression is "
        "scored by the item's rate in the rows that the resample left out."
    )

    @classmethod
    def create(cls, dataset: Dataset, settings: Settings) -> Protocol:
        whole = examine(dataset, keep_rows=bool(settings.segments))  # segments go by each row's own visitor
        parts = [whole := with_modelled_rates(whole, dataset)]
        if settings.windows > 1:
            cuts = cut_windows(dataset.events, settings.windows, dataset.name)
            parts = [examine(dataset, np.arange(len(dataset.events["item"]))[rows], logged_only=True) for rows in cuts]
            parts = [with_modelled_rates(part, dataset) for part in parts]
        return cls._method_for(settings, parts)(dataset, settings, whole, parts)

    @classmethod
    def _method_for(cls, settings: Settings, parts: list[Diagnosis]) -> type["ReplayedLog"]:
        return cls

    def __init__(self, dataset: Dataset, settings: Settings, whole: Diagnosis, parts: list[Diagnosis]) -> None:
        self.production, self._most_on_a_page = Production(whole), self.most_on_a_page(parts)
        super().__init__(dataset, settings, [part.impressions for part in parts])
        self.support, self._is_weighted = Support(whole), "weight" in whole.events or len(parts) > 1
        self.summary, self.sample_size = summarise(dataset), max(whole.impressions.units, 2)
        self.origins, self.obstacle, self.rewards = (
            describe(whole),
            obstacle(whole, self.start == "warm"),
            self.support.rewards,
        )
        self.notes += self.support.notes + position_notes(whole.impressions)
        self.conditions = {"slate": self.schedule.slate, "start": self.start} if "start" in self.options else {}
        self.assumptions = assumptions(whole, self.production, self.schedule, self.rounds, self.start == "warm")
        if "attributes" in self.options and len(parts) == 1:
            self._found, self.inputs = (
                whole,
                Inputs.of(dataset, settings, not_known_beforehand(whole.log, whole.strata)),
            )

    def make_trial(self, cell: Cell, labels: np.ndarray | None) -> LogTrial:
        return LogTrial(self, self.inputs, cell, labels, self._found)

    def multipliers(self, replicate: int, factor: float) -> np.ndarray:
        return np.array([*np.full((2, self.item_count), factor), self._found.shown == 0])

    def most_on_a_page(self, parts: list[Diagnosis]) -> int:
        living = (part.lives.total(np.ones(len(part.shown))).min() if part.lives else len(part.shown) for part in parts)
        return round(min(living))

    def plan_pages(self, settings: Settings) -> None:
        own = min(self.production.slate, self._most_on_a_page) if "slate" in self.options else 1
        self.schedule = replace(self.schedule, slate=settings.slate or own)
        self.check_slate(self._most_on_a_page)
        self.factors = self.production.factors(self.schedule.slate)

    def history(self, members: np.ndarray) -> dict[str, list]:
        return self.support.history(self.windows[0], members)

    def rival(self, outcome: Outcome, is_today: bool) -> Rival:
        own = self.production.today if is_today and self.support.is_test else self.production.whole
        scale, is_paired = self.units.scale, not self._is_weighted and own is self.production.whole
        influence = np.append(self.windows[0].influence(own.exposure[0] * scale), 0.0) if is_paired else np.zeros(1)
        return Rival(
            np.full(len(outcome.scores), own.mean * scale), influence, 0.0 if is_paired else own.variance**0.5 * scale
        )

    def influence(self, outcome: Outcome) -> np.ndarray:
        pairs = zip(self.windows, self.sensitivities(outcome), strict=True)
        between = 0.0
        if "world" in outcome.measures:  # a contextual cell ran in worlds, and no replay shows how those differ
            world = np.unique(outcome.measures["world"], return_inverse=True)[1]
            between = PRIOR_DOUBT * np.std(np.bincount(world, outcome.scores) / np.bincount(world))
        return np.concatenate([*(window.influence(sensitivity) for window, sensitivity in pairs), [between]])

    def columns(self, outcome: Outcome) -> dict[str, float]:
        return {
            "unsupported": float(outcome.measures["unsupported"].mean()),
            "effective_sample_size": self.support.effective_rows,
            "items_never_logged": self.support.never_logged,
        }

    def handover(self) -> dict[str, Any]:
        return self.support.handover | {"positions": self.production.known_positions}

    def objection(self, shows_gain: bool) -> str:
        return self.support.objection(shows_gain)
