"""Defines a policy that picks by upper confidence bounds, under priors that it learns. See docs/hierarchical.md."""

import math
from dataclasses import dataclass

from ..kernels import heap
from ..kernels.jit import helper, outlined
from ..kernels.layout import Arms, Group, arm_at
from ..kernels.memory import int32s
from ..kernels.rng import Rng
from .compiled import ClusterState, State
from .pooling import PoolingPolicy, weight

_REFIT_GROWTH = 1.1  # The priors are refitted each time that the impressions grow by this factor.
# The rounds still to come are guessed as a share of those so far, plus a head start. The guess varies from refit to
# refit, so that a slightly wrong prior neither ends the exploration early nor keeps it going for ever.
_FUTURE_SHARE, _HEAD_START, _SWING = 0.55, 2_000.0, 1.1
_GOLDEN_STEP = (math.sqrt(5) - 1) / 2
# Boldness is extra optimism. It rises once trying every item has become cheap, which is when uniform picks would
# have earned `_CHEAP_AT` clicks an item. The padding keeps a small catalogue from counting as cheap after a few clicks.
_LATE_BOLDNESS, _CHEAP_AT, _PADDING = 0.6, 0.06, 3_500.0
# It rises again once each item could have had plenty of clicks, so that early bad luck drops none for good.
_LAST_BOLDNESS, _PLENTY = 0.5, 30.0
# A share of the picks is uniform, so that every item has a propensity above 0 and stays in the log.
_MOST_UNIFORM, _UNIFORM_RATE = 0.01, 0.2
# The first two scale the items' and the clusters' squared z-scores. The third limits a small cluster's optimism.
_ITEM_OPTIMISM, _CLUSTER_OPTIMISM, _CLUSTER_REACH = 1.6, 3.2, 0.12


@dataclass(frozen=True)
class Hierarchical(PoolingPolicy):
    """Picks the item with the highest upper bound on its click rate, under priors that it learns as it runs.

    Each item's prior is learnt from its cluster, and each cluster's from the whole catalogue.

    It has nothing to tune, needs no horizon, and works without clusters too.

    Args:
        half_life: The number of rounds after which past counts have half their weight. By default they never decay.

    Example:
        >>> from bandits import Bandit
        >>> bandit = Bandit(Hierarchical(), range(100), clusters={item: item % 2 for item in range(100)}, seed=0)
        >>> bandit.warm_start({item: (200, 40 if item % 2 else 4) for item in range(2, 100)})
        >>> bandit.select(among=[0, 1])  # neither was tried, but odd items do better
        1
    """

    name = "hierarchical"
    counts_pending = True

    _rounds_to_come = State()
    _phase = State()  # This runs from 0 to 1, and sets how far the guess of the rounds to come is varied.
    _boldness = State()
    _uniform_share = State()
    _cluster_bound = ClusterState()  # This is an upper confidence bound on the cluster's mean rate.

    def select(self, arms: Arms, rng: Rng) -> int:
        """Return the one of the `arms` with the highest upper bound, or now and then a random one, using `rng`."""
        if arms.total >= arms._valid_until:
            self._replan(arms)
        if rng.uniform() < self._uniform_share:
            return arms.any_eligible(rng)
        heap.tighten(self, arms)
        return heap.highest(self, arms, rng)

    def propensity(self, arms: Arms, arm: int, rng: Rng) -> float:
        """Return the probability of picking the `arm` from the `arms`, at random or greedily. It may use `rng`."""
        heap.tighten(self, arms)
        greedy = heap.share_of_highest(self, arms, arm, rng)
        return (1.0 - self._uniform_share) * greedy + self._uniform_share / arms.eligible_count

    def update(self, arms: Arms, arm: int, shown: float, reward: float) -> None:
        """Add the `shown` impressions and the `reward` of `arm`, one of the `arms`, to its cluster's pooled counts."""
        if self._cluster_count > 1 and arms._valid_until:
            counts, cluster = arm_at(arms, arm), _cluster_of(arms, arm)
            now, before = weight(self._item_strength, counts.shown), weight(self._item_strength, counts.shown - shown)
            pooled = self._cluster_shown[cluster] + now * counts.shown - before * (counts.shown - shown)
            self._cluster_shown[cluster] = max(pooled, 0.0)
            self._cluster_reward[cluster] += now * counts.reward - before * (counts.reward - reward)
            # Between refits the cluster's bound only falls, so the heap's values stay upper bounds.
            self._cluster_bound[cluster] = min(self._cluster_bound[cluster], self._bound_of(cluster))

    def _refresh(self, arms: Arms, arm: int) -> None:
        """Move the `arm` to the heap's group of arms with the same counts and the same cluster."""
        counts = arm_at(arms, arm)
        heap.refile(self, arms, arm, counts.shown, counts.reward, float(_cluster_of(arms, arm)))

    @outlined
    def _replan(self, arms: Arms) -> None:
        """Refit the priors, set how much to explore until the next refit, and recompute every group's index."""
        self._refit(arms)
        arms._valid_until = _REFIT_GROWTH * arms.total + 1.0
        self._phase = (self._phase + _GOLDEN_STEP) % 1.0
        self._rounds_to_come = _FUTURE_SHARE * (arms.total + _HEAD_START) * math.exp(_SWING * (2.0 * self._phase - 1.0))
        items = 0.0
        for cluster in range(self._cluster_count):
            items += self._cluster_size[cluster]
            self._cluster_bound[cluster] = self._bound_of(cluster) if self._cluster_count > 1 else self._mean
        cheapness = (arms.total * self._mean / (items + _PADDING) / _CHEAP_AT) ** 2
        self._boldness = _LATE_BOLDNESS * cheapness / (1.0 + cheapness)
        clicks_each = arms.total * min(self._mean, 0.5) / items
        self._boldness += _LAST_BOLDNESS * clicks_each / (clicks_each + _PLENTY)
        self._uniform_share = min(_MOST_UNIFORM, _UNIFORM_RATE * math.sqrt(items / max(arms.total, 1.0)))
        heap.rebracket(self, arms)

    def _bound_of(self, cluster: int) -> float:
        """Return an upper confidence bound on the `cluster`'s mean click rate, which serves as its items' prior mean.

        The bound is wider for a cluster with more items, because knowing its mean is then worth more.
        """
        count = self._cluster_strength + self._cluster_shown[cluster]
        reach = min(2.0 * self._rounds_to_come, _CLUSTER_REACH * self._cluster_size[cluster] * self._item_strength)
        optimism = _CLUSTER_OPTIMISM * _optimism(math.log(1.0 + reach / count))
        return _upper(self._shrunk_mean(cluster), count, optimism)

    def _index_now(self, arms: Arms, group: Group) -> float:
        """Return an upper confidence bound on the click rate of the `group`'s arms, given their cluster's prior."""
        count = self._item_strength + group.shown
        mean = (self._item_strength * self._cluster_bound[int(group.tag)] + group.reward) / count
        return _upper(mean, count, group._cached)

    def _bracket(self, arms: Arms, group: Group) -> tuple[float, float]:
        """Cache how optimistic to be about the `group`, and return its index as both its lower and its upper bound."""
        if not arms._valid_until:  # A refit is due before the next pick, and will compute the index.
            return 0.0, 0.0
        # Here and in `_bound_of`, log(1 + x) is precise enough, and is faster than `log1p`.
        future = math.log(1.0 + self._rounds_to_come / (self._item_strength + group.shown))
        group._cached = _ITEM_OPTIMISM * _optimism(future) + self._boldness * future
        index = self._index_now(arms, group)
        return index, index


@helper
def _cluster_of(arms: Arms, arm: int) -> int:
    """Return the number of the `arm`'s cluster, or 0 if the bandit's items are not in several clusters."""
    return int32s(arms._cluster_of, arms.size)[arm] if arms._cluster_of else 0


@helper
def _optimism(future: float) -> float:
    """Return the unscaled squared z-score of an upper bound, given `future` = ln(1 + rounds to come / rounds observed).

    Like a Gittins index's exploration bonus, it grows slowly at first, and later in proportion to `future`.
    """
    return future * future / (future + 10.0)


@helper
def _upper(mean: float, count: float, z_squared: float) -> float:
    """Return the upper end of Wilson's score interval for a rate with this `mean` over `count` + 1 observations.

    `z_squared` is the square of the interval's z-score. The bound allows for the skew of small rates, and rises with
    the mean.
    """
    observations = count + 1.0
    margin = math.sqrt(z_squared * (observations * mean * (1.0 - mean) + 0.25 * z_squared))
    return (observations * mean + 0.5 * z_squared + margin) * (1.0 / (observations + z_squared))
