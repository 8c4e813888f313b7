"""Assigns a catalogue's items to an engine's slots, and maintains that as items are added, removed and moved."""

import math
from collections.abc import Hashable
from typing import Self

import numpy as np

from ..catalogue import Catalogue
from ..engine import serve, steps
from ..engine.engine import Engine, sort_by_cluster
from ..engine.state import move_counts, rearranged, relocate
from ..features.values import Features
from ..kernels.layout import ABSENT, NONE, OPEN, VACANT
from ..policies.two_level import AnyPolicy


class SlotLayout:
    """Owns an engine whose slots are the catalogue's, and replaces it when it has too little or too much room.

    Slots are filled in order and never reused, which keeps the listing order and leaves no old counts behind. With two
    levels each cluster has a contiguous run of slots, and moves to the spare slots at the end when it outgrows that
    run.

    Attributes:
        cluster_names: The cluster that each of the engine's cluster numbers stands for, or None if it is unused.
    """

    def __init__(self, catalogue: Catalogue, engine: Engine, cluster_names: list) -> None:
        self._catalogue = catalogue
        self._use(engine, cluster_names)

    @classmethod
    def create(cls, policy: AnyPolicy, catalogue: Catalogue) -> Self:
        """Return the layout of a new engine for the policy, after sorting the catalogue's slots by cluster."""
        if not catalogue.has_clusters:
            return cls(catalogue, Engine(policy, len(catalogue.items)), [None])
        numbers: dict[Hashable, int] = {}
        labels = np.fromiter((numbers.setdefault(name, len(numbers)) for name in catalogue.clusters), np.int32)
        order, sizes = sort_by_cluster(labels)
        catalogue.rearrange(order.tolist())
        return cls(catalogue, Engine(policy, sizes), list(numbers))

    def _use(self, engine: Engine, cluster_names: list) -> None:
        """Switch to this engine, and find the next vacant slot and the end of each run of slots that items can fill."""
        self.engine = engine
        self.address = engine.address
        self.cluster_names = cluster_names
        self._cluster_numbers = {name: number for number, name in enumerate(cluster_names) if name is not None}
        used = np.append(NONE, np.flatnonzero(engine.item_statuses != VACANT))
        starts = engine.levels[-1].bandits["_first_slot"]
        ends = starts + engine.levels[-1].bandits["size"]
        self._next_slots = np.maximum(used[np.searchsorted(used, ends) - 1] + 1, starts).tolist()
        self._ends = ends.tolist()
        self._first_spare = max(self._ends)

    def add(self, item: Hashable, cluster: Hashable, features: Features) -> None:
        """Put a new item in a vacant slot of its cluster."""
        slot = self._take_slot(cluster)
        self._catalogue.put(slot, item, cluster, features)
        steps.admit(self.address, slot)

    def move(self, item: Hashable, cluster: Hashable) -> None:
        """Move an item and its counts to a vacant slot of another cluster."""
        new_slot = self._take_slot(cluster)
        old_slot = self._catalogue.slots[item]
        move_counts(self.engine, old_slot, new_slot)
        self._catalogue.relocate(old_slot, new_slot)

    def remove(self, item: Hashable) -> None:
        """Take an item off offer. Its slot stays unused."""
        slot = self._catalogue.remove(item)
        serve.prepare(self.address, False)
        steps.set_statuses(self.address, np.array([slot]), ABSENT)

    def shrink(self) -> None:
        """Lay the slots out anew if most of them are unused, since uniform picks would then mostly miss."""
        if len(self._catalogue.items) > 8 * len(self._catalogue.slots) + 12 * len(self.engine.sizes) + 100:
            self._lay_out()

    def _take_slot(self, cluster: Hashable) -> int:
        """Reserve a vacant slot for an item of this cluster and return it. Making room may move other items."""
        if not self._make_room(cluster):
            self._lay_out()
            self._make_room(cluster)
        number = self._number_of(cluster)
        if cluster is not None:
            self._cluster_numbers[cluster] = number
            self.cluster_names[number] = cluster
        bandit = number if len(self.engine.levels) == 2 else 0
        slot = self._next_slots[bandit]
        self._next_slots[bandit] += 1
        self.engine.cluster_of[slot] = number
        return slot

    def _number_of(self, cluster: Hashable) -> int:
        """Return the engine's number for a cluster, or the next free number if the cluster is new."""
        return self._cluster_numbers.get(cluster, len(self._cluster_numbers))

    def _make_room(self, cluster: Hashable) -> bool:
        """Return whether the cluster has a vacant slot, after trying to move it to the spare slots if it is full."""
        engine = self.engine
        number = self._number_of(cluster)
        if number == len(engine.sizes):
            return False
        bandit = number if len(engine.levels) == 2 else 0
        if self._next_slots[bandit] < self._ends[bandit]:
            return True
        size = int(engine.sizes[number])
        new_size = size + size // 2 + 4
        if len(engine.levels) == 1 or self._first_spare + new_size > engine.slots:
            return False
        old_start = self._ends[bandit] - size
        new_start = self._first_spare
        relocate(engine, number, new_start, new_size)
        for offset in range(size):
            self._catalogue.relocate(old_start + offset, new_start + offset)
        self._next_slots[bandit] = new_start + size
        self._ends[bandit] = self._first_spare = new_start + new_size
        return True

    def _spare_clusters(self, kept_clusters: int, items: int) -> int:
        """Return how many unused clusters to leave room for in a new layout with `kept_clusters` and `items`.

        A layout takes time in proportion to the items. So where clusters come and go, each layout also has room for
        twice as many as were emptied in the last. Unused clusters slow a pick, so that room is at most sqrt(items).
        """
        if not self._catalogue.has_clusters:
            return 0 if kept_clusters else 1
        emptied_clusters = len(self._cluster_numbers) - kept_clusters
        return kept_clusters // 2 + 4 + min(2 * emptied_clusters, math.isqrt(items))

    def _lay_out(self) -> None:
        """Drop the unused slots and clusters, and add spare ones in proportion, so that adding is cheap on average."""
        old = self.engine
        serve.prepare(old.address, False)
        live = np.flatnonzero(old.item_statuses == OPEN)
        live = live[np.argsort(old.cluster_of[live], kind="stable")]
        kept_clusters, item_counts = np.unique(old.cluster_of[live], return_counts=True)
        spare_clusters = self._spare_clusters(len(kept_clusters), len(live))
        item_counts = np.append(item_counts, np.zeros(spare_clusters, int))
        if len(old.levels) == 2:
            sizes = item_counts + item_counts // 4 + 4
            spare_slots = len(live) // 2 + 16
        else:
            sizes = item_counts
            spare_slots = len(live) // 4 + 4
        vacancies = sizes - item_counts
        vacancies_before = np.repeat(np.cumsum(vacancies) - vacancies, item_counts)
        sources = np.full(sizes.sum() + spare_slots, NONE)
        sources[np.arange(len(live)) + vacancies_before] = live
        engine = rearranged(old, sources, sizes, np.append(kept_clusters, np.full(spare_clusters, NONE)))
        self._catalogue.rearrange(sources.tolist())
        self._use(engine, [self.cluster_names[number] for number in kept_clusters] + [None] * spare_clusters)
