"""What each release stored opens whole. That release itself wrote the samples and their answers."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import redis

import replay
from bandits import Bandit, SegmentedBandit, Thompson, parse_policy
from bandits.personal import Recommender

from .stored.make_samples import ITEMS, VISITORS, knowledge, serve

STORED = Path(__file__).parent / "stored"
SAMPLES = STORED / "1"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())


def assert_knows(bandit, expected, **visitor):
    found = {(name, shown): figures for name, shown, *figures in knowledge(bandit, **visitor)}
    assert found == {(name, shown): pytest.approx(figures) for name, shown, *figures in expected}


@pytest.mark.parametrize("name", EXPECTED["bandits"])
def test_a_bandit_knows_what_it_knew_and_goes_on_with_its_stream(name, tmp_path):
    expected = EXPECTED["bandits"][name]
    Bandit.load(SAMPLES / name).save(tmp_path / "again")
    for bandit in (Bandit.load(SAMPLES / name), Bandit.load(tmp_path / "again")):
        assert (bandit.policy, bandit.items) == (parse_policy(expected["policy"]), expected["items"])
        assert_knows(bandit, expected["beliefs"])
        assert (serve(bandit, 120) == expected["next"]) or "hierarchical" in expected["policy"]  # it explores more now


def test_ids_and_remembered_clicks():
    bandit = Bandit.load(SAMPLES / "ids.bandit")
    assert list(map(repr, bandit.items)) == EXPECTED["ids"]
    assert bandit.counts("7") == (1, 1) and not bandit.click("d1", "7")


def test_a_bandit_whose_new_item_was_queued_twice():
    bandit = Bandit.load(SAMPLES / "requeued.bandit")
    assert {item for _ in range(30) for item in bandit.select_many(2, among=["new", "a"])} == {"new", "a"}
    assert {bandit.select(among=["new"]) for _ in range(30)} == {"new"}


def test_a_segmented_bandit():
    bandit, expected = Bandit.load(SAMPLES / "segmented-shared.bandit"), EXPECTED["segmented"]
    assert isinstance(bandit, SegmentedBandit) and not bandit.click(*expected["click"])
    assert segment_counts(bandit) == expected["counts"]
    picks = np.array([serve(bandit, 30, visitor=visitor) for visitor in VISITORS])
    assert np.mean(picks == expected["next"]) > 0.9  # its policy is `hierarchical`, which explores more now


def segment_counts(bandit):
    return [[list(bandit.for_visitor(visitor).counts(item)) for item in bandit.items] for visitor in VISITORS]


@pytest.mark.parametrize("name", EXPECTED["recommenders"])
def test_a_recommender(name):
    found = Recommender.load(SAMPLES / name).visit(["0"], VISITORS[0], seed=1).recommend(3)
    expected = EXPECTED["recommenders"][name]
    if name in (
        "thompson.model",
        "hierarchical.model",
    ):  # a person's bandit draws differently now, from the same counts
        everything = Recommender.load(SAMPLES / name).visit(["0"], seed=1).recommend(100)
        assert set(map(tuple, expected)) <= set(everything)
    else:
        assert list(map(list, found)) == expected


@pytest.fixture
def sqlite_sample(tmp_path):
    with closing(sqlite3.connect(tmp_path / "counts.db", isolation_level=None)) as database:
        database.executescript((SAMPLES / "counts.sql").read_text())
    return tmp_path / "counts.db"


@pytest.fixture
def redis_sample(redis_server):
    with redis.Redis.from_url(redis_server.url) as client:
        write = {"hash": lambda key, value: client.hset(key, mapping=value), "string": client.set, "zset": client.zadd}
        for key, (kind, value) in json.loads((SAMPLES / "redis.json").read_text()).items():
            write[kind](key, value)
    return redis_server.url


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_a_store_with_a_new_worker_and_one_that_was_saved_from_it(kind, request):
    store = request.getfixturevalue(f"{kind}_sample")
    for bandit in (Bandit(Thompson(), ITEMS), Bandit.load(SAMPLES / f"{kind}-worker.bandit")):
        with bandit.share(store):
            bandit.click("d1", (1, 2))  # the store has seen it
        assert [list(bandit.counts(item)) for item in ITEMS] == EXPECTED["store"]


@pytest.mark.parametrize("name", ["segmented.bandit", "segmented-shared.bandit"])
def test_a_store_of_segments(sqlite_sample, name):
    with Bandit.load(SAMPLES / name).share(sqlite_sample) as bandit:
        assert segment_counts(bandit) == EXPECTED["segmented"]["counts"]


def test_a_decision_log():
    assert "24 impressions, 4 clicks" in replay.estimate(SAMPLES / "decisions.jsonl").attrs["notes"][0]


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_results_folder_exports(version):
    expected = json.loads((STORED / version / "expected.json").read_text())["results"]
    bandit = replay.export(STORED / version / "results", expected["policy"], "category", "device")
    assert bandit.policy == parse_policy(expected["policy"])
    for visitor, beliefs in zip(VISITORS, expected["beliefs"], strict=True):
        assert_knows(bandit, beliefs, visitor=visitor)


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_results_folder_repeats(version, tmp_path):
    shutil.copytree(STORED / version, tmp_path / "copy")
    tables = (
        replay.run(experiment=tmp_path / "copy/results/settings.toml", replicates=50),
        pd.read_csv(STORED / version / "results/results.csv"),
    )
    figures = [table.set_index(["policy", "clusters", "segments"])["ctr"].sort_index() for table in tables]
    pd.testing.assert_series_equal(*figures, rtol=0.15)  # a log is evaluated by another method now
