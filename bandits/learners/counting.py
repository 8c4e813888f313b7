"""The learner that counts each item's impressions and rewards in the compiled engine, and ignores the visitor."""

import math
import struct
from array import array
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from tlbandit.errors import InputError

from ..catalogue import Catalogue
from ..engine import serve, state, steps
from ..features.values import Features
from ..kernels.jit import direct
from ..kernels.layout import EXCLUDED, OPEN
from ..kernels.rng import random_streams
from ..policies.compiled import has_propensities
from ..policies.two_level import AnyPolicy, label
from ..positions import LAST_POSITION, positions_on
from ..request import Event, Page, Request, Visitor
from .base import Belief, Learner, LearnerState
from .beliefs import evidence_of, list_beliefs
from .position_model import PositionModel
from .slots import SlotLayout

# For a policy that weighs feedback by propensity, a context token is this tag and the propensity at each level.
_TOKEN_TAG = b"p"
_PROPENSITIES = struct.Struct("<dd")
_NO_ITEM = object()
_ONE_SLOT = array("q", [0])
_ONE_PROPENSITY = array("d", [0.0])


class CountingLearner(Learner):
    """Runs a compiled policy, flat or in two levels, on each item's counts."""

    def __init__(self, catalogue: Catalogue, layout: SlotLayout, reward_scale: float | None) -> None:
        self.policy = layout.engine.policy
        self.catalogue = catalogue
        self.reward_scale = reward_scale
        self.half_life = layout.engine.half_life
        self.layout = layout
        self.positions = PositionModel(catalogue, layout)
        # The engine's rewards are in this unit, so that they vary about as much as clicks. Dividing by a power of two
        # is exact.
        self._unit = 2.0 ** round(math.log2(reward_scale)) if reward_scale else 1.0
        self._select = direct(serve.select)
        self._update = direct(serve.update)
        # Feedback is usually for the last pick, and in a large catalogue a lookup would miss the processor's cache.
        self._last_item: Hashable = _NO_ITEM
        self._last_slot = 0

    @classmethod
    def start(cls, policy: AnyPolicy, catalogue: Catalogue, seed: int | None, reward_scale: float | None) -> Self:
        layout = SlotLayout.create(policy, catalogue)
        layout.engine.restart(random_streams(seed))
        return cls(catalogue, layout, reward_scale)

    # Picking

    def select(self, visitor: Visitor | None) -> Any:
        if not self.catalogue.slots:
            raise InputError("no item is eligible: all have been removed")
        self._last_slot = slot = self._select(self.layout.address)
        self._last_item = item = self.catalogue.items[slot]
        return item

    def select_page(self, request: Request) -> list:
        slots = self._pick(request, with_propensities=False)[0]
        direct(serve.hold_page)(self.layout.address, *slots.buffer_info())
        return self.catalogue.items_in(slots)

    def decide(self, request: Request) -> Page:
        is_exact = self._has_exact_propensities
        slots, propensities, eligible = self._pick(request, with_propensities=True)
        items = self.catalogue.items_in(slots)
        engine = self.layout.engine
        if engine.weighs_feedback:
            contexts = [_TOKEN_TAG + _PROPENSITIES.pack(*engine.propensities[slot]) for slot in slots]
        else:
            contexts = [b""] * len(items)
        factors = self.positions.factors.buffer_info()[0]
        last_position = LAST_POSITION if request.k > 1 else 0
        direct(serve.show_page)(engine.address, *slots.buffer_info(), factors, last_position)
        if last_position:
            self.positions.count_page(items, positions_on(len(items), request.k))
        return Page(items, propensities, contexts, eligible, is_exact)

    @cached_property
    def _has_exact_propensities(self) -> bool:
        """Whether the policy's propensities are exact, and not estimated by sampling.

        Reading this compiles the code for them, or raises `TypeError` if the policy has no propensities.
        """
        levels = self.layout.engine.levels
        for level in levels:
            if not has_propensities(level.policy):
                raise TypeError(f"{label(self.policy)} has no known propensities; use select instead of decide")
            level.compile_propensity()
        return all(level.policy.exact_propensities for level in levels)

    def _eligible(self, request: Request) -> tuple[array, array]:
        """Return the request's candidates and exclusions as slots, in the form that the engine is to be given them."""
        return self.catalogue.eligible(request)

    def _pick(self, request: Request, with_propensities: bool) -> tuple[array, array, int]:
        """Return the slots of a page, their propensities if they are wanted, and the number of eligible items."""
        candidates, excluded = self._eligible(request)
        if request.k > 1:
            self.positions.refit_if_due()
        length = min(request.k, len(self.catalogue.slots))
        slots = _ONE_SLOT * length
        propensities = _ONE_PROPENSITY * length
        try:
            eligible = direct(serve.pick_page)(
                self.layout.address,
                *candidates.buffer_info(),
                *excluded.buffer_info(),
                *slots.buffer_info(),
                propensities.buffer_info()[0],
                with_propensities,
            )
        except BaseException:  # A user's own policy may raise in the middle of a page.
            engine = self.layout.engine
            engine.marks[:] = engine.bandits["_candidate_count"] = 0
            steps.set_statuses(engine.address, np.flatnonzero(engine.item_statuses == EXCLUDED), OPEN)
            raise
        if eligible < length:
            del slots[eligible:], propensities[eligible:]
        return slots, propensities, eligible

    # Learning

    def update(self, item: Hashable, position: int, reward: float, visitor: Visitor | None) -> None:
        slot = self._last_slot if item is self._last_item else self.catalogue.slot(item)
        if self.reward_scale:
            reward = reward / self._unit
        self._update(self.layout.address, slot, 1.0, reward)
        if position:
            self.positions.count(item, position, (1.0, float(reward), 1.0, float(reward)))

    def learn(self, events: Sequence[Event]) -> None:
        if len(events) == 1 and not events[0].shown and events[0].fresh is None:
            self._credit(events[0])
            return
        slots, event_rows = np.unique(self._slots([event.item for event in events]), return_inverse=True)
        amounts = np.array([(event.shown, event.reward, *(event.fresh or event[2:4])) for event in events])
        amounts[:, 1::2] /= self._unit
        sums = np.zeros((len(slots), 4))
        np.add.at(sums, event_rows, amounts)
        serve.merge(self.layout.engine, slots, sums[:, :2].copy(), sums[:, 2:].copy())
        for event, event_amounts in zip(events, amounts.tolist(), strict=True):
            if event.position:
                self.positions.count(event.item, event.position, event_amounts)

    def _credit(self, event: Event) -> None:
        """Add one reward to an impression that is already counted, weighing it by the propensities in its token."""
        slot = self.catalogue.slot(event.item)
        reward = event.reward / self._unit
        if event.context.startswith(_TOKEN_TAG):
            counts = np.array([[0.0, reward]])
            propensities = np.array([_PROPENSITIES.unpack_from(event.context, len(_TOKEN_TAG))])
            serve.merge(self.layout.engine, np.array([slot]), counts, counts, propensities)
        else:
            self._update(self.layout.address, slot, 0.0, reward)
        if event.position:
            self.positions.count(event.item, event.position, (0.0, reward, 0.0, reward))

    def warm_start(self, items: list, counts: np.ndarray, evidence: np.ndarray, visitor: Visitor | None) -> None:
        units = [1, self._unit]
        serve.warm_start(self.layout.engine, self._slots(items), counts / units, evidence / units)

    def inherit(self, other: "CountingLearner") -> None:
        """Take over another learner's counts by page position, and its queue of new items that await a first trial."""
        engine = other.layout.engine
        untried = [other.catalogue.items[slot] for slot in engine.waiting if engine.owed[slot]]
        self.layout.engine.owe_trials(self._slots([item for item in untried if item is not None]))
        self.positions.inherit(other.positions, is_applied=engine.levels[-1].policy._learns)

    def _slots(self, items: list) -> np.ndarray:
        return np.array(list(map(self.catalogue.slot, items)), np.int64)

    # The catalogue

    def put(self, item: Hashable, cluster: Hashable, features: Features) -> None:
        self._before_layout_changes()
        if item not in self.catalogue.slots:
            self.layout.add(item, cluster, features)
            return
        if cluster != self.catalogue.cluster_of(item):
            self.layout.move(item, cluster)
        self.catalogue.put(self.catalogue.slots[item], self.catalogue.as_listed(item), cluster, features)

    def remove(self, item: Hashable) -> None:
        self._before_layout_changes()
        self.layout.remove(item)
        self.positions.forget(item)
        self.layout.shrink()

    def _before_layout_changes(self) -> None:
        """Drop what is cached about the slots and the engine, since a change to the catalogue may replace both."""
        self._last_item = _NO_ITEM
        vars(self).pop("_has_exact_propensities", None)

    # Inspection

    def counts(self, item: Hashable) -> tuple[float, float]:
        shown, reward = self.layout.engine.totals.item(self.catalogue.slot(item))
        return shown, reward * self._unit

    def evidence(self) -> np.ndarray:
        return evidence_of(self.layout.engine, self._slots(list(self.catalogue.slots))) * [1, self._unit]

    def beliefs(self, visitor: Visitor | None) -> list[Belief]:
        return list_beliefs(self.catalogue, self.layout, self._unit)

    def probabilities(self, k: int, among: np.ndarray | None, visitor: Visitor | None, draws: int) -> np.ndarray:
        if not self.catalogue.slots:
            raise InputError("no item is eligible: all have been removed")
        engine = self.layout.engine
        slots = np.fromiter(self.catalogue.slots.values(), np.int64)
        is_eligible = np.ones(len(slots), bool) if among is None else among
        serve.prepare(engine.address, True)
        # The other items stay excluded afterwards, since the next call mostly excludes the same ones.
        is_open = engine.item_statuses[slots] == OPEN
        steps.set_statuses(engine.address, slots[is_eligible & ~is_open], OPEN)
        steps.set_statuses(engine.address, slots[is_open & ~is_eligible], EXCLUDED)
        picks = np.zeros((k, engine.slots))
        serve.sample_pages(engine.address, draws, np.empty(min(k, is_eligible.sum()), np.int64), picks)
        return picks[:, slots] / draws

    # Saving and restoring

    def reseed(self, seed: int | None) -> None:
        self.layout.engine.reseed(seed)

    def state(self) -> LearnerState:
        return LearnerState(
            self.policy,
            self.catalogue.state(),
            self.reward_scale,
            values={"positions": self.positions.state()},
            arrays=state.capture(self.layout.engine),
            ids={"cluster_names": list(self.layout.cluster_names)},
        )

    @classmethod
    def from_state(cls, stored: LearnerState) -> Self:
        catalogue = Catalogue(stored.catalogue)
        cluster_names = list(stored.ids["cluster_names"])
        engine = state.revive(stored.policy, catalogue.has_clusters, stored.arrays, stored.objects)
        is_listed = np.bincount(list(catalogue.slots.values()), minlength=len(catalogue.items)) > 0
        if not np.array_equal(is_listed, engine.item_statuses == OPEN) or len(cluster_names) != len(engine.sizes):
            raise ValueError("its items do not match its counts")
        learner = cls(catalogue, SlotLayout(catalogue, engine, cluster_names), stored.reward_scale)
        learner.positions.restore(stored.values["positions"])
        return learner
