"""This checkout beside an earlier commit, in one run: are the results the same, and is it as fast?"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from . import rivals
from .common import COMMAND, ROOT, checkout_of, measure, print_table, real_data

_DROPPED = ["charset-normalizer", "duckdb"]  # that earlier commits depend on
# Each side runs its own benchmarks' functions, in a process of its own.
_SERVER = """
import contextlib
import json, sys
import replay
from benchmarks import common, serving, speed
rates, labels = common.catalogue()
def round_cost(policy, levels): return speed.seconds_a_round(policy, rates, labels if levels == 2 else None, 4)
def step_cost(policy, levels): return serving.seconds_a_step(policy, common.ITEMS, levels == 2)
def results(settings): return replay.run(**settings).to_csv(index=False).splitlines()
for line in sys.stdin:
    print(json.dumps(eval(line)), flush=True)
"""


class Side:
    def __init__(self, root: Path, *libraries: Path) -> None:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [root, root / "scripts", *libraries]))}
        self.root, self.environment = root, environment
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([sys.executable, "-c", _SERVER], cwd=root, env=environment, **pipes)

    def ask(self, expression: str) -> Any:
        print(expression, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def measure(self, *options: object) -> tuple[float, float]:
        """Return a whole run's seconds and peak megabytes, with bytecode as when installed and no clustering cached."""
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(self.root):
            environment = self.environment | {"TLBANDIT_CACHE": scratch, "PYTHONDONTWRITEBYTECODE": ""}
            return measure([*COMMAND, "run", *options, "--out", f"{scratch}/out"], **environment)


def runs(scratch: Path, policies: list[str]) -> dict[str, dict]:
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"item": rng.integers(40, size=60_000), "position": rng.integers(1, 4, 60_000)})
    log["device"] = rng.choice(["phone", "desk"], len(log))
    log["click"] = 1 * (rng.random(len(log)) < rng.beta(1, 9, 40)[log["item"]] / log["position"])
    log.to_csv(scratch / "log.csv", index=False)
    pd.DataFrame({"item": range(40), "category": np.arange(40) % 5}).to_csv(scratch / "items.csv", index=False)
    cells = {"policies": [*policies, "thompson/ucb1"], "clusters": ["none", "category", "shuffled:category"]}
    usual = cells | {"rounds": 3_000, "replicates": 6}
    on_log = usual | {"data": str(scratch / "log.csv"), "items": str(scratch / "items.csv")}
    return {
        "ratings": usual,
        "ratings, half-life and windows": usual | {"half_life": 400, "windows": 2},
        "log": on_log,
        "log, segments": on_log | {"segments": "device"},
        "log, single-pass": on_log | {"protocol": "single-pass"},
        "log, bred-published": on_log | {"protocol": "bred-published"},
        "world of 30,000 items": usual | {"data": "world:items=30000"},
        "world with drift and turnover": usual | {"data": "world:items=300,drift=900,lifetime=1000"},
        "world with delay": usual | {"data": "world:items=300,delay=25"},
        "personal": cells | {"protocol": "personal", "clusters": "category", "rounds": 4},
        "top-n": cells | {"protocol": "top-n", "policies": ["hierarchical", "thompson", "svd"], "clusters": "category"},
    }


def compare_results(then: Side, now: Side, scratch: Path) -> Iterator[list[object]]:
    for name, settings in runs(scratch, then.ask("speed.POLICIES")).items():
        before, after = (side.ask(f"results({settings!r})") for side in (then, now))
        changed = sorted({row.partition(",")[0] for row in set(before) ^ set(after)})
        yield [name, len(before) - 1, ", ".join(f"`{policy}`" for policy in changed) or "none"]


def compare_costs(then: Side, now: Side, passes: int) -> Iterator[list[str]]:
    for policy in then.ask("speed.POLICIES"):
        row = [f"`{policy}`"]
        for function, repeats in (("round_cost", 5 * passes), ("step_cost", passes)):
            for levels in (1, 2):
                # In turns, and the best of each: a shared machine can slow a pass but not speed it up.
                times = [
                    [side.ask(f"{function}({policy!r}, {levels})") for side in (then, now)] for _ in range(repeats)
                ]
                before, after = np.min(times, axis=0)
                row.append(f"{after / before:.2f}")
        yield row


def compare_commands(then: Side, now: Side, passes: int) -> Iterator[list[str]]:
    films = real_data("ml-1m")
    experiment = [films, "--text", films / "synopses.csv", "--experiment", ROOT / "scripts/dissertation.toml"]
    commands = {
        "One cell on ML-1M": ([films, "--policy", "hierarchical", "--clusters", "category"], passes + 1),
        "The dissertation's experiment": (experiment, max(1, passes // 2)),
    }
    for side in (then, now):
        side.measure(*experiment, "--rounds", 10, "--replicates", 2, "--clusters", "category")  # compiles
    for name, (options, repeats) in commands.items():
        before, after = np.min([[side.measure(*options)[0] for side in (then, now)] for _ in range(repeats)], axis=0)
        yield [name, f"{before:.1f}", f"{after:.1f}", f"{before / after:.2f}"]


def write_million_row_logs(scratch: Path) -> dict[str, Path]:
    """Write logs of 200 items in pages of 4, and return their paths by name."""
    rng, pages, items = np.random.default_rng(0), 250_000, 200
    user = rng.integers(50_000, size=pages).repeat(4)
    device = rng.integers(3, size=50_000)[user]
    rates = rng.beta(2, 40, items) * rng.lognormal(0, 0.4, (3, items))
    columns = {
        "time": 1_770_000_000 + 5 * np.arange(pages).repeat(4),
        "user": user,
        "position": np.tile([1, 2, 3, 4], pages),
    }
    attributes = {"device": np.array(["phone", "desk", "tv"])[device], "age": rng.integers(18, 80, 50_000)[user]}

    def log(favour: np.ndarray) -> pd.DataFrame:
        noise = rng.gumbel(size=(pages, items)).astype(np.float32)
        item = np.argsort(-np.log(favour[device[::4]]) - noise, axis=1)[:, :4].ravel()
        click = rng.random(len(item)) < rates[device, item] / np.sqrt(columns["position"])
        return pd.DataFrame(columns | {"item": item, "click": 1 * click})

    popular = log(np.tile(rates.mean(axis=0), (3, 1)))
    paths: dict[str, Path] = {}
    for name, table in (
        ("Item and click", popular[["item", "click"]]),
        ("With times, users and positions", popular),
        ("And two attributes", popular.assign(**attributes)),
        ("On which production depends", log(rates).assign(**attributes)),
    ):
        paths[name] = scratch / f"million-{len(paths)}.csv"
        table.to_csv(paths[name], index=False)
    return paths


def compare_logs(then: Side, now: Side, passes: int, scratch: Path) -> Iterator[list[str]]:
    """Yield the costs of a default run on each log of a million rows."""
    with ProcessPoolExecutor(1) as pool:  # a command's peak memory would start from this process's
        paths = pool.submit(write_million_row_logs, scratch).result()
    for name, path in paths.items():
        for side in (then, now):
            side.measure(path, "--rounds", 10, "--replicates", 2)  # compiles
        before, after = np.min([[side.measure(path) for side in (then, now)] for _ in range(passes)], axis=0)
        yield [name, f"{before[0]:.1f}", f"{after[0]:.1f}", f"{before[1]:,.0f}", f"{after[1]:,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default="1f23224", help="by default, release 0.1.0")
    parser.add_argument("--only", nargs="*", choices=(parts := ["results", "costs", "commands", "logs"]), default=parts)
    parser.add_argument("--passes", type=int, default=4)
    options = parser.parse_args()
    with checkout_of(options.commit) as folder:
        python = rivals.interpreter("dropped", [_DROPPED]) or sys.exit(1)
        then, now = Side(folder, *python.parents[1].glob("lib/*/site-packages")), Side(ROOT)
        with then.process, now.process:
            if "results" in options.only:
                print_table(["Run", "Rows", "Policies whose rows differ"], compare_results(then, now, folder))
            if "costs" in options.only:
                header = ["Cost now over then", "A round, flat", "Two levels", "A served step, flat", "Two levels"]
                print_table(header, compare_costs(then, now, options.passes))
            if "commands" in options.only:
                header = ["Command", "Seconds then", "Now", "Times as fast"]
                print_table(header, compare_commands(then, now, options.passes))
            if "logs" in options.only:
                header = ["A million rows", "Seconds then", "Now", "Peak MB then", "Now"]
                print_table(header, compare_logs(then, now, options.passes, folder))


if __name__ == "__main__":
    main()
