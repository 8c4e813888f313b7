"""Converts format 1 to format 2. Nothing here may follow later changes elsewhere."""

import json
from typing import Any

import numpy as np

Header = dict[str, Any]
Arrays = dict[str, np.ndarray]

# A decision log of format 1 does not say which store, if any, was told of its impressions. This name stands for any.
UNNAMED_STORE = "format-1"

# Format 1 kept one record for all policies. For each, its state in format 2 and the array that held it then.
# Index policies' state is a cache, and starts afresh.
_INDEX = dict.fromkeys(["_lookahead", "_work", "_first_level", "_last_level", "_arms_then"], "")
_FITTED = (
    "mean",
    "item_spread",
    "item_strength",
    "cluster_spread",
    "cluster_strength",
    "fitted_at",
    "phase",
    "boldness",
)
_STATE_1 = {
    "ucb1": _INDEX,
    "kl-ucb": _INDEX,
    "bayes-ucb": _INDEX,
    "ucb2": _INDEX | {"_epoch_arm": "node_streak_arm", "_epoch_left": "node_streak_left"},
    "softmax": {"_shift": "node_level"},
    "exp3": {"_shift": "node_level", "_log_weight": "arm_extra", "_warm_total": "", "_weighed_total": ""}
    | dict.fromkeys(["_warm_shown", "_warm_reward", "_warm_gain"], "arm_none"),
    "thompson": {
        "_threshold": "node_level",
        "_log_rate": "node_low",
        "_slope": "node_high",
        "_lowest_winner": "node_lowest",
        "_work": "node_work",
    },
    "hierarchical": {f"_{name}": f"node_{name}" for name in _FITTED}
    | {f"_cluster_{name}": f"pool_{name}" for name in ("size", "shown", "reward", "mean")}
    | {"_rounds_to_come": "node_window", "_cluster_bound": "pool_hope", "_uniform_share": ""},
}
_SETTING_1 = {"epsilon-greedy": "epsilon", "ucb2": "alpha", "softmax": "temperature", "exp3": "gamma"}
_IMPLIED_1 = {
    "ucb1": {"c": 2},
    "kl-ucb": {"c": 1},
    "thompson": {"alpha": 1, "beta": 1},
    "bayes-ucb": {"alpha": 1, "beta": 1},
}


def policy_from_name(name: str) -> list[dict[str, Any]]:
    """Return the stored form of a policy, which format 1 stored by its name."""
    levels = []
    for kind, *words in (level.split(":") for level in name.split("/")):
        settings = {"half_life" if "=" in word else _SETTING_1[kind]: float(word.rpartition("=")[2]) for word in words}
        levels.append({"class": kind, "settings": _IMPLIED_1.get(kind, {}) | settings})
    return levels


def upgrade_archive(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Convert the header and arrays of a saved bandit or recommender from format 1 to format 2, and return them."""
    if header["kind"] == "recommender":
        if header["model"] == "bandit":
            header["values"]["policy"] = policy_from_name(header["values"]["policy"])
        return header, arrays
    if header["kind"] == "bandit":
        olds, (learner, arrays) = [header], _learner_from_1(header, arrays)
    else:
        olds, stored, arrays = header["bandits"], arrays, {}
        learner = {
            "kind": "segmented",
            "policy": None,
            "ids": {},
            "values": {"segments": header["segments"]},
            "parts": [],
        }
        for number, old in enumerate(olds):
            part_arrays = {
                name.partition(".")[2]: array for name, array in stored.items() if name.startswith(f"{number}.")
            }
            part, part_arrays = _learner_from_1(old, part_arrays)
            learner["parts"].append(part)
            arrays |= {f"{number}/{name}": array for name, array in part_arrays.items()}
    return {
        "kind": "bandit",
        "learner": learner,
        "seeded": all(old["seeded"] for old in olds),
        "clicks": [token for old in olds for token in old["clicks"]],
        "absorbed": [
            [
                {
                    "store": old["store"],
                    "counts": {key: [*sums, None] for key, sums in old["absorbed"].items()},
                    "time": 0,
                }
            ]
            for old in olds
        ],
    }, arrays


def _learner_from_1(header: Header, old: Arrays) -> tuple[dict[str, Any], Arrays]:
    """Return the stored form and the arrays of one bandit's learner."""
    policy, sizes, slots = policy_from_name(header["policy"]), old["sizes"], len(old["tallies"])
    kinds = [level["class"] for level in policy]
    flat = len(old["node_total"]) == 1
    # Format 1 could queue a slot twice, and told a vacant slot from a removed item's only by its counts.
    newcomers = old["newcomers"][np.sort(np.unique(old["newcomers"], return_index=True)[1])]
    statuses = old["barred"].copy()
    used = (
        (statuses[-slots:] == 0)
        | (old["arm_shown"][-slots:] > 0)
        | (old["tallies"]["shown"] > 0)
        | (old["pending"] > 0)
    )
    used[newcomers] = True
    last_used = np.maximum.reduceat(np.where(used, np.arange(slots), -1), np.cumsum(sizes) - sizes)
    statuses[-slots:][np.arange(slots) > np.repeat(last_used, sizes)] = 3
    new = {
        **{name: old[name] for name in ("sizes", "order", "pending")},
        **{name: old[name].reshape(1) for name in ("clock", "turn", "last_pick")},
        "newcomers": newcomers,
        "owed": np.isin(np.arange(slots), newcomers).astype(np.uint8),
        "starts": (np.cumsum(sizes) - sizes)[: 0 if flat else None],
        "cluster_of": np.repeat(np.arange(len(sizes), dtype=np.int32), sizes),
        "statuses": statuses,
        "totals": old["tallies"],
        "propensities": np.zeros((slots, 2 * ("exp3" in kinds))),
        "rngs": old["rngs"].view([(f"_{name}", "u8") for name in ("a", "b", "c", "counter")]),
        "arm.shown": old["arm_shown"],
        "arm.reward": old["arm_reward"],
        "bandit.total": old["node_total"],
        "bandit.faded_at": old["node_faded_at"],
        "bandit.valid_until": 0 * old["node_horizon"],
        "bandit.arm_counter": old["node_arm_ticket"],
        "bandit.member_counter": old["node_member_ticket"],
    }
    old = (
        old
        | {f"pool_{name}": old["pools"][name] for name in old["pools"].dtype.names or ()}
        | {"": 0 * old["node_total"], "arm_none": 0 * old["arm_shown"]}
    )
    for number, kind in enumerate(kinds[:1] if flat else [kinds[0], kinds[-1]]):
        for name, source in _STATE_1.get(kind, {}).items():
            top = len(sizes) if source.startswith("arm_") else 1
            new[f"level{number}.{name}"] = old[source] if flat else np.split(old[source], [top])[number]
    ids = {name: header[name] for name in ("items", "clusters", "removed")}
    positions = {"cells": [], "awaited": [], "latest": [], "known": [], "fit": [0.0, 100.0] + [1.0] * 33}
    return {
        "kind": "counting",
        "policy": policy,
        "ids": ids,
        "values": {"positions": positions, "reward_scale": None, "features": []},
        "parts": [],
    }, new


def snapshot_of_totals(identity: str, totals: dict[str, str]) -> str:
    """Return the snapshot that format 2 gave a store of format 1, from each item's "shown reward" by its key."""
    return json.dumps({"identity": identity, "totals": totals})


def replica_of_totals(snapshot: dict[str, Any]) -> dict[str, Any]:
    """Return the replica of format 2 that such a snapshot stands for."""
    rows: dict[str, list] = {}
    clock = 0.0
    for key, text in (snapshot["totals"] or {}).items():
        shown, reward = map(float, text.split())
        rows[key] = [0.0, None, 0.0, False, 1.0, [[0, shown, reward, shown, reward, 0.0]], {}]
        clock += shown
    return {"origins": [snapshot["identity"], UNNAMED_STORE], "rows": rows, "clock": clock, "in_amounts": False}
