"""Launch decisions on sites with real people's preferences, against what each export earns when it is served."""

import argparse
import tempfile
import warnings
from unittest import mock

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import replay

from .common import print_table
from .site_models import SITES, VARIANTS

PAGES, REPLICATES = 10_000, 40
ALL_SITES = SITES | VARIANTS
LARGE_LIFT = 0.1


def evaluate(name: str, seed: int) -> dict:
    """Run flat `hierarchical` on one log, or `contextual` where the site has candidates or is a classification task."""
    site = ALL_SITES[name]()
    log = site.log(seed)
    policy = "contextual" if site.candidates or (site.has_attributes and not site.has_user) else "hierarchical"
    settings = {"policies": policy, "clusters": "none", "rounds": PAGES, "replicates": REPLICATES, "jobs": 1}
    no_report = mock.patch("replay.report.files.render", lambda findings: {"results.csv": ""})
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"), no_report:
        table = replay.run(log, out=folder, seed=seed, **settings)
        bandit = replay.export(folder)
    decision, lift = table.attrs["decision"], table.attrs["launch"]["lift"]
    result = {"site": name, "decision": decision, "withheld": lift is None, "false": False}
    if lift is None:
        return result
    bandit._reseed(seed)
    truth = site.served_value(bandit, PAGES)
    true_lift = truth / site.production_value(PAGES) - 1
    return result | {
        "false": decision == ("launch" if true_lift <= 0 else "keep"),
        "covers": float(lift["low"] <= true_lift <= lift["high"]),
        "lift": lift["value"],
        "true lift": true_lift,
        "half-width": (lift["high"] - lift["low"]) / 2,
        "error": table["ctr"][0] / truth - 1,
        "found": float(decision == "launch") if true_lift > LARGE_LIFT else np.nan,
    }


def summarise(name: str, seeds: range, in_detail: bool) -> list[str]:
    columns = ["decision", "withheld", "false", "covers", "lift", "true lift", "half-width", "error", "found"]
    runs = pd.DataFrame(Parallel(-1)(delayed(evaluate)(name, seed) for seed in seeds), columns=columns)
    if in_detail:
        print(runs.round(3).to_string())

    def mean(column: str, form: str) -> str:
        return "" if runs[column].isna().all() else form.format(runs[column].mean())

    large = runs["found"].dropna()
    return [
        f"`{name}`",
        " / ".join(str(np.sum(runs["decision"] == decision)) for decision in ("launch", "unsure", "keep")),
        str(runs["withheld"].sum()),
        str(runs["false"].sum()),
        mean("covers", "{:.0%}"),
        mean("lift", "{:+z.0%}"),
        mean("true lift", "{:+z.0%}"),
        mean("half-width", "{:.0%}"),
        mean("error", "{:+z.0%}"),
        f"{large.sum():.0f} of {len(large)}" if len(large) else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=7_000, help="the constants were fixed on lower ones")
    parser.add_argument("--only", nargs="*", choices=ALL_SITES, default=list(ALL_SITES), metavar="SITE")
    parser.add_argument("--in-detail", action="store_true")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.data_sets)
    header = ["Site", "`launch` / `unsure` / `keep`", "Withheld", "False decisions", "Coverage", "Estimated lift"]
    print_table(
        [*header, "True lift", "Half-width", "CTR error", "Launches among logs with a true lift above 10%"],
        (summarise(name, seeds, options.in_detail) for name in options.only),
    )


if __name__ == "__main__":
    main()
