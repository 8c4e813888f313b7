"""What a log says about how it was made, on logs that were made in a known way."""

import re

import numpy as np
import pandas as pd
import pytest
from benchmarks import made_logs as logs
from benchmarks.made_logs import DAY, START, spread
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2_contingency

import replay
from bandits import Bandit, Hierarchical, Random, Segment, SegmentedBandit
from replay.datasets.loading import Loader
from replay.models.analysis import LogAnalysis
from replay.report.log import describe_log
from replay.schema.schema import Role
from tlbandit import InputError
from tlbandit.contingency import crossed, p_of_independence

QUICK = {"policies": "hierarchical", "clusters": "none", "rounds": 1_000, "replicates": 4}


def rng(seed=0):
    return np.random.default_rng(seed)


def analyse(log, items=None, **more):
    return LogAnalysis.of(Loader().load(log, items, **more))


def confounders(found):
    """The columns that the logging policy is found to depend on, each by itself."""
    odds = found.policy.odds
    return [found.data.context[number].label for number in odds.columns] if odds else []


def findings_of(found):
    signs = {
        "adapted": found.policy.timeline.is_adaptive,
        "columns": found.policy.odds,
        "weighs": found.policy.weights is not None,
        "returning": found.data.has_returning_users,
        "turnover": found.policy.timeline.has_turnover,
        "drift": len(found.model.counts.periods) > 1,
    }
    return {name for name, sign in signs.items() if sign}


@pytest.mark.parametrize(
    ("make", "expected", "words"),
    [
        (lambda: logs.uniform(rng(), spread(0.05), 20, 500), set(), "was uniform"),
        (lambda: logs.popular_first(rng(), 200, 20_000), set(), "did not change over time"),
        (lambda: logs.adaptive(rng(), "thompson", rows=20_000), {"adapted"}, "adapted"),
        (lambda: logs.adaptive(rng(), "hierarchical", 1_000, 20_000), {"adapted"}, "available throughout"),
        (lambda: logs.by_device(rng(), 0.6, rows=10_000), {"columns"}, "depended on 'device'"),
        (
            lambda: logs.by_device(rng(), 0.9, recorded=True, rows=10_000),
            {"weighs"},
            "weighted by their inverse propensities",
        ),
        (lambda: logs.returning(rng(), 300, spread(0.05), rows=10_000), {"returning"}, "300 of them"),
        (lambda: logs.articles(rng(), False, rows=20_000), {"turnover"}, "as the log shows"),
        (lambda: logs.articles(rng(), True, rows=20_000), {"turnover"}, "according to the item file"),
        (lambda: logs.articles(rng(), False, "thompson", rows=40_000), {"adapted", "turnover"}, "come and go"),
        (lambda: logs.changing(rng(), rows=20_000), {"drift"}, "relative to each other around 2026-02-12"),
        (lambda: logs.changing(rng(), 2.0, rows=20_000), set(), "drifted together, between 0.6. and 1.[34]."),
    ],
)
def test_each_way_of_logging_is_named_and_no_other(make, expected, words):
    made = make()
    found = analyse(made.log, made.items)
    assert findings_of(found) == expected
    assert re.search(words, " ".join(describe_log(found, found.identification)))


def test_clean_logs_seldom_raise_an_alarm():
    alarms = 0
    for seed in range(30):
        log = logs.uniform(rng(seed), spread(0.05), [5, 50, 1_000][seed % 3], [1_000, 100, 5][seed % 3]).log
        log = log.assign(
            device=rng(seed + 99).choice(list("abc"), len(log)), age=rng(seed + 199).integers(80, size=len(log))
        )
        alarms += len(findings_of(analyse(log)))
    assert alarms <= 1


def test_a_test_that_ended_is_not_a_catalogue_that_shrank():
    log = logs.uniform(rng(), lambda *_: np.linspace(0.02, 0.1, 10), 10, 3_000).log.drop(columns="propensity")
    late = log.index >= 5_000
    log.loc[late, ["item", "click"]] = np.column_stack([np.full(late.sum(), 9), rng(1).random(late.sum()) < 0.1])
    assert findings_of(analyse(log)) == {"adapted"}


@pytest.mark.parametrize(
    ("column", "role"),
    [
        (lambda log: {"dwell": log["click"] * rng().exponential(30, len(log))}, Role.OUTCOME),
        (lambda log: {"brand": log["item"] % 3}, Role.ITEM),
        (lambda log: {"price": log["item"] * 5 + rng().normal(0, 1, len(log))}, Role.ITEM),
    ],
)
def test_a_columns_role_follows_from_its_values(column, role):
    log = logs.uniform(rng(), spread(0.2), 10, 3_000).log
    assert analyse(log.assign(**column(log))).roles == dict.fromkeys(column(log), role)


def test_a_rule_on_two_columns_is_found_though_neither_shows_it():
    a, b, luck = rng().integers(2, size=(3, 20_000))
    item = np.where(rng(1).random(20_000) < 0.8, a ^ b, luck)
    log = pd.DataFrame({"a": a, "b": b, "item": item, "click": rng(2).random(20_000) < np.where(a ^ b, 0.3, 0.1)})
    assert analyse(log).policy.odds and not confounders(analyse(log))
    assert np.allclose(replay.estimate(log, pd.DataFrame({"item": [1], "probability": [1]}))["ctr"], 0.2, atol=0.02)


def test_many_columns_are_adjusted_for_at_once_also_from_a_users_file():
    traits = rng().integers(4, size=(40_000, 6))
    keenness = (traits.sum(axis=1) - 9) / 2.7
    item = 1 * (rng(1).random(40_000) < 1 / (1 + np.exp(-keenness)))
    log = pd.DataFrame({"user": range(40_000), "item": item, "click": rng(2).random(40_000) < 0.2 + 0.05 * keenness})
    users, second = (
        pd.DataFrame(traits).add_prefix("trait").assign(user=log["user"]),
        pd.DataFrame({"item": [1], "probability": [1]}),
    )
    assert replay.estimate(log, second)["ctr"][2] > 0.215
    assert np.allclose(replay.estimate(log, second, users=users)["ctr"], 0.2, atol=0.008)


def test_scores_given_as_propensities_are_seen_through():
    chance = rng().uniform(0.02, 0.4, 20_000)  # which only the logger knew
    log = pd.DataFrame({"item": rng(1).integers(50, size=20_000), "click": rng(2).random(20_000) < chance})
    table = replay.estimate(log.assign(propensity=chance))
    assert table["ctr"].isna().all() and "they predict the reward" in table["withheld"][0]


def test_a_decision_log_says_when_items_left_and_what_the_bandit_went_by(tmp_path):
    bandit = Bandit(Random(), range(12), seed=0).log_to(tmp_path / "a.jsonl")
    for turn in range(3_000):
        if turn == 1_000:
            bandit.remove(3)
        bandit.decide(visitor={"device": "tv" if turn % 2 else "phone"})
    found = analyse(tmp_path / "a.jsonl")
    assert findings_of(found) == {"turnover"} and found.data.item_ids[
        ~found.policy.timeline.offered_at_end
    ].tolist() == ["3"]

    segments = [Segment("tv", [{"column": "device", "equals": "tv"}]), Segment("rest", [])]
    bandit = SegmentedBandit(segments, [Bandit(Hierarchical(), range(4), seed=seed) for seed in range(2)])
    bandit.log_to(tmp_path / "b.jsonl")
    for tv, draw in zip(rng().integers(2, size=6_000).tolist(), rng(1).random(6_000), strict=True):
        decision = bandit.decide(visitor={"device": "tv" if tv else "phone"})
        if draw < (0.4 if decision.item == tv else 0.1):
            bandit.click(decision.id, decision.item)
    assert confounders(analyse(tmp_path / "b.jsonl")) == ["device", "the bandit's segment"]
    row = replay.estimate(tmp_path / "b.jsonl").set_index("estimator").loc["dm"]
    assert row["ctr_low"] < 0.175 < row["ctr_high"] < 0.3  # the items' raw rates average 0.25


def test_an_item_that_a_bandit_only_dropped_has_not_expired(tmp_path):
    bandit, rates = Bandit(Hierarchical(), range(60), seed=0).log_to(tmp_path / "a.jsonl"), np.linspace(0.3, 0.02, 61)
    for turn, draw in enumerate(rng().random(8_000)):
        if turn == 3_000:
            bandit.remove(favourite := max(range(60), key=bandit.counts))
        if turn == 5_000:
            bandit.add(60)
        decision = bandit.decide(exclude=[59] * (turn % 3 == 0))
        if draw < rates[decision.item]:
            bandit.click(decision.id, decision.item)
    found = analyse(tmp_path / "a.jsonl")
    assert findings_of(found) == {"adapted", "turnover"} and found.data.item_ids[~found.policy.servable].tolist() == [
        str(favourite)
    ]


def dated_log():
    day = np.arange(3_000) // 300
    item = np.where(day < 5, rng().integers(3, size=3_000), rng().integers(1, 4, 3_000))
    dates = pd.to_datetime(START + np.arange(3_000) * DAY / 300, unit="s")
    return pd.DataFrame({"time": dates, "item": item, "click": rng(1).random(3_000) < 0.1})


@pytest.mark.parametrize(
    "lives",
    [
        {"start": ["", "", "", "2026-02-07", "2027-01-01"], "end": ["2026-02-07", "", "", "", ""]},
        {"Valid From": ["", "", "", "07.02.2026", "13.01.2027"], "Expires": ["06.02.2026", "", "", "", ""]},
        {"start": [0, 0, 0, START + 5 * DAY, START + 99 * DAY]},
    ],
)
def test_lives_in_the_item_file_as_people_write_them(lives, tmp_path):
    items = pd.DataFrame({"item": range(5), **lives})
    found = analyse(dated_log(), items)
    assert np.allclose(found.policy.timeline.windows, [[0, 0, 0, 0.5, 1], [0.5, 1, 1, 1, 1]], atol=0.005)
    replay.run(dated_log(), items=items, out=tmp_path, **QUICK)
    assert replay.export(tmp_path).items == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("lives", "log", "message"),
    [
        ({"end": ["soon", "", "", ""]}, dated_log(), "column 'end': 'soon' is not a time"),
        ({"start": [5, 0, 0, 0], "end": [3, 9, 9, 9]}, dated_log(), "'3' is before the item's start"),
        ({"end": [3, 9, 9, 9]}, dated_log(), "outside its start and end"),
        ({"end": [3, 9, 9, 9]}, dated_log().drop(columns="time"), "the log has no time"),
        ({}, dated_log().assign(time=["1", "later"] * 1_500), "'later' is not a time.*--ignore time"),
    ],
)
def test_bad_times_are_named(lives, log, message):
    with pytest.raises(InputError, match=message):
        replay.run(log, items=pd.DataFrame({"item": range(4), **lives}), **QUICK)


def test_the_order_of_rows_changes_nothing_where_they_have_times():
    log = logs.articles(rng(), False, rows=5_000).log
    assert replay.run(log, **QUICK).equals(replay.run(log.sample(frac=1, random_state=0), **QUICK))


def test_a_changed_time_column_is_other_data():
    log = dated_log()
    assert (
        Loader().load(log).fingerprint() != Loader().load(log.assign(time=log["time"].to_numpy()[::-1])).fingerprint()
    )


def test_the_test_of_independence_is_pearsons_on_a_full_table_and_holds_on_a_sparse_one():
    item, level = rng().integers(6, size=60_000), rng(1).integers(4, size=60_000)
    assert p_of_independence(item, level) == pytest.approx(chi2_contingency(crossed(item, level)).pvalue, abs=0.002)
    draws = (
        (rng(seed).zipf(1.5, 2_000) % 999, rng(seed + 999).choice(4, 2_000, p=[0.9, 0.08, 0.01, 0.01]))
        for seed in range(300)
    )
    assert np.mean([p_of_independence(*own) < 0.05 for own in draws]) < 0.09


@given(
    st.lists(
        st.tuples(st.integers(0, 4), st.booleans(), st.integers(0, 5), st.integers(0, 6), st.integers(1, 2)),
        min_size=1,
        max_size=40,
    )
)
def test_any_small_log_gives_figures_in_range_or_none(rows):
    log = pd.DataFrame([(0, False, 0, 0, 1), *rows], columns=["item", "click", "time", "user", "position"])
    for table in (replay.run(log, **QUICK | {"rounds": 50, "jobs": 1}), replay.estimate(log)):
        given_rows = table.dropna(subset="ctr")
        assert (given_rows["ctr_low"] <= given_rows["ctr"]).all() and (
            given_rows["ctr"] <= given_rows["ctr_high"]
        ).all()
        assert len(given_rows) == len(table) or "ithheld" in " ".join(
            table.attrs.get("verdict") or table.attrs["notes"]
        )
