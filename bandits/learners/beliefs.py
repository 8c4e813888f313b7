"""Computes a count-based policy's Beta posterior for each item and cluster."""

import numpy as np
from scipy.special import betaincinv

from ..catalogue import Catalogue
from ..engine import serve
from ..engine.engine import Engine
from ..policies.pooling import PoolingPolicy
from .base import Belief
from .slots import SlotLayout


def evidence_of(engine: Engine, slots: np.ndarray) -> np.ndarray:
    """Return the (times shown, reward) that the policy uses for these slots, without pending picks, shape (slots, 2).

    For a policy that keeps no counts of its own, they are the reported totals.
    """
    policy = engine.levels[-1].policy
    if not policy._learns:
        return np.column_stack([engine.totals["shown"][slots], engine.totals["reward"][slots]])
    counted = engine.item_arms[slots]
    pending = engine.pending[slots] if policy.counts_pending else 0
    return np.column_stack([np.maximum(counted["shown"] - pending, counted["reward"]), counted["reward"]])


def list_beliefs(catalogue: Catalogue, layout: SlotLayout, unit: float) -> list[Belief]:
    """Return the beliefs about the clusters and then about the items, each with the best first.

    `unit` is the reward that the engine counts as 1. A pooling policy is refitted, which changes the engine.
    """
    engine = layout.engine
    policy = engine.levels[-1].policy
    slots = np.fromiter(catalogue.slots.values(), np.int64)
    cluster_of = engine.cluster_of[slots]
    totals = np.array([engine.totals["shown"][slots], engine.totals["reward"][slots] * unit])
    shown, reward = evidence_of(engine, slots).T
    outcomes = np.array([reward, np.maximum(shown - reward, 0)])

    def by_cluster(rows: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(cluster_of, row, len(engine.sizes)) for row in rows])

    item_shapes = np.array(policy._prior())[:, None] + outcomes
    cluster_shapes = np.array(engine.levels[0].policy._prior())[:, None] + by_cluster(outcomes)
    if len(engine.levels) == 1 and isinstance(policy, PoolingPolicy) and len(slots):
        engine.bandits["_valid_until"] = 0
        serve.prepare(engine.address, True)
        priors, cluster_shapes = policy._fitted_priors(engine.levels[0].state)
        item_shapes = priors[:, cluster_of] + outcomes
    clusters = [catalogue.clusters[slot] for slot in slots]
    beliefs = _beliefs("item", list(catalogue.slots), clusters, totals, item_shapes, unit)
    if not catalogue.has_clusters:
        return beliefs
    used = np.unique(cluster_of)
    names = [layout.cluster_names[number] for number in used]
    return _beliefs("cluster", names, names, by_cluster(totals)[:, used], cluster_shapes[:, used], unit) + beliefs


def _beliefs(kind: str, ids: list, clusters: list, totals: np.ndarray, shapes: np.ndarray, unit: float) -> list[Belief]:
    """Return a belief for each ID, best first, from its totals and its Beta parameters, both of shape (2, IDs)."""
    (alpha, beta), inverse = np.unique(shapes, axis=1, return_inverse=True)
    estimates = unit * np.array(
        [alpha / (alpha + beta), betaincinv(alpha, beta, 0.025), betaincinv(alpha, beta, 0.975)]
    )
    shown, reward = totals
    columns = [ids, clusters, shown.astype(int).tolist(), reward.tolist(), *estimates[:, inverse.ravel()].tolist()]
    return sorted((Belief(kind, *row) for row in zip(*columns, strict=True)), key=lambda belief: -belief.mean)
