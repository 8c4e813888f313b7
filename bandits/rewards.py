"""The rules for a reported reward: it counts once, it needs an impression, and it cannot outweigh all the others."""

import hashlib
import math
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Mapping

import numpy as np

REMEMBERED_CLICKS = 200_000
# A policy learns from an amount up to this multiple of the reward scale, or of the item's largest amount so far.
LARGEST_STEP = 4.0
ROUNDING = 1e-9  # Counts that differ by less than this are equal.


def token_of(decision_id: str, item: Hashable) -> str:
    """Return the short hash by which bandits and stores remember that this decision was rewarded."""
    return hashlib.blake2b(f"({decision_id!a}, {str(item)!a})".encode(), digest_size=12).hexdigest()


def read_claim(claim: str) -> tuple[str, float]:
    """Parse a claim, which is a remembered reward of the form `TOKEN=REWARD`, into its token and its reward.

    A bare token means that the decision can earn no more, so its reward is returned as infinity.
    """
    token, _, reward = claim.partition("=")
    return token, float(reward or math.inf)


def bound_amount(amount: float, before: float, scale: float, largest: float) -> tuple[float, float]:
    """Return how much to learn when an impression's reward rises from `before` to `amount`, and the new `largest`.

        learnt = min(amount, cap) - min(before, cap),    cap = 4 * max(scale, largest)

    `largest` is the most that was learnt from one of the item's impressions so far. One outlier thus counts as a few
    large amounts, while an item that keeps earning such amounts quadruples its cap with each of them. Only an
    impression's first report above the scale raises `largest`, so repeated reports for one decision cannot keep raising
    the cap.
    """
    cap = LARGEST_STEP * max(scale, largest)
    learnt = min(amount, cap) - min(before, cap)
    return learnt, largest if before > scale else max(largest, min(amount, cap))


def bound_amounts(amounts: np.ndarray, item: np.ndarray, scale: float) -> np.ndarray:
    """Return how much of each logged amount a bandit would learn, if each item's amounts came in ascending order."""
    learnt = amounts.copy()
    largest: dict[int, float] = {}
    large = np.flatnonzero(amounts > scale)
    for row in large[np.argsort(amounts[large], kind="stable")].tolist():
        learnt[row], largest[item[row]] = bound_amount(amounts[row], 0.0, scale, largest.get(item[row], 0.0))
    return learnt


def impressions_claimed(reward: float, before: float, is_amount: bool) -> float:
    """Return how many unrewarded impressions are used up when a decision's reward rises from `before` to `reward`."""
    if is_amount:
        return float(reward > 0 and not before)
    return reward - before


class ClickMemory:
    """Remembers what the latest rewarded decisions have earned, so that a reward that is sent twice counts once."""

    def __init__(self, claims: Iterable[str] = ()) -> None:
        self._rewards = OrderedDict(map(read_claim, claims))

    def get(self, token: str) -> float | None:
        """Return the highest reward that was reported for this token, or None if it is not remembered."""
        return self._rewards.get(token)

    def add(self, token: str, reward: float) -> None:
        """Remember the token's reward, and forget the oldest token if there are too many."""
        self._rewards[token] = reward
        if len(self._rewards) > REMEMBERED_CLICKS:
            self._rewards.popitem(last=False)

    def claims(self, unsettled: Mapping[str, float]) -> list[str]:
        """Return the remembered rewards as texts for `read_claim`, as they stood before the unsettled clicks.

        `unsettled` gives the earlier reward of each click that still awaits the store. A copy of the bandit has not
        counted those clicks, so it must accept them if they are sent again.
        """
        claims = []
        for token, reward in (self._rewards | dict(unsettled)).items():
            if reward or token not in unsettled:
                claims.append(token if reward == math.inf else f"{token}={reward!r}")
        return claims
