"""One decision and one piece of feedback, flat or in two levels. Serving and simulation both call these.

Items are known here by *slot*: their place once sorted by cluster.
"""

from typing import Any

from . import groups
from .compiling import entry_point, inlined
from .layout import (
    Node,
    arm_at,
    call_select,
    call_update,
    int32s,
    read_node,
    read_rng,
    record,
    record_reader,
)

Core = Any
CORE = record(
    nodes="i8",  # the flat bandit, or the cluster picker followed by the clusters' bandits
    node_count="i8",
    cluster_of="i8",
    rngs="i8",  # the policy's stream, then a simulated world's
)
read_core = record_reader(CORE)


@inlined
def choose(core: Core) -> tuple[int, int]:
    """A cluster (0 if flat) and a slot."""
    root, rng = read_node(core.nodes, 0), read_rng(core.rngs, 0)
    arm = call_select(root.select, root, rng)
    if core.node_count == 1:
        return 0, arm
    node = read_node(core.nodes, 1 + arm)
    return arm, node.first_slot + call_select(node.select, node, rng)


@inlined
def learn(core: Core, cluster: int, slot: int, shown: float, reward: float) -> None:
    root = read_node(core.nodes, 0)
    if core.node_count == 1:
        _count(root, slot, shown, reward)
        return
    node = read_node(core.nodes, 1 + cluster)
    _count(node, slot - node.first_slot, shown, reward)
    _count(root, cluster, shown, reward)


@inlined
def _count(node: Node, arm: int, shown: float, reward: float) -> None:
    if not node.update:
        return
    counts = arm_at(node, arm)
    counts.shown += shown
    counts.reward += reward
    node.total += shown
    call_update(node.update, node, arm, shown, reward)


@entry_point(releases_gil=True)
def restart(address: int) -> None:
    """Forget all counts, and introduce every arm to its policy."""
    core = read_core(address, 0)
    for number in range(core.node_count):
        node = read_node(core.nodes, number)
        if not node.update:
            continue
        groups.clear(node)
        for arm in range(node.size):
            counts = arm_at(node, arm)
            counts.shown = counts.reward = counts.extra = 0.0
            call_update(node.update, node, arm, 0.0, 0.0)


@entry_point()
def select(address: int) -> int:
    return choose(read_core(address, 0))[1]


@entry_point()
def update(address: int, slot: int, shown: float, reward: float) -> None:
    core = read_core(address, 0)
    learn(core, int32s(core.cluster_of)[slot], slot, shown, reward)
