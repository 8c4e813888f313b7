"""The items that a bandit offers, with their clusters and features, and the slot that each has in its learner."""

import json
from array import array
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tlbandit.errors import InputError

from .checks import spelling_hint
from .features.values import Features, as_features
from .request import Request

_REMOVALS_KEPT = 100_000
_NO_SLOTS = array("q")


@dataclass
class CatalogueState:
    """A copy of a catalogue's content. `items`, `clusters` and `features` are indexed by slot."""

    items: list
    clusters: list | None
    features: list[str]
    order: list[int]  # the slots of the items on offer, in the order in which they are listed
    removed: list


class Catalogue:
    """Maps items to slots, which are the indexes of a learner's arrays. The learner decides which slot an item gets.

    Attributes:
        slots: The slot of each item on offer, in the order of listing.
        items: The item in each slot, or None if the slot is vacant or its item was removed.
        clusters: The cluster of each slot's item, or None. A slot keeps its cluster and features after a removal.
        removed: The most recently removed items, as the keys of a dict.
    """

    def __init__(self, state: CatalogueState) -> None:
        self.items = list(state.items)
        self.has_clusters = state.clusters is not None
        self.clusters: list = list(state.clusters or [None] * len(self.items))
        # JSON in an array takes a quarter of the memory that dicts would. The array may have entries to spare.
        self._features = np.array(state.features, np.dtypes.StringDType())
        self.slots: dict[Any, int] = {self.items[slot]: slot for slot in state.order}
        self.removed: dict[Any, None] = dict.fromkeys(state.removed)
        if not len(self.items) == len(self.clusters) == len(self._features) or None in self.slots:
            raise ValueError("its catalogue does not hold together")

    @classmethod
    def of(cls, items: list, clusters: Mapping | None, features: Mapping[Any, Any]) -> Self:
        """Return a catalogue whose slots hold these items in order. Raise `InputError` if they are not valid."""
        if not items:
            raise InputError("a bandit needs at least one item")
        for item in items:
            _check_id(item, "an item")
        order: Any = range(len(items))
        catalogue = cls(CatalogueState(items, _clusters_of(items, clusters), [""] * len(items), order, []))
        if len(catalogue.slots) < len(items):
            duplicate = next(item for item, count in Counter(items).items() if count > 1)
            raise InputError(f"item {duplicate!r} is listed twice")
        for slot, item in enumerate(items if len(features) else ()):
            if item in features:
                catalogue._features[slot] = _as_json(as_features(features[item], item))
        return catalogue

    def state(self) -> CatalogueState:
        """Return a copy of the content, from which the constructor makes an equal catalogue."""
        clusters = list(self.clusters) if self.has_clusters else None
        order = list(self.slots.values())
        features = self._features[: len(self.items)].tolist()
        return CatalogueState(list(self.items), clusters, features, order, list(self.removed))

    def on_offer(self) -> "Catalogue":
        """Return a copy with only the items on offer, in consecutive slots, from which another learner can start."""
        if not self.slots:
            raise InputError("a bandit needs at least one item")
        copy = Catalogue(self.state())
        copy.rearrange(self.slots.values())
        return copy

    # Looking items up

    def slot(self, item: Hashable) -> int:
        """Return the item's slot, or raise a `KeyError` that says why it has none."""
        try:
            return self.slots[item]
        except KeyError:
            problem = "was removed from" if item in self.removed else "is not in"
            raise KeyError(f"item {item!r} {problem} this bandit{spelling_hint(item, self.slots)}") from None

    def items_in(self, slots: Iterable[int]) -> list:
        """Return the items in these slots."""
        items = self.items
        return [items[slot] for slot in slots]

    def as_listed(self, item: Hashable) -> Hashable:
        """Return the catalogue's own spelling of an item, such as 7 for 7.0, or the item itself if it is not listed."""
        slot = self.slots.get(item)
        return item if slot is None else self.items[slot]

    def cluster_of(self, item: Hashable) -> Hashable:
        """Return the item's cluster, which is None in a catalogue without clusters."""
        return self.clusters[self.slot(item)]

    def features_of(self, item: Hashable) -> Features:
        """Return a copy of the item's features."""
        return self.features_in(self.slot(item))

    def features_in(self, slot: int) -> Features:
        """Return a copy of the features of the item that is, or last was, in this slot."""
        text = self._features[slot]
        return json.loads(text) if text else {}

    def eligible(self, request: Request) -> tuple[array, array]:
        """Return a request's candidates and exclusions as arrays of 64-bit slots, of which at most one is not empty.

        Without candidates, every item on offer that is not excluded is eligible. Candidates may repeat, while
        exclusions are distinct. Raise `InputError` if no item is eligible.
        """
        excluded = set(self._slots_of(request.exclude)) if request.exclude else ()
        if request.among is None:
            if len(excluded) < len(self.slots):
                return _NO_SLOTS, array("q", sorted(excluded)) if excluded else _NO_SLOTS
        else:
            candidates = self._slots_of(request.among)
            if excluded:
                candidates = [slot for slot in candidates if slot not in excluded]
            if candidates:
                return array("q", candidates), _NO_SLOTS
        if not self.slots:
            raise InputError("no item is eligible: all have been removed")
        raise InputError("no item is eligible: each is excluded, or is not among the candidates that this bandit has")

    def _slots_of(self, items: list) -> list[int]:
        """Return the items' slots, skipping recently removed items, which a caller's lists may still contain."""
        try:
            return list(map(self.slots.__getitem__, items))
        except KeyError:
            return [self.slot(item) for item in items if item in self.slots or item not in self.removed]

    # Changes

    def check(self, item: Hashable, cluster: Hashable) -> None:
        """Raise an error unless both IDs are valid, and a cluster is given exactly if the catalogue has clusters."""
        _check_id(item, "an item")
        if (cluster is None) == self.has_clusters:
            raise InputError(f"item {item!r} needs a cluster" if self.has_clusters else "this bandit has no clusters")
        if cluster is not None:
            _check_id(cluster, "a cluster")
        hash((item, cluster))

    def put(self, slot: int, item: Hashable, cluster: Hashable, features: Features) -> None:
        """Fill a slot, which may be the one after the last. If `item` is None, store only the cluster and features."""
        self.items[slot : slot + 1] = [item]
        self.clusters[slot : slot + 1] = [cluster]
        if slot == len(self._features):
            self._features = np.append(self._features, np.zeros(slot // 4 + 1, self._features.dtype))
        self._features[slot] = _as_json(features)
        if item is not None:
            self.slots[item] = slot
            self.removed.pop(item, None)

    def remove(self, item: Hashable) -> int:
        """Take the item off offer, and return the slot that it had."""
        slot = self.slot(item)
        self.items[slot] = None
        del self.slots[item]
        self.removed[item] = None
        if len(self.removed) > 2 * _REMOVALS_KEPT:
            self.removed = dict.fromkeys(list(self.removed)[-_REMOVALS_KEPT:])
        return slot

    def relocate(self, old: int, new: int) -> None:
        """Move whatever is in the slot `old` to the vacant slot `new`."""
        item = self.items[new] = self.items[old]
        self.clusters[new] = self.clusters[old]
        self._features[new] = self._features[old]
        self.items[old] = None
        if item is not None:
            self.slots[item] = new

    def rearrange(self, sources: Iterable[int]) -> None:
        """Move the content of the old slot `sources[i]` to slot i. A negative source leaves slot i vacant."""
        sources = list(sources)
        self.items = [self.items[source] if source >= 0 else None for source in sources]
        self.clusters = [self.clusters[source] if source >= 0 else None for source in sources]
        self._features = self._features[np.array(sources, int)]
        self.slots = {item: slot for slot, item in enumerate(self.items) if item is not None}


def _check_id(value: Any, role: str) -> None:
    if value is None or value != value:
        raise InputError(f"{value!r} cannot be the ID of {role}")


def _clusters_of(items: list, clusters: Mapping | None) -> list | None:
    """Return the cluster of each item in turn, or None without `clusters`. Raise an error if an item has none."""
    if clusters is None:
        return None
    if not hasattr(clusters, "keys"):
        raise TypeError("clusters must map each item to its cluster, as a dict does")
    try:
        listed = [clusters[item] for item in items]
    except KeyError as error:
        raise InputError(f"item {error} has no cluster") from None
    for cluster in set(listed):
        _check_id(cluster, "a cluster")
    return listed


def _as_json(features: Features | None) -> str:
    return json.dumps(features, separators=(",", ":")) if features else ""
