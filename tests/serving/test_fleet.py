"""What happens to a shared bandit over weeks: restarts, new stores, a changing catalogue and faults."""

import os
import signal
import time
import traceback
import uuid
from functools import partial

import numpy as np
import pytest
import redis

from bandits import Bandit, EpsilonGreedy, InputError, Segment, SegmentedBandit, Thompson

from ..servers import fork_without_hooks
from .test_sharing import link_of, worker


def sync(*workers):
    for bandit in workers * 2:
        bandit.sync()


@pytest.mark.parametrize("synced", [True, False])
def test_workers_from_a_once_shared_file_pool_on_a_new_store(store, tmp_path, synced):
    with worker(tmp_path / "old.db") as old:
        old.update_many([("a", 0)] * 5_000)
        if synced:
            old.sync()
        old.save(tmp_path / "b")
    with Bandit.load(tmp_path / "b").share(store) as one, Bandit.load(tmp_path / "b").share(store) as other:
        one.update_many([("a", 1)] * 5_000)
        sync(one, other)
        assert one.counts("a") == other.counts("a") == (10_000, 5_000)


def test_eviction_of_any_key_changes_no_count(redis_server):
    client = redis.Redis.from_url(redis_server.url)
    with worker(redis_server.url) as one, worker(redis_server.url) as other:
        one.click(one.decide(among=["a"]).id, "a")
        sync(one, other)
        for turn, key in enumerate(keys := list(client.scan_iter()), 1):
            client.delete(key)
            for bandit in (one, other):
                bandit.update_many([("a", 0)] * 100)
            sync(one, other)
            with worker(redis_server.url) as fresh:
                assert one.counts("a") == other.counts("a") == fresh.counts("a") == (1 + 200 * turn, 1)
    assert len(keys) == 3


@pytest.mark.parametrize("every", [100, 40_000])
def test_a_restarted_worker_fades_old_counts_as_a_running_one_does(store, tmp_path, every):
    def start():
        return Bandit(Thompson(half_life=1_000), ["old", "new"], seed=0).share(store, every=None)

    rng = np.random.default_rng(0)
    with start() as running:
        for turn in range(40_000):
            item = ("old", "new")[turn % 2]
            running.update(item, rng.random() < (0.3 if (item == "new") == (turn > 34_000) else 0.1))
            if turn % every == 0:
                running.sync()
            if turn == 20_000:
                running.save(tmp_path / "b")
    for restarted in (start(), Bandit.load(tmp_path / "b").share(store)):
        with restarted:
            assert restarted.counts("old") == running.counts("old") and restarted.probabilities()["new"] > 0.99
            for own, known in zip(restarted.beliefs(), running.beliefs(), strict=True):
                assert own[5:] == pytest.approx(known[5:], abs=0.01)


@pytest.mark.parametrize("same_worker", [True, False])
@pytest.mark.parametrize("synced", [True, False])
def test_clicks_without_an_impression_are_not_banked(store, same_worker, synced):
    with worker(store) as one, worker(store) as other:
        for number in range(400):
            one.click(str(number), "a")
        if synced:
            sync(one, other)
        time.sleep(0.5)  # The order of events is only known to within the time that a sync takes.
        (one if same_worker else other).update_many([("a", 0)] * 400)
        sync(other, one)
        with worker(store) as fresh:
            assert one.counts("a") == other.counts("a") == fresh.counts("a") == (400, 0)


def test_a_click_on_an_impression_from_before_the_store_counts(store):
    decision = (bandit := Bandit(Thompson(), ["a"])).decide()
    with bandit.share(store), Bandit(Thompson(), ["a"]).share(store) as stranger:
        bandit.click(decision.id, "a")
        sync(bandit, stranger)
    assert (bandit.counts("a"), stranger.counts("a")) == ((1, 1), (0, 0))


@pytest.mark.parametrize("every", [None, 1])
def test_a_fork_that_runs_no_hooks_is_noticed(redis_server, every):
    with worker(redis_server.url, every) as bandit:
        bandit.update("a", 1)
        children = []
        for _ in range(4):
            if not (child := fork_without_hooks()):
                try:
                    signal.alarm(60)
                    for _ in range(50):
                        bandit.update("a", 0)
                        bandit.sync()
                    os._exit(0)
                finally:
                    os._exit(1)
            children.append(child)
        assert [os.waitpid(child, 0)[1] for child in children] == [0] * 4
    assert bandit.counts("a") == (201, 1)


def test_a_redis_that_can_never_work_is_refused_and_no_password_shows(redis_server):
    client, address = redis.Redis.from_url(redis_server.url), redis_server.url.removeprefix("redis://")
    client.execute_command("ACL SETUSER reader on >hunter2 ~* +@read +@connection")
    client.execute_command("ACL SETUSER narrow on >hunter2 ~other:* +@all")
    client.set("tlbandit:{taken}:state", "text")
    for url, name in [
        *((f"redis://{user}@{address}", "x") for user in ("reader:hunter2", "narrow:hunter2", "nobody:hunter2")),
        *((f"redis://:hunter{mark}2@{address}", "x") for mark in "/?#"),
        *((f"redis://{address}/{database}", "x") for database in (99, "main")),
        (redis_server.url, "taken"),
    ]:
        with pytest.raises(InputError) as caught:
            (bandit := Bandit(Thompson(), ["a"])).share(url, name)
        assert "hunter" not in "".join(traceback.format_exception(caught.value, limit=0)) and not bandit.sync_status


def test_a_redis_cluster_is_refused(redis_server):
    redis_server.kill()
    redis_server.start(options=["--cluster-enabled", "yes"])
    with pytest.raises(InputError, match=r"(?i)cluster|hash slot"):
        worker(redis_server.url)


def test_a_full_redis_is_an_outage(redis_server):
    client = redis.Redis.from_url(redis_server.url)
    with worker(redis_server.url) as bandit:
        client.config_set("maxmemory", 1)
        bandit.update("a", 1)
        with pytest.raises(ConnectionError) as caught:
            bandit.sync()
        assert bandit.sync_status.error is caught.value
        client.config_set("maxmemory", 0)
        bandit.sync()
        assert bandit.sync_status.error is None and bandit.sync_status.age < 60


def test_the_catalogue_reaches_every_worker_and_survives_restarts(store):
    def start(items="abc"):
        bandit = Bandit(EpsilonGreedy(), list(items), dict.fromkeys(items, "x"))
        segments = [Segment("phones", [{"column": "device", "equals": "phone"}]), Segment("rest", [])]
        return SegmentedBandit(segments, [bandit] * 2).share(store, every=None)

    with start() as one, start() as other:
        late = other.decide(among=["a"])
        one.remove("a")
        one.add("new", "y")
        one.move("b", "y")
        early = one.decide(among=["new"], visitor={"device": "phone"})
        assert other.click(early.id, "new")
        other.update("new", 0)
        assert other.select(among=["b", "new"], exclude=["new"]) == "b"
        sync(one, other)
        assert other.click(late.id, "a")
        other.add("new", "y")  # as a program does that makes each call at every worker
        other.remove("a")
        sync(other, one)
    for items, living in (("abc", "b c new"), ("abz", "b new z")):  # a new file drops c, and still has a
        with start(items) as restarted:
            assert sorted(restarted.items) == living.split() and restarted.counts("new") == other.counts("new") == (
                2,
                1,
            )
            assert restarted._learner.catalogue.cluster_of("b") == ("y" if items == "abc" else "x")


def test_an_item_that_comes_back_starts_afresh_everywhere(store, tmp_path):
    with worker(store) as one, worker(store) as other:
        one.update("a", 1)
        sync(one, other)
        other.save(tmp_path / "b")
        one.remove("a")
        one.add("a")
        one.update("a", 0)
        sync(one, other)
    with Bandit.load(tmp_path / "b").share(store) as saved:
        assert one.counts("a") == other.counts("a") == saved.counts("a") == (1, 0)


def test_a_worker_that_starts_while_the_store_is_down_is_known_by_it_later(redis_server, tmp_path):
    redis_server.kill()
    bandit = worker(redis_server.url)
    bandit.update("a", 1)
    bandit.save(tmp_path / "b")
    redis_server.start()
    bandit.close()
    with Bandit.load(tmp_path / "b").share(redis_server.url) as saved:
        assert saved.counts("a") == (1, 1)


@pytest.mark.parametrize("crashed", [True, False])
def test_a_file_that_is_ahead_of_the_store_brings_what_is_missing(store, tmp_path, crashed, monkeypatch):
    monkeypatch.setattr("atexit.register", lambda *call: None)
    old = worker(store)
    old.update_many([("a", 1), ("a", 0)] * 200)
    old.save(tmp_path / "b")
    with Bandit.load(tmp_path / "b").share(store) as one:
        one.update_many([("a", 1)] * 100)
        one.sync()
        with Bandit.load(tmp_path / "b").share(store) as other, worker(store) as fresh:
            sync(*[old] * (not crashed), one, other, fresh)
            assert one.counts("a") == other.counts("a") == fresh.counts("a") == (500, 300)


def test_a_restored_store_takes_back_a_files_items(tmp_path):
    worker(store := tmp_path / "counts.db").close()
    backup = store.read_bytes()
    with worker(store) as old:
        old.add("new")
        old.update("new", 1)
    old.save(tmp_path / "b")
    store.write_bytes(backup)
    with Bandit.load(tmp_path / "b").share(store) as again:
        assert again.counts("new") == (1, 1)


def test_the_catalogue_survives_a_change_of_segments(store):
    def start(device):
        bandit = Bandit(EpsilonGreedy(), list("abc"), dict.fromkeys("abc", 0))
        segments = [Segment("some", [{"column": "device", "equals": device}]), Segment("rest", [])]
        return (SegmentedBandit(segments, [bandit] * 2) if device else bandit).share(store, every=None)

    living = {"a": 0, "b": 0, "c": 0}
    for turn, device in enumerate([None, "phone", "tv", None, "phone"]):
        with start(device) as bandit:
            for visitor in ({"device": device}, {}):
                assert {own.id: own.cluster for own in bandit.beliefs(visitor) if own.kind == "item"} == living
            bandit.remove(gone := next(iter(living)))
            bandit.add(f"new-{turn}", 1)
            del living[gone]
            living |= {f"new-{turn}": 1, (moved := next(iter(living))): turn + 2}
            bandit.move(moved, turn + 2)


def test_closing_does_not_wait_for_serving_to_stop(store, monkeypatch):
    bandit = worker(store)
    exchange = link_of(bandit).store.exchange

    def serve_meanwhile(message):
        bandit.click(bandit.decide(among=["a"]).id, "a")
        return exchange(message)

    monkeypatch.setattr(link_of(bandit).store, "exchange", serve_meanwhile)
    bandit.close()
    assert bandit.sync_status is None and bandit.counts("a") == (1, 1)


def test_a_click_from_an_items_earlier_life_is_dropped(store):
    with worker(store) as one, worker(store) as other:
        decisions = [other.decide(among=["a"]) for _ in range(20)]
        sync(other, one)
        one.click(decisions[0].id, "a")
        one.remove("a")
        one.add("a")
        one.sync()
        assert all(other.click(decision.id, "a") for decision in decisions[1:])
        other.sync()
        one.update_many([("a", 0)] * 20)
    with worker(store) as fresh:
        assert fresh.counts("a") == (20, 0)


def test_changes_and_feedback_from_a_worker_that_is_behind(store):
    def start(items):
        return Bandit(EpsilonGreedy(), list(items), dict.fromkeys(items, 0)).share(store, every=None)

    with start("abc") as one, start("abc") as other:
        one.add("x", 0)
        one.sync()
        other.update("x", 0)
        other.click("mine", "x")
        other.move("x", 1)
        other.move("a", 1)
        other.add("b", 1)
        sync(other, one)
        assert {own.id: own[2:5] for own in one.beliefs() if own.kind == "item"} == {
            "x": (1, 1, 1), "a": (1, 0, 0), "b": (0, 0, 0), "c": (0, 0, 0)
        }  # fmt: skip
    with start("bc") as redeployed:
        assert redeployed.items == ["b", "c", "x"]


def test_an_item_that_left_and_came_back_unshared_gets_the_stores_counts(store):
    with worker(store) as bandit:
        bandit.update("a", 1)
    bandit.remove("a")
    bandit.add("a")
    with bandit.share(store):
        assert bandit.counts("a") == (1, 1)


def test_an_export_of_numbered_items_gets_none_twice(store):
    with worker(store, items=[1, 2]) as numbered:
        numbered.add(3)
        numbered.remove(2)
    with worker(store, items=["1", "2", "3"]) as export:
        assert export.items == ["1", "3"]


def test_two_clicks_that_overtake_one_of_their_impressions_both_count(tmp_path):
    slow, one, other = (Bandit(Thompson(), ["a"]).share(tmp_path / "counts.db", every=None) for _ in range(3))
    first, second = one.decide(), slow.decide()
    for each in (one, other):
        each.sync()
    assert one.click(first.id, "a") and other.click(second.id, "a")
    for each in (one, other, one, slow, one, other):
        each.sync()
    assert [each.counts("a") for each in (slow, one, other)] == [(2, 2.0)] * 3
    for each in (slow, one, other):
        each.close()


@pytest.mark.parametrize("item", [7, uuid.UUID(int=7)])
def test_an_id_that_came_back_as_text_is_an_error_and_no_lost_click(item, tmp_path):
    with worker(tmp_path / "store.db", items=[item]) as bandit:
        decision = bandit.decide()
        for call in (partial(bandit.click, decision.id), partial(bandit.update, reward=1), bandit.remove):
            with pytest.raises(KeyError, match="is not in this bandit"):
                call(str(item))
        assert bandit.click(decision.id, item)
    assert bandit.counts(item) == (1, 1)


@pytest.mark.parametrize("survives", [False, True])
def test_a_copy_takes_the_retry_of_a_click_that_it_lacks(survives, tmp_path):
    bandit = worker(store := tmp_path / "store.db", items=["a"])
    settled, waiting = bandit.decide(), bandit.decide()
    bandit.click(settled.id, "a")
    bandit.sync()
    bandit.click(waiting.id, "a")
    with bandit.with_policy(Thompson()).share(store, every=None) as copy:
        if survives:
            bandit.close()
        assert copy.click(waiting.id, "a") and not copy.click(settled.id, "a")
    assert copy.counts("a") == (2, 2)
    bandit.close()


@pytest.mark.parametrize("scales", [(100, None), (None, 100)])
def test_clicks_and_amounts_do_not_mix_in_a_store(scales, store):
    first, second = (Bandit(Thompson(), ["a"], reward_scale=scale) for scale in scales)
    with first.share(store, every=None), pytest.raises(InputError, match=r"the store counts .* another name="):
        second.share(store, every=None)
    second.share(store, "other", every=None).close()
