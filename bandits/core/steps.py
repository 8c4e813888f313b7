"""One decision and one piece of feedback, flat or in two levels. Serving and simulation both call these.

Items are known here by *slot*: their place once sorted by cluster.
"""

from typing import Any

from . import groups
from .compiling import entry_point, inlined, outlined
from .layout import (
    NONE,
    Node,
    Rng,
    arm_at,
    call_select,
    call_update,
    int32s,
    read_node,
    read_rng,
    record,
    record_reader,
    uint8s,
)
from .picking import any_arm

Core = Any
CORE = record(
    nodes="i8",  # the flat bandit, or the cluster picker followed by the clusters' bandits
    node_count="i8",
    cluster_of="i8",
    tallies="i8",
    pending="i8",  # by slot: picks that await feedback
    rngs="i8",  # the policy's stream, then a simulated world's
    newcomers="i8",  # a queue of added slots that are owed a trial
    first_newcomer="i8",
    newcomer_end="i8",
    on_trial="i8",  # the last slot that was picked from it
    # What is learnt besides the nodes.
    clock="f8",  # impressions so far, by which counts fade
    turn="i8",  # decisions since the last trial, while newcomers wait
    last_pick="i8",  # not yet in `pending`, since its feedback usually comes next
)
read_core = record_reader(CORE)

# Why an arm cannot be picked.
OPEN, EXCLUDED, ABSENT = range(3)

TRIAL_EVERY = 10
FADES_PER_HALF_LIFE = 4
FORGOTTEN_BELOW = 1 / 64  # bounds how many arms each fade has to refile


@inlined
def choose(core: Core) -> tuple[int, int]:
    """A cluster and a slot. The cluster is only meaningful with two levels."""
    if core.first_newcomer < core.newcomer_end:
        slot = _newcomer(core)
        if slot != NONE:
            return int32s(core.cluster_of)[slot], slot
    root, rng = up_to_date(core, 0), read_rng(core.rngs, 0)
    arm = _select(root, rng)
    if core.node_count == 1:
        return 0, arm
    node = up_to_date(core, 1 + arm)
    return arm, node.first_slot + _select(node, rng)


@inlined
def _select(node: Node, rng: Rng) -> int:
    # A call would cost more than a uniform pick does.
    return call_select(node.select, node, rng) if node.select else any_arm(node, rng)


@inlined
def learn(core: Core, cluster: int, slot: int, shown: float, held: float, reward: float) -> None:
    """Add `shown` impressions and their reward. Policies that count pending picks have had `held` of them."""
    root = up_to_date(core, 0)
    if core.node_count == 1:
        _count(root, slot, shown, held, reward)
    else:
        node = up_to_date(core, 1 + cluster)
        _count(node, slot - node.first_slot, shown, held, reward)
        _count(root, cluster, shown, held, reward)
    core.clock += shown


@outlined
def hold(core: Core, slot: int) -> None:
    """Note a pick whose feedback is still to come."""
    int32s(core.pending)[slot] += 1
    learn(core, int32s(core.cluster_of)[slot], slot, 0.0, -1.0, 0.0)


@outlined
def settle(core: Core, slot: int, shown: float, reward: float) -> None:
    """Take feedback, for pending picks as far as there are any."""
    held = min(int32s(core.pending)[slot], int(shown))
    if held:
        int32s(core.pending)[slot] -= held
    learn(core, int32s(core.cluster_of)[slot], slot, shown, float(held), reward)


@outlined
def set_bar(core: Core, slot: int, state: int) -> None:
    """A cluster is barred while all its items are."""
    node = item_node(core, slot)
    _bar_arm(node, slot - node.first_slot, state)
    if core.node_count > 1:
        _bar_arm(
            read_node(core.nodes, 0), int32s(core.cluster_of)[slot], ABSENT if node.barred_count == node.size else OPEN
        )


@inlined
def item_node(core: Core, slot: int) -> Node:
    return read_node(core.nodes, 0 if core.node_count == 1 else 1 + int32s(core.cluster_of)[slot])


@inlined
def _bar_arm(node: Node, arm: int, state: int) -> None:
    change = (state != OPEN) - (uint8s(node.barred)[arm] != OPEN)
    uint8s(node.barred)[arm] = state
    node.barred_count += change
    if change and node.update:
        call_update(node.update, node, arm, 0.0, 0.0)


@inlined
def _count(node: Node, arm: int, shown: float, held: float, reward: float) -> None:
    if node.counts_pending:
        shown -= held
    if not node.update or not (shown or reward):
        return
    counts = arm_at(node, arm)
    counts.shown += shown
    counts.reward += reward
    if counts.reward > counts.shown:  # a click that came after its impression had faded
        node.total += counts.reward - counts.shown
        counts.shown = counts.reward
    node.total += shown
    call_update(node.update, node, arm, shown, reward)


@inlined
def up_to_date(core: Core, number: int) -> Node:
    node = read_node(core.nodes, number)
    if node.fade_interval and core.clock >= node.faded_at + node.fade_interval:
        _fade(node, core.clock)
    return node


@outlined
def _fade(node: Node, clock: float) -> None:
    # All nodes age by one clock, so a cluster that is seldom picked forgets as fast as the others.
    fades = max((clock - node.faded_at) // node.fade_interval, 1.0)
    node.faded_at += fades * node.fade_interval
    factor = 0.5 ** (fades / FADES_PER_HALF_LIFE)
    node.total = 0.0
    for arm in range(node.size):
        counts = arm_at(node, arm)
        if counts.shown:
            kept = factor if counts.shown * factor >= FORGOTTEN_BELOW else 0.0
            counts.shown *= kept
            counts.reward *= kept
            node.total += counts.shown
            call_update(node.update, node, arm, 0.0, 0.0)
    node.horizon = 0.0  # bounds taken at the old total no longer hold


@outlined
def _newcomer(core: Core) -> int:
    """The slot whose trial is due, if any. Left to itself, a greedy policy might never try it."""
    core.turn += 1
    while core.turn >= TRIAL_EVERY and core.first_newcomer < core.newcomer_end:
        slot = int32s(core.newcomers)[core.first_newcomer]
        node = item_node(core, slot)
        state = uint8s(node.barred)[slot - node.first_slot]
        if state == EXCLUDED:
            break
        core.first_newcomer += 1
        if state == OPEN and not arm_at(node, slot - node.first_slot).shown:
            core.turn, core.on_trial = 0, slot
            return slot
    return NONE


@entry_point(releases_gil=True)
def restart(address: int) -> None:
    """Forget all counts, and introduce every arm to its policy."""
    core = read_core(address, 0)
    for number in range(core.node_count):
        node = read_node(core.nodes, number)
        if node.update:
            groups.clear(node)
            for arm in range(node.size):
                counts = arm_at(node, arm)
                counts.shown = counts.reward = counts.extra = 0.0
                call_update(node.update, node, arm, 0.0, 0.0)


@entry_point()
def bar(address: int, slots: Any, state: int) -> None:
    for slot in slots:
        set_bar(read_core(address, 0), slot, state)
