"""Error rates of intervals and verdicts, over many data sets drawn from a known truth."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import replay
from replay.experiment.pipeline import run_pipeline
from replay.settings import resolve

from . import made_logs as logs
from .common import print_table
from .made_logs import Made, Rng, equal, spread

POLICIES = ["random", "epsilon-greedy:0.1", "hierarchical"]
Maker = Callable[[Rng, Path], Made]


def ratings(rng: Rng, users: int, rates: np.ndarray, policies: list[str], clusters: list[str]) -> Made:
    activity = rng.uniform(0.4, 1.6, (users, 1))  # makes one user's rows depend on each other
    user, item = np.nonzero(rng.random((users, len(rates))) < rates * activity)
    # A low rating from everyone keeps users without a click in the data.
    present = pd.DataFrame({"user": range(users), "item": 0, "rating": 0})
    data = pd.concat([pd.DataFrame({"user": user, "item": item, "rating": 1}), present])
    chosen = np.unique(data["item"])  # the catalogue
    items = pd.DataFrame({"item": chosen, "category": chosen % 4})
    settings = {"policies": policies, "clusters": clusters, "rounds": 2_000, "min_rating": 1}
    return Made(data, rates[None, chosen], labels=chosen % 4, items=items, target=None, settings=settings)


def exported(rng: Rng, folder: Path, share: float) -> Made:
    """The target was exported from that `share` of the log."""
    made = logs.uniform(rng, spread(0.03, 0.5), 500, 60)
    first = made.log[: int(share * len(made.log))]
    replay.run(first, policies="hierarchical", clusters="none", rounds=10, replicates=2, jobs=1, out=folder / "out")
    made.target, made.settings = replay.export(folder / "out"), {"policies": []}
    made.worth = sum(made.rates[0, int(item)] * chance for item, chance in made.target.probabilities().items())
    return made


def segments(rng: Rng) -> Made:
    made = logs.returning(rng, 60, spread(0.08, 0.2), rows=20_000)
    made.target, made.settings = None, {"policies": ["hierarchical"], "segments": "device"}
    return made


def skewed_log(rng: Rng, rows_each: int) -> Made:
    rates, chances = np.geomspace(0.15, 0.01, 24), np.geomspace(1, 8, 24)  # the best items are shown least
    item = rng.choice(24, 24 * rows_each, p=(chances := chances / chances.sum()))
    log = pd.DataFrame({"item": item, "click": rng.random(len(item)) < rates[item], "propensity": chances[item]})
    return Made(log, rates[None])


def plain(maker: Callable[..., Made], *given: object, **named: object) -> Maker:
    return lambda rng, folder: maker(rng, *given, **named)


def own(policy: str, shape: logs.Shape, items: int, pages: int, factors: tuple = (1.0,)) -> Maker:
    return lambda rng, folder: logs.served(rng, folder, policy, shape, items, pages, factors)


UNEQUAL, TEXTBOOK = (
    np.geomspace(0.3, 0.02, 24),
    (["first", "epsilon-greedy:0.1", "ucb1", "thompson"], ["none", "category"]),
)
CASES: dict[str, Maker] = {
    "Ratings: 200 users": plain(ratings, 200, UNEQUAL, *TEXTBOOK),
    "Ratings: 5,000 users": plain(ratings, 5_000, UNEQUAL, *TEXTBOOK),
    "Ratings: 300 users, equal items": plain(ratings, 300, np.full(24, 0.1), *TEXTBOOK),
    "Ratings: a long tail of 3,000 items": plain(ratings, 500, 0.4 / np.arange(1, 3_001) ** 0.9, POLICIES, ["none"]),
    "Uniform, 24 items x 3,000 rows": plain(logs.uniform, spread(0.05), 24, 3_000),
    "Skewed, 24 x 200": plain(skewed_log, 200),
    "Uniform, 100 equal items x 200": plain(logs.uniform, equal(0.05), 100, 200),
    "Thin, 1,000 x 100": plain(logs.uniform, logs.skewed, 1_000, 100),
    "Thin, 1,000 x 50": plain(logs.uniform, spread(0.02), 1_000, 50),
    "Thin, 2,000 x 10": plain(logs.uniform, spread(0.02), 2_000, 10),
    "Thin, equal items": plain(logs.uniform, equal(0.02), 1_000, 50),
    "Thin, five outstanding items": plain(logs.uniform, logs.outstanding, 1_000, 50),
    "Thin, rates with a ceiling": plain(logs.uniform, logs.ceiling, 1_000, 50),
    "Thin, two kinds of item": plain(logs.uniform, logs.two_kinds, 1_000, 50),
    "Thin, clusters that matter": plain(logs.clustered),
    "Thin, popular items shown more": plain(logs.popular_first),
    "`hierarchical`'s own log, 50 items": own("hierarchical", spread(0.04, 0.6), 50, 15_000),
    "Our own slates of 3": own("hierarchical", spread(0.3, 0.5), 10, 3_000, (1.0, 0.6, 0.35)),
    "Adaptive without propensities, 50 items": plain(logs.adaptive, "thompson"),
    "Adaptive without propensities, 1,000 items": plain(logs.adaptive, "hierarchical", 1_000),
    "Adaptive, and knew the items beforehand": plain(logs.adaptive, "thompson", known=300),
    "Deterministic, by its clicks": plain(logs.adaptive, "ucb1:c=0.05"),
    "Deterministic, by the visitor": plain(logs.certain),
    "Equal items, production depends on `device`": plain(logs.by_device, 0.9),
    "Production depends on the visitor, with propensities": plain(logs.by_device, 0.9, 0.5, recorded=True),
    "Production depends on each visitor's ID": plain(logs.by_favourite),
    "`contextual`'s own log": logs.served_by_taste,
    "An item is promoted in hours of high demand": plain(logs.promoted, "sale hours", 1.3),
    "An item is promoted to first-time visitors": plain(logs.promoted, "first visits", 1.3),
    "An item is promoted on a device that gets rarer": plain(logs.promoted, "a device that gets rarer", 1.3),
    "Articles that live two days": plain(logs.articles, False),
    "Articles, adaptive production": plain(logs.articles, False, "thompson"),
    "300 visitors who return": plain(logs.returning, 300, spread(0.05, 0.5)),
    "60 visitors, segments that mean nothing": plain(segments),
    "Rates that change midway": plain(logs.changing),
    "A target exported from this log": partial(exported, share=1.0),
    "A target exported from its first half": partial(exported, share=0.5),
}


def evaluate(name: str, seed: int) -> tuple[pd.DataFrame, bool | None]:
    """Each figure with its truth, and whether the verdict named a false winner."""
    with tempfile.TemporaryDirectory() as folder:
        made, rows, is_false = CASES[name](np.random.default_rng([seed, *name.encode()]), Path(folder)), [], None
        settings = {
            "policies": POLICIES,
            "clusters": ["none"],
            "rounds": 10_000 if "Thin" in name else 4_000,
        } | made.settings
        if "min_rating" not in settings:  # `launch` is about warm starts and pages
            settings |= {"start": "cold", "slate": 1}
        if settings["policies"]:
            findings = run_pipeline(
                resolve({"data": made.log, "items": made.items, "seed": seed, "jobs": 1, **settings})
            )
            table, verdict = findings.table, findings.verdict
            table = table[table.get("segments", table["clusters"].str[:0] + "none") == "none"]
            names = list(zip(table["policy"], table["clusters"], strict=True))
            truth = [made.online(*cell, settings["rounds"], 120) for cell in names]
            rows.append(table.assign(truth=truth, command="run", figure=list(map(" ".join, names))))
            is_best = not verdict.best.segments and truth[0] > max(truth[1:], default=0) * (1 + 1e-6)
            is_false = (verdict.has_sole_winner and not is_best) or bool(
                verdict.best.segments and verdict.gains["shared"].low > 0
            )
        if made.target is not None:
            table = replay.estimate(made.log, made.target, items=made.items)
            best = table[table["estimator"] == (table.attrs["go_by"] or "dm")].assign(estimator="go by")
            table = pd.concat([table, best])
            rows.append(table.assign(truth=made.target_ctr, command="estimate", figure=table["estimator"]))
    return pd.concat(rows)[["command", "figure", "ctr", "ctr_low", "ctr_high", "truth"]], is_false


def study(name: str, seeds: range, in_detail: bool) -> list[str]:
    tables, false = zip(*Parallel(-1)(delayed(evaluate)(name, seed) for seed in seeds), strict=True)
    rows = pd.concat(tables, ignore_index=True)
    given = rows["ctr"].notna()
    rows = rows.assign(
        covers=((rows["ctr_low"] <= rows["truth"] + 1e-7) & (rows["truth"] - 1e-7 <= rows["ctr_high"]))
        .where(given)
        .astype(float),
        error=rows["ctr"] / rows["truth"] - 1,
        width=(rows["ctr_high"] - rows["ctr_low"]) / (2 * rows["truth"]),
        withheld=~given,
    )
    means = rows.groupby(["command", "figure"])[["covers", "error", "width", "withheld"]].mean()
    if in_detail:
        print(means.round(3).to_string())
    line = [name]
    for command, main in (("run", "hierarchical none"), ("estimate", "go by")):
        if command not in means.index:
            line += [""] * 4
            continue
        figures = means.loc[command]
        withheld = figures["withheld"].drop("go by", errors="ignore")
        shares = [
            f"{share:.0%} ({', '.join(own.index)})" if len(own) < len(withheld) else f"{share:.0%}"
            for share, own in withheld.groupby(withheld)
            if share
        ]
        figures = figures[figures["withheld"] <= 0.8]  # a handful says nothing about coverage
        if figures.empty:
            line += ["", "", "", ", ".join(shares)]
            continue
        width = figures["width"].get(main, figures["width"].mean())
        line += [
            f"{figures['covers'].min():.0%}",
            f"{figures['error'][figures['error'].abs().idxmax()]:+z.0%}",
            f"{width:.0%}",
            ", ".join(shares),
        ]
    return [*line[:5], "" if false[0] is None else f"{np.mean(false):.0%}", *line[5:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=7_000, help="the constants were fixed on lower ones")
    parser.add_argument("--only", nargs="*", default=[""], help="parts of the cases' names")
    parser.add_argument("--in-detail", action="store_true")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.data_sets)
    figures = ["Coverage", "Error", "Half-width", "Withheld"]
    print_table(
        ["Data", f"`run`: {figures[0]}", *figures[1:], "False winner", f"`estimate`: {figures[0]}", *figures[1:]],
        (study(name, seeds, options.in_detail) for name in CASES if any(part in name for part in options.only)),
    )


if __name__ == "__main__":
    main()
