"""What the estimators ask of a target policy."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from bandits import Bandit
from tlbandit.arrays import Flags, Floats, Ints, first_rows, group_rows
from tlbandit.errors import InputError

from ..identify.logging_policy import LoggingPolicy
from ..schema.dataset import Dataset


@dataclass(frozen=True)
class TargetProbabilities:
    """The target's probability of each item in each row. Rows for which it would do the same are of one kind."""

    kind: Ints  # by row
    table: sparse.csr_array  # shape (kinds, items); a kind's row is empty if none of the target's items was on offer
    is_whole: bool = True  # else it has only the probabilities of the items that were shown
    follows_context: bool = True  # it depends on nothing about a visit that the log's context columns lack

    def by_item(self, group: Ints, weight: Floats) -> Floats:
        """Return the probabilities summed over each group's rows with these weights, with shape (groups, items)."""
        mix = sparse.csr_array((weight, (group, self.kind)), (int(group.max()) + 1, self.table.shape[0]))
        return (mix @ self.table).toarray()


class Target(ABC):
    """A policy that does not learn."""

    ids: list[str]  # of the items that it picks, if it names them
    attributes: tuple[str, ...] = ()  # of visitors, that it depends on
    bandit: Bandit | None = None

    @abstractmethod
    def probabilities(self, policy: LoggingPolicy) -> TargetProbabilities:
        """Return what it would have shown in each row of the logging policy's log."""

    def bind(self, dataset: Dataset) -> Dataset:
        """Find what it needs in the log, or raise an `InputError`. Return the log with the target's further items."""
        if self.ids and not dataset.items["item"][dataset.popularity > 0].isin(self.ids).any():
            known = dataset.items["item"]
            hint = "" if known.isin(self.ids[:1]).any() else f"; it has IDs like {known[0]!r}"
            raise InputError(
                f"{dataset.name} never showed an item that the target picks, such as {self.ids[0]!r}{hint}"
            )
        return dataset.with_items(self.ids)


@dataclass(frozen=True)
class Offers:
    """The distinct sets of items that a log's rows could choose from, by their times and their eligibility."""

    policy: LoggingPolicy
    of_row: Ints
    example_rows: Ints  # one for each offer

    @classmethod
    def of(cls, policy: LoggingPolicy) -> Self:
        data, timeline = policy.data, policy.timeline
        keys = [np.zeros(len(data), np.int8)]
        if timeline.has_turnover and timeline.offers and timeline.clock:
            keys.append((np.searchsorted(timeline.offers.changes, timeline.clock.tick, "right") - 1).astype(np.int32))
        if data.eligibility:
            keys += [data.eligibility.candidates.list_of, data.eligibility.excluded.list_of]
        offer = group_rows(*keys)
        return cls(policy, offer, first_rows(offer))

    def items(self, offer: int) -> Flags:
        """Return whether each item is part of this offer."""
        data, timeline, row = self.policy.data, self.policy.timeline, self.example_rows[offer]
        is_offered = np.ones(data.item_count, bool)
        if timeline.offers and timeline.clock:
            is_offered = timeline.offers.at(timeline.clock.tick[row])
        return is_offered & data.eligibility.of_row(row) if data.eligibility else is_offered
