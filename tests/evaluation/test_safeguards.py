"""Each condition of a launch, on a log that meets all the others. Each test fails if its condition is removed."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri

import replay
from replay.decide.launch import Decision, Doubt, decide
from replay.decide.statistics import lift, simultaneous_alpha

from ..samples import click_log
from .test_identification import rng
from .test_verdict import findings

ONE = {"policies": "hierarchical", "clusters": "none", "rounds": 1_000, "replicates": 50, "jobs": 1}
RATES = np.linspace(0.02, 0.12, 10)


def observational(rows=30_000):
    """Production favours the worst items, for everyone alike, and logs neither propensities nor users."""
    return click_log(RATES, rows, np.geomspace(4, 1, 10)).drop(columns="propensity")


def personalised(visitors=2_000, rows=40_000):
    """Each user mostly gets one of their three favourites. A bandit for everyone would earn far less than that."""
    own = rng()
    favourites = own.random((visitors, 30)).argsort(axis=1)[:, :3]
    user, is_picked = own.integers(visitors, size=rows), own.random(rows) < 0.9
    item = np.where(is_picked, favourites[user, own.integers(3, size=rows)], own.integers(30, size=rows))
    is_liked = (favourites[user] == item[:, None]).any(axis=1)
    click = own.random(rows) < np.where(is_liked, np.linspace(0.05, 0.3, 30)[item], 0.01)
    propensity = 0.9 * is_liked / 3 + 0.1 / 30
    return pd.DataFrame({"time": range(rows), "user": user, "item": item, "click": click, "propensity": propensity})


def test_randomised_logging_needs_no_flag():
    uniform, weighted = click_log(RATES, 30_000).drop(columns="propensity"), click_log(RATES, 30_000, range(20, 10, -1))
    for log in (uniform, weighted):
        table = replay.run(log, **ONE)
        assert (table.attrs["evidence"], table.attrs["decision"]) == ("randomised", "launch")


def test_a_log_that_cannot_be_checked_is_unsure_until_the_user_vouches_for_it():
    table = replay.run(observational(), **ONE)
    assert (table.attrs["evidence"], table.attrs["decision"]) == ("observational", "unsure")
    assert table.attrs["launch"]["lift"]["low"] > 0.5 and "--assume-unconfounded" in table.attrs["launch"]["next_step"]
    assert replay.run(observational(), assume_unconfounded=True, **ONE).attrs["decision"] == "launch"


@pytest.mark.parametrize(("visitors", "decision"), [(2_000, "launch"), (1_000_000, "unsure")])
def test_returning_users_check_it_if_there_are_enough_of_them(visitors, decision):
    log = observational().assign(user=rng(1).integers(visitors, size=30_000))
    assert replay.run(log, **ONE).attrs["decision"] == decision


@pytest.mark.parametrize("flag", [False, True])
def test_personalisation_that_the_columns_do_not_explain_is_withheld_whatever_the_flag(flag):
    table = replay.run(personalised().drop(columns="propensity"), assume_unconfounded=flag, **ONE)
    assert table.attrs["decision"] == "unsure" and table["ctr"].isna().all()
    assert "Production personalised" in table.attrs["launch"]["worth"]


def test_with_propensities_the_same_log_says_keep_and_without_its_users_it_could_mislead():
    table = replay.run(personalised(), **ONE)
    assert table.attrs["decision"] == "keep" and table["ctr_low"][0] < 0.1 * 0.3 + 0.9 * 0.01 < table["ctr_high"][0]
    blind = replay.run(personalised().drop(columns=["propensity", "user"]).query("item % 4 > 0 or time % 2"), **ONE)
    assert blind.attrs["launch"]["lift"]["low"] > 0 and blind.attrs["decision"] == "unsure"


def test_a_confounders_name_changes_nothing():
    own, rows = rng(), 30_000
    tier = own.integers(3, size=rows)
    item = np.where(own.random(rows) < 0.7, 2 * tier + own.integers(2, size=rows), own.integers(6, size=rows))
    log = pd.DataFrame({"item": item, "click": own.random(rows) < np.array([0.02, 0.05, 0.12])[tier]})
    tables = [
        replay.run(log.assign(**{name: np.array(list("abc"))[tier]}), assume_unconfounded=True, **ONE)
        for name in ("tier", "engagement_tier", "dwell_band", "engagement_score")
    ]
    assert all(table.equals(tables[0]) and table.attrs["decision"] == "unsure" for table in tables)
    assert tables[0]["lift_low"][0] < 0 < tables[0]["lift_high"][0]


def test_too_few_clicks_launch_nothing_however_clear_they_seem():
    found = findings(click_log([0.6, 0.01, 0.01, 0.01], 400), **ONE)
    assert found.decision.lift.low > 1 and found.decision.doubts == (Doubt.FEW_REWARDS,)
    assert found.decision.decision is Decision.UNSURE
    assert findings(click_log([0.6, 0.01, 0.01, 0.01], 1_000), **ONE).decision.decision is Decision.LAUNCH


@pytest.fixture(scope="module")
def launched():
    found = findings(click_log(RATES, 30_000), **ONE)
    assert found.decision.decision is Decision.LAUNCH
    return found


def with_lift(outcome, mean, sd, seed):
    """The outcome with log lifts of exactly this mean and standard deviation, over its own production."""
    noise = rng(seed).standard_normal(len(outcome.scores))
    noise = (noise - noise.mean()) / noise.std(ddof=1)
    return replace(outcome, scores=outcome.measures["production"] * np.exp(mean + sd * noise))


@pytest.mark.parametrize("weak", ["first", "fresh"])
def test_the_replicates_that_chose_the_leader_and_fresh_ones_must_both_show_the_gain(launched, weak):
    outcomes = {"first": launched.outcomes[0], "fresh": launched.verdict.fresh}
    outcomes[weak] = with_lift(outcomes[weak], 0.02, 0.05, seed=0)
    launch = decide(launched.protocol, replace(launched.verdict, fresh=outcomes["fresh"]), [outcomes["first"]])
    assert launch.decision is Decision.UNSURE


def test_the_fresh_replicates_are_other_ones(launched):
    assert not np.isin(launched.verdict.fresh.scores, launched.outcomes[0].scores).any()
    fresh_lift = lift(launched.protocol, launched.verdict.fresh).value
    assert launched.decision.lift.value == fresh_lift != lift(launched.protocol, launched.outcomes[0]).value


def test_a_gain_that_would_do_for_one_policy_does_not_for_the_best_of_twenty(launched):
    contenders = [with_lift(launched.outcomes[0], 0.12, 0.05, seed) for seed in range(20)]
    verdict = replace(launched.verdict, fresh=contenders[0])
    assert decide(launched.protocol, verdict, contenders[:1]).decision is Decision.LAUNCH
    assert decide(launched.protocol, verdict, contenders).decision is Decision.UNSURE
    assert decide(launched.protocol, verdict, contenders[:1] * 20).decision is Decision.LAUNCH  # copies cost nothing
    sidak = 1 - 0.95 ** (1 / 20)
    assert ndtri(simultaneous_alpha(launched.protocol, contenders) / 2) == pytest.approx(ndtri(sidak / 2), abs=0.05)


def test_a_run_allows_for_every_policy_that_is_tied_with_the_leader(monkeypatch):
    seen = []
    monkeypatch.setattr("replay.decide.launch.simultaneous_alpha", lambda _, rivals: seen.append(len(rivals)) or 0.05)
    policies = ["hierarchical", "thompson", "bayes-ucb"]
    found = findings(click_log(np.full(10, 0.1), 30_000), **ONE | {"policies": policies})
    assert found.decision and seen == [3]


def test_picks_that_the_log_cannot_speak_for_do_not_count_toward_a_launch():
    """The best item was kept from a quarter of the visitors, for whom it may be worthless."""
    own, rows = rng(), 60_000
    region = own.integers(4, size=rows)
    item = np.where(region == 0, own.integers(1, 5, rows), own.integers(5, size=rows))
    log = pd.DataFrame({"region": np.array(list("nesw"))[region], "item": item})
    log["click"] = own.random(rows) < np.where(item == 0, 0.13, 0.1)
    found = findings(log, assume_unconfounded=True, **ONE)
    assert found.table["unsupported"][0] == pytest.approx(0.25, abs=0.03) and found.decision.lift.value > 0.15
    assert found.decision.decision is Decision.UNSURE
    assert findings(log[region > 0], **ONE).decision.decision is Decision.LAUNCH


def test_a_policy_whose_picks_mostly_lack_overlap_gets_no_figure():
    own, rows = rng(), 30_000
    region = own.integers(4, size=rows)
    log = pd.DataFrame(
        {"region": np.array(list("nesw"))[region], "item": (2 * region + own.integers(3, size=rows)) % 8}
    )
    table = replay.run(log.assign(click=own.random(rows) < 0.1), assume_unconfounded=True, **ONE)
    assert table["ctr"].isna().all() and table.attrs["decision"] == "unsure"


def test_a_measured_loss_outranks_a_forecast_gain():
    own, rows = rng(), 60_000
    is_treated = own.random(rows) < 0.5
    item = np.where(is_treated & (own.random(rows) < 0.5), 0, own.integers(10, size=rows))
    log = pd.DataFrame({"item": item, "click": own.random(rows) < RATES[item]})
    found = findings(log.assign(variant=np.where(is_treated, "bandit", "control")), assume_unconfounded=True, **ONE)
    assert found.decision.lift.low > 0 > found.decision.measured.high
    assert found.decision.decision is Decision.KEEP


@pytest.mark.parametrize("kind", ["constant", "shares", "scores with an outlier"])
def test_made_up_propensities_do_not_override_the_evidence(kind):
    log = personalised()
    scores = np.append(1e-6, rng().uniform(0.5, 0.9, len(log) - 1))
    shares = log.groupby("item")["item"].transform("size") / len(log)
    table = replay.run(log.assign(propensity={"constant": 1 / 30, "shares": shares}.get(kind, scores)), **ONE)
    assert table["ctr"].isna().all() and table.attrs["evidence"] == "observational"


def test_a_constant_propensity_does_not_make_a_skewed_log_a_randomised_one():
    table = replay.run(observational().assign(propensity=0.1), **ONE)
    assert (table.attrs["evidence"], table.attrs["decision"]) == ("observational", "unsure")


def test_a_frequency_cap_leaves_the_assumption_unchecked():
    log = observational(60_000).assign(user=rng(1).integers(12_000, size=60_000)).drop_duplicates(["user", "item"])
    launch = replay.run(log, **ONE).attrs["launch"]
    assert launch["decision"] == "unsure" and "avoids showing a user the same item again" in launch["evidence"]


@pytest.mark.parametrize("twist", ["an item expires", "an A/A test", "a cold start"])
def test_a_production_that_has_become_optimal_is_not_judged_by_its_past(twist):
    own, rows = rng(), 50_000
    item = np.where((np.arange(rows) > 0.6 * rows) & (own.random(rows) < 0.99), 9, own.integers(10, size=rows))
    log, settings = pd.DataFrame({"time": range(rows), "item": item, "click": own.random(rows) < RATES[item]}), {}
    if twist == "an item expires":
        log = log.query("item > 0 or time < 20_000")
        settings = {"items": pd.DataFrame({"item": range(10), "end": [20_000, *[rows] * 9]})}
    elif twist == "an A/A test":
        log["variant"] = own.choice(["control", "other"], rows)
    else:
        settings = {"start": "cold"}
    table = replay.run(log, assume_unconfounded=True, **ONE, **settings)
    assert table.attrs["decision"] != "launch" and table.attrs["launch"]["today"] == pytest.approx(0.12, rel=0.1)


def test_a_control_without_clicks_gives_no_lift():
    log = personalised(rows=3_000).drop(columns="user")
    log["variant"] = np.where(~log["click"] & (log.index % 50 == 0), "control", "bandit")
    launch = replay.run(log, **ONE).attrs["launch"]
    assert launch["decision"] == "unsure" and launch["lift"] is None
