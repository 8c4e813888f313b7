"""Learns the priors of a two-level beta-binomial model: items around their cluster, clusters around the catalogue.

A prior is Beta(strength x mean, strength x (1 - mean)). The likelihood holds however the items were chosen, so a
policy's own picks can be fitted as they are. Each refit takes two damped scoring steps from the last.
"""

import math

from .compiling import inlined, outlined
from .layout import Node, Pool, pool_at, seated_group

# A level's *shape* is strength x mean x (1 - mean), roughly 1 / (variance of the log-odds). Its *spread* is
# ln(usual shape / shape): 0 until the data says otherwise.
_ITEM_SHAPE, _CLUSTER_SHAPE = 0.39, 9.0
# The pull of the spreads toward 0, in well-known items' or clusters' worth. The items' is firm against
# noise, which would swing exploration wildly, and lets go once the spread is past `_PULL_WIDTH`.
_ITEM_PULL, _PULL_WIDTH, _CLUSTER_PULL = 65.0, 0.25, 4.0
_LEAST_ITEM_SPREAD, _LEAST_CLUSTER_SPREAD, _MOST_SPREAD = -2.4, -5.0, 3.0
_FREE_CLICKS = 1.5  # the catalogue's mean starts high, so that a dry spell does not end the search


@inlined
def weight(strength: float, shown: float) -> float:
    """What each of an item's impressions says about its cluster: the first most, since the rest repeat it."""
    return (strength + 1.0) / (strength + max(shown, 1.0))


@inlined
def cluster_mean(node: Node, pool: Pool) -> float:
    mean = (node.cluster_strength * node.mean + pool.reward) / (node.cluster_strength + pool.shown)
    return min(max(mean, 1e-12), 1.0 - 1e-12)


@outlined
def refit(node: Node) -> None:
    # After a warm start, the last fit is no guide.
    steps = 2 if node.total < 1.5 * node.fitted_at + 20.0 else 25
    node.fitted_at = node.total
    for _ in range(steps):
        mean = node.mean if node.mean else 0.5
        node.item_strength = _ITEM_SHAPE * math.exp(-node.item_spread) / (mean * (1.0 - mean))
        node.cluster_strength = _CLUSTER_SHAPE * math.exp(-node.cluster_spread) / (mean * (1.0 - mean))
        _fit_items(node, mean)
        _fit_clusters(node, mean)


@inlined
def _fit_items(node: Node, mean: float) -> None:
    for cluster in range(node.pool_count):
        pool = pool_at(node, cluster)
        pool.size = pool.shown = pool.reward = 0.0
    score = information = 0.0
    for seat in range(1, node.seated + 1):
        group = seated_group(node, seat)
        pool = pool_at(node, group.tag)
        share = group.size * weight(node.item_strength, group.shown)
        pool.size += group.size
        pool.shown += share * group.shown
        pool.reward += share * group.reward
        surprise, known = _evidence(pool.mean if pool.mean else mean, node.item_strength, group.shown, group.reward)
        score += group.size * surprise
        information += group.size * known
    pull = _ITEM_PULL / (1.0 + (node.item_spread / _PULL_WIDTH) ** 2)
    node.item_spread = _step(node.item_spread, score, information, pull, _LEAST_ITEM_SPREAD)


@inlined
def _fit_clusters(node: Node, mean: float) -> None:
    shown, reward, score, information = 2.0 * _FREE_CLICKS, _FREE_CLICKS, 0.0, 0.0
    for cluster in range(node.pool_count):
        pool = pool_at(node, cluster)
        share = weight(node.cluster_strength, pool.shown) if node.pool_count > 1 else 1.0
        shown += share * pool.shown
        reward += share * pool.reward
        surprise, known = _evidence(mean, node.cluster_strength, pool.shown, pool.reward)
        score += surprise
        information += known
    node.mean = reward / shown
    node.cluster_spread = _step(node.cluster_spread, score, information, _CLUSTER_PULL, _LEAST_CLUSTER_SPREAD)
    for cluster in range(node.pool_count):
        pool = pool_at(node, cluster)
        pool.mean = cluster_mean(node, pool) if node.pool_count > 1 else node.mean


@inlined
def _evidence(mean: float, strength: float, shown: float, reward: float) -> tuple[float, float]:
    """Twice the log-likelihood's slope in the spread, and about twice its information."""
    if shown <= 1.0:
        return 0.0, 0.0
    slope = _novel(strength, shown) - _novel(strength * mean, reward) - _novel(strength * (1.0 - mean), shown - reward)
    return 2.0 * slope, (shown / (strength + shown)) ** 2


@inlined
def _novel(prior: float, count: float) -> float:
    """prior x (digamma(prior + count) - digamma(prior)), to within a few per cent."""
    return count if count <= 1.0 else 1.0 + prior * math.log((prior + count - 0.5) / (prior + 0.5))


@inlined
def _step(spread: float, score: float, information: float, pull: float, least: float) -> float:
    return min(max(spread + (score - pull * spread) / (information + pull + abs(score)), least), _MOST_SPREAD)
