import json
import multiprocessing
import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bandits import UCB1, Bandit, EpsilonGreedy, Hierarchical, Random, Segment, SegmentedBandit, Thompson, parse_policy
from bandits.policies.registry import POLICIES
from tlbandit import InputError

from .. import twins
from ..samples import Cycle

NAMES = [*POLICIES, "thompson:half-life=30", "hierarchical:half-life=30", "first/ucb2"]
CASES = [(name, clustered) for name in NAMES for clustered in (False, True) if clustered or "/" not in name]
every_policy = pytest.mark.parametrize(("name", "clustered"), CASES)
every_counting_policy = pytest.mark.parametrize(("name", "clustered"), [own for own in CASES if own[0] != "contextual"])


def make(name, clustered, count=12, seed=0):
    return Bandit(
        parse_policy(name), range(count), {item: item % 3 for item in range(count)} if clustered else None, seed
    )


def serve(bandit, rounds, seed=0, **limits):
    rng, picks = np.random.default_rng(seed), []
    for _ in range(rounds):
        picks.append(bandit.select(**limits))
        bandit.update(picks[-1], rng.random() < 0.05 + 0.07 * (picks[-1] % 12))
    return picks


def test_any_sequence_of_calls_keeps_its_promises_within_bounds():
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-x",
        "-p",
        "no:cacheprovider",
        Path(__file__).with_name("machine.py"),
    ]
    done = subprocess.run(command, env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_an_item_that_left_before_its_trial_leaves_no_trace_in_a_file(tmp_path):
    bandit = Bandit(UCB1(), ["a", "b"])
    for item in range(300):
        bandit.add(item)
        assert [bandit.select(among=[item]) for _ in range(item % 2)] == [item] * (item % 2)
        bandit.remove(item)
        bandit.save(tmp_path / "b")
        bandit = Bandit.load(tmp_path / "b")
    assert bandit.items == ["a", "b"]


def test_segments_take_an_item_that_one_of_them_already_has():
    segments = [Segment("young", [{"column": "age", "below": 30}]), Segment("rest", [])]
    bandit = SegmentedBandit(segments, [Bandit(UCB1(), ["a"])] * 2)
    bandit.for_visitor(None).add("new")
    bandit.add("new")
    assert bandit.for_visitor({"age": 20}).items == bandit.items == ["a", "new"]
    with pytest.raises(InputError, match="already"):
        bandit.add("new")


def test_every_pick_and_update_takes_a_visitor():
    bandit, who = make("thompson", True), {"visitor": pd.Series({"device": "phone"})}
    bandit.update(bandit.select(**who), 0, **who)
    bandit.update_many([(item, 0) for item in bandit.select_many(2, **who)], **who)
    for decision in [bandit.decide(**who), *bandit.decide_many(2, **who)]:
        bandit.click(decision.id, decision.item, **who)
    assert np.sum([bandit.counts(item) for item in bandit.items], axis=0).tolist() == [6, 3]


@every_policy
def test_a_few_candidates_from_a_large_catalogue(name, clustered):
    bandit = make(name, clustered, 3_000)
    picks = serve(bandit, 500, among=[0, 12, 11, 2_401])
    assert set(picks) <= {0, 12, 11, 2_401}
    if name not in ("random", "first", "first/ucb2", "exp3"):  # whose steps are as small as the catalogue is large
        assert Counter(picks[250:]).most_common(1)[0][0] == 11


@pytest.mark.parametrize("name", ["epsilon-greedy:0", "softmax:0.01", "thompson", "ucb2", "hierarchical"])
@pytest.mark.parametrize("among", [None, [*range(12), "new"]])
def test_a_new_item_gets_tried(name, among):
    bandit = make(name, True, 2_000)
    bandit.warm_start({item: (1_000, 990 if item == 1 else 1) for item in range(2_000)})
    bandit.add("new", cluster=0)
    assert "new" in [bandit.select(among) for _ in range(10)]


@pytest.mark.parametrize("name", ["ucb1", "ucb2", "kl-ucb", "bayes-ucb", "hierarchical"])
@pytest.mark.parametrize("clustered", [False, True])
def test_pending_requests_are_spread_and_then_counted_once(name, clustered):
    bandit = make(name, clustered)
    bandit.warm_start({item: (5, 2 if item else 3) for item in range(12)})
    picks = [bandit.select() for _ in range(120)]
    assert len(set(picks)) >= 10
    bandit.update_many((item, 1) for item in reversed(picks))
    arms = bandit._learner.layout.engine.item_arms
    assert arms["shown"].sum() == 180 and sum(bandit.counts(item)[0] for item in range(12)) == 180


@pytest.mark.parametrize(
    ("call", "error"),
    [
        *((lambda b, reward=reward: b.update(1, reward), InputError) for reward in (float("nan"), -1, 1.5)),
        *((lambda b, reward=reward: b.update(1, reward), TypeError) for reward in ("0", None, [1])),
        (lambda b: b.update("1", 1), KeyError),
        (lambda b: b.update(None, 1), KeyError),
        (lambda b: b.update_many([(1, 1), (99, 1)]), KeyError),
        (lambda b: b.add(1, 0), InputError),
        (lambda b: b.add(99), InputError),
        (lambda b: b.add(99, []), TypeError),
        (lambda b: b.remove(99), KeyError),
        (lambda b: b.select(among=[]), InputError),
        (lambda b: b.select(exclude=range(12)), InputError),
        (lambda b: b.select(among=[1, 99]), KeyError),
        (lambda b: b.select(exclude="12"), TypeError),
        (lambda b: b.select(visitor="ann"), TypeError),
        (lambda b: b.select_many(-1), InputError),
        (lambda b: b.click("id", 1), InputError),
        (lambda b: b.warm_start({1: (5, 1), 2: (1, 2)}), InputError),
    ],
)
def test_a_mistake_raises_and_changes_nothing(call, error):
    bandit = make("thompson", True)
    with pytest.raises(error):
        call(bandit)
    assert bandit.items == make("thompson", True).items and serve(bandit, 50) == serve(make("thompson", True), 50)


@pytest.mark.parametrize(
    ("items", "clusters"),
    [([], None), (["a", "a"], None), ("ab", None), (["a", "b"], {"a": 1}), ([float("nan")], None)],
)
def test_bad_catalogues(items, clusters):
    with pytest.raises((InputError, TypeError)):
        Bandit(Random(), items, clusters)


def test_a_removed_item_may_stay_in_a_visitors_history():
    bandit = Bandit(UCB1(), ["a", "b"])
    bandit.remove("a")
    assert bandit.select(exclude=["a"]) == "b"
    bandit.remove("b")
    with pytest.raises(InputError, match="no item is eligible"):
        bandit.select()


def test_a_plain_policy_is_told_what_is_eligible():
    class Last(Cycle):
        def select(self, among=None):
            return self.arms - 1 if among is None else among[-1]

    assert Bandit(Last, list("abcd")).select_many(2, exclude=["d"]) == ["c", "b"]
    with pytest.raises(TypeError, match="among"):
        Bandit(Cycle, list("abcd")).select(exclude=["a"])


def decide_afresh(bandit, times, **limits):
    snapshot = bandit.__getstate__()
    for seed in range(times):
        bandit.__setstate__(snapshot)
        bandit._reseed(seed)
        yield bandit.decide(**limits)


@every_policy
@pytest.mark.parametrize("among", [None, [0, 1, 2, 3, 6, 7, 11]])
def test_propensities_are_the_frequencies_of_the_picks(name, clustered, among):
    bandit = make(name, clustered)
    bandit.warm_start({item: (4, item % 4) for item in range(12)})
    serve(bandit, 1)
    decisions = pd.DataFrame(decide_afresh(bandit, 400, among=among, exclude=[3]))
    assert (decisions["exact"] == ("thompson" not in name)).all()
    stated = decisions.groupby("item")["propensity"].mean()
    twins.assert_follows([*decisions["item"].value_counts().sort_index(), 0], [*stated, max(1 - stated.sum(), 0)])
    assert stated.max() <= 1


def test_a_cold_clustered_hierarchical_is_uniform_and_says_so():
    decisions = pd.DataFrame(decide_afresh(Bandit(Hierarchical(), range(40), {n: n % 10 for n in range(40)}), 800))
    assert np.allclose(decisions["propensity"], 0.025) and decisions["item"].nunique() == 40


def test_hierarchical_gives_a_hopeless_item_a_known_chance():
    bandit = Bandit(Hierarchical(), ["good", "bad"], seed=0)
    bandit.warm_start({"good": (5_000, 4_000), "bad": (5_000, 0)})
    decisions = pd.DataFrame(bandit.decide() for _ in range(5_000))
    bad = decisions[decisions["item"] == "bad"]
    assert len(bad) and (1 / bad["propensity"]).sum() == pytest.approx(5_000, abs=3 * 5_000 / len(bad) ** 0.5)


def test_thompsons_propensity_has_no_floor():
    bandit = Bandit(Thompson(), range(20_000), seed=0)
    bandit.warm_start({item: (10 + item * 1e-6, 1) for item in range(20_000)})  # all differ, and hardly
    stated = [decision.propensity * 20_000 for decision in decide_afresh(bandit, 10)]
    assert np.median(stated) == pytest.approx(1, rel=0.2)


@pytest.mark.parametrize("limits", [{"exclude": ["first"]}, {"among": [0, 1, "second"]}], ids=str)
def test_an_excluded_newcomer_does_not_block_the_next(limits):
    bandit = Bandit(EpsilonGreedy(0), range(2))
    bandit.warm_start({0: (100, 90), 1: (100, 1)})
    bandit.add("first")
    bandit.add("second")
    assert "second" in [bandit.select(**limits) for _ in range(10)] and "first" in [bandit.select() for _ in range(10)]


def test_feedback_may_outlive_its_item():
    bandit = Bandit(UCB1(), ["a", "b"])
    decision = bandit.decide(among=["a"])
    bandit.remove("a")
    assert [bandit.click(decision.id, "a") for _ in range(2)] == [True, False]
    bandit.update("a", 1)
    bandit.update_many([("a", 1), ("b", 1)])
    assert (bandit.items, bandit.counts("b")) == (["b"], (1, 1))


@pytest.mark.parametrize("name", ["thompson", "hierarchical", "ucb1"])
def test_a_moved_item_is_as_if_it_had_always_been_there(name):
    moved, counts = make(name, True), {item: (50, item) for item in range(12)}
    twin = Bandit(moved.policy, range(12), {item: "new" if item == 11 else item % 3 for item in range(12)})
    for bandit in (moved, twin):
        bandit.warm_start(counts)
    moved.move(11, "new")
    assert moved.probabilities() == pytest.approx(twin.probabilities(), abs=0.005)
    assert [own[:5] for own in moved.beliefs()] == [own[:5] for own in twin.beliefs()]


@pytest.mark.parametrize(("old", "new"), [("random", "thompson"), ("hierarchical", "ucb1"), ("exp3", "hierarchical")])
@pytest.mark.parametrize("clustered", [False, True])
def test_another_policy_knows_what_the_first_did(old, new, clustered):
    bandit, twin = make(old, clustered), make(new, clustered)
    serve(bandit, 300)
    bandit.click((decision := bandit.decide()).id, decision.item)
    bandit.select()
    twin.warm_start({item: bandit.counts(item) for item in bandit.items})
    heir = bandit.with_policy(parse_policy(new))
    assert heir.policy == twin.policy != bandit.policy and not heir.click(decision.id, decision.item)
    assert heir.beliefs() == twin.beliefs()


def test_a_late_click_counts_once_and_is_logged(tmp_path):
    bandit = Bandit(EpsilonGreedy(), ["007", 7]).log_to(tmp_path / "log.jsonl")
    first, second = bandit.decide_many(2, visitor={"device": "phone"})
    assert (first.position, second.position, bandit.counts(first.item)) == (1, 2, (1, 0))
    assert [bandit.click(first.id, first.item) for _ in range(2)] == [True, False] and bandit.counts(first.item) == (
        1,
        1,
    )
    lines = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    assert [(line["decision_id"], line["reward"]) for line in lines] == [(first.id, 0), (second.id, 0), (first.id, 1)]
    assert lines[0]["device"] == "phone" and lines[0]["propensity"] == 0.5


def test_beliefs():
    bandit = Bandit(Thompson(), list("abc"), {"a": "x", "b": "x", "c": "y"})
    bandit.warm_start({"a": (100, 30), "b": (10, 1)})
    table = pd.DataFrame(bandit.beliefs()).set_index(["kind", "id"])
    assert table.loc["item", "a"].tolist() == pytest.approx(
        ["x", 100, 30, 31 / 102, *stats.beta(31, 71).interval(0.95)]
    )
    assert table.loc["cluster", "x"][["shown", "reward"]].tolist() == [110, 31]


def test_hierarchical_believes_of_an_untried_item_what_its_cluster_shows():
    bandit = Bandit(Hierarchical(), range(200), {item: item % 2 for item in range(200)})
    bandit.warm_start({item: (200, 40 if item % 2 else 4) for item in range(2, 200)})
    means = {belief.id: belief.mean for belief in bandit.beliefs() if belief.kind == "item"}
    assert [means[0], means[1]] == pytest.approx([0.02, 0.2], rel=0.15)


def test_eight_threads_lose_nothing():
    bandit, interval = make("ucb1", True), sys.getswitchinterval()

    def work(thread):
        counts = Counter()
        for turn in range(12_500):
            item = bandit.select() if turn % 50 else bandit.select_many(2, exclude=[thread])[0]
            bandit.update(item, item % 2)
            counts[item] += 1
            if turn % 500 == 0:
                bandit.add(100 + turn + thread, thread)
        return counts

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            totals = sum(pool.map(work, range(8)), Counter())
    finally:
        sys.setswitchinterval(interval)
    assert totals.total() == 100_000 and all(
        bandit.counts(item) == (count, count * (item % 2)) for item, count in totals.items()
    )


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("name", ["random", "thompson"])
@pytest.mark.parametrize(("seed", "streams"), [(None, 2), (3, 1)])
def test_forks_draw_their_own_numbers_unless_seeded(name, seed, streams):
    bandit, context = make(name, False, 1_000, seed), multiprocessing.get_context("fork")
    bandit.select()
    results = context.SimpleQueue()
    for _ in range(2):
        child = context.Process(target=lambda: results.put(tuple(bandit.select() for _ in range(9))))
        child.start()
        child.join()
    assert len({results.get(), results.get()}) == streams


@pytest.mark.parametrize("policy", ["hierarchical", "thompson"])
def test_clusters_that_come_and_go_seldom_make_a_large_catalogue_be_laid_out_anew(policy):
    items = range(10_000)
    bandit = Bandit(parse_policy(policy), items, {item: item % 10 for item in items}, seed=0)
    bandit.update(7, 1)
    layouts = 0
    for number in range(1_000):
        engine = bandit._learner.layout.engine
        bandit.add("new", f"cluster {number}")
        assert bandit.select(among=["new"]) == "new"
        bandit.remove("new")
        assert bandit.select() in items
        layouts += bandit._learner.layout.engine is not engine
    assert layouts < 15
    assert bandit.counts(7) == (1, 1.0)
