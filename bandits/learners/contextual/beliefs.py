"""Computes a contextual bandit's expected reward for each item and cluster."""

from array import array
from collections import defaultdict
from collections.abc import Hashable

import numpy as np
from scipy.special import expit

from ...kernels.jit import direct
from ..base import Belief
from . import calls
from .items import ItemSlots
from .layout import SHOWN
from .model import Model


def expected_rates(mean: np.ndarray, variance: np.ndarray | float, amounts: bool) -> np.ndarray:
    """Return the mean rewards when the scores are normal with these means and variances.

    A score is the log of the mean amount if `amounts` is set, and otherwise the log odds of a click.
    """
    if amounts:
        return np.exp(np.minimum(mean + variance / 2, 30))
    if not np.any(variance):
        return expit(mean)
    nodes, weights = np.polynomial.hermite_e.hermegauss(7)
    rates = (weight * expit(mean + node * np.sqrt(variance)) for node, weight in zip(nodes, weights, strict=True))
    return np.asarray(sum(rates)) / weights.sum()


def usual_counts(model: Model) -> np.ndarray:
    """Return each slot's decayed impressions, and the reward that an average visitor would have given them.

    The shape is (slots, 2). Each item's impressions are assumed to have the overall distribution over positions.
    """
    model = model.copy()
    model.refit()
    rows = model.rows_with_data()
    means = model.arrays["means"][:, rows]
    centre = model.arrays["centre"]
    first_band = len(centre) - model.encoder.position_bands
    at_top = means[0] + centre[1:first_band] @ means[1:first_band]
    rates = expected_rates(np.vstack([at_top, at_top + means[first_band:]]), 0.0, bool(model.core["amounts"]))
    position_shares = np.append(1 - centre[first_band:].sum(), centre[first_band:])
    shown = model.arrays["tallies"][rows, SHOWN]
    counts = np.zeros((model.slots, 2))
    counts[model.arrays["slot_of_row"][rows]] = np.column_stack([shown, shown * (position_shares @ rates)])
    return counts


def list_beliefs(items: ItemSlots, model: Model, context: array, is_described: bool, unit: float) -> list[Belief]:
    """Return the beliefs about the clusters and then about the items, each with the best first, for one visitor.

    `context` is the visitor's sparse feature vector, and `unit` the reward that the model counts as 1. `is_described`
    says that per-request features, such as popularity, are loaded for every item. An item's rates are those at the top
    of a page, and a cluster's rates are the means over its items.
    """
    catalogue = items.catalogue
    slots = list(catalogue.slots.values())
    direct(calls.predict)(model.address, context.buffer_info()[0], is_described)
    mean = model.scratch["scores"][slots].astype(float)
    variance = np.maximum(model.scratch["variances"][slots], 0).astype(float)
    amounts = bool(model.core["amounts"])
    margin = 1.96 * np.sqrt(variance)
    scores = [(mean, variance), (mean - margin, 0 * variance), (mean + margin, 0 * variance)]
    rates = [expected_rates(score, score_variance, amounts) * unit for score, score_variance in scores]
    table = np.column_stack([np.array(items.shown)[slots], np.array(items.reward)[slots], *rates])

    item_beliefs = []
    members: dict[Hashable, list[int]] = defaultdict(list)
    for index, (slot, (shown, *numbers)) in enumerate(zip(slots, table.tolist(), strict=True)):
        item_beliefs.append(Belief("item", catalogue.items[slot], catalogue.clusters[slot], round(shown), *numbers))
        members[catalogue.clusters[slot]].append(index)
    cluster_beliefs = []
    for name, indexes in members.items() if catalogue.has_clusters else ():
        shown, reward = table[indexes, :2].sum(axis=0).tolist()
        means = table[indexes, 2:].mean(axis=0).tolist()
        cluster_beliefs.append(Belief("cluster", name, name, round(shown), reward, *means))
    return [belief for part in (cluster_beliefs, item_beliefs) for belief in sorted(part, key=lambda each: -each.mean)]
