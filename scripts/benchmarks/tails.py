"""A service gets one run: the regret of `hierarchical`'s bad runs, against Thompson sampling's."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from replay.simulate.cells import make_cells
from replay.simulate.simulator import Simulator

from .common import print_table

# None was used to choose the policy's constants. Rates, rounds and runs.
PROBLEMS = {
    "0.9, 0.8": ([0.9, 0.8], 30_000, 2_000),
    "0.508, 0.492": ([0.508, 0.492], 500_000, 300),
    "0.5, nine of 0.4": ([0.5] + [0.4] * 9, 100_000, 500),
    "0.05, 0.04, 0.04, 0.03, 0.03": ([0.05, 0.04, 0.04, 0.03, 0.03], 200_000, 500),
    "0.02, 49 of 0.015": ([0.02] + [0.015] * 49, 500_000, 100),
}


def regrets(policy: str, rates: list[float], rounds: int, runs: int) -> np.ndarray:
    simulator, own = Simulator(make_cells([policy], ["none"])[0], None, len(rates)), np.float32(rates)
    lost = []
    for run in range(runs):
        simulator.start(0, run)
        simulator.set_rates(np.array([own, own]))
        simulator.advance(np.array([rounds]))
        lost.append(simulator.take_picks() @ (max(rates) - np.array(rates)))
    return np.array([np.mean(lost), np.percentile(lost, 99), max(lost)])


def rows() -> Iterator[list[str]]:
    with ThreadPoolExecutor() as pool:
        jobs = [
            [pool.submit(regrets, name, *own) for name in ("thompson", "hierarchical")] for own in PROBLEMS.values()
        ]
        for (name, (_, rounds, runs)), pair in zip(PROBLEMS.items(), jobs, strict=True):
            theirs, ours = (job.result() for job in pair)
            figures = [" / ".join(f"{figure:,.0f}" for figure in own) for own in (theirs, ours)]
            yield [name, f"{rounds:,}", f"{runs:,}", *figures, *(f"{ratio:.2f}" for ratio in (ours / theirs)[:2])]


if __name__ == "__main__":
    print("Regret as mean / 99th percentile / worst.")
    print_table(
        ["Rates", "Rounds", "Runs", "`thompson`", "`hierarchical`", "Ratio of means", "Of 99th percentiles"], rows()
    )
