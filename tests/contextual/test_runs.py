"""`contextual` in `run`, `export` and `estimate`, against planted truths."""

import numpy as np
import pandas as pd
import pytest
from benchmarks import made_logs
from benchmarks.made_logs import steady_clock

import replay
from bandits import Bandit, InputError
from replay.logged.data import LoggedData

from .shops import DEVICES, GENRES, Shop

QUICK = {"policies": ["contextual", "hierarchical"], "clusters": "none", "rounds": 2_000, "replicates": 20}


def row_of(table, policy="contextual"):
    return table.set_index("policy").loc[policy]


def sentence(table):
    return next(note for note in table.attrs["notes"] if note.startswith("contextual uses"))


def test_from_a_personalised_production_the_default_run_launches_what_it_forecast(tmp_path):
    shop, out = Shop(), tmp_path / "out"
    settings = {"rounds": 3_000, "replicates": 50, "assume_unconfounded": True}
    table = replay.run(shop.log(40_000, knows=1.0), items=shop.items, out=out, **settings)
    assert table.attrs["decision"] == "launch" and table["policy"].tolist().index("contextual") == 0
    assert list(table["policy"]).count("contextual") == 1 and row_of(table, "hierarchical")["lift"].max() < 0
    earned = shop.serve(replay.export(out), 3_000)
    assert earned > 0.9 * shop.best() and table["ctr_low"][0] < earned < table["ctr_high"][0]
    assert table["ctr"][0] == pytest.approx(earned, rel=0.1)
    page = (out / "report.html").read_text()
    assert all(words in page for words in ("personalising pays", "Who gets what", "device: phone", "age: up to"))
    again = replay.run(experiment=out / "settings.toml", data=Shop().log(40_000, knows=1.0), items=shop.items)
    pd.testing.assert_frame_equal(again, table)


@pytest.mark.parametrize("start", ["warm", "cold"])
def test_where_visitors_are_alike_it_claims_no_gain(start):
    shop = Shop(items=10, taste=0.0)
    log = shop.log(30_000).assign(**{f"noise{at}": shop.rng.choice(list("abcde"), 30_000) for at in range(4)})
    table = replay.run(log, start=start, **QUICK)
    assert row_of(table)["ctr_low"] < shop.best() and row_of(table)["ctr"] < 1.1 * shop.best()
    assert "nothing shows that personalising pays" in " ".join(table.attrs["verdict"])


def test_tastes_of_a_few_returning_visitors_are_not_credited_to_new_ones(monkeypatch):
    rng = np.random.default_rng(0)
    users = pd.DataFrame({"user": range(24)} | {f"a{at}": rng.normal(size=24).round(3) for at in range(8)})
    user, item, likes = rng.integers(24, size=40_000), rng.integers(6, size=40_000), rng.random((24, 6)) < 0.3
    log = pd.DataFrame({"user": user, "item": item, "click": rng.random(40_000) < 0.02 + 0.2 * likes[user, item]})
    assert row_of(replay.run(log, users=users, **QUICK))["ctr_low"] < 0.02 + 0.2 * 0.3  # what any policy earns
    monkeypatch.setattr(LoggedData, "fold", property(lambda data: np.arange(len(data)) % 4))  # by row, not by user
    assert row_of(replay.run(log, users=users, **QUICK))["ctr_low"] > 0.1


def test_columns_from_after_the_pick_are_left_out_and_can_be_chosen():
    shop = Shop(items=9)
    log, rng = shop.log(20_000), shop.rng
    late = {
        "x7": rng.lognormal(1 + 3 * log["click"]),
        "scroll_depth": rng.random(len(log)) + 0.3 * log["click"],
        "in_cart": log["click"] * (rng.random(len(log)) < 0.3),
        "shelf": log["item"].map(lambda item: shop.features[item]["genre"]),
        "visit": [f"v{row}" for row in range(len(log))],
    }
    items = shop.items.assign(clicks_7d=log.groupby("item")["click"].sum()[shop.items["item"]].to_numpy())
    table = replay.run(log.assign(**late), items=items, **QUICK)
    used, left_out = sentence(table).split("The run leaves out")
    assert "'device', 'age' and the item's 'category', 'year'." in used
    assert all(repr(name) in left_out for name in [*late.keys() - {"visit"}, "clicks_7d"])
    assert row_of(table)["ctr"] == row_of(replay.run(log, items=shop.items, **QUICK))["ctr"]
    chosen = replay.run(log, items=items, attributes="Age", features="none", **QUICK)
    assert "the visitor's 'age'." in sentence(chosen) and row_of(chosen)["ctr"] < 0.8 * row_of(table)["ctr"]
    with pytest.raises(InputError, match="--attribute devise: no such column; did you mean 'device'"):
        replay.run(log, attributes="devise", **QUICK)


def ratings(shop, users):
    visitors = list(shop.visitors(users))
    rows = [
        (user, item)
        for user, own in enumerate(visitors)
        for item in shop.features
        if shop.rng.random() < shop.chance(own, item)
    ]
    return {
        "data": pd.DataFrame(rows, columns=["user", "item"]),
        "users": pd.DataFrame(visitors).reset_index(names="user"),
    }


def test_on_ratings_it_earns_what_it_would_online():
    shop = Shop(level=-1.5)
    row = row_of(replay.run(**ratings(shop, 3_000), items=shop.items, **QUICK))
    online = np.mean([shop.serve(shop.bandit(seed), 2_000) for seed in range(8)])
    assert row["ctr_low"] < online < row["ctr_high"] and row["ctr"] == pytest.approx(online, rel=0.06)


def test_on_ratings_it_is_scored_only_on_users_that_it_did_not_learn_from():
    rng = np.random.default_rng(0)
    user, item = np.nonzero(rng.random((30, 12)) < 0.4)
    users = pd.DataFrame({"user": range(30)} | {f"a{at}": rng.normal(size=30) for at in range(12)})
    row = row_of(replay.run(pd.DataFrame({"user": user, "item": item}), users=users, **QUICK))
    assert row["ctr_low"] < 0.4 < row["ctr_high"] and row["ctr"] < 0.52  # on its own users it would earn nearly 1


@pytest.mark.parametrize("more", [{}, {"slate": 3, "batch": 20, "delay": 50}])
def test_a_world_with_visitors(more):
    world = replay.World(items=30, ctr=0.1, spread=0.3, clusters=3, features=1, attributes=2, taste=1.2, lifetime=3_000)
    table = replay.run(world, **QUICK, **more)
    assert row_of(table)["ctr"] > 1.3 * row_of(table, "hierarchical")["ctr"] and (table["regret"] > 0).all()
    blind = replay.run(world, attributes="none", features="none", **QUICK, **more)
    assert row_of(blind)["ctr"] == pytest.approx(row_of(table, "hierarchical")["ctr"], rel=0.12)


def test_it_joins_the_default_comparison_only_where_there_are_features():
    def policies(data, **more):
        return set(replay.run(data, clusters="none", rounds=20, replicates=2, **more)["policy"])

    assert "contextual" not in policies("world:items=20") and "contextual" in policies("world:items=20,features=1")
    with pytest.raises(InputError, match="contextual runs under --protocol interactions or log"):
        policies(Shop().log(500), policies="contextual", protocol="single-pass")


def test_pages_and_revenue_from_events_to_a_service(tmp_path):
    shop = replay.Shop(items=12, production="personalised", seed=3)
    table = replay.run(shop.history(40_000), items=shop.items, reward="revenue", out=tmp_path / "out", **QUICK)
    bandit, visitors = replay.export(tmp_path / "out", "contextual"), list(shop.visitors(2_000))
    truth = shop.worth(visitors, [bandit.select_many(3, visitor=own) for own in visitors])[1]
    assert row_of(table)["ctr_low"] < truth < row_of(table)["ctr_high"] and bandit.reward_scale
    assert truth > 1.2 * shop.worth(visitors, list(map(shop.todays_page, visitors)))[1]


def test_summed_counts_by_device():
    shop = Shop(items=9)
    sums = shop.log(60_000).groupby(["item", "device"])["click"].agg(impressions="size", clicks="sum").reset_index()
    best = np.mean([sums[sums["device"] == own].eval("clicks / impressions").max() for own in DEVICES])
    assert row_of(replay.run(sums, **QUICK))["ctr"] == pytest.approx(best, rel=0.1)


@pytest.mark.parametrize("knows", [0.0, 1.0])
def test_estimate_takes_a_contextual_target(knows):
    shop = Shop(items=9)
    shop.serve(bandit := shop.bandit(), 3_000)
    table = replay.estimate(log := shop.log(40_000, knows), bandit).set_index("estimator")
    truth = shop.worth(bandit, 8_000)
    for name in ("dm", table.attrs["go_by"]):
        assert table["ctr_low"][name] < truth < table["ctr_high"][name] and table["ctr"][name] == pytest.approx(
            truth, rel=0.08
        )
    with pytest.raises(InputError, match="uses each visitor's 'age'"):
        replay.estimate(log.drop(columns="age"), bandit)


def renamed(visitor):
    return {"position": visitor["device"], "age": visitor["age"]}  # a name that a log has a use for


def test_the_loop_on_its_own_log_counts_once_and_keeps_its_tastes(tmp_path, monkeypatch):
    monkeypatch.setattr("bandits.bandit.now", steady_clock())
    shop, log, store = Shop(items=9), tmp_path / "decisions.jsonl", tmp_path / "store.db"
    with shop.bandit().log_to(log).share(store, every=None) as bandit:
        for turn, visitor in enumerate(shop.visitors(8_000)):
            decision = bandit.decide(visitor=renamed(visitor))
            if shop.rng.random() < shop.chance(visitor, decision.item):
                bandit.click(decision.id, decision.item)
            if turn % 250 == 0:
                bandit.sync()
    table = replay.run(log, items=shop.items, out=tmp_path / "out", **QUICK)
    replay.export(tmp_path / "out", "contextual").save(tmp_path / "new")
    earned = shop.serve(Bandit.load(tmp_path / "new"), 2_000, renamed)
    assert row_of(table)["ctr"] == pytest.approx(earned, rel=0.1) and row_of(table, "hierarchical")["lift"] < -0.2
    with Bandit.load(tmp_path / "new").share(store, every=None) as new:
        assert sum(new.counts(item)[0] for item in new.items) == new._learner.model.core["clock"] == 8_000
        assert [shop.features[new.beliefs({"position": own, "age": 44})[0].id]["genre"] for own in DEVICES] == GENRES
    assert replay.estimate(log, new)["withheld"].astype(bool).tolist() == [True, True, False, True]


def test_a_logger_that_knows_what_the_model_cannot_does_not_flatter_it():
    """Each pair of two attributes has its own good item, which no sum of their effects can find."""
    rng = np.random.default_rng(0)
    one, other = rng.integers(5, size=(2, 60_000))
    item = np.where(rng.random(60_000) < 0.7, (one + other) % 5, rng.integers(5, size=60_000))
    click = rng.random(60_000) < np.where(item == (one + other) % 5, 0.1, 0.02)
    log = pd.DataFrame(
        {"one": np.array(list("abcde"))[one], "other": np.array(list("abcde"))[other], "item": item, "click": click}
    )
    table = replay.run(log, assume_unconfounded=True, **QUICK)
    assert table.attrs["decision"] == "keep" and row_of(table)["ctr_low"] < 0.02 + 0.08 / 5 * 1.5


def test_where_tastes_changed_it_goes_by_the_rows_since(tmp_path):
    shop = Shop(items=6, level=-2.5)
    log = shop.log(30_000).assign(time=lambda own: own.index * 60.0 + 1.7e9)
    log.loc[:20_999, "device"] = log["device"].map(dict(zip(DEVICES, np.roll(DEVICES, 1), strict=True)))
    table = replay.run(log, out=tmp_path / "out", **QUICK)
    earned = shop.serve(replay.export(tmp_path / "out", "contextual"), 2_000)
    assert earned > 0.9 * shop.best() and row_of(table)["ctr"] == pytest.approx(earned, rel=0.1)
    assert any("preferences changed" in note for note in table.attrs["notes"])
    assert not any("preferences changed" in note for note in replay.run(log[21_000:], **QUICK).attrs["notes"])


def test_a_column_that_names_the_clicked_item_is_left_out():
    rng = np.random.default_rng(0)
    item, click, route = rng.integers(6, size=40_000), rng.random(40_000) < 0.08, rng.integers(6, size=40_000)
    log = pd.DataFrame(
        {"item": item, "click": click, "route": np.where(click & (rng.random(40_000) < 0.6), item, route)}
    )
    table = replay.run(log, **QUICK)
    assert "leaves out 'route'" in sentence(table) and row_of(table)["ctr"] < 0.095


def test_a_half_life_acts_after_a_warm_start_and_no_clicks_give_no_miracle():
    log, settings = Shop(items=9).log(20_000), QUICK | {"policies": ["contextual", "contextual:half-life=100"]}
    table = replay.run(log, **settings)
    assert row_of(table, "contextual:half-life=100")["ctr"] < 0.95 * row_of(table)["ctr"]
    assert row_of(replay.run(log[:3_000].assign(click=0), **QUICK))["relative_ctr"] < 5


def test_a_few_visitors_with_a_very_strong_taste_do_not_throw_the_fit(tmp_path):
    rng, rows = np.random.default_rng(0), 30_000
    log = pd.DataFrame(
        {"item": rng.integers(5, size=rows), "region": rng.choice(list("abcdefgh"), rows, p=[0.02] + [0.14] * 7)}
    )
    log["click"] = rng.random(rows) < np.where((log["item"] == 0) & (log["region"] == "a"), 0.6, 0.005)
    table = replay.run(log, policies="contextual", clusters="none", rounds=500, replicates=4, out=tmp_path)
    assert table["ctr"][0] == pytest.approx(0.02 * 0.6 + 0.98 * 0.005, rel=0.2)
    assert replay.export(tmp_path).beliefs({"region": "a"})[0].mean == pytest.approx(0.6, abs=0.1)


def test_its_own_log_says_what_one_item_would_earn_from_everyone(tmp_path):
    """The log has each item mostly for the visitors whom it suits, so its raw rates are far too high."""
    ratios = []
    for seed in range(4):
        made = made_logs.served_by_taste(np.random.default_rng(seed), tmp_path / str(seed))
        table = replay.run(made.log, items=made.items, **QUICK | {"policies": "random"})
        ratios.append(table[["ctr", "ctr_low", "ctr_high"]].iloc[0] / made.rates.mean())
    ctr, low, high = np.transpose(ratios)
    assert np.all((low < 1) & (high > 1)) and np.median(ctr) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("schedule", [{"batch": 500}, {"delay": 500}])
def test_single_picks_that_are_heard_late_earn_less(schedule):
    world = {"data": "world:items=20,ctr=0.1", "policies": "contextual", "clusters": "none", "rounds": 1_000}
    assert replay.run(**world, **schedule, replicates=20)["ctr"][0] < 0.9 * replay.run(**world, replicates=20)["ctr"][0]
