"""The learner that keeps another for each segment of visitors."""

import json
import math
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tlbandit.errors import InputError
from tlbandit.numbers import parse_number

from .features.values import VISITOR_PREFIX, as_word
from .learner import Belief, Detail, Features, Feedback, Gain, Learner, LearnerState, Pick, Visitor
from .policies.two_level import AnyPolicy

_OWN_ID = re.compile(r"[0-9a-f]{32}.*-\d+$")


class Segment(NamedTuple):
    """Holds the visitors who meet all its conditions.

    Example:
        >>> young = Segment("young", [{"column": "age", "below": 30}])
        >>> young.holds({"Age": "24"}), young.holds({})
        (True, False)
    """

    name: str
    """For people."""
    conditions: list[dict[str, Any]]
    """Each has a `column`, and either `equals` ("" for missing) or the open bounds `above` and `below`."""

    def holds(self, visitor: Visitor) -> bool:
        """Whether a `visitor` with these attributes is in it. Case does not matter."""
        words = {str(name).casefold(): as_word(value) for name, value in visitor.items()}
        words |= {VISITOR_PREFIX + name: word for name, word in words.items()}  # as a decision log may call it
        return all(_meets(words.get(condition["column"].casefold(), ""), condition) for condition in self.conditions)


def _meets(word: str, condition: dict[str, Any]) -> bool:
    if "equals" in condition:
        return condition["equals"] == (word if isinstance(condition["equals"], str) else parse_number(word))
    return condition.get("above", -math.inf) < parse_number(word) < condition.get("below", math.inf)


class SegmentedLearner(Learner):
    """A visitor's first matching segment answers. The last takes everyone else."""

    kind = "segmented"

    def __init__(self, segments: Sequence[Segment], learners: Sequence[Learner]) -> None:
        if len(segments) != len(learners) or not segments or segments[-1].conditions:
            raise InputError("each segment needs a bandit, and the last must have no conditions")
        if len({learner.reward_scale for learner in learners}) > 1:
            raise InputError("the segments' bandits must have the same reward_scale")
        self.reward_scale = learners[-1].reward_scale
        self.segments, self._learners, self.policy = list(segments), list(learners), learners[-1].policy
        for number, learner in enumerate(learners):
            learner.id_suffix = f"-{number}"

    def accounts(self) -> dict[str, Learner]:
        names = (f" {json.dumps(segment.conditions, sort_keys=True)}" for segment in self.segments)
        return dict(zip(names, self._learners, strict=True))

    def for_visitor(self, visitor: Visitor | None) -> Learner:
        return self._learners[next(n for n, segment in enumerate(self.segments) if segment.holds(visitor or {}))]

    def for_decision(self, decision_id: str, visitor: Visitor | None) -> Learner:
        """A decision's ID ends in its segment's number, so its click needs no visitor."""
        if visitor is not None and not _OWN_ID.match(decision_id):
            return self.for_visitor(visitor)
        for learner in self._learners:
            if decision_id.endswith(learner.id_suffix):
                return learner
        raise InputError(f"{decision_id!r:.80} is not the ID of one of this bandit's decisions, so give its visitor")

    def select(self, visitor: Visitor | None) -> Any:
        return self.for_visitor(visitor).select(visitor)

    def select_many(self, k: int, among: list | None, exclude: list | None, visitor: Visitor | None) -> list:
        return self.for_visitor(visitor).select_many(k, among, exclude, visitor)

    def propose(self, k: int, among: list | None, exclude: list | None, visitor: Visitor | None) -> list[Pick]:
        return self.for_visitor(visitor).propose(k, among, exclude, visitor)

    def show(self, picks: list[Pick], visitor: Visitor | None) -> None:
        self.for_visitor(visitor).show(picks, visitor)

    def update_many(self, feedback: Feedback, visitor: Visitor | None) -> None:
        self.for_visitor(visitor).update_many(feedback, visitor)

    def credit(self, item: Hashable, reward: float, decision_id: str, visitor: Visitor | None) -> None:
        self.for_decision(decision_id, visitor).credit(item, reward, decision_id, visitor)

    def absorb(self, gains: list[Gain], details: Mapping[Any, list[Detail]]) -> None:
        self.for_visitor(None).absorb(gains, details)

    def warm_start(self, items: list, counts: np.ndarray, evidence: np.ndarray, visitor: Visitor | None) -> None:
        self.for_visitor(visitor).warm_start(items, counts, evidence, visitor)

    def require_late_feedback(self) -> None:
        for learner in self._learners:
            learner.require_late_feedback()

    def add(self, item: Hashable, cluster: Hashable, features: Features) -> None:
        # One segment's own bandit may have been given the item already. If all have it, the first says so.
        for learner in [own for own in self._learners if item not in own.items] or self._learners:
            learner.add(item, cluster, features)

    def remove(self, item: Hashable) -> None:
        for learner in [own for own in self._learners if item in own.items] or self._learners:
            learner.remove(item)

    def move(self, item: Hashable, cluster: Hashable) -> None:
        for learner in [own for own in self._learners if item in own.items] or self._learners:
            learner.move(item, cluster)

    def cluster_of(self, item: Hashable) -> Hashable:
        return self._learners[-1].cluster_of(item)

    def features_of(self, item: Hashable) -> Features:
        return self._learners[-1].features_of(item)

    def was_removed(self, item: Hashable) -> bool:
        return self._learners[-1].was_removed(item)

    @property
    def has_clusters(self) -> bool:
        return self._learners[-1].has_clusters

    @property
    def items(self) -> Mapping[Any, Any]:
        return self._learners[-1].items

    def counts(self, item: Hashable) -> tuple[float, float]:
        having = [own for own in self._learners if item in own.items] or self._learners
        shown, reward = zip(*(learner.counts(item) for learner in having), strict=True)
        return sum(shown), sum(reward)

    def beliefs(self, visitor: Visitor | None) -> list[Belief]:
        return self.for_visitor(visitor).beliefs(visitor)

    def probabilities(self, k: int, among: np.ndarray | None, visitor: Visitor | None, draws: int) -> np.ndarray:
        return self.for_visitor(visitor).probabilities(k, among, visitor, draws)

    def reseed(self, seed: int | None) -> None:
        for number, learner in enumerate(self._learners):
            learner.reseed(None if seed is None else seed + number)

    def with_policy(self, policy: AnyPolicy, seeded: bool) -> Learner:
        return SegmentedLearner(self.segments, [learner.with_policy(policy, seeded) for learner in self._learners])

    def state(self) -> LearnerState:
        parts = [learner.state() for learner in self._learners]
        return LearnerState(self.kind, values={"segments": list(map(list, self.segments))}, parts=parts)

    @classmethod
    def from_state(cls, state: LearnerState) -> Self:
        return cls([Segment(*segment) for segment in state.values["segments"]], list(map(Learner.restore, state.parts)))
