"""`decide_many(4)` with its clicks, which is what services call: this checkout beside an earlier commit, in one run."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

POLICIES = ["hierarchical", "thompson", "contextual"]
WARM_UP_PAGES = 3_000
PAGES = 2_000
REPEATS = 3
PAGES_BETWEEN_SYNCS = 1_000


def microseconds_a_page(policy: str, item_count: int, is_deployed: bool) -> float:
    """Return the least cost of a page over several stretches. If `is_deployed`, it includes a log and the syncs."""
    from bandits import Bandit, parse_policy

    rng = random.Random(0)
    rates = {f"sku-{number}": rate for number, rate in enumerate(np.random.default_rng(0).beta(1, 25, item_count))}
    features = {item: {"genre": f"g{rng.randrange(10)}", "price": rng.uniform(5, 100)} for item in rates}
    bandit = Bandit(parse_policy(policy), rates, seed=0, features=features)
    visitors = [
        {"device": f"d{rng.randrange(3)}", "source": f"s{rng.randrange(5)}", "age": rng.uniform(18, 70)}
        for _ in range(PAGES)
    ]

    def serve(pages: int) -> float:
        start = time.process_time()
        for number in range(1, pages + 1):
            for decision in bandit.decide_many(4, visitor=visitors[number % PAGES]):
                if rng.random() < rates[decision.item]:
                    bandit.click(decision.id, decision.item)
            if is_deployed and number % PAGES_BETWEEN_SYNCS == 0:
                bandit.sync()
        return (time.process_time() - start) / pages

    with tempfile.TemporaryDirectory() as folder, bandit:
        if is_deployed:
            bandit.log_to(f"{folder}/decisions.jsonl").share(f"{folder}/counts.sqlite", every=None)
        serve(WARM_UP_PAGES)
        return 1e6 * min(serve(PAGES) for _ in range(REPEATS))


def measure_in(root: Path, *case: object) -> float:
    """Run this file on one case in a process that imports the `bandits` of another checkout."""
    command = [sys.executable, "-P", __file__, "--case", json.dumps(case)]
    return float(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(root)}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default="6f915e0")
    parser.add_argument("--items", type=int, nargs="*", default=[200, 3_706])
    parser.add_argument("--policies", nargs="*", default=POLICIES)
    parser.add_argument("--case", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        print(microseconds_a_page(*json.loads(options.case)))
        return
    from .common import ROOT, checkout_of, print_table

    def row(earlier: Path, policy: str, item_count: int) -> list[str]:
        cells = [f"`{policy}`", f"{item_count:,}"]
        for is_deployed in (False, True):
            before, now = (measure_in(root, policy, item_count, is_deployed) for root in (earlier, ROOT))
            cells += [f"{before:,.0f}", f"{now:,.0f}", f"{before / now:.1f}"]
        return cells

    with checkout_of(options.commit) as earlier:
        columns = [f"µs in {options.commit}", "µs now", "Times as fast"]
        print_table(
            ["Policy", "Items", *columns, f"With a log and a store: {columns[0]}", *columns[1:]],
            (row(earlier, policy, item_count) for policy in options.policies for item_count in options.items),
        )


if __name__ == "__main__":
    main()
