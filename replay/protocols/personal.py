"""An unknown user answers one recommendation after another."""

import numpy as np

from bandits.personal.model import Training
from tlbandit.errors import InputError

from ..schema.dataset import Dataset
from ..settings import Settings
from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from ..simulate.per_user import PerUser, fit_model
from ..simulate.seeds import RESAMPLING

_FOLDS = 5


class Personal(PerUser):
    name = "personal"
    options = ("min_rating", "known")
    default_rounds, rate = 20, "hit rate"
    best_name = "knowing each user's items"
    fresh = ("other test user",)
    method = (
        "Models are fitted on a random 80% of the users. Each other user arrives unknown and gets one "
        "recommendation at a time, never the same twice, and the model hears whether they had chosen it. The hit "
        "rate is hits per round. The verdict's figures come from another fifth of the users."
    )

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        super().__init__(dataset, settings)
        if self.user_count < 2 * _FOLDS:
            raise InputError(
                f"--protocol personal needs at least {2 * _FOLDS} users, and {dataset.name} has {self.user_count}"
            )
        self._known = known = settings.known
        self._folds = np.random.default_rng([self.horizon.seed, RESAMPLING]).permutation(self.user_count) % _FOLDS
        sizes = self.sizes[self._folds == 0]
        left = np.maximum(sizes - known, 0)
        if known and not left.any():
            raise InputError(f"--known {known} reveals every item of every test user, leaving none to recommend")
        if known and not left.all():
            self.notes.append(
                f"With --known {known}, {np.mean(left == 0):.0%} of the test users have no item left to hit."
            )
        self.baseline = float(np.mean(left / np.maximum(self.item_count - (sizes - left), 1)))
        self._best = np.minimum(left[:, None], self.horizon.stops)
        self.best_curve = self._best.mean(axis=0)

    def best_curves(self, count: int) -> np.ndarray:
        return self._best

    def split(self, number: int) -> tuple[Training, np.ndarray]:
        """What the models see, and the test users."""
        fitted = np.flatnonzero(self._folds != number)
        return self.histories.training(self.histories.hits[fitted], fitted, self.horizon.seed), np.flatnonzero(
            self._folds == number
        )

    def test(self, cell: Cell, labels: np.ndarray | None, split: int) -> Outcome:
        training, users = self.split(split)
        model = fit_model(cell, labels, training)
        hits, lists = np.zeros((len(users), self.horizon.rounds), bool), []
        for row, user, visitor in self.meet(model, users):
            chosen = self.histories.of(user)
            if self._known:
                for item in np.random.default_rng([self.horizon.seed, RESAMPLING, user, 1]).permutation(chosen)[
                    : self._known
                ]:
                    visitor.observe(int(item), True)
            truth, shown = set(chosen.tolist()), []
            for turn in range(min(self.horizon.rounds, self.item_count - len(visitor.history))):
                shown.append(int(visitor.top(1)[0]))
                hits[row, turn] = hit = shown[-1] in truth
                visitor.observe(shown[-1], hit)
            lists.append(np.array(shown, np.int64))
        return self._outcome(model, lists, hits, hits.mean(axis=1))
