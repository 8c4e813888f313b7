"""Several real workers against a plain ledger, through faults and a rebuild."""

import asyncio
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from unittest import mock

import numpy as np
import pytest

import replay
from bandits import Bandit, Hierarchical, InputError, Thompson
from bandits.service.placement import Placement
from bandits.service.settings import ServiceSettings

from ..servers import redis_server, store  # noqa: F401
from .server import Server, wait_until

ITEMS = list("abcdef")


class Ledger:
    def __init__(self):
        self.shown, self.clicked, self.unclicked = Counter(), Counter(), []

    def load(self, server, visits):
        """Ask for pages from four threads, and report each first item's click three times."""

        def visit(number):
            page = server.decide(k=2, visitor={"user": number})
            assert all(server.reward(page[0]).status == 200 for _ in range(3))
            return page

        with ThreadPoolExecutor(4) as threads:
            for first, second in threads.map(visit, range(visits)):
                self.shown.update([first["item"], second["item"]])
                self.clicked[first["item"]] += 1
                self.unclicked.append(second)

    def click_late(self, server, count):
        for _ in range(count):
            decision = self.unclicked.pop(0)
            assert server.reward(decision).status == 200
            self.clicked[decision["item"]] += 1

    def matches(self, folder, store):  # noqa: F811
        with Bandit.load(folder / "policy.bandit").share(store, "policy") as bandit:
            return all(bandit.counts(item) == (self.shown[item], self.clicked[item]) for item in bandit.items)


def test_counts_equal_a_ledger_through_load_repeats_a_killed_worker_and_a_restart(tmp_path, store):  # noqa: F811
    Bandit(Thompson(), ITEMS, seed=1).save(tmp_path / "policy.bandit")
    ledger = Ledger()
    with Server(tmp_path, "policy.bandit", "--store", store, workers=3) as server:
        assert server.call("PUT", "/v1/bandits/policy/items/new").status == 204
        ledger.load(server, 200)
        wait_until(lambda: ledger.matches(tmp_path, store))  # A killed worker loses what it has not synced.
        victim = server.worker_processes()[0]
        victim.kill()
        ledger.load(server, 100)
        wait_until(lambda: len({process.pid for process in server.worker_processes()} - {victim.pid}) == 3)
        ledger.click_late(server, 30)
        ledger.load(server, 100)
    assert ledger.matches(tmp_path, store) and ledger.shown["new"]
    with Server(tmp_path, "policy.bandit", "--store", store, workers=2) as server:
        ledger.click_late(server, 30)
        ledger.load(server, 50)
        metrics = server.metrics()
        assert (metrics["impressions_total"], metrics["reward_total"], metrics["workers"]) == (900, 510, 2)
    assert ledger.matches(tmp_path, store)
    assert "900 impressions, 510 clicks" in replay.estimate(tmp_path / "tlbandit-logs").attrs["notes"][0]


def test_faults_show_everywhere_and_stop_nothing(tmp_path, redis_server):  # noqa: F811
    Bandit(Thompson(), ITEMS).save(tmp_path / "policy.bandit")
    Bandit(Thompson(), ITEMS).save(tmp_path / "other.bandit")
    ledger = Ledger()
    with Server(tmp_path, "policy.bandit", "other.bandit", "--store", redis_server.url, workers=2) as server:
        server.decide("other")
        (tmp_path / "other.bandit").write_text("cut short")
        wait_until(lambda: server.metrics("other")["faults file"] == 2)
        redis_server.kill()
        ledger.load(server, 20)
        wait_until(lambda: server.metrics()["faults store"] == 2)
        assert server.call("GET", "/health").body == {"state": "degraded", "faults": ["file", "store"], "workers": 2}
        assert "The store fails at 2 of 2 workers" in server.call("GET", "/").body
        redis_server.start()
        assert server.metrics("other")["impressions_total"] == 1 and server.decide("other")
    assert ledger.matches(tmp_path, redis_server.url)
    with pytest.raises(InputError, match="logs of several bandits"):
        replay.estimate(tmp_path / "tlbandit-logs")


def test_one_command_takes_a_running_fleet_back_from_a_tracking_fault(cli, tmp_path):
    Bandit(Hierarchical(), ITEMS).save("policy.bandit")
    rng = np.random.default_rng(0)

    def serve(visits, rates):
        picks = [server.decide(visitor={"user": number})[0] for number in range(visits)]
        for decision in picks:
            if rng.random() < rates.get(decision["item"], 0.02):
                server.reward(decision)
        return Counter(decision["item"] for decision in picks)

    with Server(tmp_path, "policy.bandit", workers=2) as server:
        for _ in range(6):
            serve(100, {"a": 0.4})
        time.sleep(0.01)  # A log's times are in milliseconds, so good and bad lines must not share one.
        start = datetime.now(UTC)
        for _ in range(800):
            server.reward(server.decide(among=["f"])[0])
        time.sleep(0.01)
        end = datetime.now(UTC)
        time.sleep(0.01)
        in_flight = server.decide(among=["a"])[0]
        wait_until(lambda: serve(20, {})["f"] > 15)

        status, out, _ = cli("rebuild", "policy.bandit", "--without-period", start.isoformat(), end.isoformat())
        assert status == 0 and "Left out: 800 impressions and 800 rewards" in out
        wait_until(lambda: server.output.count("has moved to the new policy.bandit") == 2)
        assert serve(100, {"a": 0.4})["a"] > 80 and server.reward(in_flight).body == {"counted": True}

        assert "erased" in cli("erase", "3")[1]
        server.decide(visitor={"user": 4})
        impressions = server.metrics()["impressions_total"]
    logs = "".join(path.read_text() for path in (tmp_path / "tlbandit-logs/policy").glob("*.jsonl*"))
    assert '"user": 3,' not in logs and logs.count('"exact"') == impressions  # The erased lines still count.
    kept = impressions - (tmp_path / "tlbandit-logs/policy/.erased.jsonl").read_text().count('"exact"')
    assert f"{kept:,.0f} impressions" in replay.estimate(tmp_path / "tlbandit-logs").attrs["notes"][0]


def test_any_error_in_a_new_file_is_a_fault_and_the_next_file_is_still_loaded(tmp_path):
    Bandit(Thompson(), ["old"]).save(file := tmp_path / "policy.bandit")
    settings = ServiceSettings(files={"policy": file}, store=str(tmp_path / "store.sqlite"), log_dir=tmp_path)
    with closing(Placement("policy", settings)) as placement:
        first = placement.bandit
        Bandit(Hierarchical(), ["old"]).save(file)
        with mock.patch("bandits.service.placement.warm_up", side_effect=ZeroDivisionError):
            asyncio.run(placement.follow_file())
        assert placement.bandit is first and list(placement.faults) == ["file"]
        Bandit(Thompson(alpha=2), ["old"]).save(file)
        asyncio.run(placement.follow_file())
        assert placement.bandit.policy == Thompson(alpha=2) and not placement.faults


def test_a_closed_terminal_loses_nothing(tmp_path):
    Bandit(Thompson(), ITEMS).save(tmp_path / "policy.bandit")
    ledger = Ledger()
    with Server(tmp_path, "policy.bandit") as server:
        ledger.load(server, 5)
        server.process.send_signal(signal.SIGHUP)
        server.process.wait(60)
    assert ledger.matches(tmp_path, tmp_path / "tlbandit.sqlite")
