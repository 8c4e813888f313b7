"""Builds clusters from what the user supplies: a mapping from items to clusters, or a scikit-learn estimator."""

from typing import Any

import numpy as np
import pandas as pd

from tlbandit.errors import InputError

from .categories import UNCATEGORISED
from .clusters import Clusters, column_text

_NOISE_LABEL = -1  # Estimators such as DBSCAN give this label to points that belong to no cluster.


def is_own(given: Any) -> bool:
    """Return whether `given` is a user-supplied clustering: an estimator with `fit_predict`, or a mapping."""
    is_mapping = hasattr(given, "items") and not isinstance(given, pd.DataFrame)
    return hasattr(given, "fit_predict") or is_mapping


def by_own(given: Any, items: pd.DataFrame, seed: int) -> Clusters:
    """Return the items' clusters according to `given`, a scikit-learn estimator or a mapping from ID to cluster."""
    if hasattr(given, "fit_predict"):
        return _by_estimator(given, items, seed)
    return _by_mapping(given, items)


def _by_mapping(mapping: Any, items: pd.DataFrame) -> Clusters:
    """Return the clusters that a `mapping` from item ID to cluster name defines. IDs are compared as text.

    Items that the mapping lacks form one cluster. If they are more than half, an `InputError` is raised.
    """
    cluster_by_id = {str(item).strip(): str(name) for item, name in mapping.items() if pd.notna(name)}
    ids = column_text(items, "item")
    matched = sum(item in cluster_by_id for item in ids)
    if 2 * matched < len(ids):
        example = f"IDs like {next(iter(cluster_by_id))!r}" if cluster_by_id else "no IDs"
        raise InputError(
            f"your clustering has only {matched:,} of the {len(ids):,} items. It has {example}, "
            f"and the data like {ids[0]!r}"
        )
    return Clusters.named([cluster_by_id.get(item, UNCATEGORISED) for item in ids])


def _by_estimator(template: Any, items: pd.DataFrame, seed: int) -> Clusters:
    """Return the clusters that a copy of the scikit-learn estimator `template` finds among the items.

    It is fitted to the `vector` column if there is one, and otherwise to LSA embeddings of the items' text. Items that
    have no vector or text, and those that it labels as noise, form one cluster.
    """
    from sklearn.base import clone  # This is slow to import.

    from .topics import text_points
    from .vectors import vector_points

    has_point, points = vector_points(items) if "vector" in items else text_points(items, seed)
    estimator = clone(template, safe=False)
    name = type(template).__name__
    if 2 * has_point.sum() < len(items):
        raise InputError(f"{name} needs vectors or text, but only {has_point.sum():,} of {len(items):,} items have any")
    parameters = estimator.get_params() if hasattr(estimator, "get_params") else {}
    missing_seeds = {key: seed for key, value in parameters.items() if key.endswith("random_state") and value is None}
    if missing_seeds:
        estimator.set_params(**missing_seeds)
    try:
        labels = np.asarray(estimator.fit_predict(points))
    except ValueError as error:
        raise InputError(f"{name} failed on the items: {error}") from error
    names = np.full(len(items), UNCATEGORISED, object)
    names[has_point] = [UNCATEGORISED if label == _NOISE_LABEL else f"{name}-{label}" for label in labels.tolist()]
    return Clusters.named(names.tolist())
