"""The kernels that a live bandit calls. A pick is pending until its feedback comes."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import types

from .compiling import entry_point, inlined
from .layout import NONE, TALLY, call_chance, call_select, int32s, read_node, read_rng, record_reader
from .steps import EXCLUDED, OPEN, Core, choose, hold, item_node, learn, read_core, set_bar, settle, up_to_date

_read_tally = record_reader(TALLY)


@inlined
def _hold_last_pick(core: Core) -> None:
    if core.last_pick != NONE:
        hold(core, core.last_pick)
        core.last_pick = NONE


@inlined
def _tally(core: Core, slot: int, shown: float, reward: float) -> None:
    tally = _read_tally(core.tallies, slot)
    tally.shown += shown
    tally.reward += reward


@entry_point()
def select(address: int) -> int:
    core = read_core(address, 0)
    _hold_last_pick(core)
    core.last_pick = choose(core)[1]
    return core.last_pick


@entry_point()
def update(address: int, slot: int, shown: float, reward: float) -> None:
    core = read_core(address, 0)
    if slot == core.last_pick and shown:
        core.last_pick = NONE
        learn(core, int32s(core.cluster_of)[slot], slot, shown, 0.0, reward)
    else:
        settle(core, slot, shown, reward)
    _tally(core, slot, shown, reward)


@entry_point()
def absorb(address: int, slots: np.ndarray, counts: np.ndarray, evidence: np.ndarray) -> None:
    """Add `counts` from elsewhere, all of one age. The policy learns `evidence` in their place."""
    core = read_core(address, 0)
    now = core.clock
    for row in range(len(slots)):
        now += evidence[row, 0]
    for row in range(len(slots)):
        core.clock = now
        learn(core, int32s(core.cluster_of)[slots[row]], slots[row], evidence[row, 0], 0.0, evidence[row, 1])
        _tally(core, slots[row], counts[row, 0], counts[row, 1])
    core.clock = now


@entry_point()
def prepare(address: int, pools_clusters: bool) -> None:
    """Do what is due before the choice is narrowed: a pooling policy must refit on all its items."""
    core = read_core(address, 0)
    _hold_last_pick(core)
    root = up_to_date(core, 0)
    if pools_clusters and root.total >= root.horizon:
        call_select(root.select, root, read_rng(core.rngs, 0))


@entry_point()
def pick_slate(address: int, slots: np.ndarray, chances: np.ndarray, top_chance: int, item_chance: int) -> None:
    """Fill `slots` with distinct picks. Given the levels' chance kernels, also each pick's chance in its turn."""
    core = read_core(address, 0)
    rng = read_rng(core.rngs, 0)
    for place in range(len(slots)):
        core.on_trial = NONE
        cluster, slot = choose(core)
        slots[place], chances[place] = slot, 1.0
        if item_chance and slot != core.on_trial:
            node = item_node(core, slot)
            chances[place] = call_chance(item_chance, node, rng, slot - node.first_slot)
            if core.node_count > 1:
                chances[place] *= call_chance(top_chance, read_node(core.nodes, 0), rng, cluster)
        if place + 1 < len(slots):
            set_bar(core, slot, EXCLUDED)
    for place in range(len(slots) - 1):
        set_bar(core, slots[place], OPEN)


@entry_point()
def hold_all(address: int, slots: np.ndarray) -> None:
    for slot in slots:
        hold(read_core(address, 0), slot)


@entry_point(releases_gil=True)
def sample_picks(address: int, draws: int, picks: np.ndarray) -> None:
    for _ in range(draws):
        picks[choose(read_core(address, 0))[1]] += 1


@cache
def direct_calls() -> tuple[Callable[[int], int], Callable[[int, int, float, float], None]]:
    """`select` and `update` without numba's look at the argument types, which takes longer than they do."""
    whole, number = types.int64, types.float64
    return select.compile((whole,)), update.compile((whole, whole, number, number))  # type: ignore[attr-defined]
