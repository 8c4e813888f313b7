"""The two textbook contextual bandits, `linucb` and `lints`, as baselines for a run."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bandits import parse_policy
from bandits.features.values import as_word
from bandits.kernels.jit import entry_point
from bandits.personal import attributes as scaling
from bandits.policies.registry import import_policy
from tlbandit.arrays import Floats, Ints
from tlbandit.errors import InputError
from tlbandit.numbers import parse_number

from ..io.table import Ids
from ..schema.features import taken

CONTEXT = "context"  # These policies are given a visitor that has only this attribute: its row of the design matrix.
_MOST_MATRIX_CELLS = 200_000_000
_TIE_BREAK = 1e-9
_INTERCEPT_RIDGE = 1.0


class LinUCB:
    """LinUCB with a ridge regression for each item (Li, Chu, Langford and Schapire, 2010, algorithm 1).

        score(a) = x' A_a^-1 b_a + alpha * sqrt(x' A_a^-1 x),    A_a = ridge * I + sum(x x'),    b_a = sum(reward * x)

    The sums are over item a's impressions, and x is the visitor's context. Its first entry is the intercept, whose
    penalty is always 1. Ties are broken at random.
    """

    def __init__(self, arms: int, rng: np.random.Generator, alpha: float = 1.0, ridge: float = 1.0) -> None:
        is_number = all(type(setting) in (int, float) and math.isfinite(setting) for setting in (alpha, ridge))
        if not (is_number and alpha >= 0 and ridge > 0):
            raise InputError(f"alpha must be a number from 0 up and ridge one above 0, not {alpha} and {ridge}")
        self._arms = arms
        self._rng = rng
        self._alpha = float(alpha)
        self._ridge = float(ridge)
        self._weights = np.empty((0, arms))  # shape (features, items), once the first visitor has shown the features
        self._inverses = np.empty((0, 0, arms))  # of the matrices A, shape (features, features, items)

    def select(self, visitor: Mapping[str, Floats], among: Ints | None = None) -> int:
        """Return the item with the highest score for this visitor, of those `among` if that is given."""
        context = visitor[CONTEXT]
        if not len(self._weights):
            self._start(len(context))
        means, variances = np.zeros((2, self._arms))
        _predict(context, self._weights, self._inverses, means, variances)
        scores = means + self._alpha * self._multipliers() * np.sqrt(np.maximum(variances, 0))
        return int(scores.argmax() if among is None else among[scores[among].argmax()])

    def update(self, arm: int, reward: float, visitor: Mapping[str, Floats]) -> None:
        """Add one impression to the item's regression."""
        _learn(visitor[CONTEXT], self._weights, self._inverses, arm, float(reward), np.zeros(len(self._weights)))

    def _multipliers(self) -> Floats:
        """Return each item's m in score = mean + m * alpha * standard error. For LinUCB it is 1, plus a tie-breaker."""
        return 1 + _TIE_BREAK * self._rng.random(self._arms)

    def _start(self, width: int) -> None:
        if width * width * self._arms > _MOST_MATRIX_CELLS:
            raise InputError(
                f"linucb and lints keep a matrix for each item, and {self._arms:,} items with {width:,} features are "
                "too many; choose fewer columns with --attribute"
            )
        penalties = np.append(_INTERCEPT_RIDGE, np.full(width - 1, self._ridge))
        self._weights = np.zeros((width, self._arms))
        self._inverses = np.repeat(np.diag(1 / penalties)[:, :, None], self._arms, axis=2)


class LinTS(LinUCB):
    """Linear Thompson sampling (Agrawal and Goyal, 2013), with the regressions of `LinUCB`.

        score(a) = x' theta_a,    theta_a ~ Normal(A_a^-1 b_a, alpha^2 A_a^-1)

    Only that one projection of each draw is needed, so it is drawn directly.
    """

    def __init__(self, arms: int, rng: np.random.Generator, alpha: float = 0.25, ridge: float = 1.0) -> None:
        super().__init__(arms, rng, alpha, ridge)

    def _multipliers(self) -> Floats:
        return self._rng.standard_normal(self._arms)


LINEAR_BANDITS = {"linucb": LinUCB, "lints": LinTS}


def parse_linear_bandit(name: str) -> Any:
    """Return the policy for a name such as "linucb:0.5" or "lints:alpha=0.1:ridge=10", or None if it is another's."""
    base, *settings = (word.strip().lower() for word in name.split(":"))
    if base not in LINEAR_BANDITS:
        return None
    if settings and "=" not in settings[0]:
        settings[0] = f"alpha={settings[0]}"
    class_name = f"{__name__}.{LINEAR_BANDITS[base].__name__}"
    try:
        policy: Any = parse_policy(":".join([class_name, *settings]), import_policy)
        policy(1, None)  # This checks the settings before any data is read.
    except InputError as error:
        raise InputError(str(error).replace(class_name, base)) from None
    return policy


def design_matrix(attributes: Mapping[str, Ids], visitors: Ints) -> Floats:
    """Return these visitors' contexts: a 1, each number as a standard score, and a 0 or 1 for each common name."""
    blocks = [np.ones((len(visitors), 1))]
    for name, values in taken(attributes, visitors).items():
        cells = _without_stray_words(values)
        try:
            scheme = scaling.learn_scheme(pd.DataFrame({name: cells[values.codes]}))
        except InputError:  # These visitors do not differ in it, or each has a name of their own.
            continue
        block = np.array([scaling.encode(scheme, {name: value}) for value in cells], float)[values.codes]
        blocks.append(block > 0 if "levels" in scheme[name] else (block - block.mean()) / (block.std() or 1))
    return np.hstack(blocks)


def _without_stray_words(values: Ids) -> np.ndarray:
    """Return a column's distinct values. If most of its rows hold numbers, words such as "n/a" count as missing."""
    words = np.array([as_word(value) for value in values.names], object)
    is_number = np.isfinite([parse_number(word) for word in words])
    is_word = ~is_number & (words != "")
    if is_number[values.codes].sum() > is_word[values.codes].sum():
        words[is_word] = ""
    return words


@entry_point()
def _predict(context: Floats, weights: Floats, inverses: Floats, means: Floats, variances: Floats) -> None:
    """Add each item's predicted reward to `means`, and its x' A^-1 x to `variances`, skipping the context's zeros."""
    item_count = len(means)
    for first in range(len(context)):
        if context[first] == 0:
            continue
        for item in range(item_count):
            means[item] += context[first] * weights[first, item]
        for second in range(first + 1):
            product = context[first] * context[second] * (1 if first == second else 2)
            if product != 0:
                for item in range(item_count):
                    variances[item] += product * inverses[first, second, item]


@entry_point()
def _learn(context: Floats, weights: Floats, inverses: Floats, item: int, reward: float, direction: Floats) -> None:
    """Update one item's weights and inverse for one more row, by the Sherman-Morrison formula.

    `direction` is room for A^-1 x, and must be all zeros.
    """
    width = len(context)
    residual = reward
    denominator = 1.0
    for first in range(width):
        residual -= context[first] * weights[first, item]
        if context[first] != 0:
            for second in range(width):
                direction[second] += inverses[first, second, item] * context[first]
    for first in range(width):
        denominator += context[first] * direction[first]
    for first in range(width):
        gain = direction[first] / denominator
        weights[first, item] += gain * residual
        for second in range(width):
            inverses[first, second, item] -= gain * direction[second]
