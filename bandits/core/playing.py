"""The simulator's inner loop: a policy against items that click at fixed rates."""

import numpy as np

from .compiling import entry_point, inlined
from .draws import uniform
from .layout import read_node, read_rng, record
from .steps import Core, choose, hold, learn, read_core, settle

# A simulation keeps these in the engine's tallies, so they are fetched ahead with the arm.
ITEM = record(learn="f4", score="f4", picks="i8")


@inlined
def _play(core: Core, items: np.ndarray, rounds: int) -> float:
    """The policy sees a click with the item's `learn` rate, and earns its `score`."""
    world = read_rng(core.rngs, 1)
    score = 0.0
    listens = read_node(core.nodes, 0).update or read_node(core.nodes, core.node_count - 1).update
    for _ in range(rounds):
        cluster, slot = choose(core)
        item = items[np.uint64(slot)]
        score += item.score
        item.picks += 1
        if listens:
            learn(core, cluster, slot, 1.0, 0.0, 1.0 if uniform(world) < item.learn else 0.0)
    return score


@entry_point(releases_gil=True)
def load(items: np.ndarray, order: np.ndarray, rates: np.ndarray) -> None:
    """Give slot i the two rates of item `order[i]`."""
    for slot in range(len(items)):
        item = items[slot]
        item.learn, item.score, item.picks = rates[0, order[slot]], rates[1, order[slot]], 0


@entry_point(releases_gil=True)
def play(address: int, items: np.ndarray, stretches: np.ndarray, earned: np.ndarray) -> None:
    """Play each stretch of rounds in turn, and write what it earned."""
    core = read_core(address, 0)
    for stretch in range(len(stretches)):
        earned[stretch] = _play(core, items, stretches[stretch])


@entry_point(releases_gil=True)
def collect(items: np.ndarray, order: np.ndarray, picks: np.ndarray) -> None:
    """Move the counts of picks out, by item."""
    for slot in range(len(items)):
        picks[order[slot]] = items[slot].picks
        items[slot].picks = 0


@entry_point(releases_gil=True)
def play_delayed(
    address: int, items: np.ndarray, stretches: np.ndarray, earned: np.ndarray, post: np.ndarray, played: int
) -> None:
    """As `play`, with feedback `len(post)` rounds late. `post` is the ring of picks and clicks under way."""
    core = read_core(address, 0)
    world = read_rng(core.rngs, 1)
    for stretch in range(len(stretches)):
        earned[stretch] = 0.0
        for _ in range(stretches[stretch]):
            slot = choose(core)[1]
            hold(core, slot)
            earned[stretch] += items[slot].score
            items[slot].picks += 1
            due = played % len(post)
            if played >= len(post):
                settle(core, post[due, 0], 1.0, float(post[due, 1]))
            post[due, 0], post[due, 1] = slot, uniform(world) < items[slot].learn
            played += 1
