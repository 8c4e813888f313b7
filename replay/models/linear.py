"""The `contextual` policy's Bayesian bilinear model, fitted to a log by expectation propagation.

    log odds(x, a) = x . coefficients[a],    coefficients[a] = weights @ item features[a] + noise

An exported contextual bandit starts from this fit, which is also one of the learners in the reward model's stack.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from bandits import Contextual
from bandits.learners.contextual import calls
from bandits.learners.contextual.beliefs import expected_rates
from bandits.learners.contextual.learner import ContextualLearner
from bandits.learners.contextual.model import Model
from bandits.learners.contextual.priors import prior_weights
from tlbandit.arrays import Floats, Ints, divide, first_rows, group_rows

from ..logged.clock import BINS
from ..logged.data import FOLDS, LoggedData
from ..schema.features import Inputs, dense
from .candidates import PairFeatures

MOST_ROWS = 2_000_000  # A longer log is fitted on a random sample of this many rows.
MOST_KEPT_ROWS = 200_000  # This many rows are kept after the fit, for cross-fitting and for the test of a change.
CHANGE_THRESHOLD = 2.0  # A Brownian bridge exceeds this absolute value with probability 1 / 1,500.
LEAST_CHANGE = 0.25  # A change counts if it is at least this share of the context's effect.
_FIRST_ROWS = 300
_GROWTH = 3
_WATCHED_ROWS = 30_000
_LIKELIHOOD_SLACK = 5.0  # One sweep may lower an item's log likelihood by this much.
_MOST_SWEEPS = 8


@dataclass(frozen=True)
class Observations:
    """The training set of the reward model's learners: shuffled row numbers, with weights, rewards and folds."""

    row: Ints  # the row's number in the log
    weight: Floats  # the weighted number of impressions that the observation stands for
    reward: Floats  # the weighted total reward of those impressions
    fold: Ints

    @classmethod
    def of(cls, data: LoggedData, weight: Floats | None, first_bin: int = 0) -> Self:
        """Return the rows from time bin `first_bin` on.

        Aggregated rows are pooled, and their impressions are divided between the folds at random.
        """
        weight = data.ones if weight is None else weight
        rows = data.shuffled[data.time_bin[data.shuffled] >= first_bin]
        if data.sampling.is_uneven:  # Each row is one observation, so it stays whole and in one fold.
            weight = weight * data.count
        if data.sampling.is_uneven or not data.is_summed:
            rows = rows[:MOST_ROWS]
            return cls(rows, weight[rows], weight[rows] * data.learnable_reward[rows], data.fold[rows])
        rng = np.random.default_rng(0)
        keys = [data.item, data.position, data.time_bin, *(column.codes for column in data.context)]
        cell = group_rows(*(key[rows] for key in keys))
        weights = rng.multinomial(data.count[rows], np.full(FOLDS, 1 / FOLDS)) * weight[rows, None]
        part = (cell[:, None].astype(np.int64) * FOLDS + np.arange(FOLDS)).ravel()
        totals = np.bincount(part, weights.ravel())
        rewards = np.bincount(part, (weights * data.reward[rows, None]).ravel())
        kept = rng.permutation(np.flatnonzero(totals))
        return cls(rows[first_rows(cell)][kept // FOLDS], totals[kept], rewards[kept], kept % FOLDS)

    def take(self, chosen: Ints | slice) -> Self:
        return type(self)(self.row[chosen], self.weight[chosen], self.reward[chosen], self.fold[chosen])


class LinearFit:
    """The contextual bandit's bilinear model of the reward, fitted to a log inside a learner that could be served."""

    def __init__(
        self,
        data: LoggedData,
        inputs: Inputs,
        pairs: PairFeatures,
        labels: Ints | None,
        observations: Observations,
        position_rank: Ints,
        log_level: Floats,
    ) -> None:
        """Fit the bilinear model to the observations, with the clusters in `labels` as a further item feature.

        `position_rank` is each position's place on a page, and `log_level` each row's known offset for its time.
        """
        self._data = data
        rows = observations.row
        scale = data.units.scale if data.units.name else None
        self.learner: ContextualLearner = inputs.learner(Contextual(), labels, data.position_count, scale, pairs.keys)
        if pairs.history:
            pairs.history.start(self.learner)
        visitors = inputs.encode(data.source_of(rows) if inputs.attributes else np.zeros(1, int))
        self._contexts = pairs.joined(
            visitors, self.learner.model.core["first_candidate_feature"], rows, data.item[rows]
        )
        context_of = np.arange(len(rows), dtype=np.int32) % len(self._contexts)
        rank = position_rank.astype(np.int32)[data.position[rows]]
        self._impressions = np.stack([context_of, data.item[rows], rank], axis=1, dtype=np.int32)
        self._outcomes = np.stack([observations.weight, observations.reward, log_level[rows]], axis=1, dtype=float)
        self._blank = self.learner.model.copy()
        self.learner.use(self._fit(slice(None)))
        self.observations = observations.take(np.arange(min(len(rows), MOST_KEPT_ROWS)))
        self._contexts, self._impressions, self._outcomes = (
            values[:MOST_KEPT_ROWS].copy() for values in (self._contexts, self._impressions, self._outcomes)
        )
        self.learner.model.set_visitors(self._contexts)  # The model would otherwise keep every row's context alive.

    @property
    def coefficients(self) -> Floats:
        """The posterior mean coefficients, with shape (items, features)."""
        return self.learner.model.arrays["means"][:, : self._data.item_count].T.copy()

    def coefficients_from(self, chosen: Ints) -> Floats:
        """Return the posterior mean coefficients, with shape (items, features), given these observations alone."""
        return self._fit(chosen).arrays["means"][:, : self._data.item_count].T.copy()

    def _fit(self, chosen: slice | Ints) -> Model:
        """Return the model fitted to the `chosen` observations by damped expectation propagation.

        Rows are added in growing batches, because the Gaussian approximation to a row's likelihood is accurate only
        near the score at which it was made.
        """
        model = self._blank.copy()
        model.set_visitors(self._contexts)
        impressions = self._impressions[chosen]
        outcomes = self._outcomes[chosen]
        factors = np.zeros((len(impressions), 2))
        joined = 0
        for count in _sweep_sizes(len(impressions)):
            monitored = impressions[: min(count, _WATCHED_ROWS)]
            for _ in range(_MOST_SWEEPS):
                means_before = model.arrays["means"].copy()
                scores_before = model.scores(monitored)[:, 0]
                calls.propagate(model.address, impressions[:count], outcomes[:count], factors, joined)
                model.refit(3)
                joined = count
                damping = _damping(model, monitored, outcomes[: len(monitored)], scores_before)
                if damping.min() == 1:
                    break
                model.arrays["means"][:] = means_before + damping * (model.arrays["means"] - means_before)
        return model

    @cached_property
    def _precisions(self) -> tuple[Ints, Floats, Floats]:
        """The items that have rows, their coefficients' precision matrices from the data, and the Cholesky factors."""
        packed = self.learner.model.arrays["precisions"]
        width = len(self.learner.model.encoder.features)
        shown = np.flatnonzero(packed[:, 0] > 0)
        lower, upper = np.tril_indices(width)
        precisions = np.zeros((len(shown), width, width))
        precisions[:, lower, upper] = precisions[:, upper, lower] = packed[shown]
        ridge = 1e-9 * (1 + precisions[:, :1, :1]) * np.eye(width)
        return shown, precisions, np.linalg.cholesky(precisions + ridge)

    def sample(self, rng: np.random.Generator) -> Floats:
        """Return a posterior draw of the coefficients, with shape (items, features).

        The draw follows Matheron's rule: draw true coefficients from the prior, simulate data from them, fit the model
        to those data, and add that fit's error to the real posterior mean.
        """
        fitted = self.learner.model
        items = self._data.item_count
        model = fitted.copy()
        arrays = model.arrays
        variances = fitted.arrays["priors"]
        weights = np.sqrt(variances[:, :-1]) * rng.standard_normal(arrays["weights"].shape)
        weights[:, 0] += prior_weights(model.encoder)
        truth = dense(arrays["item_features"][:items], weights.shape[1]) @ weights.T
        truth += np.sqrt(variances[:, -1]) * rng.standard_normal(truth.shape)
        truth[:, 0] -= truth @ arrays["centre"]

        shown, precisions, roots = self._precisions
        noise = roots @ rng.standard_normal((len(shown), len(variances), 1))
        arrays["shifts"][shown] = (precisions @ truth[shown, :, None] + noise)[..., 0]
        arrays["weights"][:] = weights
        for _ in range(2):
            arrays["priors"][:] = variances
            model.refit()
        return ((fitted.arrays["means"] - arrays["means"])[:, :items].T + truth).astype(np.float32)

    def change_point(self) -> int | None:
        """Return the time bin at which the context's effect changed, or None if no change is detected.

        Without a change, the rewards follow the context-dependent part of the model's score with the same slope
        throughout the log. This is a CUSUM test on the likelihood score of that slope (Hjort and Koning, 2002).
        """
        model = self.learner.model
        impressions = self._impressions
        time_bin = self._data.time_bin[self.observations.row]
        if self._data.is_summed or len(self._contexts) < 25 * BINS or not np.ptp(time_bin):
            return None
        weight, reward, log_level = self._outcomes.T
        scores = model.scores(impressions)
        expected = weight * expected_rates(scores[:, 0] + log_level, scores[:, 1], bool(model.core["amounts"]))
        item = impressions[:, 1]
        top_score = model.scores(impressions * [1, 1, 0])[:, 0]
        context_effect = top_score - divide(np.bincount(item, expected * top_score), np.bincount(item, expected))[item]

        information = np.bincount(time_bin, context_effect**2 * expected * weight)
        bins = np.flatnonzero(information > 0)
        if len(bins) < 3:
            return None
        information = information[bins]
        score = np.bincount(time_bin, context_effect * (reward - expected))[bins]
        share = information.cumsum()[:-1] / information.sum()
        bridge = score.cumsum()[:-1] - share * score.sum()
        # Returning users and amounts cause overdispersion, which is estimated from differences between adjacent bins.
        steps = np.square(np.diff(score / information)) / (1 / information[1:] + 1 / information[:-1])
        dispersion = max(np.median(steps) / 0.455, 1.0)  # 0.455 is the median of chi-squared with 1 degree of freedom
        cut = int(np.argmax(np.abs(bridge) / np.sqrt(share * (1 - share) + 1e-12)))
        is_significant = np.abs(bridge).max() > CHANGE_THRESHOLD * np.sqrt(dispersion * information.sum())
        is_large = abs(bridge[cut]) > LEAST_CHANGE * information.sum() * share[cut] * (1 - share[cut])
        return int(bins[cut + 1]) if is_significant and is_large else None


def _damping(model: Model, impressions: Ints, outcomes: Floats, scores_before: Floats) -> Floats:
    """Return for each item the fraction of a sweep's step that does not lower its log likelihood by much.

    The rows are updated in parallel. If they all earn more than expected they overshoot together, and without damping
    the sweeps would oscillate.
    """
    item = impressions[:, 1]
    weight, reward, log_level = outcomes.T
    damping = np.ones(model.arrays["means"].shape[1])
    step = model.scores(impressions)[:, 0] - scores_before

    def log_likelihoods(scores: Floats) -> Floats:
        normaliser = np.exp(np.minimum(scores, 30)) if model.core["amounts"] else np.logaddexp(0, scores)
        return np.bincount(item, reward * scores - weight * normaliser, len(damping))

    least = log_likelihoods(scores_before + log_level) - _LIKELIHOOD_SLACK
    for _ in range(10):
        is_worse = log_likelihoods(scores_before + log_level + damping[item] * step) < least
        if not is_worse.any():
            break
        damping[is_worse] /= 2
    return damping


def _sweep_sizes(rows: int) -> Iterator[int]:
    """Yield the number of rows in each sweep: a growing part, and then all of them two or three times."""
    count = _FIRST_ROWS
    while count < rows / 1.5:
        yield count
        count *= _GROWTH
    yield from [rows] * (2 if rows > 200_000 else 3)
