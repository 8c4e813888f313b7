"""Several distinct picks, from some of the items."""

import numpy as np

from ..policies.plain import Plain
from . import layout, serving, steps
from .compiling import c_function
from .engine import Engine
from .state import rearranged

_CHEAP_TO_BAR = 1_000


def pick(
    engine: Engine, count: int, among: np.ndarray | None, excluded: np.ndarray, with_chances: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Slots, and each one's chance in its turn. Takes sorted, open slots, of which `count` must be eligible."""
    serving.prepare(engine.address, engine.levels[0].pools_clusters)
    if among is not None and engine.slots - len(among) > max(_CHEAP_TO_BAR, len(among)) and not engine.callbacks:
        # A small engine over the candidates alone costs nothing for the rest of the catalogue.
        clusters, sizes = np.unique(engine.cluster_of[among], return_counts=True)
        small = rearranged(engine, among, sizes, clusters)
        slots, chances = _fill(small, count, with_chances)
        engine.rngs[:], engine.core["turn"] = small.rngs, small.core["turn"]
        return among[slots], chances
    if among is not None:
        excluded = np.setdiff1d(np.flatnonzero(engine.item_barred == steps.OPEN), among, assume_unique=True)
    steps.bar(engine.address, excluded, steps.EXCLUDED)
    try:
        return _fill(engine, count, with_chances)
    finally:
        steps.bar(engine.address, excluded, steps.OPEN)


def _fill(engine: Engine, count: int, with_chances: bool) -> tuple[np.ndarray, np.ndarray]:
    kernels = [0, 0]
    if with_chances:
        if any(isinstance(level, Plain) for level in engine.levels):
            raise TypeError("a plain-Python policy has no known propensities; use select instead of decide")
        kernels = [c_function(engine.levels[level].chance_kernel, layout.CHANCE).address for level in (0, -1)]
    slots, chances = np.empty(count, np.int64), np.empty(count)
    serving.pick_slate(engine.address, slots, chances, *kernels)
    engine.raise_errors()
    return slots, chances
