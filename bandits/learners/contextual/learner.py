"""The learner of the `Contextual` policy."""

import copy
import math
from array import array
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from tlbandit.errors import InputError

from ...catalogue import Catalogue
from ...checkpoint import Checkpoint
from ...features import tokens
from ...features.candidates import POPULARITY, Encoded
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
from .priors import first_priors
from .requests import Describer, PendingPicks, encode_eligible
from .sampling import VisitorSampler

_WARM_START_VISITORS = 10  # The column statistics count a warm start's visitor this many times.
# Up to this many warm starts are replayed from scratch when another one arrives.
_MOST_RELEARNT_STARTS = 40
_MOST_SAMPLED_PAGES = 2_000
_MOST_SAMPLED_SCORES = 2e8
_ONE_SCORE = array("f", [0.0, 0.0])
_NO_SLOTS = array("q")
_SMALL_CATALOGUE = 30  # Below this many items, the item encoder is refitted after every change.


class ContextualLearner(Learner):
    """Encodes visitors and items for the contextual model, and updates the model's features as the data changes."""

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
        self.describer = Describer(self.catalogue, reward_scale)
        self._pending = PendingPicks()
        self._items = items
        self._unit = reward_scale or 1.0
        self._select = direct(calls.select)
        self._learn = direct(calls.learn)
        # The warm starts are kept for replay as long as the model has learnt nothing else, which the clock shows.
        self._warm_starts: list[tuple[Reading, list[int], np.ndarray]] = []
        self._clock_after_warm_starts = 0.0
        model.core["amounts"] = bool(reward_scale)
        self.use(model)

    @classmethod
    def start(
        cls,
        policy: Contextual,
        catalogue: Catalogue,
        seed: int | None,
        reward_scale: float | None,
        item_encoder: ItemEncoder | None = None,
    ) -> Self:
        """Return an untrained learner. Pass an `item_encoder` only if it was fitted to these items and clusters."""
        items = ItemSlots(catalogue)
        item_encoder, item_features = items.encode_all(item_encoder)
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
        self.describer.use(model)
        self._longest_page = 1  # the longest page for which the model is known to have position features

    # Picking

    def select(self, visitor: Visitor | None) -> Any:
        if not self.catalogue.slots:
            raise InputError("no item is eligible: all have been removed")
        if self.describer.has_popularity:
            return self.select_page(Request(visitor=visitor))[0]
        context = self._encode(visitor)
        return self.catalogue.items[self._select(self._address, context.buffer_info()[0])]

    def select_page(self, request: Request) -> list:
        candidates, excluded = self.catalogue.eligible(request)
        encoded = self._encode_candidates(request, candidates)
        slots = self._pick(request, candidates, excluded, encoded)[1]
        items = self.catalogue.items_in(slots)
        if encoded is not None:
            no_scores = _ONE_SCORE * len(slots)
            contexts = self.describer.context_tokens(no_scores, self.describer.rounded_picks(len(slots)), b"")
            for item, context in zip(items, contexts, strict=True):
                self._pending.expect(item, tokens.split(context)[3])
            self._pending.keys_seen = list(encoded)
            self.describer.learn_request(_NO_SLOTS, no_scores)
        return items

    def decide(self, request: Request) -> Page:
        candidates, excluded = self.catalogue.eligible(request)
        encoded = self._encode_candidates(request, candidates)
        if (request.visitor or encoded) and request.k:
            self._observe(request.visitor, encoded or ())
        context, slots, eligible = self._pick(request, candidates, excluded, encoded)
        propensities = self._propensities[: len(slots)].tolist()
        steps = None if encoded is None else self.describer.rounded_picks(len(slots))
        if self._row_of_slot is not None:
            self._give_rows(slots)
        scores = _ONE_SCORE * len(slots)
        page = array("q", slots)
        where = self._address, context.buffer_info()[0], steps.buffer_info()[0] if steps else 0
        direct(calls.show_page)(*where, *page.buffer_info(), scores.buffer_info()[0])
        shown = self._items.shown
        for slot in slots:
            shown[slot] += 1
        packed = self.model.encoder.pack(request.visitor)
        if steps is None:
            contexts = tokens.join_all(scores, packed)
        else:
            contexts = self.describer.context_tokens(scores, steps, packed)
            self.describer.learn_request(page, scores)
        return Page(self.catalogue.items_in(slots), propensities, contexts, eligible, True)

    def _encode_candidates(self, request: Request, candidates: array) -> Encoded | None:
        """Return the features that the caller gave for the `candidates`, or None if they have no features at all.

        If there are features, the model gains the built-in ones that it lacks, and `candidates` loses its duplicates.
        """
        if request.described:
            encoded = encode_eligible(request, self.catalogue, len(candidates))
        elif request.history or self.describer.has_popularity:
            encoded = {}
            if candidates:
                candidates[:] = array("q", list(dict.fromkeys(candidates)))
        else:
            return None
        self.allow_for_keys(encoded, bool(request.history))
        return encoded

    def _pick(
        self, request: Request, candidates: array, excluded: array, encoded: Encoded | None
    ) -> tuple[array, list[int], int]:
        """Pick a page, and return the visitor's sparse features, the page's slots, and the number of eligible items."""
        length = min(request.k, len(candidates) or len(self.catalogue.slots))
        if length > self._longest_page:
            self._allow_for_positions(length)
        if encoded is not None:
            self.describer.load(encoded, request.history, candidates)
        context = self._encode(request.visitor)
        where = self._address, context.buffer_info()[0], encoded is not None
        eligible = direct(calls.pick_page)(*where, *candidates.buffer_info(), *excluded.buffer_info(), length)
        return context, self._page[: min(length, eligible)].tolist(), eligible

    # The features

    def _allow_for_positions(self, length: int) -> None:
        """Give the model the features for the positions of a page of this length, if it lacks them."""
        encoder = self.model.encoder
        if (bands := bands_of(length)) > encoder.position_bands:
            self._use_encoder(FeatureEncoder(encoder.rules, bands))
        self._longest_page = length

    def allow_for_keys(self, keys: Collection[int], has_history: bool = False) -> None:
        """Add to the model the built-in candidate features among `keys`, and those of a history if `has_history`.

        Features that the caller defined are not added here, but when the encoder is next chosen from the statistics.
        """
        if lacking := self.describer.lacking_keys(keys, has_history):
            self._use_encoder(self.model.encoder.with_candidate_keys(lacking))

    def _observe(self, visitor: Visitor | None, candidate_keys: Iterable[int]) -> None:
        """Add a sample of the requests to the column statistics, and choose the model's features anew when due."""
        sampler = self.sampler
        if sampler.to_skip:
            sampler.to_skip -= 1
            return
        reading = read(visitor, sampler.statistics.names) + [(key, 1.0) for key in candidate_keys]
        if sampler.observe(reading, is_exact=True):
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
        """Make sure that the model has a row of posterior storage for each of these items, enlarging it if need be."""
        for slot in slots:
            if self._row_of_slot is not None and self._row_of_slot[slot] == NONE and not self.model.add_row(slot):
                self.use(self.model.rearranged(self.model.encoder, more_slots=list(slots)))

    # Learning

    def update(self, item: Hashable, position: int, reward: float, visitor: Visitor | None) -> None:
        slot = self.catalogue.slot(item)
        pick = self._pending.settle(item) if self._pending else b""
        if visitor or pick:
            self._observe(visitor, self._pending.keys_seen if pick else ())
        if self._row_of_slot is not None:
            self._give_rows([slot])
        context = self._encode(visitor)
        if pick or self.describer.has_popularity:
            context = self.describer.learn_event(context, Event(item, position, 1.0, reward), pick, 0.0, 0.0)
        from_top = position - 1 if position else 0
        self._learn(self._address, context.buffer_info()[0], slot, from_top, 1.0, reward / self._unit, 0.0, 0.0)
        self._items.shown[slot] += 1
        self._items.reward[slot] += reward

    def context_of(self, item: Hashable, visitor: Visitor | None) -> bytes:
        return tokens.join(tokens.NO_SCORE, self._pending.updated.get(item, b""), self.model.encoder.pack(visitor))

    def learn(self, events: Sequence[Event]) -> None:
        # The model's features are updated first, so that even the earliest of these events is learnt with them.
        for event in events:
            if event.shown and event.context and event.position <= 1:
                self._observe_packed(*tokens.split(event.context)[2:])
            if event.position > self._longest_page:
                self._allow_for_positions(event.position)
        if self._row_of_slot is not None:
            self._give_rows([self.catalogue.slot(event.item) for event in events])
        last_packed = None
        for item, position, shown, reward, token, fresh in events:
            slot = self.catalogue.slot(item)
            mean, variance, packed, pick = tokens.split(token)
            if packed != last_packed:  # The events of one page follow each other.
                visitor_row = self.model.encoder.row(tokens.unpack(packed))
                last_packed = packed
            context = visitor_row
            if pick or self.describer.has_popularity:
                learnt = Event(item, position, *(fresh or (shown, reward)))
                context = self.describer.learn_event(context, learnt, pick, mean, variance)
            self._learn_sums(slot, context, position, *(fresh or (shown, reward)), mean, variance)
            self._items.shown[slot] += shown
            self._items.reward[slot] += reward

    def _observe_packed(self, packed: bytes, pick: bytes) -> None:
        """Sample another worker's request for the column statistics, and update the model's features if need be.

        `packed` holds the visitor's attributes and `pick` the item's per-request features, both from a context token.
        """
        features = tokens.unpack_pick(pick)[0] if pick else []
        self.allow_for_keys([key for key, _ in features])
        sampler = self.sampler
        if sampler.to_skip:
            sampler.to_skip -= 1
        elif (packed or features) and sampler.observe(tokens.unpack(packed) + features, is_exact=False):
            self._review()

    def _learn_sums(
        self, slot: int, context: array, position: int, shown: float, reward: float, mean: float, variance: float
    ) -> None:
        """Teach the model any number of impressions and their reward, which may include rewards for earlier ones.

        `mean` and `variance` are those of the item's score when it was picked, or 0 if they are not known.
        """
        where = self._address, context.buffer_info()[0], slot, max(position - 1, 0)
        reward /= self._unit
        immediate_reward = reward if shown and self.reward_scale else min(reward, shown)
        if shown > 1e-9:
            self._learn(*where, shown, immediate_reward, mean, variance)
        late_reward = reward - immediate_reward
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
        # A visitor's encoding depends on the other visitors seen, so the first few warm starts are replayed each time.
        is_untouched = self.model.core["clock"] == self._clock_after_warm_starts
        relearns = is_untouched and len(self._warm_starts) < _MOST_RELEARNT_STARTS
        if relearns:
            starts = self._warm_starts + starts
            self.model.forget()
        for start_reading, start_slots, start_evidence in starts:
            self._give_rows(start_slots)
            context = self.model.encoder.row(self.model.encoder.rounded(start_reading))
            for slot, (shown, reward) in zip(start_slots, start_evidence.tolist(), strict=True):
                self._learn_sums(slot, self.describer.with_popularity(context, slot), 0, shown, reward, 0.0, 0.0)
        self._warm_starts = starts if relearns else []
        self._clock_after_warm_starts = float(self.model.core["clock"]) if relearns else -1.0
        self.model.refit_briefly(5)

    def start_from(self, histories: Sequence[Sequence[Hashable]]) -> None:
        """Learn which items go together, and which are popular, from the items that each person chose beforehand."""
        self.describer.start_from(histories, histories)
        self.allow_for_keys([POPULARITY])
        self.model.arrays["priors"][:] = first_priors(self.model.encoder, len(self.item_encoder.groups))
        self.model.refit()

    def checkpoint(self, most_bytes: float) -> Checkpoint:
        """Return a snapshot of the model, from which another worker or an exported bandit can start.

        The items with the least data are left out, so that the items' posteriors fit in `most_bytes`. The models of
        visitors' histories may take a further `most_bytes` / 2.
        """
        further = {"sampler": self.sampler.to_dict(), "reward_scale": self.reward_scale}
        checkpoint = checkpoints.take(self._items, self.model, most_bytes, further)
        self.describer.add_state(checkpoint.values, checkpoint.arrays, most_bytes / 2)
        return checkpoint

    def adopt(self, checkpoint: Checkpoint, counts: Mapping[Any, tuple[float, float]]) -> None:
        """Merge another worker's checkpoint into the model, in place of these missed (times shown, reward) by item."""
        if checkpoint.impressions >= self.model.core["clock"]:
            self.sampler = VisitorSampler.from_dict(checkpoint.values["sampler"])
        self.item_encoder, model = checkpoints.adopt(checkpoint, counts, self._items, self.model, self.reward_scale)
        self.use(model)
        self.describer.take_state(checkpoint.values, checkpoint.arrays, is_foreign=True)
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
        if self.describer.history:
            self.describer.history.open(slot)
        self.model.clear(slot)
        self.model.use_slots(len(self.catalogue.items))
        self.model.arrays["is_open"][slot] = 1
        self.model.core["on_offer"] = len(self.catalogue.slots)

    def remove(self, item: Hashable) -> None:
        slot = self._items.remove(item)
        if self.describer.history:
            self.describer.history.close(slot)
        self._pending.updated.pop(item, None)
        self.model.arrays["is_open"][slot] = 0
        self.model.core["on_offer"] -= 1

    # Inspection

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
        if is_described := bool(self.model.encoder.candidate_keys):
            self.describer.load_typical()
        return list_beliefs(self._items, self.model, self.model.encoder.row(read(visitor)), is_described, self._unit)

    def probabilities(self, k: int, among: np.ndarray | None, visitor: Visitor | None, draws: int) -> np.ndarray:
        """Return each item's share of each position, shape (k, items). It is exact for the first position."""
        on_offer = np.fromiter(self.catalogue.slots.values(), np.int64)
        columns = np.arange(len(on_offer)) if among is None else np.flatnonzero(among)
        if not len(columns):
            raise InputError("no item is eligible")
        candidates = array("q", on_offer[columns].tolist())
        column_of = dict(zip(candidates, columns.tolist(), strict=True))
        encoded = self._encode_candidates(Request(), candidates)
        shares = np.zeros((k, len(on_offer)))
        pages = int(min(draws, _MOST_SAMPLED_PAGES, _MOST_SAMPLED_SCORES / len(columns))) if k > 1 else 0
        for _ in range(pages):
            slots = self._pick(Request(k, visitor=visitor), candidates, _NO_SLOTS, encoded)[1]
            for position, slot in enumerate(slots):
                shares[position, column_of[slot]] += 1 / pages
        self._pick(Request(visitor=visitor), candidates, _NO_SLOTS, encoded)
        shares[0, columns] = self.model.last_pick_probabilities(len(columns))
        return shares

    # Saving and restoring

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
        self.describer.add_state(values, arrays)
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
        learner = cls(stored.policy, items, item_encoder, model, sampler, stored.reward_scale)
        learner.describer.take_state(values, arrays, is_foreign=False)
        return learner
