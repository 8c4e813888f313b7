"""The truncated SVD of a user-item matrix, used by `bandits.personal` and by the contextual policy's history model."""

import numpy as np
from scipy import sparse

# The right singular vectors of a user-item matrix X are the eigenvectors of its Gram matrix X'X. Up to this many items
# that matrix is small, and using it avoids the left singular vectors, whose size grows with the users.
_MOST_ITEMS_FOR_GRAM = 500


def leading_directions(hits: sparse.csr_array, rank: int, seed: int) -> np.ndarray:
    """Return the `rank` leading right singular vectors of a user-item matrix, as columns of shape (items, rank).

    A small matrix gives fewer columns, and one without any entry gives a single column of zeros.
    """
    if not hits.nnz:
        return np.zeros((hits.shape[1], 1), np.float32)
    if hits.shape[1] <= _MOST_ITEMS_FOR_GRAM:
        precise = hits.astype(float)
        _, vectors = np.linalg.eigh((precise.T @ precise).toarray())
        return vectors[:, -min(rank, *hits.shape) :].astype(np.promote_types(hits.dtype, np.float32))
    if rank >= min(hits.shape):  # The sparse solver cannot find every vector, and the matrix has few rows anyway.
        _, _, right_vectors = np.linalg.svd(hits.toarray(), full_matrices=False)
        return right_vectors.T
    from scipy.sparse.linalg import svds

    start = np.random.default_rng(seed).random(min(hits.shape)).astype(hits.dtype)
    _, _, right_vectors = svds(hits, rank, v0=start)
    return right_vectors.T
