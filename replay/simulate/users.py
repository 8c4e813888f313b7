"""Resamples of users with their ratings, plays or purchases, and the click rate that those give each item."""

import numpy as np

from bandits.kernels.jit import entry_point
from bandits.personal.model import binary_matrix
from tlbandit.errors import InputError

from ..arrays import Flags, Floats, Ints, renumber
from .bootstrap import unseen_clicks

# Counts inside and outside the resample share one integer, so one pass over the data finds both.
_LEFT_OUT = 2**32
_LONG_TAIL = 10  # items with one user; fewer are no sign that other items were missed


@entry_point(releases_gil=True)
def _add_rows(starts: Ints, columns: Ints, weights: Ints, sums: Ints) -> None:
    """Add each row's weight to `sums` at its columns, for a 0/1 matrix in CSR form."""
    for row in range(len(weights)):
        weight = weights[row]
        for entry in range(starts[row], starts[row + 1] if weight else 0):
            sums[np.uint64(columns[np.uint64(entry)])] += weight


class Users:
    """The users of one window of time. An item's rate is the share of them who chose it.

    An item that only one user has is in the catalogue because of that user, and the hit is no sign that another would
    choose it. So it does not count (Good, 1953), unless the items were listed whether chosen or not.
    """

    def __init__(self, user: Ints, item: Ints, is_hit: Flags, items_are_listed: bool = False) -> None:
        self.origin, user = renumber(user)  # each user's number in the data set
        self.items, item = renumber(item)  # the window's catalogue, as rows of the whole one
        if len(self.origin) < 2:
            raise InputError("each window needs at least 2 users: some to learn from, and some to score on")
        some_user = np.empty(len(self.items), user.dtype)
        some_user[item] = user
        is_counted = np.bincount(item, user != some_user[item]) > 0
        is_counted |= items_are_listed or np.count_nonzero(~is_counted) < _LONG_TAIL
        kept = is_hit & is_counted[item]
        self.hits = binary_matrix(user[kept], item[kept], (len(self.origin), len(self.items)))
        self.chosen = self.hits.nnz + len(np.unique(item[is_hit & ~kept]))  # all pairs of a user and an item
        choosers = np.bincount(self.hits.indices, minlength=len(self.items))
        self.rates = choosers / len(self.origin)
        self._hits_at_stake = 1 + (choosers == 2) * (not is_counted.all())  # a second user makes the first count too

    def resample(self, rng: np.random.Generator) -> Ints:
        """Return how many times each user is in a bootstrap resample that leaves at least one user out."""
        count = len(self.origin)
        while (multiplicity := np.bincount(rng.integers(count, size=count), minlength=count)).all():
            pass
        return multiplicity

    def rates_in(self, multiplicity: Ints, members: Flags | None = None, fallback: Floats | None = None) -> Floats:
        """Return the items' rates inside and outside a resample, with shape (2, items).

        With `members`, only those users count, and a side that has none of them takes its rates from `fallback`.
        """
        # Drawing a user and looking the item up is exactly a coin flip at the resample's rate.
        weights = np.where(multiplicity > 0, multiplicity, _LEFT_OUT) * (1 if members is None else members)
        packed = np.zeros(len(self.items), np.int64)
        _add_rows(self.hits.indptr, self.hits.indices, weights, packed)
        clicks, users = (np.array(divmod(sums, _LEFT_OUT))[::-1] for sums in (packed, weights.sum(keepdims=True)))
        return np.where(users > 0, clicks / np.maximum(users, 1), 0.0 if fallback is None else fallback)

    def influence(self, sensitivities: Floats, segment_of: Ints | None = None) -> Floats:
        """Return each user's influence on a CTR, whose derivatives by the rates have shape (segments, items)."""
        count = len(self.origin)
        by_segment = self.hits @ (sensitivities * self._hits_at_stake).T.astype(np.float32)
        scores = by_segment[np.arange(count), 0 if segment_of is None else segment_of].astype(float)
        return (scores - scores.mean()) / np.sqrt(count * (count - 1))

    def unseen_influence(self, sensitivity: Floats) -> Floats:
        """Return the influence of clicks that the data happens to lack, which the users' scatter cannot show."""
        return unseen_clicks(sensitivity / len(self.origin))
