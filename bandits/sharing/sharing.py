"""The part of a `Bandit` that keeps its accounts, its catalogue and its keys in step with other workers'."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain, compress, count
from typing import Any

from tlbandit.errors import InputError

from ..account import Account, AccountState
from ..decision_ids import KeyRing
from ..features.values import Features
from ..learners.kinds import precompile, start_learner
from ..policies.random import Random
from ..request import NO_PAGE, Request, Visitor
from ..storage.archive import FilePath
from ..storage.ids import key_of, other_spellings
from .entries import ADD, MOVE, Change
from .ledger import Ledger
from .link import Link, SyncStatus, open_store


class Sharing:
    """Holds a link to the store for each of a bandit's accounts while it is shared, and routes catalogue changes.

    Segments count under names of their own in a store. A segmented bandit therefore has one more account, which only
    keeps the catalogue and the keys under the bare name, where bandits with other segments or none will find them.
    """

    def __init__(self, lock: Any, accounts: Sequence[Account], keys: KeyRing) -> None:
        self._lock = lock
        self._accounts = accounts
        self._keys = keys
        self._catalogue_account: Account | None = None
        self.links: dict[Account, Link] = {}

    def start(
        self,
        accounts: Sequence[Account],
        has_segments: bool,
        store: FilePath,
        name: str,
        every: float | None,
        on_new_keys: Callable[[], None],
    ) -> None:
        """Link these accounts to a store. `on_new_keys` is called when it brings keys that the bandit lacked."""
        if any(account in self.links for account in accounts):
            raise InputError("this bandit is already shared; close it first")
        for account in accounts:
            account.require_late_rewards()
        names = {account: name + account.store_suffix if has_segments else name for account in accounts}
        if has_segments:
            with self._lock:
                learner = accounts[-1].learner
                listing = start_learner(Random(), learner.catalogue.on_offer(), 0, learner.reward_scale)
                self._catalogue_account = Account(listing)
            names[self._catalogue_account] = name
        with ExitStack() as undo:
            for account, account_name in names.items():
                opened = open_store(store, account_name)
                precompile(account.learner)
                with self._lock:
                    ledger = Ledger(account, self._keys if account_name == name else None, self._lock)
                    ledger.on_new_keys = on_new_keys
                    if account is self._catalogue_account:
                        ledger.merger.on_changed = self._pass_to_segments
                    self.links[account] = link = Link(opened, ledger, self._lock, every)
                    account.observer = ledger
                undo.callback(link.stop, partial(self._detach, account))
                link.start()
            undo.pop_all()

    # Items that this worker lacks. These and the changes below are called under the bandit's lock.

    def is_elsewhere(self, account: Account, item: Hashable) -> bool:
        """Return whether the account lacks an item that was removed lately, or that only other workers may have yet.

        An item that is on offer under another spelling, such as 7 for "7", is a caller's mistake and gives False.
        """
        catalogue = account.catalogue
        if item in catalogue.slots:
            return False
        if item in catalogue.removed:
            return True
        if account not in self.links:
            return False
        key_of(item)  # This raises for an ID that no worker could have.
        return not any(spelling in catalogue.slots for spelling in other_spellings(item))

    def narrowed(self, account: Account, request: Request) -> Request:
        """Return the request without any candidate or exclusion that was removed, or that only other workers have."""
        on_offer = account.catalogue.slots
        if all(map(on_offer.__contains__, chain(request.among or (), request.exclude or ()))):
            return request
        if request.among:
            is_here = (not self.is_elsewhere(account, item) for item in request.among)
            request = request.only_among(list(compress(count(), is_here)))
        exclude = request.exclude and [item for item in request.exclude if not self.is_elsewhere(account, item)]
        return request._replace(exclude=exclude)

    def relay(self, account: Account, item: Hashable, reward: float, visitor: Visitor | None) -> None:
        """Queue for the store an impression of an item that this worker lacks. Without a store, do nothing."""
        if link := self.links.get(account):
            learnt = account.learnable(item, reward, 0.0)
            link.ledger.outbox.relay(account.impression_events(item, NO_PAGE, reward, learnt, visitor))

    # Changes to the catalogue. While it is shared, another worker may have made the same change first.

    def add(self, accounts: Sequence[Account], item: Hashable, cluster: Hashable, features: Features | None) -> None:
        """Add an item to the accounts that lack it. In those that have it, replace its features if any are given.

        Without a store, raise `InputError` if all the accounts have the item, and the call either gives no features or
        names another cluster.
        """
        if all(item in account.catalogue.slots for account in accounts):
            present_cluster = accounts[-1].catalogue.cluster_of(item)
            if not self.links and (features is None or cluster not in (None, present_cluster)):
                raise InputError(f"item {item!r} is already in this bandit")
            if cluster is None:  # The item needs its cluster if another worker has just removed it.
                cluster = present_cluster
        else:
            accounts[-1].catalogue.check(item, cluster)
        self._apply(accounts, item, ADD, cluster, features)

    def move(self, accounts: Sequence[Account], item: Hashable, cluster: Hashable) -> None:
        """Put an item in another cluster."""
        accounts[-1].catalogue.check(item, cluster)
        self._require(accounts, item)
        self._apply(accounts, item, MOVE, cluster, None)

    def remove(self, accounts: Sequence[Account], item: Hashable) -> None:
        """Take an item off offer."""
        self._require(accounts, item)
        self._apply(accounts, item, "", None, None)

    def _require(self, accounts: Sequence[Account], item: Hashable) -> None:
        """Raise a `KeyError` unless one of the accounts has the item, or another worker may have it."""
        is_here = any(item in account.catalogue.slots for account in accounts)
        if not is_here and not (self.links and self.is_elsewhere(accounts[-1], item)):
            accounts[-1].catalogue.slot(item)

    def _apply(
        self, accounts: Sequence[Account], item: Hashable, action: str, cluster: Hashable, features: Features | None
    ) -> None:
        """Make a change in each account, and in its store. `action` is ADD, MOVE, or "" for a removal."""
        item = accounts[-1].catalogue.as_listed(item)
        if self.links:
            key_of(item), key_of(cluster)  # These raise for an ID that cannot be stored.
        if accounts is self._accounts and self._catalogue_account in self.links:
            accounts = [*accounts, self._catalogue_account]
        for account in accounts:
            self._apply_to(account, item, action, cluster, features)

    def _apply_to(
        self, account: Account, item: Hashable, action: str, cluster: Hashable, features: Features | None
    ) -> None:
        catalogue = account.catalogue
        if item not in catalogue.slots:
            if action == ADD:
                account.learner.put(item, cluster, features or {})
        elif action:
            cluster = cluster if action == MOVE else catalogue.cluster_of(item)
            if action == MOVE or features is not None:
                account.learner.put(item, cluster, catalogue.features_of(item) if features is None else features)
        else:
            account.remove(item)
        if link := self.links.get(account):
            cluster_key = None if cluster is None else key_of(cluster)
            link.ledger.outbox.change(item, Change(not action, action, cluster_key, features))
        elif not action:
            for part in account.in_stores:
                with suppress(TypeError):  # No store can have had an item with such an ID.
                    part.counts.pop(key_of(item), None)

    def _pass_to_segments(self, item: Hashable) -> None:
        """Copy another worker's change to an item from the common catalogue to each segment that lacks the change."""
        assert self._catalogue_account is not None
        listing = self._catalogue_account.catalogue
        for account in self._accounts:
            catalogue = account.catalogue
            if item not in listing.slots:
                if item in catalogue.slots:
                    self._apply_to(account, item, "", None, None)
                continue
            cluster = listing.cluster_of(item)
            features = listing.features_of(item)
            if item not in catalogue.slots or catalogue.features_of(item) != features:
                self._apply_to(account, item, ADD, cluster, features)
            if catalogue.cluster_of(item) != cluster:
                self._apply_to(account, item, MOVE, cluster, None)

    # For the log and for snapshots

    def store_name(self, account: Account) -> str | None:
        """Return the name of the store that is told of the account's impressions, or None if it is not shared."""
        return self.links[account].ledger.store_name if account in self.links else None

    def state_of(self, account: Account) -> AccountState:
        """Return the account's state with the counts that its present store has. Hold the `ledger_locks` too."""
        if account not in self.links:
            return account.state()
        ledger = self.links[account].ledger
        state = account.state(unclaimed=ledger.unclaimed())
        state.in_stores = [part.copy() for part in ledger.in_stores()]
        return state

    def unsettled(self) -> dict[str, float]:
        """Return by token the earlier reward of each click that the store has yet to confirm. Hold `ledger_locks`."""
        return {click.token: click.before for link in self.links.values() for click in link.ledger.unsettled()}

    # These are called without any lock.

    def ledger_locks(self) -> list[Any]:
        """Return the ledgers' locks, which must be taken before the bandit's."""
        return [link.ledger.lock for link in list(self.links.values())]

    @property
    def status(self) -> SyncStatus | None:
        """The worst of the links' statuses, or None if the bandit is not shared."""
        statuses = [link.status for link in list(self.links.values())]
        return max(statuses, key=lambda status: (status.error is not None, status.age), default=None)

    def sync(self) -> None:
        """Send each account's feedback to its store and learn the other workers'. Raise `InputError` if not shared."""
        if not self.links:
            raise InputError("this bandit is not shared")
        for link in list(self.links.values()):
            link.sync()

    def close(self) -> None:
        """Sync each account with its store a last time, and stop sharing those for which that succeeds."""
        with ExitStack() as stack:
            for account, link in list(self.links.items()):
                stack.callback(link.close, partial(self._detach, account))

    def _detach(self, account: Account) -> None:
        account.observer = None
        ledger = self.links.pop(account).ledger
        account.in_stores = ledger.in_stores()
        account.unclaimed.update(ledger.unclaimed())
