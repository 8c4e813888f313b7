"""What a bandit, its file and its store keep of visitors."""

import base64
import binascii
import json
import re
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from bandits import Bandit, Contextual
from bandits.features.histogram import Histogram


def numbers_in(content):
    """Every number that is written in these bytes or in Base64 within them, as text or as a double at any offset."""
    found = {float(text) for text in re.findall(rb"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?", content)}
    for offset in range(8):
        whole = content[offset : offset + (len(content) - offset) // 8 * 8]
        found.update(np.frombuffer(whole, "<f8").tolist())
    for text in re.findall(rb'"([\w+/~]{24,}=*)"', content):
        for alphabet in (b"+/", b"_~"):
            try:
                found |= numbers_in(base64.b64decode(text + b"==", alphabet))
            except binascii.Error:
                continue
    return found


def visitors(count):
    rng = np.random.default_rng(0)
    return [
        {"card": int(rng.integers(4e15, 5e15)), "latitude": rng.normal(48.85, 0.05), "longitude": rng.uniform(-9, 30)}
        for _ in range(count)
    ]


@pytest.mark.parametrize("count", [1, 3, 30, 1_500])
def test_no_visitors_number_is_in_a_file_or_a_store(count, tmp_path):
    people = visitors(count)
    with Bandit(Contextual(), range(3), seed=0).share(tmp_path / "store.db", every=None) as bandit:
        for turn, visitor in enumerate(people):
            decision = bandit.decide(visitor=visitor)
            bandit.update(0, turn % 2, visitor)
            if turn % 3 == 0:
                bandit.click(decision.id, decision.item)
            if turn % 100 == 0:
                bandit.sync()
    bandit.save(tmp_path / "b")
    with closing(sqlite3.connect(tmp_path / "store.db")) as database:
        stored = "\n".join(database.iterdump()).encode()
    raw = {float(value) for visitor in people for value in visitor.values()}
    assert raw <= numbers_in(json.dumps(people).encode())
    assert not raw & numbers_in((tmp_path / "b").read_bytes() + stored)
    assert count < 30 or bandit._learner.attributes == ["latitude", "longitude"]


def test_an_item_that_one_visitor_saw_keeps_only_a_rounded_score():
    def sums(latitude):
        bandit = Bandit(Contextual(), ["usual", "rare"], seed=0)
        for visitor in visitors(600):
            bandit.update("usual", 0, visitor)
        bandit.update("rare", 1, {"latitude": latitude})
        return bandit._learner.model.arrays["precisions"][1].tolist()

    assert sums(48.8701) == sums(48.87011) != sums(48.9)


@pytest.mark.parametrize(("middle", "spread"), [(0, 1), (40, 12), (1985, 15), (48.85, 0.05), (1e12, 0.01)])
def test_a_histogram_finds_the_quantiles_on_any_scale(middle, spread):
    histogram = Histogram()
    for number in np.random.default_rng(0).normal(middle, spread, 5_000).tolist():
        histogram.add(number)
    middles, shares = histogram.sorted_bins()
    quantiles = middles[np.searchsorted(shares.cumsum(), [0.16, 0.5, 0.84])]
    assert (quantiles - middle) / spread == pytest.approx([-1, 0, 1], abs=0.25) and len(middles) < 600


def test_the_bins_do_not_close_in_on_a_visitor_who_keeps_coming():
    histogram = Histogram()
    for _ in range(200):
        histogram.add(51.50735091)
    assert abs(histogram.nearest(51.50735091) - 51.50735091) > 0.1
