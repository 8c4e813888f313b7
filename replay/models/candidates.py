"""Computes the features of an item as a candidate for a logged visit, from the ranker's scores and the user's history.

These are the features that a served `contextual` bandit would compute. They are cross-fitted: a row's history features
come from a model that has seen no click of the row's fold. That model is frozen during a forecast, although a served
one goes on learning.
"""

from array import array
from enum import Enum, auto
from functools import cached_property
from itertools import pairwise

import numpy as np

from bandits.catalogue import Catalogue
from bandits.features.candidates import AFFINITY, HISTORY_LENGTH, POPULARITY, REPEAT
from bandits.learners.contextual.history.model import HISTORY_KEYS, HistoryModel
from bandits.learners.contextual.learner import ContextualLearner
from tlbandit.arrays import Floats, Ints, group_rows

from ..logged.data import LoggedData
from ..logged.histories import Histories
from .poisson import Term, fit_poisson

# Histories built from a log's own clicks are used only if the affinity's slope is this many standard errors above 0.
HISTORY_Z = 3.0
# One standard deviation of the affinity must also change the log rate by at least this much.
LEAST_HISTORY_EFFECT = 0.1
_FEWEST_REWARDS = 100  # The test needs this many rewards among the rows that have a history.
_MOST_TESTED_ROWS = 40_000
_HISTORY_FEATURES = (AFFINITY, REPEAT, HISTORY_LENGTH)


class HistoryUse(Enum):
    """Whether the reward model uses the visitors' histories, and if not, why."""

    ABSENT = auto()  # the log has none, or too few
    USELESS = auto()  # the histories were tested, and say little about the rewards
    USED = auto()


class HistoryFeatures:
    """Computes features of (row, item) pairs from the user's earlier items, such as affinity and being a repeat.

    The features are cross-fitted, with one history model for each fold.
    """

    def __init__(self, data: LoggedData, histories: Histories) -> None:
        self._data = data
        self.histories = histories
        self.keys = [*_HISTORY_FEATURES, *([POPULARITY] if data.earlier_choices else [])]
        self._models: dict[int, HistoryModel] = {}  # The key is the fold that a model has not seen.

    def __getstate__(self) -> dict:
        return vars(self) | {"_models": {}}  # The models hold memory addresses, so they are refitted after unpickling.

    def _model_without(self, fold: int) -> HistoryModel:
        """Return the model of the histories without the clicks of this `fold`. It is fitted on first use."""
        if fold not in self._models:
            data = self._data
            model = HistoryModel(Catalogue.of(list(range(data.item_count)), None, {}), data.item_count, 0.0, False)
            if histories := self.histories.to_learn_from(data, fold):
                model.start_from(histories, data.earlier_choices.as_lists() if data.earlier_choices else [])
            self._models[fold] = model
        return self._models[fold]

    def values(self, rows: Ints, items: Ints) -> dict[int, Floats]:
        """Return the history features of these (row, item) pairs, as an array for each feature key."""
        histories = self.histories
        fold = self._data.fold
        table = np.zeros((len(HISTORY_KEYS), len(rows)), np.float32)
        pairs = np.flatnonzero(histories.length[rows])
        if len(pairs):
            visit = group_rows(histories.sequence_of[rows[pairs]], histories.length[rows[pairs]], fold[rows[pairs]])
            pairs = pairs[np.argsort(visit, kind="stable")]
            slots = items[pairs].astype(np.int64)
            described = np.zeros((len(HISTORY_KEYS), len(pairs)), np.float32)
            addresses = [feature.ctypes.data for feature in described]
            for start, end in pairwise([0, *np.bincount(visit).cumsum().tolist()]):
                row = rows[pairs[start]]
                history = array("q", histories.of_row(row).tolist())
                targets = array("q", [address + described.itemsize * start for address in addresses])
                candidates = array("q", slots[start:end].tobytes())
                self._model_without(fold[row]).describe(history, candidates, end - start, targets.buffer_info()[0])
            table[:, pairs] = described
        values = dict(zip(HISTORY_KEYS, table, strict=True)) | {POPULARITY: self._model_without(0).popularity[items]}
        return {key: values[key] for key in self.keys}

    def start(self, learner: ContextualLearner) -> None:
        """Initialise the history model of a `learner` for this log's items from all the histories."""
        data = self._data
        earlier = data.earlier_choices.as_lists() if data.earlier_choices else []
        histories, popular = (
            [data.item_ids[items].tolist() for items in lists if items]
            for lists in (self.histories.to_learn_from(data, None), earlier)
        )
        if histories:
            learner.describer.start_from(histories, popular)


class PairFeatures:
    """The features of (row, item) pairs.

    Histories from a history file or a decision log are always used. Histories built from the log's own clicks are used
    only if they predict the reward, which is tested on first use.

    Attributes:
        given_keys: The keys of the features that come from the log's lists of candidates.
    """

    def __init__(self, data: LoggedData, tries_history: bool) -> None:
        self._data = data
        self._tries_history = tries_history
        self.given_keys = data.eligibility.candidates.feature_keys if data.eligibility else []

    @cached_property
    def _history_and_use(self) -> tuple[HistoryFeatures | None, HistoryUse]:
        data = self._data
        histories = Histories.of(data) if self._tries_history else None
        if histories is None:
            return None, HistoryUse.ABSENT
        history = HistoryFeatures(data, histories)
        if data.logged_histories or data.earlier_choices:
            return history, HistoryUse.USED
        rows = data.shuffled[histories.length[data.shuffled] > 0]
        # Each fold needs a model of its own, so a long log is tested on as few folds as have enough rows.
        rows = rows[np.argsort(data.fold[rows], kind="stable")[:_MOST_TESTED_ROWS]]
        if np.count_nonzero(data.reward[rows]) < _FEWEST_REWARDS:
            return None, HistoryUse.ABSENT
        return (history, HistoryUse.USED) if self._history_helps(history, rows) else (None, HistoryUse.USELESS)

    @property
    def history(self) -> HistoryFeatures | None:
        """The source of the histories' features, if they are used."""
        return self._history_and_use[0]

    @property
    def history_use(self) -> HistoryUse:
        return self._history_and_use[1]

    @property
    def keys(self) -> list[int]:
        """The integer IDs of the features in use, such as `AFFINITY`, in the ascending order that `values` follows."""
        return sorted([*self.given_keys, *(self.history.keys if self.history else ())])

    def _history_helps(self, history: HistoryFeatures, rows: Ints) -> bool:
        """Return whether the affinity predicts these rows' rewards, beyond the item, position and other features."""
        data = self._data
        others = history.values(rows, data.item[rows]) | self._given_features(rows, data.item[rows])
        affinity = others.pop(AFFINITY)
        terms = {
            "affinity": Term.of_values(affinity, 1.0),
            "others": Term.of_values(np.column_stack(list(others.values())), 1.0),
            "position": Term.of_levels(data.position[rows], data.position_count, 1.0),
        }
        cluster = np.arange(len(rows)) if data.unit is None else group_rows(data.unit[rows])
        fit = fit_poisson(terms, data.reward[rows], np.ones(len(rows)), data.item[rows], cluster)
        effect = fit.coefficients()["affinity"][0] * affinity.std()
        return bool(fit.z_score("affinity") >= HISTORY_Z and effect >= LEAST_HISTORY_EFFECT)

    def _given_features(self, rows: Ints, items: Ints) -> dict[int, Floats]:
        """Return by key the features that the log's lists of candidates give these pairs."""
        if not (self._data.eligibility and self.given_keys):
            return {}
        return dict(zip(self.given_keys, self._data.eligibility.candidates.features_of(rows, items).T, strict=True))

    def values(self, rows: Ints, items: Ints) -> Floats:
        """Return the features of each row with the item that is paired with it, in shape (pairs, keys)."""
        by_key = self._given_features(rows, items) | (self.history.values(rows, items) if self.history else {})
        return np.array([by_key[key] for key in self.keys], np.float32).reshape(len(self.keys), len(rows)).T

    def table(self, rows: Ints) -> Floats:
        """Return every item's features for these rows, with shape (rows, items, keys). Ineligible items get 0."""
        data = self._data
        table = np.zeros((len(rows), data.item_count, len(self.keys)), np.float32)
        if self.keys:
            is_eligible = data.eligibility.table(rows) if data.eligibility else np.ones(table.shape[:2], bool)
            visit, item = np.nonzero(is_eligible)
            table[visit, item] = self.values(rows[visit], item)
        return table

    def joined(self, contexts: Floats, first_index: int, rows: Ints, items: Ints) -> Floats:
        """Return the sparse `contexts` extended with the features of each (row, item) pair.

        `contexts` has one entry for each of the `rows`, or a single one that they all share. The added features are
        numbered from `first_index`.
        """
        if not self.keys:
            return contexts
        end = 1 + 2 * len(self.keys)
        joined = np.empty((len(rows), end + contexts.shape[1] - 1), np.float32)
        joined[:, 0] = contexts[:, 0] + len(self.keys)
        joined[:, 1:end:2] = first_index + np.arange(len(self.keys))
        joined[:, 2:end:2] = self.values(rows, items)
        joined[:, end:] = contexts[:, 1:]
        return joined
