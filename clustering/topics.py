"""Clusters items by their text, with k-means on LSA embeddings or with LDA."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from threadpoolctl import threadpool_limits

from tlbandit.errors import InputError, counted

from .clusters import Clusters, column_text, name_found
from .languages import stemmer
from .vectors import fit_kmeans
from .words import TEXT_COLUMNS, Words

# A fitted model maps word counts, shape (items, terms), to a cluster label for each item.
Predict = Callable[[sparse.csr_matrix], np.ndarray]

# For k-means, LSA keeps two dimensions for each cluster, within these limits.
_MIN_LSA_DIMENSIONS = 10
_MAX_LSA_DIMENSIONS = 100
_ESTIMATOR_LSA_DIMENSIONS = 50  # A user's estimator gets this many, since its number of clusters is unknown.


def _stemmed_words(items: pd.DataFrame) -> Words:
    """Return the vocabulary of the items' stemmed words, with each item's word counts."""
    return _stemmed_columns(tuple(tuple(column_text(items, column)) for column in TEXT_COLUMNS))


@lru_cache(1)
def _stemmed_columns(columns: tuple[tuple[str, ...], ...]) -> Words:
    """Return the stemmed vocabulary and word counts of a catalogue, given the values of each of its `TEXT_COLUMNS`.

    The last result is cached, since a run fits many clusterings to one catalogue and stemming is slower than k-means.
    """
    return Words(pd.DataFrame(dict(zip(TEXT_COLUMNS, columns, strict=True))), stemmer)


def by_text(items: pd.DataFrame, method: str, count: int, seed: int) -> Clusters:
    """Return up to `count` clusters of the items, found in their text by the `method` "kmeans" or "lda".

    Items that have no word of the vocabulary join the smallest cluster.
    """
    words = _stemmed_words(items)
    has_words = words.counts.getnnz(axis=1) > 0
    if has_words.sum() < max(count, len(items) / 2):
        raise InputError(
            f"{method}:{count} needs text, but only {has_words.sum():,} of {counted(len(items), 'item')} share a word "
            "with another; give titles, categories or text in an item file (--items), or synopses (--text)"
        )
    fit_model = {"kmeans": _fit_kmeans, "lda": _fit_lda}[method]
    with threadpool_limits(1):  # With more threads, the order of floating-point sums would change the clusters.
        predict = fit_model(words.counts[has_words], count, seed)
        labels = predict(words.counts[has_words])

    def assign(new_items: pd.DataFrame) -> list[str]:
        counts = words.count(new_items)
        is_known = counts.getnnz(axis=1) > 0
        return name_found(method, is_known, predict(counts)[is_known], labels)

    return Clusters.named(name_found(method, has_words, labels, labels), assign)


def text_points(items: pd.DataFrame, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the items that have usable words, and their LSA embeddings, shape (those items, dimensions)."""
    counts = _stemmed_words(items).counts
    has_words = counts.getnnz(axis=1) > 0
    if not has_words.any():
        return has_words, np.empty((0, 1))
    with threadpool_limits(1):
        lsa = _fit_lsa(counts[has_words], _ESTIMATOR_LSA_DIMENSIONS, seed)
        points = lsa.transform(counts[has_words])
    if sparse.issparse(points):
        points = points.toarray()
    return has_words, points


def _fit_lsa(counts: sparse.csr_matrix, dimensions: int, seed: int) -> Any:
    """Return a fitted scikit-learn pipeline that maps word counts, shape (items, terms), to embeddings of length 1.

    This is latent semantic analysis (Deerwester et al., 1990). With V the leading right singular vectors of X,

        X_dw = (1 + ln count_dw) * idf_w, scaled to unit rows;    embedding_d = X_d V / |X_d V|

    On raw TF-IDF nearly all items are equally far apart, so that k-means would put them all in one cluster.
    """
    steps = [TfidfTransformer(sublinear_tf=True)]
    if counts.shape[1] > 1:
        steps.append(TruncatedSVD(min(dimensions, *counts.shape), random_state=seed))
    steps.append(Normalizer())
    with np.errstate(invalid="ignore", divide="ignore"):  # Identical items have no variance to explain.
        return make_pipeline(*steps).fit(counts)


def _fit_kmeans(counts: sparse.csr_matrix, count: int, seed: int) -> Predict:
    """Fit `count` k-means clusters to LSA embeddings of word `counts`, and return a function from counts to labels."""
    dimensions = min(_MAX_LSA_DIMENSIONS, max(2 * count, _MIN_LSA_DIMENSIONS))
    lsa = _fit_lsa(counts, dimensions, seed)
    kmeans = fit_kmeans(lsa.transform(counts), count, seed)
    return lambda new_counts: kmeans.predict(lsa.transform(new_counts))


def _fit_lda(counts: sparse.csr_matrix, count: int, seed: int) -> Predict:
    """Fit `count` LDA topics to word `counts`, and return a function from counts to each item's strongest topic."""
    from .lda import Topics  # gensim is slow to import, and k-means does not need it.

    return Topics(counts, count, seed).strongest
