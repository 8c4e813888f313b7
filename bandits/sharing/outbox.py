"""A worker's unsent feedback and catalogue changes. They are only accessed under the bandit's lock."""

import time
from collections import defaultdict
from collections.abc import Hashable, Sequence

from .. import cells
from ..request import Event, Page
from ..storage.ids import key_of
from .entries import ADD, Change, Click, context_as_text

# After a long outage, all but the last 100,000 impressions are sent as sums without their contexts.
_MOST_DETAIL_FIELDS = 4 * 100_000

# An item's key, the `time.monotonic` of its first impression, a position, and the four amounts of a cell.
Counted = tuple[str, float, int, list[float]]


class Outbox:
    """Collects a worker's feedback, summed by item and position, and its catalogue changes until they are sent.

    Attributes:
        impressions: How many impressions the outbox holds, which is also the clock by which they decay.
        relayed: The counts of items that this worker does not have, and so has not learnt from.
        unclaimed: By item, how many impressions came by `update(item, 0)`.
        claimed: By item, how many such impressions, from any worker, this outbox's clicks expect to use up.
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
        self._details: list = []  # The list is flat, since many small objects would keep the garbage collector busy.
        self._batch = cells.Batch(half_life)
        self._batch_started = 0.0
        self.unclaimed: dict[Hashable, int] = defaultdict(int)
        self.claimed: dict[Hashable, float] = defaultdict(float)
        self.largest: dict[Hashable, float] = {}
        self.changes: dict[str, Change] = {}
        self.clicks: dict[str, Click] = {}

    def __bool__(self) -> bool:
        return bool(self.impressions or self.relayed or self.changes or self.clicks)

    def record_page(self, page: Page, positions: Sequence[int]) -> None:
        """Add the impressions of a page that `decide` has counted."""
        if not self._batch.items:
            self._batch_started = time.monotonic()
        self.impressions += len(positions)
        if self._batch.add(page.items, positions):
            self._drain_batch()
        if self._keeps_details:
            for index, item in enumerate(page.items):
                self._details += (item, positions[index], 0.0, page.contexts[index])
            self._bound_details()

    def record_update(self, events: Sequence[Event]) -> None:
        """Add the events of one `update` that the worker's learner has counted."""
        for item, position, shown, reward, _, _ in events:
            self.impressions += shown
            self._add(item, position, (shown, reward, shown, reward), time.monotonic())
        self._note_update(events[0])

    def _add(self, item: Hashable, position: int, amounts: Sequence[float], first_shown: float) -> None:
        counted = self._counts.get(item)
        if counted is None or first_shown < counted[0]:
            counted = self._counts[item] = first_shown, counted[1] if counted else {}
        cells.add(counted[1], position, amounts, self.impressions, self._half_life)

    def _drain_batch(self) -> None:
        for item, position, amounts in self._batch.drain():
            self._add(item, position, amounts, self._batch_started)

    def _bound_details(self) -> None:
        if len(self._details) > 2 * _MOST_DETAIL_FIELDS:
            del self._details[:-_MOST_DETAIL_FIELDS]

    def details(self) -> list:
        """Return the latest impressions as one flat list of item key, position, reward and Base64 context, repeated."""
        fields = self._details[-_MOST_DETAIL_FIELDS:]
        fields[0::4] = map(key_of, fields[0::4])
        fields[3::4] = map(context_as_text, fields[3::4])
        return fields

    def relay(self, events: Sequence[Event]) -> None:
        """Add the events of an `update` for an item that only other workers have."""
        for item, position, shown, reward, _, _ in events:
            self.relayed.append((key_of(item), time.monotonic(), position, [shown, reward, shown, reward]))
        self._note_update(events[0])

    def _note_update(self, impression: Event) -> None:
        """Record an `update` impression as unclaimed if it has no reward, or as the largest yet. Keep its context."""
        if not impression.reward:
            self.unclaimed[impression.item] += 1
        elif impression.reward > self.largest.get(impression.item, self._large_reward):
            self.largest[impression.item] = impression.reward
        if self._keeps_details:
            self._details += (impression.item, impression.position, impression.reward, impression.context)
            self._bound_details()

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
        self._drain_batch()
        for by_item in (self._counts, self.unclaimed, self.largest):
            by_item.pop(item, None)
        if self.claimed.pop(item, None) is not None:  # Every item with a click has an entry in `claimed`.
            key = key_of(item)
            self.clicks = {token: click for token, click in self.clicks.items() if click.key != key}

    def counts(self) -> list[Counted]:
        """Return the sums of the events that the worker's learner has counted."""
        self._drain_batch()
        return [
            (key_of(item), first_shown, position, cells.read(cell, self.impressions, self._half_life))
            for item, (first_shown, by_position) in self._counts.items()
            for position, cell in by_position.items()
        ]
