"""Select plus update from Python: against other libraries, and with a million items."""

import random
import sys
import time
from collections.abc import Iterator

from bandits import Bandit, parse_policy

from . import rivals
from .common import ITEMS, catalogue, measure, print_table
from .speed import POLICIES

STEPS = 2_000
PROGRAM = """
from bandits import Bandit, Hierarchical
bandit = Bandit(Hierarchical(), [f"sku-{number}" for number in range(%d)])
for turn in range(100_000):
    bandit.update(bandit.select(), turn %% 20 == 0)
"""


def seconds_a_step(policy: str, count: int, clustered: bool) -> float:
    rates, labels = catalogue(count)
    items = [f"sku-{number:07}" for number in range(count)]
    bandit = Bandit(
        parse_policy(policy), items, dict(zip(items, labels.tolist(), strict=True)) if clustered else None, seed=0
    )
    # An ID's last digits stand for its rate, so that the benchmark's own lookup stays in the cache.
    rate_of, draw, times = (
        {item[-3:]: rate for item, rate in zip(items[:1_000], rates.tolist(), strict=False)},
        random.Random(0).random,
        [],
    )
    for _ in range(25):
        start = time.perf_counter()
        for _ in range(STEPS):
            item = bandit.select()
            bandit.update(item, draw() < rate_of[item[-3:]])
        times.append((time.perf_counter() - start) / STEPS)
    return min(times)


def rows() -> Iterator[list[str]]:
    others = rivals.fastest(POLICIES)
    for policy in POLICIES:
        flat, clustered, large = (
            seconds_a_step(policy, *case) for case in ((ITEMS, False), (ITEMS, True), (10**6, False))
        )
        speed = others.get(policy, (0, ""))[0]
        against = f"{1 / (flat * speed):,.1f}x, {1 / (clustered * speed):,.1f}x" if speed else "-"
        yield [f"`{policy}`", f"{flat * 1e6:.1f}, {clustered * 1e6:.1f}", against, f"{large / flat:.1f}x"]


if __name__ == "__main__":
    _, small, large = (measure([sys.executable, "-c", PROGRAM % count])[1] for count in (10, 10, 10**6))
    print(f"A million items, text IDs included, add {large - small:,.0f} MB to a process of {small:,.0f} MB.")
    print_table(
        ["Policy", "µs a step (flat, clustered)", "Against the fastest other library", "Cost with a million items"],
        rows(),
    )
