"""The `log` protocol, for impressions with rewards: policies run online in posterior draws of a reward model."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
from scipy import sparse

from tlbandit.arrays import Floats, Ints
from tlbandit.errors import InputError

from ..identify.identification import Identified, NotIdentified, Reason, has_fixed_positions
from ..identify.logging_policy import MOST_UNSUPPORTED
from ..identify.support import FEWEST_CLICKS
from ..models.analysis import DRAWS, LogAnalysis
from ..models.production import Production
from ..schema.dataset import LOG, Dataset
from ..schema.features import Inputs
from ..schema.schema import Role
from ..settings import Settings
from ..simulate.cells import Cell
from ..simulate.model_based import ModelEnvironment, page_factors
from ..simulate.outcome import Outcome
from ..simulate.protocol import CONTEXT, SCHEDULE, Bias, Protocol
from ..simulate.seeds import RESAMPLING
from ..simulate.segments import Segmentation
from ..simulate.trials import Trial

# A forecast may be too low by this share of the logarithm of its gain over the best single item. The value was fitted
# on classification data, and only ever raises the upper end of an interval. docs/model.md has the details.
UNSEEN_GAIN = 0.03


class Log(Protocol):
    """The protocol for click logs: it simulates each policy in posterior draws of the log's reward model."""

    name = "log"
    reads = LOG
    draw_count = DRAWS
    options: ClassVar[tuple[str, ...]] = (
        *("windows", "segments", "start", "reward", "assume_unconfounded", "history", "min_rating"),
        *SCHEDULE,
        *CONTEXT,
    )
    method = (
        "A model of the logging policy checks the log for confounding and overlap. A Bayesian reward model then gives "
        "posterior draws of each item's expected reward for each visit. Every policy is simulated online in the same "
        "draws, and each impression is scored by its expected reward. With a warm start a policy is first trained on "
        "the log, as its export would be; with a cold start it has no data."
    )

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        super().__init__(dataset, settings)
        if settings.windows > 1 and settings.start == "warm":
            raise InputError("--windows starts a bandit from nothing in each, so leave out --start warm")
        if settings.min_rating is not None and settings.history is None:
            raise InputError("--min-rating does not apply to a click log, unless it is for the ratings in --history")
        if settings.history is not None and (settings.start == "cold" or settings.windows > 1):
            raise InputError("--history gives a bandit a warm start, so leave out --start cold and --windows")
        if settings.windows > 1 and settings.segments:
            raise InputError("--segments needs all the data in one window, so leave out --windows")
        self.is_warm = settings.start != "cold" and settings.windows == 1
        seed = (settings.seed, RESAMPLING)
        log = LogAnalysis.of(dataset, settings.assume_unconfounded, self.draw_count, seed)
        self.log: LogAnalysis = replace(log, tries_history=self.is_warm)
        windows = self.log.in_windows(dataset, settings.windows)
        self.identification = self._identify()
        self.can_rank = self.log.data.reward_events >= FEWEST_CLICKS
        self._set_slate(settings.slate, windows)
        self.conditions = {"slate": self.horizon.schedule.slate, "start": "warm" if self.is_warm else "cold"}

        self._environments = [ModelEnvironment(window, self.horizon, self.is_warm) for window in windows]
        uniform, best = zip(*(environment.uniform_and_best() for environment in self._environments), strict=True)
        self.baseline = float(np.mean(uniform)) * self.units.scale
        self.best_curve = np.mean(best, axis=0) * self.units.scale
        if self._environments[0].changes_over_time:
            self.best_name = "the best item available at each time"
        productions = [Production.of(window, self.horizon.rounds, self.is_warm) for window in windows]
        self.production = replace(productions[0], values=np.mean([each.values for each in productions], axis=0))
        self.production_mean = self.production.mean
        self.log.data.drop_histories()

        if len(windows) == 1:
            self.inputs = self.log.inputs
            if settings.attributes is not None or settings.features is not None:
                attributes = dataset.visits.attributes
                self.inputs = Inputs(dataset.items, attributes, settings.attributes, settings.features, self.log.roles)
        if settings.segments:
            not_context = [name for name, role in self.log.roles.items() if role is not Role.CONTEXT]
            self.segmentation = Segmentation(
                settings.segments,
                dataset.visitors,
                self.log.data.source_row,
                self._choices(),
                settings.seed,
                not_context,
            )

    def _identify(self) -> Identified | NotIdentified:
        """Return whether the log can evaluate a policy that may show any item in any position, and if not, why."""
        identification = self.log.identification
        policy = self.log.policy
        if isinstance(identification, Identified) and has_fixed_positions(policy):
            return NotIdentified(identification.evidence, Reason.FIXED_POSITIONS)
        if isinstance(identification, Identified) and policy.misses_most_items and not self.is_warm:
            return NotIdentified(identification.evidence, Reason.UNSHOWN_ITEMS)
        return identification

    def _set_slate(self, wanted: int | None, windows: list[LogAnalysis]) -> None:
        """Set the page length to `wanted`, or else to the log's, and take the position factors from the log."""
        if self.is_warm:
            fewest_items = int(self.log.policy.servable.sum())
        else:
            counts = (each.policy.timeline.count_on_offer(np.ones(len(each.items))) for each in windows)
            fewest_items = round(min(map(np.min, counts)))
        slate = wanted or min(self.log.traffic.slate, fewest_items)
        factors = page_factors(self.log, self.log.model.counts.factors.mean, slate)[1]
        self.horizon = replace(self.horizon, schedule=replace(self.horizon.schedule, slate=slate), factors=factors)
        self.check_slate(fewest_items)

    def _choices(self) -> sparse.csr_array:
        """Return the rewards, shape (rows, items), weighted to remove the logging policy's dependence on the user."""
        data = self.log.data
        policy = self.log.policy
        rows = np.flatnonzero(data.reward)
        weights = data.reward[rows] * np.exp(-policy.log_odds(rows, data.item[rows]))
        if policy.weights is not None:
            weights *= policy.weights[rows]
        return sparse.csr_array((weights, (rows, data.item[rows])), (len(data), data.item_count))

    def make_trial(self, cell: Cell, labels: Ints | None) -> Trial:
        trial = super().make_trial(cell, labels)
        model = self.log.model
        if cell.is_contextual:
            fit = model.linear_fit
            first_bin = max(model.context_since, model.counts.periods.stable_since)
            if trial.inputs is not model.inputs or labels is not None or first_bin > model.context_since:
                fit = model.fit_linear(trial.inputs, labels, first_bin)
            trial.learn_log(fit.learner, self.log.policy.servable, self.is_warm)
            trial.describe_candidates(model.pairs.keys)
        return trial

    def play(self, cell: Cell, labels: Ints | None, replicates: range) -> Outcome:
        horizon = self.horizon
        scale = self.units.scale
        earned = np.zeros((len(replicates), len(horizon.stops)))
        picks = np.zeros((2, self.log.data.item_count), np.int64)
        unsupported = np.zeros((len(replicates), 2))
        if isinstance(self.identification, NotIdentified):  # Every estimate will be withheld, so nothing is simulated.
            unsupported[:] = np.nan
        else:
            trial = self.trial(cell, labels) if cell.meets_visitors else None
            segment_of = self.segmentation.labels if cell.segments and self.segmentation else None
            for window, environment in enumerate(self._environments):
                items = environment.log.items
                clusters = None if labels is None else labels[items]
                runs = environment.play(cell, clusters, replicates, window, trial, segment_of)
                earned += runs.earned / len(self._environments)
                unsupported += runs.unsupported / len(self._environments)
                picks[1, items] += runs.picks
        curves = earned.cumsum(axis=1) * scale
        log = self._environments[0].log
        is_estimated = not isinstance(self.identification, NotIdentified)
        uses_context = is_estimated and (cell.meets_visitors or log.policy.odds is not None)
        production = self.production.values_for_a_lift(log, horizon.rounds, uses_context)
        measures = {
            "production": production[np.array(replicates) % self.draw_count],
            "unsupported": np.minimum(unsupported[:, 0] / horizon.impressions, 1),
            "unsupported_reward": unsupported[:, 1] / horizon.impressions * scale,
        }
        return Outcome(curves, curves[:, -1] / horizon.impressions, picks, measures)

    def withholds(self, outcome: Outcome) -> bool:
        """Return whether the outcome's estimates are withheld, for confounding or for too little overlap."""
        lacks_overlap = outcome.measures["unsupported"].mean() > MOST_UNSUPPORTED
        return isinstance(self.identification, NotIdentified) or bool(lacks_overlap)

    def bias(self, outcome: Outcome) -> Bias:
        """Return how far the outcome's score may be off, for reasons that the posterior draws do not show.

        Unsupported picks may have earned nothing, or as much as the best item does (Manski, 1990). And a policy that
        uses the context can go on to find patterns that the log was too small to show, which no draw contains.
        """
        score = float(outcome.scores.mean())
        unsupported_reward = float(outcome.measures["unsupported_reward"].mean())
        best_rate = max(environment.best_rate for environment in self._environments) * self.units.scale
        unsupported_at_best = float(outcome.measures["unsupported"].mean()) * best_rate
        unseen_gain = UNSEEN_GAIN * score * np.log(score / best_rate) if score > best_rate > 0 else 0.0
        return Bias(
            too_high=unsupported_reward, too_low=max(unsupported_at_best - unsupported_reward, 0.0) + unseen_gain
        )

    def columns(self, outcome: Outcome) -> dict[str, float]:
        return self.log.support.columns(float(outcome.measures["unsupported"].mean()))

    def position_counts(self) -> Floats:
        """Return pseudo-counts of impressions and reward by position that carry the log's evidence on position bias.

        A served bandit starts its estimate of the position factors from these counts. The shape is (positions, 2), with
        no rows if the log does not identify the position factors.
        """
        data = self.log.data
        factors = self.log.model.counts.factors
        if data.position_count < 2 or has_fixed_positions(self.log.policy):
            return np.empty((0, 2))
        position_factors = page_factors(self.log, factors.mean, data.position_count)[1]
        impressions = 0.5 / factors.position_error**2
        return np.column_stack(
            [np.full(len(position_factors), impressions), impressions * position_factors / position_factors.mean()]
        )
