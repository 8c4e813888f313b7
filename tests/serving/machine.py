"""Any sequence of a `Bandit`'s calls, against a plain model. test_bandit.py runs this with bounds checks on."""

import copy
import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from bandits import Bandit, InputError, Segment, SegmentedBandit, parse_policy
from bandits.engine import serve
from bandits.policies.registry import POLICIES

from .. import own_policies  # noqa: F401

NAMES = [*POLICIES, "hierarchical:half-life=5", "ucb-tuned:half-life=3", "exp3/ucb2", "tests.own_policies.Sticky"]
NUMBERS, REWARDS, VISITORS = (
    st.integers(0, 30),
    st.sampled_from([0, 0.5, 1]),
    st.sampled_from([None, {"kind": "x"}, {"kind": "y", "age": 30}, {"age": 1e9, "tags": ["a", "b"]}]),
)


class Machine(RuleBasedStateMachine):
    name = ""

    @initialize(count=st.sampled_from([1, 3, 1_100]), clustered=st.booleans(), segmented=st.booleans())
    def start(self, count, clustered, segmented):
        self.clustered, self.segmented, self.folder = clustered or "/" in self.name, segmented, Path(tempfile.mkdtemp())
        clusters = {item: item % 3 for item in range(count)} if self.clustered else None
        self.bandit = Bandit(parse_policy(self.name), range(count), clusters, seed=0)
        if segmented:
            segments = [Segment("x", [{"column": "kind", "equals": "x"}]), Segment("rest", [])]
            self.bandit = SegmentedBandit(segments, [self.bandit] * 2)
        self.model, self.unclicked = {item: np.zeros(2) for item in range(count)}, []

    def teardown(self):
        if hasattr(self, "folder"):
            self.bandit.close()
            shutil.rmtree(self.folder)

    def known(self, number):
        return list(self.model)[-1 - number % len(self.model)]

    @rule(item=NUMBERS, cluster=st.integers(0, 5))
    def add(self, item, cluster):
        if item in self.model:
            with pytest.raises(InputError):
                self.bandit.add(item, cluster if self.clustered else None)
        else:
            self.bandit.add(item, cluster if self.clustered else None, {"year": item, "tags": list("abcde")[:cluster]})
            self.model[item] = np.zeros(2)
            assert self.bandit.select(among=[item]) == item

    @precondition(lambda self: self.model)
    @rule(number=NUMBERS, many=st.sampled_from([1, 1, 1, 1_050]))
    def remove(self, number, many):
        for _ in range(min(many, len(self.model))):
            self.bandit.remove(item := self.known(number))
            del self.model[item]
        self.unclicked = [decision for decision in self.unclicked if decision.item in self.model]

    @precondition(lambda self: self.model and self.clustered)
    @rule(number=NUMBERS, cluster=st.integers(0, 5))
    def move(self, number, cluster):
        self.bandit.move(self.known(number), cluster)

    @precondition(lambda self: self.model)
    @rule()
    def hand_over(self):
        self.bandit = self.bandit.with_policy(self.bandit.policy)

    @rule(times=st.integers(1, 8))
    def add_remove_save_load(self, times):
        for item in range(-times, 0):
            self.bandit.add(item, 0 if self.clustered else None)
            self.bandit.remove(item)
            self.copy("file")

    @rule(how=st.sampled_from(["file", "pickle", "deepcopy"]))
    def copy(self, how):
        if how == "file":
            self.bandit.save(self.folder / "b")
            self.bandit = Bandit.load(self.folder / "b")
        else:
            self.bandit = pickle.loads(pickle.dumps(self.bandit)) if how == "pickle" else copy.deepcopy(self.bandit)

    @precondition(lambda self: self.model)
    @rule(rounds=st.integers(1, 40), reward=REWARDS, visitor=VISITORS)
    def serve(self, rounds, reward, visitor):
        for turn in range(rounds):
            item = self.bandit.select(visitor=visitor)
            if turn % 7:
                self.bandit.update(item, reward * (turn % 3 > 0), visitor=visitor)
                self.model[item] += 1, reward * (turn % 3 > 0)
            assert item in self.model

    @rule(
        k=st.integers(0, 4),
        among=st.none() | st.sets(NUMBERS),
        exclude=st.sets(NUMBERS),
        decide=st.booleans(),
        visitor=VISITORS,
    )
    def pick(self, k, among, exclude, decide, visitor):
        among, exclude = ((own and self.model and set(map(self.known, own))) or None for own in (among, exclude))
        eligible, call = (
            set(among or self.model) - (exclude or set()),
            self.bandit.decide_many if decide else self.bandit.select_many,
        )
        if not eligible:
            with pytest.raises(InputError, match="no item is eligible"):
                call(k, among, exclude, visitor)
            return
        picks = call(k, among, exclude, visitor)
        items = [decision.item for decision in picks] if decide else picks
        assert len(set(items)) == len(items) == min(k, len(eligible)) and set(items) <= eligible
        for decision in picks if decide else ():
            assert 0 < decision.propensity <= 1 + 1e-9
            self.model[decision.item] += 1, 0
            self.unclicked.append(decision)

    @precondition(lambda self: self.unclicked)
    @rule(number=NUMBERS, reward=REWARDS)
    def click(self, number, reward):
        decision = self.unclicked.pop(number % len(self.unclicked))
        assert [self.bandit.click(decision.id, decision.item, reward) for _ in range(2)] == [True, False]
        self.model[decision.item] += 0, reward

    @precondition(lambda self: self.model)
    @rule(numbers=st.sets(NUMBERS), reward=REWARDS, warm=st.booleans(), visitor=VISITORS)
    def teach(self, numbers, reward, warm, visitor):
        items, times = set(map(self.known, numbers)), 50 if warm else 1
        with pytest.raises(KeyError):
            self.bandit.update_many([*((item, 1) for item in items), ("unknown", 1)])
        if warm:
            self.bandit.warm_start(dict.fromkeys(items, (times, times * reward)), visitor=visitor)
        else:
            self.bandit.update_many([(item, reward) for item in items], visitor=visitor)
        for item in items:
            self.model[item] += times, times * reward

    @precondition(lambda self: self.model)
    @rule(number=NUMBERS)
    def share_and_log(self, number):
        with self.bandit.log_to(self.folder / "log.jsonl").share(
            self.folder / "counts.db", str(len(list(self.folder.iterdir()))), None
        ):
            self.bandit.update(self.known(number), 1)
        self.model[self.known(number)] += 1, 1
        (self.folder / "counts.db").rename(self.folder / f"{len(list(self.folder.iterdir()))}.db")

    @precondition(lambda self: self.model)
    @rule(visitor=VISITORS)
    def ask(self, visitor):
        beliefs = [belief for belief in self.bandit.beliefs(visitor) if belief.kind == "item"]
        assert {belief.id for belief in beliefs} == set(self.model) and all(0 <= belief.mean <= 1 for belief in beliefs)

    @invariant()
    def counts_agree(self):
        assert sorted(self.bandit.items) == sorted(self.model)
        assert all(self.bandit.counts(item) == tuple(counts) for item, counts in self.model.items())


def test_bounds_are_checked():
    bandit = Bandit(parse_policy("ucb1"), range(3))
    with pytest.raises(IndexError):
        serve.update(bandit._learner.layout.address, 3, 1.0, 1.0)


@pytest.mark.parametrize("name", NAMES)
def test_any_sequence_of_calls(name):
    run_state_machine_as_test(
        type("Machine", (Machine,), {"name": name}), settings=settings(max_examples=7, stateful_step_count=25)
    )
