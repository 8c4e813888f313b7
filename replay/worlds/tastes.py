"""The visitors of a synthetic world, and how their attributes change each item's log odds."""

import numpy as np
import pandas as pd

POOL = 2_000  # visitors
_LEVELS, _KEENNESS, _BY_FEATURES = (3, 5, 8), 0.3, 0.85  # the last is the share of the variance of tastes


def visitors(attributes: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Names and numbers in turn; and centred traits that stand for them, whose variances add up to 1."""
    rng, columns, traits = np.random.default_rng([seed, 0, 1]), {}, []
    for number in range(attributes):
        if number % 2:
            values = rng.standard_normal((POOL, 1))
            columns[f"attribute_{number + 1}"] = np.round(40 + 12 * values[:, 0], 1).astype(str)
        else:
            level = rng.integers(count := _LEVELS[number // 2 % len(_LEVELS)], size=POOL)
            columns[f"attribute_{number + 1}"], values = np.array(list("abcdefgh"))[level], np.eye(count)[level]
        traits.append((values - values.mean(axis=0)) / np.sqrt(attributes * values.var(axis=0).sum()))
    return pd.DataFrame(columns), np.hstack(traits)


def draw_tastes(
    rng: np.random.Generator, width: int, cluster: np.ndarray, features: np.ndarray, spread: float
) -> np.ndarray:
    """[item, trait]. An item's cluster counts as one more of its features."""
    count = features.shape[1]
    shared = rng.standard_normal((cluster.max() + 1, width))[cluster] + features @ rng.standard_normal((count, width))
    own = rng.standard_normal(shared.shape)
    return _KEENNESS * rng.standard_normal(width) + spread * (
        np.sqrt(_BY_FEATURES / (count + 1)) * shared + np.sqrt(1 - _BY_FEATURES) * own
    )
