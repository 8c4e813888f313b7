"""Recommends items from a visitor's attributes, such as age, which works before they have chosen anything."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from ..features.low_rank import leading_directions
from . import attributes as coding
from .features import category_matrix
from .model import Model, Parts, Training, Visitor

_RANK = 32  # The tree and the network predict this many SVD coordinates of a user's row, not the whole row.

_NEIGHBOURS = 60  # `Cases` averages over this many users.
_TIE_TOLERANCE = 1e-6  # Distances that differ by less than this are equal.

_MAX_LEAVES = 128  # `Tree` has at most this many leaves.
_LEAF_DIVISOR = 10  # A leaf must hold the number of users divided by this,
_LARGE_LEAF = 100  # but it never needs more users than this.

_HIDDEN_UNITS = 32  # This is the width of the hidden layer of `Neural`.
_LEARNING_RATE = 0.01  # This is the initial step size of its optimiser.
_MIN_USERS_FOR_EARLY_STOPPING = 500  # With fewer users, none can be spared for validation.

_ATTRIBUTE_RIDGE = 20.0  # This is the penalty of `LinUcb` on each item's coefficients for the attributes.
_INTERCEPT_RIDGE = 1e-6  # An item's intercept is almost unpenalised.
_CATEGORY_RIDGE = 3.0  # This is the penalty on a visitor's coefficients for the categories.
_MAX_CATEGORIES = 30  # Only the commonest categories get a coefficient.
_EXPLORATION = 0.2  # This is LinUCB's alpha: the weight of the standard error in the upper confidence bound.


class _ByAttributes(Model):
    """The base class of the models that predict, from a visitor's attributes, the rate at which each item is chosen."""

    needs_attributes = True

    @classmethod
    def learn(cls, training: Training, *settings: Any) -> Parts:
        """Return the "scheme" that encodes attributes as numbers, with the parameters fitted to the encoded users."""
        assert training.attributes is not None
        scheme = coding.learn_scheme(training.attributes)
        visitors = np.array([coding.encode(scheme, row) for row in training.attributes.to_dict("records")])
        return {"scheme": scheme, **cls.learn_from(visitors, training)}

    @classmethod
    def learn_from(cls, visitors: np.ndarray, training: Training) -> Parts:
        """Return the fitted parameters. `visitors` holds the users' encoded attributes, shape (users, features)."""
        raise NotImplementedError

    def predict(self, encoded: np.ndarray) -> np.ndarray:
        """Return the estimated rate at which visitors with these `encoded` attributes choose each item."""
        raise NotImplementedError

    def meet(self, attributes: Mapping[str, Any], seed: Sequence[int] | None = None) -> Visitor:
        """Return the state of a new visitor, whose scores depend only on these `attributes`."""
        return _AttributeVisitor(self, attributes)

    def reason(self, visitor: Any, item: int, titles: Sequence[str]) -> str:
        """Return a phrase that says what share of similar people choose the `item`, or "" if no attribute is known."""
        description = coding.describe(self.parts["scheme"], visitor.attributes)
        if not description:
            return ""
        rate = min(max(visitor.rates[item], 0), 1)
        return f"chosen by about {rate:.0%} of people like this ({description})"


class _AttributeVisitor(Visitor):
    """A visitor whose scores are predicted once from their attributes. With none, they are the overall rates."""

    def __init__(self, model: _ByAttributes, attributes: Mapping[str, Any]) -> None:
        super().__init__(model, attributes)
        scheme = model.parts["scheme"]
        has_known_attribute = bool(coding.describe(scheme, attributes))
        self.rates = model.predict(coding.encode(scheme, attributes)) if has_known_attribute else model.parts["rates"]

    def scores(self) -> np.ndarray | None:
        """Return the predicted rate at which this visitor chooses each item, shape (items,)."""
        return self.rates


class Cases(_ByAttributes):
    """Recommends what the users with the most similar attributes chose (case-based reasoning, from Cho's lecture).

        rate(i) = sum_u w_u * x_ui / sum_u w_u,    w_u = 1 / (1 + d_u)

    Here x_ui is 1 if user u chose item i, and d_u is the Manhattan distance between the range-scaled attributes of u
    and of the visitor. The sums are over the 60 nearest users, and all who tie with the last of them.
    """

    name = "cases"

    @classmethod
    def learn_from(cls, visitors: np.ndarray, training: Training) -> Parts:
        """Return the users' encoded attributes and their choices unchanged, since this model only looks them up."""
        return {"people": visitors, "hits": training.hits}

    def predict(self, encoded: np.ndarray) -> np.ndarray:
        """Return the distance-weighted share of the users nearest to these attributes who chose each item."""
        distances = np.abs(self.parts["people"] - encoded).sum(axis=1)
        last_rank = min(_NEIGHBOURS, len(distances)) - 1
        radius = np.partition(distances, last_rank)[last_rank]
        nearest = np.flatnonzero(distances <= radius + _TIE_TOLERANCE)
        weights = 1 / (1 + distances[nearest])
        return self.parts["hits"][nearest].T @ weights / weights.sum()


class Tree(_ByAttributes):
    """Recommends what the users in the visitor's leaf of a decision tree chose (from Cho's lecture).

        rate(i) = the share of the leaf's users who chose item i

    The tree splits on attributes, to minimise the squared error in the leading SVD coordinates of the users' choices.
    """

    name = "tree"

    @classmethod
    def learn_from(cls, visitors: np.ndarray, training: Training) -> Parts:
        """Fit the tree, and return its "splits", its "thresholds" and its "leaf_rates", shape (nodes, items)."""
        from sklearn.tree import DecisionTreeRegressor

        hits = training.hits
        user_count = len(visitors)
        regressor = DecisionTreeRegressor(
            min_samples_leaf=int(np.clip(user_count // _LEAF_DIVISOR, 1, _LARGE_LEAF)),
            max_leaf_nodes=_MAX_LEAVES,
            random_state=training.seed,
        )
        coordinates = hits @ leading_directions(hits, _RANK, training.seed)
        regressor.fit(visitors, coordinates)
        tree = regressor.tree_
        leaf_of_user = regressor.apply(visitors)
        share_of_leaf = 1 / np.bincount(leaf_of_user)[leaf_of_user]
        # Multiplying by this matrix averages the rows of each leaf's users.
        averager = sparse.csr_array(
            (share_of_leaf, (leaf_of_user, np.arange(user_count))), (tree.node_count, user_count)
        )
        splits = np.array([tree.children_left, tree.children_right, tree.feature])
        return {"splits": splits, "thresholds": tree.threshold.copy(), "leaf_rates": averager @ hits}

    def predict(self, encoded: np.ndarray) -> np.ndarray:
        """Follow these attributes down the tree, and return the share of that leaf's users who chose each item."""
        left, right, feature = self.parts["splits"]
        thresholds = self.parts["thresholds"]
        node = 0
        # Children have higher numbers than their parent, and a leaf has -1 for both.
        while min(left[node], right[node]) > node:
            node = left[node] if encoded[feature[node]] <= thresholds[node] else right[node]
        return self.parts["leaf_rates"][[node]].toarray()[0]


class Neural(_ByAttributes):
    """Predicts a visitor's choices from their attributes a, by a network with one hidden layer (from Cho's lecture).

        rates = overall rates + V (W_2 relu(W_1 a + b_1) + b_2)

    V holds the leading right singular vectors of the user-item matrix. The network is trained by least squares on the
    users' centred coordinates along them.
    """

    name = "neural"

    @classmethod
    def learn_from(cls, visitors: np.ndarray, training: Training) -> Parts:
        """Train the network, and return the SVD's "directions" and each layer's weights, whose last row is the bias."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.neural_network import MLPRegressor

        directions = leading_directions(training.hits, _RANK, training.seed)
        coordinates = training.hits @ directions
        targets = coordinates - coordinates.mean(axis=0)
        if targets.shape[1] == 1:  # scikit-learn wants a single target as a vector.
            targets = targets[:, 0]
        network = MLPRegressor(
            hidden_layer_sizes=[_HIDDEN_UNITS],
            learning_rate_init=_LEARNING_RATE,
            early_stopping=len(visitors) >= _MIN_USERS_FOR_EARLY_STOPPING,
            random_state=training.seed,
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            network.fit(visitors, targets)
        hidden_weights, output_weights = network.coefs_
        hidden_bias, output_bias = network.intercepts_
        return {
            "directions": directions,
            "hidden": np.vstack([hidden_weights, hidden_bias]),
            "output": np.vstack([output_weights, output_bias]),
        }

    def predict(self, encoded: np.ndarray) -> np.ndarray:
        """Return the network's estimate of the rate at which visitors with these attributes choose each item."""
        hidden = np.maximum(np.append(encoded, 1) @ self.parts["hidden"], 0)
        coordinates = np.append(hidden, 1) @ self.parts["output"]
        return self.parts["rates"] + self.parts["directions"] @ coordinates


class LinUcb(_ByAttributes):
    """Recommends by hybrid LinUCB, on a visitor's attributes and answers (Li, Chu, Langford and Schapire, 2010).

        score(i) = r_i + z_i' A^-1 b + alpha * sqrt(z_i' A^-1 z_i)
        A = ridge * I + sum_j z_j z_j',    b = sum_j z_j * (answer_j - r_j)

    The rate r_i is item i's ridge regression on the attributes, fitted to the training users. Every item was observed
    for all of them, so that part's exploration bonus is the same for every item, and is left out. The features z_i are
    the item's categories and a constant, times r_i. The sums are over the items that this visitor has answered.
    """

    name = "linucb"

    @classmethod
    def learn_from(cls, visitors: np.ndarray, training: Training) -> Parts:
        """Return the items' regression "weights" on the attributes, and their 0/1 category "features".

        The shapes are (attribute features + 1, items) and (items, categories + 1). The extra entry is the intercept.
        """
        design = np.column_stack([visitors, np.ones(len(visitors))])
        penalty = np.diag([_ATTRIBUTE_RIDGE] * visitors.shape[1] + [_INTERCEPT_RIDGE])
        weights = np.linalg.solve(design.T @ design + penalty, (training.hits.T @ design).T)
        categories, _ = category_matrix(training.items, most=_MAX_CATEGORIES)
        features = np.column_stack([categories.toarray(), np.ones(categories.shape[0])])
        return {"weights": weights.astype(np.float32), "features": features.astype(np.float32)}

    def predict(self, encoded: np.ndarray) -> np.ndarray:
        """Return the linear estimate of the rate at which visitors with these attributes choose each item."""
        return np.append(encoded, np.float32(1)) @ self.parts["weights"]

    def meet(self, attributes: Mapping[str, Any], seed: Sequence[int] | None = None) -> Visitor:
        """Return the state of a new visitor, whose scores start from their `attributes` and follow their answers."""
        return _LinUcbVisitor(self, attributes)


class _LinUcbVisitor(_AttributeVisitor):
    """One visitor's state under LinUCB: an online ridge regression of their answers on the items' categories."""

    def __init__(self, model: LinUcb, attributes: Mapping[str, Any]) -> None:
        super().__init__(model, attributes)
        # A preference for a category multiplies an item's rate, so the item's features are scaled by that rate.
        scale = np.maximum(self.rates, 0)[:, None].astype(np.float32)
        self._features = model.parts["features"] * scale
        feature_count = self._features.shape[1]
        self._precision = _CATEGORY_RIDGE * np.eye(feature_count)  # This is A in the formula of `LinUcb`.
        self._weighted_residuals = np.zeros(feature_count)  # This is b.

    def observe(self, item: int, hit: bool) -> None:
        """Record whether the visitor liked the `item`, and add that answer to their regression on the categories."""
        super().observe(item, hit)
        features = self._features[item]
        self._precision += np.outer(features, features)
        self._weighted_residuals += features * (hit - self.rates[item])

    def scores(self) -> np.ndarray | None:
        """Return an upper confidence bound on the rate at which this visitor chooses each item, shape (items,)."""
        covariance = np.linalg.inv(self._precision).astype(np.float32)
        projected = self._features @ covariance
        estimates = self.rates + projected @ self._weighted_residuals.astype(np.float32)
        variances = np.einsum("ij,ij->i", projected, self._features)
        return estimates + _EXPLORATION * np.sqrt(np.maximum(variances, 0))
