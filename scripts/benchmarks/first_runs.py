"""The CPU-seconds of a newcomer's first runs, beside an earlier commit, with and without compiled kernels."""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .common import ROOT, checkout_of, cpu_seconds, print_table, real_data

_PYTHON = [sys.executable, "-P"]  # With -P, the working folder cannot hide the checkout that PYTHONPATH names.
_FIRST_PICK = "from bandits import Bandit, Contextual; Bandit(Contextual(), range(100)).select(visitor={'age': 30})"
_PACKAGES = ("bandits", "clustering", "replay", "tlbandit")


class Checkout:
    """One version of the code, with a cache of its own for its kernels."""

    def __init__(self, root: Path, scratch: Path) -> None:
        self._scratch = Path(tempfile.mkdtemp(dir=scratch))
        self._environment = {"PYTHONPATH": str(root), "PYTHONDONTWRITEBYTECODE": ""}
        self.forget_kernels()
        # An installed package has its bytecode already.
        self.python("-m", "compileall", "-q", *(root / package for package in _PACKAGES))

    def forget_kernels(self) -> None:
        """Move to an empty cache of compiled kernels."""
        self._environment["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(dir=self._scratch)

    def python(self, *arguments: object) -> float:
        """Return the CPU-seconds of Python with these `arguments`, with no clustering cached."""
        clusterings = tempfile.mkdtemp(dir=self._scratch)
        return cpu_seconds([*_PYTHON, *arguments], **self._environment, TLBANDIT_CACHE=clusterings)

    def run(self, *arguments: object) -> tuple[float, str]:
        """Return the CPU-seconds of `tlbandit run` with these `arguments`, and its verdict in a few words."""
        out = Path(tempfile.mkdtemp(dir=self._scratch))
        seconds = self.python("-m", "replay", "run", *arguments, "--out", out)
        record = json.loads((out / "run.json").read_text())
        verdict = record["verdict"]
        words = f"{verdict['best']} leads a tie" if verdict["tied"] else f"{verdict['best']} wins"
        return seconds, f"{record['decision']}; {words}" if "decision" in record else words


def compare(then: Checkout, now: Checkout, passes: int) -> Iterator[list[str]]:
    """Yield a row of the table for each kind of first run. Those with compiled kernels get the best of `passes`."""
    sides = (then, now)

    def row(name: str, seconds: list[float], verdicts: list[str]) -> list[str]:
        before, after = seconds
        return [name, f"{before:.1f}", f"{after:.1f}", f"{before / after:.2f}", *verdicts]

    yield row("First contextual pick, empty cache", [side.python("-c", _FIRST_PICK) for side in sides], ["", ""])
    for side in sides:
        side.forget_kernels()
    cold = [side.run() for side in sides]
    yield row("Demo, empty cache", [seconds for seconds, _ in cold], [verdict for _, verdict in cold])

    data_sets = {"Demo": [], "ML-1M": [real_data("ml-1m")], "obd/random/all": [real_data("obd") / "random/all"]}
    for name, data in data_sets.items():
        if data:
            for side in sides:
                side.run(*data, "--rounds", 10, "--replicates", 2)  # This compiles what the demo did not need.
        # The sides take turns, because a shared machine's speed drifts.
        results = [[side.run(*data) for side in sides] for _ in range(passes)]
        fastest = np.min([[seconds for seconds, _ in turn] for turn in results], axis=0)
        yield row(name, list(fastest), [verdict for _, verdict in results[0]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default="6f915e0")
    parser.add_argument("--passes", type=int, default=2)
    options = parser.parse_args()
    with checkout_of(options.commit) as folder, tempfile.TemporaryDirectory() as scratch:
        then = Checkout(folder, Path(scratch))
        now = Checkout(ROOT, Path(scratch))
        header = ["Default run", "CPU-seconds then", "Now", "Times as fast", "Verdict then", "Now"]
        print_table(header, compare(then, now, options.passes))


if __name__ == "__main__":
    main()
