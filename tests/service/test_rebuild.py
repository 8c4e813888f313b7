"""A rebuilt bandit on its old store, against a plain count of the lines that were to stay."""

import bz2
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from bandits import (
    Bandit,
    Contextual,
    Hierarchical,
    InputError,
    Segment,
    SegmentedBandit,
    Thompson,
    erase_users,
    rebuild,
)

from ..servers import redis_server, skewed_clock, store  # noqa: F401

ITEMS = [1, 2, 3, 4]
HOUR = 3_600
SEGMENTS = [Segment("phones", [{"column": "device", "equals": "phone"}]), Segment("others", [])]
BANDITS = {
    "counting": lambda: Bandit(Hierarchical(), ITEMS, dict.fromkeys(ITEMS, "all"), seed=0),
    "fading": lambda: Bandit(Thompson(half_life=5_000), ITEMS, seed=0),
    "amounts": lambda: Bandit(Thompson(), ITEMS, seed=0, reward_scale=2),
    "contextual": lambda: Bandit(Contextual(), ITEMS, seed=0),
    "segments": lambda: SegmentedBandit(SEGMENTS, [Bandit(Thompson(), ITEMS, seed=0)] * 2),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("logs").mkdir()


class Site:
    """Phones like item 1 and others item 2. It counts the impressions and rewards that are sound."""

    def __init__(self, store):  # noqa: F811
        self.store, self.rng, self.shown, self.earned = store, np.random.default_rng(0), Counter(), Counter()

    def worker(self, file):
        return Bandit.load(file).log_to("logs/decisions.jsonl").share(self.store, every=None)

    def serve(self, bandit, visits, faulty_item=None, user=None):
        for visit in range(visits):
            device = ("phone", "tv")[visit % 2]
            among = None if faulty_item is None else [faulty_item]
            for decision in bandit.decide_many(2, among, visitor={"device": device, "user": user or visit}):
                is_click = self.rng.random() < (0.5 if decision.item == 1 + visit % 2 else 0.05)
                if faulty_item:
                    bandit.click(decision.id, decision.item, 500 if bandit.reward_scale else 1)
                    continue
                self.shown[decision.item] += 1
                for _ in range(2 * is_click):
                    self.earned[decision.item] += bandit.click(decision.id, decision.item, 1)
            if visit % 100 == 0:
                bandit.sync()

    def assert_counted_by(self, bandit):
        counts = [bandit.counts(item) for item in bandit.items]
        assert np.allclose(counts, [(self.shown[item], self.earned[item]) for item in bandit.items])


def period(first_hour, last_hour):
    now = datetime.now(UTC).timestamp()
    return [tuple(datetime.fromtimestamp(now + hours * HOUR, UTC) for hours in (first_hour, last_hour))]


@pytest.mark.parametrize("kind", BANDITS)
def test_a_rebuilt_bandit_has_all_but_the_fault_and_catches_up_with_what_came_since(kind, store):  # noqa: F811
    BANDITS[kind]().save("first.bandit")
    site = Site(store)
    with site.worker("first.bandit") as old:
        with skewed_clock(-5 * HOUR):
            old.add(5, "all" if kind == "counting" else None)
            site.serve(old, 500)
            old.remove(4)
        with skewed_clock(-3 * HOUR):
            site.serve(old, 1_500, faulty_item=5)
        site.serve(old, 100)
        site.serve(old, 200, faulty_item=3, user="robot")
        bandit, rebuilt = rebuild(
            "first.bandit", "logs", store, without_periods=period(-4, -2), without_users=["robot"]
        )
        assert (rebuilt.left_out_impressions, rebuilt.left_out_rewards) == (1_700, 1_700)
        bandit.save("second.bandit")
        site.serve(old, 1_500)  # This makes the store save the old model, which must not be adopted.
    with site.worker("second.bandit") as new:
        assert sorted(new.items) == [1, 2, 3, 5]
        site.assert_counted_by(new)
        for device, best in (("phone", 1), ("tv", 2)) if kind in ("contextual", "segments") else ():
            assert new.probabilities({"device": device})[best] > 0.8
        assert new.probabilities()[5] < 0.1
        site.serve(new, 100)
        site.serve(new, 50, faulty_item=3, user="another")
    rebuild("second.bandit", "logs", store, without_users=["another"])[0].save("third.bandit")
    with site.worker("third.bandit") as newest:
        site.assert_counted_by(newest)
    with pytest.raises(InputError, match="already accounts for"):
        rebuild("third.bandit", "logs", store, without_users=["7"])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"without_periods": period(1, 2)}, "nothing in logs is in that period"),
        ({"without_periods": period(2, 1)}, "must end after"),
        ({"without_periods": [("yesterday", "today")]}, "ISO 8601"),
        ({"name": "other"}, "check the name and the store"),
        ({"store": "missing.sqlite"}, "there is no store"),
        ({"log": "nowhere"}, "holds no decision log"),
    ],
)
def test_a_rebuild_that_would_do_nothing_or_harm_is_refused(settings, words):
    BANDITS["fading"]().save("first.bandit")
    site = Site("counts.sqlite")
    with site.worker("first.bandit") as bandit:
        site.serve(bandit, 10)
    with pytest.raises(InputError, match=words):
        rebuild("first.bandit", **{"log": "logs", "store": "counts.sqlite"} | settings)


def test_a_period_includes_the_decisions_in_the_millisecond_that_it_starts_in(monkeypatch):
    BANDITS["counting"]().save("first.bandit")
    second = int(time.time()) - 10
    with Site("counts.sqlite").worker("first.bandit") as bandit:
        for fraction in (0.1225, 0.1238, 0.1245, 0.1255):
            with monkeypatch.context() as patch:
                patch.setattr(time, "time", lambda moment=second + fraction: moment)
                bandit.decide()
    start, end = (datetime.fromtimestamp(second + fraction, UTC) for fraction in (0.1234, 0.125))
    _, replayed = rebuild("first.bandit", "logs", "counts.sqlite", without_periods=[(start, end)])
    assert (replayed.impressions, replayed.left_out_impressions) == (2, 2)


def test_erasing_takes_a_users_lines_from_every_log_and_touches_nothing_else():
    bandit = Bandit(Thompson(), ITEMS).log_to("logs/decisions.jsonl")
    visitors = [{"user": 7.0}, {"user": 77}, {"userId": "7"}, {"user": None}]
    decisions = [bandit.decide(visitor=visitor) for visitor in visitors]
    Path("logs/january.log.bz2").write_bytes(bz2.compress(Path("logs/decisions.jsonl").read_bytes()))
    Path("logs/decisions.jsonl").unlink()
    Path("logs/app.jsonl").write_text('{"user": 7}')
    for decision in decisions:
        bandit.click(decision.id, decision.item)
    Path("logs/served-1.jsonl.2.zst").write_bytes(b"unreadable")
    with pytest.raises(InputError, match=r"served-1.jsonl.2.zst cannot be read"):
        erase_users("logs", [7])
    Path("logs/served-1.jsonl.2.zst").unlink()
    assert erase_users("logs", [7]) == 4 and Path("logs/app.jsonl").read_text() == '{"user": 7}'
    text = bz2.decompress(Path("logs/january.log.bz2").read_bytes())
    text += b"".join(path.read_bytes() for path in Path("logs").glob("*jsonl*"))
    assert [text.count(decision.id.encode()) for decision in decisions] == [0, 2, 0, 2]


@pytest.mark.parametrize("loss", ["an erased user", "a deleted log", "an item that came back"])
def test_a_second_rebuild_is_right_after_the_log_or_the_store_has_lost_something(loss):
    BANDITS["counting"]().save("first.bandit")
    site = Site("counts.sqlite")
    with site.worker("first.bandit") as bandit:
        site.serve(bandit, 100)
        site.serve(bandit, 60, faulty_item=3, user="robot")
        site.serve(bandit, 100)
    rebuild("first.bandit", "logs", site.store, without_users=["robot"])[0].save("second.bandit")
    with site.worker("second.bandit") as bandit:
        if loss == "an erased user":
            erase_users("logs", ["robot"])
        elif loss == "a deleted log":
            Path("logs/decisions.jsonl").unlink()
        else:
            bandit.remove(1)
            bandit.sync()
            bandit.add(1, "all")
            bandit.sync()
            site.shown[1] = site.earned[1] = 0
            time.sleep(0.01)
        site.serve(bandit, 40, faulty_item=3, user="another")
        site.serve(bandit, 100)
    for file in ["second.bandit", *["first.bandit"] * (loss == "an erased user")]:
        rebuilt, replayed = rebuild(file, "logs", site.store, without_users=["another"])
        with rebuilt.share(site.store, every=None):
            site.assert_counted_by(rebuilt)
        assert not replayed.unlogged_impressions
    if loss == "a deleted log":
        assert rebuild("first.bandit", "logs", site.store)[1].unlogged_impressions == 460
