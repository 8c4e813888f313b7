"""What a worker has counted or changed since its last entry. It is only touched under the bandit's lock."""

import time
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence

from .. import cells
from ..request import Event
from ..storage.ids import key_of
from .entries import ADD, Change, Click

_MOST_DETAILS = 100_000  # After a long outage, the earlier impressions are sent as sums without their contexts.

# An item's key, the `time.monotonic` of its first impression, a position, and the four amounts of a cell.
Counted = tuple[str, float, int, list[float]]


class Outbox:
    """Sums a worker's events by item and position until they are sealed into an entry.

    Attributes:
        impressions: How many impressions it holds, which is also the clock by which they fade.
        relayed: The counts of items that this worker does not have, and so has not learnt from.
        details: The latest impressions that have a context token.
        unclaimed: By item, how many impressions came by `update(item, 0)`.
        claimed: By item, how many of the fleet's such impressions this outbox's clicks expect to use up.
        largest: By item, the largest amount that was learnt from one impression, if it is above the scale.
        changes: The changes to the catalogue, by item key.
        clicks: The clicks by token. Their times are readings of `time.monotonic`.
    """

    def __init__(self, half_life: float, reward_scale: float | None, keeps_details: bool) -> None:
        self._half_life = half_life
        self._large_reward = reward_scale or 1.0
        self._keeps_details = keeps_details
        self._counts: dict[Hashable, tuple[float, cells.Cells]] = {}
        self.impressions = 0.0
        self.relayed: list[Counted] = []
        self.details: deque[Event] = deque(maxlen=_MOST_DETAILS)
        self.unclaimed: dict[Hashable, int] = defaultdict(int)
        self.claimed: dict[Hashable, float] = defaultdict(float)
        self.largest: dict[Hashable, float] = {}
        self.changes: dict[str, Change] = {}
        self.clicks: dict[str, Click] = {}

    def __bool__(self) -> bool:
        return bool(self._counts or self.relayed or self.changes or self.clicks)

    def record(self, events: Sequence[Event], by_update: bool) -> None:
        """Add events that the worker's learner has counted. `by_update` is False for those of `decide`."""
        for item, position, shown, reward, _, _ in events:
            counted = self._counts.get(item) or self._counts.setdefault(item, (time.monotonic(), {}))
            self.impressions += shown
            cells.add(counted[1], position, (shown, reward, shown, reward), self.impressions, self._half_life)
        if by_update:
            self._note_update(events[0])
        elif self._keeps_details:
            self.details += events

    def relay(self, events: Sequence[Event]) -> None:
        """Add the events of an `update` for an item that only other workers have."""
        for item, position, shown, reward, _, _ in events:
            self.relayed.append((key_of(item), time.monotonic(), position, [shown, reward, shown, reward]))
        self._note_update(events[0])

    def _note_update(self, impression: Event) -> None:
        """Keep what the sums do not say about an impression that came by `update`."""
        if not impression.reward:
            self.unclaimed[impression.item] += 1
        elif impression.reward > self.largest.get(impression.item, self._large_reward):
            self.largest[impression.item] = impression.reward
        if self._keeps_details:
            self.details.append(impression)

    def change(self, item: Hashable, change: Change) -> None:
        """Add a change to the catalogue, merging it with any earlier change to the same item."""
        key = key_of(item)
        if change.removed:
            self.forget(item)
        elif earlier := self.changes.get(key):
            then = ADD if earlier.then == ADD else change.then
            features = earlier.features if change.features is None else change.features
            change = Change(earlier.removed, then, change.cluster, features)
        self.changes[key] = change

    def forget(self, item: Hashable) -> None:
        """Drop the feedback about an item that was removed."""
        for by_item in (self._counts, self.unclaimed, self.largest):
            by_item.pop(item, None)
        if self.claimed.pop(item, None) is not None:  # Every item with a click has an entry there.
            key = key_of(item)
            self.clicks = {token: click for token, click in self.clicks.items() if click.key != key}

    def counts(self) -> list[Counted]:
        """Return the sums of the events that the worker's learner has counted."""
        return [
            (key_of(item), first_shown, position, cells.read(cell, self.impressions, self._half_life))
            for item, (first_shown, by_position) in self._counts.items()
            for position, cell in by_position.items()
        ]
