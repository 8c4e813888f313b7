"""Summarises each cluster for people, by its size, its distinctive words and a few example items."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from .clusters import Clusters, column_text
from .words import Words

_WORDS_SHOWN = 6  # A cluster's summary lists at most this many words.
_EXAMPLES_SHOWN = 3  # It also lists at most this many items.
_MIN_LIFT = 1.5  # A distinctive word is more than this many times as common in the cluster as overall.
_MIN_WORD_LENGTH = 4  # Shorter words say little about a cluster.
_FIRST_THAI_CHARACTER = "\u0e00"  # Scripts from here on in Unicode say more in fewer characters.


def _unless_short(word: str) -> str:
    """Return the `word`, or "" if it is too short to describe a cluster. Thai and East Asian words are always kept."""
    if len(word) >= _MIN_WORD_LENGTH or word >= _FIRST_THAI_CHARACTER:
        return word
    return ""


def describe(
    clusterings: Sequence[Clusters], items: pd.DataFrame, popularity: np.ndarray | None = None
) -> list[pd.DataFrame]:
    """Return a table for each clustering, with every cluster's size, distinctive words and examples, largest first.

    Args:
        clusterings: The results of `fit` to describe.
        items: The table of items that they were fitted to.
        popularity: A number for each item. A cluster's most popular items are its examples; by default, its first are.

    Example:
        >>> import clustering
        >>> items = pd.DataFrame({"item": ["alien", "heat", "solaris"], "category": ["sci-fi", "crime", "sci-fi"]})
        >>> describe([clustering.fit("category", items)], items)[0]["examples"].tolist()
        ['alien; solaris', 'heat']
    """
    # Stop words are no more common in one cluster than another, so nltk and scikit-learn need not load.
    words = Words(items, lambda languages: _unless_short)
    has_word = words.counts.sign()
    overall_share = np.asarray(has_word.sum(axis=0)).ravel() / len(items)
    titles_and_ids = zip(column_text(items, "title"), column_text(items, "item"), strict=True)
    titles = [title or item for title, item in titles_and_ids]
    by_popularity = np.arange(len(items)) if popularity is None else np.argsort(-popularity, kind="stable")

    def summary(name: str, members: np.ndarray) -> tuple[str, int, str, str]:
        """Return one cluster's name, size, distinctive words and examples. `members` are its items, by popularity."""
        share = np.asarray(has_word[members].sum(axis=0)).ravel() / len(members)
        if len(members) < len(items):
            scores = share * np.log(np.maximum(share / (_MIN_LIFT * overall_share), 1.0))
        else:  # There is no other cluster to differ from, so the commonest words describe it.
            scores = share
        best_columns = np.argsort(-scores, kind="stable")[:_WORDS_SHOWN]
        best_words = [words.terms[column] for column in best_columns if scores[column] > 0]
        examples = [titles[item] for item in members[:_EXAMPLES_SHOWN]]
        return name, len(members), ", ".join(best_words), "; ".join(examples)

    tables = []
    for clusters in clusterings:
        labels = clusters.labels[by_popularity]
        by_cluster = by_popularity[np.argsort(labels, kind="stable")]
        cluster_ends = np.cumsum(np.bincount(labels))
        members_by_cluster = np.split(by_cluster, cluster_ends[:-1])
        rows = map(summary, clusters.names, members_by_cluster)
        table = pd.DataFrame(rows, columns=["cluster", "items", "words", "examples"])
        tables.append(table.sort_values("items", ascending=False, kind="stable", ignore_index=True))
    return tables
