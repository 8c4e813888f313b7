"""Tracks how much of each item's shared counts an account has learnt, and works out what it still lacks."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from .. import cells
from ..request import EXCESS, Event
from ..rewards import ROUNDING
from .replica import Replica, Row


@dataclass(slots=True)
class Holding:
    """The part of one item's shared counts that this worker has learnt, including its own that are still being sent."""

    life: float | None = None  # as `Row.life`; None until the store is known to list the item
    shown: float = 0.0
    reward: float = 0.0
    by_position: dict[int, tuple[float, float]] = field(default_factory=dict)  # as far as the positions are known
    described: float = 0.0  # the store's time of the last features that the account was given

    @property
    def excess(self) -> float:
        """The part of the reward that lay above the cap on large rewards, and so is counted but not learnt from."""
        return self.by_position.get(EXCESS, (0.0, 0.0))[1]

    def add(self, position: int, shown: float, reward: float) -> None:
        """Add counts at one position."""
        shown_before, reward_before = self.by_position.get(position, (0.0, 0.0))
        self.by_position[position] = shown_before + shown, reward_before + reward
        self.shown += shown
        self.reward += reward

    def catch_up(self, item: Hashable, row: Row, replica: Replica) -> tuple[Self, list[Event]]:
        """Return a new holding with all the item's counts in the store (`row`), and events for those this one lacks."""
        shown, reward = cells.total(row.cells)
        by_position = self.by_position | {position: (cell[0], cell[1]) for position, cell in row.cells.items()}
        after = type(self)(row.life, max(shown, self.shown), max(reward, self.reward), by_position, row.described)
        missing_shown = after.shown - self.shown
        missing_reward = after.reward - self.reward
        if missing_shown < ROUNDING and missing_reward < ROUNDING:
            return after, []
        missing_excess = min(max(row.excess - self.excess, 0.0), missing_reward)
        events = [Event(item, EXCESS, 0.0, missing_excess)] if missing_excess else []

        growth = {}
        for position in row.cells.keys() - {EXCESS}:
            had_shown, had_reward = self.by_position.get(position, (0.0, 0.0))
            cell = row.cells[position]
            growth[position] = max(cell[0] - had_shown, 0.0), max(cell[1] - had_reward, 0.0)
        # Counts loaded from a saved bandit have no positions, so they are deducted from all positions in proportion.
        shown_share = missing_shown / (sum(more[0] for more in growth.values()) or 1.0)
        reward_share = (missing_reward - missing_excess) / (sum(more[1] for more in growth.values()) or 1.0)
        for position, (more_shown, more_reward) in sorted(growth.items()):
            gain = more_shown * shown_share, more_reward * reward_share
            if any(gain):
                # The gain is the newest part of the counts, so it has not decayed, up to the cell's decayed total.
                faded_shown, faded_reward = cells.read(row.cells[position], replica.clock, replica.half_life)[2:]
                fresh = (faded_shown, faded_reward) if faded_shown < gain[0] else gain
                events.append(Event(item, position, *gain, fresh=fresh))
        return after, events

    def defer(self, events: Sequence[Event], room: float) -> list[Event]:
        """Return the events with their rewards scaled down to `room` in all, and subtract the cut from this holding.

        A later `catch_up` then offers that part again. A click may reach the store before its impression does, and
        cannot be learnt until that has come.
        """
        offered = sum(event.reward for event in events if event.position != EXCESS)
        if offered <= room + ROUNDING:
            return list(events)
        kept = []
        for event in events:
            share = 1.0 if event.position == EXCESS else room / offered
            self.add(event.position, 0.0, (share - 1) * event.reward)
            kept.append(_scaled(event, 1.0, share))
        return kept


def _scaled(event: Event, shown_share: float, reward_share: float) -> Event:
    """Return an event with its impressions and its reward multiplied by these shares, in `fresh` too."""
    fresh_shown, fresh_reward = event.fresh or (event.shown, event.reward)
    fresh = fresh_shown * shown_share, fresh_reward * reward_share
    return event._replace(shown=event.shown * shown_share, reward=event.reward * reward_share, fresh=fresh)


def _without(event: Event, shown: float, reward: float, are_newest: bool) -> Event:
    """Subtract `shown` and `reward` from an aggregated event, as its newest part if `are_newest`, else its oldest."""
    left = event.shown - shown, event.reward - reward
    fresh_shown, fresh_reward = event.fresh or (event.shown, event.reward)
    if are_newest:
        fresh = max(fresh_shown - shown, 0.0), max(fresh_reward - reward, 0.0)
    else:
        fresh = min(fresh_shown, left[0]), min(fresh_reward, left[1])
    return event._replace(shown=left[0], reward=left[1], fresh=fresh)


def split_off(events: Sequence[Event], covered: Mapping[Hashable, Sequence[float]]) -> tuple[list[Event], dict]:
    """Take up to each item's `covered` (times shown, reward) out of the events, which are sums of feedback.

    Return the events that remain, and by item the counts that were taken out.
    """
    rest = []
    within: dict[Hashable, tuple[float, float]] = {}
    for event in events:
        if event.position == EXCESS or event.item not in covered:
            rest.append(event)
            continue
        shown_so_far, reward_so_far = within.get(event.item, (0.0, 0.0))
        shown = min(event.shown, covered[event.item][0] - shown_so_far)
        reward = min(event.reward, covered[event.item][1] - reward_so_far)
        within[event.item] = shown_so_far + shown, reward_so_far + reward
        rest.append(_without(event, shown, reward, are_newest=False))
    return rest, within


def itemise(sums: Sequence[Event], details: Sequence[Event]) -> list[Event]:
    """Return the aggregated events `sums`, with as much as possible replaced by the latest single events in `details`.

    The result adds up to the same counts for each item, so nothing is learnt twice. What is left of the sums comes
    first, followed by the single events in their order.
    """
    totals: dict[Hashable, list[float]] = {}
    for event in sums:
        if event.position != EXCESS:
            total = totals.setdefault(event.item, [0.0, 0.0])
            total[0] += event.shown
            total[1] += event.reward
    unexplained = {item: list(total) for item, total in totals.items()}
    singles = []
    for detail in reversed(details):
        left = unexplained.get(detail.item)
        if left and detail.shown <= left[0] + 1e-6 and detail.reward <= left[1] * (1 + ROUNDING) + ROUNDING:
            singles.append(detail)
            left[0] -= detail.shown
            left[1] -= detail.reward
    rest = []
    for event in sums:
        if event.position != EXCESS:
            shown_share, reward_share = (
                1 - max(left, 0.0) / (total or 1.0)
                for left, total in zip(unexplained[event.item], totals[event.item], strict=True)
            )
            event = _without(event, event.shown * shown_share, event.reward * reward_share, are_newest=True)
        if event.shown or event.reward:
            rest.append(event)
    return rest + singles[::-1]
