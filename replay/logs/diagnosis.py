"""How a log was made, and so how its rows must be weighed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..identify.availability import Lives
from ..logged.clock import Clock
from ..resampling.impressions import Impressions
from ..resampling.rows import Events, counts_of, summed
from ..schema.association import crossed
from ..schema.circumstances import CANDIDATES, Circumstances
from ..schema.units import Units
from . import propensities, visitors
from .drift import Periods
from .visitors import Strata

MOST_TESTED = 400_000  # rows; what these cannot show is too slight to matter
MOST_UNKNOWN = 1 / 3  # of a figure's picks; past this it is withheld


@dataclass(frozen=True)
class Propensities:
    """The log's own."""

    values: np.ndarray
    implied: float  # the number of items that they suggest a choice among
    are_real: bool
    are_conditional: bool  # on the items above
    follow_the_visitor: bool  # in ways that the strata do not explain
    foresee_clicks: bool

    @property
    def weigh(self) -> bool:
        return self.are_real and self.follow_the_visitor


@dataclass(frozen=True)
class Diagnosis:
    events: Events  # with each row's `weight`, `stratum`, `period`, `visitor` and `today`, where they matter
    log: Circumstances
    items: np.ndarray  # as rows of the catalogue
    ids: np.ndarray  # by item, as is the next
    shown: np.ndarray
    clock: Clock | None
    lives: Lives | None  # None without a clock
    adapted: bool  # the choice of item went with time
    is_uniform: bool
    strata: Strata
    propensities: Propensities | None
    periods: Periods
    favour: np.ndarray | None  # by item: its showings before the logger could have learnt much from this log
    units: Units
    keeps_rows: bool
    modelled: np.ndarray | None = (
        None  # [draw, item]: rates from a model of the visitors, in place of the weighted rows'
    )

    @cached_property
    def impressions(self) -> Impressions:
        return self.model(self.events if self.keeps_rows else summed(self.events))

    def model(self, events: Events) -> Impressions:
        """Of these rows, which are its `events`, perhaps summed or with more columns."""
        return Impressions(events, self.items, self.periods.levels, bool(self.units.name))

    @cached_property
    def hides_its_grounds(self) -> bool:
        """Whether the logger went by something about the visitor that the log lacks, and no weights can undo."""
        if self.strata.too_fine and not (self.propensities and self.propensities.are_real):
            return True
        if self.propensities:
            return self.propensities.foresee_clicks and not self.propensities.are_real
        if not self.log.claims_certainty or self.log.decision_ids is not None or self.adapted or self.strata.names:
            return False
        rows = np.flatnonzero(self.events.get("position", 0 * self.events["item"]) == 0)[:MOST_TESTED]
        time, visitor = (None if own is None else own[rows] for own in (self.log.time, self.log.visitor))
        return "count" not in self.events and propensities.differs_by_visitor(self.events["item"][rows], time, visitor)

    @property
    def has_turnover(self) -> bool:
        return self.lives is not None and not self.lives.is_fixed

    @cached_property
    def life_shares(self) -> np.ndarray:
        """[start or end, item]: the share of the impressions that were made before it."""
        if self.clock is None or self.lives is None:
            return np.outer([0.0, 1.0], np.ones(len(self.shown)))
        return self.clock.bounds[[self.lives.start, self.lives.end]]

    @property
    def time_on_offer(self) -> np.ndarray:
        return self.life_shares[1] - self.life_shares[0]

    @property
    def clicked_rows(self) -> np.ndarray:
        """In order of time."""
        rows = np.flatnonzero(self.events["click"])
        return rows if self.log.time is None else rows[np.lexsort([self.events["item"][rows], self.log.time[rows]])]

    def tokens(self, rows: np.ndarray) -> list[str]:
        return self.log.tokens(rows, self.ids[self.events["item"][rows]])

    @cached_property
    def unseen(self) -> np.ndarray:
        """By item: the chance that it was never shown by rule, so that the others say nothing about it."""
        unseen, offered = np.zeros(len(self.shown)), self.time_on_offer > 0
        eligible = self.log.eligible
        if eligible is None or not np.any(eligible >= offered.sum()):  # else the logger knew as little as we do
            unseen[offered] = visitors.ruled_out(self.shown[offered])
        return unseen

    @cached_property
    def ruled_out(self) -> list[np.ndarray]:
        """For each of the strata's margins, [item, level]: the chance that such visitors could never see the item."""
        tables, logged = [], self.shown > 0
        if (
            self.log.decision_ids is not None
            and CANDIDATES not in self.strata.names
            and (len(self.strata.names) == 1 or self.log.saw_visitors)
        ):
            return []  # a bandit may try any item on anyone
        for level in self.strata.margins:
            tables.append(crossed(self.events["item"], level, self.events.get("count"), len(logged)))
            tables[-1][logged] = visitors.ruled_out(tables[-1][logged])
        return tables

    @cached_property
    def kept_from(self) -> np.ndarray:
        """By item, the share of the visitors who could never see it."""
        count = counts_of(self.events)
        shares = [
            table @ np.bincount(level, count) / count.sum()
            for table, level in zip(self.ruled_out, self.strata.margins, strict=False)
        ]
        return np.max([np.zeros(len(self.shown)), *shares], axis=0)

    @property
    def is_mostly_unseen(self) -> bool:
        return self.average(self.unseen) > MOST_UNKNOWN

    @cached_property
    def to_serve(self) -> np.ndarray:
        """The items that an export has: those on offer at the end, of which the log must not miss too many."""
        living = self.lives.at_the_end if self.lives else np.ones(len(self.shown), bool)
        return living & (self.shown > 0) if self.is_mostly_unseen else living

    def average(self, values: np.ndarray) -> float:
        """Over the items that a uniform pick would show."""
        return float(np.average(values, weights=self.time_on_offer))
