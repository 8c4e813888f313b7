"""Encodes the items' categories as a sparse 0/1 matrix."""

from collections import Counter

import numpy as np
import pandas as pd
from scipy import sparse

from clustering.categories import categories_of


def category_matrix(items: pd.DataFrame, most: int) -> tuple[sparse.csr_array, list[str]]:
    """Return a 0/1 matrix of shape (items, categories) that marks each item's categories, and its columns' names.

    It has at most `most` columns, which are the commonest categories.
    """
    categories_by_item = categories_of(items)
    frequencies = Counter(name for categories in categories_by_item for name in categories)
    names = [name for name, _ in frequencies.most_common(most)]
    column_of = {name: column for column, name in enumerate(names)}
    entries: list[tuple[int, int]] = []
    for row, categories in enumerate(categories_by_item):
        entries.extend((row, column_of[name]) for name in categories if name in column_of)
    coordinates = np.array(entries, np.int32).reshape(-1, 2).T
    matrix = sparse.csr_array((np.ones(len(entries), np.float32), coordinates), shape=(len(items), len(names)))
    return matrix, names
