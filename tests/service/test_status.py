"""The status page's figures against `abtest` and plain sums, and the page in a browser."""

import gzip
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import replay
from bandits import Bandit, Thompson
from bandits.service import log_index
from bandits.service.summary import read_on, summarise

from ..servers import skewed_clock
from .server import Server

ITEMS = ["plain", "<script>document.title='hacked'</script>", "x" * 300, "half an emoji \ud83d", "best"]


def write_history(bandit, hours=48, visits=4_000):
    """Let a bandit serve, over the last so many hours, users who like the last item most."""
    rng = np.random.default_rng(0)
    for visit in range(visits):
        if visit % 100 == 0 and bandit.sync_status:
            bandit.sync()
        with skewed_clock(-3_600 * hours * (1 - visit / visits)):
            for decision in bandit.decide_many(2, among=ITEMS, visitor={"user": int(rng.integers(1_500))}):
                if rng.random() < (0.2 if decision.item == "best" else 0.05):
                    bandit.click(decision.id, decision.item, 1)
                    bandit.click(decision.id, decision.item, 30 if bandit.reward_scale else 1)


@pytest.mark.parametrize("scale", [None, 30])
def test_the_summary_agrees_with_abtest_however_the_log_is_cut_and_rotated(scale, tmp_path, monkeypatch):
    monkeypatch.setattr(log_index, "_CHUNK_BYTES", 200_000)
    bandit = Bandit(Thompson(), ITEMS, seed=0, reward_scale=scale).hold_out(0.2).log_to(tmp_path / "whole.jsonl")
    write_history(bandit)
    expected = replay.abtest(tmp_path / "whole.jsonl")
    text = (tmp_path / "whole.jsonl").read_bytes()
    cut = text.index(b"\n", text.index(b'"reward": 1.0', len(text) // 2) - 400) + 1
    (folder := tmp_path / "logs").mkdir()
    # The later part comes first, and ends in half a line. Then the earlier part comes, and is later compressed.
    (folder / "log.jsonl").write_bytes(text[cut:-100])
    read_on(folder)
    (folder / "log.jsonl").write_bytes(text[cut:])
    (folder / "log.jsonl.1").write_bytes(text[:cut])
    read_on(folder)
    (folder / "log.jsonl.1.gz").write_bytes(gzip.compress(text[:cut]))
    (folder / "log.jsonl.1").unlink()
    while not read_on(folder):
        pass

    summary = summarise(folder, bool(scale), bandit)
    assert summary.impressions == sum(summary.traffic.impressions) == 8_000
    assert summary.reward == pytest.approx(expected["reward" if scale else "clicks"].sum())
    assert summary.holdout.decision == expected.attrs["decision"] == "ship"
    assert summary.holdout.lift == pytest.approx(expected.loc[1, ["lift", "lift_low", "lift_high"]].tolist(), rel=0.01)
    assert summary.items[0].item == "best" and summary.items[0].belief.shown == bandit.counts("best")[0]


def test_a_damaged_index_is_reported_once_and_made_anew(tmp_path):
    Bandit(Thompson(), ITEMS).log_to(tmp_path / "log.jsonl").decide()
    (tmp_path / ".status.sqlite").write_text("damaged" * 100)
    assert summarise(tmp_path, False, None).error and summarise(tmp_path, False, None).impressions == 1


def test_a_damaged_archive_is_named(tmp_path):
    write_history(Bandit(Thompson(), ITEMS).log_to(tmp_path / "log.jsonl"), visits=200)
    (tmp_path / "log.jsonl.1.gz").write_bytes(gzip.compress((tmp_path / "log.jsonl").read_bytes())[:-500])
    (tmp_path / "log.jsonl").unlink()
    assert "log.jsonl.1.gz is damaged" in summarise(tmp_path, False, None).error


def save_busy_and_empty(folder):
    (folder / "tlbandit-logs/busy").mkdir(parents=True)
    Bandit(Thompson(), ITEMS).save(folder / "empty.bandit")
    Bandit(Thompson(), ITEMS, seed=0).hold_out(0.2).save(folder / "busy.bandit")
    bandit = Bandit.load(folder / "busy.bandit").log_to(folder / "tlbandit-logs/busy/served-1.jsonl")
    with bandit.share(folder / "tlbandit.sqlite", "busy", every=None):
        write_history(bandit)


def test_the_page_in_a_browser(tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no Chromium on PATH")
    save_busy_and_empty(tmp_path)
    with Server(tmp_path, "busy.bandit", "empty.bandit", token="secret") as server, sync_playwright() as playwright:
        for width in (360, 1_280):
            page = playwright.chromium.launch(executable_path=browser).new_page(
                viewport={"width": width, "height": 800}, http_credentials={"username": "", "password": "secret"}
            )
            faults = []
            page.on(
                "request", lambda request, faults=faults: request.url == f"{server.url}/" or faults.append(request.url)
            )
            page.on("console", lambda message, faults=faults: faults.append(message.text))
            page.goto(server.url)
            assert not faults and page.locator("script").count() == 0 and page.title() == "tlbandit status"
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            busy = page.inner_text("#busy")
            assert all(words in busy for words in ("8,000", "Ship: 'bandit' beat 'control'", ITEMS[1], "best"))
            assert page.locator("#busy .traffic rect").count() > 40 and "No decisions yet" in page.inner_text("#empty")
        metrics = server.metrics("busy")
        assert metrics["impressions_total"] == 8_000 and metrics["holdout_decision ship"] == 1
        assert metrics["holdout_lift low"] > 0
