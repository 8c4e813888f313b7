"""Synthetic worlds, whose true click rates are known."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import groupby
from numbers import Real

import numpy as np
import pandas as pd
from scipy.special import expit

from tlbandit.errors import InputError, suggest

from . import tastes
from .problems import PROBLEMS

_RANGES = {
    "items": (1, 5_000_000),
    "ctr": (1e-6, 0.99),
    "spread": (0, 5),
    "clusters": (1, 100_000),
    "cluster_share": (0, 1),
    "drift": (0, 10**9),
    "lifetime": (0, 10**9),
    "delay": (0, 10**7),
    "features": (0, 20),
    "attributes": (0, 20),
    "taste": (0, 5),
    "redraw": (0, 1),
    "seed": (0, 2**32 - 1),
}
_COHORTS = 10
_MAX_CHANGES, _MAX_RATES = 10_000, 20_000_000


@dataclass(frozen=True, kw_only=True)
class World:
    """Items whose click rates are known. An item's log-odds are its cluster's effect plus its own, both normal.

    Args:
        means: The items' rates, in place of drawing them. Only `delay` goes with it.
        items: How many are alive at any time.
        ctr: Their mean rate.
        spread: The standard deviation of the log-odds.
        clusters: How many; they are the items' categories.
        cluster_share: The clusters' share of the variance of the log-odds.
        drift: The rounds after which all effects are drawn anew; 0 for never.
        lifetime: The rounds for which an item lives before a new one replaces it; 0 for ever.
        delay: The rounds by which feedback is late.
        features: The numbers that describe each item. They explain half of the variance that its cluster does not.
        attributes: The names and numbers that describe each visitor. With any, an item's rate is its mean over them.
        taste: The standard deviation of what a visitor's attributes add to an item's log-odds.
        redraw: Whether each replicate gets a new world. Else all share one.
        seed: Which such world it is.

    Example:
        >>> world = World(items=500, ctr=0.02)
        >>> print(world, world.rates(1).mean().round(3))
        world:items=500,ctr=0.02 0.02
    """

    means: Sequence[float] | None = None
    items: int = 1_000
    ctr: float = 0.05
    spread: float = 1.0
    clusters: int = 20
    cluster_share: float = 0.3
    drift: int = 0
    lifetime: int = 0
    delay: int = 0
    features: int = 0
    attributes: int = 0
    taste: float = 0.8
    redraw: int = 0
    seed: int = 0

    def __post_init__(self) -> None:
        if self.means is not None:
            self._state_means()
        for field in fields(self)[1:]:
            value, (low, high) = getattr(self, field.name), _RANGES[field.name]
            if not (isinstance(value, Real) and low <= float(value) <= high) or (
                field.type is int and value != int(float(value))
            ):
                raise InputError(
                    f"world: {field.name} must be a {'whole ' * (field.type is int)}number from {low:,} to "
                    f"{high:,}, not {value!r}"
                )
            object.__setattr__(self, field.name, int(float(value)) if field.type is int else float(value))

    def _state_means(self) -> None:
        means = list(self.means) if np.ndim(self.means) == 1 else []  # type: ignore[arg-type]
        if not means or not all(isinstance(mean, Real) and 0 <= float(mean) <= 1 for mean in means):
            raise InputError(f"world: means must be click rates from 0 to 1, not {self.means!r:.80}")
        if others := [
            name for name in self._changed() if name != "delay" and (name, getattr(self, name)) != ("items", len(means))
        ]:
            raise InputError(f"world: with stated means there is nothing for {others[0]} to decide")
        object.__setattr__(self, "means", tuple(map(float, means)))
        object.__setattr__(self, "items", len(means))

    def _changed(self) -> list[str]:
        return [field.name for field in fields(self)[1:] if getattr(self, field.name) != field.default]

    @classmethod
    def parse(cls, name: str) -> "World":
        """From a `name` such as `world:items=500,ctr=0.02`, `world:means=0.5/0.4x9` or `world:auer-2`."""
        settings: dict = {}
        for pair in filter(str.strip, name.partition(":")[2].split(",")):
            key, has_value, value = (part.strip().lower() for part in pair.partition("="))
            if not has_value and key in PROBLEMS:
                settings["means"] = PROBLEMS[key]
                continue
            if (key := key.replace("-", "_")) not in ("means", *_RANGES):
                hint = (
                    suggest(key, ["means", *_RANGES], "settings") if has_value else suggest(pair, PROBLEMS, "problems")
                )
                raise InputError(
                    f"world: unknown {'setting' if has_value else 'problem'} {pair.partition('=')[0].strip()!r}; {hint}"
                )
            try:
                settings[key] = _means(value) if key == "means" else float({"true": 1, "false": 0}.get(value, value))
            except ValueError:
                raise InputError(
                    f"world: write {key}={'0.9/0.8' if key == 'means' else 'NUMBER'}, not {pair!r}"
                ) from None
        return cls(**settings)

    def __str__(self) -> str:
        changed = [f"{name}={getattr(self, name)}" for name in self._changed() if not (self.means and name == "items")]
        if self.means:
            runs = [(mean, len(list(same))) for mean, same in groupby(self.means)]
            stated = "means=" + "/".join(repr(mean) + f"x{count}" * (count > 1) for mean, count in runs)
            changed.insert(0, stated)
        return f"world:{','.join(changed)}".removesuffix(":")

    def changes(self, rounds: int) -> np.ndarray:
        """When, in so many `rounds`, the rates or the catalogue change, starting with 0."""
        steps = [step for step in (self.drift, self._cohort_rounds) if step]
        if any(rounds / step > _MAX_CHANGES for step in steps):
            raise InputError(f"{self} changes more than {_MAX_CHANGES:,} times in {rounds:,} rounds")
        return np.unique(np.concatenate([[0], *(np.arange(0, rounds, step) for step in steps)]))

    @property
    def _cohort_rounds(self) -> int:
        return math.ceil(self.lifetime / min(_COHORTS, self.items))

    def alive(self, at_round: int) -> range:
        """The items on offer `at_round`. They retire in the order of their numbers, a tenth at a time."""
        retired = (
            at_round // self._cohort_rounds * self._cohort_rounds * self.items // self.lifetime if self.lifetime else 0
        )
        return range(retired, retired + self.items)

    def catalogue(self, rounds: int) -> pd.DataFrame:
        """Every item that is alive at some time in so many `rounds`."""
        numbers = np.arange(self._item_count(rounds))
        if self.means:
            return pd.DataFrame({"item": numbers.astype(str)})
        return pd.DataFrame(
            {"item": numbers.astype(str), "category": np.char.add("cluster-", (numbers % self.clusters).astype(str))}
            | {f"feature_{number}": own.astype(str) for number, own in enumerate(self._features(len(numbers)).T, 1)}
        )

    def _features(self, count: int) -> np.ndarray:
        return np.random.default_rng([self.seed, 0, 2]).standard_normal((count, self.features)).round(3)

    def visitors(self) -> pd.DataFrame:
        """The attributes of all who come, as text."""
        return tastes.visitors(self.attributes, self.seed)[0] if self.attributes else pd.DataFrame()

    def tastes(self, rounds: int, replicate: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Two factors of the log-odds over so many `rounds`, in a `replicate`.

        They are [visitor, trait] and [stretch between drifts, item, trait].
        """
        count, traits = self._item_count(rounds), self._traits()
        return traits, np.array(
            [
                self._draw((epoch, 3, replicate) if replicate and self.redraw else (epoch,), count, traits)
                for epoch in range(self._epochs(rounds))
            ]
        )

    def _traits(self) -> np.ndarray:
        traits = tastes.visitors(self.attributes, self.seed)[1] if self.attributes else np.empty((1, 0))
        return np.column_stack([np.ones(len(traits)), traits])

    def rates(self, rounds: int, replicate: int = 0) -> np.ndarray:
        """The truth over so many `rounds`, in a `replicate`: [stretch between drifts, item]."""
        if self.means:
            return np.array([self.means])
        traits, drawn = self.tastes(rounds, replicate)
        return np.array([expit(traits @ own.T).mean(axis=0) for own in drawn])

    def _epochs(self, rounds: int) -> int:
        return math.ceil(rounds / self.drift) if self.drift else 1

    def _item_count(self, rounds: int) -> int:
        count = self.alive(rounds - 1).stop
        rates = count * self._epochs(rounds) * (tastes.POOL if self.attributes else 1)
        if count > _RANGES["items"][1] or rates > _MAX_RATES:
            raise InputError(f"{self} is too large for {rounds:,} rounds: it would need {rates:,} rates")
        return count

    def _draw(self, key: tuple[int, ...], count: int, traits: np.ndarray) -> np.ndarray:
        """[item, trait]"""
        rng, cluster, features = (
            np.random.default_rng([self.seed, *key]),
            np.arange(count) % self.clusters,
            self._features(count),
        )
        shared, own = rng.standard_normal(self.clusters)[cluster], rng.standard_normal(count)
        if self.features:
            weights = rng.standard_normal(self.features)
            own = (own + features @ weights / np.linalg.norm(weights)) / math.sqrt(2)
        drawn = (
            self.spread * (math.sqrt(self.cluster_share) * shared + math.sqrt(1 - self.cluster_share) * own)[:, None]
        )
        if self.attributes:
            drawn = np.hstack([drawn, tastes.draw_tastes(rng, traits.shape[1] - 1, cluster, features, self.taste)])
        odds, low, high = traits[: 500_000 // self.items + 1] @ drawn[: self.items].T, -60.0, 60.0
        for _ in range(50):
            middle = (low + high) / 2
            low, high = (middle, high) if expit(odds + middle).mean() < self.ctr else (low, middle)
        drawn[:, 0] += low
        return drawn


def _means(text: str) -> list[float]:
    runs = [(float(mean), int(count or 1)) for mean, _, count in (own.partition("x") for own in text.split("/"))]
    if not all(count > 0 for _, count in runs) or sum(count for _, count in runs) > _RANGES["items"][1]:
        raise ValueError
    return [mean for mean, count in runs for _ in range(count)]
