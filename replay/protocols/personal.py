"""The `personal` protocol: interactive recommendation to new users, who give feedback after each item."""

import numpy as np

from bandits.personal.model import Training
from tlbandit.arrays import Floats, Ints
from tlbandit.errors import InputError

from ..schema.dataset import Dataset
from ..settings import Settings
from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from ..simulate.per_user import PerUser, fit_model
from ..simulate.seeds import RESAMPLING

_FOLDS = 5


class Personal(PerUser):
    """Fits a model to four fifths of the users, and scores its hit rate on each of the others, one item at a time.

    A test user starts with no history, or with `settings.known` of their items revealed.
    """

    name = "personal"
    options = ("min_rating", "known")
    default_rounds = 20
    rate = "hit rate"
    best_name = "knowing each user's items"
    fresh = ("other test user",)
    method = (
        "Models are fitted on a random 80% of the users. Each other user arrives unknown and gets one "
        "recommendation at a time, never the same twice, and the model is told whether they had chosen it. The hit "
        "rate is hits per round. The leader is checked on another fifth of the users."
    )

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        super().__init__(dataset, settings)
        if self.user_count < 2 * _FOLDS:
            raise InputError(
                f"--protocol personal needs at least {2 * _FOLDS} users, and {dataset.name} has {self.user_count}"
            )
        known = settings.known
        self._known = known
        rng = np.random.default_rng([self.horizon.seed, RESAMPLING])
        self._fold_of_user = rng.permutation(self.user_count) % _FOLDS

        # These arrays have an entry for each test user of split 0.
        chosen_counts = self.sizes[self._fold_of_user == 0]
        hidden_counts = np.maximum(chosen_counts - known, 0)
        revealed_counts = chosen_counts - hidden_counts
        if known and not hidden_counts.any():
            raise InputError(f"--known {known} reveals every item of every test user, leaving none to recommend")
        if known and not hidden_counts.all():
            self.notes.append(
                f"With --known {known}, {np.mean(hidden_counts == 0):.0%} of the test users have no item left to hit."
            )
        candidate_counts = np.maximum(self.item_count - revealed_counts, 1)
        self.baseline = float(np.mean(hidden_counts / candidate_counts))
        self._best_curves = np.minimum(hidden_counts[:, None], self.horizon.stops)
        self.best_curve = self._best_curves.mean(axis=0)

    def best_curves(self, count: int) -> Floats:
        """Return the cumulative hits of an oracle on split 0, with shape (test users, stops). `count` is ignored."""
        return self._best_curves

    def split(self, number: int) -> tuple[Training, Ints]:
        """Return the training data of the users outside fold `number`, and the numbers of the test users inside it."""
        training_users = np.flatnonzero(self._fold_of_user != number)
        test_users = np.flatnonzero(self._fold_of_user == number)
        training = self.histories.training(self.histories.hits[training_users], training_users, self.horizon.seed)
        return training, test_users

    def test(self, cell: Cell, labels: Ints | None, split: int) -> Outcome:
        """Fit the cell on this `split`, and return an outcome whose scores are each test user's hits per round."""
        training, users = self.split(split)
        model = fit_model(cell, labels, training)
        hits = np.zeros((len(users), self.horizon.rounds), bool)
        lists = []
        for row, user, visitor in self.meet(model, users):
            for item in self._revealed_items(user):
                visitor.observe(item, True)
            chosen = set(self.histories.of(user).tolist())
            shown = []
            rounds = min(self.horizon.rounds, self.item_count - len(visitor.history))
            for turn in range(rounds):
                item = int(visitor.top(1)[0])
                is_hit = item in chosen
                visitor.observe(item, is_hit)
                shown.append(item)
                hits[row, turn] = is_hit
            lists.append(np.array(shown, np.int64))
        return self._outcome(model, lists, hits, hits.mean(axis=1))

    def _revealed_items(self, user: int) -> list[int]:
        """Return the random sample of up to `--known` of the user's items that a model is told before it recommends."""
        if not self._known:
            return []
        rng = np.random.default_rng([self.horizon.seed, RESAMPLING, user, 1])
        return rng.permutation(self.histories.of(user))[: self._known].tolist()
