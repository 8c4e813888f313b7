"""Click logs as services make them, each with the truth behind it. The tests use them too."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from bandits import Bandit, Contextual, parse_policy
from replay.simulate.cells import make_cells
from replay.simulate.simulator import Simulator

Rng = np.random.Generator
Shape = Callable[[Rng, int], np.ndarray]
START, DAY = 1_770_000_000 // 86_400 * 86_400, 86_400


@dataclass
class Made:
    log: Any
    rates: np.ndarray  # [period, item], for the average visitor at the average position; periods are of one length
    lives: np.ndarray | None = None  # [start or end, item], as shares of the log
    labels: np.ndarray | None = None
    items: pd.DataFrame | None = None
    target: Any = "uniform"
    worth: float | None = None  # the target's CTR, if it is not a uniform pick's
    settings: dict = field(default_factory=dict)

    def online(self, policy: str, clusters: str = "none", rounds: int = 10_000, runs: int = 100) -> float:
        """What the policy earns on the true rates."""
        if (policy, clusters) == ("random", "none") and self.lives is None:
            return float(self.rates.mean())
        labels = None if clusters == "none" else self.labels
        simulator, earned = Simulator(make_cells([policy], [clusters])[0], labels, self.rates.shape[1]), 0.0
        for run in range(runs):
            simulator.start(10**6, run)
            if self.lives is not None:
                simulator.set_availability(*np.rint(self.lives * rounds).astype(int))
            for rates in self.rates.astype(np.float32):
                simulator.set_rates(np.array([rates, rates]))
                earned += simulator.advance(np.array([rounds // len(self.rates)]))[0]
        return earned / (runs * rounds)

    @property
    def target_ctr(self) -> float:
        return self.online("random", runs=10) if self.worth is None else self.worth


def spread(ctr: float, deviation: float = 0.8) -> Shape:
    return lambda rng, count: expit(logit(ctr) - deviation**2 / 2 + deviation * rng.standard_normal(count))


def equal(ctr: float) -> Shape:
    return lambda rng, count: np.full(count, ctr)


def outstanding(rng: Rng, count: int) -> np.ndarray:
    return np.where(rng.permutation(count) < 5, 0.2, spread(0.02, 0.3)(rng, count))


def ceiling(rng: Rng, count: int) -> np.ndarray:
    return np.minimum(spread(0.025)(rng, count), 0.035)


def two_kinds(rng: Rng, count: int) -> np.ndarray:
    return np.where(rng.random(count) < 0.25, 0.05, 0.01)


def skewed(rng: Rng, count: int) -> np.ndarray:
    return rng.beta(0.6, 29.4, count)


def _frame(rng: Rng, item: np.ndarray, chance: np.ndarray, days: int = 20, **more: Any) -> pd.DataFrame:
    time = START + np.arange(len(item)) * (days * DAY / len(item))
    return pd.DataFrame({"time": time, "item": item, "click": 1 * (rng.random(len(item)) < chance), **more})


def _draw(rng: Rng, chances: np.ndarray, kind: np.ndarray) -> np.ndarray:
    """An item for each row, by the `chances` of its kind."""
    below = (chances.cumsum(axis=1) + np.arange(len(chances))[:, None]).ravel()
    return np.minimum(
        np.searchsorted(below, kind + rng.random(len(kind))) - kind * chances.shape[1], chances.shape[1] - 1
    )


def uniform(rng: Rng, shape: Shape, items: int, rows_each: int) -> Made:
    rates, item = shape(rng, items), rng.integers(items, size=items * rows_each)
    return Made(
        _frame(rng, item, rates[item], propensity=1 / items), rates[None], items=pd.DataFrame({"item": range(items)})
    )


def clustered(rng: Rng, items: int = 1_000, rows_each: int = 30) -> Made:
    labels = np.arange(items) % 20
    made = uniform(
        rng,
        lambda rng, count: expit(-4.2 + rng.normal(0, 0.7, 20)[labels] + rng.normal(0, 0.3, count)),
        items,
        rows_each,
    )
    made.labels, made.items, made.settings = (
        labels,
        pd.DataFrame({"item": range(items), "category": labels}),
        {"clusters": ["none", "category"]},
    )
    return made


def popular_first(rng: Rng, items: int = 1_000, rows: int = 60_000) -> Made:
    """The logger knew roughly which items are good."""
    rates = spread(0.02)(rng, items)
    chances = rates * rng.lognormal(0, 0.6, items)
    item = rng.choice(items, rows, p=chances / chances.sum())
    return Made(_frame(rng, item, rates[item]), rates[None], items=pd.DataFrame({"item": range(items)}))


def served(rng: Rng, folder: Path, policy: str, shape: Shape, items: int, pages: int, factors: tuple = (1.0,)) -> Made:
    """A bandit's own decision log."""
    rates, path = shape(rng, items), folder / f"{rng.integers(2**60)}.jsonl"
    bandit = Bandit(parse_policy(policy), range(items), seed=int(rng.integers(2**32))).log_to(path)
    with mock.patch("bandits.bandit.now", steady_clock()):
        for draws in rng.random((pages, len(factors))).tolist():
            for decision, factor, draw in zip(bandit.decide_many(len(factors)), factors, draws, strict=True):
                if draw < rates[decision.item] * factor:
                    bandit.click(decision.id, decision.item)
    return Made(path, rates[None] * np.mean(factors), items=pd.DataFrame({"item": range(items)}))


def adaptive(rng: Rng, policy: str, items: int = 50, rows: int = 50_000, ctr: float = 0.04, known: int = 0) -> Made:
    """Without propensities. The logger starts with so many `known` impressions of each item."""
    rates, bandit = (
        spread(ctr, 0.6)(rng, items),
        Bandit(parse_policy(policy), range(items), seed=int(rng.integers(2**32))),
    )
    bandit.warm_start({item: (known, clicks) for item, clicks in enumerate(rng.binomial(known, rates))})
    shown, clicks, truth = [], [], rates.tolist()
    for draw in rng.random(rows).tolist():
        shown.append(item := bandit.select())
        clicks.append(draw < truth[item])
        bandit.update(item, clicks[-1])
    listed = np.unique(shown) if known else np.arange(items)  # nothing could judge those that it knew to avoid
    return Made(
        _frame(rng, np.array(shown), np.array(clicks)), rates[None, listed], items=pd.DataFrame({"item": listed})
    )


def by_device(
    rng: Rng, leaning: float, tastes: float = 0.0, recorded: bool = False, items: int = 20, rows: int = 60_000
) -> Made:
    """Phones click more, and get the first half of the items with a probability of `leaning`."""
    phone, half = 1 * (rng.random(rows) < 0.5), np.arange(items) < items // 2
    rates = np.array([[0.02], [0.08]]) * np.exp(tastes * rng.standard_normal((2, items)))
    chances = np.array([np.where(half, 1 - leaning, leaning), np.where(half, leaning, 1 - leaning)]) / (items // 2)
    item = _draw(rng, chances, phone)
    more = {"propensity": chances[phone, item]} if recorded else {"device": np.array(["desktop", "phone"])[phone]}
    return Made(
        _frame(rng, item, rates[phone, item], country=rng.choice(list("abc"), rows), **more), rates.mean(axis=0)[None]
    )


def by_favourite(rng: Rng, items: int = 10, visitors: int = 2_000, rows: int = 40_000) -> Made:
    """Each visitor gets their favourite three times in five, and the log has only their ID."""
    user, favourite = rng.integers(visitors, size=rows), rng.integers(items, size=visitors)
    item = np.where(rng.random(rows) < 0.6, favourite[user], rng.integers(items, size=rows))
    rates = 0.02 + 0.08 * np.bincount(favourite, minlength=items) / visitors
    return Made(_frame(rng, item, np.where(item == favourite[user], 0.1, 0.02), user=user), rates[None])


def steady_clock() -> Callable[[], int]:
    """In place of a bandit's, so that its log is the same in every run."""
    seconds = itertools.count(START)
    return lambda: int(1000 * next(seconds))


def served_by_taste(rng: Rng, folder: Path, items: int = 12, rows: int = 12_000) -> Made:
    """The decision log of `contextual`. Tastes add up in the rates, and not in the log odds as its model has it."""
    country, job, genre = rng.integers(3, size=rows), rng.integers(2, size=rows), np.arange(items) % 3
    rates = 0.03 + 0.2 * (country[:, None] == genre) + np.outer(job, 0.15 * (rng.random(items) < 0.25))
    features = {item: {"genre": "abc"[own]} for item, own in enumerate(genre)}
    folder.mkdir(exist_ok=True)
    bandit = Bandit(Contextual(), features, features=features, seed=int(rng.integers(2**32)))
    with mock.patch("bandits.bandit.now", steady_clock()), bandit.log_to(path := folder / "decisions.jsonl"):
        for row, draw in enumerate(rng.random(rows)):
            decision = bandit.decide(visitor={"country": "xyz"[country[row]], "job": "pq"[job[row]]})
            if draw < rates[row, decision.item]:
                bandit.click(decision.id, decision.item)
    return Made(path, rates.mean(axis=0)[None], items=pd.DataFrame(features).T.reset_index(names="item"))


def promoted(rng: Rng, kind: str, gain: float = 1.0, rows: int = 60_000) -> Made:
    """On some visits every item earns three times as much, and production then mostly shows item 0.

    `kind` says which visits those are, or else names a column that marks them. Item 9 is `gain` times as good as the
    others, which are equal.
    """
    seconds = np.sort(rng.integers(28 * DAY, size=rows))
    log = pd.DataFrame({"time": START + seconds})
    if kind == "sale days":
        is_keen = np.isin(seconds // DAY, [4, 5, 12, 19])
    elif kind == "sale hours":
        is_keen = (rng.random(28 * 24) < 0.06)[seconds // 3_600]
    elif kind == "first visits":
        log["user"] = rng.integers(rows // 5, size=rows)
        is_keen = ~log["user"].duplicated().to_numpy()
    elif kind == "unknown users":
        is_keen = rng.random(rows) < 0.2
        log["user"] = np.where(is_keen, "", rng.integers(rows // 5, size=rows).astype(str))
    elif kind == "a device that gets rarer":
        is_keen = rng.random(rows) < np.linspace(0.5, 0.05, rows)
        log["device"] = np.where(is_keen, "desk", "phone")
    else:
        is_keen = rng.random(rows) < 0.2
        log[kind] = np.where(is_keen, 5, 3)
    item = np.where(is_keen & (rng.random(rows) < 0.7), 0, rng.integers(10, size=rows))
    level = np.where(is_keen, 0.12, 0.04)
    appeal = np.where(np.arange(10) == 9, gain, 1.0)
    return Made(log.assign(item=item, click=rng.random(rows) < level * appeal[item]), level.mean() * appeal[None])


def certain(rng: Rng, kinds: int = 20, rows: int = 40_000) -> Made:
    """Each kind of visitor always gets the item that it likes best."""
    rates, kind = np.where(np.eye(kinds), 0.077, 0.038), rng.integers(kinds, size=rows)
    return Made(
        _frame(rng, kind, rates[kind, kind], propensity=1, group=[f"g{own}" for own in kind]), rates.mean(axis=0)[None]
    )


def articles(rng: Rng, stated: bool, policy: str | None = None, count: int = 220, rows: int = 100_000) -> Made:
    """Each lives for two days of twenty."""
    rates, start = spread(0.04, 0.5)(rng, count), (np.arange(count) + rng.random(count)) / count * 22 - 2
    day = np.arange(rows) * 20 / rows
    first, last = np.searchsorted(start, day - 2, "right"), np.searchsorted(start, day, "right")
    item = rng.integers(first, last)
    chance = rates[item]
    if policy:
        bandit, oldest, newest = Bandit(parse_policy(policy), range(first[0], last[0]), seed=0), first[0], last[0]
        for row, (low, high, draw) in enumerate(
            zip(first.tolist(), last.tolist(), rng.random(rows).tolist(), strict=True)
        ):
            for newest in range(newest + 1, high + 1):  # noqa: B020
                bandit.add(newest - 1)
            for oldest in range(oldest + 1, low + 1):  # noqa: B020
                bandit.remove(oldest - 1)
            item[row] = own = bandit.select()
            chance[row] = click = bool(draw < rates[own])
            bandit.update(own, click)
    items = pd.DataFrame({"item": range(count), "start": START + start * DAY, "end": START + (start + 2) * DAY})
    return Made(
        _frame(rng, item, chance),
        rates[None],
        np.clip([start / 20, start / 20 + 0.1], 0, 1),
        items=items if stated else None,
    )


def returning(rng: Rng, visitors: int, shape: Shape, items: int = 10, rows: int = 40_000) -> Made:
    """Visitors differ in how often they come, how much they click, and what they like. Their age says nothing."""
    rates, visits = shape(rng, items), rng.gamma(3, size=visitors)
    own = rates * rng.gamma(3, 1 / 3, (visitors, 1)) * rng.gamma(3, 1 / 3, (visitors, items))
    user, item = rng.choice(visitors, rows, p=visits / visits.sum()), rng.integers(items, size=rows)
    age, device = rng.integers(18, 70, visitors), rng.choice(["phone", "tablet", "desktop"], visitors)
    return Made(
        _frame(rng, item, own[user, item], propensity=1 / items, user=user, age=age[user], device=device[user]),
        rates[None],
    )


def changing(rng: Rng, level: float | None = None, items: int = 20, rows: int = 60_000) -> Made:
    """Midway, all rates are multiplied by `level`, or else drawn anew."""
    rates = spread(0.04, 0.6)(rng, items)
    rates, item = (
        np.array([rates, spread(0.04, 0.6)(rng, items) if level is None else rates * level]),
        rng.integers(items, size=rows),
    )
    return Made(_frame(rng, item, rates[np.arange(rows) * 2 // rows, item], propensity=1 / items), rates)
