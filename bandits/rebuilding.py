"""Rebuilds a served bandit from its decision log, without a period of bad data or without some users.

A store holds only sums, so nothing can be taken out of it. Instead the rebuilt bandit learns the log's good lines, and
is told that it has all the store's counts that the log accounts for, the bad ones included. When it joins the store it
therefore learns only what came later. The catalogue, the keys of the decision IDs and the memory of clicks all stay.
"""

import copy
import secrets
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from tlbandit.errors import InputError

from .account import Account, StoredCounts
from .bandit import Bandit
from .decision_ids import KeyRing, Sealed
from .holdout import CONTROL_TAG
from .request import Event
from .rewards import ROUNDING, token_of
from .storage.archive import FilePath
from .storage.ids import key_of
from .storage.log_folder import Line, log_files, merged_lines

Moment = str | datetime
_EVENTS_A_BATCH = 100


class Replayed(NamedTuple):
    """How much of its log a rebuilt bandit learnt from, and how much was left out."""

    impressions: int
    left_out_impressions: int
    left_out_rewards: int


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
        The bandit, and a named tuple of `impressions` that it learnt, `left_out_impressions` and `left_out_rewards`.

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
    users = {str(user).strip() for user in ([without_users] if isinstance(without_users, str) else without_users)}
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
        totals = _replay(merged_lines(paths), replays, bandit._keys, periods, users, file)
        live.sync()
        for replay in replays.values():
            replay.finish(_in_store(live, replay.live_account), mark)
    if not any(totals):
        raise InputError(
            f"{log} has no new decision of the bandit {name!r} in this store; check the name and the store"
        )
    if (periods or users) and not (totals.left_out_impressions or totals.left_out_rewards):
        raise InputError(f"nothing in {log} is in that period or from those users; times are in UTC unless you say so")
    return bandit, totals


def _as_period(start: Moment, end: Moment) -> tuple[float, float]:
    """Return a period's start and end in Unix seconds."""
    seconds = []
    for moment in (start, end):
        try:
            parsed = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
        except ValueError:
            raise InputError(f"{moment!r} is not a time in ISO 8601, such as 2026-03-02T14:30") from None
        seconds.append((parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp())
    if seconds[0] >= seconds[1]:
        raise InputError(f"the period from {start} must end after that, and not at {end}")
    return seconds[0], seconds[1]


class _InStore(NamedTuple):
    """The names that a store has gone by, its counts for one account, and its time."""

    names: Sequence[str]
    part: StoredCounts


def _in_store(live: Bandit, account: Account) -> _InStore:
    ledger = live._links[account].ledger
    assert ledger.follower.replica is not None
    return _InStore(ledger.follower.replica.origins, ledger.in_stores()[-1])


@dataclass
class _Replay:
    """Teaches one account the lines of its log that come after those that its file has learnt already.

    The file says how many of the store's impressions and rewards it has for each item. Those are the log's first.
    """

    account: Account
    live_account: Account  # a copy of it that has caught up with the store
    store: _InStore
    _batch: list[Event] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._had: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])  # by item key: impressions and reward
        for part in self.account.in_stores:
            for key, (shown, reward, *_) in part.counts.items() if part.store in self.store.names else ():
                self._had[key][0] += shown
                self._had[key][1] += reward
        self._to_skip = copy.deepcopy(self._had)
        self._follow_catalogue()
        self.items = {str(item): item for item in self.account.catalogue.slots}

    def _follow_catalogue(self) -> None:
        """Give the account the items, clusters and features that the workers have now."""
        catalogue = self.account.catalogue
        present = self.live_account.catalogue
        for item in present.slots:
            place = present.cluster_of(item), present.features_of(item)
            if item not in catalogue.slots or place != (catalogue.cluster_of(item), catalogue.features_of(item)):
                self.account.learner.put(item, *place)
        for item in [item for item in catalogue.slots if item not in present.slots]:
            self.account.remove(item)

    def is_new(self, item: Hashable, shown: float, reward: float) -> bool:
        """Book an impression or a rise in a reward, and return whether it comes after those that the file has."""
        key = key_of(item)
        column, amount = (0, shown) if shown else (1, reward)
        if self._to_skip[key][column] > ROUNDING:
            self._to_skip[key][column] -= amount
            return False
        self._had[key][column] += amount
        return True

    def learn_impression(self, item: Hashable, sealed: Sealed) -> None:
        self._batch.append(Event(item, sealed.position, 1.0, 0.0, sealed.context))
        if len(self._batch) >= _EVENTS_A_BATCH:
            self._flush()

    def learn_reward(self, item: Hashable, sealed: Sealed, reward: float, before: float) -> None:
        self._flush()
        if self.account.room_for_rewards(item) + ROUNDING >= reward - before:
            self.account.credit(Event(item, sealed.position, 0.0, reward, sealed.context), before)

    def _flush(self) -> None:
        self.account.merge(self._batch)
        self._batch = []

    def finish(self, store_now: _InStore, mark: str) -> None:
        """Record in the account that it has all that the log accounts for, and that it is from the rebuild `mark`."""
        self._flush()
        counts = {}
        for key, (store_shown, store_reward, life, store_excess) in store_now.part.counts.items():
            shown, reward = self._had[key]
            if life:  # The item was removed and added again, and the store has forgotten its earlier counts.
                shown = min(shown, store_shown)
                reward = min(reward, store_reward)
            counts[key] = [shown, reward, life, min(store_excess, reward)]
        elsewhere = [part for part in self.account.in_stores if part.store not in store_now.names]
        here = StoredCounts(store_now.part.store, counts, self.store.part.time, rebuild=mark)
        self.account.in_stores = [*elsewhere, here]


def _replay(
    lines: Iterable[Line],
    replays: dict[bytes, _Replay],
    keys: KeyRing,
    periods: Sequence[tuple[float, float]],
    users: Collection[str],
    file: FilePath,
) -> Replayed:
    """Pass each line to its segment's replay, unless it is in one of the `periods` or from one of the `users`."""
    learnt_impressions = left_out_impressions = left_out_rewards = 0
    of_left_out_users: set[str] = set()
    of_other_stores: set[str] = set()
    earned: dict[str, float] = {}
    last_segment = list(replays.values())[-1]
    for line in lines:
        try:
            sealed = keys.verify(line.decision_id, line.item)
        except InputError:  # It is from another bandit, or from a release whose IDs held no context.
            continue
        replay = replays.get(sealed.segment_tag, last_segment)
        item = replay.items.get(line.item)
        if sealed.segment_tag == CONTROL_TAG or item is None:
            continue
        token = token_of(line.decision_id, line.item)
        if line.is_decision and line.fields.get("tlbandit_store") not in replay.store.names:
            of_other_stores.add(token)
        if line.user in users:
            of_left_out_users.add(token)
        reward = line.fields["reward"]
        before = earned.get(token, 0.0)
        if token in of_other_stores or not (line.is_decision or reward > before):
            continue
        if not line.is_decision:
            earned[token] = reward
        is_in_a_period = any(start <= time < end for start, end in periods for time in (sealed.time, line.time))
        is_left_out = is_in_a_period or token in of_left_out_users
        if not replay.is_new(item, float(line.is_decision), reward - before):
            if is_left_out:
                raise InputError(
                    f"{file} already accounts for the log's line of {line.fields['time']}, so that cannot be left out "
                    "of it. Rebuild from an earlier file, such as the one that was first served"
                )
        elif is_left_out:
            left_out_impressions += line.is_decision
            left_out_rewards += not line.is_decision
        elif line.is_decision:
            replay.learn_impression(item, sealed)
            learnt_impressions += 1
        else:
            replay.learn_reward(item, sealed, reward, before)
    return Replayed(learnt_impressions, left_out_impressions, left_out_rewards)
