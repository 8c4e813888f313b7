"""Full disks, damaged caches, failovers and wrong clocks: serving goes on, and no count is lost."""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from decimal import Decimal

import pytest
import redis

import replay
from bandits import Bandit, Contextual, InputError, Thompson

from ..servers import Failover, free_port, full_disk, skewed_clock
from .test_sharing import worker


@pytest.mark.parametrize("room", [0, 100, 700])
def test_a_full_disk_delays_the_log_but_not_the_decisions(room, tmp_path):
    path = tmp_path / "log.jsonl"
    bandit = Bandit(Thompson(), list("abcd"), seed=0).log_to(path)
    bandit.decide_many(4)
    with full_disk(path.stat().st_size + room):
        for _ in range(5):
            decision = bandit.decide_many(4)[0]
            assert bandit.click(decision.id, decision.item)
        assert list(bandit.health.faults) == ["log"]
    bandit.decide_many(4)
    assert not bandit.health.faults and bandit.counts("a")[0] == 7
    assert "28 impressions, 5 clicks" in replay.estimate(path).attrs["notes"][0]


def test_lines_beyond_the_backlog_are_counted_as_lost(tmp_path, monkeypatch):
    monkeypatch.setattr("bandits.storage.decisions._MOST_BACKLOG_BYTES", 2_000)
    with Bandit(Thompson(), ["a"]).log_to(path := tmp_path / "log.jsonl") as bandit, full_disk(0):
        for _ in range(50):
            bandit.decide()
    bandit.close()
    assert 0 < bandit.health.lost_log_lines == 50 - len(path.read_text().splitlines()) < 50


def test_a_log_may_be_renamed_while_it_is_written(tmp_path):
    (folder := tmp_path / "logs").mkdir()
    bandit = Bandit(Thompson(), ["a"]).log_to(folder / "log.jsonl")
    decision = bandit.decide()
    (folder / "log.jsonl").rename(folder / "log-1.jsonl")
    bandit.click(decision.id, "a")
    bandit.decide()
    assert "2 impressions, 1 click" in replay.estimate(folder).attrs["notes"][0]


KERNEL = """
import json, resource, signal, sys
from bandits import Bandit, Random
from bandits.kernels.jit import cache_error, direct
from kernel import double
if sys.argv[1] == "full":
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
print(json.dumps([direct(double)(21), len(double.stats.cache_hits), cache_error() is not None]))
"""


def test_a_full_or_damaged_cache_only_costs_the_time_to_compile(tmp_path):
    source = "from bandits.kernels.jit import entry_point\n@entry_point()\ndef double(x: int):\n    return 2 * x\n"
    (tmp_path / "kernel.py").write_text(source)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def start(disk="free"):
        return json.loads(subprocess.check_output([sys.executable, "-c", KERNEL, disk], cwd=tmp_path, env=environment))

    assert start("full") == [42, 0, True]
    assert start() == [42, 0, False]
    for pattern in ("*.nbc", "*.nbi"):
        [path] = (tmp_path / "cache").rglob(pattern)
        path.write_bytes(path.read_bytes()[:40])
        assert start() == [42, 0, False]
    assert start() == [42, 1, False]


def test_a_worker_follows_a_failover(redis_server):
    with Failover(redis_server) as failover, worker(failover.url) as bandit:
        bandit.update("a", 1)
        bandit.sync()
        failover.switch()
        bandit.update("a", 0)
        with pytest.raises(ConnectionError, match=r"(?i)read.?only"):
            bandit.sync()
        bandit.sync()
        with worker(failover.url) as fresh:
            assert fresh.counts("a") == (2, 1)


def test_a_bad_certificate_is_no_passing_outage(redis_server, tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("no openssl on PATH")
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    redis_server.kill()
    files = ["--tls-cert-file", certificate, "--tls-key-file", key, "--tls-ca-cert-file", certificate]
    redis_server.start(options=["--tls-port", str(port), "--tls-auth-clients", "no", *files])
    with pytest.raises(InputError, match=r"TLS.*certificate"):
        worker(f"rediss://127.0.0.1:{port}")
    with worker(f"rediss://127.0.0.1:{port}?ssl_ca_certs={certificate}") as trusting:
        assert trusting.sync_status.error is None
    assert redis.Redis.from_url(redis_server.url).exists("tlbandit:{tlbandit}:state")


@pytest.mark.parametrize("spare", [0, 1])
def test_a_lack_of_file_descriptors_is_an_outage(spare, tmp_path):
    with worker(tmp_path / "store.db") as bandit:
        bandit.update("a", 1)
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        os.close(lowest_free := os.open(os.devnull, os.O_RDONLY))
        resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free + spare, limits[1]))
        try:
            with pytest.raises(ConnectionError):
                bandit.sync()
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    with worker(tmp_path / "store.db") as fresh:
        assert fresh.counts("a") == (1, 1)


@pytest.mark.parametrize("skew", [5, -5, 10 * 365 * 86_400])
@pytest.mark.parametrize("has_own_ids", [False, True])
def test_a_wrong_clock_loses_no_early_click_and_repeats_none(skew, has_own_ids, store):
    def show(bandit, own_id):
        if has_own_ids:
            bandit.update("a", 0)
        return own_id if has_own_ids else bandit.decide(among=["a"]).id

    with worker(store) as one, worker(store) as other:
        with skewed_clock(skew), worker(store) as wrong:
            first = show(wrong, "first")
            with skewed_clock(-skew):
                one.click(first, "a")
                one.sync()
        second = show(other, "second")  # after the wrong clock has gone
        one.click(second, "a")
        other.click(first, "a")
        for bandit in (one, other, one):
            bandit.sync()
        assert one.counts("a") == other.counts("a") == (2, 2)


def test_a_young_bandit_syncs_early(tmp_path):
    with worker(tmp_path / "store.db", every=30) as bandit, worker(tmp_path / "store.db") as other:
        bandit.update_many([("a", 1)] * 500)
        deadline = time.monotonic() + 25
        while not other.counts("a")[0] and time.monotonic() < deadline:
            time.sleep(0.1)
            other.sync()
        assert other.counts("a") == (500, 500)


@pytest.mark.parametrize("spelling", [7.0, Decimal(7)])
def test_another_spelling_of_an_item_counts_for_it_at_every_worker(spelling, tmp_path):
    one, other = (Bandit(Thompson(), [7, 8]).share(tmp_path / "s.sqlite", every=None) for _ in range(2))
    one.update(spelling, 1)
    one.sync()
    other.sync()
    assert one.counts(7) == other.counts(7) == (1, 1.0)


@pytest.mark.parametrize("policy", [Thompson(), Contextual()])
def test_a_very_deeply_nested_visitor_is_served_and_logged(policy, tmp_path):
    visitor = {"device": "phone"}
    for _ in range(2_000):
        visitor = {"inner": visitor, "list": [[1]]}
    decision = Bandit(policy, ["a"]).log_to(path := tmp_path / "log.jsonl").decide(visitor=visitor)
    assert json.loads(path.read_text())["decision_id"] == decision.id
