"""Subgroup discovery on online-shoppers, resampled to each size, beside pysubgroup's beam search."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import replay

from .common import print_table, real_data
from .rivals import interpreter

BEAM_SEARCH = """
import sys, time, pandas, pysubgroup as ps
start = time.perf_counter()
table = pandas.read_csv(sys.argv[1])
task = ps.SubgroupDiscoveryTask(
    table, ps.BinaryTarget("Revenue", True), ps.create_selectors(table, ignore=["Revenue"]), ps.WRAccQF(), depth=3
)
best = ps.BeamSearch().execute(task).to_dataframe()["quality"].max()
print(time.perf_counter() - start, best)
"""


def rows(path: Path) -> Iterator[list[str]]:
    shoppers = pd.read_csv(real_data("online-shoppers") / "online_shoppers_intention.csv")
    python = interpreter("pysubgroup", [["pysubgroup", "pandas<3", "setuptools"]])
    replay.segments(shoppers[::10], "Revenue")  # imports
    for size in (len(shoppers), 100_000, 1_000_000):
        shoppers.sample(size, replace=size > len(shoppers), random_state=0).to_csv(path, index=False)
        start = time.perf_counter()
        best = replay.segments(path, "Revenue")["unusualness"][0]
        ours = [f"{size:,}", f"{time.perf_counter() - start:.1f}", f"{best:.4f}"]
        theirs = (
            subprocess.check_output([python, "-W", "ignore", "-c", BEAM_SEARCH, path], text=True).split()
            if python
            else ["nan"] * 2
        )
        yield [*ours, f"{float(theirs[0]):.1f}", f"{float(theirs[1]):.4f}"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print_table(
            ["Rows", "Seconds", "Best unusualness", "pysubgroup: seconds", "Best unusualness"],
            rows(Path(scratch) / "visits.csv"),
        )
