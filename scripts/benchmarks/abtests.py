"""A/B tests with a look on each day: false decisions, power at the advised length, the daily split, and speed."""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import ndtri

import replay
from bandits.abtest.measurement import ALPHA, Measurement, Ruling
from bandits.abtest.rows import Experiment
from bandits.abtest.sequential import growth_to_detect
from bandits.units import Units
from replay.decide.abtest import measure
from replay.logged.data import LoggedData

from .common import print_table

DAYS = 30
FIRST_DAY = pd.Timestamp("2026-03-02").timestamp()
DAY = 86_400


@dataclass(frozen=True)
class Site:
    """Makes the log of a test. Every variant but the first, which is the control, earns `lift` more."""

    variants: int = 2
    visits: int = 30_000
    rate: float = 0.05
    lift: float = 0.0
    users: int = 0  # who return, with log-normal activity and rates; with 0, every visit is a new user's
    amount_spread: float = 0.0  # of the log of a reward; with 0, rewards are clicks
    first_share: float = 0.0  # of the other variants together; with 0, the shares are equal
    last_share: float = 0.0  # to which that is ramped, in three steps
    trend: float = 0.0  # by which the rates rise over the test
    has_control: bool = True

    def log(self, rng: np.random.Generator) -> LoggedData:
        day = np.sort(rng.uniform(0, DAYS, self.visits))
        rates = self.rate * (1 + self.trend * day / DAYS)
        user = None
        bucket = rng.random(self.visits)
        if self.users:
            activity = rng.lognormal(0, 1, self.users)
            user = rng.choice(self.users, self.visits, p=activity / activity.sum())
            rates = rates * rng.gamma(1, 1, self.users)[user]
            bucket = rng.random(self.users)[user]
        first_share = self.first_share or 1 - 1 / self.variants
        steps = np.linspace(first_share, self.last_share or first_share, 4)
        share = steps[(4 * day / DAYS).astype(int)]
        variant = np.where(bucket < share, 1 + (bucket * 1e6).astype(int) % (self.variants - 1), 0)
        reward = 1.0 * (rng.random(self.visits) < rates * np.where(variant > 0, 1 + self.lift, 1))
        if self.amount_spread:
            reward *= rng.lognormal(0, self.amount_spread, self.visits)
        shares = np.append(1 - first_share, np.full(self.variants - 1, first_share / (self.variants - 1)))
        units = Units("revenue") if self.amount_spread else Units()
        return as_log(variant, reward, day, shares, self.has_control, user=user, units=units)


def as_log(
    variant: np.ndarray, reward: np.ndarray, day: np.ndarray, shares: np.ndarray, has_control: bool, **fields
) -> LoggedData:
    """Return what `abtest` makes of a table of these rows. Reading one at every look would take most of the time."""
    labels = tuple(map(str, range(len(shares))))
    defaults = {"count": np.ones(len(variant), int), "units": Units()}
    return LoggedData(
        item_ids=np.array(labels),
        item=variant,
        reward=reward,
        position=np.zeros(len(variant), np.int8),
        time=FIRST_DAY + DAY * day,
        experiment=Experiment(variant, labels, 0 if has_control else None, shares, is_among_items=not has_control),
        **defaults | fields,
    )


def daily_looks(log: LoggedData) -> Iterator[Measurement]:
    for day in range(1, DAYS + 1):
        yield measure(log.take(np.flatnonzero(log.time < FIRST_DAY + DAY * day)))


NO_EFFECT = {
    "Two variants": Site(),
    "Six variants": Site(variants=6),
    "Six items, no control": Site(variants=6, has_control=False),
    "Returning users": Site(users=4_000),
    "Heavy-tailed revenue": Site(amount_spread=2),
    "Heavy-tailed revenue, split 90/10": Site(amount_spread=2, first_share=0.1),
    "A ramp under a trend": Site(first_share=0.05, last_share=0.5, trend=1),
    "The same, with returning users": Site(first_share=0.05, last_share=0.5, trend=1, users=4_000),
}


def look_without_effect(site: Site, seed: int) -> list[bool]:
    """Return whether any look decided, whether any was invalid, and whether any plain z-test was significant."""
    decided = invalid = significant = False
    for look in daily_looks(site.log(np.random.default_rng([seed, 0]))):
        decided |= look.winner is not None
        invalid |= look.ruling is Ruling.INVALID
        squares = np.bincount(look.rows.variant, np.square(look.rows.reward), site.variants)
        variances = (squares / look.impressions - look.rates**2) / look.impressions
        significant |= np.any(np.abs(look.rates[1:] - look.rates[0]) > 1.96 * np.sqrt(variances[1:] + variances[0]))
    return [decided, invalid, significant]


def false_decisions(seeds: range) -> None:
    def rows() -> Iterator[list]:
        for name, site in NO_EFFECT.items():
            shares = np.mean(Parallel(-1)(delayed(look_without_effect)(site, seed) for seed in seeds), axis=0)
            yield [name, *(f"{share:.1%}" for share in shares)]

    print_table(["A/A test", "Ever decides", "Ever invalid", "A plain z-test is ever significant"], rows())


WITH_EFFECT = {
    "Clicks, +10%": Site(lift=0.1, rate=0.2),
    "Clicks, +20%": Site(lift=0.2),
    "Clicks, +50%": Site(lift=0.5),
    "Revenue, +30%": Site(lift=0.3, amount_spread=1),
}


def look_with_effect(site: Site, seed: int) -> tuple[float, bool, bool]:
    """Return the first day that shipped, or infinity; whether the last one did; and whether all ranges covered."""
    looks = list(daily_looks(site.log(np.random.default_rng([seed, 1]))))
    ships = [look.ruling is Ruling.SHIP for look in looks]
    covers = all(look.lifts.low[1] < site.lift < look.lifts.high[1] for look in looks)
    return ships.index(True) + 1 if any(ships) else np.inf, ships[-1], covers


def power(seeds: range) -> None:
    def rows() -> Iterator[list]:
        for name, site in WITH_EFFECT.items():
            second_moment = np.exp(site.amount_spread**2)  # over the squared mean, of one reward
            variance = second_moment / site.rate - 1  # of one visit, over its squared mean
            advised = 2 * growth_to_detect(1 / variance, 1 / variance, site.lift, ALPHA)
            lifted_variance = (1 + site.lift) * second_moment / site.rate - (1 + site.lift) ** 2
            fixed = 2 * (ndtri(1 - ALPHA / 2) + ndtri(0.8)) ** 2 * (variance + lifted_variance) / site.lift**2
            sized = replace(site, visits=round(advised))
            day, at_end, covers = np.transpose(Parallel(-1)(delayed(look_with_effect)(sized, seed) for seed in seeds))
            median = np.median(day) / DAYS * advised / fixed
            shares = (f"{np.mean(found):.0%}" for found in (np.isfinite(day), at_end, covers))
            yield [name, f"{advised:,.0f}", f"{advised / fixed:.2f}", f"{median:.2f}", *shares]

    header = ["True lift", "Advised visitors", "Over a fixed-horizon test's", "Median time to stop, likewise"]
    print_table([*header, "Found by daily looks", "By one look at the end", "Every range covers"], rows())


# Each has its number of headlines, impressions a day, the standard deviation of log rates, and the rates' level by day.
HEADLINES = {
    "6 headlines, 2,000 a day": (6, 2_000, 0.25, np.ones(DAYS)),
    "6 headlines, 20,000 a day": (6, 20_000, 0.25, np.ones(DAYS)),
    "6 close ones, 5,000 a day": (6, 5_000, 0.1, np.ones(DAYS)),
    "2 headlines, 2,000 a day": (2, 2_000, 0.25, np.ones(DAYS)),
    "6 headlines, rates double": (6, 2_000, 0.25, np.linspace(1, 2, DAYS)),
    "6 headlines, rates halve": (6, 2_000, 0.25, np.linspace(2, 1, DAYS)),
}
Allocator = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


def follow_abtest(impressions: np.ndarray, clicks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `next_share` after these counts, which have shape (days, headlines)."""
    counts = np.stack([impressions - clicks, clicks])
    reward, day, variant = np.nonzero(counts)
    equal = np.full(counts.shape[2], 1 / counts.shape[2])
    return measure(as_log(variant, 1.0 * reward, day, equal, False, count=counts[counts > 0])).next_share


def thompson(impressions: np.ndarray, clicks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    shown, clicked = impressions.sum(axis=0), clicks.sum(axis=0)
    draws = rng.beta(1 + clicked, 1 + shown - clicked, (4_000, len(shown)))
    return np.bincount(draws.argmax(axis=1), minlength=len(shown)) / len(draws)


def regret(case: str, allocate: Allocator, seed: int) -> float:
    """Return the clicks that 30 days of following an allocator lose against the best headline."""
    count, daily, spread, levels = HEADLINES[case]
    rng = np.random.default_rng([seed, 2])
    rates = 0.03 * rng.lognormal(0, spread, count)
    impressions, clicks = np.zeros((2, DAYS, count), int)
    for day, level in enumerate(levels):
        shares = allocate(impressions[:day], clicks[:day], rng) if day else np.full(count, 1 / count)
        impressions[day] = rng.multinomial(daily, shares / shares.sum())
        clicks[day] = rng.binomial(impressions[day], level * rates)
    return float(levels @ impressions @ (rates.max() - rates))


def daily_split(seeds: range) -> None:
    def rows() -> Iterator[list]:
        for case in HEADLINES:
            ours, theirs = (
                np.array(Parallel(-1)(delayed(regret)(case, allocate, seed) for seed in seeds))
                for allocate in (follow_abtest, thompson)
            )
            ratio = ours.mean() / theirs.mean()
            error = np.std(ours - ratio * theirs) / theirs.mean() / np.sqrt(len(seeds))
            yield [case, f"{ours.mean():.0f}", f"{theirs.mean():.0f}", f"{ratio:.2f} ± {error:.2f}"]

    print_table(["Clicks lost in 30 days", "`next_share`", "Batched Thompson sampling", "Ratio"], rows())


def seconds(call: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def speed(_: range) -> None:
    rng = np.random.default_rng(0)
    days = pd.date_range("2026-03-02", periods=DAYS).repeat(6)
    report = pd.DataFrame({"date": days, "headline": list("uvwxyz") * DAYS, "impressions": 2_000})
    report["clicks"] = rng.binomial(2_000, 0.03, len(report))
    rows = [["Summed counts: 6 headlines on 30 days", f"{seconds(lambda: replay.abtest(report), 5):.3f}", "", ""]]
    for size in (100_000, 10_000_000):
        user = rng.integers(size // 5, size=size)
        log = pd.DataFrame({"time": FIRST_DAY + np.linspace(0, DAYS * DAY, size), "user": user})
        log["variant"] = pd.Categorical.from_codes(user % 2, ["control", "new"])
        log = log.assign(item=rng.integers(50, size=size), click=rng.random(size) < 0.05)
        with tempfile.TemporaryDirectory() as folder:
            log.to_parquet(path := Path(folder, "log.parquet"))
            ours, theirs = (seconds(partial(call, path), 2) for call in (replay.abtest, replay.estimate))
        rows.append([f"A Parquet log of {size:,} rows", f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}"])
    print_table(["Seconds", "`abtest`", "`estimate`", "Ratio"], rows)


PARTS = {"errors": false_decisions, "power": power, "split": daily_split, "speed": speed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=400, help="tests in each case")
    parser.add_argument("--first-seed", type=int, default=10_000, help="the constants were fixed on lower ones")
    parser.add_argument("--only", nargs="*", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    for name in options.only:
        PARTS[name](range(options.first_seed, options.first_seed + options.data_sets))


if __name__ == "__main__":
    main()
