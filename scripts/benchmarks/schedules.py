"""What pages and batches cost in the simulator, beside single picks that are heard at once."""

import time

import numpy as np

from bandits.engine.simulate import Schedule
from bandits.positions import usual_factors
from replay.simulate.cells import make_cells
from replay.simulate.simulator import Simulator

from .common import catalogue, print_table

IMPRESSIONS, ITEMS = 30_000, 300
SCHEDULES = [Schedule(), Schedule(slate=3), Schedule(slate=5), Schedule(batch=100), Schedule(batch=1_000)]


def costs(policy: str, clusters: str) -> list[str]:
    """Each schedule makes as many impressions, since a policy's cost changes as it learns."""
    rates, labels = catalogue(ITEMS)
    cell, seconds = make_cells([policy], [clusters])[0], np.zeros((21, len(SCHEDULES)))
    simulators = [
        Simulator(cell, None if cell.is_flat else labels, ITEMS, None, own, usual_factors(own.slate))
        for own in SCHEDULES
    ]
    for run, column in np.ndindex(seconds.shape):
        simulators[column].start(0, run)
        simulators[column].set_rates(np.array([rates, rates], np.float32))
        start = time.process_time()
        simulators[column].advance(np.array([IMPRESSIONS // SCHEDULES[column].slate]))
        seconds[run, column] = time.process_time() - start
    single, *others = np.median(seconds, axis=0)
    return [
        f"`{policy}`",
        str(1 + (not cell.is_flat)),
        f"{single / IMPRESSIONS * 1e9:.0f}",
        *(f"{own / single:.2f}" for own in others),
    ]


if __name__ == "__main__":
    policies = ["random", "epsilon-greedy:0.1", "ucb1", "bayes-ucb", "thompson", "hierarchical"]
    print_table(
        ["Policy", "Levels", "ns a round", "Slate of 3, over 3 rounds", "Of 5, over 5", "Batch of 100", "Of 1,000"],
        (costs(policy, clusters) for policy in policies for clusters in ("none", "category")),
    )
