import dataclasses
import os
import re
import subprocess
import sys
from functools import partial

import pytest

from bandits import UCB1, UCB2, Bandit, EpsilonGreedy, First, Thompson, TwoLevel, parse_policy
from bandits.policies.registry import POLICIES
from tlbandit import InputError

from ..samples import Cycle


@pytest.mark.parametrize(
    "policy",
    [
        *(kind() for kind in POLICIES.values()),
        TwoLevel(UCB2(1, half_life=50), EpsilonGreedy(1e-7, decay=3)),
        Thompson(0.5, 20),
    ],
    ids=str,
)
def test_names_read_back(policy):
    assert parse_policy(str(policy)) == policy


def test_settings_in_any_order_and_case():
    assert parse_policy("Thompson: BETA=20 :half_life=9:alpha=2") == Thompson(2, 20, half_life=9)
    assert parse_policy("epsilon-greedy:decay=5:0.2") == parse_policy("epsilon-greedy:epsilon=0.2:decay=5")


def test_the_help_lists_every_policy(cli):
    assert set(POLICIES) <= set(re.findall(r"[\w-]+", re.sub(r"-\n +", "-", cli("run", "--help")[1])))


def test_policies_are_immutable():
    with pytest.raises(dataclasses.FrozenInstanceError):
        EpsilonGreedy().epsilon = 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("thomson", "did you mean 'thompson'"),
        ("epsilon-greedy:1.5", "between 0 and 1"),
        ("epsilon-greedy:nan", "between 0 and 1"),
        ("ucb2:lots", "must be a number"),
        ("ucb1:2", "takes no setting"),
        ("ucb1/ucb1/ucb1", "3 levels"),
        ("exp3:half-life=9", "no counts"),
        ("ucb1:half-life=0", "half_life must be 1 or more"),
        ("softmax:0", "above 0"),
        ("thompson:alfa=2", "did you mean 'alpha'"),
        ("thompson:beta=0", "between 0.01 and"),
        ("thompson:beta=1:beta=2", "given twice"),
        ("random:c=2", "it has none"),
        ("os.system", "unknown policy"),
    ],
)
def test_bad_names(name, message):
    with pytest.raises(InputError, match=message):
        parse_policy(name)


@pytest.mark.parametrize("level", [Thompson, "thompson", TwoLevel(UCB1(), UCB1()), Cycle(3, None)])
def test_a_level_must_be_a_policy(level):
    with pytest.raises(TypeError):
        TwoLevel(level, UCB1())


@pytest.mark.parametrize(
    ("policy", "expected"),
    [(TwoLevel(Cycle, First()), "acac"), (TwoLevel(First(), Cycle), "abab"), (partial(Cycle), "acbd")],
)
def test_a_plain_policy_works_at_either_level(policy, expected):
    bandit, chosen = Bandit(policy, list("abcd"), clusters={"a": 1, "b": 1, "c": 2, "d": 2}), ""
    for _ in range(4):
        chosen += bandit.select()
        bandit.update(chosen[-1], 1)
    assert chosen == expected


@pytest.mark.parametrize(
    ("answer", "error"), [(lambda: 7, InputError), (lambda: "a", TypeError), (lambda: 1 / 0, ZeroDivisionError)]
)
def test_a_plain_policys_faults_reach_the_caller(answer, error):
    faulty = type("Faulty", (Cycle,), {"select": staticmethod(answer)})
    with pytest.raises(error):
        Bandit(faulty, ["a", "b"]).select()


@pytest.mark.parametrize("place", ["flat", "above", "below"])
def test_a_plain_policy_that_raises_changes_no_counts(place):
    class Touchy(Cycle):
        fails = False

        def select(self):
            return 1 // (not Touchy.fails) - 1

        def update(self, arm, reward):
            return 1 / (1 - reward)

    policy = {"flat": Touchy, "above": TwoLevel(Touchy, UCB1()), "below": TwoLevel(UCB1(), Touchy)}[place]
    bandit = Bandit(policy, list("ab"), None if place == "flat" else {"a": 1, "b": 2})
    bandit.update("a", 0)
    Touchy.fails, before = True, bandit.beliefs()
    for call in (bandit.select, lambda: bandit.update("a", 1), lambda: bandit.update_many([("b", 0), ("a", 1)])):
        with pytest.raises(ZeroDivisionError):
            call()
        assert bandit.beliefs() == before and bandit._learner.layout.engine.bandits["total"][0] == 1


def test_bandits_is_light_and_works_without_a_writable_cache(tmp_path):
    (tmp_path / "file").touch()
    program = (
        "import sys, bandits; print(bandits.Bandit(bandits.First(), ['a']).select(),"
        "*{'pandas', 'sklearn', 'gensim', 'nltk', 'matplotlib', 'clustering', 'replay'} & set(sys.modules))"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache")}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "a\n"
