"""Estimates how the logging policy depends on the context, by permutation weighting (Arbour et al., 2021).

A classifier learns to tell logged (context, item) pairs from pairs whose item was swapped with a neighbouring page's.
Its odds estimate

    odds(x, a) = P(a | x) / P(a)

Every score is cross-fitted, and the scores are calibrated on held-out pairs by isotonic regression.
"""

import numpy as np
from scipy.special import ndtri

from tlbandit.arrays import Floats, Ints, chunks, divide, group_rows
from tlbandit.contingency import crossed

from ..arrays import SparseCounts
from ..boosting import CrossFittedTrees, context_features, item_categories
from ..logged.data import FOLDS, LoggedData
from .swaps import Swaps

DEPENDENCE_SIGNIFICANCE = 0.001  # This is the family-wise significance level of the tests for dependence on context.
_MOST_PAIRS = 60_000
_PSEUDO_COUNT = 2.0
_ROWS_BY_VALUE = 5  # A column is also encoded by raw value if it averages more than this many rows per value.
_L2_PENALTY = 10.0
_CALIBRATION_BINS = 200
LOG_ODDS_LIMIT = 6.0


class _Encoding:
    """Estimates the pointwise mutual information (PMI) of a column's value v and a choice a, such as the item.

        pmi(v, a) = ln((n[v, a] + k) / (n[v] n[a] / n + k))

    Here n counts rows, and k is a pseudo-count.
    """

    def __init__(self, value: Ints, value_count: int, choice: Ints, choice_count: int, fold: Ints) -> None:
        self._joint = SparseCounts(value, choice, choice_count)
        self._joint_by_fold = SparseCounts(value.astype(np.int64) * FOLDS + fold, choice, choice_count)
        self._values = crossed(value, fold, None, value_count, FOLDS)
        self._choices = crossed(choice, fold, None, choice_count, FOLDS)

    def within(self, value: Ints, choice: Ints, fold: Ints) -> Floats:
        """Return the PMI of each (value, choice) pair, counting only the rows in the pair's entry of `fold`."""
        joint = self._joint_by_fold(value.astype(np.int64) * FOLDS + fold, choice)
        return _pmi(joint, self._values[value, fold], divide(self._choices, self._choices.sum(axis=0))[choice, fold])

    def without(self, value: Ints, choice: Ints, fold: Ints) -> Floats:
        """Return the PMI of each (value, choice) pair, counting only the rows outside the pair's entry of `fold`."""
        joint = self._joint(value, choice) - self._joint_by_fold(value.astype(np.int64) * FOLDS + fold, choice)
        values = self._values.sum(axis=1, keepdims=True) - self._values
        choices = self._choices.sum(axis=1, keepdims=True) - self._choices
        return _pmi(joint, values[value, fold], divide(choices, choices.sum(axis=0))[choice, fold])


def _pmi(joint: Floats, value_total: Floats, choice_share: Floats) -> Floats:
    return np.log((joint + _PSEUDO_COUNT) / (value_total * choice_share + _PSEUDO_COUNT))


class ContextOdds:
    """Fits odds(x, a) = P(a | x) / P(a) to a log that has context columns or candidate lists.

    The classifier is a logistic regression on two held-out scores: the sum of the columns' PMIs, and boosted trees.
    Picks are far more plentiful than clicks, so the trees are cross-fitted on halves: the even and the odd folds.
    """

    is_personalised: bool  # the item, or its position, depends on the context
    columns: list[int]  # the context columns that show a dependence on their own

    def __init__(self, data: LoggedData, swaps: Swaps) -> None:
        self._data = data
        self._item_category = item_categories(data)
        # A view is a pair of a column's number and a map from its codes to the values whose PMI is taken. A numeric
        # column is viewed in bins. A column with many values, such as a postcode, is also viewed by raw value.
        self._views = [(number, column.levels) for number, column in enumerate(data.context)]
        self._views += [
            (number, np.arange(len(column.levels)))
            for number, column in enumerate(data.context)
            if column.levels.max() + 2 < len(column.levels) < len(swaps.sampled_rows) / _ROWS_BY_VALUE
        ]
        self._encodings = self._fit_encodings(swaps.sampled_rows, data.item, data.item_count)

        entries = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(swaps.is_exchangeable))[:_MOST_PAIRS])
        rows = np.tile(swaps.row[entries], 2)
        items = np.append(data.item[swaps.row[entries]], swaps.swapped_item[entries])
        is_logged = np.repeat([1.0, 0.0], len(entries))
        # A training row's PMIs come from the other fold of its own half, so that no held-out pick can leak into them.
        features, is_categorical = self._tree_features(rows, items, (data.fold[rows] + 2) % FOLDS)
        half = data.fold[rows] % 2
        self._trees = CrossFittedTrees("log_loss", features, is_categorical, is_logged, None, half, _L2_PENALTY)
        scores = self._scores(rows, items)

        unit = group_rows(swaps.row[entries] if data.unit is None else data.unit[swaps.row[entries]])
        test_count = len(self._views) * min(data.position_count, 2) + scores.shape[1]
        self._critical_z = ndtri(1 - DEPENDENCE_SIGNIFICANCE / test_count)
        self.columns = self._dependent_columns(swaps.sampled_rows, rows, items, unit)
        self.is_personalised = bool(self.columns) or any(
            _paired_z(score, unit) > self._critical_z for score in scores.T
        )
        if self.is_personalised:
            from sklearn.linear_model import LogisticRegression  # slow to import

            self._score_weights = np.maximum(LogisticRegression().fit(scores, is_logged).coef_[0], 0)
            self._knots, self._log_odds = _calibrate(scores @ self._score_weights, is_logged)

    def log_odds(self, rows: Ints, items: Ints) -> Floats:
        """Return ln(P(item | context) / P(item)) for each row's context and the item that is paired with it."""
        rows, items, pair = self._data.distinct_pairs(rows, items)
        scores = np.empty(len(rows))
        for part in chunks(len(rows)):
            scores[part] = self._scores(rows[part], items[part]) @ self._score_weights
        return np.interp(scores, self._knots, self._log_odds)[pair]

    def _dependent_columns(self, sampled_rows: Ints, rows: Ints, items: Ints, unit: Ints) -> list[int]:
        """Return the context columns whose PMI with the item, or with the item in its position, is significant."""
        data = self._data
        choices = [(self._encodings, items)]
        if data.position_count > 1:  # A policy may also show everyone the same items, and personalise only their order.
            slot = data.item.astype(np.int64) * data.position_count + data.position
            encodings = self._fit_encodings(sampled_rows, slot, data.item_count * data.position_count)
            choices.append((encodings, items.astype(np.int64) * data.position_count + data.position[rows]))
        dependent = {
            number
            for encodings, choice in choices
            for (number, _), encoding, value in zip(self._views, encodings, self._values(rows), strict=True)
            if _paired_z(encoding.without(value, choice, data.fold[rows]), unit) > self._critical_z
        }
        return sorted(dependent)

    def _values(self, rows: Ints) -> list[Ints]:
        """Return these rows' values, binned or raw, with one array for each view of a context column."""
        return [view[self._data.context[number].codes[rows]] for number, view in self._views]

    def _fit_encodings(self, rows: Ints, choice: Ints, choice_count: int) -> list[_Encoding]:
        return [
            _Encoding(value, len(view), choice[rows], choice_count, self._data.fold[rows])
            for value, (_, view) in zip(self._values(rows), self._views, strict=True)
        ]

    def _scores(self, rows: Ints, items: Ints) -> Floats:
        """Return two held-out scores of how strongly each row's context favours its paired item, with shape (pairs, 2).

        They are the sum of the columns' pointwise mutual information with the item, and the trees' score.
        """
        fold = self._data.fold[rows]
        total_pmi = np.zeros(len(rows))
        for encoding, value in zip(self._encodings, self._values(rows), strict=True):
            total_pmi += encoding.without(value, items, fold)
        features = self._tree_features(rows, items, (fold + 1) % FOLDS)[0]
        return np.column_stack([total_pmi, self._trees.score(features, fold % 2)])

    def _tree_features(self, rows: Ints, items: Ints, counted_fold: Ints) -> tuple[Floats, list[bool]]:
        """Return the features by which the trees tell logged pairs from swapped ones, and which are categorical.

        They include the PMI of each context value with the item. A pair's PMIs are counted on the rows of its
        `counted_fold`, which must not be the fold of its own row.
        """
        context, is_categorical = context_features(self._data, rows)
        pmis = [
            encoding.within(value, items, counted_fold)
            for encoding, value in zip(self._encodings, self._values(rows), strict=True)
        ]
        parts = [self._item_category[items], context, *pmis, sum(pmis, np.zeros(len(rows)))]
        if self._data.eligibility:
            parts.append(self._data.eligibility.features(rows, items))
        features = np.column_stack(parts).astype(np.float32)
        return features, [True, *is_categorical, *[False] * (features.shape[1] - 1 - len(is_categorical))]


def _paired_z(scores: Floats, unit: Ints) -> float:
    """Return the z-score of logged minus swapped scores, clustered by unit. `scores` lists the logged ones first.

    Cross-fitting counts each pair of rows twice, with either as the one held out, which doubles the null variance.
    """
    logged, swapped = np.split(scores, 2)
    by_unit = np.bincount(unit, logged - swapped)
    return float(divide(by_unit.sum(), float(np.sqrt(2 * by_unit @ by_unit))))


def _calibrate(scores: Floats, is_logged: Floats) -> tuple[Floats, Floats]:
    """Return the knots and log odds of an isotonic calibration curve, fitted on quantile bins of the `scores`."""
    from scipy.optimize import isotonic_regression  # slow to import

    bin_count = int(np.clip(len(scores) // 500, 1, _CALIBRATION_BINS))
    edges = np.unique(np.quantile(scores, np.arange(1, bin_count) / bin_count))
    bins = group_rows(np.searchsorted(edges, scores))
    sizes = np.bincount(bins)
    logged_share = isotonic_regression(np.bincount(bins, is_logged) / sizes, weights=sizes).x
    log_odds = np.log(np.maximum(logged_share, 1e-9) / np.maximum(1 - logged_share, 1e-9))
    return np.bincount(bins, scores) / sizes, np.clip(log_odds, -LOG_ODDS_LIMIT, LOG_ODDS_LIMIT)
