import multiprocessing
import sqlite3
import threading
import time
from contextlib import closing

import pytest

from bandits import Bandit, EpsilonGreedy, Thompson
from tlbandit import InputError

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
ITEMS = ["a", "7", 7, (1, 2)]


def worker(store, every=None, items=ITEMS):
    return Bandit(Thompson(), items).share(store, every=every)


def link_of(bandit):
    return bandit._sharing.links[bandit._account]


def all_counts(bandit):
    return [bandit.counts(item) for item in ITEMS]


def close_when_possible(bandit):
    for _ in range(600):
        try:
            return bandit.close()
        except ConnectionError:
            time.sleep(0.05)
    raise AssertionError("the store never came back")


def run_four_processes(store, midway=lambda: None):
    """They are forked from a bandit that is already shared, and has feedback unsent."""
    context, bandit = multiprocessing.get_context("fork"), worker(store, every=0.01)
    halfway = context.Barrier(5)
    bandit.update("a", 1)

    def work():
        for turn in range(25_000):
            bandit.select()
            bandit.update(ITEMS[turn % 4], turn % 4 / 4)
            if turn == 12_000:
                halfway.wait(60)
        close_when_possible(bandit)

    children = [context.Process(target=work) for _ in range(4)]
    for child in children:
        child.start()
    halfway.wait(60)
    midway()
    for child in children:
        child.join()
    close_when_possible(bandit)
    with worker(store) as fresh:
        assert (
            all_counts(fresh)
            == all_counts(bandit)
            == [(25_001, 1), (25_000, 6_250), (25_000, 12_500), (25_000, 18_750)]
        )


def test_four_processes_count_exactly(store):
    run_four_processes(store)


def test_four_processes_count_exactly_across_a_redis_crash(redis_server):
    run_four_processes(redis_server.url, lambda: (redis_server.kill(), time.sleep(0.3), redis_server.start()))


def test_living_workers_refill_a_redis_that_lost_everything(redis_server):
    one, other = worker(redis_server.url), worker(redis_server.url)
    for bandit in (one, other, one):
        bandit.update("a", 1)
        bandit.sync()
    redis_server.kill()
    one.update("a", 0)
    with pytest.raises(ConnectionError):
        one.sync()
    assert one.select() in ITEMS
    redis_server.start(durable=False)
    for bandit in (one, other, one):
        bandit.close() if bandit is other else bandit.sync()
    with one, worker(redis_server.url) as fresh:
        assert one.counts("a") == other.counts("a") == fresh.counts("a") == (4, 3)


def test_a_sync_whose_reply_was_lost_counts_once(store, monkeypatch):
    with worker(store) as bandit:
        decision, exchange = bandit.decide(among=["a"]), link_of(bandit).store.exchange
        bandit.click(decision.id, "a")

        def lose_reply(message):
            exchange(message)
            raise ConnectionError

        for _ in range(2):
            with monkeypatch.context() as patch, pytest.raises(ConnectionError):
                patch.setattr(link_of(bandit).store, "exchange", lose_reply)
                bandit.sync()
    with worker(store) as fresh:
        assert fresh.counts("a") == bandit.counts("a") == (1, 1)


def test_a_click_sent_to_two_workers_before_its_impression_arrives_counts_once(store):
    with worker(store) as decider, worker(store) as one, worker(store) as other:
        decision = decider.decide(among=["a"])
        for bandit in (one, other):
            bandit.click(decision.id, "a")
            bandit.sync()
        assert one.counts("a") == (0, 0)
        for bandit in (decider, one, other):
            bandit.sync()
        assert decider.counts("a") == one.counts("a") == other.counts("a") == (1, 1)


def test_workers_learn_from_each_other_and_about_items_added_later(store):
    with (
        worker(store, items=["a", "new"]) as teacher,
        Bandit(EpsilonGreedy(0), ["a"]).share(store, every=None) as pupil,
    ):
        teacher.update_many([("new", 1), ("a", 0)])
        teacher.sync()
        pupil.sync()
        pupil.add("new")
        pupil.sync()
        assert pupil.counts("new") == (1, 1) and {pupil.select() for _ in range(20)} == {"new"}


def test_a_saved_worker_rejoins_without_counting_twice(store, tmp_path):
    with worker(store) as one, worker(store) as other:
        for bandit in (other, one):
            bandit.update("a", 1)
            bandit.sync()
        one.save(tmp_path / "b")
        other.update("a", 0)
    with Bandit.load(tmp_path / "b").share(store) as again, worker(tmp_path / "new.db") as elsewhere:
        elsewhere.update("a", 0)
        assert again.counts("a") == (3, 2)
    with Bandit.load(tmp_path / "b").share(tmp_path / "new.db") as moved:
        assert moved.counts("a") == (3, 2)


def test_serving_goes_on_while_a_sync_hangs(tmp_path):
    with worker(tmp_path / "counts.db") as bandit, closing(sqlite3.connect(tmp_path / "counts.db")) as blocker:
        blocker.execute("BEGIN EXCLUSIVE")
        syncing = threading.Thread(target=bandit.sync)
        syncing.start()
        while not link_of(bandit).exchanging.locked():
            pass
        for _ in range(100):
            bandit.update(bandit.select(), 1)
        assert syncing.is_alive()
        blocker.rollback()
        syncing.join()
    with worker(tmp_path / "counts.db") as fresh:
        assert sum(shown for shown, _ in all_counts(fresh)) == 100


def test_newer_and_foreign_stores_are_refused(tmp_path):
    worker(tmp_path / "counts.db").close()
    with closing(sqlite3.connect(tmp_path / "counts.db", isolation_level=None)) as database:
        database.execute("UPDATE tlbandit_stores SET format = 99")
    (tmp_path / "notes.txt").write_text("not a database " * 20)
    for name, message in (
        ("counts.db", "newer tlbandit"),
        ("notes.txt", "not a usable SQLite"),
        ("no/such.db", "folder"),
    ):
        with pytest.raises(InputError, match=message):
            worker(tmp_path / name)
