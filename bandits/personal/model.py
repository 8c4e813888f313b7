"""Defines the interface that all recommenders share, and their helpers. Users and items are numbered from 0 here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import sparse

# These are a fitted model's parameters by name: arrays, sparse arrays, and values that JSON can hold. The names are
# part of the file format.
Parts = dict[str, Any]

_ITEMS_IN_A_REASON = 2  # An explanation names at most this many of the visitor's items.


@dataclass(frozen=True)
class Training:
    """The data that a recommender is fitted to.

    Attributes:
        hits: A 0/1 matrix of shape (users, items), with 1 where the user chose the item.
        items: The catalogue, with a row for each item.
        attributes: A table with a row for each user, or None if nothing is known about the users.
        seed: The seed of all that is random in the fit.
        ratings: A matrix of shape (users, items) that stores each known rating, even one of 0, or None.
    """

    hits: sparse.csr_array
    items: pd.DataFrame
    attributes: pd.DataFrame | None
    seed: int
    ratings: sparse.csr_array | None = None


class Model:
    """The base class of recommenders. A fitted model is rebuilt from its `parts` alone, which is how it is saved.

    A subclass overrides `learn` to fit its parameters, and `scores` to rank the items for a visitor.

    Attributes:
        parts: The fitted parameters by name. They always include "rates", the share of users who chose each item.
        by_popularity: The item numbers from the most chosen to the least, with ties in random order.
    """

    name: ClassVar[str]
    most_settings: ClassVar[int] = 0  # This many numbers may follow the name, as in "svd:10".
    whole_settings: ClassVar[bool] = True  # This says whether those numbers must be integers.
    needs_attributes: ClassVar[bool] = False  # This says whether it needs a table of the users' attributes.
    offers_unchosen: ClassVar[bool] = False  # This says whether it can recommend items that no one has chosen.
    reads_order: ClassVar[bool] = False  # This says whether the order of a visitor's history matters to it.

    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self.by_popularity = parts["by_popularity"]

    @classmethod
    def fit(cls, training: Training, *settings: Any) -> "Model":
        """Return a model fitted to the `training` data. `settings` are the model's options, such as an SVD's rank."""
        user_count, item_count = training.hits.shape
        rates = np.bincount(training.hits.indices, minlength=item_count) / user_count
        tie_breaks = np.random.default_rng(training.seed).random(item_count)
        by_popularity = np.lexsort([tie_breaks, -rates])
        return cls({"rates": rates, "by_popularity": by_popularity, **cls.learn(training, *settings)})

    @classmethod
    def refusal(cls, users: int, items: int) -> str:
        """Return an error message if this many users and items are too many for the model, and otherwise ""."""
        return ""

    @classmethod
    def learn(cls, training: Training, *settings: Any) -> Parts:
        """Fit and return, by name, the parameters that this kind of model needs besides the items' popularity."""
        return {}

    @property
    def caveat(self) -> str:
        """Return a warning for the user about a limitation of this fitted model, or "" if there is none."""
        return ""

    def meet(self, attributes: Mapping[str, Any], seed: Sequence[int] | None = None) -> "Visitor":
        """Return the state of a new visitor with these `attributes` and no history. `seed` fixes any random picks."""
        return Visitor(self, attributes)

    def scores(self, visitor: "Visitor") -> np.ndarray | None:
        """Return each item's score for the `visitor`, shape (items,), or None to rank the items by popularity.

        A higher score is better, and popularity breaks ties.
        """
        return None

    def reason(self, visitor: "Visitor", item: int, titles: Sequence[str]) -> str:
        """Return a phrase that tells the `visitor` why the `item` is recommended, or "" if the model has no reason.

        `titles` holds the title of every item.
        """
        return ""

    def predicted_rating(self, visitor: "Visitor", item: int) -> float | None:
        """Return the rating that the `visitor` is expected to give the `item`, or None if the model cannot tell."""
        return None


class Visitor:
    """Holds what a model knows about one visitor, and ranks the items for them.

    Attributes:
        history: The items that the visitor chose, oldest first.
        ratings: The visitor's known ratings, by item.
        seen: Whether the visitor has chosen or rejected each item, shape (items,). Such items are not recommended.
    """

    def __init__(self, model: Any, attributes: Mapping[str, Any]) -> None:
        self.model = model
        self.attributes = attributes
        self.history: list[int] = []
        self.ratings: dict[int, float] = {}
        self.seen = np.zeros(len(model.by_popularity), bool)
        self._scores: np.ndarray | None = None
        self._stale = True  # This says whether `_scores` must be computed again.

    @property
    def liked(self) -> np.ndarray:
        """Return the numbers of the items that the visitor chose, in ascending order."""
        return np.sort(np.array(self.history, np.int64))

    def observe(self, item: int, hit: bool) -> None:
        """Record that the visitor has seen the `item`, and add it to their history if they liked it (a `hit`)."""
        self.seen[item] = True
        if hit:
            self.history.append(item)
            self._stale = True

    def recall(self, history: Sequence[int]) -> None:
        """Record the complete list of the items that the visitor chose in the past, oldest first.

        Unlike after `observe`, a model may conclude that the visitor did not choose any of the other items.
        """
        for item in history:
            self.observe(item, True)

    def scores(self) -> np.ndarray | None:
        """Return the model's score of each item for this visitor, or None. It is cached until the history grows."""
        if self._stale:
            self._scores = self.model.scores(self)
            self._stale = False
        return self._scores

    def top(self, count: int) -> np.ndarray:
        """Return up to `count` items that the visitor has not seen, highest score first. Popularity breaks ties."""
        by_popularity = self.model.by_popularity
        unseen = by_popularity[~self.seen[by_popularity]]
        scores = self.scores()
        if scores is None or not len(unseen):
            return unseen[:count]
        scores = scores[unseen]
        if count == 1:
            return unseen[[scores.argmax()]]
        # Only the items that reach the lowest score on the list need to be sorted.
        length = min(count, len(unseen))
        cutoff = np.partition(scores, -length)[-length]
        contenders = np.flatnonzero(scores >= cutoff)
        best_first = contenders[np.argsort(-scores[contenders], kind="stable")]
        return unseen[best_first[:count]]

    def reason(self, item: int, titles: Sequence[str]) -> str:
        """Return a phrase that says why the `item` is recommended: the model's reason, or else its popularity."""
        model_reason = "" if self.scores() is None else self.model.reason(self, item, titles)
        return model_reason or f"popular: chosen by {self.model.parts['rates'][item]:.0%} of users"


class Popular(Model):
    """Recommends the items that the most users chose, leaving out those that the visitor has already seen."""

    name = "popular"


def binary_matrix(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """Return a sparse matrix with a 1 at each (rows[i], columns[i]), however often that pair is repeated."""
    matrix = sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape=shape)
    matrix.data[:] = 1
    return matrix


def rating_matrix(
    rows: np.ndarray, columns: np.ndarray, ratings: np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
    """Return a sparse matrix with ratings[i] at (rows[i], columns[i]). Repeats are averaged, and NaNs are skipped."""
    is_known = np.isfinite(ratings)
    coordinates = (rows[is_known], columns[is_known])
    matrix = sparse.csr_array((ratings[is_known], coordinates), shape)  # Repeated pairs are summed.
    counts = sparse.csr_array((np.ones(is_known.sum()), coordinates), shape)
    matrix.data = (matrix.data / counts.data).astype(np.float32)
    return matrix


def because_of(liked: np.ndarray, contributions: np.ndarray, titles: Sequence[str], verb: str = "goes with") -> str:
    """Return a phrase such as "goes with Alien and Heat", naming the `liked` items that add most to an item's score.

    `contributions` says how much each of the `liked` items adds. If none is positive, the result is "".
    """
    largest = np.argsort(-contributions)[:_ITEMS_IN_A_REASON]
    names = [titles[liked[index]] for index in largest if contributions[index] > 0]
    return f"{verb} {' and '.join(names)}" if names else ""


def sample_rows(hits: sparse.csr_array, most: int, seed: int) -> sparse.csr_array:
    """Return a random sample of `most` rows of the matrix, in their original order, or all if it has no more."""
    if hits.shape[0] <= most:
        return hits
    rows = np.random.default_rng(seed).choice(hits.shape[0], most, replace=False)
    return hits[np.sort(rows)]
