"""Turns any bandit policy into a recommender, by running a separate bandit for each visitor."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..engine import serve, steps
from ..engine.engine import Engine
from ..kernels.layout import ABSENT, OPEN
from ..kernels.rng import random_streams
from ..policies.first import First
from ..policies.python import Described, Instance, asks_for
from ..policies.random import Random
from ..policies.registry import from_stored, to_stored
from ..policies.two_level import is_plain_python, label, parts_of
from .model import Model, Parts, Training, Visitor

_PRIOR_HITS = 3.0  # A visitor starts with this many observed and expected hits in each cluster, so with a ratio of 1.
_MIN_CHOOSERS = 0.5  # An item that no one chose counts as chosen by this many users, so that its rate is above 0.


class PerVisitor(Model):
    """Recommends with a separate bandit for each visitor, whose arms are clusters of items.

    No one is shown an item twice, so an arm shows the next item in its cluster's queue, by default the most popular
    that is left. Without clusters, each item is an arm. The bandit's counts for an arm are set so that its mean is

        (the next item's rate among all users) * (3 + the visitor's hits in the cluster) / (3 + the expected hits)

    where the expected hits are those that an average user would have had on the same items.

    Attributes:
        policy: The bandit policy, of one level or two.
        chooser: The level of it that picks the arm.
        is_clustered: Whether the arms are clusters, and not single items.
        arm_of: Each item's arm, shape (items,).
        queue: All items, sorted by arm and then in the order in which the arm shows them.
        ends: The index in `queue` just past each arm's last item, shape (arms,).
        rates: The share of the training users who chose each item, kept above 0, shape (items,).
    """

    name = "bandit"

    @classmethod
    def learn(cls, training: Training, *settings: Any) -> Parts:
        """Return the policy, the items' clusters and the number of users, which is all that this model stores.

        The three `settings` are the policy, each item's cluster label (or None), and the `Described` items that a
        plain-Python policy may ask for.
        """
        policy, labels, described = settings
        if is_plain_python(policy):
            policy_parts = {"policy": policy, "described": described}
        else:
            policy_parts = {"policy": to_stored(policy)}
        return policy_parts | {"users": training.hits.shape[0], "labels": labels}

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        item_count = len(self.by_popularity)
        self._is_plain_python = "described" in parts
        self.policy: Any = parts["policy"] if self._is_plain_python else from_stored(parts["policy"])
        levels = parts_of(self.policy)
        self.chooser = levels[0]
        picks_items_itself = asks_for(self.chooser) & {"clusters", "visitor"}
        self.is_clustered = parts["labels"] is not None and not picks_items_itself
        if self.is_clustered:
            _, self.arm_of = np.unique(parts["labels"], return_inverse=True)
        else:
            self.arm_of = np.arange(item_count)

        item_policy = levels[-1]
        if item_policy == First():
            ranked = np.arange(item_count)
        elif item_policy == Random():
            ranked = np.random.default_rng(0).permutation(item_count)
        else:
            ranked = self.by_popularity
        self.queue = ranked[np.argsort(self.arm_of[ranked], kind="stable")]
        self.ends = np.cumsum(np.bincount(self.arm_of))
        self.rates = np.maximum(parts["rates"], _MIN_CHOOSERS / parts["users"])

    @property
    def caveat(self) -> str:
        """Return a warning if the policy has no clusters through which to learn about a visitor, and otherwise ""."""
        if self.is_clustered or self._is_plain_python or self.policy in (First(), Random()):
            return ""
        return f"Without clusters, {label(self.policy)} can learn nothing about one person, and ranks by popularity."

    def meet(self, attributes: Mapping[str, Any], seed: Sequence[int] | None = None) -> Visitor:
        """Return the state of a new visitor, with a fresh bandit whose random picks follow the `seed`."""
        if self._is_plain_python:
            return _PlainPythonVisitor(self, attributes, seed)
        return _CompiledVisitor(self, attributes, seed)


class _BanditVisitor(Visitor):
    """The base class of visitors who have a bandit to themselves. It tracks which item each arm would show next."""

    def __init__(self, model: PerVisitor, attributes: Mapping[str, Any]) -> None:
        super().__init__(model, attributes)
        self._next = np.append(0, model.ends[:-1])  # This holds the index in `model.queue` of each arm's next item.

    def _next_items(self, arms: Any) -> Any:
        """Return the item that each of the `arms` would show next. `arms` is an array or a single arm."""
        return self.model.queue[self._next[arms]]

    def _arms_with_items(self) -> np.ndarray:
        """Return the numbers of the arms that still have an item to show."""
        return np.flatnonzero(self._next < self.model.ends)

    def _advance(self, arm: int, taken: np.ndarray) -> bool:
        """Move the `arm` on to its next item that is not marked in `taken`, and return whether it has such an item."""
        end = self.model.ends[arm]
        while self._next[arm] < end and taken[self._next_items(arm)]:
            self._next[arm] += 1
        return bool(self._next[arm] < end)

    def _choose(self) -> int:
        """Return the arm that the bandit picks. It always has an item left to show."""
        raise NotImplementedError

    def _sync_arm(self, arm: int, has_items: bool) -> None:
        """Tell the bandit that the `arm` now has another next item, or that it has none if `has_items` is False."""
        raise NotImplementedError

    def top(self, count: int) -> np.ndarray:
        """Return up to `count` unseen items, each the next item of an arm that the bandit picks.

        The arms' queues are put back afterwards, since only `observe` uses up an item.
        """
        taken = self.seen.copy()
        length = min(count, len(taken) - int(np.count_nonzero(taken)))
        original_next: dict[int, int] = {}
        items = []
        for position in range(length):
            arm = self._choose()
            item = self._next_items(arm)
            items.append(item)
            if position + 1 < length:
                taken[item] = True
                original_next.setdefault(arm, self._next[arm])
                has_items = self._advance(arm, taken)
                self._sync_arm(arm, has_items)
        for arm, index in original_next.items():
            self._next[arm] = index
            self._sync_arm(arm, True)
        return np.array(items, np.int64)

    def reason(self, item: int, titles: Sequence[str]) -> str:
        """Return a phrase that names the policy which picked the `item`, and says what share of users chose it."""
        return f"the pick of {label(self.model.policy)}; chosen by {self.model.parts['rates'][item]:.0%} of users"


class _CompiledVisitor(_BanditVisitor):
    """A visitor whose bandit runs a compiled policy, warm-started from the items' popularity among all users."""

    def __init__(self, model: PerVisitor, attributes: Mapping[str, Any], seed: Sequence[int] | None) -> None:
        super().__init__(model, attributes)
        arm_count = len(model.ends)
        # These hold the visitor's hits on each arm, and the hits that an average user would have had on the same items.
        self._hits = np.full(arm_count, _PRIOR_HITS) if model.is_clustered else model.rates * model.parts["users"]
        self._expected_hits = self._hits.copy()
        self._engine = Engine(model.chooser, arm_count)
        self._engine.restart(random_streams(None if seed is None else tuple(seed)))
        arms = np.arange(arm_count)
        counts = np.column_stack(self._counts(arms))
        serve.warm_start(self._engine, arms, counts, counts)

    def _counts(self, arms: Any) -> tuple[Any, Any]:
        """Return the impressions and the hits that the bandit should hold for the `arms`, an array or a single arm.

        Their ratio is the popularity of the arm's next item, times the visitor's hits over expected hits, at most 1.
        """
        rates = self.model.rates[self._next_items(arms)]
        hits = self._hits[arms]
        impressions = np.maximum(self._expected_hits[arms] / rates, hits)
        return impressions, hits

    def _choose(self) -> int:
        """Return the arm that the compiled policy picks among those that have items left."""
        return serve.pick_slot(self._engine)

    def _sync_arm(self, arm: int, has_items: bool) -> None:
        """Set the bandit's counts for the `arm` to match its next item, or remove the arm if it has no items left."""
        engine = self._engine
        if has_items:
            shown, reward = self._counts(arm)
            current = engine.arms[arm]
            serve.shift_reward(engine.address, arm, shown - current["shown"], reward - current["reward"])
        is_open = engine.statuses[arm] == OPEN
        if has_items != is_open:
            serve.prepare(engine.address, False)
            steps.set_statuses(engine.address, np.array([arm]), OPEN if has_items else ABSENT)

    def observe(self, item: int, hit: bool) -> None:
        """Give the bandit the visitor's answer to the `item`, and move that item's arm on to its next unseen item."""
        super().observe(item, hit)
        arm = int(self.model.arm_of[item])
        serve.update(self._engine.address, arm, 1.0, float(hit))
        self._hits[arm] += hit
        self._expected_hits[arm] += self.model.rates[item]
        has_items = self._advance(arm, self.seen)
        self._sync_arm(arm, has_items)

    def recall(self, history: Sequence[int]) -> None:
        """Record the visitor's complete `history`, which also counts against the clusters that they seldom chose."""
        super().recall(history)
        if not len(history) or not self.model.is_clustered:
            return
        # An average user with as long a history would have spread it over the clusters by their popularity.
        popularity = np.bincount(self.model.arm_of, self.model.rates)
        self._expected_hits = _PRIOR_HITS + popularity * len(history) / popularity.sum()
        arms = self._arms_with_items()
        shown, _ = self._counts(arms)
        serve.shift(self._engine.address, arms, shown - self._engine.arms["shown"][arms])


class _PlainPythonVisitor(_BanditVisitor):
    """A visitor whose bandit is an instance of a user's plain-Python policy.

    Such a policy cannot be warm-started, so it knows the items' popularity only if it asks for their `features`.
    """

    def __init__(self, model: PerVisitor, attributes: Mapping[str, Any], seed: Sequence[int] | None) -> None:
        super().__init__(model, attributes)
        arm_count = len(model.ends)
        described = model.parts["described"]
        if model.is_clustered:  # A cluster is as popular as the item that it shows first.
            first_items = model.queue[self._next]
            features = [{"popularity": share} for share in model.parts["rates"][first_items].tolist()]
            described = Described.of_clusters(range(arm_count))._replace(features=features)
        self._statuses = np.full(arm_count, OPEN, np.uint8)
        self._instance = Instance.start(model.policy, np.random.default_rng(seed), self._statuses, described)
        self._instance.visitor = attributes

    def _choose(self) -> int:
        """Return the arm that the policy picks, or the arm with the most popular next item if that one has run out."""
        arm = self._instance.ask()
        # A policy whose `select` takes no `among` cannot be told that an arm is empty, so it gets a reward of 0 for it.
        if self._next[arm] == self.model.ends[arm]:
            self._instance.tell(arm, 0.0)
            arms = self._arms_with_items()
            rates = self.model.rates[self._next_items(arms)]
            arm = int(arms[rates.argmax()])
        return arm

    def _sync_arm(self, arm: int, has_items: bool) -> None:
        """Make the `arm` eligible only while it has items, provided that the policy's `select` takes `among`."""
        if self._instance.takes_among:
            self._statuses[arm] = OPEN if has_items else ABSENT

    def observe(self, item: int, hit: bool) -> None:
        """Give the policy the visitor's answer to the `item`, and move that item's arm on to its next unseen item."""
        super().observe(item, hit)
        arm = int(self.model.arm_of[item])
        self._instance.tell(arm, float(hit))
        has_items = self._advance(arm, self.seen)
        self._sync_arm(arm, has_items)
