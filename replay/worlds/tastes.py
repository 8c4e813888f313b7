"""Generates a synthetic world's visitors, and the coefficients by which their context changes each item's log-odds."""

import numpy as np
import pandas as pd

POOL = 2_000  # A world with attributes has this many distinct visitors.
_LEVEL_COUNTS = (3, 5, 8)  # The categorical attributes take these numbers of levels in turn.
_MAIN_EFFECT_SD = 0.3  # This is the standard deviation of the part of a coefficient that all items share.
_EXPLAINED_SHARE = 0.85  # Clusters and features explain this share of the variance of coefficients between items.


def visitors(attributes: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the attributes of `POOL` random visitors as text, and their context vectors, shape (POOL, dimensions).

    The attributes are categorical and numeric in turn. In the context vectors, the categorical ones are one-hot
    encoded, every column is centred, and the columns' variances add up to 1.
    """
    rng = np.random.default_rng([seed, 0, 1])
    columns = {}
    contexts = []
    for number in range(attributes):
        name = f"attribute_{number + 1}"
        if number % 2:
            values = rng.standard_normal((POOL, 1))
            columns[name] = np.round(40 + 12 * values[:, 0], 1).astype(str)
        else:
            level_count = _LEVEL_COUNTS[number // 2 % len(_LEVEL_COUNTS)]
            level = rng.integers(level_count, size=POOL)
            columns[name] = np.array(list("abcdefgh"))[level]
            values = np.eye(level_count)[level]
        centred = values - values.mean(axis=0)
        contexts.append(centred / np.sqrt(attributes * values.var(axis=0).sum()))
    return pd.DataFrame(columns), np.hstack(contexts)


def draw_tastes(
    rng: np.random.Generator, width: int, cluster: np.ndarray, features: np.ndarray, spread: float
) -> np.ndarray:
    """Draw each item's log-odds coefficients on a context vector of `width` dimensions, shape (items, width).

    A coefficient is a main effect that all items share, plus an item's deviation with standard deviation `spread`.
    Most of the deviation is explained by the item's `features`, shape (items, features), and by its `cluster`, shape
    (items,), which counts as one more feature.
    """
    feature_count = features.shape[1]
    from_cluster = rng.standard_normal((cluster.max() + 1, width))[cluster]
    explained = from_cluster + features @ rng.standard_normal((feature_count, width))
    residual = rng.standard_normal(explained.shape)
    main_effect = _MAIN_EFFECT_SD * rng.standard_normal(width)
    deviation = np.sqrt(_EXPLAINED_SHARE / (feature_count + 1)) * explained + np.sqrt(1 - _EXPLAINED_SHARE) * residual
    return main_effect + spread * deviation
