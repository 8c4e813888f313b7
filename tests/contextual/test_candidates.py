"""Candidates' features, such as a ranker's scores, in a served bandit."""

import copy
import json
import math
import warnings
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import rankdata

from bandits import Bandit, Contextual, Hierarchical, InputError
from bandits.checks import as_columns
from bandits.features.candidates import ORDER, SCORE, encode_candidates
from bandits.learners.contextual import calls

ITEMS = [f"i{number}" for number in range(40)]


def requests(count, seed=0, size=10):
    """Yield candidates, each with a hidden appeal for this one request, and a draw that decides its click."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        items = rng.choice(ITEMS, size, replace=False).tolist()
        yield dict(zip(items, rng.normal(size=size).tolist(), strict=True)), rng.random()


def share_of_best(workers, describe, rounds=4_000, amount=None, slate=1, uses_update=False):
    """Serve requests whose appeal `describe` turns into features, and return the late picks' share of the best rate."""
    earned = best = 0.0
    for turn, (appeal, luck) in enumerate(requests(rounds)):
        bandit = workers[turn % len(workers)]
        among = {item: describe(value) for item, value in appeal.items()}
        if uses_update:
            item = bandit.select(among)
            bandit.update(item, luck < expit(appeal[item] - 2.5))
        else:
            decisions = bandit.decide_many(slate, among)
            item = decisions[0].item
            for position, decision in enumerate(decisions):
                if (luck + position / 3) % 1 < expit(appeal[decision.item] - 2.5):
                    workers[(turn + 1) % len(workers)].click(decision.id, decision.item, amount)
        if turn % 200 == 0 and len(workers) > 1:
            for worker in workers:
                worker.sync()
        if turn > rounds / 2:
            earned += expit(appeal[item] - 2.5)
            best += expit(max(appeal.values()) - 2.5)
    return earned / best


@settings(deadline=None, derandomize=True, max_examples=150)
@given(st.lists(st.none() | st.integers(-5, 5) | st.floats(-1e6, 1e6) | st.just(math.nan), min_size=1, max_size=12))
def test_scores_are_encoded_as_their_definition_says(scores):
    encoded = encode_candidates({"score": scores}, len(scores))
    values = np.array(scores, float)
    known = values[~np.isnan(values)]
    if len(known) and known.std() > 1e-6 * np.abs(known).max() > 1e-20:
        assert encoded[SCORE] == pytest.approx(np.nan_to_num((values - known.mean()) / known.std()), abs=1e-3)
    keys = np.where(np.isnan(values), np.inf, -values)
    ranks = rankdata(keys) if len(set(keys)) > 1 else np.arange(1, len(keys) + 1)
    assert encoded[ORDER] == pytest.approx(np.log(np.arange(1, len(keys) + 1)).mean() - np.log(ranks), abs=1e-5)


@pytest.mark.parametrize("items", [40, 40_000], ids=["every item has a row", "only shown items have one"])
def test_the_kernels_score_a_candidate_as_its_posterior_does(items):
    rng = np.random.default_rng(0)
    features = {f"i{number}": {"genre": "abc"[number % 3]} for number in range(items)}
    bandit = Bandit(Contextual(), features, features=features, seed=0)
    for appeal, luck in requests(600):
        visitor = {"device": rng.choice(["tv", "pc"]), "age": rng.random()}
        decision = bandit.decide(
            {item: {"score": value, "near": luck * value**2} for item, value in appeal.items()}, visitor=visitor
        )
        bandit.click(decision.id, decision.item, luck < 0.2)
    learner = bandit._learner
    model, keys = learner.model, learner.model.encoder.candidate_keys
    assert len(keys) == 3 and model.is_dense == (items == 40)
    model.refit()
    model.scratch["candidate_values"][:] = values = rng.normal(size=(3, model.slots))
    row = model.encoder.encode(visitor)
    calls.predict(model.address, row.buffer_info()[0], True)
    found = np.column_stack([model.scratch["scores"], model.scratch["variances"]])[[*range(40), items - 1]]
    expected = []
    for slot in [*range(40), items - 1]:
        joined = learner.describer._joined(row, list(zip(keys, values[:, slot], strict=True)))
        learner._give_rows([slot])
        expected.append(calls.score(learner.model.address, joined.buffer_info()[0], slot, 0))
    assert found == pytest.approx(np.array(expected), rel=0.01, abs=0.01)


@pytest.mark.parametrize(
    "among",
    [
        {"i3": 0.2, "i1": 0.9, "i2": 0.5, "i4": 0.1},
        {"i3": {"score": -5}, "i1": {"score": 900}, "i2": {"score": "70"}, "i4": {"score": -6}},
        {"i1": {"a": 1}, "i2": {"a": 3}, "i3": {"a": 2}, "i4": {}},
        [{"item": "i2", "score": 2}, {"item": "i1", "score": 3}, {"item": "i3", "score": 1}],
    ],
)
def test_without_data_it_follows_the_callers_order(among):
    features = {item: {"price": number**2} for number, item in enumerate(ITEMS)}
    pages = [Bandit(Contextual(), ITEMS, features=features, seed=seed).select_many(3, among) for seed in range(50)]
    assert pages.count(["i1", "i2", "i3"]) >= 47


@pytest.mark.parametrize(
    ("describe", "least"),
    [
        (lambda value: value, 0.95),
        (lambda value: 1e9 + 1e6 * math.exp(value), 0.95),
        (lambda value: -value, 0.9),  # A ranker that is wrong is overruled.
        (lambda value: {"noise": hash(value) % 97, "distance": -value}, 0.9),
        (lambda value: {"score": value} if hash(value) % 4 else {}, 0.8),
        (lambda value: {"source": "trending" if value > 1 else "other", "title": str(value) + "x"}, 0.75),
        (lambda value: {"model": {"ctr": value}}, 0.9),
    ],
    ids=["bare", "any scale", "reversed", "several", "some missing", "names", "nested"],
)
def test_it_learns_what_the_features_are_worth(describe, least):
    assert share_of_best([Bandit(Contextual(), ITEMS, seed=0)], describe) > least


def test_without_features_the_same_requests_earn_far_less():
    assert share_of_best([Bandit(Contextual(), ITEMS, seed=0)], lambda value: None) < 0.5


@pytest.mark.parametrize(
    ("settings", "serving"),
    [
        ({}, {"slate": 3}),
        ({}, {"uses_update": True}),
        ({"reward_scale": 50}, {"amount": 40}),
        ({"half_life": 1_500}, {}),
    ],
)
def test_features_work_with_slates_updates_amounts_and_fading(settings, serving):
    bandit = Bandit(
        Contextual(half_life=settings.get("half_life")), ITEMS, seed=0, reward_scale=settings.get("reward_scale")
    )
    assert share_of_best([bandit], lambda value: {"distance": -value}, **serving) > 0.87


def test_workers_and_a_later_one_learn_the_weights_from_each_other(store):
    workers = [Bandit(Contextual(), ITEMS, seed=seed).share(store, every=None) for seed in range(2)]
    assert share_of_best(workers, lambda value: {"distance": -value}) > 0.87
    with Bandit(Contextual(), ITEMS, seed=5).share(store, every=None) as late:
        hits = [
            late.select({item: {"distance": -value} for item, value in appeal.items()}) == max(appeal, key=appeal.get)
            for appeal, _ in requests(200, 1)
        ]
    assert np.mean(hits) > 0.6
    for worker in workers:
        worker.close()


def test_propensities_are_the_true_probabilities_and_survive_a_file(tmp_path):
    bandit = Bandit(Contextual(), ITEMS, seed=0, histories=[ITEMS[start : start + 5] for start in range(35)])
    share_of_best([bandit], lambda value: round(1e6 * value) % 7, rounds=1_500)
    request = {"among": dict.fromkeys(ITEMS[:-1], 1.0) | {ITEMS[-1]: 0.0}, "history": ["i7"], "exclude": ["i9"]}
    bandit.save(tmp_path / "b")
    assert (
        Bandit.load(tmp_path / "b").decide_many(3, **request)[2][2:]
        == copy.deepcopy(bandit).decide_many(3, **request)[2][2:]
    )
    stated = {
        decision.item: decision.propensity
        for seed in range(60)
        for decision in [Bandit.load(tmp_path / "b", seed).decide(**request)]
    }
    bandit._learner.describer.learn_request = lambda *_: None
    counts = Counter(bandit.select(**request) for _ in range(20_000))
    assert len(stated) > 1 and "i9" not in counts
    assert {item: counts[item] / 20_000 for item in stated} == pytest.approx(stated, abs=0.012)


def test_excluded_and_removed_candidates_do_not_shift_the_others_features():
    bandit = Bandit(Contextual(), ITEMS, seed=0)
    bandit.remove("i0")
    assert bandit.select_many(2, {"i0": 9, "i1": 8, "i2": 1, "i3": 7, "i4": 3}, exclude=["i1"]) == ["i3", "i4"]


def test_another_policy_says_once_that_it_cannot_use_them_and_logs_them(tmp_path):
    bandit = Bandit(Hierarchical(), ITEMS).log_to(log := tmp_path / "log.jsonl")
    with pytest.warns(UserWarning, match="hierarchical cannot use the candidates' scores"):
        assert bandit.decide({"i1": 0.5, "i2": 0.1}).item in ("i1", "i2")
    with warnings.catch_warnings(action="error"):
        bandit.decide({"i1": 0.5})
    assert json.loads(json.loads(log.read_text().splitlines()[0])["among_features"]) == {"score": [0.5, 0.1]}
    with pytest.warns(UserWarning, match="history"):
        Bandit(Hierarchical(), ITEMS).select(history=["i1"])
    with pytest.raises(InputError, match="cannot use histories"):
        Bandit(Hierarchical(), ITEMS, histories=[["i1"]])


@pytest.mark.parametrize(
    ("among", "error", "message"),
    [
        ({"i1": "high"}, TypeError, "a score or a dict"),
        ({"i1": {str(name): 1 for name in range(51)}}, InputError, "at most 50"),
        ([{"score": 1}], InputError, "needs an 'item'"),
        ({"other": 1.0}, KeyError, "not in this bandit"),
        ({}, InputError, "no item is eligible"),
    ],
)
def test_bad_candidates_get_a_clear_error(among, error, message):
    with pytest.raises(error, match=message):
        Bandit(Contextual(), ITEMS).decide(among)


VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)
FUZZED = Bandit(Contextual(), ITEMS, seed=0)


@settings(deadline=None, derandomize=True, max_examples=200)
@given(
    st.dictionaries(st.sampled_from(ITEMS), st.dictionaries(st.sampled_from(["score", "a", "id"]), VALUES), min_size=1)
)
def test_any_values_leave_the_model_sound(among):
    assert all(len(values) == len(among) for values in as_columns(list(among.values())).values())
    for decision in FUZZED.decide_many(2, among):
        assert (
            decision.item in among and 0 < decision.propensity <= 1 + 1e-9 and FUZZED.click(decision.id, decision.item)
        )
    assert np.isfinite(FUZZED._learner.model.arrays["means"]).all()


def test_what_a_bandit_requires_is_enforced_and_saved(tmp_path):
    bandit = Bandit(Hierarchical(), ["a", "b"])
    bandit.requires = ["no repeats"]
    bandit.save(tmp_path / "b")
    bandit = Bandit.load(tmp_path / "b")
    for pick in (bandit.select, bandit.decide, bandit.for_visitor().select):
        with pytest.raises(InputError, match="never shows a visitor what they have already chosen"):
            pick()
    assert {bandit.select(history=["a", "gone"]) for _ in range(30)} == {"b"}
    assert bandit.select(exclude=None) and bandit.select(history=[]) and bandit.select(["a"])
    bandit.requires = ["candidates", "scores"]
    for among, message in [(None, "pass them in `among`"), (["a"], "each candidate's scores")]:
        with pytest.raises(InputError, match=message):
            bandit.decide_many(2, among)
    assert bandit.counts("a") == (0, 0)


def test_beliefs_are_about_the_candidates_that_get_shown():
    """The bandit shows the best-scored candidates, which earn several times as much as a middling one would."""
    bandit = Bandit(Contextual(), ITEMS, seed=0)
    for appeal, luck in requests(6_000):
        decision = bandit.decide(appeal)
        if luck < expit(appeal[decision.item] - 3):
            bandit.click(decision.id, decision.item)
    beliefs = bandit.beliefs()
    shown = [belief.shown for belief in beliefs]
    observed = sum(belief.reward for belief in beliefs) / sum(shown)
    assert np.average([belief.mean for belief in beliefs], weights=shown) == pytest.approx(observed, rel=0.15)
