"""What each cluster contains, in a form for people."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from .clusters import Clusters, column_text

_WORDS, _EXAMPLES = 6, 3


def describe(
    clusterings: Sequence[Clusters], items: pd.DataFrame, popularity: np.ndarray | None = None
) -> list[pd.DataFrame]:
    """For each clustering: every cluster's size, telling words and most popular titles, largest first."""
    presence, spellings = sparse.csr_matrix((len(items), 0)), []
    if any(any(column_text(items, column)) for column in ("title", "text", "tags", "category")):
        from .words import Words  # slow to import

        words = Words(items)
        presence, spellings = words.counts.sign(), words.spellings()
    overall = np.asarray(presence.sum(axis=0)).ravel() / len(items)
    pairs = zip(column_text(items, "title"), column_text(items, "item"), strict=True)
    titles = [title or item for title, item in pairs]
    ranked = np.arange(len(items)) if popularity is None else np.argsort(-popularity, kind="stable")

    def row(name: str, members: np.ndarray) -> tuple[str, int, str, str]:
        share = np.asarray(presence[members].sum(axis=0)).ravel() / len(members)
        telling = share * np.log(np.maximum(share / overall, 1.0)) if len(members) < len(items) else share
        best = [spellings[word] for word in np.argsort(-telling, kind="stable")[:_WORDS] if telling[word] > 0]
        return name, len(members), ", ".join(best), "; ".join(titles[item] for item in members[:_EXAMPLES])

    tables = []
    for clusters in clusterings:
        labels = clusters.labels[ranked]
        groups = np.split(ranked[np.argsort(labels, kind="stable")], np.cumsum(np.bincount(labels))[:-1])
        table = pd.DataFrame(
            map(row, clusters.names, groups), columns=["cluster", "items", "words", "examples"]
        )
        tables.append(table.sort_values("items", ascending=False, kind="stable", ignore_index=True))
    return tables
