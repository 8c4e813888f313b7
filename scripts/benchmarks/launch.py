"""Forecasts and launch decisions over generated shops, against what each export earns when it is served."""

import argparse
import tempfile
import warnings
from unittest import mock

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import replay
from bandits import Bandit
from bandits.abtest.measurement import ALPHA
from bandits.abtest.sequential import lifts_of
from bandits.abtest.tallies import Observations, Tallies
from replay import Shop

from .common import print_table

ROUNDS, CLICKS, RUNS, TESTS = 5_000, 5_000, 2, 400
POLICIES = ["thompson", "hierarchical"]


def make_shop(seed: int) -> tuple[Shop, str, int]:
    """Most productions are good, since the decision is hard only where the lift is small."""
    rng = np.random.default_rng([seed, 1])
    production, slots = ("uniform", "popular", "personalised", "popular", "personalised")[seed % 5], seed // 5 % 5 + 1
    skill = rng.uniform(*((0.85, 1.0) if production == "popular" else (0.75, 0.98)))
    return Shop(int(rng.integers(20, 51)), slots, production, skill, seed), production, slots


def serve(shop: Shop, bandit: Bandit, slots: int) -> tuple[list[dict], list[list[str]]]:
    visitors, pages = list(shop.visitors(ROUNDS)), []
    for visitor in visitors:
        decisions = {decision.item: decision.id for decision in bandit.decide_many(slots)}
        pages.append(list(decisions))
        for item, revenue in shop.show(visitor, pages[-1]).items():
            bandit.click(decisions[item], item, revenue if bandit.reward_scale else 1)
    return visitors, pages


def by_visitor(events: pd.DataFrame, reward: str | None) -> np.ndarray:
    earned = events["revenue"].fillna(0) if reward else events["event"] == "click"
    return earned.groupby(events["user"]).sum().to_numpy(float)


def power(control: np.ndarray, tested: np.ndarray, lift: float, visitors: int, rng: np.random.Generator) -> float:
    """Of tests between these visitors' rewards, once the `tested` earn just that `lift` more, by a look at the end."""
    arms = []
    for pool, mean in ((control, control.mean()), (tested, control.mean() * (1 + lift))):
        values, counts = np.unique(pool[pool > 0], return_counts=True)
        chances = counts * mean / (values @ counts)
        arms.append((np.append(values, 0), rng.multinomial(visitors // 2, [*chances, 1 - chances.sum()], TESTS)))
    rewards = np.concatenate([values for values, _ in arms])
    variant = np.repeat([0, 1], [len(values) for values, _ in arms])
    found = []
    for sizes in np.hstack([drawn for _, drawn in arms]):
        tallies = Tallies.of(Observations(variant, rewards, sizes, None), np.zeros_like(variant), 2, visitors)
        found.append(lifts_of(tallies.against(0), ALPHA).low[1] > 0)
    return float(np.mean(found))


def evaluate(seed: int, reward: str | None) -> dict:
    shop, production, slots = make_shop(seed)
    pilot = shop.history(20_000)
    log = shop.history(int(20_000 * CLICKS / np.sum(pilot["event"] == "click")))
    shown = log[log["event"] == "impression"]
    today = shop.worth(shown[["device"]][::slots].to_dict("records"), shown["item"].to_numpy().reshape(-1, slots))
    no_report = mock.patch("replay.report.files.render", lambda findings: {"results.csv": ""})  # a third of the time
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"), no_report:
        settings = {"policies": POLICIES, "clusters": "none", "rounds": ROUNDS, "seed": seed, "jobs": 1}
        table = replay.run(log, reward=reward, out=folder, assume_unconfounded=True, **settings)
        bandits = [replay.export(folder) for _ in range(RUNS)]
    for number, bandit in enumerate(bandits):
        bandit._reseed(seed * RUNS + number)
    truth = np.mean([shop.worth(*serve(shop, bandit, slots))[bool(reward)] for bandit in bandits])
    row, launch, lift = table.iloc[0], table.attrs["launch"], truth / today[bool(reward)] - 1
    figures = {"production": production, "decision": launch["decision"], "lift": lift, "error": row["ctr"] / truth - 1}
    figures |= {
        "covers": row["ctr_low"] <= truth <= row["ctr_high"],
        "width": (row["ctr_high"] - row["ctr_low"]) / 2 / truth,
    }
    figures["lift covers"] = row["lift_low"] <= lift <= row["lift_high"]
    if launch["decision"] == "launch":
        pools = by_visitor(log, reward), by_visitor(shop.export(), reward)
        figures["power"] = power(*pools, launch["lift"]["value"], launch["visitors"], np.random.default_rng(seed))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=125, help="shops; a fifth as many are run for revenue")
    parser.add_argument("--first-seed", type=int, default=7_000, help="the constants were fixed on lower ones")
    parser.add_argument("--only", nargs="*", default=["clicks", "revenue"])
    options = parser.parse_args()
    for name in options.only:
        reward = None if name == "clicks" else name
        seeds = range(options.first_seed, options.first_seed + options.data_sets // (5 if reward else 1))
        shops = pd.DataFrame(Parallel(-1)(delayed(evaluate)(seed, reward) for seed in seeds))
        print_table(
            [
                f"Production ({name})",
                "Shops",
                "Coverage of the CTR",
                "Error",
                "Half-width",
                "Coverage of the lift",
                "Power of the A/B test",
            ],
            (
                [
                    production,
                    len(own),
                    f"{own['covers'].mean():.0%}",
                    f"{own['error'].mean():+z.1%}",
                    f"{own['width'].mean():.1%}",
                    f"{own['lift covers'].mean():.0%}",
                    f"{own['power'].mean():.0%}".replace("nan%", ""),
                ]
                for production, own in [*shops.groupby("production"), ("all", shops)]
            ),
        )
        bands = pd.cut(
            shops["lift"],
            [-1, 0, 0.05, 0.1, 0.15, np.inf],
            labels=["0 or less", "0 to 5%", "5 to 10%", "10 to 15%", "more"],
        )
        decisions = ["launch", "unsure", "keep"]
        print_table(
            ["True lift", "Shops", *decisions],
            (
                [band, len(own), *(np.sum(own["decision"] == decision) for decision in decisions)]
                for band, own in shops.groupby(bands)
            ),
        )


if __name__ == "__main__":
    main()
