"""Mediates between an account and its store: it packs feedback into log entries, and merges the store's replies.

`Ledger.lock` guards all but the outbox, and is taken before the bandit's lock. Neither is held during an exchange.
"""

import json
import math
import secrets
import threading
import time
from binascii import a2b_base64
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tlbandit.errors import InputError

from .. import cells
from ..account import Account, StoredCounts
from ..decision_ids import MOST_KEYS, KeyRing
from ..request import EXCESS, Event, Page
from ..rewards import ROUNDING, impressions_claimed
from ..storage.ids import from_key, key_of
from .clock import StoreClock
from .entries import Click, Entry, Floor, context_as_text
from .follower import Follower
from .merging import Merger
from .outbox import Counted, Outbox
from .replica import Replica, Row
from .store import Cursor, Message, Reply

_STORES_REMEMBERED = 8
# A worker syncs early once its unsent impressions are this many, and this share of all that the store has.
_FEWEST_FOR_EARLY_SYNC = 100
_SHARE_FOR_EARLY_SYNC = 0.02


class Ledger:
    """Turns one learner's feedback into messages for a shared store, and applies the replies to that learner.

    Attributes:
        on_new_keys: This is called, under the bandit's lock, when the store brings new keys for decision IDs.
        has_more_to_send: Whether `on_new_keys` may have credited clicks since the last entry was made.
        fell_behind: This event is set when so much feedback is unsent that the next sync should come early.
    """

    def __init__(self, account: Account, keys: KeyRing | None, bandit_lock: Any) -> None:
        """Start from the account's present state. Only one of a bandit's ledgers is given the `keys` to share."""
        self.lock = threading.Lock()
        self._account = account
        self._keys = keys
        self._bandit_lock = bandit_lock
        self.follower = Follower(account.learner.uses_context)
        self.merger = Merger(account)
        self.on_new_keys: Callable[[], None] = lambda: None
        self.has_more_to_send = False
        self.fell_behind = threading.Event()
        self._clock = StoreClock()
        self._in_other_stores = list(account.in_stores)
        self._provisional_name = secrets.token_hex(8)
        self._has_used_provisional_name = False
        self._has_joined = False
        self._floors: dict[str, Floor] = {}
        self._due = set(self.merger.brought)  # the items to compare with the replica
        self._become_new_worker()

    def _become_new_worker(self) -> None:
        self._worker = secrets.token_hex(8)
        self._number = 0
        self.outbox = self._new_outbox()
        self._sending: Entry | None = None
        self._was_retry = False

    def _new_outbox(self) -> Outbox:
        learner = self._account.learner
        return Outbox(learner.half_life, learner.reward_scale, learner.uses_context)

    def fork(self, is_sound: bool) -> None:
        """Become a new worker in a child process, leaving the unsent feedback for the parent to send.

        `is_sound` is False if the fork interrupted the parent's work under a lock. The replica is then read anew.
        """
        self._mark_as_learnt(self.outbox)
        self._become_new_worker()
        self.fell_behind = threading.Event()
        if not is_sound:  # The parent was in the middle of an exchange.
            self._due |= self.merger.holdings.keys()
            self.follower = Follower(self._account.learner.uses_context)

    # Under the bandit's lock

    @property
    def store_name(self) -> str:
        """The store's name, or a provisional one if the store has not been reached yet, which it will later adopt."""
        if replica := self.follower.replica:
            return replica.origins[0]
        self._has_used_provisional_name = True
        return self._provisional_name

    def record_page(self, page: Page, positions: Sequence[int]) -> None:
        self.outbox.record_page(page, positions)
        self._signal_if_behind()

    def record_update(self, events: Sequence[Event]) -> None:
        self.outbox.record_update(events)
        self._signal_if_behind()

    def _signal_if_behind(self) -> None:
        if not self.fell_behind.is_set() and self.is_behind:
            self.fell_behind.set()

    def claim(self, token: str, click: Event, before: float, is_verified: bool, decided_at: float) -> bool:
        """Queue a click for the store, and return whether an impression is known to exist for it.

        The click is queued either way, and counts only beyond what any worker has reported for its `token`. `before` is
        the reward that this worker has already reported. A contextual model may learn from a verified click at once.
        `decided_at` is the Unix time of the decision, or infinity for one of the caller's own IDs.
        """
        outbox = self.outbox
        scale = self._account.reward_scale
        needed = 0.0 if is_verified else impressions_claimed(click.reward, before, bool(scale))
        is_expected = is_verified or needed <= self._unclaimed_of(click.item) + ROUNDING
        outbox.claimed[click.item] += needed if is_expected else 0.0
        if is_verified:
            self.merger.anticipate(token, click, before, decided_at)
        if unsent := outbox.clicks.get(token):
            before = unsent.before
            click = click._replace(reward=max(click.reward, unsent.reward))
        context = context_as_text(click.context) if self._account.learner.uses_context else ""
        key = key_of(click.item)
        outbox.clicks[token] = Click(
            token, key, click.position, click.reward, before, time.monotonic(), is_verified, None, scale, context
        )
        return is_expected

    def _unclaimed_of(self, item: Hashable) -> float:
        """Return how many impressions that any worker reported by `update(item, 0)` still have no click.

        The result is -1 if no such impression was ever reported.
        """
        key = key_of(item)
        replica = self.follower.replica
        sending = self._sending
        row = (replica.rows.get(key) if replica else None) or Row()
        reported = row.reported + self.outbox.unclaimed.get(item, 0) + (sending.unclaimed.get(key, 0) if sending else 0)
        return reported - row.claimed - self.outbox.claimed.get(item, 0.0) if reported else -1.0

    @property
    def is_behind(self) -> bool:
        """Whether the unsent impressions are so many, relative to those in the store, that a sync should not wait."""
        replica = self.follower.replica
        known = min(replica.clock, replica.half_life or math.inf) if replica else math.inf
        return self.outbox.impressions >= max(_FEWEST_FOR_EARLY_SYNC, _SHARE_FOR_EARLY_SYNC * known)

    # Under both locks

    def leave(self) -> None:
        """Credit the unsent clicks on known impressions to the local learner, since sharing is about to end."""
        account = self._account
        for click in self.outbox.clicks.values():
            item = from_key(click.key)
            if not click.is_verified or item not in account.catalogue.slots:
                continue
            if click.reward - click.before <= account.room_for_rewards(item) + ROUNDING:
                account.credit(Event(item, click.position, 0.0, click.reward, a2b_base64(click.context)), click.before)

    def unclaimed(self) -> dict[Hashable, float]:
        """Return by item how many impressions from `update(item, 0)` could still get a click if sharing ended now."""
        account = self._account
        in_store = {item: count for item in account.catalogue.slots if (count := self._unclaimed_of(item)) >= 0}
        return account.unclaimed | {
            item: max(count, account.unclaimed.get(item, 0)) for item, count in in_store.items()
        }

    def unsettled(self) -> list[Click]:
        """Return the clicks that the account has yet to count, latest first."""
        return [*self.outbox.clicks.values(), *(self._sending.clicks if self._sending else ())]

    def in_stores(self) -> list[StoredCounts]:
        """Return, for each recent store, the part of the learner's counts that the store has or is about to be sent.

        The present store comes last. Saving these keeps a bandit that rejoins a store from adding its counts twice.
        """
        changes = self.outbox.changes
        counts: dict[str, list] = {
            key: [holding.shown, holding.reward, None if key in changes else holding.life, holding.excess]
            for key, holding in self.merger.holdings.items()
            if not (key in changes and changes[key].removed)
        }
        for key, _, position, (shown, reward, _, _) in self.outbox.counts():
            totals = counts.setdefault(key, [0.0, 0.0, None, 0.0])
            totals[0] += shown
            totals[1] += reward
            totals[3] += reward if position == EXCESS else 0.0
        replica = self.follower.replica
        learnt_clicks = self.merger.anticipated(click.token for click in self.unsettled())
        store_time = replica.time if replica else 0.0
        here = StoredCounts(
            self.store_name, counts, store_time, learnt_clicks=learnt_clicks, rebuild=self.merger.rebuild
        )
        return [*self._in_other_stores, here][-_STORES_REMEMBERED:]

    # One exchange at a time

    @property
    def is_resending(self) -> bool:
        """Whether a batch of feedback was prepared for the store, and the store has not confirmed it yet."""
        return self._sending is not None

    def compose(self) -> Message:
        """Return this worker's next sync request, which reads the store's new records and may also write to the store.

        The write restores data that the store lost, retries an unacknowledged write, or carries the feedback that has
        not been sent yet. Nothing is written before the store's first reply, or if nothing has changed.
        """
        with self.lock:
            follower = self.follower
            message = Message(follower.cursor, secrets.token_hex(8), follower.repair, "", [])
            if follower.replica is not None and not follower.repair:
                self._sending = self._sending or self._seal(follower.replica)
                if entry := self._sending:
                    text = json.dumps(vars(entry), separators=(",", ":"))
                    claims = [(click.token, click.reward) for click in entry.clicks]
                    message = Message(follower.cursor, message.mark, text, f"{entry.worker}.{entry.number}", claims)
                    self._was_retry = entry.is_retry
                    entry.is_retry = True
            self._clock.sending()
            return message

    def _seal(self, replica: Replica) -> Entry | None:
        """Empty the unsent feedback and changes into the next log entry, or return None if there is nothing to send."""
        with self._bandit_lock:
            outbox = self.outbox
            self.outbox = self._new_outbox()
            keys = self._keys_to_share(replica)
        self.has_more_to_send = False
        if not (outbox or keys or self._floors) and self._has_joined:
            return None
        self._number += 1
        entry = Entry(self._worker, self._number, self._clock.latest(time.monotonic()), outbox.changes)
        for key, first_shown, position, amounts in self._mark_as_learnt(outbox) + outbox.relayed:
            entry.counts.append((key, self._clock.earliest(first_shown), position, amounts))
        entry.details = outbox.details()
        self._due |= {key for key, _, _, _ in outbox.relayed}
        entry.unclaimed = {key_of(item): count for item, count in outbox.unclaimed.items()}
        entry.largest = {key_of(item): amount for item, amount in outbox.largest.items()}
        for click in outbox.clicks.values():
            holding = self.merger.holdings.get(click.key)
            life = holding.life if holding else None
            entry.clicks.append(click._replace(time=self._clock.latest(click.time), life=life))
        entry.keys = keys
        entry.floors = self._floors
        self._floors = {}
        if not self._has_joined:
            self._add_join_details(entry, replica)
        return entry

    def _keys_to_share(self, replica: Replica) -> list[str]:
        """Return the encryption keys for decision IDs that the store lacks and has room for.

        Those are the keys that this worker has used, and its current key if the store has none.
        """
        if self._keys is None:
            return []
        wanted = self._keys.used[-MOST_KEYS // 2 :] if replica.keys else [self._keys.current, *self._keys.used]
        if len(replica.keys) >= MOST_KEYS:  # Old keys would otherwise push each other out at every sync.
            wanted = [key for key in wanted if key == self._keys.current]
        return [key for key in dict.fromkeys(wanted) if key not in replica.keys]

    def _add_join_details(self, entry: Entry, replica: Replica) -> None:
        """Add to a worker's first entry what the store must know of its catalogue and its settings."""
        entry.digest = self.merger.digest
        entry.half_life = self._account.learner.half_life
        entry.in_amounts = bool(self._account.reward_scale)
        entry.origin = self._provisional_name if self._has_used_provisional_name else ""
        # If the store has seen this catalogue before, any item that it lacks was removed, and must not be listed again.
        if entry.digest not in replica.digests:
            entry.listed = self.merger.unlisted(replica)

    def _mark_as_learnt(self, outbox: Outbox) -> list[Counted]:
        """Return an outbox's counts, and note them as learnt, so that they are not learnt again from the store."""
        for key, change in outbox.changes.items():
            if change.removed:
                self.merger.holdings.pop(key, None)
        counts = outbox.counts()
        for key, _, position, amounts in counts:
            self.merger.holdings[key].add(position, amounts[0], amounts[1])
        return counts

    def receive(self, message: Message, reply: Reply) -> bool:
        """Apply the store's reply to a message, and return False if another message must follow.

        If it returns True, the learner has been updated with the other workers' feedback and catalogue changes.
        """
        with self.lock:
            self._clock.received(reply.time)
            self._due |= self.follower.receive(reply, self._worker)
            if reply.snapshot is not None:
                self.merger.note_snapshot()
            replica = self.follower.replica
            if replica is None or self.follower.repair:
                return False
            self._check_units(replica)
            self._reconcile_saved_counts(replica)
            was_repair = bool(message.entry) and not message.claimant
            if reply.snapshot is not None or was_repair:
                if self._sending and message.claimant:  # The store did not take the entry.
                    self._sending.is_retry = self._was_retry
                return False
            if self._sending:
                self._due |= self._sending.changes.keys()
            self._sending = None
            self._merge(replica)
            return True

    def _check_units(self, replica: Replica) -> None:
        if replica.in_amounts not in (None, bool(self._account.reward_scale)):
            theirs, ours = ("amounts", "clicks") if replica.in_amounts else ("clicks", "amounts")
            raise InputError(f"the store counts {theirs}, and this bandit {ours}; share it under another name=")

    def _reconcile_saved_counts(self, replica: Replica) -> None:
        """Note which of the learner's saved counts were already meant for this store, so that none is added twice.

        Saved counts that the store turns out to lack are queued for the next entry.
        """
        here = [part for part in self._in_other_stores if part.store in replica.origins]
        self._in_other_stores = [part for part in self._in_other_stores if part.store not in replica.origins]
        self._floors |= self.merger.recognise(here, replica)
        for part in here:
            self._due |= part.counts.keys()

    def _merge(self, replica: Replica) -> None:
        """Update the learner's counts and catalogue, and the encryption keys for decision IDs, from the replica.

        The differences are worked out before the bandit's lock is taken, so that serving waits only for the learning.
        """
        merger = self.merger
        merger.follows_since = min(merger.follows_since, replica.digests.get(merger.digest, math.inf))
        plan = merger.plan(replica, self._due)
        with self._bandit_lock:
            merger.carry_out(plan, self.outbox.changes, self.outbox.forget)
            if not self._has_joined and merger.on_changed:
                for key in replica.retired:
                    merger.on_changed(from_key(key))
            if self._keys and self._keys.add(replica.keys):
                self.on_new_keys()
                self.has_more_to_send = True
            if self._keys and replica.keys and not self._has_joined:
                self._keys.issue_under(replica.keys[0])
        self._due = set(merger.deferred)
        self._has_joined = True

    def compaction(self) -> tuple[Cursor, str, int] | None:
        """Return what is needed to replace the old part of the store's log by a snapshot, or None if that is not due.

        That is the log position that the snapshot reaches, its text, and the number of the first record to keep. A
        contextual learner's model is first saved in the local replica, so that the snapshot includes it.
        """
        with self.lock:
            keep_from = self.follower.compactable_from()
            replica = self.follower.replica
            if keep_from is None or replica is None:
                return None
            with self._bandit_lock:
                checkpoint = self.merger.take_checkpoint()
            if checkpoint:
                rows = {key: replica.rows[key] for key in checkpoint.keys if key in replica.rows}
                replica.checkpoint = checkpoint.dumps(), {key: _capped_totals(row) for key, row in rows.items()}
            return self.follower.cursor, replica.dumps(), keep_from


def _capped_totals(row: Row) -> list[float]:
    """Return an item's times shown and its total reward, leaving out what lay above the cap on large rewards."""
    shown, reward = cells.total(row.cells)
    return [shown, reward - row.excess]
