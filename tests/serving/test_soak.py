"""A fleet's random life against a plain ledger."""

import os
import random
import shutil
import signal
from contextlib import ExitStack, suppress

import pytest
import redis

import replay
from bandits import Bandit, EpsilonGreedy
from bandits.sharing import follower

from ..servers import Failover, fork_without_hooks, full_disk, skewed_clock
from .test_decision_ids import alterations, counts_as_click

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
FIRST_ITEMS = {f"first-{number}": number % 3 for number in range(8)}


class Fleet:
    """The ledger counts a worker's feedback when a sync of its own succeeds."""

    def __init__(self, store, failover, folder, seed):
        self.failover = failover
        self.store, self.folder, self.rng = store, folder, random.Random(seed)
        self.clusters, self.ledger = dict(FIRST_ITEMS), {item: [0, 0] for item in FIRST_ITEMS}
        self.unsent, self.unclicked, self.added, self.backup = {}, [], 0, None
        self.files = [folder / "first"]
        Bandit(EpsilonGreedy(0.5), FIRST_ITEMS, FIRST_ITEMS).save(self.files[0])
        self.join()

    def any_worker(self):
        return self.rng.choice(list(self.unsent))

    def join(self):
        worker = Bandit.load(self.rng.choice(self.files), seed=self.rng.randrange(2**32))
        self.unsent[worker.share(self.store, every=None)] = []

    def sync(self, worker=None):
        worker = worker or self.any_worker()
        worker.sync()
        for item, shown, reward, decision in self.unsent[worker]:
            if item in self.ledger:
                self.ledger[item] = [self.ledger[item][0] + shown, self.ledger[item][1] + reward]
                self.unclicked += [decision] if decision else []
        self.unsent[worker] = []

    def lose_a_reply(self):
        worker = self.any_worker()
        self.sync(worker)
        self.serve(worker)
        store = worker._links[worker._account].store

        def exchange(message):
            type(store).exchange(store, message)
            raise ConnectionError

        store.exchange = exchange
        with pytest.raises(ConnectionError):
            worker.sync()
        del store.exchange
        self.sync(worker)

    def serve(self, worker=None):
        worker = worker or self.any_worker()
        for _ in range(self.rng.randrange(1, 6)):
            worker.update(item := worker.select(), reward := self.rng.choice([0, 0.5, 1]))
            self.unsent[worker].append((item, 1, reward, None))
            self.unsent[worker] += [(own.item, 1, 0, own) for own in worker.decide_many(self.rng.choice([1, 3]))]

    def click(self):
        if self.unclicked:
            decision, worker = self.unclicked.pop(self.rng.randrange(len(self.unclicked))), self.any_worker()
            assert worker.click(decision.id, decision.item)
            self.unsent[worker].append((decision.item, 0, 1, None))
            if self.rng.random() < 0.3:  # it is sent twice
                for own in (worker, other := self.any_worker()):
                    own.click(decision.id, decision.item)
                    self.sync(own)
                assert not other.click(decision.id, decision.item)

    def churn(self):
        worker, kind = self.any_worker(), self.rng.choice(["add", "remove", "move"])
        self.sync(worker)
        item, cluster = self.rng.choice(sorted(self.ledger)), self.rng.randrange(5)
        if kind == "add" or len(self.ledger) < 5:
            item, self.added = f"added-{self.added}", self.added + 1
            self.ledger[item], self.clusters[item], change = [0, 0], cluster, lambda own: own.add(item, cluster)
        elif kind == "remove":
            del self.ledger[item], self.clusters[item]
            change = lambda own: own.remove(item)  # noqa: E731
        else:
            self.clusters[item], change = cluster, lambda own: own.move(item, cluster)
        for own in [worker, *(self.unsent if kind != "move" and self.rng.random() < 0.3 else ())]:
            change(own)
            self.sync(own)

    def fork(self):
        """With feedback unsent, which is the parent's to send. The child serves, syncs and dies."""
        worker, count = self.any_worker(), self.rng.randrange(1, 9)
        item = self.rng.choice(sorted(self.ledger))
        if not (child := self.rng.choice([os.fork, fork_without_hooks])()):
            try:
                signal.alarm(60)
                worker.update_many([(item, 0.5)] * count)
                worker.sync()
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        self.ledger[item] = [self.ledger[item][0] + count, self.ledger[item][1] + count / 2]

    def restart_the_store(self):
        if self.failover:
            self.failover.servers[0].kill()
            with pytest.raises(ConnectionError):
                self.any_worker().sync()
            self.failover.servers[0].start()
            for worker in self.unsent:
                self.sync(worker)

    def fail_over(self):
        if self.failover:
            self.failover.switch()
            for worker in self.unsent:
                item = self.rng.choice(sorted(self.ledger))
                worker.update(item, 0.5)
                self.unsent[worker].append((item, 1, 0.5, None))
                with suppress(ConnectionError):
                    worker.sync()
                self.sync(worker)

    def forge(self):
        """An altered ID that still looks like the fleet's, or a real one with another item."""
        if self.unclicked:
            decision, worker = self.rng.choice(self.unclicked), self.any_worker()
            altered = self.rng.choice([text for text in alterations(decision.id) if "tlb1_" in text.lower()])
            other_item = self.rng.choice(sorted(self.ledger.keys() - {decision.item}))
            assert not counts_as_click(worker, altered, decision.item)
            assert not counts_as_click(worker, decision.id, other_item)

    def click_early(self):
        """The click reaches the store before its impression, and one of the two workers has a wrong clock."""
        shower, clicker = self.any_worker(), self.any_worker()
        self.sync(shower)
        skews = self.rng.sample([0, self.rng.choice([-3_600, -5, 5, 1e8])], 2)
        with skewed_clock(skews[0]):
            decision = shower.decide()
        with skewed_clock(skews[1]):
            assert clicker.click(decision.id, decision.item)
            self.sync(clicker)
        self.unsent[shower].append((decision.item, 1, 1, None))
        with skewed_clock(skews[0]):
            self.sync(shower)

    def fill_the_disk(self):
        """Neither the worker's log nor a SQLite store can be written for a while."""
        worker, path = self.any_worker(), self.folder / f"log-{self.rng.randrange(2**32)}.jsonl"
        self.sync(worker)
        worker.log_to(path)
        already_unsent = len(self.unsent[worker])
        with full_disk(self.rng.randrange(200)):
            self.serve(worker)
            assert "log" in worker.health.faults
            if not self.failover:
                with pytest.raises(ConnectionError):
                    worker.sync()
        self.serve(worker)
        decisions = [decision for *_, decision in self.unsent[worker][already_unsent:] if decision]
        self.sync(worker)
        assert not worker.health.faults
        assert replay.estimate(path).attrs["notes"][0].count(f"{len(decisions)} impressions") == 1

    def die(self):
        if len(self.unsent) > 2:
            del self.unsent[self.any_worker()]

    def close(self):
        if len(self.unsent) > 2:
            self.sync(worker := self.any_worker())
            worker.close()
            del self.unsent[worker]

    def save(self):
        """With feedback unsent, which the worker then sends."""
        self.files.append(self.folder / f"{len(self.files)}.bandit")
        (worker := self.any_worker()).save(self.files[-1])
        self.sync(worker)

    def redeploy(self):
        self.save()
        for worker in self.unsent:
            self.sync(worker)
        old, self.unsent = self.unsent, {}
        for _ in old:
            self.join()

    def back_up(self):
        if isinstance(self.store, str):
            client = redis.Redis.from_url(self.store)
            self.backup = {key: client.dump(key) for key in client.scan_iter()}
        else:
            self.backup = shutil.copy(self.store, self.folder / "backup")

    def lose_the_store(self):
        """Some worker has seen all that it held. New workers may get there first, and the others come in any order."""
        self.sync()
        backup = self.backup if self.rng.random() < 0.5 else None
        if isinstance(self.store, str):
            client = redis.Redis.from_url(self.store)
            client.flushall()
            for key, value in (backup or {}).items():
                client.restore(key, 0, value)
        elif backup:
            shutil.copy(backup, self.store)
        else:
            self.store.unlink()
        if self.rng.random() < 0.5:
            self.join()
            self.serve(worker := list(self.unsent)[-1])
            self.sync(worker)
        for worker in self.rng.sample(list(self.unsent), len(self.unsent)):
            self.sync(worker)

    def check(self):
        self.join()
        for worker in [*self.unsent, *self.unsent]:
            self.sync(worker)
        for worker in self.unsent:
            assert {item: pytest.approx(list(worker.counts(item))) for item in worker.items} == self.ledger
            assert {item: worker._learner.catalogue.cluster_of(item) for item in worker.items} == self.clusters


WEIGHTS = {"serve": 30, "sync": 20, "click": 15, "churn": 8, "join": 2, "die": 3, "close": 2, "save": 1}
WEIGHTS |= {"lose_a_reply": 2, "redeploy": 0.5, "back_up": 1, "lose_the_store": 1, "check": 1}
WEIGHTS |= {"fork": 1.5, "restart_the_store": 0.5}
WEIGHTS |= {"forge": 4, "click_early": 4, "fail_over": 0.7, "fill_the_disk": 0.7}


@pytest.mark.parametrize("seed", range(4))
def test_counts_equal_the_ledger(store, tmp_path, seed, monkeypatch, request):
    monkeypatch.setattr("atexit.register", lambda *call: None)  # a worker that dies sends nothing more
    if seed % 2:  # so that the log is cut all the time
        monkeypatch.setattr(follower, "_LOG_BYTES", 8_000)
    with ExitStack() as stack:
        failover = isinstance(store, str) and stack.enter_context(Failover(request.getfixturevalue("redis_server")))
        fleet = Fleet(failover.url if failover else store, failover, tmp_path, seed)
        for step in fleet.rng.choices(list(WEIGHTS), list(WEIGHTS.values()), k=500):
            getattr(fleet, step)()
        fleet.check()


def stored_bytes(store):
    if isinstance(store, str):
        client = redis.Redis.from_url(store)
        return sum(client.memory_usage(key, samples=0) for key in client.scan_iter())

    return store.stat().st_size


def test_the_store_forgets_retired_items_and_dead_workers(store, monkeypatch):
    monkeypatch.setattr("atexit.register", lambda *call: None)
    monkeypatch.setattr("bandits.sharing.replica.MOST_WORKERS", 10)
    for number in range(40):
        worker = Bandit(EpsilonGreedy(), ["kept"]).share(store, every=None)
        for change in (worker.add, lambda item, worker=worker: worker.update(item, 1), worker.remove):
            for item in range(number * 1_000, (number + 1) * 1_000):
                change(item)
            worker.update("kept", 1)
            worker.sync()
    assert stored_bytes(store) < 200_000 and len(worker._links[worker._account].ledger.follower.replica.seen) == 10
    with Bandit(EpsilonGreedy(), ["kept"]).share(store) as fresh:
        assert (fresh.items, fresh.counts("kept")) == (["kept"], (120, 120))
