"""`contextual` behind a `Bandit`: late clicks, pages, amounts, files and several workers."""

from collections import deque

import numpy as np
import pytest
from scipy.special import expit

from bandits import Bandit, Contextual, Hierarchical, InputError

from .shops import DEVICES, Shop


def means(bandit, visitor):
    return [own.mean for own in sorted(bandit.beliefs(visitor), key=lambda own: own.id)]


def test_a_click_by_its_id_alone_teaches_what_an_update_does():
    shop = Shop(items=6, level=-3.0)
    shop.serve(first := shop.bandit(), 1_200)
    other, due = first.with_policy(Contextual()), first._learner.model.core["due_at"]
    for visitor in shop.visitors(int(due) - 1_201):
        decision = first.decide(visitor=visitor)
        is_clicked = shop.rng.random() < shop.chance(visitor, decision.item)
        other.update(decision.item, is_clicked, visitor)
        if is_clicked:
            first.click(decision.id, decision.item)
    assert due > 1_230 and means(first, visitor) == pytest.approx(means(other, visitor), rel=5e-3)


def fleet(shop, workers, rounds, sync_every=50):
    """Each click comes 20 rounds late, at the next worker, and then once more."""
    earned, late = 0.0, deque()
    for turn, visitor in enumerate(shop.visitors(rounds)):
        decision = workers[turn % len(workers)].decide(visitor=visitor)
        earned += (chance := shop.chance(visitor, decision.item))
        late.append(decision if shop.rng.random() < chance else None)
        if len(late) > 20 and (clicked := late.popleft()):
            for step in (1, 2):
                workers[(turn + step) % len(workers)].click(clicked.id, clicked.item)
        for worker in workers if turn % sync_every == 0 and workers[0].sync_status else ():
            worker.sync()
    return earned / rounds


def test_workers_learn_from_each_other_and_a_late_one_from_the_store(store):
    shop = Shop()
    workers = [shop.bandit(seed).share(store, every=None) for seed in range(4)]
    fleet(shop, workers, 6_000)
    workers[0].add("new", features={"genre": "crime", "year": 1985})
    for worker in workers * 2:
        worker.sync()
    with shop.bandit(9).share(store, every=None) as late:
        everyone = [*workers, late]
        assert len({tuple(map(own.counts, own.items)) for own in everyone}) == 1
        assert {round(own._learner.model.core["clock"]) for own in everyone} == {6_000}  # each row once
        for worker in everyone:
            new = [
                next(own.mean for own in worker.beliefs({"device": name, "age": 44}) if own.id == "new")
                for name in DEVICES
            ]
            assert new[0] > 1.5 * max(new[1:])  # Without what like items taught, the three would be equal.
            assert (
                np.mean([shop.chance(own, worker.select(exclude=["new"], visitor=own)) for own in shop.visitors(500)])
                > 0.8 * shop.best()
            )
    for worker in workers:
        worker.close()


def test_a_store_that_was_lost_or_filled_by_another_policy_is_no_trouble(tmp_path):
    shop, path = Shop(), tmp_path / "store.db"
    with shop.bandit(policy=Hierarchical()).share(path, every=None) as old:
        fleet(shop, [old], 1_000)
    with shop.bandit().share(path, every=None) as one:
        assert sum(one.counts(item)[0] for item in one.items) == 1_000
        fleet(shop, [one], 5_000)
        one.sync()
        for file in tmp_path.glob("store.db*"):
            file.unlink()
        fleet(shop, [one], 1_500)
    with shop.bandit(1).share(path, every=None) as other:
        assert sum(other.counts(item)[0] for item in other.items) == 7_500 and shop.worth(other) > 0.8 * shop.best()


def test_memory_and_files_do_not_grow(tmp_path):
    shop, sizes = Shop(), []
    bandit = shop.bandit()
    for rounds in (3_000, 40_000):
        shop.serve(bandit, rounds, lambda own: own | {"token": f"t{shop.rng.integers(10**9)}"})
        bandit.save(tmp_path / "b")
        sizes.append((tmp_path / "b").stat().st_size)
    assert sizes[1] < 1.1 * sizes[0]


def test_turnover_needs_no_more_slots():
    bandit = Bandit(Contextual(), range(20), seed=0)
    for item in range(20, 1_500):
        bandit.add(item, features={"section": "abc"[item % 3]})
        bandit.remove(item - 20)
        bandit.update(picked := bandit.select(), picked % 3 == 0)
    assert bandit._learner.model.slots < 300 and bandit.beliefs()[0].id % 3 == 0


@pytest.mark.parametrize(("half_life", "believed"), [(None, 0.44), (500, 0.2)])
def test_with_a_half_life_it_follows_a_change(half_life, believed):
    bandit, rng = Bandit(Contextual(half_life=half_life), ["a"], seed=0), np.random.default_rng(0)
    for turn in range(20_000):
        bandit.update("a", rng.random() < (0.5 if turn < 16_000 or turn % 2 else 0.2), {"device": DEVICES[turn % 2]})
    assert [means(bandit, {"device": own})[0] for own in DEVICES[:2]] == pytest.approx([believed, 0.5], abs=0.05)


@pytest.mark.parametrize("decides", [False, True])
def test_an_item_is_not_judged_by_its_position(decides):
    rng, rates, bandit = np.random.default_rng(0), [0.2, 0.25, 0.3], Bandit(Contextual(), range(3), seed=0)
    for _ in range(15_000):
        page = bandit.decide_many(3) if decides else bandit.select_many(3)
        for pick, factor in zip(page, (1, 0.5, 0.2), strict=True):
            is_clicked = rng.random() < rates[pick.item if decides else pick] * factor
            if not decides:
                bandit.update(pick, is_clicked)
            elif is_clicked:
                bandit.click(pick.id, pick.item)
    assert [own.id for own in bandit.beliefs()] == [2, 1, 0]
    assert means(bandit, None)[1:] == pytest.approx(rates[1:], rel=0.2) and means(bandit, None)[0] > 0.1  # not 0.04


def test_with_amounts_each_gets_what_brings_in_most():
    rng, bandit = np.random.default_rng(0), Bandit(Contextual(), ["cheap", "dear"], seed=0, reward_scale=100)
    for turn in range(12_000):
        decision = bandit.decide(visitor={"rich": (rich := turn % 2 == 0)})
        chance, price = (0.2, 10) if decision.item == "cheap" else (0.05 if rich else 0.002, 150)
        if rng.random() < chance:
            bandit.click(decision.id, decision.item)
            bandit.click(decision.id, decision.item, price * rng.lognormal(-0.125, 0.5))
    best = [bandit.beliefs({"rich": rich})[0] for rich in (True, False)]
    assert [own.id for own in best] == ["dear", "cheap"] and [own.mean for own in best] == pytest.approx(
        [7.5, 2], rel=0.25
    )


def test_features_and_counts_pass_through_another_policy(tmp_path):
    shop = Shop(taste=0.0)
    shop.appeal = {item: 1.5 * (own["genre"] == "crime") for item, own in shop.features.items()}
    shop.serve(old := shop.bandit(policy=Hierarchical()), 3_000)
    old.save(tmp_path / "b")
    new = Bandit.load(tmp_path / "b").with_policy(Contextual())
    for genre in ("crime", "comedy"):
        new.add(genre, features={"genre": genre, "year": 1985})
    beliefs = {own.id: own.mean for own in new.beliefs()}
    assert beliefs["crime"] > 2 * beliefs["comedy"]
    assert all(new.with_policy(Hierarchical()).counts(item) == old.counts(item) for item in old.items)


def test_a_hundred_thousand_items_with_candidates(tmp_path):
    features = {item: {"genre": "abcd"[item % 4]} for item in range(100_000)}
    bandit, rng, hits = Bandit(Contextual(), features, features=features, seed=0), np.random.default_rng(0), []
    for turn in range(1_500):
        item = bandit.select(rng.integers(100_000, size=50).tolist(), visitor=(visitor := {"likes": "abcd"[turn % 4]}))
        hits.append(item % 4 == turn % 4)
        bandit.update(item, hits[-1], visitor)
    assert np.mean(hits[-300:]) > 0.9
    bandit.save(tmp_path / "b")
    assert bandit._learner.model.row_capacity < 2_000 and (tmp_path / "b").stat().st_size < 15e6


@pytest.mark.parametrize(("scale", "amount"), [(None, 1), (50, 50)])
@pytest.mark.parametrize("rounds", [500, 3_000])
def test_clicks_that_all_come_long_after_their_impressions(rounds, scale, amount):
    bandit = Bandit(Contextual(), ["a"], seed=1, reward_scale=scale)
    decisions = [bandit.decide(visitor={"device": DEVICES[turn % 2]}) for turn in range(rounds)]
    for turn, decision in enumerate(decisions):
        if turn % 20 in (0, 2, 4, 5):
            bandit.click(decision.id, "a", amount)
    phone, tablet = (means(bandit, {"device": own})[0] / amount for own in DEVICES[:2])
    assert 0.15 < phone < 0.45 and 0.05 < tablet < 0.8 * phone  # truly 0.3 and 0.1


def test_it_learns_although_clicks_come_in_large_batches():
    shop, earned = Shop(), []
    bandit = shop.bandit()
    for _ in range(5):
        shown = [(bandit.decide(visitor=own), own) for own in shop.visitors(3_000)]
        earned.append(np.mean(chances := [shop.chance(own, decision.item) for decision, own in shown]))
        for (decision, _), chance in zip(shown, chances, strict=True):
            if shop.rng.random() < chance:
                bandit.click(decision.id, decision.item)
    assert min(earned[2:]) > 0.75 * shop.best()


@pytest.mark.parametrize("visitors", [[{"device": own} for own in DEVICES], [{"age": own} for own in (20, 45, 70)]])
def test_a_warm_start_for_each_kind_of_visitor(visitors):
    bandit, rates = Bandit(Contextual(), range(3), seed=0), 0.01 + 0.19 * np.eye(3)
    for visitor, own in zip(visitors, rates, strict=True):
        bandit.warm_start({item: (10_000, 10_000 * own[item]) for item in range(3)}, visitor=visitor)
    assert np.array([means(bandit, own) for own in visitors]) == pytest.approx(rates, rel=0.15)


@pytest.mark.parametrize("own_rounds", [1_000, 12_000])
def test_a_worker_that_joins_keeps_what_it_knew_and_gains_what_the_fleet_did(own_rounds, tmp_path):
    shop = Shop(items=6, level=-2.0)
    with shop.bandit().share(tmp_path / "store.db", every=None) as first:
        fleet(shop, [first], 6_000)
    second = Bandit(Contextual(), [*shop.features, "own"], features=shop.features, seed=0)
    for turn in range(own_rounds):
        second.update("own", turn % 4 == 1 or turn % 100 == 0, {"device": DEVICES[turn % 2], "age": 20 + turn % 47})
    with second.share(tmp_path / "store.db", every=None):
        assert [means(second, {"device": own, "age": 44})[-1] for own in DEVICES[:2]] == pytest.approx(
            [0.02, 0.5], abs=0.04
        )
        second.remove("own")
        earned = [shop.chance(own, second.beliefs(own)[0].id) for own in shop.visitors(500)]
        assert np.mean(earned) > 0.95 * shop.best()


def test_another_policy_inherits_counts_that_have_faded():
    rng, bandit = np.random.default_rng(0), Bandit(Contextual(half_life=500), list("abc"), seed=0)
    for turn, item in enumerate(rng.choice(list("abc"), 15_000).tolist()):
        bandit.update(item, rng.random() < (0.5 if item == ("a" if turn < 12_000 else "b") else 0.1))
    assert means(bandit.with_policy(Hierarchical()), None) == pytest.approx([0.1, 0.5, 0.1], abs=0.07)


def test_another_policy_inherits_counts_that_allow_for_positions():
    rng, bandit, factors = np.random.default_rng(0), Bandit(Contextual(), list("abc"), seed=0), np.array([1, 0.5, 0.2])
    rates = {"a": 0.2, "b": 0.17, "c": 0.14}
    for _ in range(8_000):
        for decision, factor in zip(bandit.decide_many(3), factors, strict=True):
            if rng.random() < rates[decision.item] * factor:
                bandit.click(decision.id, decision.item)
    heir = bandit.with_policy(Hierarchical())
    assert means(heir, None) == pytest.approx([rate * factors.mean() for rate in rates.values()], rel=0.25)
    assert heir.counts("c") == bandit.counts("c")


def test_a_burst_of_late_clicks_is_used_at_once():
    rng, bandit = np.random.default_rng(0), Bandit(Contextual(), range(20), seed=0)
    shown = [(bandit.decide(visitor={"device": DEVICES[turn % 2]}), turn % 2) for turn in range(1_200)]
    for decision, device in shown:
        if rng.random() < (0.24 if decision.item % 2 == device else 0.02):
            bandit.click(decision.id, decision.item)
    assert (
        np.mean([bandit.decide(visitor={"device": DEVICES[turn % 2]}).item % 2 == turn % 2 for turn in range(50)]) > 0.9
    )


def test_the_rarer_of_two_answers_is_not_locked_out():
    shares = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        names = [
            rng.choice(size, 3_000, p=(p := 0.7 ** np.arange(size)) / p.sum()) for size in (7, 16, 7, 14, 6, 5, 20)
        ]
        numbers = rng.normal(size=(4, 3_000))
        score = sum(rng.normal(0, 0.6, 20)[column] for column in names) + 0.5 * numbers.sum(axis=0)
        labels = rng.random(3_000) < expit(score - score.mean() - 1.7)
        bandit, picks = Bandit(Contextual(), [0, 1], seed=seed), []
        for turn, label in enumerate(labels.tolist()):
            visitor = {f"c{at}": f"v{column[turn]}" for at, column in enumerate(names)}
            visitor |= {f"n{at}": number for at, number in enumerate(numbers[:, turn].tolist())}
            picks.append(bandit.select(visitor=visitor))
            bandit.update(picks[-1], picks[-1] == label, visitor)
        shares.append(np.mean(picks[1_500:]))
    assert min(shares) > 0.02


def test_a_shared_model_learns_from_a_click_at_once_and_only_once(tmp_path):
    one, other = (Bandit(Contextual(), ["a"], seed=0).share(tmp_path / "store.db", every=None) for _ in range(2))
    with one, other:
        decisions = [one.decide() for _ in range(100)]
        before = means(one, None)[0]
        for decision in decisions[:30]:
            one.click(decision.id, "a")
        assert before < 0.05 and means(one, None)[0] == pytest.approx(0.3, abs=0.05) and one.counts("a") == (100, 0)
        for worker in (one, other):
            worker.sync()
        for decision in decisions[:30]:
            other.click(decision.id, "a")
    assert [worker._learner.model.core["earned"] for worker in (one, other)] == [30, 30]


@pytest.mark.parametrize("is_shared", [False, True])
def test_an_items_features_can_be_replaced(is_shared, tmp_path):
    shop = Shop(taste=0.0)
    shop.appeal = {item: 2.0 * (features["genre"] == "crime") for item, features in shop.features.items()}
    workers = [shop.bandit() for _ in range(1 + 2 * is_shared)]
    for worker in workers[:2] if is_shared else ():
        worker.share(tmp_path / "store.db", every=None)
    shop.serve(workers[0], 3_000)
    workers[0].add("new", features={"genre": "comedy"})
    workers[0].update("new", 0)
    for genre, low, high in (("comedy", 0, 0.1), ("crime", 0.15, 0.5)):
        workers[0].add("new", features={"genre": genre})
        for worker in workers[:2] if is_shared else ():
            worker.sync()
        assert all(low < means(worker, None)[-1] < high for worker in workers[:2])
    if is_shared:
        workers[2].share(tmp_path / "store.db", every=None)
    else:
        with pytest.raises(InputError, match="already in this bandit"):
            workers[0].add("new")
    for worker in workers:
        worker.close()
        assert worker.counts("new") == (1, 0) and worker._learner.catalogue.features_of("new") == {"genre": "crime"}
