"""The learner for a policy with a level in plain Python."""

import copy
from array import array
from collections.abc import Hashable, Sequence
from typing import Any, Self

from ..catalogue import Catalogue
from ..features.values import Features
from ..kernels.rng import random_streams
from ..policies.python import Described, asks_for
from ..policies.two_level import AnyPolicy, parts_of
from ..request import Request, Visitor
from .base import LearnerState
from .counting import CountingLearner
from .slots import SlotLayout


class PythonLearner(CountingLearner):
    """Runs a user's plain-Python class, whose arms are fixed and which takes one impression at a time."""

    takes_late_rewards = False

    def __init__(self, catalogue: Catalogue, layout: SlotLayout, reward_scale: float | None) -> None:
        super().__init__(catalogue, layout, reward_scale)
        self._told = 0  # how many of the coming `update` calls `tell` has already passed to the user's code
        for level in layout.engine.levels:
            if "_tell" in level.state:  # `update` passes feedback on, so the engine must not do so as well.
                level.state["_tell"][:] = 0

    @classmethod
    def start(cls, policy: AnyPolicy, catalogue: Catalogue, seed: int | None, reward_scale: float | None) -> Self:
        layout = SlotLayout.create(policy, catalogue)
        if any(map(asks_for, parts_of(policy))):
            clusters = list(catalogue.clusters) if catalogue.has_clusters else None
            features = list(map(catalogue.features_of, catalogue.items))
            layout.engine.described = Described(list(catalogue.items), clusters, features)
        layout.engine.restart(random_streams(seed))
        return cls(catalogue, layout, reward_scale)

    def _pass_visitor(self, visitor: Visitor | None) -> None:
        """Set the visitor on the user's policy object, for the call that the engine is about to make."""
        if instance := self.layout.engine.instances.get(0):
            instance.visitor = visitor

    def select(self, visitor: Visitor | None) -> Any:
        self._pass_visitor(visitor)
        return super().select(visitor)

    def select_page(self, request: Request) -> list:
        self._pass_visitor(request.visitor)
        return super().select_page(request)

    def _eligible(self, request: Request) -> tuple[array, array]:
        """Return no candidates and every ineligible slot as an exclusion, which is all that the user's code sees."""
        candidates, excluded = super()._eligible(request)
        if candidates:
            excluded = array("q", sorted(set(self.catalogue.slots.values()) - set(candidates)))
        return array("q"), excluded

    def tell(self, feedback: Sequence[tuple[Hashable, float]], visitor: Visitor | None) -> None:
        """Pass each (item, reward) to the user's policy now, ahead of the `update` calls that will count them.

        Those calls then skip the user's code, so if that code raises, none of the feedback has been counted.
        """
        self._pass_visitor(visitor)
        for item, reward in feedback:
            for bandit, arm in self._arms_of(self.catalogue.slot(item)):
                if instance := self.layout.engine.instances.get(bandit):
                    instance.tell(arm, reward / self._unit)
        self._told = len(feedback)

    def update(self, item: Hashable, position: int, reward: float, visitor: Visitor | None) -> None:
        if not self._told:
            self.tell([(item, reward)], visitor)
        self._told -= 1
        super().update(item, position, reward, visitor)

    def _arms_of(self, slot: int) -> list[tuple[int, int]]:
        """Return (bandit number, arm) for each level of the policy that learns from the item in this slot."""
        engine = self.layout.engine
        if len(engine.levels) == 1:
            return [(0, slot)]
        cluster = int(engine.cluster_of[slot])
        return [(1 + cluster, slot - int(engine.bandits["_first_slot"][1 + cluster])), (0, cluster)]

    def put(self, item: Hashable, cluster: Hashable, features: Features) -> None:
        change = "moved or changed" if item in self.catalogue.slots else "added"
        raise TypeError(f"a plain-Python policy has a fixed number of arms, so items cannot be {change}")

    def remove(self, item: Hashable) -> None:
        self._before_layout_changes()
        self.layout.remove(item)
        self.positions.forget(item)

    def state(self) -> LearnerState:
        stored = super().state()
        instances = self.layout.engine.instances
        stored.objects = copy.deepcopy({number: (instance.own, instance.rng) for number, instance in instances.items()})
        return stored
