"""What reading a log costs beside DuckDB: as CSV, as nested GA4 events, and at the Open Bandit Dataset's size."""

import argparse
import json
import resource
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from .common import COMMAND, measure, print_table

_DUCKDB = "import duckdb, sys; duckdb.execute('CREATE TABLE log AS FROM read_csv(?)', [sys.argv[1]])"
_DUCKDB_NESTED = """
import duckdb, sys
query = "SELECT * EXCLUDE (items), unnest(items, recursive := true) FROM read_json(?)"
duckdb.execute(f"CREATE TABLE log AS {query}", [sys.argv[1]])
"""
# This reads a file as a run does, up to the point at which every column has its role and every click its impression.
_READ = """
import sys
from replay.datasets.loading import Loader
from replay.schema.needs import Needs
Loader(needs=Needs(personal=True)).load(sys.argv[1])
"""


def write_log(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    item = rng.integers(5_000, size=rows)
    columns = {
        "item": item,
        "click": 1 * (rng.random(rows) < 0.02 + item % 7 / 100),
        "propensity": rng.uniform(1e-4, 3e-4, rows).round(9),
        "position": rng.integers(1, 4, rows),
    }
    pyarrow.csv.write_csv(pa.table(columns), path)


def write_ga4_events(path: Path, records: int) -> None:
    """Write events as GA4 exports them: each list has ten items, and one in ten gets a click."""
    rng = np.random.default_rng(0)
    entries = [
        {"item_id": f"SKU{item:05}", "item_name": f"Product {item}", "item_category": f"Aisle {item % 30}"}
        | {"price": 4.99 + item % 50}
        for item in range(5_000)
    ]
    devices = [{"category": kind, "operating_system": system} for kind in ("mobile", "desktop") for system in "AB"]
    users = rng.integers(records // 5, size=records).tolist()
    first_items = rng.integers(len(entries) - 10, size=records).tolist()
    with path.open("w") as file:
        for number, (user, first_item) in enumerate(zip(users, first_items, strict=True)):
            items = [entries[first_item + slot] | {"item_list_index": str(slot + 1)} for slot in range(10)]
            event = {
                "event_date": "20260501",
                "event_timestamp": str(1_777_600_000_000_000 + 1_000_003 * number),
                "event_name": "view_item_list",
                "event_params": [{"key": "ga_session_id", "value": {"int_value": str(user)}}],
                "user_pseudo_id": f"{1_000_000_007 * user % 2**31}.1777600000",
                "device": devices[user % 4],
                "geo": {"country": f"Country {user % 20}"},
                "items": items,
            }
            print(json.dumps(event), file=file)
            if number % 10 == 0:
                print(json.dumps(event | {"event_name": "select_item", "items": [items[number % 7]]}), file=file)


def write_open_bandit(path: Path, rows: int = 12_000_000, step: int = 200_000) -> None:
    rng = np.random.default_rng(0)
    hashes = pa.array([rng.bytes(16).hex() for _ in range(8)])
    with path.open("wb") as file:
        for first in range(0, rows, step):
            item = rng.integers(80, size=step)
            columns = {
                "": np.arange(first, first + step),
                "timestamp": pa.array(
                    1_574_553_600_000_000 + 50_000 * np.arange(first, first + step), pa.timestamp("us", "UTC")
                ),
                "item_id": item,
                "position": rng.integers(1, 4, step),
                "click": 1 * (rng.random(step) < 0.003 + item / 20_000),
                "propensity_score": rng.uniform(0.008, 0.02, step).round(6),
                **{f"user_feature_{number}": hashes.take(rng.integers(8, size=step)) for number in range(4)},
                **{
                    f"user-item_affinity_{number}": pa.array(["0.0", "1.0"]).take(1 * (rng.random(step) < 0.01))
                    for number in range(80)
                },
            }
            options = pyarrow.csv.WriteOptions(include_header=not first, quoting_style="none")
            pyarrow.csv.write_csv(pa.table(columns), file, options)


def cost(command: list[object]) -> tuple[float, float]:
    """Return a command's CPU seconds and peak megabytes."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    megabytes = measure(command)[1]
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, megabytes


def in_another_process(write: Callable[..., None], *arguments: object) -> None:
    """Write a file in another process, since a command's peak memory starts from that of this one."""
    with ProcessPoolExecutor(1) as writer:
        writer.submit(write, *arguments).result()


def compare(commands: dict[str, list[object]], paths: dict[str, Path], passes: int) -> None:
    """Print each command's cost on a small and a large file, and the difference over that of the first command."""
    costs = {
        name: [np.min([cost([*command, path]) for _ in range(passes)], axis=0) for path in paths.values()]
        for name, command in commands.items()
    }
    smallest, *_, largest = next(iter(costs.values()))
    reference = largest[0] - smallest[0]
    rows = [
        [
            name,
            *(f"{seconds:.1f}" for seconds, _ in by_size),
            f"{(by_size[-1][0] - by_size[0][0]) / reference:.1f}x",
            f"{by_size[-1][1]:,.0f}",
        ]
        for name, by_size in costs.items()
    ]
    print_table(["CPU seconds", *paths, "The difference, over DuckDB's", "Peak MB"], rows)


def compare_csv(scratch: Path) -> None:
    paths = {}
    for millions in (1, 10):
        paths[f"{millions} million rows"] = path = scratch / f"{millions}.csv"
        in_another_process(write_log, path, millions * 10**6)
    commands: dict[str, list[object]] = {
        "DuckDB's `read_csv`": [sys.executable, "-c", _DUCKDB],
        "Reading": [sys.executable, "-c", _READ],
    }
    compare(commands, paths, passes=3)


def compare_nested(scratch: Path) -> None:
    paths = {}
    for records in (100_000, 500_000, 1_000_000):
        paths[f"{records:,} records"] = path = scratch / f"{records}.jsonl"
        in_another_process(write_ga4_events, path, records)
    commands: dict[str, list[object]] = {
        "DuckDB's `read_json` and `unnest`": [sys.executable, "-c", _DUCKDB_NESTED],
        "Reading": [sys.executable, "-c", _READ],
    }
    compare(commands, paths, passes=1)


def run_large(scratch: Path) -> None:
    in_another_process(write_open_bandit, path := scratch / "all.csv")
    seconds, megabytes = measure([*COMMAND, "run", path, "--out", scratch / "large"])
    size = path.stat().st_size / 1e9
    print(
        f"\nA default run on 12 million rows of 90 columns ({size:.1f} GB) takes {seconds:.0f} s and "
        f"{megabytes:,.0f} MB."
    )


def main() -> None:
    parts = {"csv": compare_csv, "nested": compare_nested, "large": run_large}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=parts, default=list(parts))
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
