"""Compiled policies from outside the project, and subclasses of ours."""

import math
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import replay
from bandits import UCB1, Bandit, BayesUCB, First, InputError, Random, Thompson, parse_policy
from bandits.compiled import ArmState, CompiledPolicy, IndexPolicy
from bandits.policies.registry import POLICIES
from bandits.testing import check_policy

from ..own_policies import Padded, Sticky
from ..samples import COMMAND, click_log

SETTINGS = [
    "thompson:alpha=0.5:beta=20",
    "bayes-ucb:alpha=2:beta=9",
    "epsilon-greedy:0.5:decay=30",
    "ucb-tuned:half-life=50",
]


@pytest.mark.parametrize(
    "policy",
    [*map(parse_policy, [*sorted(POLICIES.keys() - {"contextual"}), *SETTINGS]), Padded(padding=3), Sticky()],
    ids=str,
)
def test_policies_pass_the_shipped_checks(policy):
    assert check_policy(policy, order_matters=policy == First()) is None


class Careless(CompiledPolicy):
    def select(self, arms, rng):
        return rng.below(arms.size)


class Unseeded(CompiledPolicy):
    def select(self, arms, rng):
        arm = np.random.randint(arms.size)  # noqa: NPY002
        return arm if arms.is_eligible(arm) else arms.any_eligible(rng)

    def propensity(self, arms, arm, rng):
        return 0.5 / arms.eligible_count


class Fickle(IndexPolicy):
    def level(self, total, count):
        return 0.0 if total % 2 else 1.0

    def index(self, arm, level):
        return (arm.reward + 1) / (arm.shown + 2) + level * 3 / (arm.shown + 1)


@pytest.mark.parametrize(
    ("policy", "faults"),
    [
        (Careless(), ["not an eligible arm"]),
        (Unseeded(), ["same seed gives other picks", "loaded copy", "propensities are not"]),
        (First(), ["order of the items"]),
        (Fickle(), ["fall as rounds pass"]),
    ],
)
def test_the_checks_name_what_is_wrong(policy, faults):
    with pytest.raises(AssertionError) as raised:
        check_policy(policy)
    assert [fault for fault in faults if fault not in str(raised.value)] == [], raised.value


def test_it_runs_repeats_resumes_exports_and_loads_from_the_command_line(tmp_path, monkeypatch):
    def command(*arguments):
        done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
        return done.stdout + done.stderr

    monkeypatch.chdir(tmp_path)
    source = (Path(__file__).parents[1] / "own_policies.py").read_text()
    Path("mine.py").write_text(source)
    click_log([0.3, 0.1, 0.05], 6_000).to_csv("log.csv", index=False)
    name = "mine.Padded:padding=4:boldness=0.1:uses-root=false"
    run = ["run", "log.csv", "--policy", name, "--rounds", 500, "--replicates", 5, "--out", "first"]
    assert name in command(*run)
    command("run", "--experiment", "first/settings.toml", "--out", "second")
    assert Path("first/results.csv").read_text() == Path("second/results.csv").read_text()
    assert "already finished" in command(*run)
    assert "Exported" in command("export", "first", "--out", "b")
    assert "import its module first" in command("estimate", "log.csv", "--target", "b")
    assert "snips" in command("estimate", "log.csv", "--target", "b", "--policy", "mine.Padded")
    program = "import mine, bandits; b = bandits.Bandit.load('b'); print(b.policy, b.select())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == f"{name} 0\n"
    Path("mine.py").write_text(source.replace("return reward / shown", "return -reward / shown"))
    assert "has changed since the run" in command("export", "first", "--out", "c")
    command(*run, "--overwrite")
    assert pd.read_csv("first/results.csv")["ctr"][0] < 0.1 < 0.25 < pd.read_csv("second/results.csv")["ctr"][0]


def test_a_run_of_objects_repeats_from_its_folder(tmp_path):
    settings = {"clusters": "category", "rounds": 300, "replicates": 4, "half_life": 200}
    table = replay.run("world:items=30", policies=[Sticky(rate=0.5), Thompson(beta=9)], out=tmp_path, **settings)
    assert set(table["policy"]) == {"tests.own_policies.Sticky:rate=0.5", "thompson:beta=9"}
    assert table.equals(replay.run(experiment=tmp_path / "settings.toml"))


def test_declared_state_follows_its_arm_when_the_catalogue_changes():
    bandit = Bandit(Sticky(patience=10**6), range(3_000), {item: item % 3 for item in range(3_000)})
    bandit.update(1_501, 1)
    for item in range(1_500):
        bandit.remove(item)
    for item in range(3_000, 3_100):
        bandit.add(item, item % 5)
    assert {bandit.select() for _ in range(20)} - set(range(3_000, 3_100)) == {1_501}
    engine = bandit._learner.layout.engine
    assert np.flatnonzero(engine.levels[1].state["average"] != 0.5).tolist() == [bandit._learner.catalogue.slots[1_501]]


def test_state_that_select_changes_is_kept_among_few_candidates():
    bandit = Bandit(Sticky(patience=2), range(5_000), seed=0)
    bandit.update(7, 1)
    picks = [bandit.select(among=range(50)) for _ in range(12)]
    assert picks[:2] == [7, 7] and len(set(picks)) > 3


class Contrary(Thompson):
    def select(self, arms, rng):
        worst = arms.any_eligible(rng)
        for arm in range(arms.size):
            if arms.is_eligible(arm) and arms.reward[arm] < arms.reward[worst]:
                worst = arm
        return worst


def test_a_subclass_is_not_taken_for_its_parent(tmp_path):
    settings = {
        "data": "world:items=5,ctr=0.3",
        "clusters": "none",
        "rounds": 2_000,
        "replicates": 5,
        "out": tmp_path / "out",
    }
    parent = replay.run(policies=[Thompson()], **settings)["ctr"][0]
    table = replay.run(policies=["thompson", Contrary()], overwrite=True, **settings)
    assert table["policy"].tolist() == ["thompson", f"{__name__}.Contrary"]
    assert table["ctr"][0] == parent > 1.5 * table["ctr"][1]
    bandit = Bandit(Contrary(beta=3), ["a", "b"])
    bandit.warm_start({"a": (100, 90), "b": (100, 1)})
    bandit.save(tmp_path / "b")
    loaded = Bandit.load(tmp_path / "b")
    assert loaded.policy == Contrary(beta=3) != Thompson(beta=3) and loaded.select() == "b"
    with pytest.raises(TypeError, match="no known propensities"):  # the parent's would be wrong
        loaded.decide()


def test_a_subclass_inherits_no_shortcut_that_its_own_methods_break():
    class Lowest(BayesUCB):
        def index(self, arm, level):
            return -arm.reward

    class Greedy(Random):
        def select(self, arms, rng):
            return int(arms.reward.argmax())

    for kind, expected in ((Lowest, 0), (Greedy, 9)):
        bandit = Bandit(kind(), range(10))
        bandit.warm_start({item: (100, item) for item in range(10)})
        assert {bandit.select() for _ in range(20)} == {expected}


def test_two_policies_with_one_label_are_refused():
    class Impostor(UCB1):
        name = "ucb1"

    for policies in (["ucb1", Impostor()], [Impostor(), "ucb1"]):
        with pytest.raises(InputError, match="two different policies are called 'ucb1'"):
            replay.run("world", policies=policies)


@pytest.mark.parametrize(
    ("parent", "body", "message"),
    [
        (Thompson, {"select": lambda self: 0}, r"takes \(self, arms, rng\)"),
        (Thompson, {"update": lambda self, arm, reward: 0}, r"takes \(self, arms, arm, shown, reward\)"),
        (Thompson, {"select_kernel": staticmethod(lambda arms, rng: 0)}, "never be called; did you mean select"),
        (UCB1, {"indx": lambda self, arm, level: 0}, "did you mean index"),
        (Thompson, {"beta": 20}, "would have no effect"),
        (UCB1, {"__annotations__": {"extra": float}, "extra": 1.0}, "@dataclass"),
        (IndexPolicy, {}, "needs a method index"),
        (CompiledPolicy, {}, "needs a method select"),
    ],
)
def test_a_class_that_would_not_do_what_it_says_is_refused(parent, body, message):
    with pytest.raises(TypeError, match=message):
        type("Mine", (parent,), body)()


@dataclass(frozen=True)
class Faulty(CompiledPolicy):
    fault: int = 0
    seen = ArmState()

    def select(self, arms, rng):
        if self.fault == 1 and arms.eligible_count < arms.size - 1:
            raise KeyError("mine")
        return -1 if self.fault == 2 else arms.any_eligible(rng)

    def update(self, arms, arm, shown, reward):
        self.seen[arm + 10**9] = reward


def test_faults_in_compiled_code_reach_the_caller():
    bandit = Bandit(Faulty(1), range(4), seed=0)
    with pytest.raises(KeyError, match="mine"):
        bandit.select_many(4)
    with pytest.raises(IndexError):
        bandit.update(0, 1)
    assert bandit.counts(0) == (0, 0) and {bandit.select() for _ in range(99)} == {0, 1, 2, 3}
    with pytest.raises(InputError, match=r"Faulty:fault=2 failed.*not an eligible arm"):
        replay.run("world:items=5", policies=Faulty(2), clusters="none")


def test_an_index_that_is_no_number_and_code_that_does_not_compile():
    class Untried(IndexPolicy):
        def index(self, arm, level):
            return arm.reward / arm.shown + math.sqrt(level)

    class Typo(IndexPolicy):
        def index(self, arm, level):
            return self.nothing

    with pytest.raises(ArithmeticError, match="also for an untried arm"):
        Bandit(Untried(), range(3)).select()
    with pytest.raises(InputError, match=r"(?s)does not compile.*no setting, state or method called 'nothing'"):
        Bandit(Typo(), range(3))
