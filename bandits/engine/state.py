"""Converts an engine's state to plain arrays and back, and moves items between slots when the catalogue changes.

The arrays hold no addresses, so they can be saved and copied. The groups of equal arms are not stored. They are rebuilt
by inserting the arms in a saved order, which makes all later choices the same.
"""

import numpy as np

from ..kernels import groups
from ..kernels.jit import entry_point
from ..kernels.layout import ABSENT, NONE, OPEN, VACANT, arm_at, group_in
from ..policies.base import is_built_in
from ..policies.two_level import AnyPolicy, levels_of
from . import serve
from .engine import Engine, Instances, spans
from .levels import Level
from .steps import core_at, refresh, set_statuses

State = dict[str, np.ndarray]
_BANDIT_FIELDS = ("total", "_faded_at", "_valid_until", "_arm_counter", "_member_counter")
_BY_SLOT = ("item_arms", "totals", "pending", "propensities")
_CORE_FIELDS = ("clock", "turn", "last_pick")


@entry_point()
def _list_arms(address: int, order: np.ndarray) -> None:
    """Write each bandit's arm numbers into `order`, in the order in which inserting them rebuilds the same groups.

    That is by tree node and then by position within the group, followed by the arms that are in no group.
    """
    core, place = core_at(address), 0
    for number in range(core.bandit_count):
        arms = core.bandit(number)
        for node in range(1, arms._node_count + 1):
            group = group_in(arms, node)
            for position in range(group._size):
                order[place] = groups.arena_of(arms)[group._start + position]
                place += 1
        for arm in range(arms.size):
            if not arms._node_count or arm_at(arms, arm).group == NONE:
                order[place] = arm
                place += 1


@entry_point()
def _file_arms(address: int, order: np.ndarray, first: int, end: int) -> None:
    """Rebuild the groups of the bandits `first` to `end` - 1, by inserting each one's arms as listed in `order`."""
    core, place = core_at(address), 0
    for number in range(first, end):
        arms = core.bandit(number)
        if arms._update:
            groups.clear(arms)
            for offset in range(arms.size):
                refresh(arms, order[place + offset], core.rng())
        place += arms.size


def _stored(engine: Engine) -> State:
    """Return writable views of the engine's arrays that are saved unchanged, each under its name in a file."""
    views = {
        name: getattr(engine, name)
        for name in ("statuses", "totals", "pending", "propensities", "owed", "cluster_of", "rngs")
    }
    views |= {f"arm.{name}": engine.arms[name] for name in ("shown", "reward")}
    views |= {f"bandit.{name.lstrip('_')}": engine.bandits[name] for name in _BANDIT_FIELDS}
    views |= {name: engine.record.array[name] for name in _CORE_FIELDS}
    for number, level in enumerate(engine.levels):
        views |= {f"level{number}.{name}": view for name, view in level.state.items()}
    return views


def capture(engine: Engine) -> State:
    """Return a copy of the engine's state as named arrays, from which `revive` can rebuild the engine."""
    order = np.empty(engine.bandits["size"].sum(), np.int32)
    _list_arms(engine.address, order)
    listing: State = {
        "sizes": engine.sizes.copy(),
        "starts": engine.bandits["_first_slot"][1:].copy(),
        "order": order,
        "newcomers": engine.waiting.copy(),
    }
    return listing | {name: view.copy() for name, view in _stored(engine).items()}


def revive(policy: AnyPolicy, clustered: bool, state: State, instances: Instances | None = None) -> Engine:
    """Return a new engine for the `policy`, restored from the arrays that `capture` returned as `state`.

    Kernels do not check bounds, so every index in `state` is checked here, and a bad one raises a `ValueError`.
    `instances` are the objects of a plain-Python policy to continue with.
    """
    sizes, starts, slots = state["sizes"].astype(np.int64), state["starts"].astype(np.int64), len(state["totals"])
    _require(sizes.ndim == 1 and sizes.min() >= bool(len(starts)) and sizes.sum() <= slots)
    _require(len(starts) == len(sizes) * (len(levels_of(policy, clustered)) - 1))
    held = np.bincount(spans(starts, sizes), minlength=slots) if len(starts) else np.ones(slots, int)
    _require(len(held) == slots and held.max() == 1)
    engine = Engine(policy, sizes if clustered else int(sizes.sum()), slots, starts if len(starts) else None)
    laid_out = engine.cluster_of.copy()
    views, bandits = _stored(engine), engine.bandits
    if changed := {name for name in views.keys() ^ state.keys() if name.startswith("level")}:
        raise ValueError(
            f"the policy's state {min(changed).partition('.')[2]!r} was added or dropped since it was saved"
        )
    # A user's policy may keep an infinity on purpose, so its state need not be finite.
    unchecked = tuple(f"level{n}." for n, level in enumerate(engine.levels) if not is_built_in(type(level.policy)))
    for name, view in views.items():
        _require(state[name].shape == view.shape and state[name].dtype == view.dtype)
        view[:] = state[name]
        parts = [view[field] for field in view.dtype.names] if view.dtype.names else [view]
        _require(name.startswith(unchecked) or all(np.isfinite(part).all() for part in parts))
    order, newcomers = state["order"].astype(np.int32), state["newcomers"].astype(np.int64)
    first_arm, limit = np.repeat(engine.offsets, bandits["size"]), np.repeat(bandits["size"], bandits["size"])
    _require(order.shape == first_arm.shape and np.all((order >= 0) & (order < limit)))
    _require(np.all(np.bincount(order + first_arm) <= 1) and np.all((newcomers >= 0) & (newcomers < engine.slots)))
    _require(len(np.unique(newcomers)) == len(newcomers) and not np.any(engine.item_statuses[newcomers] == VACANT))
    _require(np.isin(engine.item_statuses, (OPEN, ABSENT, VACANT)).all() and engine.pending.min() >= 0)
    # Any slot that a kernel may reach must belong to a bandit.
    reached = np.concatenate(
        [np.flatnonzero(engine.item_statuses == OPEN), newcomers, state["last_pick"][state["last_pick"] != NONE]]
    )
    _require(NONE <= engine.core["last_pick"] < engine.slots and held[reached].all())
    _require(np.all((engine.cluster_of >= 0) & (engine.cluster_of < len(sizes))))
    _require(not len(starts) or np.array_equal(engine.cluster_of[held > 0], laid_out[held > 0]))
    _require(np.all((engine.arms["reward"] >= 0) & (engine.arms["reward"] <= engine.arms["shown"])))
    engine.waiting = newcomers
    engine.connect_python(instances)
    _index(engine, order)
    return engine


def _require(condition: object) -> None:
    """Raise a `ValueError`, which says that the saved arrays are inconsistent, unless the `condition` is true."""
    if not condition:
        raise ValueError("its arrays do not fit together")


def _index(engine: Engine, order: np.ndarray) -> None:
    """Recompute what an engine derives from its arms: the numbers of open arms, the clusters' statuses and the groups.

    `order` lists each bandit's arms in the order in which they are inserted into groups.
    """
    bandits, of_items = engine.bandits, engine.levels[-1].bandits
    open_before = np.append(0, np.cumsum(engine.item_statuses == OPEN))
    of_items["count"] = open_before[of_items["_first_slot"] + of_items["size"]] - open_before[of_items["_first_slot"]]
    if len(bandits) > 1:
        engine.statuses[: len(of_items)] = np.where(of_items["count"], OPEN, ABSENT)
        bandits["count"][0] = np.count_nonzero(of_items["count"])
    bandits["_barred"] = bandits["size"] - bandits["count"]
    _file_arms(engine.address, order, 0, len(bandits))


def rearranged(engine: Engine, sources: np.ndarray, sizes: np.ndarray, clusters: np.ndarray) -> Engine:
    """Return a copy of the engine with a new layout of slots and clusters, which keeps all that it has learnt.

    New slot i is the old slot `sources[i]`. New cluster j is the old cluster `clusters[j]`, and has `sizes[j]` slots.
    An entry of NONE makes a vacant slot, or a new cluster.
    """
    new = Engine(engine.policy, sizes if engine.clustered else int(sizes.sum()), len(sources))
    new.item_statuses[sources == NONE] = VACANT
    for name in (*_BY_SLOT, "owed"):
        _copy_rows(getattr(new, name), getattr(engine, name), sources)
    only = np.zeros(1, int)
    if len(new.levels) == 1:
        _copy_level(new.levels[0], engine.levels[0], only, sources, clusters)
    else:
        _copy_rows(new.arms[: len(clusters)], engine.arms, clusters)
        _copy_level(new.levels[0], engine.levels[0], only, clusters, only)
        _copy_level(new.levels[1], engine.levels[1], clusters, sources, clusters)
    new.rngs[:], new.core["clock"], new.core["turn"] = engine.rngs, engine.core["clock"], engine.core["turn"]
    moved = _new_places(engine.waiting, sources)
    new.waiting = moved[moved != NONE]
    _index(new, spans(0 * new.offsets, new.bandits["size"]).astype(np.int32))
    return new


def relocate(engine: Engine, cluster: int, start: int, size: int) -> None:
    """Move a `cluster`'s items to the `size` unused slots from `start` on, so that the cluster has room to grow.

    The engine must have two levels. The arms keep their numbers within the cluster's bandit.
    """
    serve.prepare(engine.address, False)
    bandit, level = engine.bandits[1 + cluster], engine.levels[1]
    first, count = int(bandit["_first_slot"]), int(bandit["size"])
    for array in (*(getattr(engine, name) for name in (*_BY_SLOT, "owed", "item_statuses")), level.arm_state):
        array[start : start + count] = array[first : first + count]
    engine.item_statuses[first : first + count], engine.cluster_of[start : start + size] = ABSENT, cluster
    engine.waiting[(engine.waiting >= first) & (engine.waiting < first + count)] += start - first
    engine.sizes[cluster] = size
    engine.place(slice(1 + cluster, 2 + cluster), start, size)
    level.place(slice(cluster, cluster + 1))
    bandit["_barred"] = size - bandit["count"]
    _file_arms(engine.address, np.arange(size, dtype=np.int32), 1 + cluster, 2 + cluster)


def move_counts(engine: Engine, old: int, new: int) -> None:
    """Move an item, with its counts and state, from the slot `old` to the vacant slot `new` of another cluster.

    Its past impressions and rewards are taken from the old cluster's counts, and added to the new one's.
    """
    serve.prepare(engine.address, False)
    for slot in (old, new):  # This applies any decay that is due to both clusters' counts.
        serve.shift_reward(engine.address, slot, 0.0, 0.0)
    shown, reward = engine.item_arms[["shown", "reward"]][old].tolist()
    serve.shift_reward(engine.address, old, -shown, -reward)
    for array in (engine.totals, engine.pending, engine.propensities, engine.levels[-1].arm_state):
        array[new] = array[old]
    serve.shift_reward(engine.address, new, shown, reward)
    set_statuses(engine.address, np.array([old]), ABSENT)
    set_statuses(engine.address, np.array([new]), OPEN)
    if engine.owed[old]:
        engine.owe_trials(np.array([new]))
    if len(engine.levels) == 2:
        for slot, change in ((old, -shown), (new, shown)):
            bandit = engine.bandits[1 + engine.cluster_of[slot]]
            bandit["total"], bandit["_valid_until"] = max(bandit["total"] + change, 0.0), 0.0


def _copy_rows(new: np.ndarray, old: np.ndarray, sources: np.ndarray) -> None:
    """Set `new[i] = old[sources[i]]` for every i whose source is not NONE."""
    new[sources != NONE] = old[sources[sources != NONE]]


def _new_places(places: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Return the index in `sources` of each of the old `places`, which is its new number, or NONE if it was dropped."""
    ranked = np.argsort(sources)
    found = ranked[np.minimum(np.searchsorted(sources, places, sorter=ranked), len(sources) - 1)]
    return np.where((sources[found] == places) & (places != NONE), found, NONE)


def _copy_level(new: Level, old: Level, bandits: np.ndarray, arms: np.ndarray, clusters: np.ndarray) -> None:
    """Copy a policy's state and its bandits' totals from the `old` level to the `new` one, which is numbered anew.

    `bandits`, `arms` and `clusters` hold the old number of each new bandit, arm and cluster, or NONE. Arms are numbered
    consecutively through all the level's bandits.
    """
    _copy_rows(new.arm_state, old.arm_state, arms)
    _copy_rows(new.cluster_state, old.cluster_state, clusters)
    for name in ("total", "_faded_at"):
        _copy_rows(new.bandits[name], old.bandits[name], bandits)
    for name, values in old.bandit_state.items():
        if values.dtype.kind != "i":
            _copy_rows(new.bandit_state[name], values, bandits)
            continue
        named = (values >= 0) & (values < old.bandits["size"])  # Integer state is an `ArmNumber`.
        places = np.full(len(bandits), NONE)
        _copy_rows(places, np.where(named, values + old.bandits["_first_slot"], NONE), bandits)
        moved = _new_places(places, arms)
        new.bandit_state[name][:] = np.where(moved == NONE, NONE, moved - new.bandits["_first_slot"])
