"""Owns the memory of one running policy, and wires it to the policy's kernels."""

import numpy as np

from ..policies.plain import Callbacks, Plain, as_level
from ..policies.two_level import AnyPolicy, TwoLevel
from ..policy import Policy
from . import layout, steps
from .compiling import c_function
from .draws import seeded_state
from .groups import BUCKETS_PER_ARM

MAX_ITEMS = 50_000_000  # keeps positions in the arena within 32 bits
_CACHED_ITEMS = 10_000


def levels_of(policy: AnyPolicy, clustered: bool) -> tuple[Policy, ...]:
    """The policy of each level. With clusters, a single policy serves both."""
    if isinstance(policy, TwoLevel):
        if not clustered:
            raise ValueError(f"{policy} has two levels, so it needs clusters")
        return as_level(policy.cluster_policy), as_level(policy.item_policy)
    return (as_level(policy),) * (2 if clustered else 1)


class Engine:
    """A policy over slots: `sizes` items in each cluster in turn, or that many in all if it is an int."""

    def __init__(self, policy: AnyPolicy, sizes: int | np.ndarray) -> None:
        self.levels = levels_of(policy, clustered=not isinstance(sizes, int))
        self.errors: list[BaseException] = []
        self.slots = int(np.sum(sizes))
        if self.slots > MAX_ITEMS:
            raise ValueError(f"{self.slots:,} items are more than the limit of {MAX_ITEMS:,}")
        sizes = np.atleast_1d(sizes)
        self.cluster_of = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        self._allocate(np.append(len(sizes), sizes) if len(self.levels) == 2 else sizes)
        self._spans = list(zip(self.levels, (slice(0, 1), slice(1, None)), strict=False))
        for level, span in self._spans:
            self.nodes["parameter"][span] = level.parameter
            if not isinstance(level, Plain):
                self.nodes["select"][span] = c_function(level.select_kernel, layout.SELECT).address
            if not isinstance(level, Plain) and level.learns:
                self.nodes["update"][span] = c_function(level.update_kernel, layout.UPDATE).address

    def _allocate(self, node_sizes: np.ndarray) -> None:
        self.nodes = np.zeros(len(node_sizes), layout.NODE)
        self.nodes["size"] = node_sizes
        offsets = np.cumsum(node_sizes) - node_sizes
        arm_count = int(node_sizes.sum())
        self.nodes["first_slot"] = np.maximum(offsets - (arm_count - self.slots), 0)
        # Sized for the worst case, a group for each arm. Pages that are never touched cost nothing.
        self.arrays = {
            "arms": np.zeros(arm_count, layout.ARM),
            "barred": np.zeros(arm_count, np.uint8),
            "groups": np.zeros(arm_count, layout.GROUP),
            "seats": np.zeros(arm_count, layout.SEAT),
            "arena": np.zeros((arm_count, layout.ARENA_PER_ARM), np.int32),
            "buckets": np.zeros((arm_count, BUCKETS_PER_ARM), np.int32),
        }
        for name, array in self.arrays.items():
            self.nodes[name] = array.ctypes.data + offsets * array.strides[0]
        self.item_arms = self.arrays["arms"][arm_count - self.slots :]
        self.tallies = np.zeros(self.slots, layout.TALLY)
        if self.slots > _CACHED_ITEMS:
            item_nodes = self.nodes[len(self.levels) - 1 :]
            item_nodes["tallies"] = self.tallies.ctypes.data + item_nodes["first_slot"] * self.tallies.itemsize
        self.learnt = self.nodes[list(layout.LEARNT)]
        self.rngs = np.zeros(2, layout.RNG)
        self.core = np.zeros(1, steps.CORE)
        self.core["nodes"], self.core["node_count"] = self.nodes.ctypes.data, len(self.nodes)
        self.core["cluster_of"], self.core["rngs"] = self.cluster_of.ctypes.data, self.rngs.ctypes.data
        self.address = self.core.ctypes.data

    def restart(self, streams: np.ndarray) -> None:
        """Start from nothing, with random states from `random_streams`."""
        self.rngs[:] = streams
        self.learnt[:] = 0
        self.callbacks = {}
        for level, span in self._spans:
            if isinstance(level, Plain):
                for number in range(len(self.nodes))[span]:
                    rng = np.random.default_rng([number, *streams[0].tolist()])
                    node = self.nodes[number]
                    self.callbacks[number] = Callbacks(level, int(node["size"]), rng, self.errors)
                    node["select"], node["update"] = self.callbacks[number].addresses
        steps.restart(self.address)

    def raise_errors(self) -> None:
        """Raise what a plain-Python policy raised during the last kernel call."""
        if self.errors:
            raise self.errors.pop()


def random_streams(seed: int | tuple[int, ...] | None) -> np.ndarray:
    """Independent random states for a policy and for the world that it is simulated in."""
    return np.array([seeded_state(child) for child in np.random.SeedSequence(seed).spawn(2)], layout.RNG)


def sort_by_cluster(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The item in each slot, and the clusters' sizes. Both levels keep the order of listing."""
    _, first_item, inverse, sizes = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
    return np.argsort(first_item[inverse], kind="stable"), sizes[np.argsort(first_item)]
