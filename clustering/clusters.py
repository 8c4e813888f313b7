"""Defines `Clusters`, the result of every clustering method, and two helpers that the methods share."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from tlbandit.errors import InputError


@dataclass(frozen=True)
class Clusters:
    """An assignment of each item to one named cluster, as `fit` returns it.

    Args:
        labels: Each item's cluster as an index into `names`, shape (items,).
        names: The name of each cluster.
        assign: A function that returns the cluster name for each row of a table of new items, or None if the method
            cannot place new items.

    Example:
        >>> import clustering
        >>> items = pd.DataFrame({"item": ["alien", "heat", "solaris"], "category": ["sci-fi", "crime", "sci-fi"]})
        >>> clustering.fit("category", items).place(category="Crime|Drama")
        'crime'
    """

    labels: np.ndarray
    names: list[str]
    assign: Callable[[pd.DataFrame], list[str]] | None = field(default=None, compare=False, repr=False)

    @classmethod
    def named(cls, names: list[str], assign: Callable[[pd.DataFrame], list[str]] | None = None) -> "Clusters":
        """Return the clusters in which item i belongs to the one called `names[i]`, numbered by first appearance.

        `names` has an entry for each item. `assign`, if given, returns the cluster names for a table of new items.
        """
        labels, distinct_names = pd.factorize(pd.Series(names, dtype=object))
        return cls(labels.astype(np.int32), list(distinct_names), assign)

    @property
    def assignment(self) -> list[str]:
        """Return the name of each item's cluster, in the order of the items."""
        return [self.names[label] for label in self.labels]

    def place(self, **item: object) -> str:
        """Return the name of the cluster for a new `item`, given by any of its columns: `place(title="Heat")`."""
        if self.assign is None:
            raise InputError("these clusters were not fitted to anything that could place a new item")
        row = pd.DataFrame({column: [value] for column, value in item.items()}, index=[0])
        return self.assign(row)[0]

    def shuffled(self, rng: np.random.Generator) -> "Clusters":
        """Return clusters of the same sizes, to which `rng` assigns the items at random. They serve as a control."""
        return Clusters.named([f"shuffled-{label + 1}" for label in rng.permutation(self.labels)])


def name_found(method: str, known: np.ndarray, found: np.ndarray, fitted: np.ndarray) -> list[str]:
    """Return a cluster name, such as "kmeans-3", for each item. Items without a label join the smallest cluster.

    Args:
        method: The prefix of the names.
        known: Whether each item had the text or vector that the model needs, shape (items,).
        found: The model's labels for those items, shape (known items,).
        fitted: The labels of the items that the model was fitted to, which decide which cluster is the smallest.
    """
    used_labels, sizes = np.unique(fitted, return_counts=True)
    labels = np.full(len(known), used_labels[sizes.argmin()])
    labels[known] = found
    return [f"{method}-{label + 1}" for label in labels]


def column_text(items: pd.DataFrame, column: str) -> list[str]:
    """Return a column's values as stripped strings, with "" for a missing value, or for all if it does not exist."""
    if column not in items:
        return [""] * len(items)
    return items[column].astype("string").fillna("").str.strip().tolist()
