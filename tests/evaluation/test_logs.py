import numpy as np
import pandas as pd
import pytest

import replay
from replay import World
from tlbandit import InputError

from ..samples import click_log

QUICK = {"clusters": "none", "rounds": 3_000, "replicates": 40}
COLD = QUICK | {"start": "cold"}
LEARNERS = ["epsilon-greedy:0.1", "thompson", "hierarchical"]


def test_equal_items_show_no_gain():
    table = replay.run(click_log(np.full(100, 0.05), 20_000), policies=LEARNERS, **QUICK)
    assert ((table["ctr_low"] < 0.05) & (table["ctr_high"] > 0.05)).all()
    assert "no policy shows a gain" in table.attrs["verdict"][0].lower()


def test_bred_as_published_invents_a_gain_and_says_so():
    log, settings = click_log(np.full(500, 0.05), 5_000), {"policies": "epsilon-greedy:0.1", **QUICK}
    published = replay.run(log, protocol="bred-published", **settings)
    assert published["ctr"][0] > 0.15 and "overstates" in published.attrs["verdict"][0]
    assert replay.run(log, **settings)["ctr"][0] < 0.07


@pytest.mark.parametrize("logging", ["uniform", "skewed", "skewed, unrecorded"])
def test_the_estimate_is_what_the_policy_earns_online(logging):
    world = World(items=12, ctr=0.1)
    log = click_log(world.rates(1)[0], 200_000, None if logging == "uniform" else np.geomspace(1, 6, 12))
    log = log.drop(columns="propensity") if "unrecorded" in logging else log
    truth = replay.run(world, policies=LEARNERS, **QUICK | {"replicates": 300}).set_index("policy")["ctr"]
    table = replay.run(log, policies=LEARNERS, **COLD)
    assert np.allclose(table["ctr"], truth[table["policy"]], rtol=0.07)
    assert any("not uniform" in note for note in table.attrs["notes"]) == (logging != "uniform")


def test_propensities_undo_a_logger_that_knew_its_visitors():
    rng = np.random.default_rng(0)
    keen = rng.random(60_000) < 0.5
    item = np.where(rng.random(60_000) < 0.9, ~keen, keen).astype(int)  # item 0 mostly goes to keen visitors
    log = pd.DataFrame(
        {
            "item": item,
            "click": rng.random(60_000) < np.where(keen, 0.3, 0.02),
            "propensity": np.where(item == ~keen, 0.9, 0.1),
        }
    )
    assert replay.run(log, policies="first", **QUICK)["ctr"][0] == pytest.approx(0.16, abs=0.008)
    assert np.allclose(replay.estimate(log, pd.DataFrame({"item": [0], "probability": [1]}))["ctr"], 0.16, atol=0.008)


def positioned_log(loyalty):
    """Equal items, of which the first five mostly hold the top position."""
    rng = np.random.default_rng(0)
    item = rng.integers(10, size=100_000)
    top = (item < 5) == (rng.random(len(item)) < loyalty)
    return pd.DataFrame(
        {"item": item, "position": np.where(top, 1, 2), "click": rng.random(len(item)) < np.where(top, 0.16, 0.04)}
    )


def test_a_good_position_is_not_taken_for_a_good_item():
    table = replay.run(positioned_log(0.9), policies=["thompson", "first"], **QUICK)
    assert np.allclose(table["ctr"], 0.10, atol=0.007)
    assert replay.run(positioned_log(0.9).drop(columns="position"), policies="first", **QUICK)["ctr"][0] > 0.14


def test_items_that_never_change_position_cannot_be_ranked():
    table = replay.run(positioned_log(1.0), policies=["thompson", "random"], **QUICK)
    assert table.attrs["verdict"][0].startswith("This log cannot rank") and table["ctr"].isna().all()


def test_items_never_logged_are_unsupported():
    items = pd.DataFrame({"item": range(40)})
    row = replay.run(click_log(np.full(30, 0.1), 9_000), items=items, policies="random", **QUICK).iloc[0]
    assert (row["items_never_logged"], row["effective_sample_size"]) == (10, 9_000)
    assert row["unsupported"] == pytest.approx(0.25, abs=0.01)


def test_the_order_of_rows_changes_nothing():
    log = click_log(np.linspace(0.1, 0.3, 5), 2_000, [1, 2, 3, 4, 5])
    assert replay.run(log, policies="ucb1", **QUICK).equals(replay.run(log[::-1], policies="ucb1", **QUICK))


def test_single_pass_keeps_the_matching_rows_in_time_order():
    log = click_log([0.3, 0.1, 0.1], 900).assign(time=np.arange(900)[::-1])
    row = replay.run(log, protocol="single-pass", policies="first", **QUICK | {"rounds": 200}).iloc[0]
    assert row["ctr"] == pytest.approx(log[log["item"] == 0]["click"][::-1][:200].mean())


def test_open_bandit_is_too_thin_and_says_what_it_would_take(cli, real_data, tmp_path):
    status, out, _ = cli("run", real_data / "obd/random/all", "--rounds", 300, "--out", "out")
    assert status == 0 and "Protocol: log" in out and "too thin" in out and "38 clicks" in out and "650,000 rows" in out
    assert "too thin" in (tmp_path / "out/report.html").read_text()


def test_estimates_on_open_bandit(cli, real_data):
    assert cli("estimate", real_data / "obd/bts/men", "--target", "uniform", "--out", "e.csv")[0] == 0
    table = pd.read_csv("e.csv", index_col="estimator")
    assert list(table.index) == ["ips", "snips", "dm", "dr"] and list(table)[:3] == ["ctr", "ctr_low", "ctr_high"]
    assert table["ctr"][["ips", "snips"]].tolist() == pytest.approx([0.003009, 0.003189], abs=5e-7)
    assert round(table["effective_sample_size"].iloc[0]) == 656


def test_estimators_intervals_cover_with_few_clicks():
    rates, skew = np.geomspace(0.002, 0.03, 20), np.geomspace(1, 40, 20)
    tables = pd.concat(replay.estimate(click_log(rates, 3_000, skew, seed)) for seed in range(100))
    covered = (tables["ctr_low"] <= rates.mean()) & (rates.mean() <= tables["ctr_high"])
    assert covered.groupby(tables["estimator"]).mean().min() >= 0.9
    means = tables.groupby("estimator")["ctr"].mean()
    assert np.allclose(means.drop("dm"), rates.mean(), rtol=0.07)
    assert means["dm"] == pytest.approx(rates.mean(), rel=0.15)  # it shrinks the rare, poor items toward the others


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({"item": [0, 1], "probability": [0.5, 0.2]}, "add up to 0.7"),
        ({"item": ["x"], "probability": [1]}, "never showed"),
        ({"item": [0, 0], "probability": [0.5, 0.5]}, "twice"),
    ],
)
def test_bad_targets(target, message):
    with pytest.raises(InputError, match=message):
        replay.estimate(click_log([0.2, 0.2], 100), pd.DataFrame(target))


@pytest.mark.parametrize(
    ("columns", "protocol", "message"),
    [
        ({"rating": [5, 1]}, "log", "cannot be replayed as impressions"),
        ({"rating": [5, 1], "click": [1, 0]}, None, "Choose --protocol"),
        ({"click": [1, 1]}, None, "Choose --protocol"),
        ({"propensity": [0.5, 0.5]}, None, "needs a 'click' column"),
    ],
)
def test_where_the_columns_leave_doubt_it_asks(columns, protocol, message):
    with pytest.raises(InputError, match=message):
        replay.run(pd.DataFrame({"user": [1, 2], "item": [1, 2], **columns}), protocol=protocol)


def test_estimates_are_withheld_where_fixed_positions_hide_the_answer():
    log = positioned_log(1.0)
    for target in ("uniform", pd.DataFrame({"item": [0], "probability": [1]})):
        table = replay.estimate(log, target)
        assert table["unsupported"][0] == pytest.approx(0.5, abs=0.01) and table["ctr"].isna().all()
        assert table["withheld"].str.contains("own positions").all() and not table.attrs["go_by"]
    page = pd.DataFrame({"item": [0, 5], "position": [1, 2], "probability": 1})  # as the log has them
    assert np.allclose(replay.estimate(log, page)["ctr"], 0.1, atol=0.006)
