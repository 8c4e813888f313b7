"""Recommends items by their text and categories, so that it can also offer items that no one has chosen."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from clustering.languages import stemmer
from clustering.words import Words
from tlbandit.errors import InputError

from .features import category_matrix
from .model import Model, Parts, Training, Visitor, because_of

_MAX_CATEGORIES = 5_000  # Only the commonest categories are features.
_SCORE_DECIMALS = 5  # Scores are rounded, so that equally similar items tie and popularity orders them.


class Content(Model):
    """Recommends the items whose text and categories most resemble the visitor's items (content-based filtering).

        score(i) = sum over the visitor's items j of cosine(profile_i, profile_j)

    An item's profile joins the TF-IDF vector of its words to that of its categories, and the two have equal weight.
    """

    name = "content"
    offers_unchosen = True

    @classmethod
    def learn(cls, training: Training, *settings: Any) -> Parts:
        """Return the items' TF-IDF "profiles", a sparse matrix of shape (items, features) with rows of length 1."""
        from sklearn.feature_extraction.text import TfidfTransformer  # This is slow to import.
        from sklearn.preprocessing import normalize

        word_counts = Words(training.items.drop(columns="category", errors="ignore"), stemmer).counts
        categories, _ = category_matrix(training.items, _MAX_CATEGORIES)
        blocks = [block for block in (word_counts, categories) if block.nnz]
        if not blocks:
            raise InputError("content needs items with categories, or with words in common: give an item file")
        profiles = sparse.hstack([TfidfTransformer(sublinear_tf=True).fit_transform(block) for block in blocks])
        return {"profiles": sparse.csr_array(normalize(profiles), dtype=np.float32)}

    def scores(self, visitor: Visitor) -> np.ndarray | None:
        """Return each item's summed cosine similarity to the visitor's items, or None if they have chosen none."""
        if not visitor.history:
            return None
        profiles = self.parts["profiles"]
        visitor_profile = profiles[visitor.liked].sum(axis=0)
        return (profiles @ visitor_profile).round(_SCORE_DECIMALS)

    def reason(self, visitor: Visitor, item: int, titles: Sequence[str]) -> str:
        """Return a phrase that names the visitor's items which most resemble the `item`, or "" if none does."""
        profiles = self.parts["profiles"]
        similarities = profiles[visitor.liked] @ profiles[[item]].toarray()[0]
        return because_of(visitor.liked, similarities, titles, verb="resembles")
