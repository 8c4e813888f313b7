"""Defines the simulated environments, which supply a learner's visitors and rewards. `simulate` lists their methods."""

from typing import Any

import numpy as np

from ..kernels.jit import entry_point
from ..kernels.memory import float32s, float64s, int32s, int64s
from ..kernels.rng import read_rng
from ..kernels.structs import Address, Float32, reader


class Item:
    """One simulated item's two click rates, and the number of times that it was picked.

    A simulation stores these records in the engine's array of totals, so that they are prefetched with the arm.
    """

    learn: Float32  # The clicks that the learner sees are drawn at this rate.
    score: Float32  # The learner is credited with this rate for each pick.
    picks: int


read_item = reader(Item)


class Unrestricted:
    """An environment in which every visitor may be shown every item on offer."""

    def fill(self, learner: Any, page: Any, slate: int, visitor: int) -> int:
        """Have the `learner` write `slate` distinct picks for the `visitor` into `page`, and return their number."""
        learner.choose_slate(page, slate, visitor)
        return slate


class Rates(Unrestricted):
    """An environment of anonymous visitors, whose click probability is the item's rate times a position's factor."""

    items: Address
    slots: int
    factors: Address  # This holds the factor by which each position multiplies a click rate.
    positions: int
    rngs: Address

    def arrive(self) -> int:
        """Return the next visitor's number, which is always 0 because visitors are anonymous."""
        return 0

    def show(self, slot: int, position: int) -> tuple[bool, float]:
        """Count a pick of the `slot`, and return (True, its expected reward in this `position`).

        True says that there was data for the impression, which is always so here.
        """
        item = read_item(self.items, slot, self.slots)
        item.picks += 1
        return True, min(item.score * self._factor(position), 1.0)

    def respond(self, slot: int, position: int) -> float:
        """Return a random click, 1 or 0, on the `slot`'s item in this `position`, for the learner to learn from."""
        rate = read_item(self.items, slot, self.slots).learn * self._factor(position)
        return 1.0 if read_rng(self.rngs, 1, 2).uniform() < rate else 0.0

    def _factor(self, position: int) -> float:
        return float64s(self.factors, self.positions)[position]


class Rows(Unrestricted):
    """An environment that replays a log once, in order, by rejection sampling.

    Each pick skips ahead to the next logged row that shows the same item and passes a random test with its probability
    in `keep`. The pick gets that row's click.
    """

    items: Address
    order: Address  # This holds the item in each slot.
    slots: int
    item: Address  # This and the next two arrays have an entry for each row of the log.
    click: Address
    keep: Address  # This holds the probability of accepting the row when its item matches the pick.
    rows: int
    rngs: Address
    next_row: int

    def arrive(self) -> int:
        """Return the next visitor's number, which is always 0 because visitors are anonymous."""
        return 0

    def show(self, slot: int, position: int) -> tuple[bool, float]:
        """Advance to the next accepted row of the log that shows the `slot`'s item, and return (True, its click).

        If the log has no such row left, return (False, 0).
        """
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
        """Return the click of the logged row that `show` has just matched."""
        return float(float32s(self.click, self.rows)[self.next_row - 1])


@entry_point(releases_gil=True)
def load_rates(items: np.ndarray, order: np.ndarray, rates: np.ndarray) -> None:
    """Copy the `rates`, shape (2, items), into the `Item` records, and reset their picks. Slot i holds item `order[i]`.

    Row 0 is the rate that generates the learner's feedback, and row 1 is the rate that scores it.
    """
    for slot in range(len(items)):
        item = items[slot]
        item.learn, item.score, item.picks = rates[0, order[slot]], rates[1, order[slot]], 0


@entry_point(releases_gil=True)
def collect_picks(items: np.ndarray, order: np.ndarray, picks: np.ndarray) -> None:
    """Write each item's number of picks into `picks`, and reset the counts to 0. Slot i holds item `order[i]`."""
    for slot in range(len(items)):
        picks[order[slot]] = items[slot].picks
        items[slot].picks = 0
