"""Learns the priors of a two-level beta-binomial model, in which items vary around their cluster's mean click rate.

Clusters in turn vary around the catalogue's mean. A prior is Beta(strength x mean, strength x (1 - mean)), so its
*strength* is the number of impressions that it is worth. The likelihood holds however the items were chosen, so a
policy's own picks need no weighting. A refit usually takes two damped steps of Fisher scoring from the previous fit.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..kernels.jit import helper, outlined
from ..kernels.layout import Arms, group_in
from .compiled import ClusterState, CountingPolicy, State

# A level's *shape* is strength x mean x (1 - mean), roughly 1 / (variance of the log-odds). Its *spread* is
# ln(usual shape / shape): 0 until the data says otherwise.
_ITEM_SHAPE, _CLUSTER_SHAPE = 0.39, 9.0
# A penalty pulls each spread toward 0, as strongly as this many well-observed items or clusters would. That on the
# items' spread is strong, since noise in it would swing exploration wildly, but it weakens beyond `_PULL_WIDTH`.
_ITEM_PULL, _PULL_WIDTH, _CLUSTER_PULL = 65.0, 0.25, 4.0
_LEAST_ITEM_SPREAD, _LEAST_CLUSTER_SPREAD, _MOST_SPREAD = -2.4, -5.0, 3.0
_FREE_CLICKS = 1.5  # These prior clicks start the catalogue's mean high, so that early misses do not end exploration.


@dataclass(frozen=True)
class PoolingPolicy(CountingPolicy):
    """The base class of policies that share information among a cluster's items, through priors fitted to the counts.

    A subclass must use each arm's cluster number as the tag of its group.
    """

    _pools_clusters = True

    _mean = State()  # This is the mean click rate of the whole catalogue.
    _item_spread = State()
    _item_strength = State()
    _cluster_spread = State()
    _cluster_strength = State()
    _fitted_at = State()
    _cluster_size = ClusterState()
    _cluster_shown = ClusterState()  # This and the next sum the items' counts, each multiplied by its `weight`.
    _cluster_reward = ClusterState()
    _cluster_mean = ClusterState()

    if TYPE_CHECKING:

        @property
        def _cluster_count(self) -> int: ...

    @staticmethod
    def _fitted_priors(state: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return the Beta shapes of each cluster's prior on its items' rates, and of the posterior of its mean rate.

        `state` is the policy's declared state, by name. Both arrays have shape (2, clusters), with alpha in row 0.
        """
        shares = np.array([state["_cluster_mean"], 1 - state["_cluster_mean"]])
        return shares * state["_item_strength"], shares * (state["_cluster_strength"] + state["_cluster_shown"])

    def _shrunk_mean(self, cluster: int) -> float:
        """Return the posterior mean of the `cluster`'s click rate: its pooled rate, shrunk toward the catalogue's."""
        reward = self._cluster_strength * self._mean + self._cluster_reward[cluster]
        return min(max(reward / (self._cluster_strength + self._cluster_shown[cluster]), 1e-12), 1.0 - 1e-12)

    @outlined
    def _refit(self, arms: Arms) -> None:
        """Fit the means and the strengths of the items' and the clusters' priors to the arms' current counts."""
        # After a jump in the counts, such as a warm start, the last fit is a poor start, so more steps are taken.
        steps = 2 if arms.total < 1.5 * self._fitted_at + 20.0 else 25
        self._fitted_at = arms.total
        for _ in range(steps):
            mean = self._mean if self._mean else 0.5
            self._item_strength = _ITEM_SHAPE * math.exp(-self._item_spread) / (mean * (1.0 - mean))
            self._cluster_strength = _CLUSTER_SHAPE * math.exp(-self._cluster_spread) / (mean * (1.0 - mean))
            self._fit_items(arms, mean)
            self._fit_clusters(mean)

    def _fit_items(self, arms: Arms, mean: float) -> None:
        """Recompute each cluster's pooled counts, and take one step in fitting how much items vary within clusters.

        `mean` is the catalogue's click rate, which stands in for that of a cluster that has not been fitted yet.
        """
        for cluster in range(self._cluster_count):
            self._cluster_size[cluster] = self._cluster_shown[cluster] = self._cluster_reward[cluster] = 0.0
        score = information = 0.0
        for node in range(1, arms._node_count + 1):
            group = group_in(arms, node)
            cluster, share = int(group.tag), group._size * weight(self._item_strength, group.shown)
            self._cluster_size[cluster] += group._size
            self._cluster_shown[cluster] += share * group.shown
            self._cluster_reward[cluster] += share * group.reward
            around = self._cluster_mean[cluster] if self._cluster_mean[cluster] else mean
            surprise, known = _evidence(around, self._item_strength, group.shown, group.reward)
            score += group._size * surprise
            information += group._size * known
        pull = _ITEM_PULL / (1.0 + (self._item_spread / _PULL_WIDTH) ** 2)
        self._item_spread = _step(self._item_spread, score, information, pull, _LEAST_ITEM_SPREAD)

    def _fit_clusters(self, mean: float) -> None:
        """Update the catalogue's and the clusters' mean rates, and take one step in fitting how much clusters vary.

        `mean` is the previous estimate of the catalogue's click rate.
        """
        all_shown, all_reward, score, information = 2.0 * _FREE_CLICKS, _FREE_CLICKS, 0.0, 0.0
        for cluster in range(self._cluster_count):
            shown, reward = self._cluster_shown[cluster], self._cluster_reward[cluster]
            share = weight(self._cluster_strength, shown) if self._cluster_count > 1 else 1.0
            all_shown += share * shown
            all_reward += share * reward
            surprise, known = _evidence(mean, self._cluster_strength, shown, reward)
            score += surprise
            information += known
        self._mean = all_reward / all_shown
        self._cluster_spread = _step(self._cluster_spread, score, information, _CLUSTER_PULL, _LEAST_CLUSTER_SPREAD)
        for cluster in range(self._cluster_count):
            self._cluster_mean[cluster] = self._shrunk_mean(cluster) if self._cluster_count > 1 else self._mean


@helper
def weight(strength: float, shown: float) -> float:
    """Return how much each of an item's `shown` impressions counts toward its cluster's mean, from 0 to 1.

    Impressions of one item are correlated, so the more it has, the less each counts. `strength` is that of the items'
    prior.
    """
    return (strength + 1.0) / (strength + max(shown, 1.0))


@helper
def _evidence(mean: float, strength: float, shown: float, reward: float) -> tuple[float, float]:
    """Return what one item's or cluster's counts say about the spread of their Beta prior, as (score, information).

    The score is twice the slope of the beta-binomial log likelihood in the spread, and is positive if the counts favour
    a wider prior. The information is roughly twice the Fisher information.
    """
    if shown <= 1.0:
        return 0.0, 0.0
    slope = _novel(strength, shown) - _novel(strength * mean, reward) - _novel(strength * (1.0 - mean), shown - reward)
    return 2.0 * slope, (shown / (strength + shown)) ** 2


@helper
def _novel(prior: float, count: float) -> float:
    """Return prior * (digamma(prior + count) - digamma(prior)), approximated to within a few per cent."""
    return count if count <= 1.0 else 1.0 + prior * math.log((prior + count - 0.5) / (prior + 0.5))


@helper
def _step(spread: float, score: float, information: float, pull: float, least: float) -> float:
    """Return the prior's `spread` after one damped step of Fisher scoring, kept between `least` and `_MOST_SPREAD`.

    `score` and `information` come from the likelihood, and `pull` is the weight of a penalty that draws the spread to
    0.
    """
    return min(max(spread + (score - pull * spread) / (information + pull + abs(score)), least), _MOST_SPREAD)
