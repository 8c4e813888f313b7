"""Models how a visit's context multiplies each item's rate, as a cross-fitted stacked ensemble (Wolpert, 1992).

    ln multiplier(x, a) = b1 linear(x, a) + b2 trees(x, a) + spline[a](log odds(x, a)) - constant[a]

- `linear` is the log rate under the `contextual` policy's own model, including any candidate and history features.
- `trees` is the prediction of boosted trees that are fitted to the held-out residuals of the other terms.
- The spline lets the rate follow whatever the logging policy knew of the context and the learners missed (Little and
  An, 2004). The items share its shape, and each adds a slope of its own.

The coefficients are fitted on held-out predictions, so a learner counts only as far as it predicts users that it did
not see. The constant makes each item's multiplier average 1 over the visits.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from tlbandit.arrays import Flags, Floats, Ints, chunks, divide, group_rows

from ..boosting import MOST_CATEGORIES, CrossFittedTrees, context_features, item_categories
from ..identify.context_odds import LOG_ODDS_LIMIT
from ..identify.logging_policy import LoggingPolicy
from ..logged.data import FOLDS
from ..schema.features import Inputs, dense
from .candidates import PairFeatures
from .factors import fatigue_term
from .linear import LinearFit, Observations
from .poisson import Regression, Term, fit_poisson
from .visit_sample import VisitSample

# This is the prior standard deviation of b1, whose mean is 1, and of the spline's slopes, whose mean is 0.
STACKING_SD = 0.5
SPLINE_KNOTS = np.array([-3.0, -1.5, 0.0, 1.5])
TREES_Z = 2.0  # The trees stay in the stack if b2 is this many standard errors above 0.
MOST_STACKED_ROWS = 120_000
_MOST_RANKED_PAIRS = 20_000_000
_ODDS_GRID = np.linspace(-LOG_ODDS_LIMIT, LOG_ODDS_LIMIT, 481)
_MOST_OTHER_ITEMS = 40  # `Predictions.others` averages over this many of the most shown items.
_TREE_ITEM_FEATURES = 16
_L2_PENALTY = 20.0  # in clicks


@dataclass(frozen=True)
class Predictions:
    """The learners' cross-fitted predictions for (row, item) pairs. All arrays have one shape."""

    linear: Floats
    others: Floats  # the log of the visit's mean linear rate over the items, as a feature for the trees
    trees: Floats
    log_odds: Floats  # 0 for an unsupported pair, since the spline has no data there
    is_unsupported: Flags
    grid_point: Ints  # the pair's flat index in a table of spline values, of shape (item groups, log odds grid)

    def take(self, pairs: Ints) -> Self:
        return type(self)(*(getattr(self, field.name)[pairs] for field in fields(self)))


@dataclass(frozen=True)
class LoggedPairs:
    """Holds rows with their logged items, prepared once so that many posterior draws can be evaluated on them."""

    item: Ints
    contexts: Floats  # encoded for the linear model
    centring: Floats  # added to each draw's log rates; see `ContextModel._centring`
    predictions: Predictions


class ContextModel:
    """The fitted multiplier that a visit's context puts on each item's rate, with posterior draws of it."""

    def __init__(
        self,
        policy: LoggingPolicy,
        inputs: Inputs,
        pairs: PairFeatures,
        linear: LinearFit,
        exposure: Floats,
        visits: VisitSample,
        draw_count: int,
        rng: np.random.Generator,
    ) -> None:
        """Fit the learners on each fold, and the coefficients that combine them.

        `exposure` is each row's known multiplier, apart from its position.
        """
        self._policy = policy
        self._inputs = inputs
        self._data = data = policy.data
        self.visits = visits
        self.rows = visits.rows
        self._width = len(linear.learner.model.encoder.features)
        self._pairs = pairs
        first_candidate_feature = int(linear.learner.model.core["first_candidate_feature"])
        self._candidate_features = slice(first_candidate_feature, first_candidate_feature + len(pairs.keys))
        self.pair_values = pairs.table(self.rows)
        self._visit_contexts = dense(self._encode(self.rows), self._width).astype(np.float32)
        self._other_items = np.argsort(-data.shown, kind="stable")[:_MOST_OTHER_ITEMS]
        item_features = inputs.item_matrix[0][:, :_TREE_ITEM_FEATURES].toarray()
        self._item_group = item_categories(data).astype(np.int32)
        self._item_features = np.column_stack([self._item_group, item_features]).astype(np.float32)
        self._mean_coefficients = linear.coefficients
        self._coefficient_draws = [linear.sample(rng) for _ in range(draw_count)]

        sample = linear.observations.take(slice(MOST_STACKED_ROWS))
        self._stacked_rows = sample.row
        self._fold_coefficients = np.array(
            [linear.coefficients_from(np.flatnonzero(sample.fold != fold)) for fold in range(FOLDS)]
        )
        # Each fold's model has its own estimate of an item's mean rate. `ItemModel` estimates that rate, so it is
        # subtracted from the linear predictions.
        fold_rates = (np.exp(self._log_rates(self._table_scores(each))) for each in self._fold_coefficients)
        self._fold_means = np.log(list(map(self._item_means, fold_rates)))
        self._trees: CrossFittedTrees | None = None
        self._tree_folds = FOLDS if len(sample.row) < MOST_STACKED_ROWS else 2  # two folds suffice for a long log
        regression = self._fit_stack(sample, sample.weight * exposure[sample.row])
        self.coefficients = regression.coefficients()
        self._draw_means: dict[int, Floats] = {}  # by draw: each item's mean multiplier before it is scaled to 1
        self._stacking_draws = regression.sample(draw_count, rng)

    def _fit_stack(self, sample: Observations, exposure: Floats) -> Regression:
        """Fit the stack without trees, then the trees to its residuals, and keep them if they predict held-out rows."""
        data = self._data
        rows = sample.row
        item = data.item[rows]
        held_out = self._predictions(rows, item, sample.fold)
        terms = {"linear": Term.of_values(held_out.linear, STACKING_SD, prior_mean=1.0)}
        if data.position_count > 1:
            terms["position"] = Term.of_levels(data.position[rows], data.position_count, 1.0)
        # Users see the items that suit them most often, so omitting fatigue would understate the context's effect.
        if data.has_returning_users:
            terms["fatigue"] = fatigue_term(data.earlier_exposures[rows])
        if self._policy.odds:
            terms["spline"] = Term.of_values(_spline_basis(held_out.log_odds), STACKING_SD)
            entries = (held_out.log_odds, (np.arange(len(rows)), self._item_group[item]))
            by_item = sparse.csr_array(entries, (len(rows), min(data.item_count, MOST_CATEGORIES + 1)), float)
            terms["slope"] = Term(by_item, STACKING_SD, learns_sd=True)
        cluster = np.arange(len(rows)) if data.unit is None else group_rows(data.unit[rows])
        without_trees = fit_poisson(terms, sample.reward, exposure, item, cluster)

        features, is_categorical = self._tree_features(rows, item, held_out)
        expected = np.maximum(without_trees.fitted, 1e-12)
        part = sample.fold % self._tree_folds
        trees = CrossFittedTrees(
            "poisson", features, is_categorical, sample.reward / expected, expected, part, _L2_PENALTY
        )
        terms["trees"] = Term.of_values(trees.score(features, part), 1.0)
        with_trees = fit_poisson(terms, sample.reward, exposure, item, cluster)
        if with_trees.z_score("trees") < TREES_Z:
            return without_trees
        self._trees = trees
        return with_trees

    # Cross-fitted means

    def predict(self, rows: Ints, items: Ints) -> Floats:
        """Return the multiplier of each (row, item) pair, from learners that did not see the row."""
        predictions = self._predictions_once_each(rows, items)
        return _stack(self.coefficients, predictions.linear, predictions) / self._held_out_means[items]

    def greedy_rows(self, slate: int) -> Ints:
        """Return the sampled rows whose logged item is in the top `slate` under the linear fit without their fold."""
        rows = np.unique(self._stacked_rows[: _MOST_RANKED_PAIRS // self._data.item_count])
        parts = (part for part in np.array_split(rows, 20) if len(part))
        is_best = [self._best_items(part, slate, True)[np.arange(len(part)), self._data.item[part]] for part in parts]
        return rows[np.concatenate(is_best)]

    def greedy_table(self, slate: int, is_cross_fitted: bool) -> Flags:
        """Return whether each item is among the `slate` best for each visit in `rows`, with shape (visits, items)."""
        return self._best_items(self.rows, slate, is_cross_fitted)

    def linear_value(self, is_picked: Flags) -> float:
        """Return the linear model's posterior mean reward of the picks that a (visits, items) table flags."""
        visit, item = np.nonzero(is_picked)
        contexts = self._visit_contexts[visit]
        contexts[:, self._candidate_features] = self.pair_values[visit, item]
        scores = [np.einsum("ij,ij->i", contexts, drawn[item]) for drawn in self._coefficient_draws]
        return float(np.exp(self._log_rates(np.array(scores))).mean(dtype=float))

    def _best_items(self, rows: Ints, slate: int, is_cross_fitted: bool) -> Flags:
        """Flag the `slate` eligible items with the highest linear scores for each row, in shape (rows, items)."""
        data = self._data
        contexts = dense(self._encode(rows), self._width).astype(np.float32)
        pair_values = self.pair_values if rows is self.rows else self._pairs.table(rows)
        scores = self._scores(contexts, pair_values, self._mean_coefficients)
        if is_cross_fitted:
            for fold, coefficients in enumerate(self._fold_coefficients):
                in_fold = data.fold[rows] == fold
                scores[in_fold] = self._scores(contexts[in_fold], pair_values[in_fold], coefficients)
        scores[:, ~self._policy.servable] = -np.inf
        if data.eligibility:
            scores[~data.eligibility.table(rows)] = -np.inf
        lowest_best = np.partition(scores, -slate, axis=1)[:, -slate, None]
        return (scores >= lowest_best) & np.isfinite(scores)

    @property
    def mean_table(self) -> Floats:
        """The cross-fitted multiplier of each item for each visit in `rows`, with shape (visits, items)."""
        return _stack(self.coefficients, self._table.linear, self._table) / self._held_out_means

    @property
    def logging_odds(self) -> Floats:
        """P(item | context) / P(item) for each visit in `rows` and each item, or 0 where the pair lacks overlap."""
        return np.exp(self._table.log_odds) * (self.eligible & ~self.unsupported)

    @cached_property
    def _held_out_means(self) -> Floats:
        return self._item_means(_stack(self.coefficients, self._table.linear, self._table))

    # Posterior draws

    def sample_table(self, draw: int) -> Floats:
        """Return a posterior draw of the multipliers of the visits in `rows`, with shape (visits, items)."""
        table = self._unscaled_table(draw)
        if draw not in self._draw_means:
            self._draw_means[draw] = self._item_means(table)
        table /= self._draw_means[draw]
        return table

    def logged_pairs(self, rows: Ints) -> LoggedPairs:
        """Prepare these rows, with their logged items, for `sample_multipliers`."""
        item = self._data.item[rows]
        contexts = self._pairs.joined(self._encode(rows), self._candidate_features.start, rows, item)
        centring = self._centring(lambda coefficients: _sparse_scores(coefficients, contexts, item))
        return LoggedPairs(item, contexts, centring, self._predictions_once_each(rows, item))

    def sample_multipliers(self, draw: int, logged: LoggedPairs) -> Floats:
        """Return a posterior draw of the context multiplier of each of the `logged` pairs."""
        linear = self._log_rates(_sparse_scores(self._coefficient_draws[draw], logged.contexts, logged.item))
        multipliers = _stack(self._stacking_draws[draw], linear + logged.centring, logged.predictions)
        if draw not in self._draw_means:
            self.sample_table(draw)
        return multipliers / self._draw_means[draw][logged.item]

    def _unscaled_table(self, draw: int) -> Floats:
        linear = self._log_rates(self._table_scores(self._coefficient_draws[draw]))
        return _stack(self._stacking_draws[draw], linear + self._table_centring, self._table)

    @cached_property
    def _table_centring(self) -> Floats:
        return self._centring(self._table_scores)

    def _centring(self, scores_under: Callable[[Floats], Floats]) -> Floats:
        """Return what to add to each draw's log rates, so that the rates average to those at the mean coefficients.

        The stack was calibrated on the rates at the mean coefficients. Rates are nonlinear in the coefficients, so
        without this offset the spread of the draws would flatten the differences between the mean rates.
        """
        total = sum(np.exp(self._log_rates(scores_under(coefficients))) for coefficients in self._coefficient_draws)
        mean_rates = np.maximum(total / len(self._coefficient_draws), np.float32(1e-30))
        return self._log_rates(scores_under(self._mean_coefficients)) - np.log(mean_rates)

    # The table of visits by items

    def _table_scores(self, coefficients: Floats) -> Floats:
        """Return the linear scores of the visits in `rows` under these coefficients, with shape (visits, items)."""
        return self._scores(self._visit_contexts, self.pair_values, coefficients)

    def _scores(self, contexts: Floats, pair_values: Floats, coefficients: Floats) -> Floats:
        """Return the linear score of every item for visits with these dense contexts and candidates' features."""
        scores = contexts @ coefficients.T
        for values, slopes in zip(pair_values.T, coefficients.T[self._candidate_features], strict=True):
            scores += values.T * slopes
        return scores

    @cached_property
    def eligible(self) -> Flags:
        """Whether each visit in `rows` could be shown each item, with shape (visits, items)."""
        if self._data.eligibility is None:
            return np.ones((len(self.rows), self._data.item_count), bool)
        return self._data.eligibility.table(self.rows)

    @property
    def unsupported(self) -> Flags:
        """Whether each pair of a visit in `rows` and an item lacks overlap, with shape (visits, items)."""
        return self._table.is_unsupported

    @cached_property
    def unsupported_share(self) -> Floats:
        """For each item, the share of its eligible visits on which it lacks overlap."""
        return divide(self.unsupported.sum(axis=0), self.eligible.sum(axis=0))

    @cached_property
    def _table(self) -> Predictions:
        """The predictions for the eligible pairs, with shape (visits, items). The other pairs have zeros."""
        visit, item = np.nonzero(self.eligible)
        predictions = self._predictions_once_each(self.rows[visit], item)
        tables = []
        for field in fields(Predictions):
            values = getattr(predictions, field.name)
            tables.append(np.zeros(self.eligible.shape, values.dtype))
            tables[-1][visit, item] = values
        return Predictions(*tables)

    def _item_means(self, table: Floats) -> Floats:
        """Return each item's mean of a (visits, items) table over its eligible visits, or over all if it has none."""
        means = table.mean(axis=0)
        if self._data.eligibility is not None:
            means = divide((table * self.eligible).sum(axis=0), self.eligible.sum(axis=0), means)
        return np.maximum(means, 1e-30).astype(table.dtype)

    # The learners

    def _predictions_once_each(self, rows: Ints, items: Ints) -> Predictions:
        """Return the predictions for these pairs, evaluating the learners once for each distinct context and item."""
        history = self._pairs.history
        by_history = (history.histories.sequence_of, history.histories.length) if history else ()
        rows, items, pair = self._data.distinct_pairs(rows, items, *by_history)
        parts = [self._predictions(rows[part], items[part], self._data.fold[rows[part]]) for part in chunks(len(rows))]
        columns = (np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Predictions))
        return Predictions(*columns).take(pair)

    def _predictions(self, rows: Ints, items: Ints, fold: Ints) -> Predictions:
        """Return the predictions for these pairs, each from the learners that did not see its `fold`."""
        _, first, visit = np.unique(rows.astype(np.int64) * FOLDS + fold, return_index=True, return_inverse=True)
        contexts = self._encode(rows[first])
        others = np.zeros(len(first), np.float32)
        for number, (coefficients, means) in enumerate(zip(self._fold_coefficients, self._fold_means, strict=True)):
            is_held_out = fold[first] == number
            scores = dense(contexts[is_held_out], self._width).astype(np.float32) @ coefficients[self._other_items].T
            others[is_held_out] = self._log_mean(scores, axis=1) - np.log(np.exp(means[self._other_items]).mean())
        coefficients = self._fold_coefficients.reshape(-1, self._width)
        contexts = self._pairs.joined(contexts[visit], self._candidate_features.start, rows, items)
        scores = _sparse_scores(coefficients, contexts, fold.astype(np.int64) * self._data.item_count + items)
        linear = self._log_rates(scores) - self._fold_means[fold, items]

        log_odds = self._policy.log_odds(rows, items).astype(np.float32)
        is_unsupported = self._policy.is_unsupported(log_odds)
        log_odds[is_unsupported] = 0
        nearest = np.rint((log_odds - _ODDS_GRID[0]) / (_ODDS_GRID[1] - _ODDS_GRID[0])).astype(np.int32)
        grid_point = self._item_group[items] * len(_ODDS_GRID) + nearest
        predictions = Predictions(linear, others[visit], 0 * linear, log_odds, is_unsupported, grid_point)
        if self._trees is None:
            return predictions
        trees = self._trees.score(self._tree_features(rows, items, predictions)[0], fold % self._tree_folds)
        return replace(predictions, trees=trees.astype(np.float32))

    def _encode(self, rows: Ints) -> Floats:
        return self._inputs.encode(self._data.source_of(rows) if self._inputs.attributes else 0 * rows)

    def _log_rates(self, scores: Floats) -> Floats:
        """Return the log of the mean reward at these linear scores, which for clicks are log odds."""
        if self._data.units.name:
            return np.minimum(scores, 0)
        return -np.log1p(np.exp(-np.maximum(scores, -60)))  # several times as fast as `log_expit`

    def _log_mean(self, scores: Floats, axis: int) -> Floats:
        """Return the log of the mean reward along an axis of linear scores."""
        return np.log(np.exp(self._log_rates(scores)).mean(axis=axis) + np.float32(1e-30))

    def _tree_features(self, rows: Ints, items: Ints, predictions: Predictions) -> tuple[Floats, list[bool]]:
        """Return the trees' features with shape (pairs, features), and whether each feature is categorical."""
        context, is_categorical = context_features(self._data, rows)
        parts = [context, self._item_features[items], predictions.linear, predictions.others, predictions.log_odds]
        if self._data.eligibility:
            parts.append(self._data.eligibility.features(rows, items))
        features = np.column_stack(parts).astype(np.float32, copy=False)
        return features, [*is_categorical, True, *[False] * (features.shape[1] - len(is_categorical) - 1)]


def _stack(coefficients: dict[str, Floats], linear: Floats, predictions: Predictions) -> Floats:
    """Return the stack's multipliers, not yet scaled to average 1, with `linear` in place of `predictions.linear`."""
    logs = float(coefficients["linear"][0]) * linear
    if "trees" in coefficients:
        logs += float(coefficients["trees"][0]) * predictions.trees
    if "spline" in coefficients:  # The spline is needed for every pair in every draw, so it is tabulated on a grid.
        curves = _spline_basis(_ODDS_GRID) @ coefficients["spline"] + np.outer(coefficients["slope"], _ODDS_GRID)
        logs += curves.astype(logs.dtype).take(predictions.grid_point)
    return np.exp(np.minimum(logs, 30))


def _spline_basis(log_odds: Floats) -> Floats:
    """Return the basis of a linear spline whose coefficients are its slopes between the knots. It is 0 at 0."""
    lower, upper = np.append(-np.inf, SPLINE_KNOTS), np.append(SPLINE_KNOTS, np.inf)
    return np.clip(log_odds[:, None], lower, upper) - np.clip(0, lower, upper)


def _sparse_scores(coefficients: Floats, contexts: Floats, items: Ints) -> Floats:
    """Return each (context, item) pair's linear score: its sparse context dotted with the item's coefficients."""
    features = contexts[:, 1::2].astype(np.int32)
    values = contexts[:, 2::2]
    return np.einsum("ij,ij->i", coefficients[items[:, None], features], values)
