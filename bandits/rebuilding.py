"""Rebuilds a served bandit from its decision log, without a period of bad data or without some users.

A store holds only sums, so nothing can be taken out of it. Instead the rebuilt bandit learns the log's good lines, and
is told that it has all the store's counts that the log accounts for, the bad ones included. When it joins the store it
therefore learns only what came later. The catalogue, the keys of the decision IDs and the memory of clicks all stay.
"""

import copy
import secrets
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tlbandit.arrays import Floats
from tlbandit.errors import InputError

from .account import Account, StoredCounts
from .bandit import Bandit
from .decision_ids import KeyRing, Sealed
from .holdout import CONTROL_TAG, user_as_text
from .request import NO_PAGE, Event
from .rewards import ROUNDING, token_of
from .storage.archive import FilePath
from .storage.ids import key_of
from .storage.log_folder import Line, log_files, merged_lines, with_erased

Moment = str | datetime
_EVENTS_A_BATCH = 100
_NO_COUNTS = [0.0, 0.0, None, 0.0]


class Replayed(NamedTuple):
    """How much of its log a rebuilt bandit learnt from, and how much was left out."""

    impressions: int
    left_out_impressions: int
    left_out_rewards: int
    unlogged_impressions: int  # that only the store has, and that the bandit will therefore learn from it as they are


def rebuild(
    file: FilePath,
    log: FilePath,
    store: FilePath,
    name: str = "tlbandit",
    *,
    without_periods: Iterable[tuple[Moment, Moment]] = (),
    without_users: Collection[Any] = (),
) -> tuple[Bandit, Replayed]:
    """Return the bandit in `file` after it has learnt from its log, leaving out some periods or users.

    Save it, and serve it on the same store under the same name. It then also learns whatever has come since.

    Args:
        file: The file that the workers loaded. It must not have learnt yet from what is to be left out.
        log: Its decision log, or the folder with those of all its workers.
        store: The store that they share. It supplies the present catalogue, and the keys to the log's decision IDs.
        name: The bandit's name in that store.
        without_periods: Pairs of a start and an end, as datetimes or in ISO 8601, and in UTC unless they say otherwise.
            Decisions from the start until before the end are left out with their rewards, as are rewards reported then.
        without_users: The values of `visitor["user"]` whose decisions and rewards are left out.

    Returns:
        The bandit, and a named tuple of the `impressions` that it learnt, `left_out_impressions`, `left_out_rewards`,
        and the `unlogged_impressions` that only the store has. Users who were erased are always left out.

    Raises:
        InputError: If the log has nothing to leave out, or if the file has already learnt from some of it.

    Example:
        >>> from bandits import Bandit, Thompson
        >>> Bandit(Thompson(), ["a"]).save("served.bandit")
        >>> with Bandit.load("served.bandit").log_to("served.jsonl").share("served.sqlite") as bandit:
        ...     decisions = [bandit.decide(visitor={"user": user}) for user in ("ann", "robot", "robot")]
        >>> rebuilt, _ = rebuild("served.bandit", "served.jsonl", "served.sqlite", without_users=["robot"])
        >>> rebuilt.counts("a")
        (1, 0.0)
    """
    periods = [_as_period(*period) for period in without_periods]
    users = set(map(user_as_text, [without_users] if isinstance(without_users, str) else without_users))
    paths = log_files(Path(log))
    if not paths:
        raise InputError(f"{log} holds no decision log")
    if "://" not in str(store) and not Path(store).is_file():
        raise InputError(f"there is no store {store}; give the one that the workers share")
    bandit = Bandit.load(file, resume=False)
    with copy.deepcopy(bandit).share(store, name, every=None) as live:
        live.sync()
        bandit._keys.add(live._keys.used)
        mark = secrets.token_hex(8)
        replays = {
            account.tag: _Replay(account, live_account, _in_store(live, live_account))
            for account, live_account in zip(bandit._accounts, live._accounts, strict=True)
        }

        def feedback() -> Iterator[_Feedback]:
            return _feedback_in(merged_lines(with_erased(paths)), replays, bandit._keys, periods, users)

        if any(replay.has_history for replay in replays.values()):
            for logged in feedback():
                logged.replay.count(logged)
        learnt, left_out_impressions, left_out_rewards = _teach(feedback(), file)
        unlogged = sum(replay.unlogged_impressions() for replay in replays.values())
        live.sync()
        for replay in replays.values():
            replay.finish(_in_store(live, replay.live_account), mark)
    if not (learnt or left_out_impressions or left_out_rewards):
        raise InputError(f"{log} has no new decision of the bandit {name!r} here; check the name and the store")
    if (periods or users) and not (left_out_impressions or left_out_rewards):
        raise InputError(f"nothing in {log} is in that period or from those users; times are in UTC unless you say so")
    return bandit, Replayed(learnt, left_out_impressions, left_out_rewards, unlogged)


def _as_period(start: Moment, end: Moment) -> tuple[float, float]:
    """Return a period's start and end in Unix seconds.

    A log rounds its times down to the millisecond. The start is rounded in the same way, because a decision made just
    after it would otherwise appear to be from before the period.
    """
    moments = []
    for moment in (start, end):
        try:
            parsed = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
        except ValueError:
            raise InputError(f"{moment!r} is not a time in ISO 8601, such as 2026-03-02T14:30") from None
        moments.append(parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC))
    first, last = moments
    if first >= last:
        raise InputError(f"the period from {start} must end after that, and not at {end}")
    rounded_first = first.replace(microsecond=first.microsecond // 1000 * 1000)
    return rounded_first.timestamp(), last.timestamp()


class _InStore(NamedTuple):
    """The names that a store has gone by, its counts for one account, and its time."""

    names: Sequence[str]
    part: StoredCounts


def _in_store(live: Bandit, account: Account) -> _InStore:
    ledger = live._links[account].ledger
    assert ledger.follower.replica is not None
    return _InStore(ledger.follower.replica.origins, ledger.in_stores()[-1])


class _Feedback(NamedTuple):
    """One impression in the log, or one rise in its reward from `before`."""

    replay: "_Replay"
    line: Line
    item: Hashable
    sealed: Sealed
    before: float
    is_left_out: bool

    @property
    def amounts(self) -> Floats:
        """The impressions and the reward that it adds to the counts."""
        return np.array([1.0, 0.0] if self.line.is_decision else [0.0, self.line.fields["reward"] - self.before])


class _Replay:
    """Teaches one account the lines of its log that come after those that its file has learnt already.

    The file says how many of the store's impressions and rewards it has for each item. Those are the log's first, but
    the oldest logs may have been deleted. So no more are passed over than leaves as many as the store has beyond them.
    """

    def __init__(self, account: Account, live_account: Account, store: _InStore) -> None:
        """`live_account` is a copy of the `account` that has caught up with the `store`."""
        self.account = account
        self.live_account = live_account
        self.store = store
        self._batch: list[Event] = []
        self._had: dict[str, Floats] = defaultdict(lambda: np.zeros(2))  # by item key: impressions and reward
        self._logged: dict[str, Floats] = defaultdict(lambda: np.zeros(2))
        self._to_skip: dict[str, Floats] = {}
        for part in account.in_stores:
            for key, (shown, reward, life, _) in part.counts.items() if part.store in store.names else ():
                if (life or 0.0) >= self.removed_at(key):
                    self._had[key] += shown, reward
        self._follow_catalogue()
        self.items = {str(item): item for item in account.catalogue.slots}

    @property
    def has_history(self) -> bool:
        """Whether the file has any of the store's counts."""
        return any(amounts.any() for amounts in self._had.values())

    def removed_at(self, key: str) -> float:
        """Return when an item was last removed before it came back, which made the store forget its counts, or 0."""
        return float(self.store.part.counts.get(key, _NO_COUNTS)[2] or 0.0)

    def _in_store(self, key: str) -> Floats:
        return np.array(self.store.part.counts.get(key, _NO_COUNTS)[:2])

    def _follow_catalogue(self) -> None:
        """Give the account the items, clusters and features that the workers have now."""
        catalogue = self.account.catalogue
        present = self.live_account.catalogue
        for item in list(catalogue.slots):
            is_forgotten = self.removed_at(key_of(item)) and key_of(item) not in self._had
            if item not in present.slots or is_forgotten:
                self.account.remove(item)
        for item in present.slots:
            place = present.cluster_of(item), present.features_of(item)
            if item not in catalogue.slots or place != (catalogue.cluster_of(item), catalogue.features_of(item)):
                self.account.learner.put(item, *place)

    def count(self, logged: _Feedback) -> None:
        """Add a line to the log's totals. If the file `has_history`, all lines must be counted before any is booked."""
        self._logged[key_of(logged.item)] += logged.amounts

    def book(self, logged: _Feedback) -> bool:
        """Note that the account has this line, and return whether it comes after those that its file had."""
        key = key_of(logged.item)
        if key not in self._to_skip:
            beyond_the_file = self._in_store(key) - self._had[key]
            self._to_skip[key] = np.clip(self._logged[key] - beyond_the_file, 0, self._had[key])
        amounts = logged.amounts
        if self._to_skip[key][amounts.argmax()] > ROUNDING:
            self._to_skip[key] -= amounts
            return False
        self._had[key] += amounts
        return True

    def learn(self, logged: _Feedback) -> None:
        """Update the bandit with one logged impression or reward.

        Impressions are buffered, and applied together when the buffer is full or before the next reward.
        """
        item = logged.item
        sealed = logged.sealed
        if logged.line.is_decision:
            self._batch.append(Event(item, sealed.position, 1.0, 0.0, sealed.context))
            if len(self._batch) >= _EVENTS_A_BATCH:
                self._flush()
            return
        self._flush()
        reward = logged.line.fields["reward"]
        if self.account.room_for_rewards(item) + ROUNDING >= reward - logged.before:
            self.account.credit(Event(item, sealed.position, 0.0, reward, sealed.context), logged.before)

    def _flush(self) -> None:
        self.account.merge(self._batch)
        self._batch = []

    def unlogged_impressions(self) -> int:
        """Return how many of the store's impressions neither the file nor the log accounts for."""
        return round(sum(max(self._in_store(key)[0] - self._had[key][0], 0) for key in self.store.part.counts))

    def finish(self, store_now: _InStore, mark: str) -> None:
        """Record in the account that it has all that the log accounts for, and that it is from the rebuild `mark`."""
        self._flush()
        counts = {}
        for key, (_, _, life, store_excess) in store_now.part.counts.items():
            shown, reward = self._had[key].tolist()
            counts[key] = [shown, reward, life, min(store_excess, reward)]
        elsewhere = [part for part in self.account.in_stores if part.store not in store_now.names]
        here = StoredCounts(store_now.part.store, counts, self.store.part.time, rebuild=mark)
        self.account.in_stores = [*elsewhere, here]


def _feedback_in(
    lines: Iterable[Line],
    replays: dict[bytes, _Replay],
    keys: KeyRing,
    periods: Sequence[tuple[float, float]],
    users: Collection[str],
) -> Iterator[_Feedback]:
    """Yield the impressions and rewards in these lines that the store counts, and say which are to be left out."""
    of_left_out_users: set[str] = set()
    of_other_stores: set[str] = set()
    earned: dict[str, float] = {}
    tag_of_store = {name: tag for tag, replay in replays.items() for name in replay.store.names}
    erased: dict[str, Sealed] = {}  # by token, in place of what their IDs held
    last_segment = list(replays.values())[-1]
    for line in lines:
        token = token_of(line.decision_id, line.item)
        tag = tag_of_store.get(line.fields.get("tlbandit_store", ""))
        if line.is_erased and tag is not None:
            erased[token] = Sealed(tag, line.time, NO_PAGE, b"")
        try:
            sealed = erased.get(token) or keys.verify(line.decision_id, line.item)
        except InputError:  # It is from another bandit, or from a release whose IDs held no context.
            continue
        replay = replays.get(sealed.segment_tag, last_segment)
        item = replay.items.get(line.item)
        if sealed.segment_tag == CONTROL_TAG or item is None or sealed.time < replay.removed_at(key_of(item)):
            continue
        if line.is_decision and tag is None:
            of_other_stores.add(token)
        if line.is_decision and line.user in users:
            of_left_out_users.add(token)
        before = earned.get(token, 0.0)
        if token in of_other_stores or not (line.is_decision or line.fields["reward"] > before):
            continue
        if not line.is_decision:
            earned[token] = line.fields["reward"]
        is_in_a_period = any(start <= time < end for start, end in periods for time in (sealed.time, line.time))
        is_left_out = is_in_a_period or token in of_left_out_users or line.is_erased
        yield _Feedback(replay, line, item, sealed, before, is_left_out)


def _teach(feedback: Iterable[_Feedback], file: FilePath) -> tuple[int, int, int]:
    """Teach the accounts what is new and sound. Count the impressions learnt, and the lines that are left out."""
    learnt_impressions = left_out_impressions = left_out_rewards = 0
    for logged in feedback:
        is_new = logged.replay.book(logged)
        if is_new and logged.is_left_out:
            left_out_impressions += logged.line.is_decision
            left_out_rewards += not logged.line.is_decision
        elif is_new:
            logged.replay.learn(logged)
            learnt_impressions += logged.line.is_decision
        elif logged.is_left_out and not logged.line.is_erased:
            raise InputError(
                f"{file} already accounts for the log's line of {logged.line.fields['time']}, so that cannot be left "
                "out of it. Rebuild from an earlier file, such as the one that was first served"
            )
    return learnt_impressions, left_out_impressions, left_out_rewards
