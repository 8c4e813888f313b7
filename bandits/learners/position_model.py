"""Corrects a count-based policy's counts for position bias.

For the policy, an impression is weighted by its position's factor, and the average position has a factor of 1. The
factors are drawn from their posterior, not set to its mean. Where the pages so far confound a position with its item,
the draws vary the items' order, which yields the data that separates the two.
"""

from array import array
from collections.abc import Hashable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from .. import cells
from ..catalogue import Catalogue
from ..engine import serve
from ..positions import LAST_POSITION, fit_positions
from .slots import SlotLayout

_FIRST_FIT = 100.0  # impressions
_REFIT_GROWTH = 1.05


class PositionModel:
    """Counts each item's impressions and rewards by position, and estimates the positions' factors from them.

    Attributes:
        factors: The factor by which the engine's counts now weight each position. Entry 0, for no page, is 1.
    """

    def __init__(self, catalogue: Catalogue, layout: SlotLayout) -> None:
        self._catalogue = catalogue
        self._layout = layout
        self._half_life = layout.engine.half_life
        self._cells: dict[Hashable, cells.Cells] = {}
        self._batch = cells.Batch(self._half_life)
        self.factors = array("d", [1.0] * (LAST_POSITION + 1))
        self._impressions = 0.0
        self._refit_at = _FIRST_FIT
        self._prior_counts: list[list[float]] = []

    @property
    def _clock(self) -> float:
        return float(self._layout.engine.core["clock"])

    def start_from(self, counts: list[list[float]]) -> None:
        """Start from what a log showed, given as the (times shown, reward) of one typical item at each position.

        Call this before any page is counted. Without it, the policy misjudges items until it has learnt the factors.
        """
        self._prior_counts = counts[:LAST_POSITION]
        rates = np.array([reward / shown for shown, reward in self._prior_counts])
        self.factors[1 : len(rates) + 1] = array("d", rates / rates.mean())

    def count_page(self, items: list, positions: Sequence[int]) -> None:
        """Record a page's impressions, which the engine has already counted by their positions' factors."""
        self._impressions += len(items)
        if self._batch.add(items, positions):
            self._drain_batch()

    def _drain_batch(self) -> None:
        clock = self._clock
        for item, position, amounts in self._batch.drain():
            cells.add(self._cells.setdefault(item, {}), position, amounts, clock, self._half_life)

    def count(self, item: Hashable, position: int, amounts: Sequence[float]) -> None:
        """Record feedback at a position, and reweight its impressions in the policy's counts by the position's effect.

        `amounts` is (times shown, reward, and both again after decay). The policy must just have counted it unweighted.
        """
        clock = self._clock if self._half_life else 0.0
        cells.add(self._cells.setdefault(item, {}), position, amounts, clock, self._half_life)
        self._impressions += amounts[0]
        shown = amounts[2] if self._half_life else amounts[0]
        if correction := shown * (self.factors[position] - 1):
            serve.shift_reward(self._layout.address, self._catalogue.slots[item], correction, 0.0)

    def forget(self, item: Hashable) -> None:
        """Drop the counts of an item that was removed."""
        self._drain_batch()
        self._cells.pop(item, None)

    def refit_if_due(self) -> None:
        """Draw new position effects from their posterior if the impressions have grown enough since the last draw.

        The impressions in the policy's counts are reweighted to match.
        """
        if self._impressions < self._refit_at:
            return
        self._drain_batch()
        table = self._table()
        table = table[table[:, 2] > 0]
        self._refit_at = max(self._impressions * _REFIT_GROWTH, self._impressions + len(table))
        slot, position = table[:, :2].T.astype(np.int64)
        shown, reward, faded_shown, _, faded_at = table[:, 2:].T
        if not reward.any() or position.min() == position.max():
            return
        slots, item = np.unique(slot, return_inverse=True)
        prior_rows = [(len(slots), at, *counts) for at, counts in enumerate(self._prior_counts, 1)]
        rows = np.vstack([np.column_stack([item, position, shown, reward]), *prior_rows])
        fitted = fit_positions(rows[:, 0].astype(int), rows[:, 1].astype(int), rows[:, 3], rows[:, 2])

        engine = self._layout.engine
        noise = np.random.default_rng(engine.rngs[0].tolist()).standard_normal(len(fitted.factors))
        drawn = fitted.factors * np.exp(fitted.error @ noise)
        used = np.unique(position)
        factors = np.ones(LAST_POSITION + 1)
        factors[used] = drawn[used] / np.average(drawn[position], weights=shown)
        if self._half_life:
            shown = faded_shown * 0.5 ** ((self._clock - faded_at) / self._half_life)
        serve.shift(engine.address, slots, np.bincount(item, shown * (factors - self.factors)[position]))
        self.factors[:] = array("d", factors)

    def _table(self) -> np.ndarray:
        """Return the counts as a table with a row for each item and position.

        The columns are slot, position, times shown, reward, those two after decay, and the clock at that decay.
        """
        by_position = self._cells.values()
        slots = np.fromiter(map(self._catalogue.slots.__getitem__, self._cells), float)
        positions = np.fromiter(chain.from_iterable(by_position), float)
        numbers = np.fromiter(chain.from_iterable(chain.from_iterable(map(dict.values, by_position))), float)
        return np.column_stack([slots.repeat(list(map(len, by_position))), positions, numbers.reshape(-1, 5)])

    def state(self) -> dict[str, Any]:
        """Return the counts and the position effects in a form that JSON can hold, with items given by their slots."""
        return {
            "cells": self._table().tolist(),
            "batch": [list(map(self._catalogue.slots.get, self._batch.items)), list(self._batch.positions)],
            "prior_counts": self._prior_counts,
            "impressions": self._impressions,
            "refit_at": self._refit_at,
            "factors": self.factors.tolist(),
        }

    def restore(self, stored: dict[str, Any]) -> None:
        """Load the counts and the position effects that `state` returned."""
        if len(stored["factors"]) != len(self.factors):
            raise ValueError("it has the wrong number of positions")
        for slot, position, *cell in stored["cells"]:
            self._cells.setdefault(self._catalogue.items[int(slot)], {})[int(position)] = cell
        batch_slots, batch_positions = stored["batch"]
        self._batch.add(self._catalogue.items_in(batch_slots), batch_positions)
        self._prior_counts = stored["prior_counts"]
        self._impressions = stored["impressions"]
        self._refit_at = stored["refit_at"]
        self.factors[:] = array("d", stored["factors"])

    def inherit(self, other: "PositionModel", is_applied: bool) -> None:
        """Take over another model's counts by item and position.

        `is_applied` says that this policy's counts are already weighted by the other's position effects, which are then
        copied too.
        """
        other._drain_batch()
        clock_change = self._clock - other._clock
        for item, by_position in other._cells.items():
            self._cells[item] = {at: [*cell[:4], cell[4] + clock_change] for at, cell in by_position.items()}
        self._prior_counts = other._prior_counts
        self._impressions = other._impressions
        if is_applied:
            self._refit_at = other._refit_at
            self.factors[:] = other.factors
