"""Loggers that lean in ways that a few levels of a column do not show, and tests whose split changed."""

import itertools

import numpy as np
import pandas as pd
import pytest
from benchmarks import made_logs as logs

import replay
from replay.identify.identification import NotIdentified
from replay.identify.regimes import filtered_states

from .test_identification import QUICK, analyse, rng


def by_city(rows=40_000):
    """Half of 300 cities are keen, and mostly get the last five of ten equal items."""
    city, random = (own := rng()).integers(300, size=rows), own.random((2, rows))
    item = np.where(random[0] < 0.8, own.integers(5, size=rows) + 5 * (city % 2), own.integers(10, size=rows))
    return pd.DataFrame({"item": item, "click": random[1] < 0.02 + 0.06 * (city % 2)}), city


@pytest.mark.parametrize("name", ["city", "zip", "score"])
def test_a_logger_that_went_by_a_column_of_many_values(name):
    log, city = by_city()
    columns = {
        "city": {"city": np.char.add("c", city.astype(str))},
        "zip": {"zip": rng().permutation(90_000)[city] + 10_000},
        "score": {"score": city % 2 * 50 + city / 10, "user": city},
    }
    table = replay.run(log.assign(**columns[name]), **QUICK | {"replicates": 50})
    assert table.attrs["decision"] != "launch" and table["ctr"][0] == pytest.approx(0.05, rel=0.15)


@pytest.mark.parametrize("items", [20, 500])
def test_a_logger_that_shows_each_visitor_their_favourite_is_withheld(items):
    table = replay.estimate(logs.by_favourite(rng(), items=items).log)
    assert table["ctr"].isna().all() and "production personalised" in table["withheld"][0]


@pytest.mark.parametrize(
    ("logger", "is_withheld"),
    [
        ("changes with time", False),
        ("repeats what was clicked", True),
        # A log cannot tell an item that was assigned to a user at random from one that was chosen for their taste.
        ("sticks to an item", True),
        ("sticks for a session", True),
    ],
)
def test_returning_visitors_show_whether_the_logger_knew_them(logger, is_withheld):
    own, rows = rng(), 30_000
    user, item = np.arange(rows) // 100 * 10 + own.integers(10, size=rows), own.integers(10, size=rows)
    click = own.random(rows) < own.beta(2, 20, rows)[user]
    if logger == "sticks to an item":
        item = own.integers(10, size=rows)[user]
    elif logger == "sticks for a session":  # and visitors tire of it
        session = np.arange(rows) // 50 * 5 + own.integers(5, size=rows)
        user, item = own.integers(600, size=rows)[session], own.integers(10, size=rows)[session]
        click = own.random(rows) < 0.2 * 0.7 ** pd.Series(session).groupby(session).cumcount()
    elif logger == "changes with time":
        item = np.where(own.random(rows) < 0.7, np.arange(rows) // 3_000, item)
    else:
        click, liked = own.random(rows) < 0.1, {}
        for row in range(rows):
            item[row] = liked.get(user[row], item[row])
            liked |= {user[row]: item[row]} if click[row] else {}
    found = analyse(pd.DataFrame({"time": range(rows), "user": user, "item": item, "click": click}))
    assert isinstance(found.identification, NotIdentified) == is_withheld


@pytest.mark.parametrize("gain", [1.0, 1.3])
def test_a_test_that_was_ramped_up_while_rates_rose(gain):
    own, rows = rng(), 80_000
    is_late = np.arange(rows) > rows / 2
    is_tested = own.random(rows) < np.where(is_late, 0.5, 0.05)
    click = own.random(rows) < np.where(is_late, 0.08, 0.04) * np.where(is_tested, gain, 1)
    log = pd.DataFrame({"time": range(rows), "item": own.integers(5, size=rows), "click": click})
    table = replay.run(log.assign(variant=np.where(is_tested, "bandit", "control")), **QUICK)
    value, low, high = table.attrs["launch"]["measured"].values()
    assert low < gain - 1 < high and high - low < 0.35 and value == pytest.approx(gain - 1, abs=0.08)


@pytest.mark.parametrize("order", [1, -1])
def test_without_times_today_is_still_what_an_adaptive_logger_came_to(order):
    own, rows = rng(), 30_000
    item = np.where((np.arange(rows) > rows / 2) & (own.random(rows) < 0.95), 9, own.integers(10, size=rows))
    log = pd.DataFrame({"item": item, "click": own.random(rows) < np.linspace(0.02, 0.1, 10)[item]})
    table = replay.run(log[::order], **QUICK | {"replicates": 50})
    assert table.attrs["decision"] != "launch" and table.attrs["launch"]["today"] == pytest.approx(0.098, rel=0.1)


def test_a_stretch_without_heavy_rows_is_no_change_of_rates():
    def log(seed, rows=12_000):
        """After a uniform start, each visitor gets their favourite of 12 items 99 times in 100."""
        own, explores = rng(seed), np.where(np.arange(rows) < rows / 10, 1, 0.01)
        favourite, other = own.integers(12, size=(2, rows))
        is_liked = (item := np.where(own.random(rows) < explores, other, favourite)) == favourite
        click, propensity = own.random(rows) < 0.03 + 0.3 * is_liked, explores / 12 + (1 - explores) * is_liked
        return pd.DataFrame({"time": range(rows), "item": item, "click": click, "propensity": propensity})

    assert all(len(analyse(log(seed)).model.counts.periods) == 1 for seed in range(5))


def promoted(kind, gain=1.0):
    return logs.promoted(rng(1), kind, gain).log


FORECAST = {"policies": "hierarchical", "clusters": "none", "rounds": 2_000, "replicates": 50, "jobs": 1}
NO_STRATA = property(lambda policy: np.zeros(len(policy.data), np.int8))


@pytest.mark.parametrize(
    ("kind", "safeguard", "without_it"),
    [
        ("sale days", "models.factors.TIME_SD", 0.01),
        ("sale hours", "identify.logging_policy.LoggingPolicy.regime", NO_STRATA),
        ("first visits", "identify.logging_policy.LoggingPolicy.visit_kind", NO_STRATA),
        ("unknown users", "identify.logging_policy.LoggingPolicy.visit_kind", NO_STRATA),
        ("a device that gets rarer", "models.production._visitor_mix_ratio", lambda *_: 1.0),
    ],
)
def test_an_item_that_was_promoted_to_keen_visitors_is_no_reason_to_launch(kind, safeguard, without_it, monkeypatch):
    launch = replay.run(promoted(kind), assume_unconfounded=True, **FORECAST).attrs["launch"]
    assert launch["decision"] == "unsure" and launch["lift"]["low"] < 0 < launch["lift"]["high"] < 0.4
    monkeypatch.setattr(f"replay.{safeguard}", without_it)
    monkeypatch.setattr("replay.models.time_check.TIME_CONFOUNDING_Z", np.inf)  # It would withhold the estimates.
    assert replay.run(promoted(kind), assume_unconfounded=True, **FORECAST).attrs["decision"] == "launch"


@pytest.mark.parametrize("kind", ["sale hours", "first visits"])
def test_an_item_that_is_really_better_is_still_found_beside_a_promoted_one(kind):
    log = promoted(kind, gain=1.6)
    launch = replay.run(log, assume_unconfounded=True, **FORECAST).attrs["launch"]
    true_lift = 1.6 / np.where(log["item"][-15_000:] == 9, 1.6, 1).mean() - 1
    assert launch["decision"] == "launch" and launch["lift"]["low"] < true_lift < launch["lift"]["high"]


def test_campaigns_that_are_too_brief_and_mild_to_model_withhold_the_estimates(monkeypatch):
    """In one spell of seven, clicks double and item 0 gets more picks. All items are equally good."""
    own, rows = rng(3), 60_000
    is_campaign = np.repeat(own.random(rows // 20) < 0.15, 20)
    item = np.where(is_campaign & (own.random(rows) < 0.35), 0, own.integers(10, size=rows))
    log = pd.DataFrame({"time": range(rows), "item": item, "click": own.random(rows) < 0.05 * (1 + is_campaign)})
    table = replay.run(log, assume_unconfounded=True, **FORECAST)
    assert table.attrs["launch"]["lift"] is None and "as in a campaign" in table.attrs["launch"]["worth"]
    assert replay.estimate(log)["ctr"].isna().all()
    monkeypatch.setattr("replay.models.time_check.TIME_CONFOUNDING_Z", np.inf)
    assert replay.run(log, assume_unconfounded=True, **FORECAST).attrs["decision"] == "launch"


def test_a_daily_rotation_of_items_that_really_differ_passes_the_check_of_time():
    own, rows = rng(), 60_000
    day = np.arange(rows) * 28 // rows
    item = np.where(own.random(rows) < 0.8, day % 7, own.integers(7, size=rows))
    log = pd.DataFrame(
        {"time": range(rows), "item": item, "click": own.random(rows) < np.linspace(0.08, 0.03, 7)[item]}
    )
    assert replay.run(log, assume_unconfounded=True, **FORECAST).attrs["decision"] == "launch"


def test_a_weekly_rotation_does_not_credit_its_items_with_the_weekends(monkeypatch):
    """Each weekday has its own featured item, and all items earn 1.3 times as much at weekends."""

    def launches():
        decisions = []
        for seed in range(6):
            own, rows = rng(seed), 60_000
            seconds = np.sort(own.integers(28 * logs.DAY, size=rows))
            weekday = seconds // logs.DAY % 7
            item = np.where(own.random(rows) < 0.9, weekday, own.integers(7, size=rows))
            click = own.random(rows) < np.where(weekday > 4, 0.065, 0.05)
            log = pd.DataFrame({"time": logs.START + seconds, "item": item, "click": click})
            decisions.append(replay.run(log, assume_unconfounded=True, **FORECAST).attrs["decision"])
        return decisions.count("launch")

    assert launches() == 0
    monkeypatch.setattr("replay.models.factors.WEEKDAY_SD", 0.001)
    assert launches() > 0


def test_a_confounder_that_is_called_rating_is_adjusted_for_like_any_other():
    runs = [replay.run(promoted(name), assume_unconfounded=True, **FORECAST) for name in ("rating", "x")]
    assert runs[0].attrs["decision"] == "unsure" and runs[0]["lift"][0] == pytest.approx(runs[1]["lift"][0], abs=0.02)


def test_placements_with_items_of_their_own_cannot_be_compared():
    own, rows = np.random.default_rng(0), 30_000
    is_cart = own.random(rows) < 0.2
    item = np.where(is_cart, own.integers(3, size=rows), own.integers(3, 10, rows))
    click = own.random(rows) < np.where(is_cart, 0.08, 0.03)
    log = pd.DataFrame({"page_type": np.where(is_cart, "cart", "home"), "item": item, "click": click})
    assert replay.run(log, assume_unconfounded=True, **FORECAST).attrs["launch"]["lift"] is None


def test_each_regime_is_the_end_of_the_best_of_all_paths_up_to_then():
    for table in np.random.default_rng(0).normal(size=(20, 6, 3)):
        ends = []
        for steps in range(1, 7):
            paths = np.array(list(itertools.product(range(3), repeat=steps)))
            totals = table[np.arange(steps), paths].sum(axis=1) - 0.8 * np.count_nonzero(np.diff(paths), axis=1)
            ends.append(paths[totals.argmax(), -1])
        assert filtered_states(table, 0.8).tolist() == ends


@pytest.mark.parametrize("policy", ["ucb1:c=0.05", "hierarchical"])
def test_a_policy_that_learns_is_not_taken_for_a_series_of_campaigns(policy):
    for seed in range(3):
        model = analyse(logs.adaptive(rng(seed), policy).log).model
        assert model.policy.regime.any() and not np.ptp(model.counts.factors.mean.regime)
