"""Runs k-means reproducibly, and uses it to cluster items by the embeddings that the user supplies."""

import warnings

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from tlbandit.errors import InputError

from .clusters import Clusters, name_found


def fit_kmeans(points: np.ndarray, count: int, seed: int, starts: int = 4) -> KMeans:
    """Return k-means with `count` clusters, fitted to `points` of shape (rows, dimensions).

    Of `starts` random initialisations, the one with the least inertia, sum_i |x_i - nearest centre| ** 2, is kept.
    """
    # With more threads, the order of floating-point sums would change the clusters.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Identical points just give fewer clusters.
        return KMeans(count, n_init=starts, random_state=seed).fit(points)


def by_vectors(items: pd.DataFrame, count: int, seed: int) -> Clusters:
    """Return up to `count` k-means clusters of the items' embeddings.

    `items["vector"]` holds an array for each item, or None. Items without one join the smallest cluster.
    """
    has_vector, points = vector_points(items)
    if len(points) < max(count, len(items) / 2):
        raise InputError(
            f"vectors:{count} needs embeddings (--vectors FILE), but only {len(points):,} of {len(items):,} "
            "items have one"
        )
    kmeans = fit_kmeans(points, count, seed)

    def assign(new_items: pd.DataFrame) -> list[str]:
        is_known, new_points = vector_points(new_items)
        labels = kmeans.predict(new_points) if len(new_points) else np.empty(0, int)
        return name_found("vectors", is_known, labels, kmeans.labels_)

    return Clusters.named(name_found("vectors", has_vector, kmeans.labels_, kmeans.labels_), assign)


def vector_points(items: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the items that have a `vector`, and those vectors, shape (those items, dimensions)."""
    vectors = items.get("vector", pd.Series([None] * len(items)))
    has_vector = vectors.notna().to_numpy()
    return has_vector, np.array(vectors[has_vector].tolist(), np.float32)
