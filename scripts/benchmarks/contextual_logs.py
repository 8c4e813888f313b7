"""Forecasts and decisions for `contextual` on generated logs, against what each export earns when it is served."""

import argparse
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import replay

from .common import COMMAND, measure, print_table
from .contextual_tasks import Task, shop

ROUNDS, CLICKS = 5_000, 5_000
# By name: the shop's settings, how much production knows of the visitor, and the page's length.
CASES = {
    "Uniform production": ({}, None, 1),
    "Personalised production": ({}, 0.7, 1),
    "Personalised, pages of 3": ({}, 0.7, 3),
    "Personalised and very good": ({}, 0.97, 1),
    "Personalised, tastes not linear": ({"is_linear": False}, 0.7, 1),
    "Uniform, visitors all alike": ({"taste": 0.0}, None, 1),
}


def logged(task: Task, skill: float | None, slate: int, rng: np.random.Generator) -> tuple[pd.DataFrame, float]:
    """Of all but the last rounds, without propensities, and what production earns. One page in ten is random."""
    chances, visitors = task.chances[:-ROUNDS], task.visitors[:-ROUNDS]
    favour = np.zeros(chances.shape, np.float32)
    if skill is not None:  # its errors depend on the visitor as the truth does
        scores = np.log(chances) - np.log(chances).mean(axis=1, keepdims=True)
        guess = skill * scores + np.sqrt(1 - skill**2) * scores[:, rng.permutation(scores.shape[1])]
        favour = (2 + 6 * skill**8) * guess / scores.std() * (rng.random((len(chances), 1)) > 0.1)
    pages = np.argsort(-favour - rng.gumbel(size=favour.shape), axis=1)[:, :slate]
    shown = np.take_along_axis(chances, pages, axis=1) * 0.7 ** np.arange(slate)
    log = (
        visitors.loc[visitors.index.repeat(slate)]
        .round(1)
        .assign(item=pages.ravel(), click=(rng.random(shown.shape) < shown).ravel())
    )
    return log.assign(position=np.arange(len(log)) % slate + 1) if slate > 1 else log, float(shown.mean())


def evaluate(name: str, seed: int) -> dict:
    (settings, skill, slate), rng = CASES[name], np.random.default_rng([seed, 1])
    pages = int(CLICKS / (0.02 if skill is None else 0.05 * slate**0.6))
    task = shop(seed, int(rng.integers(20, 51)), rounds=pages + ROUNDS, **settings)
    log, today = logged(task, skill, slate, rng)
    no_report = mock.patch("replay.report.files.render", lambda findings: {"results.csv": ""})
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"), no_report:
        how = {
            "policies": ["contextual", "hierarchical"],
            "clusters": "none",
            "rounds": ROUNDS,
            "seed": seed,
            "jobs": 1,
            "assume_unconfounded": True,  # these logs have no user IDs to check it by
        }
        table = replay.run(log, items=task.items.reset_index(names="item"), out=folder, **how)
        bandit = replay.export(folder, "contextual")
    bandit._reseed(seed)
    chances, factors, earned = task.chances[-ROUNDS:], 0.7 ** np.arange(slate), []
    for turn, visitor in enumerate(task.visitors[-ROUNDS:].to_dict("records")):
        for decision, factor in zip(bandit.decide_many(slate, visitor=visitor), factors, strict=True):
            earned.append(chances[turn, int(decision.item)] * factor)
            if rng.random() < earned[-1]:
                bandit.click(decision.id, decision.item)
    truth, row = np.mean(earned), table.set_index("policy").loc["contextual"]
    return {
        "withheld": np.isnan(row["ctr"]),
        "covers": np.nan if np.isnan(row["ctr"]) else float(row["ctr_low"] <= truth <= row["ctr_high"]),
        "error": row["ctr"] / truth - 1,
        "near": np.nan if np.isnan(row["ctr"]) else float(abs(truth / row["ctr"] - 1) < 0.1),
        "width": (row["ctr_high"] - row["ctr_low"]) / 2 / truth,
        "of best": truth / np.mean(np.sort(chances)[:, ::-1][:, :slate] * factors),
        "lift": truth / today - 1,
        "launch": table.attrs["decision"] == "launch",
        "false": table.attrs["decision"] == "launch" and table["policy"][0] == "contextual" and truth <= today,
        "pays": ": personalising pays" in " ".join(table.attrs["verdict"]),
    }


def forecasts(seeds: range, only: list[str]) -> None:
    def row(name: str) -> list[str]:
        means = pd.DataFrame(Parallel(-1)(delayed(evaluate)(name, seed) for seed in seeds)).mean()
        return [name, *(f"{own:+z.1%}" if key in ("error", "lift") else f"{own:.0%}" for key, own in means.items())]

    header = [
        "Log",
        "Withheld",
        "Coverage",
        "Error",
        "Forecasts within 10% of the truth",
        "Half-width",
        "True CTR / best possible CTR",
        "True lift",
    ]
    print_table(
        [*header, "Decided `launch`", "False launches", "Reported a gain from personalising"],
        (row(name) for name in CASES if any(part in name for part in only)),
    )


def duration(seed: int) -> None:
    """A default run on a million rows with ten attributes."""
    rng, policies = (
        np.random.default_rng(seed),
        ["random", "epsilon-greedy:0.1", "ucb1", "bayes-ucb", "thompson", "hierarchical"],
    )
    task = shop(seed, rounds=1_000_000 + ROUNDS)
    log = logged(task, None, 1, rng)[0]
    log = log.assign(**{f"kind{at}": rng.choice(list("abcdef"), len(log)) for at in range(3)})
    log = log.assign(**{f"amount{at}": rng.lognormal(3, 1, len(log)).round(2) for at in range(2)})
    with tempfile.TemporaryDirectory() as folder:
        log.to_csv(path := Path(folder) / "log.csv", index=False)
        task.items.to_csv(items := Path(folder) / "items.csv", index_label="item")
        command = [*COMMAND, "run", path, "--items", items, "--overwrite", "--out"]
        measure([*command, Path(folder) / "compiled", "--rounds", 10, "--replicates", 2])
        own = measure([*command, Path(folder) / "with"])
        other = measure([*command, Path(folder) / "without", *(f"--policy={name}" for name in policies)])
    print_table(
        ["Seconds with `contextual`", "Without", "Ratio"],
        [[f"{own[0]:.1f}", f"{other[0]:.1f}", f"{own[0] / other[0]:.1f}"]],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=7_000, help="the constants were fixed on lower ones")
    parser.add_argument("--only", nargs="*", default=["", "duration"], help="parts of the cases' names, or duration")
    options = parser.parse_args()
    forecasts(range(options.first_seed, options.first_seed + options.data_sets), options.only)
    if "duration" in options.only:
        duration(options.first_seed)


if __name__ == "__main__":
    main()
