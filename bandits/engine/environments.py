"""What a simulated learner meets. `simulate` says what an environment must do."""

from typing import Any

import numpy as np

from ..kernels.jit import entry_point
from ..kernels.memory import float32s, float64s, int32s, int64s
from ..kernels.rng import read_rng
from ..kernels.structs import Address, Float32, reader


class Item:
    """A simulation keeps these in the engine's totals, so that they are fetched ahead with the arm."""

    learn: Float32  # the rate at which the learner sees clicks
    score: Float32  # the rate that it earns
    picks: int


read_item = reader(Item)


class Unrestricted:
    """An environment in which every visitor may be shown every item on offer."""

    def fill(self, learner: Any, page: Any, slate: int, visitor: int) -> int:
        """Have the learner fill `page`, and return the page's length."""
        learner.choose_slate(page, slate, visitor)
        return slate


class Rates(Unrestricted):
    """Anonymous visitors, who click on an item at its rate times its position's factor."""

    items: Address
    slots: int
    factors: Address  # by position
    positions: int
    rngs: Address

    def arrive(self) -> int:
        return 0

    def show(self, slot: int, position: int) -> tuple[bool, float]:
        item = read_item(self.items, slot, self.slots)
        item.picks += 1
        return True, min(item.score * self._factor(position), 1.0)

    def respond(self, slot: int, position: int) -> float:
        rate = read_item(self.items, slot, self.slots).learn * self._factor(position)
        return 1.0 if read_rng(self.rngs, 1, 2).uniform() < rate else 0.0

    def _factor(self, position: int) -> float:
        return float64s(self.factors, self.positions)[position]


class Rows(Unrestricted):
    """A log that is read once. Each pick gets the click of the next row that showed its item and is kept."""

    items: Address
    order: Address  # the item in each slot
    slots: int
    item: Address  # by row, as are the next two
    click: Address
    keep: Address  # the probability
    rows: int
    rngs: Address
    next_row: int

    def arrive(self) -> int:
        return 0

    def show(self, slot: int, position: int) -> tuple[bool, float]:
        item, keep, wanted = (
            int32s(self.item, self.rows),
            float64s(self.keep, self.rows),
            int64s(self.order, self.slots)[slot],
        )
        for row in range(self.next_row, self.rows):
            if item[row] == wanted and read_rng(self.rngs, 1, 2).uniform() < keep[row]:
                self.next_row = row + 1
                read_item(self.items, slot, self.slots).picks += 1
                return True, self.respond(slot, position)
        self.next_row = self.rows
        return False, 0.0

    def respond(self, slot: int, position: int) -> float:
        return float(float32s(self.click, self.rows)[self.next_row - 1])


@entry_point(releases_gil=True)
def load_rates(items: np.ndarray, order: np.ndarray, rates: np.ndarray) -> None:
    """Give slot i the two rates of item `order[i]`."""
    for slot in range(len(items)):
        item = items[slot]
        item.learn, item.score, item.picks = rates[0, order[slot]], rates[1, order[slot]], 0


@entry_point(releases_gil=True)
def collect_picks(items: np.ndarray, order: np.ndarray, picks: np.ndarray) -> None:
    """Move the counts of picks out, by item."""
    for slot in range(len(items)):
        picks[order[slot]] = items[slot].picks
        items[slot].picks = 0
