"""An engine's state as plain arrays, without addresses: for saving, copying and changing the layout.

The groups are not stored. They are rebuilt from the arms, filed in an order that makes later choices the same.
"""

from typing import Any

import numpy as np

from ..policies.two_level import AnyPolicy
from . import groups, layout, steps
from .compiling import entry_point
from .engine import Engine
from .layout import NONE, arm_at, call_update, int32s, read_node, seated_group

State = dict[str, np.ndarray]
_ARM_FIELDS = ("shown", "reward", "extra")
_CORE_FIELDS = ("clock", "turn", "last_pick")


@entry_point()
def _list_arms(address: int, order: np.ndarray) -> None:
    core, place = steps.read_core(address, 0), 0
    for number in range(core.node_count):
        node = read_node(core.nodes, number)
        for seat in range(1, node.seated + 1):
            group = seated_group(node, seat)
            for position in range(group.size):
                order[place] = int32s(node.arena)[group.start + position]
                place += 1
        for arm in range(node.size):
            if not node.seated or arm_at(node, arm).group == NONE:
                order[place] = arm
                place += 1


@entry_point()
def _file_arms(address: int, order: np.ndarray) -> None:
    core, place = steps.read_core(address, 0), 0
    for number in range(core.node_count):
        node = read_node(core.nodes, number)
        if node.update:
            groups.clear(node)
            for offset in range(node.size):
                call_update(node.update, node, order[place + offset], 0.0, 0.0)
        place += node.size


def capture(engine: Engine) -> State:
    order = np.empty(len(engine.arms), np.int32)
    _list_arms(engine.address, order)
    return {
        "sizes": engine.sizes.astype(np.int64),
        "order": order,
        "newcomers": engine.waiting.copy(),
        **{name: getattr(engine, name).copy() for name in ("barred", "tallies", "pending", "pools", "rngs")},
        **{f"arm_{name}": engine.arms[name].copy() for name in _ARM_FIELDS},
        **{f"node_{name}": engine.nodes[name].copy() for name in layout.LEARNT},
        **{name: np.array(engine.core[name]) for name in _CORE_FIELDS},
    }


def revive(policy: AnyPolicy, clustered: bool, state: State, instances: dict[int, Any] | None = None) -> Engine:
    """Kernels check no bounds, so every index in `state` is checked here."""
    sizes = state["sizes"]
    _require(sizes.ndim == 1 and sizes.min() > 0 and sizes.sum() == len(state["tallies"]))
    engine = Engine(policy, sizes if clustered else int(sizes.sum()))
    targets = {name: getattr(engine, name) for name in ("barred", "tallies", "pending", "pools", "rngs")}
    targets |= {f"arm_{name}": engine.arms[name] for name in _ARM_FIELDS}
    targets |= {f"node_{name}": engine.nodes[name] for name in layout.LEARNT}
    for name, target in targets.items():
        _require(state[name].shape == target.shape and state[name].dtype == target.dtype)
        target[:] = state[name]
        _require(
            all(
                np.isfinite(part).all()
                for part in ([target[f] for f in target.dtype.names] if target.dtype.names else [target])
            )
        )
    for name in _CORE_FIELDS:
        engine.core[name] = state[name]
    order, newcomers, nodes = state["order"].astype(np.int32), state["newcomers"].astype(np.int64), engine.nodes
    first_arm = np.repeat(engine.offsets, nodes["size"])
    _require(
        order.shape == first_arm.shape and np.all((order >= 0) & (order < np.repeat(nodes["size"], nodes["size"])))
    )
    _require(np.all(np.bincount(order + first_arm) == 1) and np.all((newcomers >= 0) & (newcomers < engine.slots)))
    _require(np.all((nodes["streak_arm"] >= 0) & (nodes["streak_arm"] < nodes["size"])))
    _require(
        NONE <= engine.core["last_pick"] < engine.slots
        and engine.pending.min() >= 0
        and np.isfinite(engine.core["clock"])
    )
    _require(np.all((engine.arms["reward"] >= 0) & (engine.arms["reward"] <= engine.arms["shown"])))
    engine.waiting = newcomers
    engine.connect_plain(instances)
    _index(engine, order)
    return engine


def _require(condition: Any) -> None:
    if not condition:
        raise ValueError("its arrays do not fit together")


def _index(engine: Engine, order: np.ndarray) -> None:
    """Work out all that follows from the arms and from which items are barred."""
    if len(engine.nodes) > 1:
        empty = np.logical_and.reduceat(engine.item_barred > 0, engine.nodes["first_slot"][1:])
        engine.barred[: len(empty)] = empty * steps.ABSENT
    engine.nodes["barred_count"] = np.add.reduceat(engine.barred > 0, engine.offsets)
    _file_arms(engine.address, order)


def rearranged(engine: Engine, sources: np.ndarray, sizes: np.ndarray, clusters: np.ndarray) -> Engine:
    """A new engine whose slot i is the old slot `sources[i]`, and whose cluster j is the old `clusters[j]`.

    NONE makes an absent slot, or a new cluster.
    """
    new = Engine(engine.policy, sizes if engine.clustered else int(sizes.sum()))
    filled, kept = np.flatnonzero(sources != NONE), np.flatnonzero(clusters != NONE)
    new.item_barred[sources == NONE] = steps.ABSENT
    for name in ("item_arms", "tallies", "pending"):
        getattr(new, name)[filled] = getattr(engine, name)[sources[filled]]
    new.learnt[0], new.rngs[:] = engine.learnt[0], engine.rngs
    if len(new.nodes) > 1:
        new.arms[kept], new.learnt[1 + kept] = engine.arms[clusters[kept]], engine.learnt[1 + clusters[kept]]
        new.pools[0], new.pools[1 + kept] = engine.pools[0], engine.pools[1 + clusters[kept]]
    else:
        new.pools[kept] = engine.pools[clusters[kept]]
    for name in ("streak_arm", "streak_left", "arm_ticket", "member_ticket"):
        new.nodes[name] = 0
    new.core["clock"], new.core["turn"] = engine.core["clock"], engine.core["turn"]
    if len(engine.waiting):
        engine.waiting = engine.waiting[engine.item_arms["shown"][engine.waiting] == 0]
        old = engine.waiting[np.isin(engine.waiting, sources)]
        ranked = np.argsort(sources)
        new.waiting = ranked[np.searchsorted(sources, old, sorter=ranked)]
    _index(new, (np.arange(len(new.arms)) - np.repeat(new.offsets, new.nodes["size"])).astype(np.int32))
    return new
