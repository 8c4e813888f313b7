"""Learns from rewards which items suit which histories, with a factorisation machine (Rendle, 2010).

Each item has a vector of factors f. For a visitor whose latest items are h,

    match(a) = f[a] . z,    z = sum over h of f[i] / |h| ** 1/4

adds to the item's score. Each factor has an independent normal posterior, which each event updates as in Matchbox
(Stern et al., 2009). Unlike co-occurrence counts, this is not biased by what the bandit itself has shown.
"""

import math
from array import array
from typing import Any

import numpy as np

from ....features.candidates import LARGEST_VALUE
from ....kernels.jit import direct, entry_point, helper, reordering
from ....kernels.memory import float32s, int64s
from ....kernels.structs import Address, Record, reader
from ..learning import rate_of

FACTORS = 16
_PRIOR_VARIANCE = 0.28
# The prior is narrower after a start from given histories, since those explain most of the items' co-occurrence.
_PRIOR_VARIANCE_AFTER_A_START = 0.03
_INITIAL_DEVIATION = 0.02  # Factors start at random values this small, since at 0 none would ever move.
_FIRST_ROWS = _INITIAL_DEVIATION * np.random.default_rng(0).standard_normal((4_096, FACTORS), np.float32)
_LENGTH_EXPONENT = -0.25
# Each impression restores this share of an item's lost variance, since the other items' factors keep moving.
_DRIFT = 0.0005
_EXPLORED_SHARE = 0.12  # This share of the match's variance counts toward a pick's upper bound.


class Factors:
    """The normal posteriors of the items' latent factors in a factorisation machine, laid out for compiled code."""

    slots: int
    amounts: int  # whether rewards are amounts
    prior_variance: float
    means: Address  # `means` and `variances` both have shape (slots, factors).
    variances: Address
    # Scratch space
    sums: Address  # shape (3, factors): the mean and the variance of the history's embedding z, and a gradient

    def means_of(self, slot: int) -> Any:
        return float32s(self.means + 4 * FACTORS * slot, FACTORS)

    def variances_of(self, slot: int) -> Any:
        return float32s(self.variances + 4 * FACTORS * slot, FACTORS)


read_factors = reader(Factors)


@helper
def _sum_history(model: Factors, history: int, length: int) -> np.float32:
    """Put in `model.sums` the mean and variance of the weighted sum of the latent factors of a history's items.

    `history` is the address of `length` slots. Return the weight that each item has, length ** -1/4.
    """
    sums = float32s(model.sums, 2 * FACTORS)
    weight = np.float32(length**_LENGTH_EXPONENT)
    for factor in range(2 * FACTORS):
        sums[factor] = 0.0
    for entry in range(length):
        slot = int64s(history, length)[entry]
        means, variances = model.means_of(slot), model.variances_of(slot)
        for factor in range(FACTORS):
            sums[factor] += weight * means[factor]
            sums[FACTORS + factor] += weight * weight * variances[factor]
    return weight


@reordering
def describe(
    model: Factors, history: int, length: int, candidates: int, count: int, matches: int, explored: int
) -> None:
    """Score `count` items by the dot product of their latent factors with the weighted sum of a history's.

    The scores go to the floats at `matches`, and the share of their variances that drives exploration to `explored`.
    `candidates` is the address of the items' slots, or 0 for the first slots.
    """
    _sum_history(model, history, length)
    sums = float32s(model.sums, 2 * FACTORS)
    for place in range(count):
        slot = int64s(candidates, count)[place] if candidates else place
        means, variances = model.means_of(slot), model.variances_of(slot)
        match = variance = np.float32(0.0)
        for factor in range(FACTORS):
            match += means[factor] * sums[factor]
            variance += variances[factor] * sums[factor] * sums[factor]
        float32s(matches, count)[place] = min(max(match, -LARGEST_VALUE), LARGEST_VALUE)
        float32s(explored, count)[place] = _EXPLORED_SHARE * variance


@reordering
def _learn(
    model: Factors,
    history: int,
    length: int,
    slot: int,
    shown: float,
    reward: float,
    score: float,
    score_variance: float,
) -> None:
    """Update the factors with an impression of an item, or if `shown` is 0, with a reward for an earlier one.

    `score` and `score_variance` come from the contextual model for that impression. With g as the score's gradient in a
    factor, v as the score's total variance, and w as the Fisher information of one impression,

        mean += variance * g * (reward - shown * rate) / (1 + w v)
        variance -= shown * w * (variance g)^2 / (1 + w v)
    """
    weight = _sum_history(model, history, length)
    sums = float32s(model.sums, 2 * FACTORS)
    means, variances = model.means_of(slot), model.variances_of(slot)
    total_variance = score_variance
    for factor in range(FACTORS):
        total_variance += variances[factor] * sums[factor] ** 2 + sums[FACTORS + factor] * means[factor] ** 2
    if model.amounts:
        rate = rate_of(score, 1)
        information = max(rate, reward / (1.0 + total_variance))  # This keeps the step for a large amount small.
    else:
        rate = rate_of(score / math.sqrt(1.0 + math.pi / 8 * total_variance), 0)
        information = rate * (1.0 - rate)
    damping = 1.0 / (1.0 + information * total_variance)
    step = np.float32(damping * (reward - shown * rate))
    shrinkage = np.float32(damping * shown * information)
    # The impression was already learnt as a non-click, which moved the factors. A late reward undoes that move in its
    # gradients.
    miss = np.float32(0.0 if shown else damping * rate)
    item_gradient, history_gradient = sums, float32s(model.sums + 8 * FACTORS, FACTORS)
    for factor in range(FACTORS):
        history_gradient[factor] = means[factor] + miss * variances[factor] * sums[factor]
        item_gradient[factor] += miss * sums[FACTORS + factor] * means[factor]
    for entry in range(length):
        other = int64s(history, length)[entry]
        other_means, other_variances = model.means_of(other), model.variances_of(other)
        for factor in range(FACTORS if other != slot else 0):
            gain = other_variances[factor] * weight * history_gradient[factor]
            other_means[factor] += step * gain
            other_variances[factor] -= shrinkage * gain * gain
    for factor in range(FACTORS):
        gain = variances[factor] * item_gradient[factor]
        means[factor] += step * gain
        variances[factor] -= shrinkage * gain * gain
        variances[factor] += shown * _DRIFT * (model.prior_variance - variances[factor])


@entry_point()
def _learn_each(
    address: int, history: int, length: int, slots: int, count: int, scores: int, shown: float, reward: float
) -> None:
    """Update the latent factors with the same `shown` and `reward` for each of `count` items, given one history.

    `scores` is the address of the contextual model's mean and variance for each item in turn.
    """
    for index in range(count):
        score, variance = float32s(scores, 2 * count)[2 * index], float32s(scores, 2 * count)[2 * index + 1]
        _learn(
            read_factors(address, 0, 1), history, length, int64s(slots, count)[index], shown, reward, score, variance
        )


class ResponseFactors:
    """A factorisation machine that learns from rewards which items suit visitors with which histories.

    Attributes:
        by_slot: The model's arrays by name. Each has a row for each slot.
    """

    def __init__(self, hashes: np.ndarray, are_amounts: bool, is_started: bool) -> None:
        """Make an untrained model with a slot for each of these hashes of items.

        `is_started` says whether the bandit was given starting histories, which narrows the prior.
        """
        self._prior_variance = _PRIOR_VARIANCE_AFTER_A_START if is_started else _PRIOR_VARIANCE
        self._means = _FIRST_ROWS[hashes % len(_FIRST_ROWS)]
        self._variances = np.full(self._means.shape, self._prior_variance, np.float32)
        self.by_slot = {"means": self._means, "variances": self._variances}
        sums = np.zeros(3 * FACTORS, np.float32)
        self._record = Record(
            Factors,
            **self.by_slot,
            slots=len(hashes),
            amounts=are_amounts,
            prior_variance=self._prior_variance,
            sums=sums,
        )
        self.address = self._record.address

    def learn(self, recent: array, slots: array, scores: array, shown: float, reward: float) -> None:
        """Update the latent factors with the same `shown` and `reward` for each of the items in `slots`.

        `recent` has the slots of the visitor's latest items, and `scores` each item's score mean and variance in turn.
        """
        where = self._record.address, *recent.buffer_info(), *slots.buffer_info(), scores.buffer_info()[0]
        direct(_learn_each)(*where, shown, reward)

    def fade(self, kept: float) -> None:
        """Multiply the weight of all past events by `kept`, which moves each posterior toward the prior."""
        prior_precision = 1 / self._prior_variance
        variances = 1 / (prior_precision + kept * (1 / self._variances - prior_precision))
        is_learnt = self.is_learnt
        self._means[is_learnt] *= (kept * variances / self._variances)[is_learnt].clip(min=_INITIAL_DEVIATION)
        self._variances[is_learnt] = variances[is_learnt]

    def forget(self, slot: int, item_hash: int) -> None:
        """Reset a slot's factors to their initial values for the item with this hash."""
        self._means[slot] = _FIRST_ROWS[item_hash % len(_FIRST_ROWS)]
        self._variances[slot] = self._prior_variance

    @property
    def is_learnt(self) -> np.ndarray:
        """Whether any event has changed each slot's factors."""
        return np.any(self._variances != np.float32(self._prior_variance), axis=1)
