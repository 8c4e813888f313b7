"""Sites that break an assumption of plain replay, against what the export earns when it is served on them."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from benchmarks.site_models import Population, Site, popularity

import replay
from bandits import Bandit, Random
from tlbandit import InputError

from .test_identification import analyse, rng

ONE = {"policies": "hierarchical", "clusters": "none", "rounds": 4_000, "replicates": 40, "jobs": 1}


def people():
    likes = rng().random((3_000, 20)) < np.linspace(0.1, 0.6, 20)
    return Population(likes.astype(float), np.zeros((3_000, 1)), pd.DataFrame(index=range(3_000)))


def site(**traits):
    return Site(people, popularity, **{"items": None, "temperature": 2, "pages": 15_000} | traits)


def forecast_and_truth(site, log, folder):
    """The run's table, what its export earns when it is served, and its true lift."""
    table = replay.run(log, out=folder, overwrite=True, **ONE)
    with warnings.catch_warnings(action="ignore"):
        earned = site.served_value(replay.export(folder), ONE["rounds"])
    return table, earned, earned / site.production_value(ONE["rounds"]) - 1


COMPETING = {"slots": 5, "click_rates": (0.02, 0.6)}


@pytest.mark.parametrize(
    ("traits", "words", "switch", "value"),
    [
        (COMPETING | {"choice": "cascade"}, "compete", "models.factors.FINDING_Z", np.inf),
        (COMPETING | {"choice": "logit"}, "compete", "models.factors.FINDING_Z", np.inf),
        ({"fatigue": 0.6}, "tire of an item", "models.factors.FINDING_Z", np.inf),
        ({"lag_days": 3}, "come late", "models.late_rewards.LEAST_GAIN", np.inf),
        ({"bots": 0.15}, "Left out as bots: 5 user IDs", "identify.bots.ACTIVITY_FACTOR", np.inf),
        ({"hides_consumed": True}, "never shown an item that they have", "identify.history._FEWEST_AVOIDED", np.inf),
    ],
    ids=["cascade", "one choice", "fatigue", "late rewards", "bots", "consumed"],
)
def test_what_fails_is_modelled_and_the_forecast_errs_without_that(traits, words, switch, value, tmp_path, monkeypatch):
    log = (own := site(**traits)).log(0)
    table, earned, lift = forecast_and_truth(own, log, tmp_path)
    assert words in " ".join(table.attrs["notes"])
    assert table["lift"][0] == pytest.approx(lift, abs=0.1) and table["ctr"][0] == pytest.approx(earned, rel=0.1)
    monkeypatch.setattr(f"replay.{switch}", value)
    unmodelled = replay.run(log, **ONE)
    assert words not in " ".join(unmodelled.attrs["notes"])
    assert abs(unmodelled["ctr"][0] - earned) > abs(table["ctr"][0] - earned)


def test_production_earns_less_as_users_consume_its_best_items(monkeypatch):
    # The whole of this log is the baseline. In a longer one the last quarter is, and little consumption is to come.
    own = site(hides_consumed=True, temperature=1)
    log, truth = own.log(0), own.production_value(ONE["rounds"])
    launch = replay.run(log, **ONE).attrs["launch"]
    today = launch["today"]
    assert "the items that visitors will use up" in " ".join(launch["assumptions"])
    monkeypatch.setattr("replay.models.production._consumption_to_come", lambda *_: 1.0)
    unmodelled = replay.run(log, **ONE).attrs["launch"]["today"]
    assert today == pytest.approx(truth, rel=0.05) and today < 0.99 * unmodelled


def test_a_production_that_has_just_improved_is_not_beaten_by_its_own_last_pick():
    rows, rates = 60_000, np.array([0.05, 0.05, 0.05, 0.1])
    item = np.where(np.arange(rows) < 0.9 * rows, rng().integers(4, size=rows), 3)
    item[::20] = rng(1).integers(4, size=rows // 20)
    log = pd.DataFrame({"time": np.arange(rows), "item": item, "click": rng(2).random(rows) < rates[item]})
    # The last quarter earned 0.077, but production now earns 0.098, which a bandit can hardly beat.
    table = replay.run(log, **ONE | {"assume_unconfounded": True})
    assert table.attrs["decision"] == "unsure" and table.attrs["launch"]["lift"]["low"] < 0.02


def test_fatigue_costs_production_less_where_its_items_compete(monkeypatch):
    monkeypatch.setattr("replay.models.factors.MEAN_FRAILTY", 0.0)  # as on this site, whose visitors are equally keen
    log = (own := site(**COMPETING, choice="cascade", fatigue=0.7)).log(0)
    today = replay.run(log, **ONE).attrs["launch"]["today"]
    assert today == pytest.approx(own.production_value(ONE["rounds"]), rel=0.04)


def test_a_weekend_is_adjusted_for_in_full_where_production_changes_every_day():
    """Weekends earn 0.6 times as much. Levels that are shrunk toward their mean give about 0.64."""
    ratios = []
    for seed in range(8):
        found = analyse(site(seasons=True, days=7, retrains=True, temperature=0, epsilon=0.05).log(seed))
        level = found.model.counts.factors.mean.level(found.model.conditions)
        is_weekend = found.data.time - found.data.time.min() > 5 * 86_400
        ratios.append(level[is_weekend].mean() / level[~is_weekend].mean())
    assert np.mean(ratios) == pytest.approx(0.6, abs=0.02)


def test_a_site_that_breaks_none_raises_no_alarm():
    for seed in range(3):
        found = analyse(site().log(seed))
        factors = found.model.counts.factors
        assert not (factors.has_competition or factors.has_fatigue or found.bots or found.model.late_rewards)
        assert not found.policy.hides_consumed


def test_the_fatigue_and_the_delay_are_those_planted():
    found = analyse(site(fatigue=0.7, lag_days=2, pages=40_000).log(0))
    assert found.model.counts.factors.mean.fatigue[1:3] == pytest.approx([0.7, 0.49], abs=0.05)
    assert found.model.late_rewards.mean_delay == pytest.approx(2 * 86_400, rel=0.3)


def restricted(rows=20_000):
    """The first item is by far the best, but is a candidate for one page in five. Production picks uniformly."""
    own = rng()
    lists = [["a", "b", "c"] if is_offered else ["b", "c", "d"] for is_offered in own.random(rows) < 0.2]
    item = np.array([listed[pick] for listed, pick in zip(lists, own.integers(3, size=rows), strict=True)])
    return pd.DataFrame(
        {"item": item, "click": own.random(rows) < np.where(item == "a", 0.5, 0.1), "candidates": lists}
    )


BEST_POSSIBLE = 0.2 * 0.5 + 0.8 * 0.1


def test_a_forecast_picks_only_among_a_pages_candidates():
    table = replay.run(restricted(), **ONE)
    assert table["ctr_low"][0] < BEST_POSSIBLE < table["ctr_high"][0] < 0.2
    assert (table.attrs["evidence"], table.attrs["decision"]) == ("randomised", "launch")
    assert replay.run(restricted(), ignore="candidates", assume_unconfounded=True, **ONE)["ctr"][0] > 0.4
    uniform = replay.estimate(restricted())
    assert np.allclose(uniform["ctr"], restricted()["click"].mean(), rtol=0.02)


@pytest.mark.parametrize("form", ["json in csv", "bars in csv", "records", "json lines", "parquet", "renamed"])
def test_candidates_as_people_save_them(form, tmp_path):
    log, settings = restricted(3_000), ONE | {"rounds": 200, "replicates": 4}
    expected, columns = replay.run(log, **settings), None
    if form == "json lines":
        log.to_json(path := tmp_path / "log.jsonl", orient="records", lines=True)
    elif form == "parquet":
        log.to_parquet(path := tmp_path / "log.parquet")
    else:
        spell = {"bars in csv": "|".join, "records": lambda items: json.dumps([{"item": item} for item in items])}
        log["candidates"] = log["candidates"].map(spell.get(form, json.dumps))
        if form == "renamed":
            log, columns = log.rename(columns={"candidates": "Shortlist"}), {"candidates": "Shortlist"}
        log.to_csv(path := tmp_path / "log.csv", index=False)
    pd.testing.assert_frame_equal(replay.run(path, columns=columns, **settings), expected)


@pytest.mark.parametrize(("cell", "problem"), [('[{"sku": 1}]', "not a list of item IDs"), ("none", "lists no item")])
def test_a_cell_that_is_no_list_of_items_is_named(cell, problem):
    log = restricted(100).assign(candidates=['["a", "b", "c", "d"]'] * 99 + [cell])
    with pytest.raises(InputError, match=f"row 99, column 'candidates'.*{problem}"):
        replay.run(log, **ONE)


@pytest.mark.parametrize("rule", ["among", "exclude"])
def test_a_decision_logs_own_rules_bind_the_forecast(rule, tmp_path):
    bandit, own = Bandit(Random(), list("abcd"), seed=0).log_to(tmp_path / "log.jsonl"), rng()
    for is_offered, draw in zip(own.random(8_000) < 0.2, own.random(8_000), strict=True):
        barred = "d" if is_offered else "a"
        decision = bandit.decide(**{rule: [barred] if rule == "exclude" else sorted(set("abcd") - {barred})})
        if draw < (0.5 if decision.item == "a" else 0.1):
            bandit.click(decision.id, decision.item)
    table = replay.run(tmp_path / "log.jsonl", **ONE | {"policies": ["hierarchical", "thompson", "contextual"]})
    assert np.allclose(table["ctr"], BEST_POSSIBLE, rtol=0.1)
    assert "`among` or `exclude`" in " ".join(table.attrs["launch"]["assumptions"])
