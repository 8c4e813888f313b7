"""Defines `Bandit` and `SegmentedBandit`, which serve a policy over the caller's items."""

import threading
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import count, repeat
from typing import Any, Self

from tlbandit.errors import InputError, counted, shortened

from . import forks
from .account import Account, AccountState, StoredCounts
from .catalogue import Catalogue
from .checks import (
    PLAIN_NUMBERS,
    as_count,
    as_counts,
    as_histories,
    as_list,
    as_request,
    as_reward,
    as_scale,
    as_visitor,
    spelling_hint,
)
from .clicks import Clicks
from .decision_ids import LONGEST_ID, KeyRing, has_our_prefix
from .features.values import as_features, features_by_item
from .health import Health
from .holdout import CONTROL, CONTROL_TAG, Holdout, control_page
from .kernels.jit import cache_error
from .learners.base import Belief, Learner
from .learners.contextual.learner import ContextualLearner
from .learners.kinds import start_learner
from .policies.two_level import AnyPolicy, label
from .positions import positions_on
from .request import NO_PAGE, Decision, Request, Visitor
from .requirements import NO_REPEATS, as_requirements, enforce
from .rewards import ClickMemory
from .segments import Segment, store_suffix
from .sharing.link import SyncStatus
from .sharing.sharing import Sharing
from .snapshot import Snapshot
from .storage import archive
from .storage.archive import FilePath
from .storage.decisions import DecisionLog, now, spelt_time

Items = Iterable[Hashable]
Candidates = Items | Mapping[Any, Any]
OMITTED: Items = frozenset()  # This default distinguishes an omitted `exclude` from `exclude=None`.
DRAWS = 1_000_000  # `probabilities` samples this many picks.
_decision_from_fields = partial(tuple.__new__, Decision)  # This is `Decision._make`, at a third of the cost.


class Bandit:
    """Picks items, and holds what its policy has learnt about them.

    It is safe to call from many threads, and a call that raises has changed nothing. Every pick and update takes a
    `visitor`: a dict of attributes, which goes into the decision log and to a contextual or segmented bandit.

    Args:
        policy: A policy such as `Thompson()`, a `TwoLevel`, or a plain-Python class.
        items: The IDs of the items.
        clusters: Each item's cluster, for a bandit of two levels.
        seed: The random seed. Without one, every copy, fork and load draws its own random numbers.
        reward_scale: For rewards that are amounts from 0 up, such as revenue: the size of a large reward, ideally
            mean(reward ** 2) / mean(reward). Without a scale, rewards are from 0 to 1.
        features: For `Contextual`, a dict for each item, such as `{"genre": "sci-fi", "year": 1979}`; or a table.
        histories: For `Contextual`, a list for each user of the items that they chose before the bandit started.

    Example:
        >>> from bandits import Thompson
        >>> bandit = Bandit(Thompson(), ["alien", "heat"], seed=1)
        >>> item = bandit.select(visitor={"device": "phone"})
        >>> bandit.update(item, 1, visitor={"device": "phone"})
        >>> bandit.counts(item)
        (1, 1.0)
    """

    def __init__(
        self,
        policy: AnyPolicy,
        items: Items,
        clusters: Mapping[Any, Hashable] | None = None,
        seed: int | None = None,
        reward_scale: float | None = None,
        features: Mapping[Any, Mapping[str, Any]] | None = None,
        histories: Iterable[Items] | None = None,
    ) -> None:
        listed = as_list(items, "items")
        seed = None if seed is None else as_count(seed, "seed")
        catalogue = Catalogue.of(listed, clusters, features_by_item(features, listed))
        learner = start_learner(policy, catalogue, seed, as_scale(reward_scale))
        if histories is not None:
            if not isinstance(learner, ContextualLearner):
                raise InputError(f"{label(policy)} cannot use histories; Contextual() can")
            if starts := [history for history in as_histories(histories) if history]:
                learner.start_from(starts)
        self._start([], [Account(learner)], seed is not None, KeyRing(), [])

    def _start(
        self, segments: list[Segment], accounts: list[Account], is_seeded: bool, keys: KeyRing, claims: Iterable[str]
    ) -> None:
        """Set the bandit up without a log or a store. It has an account for each segment, or else a single one."""
        self._segments = segments
        self._accounts = accounts
        self._account = accounts[-1]  # The last account serves every visitor who matches no earlier segment.
        self._segment_numbers = {account: number for number, account in enumerate(accounts) if segments}
        self._is_seeded = is_seeded
        self._keys = keys
        self._requires: frozenset[str] = frozenset()
        self._score_fields: list[str] = []
        self._holdout: Holdout | None = None
        self._has_warned = False
        self._lock = threading.Lock()
        self._log = DecisionLog()
        self._sharing = Sharing(self._lock, accounts, keys)
        self._links = self._sharing.links
        self._clicks = Clicks(accounts, keys, self._sharing, self._log, claims)
        forks.watch(self)

    @property
    def _guard(self) -> Any:
        """The bandit's lock. Getting it first recovers from any fork that bypassed Python's fork hooks."""
        forks.notice()
        return self._lock

    @property
    def _learner(self) -> Learner:
        """The bandit's only learner, or that of its last segment."""
        return self._account.learner

    def _account_for(self, visitor: Visitor | None) -> Account:
        """Return the account of the first segment that the visitor matches."""
        for segment, account in zip(self._segments, self._accounts[:-1], strict=False):
            if segment.holds(visitor or {}):
                return account
        return self._account

    # Picking

    def select(
        self,
        among: Candidates | None = None,
        exclude: Items | None = OMITTED,
        visitor: Visitor | None = None,
        history: Items | None = None,
    ) -> Any:
        """Return an item for the `visitor`, from `among` if given and not from `exclude`. Follow it with `update`.

        Args:
            among: The candidates. For `Contextual` it may be a dict from each to its score, or to a dict of whatever is
                known of it for this request, such as `{"alien": {"score": 0.8, "source": "trending"}}`.
            exclude: Items that must not be picked.
            visitor: The visitor's attributes.
            history: For `Contextual`, the items that this visitor chose before, oldest first.
        """
        if (
            among is not None
            or history is not None
            or self._requires
            or self._holdout
            or (exclude is not OMITTED and exclude is not None)
        ):
            return self.select_many(1, among, exclude, visitor, history)[0]
        if visitor is not None:
            visitor = as_visitor(visitor)
        if self._links:
            forks.notice()
        account = self._account_for(visitor) if self._segments else self._account
        self._lock.acquire()  # Here and in `update`, `with self._guard` would add half to the cost.
        try:
            return account.learner.select(visitor)
        finally:
            self._lock.release()

    def select_many(
        self,
        k: int,
        among: Candidates | None = None,
        exclude: Items | None = OMITTED,
        visitor: Visitor | None = None,
        history: Items | None = None,
    ) -> list[Any]:
        """Return `k` distinct items in the order in which to show them, or all that are eligible if there are fewer.

        `among`, `exclude`, `visitor` and `history` are as in `select`.
        """
        request = self._request(k, among, exclude, visitor, history)
        variant = self._holdout and self._holdout.assign(request, among)
        account = self._account_for(request.visitor) if self._segments else self._account
        with self._guard:
            if self._links:
                request = self._sharing.narrowed(account, request)
            if variant == CONTROL:
                return control_page(request, account.catalogue).items
            return account.select_page(request)

    def decide(
        self,
        among: Candidates | None = None,
        exclude: Items | None = OMITTED,
        visitor: Visitor | None = None,
        history: Items | None = None,
    ) -> Decision:
        """Pick an item as `select` does, and count and log it as shown at once.

        `among`, `exclude`, `visitor` and `history` are as in `select`. Report any reward with `click`.
        """
        return self.decide_many(1, among, exclude, visitor, history)[0]

    def decide_many(
        self,
        k: int,
        among: Candidates | None = None,
        exclude: Items | None = OMITTED,
        visitor: Visitor | None = None,
        history: Items | None = None,
    ) -> list[Decision]:
        """Return decisions for a page of `k` distinct items, in the order in which to show them.

        `among`, `exclude`, `visitor` and `history` are as in `select`.
        """
        request = self._request(k, among, exclude, visitor, history)
        holdout = self._holdout
        variant = holdout and holdout.assign(request, among)
        account = self._account_for(request.visitor) if self._segments else self._account
        with self._guard:
            if self._links:
                request = self._sharing.narrowed(account, request)
            is_control = variant == CONTROL
            if is_control:
                page = control_page(request, account.catalogue)
                positions = positions_on(len(page.items), request.k)
            else:
                page, positions = account.decide(request)
            milliseconds = now()
            ids = self._keys.issue(page, CONTROL_TAG if is_control else account.tag, positions, milliseconds)
            times = repeat(spelt_time(milliseconds))
            fields = zip(ids, times, page.items, count(1), page.propensities, repeat(page.exact), repeat(variant))
            decisions = list(map(_decision_from_fields, fields))
            if self._log.path and decisions:
                store = None if is_control else self._sharing.store_name(account)
                segment = self._segment_numbers.get(account)
                self._log.write_page(request, decisions, page.eligible, store, segment, holdout)
            return decisions

    def _request(self, k: Any, among: Any, exclude: Any, visitor: Any, history: Any) -> Request:
        """Return the checked request, after warning of any part of it that the policy cannot use."""
        request = as_request(k, among, None if exclude is OMITTED else exclude, visitor, history)
        on_offer = self._account.catalogue.slots
        if request.history and (latest := request.history[-1]) not in on_offer and str(latest) in on_offer:
            # Unknown items are ignored, so a history with IDs of the wrong type would otherwise go unnoticed.
            raise KeyError(f"the history's item {latest!r} is not in this bandit{spelling_hint(latest, on_offer)}")
        if self._requires:
            request = enforce(self._requires, self._score_fields, request, exclude is not OMITTED, on_offer)
        if request.described or request.history:
            is_history_used = not request.history or NO_REPEATS in self._requires
            if not (self._has_warned or self._learner.uses_context) and (request.described or not is_history_used):
                unused = "the candidates' scores or features" if request.described else "the visitor's history"
                message = f"{label(self.policy)} cannot use {unused}, and picks without them; Contextual() can"
                warnings.warn(message, stacklevel=3)
                self._has_warned = True
        return request

    def hold_out(self, share: float, salt: str = "") -> Self:
        """Serve the caller's own ranking to this `share` of the users from now on, as an A/B test's control group.

        Each request then needs `among`, and the user's ID as `visitor["user"]`. A user keeps their variant at every
        worker and across redeploys. Held-out decisions and their clicks are logged, but the bandit does not count them
        or learn from them. `replay.abtest` reads the log. The setting is saved, and a share of 0 ends it.

        Args:
            share: From 0 to below 1. Lowering it only moves users from the control to the bandit.
            salt: Text that is hashed with the user IDs. Change it for a new test, to hold out different users.

        Example:
            >>> from bandits import Thompson
            >>> bandit = Bandit(Thompson(), ["alien", "heat"]).hold_out(0.5)
            >>> decision = bandit.decide(among=["heat", "alien"], visitor={"user": 7})
            >>> decision.variant, decision.item
            ('control', 'heat')
        """
        self._holdout = Holdout.of(share, salt)
        return self

    # Learning

    def update(self, item: Hashable, reward: float, visitor: Visitor | None = None) -> None:
        """Count one impression of the `item` to the `visitor` with its `reward`, at any time and in any order."""
        if type(reward) not in PLAIN_NUMBERS or not 0 <= reward <= 1:
            reward = as_reward(reward, self.reward_scale)
        if visitor is not None:
            visitor = as_visitor(visitor)
        if self._links:
            forks.notice()
        account = self._account_for(visitor) if self._segments else self._account
        self._lock.acquire()
        try:
            if account.pending or account.observer or account.reward_scale:
                account.update(item, reward, visitor)
            else:  # This is all that `Account.update` would do, and calling it would add a quarter to the cost.
                account.learner.update(item, NO_PAGE, reward, visitor)
                if not reward:
                    account.unclaimed[item] += 1
        except KeyError:
            if not self._sharing.is_elsewhere(account, item):
                raise
            self._sharing.relay(account, item, reward, visitor)
        finally:
            self._lock.release()

    def update_many(self, feedback: Iterable[tuple[Hashable, float]], visitor: Visitor | None = None) -> None:
        """Call `update` for each (item, reward) of one `visitor`'s `feedback`. If one pair is bad, none counts."""
        pairs = [(item, as_reward(reward, self.reward_scale)) for item, reward in feedback]
        visitor = as_visitor(visitor)
        account = self._account_for(visitor)
        with self._guard:
            elsewhere = {item for item, _ in pairs if self._sharing.is_elsewhere(account, item)}
            account.update_many([pair for pair in pairs if pair[0] not in elsewhere], visitor)
            for item, reward in pairs if elsewhere else ():
                if item in elsewhere:
                    self._sharing.relay(account, item, reward, visitor)

    def click(
        self, decision_id: str, item: Hashable, reward: float | None = None, visitor: Visitor | None = None
    ) -> bool:
        """Credit the `reward` to an impression of the `item` that is already counted, and return whether it counts.

        A decision earns the highest reward that is reported for it, so a purchase may follow a click, and a repeat
        returns False. The default reward is 1, or 0 if rewards are amounts.

        The `decision_id` is `Decision.id`, and an altered or made-up one raises `InputError`. For an impression that
        was counted by `update(item, 0)`, pass any text of your own as the ID, and the same `visitor`. A shared bandit
        returns False for an ID whose key it does not have yet, and counts the reward if a later sync shows that the ID
        is genuine.
        """
        scale = self._account.reward_scale
        reward = float(not scale) if reward is None else as_reward(reward, scale)
        visitor = as_visitor(visitor)
        if not isinstance(decision_id, str) or not 0 < len(decision_id) <= LONGEST_ID:
            raise InputError(f"a decision's ID is text of 1 to {LONGEST_ID:,} characters, not {decision_id!r:.220}")
        account: Account | None = self._account
        if self._segments:
            account = None if visitor is None else self._account_for(visitor)
        with self._guard:
            return self._clicks.credit(decision_id, item, reward, visitor, account)

    def verify(self, decision_id: str, item: Hashable) -> None:
        """Raise `InputError` unless `decide` issued this `decision_id` for this `item`, under a key known by now."""
        if not has_our_prefix(decision_id):
            raise InputError(f"{shortened(decision_id)!r} is not the ID of one of this bandit's decisions")
        with self._guard:
            self._keys.verify(decision_id, item)

    def warm_start(
        self,
        counts: Mapping[Any, tuple[float, float]],
        corrected: Mapping[Any, tuple[float, float]] | None = None,
        visitor: Visitor | None = None,
    ) -> None:
        """Add earlier `counts` of visitors like `visitor`, given as (times shown, total reward) by item.

        If `corrected` is given, the policy learns from those counts instead.
        """
        items = list(counts)
        visitor = as_visitor(visitor)
        observed = as_counts([counts[item] for item in items], self.reward_scale)
        evidence = observed if corrected is None else as_counts([corrected[item] for item in items], self.reward_scale)
        account = self._account_for(visitor)
        with self._guard:
            account.require_late_rewards()
            account.learner.warm_start(items, observed, evidence, visitor)

    # The catalogue

    def add(self, item: Hashable, cluster: Hashable = None, features: Mapping[str, Any] | None = None) -> None:
        """Put the `item` on offer in its `cluster`, or replace the `features` of an item that is already on offer.

        Under `Contextual` a new item starts from its features. Under most other policies, every tenth pick goes to a
        new item until each has been tried. An item whose features are replaced keeps its counts and its cluster.
        """
        checked_features = None if features is None else as_features(features, item)
        with self._guard:
            self._sharing.add(self._accounts, item, cluster, checked_features)

    def remove(self, item: Hashable) -> None:
        """Take the `item` off offer, and forget its counts. Feedback that is still to come for it is no error."""
        with self._guard:
            self._sharing.remove(self._accounts, item)

    def move(self, item: Hashable, cluster: Hashable) -> None:
        """Put the `item` in another `cluster`, together with its counts."""
        with self._guard:
            self._sharing.move(self._accounts, item, cluster)

    @property
    def items(self) -> list[Any]:
        """The items on offer. To ask about one of them, write `item in bandit`."""
        with self._guard:
            return list(self._account.catalogue.slots)

    @property
    def policy(self) -> AnyPolicy:
        """The policy that the bandit was given."""
        return self._learner.policy

    @property
    def reward_scale(self) -> float | None:
        """The size of a large reward if rewards are amounts such as revenue, or None if they are from 0 to 1."""
        return self._learner.reward_scale

    @property
    def requires(self) -> frozenset[str]:
        """What each request must supply: any of "candidates", "scores" and "no repeats". The property can be set.

        An exported bandit requires whatever its evaluation relied on. With "no repeats", the items in a request's
        history are excluded.
        """
        return self._requires

    @requires.setter
    def requires(self, names: Iterable[str]) -> None:
        self._requires = as_requirements(names)

    def __contains__(self, item: Hashable) -> bool:
        return item in self._account.catalogue.slots

    def __repr__(self) -> str:
        items = counted(len(self._account.catalogue.slots), "item")
        return f"<{type(self).__name__} {label(self.policy)} over {items}>"

    # Counts and beliefs

    def counts(self, item: Hashable) -> tuple[int, float]:
        """Return the `item`'s times shown and total reward as reported, over all visitors and without any decay."""
        with self._guard:
            accounts = [account for account in self._accounts if item in account.catalogue.slots] or self._accounts
            shown, reward = zip(*(account.counts(item) for account in accounts), strict=True)
        return round(sum(shown)), sum(reward)

    def beliefs(self, visitor: Visitor | None = None) -> list[Belief]:
        """Return what the bandit expects of each cluster and item for the `visitor`, best first.

        Under `Contextual`, candidates' scores and the visitor's history are taken to be typical of the picks so far.
        `pandas.DataFrame` takes the list as it is.
        """
        visitor = as_visitor(visitor)
        return Account.from_state(self._state_for(visitor)).beliefs(visitor)

    def probabilities(self, visitor: Visitor | None = None) -> dict[Any, float]:
        """Return each item's share of the picks for the `visitor` if learning stopped now, from a million draws."""
        visitor = as_visitor(visitor)
        learner = Account.from_state(self._state_for(visitor)).learner
        shares = learner.probabilities(1, None, visitor, DRAWS)[0]
        return dict(zip(learner.catalogue.slots, shares.tolist(), strict=True))

    def _state_for(self, visitor: Visitor | None) -> AccountState:
        """Return a copy of the state of the visitor's account, on which slow work can be done without the lock."""
        with self._guard:
            return self._account_for(visitor).state()

    def with_policy(self, policy: AnyPolicy) -> "Bandit":
        """Return a new bandit that runs the `policy` and knows what this one does. It has no log and no store."""
        successor = object.__new__(type(self))
        successor.__setstate__(self.__getstate__())
        for account in successor._accounts:
            account.switch_policy(policy, self._is_seeded)
        return successor

    def for_visitor(self, visitor: Visitor | None = None) -> "Bandit":
        """Return a view of the bandit that serves this `visitor`'s segment. The view shares the log and the store."""
        account = self._account_for(as_visitor(visitor))
        view = Bandit.__new__(Bandit)
        vars(view).update(vars(self), _segments=[], _accounts=[account], _account=account, _whole=self)
        return view

    # Files and other processes

    def log_to(self, path: FilePath) -> Self:
        """Append every later decision and click to the `.jsonl` file at `path`."""
        with self._guard:
            self._log.open(path)
        return self

    def share(self, store: FilePath, name: str = "tlbandit", every: float | None = 1.0) -> Self:
        """Pool all later feedback and changes to the catalogue with the other workers that use the same store.

        Args:
            store: A SQLite file, or a `redis://` URL.
            name: Keeps several bandits apart in one store.
            every: The most seconds between syncs, in a background thread. With None, only `sync` and `close` sync.
        """
        forks.notice()
        self._sharing.start(self._accounts, bool(self._segments), store, name, every, self._clicks.retry_waiting)
        return self

    def sync(self) -> None:
        """Exchange counts with the store now. If it is down this raises `ConnectionError`, and keeps the feedback."""
        self._sharing.sync()

    @property
    def sync_status(self) -> SyncStatus | None:
        """The status of the bandit's synchronisation with its store, or None if it is not shared."""
        forks.notice()
        return self._sharing.status

    @property
    def health(self) -> Health:
        """The faults of the store, the decision log and the cache of compiled code, for a service's health check."""
        return Health(self.sync_status, self._log.error, self._log.lost_lines, cache_error())

    def close(self) -> None:
        """Sync a last time and disconnect from the store, as the end of a `with` block does.

        If the sync raises an error, the bandit stays shared.
        """
        with self._guard:
            self._log.flush()
        self._sharing.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def save(self, path: FilePath) -> None:
        """Write the bandit to `path` in one step, so that a crash leaves either the old file or the new one."""
        archive.write(path, *self.__getstate__().to_archive())

    @classmethod
    def load(cls, path: FilePath, seed: int | None = None, resume: bool | None = None) -> "Bandit":
        """Return the bandit that was saved or exported. If it has segments, it is a `SegmentedBandit`.

        Args:
            path: The file. If it holds a policy of your own, import that policy's module first.
            seed: Starts a new stream of random numbers.
            resume: Whether to continue the saved random stream. By default, only a bandit made with a seed does.
        """
        if seed is not None and resume:
            raise InputError("give a seed for a new random stream, or resume the saved one, not both")
        seed = None if seed is None else as_count(seed, "seed")

        def build(header: archive.Header, arrays: archive.Arrays) -> Bandit:
            snapshot = Snapshot.from_archive(header, arrays)
            snapshot.seeded = seed is not None or (snapshot.seeded if resume is None else resume)
            bandit = object.__new__(SegmentedBandit if snapshot.segments else cls)
            bandit.__setstate__(snapshot)
            if seed is not None:
                bandit._reseed(seed)
            return bandit

        return archive.read(path, "bandit", build)

    def _reseed(self, seed: int | None) -> None:
        for number, account in enumerate(self._accounts):
            account.learner.reseed(None if seed is None else seed + number)

    def _has_counted(self, in_stores: Sequence[StoredCounts], claims: Iterable[str]) -> None:
        """Record which of an exported bandit's warm-start counts stores also hold, and its log's latest clicks.

        This prevents counting either twice. Every account gets all of `in_stores`, since each name in it identifies the
        store of one account only.
        """
        for account in self._accounts:
            account.in_stores = [counts.copy() for counts in in_stores]
        self._clicks.memory = ClickMemory(claims)

    def _was_evaluated_on(self, score_fields: Sequence[str], left_out: Iterable[Hashable]) -> None:
        """Record the candidate fields of an exported bandit's log, and the log's items that it does not offer.

        If a request lists those items, they are ignored, as they were in the evaluation.
        """
        self._score_fields = list(score_fields)
        removed = dict.fromkeys(left_out)
        for account in self._accounts:
            account.catalogue.removed |= removed

    def __getstate__(self) -> Snapshot:
        """Return a copy of the bandit's state for saving, pickling or copying, without its log and its store."""
        forks.notice()
        with ExitStack() as stack:
            for lock in (*self._sharing.ledger_locks(), self._lock):
                stack.enter_context(lock)
            accounts = list(map(self._sharing.state_of, self._accounts))
            claims = self._clicks.memory.claims(self._sharing.unsettled())
            return Snapshot(
                segments=list(self._segments),
                accounts=accounts,
                seeded=self._is_seeded,
                clicks=claims,
                keys=self._keys.to_dict(),
                requires=sorted(self._requires),
                score_fields=self._score_fields,
                holdout=self._holdout,
            )

    def __setstate__(self, snapshot: Snapshot) -> None:
        suffixes = list(map(store_suffix, snapshot.segments)) or [""]
        accounts = [Account.from_state(*pair) for pair in zip(snapshot.accounts, suffixes, strict=True)]
        self._start(snapshot.segments, accounts, snapshot.seeded, KeyRing.from_dict(snapshot.keys), snapshot.clicks)
        self._requires = as_requirements(snapshot.requires)
        self._score_fields = snapshot.score_fields
        self._holdout = snapshot.holdout
        if not self._is_seeded:
            self._reseed(None)

    def _locks(self) -> list[Any]:
        """Return all the bandit's locks in the order in which they must be taken."""
        return [*(link.exchanging for link in list(self._links.values())), *self._sharing.ledger_locks(), self._lock]

    def _after_fork(self, is_sound: bool) -> None:
        """Make the bandit a separate worker in a child process. `is_sound` is False if a lock was held at the fork."""
        if not self._is_seeded:
            self._reseed(None)
        self._log.after_fork()
        for link in self._links.values():
            link.after_fork(is_sound)


class SegmentedBandit(Bandit):
    """A `Bandit` that learns separately for each segment of visitors. The first matching segment serves a visitor.

    Args:
        segments: The last must have no conditions, and takes everyone else.
        bandits: For each segment, a bandit over the same items. The segment starts from a copy of it.

    Example:
        >>> from bandits import EpsilonGreedy
        >>> segments = [Segment("phones", [{"column": "device", "equals": "phone"}]), Segment("others", [])]
        >>> bandit = SegmentedBandit(segments, [Bandit(EpsilonGreedy(0), ["a", "b"]) for _ in segments])
        >>> bandit.update("b", 1, visitor={"device": "phone"})
        >>> bandit.update("a", 1)
        >>> bandit.select(visitor={"device": "Phone"}), bandit.select(visitor={"device": "tv"})
        ('b', 'a')
    """

    def __init__(self, segments: Sequence[Segment], bandits: Sequence[Bandit]) -> None:
        if len(segments) != len(bandits) or not segments or segments[-1].conditions:
            raise InputError("each segment needs a bandit, and the last must have no conditions")
        if len({bandit.reward_scale for bandit in bandits}) > 1:
            raise InputError("the segments' bandits must have the same reward_scale")
        if len({bandit._holdout for bandit in bandits}) > 1:
            raise InputError("the segments' bandits must have the same holdout, or none")
        accounts = []
        for segment, bandit in zip(segments, bandits, strict=True):
            state = bandit._state_for(None)
            state.in_stores = []  # A segment counts under a name of its own in a store.
            accounts.append(Account.from_state(state, store_suffix(segment)))
        self._start(list(segments), accounts, all(bandit._is_seeded for bandit in bandits), KeyRing(), [])
        self._requires = frozenset().union(*(bandit.requires for bandit in bandits))
        self._score_fields = sorted({name for bandit in bandits for name in bandit._score_fields})
        self._holdout = bandits[0]._holdout

    @property
    def segments(self) -> list[Segment]:
        """The segments, in the order in which they are tried."""
        return list(self._segments)
