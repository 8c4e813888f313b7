"""The simulator's inner loop: a policy against items that click at fixed rates."""

import numpy as np

from .compiling import entry_point
from .draws import uniform
from .layout import read_rng
from .steps import choose, learn, read_core


@entry_point(releases_gil=True)
def play(address: int, rates: np.ndarray, stops: np.ndarray, earned: np.ndarray, picks: np.ndarray) -> None:
    """Play up to round `stops[-1]`. The policy learns from `rates[slot, 0]` and earns `rates[slot, 1]`.

    Writes the running score at each stop to `earned`, and adds each choice to `picks[slot]`.
    """
    core = read_core(address, 0)
    world = read_rng(core.rngs, 1)
    score, played = 0.0, 0
    for stop in range(len(stops)):
        for _ in range(stops[stop] - played):
            slot = np.uint64(choose(core))
            learn(core, np.int64(slot), 1.0, 1.0 if uniform(world) < rates[slot, 0] else 0.0)
            score += rates[slot, 1]
            picks[slot] += 1
        played = stops[stop]
        earned[stop] = score
