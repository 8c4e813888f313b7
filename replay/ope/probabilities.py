"""Defines the interface through which the estimators get a target policy's probabilities."""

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
    """The target policy's probability of each item in each row. Rows with the same probabilities share a *kind*."""

    kind: Ints  # by row
    table: sparse.csr_array  # shape (kinds, items); a kind's row is empty if none of the target's items was eligible
    is_whole: bool = True  # False if the table has only the probabilities of the logged items
    follows_context: bool = True  # the target depends on nothing about a visit beyond the log's context columns

    def by_item(self, group: Ints, weight: Floats) -> Floats:
        """Return the probabilities summed over each group's rows with these weights, with shape (groups, items)."""
        mix = sparse.csr_array((weight, (group, self.kind)), (int(group.max()) + 1, self.table.shape[0]))
        return (mix @ self.table).toarray()


class Target(ABC):
    """A fixed target policy, which does not learn while it is evaluated."""

    ids: list[str]  # the IDs of the items that the target picks, if it names them
    attributes: tuple[str, ...] = ()  # the visitor attributes that the target depends on
    bandit: Bandit | None = None

    @abstractmethod
    def probabilities(self, policy: LoggingPolicy) -> TargetProbabilities:
        """Return the target's probability of each item in each row of the logging `policy`'s log."""

    def bind(self, dataset: Dataset) -> Dataset:
        """Return the data set with the target's items added. Raise `InputError` if it cannot evaluate the target."""
        if self.ids and not dataset.items["item"][dataset.popularity > 0].isin(self.ids).any():
            known = dataset.items["item"]
            hint = "" if known.isin(self.ids[:1]).any() else f"; it has IDs like {known[0]!r}"
            raise InputError(
                f"{dataset.name} never showed an item that the target picks, such as {self.ids[0]!r}{hint}"
            )
        return dataset.with_items(self.ids)


@dataclass(frozen=True)
class Offers:
    """The distinct *offers* of a log. An offer is the set of items that were available and eligible for a row."""

    policy: LoggingPolicy
    of_row: Ints
    example_rows: Ints  # one for each offer

    @classmethod
    def of(cls, policy: LoggingPolicy) -> Self:
        data = policy.data
        timeline = policy.timeline
        keys = [np.zeros(len(data), np.int8)]
        if timeline.has_turnover and timeline.offers and timeline.clock:
            keys.append((np.searchsorted(timeline.offers.changes, timeline.clock.tick, "right") - 1).astype(np.int32))
        if data.eligibility:
            keys += [data.eligibility.candidates.list_of, data.eligibility.excluded.list_of]
        offer = group_rows(*keys)
        return cls(policy, offer, first_rows(offer))

    def items(self, offer: int) -> Flags:
        """Return whether each item is part of this offer."""
        data = self.policy.data
        timeline = self.policy.timeline
        row = self.example_rows[offer]
        is_offered = np.ones(data.item_count, bool)
        if timeline.offers and timeline.clock:
            is_offered = timeline.offers.at(timeline.clock.tick[row])
        return is_offered & data.eligibility.of_row(row) if data.eligibility else is_offered
