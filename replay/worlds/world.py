"""Defines `World`, a simulated environment whose true click rates are known."""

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

# These are the lowest and highest values that each numeric setting may have.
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
_COHORTS = 10  # Items with a lifetime retire in this many groups.
_MAX_CHANGES = 10_000
_MAX_RATES = 20_000_000
# The intercept that gives the wanted mean click rate is found by bisection, on a sample of visitor-item pairs.
_CALIBRATION_PAIRS = 500_000
_MAX_INTERCEPT = 60.0
_BISECTION_STEPS = 50


@dataclass(frozen=True, kw_only=True)
class World:
    """A simulated environment of items whose true click rates are known.

    An item's log-odds of a click are its cluster's effect plus an effect of its own. Both are normally distributed.

    Args:
        means: The items' click rates, if they are to be stated and not drawn. Only `delay` may be set with it.
        items: The number of items that are available at any time.
        ctr: The items' mean click rate.
        spread: The standard deviation of the items' log-odds.
        clusters: The number of clusters, which are the items' categories.
        cluster_share: The share of the variance of the log-odds that the clusters explain.
        drift: The number of rounds after which all effects are drawn anew, or 0 for never.
        lifetime: The number of rounds for which an item is available before a new one replaces it, or 0 for ever.
        delay: The number of rounds by which feedback is late.
        features: The number of numeric features of each item. They explain half of the variance that its cluster
            does not.
        attributes: The number of attributes, categorical and numeric, of each visitor. If there are any, an item's
            click rate is its mean over the visitors.
        taste: The standard deviation of what a visitor's attributes add to an item's log-odds.
        redraw: Whether each replicate draws new effects. Otherwise all replicates share the same ones.
        seed: The random seed from which the world is drawn.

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
        """Check that each setting is in its range, and convert it to its declared type."""
        if self.means is not None:
            self._validate_means()
        for field in fields(self)[1:]:
            value = getattr(self, field.name)
            low, high = _RANGES[field.name]
            must_be_whole = field.type is int
            in_range = isinstance(value, Real) and low <= float(value) <= high
            if not in_range or (must_be_whole and value != int(float(value))):
                kind = "whole number" if must_be_whole else "number"
                raise InputError(f"world: {field.name} must be a {kind} from {low:,} to {high:,}, not {value!r}")
            object.__setattr__(self, field.name, int(float(value)) if must_be_whole else float(value))

    def _validate_means(self) -> None:
        """Check that `means` holds click rates and conflicts with no other setting, and set `items` to its length."""
        means = list(self.means) if np.ndim(self.means) == 1 else []  # type: ignore[arg-type]
        if not means or not all(isinstance(mean, Real) and 0 <= float(mean) <= 1 for mean in means):
            raise InputError(f"world: means must be click rates from 0 to 1, not {self.means!r:.80}")
        for name in self._non_default_settings():
            is_compatible = name == "delay" or (name == "items" and self.items == len(means))
            if not is_compatible:
                raise InputError(f"world: with stated means there is nothing for {name} to decide")
        object.__setattr__(self, "means", tuple(map(float, means)))
        object.__setattr__(self, "items", len(means))

    def _non_default_settings(self) -> list[str]:
        """Return the names of the settings, apart from `means`, that differ from their defaults."""
        return [field.name for field in fields(self)[1:] if getattr(self, field.name) != field.default]

    @classmethod
    def parse(cls, name: str) -> "World":
        """Return the world that a `name` describes.

        The name may give settings (`world:items=500,ctr=0.02`), click rates (`world:means=0.5/0.4x9`, where `x9`
        repeats a rate nine times), or a problem from the literature (`world:auer-2`).
        """
        settings: dict = {}
        known = ["means", *_RANGES]
        for pair in filter(str.strip, name.partition(":")[2].split(",")):
            key, has_value, value = (part.strip().lower() for part in pair.partition("="))
            if not has_value and key in PROBLEMS:
                settings["means"] = PROBLEMS[key]
                continue
            key = key.replace("-", "_")
            if key not in known:
                written = pair.partition("=")[0].strip()
                if has_value:
                    raise InputError(f"world: unknown setting {written!r}; {suggest(key, known, 'settings')}")
                raise InputError(f"world: unknown problem {written!r}; {suggest(pair, PROBLEMS, 'problems')}")
            try:
                if key == "means":
                    settings[key] = _parse_means(value)
                else:
                    settings[key] = float({"true": 1, "false": 0}.get(value, value))
            except ValueError:
                example = "0.9/0.8" if key == "means" else "NUMBER"
                raise InputError(f"world: write {key}={example}, not {pair!r}") from None
        return cls(**settings)

    def __str__(self) -> str:
        """Return the world's name in the form that `parse` reads, without the settings that have their defaults."""
        settings = [f"means={_format_means(self.means)}"] if self.means else []
        for name in self._non_default_settings():
            if not (self.means and name == "items"):
                settings.append(f"{name}={getattr(self, name)}")
        return f"world:{','.join(settings)}".removesuffix(":")

    def changes(self, rounds: int) -> np.ndarray:
        """Return 0 and each later round, in a run of `rounds`, at which the click rates or available items change."""
        steps = [step for step in (self.drift, self._cohort_rounds) if step]
        if any(rounds / step > _MAX_CHANGES for step in steps):
            raise InputError(f"{self} changes more than {_MAX_CHANGES:,} times in {rounds:,} rounds")
        return np.unique(np.concatenate([[0], *(np.arange(0, rounds, step) for step in steps)]))

    @property
    def _cohort_rounds(self) -> int:
        """Return the number of rounds between one group of items retiring and the next, or 0 if none retire."""
        return math.ceil(self.lifetime / min(_COHORTS, self.items))

    def alive(self, at_round: int) -> range:
        """Return the numbers of the items that are available in the round `at_round`.

        If items have a lifetime, they retire in the order of their numbers, a tenth at a time.
        """
        if not self.lifetime:
            return range(self.items)
        last_change = at_round // self._cohort_rounds * self._cohort_rounds
        retired = last_change * self.items // self.lifetime
        return range(retired, retired + self.items)

    def catalogue(self, rounds: int) -> pd.DataFrame:
        """Return a table with a row for each item that is available at some time in a run of `rounds`.

        Its columns hold text: `item` and, unless the click rates are stated, `category`, `feature_1` and so on.
        """
        numbers = np.arange(self._item_count(rounds))
        columns = {"item": numbers.astype(str)}
        if not self.means:
            columns["category"] = np.char.add("cluster-", (numbers % self.clusters).astype(str))
            for number, feature in enumerate(self._features(len(numbers)).T, 1):
                columns[f"feature_{number}"] = feature.astype(str)
        return pd.DataFrame(columns)

    def _features(self, count: int) -> np.ndarray:
        """Return the standard normal features of the first `count` items, shape (count, features)."""
        return np.random.default_rng([self.seed, 0, 2]).standard_normal((count, self.features)).round(3)

    def visitors(self) -> pd.DataFrame:
        """Return a table of each possible visitor's attributes as text. It is empty if the world has no attributes."""
        return tastes.visitors(self.attributes, self.seed)[0] if self.attributes else pd.DataFrame()

    def tastes(self, rounds: int, replicate: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return the visitors' context vectors and the items' coefficients, for a `replicate` of a run of `rounds`.

        Their shapes are (visitors, dimensions) and (epochs, items, dimensions), where an epoch is the period between
        two drifts. The log-odds of a click are the dot product of the two, and dimension 0 is the intercept.
        """
        count = self._item_count(rounds)
        contexts = self._contexts()
        coefficients = []
        for epoch in range(self._epochs(rounds)):
            key = (epoch, 3, replicate) if replicate and self.redraw else (epoch,)
            coefficients.append(self._draw_coefficients(key, count, contexts))
        return contexts, np.array(coefficients)

    def _contexts(self) -> np.ndarray:
        """Return the visitors' context vectors, each starting with a 1, shape (visitors, dimensions).

        A world without attributes has a single visitor.
        """
        contexts = tastes.visitors(self.attributes, self.seed)[1] if self.attributes else np.empty((1, 0))
        return np.column_stack([np.ones(len(contexts)), contexts])

    def rates(self, rounds: int, replicate: int = 0) -> np.ndarray:
        """Return the items' true click rates, averaged over visitors, for a `replicate` of a run of `rounds`.

        The shape is (epochs, items), where an epoch is the period between two drifts.
        """
        if self.means:
            return np.array([self.means])
        contexts, by_epoch = self.tastes(rounds, replicate)
        return np.array([expit(contexts @ coefficients.T).mean(axis=0) for coefficients in by_epoch])

    def _epochs(self, rounds: int) -> int:
        """Return the number of periods between drifts in a run of `rounds`, which is 1 without drift."""
        return math.ceil(rounds / self.drift) if self.drift else 1

    def _item_count(self, rounds: int) -> int:
        """Return how many items are ever available in a run of `rounds`, or raise an InputError if it is too large."""
        count = self.alive(rounds - 1).stop
        rates = count * self._epochs(rounds) * (tastes.POOL if self.attributes else 1)
        if count > _RANGES["items"][1] or rates > _MAX_RATES:
            raise InputError(f"{self} is too large for {rounds:,} rounds: it would need {rates:,} rates")
        return count

    def _draw_coefficients(self, key: tuple[int, ...], count: int, contexts: np.ndarray) -> np.ndarray:
        """Draw the log-odds coefficients of `count` items, shape (count, dimensions), seeded by `seed` and `key`.

        Column 0 holds the intercepts, which are shifted so that the initial items' mean click rate is `ctr`.
        """
        rng = np.random.default_rng([self.seed, *key])
        cluster = np.arange(count) % self.clusters
        features = self._features(count)
        cluster_effect = rng.standard_normal(self.clusters)[cluster]
        item_effect = rng.standard_normal(count)
        if self.features:
            weights = rng.standard_normal(self.features)
            item_effect = (item_effect + features @ weights / np.linalg.norm(weights)) / math.sqrt(2)
        effect = math.sqrt(self.cluster_share) * cluster_effect + math.sqrt(1 - self.cluster_share) * item_effect
        coefficients = self.spread * effect[:, None]
        if self.attributes:
            slopes = tastes.draw_tastes(rng, contexts.shape[1] - 1, cluster, features, self.taste)
            coefficients = np.hstack([coefficients, slopes])
        sampled_contexts = contexts[: _CALIBRATION_PAIRS // self.items + 1]
        log_odds = sampled_contexts @ coefficients[: self.items].T
        coefficients[:, 0] += _intercept_for(log_odds, self.ctr)
        return coefficients


def _intercept_for(log_odds: np.ndarray, ctr: float) -> float:
    """Return the constant to add to all the log-odds so that their mean click rate is `ctr`, found by bisection."""
    low, high = -_MAX_INTERCEPT, _MAX_INTERCEPT
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) / 2
        if expit(log_odds + middle).mean() < ctr:
            low = middle
        else:
            high = middle
    return low


def _parse_means(text: str) -> list[float]:
    """Return the click rates in text such as "0.5/0.4x9", where "x9" repeats a rate, or raise a ValueError."""
    runs = []
    for run in text.split("/"):
        mean, _, repeats = run.partition("x")
        runs.append((float(mean), int(repeats or 1)))
    if not all(count > 0 for _, count in runs) or sum(count for _, count in runs) > _RANGES["items"][1]:
        raise ValueError
    return [mean for mean, count in runs for _ in range(count)]


def _format_means(means: Sequence[float]) -> str:
    """Return click rates as text such as "0.5/0.4x9", where "x9" stands for nine equal rates in a row."""
    runs = []
    for mean, equal in groupby(means):
        count = len(list(equal))
        runs.append(f"{mean!r}x{count}" if count > 1 else repr(mean))
    return "/".join(runs)
