"""One list for each user, judged by an item that was hidden."""

import math
from collections.abc import Sequence

import numpy as np

from bandits.personal.model import Training

from ..schema.dataset import Dataset
from ..settings import Settings
from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from ..simulate.per_user import PerUser, fit_model
from ..simulate.seeds import RESAMPLING


class TopN(PerUser):
    name = "top-n"
    options = ("min_rating",)
    default_rounds, rate = 10, "hit ratio"
    best_name = "putting the hidden item first"
    fresh = ("user with another item hidden", "users with another item hidden")
    step = "Rank"
    method = (
        "One random item of each user is hidden, and models are fitted on all the rest. Each user then gets one "
        "list of items that they have not had. The hit ratio is the share of lists with the hidden item. "
        "The verdict's figures come from hiding anew."
    )

    @classmethod
    def reads_time(cls, cells: Sequence[Cell]) -> bool:
        return any(cell.is_recommender and cell.policy.kind.reads_order for cell in cells)

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        super().__init__(dataset, settings)
        self._users = np.flatnonzero(self.sizes)
        self.baseline = float(
            np.mean(np.minimum(self.horizon.rounds / (self.item_count - self.sizes[self._users] + 1), 1))
        )
        self.best_curve = np.ones(len(self.horizon.stops))

    def split(self, number: int) -> tuple[Training, np.ndarray]:
        """What the models see, and the item hidden from each user who has any."""
        hits = self.histories.hits.copy()
        entries = hits.indptr[self._users] + np.random.default_rng([self.horizon.seed, RESAMPLING, number]).integers(
            self.sizes[self._users]
        )
        hidden = hits.indices[entries]
        hits.data[entries] = 0
        hits.eliminate_zeros()
        return self.histories.training(hits, slice(None), self.horizon.seed), hidden

    def test(self, cell: Cell, labels: np.ndarray | None, split: int) -> Outcome:
        training, hidden = self.split(split)
        model = fit_model(cell, labels, training)
        hits, lists = np.zeros((len(hidden), self.horizon.rounds), bool), []
        history_of = self.histories.oldest_first if model.reads_order else self.histories.of
        for row, user, visitor in self.meet(model, self._users):
            history = history_of(user)
            visitor.recall(history[history != hidden[row]].tolist())
            lists.append(visitor.top(self.horizon.rounds))
            hits[row, : len(lists[-1])] = lists[-1] == hidden[row]
        gains = np.array([1 / math.log2(rank + 2) for rank in range(self.horizon.rounds)])
        return self._outcome(model, lists, hits, hits.sum(axis=1, dtype=float), ndcg=(hits * gains).sum(axis=1))
