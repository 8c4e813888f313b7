"""Which items each row of a log could have shown."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import sparse

from tlbandit.arrays import Flags, Floats, Ints


@dataclass(frozen=True)
class Sequences:
    """Stores item sequences of different lengths. Sequence i is `items[starts[i]:starts[i + 1]]`."""

    starts: Ints
    items: Ints

    @classmethod
    def of(cls, owners: Ints, items: Ints, count: int) -> Self:
        """Return `count` sequences, where `items[i]` belongs to sequence `owners[i]`. Negative items are dropped."""
        owners, items = owners[items >= 0], items[items >= 0]
        return cls(
            np.append(0, np.bincount(owners, minlength=count).cumsum()), items[np.argsort(owners, kind="stable")]
        )

    @property
    def lengths(self) -> Ints:
        return np.diff(self.starts)

    @property
    def owners(self) -> Ints:
        """The number of the sequence that each of `items` is in."""
        return np.repeat(np.arange(len(self.starts) - 1), self.lengths)

    def as_lists(self) -> list[list[int]]:
        items = self.items.tolist()
        return [items[start:end] for start, end in pairwise(self.starts.tolist())]


@dataclass(frozen=True)
class Lists:
    """A list of items for each row of a log. Rows with equal lists share one, and the last list is empty.

    Within each list, `ranks` must store the items in ascending order.
    """

    list_of: Ints  # by row
    ranks: sparse.csr_array  # shape (lists, items): an item's place in the list from 1, or 0 if it is not in it
    scores: Floats | None = None  # aligned with `ranks.data`
    features: Floats | None = None  # aligned with `ranks.data`, with a column for each of `feature_keys`
    feature_keys: list[int] = field(default_factory=list)

    @classmethod
    def empty(cls, rows: int, items: int) -> Self:
        return cls(np.broadcast_to(np.int32(0), rows), sparse.csr_array((1, items), dtype=np.int32))

    @property
    def lengths(self) -> Ints:
        """The length of each row's list."""
        return np.diff(self.ranks.indptr)[self.list_of]

    @cached_property
    def _entry_keys(self) -> Ints:
        """The flat index in `ranks` of each of its stored entries, in ascending order."""
        list_count, item_count = self.ranks.shape
        keys = np.repeat(np.arange(list_count, dtype=np.int64) * item_count, np.diff(self.ranks.indptr))
        keys += self.ranks.indices
        return keys

    def items_of(self, row: int) -> Ints:
        number = self.list_of[row]
        return self.ranks.indices[self.ranks.indptr[number] : self.ranks.indptr[number + 1]]

    def entries(self, rows: Ints, items: Ints) -> Ints:
        """Return the index in `ranks.data` of each (row, item) pair, or -1 if the row's list lacks the item."""
        if not self.ranks.nnz:
            return np.full(len(items), -1)
        keys = self.list_of[rows].astype(np.int64) * self.ranks.shape[1] + items
        entries = np.minimum(np.searchsorted(self._entry_keys, keys), self.ranks.nnz - 1)
        return np.where(self._entry_keys[entries] == keys, entries, -1)

    def of_items(self, items: Ints) -> "Lists":
        """Return the lists in a catalogue of these `items` alone, which must be in ascending order."""
        is_kept = np.isin(self.ranks.indices, items)
        scores, features = (None if values is None else values[is_kept] for values in (self.scores, self.features))
        return replace(self, ranks=self.ranks[:, items], scores=scores, features=features)

    def features_of(self, rows: Ints, items: Ints) -> Floats:
        """Return the features of each (row, item) pair, which are 0 if the row's list lacks the item."""
        assert self.features is not None
        entries = self.entries(rows, items)
        return self.features[entries] * (entries >= 0)[:, None]

    def total_by_item(self, weights: Floats) -> Floats:
        """Return for each item the sum of the `weights` of the rows that list it."""
        return np.bincount(self.list_of, weights, self.ranks.shape[0]) @ (self.ranks > 0)


@dataclass(frozen=True)
class Eligibility:
    """A row could show any of its `candidates`, or any item at all if it has none, except its `excluded` items."""

    candidates: Lists
    excluded: Lists

    def allows(self, rows: Ints, items: Ints) -> Flags:
        """Return whether each row could have shown the item that is paired with it."""
        is_candidate = (self.candidates.lengths[rows] == 0) | (self.candidates.entries(rows, items) >= 0)
        return is_candidate & (self.excluded.entries(rows, items) < 0)

    def table(self, rows: Ints) -> Flags:
        """Return whether each of these rows could have shown each item, with shape (rows, items)."""
        listed = self.candidates.ranks[self.candidates.list_of[rows]].toarray() > 0
        barred = self.excluded.ranks[self.excluded.list_of[rows]].toarray() > 0
        return (listed | ~listed.any(axis=1, keepdims=True)) & ~barred

    def of_row(self, row: int) -> Flags:
        """Return whether this row could have shown each item."""
        candidates, excluded = self.candidates.items_of(row), self.excluded.items_of(row)
        is_allowed = np.full(self.candidates.ranks.shape[1], not len(candidates))
        is_allowed[candidates] = True
        is_allowed[excluded] = False
        return is_allowed

    def sizes(self, available: Floats) -> Floats:
        """Return about how many items each row could show, given how many were `available` at its time."""
        lengths = self.candidates.lengths
        return np.maximum(np.where(lengths > 0, lengths, available - self.excluded.lengths), 1)

    def total_by_item(self, weights: Floats) -> Floats:
        """Return for each item the sum of the `weights` of the rows that could have shown it."""
        unlisted = weights * (self.candidates.lengths == 0)
        return self.candidates.total_by_item(weights) + unlisted.sum() - self.excluded.total_by_item(unlisted)

    def features(self, rows: Ints, items: Ints) -> Floats:
        """Return the item's rank and score among the row's candidates, with shape (pairs, 2). Unknown ones are NaN."""
        entries = self.candidates.entries(rows, items)
        ranks = np.append(self.candidates.ranks.data, np.nan)[entries]
        scores = self.candidates.scores
        return np.column_stack([ranks, ranks if scores is None else np.append(scores, np.nan)[entries]])

    def of_items(self, items: Ints) -> "Eligibility":
        """Return the eligibility in a catalogue of these `items` alone, which must be in ascending order."""
        return Eligibility(self.candidates.of_items(items), self.excluded.of_items(items))

    def take(self, rows: Ints) -> "Eligibility":
        """Return the eligibility of these rows alone."""
        candidates = replace(self.candidates, list_of=self.candidates.list_of[rows])
        return Eligibility(candidates, replace(self.excluded, list_of=self.excluded.list_of[rows]))
