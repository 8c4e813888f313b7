"""Defines `Account`, which wraps a learner with its bookkeeping. A bandit has one account for each segment."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np

from .decision_ids import SEGMENT_TAG_BYTES
from .learners.base import Belief, Learner, LearnerState
from .learners.contextual.learner import ContextualLearner
from .learners.counting import CountingLearner
from .learners.kinds import restore_learner, start_learner
from .learners.python import PythonLearner
from .policies.contextual import Contextual
from .policies.two_level import AnyPolicy
from .positions import PendingPositions, positions_on
from .request import EXCESS, NO_PAGE, Event, Page, Request, Visitor
from .rewards import ROUNDING, bound_amount

# These attributes of an account are dicts with a number for some of the items. All are saved.
_BY_ITEM = ("unclaimed", "last_position", "excess", "largest")


@dataclass(frozen=True)
class StoredCounts:
    """Records which of an account's counts a shared store also holds.

    The record is saved with the bandit, so that connecting to that store again does not add those counts twice.
    """

    store: str  # one of the store's names
    # By item key: [times shown, reward, life, excess]. `life` is the store's time when the item was last removed before
    # being added again, or 0 if it never was, or None if that is unknown. `excess` is the reward above the learning
    # cap.
    counts: dict[str, list]
    time: float = 0.0  # the store's time, if the account has followed all its changes to the catalogue up to then
    is_upper_bound: bool = False  # whether the store may have only some of these counts, or none
    # These are the clicks, in the form of `read_claim`, that a contextual model has learnt but that `counts` lacks.
    learnt_clicks: Sequence[str] = ()
    rebuild: str = ""  # the random ID of any rebuild that left some of these counts out of the learning

    def copy(self) -> Self:
        return replace(self, counts=dict(self.counts))


@dataclass
class AccountState:
    """A copy of everything that an account knows. Its tables give items by their slots."""

    learner: LearnerState
    tables: dict[str, np.ndarray] = field(default_factory=dict)  # each with rows of (slot, number)
    in_stores: list[StoredCounts] = field(default_factory=list)


class Observer(Protocol):
    """Receives each impression that an account has counted, to pass it on to other workers."""

    def record_page(self, page: Page, positions: Sequence[int]) -> None:
        """Take note of the impressions of a page that `decide` picked."""

    def record_update(self, events: Sequence[Event]) -> None:
        """Take note of one impression that `update` reported with its reward, which is the first event.

        If the reward was capped for learning, a second event, at position `EXCESS`, holds the part above the cap.
        """


class Account:
    """Passes requests and feedback to a learner, tracks positions, and caps the rewards that the learner receives.

    Attributes:
        store_suffix: The suffix of the bandit's name under which a store keeps this account's counts.
        tag: A short hash of `store_suffix`. Decision IDs carry it, so that their rewards reach this account.
        unclaimed: How many of an item's impressions came by `update(item, 0)` and have had no click yet.
        pending: The positions of the picks of `select_page` whose updates are still to come.
        last_position: The page position of each item's latest `update`. A click with the caller's own ID gets it.
        excess: The part of an item's total reward that is counted but was too large to be learnt from.
        largest: The largest amount that was learnt from one of the item's impressions, if it is above the scale.
        in_stores: The parts of the counts that stores also hold, apart from the store that is in use now.
        observer: The object that receives the account's impressions while the account is shared.
    """

    def __init__(self, learner: Learner, store_suffix: str = "") -> None:
        self.learner = learner
        self.catalogue = learner.catalogue
        self.store_suffix = store_suffix
        self.tag = hashlib.blake2b(store_suffix.encode(), digest_size=SEGMENT_TAG_BYTES).digest()
        self.unclaimed: dict[Hashable, float] = defaultdict(int)
        self.last_position: dict[Hashable, int] = {}
        self.excess: dict[Hashable, float] = {}
        self.largest: dict[Hashable, float] = {}
        self.in_stores: list[StoredCounts] = []
        self.observer: Observer | None = None
        self.reward_scale = learner.reward_scale
        self.pending = PendingPositions()

    # Picking

    def select_page(self, request: Request) -> list:
        """Return the items of a page, and remember their positions for the updates that will follow."""
        items = self.learner.select_page(request)
        if request.k > 1:
            for item, position in zip(items, positions_on(len(items), request.k), strict=True):
                self.pending.expect(item, position)
        return items

    def decide(self, request: Request) -> tuple[Page, Sequence[int]]:
        """Return a page whose impressions have been counted, and the positions that their rewards will have."""
        page = self.learner.decide(request)
        positions = positions_on(len(page.items), request.k)
        if self.observer:
            self.observer.record_page(page, positions)
        return page, positions

    # Learning

    def update(self, item: Hashable, reward: float, visitor: Visitor | None) -> None:
        """Count one impression of an item together with its reward."""
        position = self.pending[item][0] if item in self.pending else NO_PAGE
        learnt = self.learnable(item, reward, 0.0) if self.reward_scale else reward
        self.learner.update(item, position, learnt, visitor)
        if position:
            self.pending.settle(item)
            self.last_position[item] = position
        if self.reward_scale:
            self._record_amount(item, reward, 0.0)
        if self.observer:
            self.observer.record_update(self.impression_events(item, position, reward, learnt, visitor))
        elif not reward:
            self.unclaimed[item] += 1

    def update_many(self, feedback: Sequence[tuple[Hashable, float]], visitor: Visitor | None) -> None:
        """Count an impression for each (item, reward), or none at all if one of them raises."""
        for item, _ in feedback:
            self.catalogue.slot(item)
        if isinstance(self.learner, PythonLearner):
            self.learner.tell([(item, self.learnable(item, reward, 0.0)) for item, reward in feedback], visitor)
        for item, reward in feedback:
            self.update(item, reward, visitor)

    def impression_events(
        self, item: Hashable, position: int, reward: float, learnt: float, visitor: Visitor | None
    ) -> list[Event]:
        """Return the events that report one impression to other workers. `learnt` is its `reward` after capping."""
        item = self.catalogue.as_listed(item)
        events = [Event(item, position, 1.0, float(learnt), self.learner.context_of(item, visitor))]
        if learnt < reward:
            events.append(Event(item, EXCESS, 0.0, reward - learnt))
        return events

    def credit(self, click: Event, before: float) -> None:
        """Raise the reward of an impression that is already counted from `before` to the click's reward."""
        learnt = self.learnable(click.item, click.reward, before)
        if learnt:
            self.learner.learn([click if learnt == click.reward else click._replace(reward=learnt)])
        if self.reward_scale:
            self._record_amount(click.item, click.reward, before)

    def learnable(self, item: Hashable, reward: float, before: float) -> float:
        """Return how much the learner may learn when one impression's reward rises from `before` to `reward`."""
        if not self.reward_scale:
            return reward - before
        return bound_amount(reward, before, self.reward_scale, self.largest.get(item, 0.0))[0]

    def _record_amount(self, item: Hashable, amount: float, before: float) -> None:
        """Update the item's `largest` and `excess` after one impression's reward rose from `before` to `amount`."""
        assert self.reward_scale
        learnt, largest = bound_amount(amount, before, self.reward_scale, self.largest.get(item, 0.0))
        self.raise_largest(item, largest)
        if learnt < amount - before:
            self.excess[item] = self.excess.get(item, 0.0) + (amount - before - learnt)

    def raise_largest(self, item: Hashable, amount: float) -> None:
        """Raise the item's `largest` to an `amount` that this or another worker learnt from one impression."""
        if self.reward_scale and amount > self.largest.get(item, self.reward_scale):
            self.largest[item] = amount

    def merge(self, events: Sequence[Event]) -> None:
        """Count and learn from the events of other workers."""
        for event in events:
            if event.position == EXCESS:
                self.excess[event.item] = self.excess.get(event.item, 0.0) + event.reward
        if learnable := [event for event in events if event.position != EXCESS]:
            self.learner.learn(learnable)

    def room_for_rewards(self, item: Hashable, more_shown: float = 0.0) -> float:
        """Return how much more reward the item's impressions could have earned, if it had `more_shown` more of them."""
        shown, reward = self.learner.counts(item)
        if self.reward_scale:
            return np.inf if shown + more_shown else 0.0
        return max(shown + more_shown - reward, 0.0)

    def claim_impressions(self, item: Hashable, count: float) -> bool:
        """Use up `count` of the item's unclaimed impressions and return True, or return False if it has too few."""
        if item not in self.unclaimed or self.unclaimed[item] + ROUNDING < count:
            return False
        self.unclaimed[item] -= count
        return True

    def remove(self, item: Hashable) -> None:
        """Take an item off offer, and forget all that was counted for it."""
        self.learner.remove(item)
        self.pending.pop(item, None)
        for name in _BY_ITEM:
            getattr(self, name).pop(item, None)

    # Counts and beliefs

    def counts(self, item: Hashable) -> tuple[float, float]:
        """Return the item's times shown and its total reward, exactly as they were reported."""
        shown, reward = self.learner.counts(item)
        return shown, reward + self.excess.get(item, 0.0)

    def beliefs(self, visitor: Visitor | None) -> list[Belief]:
        """Return the learner's beliefs with the rewards as they were reported. This may change the learner."""
        excess: dict[tuple[str, Hashable], float] = defaultdict(float)
        for item, amount in self.excess.items():
            excess["item", item] += amount
            excess["cluster", self.catalogue.cluster_of(item)] += amount
        return [
            belief._replace(reward=belief.reward + excess[belief[:2]]) if belief[:2] in excess else belief
            for belief in self.learner.beliefs(visitor)
        ]

    def switch_policy(self, policy: AnyPolicy, is_seeded: bool) -> None:
        """Replace the learner with one that runs this policy and starts from what the present one has learnt."""
        old = self.learner
        old_state = old.state()
        if isinstance(policy, Contextual) and isinstance(old, ContextualLearner):
            self.learner = restore_learner(replace(old_state, policy=policy))
        else:
            seed = int(old_state.arrays["rngs"][0].tolist()[0]) if is_seeded else None
            items = list(self.catalogue.slots)
            counts = np.array(list(map(old.counts, items))).reshape(-1, 2)
            self.learner = start_learner(policy, self.catalogue.on_offer(), seed, self.reward_scale)
            self.require_late_rewards()
            self.learner.warm_start(items, counts, old.evidence(), None)
            if isinstance(self.learner, CountingLearner) and isinstance(old, CountingLearner):
                self.learner.inherit(old)
        self.catalogue = self.learner.catalogue

    def require_late_rewards(self) -> None:
        """Raise `TypeError` unless the learner accepts delayed rewards and aggregated counts."""
        if not self.learner.takes_late_rewards:
            raise TypeError(
                "a plain-Python policy takes each impression and its reward together, by update or update_many"
            )

    # Saving and restoring

    def state(self, unclaimed: Mapping[Hashable, float] | None = None) -> AccountState:
        """Return a copy of the account's state. While the account is shared, its ledger supplies `unclaimed`."""
        tables = {name: self._table(getattr(self, name)) for name in _BY_ITEM}
        if unclaimed is not None:
            tables["unclaimed"] = self._table(unclaimed)
        pending = [(self.catalogue.slots[item], at) for item, positions in self.pending.items() for at in positions]
        tables["pending"] = np.array(pending, float).reshape(-1, 2)
        return AccountState(self.learner.state(), tables, [counts.copy() for counts in self.in_stores])

    def _table(self, by_item: Mapping[Any, float]) -> np.ndarray:
        slots = np.fromiter(map(self.catalogue.slots.__getitem__, by_item), float, len(by_item))
        return np.column_stack([slots, np.fromiter(by_item.values(), float, len(by_item))])

    @classmethod
    def from_state(cls, state: AccountState, store_suffix: str = "") -> Self:
        """Return an account that is restored from this `state`."""
        account = cls(restore_learner(state.learner), store_suffix)
        account.in_stores = [counts.copy() for counts in state.in_stores]
        for name, table in state.tables.items():
            for slot, number in table.tolist():
                item = account.catalogue.items[int(slot)]
                if name == "pending":
                    account.pending.expect(item, int(number))
                elif name in _BY_ITEM:
                    getattr(account, name)[item] = int(number) if name == "last_position" else number
        return account
