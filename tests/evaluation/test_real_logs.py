"""Figures on logs as services make them, against the truth. `scripts/benchmark calibration` has the error rates."""

import json

import numpy as np
import pandas as pd
import pytest
from benchmarks import made_logs as logs
from benchmarks.made_logs import equal, spread

import replay
from bandits import Bandit, EpsilonGreedy, Random, Segment, SegmentedBandit
from replay.models.priors import Grid, draw_rates
from tlbandit import InputError

from .test_identification import rng

ONE = {"policies": "hierarchical", "clusters": "none", "replicates": 40, "jobs": 1, "start": "cold"}


def ratios(make, seeds, policy="hierarchical", clusters="none"):
    """The run's figure and its interval's ends, over the truth."""
    rows = []
    for seed in range(seeds):
        made = make(rng(seed))
        row = replay.run(made.log, items=made.items, **ONE | {"policies": policy, "clusters": clusters}).iloc[0]
        rows.append(row[["ctr", "ctr_low", "ctr_high"]].to_numpy(float) / made.online(policy, clusters, runs=40))
    return np.transpose(rows)


@pytest.mark.parametrize(
    ("make", "seeds", "tolerance", "cell"),
    [
        (lambda own: logs.uniform(own, logs.outstanding, 1_000, 50), 4, 0.2, ()),  # replay is 45% low
        (lambda own: logs.uniform(own, spread(0.02, 1.0), 1_000, 20), 5, 0.2, ()),
        (lambda own: logs.adaptive(own, "thompson", rows=20_000), 2, 0.1, ()),
        (logs.popular_first, 2, 0.08, ("random",)),
        (logs.clustered, 3, 0.25, ("epsilon-greedy:0.5", "category")),
        (lambda own: logs.by_device(own, 0.9, rows=30_000), 3, 0.15, ()),
        (lambda own: logs.articles(own, False, rows=50_000), 1, 0.1, ()),
        (lambda own: logs.articles(own, True, rows=50_000), 1, 0.04, ("random",)),
        (lambda own: logs.changing(own, rows=100_000), 2, 0.08, ()),
    ],
)
def test_run_gives_what_the_policy_earns_online(make, seeds, tolerance, cell):
    ctr, low, high = ratios(make, seeds, *cell)
    assert abs(ctr.mean() - 1) < tolerance and np.sum((low > 1) | (high < 1)) <= seeds // 3


def test_its_own_log_puts_hierarchical_first_and_narrowly(tmp_path):
    made = logs.served(rng(), tmp_path, "hierarchical", spread(0.04, 0.6), 50, 15_000)
    table = replay.run(made.log, **ONE | {"policies": ["random", "hierarchical"], "replicates": 100})
    truth = made.online("hierarchical")
    assert table.attrs["verdict"][0].startswith("The winner is hierarchical")
    assert 0.75 * truth < table["ctr_low"][0] < truth < table["ctr_high"][0] < 1.25 * truth
    # Its propensities say that it only learnt, also without the marks of a decision log.
    lines = pd.read_json(made.log, lines=True, dtype=False)
    bare = lines.groupby("decision_id", sort=False).agg({"item": "first", "propensity": "first", "reward": "max"})
    bare = bare.reset_index(drop=True)
    assert replay.run(bare.assign(time=bare.index), **ONE)["ctr"][0] == pytest.approx(truth, rel=0.15)
    # Without times, they could as well differ between visitors, so the rows are weighted and the interval is wider.
    row = replay.run(bare, **ONE).iloc[0]
    assert row["ctr_low"] < truth < row["ctr_high"]


def test_a_draw_is_from_the_posterior():
    """Against the closed form, for a beta prior."""
    from scipy.special import expit
    from scipy.stats import beta, kstest

    grid = Grid(0.05)
    prior = np.diff(beta.cdf(expit(grid.edges), 2, 38))
    for shown, clicks in ((0, 0), (50, 1), (400, 60), (10**7, 10**6)):
        rates = draw_rates(
            grid, prior, np.full(2_000, float(shown)), np.full(2_000, float(clicks)), rng().random(2_000)
        )
        assert kstest(rates, beta(2 + clicks, 38 + shown - clicks).cdf).statistic < 0.04


def test_a_deterministic_logger_that_knew_its_visitors_gets_no_figures(cli, tmp_path):
    logs.certain(rng(), rows=8_000).log.to_csv("log.csv", index=False)
    status, out, _ = cli("run", "log.csv", "--replicates", 4, "--rounds", 100, "--out", "out")
    table = pd.read_csv("out/results.csv")
    assert status == 0 and "withheld" in out and "'group'" in out and "0.07" not in out
    assert table[["ctr", "ctr_high", "relative_ctr", "regret"]].isna().all(axis=None) and len(table) == 7
    assert (
        pd.read_csv("out/curves.csv")["clicks"].isna().all()
        and "0.07" not in (tmp_path / "out/report.html").read_text()
    )
    assert json.loads((tmp_path / "out/run.json").read_text())["verdict"]["confirmed"] is None
    assert "withheld" in cli("export", "out", "--out", "b")[1]
    status, out, _ = cli("estimate", "log.csv", "--out", "e.csv")
    assert status == 0 and "cannot say" in out and pd.read_csv("e.csv")["ctr"].isna().tolist() == [True] * 4


def test_nor_does_one_that_went_by_something_the_log_lacks():
    log = logs.certain(rng(), rows=8_000).log.drop(columns="group")
    assert replay.estimate(log)["withheld"].str.contains("was deterministic").all()
    with_users = log.drop(columns="time").assign(user=log["item"] * 50 + rng().integers(50, size=8_000))
    assert replay.estimate(with_users)["withheld"].str.contains("production personalised").all()
    in_turn = log.assign(item=np.arange(8_000) % 20)
    assert (
        replay.estimate(in_turn)["ctr"].notna().all() and replay.estimate(log, ignore="propensity")["ctr"].notna().all()
    )


def test_but_its_own_choices_can_be_scored():
    log = logs.certain(rng(), rows=8_000).log
    table = replay.estimate(log, pd.get_dummies(log["item"], dtype=float))
    row = table.set_index("estimator").loc[table.attrs["go_by"]]
    assert row["ctr"] == pytest.approx(log["click"].mean(), rel=0.01)


def test_equal_items_have_no_winner_though_the_logger_went_by_device():
    log, settings = logs.by_device(rng(), 0.9).log, ONE | {"policies": ["random", "hierarchical"]}
    assert replay.run(log, **settings).attrs["verdict"][0].startswith("No policy shows a gain")
    assert replay.run(log, ignore="device", **settings).attrs["verdict"][0].startswith("The winner")


def test_intervals_go_by_visitors_where_they_return():
    covered = {"user": [], None: []}
    for seed in range(20):
        made = logs.returning(rng(seed), 100, spread(0.2, 0.3), items=5, rows=8_000)
        for kept, hits in covered.items():
            log = made.log[["item", "click", *filter(None, [kept])]]
            rows = pd.concat([replay.estimate(log), replay.run(log, **ONE | {"policies": "random", "rounds": 500})])
            hits.append((rows["ctr_low"] < made.rates.mean()) & (made.rates.mean() < rows["ctr_high"]))
    assert np.mean(covered["user"], axis=0).mean() >= 0.85 and np.mean(covered[None], axis=0).max() <= 0.7


def test_few_visitors_own_tastes_are_no_gain_from_segments():
    def pays(log):
        table = replay.run(log, segments="device", **ONE | {"start": "warm", "rounds": 1_000, "replicates": 100})
        return "segments separately pays" in " ".join(table.attrs["verdict"])

    # Each device's two visitors happen to like other items than the other device's.
    user, item = rng().integers(6, size=30_000), rng(1).integers(10, size=30_000)
    click = rng(2).random(30_000) < np.where(item == user, 0.6, 0.1)
    log = pd.DataFrame(
        {"user": user, "device": np.array(["phone", "tv", "tablet"])[user % 3], "item": item, "click": click}
    )
    assert pays(log.drop(columns="user")) and not pays(log)


@pytest.mark.parametrize("segments", ["device", "auto"])
@pytest.mark.parametrize("differ", [True, False])
def test_segments_on_an_adaptive_log(segments, differ):
    bandit, rows = Bandit(EpsilonGreedy(0.5, decay=5_000), range(6), seed=0), []
    for phone, draw in zip(rng().integers(2, size=20_000).tolist(), rng(1).random(20_000).tolist(), strict=True):
        item = bandit.select()
        bandit.update(item, click := draw < (0.4 if item == phone * differ else 0.1))
        rows.append((len(rows), item, click, "phone" if phone else "tv"))
    table = replay.run(pd.DataFrame(rows, columns=["time", "item", "click", "device"]), segments=segments, **ONE)
    assert ("segments separately pays" in " ".join(table.attrs["verdict"])) == differ
    assert table["ctr"][0] == pytest.approx(0.39, abs=0.03)


def test_an_export_leaves_out_the_expired(tmp_path):
    made = logs.articles(rng(), False, rows=30_000)
    replay.run(made.log, out=tmp_path, **ONE | {"replicates": 2})
    living = set(map(str, np.flatnonzero(made.lives[1] == 1)))
    assert len(living ^ set(replay.export(tmp_path).items)) <= 2 < 15 < len(living)


def test_estimate_without_propensities_goes_by_the_posterior_if_the_logger_adapted():
    errors = []
    for seed in range(4):
        made = logs.adaptive(rng(seed), "hierarchical", 300, 20_000)
        table = replay.estimate(made.log, items=made.items)
        assert table["ctr"].isna().tolist() == [True, True, False, True] and table.attrs["go_by"] == "dm"
        errors.append([table["ctr"][2], made.log.groupby("item")["click"].mean().mean()] / made.rates.mean() - 1)
    assert abs(np.mean(errors, axis=0)[0]) < 0.1 and np.mean(errors, axis=0)[1] < -0.3


@pytest.mark.parametrize("policy", ["random", "hierarchical"])
def test_estimate_takes_a_bandits_whole_page(policy, tmp_path):
    rates, factors = np.array([0.5, 0.4, 0.3, 0.2, 0.1]), (1.0, 0.6, 0.35)
    log = logs.served(rng(), tmp_path, policy, lambda *_: rates, 5, 4_000, factors).log
    target = Bandit(EpsilonGreedy(0), range(5))
    target.warm_start({item: (100, 100 * rate) for item, rate in enumerate(rates)})
    for given, truth in ((target, rates[:3] @ factors / 3), ("uniform", 0.3 * np.mean(factors))):
        table = replay.estimate(log, given).dropna(subset="ctr")
        assert len(table) == (4 if policy == "random" else 1) and np.allclose(table["ctr"], truth, rtol=0.12)
        assert ((table["ctr_low"] < truth) & (truth < table["ctr_high"])).all()


def personal_log():
    phone, item = rng().integers(2, size=30_000), rng(1).integers(3, size=30_000)
    click = rng(2).random(30_000) < np.where(item == phone, 0.3, 0.1)
    return pd.DataFrame({"item": item, "click": click, "propensity": 1 / 3, "Device": np.where(phone, "phone", "tv")})


def test_estimate_takes_a_segmented_bandit_and_chances_by_row(tmp_path):
    log, parts = personal_log(), [Bandit(EpsilonGreedy(0), range(3)) for _ in range(2)]
    parts[0].update(1, 1)
    parts[1].update(0, 1)
    SegmentedBandit([Segment("phones", [{"column": "device", "equals": "phone"}]), Segment("rest", [])], parts).save(
        tmp_path / "b"
    )
    by_bandit = replay.estimate(log, tmp_path / "b")
    assert np.allclose(by_bandit["ctr"], 0.3, atol=0.01)
    chances = pd.DataFrame({"1": log["Device"] == "phone", "0": log["Device"] == "tv"}).astype(float)
    pd.testing.assert_frame_equal(replay.estimate(log, chances), by_bandit)
    of_shown = replay.estimate(log, pd.DataFrame({"probability": 1.0 * (log["item"] == chances["1"])}))
    assert of_shown["ctr"].tolist()[:2] == pytest.approx(by_bandit["ctr"][:2]) and of_shown["ctr"][2:].isna().all()
    for target, message in (
        (chances[:9], "9 rows for 30,000 impressions"),
        (chances / 2, "row 0.*add up to 0.5"),
        (pd.DataFrame({"item": [0], "position": [7], "probability": 1}), "positions 7"),
    ):
        with pytest.raises(InputError, match=message):
            replay.estimate(log, target)
    with pytest.raises(InputError, match="use 'device'"):
        replay.estimate(log.drop(columns="Device"), tmp_path / "b")


@pytest.mark.parametrize("has_time", [True, False])
def test_a_bandit_is_not_scored_by_the_rows_that_it_learnt_from(has_time, tmp_path):
    log, other = (logs.uniform(rng(seed), equal(0.05), 300, 100).log.iloc[:, 1 - has_time :] for seed in range(2))

    def estimate(learnt, scored):
        replay.run(
            learnt,
            out=tmp_path,
            overwrite=True,
            **ONE | {"rounds": 10, "replicates": 2, "policies": "epsilon-greedy:0"},
        )
        table = replay.estimate(scored, replay.export(tmp_path))
        return table, " ".join(table.attrs["notes"])

    table, notes = estimate(log, log)
    assert log.groupby("item")["click"].mean().max() > 0.11 and "learnt from this log" in notes
    assert table["ctr"].isna().sum() == 3 and table["ctr_low"][2] < 0.05 < table["ctr"][2] + 0.005 < 0.075
    table, notes = estimate(log[:20_000], log)
    assert "scored on the other 10,0" in notes and (table["ctr_low"] < 0.05).all()
    assert "learnt" not in estimate(other, log)[1]
    assert ("learnt from this log" in estimate(log, log[15_000:])[1]) == has_time  # only its clicks can tell


def test_a_served_bandit_has_learnt_from_its_own_log(tmp_path):
    bandit = Bandit(Random(), range(5), seed=0).log_to(tmp_path / "log.jsonl")
    bandit.warm_start(dict.fromkeys(range(5), (1_000, 100)))
    for turn in range(600):
        decision = bandit.decide()
        if turn % 7 == 0:
            bandit.click(decision.id, decision.item)
    assert "would overstate its reward" in replay.estimate(tmp_path / "log.jsonl", bandit)["withheld"][0]
