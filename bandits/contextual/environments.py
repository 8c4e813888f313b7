"""What a simulated learner meets where visitors differ. `engine.simulate` says what an environment must do."""

from ..engine.environments import Unrestricted, read_item
from ..kernels.memory import call_python, float32s, float64s, int32s, int64s
from ..kernels.rng import read_rng
from ..kernels.structs import Address
from .layout import read_core
from .learning import rate_of


class Tastes(Unrestricted):
    """Visitors from a pool, each with a known chance of clicking on each item. An item's rates multiply it."""

    items: Address
    slots: int
    factors: Address  # by position
    positions: int
    rngs: Address
    traits: Address  # by visitor, a row as `layout` has them
    row_length: int
    visitors: int
    tastes: Address  # [slot, trait]
    width: int
    visitor: int  # the one at hand, and its chance for the item that it was last shown
    chance: float

    def arrive(self) -> int:
        self.visitor = read_rng(self.rngs, 1, 2).below(self.visitors)
        return self.visitor

    def show(self, slot: int, position: int) -> tuple[bool, float]:
        item, tastes = (
            read_item(self.items, slot, self.slots),
            float32s(self.tastes + 4 * slot * self.width, self.width),
        )
        row = float32s(self.traits + 4 * self.visitor * self.row_length, self.row_length)
        score = 0.0
        for entry in range(int(row[0])):
            score += row[2 + 2 * entry] * tastes[int(row[1 + 2 * entry])]
        item.picks += 1
        rate = rate_of(score, False)
        self.chance = min(rate * item.score * float64s(self.factors, self.positions)[position], 1.0)
        return True, self.chance

    def respond(self, slot: int, position: int) -> float:
        return 1.0 if read_rng(self.rngs, 1, 2).uniform() < self.chance else 0.0


class Choices(Unrestricted):
    """Real users. Each round the learner is taught by one of a resample, and scored by its page for one left out."""

    items: Address
    slots: int
    factors: Address
    positions: int
    rngs: Address
    learner: Address
    ask: int  # the `id` of a Python function that fills the page in its place, or 0
    starts: Address  # by user, in `chosen`
    chosen: Address  # each user's items, in order
    users: int
    inside: Address  # the resample, as many as there are users
    outside: Address
    left_out: int
    page: Address
    tallies: Address  # [user, pages scored or hits, the second by position's factor in millionths]
    visitor: int  # who teaches it
    judge: int

    def arrive(self) -> int:
        rng, learner = read_rng(self.rngs, 1, 2), read_core(self.learner, 0, 1)
        self.visitor = int64s(self.inside, self.users)[rng.below(self.users)]
        self.judge = int64s(self.outside, self.users)[rng.below(self.left_out)]
        if self.ask:
            call_python(self.ask, self.judge, 0.0)
        else:
            learner.choose_slate(int64s(self.page, self.positions), self.positions, self.judge)
        int64s(self.tallies, 2 * self.users)[2 * self.judge] += 1
        return self.visitor

    def show(self, slot: int, position: int) -> tuple[bool, float]:
        slot = int64s(self.page, self.positions)[position]
        score = self._has(self.judge, slot) * float64s(self.factors, self.positions)[position]
        read_item(self.items, slot, self.slots).picks += 1
        int64s(self.tallies, 2 * self.users)[2 * self.judge + 1] += int(1e6 * score)
        return True, score

    def respond(self, slot: int, position: int) -> float:
        chance = self._has(self.visitor, slot) * float64s(self.factors, self.positions)[position]
        return 1.0 if read_rng(self.rngs, 1, 2).uniform() < chance else 0.0

    def _has(self, user: int, slot: int) -> bool:
        starts = int64s(self.starts, self.users + 1)
        chosen, low, high = int32s(self.chosen, starts[self.users]), starts[user], starts[user + 1]
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if chosen[middle] < slot else (low, middle)
        return low < starts[user + 1] and chosen[low] == slot
