"""The base class and helpers of the protocols that evaluate personalised recommendations, user by user."""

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
from bandits.units import Units
from clustering.categories import categories_of
from tlbandit.arrays import Flags, Floats, Ints
from tlbandit.errors import InputError, counted

from ..schema.attributes import typed_values
from ..schema.dataset import INTERACTIONS, Dataset
from ..settings import Settings
from .cells import Cell
from .outcome import Outcome
from .protocol import Protocol
from .seeds import PLAYING, SHUFFLING
from .simulator import blaming_own_code

_DEFAULT_RECOMMENDERS = ("taste", "popular", "ease", "svd", "knn")


def fit_model(cell: Cell, labels: Ints | None, training: Training) -> Model:
    """Return the cell's policy as a recommender that is fitted to the `training` data.

    A bandit policy is wrapped in `PerVisitor`, which runs a separate bandit for each user. `labels` holds each item's
    cluster, or is None for a flat cell. A policy that asks for item features also gets each item's "popularity", which
    is the share of the training users who chose it.
    """
    if cell.is_recommender:
        return cell.policy.fit(training)
    described = cell.described
    if described:
        popularity = (training.hits.sum(axis=0) / training.hits.shape[0]).tolist()
        features = [
            {**item_features, "popularity": share}
            for item_features, share in zip(described.features, popularity, strict=True)
        ]
        clusters = None if labels is None else labels.tolist()
        described = described._replace(clusters=clusters, features=features)
    return PerVisitor.fit(training, cell.running_policy, labels, described)


class Histories:
    """The data that recommenders are fitted to: the items that each user chose, the catalogue and user attributes.

    Attributes:
        hits: A 0/1 matrix of shape (users, items), with 1 where the user chose the item.
        items: The catalogue, with a row for each item.
        attributes: A table with a row for each user, or None if the data has no user attributes.
    """

    def __init__(self, dataset: Dataset, min_rating: float | None) -> None:
        """Collect the data set's interactions. If `min_rating` is given, those with a lower rating are left out."""
        is_hit = dataset.is_hit(min_rating)
        user = dataset.events["user"][is_hit]
        item = dataset.events["item"][is_hit]
        self.hits = binary_matrix(user, item, (len(dataset.user_ids), len(dataset.items)))
        self.items = dataset.items
        self.attributes = dataset.visitors
        # This holds the time of each (user, item) pair's earliest interaction, in the order of `hits.indices`.
        self._first_times = None
        if "time" in dataset.events:
            time = dataset.events["time"][is_hit]
            order = np.lexsort([time, item, user])
            starts_pair = np.append(True, (np.diff(user[order]) != 0) | (np.diff(item[order]) != 0))
            self._first_times = time[order][starts_pair]

    def _entries(self, user: int) -> slice:
        """Return the slice of `hits.indices` that holds the user's items."""
        return slice(self.hits.indptr[user], self.hits.indptr[user + 1])

    def of(self, user: int) -> Ints:
        """Return the numbers of the items that the user chose, in catalogue order."""
        return self.hits.indices[self._entries(user)]

    def oldest_first(self, user: int) -> Ints:
        """Return the user's items in the order they were first chosen, or in catalogue order if there are no times."""
        if self._first_times is None:
            return self.of(user)
        times = self._first_times[self._entries(user)]
        return self.of(user)[np.argsort(times, kind="stable")]

    def attributes_of(self, users: Sequence[int] | Ints) -> list[dict]:
        """Return a dictionary of attributes for each of the `users`. They are empty if the data has no attributes."""
        if self.attributes is None:
            return [{}] * len(users)
        return self.attributes.iloc[users].to_dict("records")

    def training(self, hits: sparse.csr_array, users: Ints | slice, seed: int) -> Training:
        """Return a training set of `hits`, the catalogue, and the attributes of `users`, who are the rows of `hits`."""
        attributes: pd.DataFrame | None = None if self.attributes is None else self.attributes.iloc[users]
        return Training(hits, self.items, attributes, seed)


class PerUser(Protocol):
    """A protocol that fits a recommender to training data, and then scores its recommendations to each test user.

    An outcome has a row for each test user, so confidence intervals are over users. A replicate number selects a
    train/test split: the results table uses split 0, and the verdict uses split 1 as fresh data.
    """

    reads = INTERACTIONS
    reads_visitors = True
    exports = False
    unit = "test user"
    fixed_replicates = 1
    has_runs = False
    rate: ClassVar[str]  # The name that reports give the score, in place of "CTR".

    @classmethod
    def default_policies(cls, dataset: Dataset) -> list[str]:
        """Return the names of the standard recommenders that can handle this many users and items."""
        user_count = len(dataset.user_ids)
        item_count = len(dataset.items)
        return [name for name in _DEFAULT_RECOMMENDERS if not MODELS[name].refusal(user_count, item_count)]

    @classmethod
    def default_clusterings(cls, dataset: Dataset) -> list[str]:
        """Return ["category"] if the items differ in their first category, and otherwise ["none"].

        Only bandit policies use a clustering. No item is shown to a user twice, so feedback helps a per-user bandit
        only through the other items of the same cluster.
        """
        first_categories = {tuple(categories[:1]) for categories in categories_of(dataset.items)}
        return ["category" if len(first_categories) > 1 else "none"]

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        super().__init__(dataset, settings)
        self.units = Units(hits=self.rate)
        self.histories = Histories(dataset, settings.min_rating)
        self.user_count, self.item_count = self.histories.hits.shape
        self.sizes = np.diff(self.histories.hits.indptr)  # The number of items that each user chose.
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
        """Raise an `InputError` if the cell's policy cannot be run user by user on this data."""
        if cell.is_contextual:
            super().check(cell)
        if cell.is_plain_python and len(parts_of(cell.running_policy)) > 1:
            raise InputError(f"{cell.policy_name}: under --protocol {self.name}, plain Python runs alone at one level")
        if isinstance(cell.policy, ModelChoice):
            cell.policy.check(self.user_count, self.item_count, self.histories.attributes is not None)

    def play(self, cell: Cell, labels: Ints | None, replicates: range) -> Outcome:
        """Return the cell's outcome on split number `replicates.start`. `labels` holds each item's cluster."""
        split = replicates.start
        if labels is not None and cell.method.shuffled:
            labels = np.random.default_rng([self.horizon.seed, SHUFFLING, split]).permutation(labels)
        with blaming_own_code(cell):
            return self.test(cell, labels, split)

    @abstractmethod
    def test(self, cell: Cell, labels: Ints | None, split: int) -> Outcome:
        """Fit the cell to the training data of this `split`, and return an outcome with a row for each test user."""

    def meet(self, model: Model, users: Ints) -> Iterator[tuple[int, int, Visitor]]:
        """Yield (index in `users`, user number, visitor) for each user, or raise `Stopped` if the run is cancelled.

        The visitor is the model's state for that user. It has the user's attributes, and no history yet.
        """
        all_attributes = self.histories.attributes_of(users)
        for row, (user, attributes) in enumerate(zip(users.tolist(), all_attributes, strict=True)):
            if self.horizon.stop[0]:
                raise Stopped
            if "described" in model.parts:
                attributes = typed_values(attributes)
            yield row, user, model.meet(attributes, (self.horizon.seed, PLAYING, user))

    def _outcome(self, model: Model, lists: list[Ints], hits: Flags, scores: Floats, **measures: Floats) -> Outcome:
        """Return the `Outcome` of a test in which each user was recommended the items of one of the `lists`.

        `hits` has shape (test users, rounds). `scores` and each of the `measures` have shape (test users,).
        """
        picks = np.zeros((2, self.item_count), np.int64)
        picks[1] = np.bincount(np.concatenate(lists), minlength=self.item_count)  # All count as second-half picks.
        curves = hits.cumsum(axis=1)[:, self.horizon.stops - 1].astype(float)
        return Outcome(curves, scores, picks, measures, note=model.caveat)

    def columns(self, outcome: Outcome) -> dict[str, float]:
        """Return each measure's mean over the test users, and "coverage", the share of items ever recommended."""
        means = {name: float(values.mean()) for name, values in outcome.measures.items()}
        return means | {"coverage": float(np.mean(outcome.picks[1] > 0))}
