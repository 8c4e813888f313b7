"""An optimistic index on priors that are learnt while it runs. docs/hierarchical.md has the reasoning."""

import math
from dataclasses import dataclass

from ..core import pooling, ranking
from ..core.compiling import inlined, outlined
from ..core.draws import uniform
from ..core.layout import Group, Node, Pool, Rng, arm_at, int32s, pool_at
from ..policy import CountingPolicy

_REFIT_GROWTH = 1.1
# The rounds still to come are taken to be a share of those so far, plus a head start. The guess swings
# from refit to refit, so that a prior that is a little off neither stops the search nor never ends it.
_FUTURE_SHARE, _HEAD_START, _SWING = 0.55, 2_000.0, 1.1
_GOLDEN_STEP = (math.sqrt(5) - 1) / 2
# Boldness rises once trying every item has become cheap: when uniform picks would have earned this many
# clicks an item. The padding keeps a small catalogue from counting as cheap after a handful of clicks.
_LATE_BOLDNESS, _CHEAP_AT, _PADDING = 0.6, 0.06, 3_500.0
_ITEM_OPTIMISM, _CLUSTER_OPTIMISM, _CLUSTER_REACH = 1.6, 3.2, 0.12


@dataclass(frozen=True)
class Hierarchical(CountingPolicy):
    """Learns each item's prior from its cluster and each cluster's from the catalogue, and picks with optimism.

    It has nothing to tune, needs no horizon, and works without clusters too.
    """

    name = "hierarchical"
    counts_pending = True
    pools_clusters = True

    @staticmethod
    def select_kernel(node: Node, rng: Rng) -> int:
        if node.total >= node.horizon:
            _replan(node, rng)
        ranking.tighten(node, _index)
        return ranking.top(node, rng)

    @staticmethod
    def update_kernel(node: Node, arm: int, shown: float, reward: float) -> None:
        record = arm_at(node, arm)
        cluster = int32s(node.pool_of)[arm] if node.pool_count > 1 else 0
        if node.pool_count > 1 and node.horizon and (shown or reward):
            pool = pool_at(node, cluster)
            now = pooling.weight(node.item_strength, record.shown)
            before = pooling.weight(node.item_strength, record.shown - shown)
            pool.shown = max(pool.shown + now * record.shown - before * (record.shown - shown), 0.0)
            pool.reward += now * record.reward - before * (record.reward - reward)
            # Between refits a hope only falls, so the heap's values stay upper bounds.
            pool.hope = min(pool.hope, _hope(node, pool))
        ranking.refile(node, arm, record.shown, record.reward, cluster, _bracket)


@outlined
def _replan(node: Node, rng: Rng) -> None:
    pooling.refit(node)
    node.horizon = _REFIT_GROWTH * node.total + 1.0
    node.phase = (node.phase + _GOLDEN_STEP) % 1.0
    node.window = _FUTURE_SHARE * (node.total + _HEAD_START) * math.exp(_SWING * (2.0 * node.phase - 1.0))
    items = 0.0
    for cluster in range(node.pool_count):
        pool = pool_at(node, cluster)
        items += pool.size
        # Breaks ties between clusters, in proportion to their sizes.
        pool.jitter = 1.0 + 1e-9 * math.log(uniform(rng)) / max(pool.size, 1.0)
        pool.hope = _hope(node, pool) if node.pool_count > 1 else node.mean
    ripeness = (node.total * node.mean / (items + _PADDING) / _CHEAP_AT) ** 2
    node.boldness = _LATE_BOLDNESS * ripeness / (1.0 + ripeness)
    ranking.rebracket(node, _bracket)


@inlined
def _optimism(future: float) -> float:
    """From ln(1 + rounds to come / rounds known). Like a Gittins index, it is slow to start and then grows in step."""
    return future * future / (future + 10.0)


@inlined
def _upper(mean: float, count: float, z_squared: float) -> float:
    """Wilson's upper bound, which follows the skew of small rates and rises with the mean."""
    width = z_squared / (count + 1.0)
    return (mean + 0.5 * width + math.sqrt(width * (mean * (1.0 - mean) + 0.25 * width))) / (1.0 + width)


@inlined
def _hope(node: Node, pool: Pool) -> float:
    """An optimistic mean for the cluster. Knowing it is worth more, the more items it has to try."""
    count = node.cluster_strength + pool.shown
    reach = min(2.0 * node.window, _CLUSTER_REACH * pool.size * node.item_strength)
    return (
        _upper(pooling.cluster_mean(node, pool), count, _CLUSTER_OPTIMISM * _optimism(math.log1p(reach / count)))
        * pool.jitter
    )


@inlined
def _index(node: Node, group: Group) -> float:
    count = node.item_strength + group.shown
    return _upper((node.item_strength * pool_at(node, group.tag).hope + group.reward) / count, count, group.rate)


@inlined
def _bracket(node: Node, group: Group) -> tuple[float, float]:
    if not node.horizon:  # a refit is due before the next pick
        return 0.0, 0.0
    future = math.log1p(node.window / (node.item_strength + group.shown))
    group.rate = _ITEM_OPTIMISM * _optimism(future) + node.boldness * future
    index = _index(node, group)
    return index, index
