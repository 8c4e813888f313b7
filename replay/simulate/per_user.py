"""The base of protocols in which each test user gets recommendations of their own."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy import sparse

from bandits.engine.simulate import Stopped
from bandits.personal.model import Model, Training, Visitor, binary_matrix
from bandits.personal.per_visitor import PerVisitor
from bandits.personal.registry import MODELS, ModelChoice
from bandits.policies.two_level import parts_of
from clustering.categories import categories_of
from tlbandit.errors import InputError, counted

from ..schema.attributes import typed_values
from ..schema.dataset import INTERACTIONS, Dataset
from ..schema.units import Units
from ..settings import Settings
from .cells import Cell
from .outcome import Outcome
from .protocol import Protocol
from .seeds import PLAYING, SHUFFLING
from .simulator import blaming_own_code


def fit_model(cell: Cell, labels: np.ndarray | None, training: Training) -> Model:
    if cell.is_recommender:
        return cell.policy.fit(training)
    if described := cell.described:
        shares = (training.hits.sum(axis=0) / training.hits.shape[0]).tolist()
        features = [{**own, "popularity": share} for own, share in zip(described.features, shares, strict=True)]
        described = described._replace(clusters=None if labels is None else labels.tolist(), features=features)
    return PerVisitor.fit(training, cell.running_policy, labels, described)


class Histories:
    """Who chose what, and all else that a recommender may be fitted to."""

    def __init__(self, dataset: Dataset, min_rating: float | None) -> None:
        hit = dataset.is_hit(min_rating)
        user, item = dataset.events["user"][hit], dataset.events["item"][hit]
        self.hits = binary_matrix(user, item, (len(dataset.user_ids), len(dataset.items)))
        self.items, self.attributes = dataset.items, dataset.visitors
        self._times = None
        if "time" in dataset.events:  # of each pair's first row, in the matrix's own order
            order = np.lexsort([dataset.events["time"][hit], item, user])
            first = np.append(True, (np.diff(user[order]) != 0) | (np.diff(item[order]) != 0))
            self._times = dataset.events["time"][hit][order][first]

    def of(self, user: int) -> np.ndarray:
        """The user's items, in the catalogue's order."""
        return self.hits.indices[self.hits.indptr[user] : self.hits.indptr[user + 1]]

    def oldest_first(self, user: int) -> np.ndarray:
        if self._times is None:
            return self.of(user)
        return self.of(user)[
            np.argsort(self._times[self.hits.indptr[user] : self.hits.indptr[user + 1]], kind="stable")
        ]

    def attributes_of(self, users: Sequence[int] | np.ndarray) -> list[dict]:
        return [{}] * len(users) if self.attributes is None else self.attributes.iloc[users].to_dict("records")

    def training(self, hits: sparse.csr_array, users: np.ndarray | slice, seed: int) -> Training:
        attributes: pd.DataFrame | None = None if self.attributes is None else self.attributes.iloc[users]
        return Training(hits, self.items, attributes, seed)


class PerUser(Protocol):
    """Intervals are over the test users. The run's own replicate is split 0, and the verdict's fresh one split 1."""

    reads = INTERACTIONS
    reads_visitors = True
    exports = False
    unit = "test user"
    fixed_replicates = 1
    has_runs = False
    rate: ClassVar[str]  # in place of "CTR"

    @classmethod
    def default_policies(cls, dataset: Dataset) -> list[str]:
        names = ("taste", "popular", "ease", "svd", "knn")
        return [name for name in names if not MODELS[name].refusal(len(dataset.user_ids), len(dataset.items))]

    @classmethod
    def default_clusterings(cls, dataset: Dataset) -> list[str]:
        """Only bandits use them, and learn nothing without."""
        return ["category" if len({tuple(own[:1]) for own in categories_of(dataset.items)}) > 1 else "none"]

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        super().__init__(dataset, settings)
        self.units = Units(hits=self.rate)
        self.histories = Histories(dataset, settings.min_rating)
        self.user_count, self.item_count = self.histories.hits.shape
        self.sizes = np.diff(self.histories.hits.indptr)
        if self.horizon.rounds > self.item_count:
            raise InputError(
                f"{self.horizon.rounds:,} recommendations without repeats need that many items, and there are "
                f"{self.item_count:,}; lower --rounds"
            )
        self.summary = (
            f"{counted(self.user_count, 'user')}, {counted(self.item_count, 'item')}, "
            f"{counted(self.histories.hits.nnz, 'interaction')}"
        )

    def check(self, cell: Cell) -> None:
        if cell.is_contextual:
            super().check(cell)
        if cell.is_plain_python and len(parts_of(cell.running_policy)) > 1:
            raise InputError(f"{cell.policy_name}: under --protocol {self.name}, plain Python runs alone at one level")
        if isinstance(cell.policy, ModelChoice):
            cell.policy.check(self.user_count, self.item_count, self.histories.attributes is not None)

    def play(self, cell: Cell, labels: np.ndarray | None, replicates: range) -> Outcome:
        if labels is not None and cell.method.shuffled:
            labels = np.random.default_rng([self.horizon.seed, SHUFFLING, replicates.start]).permutation(labels)
        with blaming_own_code(cell):
            return self.test(cell, labels, replicates.start)

    @abstractmethod
    def test(self, cell: Cell, labels: np.ndarray | None, split: int) -> Outcome: ...

    def meet(self, model: Model, users: np.ndarray) -> Iterator[tuple[int, int, Visitor]]:
        """Each test user's row in the outcome and in the data, and what the model knows of them."""
        for row, (user, attributes) in enumerate(zip(users.tolist(), self.histories.attributes_of(users), strict=True)):
            if self.horizon.stop[0]:
                raise Stopped
            yield (
                row,
                user,
                model.meet(
                    typed_values(attributes) if "described" in model.parts else attributes,
                    (self.horizon.seed, PLAYING, user),
                ),
            )

    def _outcome(
        self, model: Model, lists: list[np.ndarray], hits: np.ndarray, scores: np.ndarray, **measures: np.ndarray
    ) -> Outcome:
        picks = np.zeros((2, self.item_count), np.int64)
        picks[1] = np.bincount(np.concatenate(lists), minlength=self.item_count)
        return Outcome(
            hits.cumsum(axis=1)[:, self.horizon.stops - 1].astype(float), scores, picks, measures, note=model.caveat
        )

    def columns(self, outcome: Outcome) -> dict[str, float]:
        means = {name: float(values.mean()) for name, values in outcome.measures.items()}
        return means | {"coverage": float(np.mean(outcome.picks[1] > 0))}
