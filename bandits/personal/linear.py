"""Defines the SVD and EASE recommenders, whose scores are linear in the visitor's 0/1 vector of chosen items."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg, sparse

from tlbandit.errors import InputError

from ..features.low_rank import leading_directions
from .model import Model, Parts, Training, Visitor, because_of

_BLOCK_ROWS = 1_000  # Large matrix products are computed this many rows at a time, to save memory.
_DEFAULT_RANK = 20  # The SVD keeps this many singular vectors, unless its setting says otherwise.
_MAX_RANK = 1_000
_MAX_INVERSE_SIZE = 20_000  # EASE refuses to invert a dense matrix with more rows than this.


class Svd(Model):
    """Recommends by a truncated singular value decomposition of the user-item matrix (from Cho's lecture).

        scores = V V' x

    Here x is the visitor's 0/1 vector of chosen items, and V holds the leading right singular vectors, shape
    (items, rank). The one setting is the rank.
    """

    name = "svd"
    most_settings = 1

    @classmethod
    def learn(cls, training: Training, *settings: Any) -> Parts:
        """Return the user-item matrix's leading right singular vectors as "directions", shape (items, rank)."""
        rank = settings[0] if settings else _DEFAULT_RANK
        if rank > _MAX_RANK:
            raise InputError(f"svd: the rank can be {_MAX_RANK:,} at most")
        return {"directions": leading_directions(training.hits, rank, training.seed)}

    def scores(self, visitor: Visitor) -> np.ndarray | None:
        """Return the low-rank reconstruction of the visitor's choices, shape (items,), or None if they made none."""
        if not visitor.history:
            return None
        directions = self.parts["directions"]
        coordinates = directions[visitor.liked].sum(axis=0)
        return directions @ coordinates

    def reason(self, visitor: Visitor, item: int, titles: Sequence[str]) -> str:
        """Return a phrase that names the visitor's items which add most to the `item`'s score, or "" if none does."""
        directions = self.parts["directions"]
        contributions = directions[visitor.liked] @ directions[item]
        return because_of(visitor.liked, contributions, titles)


class Ease(Model):
    """Recommends by EASE, which predicts each item by a ridge regression on all the other items.

    See Steck (2019), "Embarrassingly shallow autoencoders for sparse data". With X the 0/1 user-item matrix, and x the
    visitor's row,

        P = (X'X + ridge * I)^-1,    B_ij = -P_ij / P_jj,    score(j) = sum_i x_i * B_ij

    for each item j that the visitor has not chosen. With fewer users than items, the smaller matrix is inverted:

        K = (XX' + ridge * I)^-1,    B_ij = X_i' K X_j / (1 - X_j' K X_j),    where X_j is item j's column

    The one setting is the ridge penalty.
    """

    name = "ease"
    most_settings = 1
    whole_settings = False

    @classmethod
    def refusal(cls, users: int, items: int) -> str:
        """Return an error message if EASE would have to invert too large a matrix for this data, and otherwise ""."""
        size = min(users, items)
        if size <= _MAX_INVERSE_SIZE:
            return ""
        return (
            f"ease would invert a {size:,} x {size:,} matrix, and its limit is {_MAX_INVERSE_SIZE:,}; use svd, "
            "item-knn or taste"
        )

    @classmethod
    def learn(cls, training: Training, *settings: Any) -> Parts:
        """Return EASE's "weights", shape (items, items), or their factors if there are fewer users than items."""
        hits = training.hits
        user_count, item_count = hits.shape
        ridge = settings[0] if settings else default_ridge(hits)
        if item_count <= user_count:
            weights = invert(gram(hits), ridge)
            weights /= -weights.diagonal().copy()
            return {"weights": weights}
        by_item = hits.T.tocsr()
        inverse = invert(gram(by_item), ridge)
        blocks = (by_item[start : start + _BLOCK_ROWS] for start in range(0, item_count, _BLOCK_ROWS))
        leverage = np.concatenate([block.multiply(block @ inverse).sum(axis=1) for block in blocks])
        return {"inverse": inverse, "by_item": by_item, "scale": 1 / (1 - leverage)}

    def scores(self, visitor: Visitor) -> np.ndarray | None:
        """Return, for each item, the sum of its weights on the visitor's items, or None if they have chosen none."""
        if not visitor.history:
            return None
        if "weights" in self.parts:
            return self.parts["weights"][visitor.liked].sum(axis=0)
        by_item = self.parts["by_item"]
        overlap_by_user = by_item[visitor.liked].sum(axis=0)
        user_weights = self.parts["inverse"] @ overlap_by_user
        return (by_item @ user_weights) * self.parts["scale"]

    def reason(self, visitor: Visitor, item: int, titles: Sequence[str]) -> str:
        """Return a phrase that names the visitor's items which add most to the `item`'s score, or "" if none does."""
        if "weights" in self.parts:
            contributions = self.parts["weights"][visitor.liked, item]
        else:
            by_item = self.parts["by_item"]
            user_weights = (by_item[[item]] @ self.parts["inverse"])[0]
            contributions = by_item[visitor.liked] @ user_weights
        return because_of(visitor.liked, contributions, titles)


def default_ridge(hits: sparse.csr_array) -> float:
    """Return the default ridge penalty for a user-item matrix: half the square root of its number of ones, at least 1.

    That is 500 on MovieLens-1M, which is the usual value for EASE there.
    """
    return max(np.sqrt(hits.nnz) / 2, 1.0)


def gram(rows: sparse.csr_array) -> np.ndarray:
    """Return the dense Gram matrix X'X of the sparse matrix X given as `rows`, shape (columns, columns).

    For a 0/1 matrix, entry (i, j) is the number of rows in which columns i and j are both 1.
    """
    column_count = rows.shape[1]
    product = np.empty((column_count, column_count), np.float32)
    by_column = rows.T.tocsr()
    for start in range(0, column_count, _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        product[block] = (by_column[block] @ rows).toarray()
    return product


def invert(symmetric: np.ndarray, ridge: float) -> np.ndarray:
    """Return the inverse of `symmetric + ridge * I`. The matrix that is passed in is overwritten, to save memory."""
    symmetric[np.diag_indices_from(symmetric)] += ridge
    # The transpose is the same matrix in Fortran order, which LAPACK can invert without a copy.
    inverse = linalg.inv(symmetric.T, overwrite_a=True, check_finite=False)
    return np.ascontiguousarray(inverse.T)
