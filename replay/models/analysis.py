"""The stages that every use of a log shares: typed data, identification and the reward model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tlbandit.arrays import Flags, Floats, Ints, divide

from ..identify.bots import Bots, find_bots
from ..identify.identification import Identified, NotIdentified, Reason, Unconfoundedness, identify
from ..identify.logging_policy import LoggingPolicy
from ..identify.support import Support
from ..logged.build import logged_data
from ..logged.data import LoggedData
from ..logged.traffic import Traffic
from ..schema.dataset import Dataset
from ..schema.features import Inputs
from ..schema.schema import Role
from ..schema.windows import cut_windows
from .candidates import PairFeatures
from .reward_model import RewardModel

# A run takes this many posterior draws of the reward model.
DRAWS = 50


@dataclass(frozen=True)
class LogAnalysis:
    """Holds a log with its logging policy, identification and reward model, each computed when first needed."""

    data: LoggedData  # without the rows of bots, or of a bandit's holdout
    items: Ints  # the items of `data`, as row numbers in the data set's catalogue
    roles: dict[str, Role]  # of the further columns, for reports and for encoding
    inputs: Inputs
    bots: Bots | None
    assume_unconfounded: bool
    draw_count: int
    seed: tuple[int, ...]
    shown_scores: tuple[str, ...] = ()  # for reports: the columns that may be production's score of the item shown
    whole_test: LoggedData | None = None  # all the rows, if the log holds an A/B test
    tries_history: bool = False  # whether the reward model may use each user's earlier items as features
    target_shares: Floats | None = None  # each item's share of a target policy's picks, as a covariate of the rates

    @classmethod
    def of(
        cls, dataset: Dataset, assume_unconfounded: bool = False, draw_count: int = DRAWS, seed: tuple[int, ...] = (0,)
    ) -> Self:
        roles = dict(dataset.visits.roles)
        data = logged_data(dataset, roles)
        whole_test = data if data.experiment else None
        if data.experiment and data.experiment.is_holdout:
            # The holdout is shown the caller's ranking without randomisation, so its propensities cannot correct for
            # what that ranking knew.
            data = data.take(np.flatnonzero(~data.experiment.is_control))
        if bots := find_bots(data):
            data = data.take(np.flatnonzero(~bots.is_bot))
        inputs = Inputs(dataset.items, dataset.visits.attributes, roles=roles)
        items = np.arange(data.item_count)
        shown_scores = dataset.visits.shown_scores
        return cls(data, items, roles, inputs, bots, assume_unconfounded, draw_count, seed, shown_scores, whole_test)

    def in_windows(self, dataset: Dataset, count: int) -> list[Self]:
        """Return the analyses of `count` consecutive windows of time, each with the items that it showed."""
        if count == 1:
            return [self]
        windows = []
        for number, rows in enumerate(cut_windows(dataset.events, count, dataset.name)):
            is_inside = np.zeros(len(dataset.events["item"]), bool)
            is_inside[rows] = True
            data = self.data.take(np.flatnonzero(is_inside[self.data.source_row]))
            items = np.flatnonzero(data.shown)
            catalogue = dataset.items.iloc[items].reset_index(drop=True)
            inputs = Inputs(catalogue, dataset.visits.attributes, roles=self.roles)
            data = data.with_shown_items()
            windows.append(replace(self, data=data, items=items, inputs=inputs, seed=(*self.seed, number)))
        return windows

    def with_target(self, shares: Floats) -> Self:
        """Return a copy whose reward model has each item's share of a target policy's picks as an item covariate."""
        analysis = replace(self, target_shares=shares)
        vars(analysis)["policy"] = self.policy  # The logging policy does not depend on the target, so it is reused.
        return analysis

    @cached_property
    def policy(self) -> LoggingPolicy:
        return LoggingPolicy.fit(self.data)

    @cached_property
    def identification(self) -> Identified | NotIdentified:
        """What the log can identify. An observational log must also pass the reward model's check of time."""
        found = identify(self.policy, self.assume_unconfounded)
        is_observational = isinstance(found, Identified) and found.unconfoundedness is not Unconfoundedness.BY_DESIGN
        if is_observational and self.model.is_confounded_by_time:
            return NotIdentified(found.evidence, Reason.TIME_CONFOUNDING)
        return found

    @cached_property
    def model(self) -> RewardModel:
        return RewardModel.fit(
            self.policy, self.inputs, self.pairs, self.draw_count, list(self.seed), self.target_shares
        )

    @cached_property
    def pairs(self) -> PairFeatures:
        return PairFeatures(self.data, self.tries_history)

    @cached_property
    def traffic(self) -> Traffic:
        return Traffic.of(self.data)

    @cached_property
    def support(self) -> Support:
        data = self.data
        weight = self.policy.weights
        if weight is None:
            return Support.of(self.policy, data.shown)
        return Support.of(self.policy, divide(data.total_by_item(weight) ** 2, data.total_by_item(weight**2)))

    def start_counts(self, members: Flags | None = None) -> tuple[Floats, Floats]:
        """Return a warm start's raw and corrected counts, each with shape (items, 2): impressions and total reward.

        Raw counts confound an item's rate with its positions, visitors and times. The corrected counts weight each
        impression by those factors, and leave out the periods before most items changed their rates. If the mask
        `members` selects a segment, only its rows count, and they are not corrected for the context that defines it.
        """
        return self._counts_of_all if members is None else self._counts(members, self.model.row_factors)

    @cached_property
    def _counts_of_all(self) -> tuple[Floats, Floats]:
        """The whole log's raw and corrected warm-start counts.

        Each array has shape (items, 2), and holds an item's impressions and its total reward.
        """
        exposure = self.model.row_factors * self.model.counts.row_exposure / self.model.maturity
        return self._counts(np.ones(len(self.data), bool), exposure)

    def _counts(self, members: Flags, exposure: Floats) -> tuple[Floats, Floats]:
        """Return each item's [impressions, total reward] in the rows of the mask `members`, raw and then corrected.

        Both arrays have shape (items, 2). `exposure` is each row's multiplier of its item's rate. The corrected counts
        take a row as that many impressions, and are scaled down to the effective sample size of any weights.
        """
        data = self.data
        model = self.model
        raw = np.column_stack([data.total_by_item(members), data.total_by_item(members * data.reward)])
        weight: Floats = members & (data.time_bin >= model.counts.periods.stable_since)
        if self.policy.weights is not None:
            weight = weight * self.policy.weights
        total_exposure = data.total_by_item(weight * exposure)
        kish = divide(total_exposure, data.total_by_item(weight * weight * exposure))
        rewards = np.minimum(data.total_by_item(weight * data.learnable_reward), total_exposure)
        return raw, np.column_stack([total_exposure, rewards]) * kish[:, None]
