"""Rewards that are amounts, and a decision's reward that rises after its first click."""

import numpy as np
import pytest

import replay
from bandits import Bandit, Contextual, Hierarchical, Random, Segment, SegmentedBandit, Thompson
from tlbandit import InputError


def test_without_a_scale_a_reward_above_1_is_refused():
    bandit = Bandit(Thompson(), ["a"])
    for call in (lambda: bandit.update("a", 2), lambda: bandit.click(bandit.decide().id, "a", 2)):
        with pytest.raises(InputError, match="between 0 and 1"):
            call()
    for bad in (-1, np.inf, np.nan):
        with pytest.raises(InputError):
            Bandit(Thompson(), ["a"], reward_scale=10).update("a", bad)
        with pytest.raises(InputError):
            Bandit(Thompson(), ["a"], reward_scale=bad)


def test_amounts_count_in_full_and_in_their_own_units_through_every_copy(tmp_path):
    bandit = Bandit(Hierarchical(), ["cheap", "dear"], seed=0, reward_scale=50)
    bandit.warm_start({"cheap": (10_000, 5_000.0), "dear": (9_996, 5_000.0)})
    bandit.update_many([("dear", 150), ("dear", 600), ("dear", 2_250), ("dear", 12_000)])
    bandit.save(tmp_path / "b")
    segmented = SegmentedBandit([Segment("all", [])], [bandit])
    for own in (bandit, Bandit.load(tmp_path / "b"), bandit.with_policy(Thompson()), segmented):
        assert (
            own.counts("dear") == (10_000, pytest.approx(20_000)) and own.reward_scale == 50 and own.select() == "dear"
        )
        assert own.beliefs()[0][4:6] == (pytest.approx(20_000), pytest.approx(1.7, rel=0.02))


@pytest.mark.parametrize(("scale", "first", "then"), [(None, 0.1, 1.0), (40, 1.0, 84.5)])
def test_a_purchase_after_a_click_counts_once_at_any_worker_and_in_the_log(scale, first, then, store, tmp_path):
    def worker():
        return Bandit(Thompson(), ["a"], reward_scale=scale).log_to(tmp_path / "log.jsonl").share(store, every=None)

    with worker() as one, worker() as other, worker() as third:
        decisions = [one.decide() for _ in range(4)]
        one.sync()
        for own, reward in ((one, first), (other, then), (third, then), (third, first)):
            own.click(decisions[0].id, "a", reward)
            own.sync()
        assert [one.click(decisions[1].id, "a", reward) for reward in (first, then, then, first)] == [
            True,
            True,
            False,
            False,
        ]
        for own in (one, other, third):
            own.sync()
            assert own.counts("a") == (4, pytest.approx(2 * then))
    assert replay.estimate(tmp_path / "log.jsonl")["ctr"][0] == pytest.approx(then / 2)


def test_a_log_of_clicks_is_not_taken_for_revenue(tmp_path):
    bandit = Bandit(Thompson(), ["a"]).log_to(tmp_path / "log.jsonl")
    bandit.click(bandit.decide_many(1)[0].id, "a")
    with pytest.raises(InputError, match="only clicks"):
        replay.estimate(tmp_path / "log.jsonl", reward="revenue")


def test_a_saved_bandit_remembers_what_a_decision_has_earned(tmp_path):
    bandit = Bandit(Thompson(), ["a"], reward_scale=40)
    decision = bandit.decide()
    assert bandit.click(decision.id, "a") and bandit.counts("a") == (1, 0) and bandit.click(decision.id, "a", 30)
    bandit.save(tmp_path / "b")
    loaded = Bandit.load(tmp_path / "b")
    assert not loaded.click(decision.id, "a", 30) and loaded.click(decision.id, "a", 500)
    assert loaded.counts("a") == (1, 500)


def test_exports_with_other_scales_share_a_store_in_the_same_units(store):
    with Bandit(Thompson(), ["a"], reward_scale=8).share(store, every=None) as old:
        old.update("a", 100)
    with Bandit(Thompson(), ["a"], reward_scale=64).share(store, every=None) as new:
        assert new.counts("a") == (1, 100)


def test_an_export_knows_what_its_logs_positions_are_worth(tmp_path):
    replay.run(
        replay.Shop(production="uniform").history(20_000),
        policies="hierarchical",
        replicates=2,
        rounds=10,
        out=tmp_path,
    )
    replay.export(tmp_path).save(tmp_path / "b")
    bandit = Bandit.load(tmp_path / "b", seed=0)
    for turn in range(60):
        page = bandit.decide_many(3)
        if turn % 10 == 0:  # so few clicks at the bottom must not turn the order round
            bandit.click(page[2].id, page[2].item)
    assert bandit._learner.positions.factors[1:4] == pytest.approx([1.3, 0.97, 0.73], rel=0.15)


def serve_shop(bandit, offers, rounds, rng):
    """Return each item's share of the picks. `offers` has each item's chance of a sale and its price."""
    picks = []
    for _ in range(rounds):
        picks.append(item := bandit.select())
        chance, price = offers[item]
        bandit.update(item, price * (rng.random() < chance))
    return {item: picks.count(item) / rounds for item in offers}


@pytest.mark.parametrize("policy", [Thompson(), Hierarchical(), Contextual()], ids=str)
@pytest.mark.parametrize("amount", [1e5, 1e12])
@pytest.mark.parametrize("how", ["update", "click", "rising clicks", "another worker", "file"])
def test_one_wild_amount_is_counted_but_does_not_take_over(policy, amount, how, tmp_path):
    offers, rng = {"good": (0.1, 100), "bad": (0.02, 100)}, np.random.default_rng(0)
    bandit, other = (Bandit(policy, offers, seed=0, reward_scale=100) for _ in range(2))
    with bandit.share(tmp_path / "store.db", every=None), other.share(tmp_path / "store.db", every=None):
        serve_shop(bandit, offers, 3_000, rng)
        shown, earned = bandit.counts("bad")
        if how == "another worker":
            other.click(bandit.decide(among=["bad"]).id, "bad", amount)
            other.sync()
        elif how == "file":
            bandit.update("bad", amount)
            bandit.save(tmp_path / "b")
    if how == "update":
        bandit.update("bad", amount)
    elif "click" in how:
        decision = bandit.decide(among=["bad"])
        for reported in np.geomspace(100, amount, 30) if "rising" in how else [amount]:
            bandit.click(decision.id, "bad", reported)
    elif how == "file":
        bandit = Bandit.load(tmp_path / "b").share(tmp_path / "store.db", every=None)
    with bandit:
        assert bandit.counts("bad") == (shown + 1, pytest.approx(earned + amount))
        assert {belief.id: belief.reward for belief in bandit.beliefs()}["bad"] == pytest.approx(earned + amount)
        assert serve_shop(bandit, offers, 3_000, rng)["good"] > 0.85


@pytest.mark.parametrize("policy", [Thompson(), Hierarchical(), Contextual()], ids=str)
def test_an_item_that_really_earns_rare_large_amounts_wins(policy):
    offers = {"steady": (0.1, 50), "rare": (0.01, 2_000)}
    shares = []
    for seed in range(10):
        bandit = Bandit(policy, offers, seed=seed, reward_scale=100)
        rng = np.random.default_rng(seed)
        for item in ["steady", "rare"] * 500:
            bandit.update(item, offers[item][1] * (rng.random() < offers[item][0]))
        shares.append(serve_shop(bandit, offers, 3_000, rng)["rare"])
    assert np.sum(np.array(shares) > 0.9) >= 8


def test_large_amounts_are_learnt_though_each_follows_a_small_one():
    bandit = Bandit(Hierarchical(), ["rare"], reward_scale=100)
    for decision in [bandit.decide() for _ in range(5_000)][::50]:
        bandit.click(decision.id, "rare", 1)
        bandit.click(decision.id, "rare", 5_000)
    assert bandit.beliefs()[0].mean == pytest.approx(100, rel=0.05)


def test_large_late_amounts_leave_a_contextual_model_sound():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        bandit = Bandit(Contextual(), range(10), seed=seed, reward_scale=100)
        pages = []
        for _ in range(300):
            pages.append(bandit.decide_many(3, visitor={"device": rng.choice(["tv", "pc"]), "age": rng.random()}))
            for decision in pages[-11] if len(pages) > 10 else ():
                bandit.click(decision.id, decision.item, 5_000 * (rng.random() < 0.25))
        assert 500 < bandit.beliefs({"device": "tv", "age": 0.5})[0].mean < 3_000  # Each item earns 1,250.


@pytest.mark.parametrize("policy", ["hierarchical", "contextual"])
def test_one_wild_amount_in_a_log_does_not_take_over_its_export(policy, tmp_path):
    rng = np.random.default_rng(0)
    rates = {"good": 0.1, "fair": 0.05, "bad": 0.01}
    bandit = Bandit(Random(), rates, reward_scale=100, seed=1).log_to(log := tmp_path / "log.jsonl")
    for decision in [bandit.decide() for _ in range(6_000)]:
        bandit.click(decision.id, decision.item, 100 * (rng.random() < rates[decision.item]))
    bandit.click(bandit.decide(among=["bad"]).id, "bad", 100_000)
    replay.run(log, reward="reward", policies=policy, clusters="none", replicates=2, out=tmp_path / "out")
    exported = replay.export(tmp_path / "out")
    assert exported.probabilities()["good"] > 0.9 and exported.counts("bad") == bandit.counts("bad")
