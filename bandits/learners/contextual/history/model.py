"""Describes each candidate by one visitor's history, with five features whose weights the contextual model learns.

- *Affinity* is the log of how much more often than usual the item occurs with the history's items (`svd`).
- *Match* is a factorisation machine's correction to the score, learnt from rewards (`factors`).
- *Repeat* is 1 if the item is in the history itself.
- *Length* is ln(1 + the items in the history). It keeps active visitors' clicks from being credited to their items.
- *Popularity* is ln(its count in the starting histories / the mean count), and 0 for an item that was added later.
"""

import math
import struct
from array import array
from collections.abc import Hashable, Iterable, Sequence
from itertools import repeat
from typing import Any
from zlib import crc32

import numpy as np

from tlbandit.errors import InputError

from ....catalogue import Catalogue
from ....features.candidates import (
    AFFINITY,
    HISTORY_LENGTH,
    LARGEST_VALUE,
    MATCH,
    MATCH_VARIANCE,
    REPEAT,
)
from ....kernels.jit import direct, entry_point
from ....kernels.layout import NONE
from ....kernels.memory import float32s, int32s, int64s, uint8s
from ....request import LONGEST_HISTORY
from . import factors, svd

RECENT_ITEMS = 16  # The match uses this many of a history's latest items, and a context token holds their hashes.
HISTORY_KEYS = (AFFINITY, MATCH, MATCH_VARIANCE, REPEAT, HISTORY_LENGTH)
_FADES_PER_HALF_LIFE = 5


def hash_of_item(item: Hashable) -> int:
    """Return the 32-bit hash by which tokens and checkpoints name an item. It is the same for 7 and "7"."""
    return crc32(str(item).encode("utf-8", "surrogatepass"))


@entry_point()
def _describe(
    directions: int,
    response_factors: int,
    hashes: int,
    recent_hashes: int,
    history: int,
    listed: int,
    candidates: int,
    count: int,
    targets: int,
) -> int:
    """Write the history features of `count` candidates, and return how many distinct known items the history has.

    All arguments but the lengths `listed` and `count` are addresses. The slots of the distinct known items are moved to
    the front of `history`, and the latest ones' hashes are written to `recent_hashes`.
    """
    model = svd.read_directions(directions, 0, 1)
    slots, is_chosen = int64s(history, listed), uint8s(model.is_chosen, model.slots)
    length = 0
    for entry in range(listed):
        if slots[entry] != NONE and not is_chosen[slots[entry]]:
            is_chosen[slots[entry]] = 1
            slots[length] = slots[entry]
            length += 1
    if not length:
        return 0
    first_recent = max(length - RECENT_ITEMS, 0)
    for entry in range(first_recent, length):
        int32s(recent_hashes, RECENT_ITEMS)[entry - first_recent] = int32s(hashes, model.slots)[slots[entry]]

    target = int64s(targets, len(HISTORY_KEYS))
    svd.describe(model, history, length, candidates, count, target[0])
    recent, response = history + 8 * first_recent, factors.read_factors(response_factors, 0, 1)
    factors.describe(response, recent, length - first_recent, candidates, count, target[1], target[2])
    for place in range(count):
        float32s(target[3], count)[place] = is_chosen[int64s(candidates, count)[place] if candidates else place]
        float32s(target[4], count)[place] = math.log(1.0 + length)
    for entry in range(length):
        is_chosen[slots[entry]] = 0
    return length


@entry_point()
def _observe(directions: int, history: int, length: int) -> float:
    """Add a history to the streaming SVD at `directions`, and return how many histories await its next refit."""
    return svd.observe(svd.read_directions(directions, 0, 1), history, length)


class HistoryModel:
    """Computes candidates' features from a visitor's history, by a streaming SVD and a factorisation machine.

    Attributes:
        popularity: By slot, the log of the item's count in the starting histories over the mean count.
        has_popularity: Whether popularity was counted, so that candidates have a feature even without a history.
    """

    def __init__(self, catalogue: Catalogue, slots: int, half_life: float, are_amounts: bool) -> None:
        """Make an untrained model with room for this many slots."""
        self._catalogue = catalogue
        self._half_life = half_life
        self._are_amounts = are_amounts
        self._faded_at = 0.0  # by the learner's clock
        self._is_started = False
        self.has_popularity = False
        self._hashes = array("I", map(hash_of_item, catalogue.items))
        self._slot_of_hash = {self._hashes[slot]: slot for slot in catalogue.slots.values()}
        self._recent = array("I", [0] * RECENT_ITEMS)
        self._recent_address = self._recent.buffer_info()[0]
        self._allocate(slots)

    def _allocate(self, slots: int) -> None:
        """Discard all that was learnt from histories, and make empty models with room for this many items."""
        self._hashes.extend([0] * (slots - len(self._hashes)))
        self._svd = svd.StreamingSvd(slots)
        self._factors = factors.ResponseFactors(np.array(self._hashes), self._are_amounts, self._is_started)
        self.popularity = np.zeros(slots, np.float32)

    @property
    def size(self) -> float:
        """How many histories the model has learnt from, with older ones discounted by the half-life."""
        return self._svd.size

    # Requests

    def slots_of(self, history: Sequence[Hashable]) -> array:
        """Return the slots of a history's last items, oldest first, with NONE for an item that is not on offer."""
        latest = history[-LONGEST_HISTORY:]
        return array("q", struct.pack(f"{len(latest)}q", *map(self._catalogue.slots.get, latest, repeat(NONE))))

    def slots_of_hashes(self, hashes: Iterable[int]) -> array:
        """Return the distinct slots of the items with these hashes, leaving out any that are not on offer."""
        slots = dict.fromkeys(map(self._slot_of_hash.get, hashes, repeat(NONE)))
        return array("q", [slot for slot in slots if slot != NONE])

    def describe(self, history: array, candidates: array, count: int, targets: int) -> bytes:
        """Write the features of `count` items, and return the hashes of the history's latest items for a context token.

        `history` is what `slots_of` returned, and is cut down in place to its distinct known slots. Without
        `candidates`, the items are the first slots. `targets` points to an output address for each of `HISTORY_KEYS`.
        """
        address = candidates.buffer_info()[0] if candidates else 0
        models = self._svd.address, self._factors.address, self._hashes.buffer_info()[0], self._recent_address
        length = direct(_describe)(*models, *history.buffer_info(), address, count, targets)
        del history[length:]
        return self._recent[:length].tobytes()

    def popularity_of(self, candidates: array, count: int) -> np.ndarray:
        """Return the popularity of the `candidates`, or of the first `count` slots if there are no candidates."""
        return self.popularity.take(candidates) if candidates else self.popularity[:count]

    # Learning

    def start_from(self, histories: Sequence[Sequence[Hashable]], popular: Sequence[Sequence[Hashable]]) -> None:
        """Start afresh from the items that each person chose. Raise `InputError` if none of them is on offer.

        Popularity is counted in the histories in `popular`, if there are any. A bandit's own clicks are unsuitable for
        that, since they depend on what it showed.
        """
        people, slots = self._pairs_in(histories)
        if not len(slots):
            raise InputError("histories has none of the bandit's items; check that their IDs are of the same type")
        self._is_started = True
        self.has_popularity = bool(popular)
        self._allocate(len(self.popularity))
        self._svd.fit(people, slots)
        if popular:
            on_offer = list(self._catalogue.slots.values())
            chosen = slots if popular is histories else self._pairs_in(popular)[1]
            choosers = np.bincount(chosen, minlength=len(self.popularity))[on_offer] + 1.0
            self.popularity[on_offer] = np.log(choosers / choosers.mean()).clip(-LARGEST_VALUE, LARGEST_VALUE)

    def _pairs_in(self, histories: Sequence[Sequence[Hashable]]) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct pairs of a history's number and the slot of one of its items, as two arrays."""
        rows = list(map(self.slots_of, histories))
        slots = np.frombuffer(b"".join(rows), np.int64)
        people = np.repeat(np.arange(len(rows)), list(map(len, rows)))
        pairs = np.unique((people * len(self.popularity) + slots)[slots != NONE])
        return np.divmod(pairs, len(self.popularity))

    def observe(self, history: array, clock: float) -> None:
        """Learn that these slots were chosen by one person. `clock` is the learner's number of impressions."""
        if self._half_life and _FADES_PER_HALF_LIFE * (clock - self._faded_at) > self._half_life:
            kept = 0.5 ** ((clock - self._faded_at) / self._half_life)
            self._faded_at = clock
            self._svd.refit(kept)
            self._factors.fade(kept)
        if direct(_observe)(self._svd.address, *history.buffer_info()) >= self._svd.due_at:
            self._svd.refit()

    def learn(self, history: array, slots: array, scores: array, shown: float, reward: float) -> None:
        """Learn from an impression of each of the `slots`, or from a reward for an earlier one, given the history.

        `scores` holds the mean and then the variance of each item's score.
        """
        self._factors.learn(history[-RECENT_ITEMS:], slots, scores, shown, reward)

    # The catalogue

    def make_room(self, slots: int) -> None:
        """Grow to this many slots, if it has fewer."""
        if slots > len(self.popularity):
            self._svd.refit()  # Resizing draws new random columns, so the pending sketch must be used first.
            self.set_state(*self.state(), slots)

    def open(self, slot: int) -> None:
        """Reset a slot for the new item that the catalogue has put in it."""
        self._hashes[slot] = hash_of_item(self._catalogue.items[slot])
        self._slot_of_hash[self._hashes[slot]] = slot
        self._svd.forget(slot)
        self._factors.forget(slot, self._hashes[slot])
        self.popularity[slot] = 0

    def close(self, slot: int) -> None:
        """Stop recognising the item that was removed from this slot."""
        self._slot_of_hash.pop(self._hashes[slot], None)

    # Saving and restoring

    def _by_slot(self) -> dict[str, np.ndarray]:
        return self._svd.by_slot | self._factors.by_slot | {"popularity": self.popularity}

    def state(self, most_bytes: float = math.inf) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return copies of the model's scalars and per-item arrays, for the commonest items that fit `most_bytes`."""
        arrays = self._by_slot()
        counts = arrays["counts"] + arrays["new_counts"]
        is_known = (counts > 0) | (self.popularity != 0) | self._factors.is_learnt
        row_bytes = sum(values[:1].nbytes for values in arrays.values())
        slots = np.sort(np.lexsort([~is_known, -counts])[: int(min(is_known.sum(), most_bytes / row_bytes))])
        stored = {name: values[slots] for name, values in arrays.items()}
        stored |= {"slots": slots, "hashes": np.array(self._hashes)[slots]}
        flags = {"is_started": self._is_started, "has_popularity": self.has_popularity}
        return {"svd": self._svd.state(), "faded_at": self._faded_at, **flags}, stored

    def set_state(self, values: dict[str, Any], stored: dict[str, np.ndarray], slots: int) -> None:
        """Load the `state` of a model with the same catalogue, and make room for this many `slots`."""
        self._is_started = values["is_started"]
        self.has_popularity = values["has_popularity"]
        self._allocate(slots)
        for name, rows in self._by_slot().items():
            rows[stored["slots"]] = stored[name]
        self._svd.set_state(values["svd"])
        self._faded_at = values["faded_at"]

    def adopt(self, values: dict[str, Any], stored: dict[str, np.ndarray], clock: float) -> None:
        """Replace this model's state with another's, unless the other has learnt from fewer histories.

        `values` and `stored` are the other's `state`. Its items are matched by hash, and unknown ones are dropped.
        """
        if values["svd"]["fitted"] + values["svd"]["sketched"] < self.size:
            return
        slots = np.array([self._slot_of_hash.get(item, -1) for item in stored["hashes"].tolist()], int)
        shared = {name: rows[slots >= 0] for name, rows in stored.items()} | {"slots": slots[slots >= 0]}
        shared["sketch"][:] = shared["new_counts"][:] = 0  # The other's sketch used different random columns.
        values = values | {"svd": values["svd"] | {"sketched": 0.0}, "faded_at": clock}
        self.set_state(values, shared, len(self.popularity))
