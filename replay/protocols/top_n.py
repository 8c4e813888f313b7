"""The `top-n` protocol: leave-one-out evaluation of one ranked list for each user."""

import math
from collections.abc import Sequence

import numpy as np

from bandits.personal.model import Training
from tlbandit.arrays import Ints

from ..schema.dataset import Dataset
from ..settings import Settings
from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from ..simulate.per_user import PerUser, fit_model
from ..simulate.seeds import RESAMPLING


class TopN(PerUser):
    """Holds out one random item of each user, and scores a model by where that item comes in the user's top-N list.

    N is the number of rounds. A user's score is 1 if the list has the held-out item, and otherwise 0.
    """

    name = "top-n"
    options = ("min_rating",)
    default_rounds = 10
    rate = "hit ratio"
    has_regret = False
    fresh = ("user with another item hidden", "users with another item hidden")
    step = "Rank"
    method = (
        "One random item of each user is hidden, and models are fitted on all the rest. Each user then gets one "
        "list of items that they have not had. The hit ratio is the share of lists with the hidden item. "
        "The leader is checked again with a different item hidden."
    )

    @classmethod
    def reads_time(cls, cells: Sequence[Cell]) -> bool:
        """Return whether any of the cells is a recommender that uses the order of a user's interactions."""
        return any(cell.is_recommender and cell.policy.kind.reads_order for cell in cells)

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        super().__init__(dataset, settings)
        self._test_users = np.flatnonzero(self.sizes)
        # A user's candidates are the items that they did not choose, and the held-out one.
        candidate_counts = self.item_count - self.sizes[self._test_users] + 1
        random_hit_ratios = np.minimum(self.horizon.rounds / candidate_counts, 1)
        self.baseline = float(np.mean(random_hit_ratios))
        self.best_curve = np.ones(len(self.horizon.stops))

    def split(self, number: int) -> tuple[Training, Ints]:
        """Return the training data of split `number`, and the item held out from each user who chose any."""
        rng = np.random.default_rng([self.horizon.seed, RESAMPLING, number])
        hits = self.histories.hits.copy()
        held_out_entries = hits.indptr[self._test_users] + rng.integers(self.sizes[self._test_users])
        held_out = hits.indices[held_out_entries]
        hits.data[held_out_entries] = 0
        hits.eliminate_zeros()
        return self.histories.training(hits, slice(None), self.horizon.seed), held_out

    def test(self, cell: Cell, labels: Ints | None, split: int) -> Outcome:
        """Fit the cell on this `split`, and return an outcome with each test user's hit (0 or 1) and NDCG.

        NDCG = 1 / log2(1 + rank of the held-out item), with ranks from 1, or 0 if the list lacks the item
        """
        training, held_out = self.split(split)
        model = fit_model(cell, labels, training)
        list_length = self.horizon.rounds
        hits = np.zeros((len(held_out), list_length), bool)
        lists = []
        history_of = self.histories.oldest_first if model.reads_order else self.histories.of
        for row, user, visitor in self.meet(model, self._test_users):
            history = history_of(user)
            visitor.recall(history[history != held_out[row]].tolist())
            recommended = visitor.top(list_length)
            lists.append(recommended)
            hits[row, : len(recommended)] = recommended == held_out[row]
        discounts = np.array([1 / math.log2(1 + rank) for rank in range(1, list_length + 1)])
        ndcg = (hits * discounts).sum(axis=1)
        return self._outcome(model, lists, hits, hits.sum(axis=1, dtype=float), ndcg=ndcg)
