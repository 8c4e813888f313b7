"""What a bandit believes about each item and cluster."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from .core import serving
from .roster import Roster


class Belief(NamedTuple):
    kind: str  # "item" or "cluster"
    id: Hashable
    cluster: Hashable
    shown: int
    reward: float
    mean: float
    low: float  # with `high`, a 95% interval
    high: float


def list_beliefs(roster: Roster) -> list[Belief]:
    """Best first, clusters before items. A pooling policy is refitted, so give it a copy."""
    engine, level = roster.engine, roster.engine.levels[-1]
    live = np.fromiter(roster.slots.values(), np.int64)
    cluster_of, tallies = engine.cluster_of[live], engine.tallies[live]
    counted = engine.item_arms[live] if level.learns else tallies
    pending = engine.pending[live] * level.counts_pending  # no verdict on those yet
    evidence = np.array([counted["reward"], np.maximum(counted["shown"] - counted["reward"] - pending, 0)])
    totals = np.array([tallies["shown"], tallies["reward"]])

    def by_cluster(rows: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(cluster_of, row, len(engine.sizes)) for row in rows])

    item_shapes, cluster_shapes = 1 + evidence, 1 + by_cluster(evidence)
    if len(engine.levels) == 1 and level.pools_clusters and len(live):
        engine.nodes["horizon"] = 0
        serving.prepare(engine.address, True)
        shares = np.array([engine.pools["mean"], 1 - engine.pools["mean"]])
        item_shapes = shares[:, cluster_of] * engine.nodes["item_strength"] + evidence
        cluster_shapes = shares * (engine.nodes["cluster_strength"] + engine.pools["shown"])
    beliefs = _rows("item", list(roster.slots), [roster.cluster(slot) for slot in live], totals, item_shapes)
    if roster.clusters is None:
        return beliefs
    used = np.unique(cluster_of)
    names = [roster.clusters[number] for number in used]
    return _rows("cluster", names, names, by_cluster(totals)[:, used], cluster_shapes[:, used]) + beliefs


def _rows(kind: str, ids: list, clusters: list, totals: np.ndarray, shapes: np.ndarray) -> list[Belief]:
    distinct, inverse = np.unique(shapes, axis=1, return_inverse=True)
    figures = np.array([distinct[0] / distinct.sum(axis=0), betaincinv(*distinct, 0.025), betaincinv(*distinct, 0.975)])
    columns = [ids, clusters, totals[0].astype(int).tolist(), totals[1].tolist(), *figures[:, inverse.ravel()].tolist()]
    return sorted((Belief(kind, *row) for row in zip(*columns, strict=True)), key=lambda belief: -belief.mean)
