"""What each visitor of a log had chosen before each of their pages."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bandits.request import LONGEST_HISTORY
from tlbandit.arrays import Ints, first_rows, group_rows

from .data import LoggedData
from .eligibility import Sequences


@dataclass(frozen=True)
class Histories:
    """Stores each row's history as a prefix of a shared sequence of items, which is ordered oldest first.

    In a decision log that records histories, each distinct history is a sequence. In any other log each user has one
    sequence: their choices before the log, if a history file gives those, followed by their clicks in the log.
    """

    sequences: Sequences
    sequence_of: Ints  # by row
    length: Ints  # by row: how many of its sequence's items came before its page

    @classmethod
    def of(cls, data: LoggedData) -> Self | None:
        """Return the histories of a log's rows, or None if it has nothing to make them from."""
        if data.logged_histories:
            sequences, sequence_of = data.logged_histories
            return cls(sequences, sequence_of, sequences.lengths[sequence_of])
        if data.user is None or data.is_summed or not (data.has_returning_users or data.earlier_choices):
            return None
        user_count = int(data.user.max()) + 1
        user = np.where(data.user < 0, user_count, data.user)  # Unknown users have the last sequence, which is empty.
        rows = data.chronological
        page = np.arange(len(data)) if data.page is None else data.page
        page_time = np.zeros(page.max() + 1, np.int64)
        page_time[page[rows]] = np.arange(len(rows))
        moment = user * np.int64(len(rows) + 1) + page_time[page] + 1

        clicks = rows[(data.reward[rows] > 0) & (data.user[rows] >= 0)]
        owners, items, moments = user[clicks], data.item[clicks], moment[clicks]
        if earlier := data.earlier_choices:
            is_in_log = earlier.owners < user_count
            owners = np.append(earlier.owners[is_in_log], owners)
            items = np.append(earlier.items[is_in_log], items)
            moments = np.append(earlier.owners[is_in_log] * np.int64(len(rows) + 1), moments)
        order = np.argsort(moments, kind="stable")
        sequences = Sequences(np.append(0, np.bincount(owners, minlength=user_count + 1).cumsum()), items[order])
        return cls(sequences, user, np.searchsorted(moments[order], moment) - sequences.starts[user])

    def of_row(self, row: int) -> Ints:
        """Return the last items of one row's history, as many as a bandit uses."""
        start = self.sequences.starts[self.sequence_of[row]]
        return self.sequences.items[start + max(self.length[row] - LONGEST_HISTORY, 0) : start + self.length[row]]

    def to_learn_from(self, data: LoggedData, held_out_fold: int | None) -> list[list[int]]:
        """Return one full training history for each person, leaving out the clicks in any `held_out_fold`."""
        earlier = data.earlier_choices
        if data.logged_histories:  # A person's history is that of their last page.
            rows = data.chronological[::-1]
            rows = rows[(data.fold[rows] != held_out_fold) & (self.length[rows] > 0)]
            person = self.sequence_of if data.user is None else np.where(data.user < 0, ~self.sequence_of, data.user)
            last_rows = rows[first_rows(group_rows(person[rows] - person.min()))] if len(rows) else rows
            return [self.of_row(row).tolist() for row in last_rows] + (earlier.as_lists() if earlier else [])
        lists = self.sequences.as_lists()[:-1]
        before = earlier.as_lists() if earlier else []
        for user in np.unique(self.sequence_of[data.fold == held_out_fold]).tolist():
            lists[user : user + 1] = [before[user] if user < min(len(before), len(lists)) else []]
        return [items for items in lists + before[len(self.sequences.lengths) - 1 :] if items]
