"""Estimates items' click rates from users' ratings, plays or purchases, and bootstraps them over the users."""

import numpy as np

from bandits.kernels.jit import entry_point
from bandits.personal.model import binary_matrix
from tlbandit.arrays import Flags, Floats, Ints, renumber
from tlbandit.errors import InputError

from .bootstrap import unseen_clicks

# A left-out user has this weight. A weighted sum then holds the count inside the resample in its low 32 bits and the
# count outside it in its high bits, so one pass over the data finds both.
_LEFT_OUT_WEIGHT = 2**32
# A singleton is an item with only one user. Fewer singletons than this are no sign that the data missed other items.
_MIN_SINGLETONS = 10


@entry_point(releases_gil=True)
def _add_rows(starts: Ints, columns: Ints, weights: Ints, sums: Ints) -> None:
    """Add each row's weight to `sums` at its columns, for a 0/1 matrix in CSR form."""
    for row in range(len(weights)):
        weight = weights[row]
        for entry in range(starts[row], starts[row + 1] if weight else 0):
            sums[np.uint64(columns[np.uint64(entry)])] += weight


class Users:
    """The users and interactions of one time window. An item's click rate is the share of the users who chose it.

    An item with only one user (a singleton) is in the catalogue only because of that user, so its interaction is no
    evidence that another user would choose it (Good, 1953). Singletons therefore get a rate of 0, unless there are
    fewer than ten of them or the catalogue was listed independently of the interactions.

    Attributes:
        origin: Each user's number in the whole data set.
        items: Each item's row in the whole catalogue.
        hits: A 0/1 matrix of shape (users, items), with the interactions that count towards the rates.
        chosen: The number of distinct (user, item) pairs that are hits, including those of singletons.
        rates: Each item's click rate among all the window's users.
    """

    def __init__(self, user: Ints, item: Ints, is_hit: Flags, items_are_listed: bool = False) -> None:
        """Collect the window's interactions from arrays of shape (rows,). Only rows with `is_hit` count as choices."""
        self.origin, user = renumber(user)
        self.items, item = renumber(item)
        if len(self.origin) < 2:
            raise InputError("each window needs at least 2 users: some to learn from, and some to score on")
        some_user = np.empty(len(self.items), user.dtype)  # This holds any one of each item's users.
        some_user[item] = user
        has_several_users = np.bincount(item, user != some_user[item]) > 0
        counts_singletons = items_are_listed or np.count_nonzero(~has_several_users) < _MIN_SINGLETONS
        is_counted = has_several_users | counts_singletons

        is_kept = is_hit & is_counted[item]
        self.hits = binary_matrix(user[is_kept], item[is_kept], (len(self.origin), len(self.items)))
        dropped_hits = len(np.unique(item[is_hit & ~is_kept]))
        self.chosen = self.hits.nnz + dropped_hits
        chooser_counts = np.bincount(self.hits.indices, minlength=len(self.items))
        self.rates = chooser_counts / len(self.origin)
        # This is how many hits an item loses with one of its users. If singletons are dropped, an item with two users
        # loses both.
        self._hits_at_stake = np.ones(len(self.items), int)
        if not is_counted.all():
            self._hits_at_stake[chooser_counts == 2] = 2

    def resample(self, rng: np.random.Generator) -> Ints:
        """Return how many times each user is in a bootstrap resample that leaves at least one user out."""
        user_count = len(self.origin)
        while True:
            drawn = rng.integers(user_count, size=user_count)
            multiplicity = np.bincount(drawn, minlength=user_count)
            if not multiplicity.all():
                return multiplicity

    def rates_in(self, multiplicity: Ints, members: Flags | None = None, fallback: Floats | None = None) -> Floats:
        """Return the items' click rates, of shape (2, items), inside a resample (row 0) and outside it (row 1).

        `multiplicity` says how many times each user is in the resample. If `members` is given, only the users that it
        flags count. A row with no users takes its rates from `fallback`, which has the result's shape, or else is 0.
        """
        # Drawing a user and looking up the item is a Bernoulli trial at the resample's rate, so rates are all we need.
        weights = np.where(multiplicity > 0, multiplicity, _LEFT_OUT_WEIGHT)
        if members is not None:
            weights = weights * members
        packed_hits = np.zeros(len(self.items), np.int64)
        _add_rows(self.hits.indptr, self.hits.indices, weights, packed_hits)
        hit_counts = _unpack(packed_hits)
        user_counts = _unpack(weights.sum(keepdims=True))
        rates = hit_counts / np.maximum(user_counts, 1)
        return np.where(user_counts > 0, rates, 0.0 if fallback is None else fallback)

    def influence(self, sensitivities: Floats, segment_of: Ints | None = None) -> Floats:
        """Return each user's influence on a CTR, with shape (users,). The squares sum to the CTR's sampling variance.

            influence[u] = (s[u] - mean(s)) / sqrt(n * (n - 1)),    s[u] = sum of d CTR / d rate[a] over u's items a

        This is the delta method for n users. `sensitivities` holds the derivatives, with shape (segments, items), and
        `segment_of` gives each user's row of it, by default 0. If singletons are dropped, an item with two users counts
        twice in s.
        """
        user_count = len(self.origin)
        by_segment = self.hits @ (sensitivities * self._hits_at_stake).T.astype(np.float32)
        segment = 0 if segment_of is None else segment_of
        contributions = by_segment[np.arange(user_count), segment].astype(float)
        return (contributions - contributions.mean()) / np.sqrt(user_count * (user_count - 1))

    def unseen_influence(self, sensitivity: Floats) -> Floats:
        """Return extra influence terms, of shape (items,), for clicks that the sample may lack by chance.

        The variation between users cannot show this uncertainty. `sensitivity` holds d CTR / d rate for each item.
        """
        return unseen_clicks(sensitivity / len(self.origin))


def _unpack(packed: Ints) -> Ints:
    """Split sums of user weights into counts inside the resample (row 0) and outside it (row 1), and return those."""
    outside, inside = divmod(packed, _LEFT_OUT_WEIGHT)
    return np.array([inside, outside])
