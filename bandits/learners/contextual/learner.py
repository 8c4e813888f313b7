"""The learner of the `Contextual` policy."""

import copy
import math
from array import array
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from tlbandit.errors import InputError

from ...catalogue import Catalogue
from ...checkpoint import Checkpoint
from ...features import tokens
from ...features.encoder import FeatureEncoder
from ...features.items import ItemEncoder
from ...features.values import Features, Reading, read
from ...kernels.jit import direct
from ...kernels.layout import NONE
from ...policies.contextual import Contextual
from ...request import Event, Page, Request, Visitor
from ..base import Belief, Learner, LearnerState
from . import calls, checkpoints
from .beliefs import list_beliefs, usual_counts
from .items import ItemSlots
from .model import Model, bands_of, most_features, slots_for
from .sampling import VisitorSampler

_WARM_START_VISITORS = 10  # The column statistics count a warm start's visitor this many times.
_MOST_RELEARNT_STARTS = 40
_MOST_SAMPLED_PAGES = 2_000
_MOST_SAMPLED_SCORES = 2e8
_ONE_SCORE = array("f", [0.0, 0.0])
_SMALL_CATALOGUE = 30  # Below this many items, every change fits the item encoder anew.


class ContextualLearner(Learner):
    """Encodes visitors and items for the contextual model, and keeps its features in step with what they bring."""

    uses_context = True

    def __init__(
        self,
        policy: Contextual,
        items: ItemSlots,
        item_encoder: ItemEncoder,
        model: Model,
        sampler: VisitorSampler,
        reward_scale: float | None,
    ) -> None:
        self.policy = policy
        self.catalogue = items.catalogue
        self.reward_scale = reward_scale
        self.half_life = model.half_life
        self.item_encoder = item_encoder
        self.sampler = sampler
        self._items = items
        self._unit = reward_scale or 1.0
        self._select = direct(calls.select)
        self._learn = direct(calls.learn)
        # While they are all that it has learnt, these are its warm starts and the clock after the last of them.
        self._warm_starts: list[tuple[Reading, list[int], np.ndarray]] = []
        self._clock_after_warm_starts = 0.0
        model.core["amounts"] = bool(reward_scale)
        self.use(model)

    @classmethod
    def start(cls, policy: Contextual, catalogue: Catalogue, seed: int | None, reward_scale: float | None) -> Self:
        items = ItemSlots(catalogue)
        item_encoder, item_features = items.encode_all()
        model = Model.sized_for(FeatureEncoder(), item_features, item_encoder.groups, policy.half_life or 0.0, 0)
        count = len(catalogue.items)
        model.use_slots(count)
        model.arrays["is_open"][:count] = 1
        model.core["on_offer"] = count
        model.reseed(seed)
        model.refit()
        return cls(policy, items, item_encoder, model, VisitorSampler(), reward_scale)

    def use(self, model: Model) -> None:
        """Switch to this model, whose slots must be the catalogue's."""
        self.model = model
        self._address = model.address
        self._encode = model.encoder.encode
        self._page = memoryview(model.scratch["page"])  # type: ignore[arg-type]
        self._propensities = memoryview(model.scratch["propensities"])  # type: ignore[arg-type]
        self._row_of_slot = None if model.is_dense else memoryview(model.arrays["row_of_slot"])  # type: ignore[arg-type]
        self._longest_page = 1  # for which the model is known to have the positions' features

    # Picking

    def select(self, visitor: Visitor | None) -> Any:
        if not self.catalogue.slots:
            raise InputError("no item is eligible: all have been removed")
        context = self._encode(visitor)
        return self.catalogue.items[self._select(self._address, context.buffer_info()[0])]

    def select_page(self, request: Request) -> list:
        slots = self._pick(request, *self.catalogue.eligible(request))[1]
        return self.catalogue.items_in(slots)

    def decide(self, request: Request) -> Page:
        candidates, excluded = self.catalogue.eligible(request)
        if request.visitor and request.k:
            self._observe(request.visitor)
        context, slots, eligible = self._pick(request, candidates, excluded)
        propensities = self._propensities[: len(slots)].tolist()
        if self._row_of_slot is not None:
            self._give_rows(slots)
        scores = _ONE_SCORE * len(slots)
        page = array("q", slots)
        direct(calls.show_page)(self._address, context.buffer_info()[0], *page.buffer_info(), scores.buffer_info()[0])
        shown = self._items.shown
        for slot in slots:
            shown[slot] += 1
        contexts = tokens.join_all(scores, self.model.encoder.pack(request.visitor))
        return Page(self.catalogue.items_in(slots), propensities, contexts, eligible, True)

    def _pick(self, request: Request, candidates: array, excluded: array) -> tuple[array, list[int], int]:
        """Return the visitor's sparse row, the slots of a page, and the number of items that were eligible."""
        length = min(request.k, len(candidates) or len(self.catalogue.slots))
        if length > self._longest_page:
            self._allow_for_positions(length)
        context = self._encode(request.visitor)
        eligible = direct(calls.pick_page)(
            self._address, context.buffer_info()[0], *candidates.buffer_info(), *excluded.buffer_info(), length
        )
        return context, self._page[: min(length, eligible)].tolist(), eligible

    # The features

    def _allow_for_positions(self, length: int) -> None:
        """Give the model the features for the positions of a page of this length, if it lacks them."""
        encoder = self.model.encoder
        if (bands := bands_of(length)) > encoder.position_bands:
            self._use_encoder(FeatureEncoder(encoder.rules, bands))
        self._longest_page = length

    def _observe(self, visitor: Visitor) -> None:
        """Count a visitor in the column statistics if it is in their sample, and review the features when due."""
        sampler = self.sampler
        if sampler.to_skip:
            sampler.to_skip -= 1
        elif sampler.observe(read(visitor, sampler.statistics.names), is_exact=True):
            self._review()

    def _review(self) -> None:
        self._use_encoder(self.sampler.review(self.model.encoder, most_features(self.model.slots)))

    def _use_encoder(self, encoder: FeatureEncoder) -> None:
        """Switch to this encoder, and lay the model out anew if it has other features."""
        if encoder.features == self.model.encoder.features:
            self.model.encoder = encoder
            self.use(self.model)
        else:
            self.use(self.model.rearranged(encoder))
            self.model.refit_briefly()

    def _give_rows(self, slots: Iterable[int]) -> None:
        """Make sure that these slots have rows, moving to a model with room for more if need be."""
        for slot in slots:
            if self._row_of_slot is not None and self._row_of_slot[slot] == NONE and not self.model.add_row(slot):
                self.use(self.model.rearranged(self.model.encoder, more_slots=list(slots)))

    # Learning

    def update(self, item: Hashable, position: int, reward: float, visitor: Visitor | None) -> None:
        slot = self.catalogue.slot(item)
        if visitor:
            self._observe(visitor)
        if self._row_of_slot is not None:
            self._give_rows([slot])
        context = self._encode(visitor)
        from_top = position - 1 if position else 0
        self._learn(self._address, context.buffer_info()[0], slot, from_top, 1.0, reward / self._unit, 0.0, 0.0)
        self._items.shown[slot] += 1
        self._items.reward[slot] += reward

    def context_of(self, visitor: Visitor | None) -> bytes:
        return tokens.TAG + tokens.NO_SCORE + self.model.encoder.pack(visitor)

    def learn(self, events: Sequence[Event]) -> None:
        # The features come first, so that the earliest of another worker's events are learnt with them too.
        for event in events:
            if event.shown and event.context and event.position <= 1:
                self._observe_packed(tokens.split(event.context)[2])
            if event.position > self._longest_page:
                self._allow_for_positions(event.position)
        if self._row_of_slot is not None:
            self._give_rows([self.catalogue.slot(event.item) for event in events])
        last_packed = None
        for item, position, shown, reward, token, fresh in events:
            slot = self.catalogue.slot(item)
            mean, variance, packed = tokens.split(token)
            if packed != last_packed:  # The events of one page follow each other.
                context = self.model.encoder.row(tokens.unpack(packed))
                last_packed = packed
            self._learn_sums(slot, context, position, *(fresh or (shown, reward)), mean, variance)
            self._items.shown[slot] += shown
            self._items.reward[slot] += reward

    def _observe_packed(self, packed: bytes) -> None:
        """Treat the packed reading of another worker's visitor as `_observe` treats a visitor of this one."""
        sampler = self.sampler
        if sampler.to_skip:
            sampler.to_skip -= 1
        elif packed and sampler.observe(tokens.unpack(packed), is_exact=False):
            self._review()

    def _learn_sums(
        self, slot: int, context: array, position: int, shown: float, reward: float, mean: float, variance: float
    ) -> None:
        """Teach the model any number of impressions and their reward, which may include rewards for earlier ones.

        `mean` and `variance` are those of a context token.
        """
        where = self._address, context.buffer_info()[0], slot, max(position - 1, 0)
        reward /= self._unit
        own_reward = reward if shown and self.reward_scale else min(reward, shown)
        if shown > 1e-9:
            self._learn(*where, shown, own_reward, mean, variance)
        late_reward = reward - own_reward
        if late_reward > 1e-9:
            late_events = 1 if self.reward_scale else math.ceil(late_reward - 1e-9)
            for _ in range(late_events):
                self._learn(*where, 0.0, late_reward / late_events, mean, variance)

    def warm_start(self, items: list, counts: np.ndarray, evidence: np.ndarray, visitor: Visitor | None) -> None:
        slots = list(map(self.catalogue.slot, items))
        for slot, (shown, reward) in zip(slots, counts.tolist(), strict=True):
            self._items.shown[slot] += shown
            self._items.reward[slot] += reward
        statistics = self.sampler.statistics
        reading = read(visitor, statistics.names)
        if reading:
            for _ in range(_WARM_START_VISITORS):
                statistics.observe(reading)
            self._review()
        is_informative = evidence[:, 0] > 0
        starts = [(reading, np.array(slots, int)[is_informative].tolist(), evidence[is_informative])]
        # What one visitor's values stand for only shows beside the others', so the first few are learnt anew each time.
        is_untouched = self.model.core["clock"] == self._clock_after_warm_starts
        relearns = is_untouched and len(self._warm_starts) < _MOST_RELEARNT_STARTS
        if relearns:
            starts = self._warm_starts + starts
            self.model.forget()
        for start_reading, start_slots, start_evidence in starts:
            self._give_rows(start_slots)
            context = self.model.encoder.row(self.model.encoder.rounded(start_reading))
            for slot, (shown, reward) in zip(start_slots, start_evidence.tolist(), strict=True):
                self._learn_sums(slot, context, 0, shown, reward, 0.0, 0.0)
        self._warm_starts = starts if relearns else []
        self._clock_after_warm_starts = float(self.model.core["clock"]) if relearns else -1.0
        self.model.refit_briefly(5)

    def checkpoint(self, most_bytes: float) -> Checkpoint:
        """Return what it has learnt in a form that another learner can adopt, leaving items out past `most_bytes`."""
        further = {"sampler": self.sampler.to_dict(), "reward_scale": self.reward_scale}
        return checkpoints.take(self._items, self.model, most_bytes, further)

    def adopt(self, checkpoint: Checkpoint, counts: Mapping[Any, tuple[float, float]]) -> None:
        """Add these (times shown, reward) `counts` by item, and learn from the checkpoint that stands for them."""
        if checkpoint.impressions >= self.model.core["clock"]:
            self.sampler = VisitorSampler.from_dict(checkpoint.values["sampler"])
        self.item_encoder, model = checkpoints.adopt(checkpoint, counts, self._items, self.model, self.reward_scale)
        self.use(model)
        if len(model.encoder.features) > most_features(model.slots):
            self._review()
        self.model.refit(6)
        for item, (shown, reward) in counts.items():
            slot = self.catalogue.slot(item)
            self._items.shown[slot] += shown
            self._items.reward[slot] += reward

    # The catalogue

    def put(self, item: Hashable, cluster: Hashable, features: Features) -> None:
        slot = self.catalogue.slots.get(item)
        if slot is None:
            slot = self._items.add(item, cluster, features)
            self._open(slot)
        else:
            self.catalogue.put(slot, self.catalogue.items[slot], cluster, features)
            self._items.changes += 1
        slot_count = len(self.catalogue.items)
        if 4 * self._items.changes >= slot_count or slot_count < _SMALL_CATALOGUE:
            self.item_encoder, item_features = self._items.encode_all()
            self.use(self.model.rearranged(self.model.encoder, item_features, self.item_encoder.groups))
            self.model.refit_briefly(5)
            return
        [row] = self.item_encoder.rows(self._items.described([slot]))
        item_features = self.model.arrays["item_features"]
        if len(row) > item_features.shape[1]:  # It has more features set than any item so far.
            widened = np.pad(item_features, [(0, 0), (0, len(row) - item_features.shape[1])])
            self.use(self.model.rearranged(self.model.encoder, widened))
        self.model.describe(slot, row)

    def _open(self, slot: int) -> None:
        """Put a slot on offer for a new item, after making room for it or forgetting the item that it had."""
        if slot == self.model.slots:
            more_slots = slots_for(slot + slot // 8) - slot
            item_features = np.pad(self.model.arrays["item_features"], [(0, more_slots), (0, 0)])
            self.use(self.model.rearranged(self.model.encoder, item_features))
        if slot < self.model.core["used"]:
            self._clock_after_warm_starts = -1.0
        self.model.clear(slot)
        self.model.use_slots(len(self.catalogue.items))
        self.model.arrays["is_open"][slot] = 1
        self.model.core["on_offer"] = len(self.catalogue.slots)

    def remove(self, item: Hashable) -> None:
        self.model.arrays["is_open"][self._items.remove(item)] = 0
        self.model.core["on_offer"] -= 1

    # What it has learnt

    @property
    def attributes(self) -> list[str]:
        """The names of the visitors' attributes that have features."""
        return [name for key, name in self.sampler.statistics.names.items() if key in self.model.encoder.rules]

    def counts(self, item: Hashable) -> tuple[float, float]:
        slot = self.catalogue.slot(item)
        return self._items.shown[slot], self._items.reward[slot]

    def evidence(self) -> np.ndarray:
        return usual_counts(self.model)[list(self.catalogue.slots.values())] * [1, self._unit]

    def beliefs(self, visitor: Visitor | None) -> list[Belief]:
        return list_beliefs(self._items, self.model, self.model.encoder.row(read(visitor)), self._unit)

    def probabilities(self, k: int, among: np.ndarray | None, visitor: Visitor | None, draws: int) -> np.ndarray:
        """Return each item's share of each position, shape (k, items). It is exact for the first position."""
        on_offer = np.fromiter(self.catalogue.slots.values(), np.int64)
        columns = np.arange(len(on_offer)) if among is None else np.flatnonzero(among)
        if not len(columns):
            raise InputError("no item is eligible")
        candidates = array("q", on_offer[columns].tolist())
        column_of = dict(zip(candidates, columns.tolist(), strict=True))
        shares = np.zeros((k, len(on_offer)))
        pages = int(min(draws, _MOST_SAMPLED_PAGES, _MOST_SAMPLED_SCORES / len(columns))) if k > 1 else 0
        for _ in range(pages):
            for position, slot in enumerate(self._pick(Request(k, visitor=visitor), candidates, array("q"))[1]):
                shares[position, column_of[slot]] += 1 / pages
        self._pick(Request(visitor=visitor), candidates, array("q"))
        chances = self.model.scratch["chances"][: len(columns)]
        uniform_share = self.model.core["uniform_share"]
        shares[0, columns] = (1 - uniform_share) * chances / chances.sum() + uniform_share / len(columns)
        return shares

    # Its state

    def reseed(self, seed: int | None) -> None:
        self.model.reseed(seed)

    def state(self) -> LearnerState:
        model_values, model_arrays = self.model.state()
        item_encoder_values, projections = self.item_encoder.state()
        values = {
            "model": model_values,
            "encoder": self.model.encoder.to_dict(),
            "sampler": self.sampler.to_dict(),
            "item_encoder": item_encoder_values,
            "changes": self._items.changes,
            "retired": list(self._items.retired),
        }
        totals = np.column_stack([self._items.shown, self._items.reward])
        arrays = copy.deepcopy(model_arrays) | projections | {"totals": totals}
        return LearnerState(self.policy, self.catalogue.state(), self.reward_scale, values, arrays)

    @classmethod
    def from_state(cls, stored: LearnerState) -> Self:
        assert isinstance(stored.policy, Contextual)
        values, arrays = stored.values, stored.arrays
        catalogue = Catalogue(stored.catalogue)
        items = ItemSlots(catalogue)
        items.shown, items.reward = (array("d", column.tobytes()) for column in arrays["totals"].astype(float).T)
        items.changes = values["changes"]
        items.retired = list(values["retired"])
        item_encoder = ItemEncoder.from_state(values["item_encoder"], arrays)
        encoder = FeatureEncoder.from_dict(values["encoder"])
        model = Model.from_state(encoder, item_encoder.groups, stored.policy.half_life or 0.0, values["model"], arrays)
        model.check()
        has_same_items = sorted(catalogue.slots.values()) == np.flatnonzero(arrays["is_open"]).tolist()
        if not has_same_items or not len(catalogue.items) == len(items.shown) == model.core["used"]:
            raise ValueError("its items do not match its model")
        sampler = VisitorSampler.from_dict(values["sampler"])
        return cls(stored.policy, items, item_encoder, model, sampler, stored.reward_scale)
