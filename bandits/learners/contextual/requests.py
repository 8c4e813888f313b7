"""Turns a request's candidate features and history into features of the contextual model."""

import math
from array import array
from collections import deque
from collections.abc import Collection, Hashable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from ...catalogue import Catalogue
from ...features import tokens
from ...features.candidates import MATCH_VARIANCE, POPULARITY, PRIOR_WEIGHTS, Encoded, encode_candidates
from ...features.encoder import NUMBER
from ...features.values import Reading
from ...kernels.jit import direct
from ...request import Event, Request
from . import calls
from .history.model import HISTORY_KEYS, HistoryModel
from .model import Model

_NO_SLOTS = array("q")
_ZERO = array("f", [0.0])
_ZERO_STEP = array("b", [0])
_PREFIX = "history_"
_MOST_PENDING_ITEMS = 10_000
_MOST_PENDING_PICKS = 20  # of one item


def encode_eligible(request: Request, catalogue: Catalogue, eligible_count: int) -> Encoded:
    """Return the features that the caller gave for the `eligible_count` candidates that are on offer and not excluded.

    They are standardised among all the request's candidates, as a reader of its log would find them.
    """
    assert request.described and request.among
    encoded = encode_candidates(request.described, len(request.among))
    if eligible_count == len(request.among):
        return encoded
    excluded = set(request.exclude or ())
    places = [place for place, item in enumerate(request.among) if item in catalogue.slots and item not in excluded]
    return {key: array("f", [values[place] for place in places]) for key, values in encoded.items()}


class Describer:
    """Loads each request's per-candidate features into a contextual model, and trains the models of user histories.

    Attributes:
        history: The models of histories, which are made when the first history comes.
        chosen: The distinct slots of the last request's history.
    """

    def __init__(self, catalogue: Catalogue, reward_scale: float | None) -> None:
        self._catalogue = catalogue
        self._reward_scale = reward_scale
        self.history: HistoryModel | None = None
        self.has_popularity = False
        self.chosen = _NO_SLOTS
        self._recent_hashes = b""

    def use(self, model: Model) -> None:
        """Switch to this model, whose slots must be the catalogue's."""
        self._model = model
        keys = model.encoder.candidate_keys
        rows = dict(zip(keys, model.scratch["candidate_values"], strict=True))
        rows[MATCH_VARIANCE] = model.scratch["added_variances"]
        self._rows = {key: memoryview(row) for key, row in rows.items()}
        self._other_rows = {key: row for key, row in self._rows.items() if key not in HISTORY_KEYS}
        self._history_targets = array("q", [rows[key].ctypes.data for key in HISTORY_KEYS if key in rows])
        self._header = tokens.pick_header(keys)
        if self.history:
            self.history.make_room(model.slots)

    def history_model(self) -> HistoryModel:
        """Return the models of histories, after making them if need be."""
        if self.history is None:
            model = self._model
            self.history = HistoryModel(self._catalogue, model.slots, model.half_life, bool(self._reward_scale))
        return self.history

    # Picking

    def lacking_keys(self, keys: Collection[int], has_history: bool) -> list[int]:
        """Return the built-in features that the model lacks, of these `keys` and of a history if there is one."""
        lacking = [key for key in keys if key not in self._rows and key in PRIOR_WEIGHTS]
        if has_history and len(self._history_targets) < len(HISTORY_KEYS):
            lacking += [key for key in HISTORY_KEYS if key not in self._rows]
        return lacking

    def load(self, encoded: Encoded, history: list | None, candidates: array) -> None:
        """Copy the features of the `candidates`, or of all slots if there are none, to the kernels' input arrays.

        `encoded` has the features that the caller gave. If there is a `history`, the model must already have the
        history features. Any other feature of the model is set to 0.
        """
        count = len(candidates) or len(self._catalogue.items)
        self.chosen = _NO_SLOTS
        self._recent_hashes = b""
        if history:
            model = self.history_model()
            self.chosen = model.slots_of(history)
            self._recent_hashes = model.describe(self.chosen, candidates, count, self._history_targets.buffer_info()[0])
        if self.has_popularity:
            encoded = encoded | {POPULARITY: self.history_model().popularity_of(candidates, count)}
        for key, row in (self._other_rows if self.chosen else self._rows).items():
            row[:count] = encoded[key] if key in encoded else _ZERO * count

    def load_typical(self) -> None:
        """Set every item's candidate and history features to their means over past impressions, except popularity.

        Features of 0 would stand for a middling candidate and an empty history, which the bandit may never have shown.
        """
        model = self._model
        means = model.arrays["centre"][model.core["first_candidate_feature"] :]
        count = len(self._catalogue.items)
        pairs = zip(model.encoder.candidate_keys, means.tolist(), strict=False)
        self.load({key: array("f", [mean]) * count for key, mean in pairs}, None, _NO_SLOTS)

    def rounded_picks(self, length: int) -> array:
        """Return the rounded features of the last page's `length` items, one item after another."""
        steps = _ZERO_STEP * (length * self._header[0])
        direct(calls.round_picks)(self._model.address, length, steps.buffer_info()[0])
        return steps

    def context_tokens(self, scores: array, steps: array, packed: bytes) -> list[bytes]:
        """Return for each item of the last page the bytes that let any worker learn from its reward later.

        They pack its score's mean and variance, its rounded features (`steps`), the hashes of the history's latest
        items, and the visitor's `packed` attributes.
        """
        return tokens.join_all_with_picks(scores, self._header, steps, self._recent_hashes, packed)

    # Learning

    def learn_request(self, shown: array, scores: array) -> None:
        """Learn from the last request's history, and from impressions of the slots `shown` with these `scores`."""
        if self.chosen:
            self.history_model().learn(self.chosen, shown, scores, 1.0, 0.0)
            self.history_model().observe(self.chosen, self._model.clock)

    def learn_event(self, visitor_row: array, event: Event, pick: bytes, mean: float, variance: float) -> array:
        """Train the models of histories on one event, and return the visitor's sparse features joined with the item's.

        `pick` packs the item's per-request features and the visitor's latest items. `mean` and `variance` are those of
        the item's score when it was picked. All three come from the event's context token.
        """
        slot = self._catalogue.slot(event.item)
        if not pick:
            return self.with_popularity(visitor_row, slot)
        reading, hashes = tokens.unpack_pick(pick)
        context = self._joined(visitor_row, reading)
        history = self.history_model().slots_of_hashes(hashes) if hashes and (event.shown or event.reward) else None
        if history:
            if not variance:
                from_top = max(event.position - 1, 0)
                mean, variance = direct(calls.score)(self._model.address, context.buffer_info()[0], slot, from_top)
            reward = event.reward / (self._reward_scale or 1.0)
            self.history_model().learn(history, array("q", [slot]), array("f", [mean, variance]), event.shown, reward)
            if reward and slot not in history:
                history.append(slot)
            self.history_model().observe(history, self._model.clock)
        return context

    def with_popularity(self, visitor_row: array, slot: int) -> array:
        """Return a visitor's sparse features with the item's popularity appended, if the model uses popularity."""
        if not self.has_popularity:
            return visitor_row
        return self._joined(visitor_row, [(POPULARITY, float(self.history_model().popularity[slot]))])

    def _joined(self, visitor_row: array, reading: Reading) -> array:
        """Return a copy of a visitor's sparse features, with those (key, value) of `reading` that the model uses."""
        index_of = self._model.encoder.index_of
        joined = visitor_row[:]
        for key, value in reading:
            if index := index_of.get((key, NUMBER, 0)):
                joined.extend((index, value))
        joined[0] = len(joined) // 2
        return joined

    # Saving and restoring

    def start_from(self, histories: Sequence[Sequence[Hashable]], popular: Sequence[Sequence[Hashable]]) -> None:
        """Learn which items go together from some `histories`, and which are popular from those in `popular`."""
        self.history_model().start_from(histories, popular)
        self.has_popularity = bool(popular)

    def add_state(self, values: dict[str, Any], arrays: dict[str, np.ndarray], most_bytes: float = math.inf) -> None:
        """Add a copy of the history models, if there are any, to a learner's or a checkpoint's values and arrays."""
        if self.history:
            values["history"], own_arrays = self.history.state(most_bytes)
            arrays |= {_PREFIX + name: rows for name, rows in own_arrays.items()}

    def take_state(self, values: dict[str, Any], arrays: dict[str, np.ndarray], is_foreign: bool) -> None:
        """Load the models of visitors' histories from a learner's or a checkpoint's saved state, if it has any.

        If `is_foreign`, the saved models are another learner's, and are ignored if they have learnt from fewer
        histories than this learner's have.
        """
        if "history" not in values:
            return
        own_arrays = {name.removeprefix(_PREFIX): rows for name, rows in arrays.items() if name.startswith(_PREFIX)}
        if is_foreign:
            self.history_model().adopt(values["history"], own_arrays, self._model.clock)
        else:
            self.history_model().set_state(values["history"], own_arrays, self._model.slots)
        self.has_popularity = self.history_model().has_popularity


class PendingPicks:
    """Keeps each picked item's packed per-request features from `select` until `update`, which lacks the request."""

    def __init__(self) -> None:
        self._awaiting: dict[Hashable, deque[bytes]] = {}
        # This keeps the packed features of each item's latest update, for a later click under the caller's own ID.
        self.updated: dict[Hashable, bytes] = {}
        # These are the keys of the latest request's features, which the next update passes to the column statistics.
        self.keys_seen: list[int] = []

    def __bool__(self) -> bool:
        return bool(self._awaiting or self.updated)

    def expect(self, item: Hashable, pick: bytes) -> None:
        """Keep a picked item's packed features. If too many items await updates, forget the older half of them."""
        if item not in self._awaiting:
            self._awaiting[item] = deque(maxlen=_MOST_PENDING_PICKS)
        self._awaiting[item].append(pick)
        if len(self._awaiting) > _MOST_PENDING_ITEMS:
            self._awaiting = dict(islice(self._awaiting.items(), _MOST_PENDING_ITEMS // 2, None))

    def settle(self, item: Hashable) -> bytes:
        """Move the packed features of the item's latest pick to `updated` and return them, or b"" if none waits."""
        self.updated.pop(item, None)
        if item not in self._awaiting:
            return b""
        pick = self.updated[item] = self._awaiting[item].pop()
        if not self._awaiting[item]:
            del self._awaiting[item]
        return pick
