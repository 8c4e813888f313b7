"""Cross-fitted gradient-boosted trees, for the model of the logging policy and for the reward model."""

from typing import Literal

import numpy as np
from threadpoolctl import threadpool_limits

from tlbandit.arrays import Flags, Floats, Ints

from .logged.data import LoggedData

# scikit-learn's trees can tell about this many categories apart in one feature.
MOST_CATEGORIES = 250
_BINS = 250  # A numeric feature is cut into at most this many quantile bins.
_FEWEST_ROWS = 500
_FEWEST_EVENTS = 50
_SETTINGS = {
    "learning_rate": 0.2,
    "max_iter": 80,
    "max_leaf_nodes": 31,
    "min_samples_leaf": 30,
    "max_features": 0.6,
    "early_stopping": True,
    "validation_fraction": 0.15,
    "n_iter_no_change": 6,
    "tol": 1e-5,
    "random_state": 0,
}


def context_features(data: LoggedData, rows: Ints) -> tuple[Floats, list[bool]]:
    """Return the context of these rows with shape (rows, columns), and whether each column is categorical."""
    features = np.empty((len(rows), len(data.context)), np.float32)
    for number, column in enumerate(data.context):
        features[:, number] = (column.levels if column.numbers is None else column.numbers)[column.codes[rows]]
    return features, [column.numbers is None for column in data.context]


def item_categories(data: LoggedData) -> Ints:
    """Return a category for each item: its own if it is among the most shown, and else one that the rest share."""
    rank = np.argsort(np.argsort(-data.shown, kind="stable"))
    return np.minimum(rank, MOST_CATEGORIES)


class CrossFittedTrees:
    """One model for each fold, fitted to the other folds' rows. Its score is log odds, or the log of a Poisson mean."""

    def __init__(
        self,
        loss: Literal["log_loss", "poisson"],
        features: Floats,
        is_categorical: list[bool],
        target: Floats,
        weight: Floats | None,
        fold: Ints,
        l2_penalty: float,
    ) -> None:
        """Fit a model to the rows outside each fold.

        `features` has shape (rows, features). `l2_penalty` shrinks each leaf, in units of the loss's curvature.
        """
        from sklearn import ensemble  # slow to import

        self._is_poisson = loss == "poisson"
        self._used: Flags = np.nanmax(features, axis=0, initial=-np.inf) > np.nanmin(features, axis=0, initial=np.inf)
        kind = ensemble.HistGradientBoostingRegressor if self._is_poisson else ensemble.HistGradientBoostingClassifier
        categorical = np.array(is_categorical)[self._used]
        self._bin_edges = {
            column: _quantile_edges(values)
            for column, values in enumerate(features[:, self._used].T)
            if not categorical[column]
        }
        features = self._binned(features)
        self._models = {}
        with threadpool_limits(1):  # so that sums round alike on every machine
            for held_out in np.unique(fold):
                rows = np.flatnonzero(fold != held_out)
                if len(rows) < _FEWEST_ROWS or np.count_nonzero(target[rows]) < _FEWEST_EVENTS or not self._used.any():
                    continue
                model = kind(loss=loss, categorical_features=categorical, l2_regularization=l2_penalty, **_SETTINGS)
                model.fit(features[rows], target[rows], None if weight is None else weight[rows])
                self._models[held_out] = model

    def score(self, features: Floats, fold: Ints) -> Floats:
        """Return each row's score from the model that did not see its fold, or 0 if too few rows were left for it."""
        scores = np.zeros(len(fold))
        for held_out, model in self._models.items():
            if len(rows := np.flatnonzero(fold == held_out)):
                given = self._binned(features[rows])
                with threadpool_limits(1):
                    scores[rows] = np.log(model.predict(given)) if self._is_poisson else model.decision_function(given)
        return scores

    def _binned(self, features: Floats) -> Floats:
        """Return the features that vary, with each numeric one replaced by the number of its quantile bin.

        scikit-learn would bin them itself, but with weighted rows that takes several times as long as the fit.
        """
        binned = features[:, self._used]
        for column, edges in self._bin_edges.items():
            values = binned[:, column]
            binned[:, column] = np.where(np.isnan(values), np.nan, np.searchsorted(edges, values))
        return binned


def _quantile_edges(values: Floats) -> Floats:
    """Return the upper edges of at most `_BINS` bins that hold about equally many of the values other than NaN."""
    ordered = np.sort(values[~np.isnan(values)])
    distinct = np.unique(ordered)
    if len(distinct) <= _BINS:
        return (distinct[:-1] + distinct[1:]) / 2
    return np.unique(ordered[np.arange(1, _BINS) * len(ordered) // _BINS])
