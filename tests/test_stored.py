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
from bandits import Bandit, Contextual, SegmentedBandit, Thompson, parse_policy
from bandits.personal import Recommender

from .contextual.test_privacy import numbers_in
from .stored.make_samples import FILMS, ITEMS, VISITORS, knowledge, knowledge_of_people, people, serve, serve_people

STORED = Path(__file__).parent / "stored"
ANSWERS = {version: json.loads((STORED / version / "expected.json").read_text()) for version in ("1", "2")}


@pytest.fixture(params=ANSWERS)
def samples(request):
    return STORED / request.param


@pytest.fixture
def answers(samples):
    return ANSWERS[samples.name]


def assert_knows(bandit, expected, rel=None, **visitor):
    found = {(name, shown): figures for name, shown, *figures in knowledge(bandit, **visitor)}
    assert found == {(name, shown): pytest.approx(figures, rel=rel) for name, shown, *figures in expected}


@pytest.mark.parametrize("name", ANSWERS["1"]["bandits"])
def test_a_bandit_knows_what_it_knew_and_goes_on_with_its_stream(name, tmp_path, samples, answers):
    expected = answers["bandits"][name]
    Bandit.load(samples / name).save(tmp_path / "again")
    for bandit in (Bandit.load(samples / name), Bandit.load(tmp_path / "again")):
        assert (bandit.policy, bandit.items) == (parse_policy(expected["policy"]), expected["items"])
        assert_knows(bandit, expected["beliefs"])
        explores_more_now = "hierarchical" in expected["policy"] and samples.name == "1"
        assert serve(bandit, 120) == expected["next"] or explores_more_now


def test_ids_and_remembered_clicks(samples, answers):
    bandit = Bandit.load(samples / "ids.bandit")
    assert list(map(repr, bandit.items)) == answers["ids"]
    assert bandit.counts("7") == (1, 1) and not bandit.click("d1", "7")


def test_a_bandit_whose_new_item_was_queued_twice(samples):
    bandit = Bandit.load(samples / "requeued.bandit")
    assert {item for _ in range(30) for item in bandit.select_many(2, among=["new", "a"])} == {"new", "a"}
    assert {bandit.select(among=["new"]) for _ in range(30)} == {"new"}


def test_a_segmented_bandit(samples, answers):
    bandit, expected = Bandit.load(samples / "segmented-shared.bandit"), answers["segmented"]
    assert isinstance(bandit, SegmentedBandit) and not bandit.click(*expected["click"])
    assert segment_counts(bandit) == expected["counts"]
    picks = np.array([serve(bandit, 30, visitor=visitor) for visitor in VISITORS])
    assert np.mean(picks == expected["next"]) > 0.9  # its policy is `hierarchical`, which explores more now


def segment_counts(bandit):
    return [[list(bandit.for_visitor(visitor).counts(item)) for item in bandit.items] for visitor in VISITORS]


@pytest.mark.parametrize("name", ANSWERS["1"]["recommenders"])
def test_a_recommender(name, samples, answers):
    found = Recommender.load(samples / name).visit(["0"], VISITORS[0], seed=1).recommend(3)
    expected = answers["recommenders"][name]
    if name in (
        "thompson.model",
        "hierarchical.model",
    ):  # a person's bandit draws differently now, from the same counts
        everything = Recommender.load(samples / name).visit(["0"], seed=1).recommend(100)
        assert set(map(tuple, expected)) <= set(everything)
    else:
        assert list(map(list, found)) == expected


def restore_sqlite(dump, folder):
    with closing(sqlite3.connect(folder / "counts.db", isolation_level=None)) as database:
        database.executescript(dump.read_text())
    return folder / "counts.db"


def restore_redis(dump, server):
    with redis.Redis.from_url(server.url) as client:
        write = {"hash": lambda key, value: client.hset(key, mapping=value), "string": client.set, "zset": client.zadd}
        for key, (kind, value) in json.loads(dump.read_text()).items():
            write[kind](key, value)
    return server.url


@pytest.fixture
def sqlite_sample(tmp_path, samples):
    return restore_sqlite(samples / "counts.sql", tmp_path)


@pytest.fixture
def redis_sample(redis_server, samples):
    return restore_redis(samples / "redis.json", redis_server)


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_a_store_with_a_new_worker_and_one_that_was_saved_from_it(kind, request, samples, answers):
    store = request.getfixturevalue(f"{kind}_sample")
    for bandit in (Bandit(Thompson(), ITEMS), Bandit.load(samples / f"{kind}-worker.bandit")):
        with bandit.share(store):
            bandit.click("d1", (1, 2))  # the store has seen it
        assert [list(bandit.counts(item)) for item in ITEMS] == answers["store"]


@pytest.mark.parametrize("name", ["segmented.bandit", "segmented-shared.bandit"])
def test_a_store_of_segments(sqlite_sample, name, samples, answers):
    with Bandit.load(samples / name).share(sqlite_sample) as bandit:
        assert segment_counts(bandit) == answers["segmented"]["counts"]


def test_a_decision_log(samples):
    assert "24 impressions, 4 clicks" in replay.estimate(samples / "decisions.jsonl").attrs["notes"][0]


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


RAW_NUMBERS = {float(visitor[name]) for visitor, _ in people(900) for name in ("latitude", "card")}


def assert_knows_people(bandit, expected, rel):
    for (visitor, _), beliefs in zip(people(4), expected, strict=True):
        assert_knows(bandit, beliefs, rel, visitor=visitor)


@pytest.mark.parametrize("name", ANSWERS["2"]["contextual"])
def test_a_contextual_bandit_knows_what_it_knew_without_its_visitors_numbers(name, tmp_path):
    bandit = Bandit.load(STORED / "2" / name)
    assert_knows_people(bandit, ANSWERS["2"]["contextual"][name], rel=0.003)
    bandit.save(tmp_path / "b")
    assert len(RAW_NUMBERS & numbers_in((STORED / "2" / name).read_bytes())) > 900
    assert not RAW_NUMBERS & numbers_in((tmp_path / "b").read_bytes())
    bandit.add(3, 0)
    serve_people(bandit, 300, bandit.reward_scale)
    assert bandit.beliefs({"device": "phone", "latitude": 45, "rooms": 2})[3].id % 2 == 1


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_a_contextual_store_teaches_what_it_did_and_drops_its_visitors_numbers(kind, tmp_path, request):
    if kind == "sqlite":
        store = restore_sqlite(STORED / "2/contextual.sql", tmp_path)
    else:
        store = restore_redis(STORED / "2/contextual-redis.json", request.getfixturevalue("redis_server"))

    def content():
        if kind == "sqlite":
            with closing(sqlite3.connect(store)) as database:
                return "\n".join(database.iterdump()).encode()
        client = redis.Redis.from_url(store)
        return b" ".join(value for key in client.scan_iter("*:state") for value in client.hvals(key))

    assert len(RAW_NUMBERS & numbers_in(content())) > 300
    for name, expected in ANSWERS["2"]["contextual stores"][kind].items():
        with Bandit(Contextual(), FILMS, seed=1, features=FILMS).share(store, name, None) as bandit:
            if name == "long":  # It adopts the stored model, and learns the entries since then by today's rules.
                assert_knows_people(bandit, expected, rel=0.04)
            # From entries it learns anew, so only the counts are the very same.
            found, known = (
                np.array([sorted(rows) for rows in each]) for each in (knowledge_of_people(bandit), expected)
            )
            assert np.array_equal(found[..., :3], known[..., :3])
            assert np.corrcoef(*(each[..., 3].astype(float).ravel() for each in (found, known)))[0, 1] > 0.8
            assert bandit._learner.catalogue.features_of(6) == {"genre": "y"}
    assert not RAW_NUMBERS & numbers_in(content())


def test_a_results_folder_exports_its_contextual_model(tmp_path):
    bandit = replay.export(STORED / "2/contextual-results")
    assert_knows_people(bandit, ANSWERS["2"]["contextual results"], rel=0.02)
    bandit.save(tmp_path / "b")
    assert not RAW_NUMBERS & numbers_in((tmp_path / "b").read_bytes())
