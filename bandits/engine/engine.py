"""Defines `Engine`, which allocates and owns all the arrays of one running policy."""

from typing import Any

import numpy as np

from tlbandit.errors import InputError

from ..kernels.layout import ARENA_PER_ARM, BUCKETS_PER_ARM, NONE, Arm, Arms, Group, Node, Totals
from ..kernels.rng import Rng, Seed, random_streams
from ..kernels.structs import Record, dtype_of
from ..policies.compiled import CompiledPolicy
from ..policies.python import Described, Instance, Relay
from ..policies.two_level import AnyPolicy, levels_of
from . import steps
from .levels import Level

MAX_ITEMS = 50_000_000  # This keeps indexes into the arena of group members within 32 bits.
_CACHED_ITEMS = 10_000  # Up to this many items fit in the CPU's cache, and need no prefetching.

# This maps the number of each plain-Python bandit to the user's policy object, and the generator that it was given.
Instances = dict[int, tuple[Any, np.random.Generator]]


class Engine:
    """Holds the state of one running policy, in arrays that compiled code reaches by address.

    Items are known by *slot*, their index once they are sorted by cluster. A flat policy has one bandit. With two
    levels, bandit 0 picks the cluster, and bandit 1 + c picks an item in cluster c.
    """

    def __init__(
        self, policy: AnyPolicy, sizes: int | np.ndarray, slots: int = 0, starts: np.ndarray | None = None
    ) -> None:
        """Allocate the arrays for the `policy`. `sizes` is each cluster's number of items, or one int without clusters.

        `slots` is the total number of slots, if there should be spare ones for new items. With two levels, `starts`
        gives each cluster's first slot; by default the clusters follow one another without gaps.
        """
        self.policy, self.clustered = policy, not isinstance(sizes, int)
        self._parts = levels_of(policy, self.clustered)
        self.sizes = np.atleast_1d(sizes).astype(np.int64)
        self.slots = slots or int(self.sizes.sum())
        if self.slots > MAX_ITEMS:
            raise InputError(f"{self.slots:,} items are more than the limit of {MAX_ITEMS:,}")
        starts = np.cumsum(self.sizes) - self.sizes if starts is None else starts
        self.cluster_of = np.zeros(self.slots, np.int32)
        self.cluster_of[spans(starts, self.sizes)] = np.repeat(np.arange(len(self.sizes)), self.sizes)
        flat = len(self._parts) == 1
        self._allocate_bandits(0 if flat else len(self.sizes))
        self.place(slice(0, 1), 0, self.slots if flat else len(self.sizes))
        if not flat:
            self.place(slice(1, None), starts, self.sizes)
        self.bandits["count"] = self.bandits["size"]
        if flat and len(self.sizes) > 1:
            self.bandits["_cluster_of"] = self.cluster_of.ctypes.data
        policies = [part if isinstance(part, CompiledPolicy) else Relay() for part in self._parts]
        self.levels = [
            Level(policies[0], self.bandits[:1], int(self.bandits["size"][0]), len(self.sizes) if flat else 1)
        ]
        self.levels += [Level(policy, self.bandits[1:], self.slots, 1) for policy in policies[1:]]
        self.described: Described | None = None  # This describes each slot's item, for plain-Python policies.
        self.instances: dict[int, Instance] = {}
        self._allocate_core()
        self._as_new = [
            (array.view(np.uint8), array.view(np.uint8).copy()) for array in (self.bandits, self.record.array)
        ]

    def _allocate_bandits(self, clusters: int) -> None:
        """Allocate the bandits' records and their arrays of arms. `clusters` is 0 for a policy of one level.

        In each array, the arms that stand for clusters come first, and are followed by one arm for each slot.
        """
        self.bandits, self._first_item, arm_count = (
            np.zeros(1 + clusters, dtype_of(Arms)),
            clusters,
            clusters + self.slots,
        )
        self.offsets = np.zeros(len(self.bandits), np.int64)  # This is the index of each bandit's first arm.
        self.arms, self.statuses = np.zeros(arm_count, dtype_of(Arm)), np.zeros(arm_count, np.uint8)
        self.item_arms, self.item_statuses = self.arms[clusters:], self.statuses[clusters:]
        self.marks = np.zeros(arm_count, np.uint8)
        # These are sized for the worst case, a group for each arm. Pages that are never touched cost nothing.
        self._arrays = {
            "_arms": self.arms,
            "_statuses": self.statuses,
            "_marks": self.marks,
            "_candidates": np.zeros(arm_count, np.int32),
            "_groups": np.zeros(arm_count, dtype_of(Group)),
            "_nodes": np.zeros(arm_count, dtype_of(Node)),
            "_arena": np.zeros((arm_count, ARENA_PER_ARM), np.int32),
            "_buckets": np.zeros((arm_count, BUCKETS_PER_ARM), np.int32),
        }

    def place(self, numbers: slice, starts: Any, sizes: Any) -> None:
        """Give the bandits with these `numbers` their ranges of arms, which begin at `starts` and have `sizes`."""
        bandits = self.bandits[numbers]
        bandits["_first_slot"], bandits["size"] = starts, sizes
        self.offsets[numbers] = bandits["_first_slot"] + (self._first_item if numbers.start else 0)
        for name, array in self._arrays.items():
            bandits[name] = array.ctypes.data + self.offsets[numbers] * array.strides[0]
        if bandits["_totals"].any():
            bandits["_totals"] = self.totals.ctypes.data + bandits["_first_slot"] * self.totals.itemsize

    def _allocate_core(self) -> None:
        """Allocate the arrays with an entry for each slot, and the `Core` record by which kernels reach them."""
        self.totals, self.pending = np.zeros(self.slots, dtype_of(Totals)), np.zeros(self.slots, np.int32)
        self.newcomers, self.rngs = np.zeros(self.slots, np.int32), np.zeros(2, dtype_of(Rng))
        self.owed = np.zeros(self.slots, np.uint8)
        self.weighs_feedback = any(level.weighs_feedback for level in self.levels)
        self.propensities = np.zeros((self.slots, 2 * self.weighs_feedback))
        if self.slots > _CACHED_ITEMS:
            of_items = self.levels[-1].bandits
            of_items["_totals"] = self.totals.ctypes.data + of_items["_first_slot"] * self.totals.itemsize
        self.record = Record(
            steps.Core,
            **{
                name: getattr(self, name)
                for name in ("bandits", "cluster_of", "totals", "pending", "rngs", "newcomers")
            },
            propensities=self.propensities if self.weighs_feedback else 0,
            owed=self.owed,
            marks=self.marks[self._first_item :],
            bandit_count=len(self.bandits),
            slots=self.slots,
            listens=any(level.policy._learns for level in self.levels),
            pools_clusters=self.levels[0].policy._pools_clusters,
            owes_trials=self.levels[-1].policy._learns
            and all(isinstance(part, CompiledPolicy) for part in self._parts),
            takes_sums=not self.weighs_feedback
            and all(type(part).__module__.startswith("bandits.") for part in self._parts),
            last_pick=NONE,
        )
        self.core, self.address = self.record.fields, self.record.address

    def restart(self, streams: np.ndarray) -> None:
        """Forget all that was learnt, and set the random generators to the `streams` that `random_streams` returned."""
        self.rngs[:] = streams
        self.statuses[:] = self.pending[:] = self.propensities[:] = self.owed[:] = 0
        for array, as_new in self._as_new:
            array[:] = as_new
        for level in self.levels:
            level.restart()
        self.connect_python()
        steps.restart(self.address)

    def connect_python(self, kept: Instances | None = None) -> None:
        """Create the user's policy object for each bandit that runs a plain-Python policy, and link it to the kernels.

        If `kept` is given, its objects and random generators are reused instead of creating new ones.
        """
        for first, (part, level) in enumerate(zip(self._parts, self.levels, strict=True)):
            if part is not level.policy and callable(part):
                for row, size in enumerate(level.bandits["size"].tolist()):
                    user_policy, rng = kept[first + row] if kept else (None, self._generator(first + row))
                    statuses = self.statuses[self.offsets[first + row] :][:size]
                    instance = (
                        Instance(user_policy, rng, statuses)
                        if kept
                        else Instance.start(part, rng, statuses, self._arms_of(first + row))
                    )
                    self.instances[first + row] = instance
                    level.state["_ask"][row], level.state["_tell"][row] = id(instance.ask), id(instance.tell)

    def _arms_of(self, bandit: int) -> Described | None:
        """Return the IDs, clusters and features of one `bandit`'s arms, or None if the engine has no description."""
        if self.described is None or len(self.levels) == 1:
            return self.described
        if bandit == 0:
            return Described.of_clusters(self.described.at(self.bandits["_first_slot"][1:]).clusters or ())
        first, size = (int(self.bandits[name][bandit]) for name in ("_first_slot", "size"))
        return self.described.at(range(first, first + size))

    def _generator(self, number: int) -> np.random.Generator:
        """Return a NumPy generator for the plain-Python bandit with this `number`, seeded from the engine's state."""
        return np.random.default_rng([number, *self.rngs[0].tolist()])

    def reseed(self, seed: Seed) -> None:
        """Restart all random streams from the `seed`, including those of plain-Python policies. Counts are kept."""
        self.rngs[:] = random_streams(seed)
        self.bandits["_arm_counter"] = self.bandits["_member_counter"] = 0
        for number, instance in self.instances.items():
            instance.rng.bit_generator.state = self._generator(number).bit_generator.state

    @property
    def half_life(self) -> float:
        """Return the shortest half-life of the policy's levels, in impressions, or 0 if no level's counts decay."""
        return min(filter(None, (float(level.bandits["_half_life"][0]) for level in self.levels)), default=0.0)

    @property
    def waiting(self) -> np.ndarray:
        """Return the queue of the slots of newly added items that await a forced first impression, oldest first."""
        return self.newcomers[self.core["first_newcomer"] : self.core["newcomer_end"]]

    @waiting.setter
    def waiting(self, slots: np.ndarray) -> None:
        self.newcomers[: len(slots)] = slots
        self.core["first_newcomer"], self.core["newcomer_end"] = 0, len(slots)

    def owe_trials(self, slots: np.ndarray) -> None:
        """Append the `slots` to the queue of new items, each of which is guaranteed one trial impression."""
        self.newcomers[self.core["newcomer_end"] :][: len(slots)], self.owed[slots] = slots, 1
        self.core["newcomer_end"] += len(slots)


def spans(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the concatenation of the ranges `starts[i]` to `starts[i] + sizes[i] - 1`, as one array."""
    return np.arange(sizes.sum()) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)


def sort_by_cluster(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the item numbers sorted by cluster, and each cluster's size, given each item's cluster in `labels`.

    Clusters are in the order of their first items, and a cluster's items keep their order.
    """
    _, first_item, inverse, sizes = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
    return np.argsort(first_item[inverse], kind="stable"), sizes[np.argsort(first_item)]
