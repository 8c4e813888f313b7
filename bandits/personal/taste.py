"""Defines the `taste` recommender, which starts from the population and updates its belief after every answer."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..features.low_rank import leading_directions
from .linear import default_ridge, gram, invert
from .model import Model, Parts, Training, Visitor, because_of, sample_rows

_MAX_ITEMS = 3_000  # Only this many of the most chosen items are modelled. The others get a score of 0.
_MAX_USERS = 10_000  # The mixture has a sample of at most this many training users.
_RANK = 48  # Each of those users' rows is smoothed by an SVD of this rank.
_NOISE_VARIANCE = 0.05  # The Gaussian takes an answer to be observed with this much noise.
_MIN_PROBABILITY = 0.03  # Predictions stay this far from 0 and 1, so that one answer rules out no training user.
_TEMPERING = 0.7  # Each answer's likelihood is raised to this power, so that the users' weights concentrate slowly.
_MIN_LOG_WEIGHT = -60  # A user's log weight is at most this far below the largest, which prevents underflow.
_NOT_MODELLED = -1


class Taste(Model):
    """Predicts whether a visitor will like each item, as the average of two Bayesian estimates from their answers.

    The first treats the visitor's 0/1 row as a Gaussian with the training users' mean m and covariance C. It captures
    close ties, such as sequels. An answer y for item j conditions it by the usual formulas:

        m += C_j * (y - m_j) / (C_jj + noise),    C -= C_j C_j' / (C_jj + noise)

    The second is a mixture of the training users, each with a row p_u that is smoothed by a truncated SVD. It captures
    what is not linear, such as how active the visitor is:

        estimate = sum_u w_u * p_u / sum_u w_u,    w_u = product over the answers of P(y | p_uj) ** 0.7

    If the visitor's whole history x is known, only the Gaussian is used. It starts from each item's mean given all the
    other entries of x, which is EASE (Steck, 2019) on centred data:

        m_i = x_i - (P (x - m))_i / P_ii,    P = (C + ridge * I)^-1

    The combination of these standard parts is specific to this library.

    Attributes:
        places: Each item's index among the modelled items, or -1 if it is too rare to be modelled, shape (items,).
        precision_times_mean: The product P m, shape (modelled items,).
    """

    name = "taste"

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self.places = np.full(len(self.by_popularity), _NOT_MODELLED)
        self.places[parts["modelled"]] = np.arange(len(parts["modelled"]))
        self.precision_times_mean = parts["precision"] @ parts["mean"]

    @classmethod
    def learn(cls, training: Training, *settings: Any) -> Parts:
        """Return the mean, covariance and precision of the most chosen items, and an SVD of the users' choices.

        "modelled" lists those items. "directions" holds their singular vectors, shape (modelled items, rank), and
        "tastes" holds a sample of users' centred coordinates along them, shape (users, rank).
        """
        user_count = training.hits.shape[0]
        users_per_item = training.hits.sum(axis=0)
        modelled = np.argsort(-users_per_item, kind="stable")[:_MAX_ITEMS]
        hits = training.hits[:, modelled]
        mean = (users_per_item[modelled] / user_count).astype(np.float32)
        covariance = gram(hits) / np.float32(user_count) - np.outer(mean, mean)
        directions = leading_directions(hits, _RANK, training.seed)
        return {
            "modelled": modelled,
            "mean": mean,
            "covariance": covariance,
            "precision": invert(covariance.copy(), default_ridge(hits) / user_count),
            "directions": np.ascontiguousarray(directions),
            "tastes": sample_rows(hits, _MAX_USERS, training.seed) @ directions - mean @ directions,
        }

    def meet(self, attributes: Mapping[str, Any], seed: Sequence[int] | None = None) -> Visitor:
        """Return the state of a new visitor, who is at first assumed to be like the average training user."""
        return _TasteVisitor(self, attributes)

    def reason(self, visitor: Visitor, item: int, titles: Sequence[str]) -> str:
        """Return a phrase that names the visitor's items which best predict the `item`, or "" if none does."""
        place = self.places[item]
        if place == _NOT_MODELLED:
            return ""
        liked = visitor.liked[self.places[visitor.liked] != _NOT_MODELLED]
        # In a Gaussian, the coefficients of one variable on the others are proportional to minus its precisions.
        contributions = -self.parts["precision"][self.places[liked], place]
        return because_of(liked, contributions, titles)


class _TasteVisitor(Visitor):
    """One visitor's posterior under `Taste`: a Gaussian over the items, and a weight for each training user."""

    def __init__(self, model: Taste, attributes: Mapping[str, Any]) -> None:
        super().__init__(model, attributes)
        self._parts = model.parts
        self._mean = self._parts["mean"].copy()
        # The posterior covariance is the prior's minus F'F, where F has a row for each answer.
        self._factors = np.empty((0, len(self._mean)), np.float32)
        self._log_weights = np.zeros(len(self._parts["tastes"]), np.float32)
        self._has_full_history = False

    def recall(self, history: Sequence[int]) -> None:
        """Record the visitor's complete `history`, and predict each item from whether they chose each of the others."""
        for item in history:
            super().observe(item, True)
        places = self.model.places[self.liked]
        places = places[places != _NOT_MODELLED]
        if not len(places):
            return
        precision = self._parts["precision"]
        row = np.zeros_like(self._mean)
        row[places] = 1
        precision_times_deviation = precision[places].sum(axis=0) - self.model.precision_times_mean
        self._mean = row - precision_times_deviation / precision.diagonal()
        self._has_full_history = True

    def observe(self, item: int, hit: bool) -> None:
        """Record whether the visitor liked the `item`, and update the Gaussian and the training users' weights."""
        super().observe(item, hit)
        self._stale = True  # A rejection changes the scores too.
        place = self.model.places[item]
        if place == _NOT_MODELLED:
            return
        parts = self._parts
        covariances = parts["covariance"][place] - self._factors[:, place] @ self._factors
        answer_sd = np.sqrt(max(covariances[place], 0) + _NOISE_VARIANCE, dtype=np.float32)
        residual = hit - self._mean[place]
        self._mean += covariances * (residual / answer_sd**2)
        self._factors = np.vstack([self._factors, covariances / answer_sd])

        smoothed = parts["mean"][place] + parts["tastes"] @ parts["directions"][place]
        hit_probabilities = np.clip(smoothed, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        likelihoods = hit_probabilities if hit else 1 - hit_probabilities
        self._log_weights += _TEMPERING * np.log(likelihoods)

    def scores(self) -> np.ndarray | None:
        """Return roughly the probability that the visitor likes each item, shape (items,), or 0 for unmodelled ones."""
        if self._stale:
            parts = self._parts
            estimates = self._mean
            if not self._has_full_history:
                weights = np.exp(np.maximum(self._log_weights - self._log_weights.max(), _MIN_LOG_WEIGHT))
                coordinates = weights @ parts["tastes"] / weights.sum()
                # The mixture's estimate is the population's mean plus this deviation.
                deviation = parts["directions"] @ coordinates
                estimates = (self._mean + parts["mean"] + deviation) / 2
            self._scores = np.zeros(len(self.seen), np.float32)
            self._scores[parts["modelled"]] = estimates
            self._stale = False
        return self._scores
