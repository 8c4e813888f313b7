"""Simulated rounds on one core: against other libraries, a plain compiled loop, and 100 times the items."""

import time

import numpy as np

from replay.simulate.cells import make_cells
from replay.simulate.simulator import Simulator

from . import plain_loops, rivals
from .common import ITEMS, catalogue, print_table

POLICIES = [
    "random",
    "first",
    "epsilon-greedy:0.1",
    "ucb1",
    "ucb2:0.5",
    "bayes-ucb",
    "thompson",
    "kl-ucb",
    "ucb-tuned",
    "moss",
    "softmax:0.1",
    "exp3",
    "hierarchical",
]
WITH_SETTINGS = ["epsilon-greedy:0.1:decay=1000", "ucb1:c=0.1", "bayes-ucb:beta=20", "thompson:beta=20", "kl-ucb:c=0.2"]
ROUNDS = 10_000


def seconds_a_round(
    policy: str, rates: np.ndarray, labels: np.ndarray | None, replicates: int, rounds: int = ROUNDS
) -> float:
    """The mean over replicates, without their set-up."""
    (cell,) = make_cells([policy], ["none" if labels is None else "category"])
    simulator, spent = Simulator(cell, labels, len(rates)), 0.0
    both_rates = np.array([rates, rates], np.float32)
    for replicate in range(replicates):
        simulator.start(0, replicate)
        simulator.set_rates(both_rates)
        start = time.perf_counter()
        simulator.advance(np.array([rounds]))
        spent += time.perf_counter() - start
    return spent / (replicates * rounds)


def main() -> None:
    others = rivals.fastest(POLICIES)
    small, large = catalogue(), catalogue(100 * ITEMS)
    cases = [(policy, levels) for policy in POLICIES + WITH_SETTINGS for levels in (1, 2)]
    # The best of several passes, since on a shared machine a pass can be slowed but not sped up.
    passes = [
        [
            [seconds_a_round(policy, rates, labels if levels == 2 else None, 4) for rates, labels in (small, large)]
            for policy, levels in cases
        ]
        for _ in range(6)
    ]
    loops = {policy: plain_loops.seconds_a_round(policy, small[0]) for policy in plain_loops.POLICIES}
    rows = []
    for (policy, levels), (cost, large_cost) in zip(cases, np.min(passes, axis=0), strict=True):
        speed, library = others.get(policy, (0, ""))
        against = f"{1 / (cost * speed):,.0f}x ({library}: {speed:,.0f}/s)" if speed else "-"
        loop = f"{loops[policy] / cost:,.0f}x" if policy in loops else "-"
        rows.append([f"`{policy}`", levels, f"{cost * 1e9:,.0f}", against, loop, f"{large_cost / cost:.1f}x"])
    print_table(
        [
            "Policy",
            "Levels",
            "ns a round",
            "Against the fastest other library",
            "Against a loop over all items",
            "Cost with 100x the items",
        ],
        rows,
    )
    # In equal rounds the small catalogue's clusters are told apart while the large one's are still contested.
    cost, large_cost = (
        min(seconds_a_round("thompson", *own, 4, ROUNDS * len(own[0]) // ITEMS) for _ in range(2))
        for own in (small, large)
    )
    print(f"\nWith 100x the rounds as well, two-level thompson costs {large_cost / cost:.1f}x.")


if __name__ == "__main__":
    main()
