"""Brings an account up to date with a replica: its catalogue, its counts, and for a contextual learner its model."""

import hashlib
import math
from binascii import a2b_base64
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable
from typing import NamedTuple

from .. import cells
from ..account import Account, StoredCounts
from ..checkpoint import Checkpoint
from ..learners.contextual.learner import ContextualLearner
from ..request import EXCESS, Event
from ..rewards import ROUNDING, ClickMemory, read_claim
from ..storage.decisions import now
from ..storage.ids import from_key, key_of
from .entries import Floor
from .holdings import Holding, itemise, split_off
from .replica import Detail, Replica, Row

_CHECKPOINT_BYTES = 16e6
_WORTH_ADOPTING = 0.01  # A checkpoint is adopted by a worker that has missed more than this share of its impressions.
_NO_CLUSTER = "(none)"  # This is the cluster of an item that a worker without clusters added.


class Update(NamedTuple):
    """The changes that bring one item of a worker's learner up to date with the store."""

    key: str
    item: Hashable
    row: Row | None  # None if the item was removed
    is_new: bool  # whether the account lacks the item, or has it from before it was removed and added again
    holding: Holding  # as it will be afterwards
    events: list[Event]


class Plan(NamedTuple):
    """All that an account has to do to catch up with a replica, worked out without the bandit's lock."""

    updates: list[Update]
    details: list[Detail]
    checkpoint: Checkpoint | None
    covered: dict[Hashable, tuple[float, float]]  # by item, the missed counts that the checkpoint stands for


class Merger:
    """Tracks how much of a store's content one learner has, and gives the learner the rest.

    Attributes:
        holdings: By item key, the part of the store's counts that the learner has.
        digest: A hash of the items and clusters that the account started with.
        brought: The keys of those items.
        follows_since: The store's moves and features from before this time do not override the account's own.
        rebuild: The mark of the rebuild that the account comes from, or "". If set, an adopted model must have it too.
        missed_records: Whether a snapshot has taken the place of records that the account has not learnt from.
        complete_since: The Unix time from which this worker has seen every click that reached the store.
        deferred: The keys of the items whose rewards in the store still await their impressions.
        on_changed: This is called with each item that another worker added, removed, moved or gave new features.
    """

    def __init__(self, account: Account) -> None:
        self._account = account
        catalogue = account.catalogue
        self.holdings: dict[str, Holding] = defaultdict(Holding)
        self.brought = list(map(key_of, catalogue.slots))
        clusters = map(catalogue.cluster_of, catalogue.slots)
        places = sorted(f"{key} {cluster!r}" for key, cluster in zip(self.brought, clusters, strict=True))
        self.digest = hashlib.blake2b("\n".join(places).encode(errors="replace"), digest_size=8).hexdigest()
        # A bandit exported from a table may have the ID "7" where a service has 7, whose key in the store is also "7".
        self._numbers_as_text = {item for item in catalogue.slots if isinstance(item, str) and item.isdecimal()}
        self._numbers_as_text -= set(self.brought)
        self.follows_since = math.inf
        self.rebuild = ""
        self.missed_records = False
        self.complete_since = now() / 1000
        self.deferred: set[str] = set()
        self.on_changed: Callable[[Hashable], None] | None = None
        self._learnt_clicks = ClickMemory()  # the rewards that a contextual model has learnt, confirmed or not

    def unlisted(self, replica: Replica) -> list[str]:
        """Return the keys of the account's initial items that the store neither has nor has removed."""
        removed_as_numbers = {key_of(text) for text in self._numbers_as_text if text in replica.retired}
        missing = (key for key in self.brought if key not in replica.rows and key not in removed_as_numbers)
        return [key for key in missing if key not in self.holdings or self.holdings[key].life is None]

    def recognise(self, stored: Iterable[StoredCounts], replica: Replica) -> dict[str, Floor]:
        """Mark the `stored` counts, which the learner was loaded with, as learnt, so that none is learnt again.

        Return by item key the totals that the store must be raised to, for the items of which it has less.
        """
        keys = set()
        floors: dict[str, Floor] = {}
        for part in sorted(stored, key=lambda part: part.is_upper_bound):
            self.follows_since = min(self.follows_since, part.time or math.inf)
            self.rebuild = part.rebuild or self.rebuild
            for claim in part.learnt_clicks:
                self._learnt_clicks.add(*read_claim(claim))
            for key, (shown, reward, life, excess) in part.counts.items():
                holding = self.holdings[key]
                if part.is_upper_bound:
                    store_shown, store_reward = cells.total(replica.rows.get(key, Row()).cells)
                    shown = min(shown, max(store_shown - holding.shown, 0.0))
                    reward = min(reward, max(store_reward - holding.reward, 0.0))
                    life = None
                elif key not in replica.rows and key not in replica.retired and replica.retired_since <= part.time:
                    life = None  # The item was not removed: the store has lost it.
                holding.shown += shown
                holding.reward += reward - excess
                holding.add(EXCESS, 0.0, excess)
                holding.life = life if holding.life is None else holding.life
                floor = floors.get(key, Floor(0.0, 0.0, life, 0.0))
                floors[key] = Floor(floor.shown + shown, floor.reward + reward, floor.life, floor.excess + excess)
                keys.add(key)
        for key in keys:
            store_shown, store_reward = cells.total(replica.rows.get(key, Row()).cells)
            if floors[key].shown <= store_shown + ROUNDING and floors[key].reward <= store_reward + ROUNDING:
                del floors[key]
        return floors

    # Catching up

    def note_snapshot(self) -> None:
        """Take note that the store has sent a snapshot in place of records that the account has not learnt from."""
        self.missed_records = True
        self.complete_since = now() / 1000

    def plan(self, replica: Replica, keys: Iterable[str]) -> Plan:
        """Return the changes that bring the learner up to date with the replica on the items with these keys.

        This empties `replica.details`, the single impressions and clicks, which a contextual learner's plan takes over.
        """
        on_offer = self._account.catalogue.slots
        updates = []
        for key in sorted(keys):
            item = from_key(key)
            if key_of(self._account.catalogue.as_listed(item)) != key:  # Skip a key such as "7.0", since 7 has another.
                continue
            row = replica.rows.get(key)
            holding = self.holdings.get(key) or Holding()
            if row and (item in on_offer or (row.added and key not in self._numbers_as_text)):
                is_new = item not in on_offer or (holding.life is not None and holding.life < row.life)
                after, events = (Holding() if is_new else holding).catch_up(item, row, replica)
                updates.append(Update(key, item, row, is_new, after, events))
            elif item in on_offer or key in self.holdings:
                updates.append(Update(key, item, None, False, holding, []))
        details = replica.details if self._account.learner.uses_context else []
        replica.details = []
        return Plan(updates, details, *self._checkpoint_to_adopt(replica))

    def _checkpoint_to_adopt(self, replica: Replica) -> tuple[Checkpoint | None, dict[Hashable, tuple[float, float]]]:
        """Return the store's saved model if the learner has missed enough of its data, and by item the missed counts.

        Otherwise return (None, {}). Either way, `missed_records` is cleared.
        """
        missed_records, self.missed_records = self.missed_records, False
        if not (missed_records and replica.checkpoint and self._account.learner.uses_context):
            return None, {}
        text, totals = replica.checkpoint
        checkpoint = Checkpoint.loads(text)
        if self.rebuild and checkpoint.values.get("rebuild") != self.rebuild:
            return None, {}
        missed = {}
        for key in totals.keys() & replica.rows.keys() & set(checkpoint.keys):
            holding = self.holdings.get(key, Holding())
            shown, reward = totals[key]
            missed[from_key(key)] = max(shown - holding.shown, 0.0), max(reward - holding.reward + holding.excess, 0.0)
        is_worth_it = sum(shown for shown, _ in missed.values()) > _WORTH_ADOPTING * checkpoint.impressions
        return (checkpoint, missed) if is_worth_it else (None, {})

    def carry_out(self, plan: Plan, changing: Container[str], forget: Callable[[Hashable], None]) -> None:
        """Change the account as planned, under the bandit's lock.

        The items in `changing` have changes on their way to the store, and are left for later. `forget` is called with
        each item whose counts are dropped.
        """
        account = self._account
        events = []
        self.deferred = set()
        adopted: dict[Hashable, tuple[float, float]] = {}
        for update in plan.updates:
            if update.key in changing:
                continue
            self._place(update, forget)
            if update.row is None:
                self.holdings.pop(update.key, None)
                continue
            self.holdings[update.key] = update.holding
            account.raise_largest(update.item, update.row.largest)
            if not update.events:
                continue
            room = account.room_for_rewards(update.item, sum(event.shown for event in update.events))
            offered = update.holding.reward
            sums, within = split_off(update.holding.defer(update.events, room), plan.covered)
            if update.holding.reward < offered:
                self.deferred.add(update.key)
            adopted |= within
            events += sums
        if plan.checkpoint:
            assert isinstance(account.learner, ContextualLearner)
            account.learner.adopt(plan.checkpoint, adopted)
        account.merge(itemise(events, list(map(self._as_event, plan.details))) if plan.details else events)

    def _place(self, update: Update, forget: Callable[[Hashable], None]) -> None:
        """Add, remove or move one item, or replace its features, to match the store."""
        account = self._account
        catalogue = account.catalogue
        item, row = update.item, update.row
        is_here = item in catalogue.slots
        cluster = old_cluster = catalogue.cluster_of(item) if is_here else _NO_CLUSTER
        if not catalogue.has_clusters:
            cluster = None
        elif row and row.cluster is not None and (update.is_new or row.placed > self.follows_since):
            cluster = from_key(row.cluster)
        if is_here and (row is None or update.is_new):
            account.remove(item)
            forget(item)
        if row:
            known_since = max(self.follows_since, self.holdings.get(update.key, Holding()).described)
            if update.is_new or row.described > known_since:
                account.learner.put(item, cluster, row.features)
            elif cluster != old_cluster:
                account.learner.put(item, cluster, catalogue.features_of(item))
            else:
                return
        if self.on_changed:
            self.on_changed(item)

    # A contextual model learns from a click at once, since until then it counts the impression as unrewarded.

    def anticipate(self, token: str, click: Event, before: float, decided_at: float) -> None:
        """Let a contextual model learn from a verified click that the store has yet to confirm and to count.

        A click on a decision from before `complete_since` may repeat one that this worker never heard of, so it waits.
        """
        learner = self._account.learner
        if decided_at < self.complete_since:
            return
        if not isinstance(learner, ContextualLearner) or click.item not in learner.catalogue.slots:
            return
        before = max(before, self._learnt_clicks.get(token) or 0.0)
        rise = click.reward - before
        if rise > 0 and self._account.learnable(click.item, click.reward, before) == rise:
            learner.learn([click._replace(reward=0.0, fresh=(0.0, rise))])
            self._learnt_clicks.add(token, click.reward)

    def anticipated(self, tokens: Iterable[str]) -> list[str]:
        """Return "token=reward" for each of these clicks that the contextual model has already learnt from."""
        return [f"{token}={reward!r}" for token in tokens if (reward := self._learnt_clicks.get(token))]

    def _as_event(self, detail: Detail) -> Event:
        """Convert an impression or click from the shared store into an `Event` for the local model.

        A click's reward is recorded, so that the model is never trained on it twice. The event's `fresh` field holds
        only the part of the reward that the model has not been trained on yet.
        """
        fresh = None
        if detail.token:
            learnt = self._learnt_clicks.get(detail.token) or 0.0
            fresh = 0.0, min(detail.reward, max(detail.earned - learnt, 0.0))
            self._learnt_clicks.add(detail.token, max(learnt, detail.earned))
        context = a2b_base64(detail.context)
        return Event(from_key(detail.key), detail.position, detail.shown, detail.reward, context, fresh)

    def take_checkpoint(self) -> Checkpoint | None:
        """Return a contextual learner's model for workers that come later, or None for any other learner."""
        learner = self._account.learner
        if not isinstance(learner, ContextualLearner):
            return None
        checkpoint = learner.checkpoint(_CHECKPOINT_BYTES)
        checkpoint.values["rebuild"] = self.rebuild
        return checkpoint
