"""Evaluate, export, serve, log, and evaluate again."""

import json
import sqlite3
import uuid
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import replay
from bandits import Bandit, EpsilonGreedy, Hierarchical, InputError, Segment, Thompson

from ..evaluation.test_logs import positioned_log
from ..samples import click_log

ROOT = Path(__file__).parents[2]
QUICK = ["--rounds", 500, "--replicates", 8]


def test_export_writes_the_winner_or_a_named_cell_without_needing_the_data(cli, shop):
    cli(
        "run",
        *shop,
        "--policy",
        "random",
        "--policy",
        "epsilon-greedy",
        "--clusters",
        "none",
        "--clusters",
        "category",
        *QUICK,
        "--half-life",
        900,
        "--out",
        "out",
    )
    shop[0].unlink()
    assert cli("export", "out", "--out", "best")[0] == 0
    assert Bandit.load("best").policy == EpsilonGreedy(half_life=900) and Bandit.load("best").counts("0") == (0, 0)
    assert cli("export", "out", "--out", "named", "--policy", "random", "--clusters", "category")[0] == 0
    assert {belief.id: belief.cluster for belief in Bandit.load("named").beliefs()}["4"] == "food"
    assert "has no policy 'ucb1'" in cli("export", "out", "--out", "x", "--policy", "ucb1")[2]
    assert "--overwrite" in cli("export", "out", "--out", "best")[2]
    assert "not a results folder" in cli("export", ".", "--out", "x")[2]


def test_from_a_log_it_starts_with_the_counts_but_not_their_position_bias(tmp_path):
    log = positioned_log(0.9)
    replay.run(log, policies="thompson", clusters="none", rounds=100, replicates=2, out=tmp_path)
    bandit = replay.export(tmp_path)
    assert [bandit.counts(str(item)) for item in range(10)] == list(
        log.groupby("item")["click"].agg(["size", "sum"]).itertuples(index=False)
    )
    assert [belief.mean for belief in bandit.beliefs()] == pytest.approx([0.1] * 10, abs=0.015)


def test_a_saved_bandit_is_a_target(cli):
    log, bandit = click_log([0.05, 0.3], 20_000), Bandit(EpsilonGreedy(0.2), [0, 1])
    bandit.update(1, 1)
    bandit.save("target.bandit")
    log.to_csv("log.csv", index=False)
    assert cli("estimate", "log.csv", "--target", "target.bandit", "--out", "e.csv")[0] == 0
    stated = replay.estimate(log, pd.DataFrame({"item": [0, 1], "probability": [0.1, 0.9]}))
    assert np.allclose(pd.read_csv("e.csv")["ctr"], stated["ctr"], rtol=0.003)


@pytest.mark.parametrize("policy", [EpsilonGreedy(0.4), Thompson(half_life=50)], ids=str)
def test_the_decision_log_reads_back_as_it_is(tmp_path, policy):
    rng, rates, path = np.random.default_rng(0), {"007": 0.1, "7": 0.2, "=1+1": 0.3}, tmp_path / "log.jsonl"
    bandit = Bandit(policy, rates, seed=1).log_to(path)
    other = bandit.with_policy(policy).log_to(path)
    other.warm_start(dict.fromkeys(rates, (10**4, 0)))
    for _ in range(8_000):
        decision = bandit.decide()
        if rng.random() < rates[decision.item]:
            bandit.click(decision.id, decision.item)
            other.click(decision.id, decision.item)  # a second worker logs it again
    other.update("7", 0)
    other.click("never decided", "7")
    rules = replay.segments(path, "reward")
    assert rules["rule"].tolist() == ["item = =1+1"] and "of 8,000 rows" in rules.attrs["notes"][0]
    estimates = replay.estimate(path)
    assert np.allclose(estimates["ctr"], 0.2, atol=0.025)
    assert any("1 click with no decision" in note for note in estimates.attrs["notes"])
    replay.run(path, policies="ucb1", clusters="none", rounds=50, replicates=2, out=tmp_path / "out")
    assert all(replay.export(tmp_path / "out").counts(item) == bandit.counts(item) for item in rates)


@pytest.mark.parametrize("logged", [3_000, 1_000])
def test_the_loop_counts_once_on_the_same_store_and_shares_on_a_new_one(store, tmp_path, logged):
    with Bandit(EpsilonGreedy(0.5), ["a", "b", "c", "gone"], seed=0).share(store, every=None) as bandit:
        for turn in range(3_000):
            if turn == 3_000 - logged:
                bandit.log_to(tmp_path / "log.jsonl")
            decision = bandit.decide_many(1 + turn % 2)[0]
            if turn % 7 == 0:
                bandit.click(decision.id, decision.item)
        bandit.remove("gone")
    replay.run(tmp_path / "log.jsonl", policies="ucb1", clusters="none", rounds=50, replicates=2, out=tmp_path / "out")
    replay.export(tmp_path / "out").save(tmp_path / "next")
    for where in (store, tmp_path / "new.db"):
        with Bandit.load(tmp_path / "next").share(where) as one, Bandit.load(tmp_path / "next").share(where) as other:
            if where == store:
                assert {item: one.counts(item) for item in one.items} == {item: bandit.counts(item) for item in "abc"}
            shown, reward = other.counts("a")
            one.update("a", 1)
            one.sync()
            other.sync()
            assert other.counts("a") == (shown + 1, reward + 1)


def test_a_log_of_the_first_release_is_not_counted_twice_either(tmp_path):
    path = tmp_path / "log.jsonl"
    line = {"time": "2026-01-01T00:00:00", "position": 1, "propensity": 0.5, "exact": True, "tlbandit_log": 1}
    lines = [
        line | {"decision_id": str(n), "item": "a7"[n % 2], "reward": int(n < 2), "page_id": "home"} for n in range(4)
    ]
    path.write_text("".join(json.dumps(own) + "\n" for own in lines))
    replay.run(path, policies="ucb1", clusters="none", rounds=5, replicates=2, out=tmp_path / "out")
    with closing(sqlite3.connect(tmp_path / "old.db", isolation_level=None)) as database:
        database.executescript((ROOT / "tests/stored/1/counts.sql").read_text())  # it has a 2 and 1, and 7 1 and 1
    with replay.export(tmp_path / "out").share(tmp_path / "old.db") as bandit:
        assert bandit.counts("a") == bandit.counts("7") == (2, 1)


def write_log(path, visitors, rounds=600):
    bandit = Bandit(EpsilonGreedy(1), ["a", "b", "c"], seed=0).log_to(path)
    for turn in range(rounds):
        decision = bandit.decide_many(2, visitor=visitors[turn % len(visitors)])[0]
        if turn % len(visitors) == 0 and turn % 10:
            bandit.click(decision.id, decision.item)
    return bandit


@pytest.mark.parametrize("name", ["clicks", "position", "Reward", "item", "rank", "event", "rating", "time", "page_id"])
def test_a_visitors_attribute_may_have_any_name(tmp_path, name):
    path = tmp_path / "log.jsonl"
    write_log(path, [{name: np.int64(7), "gap": np.nan}, {name: 3}])
    assert "1,200 impressions, 240 clicks" in replay.estimate(path).attrs["notes"][0]
    rules = replay.segments(path, "reward")["rule"]
    assert rules.str.contains(f"{name} [=>]").any() and not rules.str.contains("eligible").any()
    assert Segment("", [{"column": f"visitor.{name}", "equals": 7}]).holds({name: 7})


def test_a_page_is_logged_with_what_it_was_picked_from(tmp_path):
    bandit = Bandit(EpsilonGreedy(1), range(10)).log_to(tmp_path / "log.jsonl")
    bandit.decide_many(2, among=[1, 2, 3, 3, 4], exclude=[4, 9])
    bandit.decide()
    first, second, third = map(json.loads, (tmp_path / "log.jsonl").read_text().splitlines())
    assert first["page_id"] == second["page_id"] != third["page_id"]
    assert [(own["eligible"], own["propensity"]) for own in (first, second, third)] == [(3, 1 / 3), (2, 0.5), (10, 0.1)]
    assert (set(first["among"]), first["exclude"], "among" in third) == (set("1234"), ["4", "9"], False)


@pytest.mark.parametrize("kept", [1, 12, 30, 90, -2, -1])
def test_a_torn_line_loses_only_itself(tmp_path, kept):
    path = tmp_path / "log.jsonl"
    bandit = write_log(path, [{"place": {"city": "Porto"}}], 50)
    line = path.read_text().splitlines(keepends=True)[0].replace('"decision_id": "', '"decision_id": "x')
    for _ in range(2):
        bandit.decide()
        with path.open("a") as file:
            file.write(line[:kept])
    notes = " ".join(replay.estimate(path).attrs["notes"])
    assert f"{102 + (kept == -1)} impressions, 45 clicks" in notes and ("2 torn lines" in notes) == (kept != -1)


def test_a_decision_without_its_propensity_is_not_taken_for_a_click(tmp_path):
    write_log(path := tmp_path / "log.jsonl", [{}], 20)
    path.write_text(path.read_text().replace('"propensity": 0.5', '"propensity": null', 1))
    with pytest.raises(InputError, match="line 2, column 'propensity'"):
        replay.estimate(path)


def test_an_export_of_a_bandits_own_log_believes_what_that_bandit_did(tmp_path):
    rng, rates = np.random.default_rng(0), {"a": 0.05, "b": 0.1, "c": 0.2}
    bandit = Bandit(Hierarchical(), rates, seed=0).log_to(tmp_path / "log.jsonl")
    for _ in range(3_000):
        if rng.random() < rates[(decision := bandit.decide()).item]:
            bandit.click(decision.id, decision.item)
    replay.run(
        tmp_path / "log.jsonl", policies="thompson", clusters="none", rounds=50, replicates=2, out=tmp_path / "o"
    )
    assert replay.export(tmp_path / "o").beliefs() == bandit.with_policy(Thompson()).beliefs()


@pytest.mark.parametrize("policy", ["thompson", "contextual"])
@pytest.mark.parametrize("items", [[1, 2, 3], ["", " a", "b\ud83d", (1, 2), uuid.UUID(int=7)]], ids=["numbers", "odd"])
def test_an_export_of_a_services_log_has_its_ids_and_counts_with_it(items, policy, tmp_path):
    store, log = tmp_path / "store.db", tmp_path / "log.jsonl"
    with Bandit(EpsilonGreedy(1), items, seed=0).log_to(log).share(store, every=None) as service:
        for turn in range(600):
            decision = service.decide(visitor={"device": "ab"[turn % 2]})
            if turn % 5 == 0:
                service.click(decision.id, decision.item)
    replay.run(log, policies=policy, clusters="none", rounds=50, replicates=2, out=tmp_path / "out")
    with replay.export(tmp_path / "out").share(store, every=None) as export:
        assert {item: export.counts(item) for item in export.items} == {item: service.counts(item) for item in items}
        assert export.click(decision.id, decision.item)
    with service.share(store):
        assert service.counts(decision.item) == export.counts(decision.item) and service.items == items
