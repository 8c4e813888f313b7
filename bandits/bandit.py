"""A policy at work on someone's own items."""

import threading
from collections.abc import Hashable, Iterable, Mapping
from numbers import Real

import numpy as np

from .core import steps
from .core.engine import Engine, random_streams, sort_by_cluster
from .policies.two_level import AnyPolicy


class Bandit:
    """Holds what a policy has learnt about `items`. With `clusters`, it works in two levels."""

    def __init__(
        self,
        policy: AnyPolicy,
        items: Iterable[Hashable],
        clusters: Mapping[Hashable, Hashable] | None = None,
        seed: int | None = None,
    ) -> None:
        self._items = list(items)
        if not self._items or len(set(self._items)) < len(self._items):
            raise ValueError("a bandit needs at least one item, and each only once")
        sizes: int | np.ndarray = len(self._items)
        if clusters is not None:
            numbers: dict[Hashable, int] = {}
            labels = [numbers.setdefault(clusters[item], len(numbers)) for item in self._items]
            order, sizes = sort_by_cluster(np.array(labels))
            self._items = [self._items[index] for index in order]
        self._slots = {item: slot for slot, item in enumerate(self._items)}
        self._lock = threading.Lock()
        self._engine = Engine(policy, sizes)
        self._engine.restart(random_streams(seed))

    def select(self) -> Hashable:
        with self._lock:
            slot = steps.select(self._engine.address)
            self._engine.raise_errors()
            return self._items[slot]

    def update(self, item: Hashable, reward: float) -> None:
        if not isinstance(reward, Real | np.bool_):
            raise TypeError(f"a reward must be a number, not {reward!r}")
        if not 0 <= float(reward) <= 1:
            raise ValueError(f"a reward must be between 0 and 1, not {reward}")
        slot = self._slots[item]
        with self._lock:
            steps.update(self._engine.address, slot, 1.0, float(reward))
            self._engine.tallies[slot]["shown"] += 1
            self._engine.tallies[slot]["reward"] += reward
            self._engine.raise_errors()

    def counts(self, item: Hashable) -> tuple[int, float]:
        """Times shown, and total reward."""
        shown, reward = self._engine.tallies[self._slots[item]].tolist()
        return int(shown), reward
