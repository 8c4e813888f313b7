"""Exp3 divides each reward by the propensity that its pick had, whenever and however the reward comes."""

import copy
from itertools import permutations

import numpy as np
import pytest
from scipy.special import softmax

import replay
from bandits import Bandit, Exp3, TwoLevel

from ..samples import click_log

RATES = {"a": 0.10, "b": 0.05, "c": 0.02}


def log_weights(bandit, level=-1):
    bandit.select_many(1)
    state = bandit._learner.layout.engine.levels[level].state
    weights = state["_log_weight"] + state["_warm_gain"]
    return weights if level == 0 else weights[[bandit._learner.catalogue.slots[item] for item in sorted(bandit.items)]]


@pytest.mark.parametrize("shown", [(3_000, 3_000, 3_000), (1_000, 20_000, 50_000)])
def test_a_warm_start_favours_the_best_item_in_any_order_and_in_parts(shown):
    counts = {item: (times, times * rate) for (item, rate), times in zip(RATES.items(), shown, strict=True)}
    found = []
    for order in permutations(RATES):
        bandit = Bandit(Exp3(), order)
        for part in (order,) if order[0] == "a" else (order[:1], order[1:]):
            bandit.warm_start({item: counts[item] for item in part})
        found.append(log_weights(bandit))
    assert np.allclose(found, found[0]) and bandit.probabilities()["a"] > 0.92
    assert found[0] == pytest.approx(0.1 / 3 * sum(shown) * np.array(list(RATES.values())), rel=0.01)


def test_an_export_favours_the_best_item(tmp_path):
    for rates in ([0.1, 0.05, 0.02], [0.02, 0.05, 0.1]):
        replay.run(click_log(rates, 30_000), policies="exp3", rounds=50, replicates=2, out=tmp_path, overwrite=True)
        assert replay.export(tmp_path).probabilities()[str(np.argmax(rates))] > 0.92


@pytest.mark.parametrize("count", [6, 3_000])
@pytest.mark.parametrize("how", ["select", "select_many", "decide"])
def test_late_feedback_among_some_items(count, how):
    rng, logs, bandit = np.random.default_rng(0), np.zeros(count), Bandit(Exp3(0.3), range(count), seed=0)
    waiting = []
    for _ in range(300):
        free = [item for item in range(6) if how == "decide" or item not in [own[0] for own in waiting]]
        among = rng.choice(free, rng.integers(2, 4), replace=False).tolist()
        if how == "decide":
            decisions = bandit.decide_many(2, among=among)
            picks, ids = [decision.item for decision in decisions], [decision.id for decision in decisions]
        else:
            picks = [bandit.select(among=among)] if how == "select" else bandit.select_many(2, among=among)
            ids = [None] * len(picks)
        for item, decision_id in zip(picks, ids, strict=True):
            waiting.append((item, decision_id, 0.7 * softmax(logs[among])[among.index(item)] + 0.3 / len(among)))
            among.remove(item)
        while len(waiting) > (20 if how == "decide" else 2):
            (item, decision_id, propensity), reward = waiting.pop(0), rng.random()
            bandit.click(decision_id, item, reward) if decision_id else bandit.update(item, reward)
            logs[item] += 0.3 * reward / (propensity * count)
        bandit = copy.deepcopy(bandit) if rng.random() < 0.03 else bandit
    assert log_weights(bandit) == pytest.approx(logs)


def test_each_level_weighs_by_its_own_propensity():
    bandit = Bandit(TwoLevel(Exp3(1), Exp3(1)), range(6), {item: item // 3 for item in range(6)})
    decision = bandit.decide(among=[0, 1])
    bandit.click(decision.id, decision.item)
    assert (log_weights(bandit, 0).tolist(), log_weights(bandit).sum()) == ([1 / 2, 0], pytest.approx(2 / 3))
