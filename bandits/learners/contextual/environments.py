"""Environments in which simulated visitors differ. `engine.simulate` says what an environment must do."""

from ...engine.environments import Unrestricted, read_item
from ...kernels.memory import call_python, float32s, float64s, int32s, int64s
from ...kernels.rng import read_rng
from ...kernels.structs import Address
from .layout import read_core
from .learning import rate_of


class LogisticVisitors(Unrestricted):
    """Simulates visitors from a fixed list, who click with probability sigmoid(context . coefficients) * item rate.

    That probability is also multiplied by the position's effect.
    """

    items: Address
    slots: int
    factors: Address  # by position
    positions: int
    rngs: Address
    contexts: Address  # a sparse row for each visitor
    row_length: int
    visitors: int
    coefficients: Address  # shape (slots, features)
    width: int
    visitor: int  # the index of the current visitor
    probability: float  # the probability that this visitor clicks on the item that was last shown

    def arrive(self) -> int:
        self.visitor = read_rng(self.rngs, 1, 2).below(self.visitors)
        return self.visitor

    def show(self, slot: int, position: int) -> tuple[bool, float]:
        item = read_item(self.items, slot, self.slots)
        coefficients = float32s(self.coefficients + 4 * slot * self.width, self.width)
        row = float32s(self.contexts + 4 * self.visitor * self.row_length, self.row_length)
        score = 0.0
        for entry in range(int(row[0])):
            score += row[2 + 2 * entry] * coefficients[int(row[1 + 2 * entry])]
        item.picks += 1
        rate = rate_of(score, False)
        self.probability = min(rate * item.score * float64s(self.factors, self.positions)[position], 1.0)
        return True, self.probability

    def respond(self, slot: int, position: int) -> float:
        return 1.0 if read_rng(self.rngs, 1, 2).uniform() < self.probability else 0.0


class Choices(Unrestricted):
    """Simulates visits by real users, who click only items that they chose in the data.

    Each round the learner learns from a user of a resample, and is scored on a user that the resample left out.
    """

    items: Address
    slots: int
    factors: Address
    positions: int
    rngs: Address
    learner: Address
    ask: int  # the `id` of a Python function that fills the page instead of the learner, or 0
    starts: Address  # by user, where that user's items start in `chosen`
    chosen: Address  # each user's items, in order
    users: int
    inside: Address  # the users of the bootstrap resample, which has `users` entries
    outside: Address  # the `left_out` users that are not in the resample
    left_out: int
    page: Address
    tallies: Address  # shape (users, 2): pages scored, and hits weighted by position in millionths
    visitor: int  # the user that the learner learns from
    held_out: int  # the user that the learner is scored on

    def arrive(self) -> int:
        rng, learner = read_rng(self.rngs, 1, 2), read_core(self.learner, 0, 1)
        self.visitor = int64s(self.inside, self.users)[rng.below(self.users)]
        self.held_out = int64s(self.outside, self.users)[rng.below(self.left_out)]
        if self.ask:
            call_python(self.ask, self.held_out, 0.0)
        else:
            learner.choose_slate(int64s(self.page, self.positions), self.positions, self.held_out)
        int64s(self.tallies, 2 * self.users)[2 * self.held_out] += 1
        return self.visitor

    def show(self, slot: int, position: int) -> tuple[bool, float]:
        slot = int64s(self.page, self.positions)[position]
        score = self._has(self.held_out, slot) * float64s(self.factors, self.positions)[position]
        read_item(self.items, slot, self.slots).picks += 1
        int64s(self.tallies, 2 * self.users)[2 * self.held_out + 1] += int(1e6 * score)
        return True, score

    def respond(self, slot: int, position: int) -> float:
        probability = self._has(self.visitor, slot) * float64s(self.factors, self.positions)[position]
        return 1.0 if read_rng(self.rngs, 1, 2).uniform() < probability else 0.0

    def _has(self, user: int, slot: int) -> bool:
        """Return whether the user chose the slot's item, by binary search."""
        starts = int64s(self.starts, self.users + 1)
        chosen, low, high = int32s(self.chosen, starts[self.users]), starts[user], starts[user + 1]
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if chosen[middle] < slot else (low, middle)
        return low < starts[user + 1] and chosen[low] == slot


class LabelledRows(Unrestricted):
    """Simulates one pass over the rows of a classification table. A pick earns 1 if its slot is the row's label."""

    items: Address
    slots: int
    rngs: Address
    order: Address  # the rows' numbers, in the order in which they come
    label: Address  # by row
    rows: int
    turn: int  # the number of rounds played so far
    visitor: int  # the index of the table row that is this round's context

    def arrive(self) -> int:
        self.visitor = int64s(self.order, self.rows)[self.turn % self.rows]
        self.turn += 1
        return self.visitor

    def show(self, slot: int, position: int) -> tuple[bool, float]:
        read_item(self.items, slot, self.slots).picks += 1
        return True, self.respond(slot, position)

    def respond(self, slot: int, position: int) -> float:
        return 1.0 if int64s(self.label, self.rows)[self.visitor] == slot else 0.0
