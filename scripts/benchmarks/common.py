"""What the benchmarks share."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "replay"]
ITEMS, CLUSTERS = 3_706, 18


def real_data(name: str) -> Path:
    folder = Path(os.environ.get("TLBANDIT_TEST_DATA", "")) / name
    if not folder.exists():
        sys.exit(f"This benchmark needs {name}: set TLBANDIT_TEST_DATA to the folder that holds it.")
    return folder.resolve()


def catalogue(items: int = ITEMS) -> tuple[np.ndarray, np.ndarray]:
    """Click rates and clusters shaped like MovieLens-1M's films and genres."""
    rng = np.random.default_rng(0)
    sizes = 0.7 ** np.arange(CLUSTERS)
    return rng.beta(0.45, 9.6, items), rng.choice(CLUSTERS, items, p=sizes / sizes.sum())


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, a row at a time."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def measure(command: Sequence[object], **environment: str) -> tuple[float, float]:
    """A command's seconds, and the peak megabytes of its largest process."""
    start = time.perf_counter()
    usage = _usage_of(command, environment)
    return time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def cpu_seconds(command: Sequence[object], **environment: str) -> float:
    """Run a command, and return the processor time that it and its children took in user and system mode."""
    usage = _usage_of(command, environment)
    return usage.ru_utime + usage.ru_stime


def _usage_of(command: Sequence[object], environment: dict[str, str]) -> resource.struct_rusage:
    """Run a command with these further variables in its `environment`, and return the resources that it used."""
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, env=os.environ | environment)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return usage


@contextmanager
def checkout_of(commit: str) -> Iterator[Path]:
    """Yield a temporary folder that holds the files of an earlier commit."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield Path(folder)


def run_seeded_parts(description: str | None, parts: Sequence[Callable[[range], None]], seed_count: int) -> None:
    """Run the `parts` of a benchmark that the command line names, by default all of them on `seed_count` seeds."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seeds", type=int, default=seed_count)
    parser.add_argument("--first-seed", type=int, default=1_000, help="the constants were fixed on lower ones")
    parser.add_argument("--only", nargs="*", choices=by_name, default=by_name)
    options = parser.parse_args()
    for name in options.only:
        by_name[name](range(options.first_seed, options.first_seed + options.seeds))
