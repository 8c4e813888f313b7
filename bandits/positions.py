"""Positions on a page: how they are numbered, which ones await feedback, and how their effect is estimated."""

from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .request import NO_PAGE

LAST_POSITION = 32  # Positions further down the page count as this one.
_MOST_PENDING = 1_000  # This many positions are remembered for each item.
_MOST_DENSE_CELLS = 100_000
_MOST_NEWTON_STEPS = 100


def positions_on(length: int, k: int) -> Sequence[int]:
    """Return the positions to record for a page of `length` items, or `NO_PAGE` if only `k` = 1 item was requested."""
    if k == 1:
        return [NO_PAGE] * length
    if length <= LAST_POSITION:
        return range(1, length + 1)
    return [min(position, LAST_POSITION) for position in range(1, length + 1)]


class PendingPositions(dict[Hashable, deque[int]]):
    """The positions of each item's picks whose `update` is still to come, oldest first."""

    def expect(self, item: Hashable, position: int) -> None:
        """Remember that the item was picked for this position."""
        if item not in self:
            self[item] = deque(maxlen=_MOST_PENDING)
        self[item].append(position)

    def settle(self, item: Hashable) -> None:
        """Forget the item's oldest pending position, since its feedback has come."""
        self[item].popleft()
        if not self[item]:
            del self[item]


@dataclass(frozen=True)
class PositionEffects:
    """The factor by which each position multiplies an item's rate, with its uncertainty."""

    factors: np.ndarray  # by position; 1 on average over the impressions
    error: np.ndarray  # a square root of the covariance matrix of their logarithms


def fit_positions(item: np.ndarray, position: np.ndarray, reward: np.ndarray, shown: np.ndarray) -> PositionEffects:
    """Return the positions' factors in the model  E[reward] = shown * appeal[item] * factor[position].

    This is a conditional Poisson regression on where each item's rewards fell, in which the item's appeal cancels out.
    A standard normal prior on the log factors keeps them finite, and leaves their uncertainty large where the counts
    cannot tell a position from its items. All four arrays have an entry for each pair of an item and a position.
    """
    shape = (item.max() + 1, position.max() + 1)
    is_dense = shape[0] * shape[1] < _MOST_DENSE_CELLS  # A served bandit refits while a request waits.
    if is_dense:
        impressions = np.bincount(item * shape[1] + position, shown, shape[0] * shape[1]).reshape(shape)
    else:
        impressions = sparse.csr_array((shown, (item, position)))
    item_rewards = np.bincount(item, reward)
    position_rewards = np.bincount(position, reward)
    log_factors = np.zeros(shape[1])
    for _ in range(_MOST_NEWTON_STEPS):
        exposure = impressions * np.exp(log_factors)
        shares = exposure * (1 / np.maximum(exposure.sum(axis=1), 1e-300))[:, None]
        expected = shares.T @ item_rewards
        within_items = shares.T @ (shares * item_rewards[:, None])
        information = np.diag(expected + 1) - (within_items if is_dense else within_items.toarray())
        step = np.linalg.solve(information, position_rewards - expected - log_factors)
        log_factors += step / max(1.0, np.abs(step).max())
        if np.abs(step).max() < 1e-6:
            break
    position_shares = impressions.sum(axis=0) / shown.sum()
    factors = np.exp(log_factors) / (position_shares @ np.exp(log_factors))
    rescaling = np.eye(len(factors)) - position_shares * factors
    return PositionEffects(factors, rescaling @ np.linalg.cholesky(np.linalg.inv(information)))


def usual_factors(slate: int) -> np.ndarray:
    """Return default position effects for data that cannot identify them: DCG's discount, 1 / log2(1 + position)."""
    return 1 / np.log2(np.arange(slate) + 2)
