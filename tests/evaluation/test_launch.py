"""The launch decision, and the conditions that it is made under. `scripts/benchmark launch` has its error rates."""

import json

import numpy as np
import pandas as pd
import pytest
from benchmarks import launch as shops
from benchmarks import made_logs as logs

import replay
from replay import Shop, World
from tlbandit import InputError

from ..samples import Cycle, click_log, interactions
from .test_identification import analyse, rng

ONE = {"policies": "hierarchical", "clusters": "none", "rounds": 2_000, "jobs": 1}


def test_a_delay_flips_a_worlds_winner():
    settings = {"policies": ["hierarchical", "epsilon-greedy:0.1"], "clusters": "none", "replicates": 30}
    now, late, batched = (
        replay.run(World(items=50), **settings, **more) for more in ({}, {"delay": 5_000}, {"batch": 5_000})
    )
    assert now["policy"][0] != late["policy"][0] and late["ctr"].max() < 0.7 * now["ctr"].max() > batched["ctr"].max()
    assert late.equals(replay.run(World(items=50, delay=5_000), **settings))


@pytest.mark.parametrize(
    "data", [World(items=10, ctr=0.1), interactions(np.linspace(0.05, 0.5, 10), 2_000)], ids=["world", "ratings"]
)
def test_a_slates_ctr_is_by_impression_with_lower_positions_worth_less(data):
    one, three = (
        replay.run(data, **ONE | {"policies": ["random", "hierarchical"], "slate": slate, "replicates": 10})
        for slate in (1, 3)
    )
    assert three["ctr"][1] / one["ctr"][1] == pytest.approx((1 + 0.631 + 0.5) / 3, rel=0.03)
    assert three["relative_ctr"][1] == pytest.approx(1, abs=0.02) and three["relative_ctr"][0] < one["relative_ctr"][0]
    assert np.allclose(three["clicks"], three["ctr"] * 6_000) and 0 < three["regret"][0] < three["regret"][1]


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (World(items=3), {"slate": 4}, "only 3"),
        (logs.articles(rng(), False, rows=5_000).log, {"slate": 40}, "needs that many available items"),
        (World(items=3), {"start": "warm"}, "--start does not apply"),
        (click_log([0.1, 0.2], 99), {"start": "hot"}, "'warm' or 'cold'"),
        (click_log([0.1, 0.2], 99).assign(time=range(99)), {"start": "warm", "windows": 2}, "leave out --start"),
        (click_log([0.1, 0.2], 99), {"batch": 0}, "batch"),
        (interactions([0.5, 0.5], 20), {"reward": "rating"}, "--reward needs all impressions"),
        (click_log([0.1, 0.2], 99), {"reward": "revenue"}, "no 'revenue' column"),
        (click_log([0.1, 0.2], 99).assign(paid=-1), {"reward": "paid"}, "row 0, column 'paid': '-1' is not an amount"),
        (pd.DataFrame({"item": [1], "impressions": 9, "paid": 5}), {"reward": "paid"}, "holds sums"),
        (pd.DataFrame({"item": [1, 2], "reward": [0, 5]}), {}, "add --reward"),
    ],
)
def test_refusals(data, settings, message):
    with pytest.raises(InputError, match=message):
        replay.run(data, **ONE, **settings)


def test_warm_is_the_default_and_cold_asks_what_learning_from_nothing_earns():
    log = click_log(np.linspace(0.02, 0.1, 40), 100_000)
    settings = ONE | {"policies": ["hierarchical", Cycle], "replicates": 10}
    warm, cold = replay.run(log, **settings), replay.run(log, start="cold", **settings)
    assert warm["ctr"][0] == pytest.approx(0.097, abs=0.005) and cold["ctr"][0] < 0.085
    assert "Cycle starts without the log's counts" in warm.attrs["notes"][-1]
    for table in (warm, cold):
        assert np.allclose(table["lift"], table["ctr"] / log["click"].mean() - 1, atol=1e-5)


def test_the_lift_is_paired_with_the_log():
    """A uniform pick on a uniform log earns what the log does, however uncertain that is."""
    for start in ("warm", "cold"):
        row = replay.run(click_log(np.full(5, 0.05), 6_000), start=start, **ONE | {"policies": "random"}).iloc[0]
        assert row["lift_low"] < 0 < row["lift_high"] < 0.6 * (row["ctr_high"] / row["ctr"] - 1)


def test_the_slate_is_the_logs_own_by_its_positions_or_its_pages(tmp_path):
    events = Shop(slots=4).history(2_000)
    for log in (events, events.drop(columns="position").assign(request_id=events["user"])):
        replay.run(log, out=tmp_path, overwrite=True, replicates=2, **ONE)
        assert "slate = 4\n" in (tmp_path / "settings.toml").read_text()


@pytest.mark.parametrize(("seed", "reward"), [(11, None), (5, "revenue")])
def test_the_forecast_is_what_the_served_export_earns(seed, reward):
    figures = shops.evaluate(seed, reward)
    assert figures["covers"] and figures["lift covers"] and 0.78 < figures.get("power", 0.85) < 0.97


def test_a_position_is_not_credited_with_the_tastes_that_filled_it():
    phone, luck = rng().integers(2, size=(2, 30_000))
    top = np.where(rng(1).random(30_000) < 0.8, phone, luck)
    log = pd.DataFrame(
        {"device": np.tile(phone, 2), "item": np.append(top, 1 - top), "position": np.repeat([1, 2], 30_000)}
    )
    log["click"] = rng(2).random(60_000) < np.where(log["item"] == log["device"], 0.3, 0.1)
    log["propensity"] = np.where((log["item"] == log["device"]) == (log["position"] == 1), 0.9, 0.1)
    for hidden in ("device", "propensity"):
        assert np.allclose(analyse(log.drop(columns=hidden)).model.counts.factors.mean.position, 1, atol=0.05)


def personalised(rows=60_000):
    """Each device gets its own favourite, which no bandit for all can match."""
    phone = rng().integers(2, size=rows)
    item = np.where(rng(1).random(rows) < 0.8, phone, rng(2).integers(4, size=rows))
    click = rng(3).random(rows) < np.where(item == phone, 0.1, 0.04)
    return pd.DataFrame(
        {
            "time": logs.START + 20 * np.arange(rows),
            "device": np.array(["tv", "phone"])[phone],
            "item": item,
            "click": click,
        }
    )


def test_when_production_wins_everything_says_so_first(cli, tmp_path):
    personalised().to_csv("log.csv", index=False)
    status, out, _ = cli(
        "run", "log.csv", "--policy", "hierarchical", "--rounds", 2_000, "--assume-unconfounded", "--out", "out"
    )
    assert status == 0 and out.startswith("Keep the production policy") and "clicks a week" in out
    assert json.loads((tmp_path / "out/run.json").read_text())["decision"] == "keep"
    assert cli("export", "out", "--out", "b")[1].startswith("Keep the production policy")
    with pytest.warns(UserWarning, match="Keep the production policy"):
        replay.export("out")
    table = replay.run(personalised(), assume_unconfounded=True, **ONE)
    assert table.attrs["verdict"][0].startswith("Keep") and table["lift_high"][0] < 0
    assert replay.run(personalised(), segments="device", assume_unconfounded=True, **ONE).attrs["decision"] == "launch"


def test_the_luckiest_of_many_equal_items_is_not_launched():
    decisions = [
        replay.run(click_log(np.full(60, 0.05), 40_000, seed=seed), **ONE).attrs["decision"] for seed in range(8)
    ]
    assert set(decisions) == {"unsure"}


def test_a_production_that_has_learnt_is_judged_by_what_it_earns_now():
    log = click_log([0.02, 0.03, 0.08], 60_000).drop(columns="propensity").assign(time=np.arange(60_000))
    log.loc[30_000:, ["item", "click"]] = np.column_stack([np.full(30_000, 2), rng().random(30_000) < 0.08])
    table = replay.run(log, assume_unconfounded=True, **ONE)
    assert table["ctr_low"][0] > 1.15 * log["click"].mean() and table.attrs["decision"] != "launch"
    assert table.attrs["launch"]["today"] == pytest.approx(0.08, rel=0.05)


def test_a_general_rise_is_no_lift_and_an_upheaval_is_followed():
    log = click_log(np.full(5, 0.03), 60_000).assign(time=np.arange(60_000))
    log.loc[30_000:, "click"] = 1 * (rng(5).random(30_000) < 0.09)
    assert abs(replay.run(log, **ONE)["lift"][0]) < 0.04
    made = logs.changing(rng(3), rows=100_000)
    assert replay.run(made.log, **ONE).attrs["launch"]["lift"]["value"] == pytest.approx(
        made.rates[1].max() / made.rates[1].mean() - 1, rel=0.25
    )


def test_where_items_come_and_go_the_forecast_is_not_of_todays_alone():
    made = logs.articles(rng(), True)
    long, short = (
        replay.run(made.log, items=made.items, **ONE | {"rounds": rounds})["ctr"][0] for rounds in (50_000, 500)
    )
    assert long == pytest.approx(made.online("hierarchical", rounds=100_000, runs=5), rel=0.1)
    assert 1.1 * long < short < made.rates[0, made.lives[1] == 1].max()


def test_a_catalogue_that_the_log_mostly_missed_is_left_out_of_forecast_and_export(tmp_path):
    log, items = click_log(np.linspace(0.02, 0.1, 10), 50_000), pd.DataFrame({"item": range(100)})
    table = replay.run(log, items=items, out=tmp_path, **ONE)
    assert table["ctr"][0] == pytest.approx(0.1, abs=0.008) and "the 90 items" in " ".join(
        table.attrs["launch"]["assumptions"]
    )
    assert (
        len(replay.export(tmp_path).items) == 10
        and replay.run(log, items=items, start="cold", **ONE)["ctr"].isna().all()
    )


def test_an_unsure_log_is_told_what_to_log_and_for_how_long():
    thin = replay.run(logs.uniform(rng(), logs.equal(0.02), 20, 300).log, **ONE).attrs["launch"]
    assert thin["decision"] == "unsure" and thin["days"] == pytest.approx(thin["visitors"] / 300, abs=1.5)
    withheld = replay.run(logs.certain(rng(), rows=8_000).log, **ONE).attrs["launch"]
    assert withheld["decision"] == "unsure" and withheld["lift"] is None and "at random" in withheld["next_step"]


def test_the_log_of_an_ab_test_gives_its_measured_lift():
    is_new = rng().random(80_000) < 0.5
    item = np.where(is_new, 0, rng(1).integers(4, size=80_000))
    click = rng(2).random(80_000) < np.array([0.08, 0.04, 0.04, 0.04])[item]
    log = pd.DataFrame({"item": item, "click": click, "Variant": np.where(is_new, "bandit", "Control")})
    launch = replay.run(log, **ONE).attrs["launch"]
    assert launch["measured"]["value"] == pytest.approx(click[is_new].mean() / click[~is_new].mean() - 1)
    assert 0.4 < launch["measured"]["low"] < 0.6 < launch["measured"]["high"] < 0.9
    assert launch["lift"]["low"] < 0.6 < launch["lift"]["high"]


def sales(rows=60_000):
    """The first item is clicked most, and the last earns most, with a heavy tail."""
    item = rng().integers(3, size=rows)
    click = rng(1).random(rows) < np.array([0.2, 0.1, 0.05])[item]
    paid = click * (rng(2).random(rows) < 0.5) * np.array([5, 15, 90])[item] * rng(3).lognormal(-0.72, 1.2, rows)
    return pd.DataFrame({"item": item, "click": 1 * click, "opened": 1 * click, "Revenue": paid.round(2)})


def test_a_reward_exports_the_lucrative_item_and_is_never_called_clicks(cli, tmp_path):
    sales().to_csv("log.csv", index=False)
    status, out, _ = cli(
        "run", "log.csv", "--reward", "revenue", "--policy", "hierarchical", "--policy", "random", "--out", "out"
    )
    table, bandit = pd.read_csv("out/results.csv"), replay.export("out")
    assert status == 0 and table["ctr_low"][0] < 2.25 < table["ctr_high"][0] < 3 and table["reward"][0] > 19_000
    assert bandit.probabilities()["2"] > 0.95 and bandit.counts("2")[1] == pytest.approx(
        sales().groupby("item")["Revenue"].sum()[2]
    )
    estimated = cli("estimate", "log.csv", "--reward", "revenue", "--out", "e.csv")[1]
    assert np.allclose(pd.read_csv("e.csv")["ctr"], sales()["Revenue"].mean(), rtol=0.02)
    texts = [
        out,
        estimated,
        *(path.read_text() for path in (tmp_path / "out").rglob("*.*") if path.suffix in (".html", ".md", ".svg")),
    ]
    for text in texts:
        shown = pd.Series(text).str.replace(r"base64,[^\"]*|'click'|&#39;click&#39;|clicks\.svg", "", regex=True)[0]
        assert "click" not in shown.lower() and "CTR" not in shown
    replay.run(sales(), out="clicks", **ONE)
    assert replay.export("clicks").probabilities()["0"] > 0.95


def test_intervals_of_amounts_cover_with_a_heavy_tail():
    rows = []
    for seed in range(30):
        item = rng(seed).integers(10, size=20_000)
        paid = (rng(seed + 50).random(20_000) < 0.03) * (item + 1) * rng(seed + 99).lognormal(-1.125, 1.5, 20_000)
        log = pd.DataFrame({"item": item, "paid": paid})
        rows += [
            replay.estimate(log, reward="paid")[3:],
            replay.run(log, reward="paid", replicates=50, **ONE | {"policies": "random", "rounds": 500}),
        ]
    table = pd.concat(rows)
    covers = ((table["ctr_low"] < 0.165) & (table["ctr_high"] > 0.165)).to_numpy().reshape(-1, 2)
    assert covers.mean(axis=0).min() >= 0.85 and np.allclose(
        table["ctr"].to_numpy().reshape(-1, 2).mean(axis=0), 0.165, rtol=0.08
    )


@pytest.mark.parametrize(
    "paid", [["", "1234.5", "0", "20"], ["NULL", "$1,234.50", "-", "$20"], ["", "1.234,50 €", "0,00 €", "20 €"]]
)
def test_amounts_as_people_write_them(paid):
    table = replay.estimate(pd.DataFrame({"item": "a", "paid": paid}), reward="paid")
    assert table["ctr"][0] == pytest.approx(1254.5 / 4)


def test_in_a_stream_purchases_after_a_click_add_up_and_a_resent_one_does_not():
    events = [("impression", 9, 1), ("click", 9, 2), ("purchase", 30, 3), ("purchase", 30, 3), ("purchase", 12, 4)]
    log = pd.DataFrame(events, columns=["event", "value", "time"]).assign(user=1, item="a")
    log = pd.concat([log, log[:1].assign(user=2)])
    assert replay.estimate(log, reward="value")["ctr"][0] == pytest.approx(21)
