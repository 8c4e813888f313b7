"""A served item is not judged by its position."""

import copy

import numpy as np
import pytest

from bandits import Bandit, Hierarchical, Random, Thompson

RATES, FACTORS = [0.04, 0.05, 0.06], np.array([1, 0.6, 0.35])


def serve(workers, pages, seed, decide=False, rates=RATES):
    """The share of the last fifth of the pages with the best item on top."""
    draws, on_top = np.random.default_rng(seed).random((pages, 3)) / FACTORS, []
    for turn, draw in enumerate(draws.tolist()):
        bandit = workers[turn % len(workers)]
        if decide:
            page = [decision.item for decision in decisions] if (decisions := bandit.decide_many(3)) else []
            for decision, own in zip(decisions, draw, strict=True):
                if own < rates[decision.item]:
                    workers[0].click(decision.id, decision.item)
        else:
            page = bandit.select_many(3)
            bandit.update_many([(item, own < rates[item]) for item, own in zip(page, draw, strict=True)][::-1])
        if len(workers) > 1 and turn % 501 < len(workers):
            bandit.sync()
        on_top.append(page[0] == 2)
    return np.mean(on_top[-pages // 5 :])


def wins(policy):
    return sum(serve([Bandit(policy, range(3), seed=seed)], 15_000, seed) > 0.5 for seed in range(10))


@pytest.mark.parametrize("policy", [Thompson(), Hierarchical()], ids=str)
def test_the_best_item_ends_on_top(policy):
    assert wins(policy) >= 9


def test_it_does_not_without_the_correction(monkeypatch):
    monkeypatch.setattr("bandits.learners.position_model._FIRST_FIT", np.inf)
    assert wins(Hierarchical()) <= 7


@pytest.mark.parametrize("half_life", [None, 30_000])
def test_beliefs_are_of_the_average_position_at_every_worker(tmp_path, half_life):
    def start(seed):
        return Bandit(Thompson(half_life=half_life), range(3), seed=seed).share(tmp_path / "counts.db", every=None)

    with start(1) as one, start(2) as other:
        serve([one, other], 10_000, 0, decide=True, rates=[0.40, 0.42, 0.44])
    with start(3) as fresh:
        fresh.select_many(3)
    for bandit in (one, other, fresh):
        means = {belief.id: belief.mean for belief in bandit.beliefs()}
        assert [means[item] for item in range(3)] == pytest.approx(
            np.array([0.4, 0.42, 0.44]) * FACTORS.mean(), abs=0.03
        )


def test_positions_are_saved_and_handed_to_another_policy(tmp_path):
    bandit = Bandit(Thompson(), range(3), seed=0)
    serve([bandit], 2_000, 0)
    bandit.select_many(3)
    bandit.save(tmp_path / "b")
    heir, loaded = copy.deepcopy(bandit).with_policy(Thompson()), Bandit.load(tmp_path / "b")
    assert heir.beliefs() == bandit.beliefs()
    assert serve([loaded], 2_000, 1) == serve([bandit], 2_000, 1) and loaded.beliefs() == bandit.beliefs()
    serve([uniform := Bandit(Random(), range(3), seed=0)], 20_000, 0)
    assert serve([uniform.with_policy(Thompson())], 500, 0) > 0.8
