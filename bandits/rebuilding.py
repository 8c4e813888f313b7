"""Rebuilds a served bandit from its decision log, without a period of bad data or without some users.

A store holds only sums, so bad data cannot be taken out of it. Instead, the rebuilt bandit learns from the log's good
lines, and marks all the logged counts as already seen, the bad ones included. When it connects to the store, it
therefore learns only the counts that came later. It keeps the catalogue, the keys of the decision IDs and the memory of
clicks.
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
_EVENTS_PER_BATCH = 100
_NO_COUNTS = [0.0, 0.0, None, 0.0]


class Replayed(NamedTuple):
    """How much of its log a rebuilt bandit learnt from, and how much was left out."""

    impressions: int
    left_out_impressions: int
    left_out_rewards: int
    unlogged_impressions: int  # those that only the store has, which the bandit will learn from it unfiltered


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

    Save the result, and serve it on the same store under the same name. It then also learns any later feedback.

    Args:
        file: The file that the workers loaded. It must not have learnt yet from what is to be left out.
        log: The bandit's decision log, or the folder with the logs of all its workers.
        store: The workers' shared store. It supplies the present catalogue, and the keys to the log's decision IDs.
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
        rebuild_id = secrets.token_hex(8)
        replays = {
            account.tag: _Replay(account, live_account, _store_state(live, live_account))
            for account, live_account in zip(bandit._accounts, live._accounts, strict=True)
        }

        def feedback() -> Iterator[_Feedback]:
            return _feedback_in(merged_lines(with_erased(paths)), replays, bandit._keys, periods, users)

        if any(replay.has_history for replay in replays.values()):
            for logged in feedback():
                logged.replay.count(logged)
        learnt, left_out_impressions, left_out_rewards = _replay_feedback(feedback(), file)
        unlogged = sum(replay.unlogged_impressions() for replay in replays.values())
        live.sync()
        for replay in replays.values():
            replay.finish(_store_state(live, replay.live_account), rebuild_id)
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


class _StoreState(NamedTuple):
    """Holds all the names that a store has had, and its counts for one account together with the store's time."""

    names: Sequence[str]
    part: StoredCounts


def _store_state(live: Bandit, account: Account) -> _StoreState:
    ledger = live._links[account].ledger
    assert ledger.follower.replica is not None
    return _StoreState(ledger.follower.replica.origins, ledger.in_stores()[-1])


class _Feedback(NamedTuple):
    """One logged impression, or one logged increase of an impression's reward from `before`."""

    replay: "_Replay"
    line: Line
    item: Hashable
    sealed: Sealed
    before: float
    is_left_out: bool

    @property
    def amounts(self) -> Floats:
        """The pair (impressions, reward) that this line adds to the item's counts."""
        return np.array([1.0, 0.0] if self.line.is_decision else [0.0, self.line.fields["reward"] - self.before])


class _Replay:
    """Trains one account on the log lines that the saved bandit file has not learnt from yet.

    The file records how many of the store's impressions and rewards it includes for each item. Those come first in the
    log, but the oldest logs may have been deleted. So for each item, the amount to skip at the start of the log is

        clip(logged - (in the store - in the file), 0, in the file)
    """

    def __init__(self, account: Account, live_account: Account, store: _StoreState) -> None:
        """Prepare to train the `account`. `live_account` is a copy of it that is in sync with the `store`."""
        self.account = account
        self.live_account = live_account
        self.store = store
        self._batch: list[Event] = []
        # These three hold (impressions, reward) by item key. `_seen` is what the file includes, plus the new lines.
        self._seen: dict[str, Floats] = defaultdict(lambda: np.zeros(2))
        self._logged: dict[str, Floats] = defaultdict(lambda: np.zeros(2))
        self._to_skip: dict[str, Floats] = {}
        for part in account.in_stores:
            for key, (shown, reward, life, _) in part.counts.items() if part.store in store.names else ():
                if (life or 0.0) >= self.removed_at(key):
                    self._seen[key] += shown, reward
        self._update_catalogue()
        self.items = {str(item): item for item in account.catalogue.slots}

    @property
    def has_history(self) -> bool:
        """Whether the saved file already includes any of the store's counts. This is valid only before `mark_seen`."""
        return any(amounts.any() for amounts in self._seen.values())

    def removed_at(self, key: str) -> float:
        """Return when the item was last removed before being added again, or 0. A removal clears its stored counts."""
        return float(self.store.part.counts.get(key, _NO_COUNTS)[2] or 0.0)

    def _store_totals(self, key: str) -> Floats:
        return np.array(self.store.part.counts.get(key, _NO_COUNTS)[:2])

    def _update_catalogue(self) -> None:
        """Give the account the items, clusters and features that the workers have now."""
        catalogue = self.account.catalogue
        present = self.live_account.catalogue
        for item in list(catalogue.slots):
            were_counts_cleared = self.removed_at(key_of(item)) and key_of(item) not in self._seen
            if item not in present.slots or were_counts_cleared:
                self.account.remove(item)
        for item in present.slots:
            metadata = present.cluster_of(item), present.features_of(item)
            if item not in catalogue.slots or metadata != (catalogue.cluster_of(item), catalogue.features_of(item)):
                self.account.learner.put(item, *metadata)

    def count(self, logged: _Feedback) -> None:
        """Add a line to the log's totals. If `has_history`, count every line before the first call of `mark_seen`."""
        self._logged[key_of(logged.item)] += logged.amounts

    def mark_seen(self, logged: _Feedback) -> bool:
        """Mark a line as seen, and return whether it is new, meaning that the saved file does not include it."""
        key = key_of(logged.item)
        if key not in self._to_skip:
            beyond_the_file = self._store_totals(key) - self._seen[key]
            self._to_skip[key] = np.clip(self._logged[key] - beyond_the_file, 0, self._seen[key])
        amounts = logged.amounts
        if self._to_skip[key][amounts.argmax()] > ROUNDING:
            self._to_skip[key] -= amounts
            return False
        self._seen[key] += amounts
        return True

    def learn(self, logged: _Feedback) -> None:
        """Update the bandit with one logged impression or reward.

        Impressions are buffered, and applied together when the buffer is full or before the next reward.
        """
        item = logged.item
        sealed = logged.sealed
        if logged.line.is_decision:
            self._batch.append(Event(item, sealed.position, 1.0, 0.0, sealed.context))
            if len(self._batch) >= _EVENTS_PER_BATCH:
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
        return round(sum(max(self._store_totals(key)[0] - self._seen[key][0], 0) for key in self.store.part.counts))

    def finish(self, store_now: _StoreState, rebuild_id: str) -> None:
        """Record in the account which of the store's counts it has seen, and which rebuild it comes from."""
        self._flush()
        counts = {}
        for key, (_, _, life, store_excess) in store_now.part.counts.items():
            shown, reward = self._seen[key].tolist()
            counts[key] = [shown, reward, life, min(store_excess, reward)]
        in_other_stores = [part for part in self.account.in_stores if part.store not in store_now.names]
        in_this_store = StoredCounts(store_now.part.store, counts, self.store.part.time, rebuild=rebuild_id)
        self.account.in_stores = [*in_other_stores, in_this_store]


def _feedback_in(
    lines: Iterable[Line],
    replays: dict[bytes, _Replay],
    keys: KeyRing,
    periods: Sequence[tuple[float, float]],
    users: Collection[str],
) -> Iterator[_Feedback]:
    """Yield the logged impressions and rewards that the store has counted, and flag those to leave out."""
    left_out_user_tokens: set[str] = set()
    other_store_tokens: set[str] = set()
    highest_rewards: dict[str, float] = {}
    tag_of_store = {name: tag for tag, replay in replays.items() for name in replay.store.names}
    erased: dict[str, Sealed] = {}  # by token: a substitute for the content of each erased decision's ID
    last_segment = list(replays.values())[-1]
    for line in lines:
        token = token_of(line.decision_id, line.item)
        tag = tag_of_store.get(line.fields.get("tlbandit_store", ""))
        if line.is_erased and tag is not None:
            erased[token] = Sealed(tag, line.time, NO_PAGE, b"")
        try:
            sealed = erased.get(token) or keys.verify(line.decision_id, line.item)
        except InputError:  # The line is from another bandit, or from a release whose IDs held no context.
            continue
        replay = replays.get(sealed.segment_tag, last_segment)
        item = replay.items.get(line.item)
        if sealed.segment_tag == CONTROL_TAG or item is None or sealed.time < replay.removed_at(key_of(item)):
            continue
        if line.is_decision and tag is None:
            other_store_tokens.add(token)
        if line.is_decision and line.user in users:
            left_out_user_tokens.add(token)
        before = highest_rewards.get(token, 0.0)
        if token in other_store_tokens or not (line.is_decision or line.fields["reward"] > before):
            continue
        if not line.is_decision:
            highest_rewards[token] = line.fields["reward"]
        is_in_a_period = any(start <= time < end for start, end in periods for time in (sealed.time, line.time))
        is_left_out = is_in_a_period or token in left_out_user_tokens or line.is_erased
        yield _Feedback(replay, line, item, sealed, before, is_left_out)


def _replay_feedback(feedback: Iterable[_Feedback], file: FilePath) -> tuple[int, int, int]:
    """Train the accounts on the new feedback that is not left out.

    Return the numbers of impressions learnt, impressions left out and rewards left out. Raise `InputError` if the saved
    `file` already includes a line that is to be left out, unless that line was erased.
    """
    learnt_impressions = left_out_impressions = left_out_rewards = 0
    for logged in feedback:
        is_new = logged.replay.mark_seen(logged)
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
