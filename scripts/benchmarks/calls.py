"""The processor time of every command and every call of a `Bandit`, on a small and on a large input."""

import argparse
import contextlib
import itertools
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from bandits import Bandit, Contextual, Hierarchical, Thompson
from bandits.policies.two_level import AnyPolicy
from bandits.storage.log_folder import live_log

from .common import COMMAND, cpu_seconds, print_table
from .service import running


class Size(NamedTuple):
    """The sizes of one set of inputs."""

    rows: int  # of the click log and of the ratings
    rated_items: int
    served_pages: int  # in a service's decision log
    bandit_items: int


SIZES = (Size(10_000, 200, 200, 100), Size(500_000, 5_000, 20_000, 20_000))
_LOGGED_ITEMS = 50
_CLUSTERS = 20
_PAGE = 5
_CANDIDATES = 50
_ROWS_A_USER = 25
_TIMED_SECONDS = 0.2  # A fast call is repeated for this long.
_MOST_REPEATS = 2_000
_UNITS = {"s": 1.0, "ms": 1e-3, "µs": 1e-6}
_VISITOR = {"user": 7, "device": "phone", "age": 30}


def write_inputs(size: Size) -> None:
    """Write a click log, ratings, their item file, and a served bandit with its decision log to the working folder."""
    rng = np.random.default_rng(0)
    users = size.rows // _ROWS_A_USER
    user = rng.integers(users, size=size.rows)
    item = rng.integers(_LOGGED_ITEMS, size=size.rows)
    log = {
        "time": 1_770_000_000 + np.arange(size.rows),
        "user": user,
        "device": rng.choice(["phone", "desk"], users)[user],
        "item": item,
        "click": 1 * (rng.random(size.rows) < rng.beta(2, 30, _LOGGED_ITEMS)[item]),
    }
    pd.DataFrame(log).to_csv("log.csv", index=False)
    pd.DataFrame(log | {"variant": rng.choice(["control", "new"], users)[user]}).to_csv("test.csv", index=False)

    popularity = rng.dirichlet(np.full(size.rated_items, 0.5))
    ratings = pd.DataFrame({"user": user, "item": rng.choice(size.rated_items, size.rows, p=popularity)})
    ratings.drop_duplicates().to_csv("ratings.csv", index=False)
    category = np.arange(size.rated_items) % _CLUSTERS
    vocabulary = np.array(["".join(letters) for letters in itertools.permutations("bakotime", 4)])
    words = vocabulary[category[:, None] * 40 + rng.integers(80, size=(size.rated_items, 10))]
    items = {"item": range(size.rated_items), "category": category, "text": list(map(" ".join, words))}
    pd.DataFrame(items).to_csv("items.csv", index=False)

    bandit = Bandit(Hierarchical(), range(size.bandit_items), seed=0)
    bandit.save("home.bandit")
    log_folder = Path("tlbandit-logs/home")
    log_folder.mkdir(parents=True)
    with bandit.log_to(live_log(log_folder)).share("tlbandit.sqlite", "home"):
        for page in range(size.served_pages):
            first, *_ = bandit.decide_many(_PAGE, visitor={"user": page % 100})
            if page % 5 == 0:
                bandit.click(first.id, first.item)


def seconds_to_serve() -> float:
    """Return the CPU-seconds that `serve` takes until it has answered its first request."""
    with running([*COMMAND[1:], "serve", "home.bandit"], ".") as (port, server):
        urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
        times = [process.cpu_times() for process in (server, *server.children(recursive=True))]
        return sum(each.user + each.system for each in times)


def time_commands(size: Size) -> dict[str, float]:
    """Return the CPU-seconds of each command, by its row's name. Each includes starting Python and its imports."""
    ratings = "ratings.csv --items items.csv"
    commands = {
        "`run` on ratings": f"run {ratings} --out on-ratings",
        "`run` on a log": "run log.csv --out on-log",
        "`export`": "export on-log --out exported.bandit",
        "`estimate`": "estimate log.csv --target exported.bandit",
        "`abtest`": "abtest test.csv",
        "`cluster`": f"cluster {ratings} --clusters kmeans:20",
        "`recommend`": f"recommend {ratings} --user 1",
        "`segments`": "segments log.csv --target click",
        "`precompile FILE`, already compiled": "precompile home.bandit",
        "`rebuild`": "rebuild home.bandit --without-user 1 --out rebuilt.bandit",
        "`erase`": "erase 1",
    }
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_inputs(size)
        seconds = {
            name: cpu_seconds([*COMMAND, *line.split()], TLBANDIT_CACHE=scratch) for name, line in commands.items()
        }
        return seconds | {"`serve`, until it answers": seconds_to_serve()}


def seconds_a_call(call: Callable[[], object]) -> float:
    """Return the mean CPU-seconds of a call, which is repeated if it is fast. A first call, to compile, is untimed."""
    call()
    start = time.process_time()
    repeats = 0
    while repeats < _MOST_REPEATS and time.process_time() - start < _TIMED_SECONDS:
        call()
        repeats += 1
    return (time.process_time() - start) / repeats


def time_calls(policy: AnyPolicy, item_count: int, folder: Path) -> dict[str, float]:
    """Return the CPU-seconds of each call of a bandit with this `policy` and this many items in clusters."""
    items = list(range(item_count))
    clusters = {item: item % _CLUSTERS for item in items}
    counts = {item: (20, item % 3) for item in items}
    candidates = items[:_CANDIDATES]
    feedback = [(item, item % 2) for item in items[:_PAGE]]
    file = folder / "saved.bandit"
    bandit = Bandit(policy, items, clusters, seed=0)
    bandit.warm_start(counts)
    decisions = [bandit.decide(visitor=_VISITOR) for _ in range(_MOST_REPEATS + 1)]
    unclicked = iter(decisions)
    new_items = itertools.count(item_count)
    new_clusters = itertools.cycle(range(_CLUSTERS))

    def click() -> None:
        decision = next(unclicked)
        bandit.click(decision.id, decision.item)

    def add_and_remove(has_own_cluster: bool) -> None:
        item = next(new_items)
        bandit.add(item, item if has_own_cluster else 0)
        bandit.select(visitor=_VISITOR)
        bandit.remove(item)

    def select_and_update() -> None:
        bandit.update(bandit.select(visitor=_VISITOR), 0, _VISITOR)

    def update_and_sync() -> None:
        bandit.update(0, 1, _VISITOR)
        bandit.sync()

    def share_and_close() -> None:
        bandit.share(folder / "store.sqlite", every=None).close()

    calls: dict[str, Callable[[], object]] = {
        "`Bandit()`": lambda: Bandit(policy, items, clusters),
        "`select`": lambda: bandit.select(visitor=_VISITOR),
        f"`select`, among {_CANDIDATES}": lambda: bandit.select(among=candidates, visitor=_VISITOR),
        f"`select`, excluding {_CANDIDATES}": lambda: bandit.select(exclude=candidates, visitor=_VISITOR),
        f"`select_many`, {_PAGE}": lambda: bandit.select_many(_PAGE, visitor=_VISITOR),
        "`decide`": lambda: bandit.decide(visitor=_VISITOR),
        f"`decide_many`, {_PAGE}": lambda: bandit.decide_many(_PAGE, visitor=_VISITOR),
        "`update`": lambda: bandit.update(0, 1, _VISITOR),
        "`select` and `update`": select_and_update,
        f"`update_many`, {_PAGE}": lambda: bandit.update_many(feedback, _VISITOR),
        "`click`": click,
        "`verify`": lambda: bandit.verify(decisions[0].id, decisions[0].item),
        "`warm_start`, every item": lambda: bandit.warm_start(counts),
        "`counts`": lambda: bandit.counts(0),
        "`items`": lambda: bandit.items,
        "`beliefs`": lambda: bandit.beliefs(_VISITOR),
        "`probabilities`": lambda: bandit.probabilities(_VISITOR),
        "`with_policy`": lambda: bandit.with_policy(Thompson()),
        "`for_visitor`": lambda: bandit.for_visitor(_VISITOR),
        "`hold_out`": lambda: bandit.hold_out(0),
        "`health`": lambda: bandit.health,
        "`save`": lambda: bandit.save(file),
        "`load`": lambda: Bandit.load(file),
        "`log_to`": lambda: bandit.log_to(folder / "decisions.jsonl"),
        "`share` and `close`": share_and_close,
        "`add`, `select` and `remove`": lambda: add_and_remove(has_own_cluster=False),
        "The same, in a new cluster": lambda: add_and_remove(has_own_cluster=True),
        "`move`": lambda: bandit.move(0, next(new_clusters)),
    }
    seconds = {name: seconds_a_call(call) for name, call in calls.items()}
    with bandit.share(folder / "store.sqlite", every=None):
        return seconds | {"`update` and `sync`": seconds_a_call(update_and_sync)}


def readable(seconds: float) -> str:
    """Return a duration with about two digits, in the unit that suits it."""
    unit = next((unit for unit, length in _UNITS.items() if seconds >= length), "µs")
    value = seconds / _UNITS[unit]
    return f"{value:.1f} {unit}" if value < 10 else f"{value:.0f} {unit}"


def command_rows() -> Iterator[list[str]]:
    """Yield a row of the table for each command."""
    cpu_seconds([*COMMAND, "precompile"])
    small, large = map(time_commands, SIZES)
    for name in small:
        yield [name, readable(small[name]), readable(large[name]), "", ""]


def call_rows() -> Iterator[list[str]]:
    """Yield a row of the table for each call, with a counting policy and with the contextual one."""
    columns = []
    for policy in (Hierarchical(), Contextual()):
        for size in SIZES:
            with tempfile.TemporaryDirectory() as scratch:
                columns.append(time_calls(policy, size.bandit_items, Path(scratch)))
    for name in columns[0]:
        yield [name, *(readable(column[name]) for column in columns)]


def main() -> None:
    parts = {"commands": command_rows, "calls": call_rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=list(parts), default=list(parts))
    options = parser.parse_args()
    rows = itertools.chain.from_iterable(parts[name]() for name in options.only)
    print_table(["Command or call", "Small", "Large", "`Contextual`, small", "`Contextual`, large"], rows)


if __name__ == "__main__":
    main()
