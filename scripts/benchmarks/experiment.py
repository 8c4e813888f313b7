"""The dissertation's 266 cells as one command: time against prediction, memory, and the gain from two cores."""

import itertools
import tempfile
import time
import tomllib

from clustering import fit
from replay.datasets.loading import Loader

from .common import COMMAND, ROOT, catalogue, measure, print_table, real_data
from .speed import seconds_a_round

PLAN = ROOT / "scripts/dissertation.toml"


def main() -> None:
    films, plan = real_data("ml-1m"), tomllib.loads(PLAN.read_text())
    runs, repeat = {}, itertools.count()
    with tempfile.TemporaryDirectory() as scratch:

        def run(*options: object, cache: str = "warm") -> tuple[float, float]:
            command = [*COMMAND, "run", films, "--text", films / "synopses.csv", "--experiment", PLAN, *options]
            return measure([*command, "--out", f"{scratch}/{next(repeat)}"], TLBANDIT_CACHE=f"{scratch}/{cache}")

        run("--rounds", 10, "--replicates", 2, "--clusters", "none")  # compiles
        runs["1 job"] = run("--jobs", 1, cache="other")
        runs["2 jobs"] = run("--jobs", 2)
        runs["2 jobs, clusterings cached"] = run("--jobs", 2)
        for rounds in (10_000, 10_000_000):
            runs[f"14 cells, 2 replicates of {rounds:,} rounds"] = run(
                "--policy", "ucb1", "--replicates", 2, "--rounds", rounds
            )
    print_table(
        ["Run", "Seconds", "Peak MB"],
        ([name, f"{seconds:.0f}", f"{peak:,.0f}"] for name, (seconds, peak) in runs.items()),
    )

    rates, labels = catalogue()
    flat, two_level = (
        sum(seconds_a_round(policy, rates, clusters, 10) for policy in plan["policies"]) for clusters in (None, labels)
    )
    rounds = plan["rounds"] * plan["replicates"] * (flat + (len(plan["clusters"]) - 1) * two_level)
    items, start = Loader().load(films, text=films / "synopses.csv").items, time.perf_counter()
    for name in plan["clusters"]:
        fit(name, items)
    clustering = time.perf_counter() - start
    print(f"\nOn one core the rates predict {rounds:.0f} s for the rounds, and clustering takes {clustering:.0f} s.")
    print(f"One job, less clustering, takes {(runs['1 job'][0] - clustering) / rounds:.2f} times the prediction.")
    print(f"Two jobs are {runs['1 job'][0] / runs['2 jobs'][0]:.2f} times as fast as one.")


if __name__ == "__main__":
    main()
