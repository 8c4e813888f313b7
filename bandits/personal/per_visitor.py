"""A bandit of each visitor's own. No one sees an item twice, so an arm is a cluster, and shows its best item left."""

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

_PRIOR_HITS = 3.0  # that the population counts for, in how much a visitor likes a cluster


class PerVisitor(Model):
    """A cluster's counts say that its next item's rate is the population's, times this visitor's leaning to it."""

    name = "bandit"

    @classmethod
    def learn(cls, training: Training, *settings: Any) -> Parts:
        policy, labels, described = settings
        own = {"policy": policy, "described": described} if is_plain_python(policy) else {"policy": to_stored(policy)}
        return own | {"users": training.hits.shape[0], "labels": labels}

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self.policy: Any = from_stored(parts["policy"]) if "described" not in parts else parts["policy"]
        (self.chooser, *_), within, items = parts_of(self.policy), parts_of(self.policy)[-1], len(self.by_popularity)
        self.is_clustered = parts["labels"] is not None and not asks_for(self.chooser) & {"clusters", "visitor"}
        self.arm_of = np.unique(parts["labels"], return_inverse=True)[1] if self.is_clustered else np.arange(items)
        ranked = np.arange(items) if within == First() else self.by_popularity
        if within == Random():
            ranked = np.random.default_rng(0).permutation(items)
        self.queue = ranked[np.argsort(self.arm_of[ranked], kind="stable")]  # each arm's items in turn, in its order
        self.ends = np.cumsum(np.bincount(self.arm_of))
        self.rates = np.maximum(parts["rates"], 0.5 / parts["users"])

    @property
    def caveat(self) -> str:
        if self.is_clustered or "described" in self.parts or self.policy in (First(), Random()):
            return ""
        return f"Without clusters, {label(self.policy)} can learn nothing about one person, and goes by popularity."

    def meet(self, attributes: Mapping[str, Any], seed: Sequence[int] | None = None) -> Visitor:
        return (_PlainPlayer if "described" in self.parts else _Player)(self, attributes, seed)


class _Turns(Visitor):
    """Knows which item each arm would show next."""

    def __init__(self, model: PerVisitor, attributes: Mapping[str, Any]) -> None:
        super().__init__(model, attributes)
        self._next = np.append(0, model.ends[:-1])  # places in the queue

    def _advance(self, arm: int, taken: np.ndarray) -> bool:
        """False once the arm has no item left."""
        while self._next[arm] < self.model.ends[arm] and taken[self.model.queue[self._next[arm]]]:
            self._next[arm] += 1
        return bool(self._next[arm] < self.model.ends[arm])

    def _choose(self) -> int:
        raise NotImplementedError

    def _renew(self, arm: int, has_items: bool) -> None:
        raise NotImplementedError

    def top(self, count: int) -> np.ndarray:
        taken, before, items = self.seen.copy(), dict[int, int](), []
        for left in range(min(count, len(taken) - int(np.count_nonzero(taken))), 0, -1):
            items.append(self.model.queue[self._next[arm := self._choose()]])
            if left > 1:
                taken[items[-1]] = True
                before.setdefault(arm, self._next[arm])
                self._renew(arm, self._advance(arm, taken))
        for arm, place in before.items():
            self._next[arm] = place
            self._renew(arm, True)
        return np.array(items, np.int64)

    def reason(self, item: int, titles: Sequence[str]) -> str:
        return f"the pick of {label(self.model.policy)}; chosen by {self.model.parts['rates'][item]:.0%} of users"


class _Player(_Turns):
    def __init__(self, model: PerVisitor, attributes: Mapping[str, Any], seed: Sequence[int] | None) -> None:
        super().__init__(model, attributes)
        arms = len(model.ends)
        # The visitor's hits in each cluster, and those that the population would have had.
        self._hits = np.full(arms, _PRIOR_HITS) if model.is_clustered else model.rates * model.parts["users"]
        self._usual = self._hits.copy()
        self._engine = Engine(model.chooser, arms)
        self._engine.restart(random_streams(None if seed is None else tuple(seed)))
        counts = np.column_stack(self._counts(np.arange(arms)))
        serve.warm_start(self._engine, np.arange(arms), counts, counts)

    def _counts(self, arms: Any) -> tuple[Any, Any]:
        rate = self.model.rates[self.model.queue[self._next[arms]]]
        return np.maximum(self._usual[arms] / rate, self._hits[arms]), self._hits[arms]

    def _choose(self) -> int:
        return serve.pick_slot(self._engine)

    def _renew(self, arm: int, has_items: bool) -> None:
        engine = self._engine
        if has_items:
            (shown, reward), now = self._counts(arm), engine.arms[arm]
            serve.shift_reward(engine.address, arm, shown - now["shown"], reward - now["reward"])
        if has_items != (engine.statuses[arm] == OPEN):
            serve.prepare(engine.address, False)
            steps.set_statuses(engine.address, np.array([arm]), OPEN if has_items else ABSENT)

    def observe(self, item: int, hit: bool) -> None:
        super().observe(item, hit)
        arm = int(self.model.arm_of[item])
        serve.update(self._engine.address, arm, 1.0, float(hit))
        self._hits[arm] += hit
        self._usual[arm] += self.model.rates[item]
        self._renew(arm, self._advance(arm, self.seen))

    def recall(self, history: Sequence[int]) -> None:
        super().recall(history)
        if len(history) and self.model.is_clustered:  # all else was passed over, by one who chooses so many
            usual = np.bincount(self.model.arm_of, self.model.rates)
            self._usual = _PRIOR_HITS + usual * len(history) / usual.sum()
            arms = np.flatnonzero(self._next < self.model.ends)
            serve.shift(self._engine.address, arms, self._counts(arms)[0] - self._engine.arms["shown"][arms])


class _PlainPlayer(_Turns):
    """Plain Python takes no counts, so it knows the population only if it asks for the items' features."""

    def __init__(self, model: PerVisitor, attributes: Mapping[str, Any], seed: Sequence[int] | None) -> None:
        super().__init__(model, attributes)
        arms, described = len(model.ends), model.parts["described"]
        self._statuses = np.full(arms, OPEN, np.uint8)
        if model.is_clustered:  # an arm is as popular as the item that it shows first
            firsts = [{"popularity": share} for share in model.parts["rates"][model.queue[self._next]].tolist()]
            described = Described.of_clusters(range(arms))._replace(features=firsts)
        self._instance = Instance.start(model.policy, np.random.default_rng(seed), self._statuses, described)
        self._instance.visitor = attributes

    def _choose(self) -> int:
        arm = self._instance.ask()
        if self._next[arm] == self.model.ends[arm]:  # it cannot be told so, and gets the most chosen item that is left
            self._instance.tell(arm, 0.0)
            arms = np.flatnonzero(self._next < self.model.ends)
            arm = int(arms[self.model.rates[self.model.queue[self._next[arms]]].argmax()])
        return arm

    def _renew(self, arm: int, has_items: bool) -> None:
        if self._instance.takes_among:
            self._statuses[arm] = OPEN if has_items else ABSENT

    def observe(self, item: int, hit: bool) -> None:
        super().observe(item, hit)
        self._instance.tell(arm := int(self.model.arm_of[item]), float(hit))
        self._renew(arm, self._advance(arm, self.seen))
