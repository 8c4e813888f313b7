"""Defines the nearest-neighbour recommenders, which use similar users or similar items."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .model import Model, Parts, Training, Visitor, because_of

_DEFAULT_NEIGHBOURS = 60  # `UserKnn` uses this many users, unless its setting says otherwise.


class _Neighbourhood(Model):
    """The base class of the models that keep the whole 0/1 matrix of choices, and search it for each visitor.

    Attributes:
        hits: The matrix, shape (users, items).
        by_item: Its transpose, shape (items, users), in which an item's users are quick to look up.
    """

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self.hits = parts["hits"]
        self.by_item = self.hits.T.tocsr()


class UserKnn(_Neighbourhood):
    """Recommends what the most similar users chose (user-based collaborative filtering, from Cho's lecture).

        score(i) = sum_u c_u * (x_ui - mean(x_u))

    Here x_u is user u's 0/1 row of choices, and c_u is its Pearson correlation with the visitor's row. The sum is over
    the users with the highest c_u, and the one setting is their number.
    """

    name = "knn"
    most_settings = 1

    @classmethod
    def learn(cls, training: Training, *settings: Any) -> Parts:
        """Return the users' choices and ratings unchanged, with the number of neighbours to use."""
        neighbour_count = settings[0] if settings else _DEFAULT_NEIGHBOURS
        return {"hits": training.hits, "neighbours": neighbour_count, "ratings": training.ratings}

    def predicted_rating(self, visitor: Visitor, item: int) -> float | None:
        """Return the visitor's predicted rating of the `item`, or None if no similar user has rated it.

            rating = the visitor's mean rating + sum_u c_u * (r_ui - mean(r_u)) / sum_u |c_u|

        The sums are over the neighbours u who rated the item, and c_u is their correlation with the visitor. A visitor
        without ratings gets the neighbours' mean. The result is clipped to the range of the training ratings.
        """
        if self.parts.get("ratings") is None or not visitor.history:
            return None
        nearest, correlations = self._nearest(visitor)
        ratings = self.parts["ratings"][nearest].tocoo()
        neighbour_means = np.bincount(ratings.row, ratings.data) / np.maximum(np.bincount(ratings.row), 1)
        is_of_item = ratings.col == item
        raters = ratings.row[is_of_item]
        weights = correlations[raters]
        total_weight = np.abs(weights).sum()
        if not total_weight:
            return None
        visitor_mean = np.mean(list(visitor.ratings.values())) if visitor.ratings else ratings.data.mean()
        deviation = weights @ (ratings.data[is_of_item] - neighbour_means[raters]) / total_weight
        return float(np.clip(visitor_mean + deviation, *self._rating_range))

    @cached_property
    def _rating_range(self) -> tuple[float, float]:
        """Return the lowest and the highest rating in the training data."""
        ratings = self.parts["ratings"].data
        return ratings.min(), ratings.max()

    def _nearest(self, visitor: Visitor) -> tuple[np.ndarray, np.ndarray]:
        """Return the users whose choices correlate most with the visitor's, best first, and those correlations.

        Of n items, let the visitor have chosen a, a user b, and both s. The Pearson correlation of their 0/1 rows is

            (n * s - a * b) / sqrt(a * (n - a) * b * (n - b))
        """
        user_count, item_count = self.hits.shape
        visitor_size = len(visitor.history)
        user_sizes = np.diff(self.hits.indptr).astype(float)
        shared = np.bincount(self.by_item[visitor.liked].indices, minlength=user_count)
        numerator = item_count * shared - visitor_size * user_sizes
        denominator = np.sqrt(visitor_size * (item_count - visitor_size) * user_sizes * (item_count - user_sizes))
        correlations = np.divide(numerator, denominator, out=np.zeros(user_count), where=denominator > 0)
        # A user with exactly the visitor's items, who may be the visitor, has nothing new to recommend.
        is_identical = (shared == visitor_size) & (user_sizes == visitor_size)
        correlations[is_identical] = 0
        nearest = np.argsort(-correlations, kind="stable")[: self.parts["neighbours"]]
        return nearest, correlations[nearest]

    def scores(self, visitor: Visitor) -> np.ndarray | None:
        """Return, for each item, the summed correlations of the neighbours who chose it, or None without a history."""
        if not visitor.history:
            return None
        nearest, correlations = self._nearest(visitor)
        # Subtracting the neighbours' means would shift every item alike, so it is skipped.
        return self.hits[nearest].T @ correlations

    def reason(self, visitor: Visitor, item: int, titles: Sequence[str]) -> str:
        """Return a phrase that says how many of the visitor's neighbours chose the `item`, or "" if none did."""
        nearest, _ = self._nearest(visitor)
        count = np.isin(nearest, self.by_item[[item]].indices).sum()
        return f"chosen by {count} of the {len(nearest)} most similar users" if count else ""


class ItemKnn(_Neighbourhood):
    """Recommends items chosen by the same users as the visitor's items (item-based filtering; Ghobar, 2017, 2.1).

        score(i) = sum over the visitor's items j of n_ij / sqrt(n_i * n_j)

    Here n_i users chose item i and n_ij chose both, so each term is the cosine similarity of two items' 0/1 columns.
    """

    name = "item-knn"

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        users_per_item = np.diff(self.by_item.indptr)
        self._inverse_norms = (1 / np.sqrt(np.maximum(users_per_item, 1))).astype(np.float32)

    @classmethod
    def learn(cls, training: Training, *settings: Any) -> Parts:
        """Return the users' choices unchanged, since the similarities are computed when they are needed."""
        return {"hits": training.hits}

    def scores(self, visitor: Visitor) -> np.ndarray | None:
        """Return each item's summed cosine similarity to the visitor's items, or None if they have chosen none."""
        liked = visitor.liked
        if not len(liked):
            return None
        # Summing over the users first avoids a table of shape (items, items).
        user_weights = self.by_item[liked].T @ self._inverse_norms[liked]
        return (self.by_item @ user_weights) * self._inverse_norms

    def reason(self, visitor: Visitor, item: int, titles: Sequence[str]) -> str:
        """Return a phrase that names the visitor's items which are most similar to the `item`, or "" if none is."""
        liked = visitor.liked
        shared_users = self.by_item[liked] @ self.by_item[[item]].toarray()[0]
        return because_of(liked, shared_users * self._inverse_norms[liked], titles)
