"""Gives a contextual learner's items their slots, and keeps their totals and their encoded features."""

from array import array
from collections.abc import Hashable, Iterable

import numpy as np

from ...catalogue import Catalogue
from ...features.items import ItemEncoder
from ...features.values import Features, hash_of
from .model import slots_for

_FEWEST_RETIRED = 200
_CHUNK = 2_000  # This many items are encoded at a time, which bounds the memory that it takes.


class ItemSlots:
    """The slots of a catalogue's items. A removed item keeps its slot for a while, as its data still trains the model.

    Attributes:
        shown: How often each slot's item was shown.
        reward: The total reward of each slot's item.
        retired: The slots of removed items, oldest first.
        changes: How many slots were filled or changed since the item encoder was fitted.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        self.shown = array("d", bytes(8 * len(catalogue.items)))
        self.reward = array("d", self.shown)
        self.retired: list[int] = []
        self.changes = 0

    def add(self, item: Hashable, cluster: Hashable, features: Features) -> int:
        """Put a new item in a new slot, or in the oldest retired one if there are many, and return that slot."""
        has_many_retired = len(self.retired) > max(len(self.catalogue.slots) // 2, _FEWEST_RETIRED)
        return self.fill(self.retired.pop(0) if has_many_retired else len(self.shown), item, cluster, features)

    def fill(self, slot: int, item: Hashable, cluster: Hashable, features: Features) -> int:
        """Put an item without counts in a slot, which may be the one after the last, and return that slot."""
        self.catalogue.put(slot, item, cluster, features)
        self.shown[slot : slot + 1] = self.reward[slot : slot + 1] = array("d", [0.0])
        self.changes += 1
        return slot

    def remove(self, item: Hashable) -> int:
        """Retire an item, and return its slot."""
        self.retired.append(self.catalogue.remove(item))
        return self.retired[-1]

    def described(self, slots: Iterable[int]) -> list[Features]:
        """Return the features of these slots' items, with each item's cluster added as a categorical feature."""
        described = []
        for slot in slots:
            features = self.catalogue.features_in(slot)
            if (cluster := self.catalogue.clusters[slot]) is not None:
                features["its cluster"] = f"#{hash_of(str(cluster))}"
            described.append(features)
        return described

    def encode_all(self, encoder: ItemEncoder | None = None) -> tuple[ItemEncoder, np.ndarray]:
        """Return an item encoder and every slot's sparse feature vector, plus some empty spare ones.

        A new encoder is fitted unless one is given. This resets the count of `changes`.
        """
        count = len(self.shown)
        encoder = encoder or ItemEncoder.fit(self.described(ItemEncoder.sample_of(count)))
        rows = np.zeros((slots_for(count), 0), np.float32)
        for start in range(0, count, _CHUNK):
            chunk = encoder.rows(self.described(range(start, min(start + _CHUNK, count))))
            if chunk.shape[1] > rows.shape[1]:
                rows = np.pad(rows, [(0, 0), (0, chunk.shape[1] - rows.shape[1])])
            rows[start : start + len(chunk), : chunk.shape[1]] = chunk
        self.changes = 0
        return encoder, rows
