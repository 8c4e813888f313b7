"""Samples the logged visits on which the reward model predicts the expected reward of every item."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from tlbandit.arrays import Ints, first_rows

from ..logged.data import LoggedData

# A table of multipliers holds about this many (visit, item) pairs at most.
MOST_PAIRS = 400_000
_FEWEST_ROWS = 200
_MOST_ROWS = 10_000


@dataclass(frozen=True)
class VisitSample:
    """The visits that a forecast replays, and their rows in a (visits, items) table of context multipliers.

    Only the first `row_count` visits have their own rows in that table. Each other visit reuses one of those rows.
    """

    visits: Ints  # by visit: one of its rows in the log
    table_row: Ints  # by visit: the number of the visit whose context and candidates it has
    row_count: int

    @classmethod
    def whole(cls, visits: Ints) -> Self:
        """Return a sample of all these `visits`, in which each has its own row in the table of context multipliers."""
        return cls(visits, np.arange(len(visits)), len(visits))

    @classmethod
    def of(cls, data: LoggedData, visits: Ints, follows_users: bool) -> Self:
        """Return a sample of `visits`, which are in random order, that needs a table of bounded size.

        A user's past and future exposures are correlated with their context. If that matters, set `follows_users`: the
        sample then has all the visits of some users, and a visit reuses only a table row of the same user.
        """
        row_count = min(int(np.clip(MOST_PAIRS // data.item_count, _FEWEST_ROWS, _MOST_ROWS)), len(visits))
        if not follows_users or data.unit is None or row_count == len(visits):
            return cls(visits, np.arange(len(visits)) % row_count, row_count)
        user = pd.factorize(data.unit[visits])[0]
        is_sampled = np.random.default_rng(0).permutation(user.max() + 1)[user] < row_count // 2
        visits = visits[is_sampled]
        user = pd.factorize(user[is_sampled])[0]
        is_first = np.zeros(len(visits), bool)
        is_first[first_rows(user)] = True
        order = np.argsort(~is_first, kind="stable")  # User u's first visit is then visit u.
        row_count = min(row_count, len(visits))
        return cls(visits[order], np.append(np.arange(row_count), user[order][row_count:]), row_count)

    @property
    def rows(self) -> Ints:
        """The log's rows of the visits that have rows in the table."""
        return self.visits[: self.row_count]
