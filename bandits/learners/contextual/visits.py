"""The environment of a forecast, which replays a log's visits with their context, history and eligible items.

An impression of item a at position k, for a visit with context row x, is rewarded with probability

    rate[a] * multipliers[x, a] * factors[k] * fatigue[earlier exposures] * (continuation after a click, else 1)

Where items compete, that is further multiplied by s ** frailty, where s is the probability of no click above: a
visitor who has passed over good items is less likely to click than one who has passed over poor ones.

A share of the clicks that the learner sees may be those of bots, which earn nothing. They click each item at a rate of
its own, whatever its position.

Lists of items are stored as in a CSR matrix: list i is `items[starts[i]:starts[i + 1]]`, in ascending order.
"""

from typing import Any

from ...engine import steps
from ...engine.candidates import fill_among
from ...engine.environments import read_item
from ...kernels.jit import helper, outlined
from ...kernels.layout import EXCLUDED, NONE, OPEN
from ...kernels.memory import column, float32s, float64s, int32s, int64_column, int64s, uint8s
from ...kernels.rng import read_rng
from ...kernels.structs import Address
from . import layout


@helper
def _find(starts: Any, items: int, row: int, item: int) -> int:
    """Return the index of `item` in the list of this `row`, or NONE. `items` is the address of all the lists."""
    low, end = starts[row], starts[row + 1]
    listed, high = int32s(items, end), end
    while low < high:
        middle = (low + high) // 2
        if listed[middle] < item:
            low = middle + 1
        else:
            high = middle
    return low if low < end and listed[low] == item else NONE


class Visits:
    """Draws logged visits without replacement. After each cycle, users' histories are reset to those in the log.

    A visit sees its user's logged history minus the visit's own page. That is the leave-one-out estimate of what a
    future visitor has seen: a user with one logged visit counts as new.
    """

    items: Address  # by slot, an `Item` with the rate and the count of picks
    slots: int
    item_of: Address  # by slot
    slot_of: Address  # by item
    rngs: Address

    # The click model.
    factors: Address  # by position
    positions: int
    continuation: float
    frailty: float
    bot_share: float
    bot_rates: Address  # by item
    fatigue: Address  # by the number of earlier exposures
    fatigue_length: int  # 0 without fatigue
    multipliers: Address  # shape (rows, items), or 0 if the context plays no part
    unsupported: Address  # flags of the same shape for the (context, item) pairs that lack overlap in the log, or 0

    # Visit v has the context and the eligible items of row `row_of[v]`.
    visits: int
    rows: int
    row_of: Address
    queue: Address  # the visits that may be drawn, of which the first `drawn` have come
    queue_length: int
    cycle_length: int
    drawn: int
    candidate_starts: Address  # by row; an empty list allows every item
    candidate_items: Address
    excluded_starts: Address  # by row
    excluded_items: Address

    # What users saw in the log.
    user_of: Address  # by visit
    users: int
    seen_starts: Address  # by user
    seen_items: Address
    seen_counts: Address  # aligned with `seen_items`
    page_starts: Address  # by visit
    page_items: Address
    hides_consumed: int
    consumed_starts: Address  # by user
    consumed_items: Address
    consumed_on: Address  # aligned with `consumed_items`: the visit with that click, or NONE if it is no drawn visit

    # What users have seen in the simulation.
    latest_visit: Address  # by user, or NONE
    previous_visit: Address  # by visit: the same user's visit before it, or NONE
    shown: Address  # shape (visits, positions): the item, or NONE
    clicked: Address  # flags of the same shape

    # The current page.
    visit: int
    visitor: int  # the current visit's context row
    no_click_probability: float  # the probability that no earlier position was clicked
    has_click: int
    last_reward: float
    is_barred: Address  # flags by slot
    barred: Address  # the slots whose flags are set
    barred_count: int
    eligible: Address  # scratch space for slots
    picked: Address  # `picked` and `propensities` are scratch space by position.
    propensities: Address

    # Totals over the impressions that are flagged in `unsupported`.
    unsupported_picks: float
    unsupported_reward: float

    def arrive(self) -> int:
        """Draw the next logged visit, make it the current one, and return the index of its context."""
        queue, latest_visit = int32s(self.queue, self.queue_length), int32s(self.latest_visit, self.users)
        user_of = int32s(self.user_of, self.visits)
        if self.drawn == self.cycle_length:
            for place in range(self.queue_length):
                latest_visit[user_of[queue[place]]] = NONE
            self.drawn = 0
        place = self.drawn + read_rng(self.rngs, 1, 2).below(self.queue_length - self.drawn)
        self.visit = queue[place]
        queue[place] = queue[self.drawn]
        queue[self.drawn] = self.visit
        self.drawn += 1

        user = user_of[self.visit]
        int32s(self.previous_visit, self.visits)[self.visit] = latest_visit[user]
        latest_visit[user] = self.visit
        for position in range(self.positions):
            self._shown()[self.visit * self.positions + position] = NONE
        self.visitor = int32s(self.row_of, self.visits)[self.visit]
        self.no_click_probability = 1.0
        self.has_click = 0
        return self.visitor

    def show(self, slot: int, position: int) -> tuple[bool, float]:
        """Show the item in `slot`, draw its click, and return True with the impression's expected reward."""
        record, item = read_item(self.items, slot, self.slots), int32s(self.item_of, self.slots)[slot]
        pair = self.visitor * self.slots + item
        rate = record.score * float64s(self.factors, self.positions)[position]
        if self.multipliers:
            rate *= float32s(self.multipliers, self.rows * self.slots)[pair]
        if self.fatigue_length:
            exposures = min(self._earlier_exposures(item), self.fatigue_length - 1)
            rate *= float64s(self.fatigue, self.fatigue_length)[exposures]
        if self.frailty:
            rate *= self.no_click_probability**self.frailty
        rate = min(rate, 1.0)
        expected = rate * (self.no_click_probability + self.continuation * (1.0 - self.no_click_probability))
        click_rate = rate * self.continuation if self.has_click else rate
        # The learner's clicks follow the item's current rate, but the policy is scored at the item's average rate.
        if record.learn != record.score:
            click_rate *= record.learn / max(record.score, 1e-30)
        if self.bot_share:
            click_rate += self.bot_share * (float64s(self.bot_rates, self.slots)[item] - click_rate)
        is_click = read_rng(self.rngs, 1, 2).uniform() < click_rate

        record.picks += 1
        self.no_click_probability *= 1.0 - rate
        self.has_click |= is_click
        self.last_reward = 1.0 if is_click else 0.0
        self._shown()[self.visit * self.positions + position] = item
        self._clicked()[self.visit * self.positions + position] = is_click
        if self.unsupported and uint8s(self.unsupported, self.rows * self.slots)[pair]:
            self.unsupported_picks += 1.0
            self.unsupported_reward += expected
        return True, expected

    def respond(self, slot: int, position: int) -> float:
        return self.last_reward

    def _shown(self) -> Any:
        return int32s(self.shown, self.visits * self.positions)

    def _clicked(self) -> Any:
        return uint8s(self.clicked, self.visits * self.positions)

    @outlined
    def _earlier_exposures(self, item: int) -> int:
        """Return how often this visit's user has seen the item, in the log's other pages and in the simulation."""
        user, exposures = int32s(self.user_of, self.visits)[self.visit], 0
        seen_starts = int64s(self.seen_starts, self.users + 1)
        entry = _find(seen_starts, self.seen_items, user, item)
        if entry != NONE:
            exposures = int32s(self.seen_counts, seen_starts[self.users])[entry]
            exposures -= _find(int64s(self.page_starts, self.visits + 1), self.page_items, self.visit, item) != NONE
        previous_visit = int32s(self.previous_visit, self.visits)
        visit = previous_visit[self.visit]
        while visit != NONE and exposures < self.fatigue_length:
            for position in range(self.positions):
                exposures += self._shown()[visit * self.positions + position] == item
            visit = previous_visit[visit]
        return exposures

    def _bar(self, item: int) -> None:
        slot, is_barred = int32s(self.slot_of, self.slots)[item], uint8s(self.is_barred, self.slots)
        if not is_barred[slot]:
            is_barred[slot] = 1
            int64s(self.barred, self.slots)[self.barred_count] = slot
            self.barred_count += 1

    @outlined
    def _find_barred(self) -> None:
        """List in `barred` the slots that this visit excludes, or that its user has consumed."""
        for place in range(self.barred_count):
            uint8s(self.is_barred, self.slots)[int64s(self.barred, self.slots)[place]] = 0
        self.barred_count = 0
        starts = int64s(self.excluded_starts, self.rows + 1)
        for entry in range(starts[self.visitor], starts[self.visitor + 1]):
            self._bar(int32s(self.excluded_items, starts[self.rows])[entry])
        if not self.hides_consumed:
            return
        user, starts = int32s(self.user_of, self.visits)[self.visit], int64s(self.consumed_starts, self.users + 1)
        for entry in range(starts[user], starts[user + 1]):
            if int32s(self.consumed_on, starts[self.users])[entry] != self.visit:
                self._bar(int32s(self.consumed_items, starts[self.users])[entry])
        previous_visit = int32s(self.previous_visit, self.visits)
        visit = previous_visit[self.visit]
        while visit != NONE:
            for entry in range(visit * self.positions, (visit + 1) * self.positions):
                if self._shown()[entry] != NONE and self._clicked()[entry]:
                    self._bar(self._shown()[entry])
            visit = previous_visit[visit]

    def _has_candidates(self) -> bool:
        starts = int64s(self.candidate_starts, self.rows + 1)
        return starts[self.visitor] < starts[self.visitor + 1]

    def _list_eligible(self, learner: Any) -> int:
        """List in `eligible` the candidates' slots that are on offer and not barred, and return their number."""
        starts, count = int64s(self.candidate_starts, self.rows + 1), 0
        for entry in range(starts[self.visitor], starts[self.visitor + 1]):
            slot = int32s(self.slot_of, self.slots)[int32s(self.candidate_items, starts[self.rows])[entry]]
            if learner.offers(slot) and not uint8s(self.is_barred, self.slots)[slot]:
                int64s(self.eligible, self.slots)[count] = slot
                count += 1
        return count


class CountingVisits(Visits):
    """Simulates logged visits for a policy that only counts each item's impressions and rewards."""

    is_plain_python: int  # such a policy reads the items' statuses, so it cannot be handed a list of candidates

    def fill(self, learner: steps.Core, page: Any, slate: int, visitor: int) -> int:
        """Have the learner fill `page` from the eligible items, and return the page's length."""
        self._find_barred()
        if self._has_candidates() and not self.is_plain_python:
            count = self._list_eligible(learner)
            learner.prepare()
            candidates, slots = int64_column(self.eligible, count, 8), int64_column(self.picked, slate, 8)
            fill_among(learner, candidates, slots, column(self.propensities, slate, 8), False)
            for position in range(min(slate, count)):
                page[position] = slots[position]
            return min(slate, count)

        if self._has_candidates():
            starts = int64s(self.candidate_starts, self.rows + 1)
            for item in range(self.slots):
                if _find(starts, self.candidate_items, self.visitor, item) == NONE:
                    self._bar(item)
        barred, closed, closed_count = int64s(self.barred, self.slots), int64s(self.eligible, self.slots), 0
        if self.barred_count:
            learner.prepare()
        for place in range(self.barred_count):
            if learner.offers(barred[place]):
                learner.set_status(barred[place], EXCLUDED)
                closed[closed_count] = barred[place]
                closed_count += 1
        length = min(slate, learner.eligible_items()) if closed_count else slate
        learner.choose_slate(page, length, visitor)
        for place in range(closed_count):
            learner.set_status(closed[place], OPEN)
        return length


class ContextualVisits(Visits):
    """Simulates logged visits for the contextual policy, which ranks the items by each visit's context."""

    def fill(self, learner: layout.Core, page: Any, slate: int, visitor: int) -> int:
        """Have the learner fill `page` from the eligible items, and return the page's length."""
        self._find_barred()
        has_candidates = self._has_candidates()
        if has_candidates:
            scored = count = self._list_eligible(learner)
            learner.rank_for(visitor, self.eligible, scored)
        else:
            scored, count = learner.used, learner.on_offer
            learner.rank_for(visitor, 0, scored)
            for place in range(self.barred_count):
                slot = int64s(self.barred, self.slots)[place]
                count -= learner.offers(slot)
                float32s(learner.scores, learner.slots)[slot] = 0.0
        length = min(slate, count)
        layout.call_fill(learner.fill_kernel, (learner, scored, count, length))
        for position in range(length):
            place = int64s(learner.page, learner.slots)[position]
            page[position] = int64s(self.eligible, self.slots)[place] if has_candidates else place
        return length
