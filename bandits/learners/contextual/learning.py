"""Turns an impression into a Gaussian factor on its item's score. Factors add up, so no impression need be kept.

A factor exp(shift * s - precision * s**2 / 2) on the score s = x . coefficients adds precision * x x' to the item's
precision matrix, and shift * x to its shift vector.
"""

import math

import numpy as np

from ...kernels.jit import helper, outlined
from ...kernels.memory import float32s, float64s, int64s
from .layout import EXPECTED, REWARD, SHOWN, Core, call_refit, pair

REFIT_SLICE = 150_000.0  # Each impression advances a running refit by this many multiplications.
# The nodes and weights of five-point Gauss-Hermite quadrature.
_NODES = np.array([-2.856970013872806, -1.355626179974266, 0.0, 1.355626179974266, 2.856970013872806])
_NODE_WEIGHTS = np.array([0.0112574113277, 0.222075922005613, 8 / 15, 0.222075922005613, 0.0112574113277])
_LEAST_VARIANCE = 1e-4
_HIGHEST_SCORE = 30.0
_LARGE_BATCH = 50.0  # From this batch size on, the prior is widened so that the data dominates.
# A late click is overdue if the item's reward exceeds this multiple of its expected reward, plus this margin.
_OVERDUE_RATIO = 1.3
_OVERDUE_MARGIN = 2.0
_MOST_MOMENT_WEIGHT = 1e5  # Beyond this many impressions the moments are halved, since they have single precision.
# Covariance updates are deferred until together they would shrink a score's variance by this share.
_LEAST_SHRINKAGE = 0.02


@helper
def rate_of(score: float, amounts: int) -> float:
    """Return the mean reward at a score: its exponential for amounts, and its logistic function for clicks."""
    odds = math.exp(min(score, _HIGHEST_SCORE))
    return odds if amounts else odds / (1.0 + odds)


@helper
def _log_likelihood(score: float, shown: float, reward: float, amounts: int) -> float:
    """Return the Poisson log likelihood of amounts, or the binomial one of clicks, up to a constant."""
    odds = math.exp(min(score, _HIGHEST_SCORE))
    return reward * min(score, _HIGHEST_SCORE) - shown * (odds if amounts else math.log(1.0 + odds))


@outlined
def factor_of(mean: float, variance: float, shown: float, reward: float, amounts: int) -> tuple[float, float]:
    """Return the precision and shift of the Gaussian factor that stands for `reward` in `shown` impressions.

    Multiplied by a normal prior on the score with this mean and variance, the factor gives the mean and variance of the
    exact posterior (Minka, 2001). These moments come from quadrature around the mode, which Newton's method finds.
    """
    variance = max(variance, _LEAST_VARIANCE)
    mode = mean
    curvature = 1.0
    for _ in range(80):
        rate = rate_of(mode, amounts)
        curvature = shown * (rate if amounts else rate * (1.0 - rate)) + 1.0 / variance
        step = (reward - shown * rate - (mode - mean) / variance) / curvature
        mode += min(max(step, -1.0), 1.0)
        if step * step * curvature < 0.01 and abs(step) < 0.1:
            break
    scale = 1.0 / math.sqrt(curvature)
    peak = _log_likelihood(mode, shown, reward, amounts)
    mass = first_moment = second_moment = 0.0
    for node in range(len(_NODES)):
        offset = scale * _NODES[node]
        prior_fall = offset * (mode - mean + 0.5 * offset) / variance - 0.5 * _NODES[node] ** 2
        height = _log_likelihood(mode + offset, shown, reward, amounts) - peak - prior_fall
        weight = _NODE_WEIGHTS[node] * math.exp(min(height, 50.0))
        mass += weight
        first_moment += weight * offset
        second_moment += weight * offset * offset
    mean_offset = first_moment / mass
    posterior_variance = max(second_moment / mass - mean_offset * mean_offset, 0.1 * scale * scale)
    precision = max(1.0 / posterior_variance - 1.0 / variance, 0.0)
    return precision, (mode + mean_offset) * (precision + 1.0 / variance) - mean / variance


@helper
def unpack(core: Core, context: int, position: int) -> int:
    """Put the sparse features at the address `context` in `indexes` and `values`, and return their number.

    The feature of the position, which is counted from 0, comes last.
    """
    indexes = int64s(core.indexes, core.width)
    values = float64s(core.values, core.width)
    count = int(float32s(context, 1)[0])
    features = float32s(context, 1 + 2 * count)
    for entry in range(count):
        indexes[entry] = int(features[1 + 2 * entry])
        values[entry] = features[2 + 2 * entry]
    position_feature = core.position_feature(position)
    if position_feature:
        indexes[count] = position_feature
        values[count] = 1.0
    return count + (position_feature > 0)


@helper
def score_of(core: Core, count: int, row: int) -> tuple[float, float]:
    """Return the posterior mean and variance of the score of the item in `row`, for the current visitor.

    The visitor's `count` features must be in `core.indexes` and `core.values`.
    """
    indexes = int64s(core.indexes, core.width)
    values = float64s(core.values, core.width)
    means = core.all_means()
    covariances = core.all_covariances()
    stride = core.row_capacity
    mean = variance = 0.0
    for one in range(count):
        mean += values[one] * means[indexes[one] * stride + row]
        across = 0.5 * values[one] * covariances[pair(indexes[one], indexes[one]) * stride + row]
        for other in range(one):
            across += values[other] * covariances[pair(indexes[one], indexes[other]) * stride + row]
        variance += 2.0 * values[one] * across
    return mean, max(variance, 1e-9)


@helper
def add_factor(core: Core, count: int, row: int, precision: float, shift: float) -> None:
    """Add a Gaussian likelihood term on the score to the natural parameters of the item in `row`, and flag it stale.

    The score is that for the `count` features in `core.indexes` and `core.values`. The posterior is not updated.
    """
    indexes = int64s(core.indexes, core.width)
    values = float64s(core.values, core.width)
    precisions = core.precision_of(row)
    shifts = core.shift_of(row)
    for one in range(count):
        shifts[indexes[one]] += shift * values[one]
        for other in range(one + 1):
            precisions[pair(indexes[one], indexes[other])] += precision * values[one] * values[other]
    core.stale_flags()[row] = 1


@helper
def tally(core: Core, count: int, row: int, shown: float, reward: float, expected: float) -> None:
    """Add impressions, reward and expected reward to the totals of the item in `row`, and advance the model's totals.

    The impressions' `count` features, in `core.indexes` and `core.values`, are added to the feature sums and moments.
    """
    tallies = core.tallies_of(row)
    tallies[SHOWN] += shown
    tallies[REWARD] += reward
    tallies[EXPECTED] += expected
    indexes = int64s(core.indexes, core.width)
    for entry in range(count):
        float64s(core.feature_sums, core.width)[indexes[entry]] += shown * float64s(core.values, core.width)[entry]
    if shown:
        _add_moments(core, count, row, shown)
    core.clock += shown
    core.earned += reward


@helper
def _pending_factor(mean: float, variance: float, amounts: int) -> tuple[float, float]:
    """Return the precision and shift of the Gaussian likelihood term for an impression that has had no click so far.

    The precision is at most what a click would give, so that a later click never has to subtract precision. That would
    be unsafe, because the encoder may have changed between the impression and its click.
    """
    precision, shift = factor_of(mean, variance, 1.0, 0.0, amounts)
    least = min(precision, factor_of(mean, variance, 1.0, 1.0, amounts)[0])
    posterior_mean = (shift * variance + mean) / (precision * variance + 1.0)
    return least, shift - (precision - least) * posterior_mean


@helper
def _add_moments(core: Core, count: int, row: int, shown: float) -> None:
    """Add `shown` * x x' to the second moments of the item in `row`, for the features x that `unpack` put in `core`."""
    indexes = int64s(core.indexes, core.width)
    values = float64s(core.values, core.width)
    moments = core.moments_of(row)
    if moments[0] > _MOST_MOMENT_WEIGHT:
        for at in range(core.pairs):
            moments[at] *= 0.5
    for one in range(count):
        for other in range(one + 1):
            moments[pair(indexes[one], indexes[other])] += shown * values[one] * values[other]


@outlined
def _add_overdue_click(core: Core, count: int, row: int, reward: float) -> None:
    """Learn from a late click on an item that has had many more clicks than its impressions' factors expected.

    While their clicks were delayed, those impressions had very low predicted rates, and so were given almost no
    precision. The click restores its share of that information, by expanding their log likelihood around the item's
    mean score, as one step of Newton's method would. With M as the mean of x x' over the impressions, m as the
    mean of x, and w as the information that comes with one unit of reward,

        precision += reward * w * (M + x x') / 2,    shift += reward * (w * mean score * (m + x) / 2 + x - m)

    M is the curvature where the step starts, and x x' averages over the clicks to that where it ends. Their mean keeps
    the step finite for a visitor who is unlike the impressions so far.
    """
    tallies = core.tallies_of(row)
    moments, precision, shift = core.moments_of(row), core.precision_of(row), core.shift_of(row)
    earned = tallies[REWARD] + reward
    mean_score = math.log(earned / (tallies[SHOWN] if core.amounts else max(tallies[SHOWN] - earned, 0.5)))
    information = 0.5 * reward * (1.0 if core.amounts else 1.0 - rate_of(mean_score, 0))
    for at in range(core.pairs):
        precision[at] += information * moments[at] / moments[0]
    for feature in range(core.width):
        shift[feature] += (information * mean_score - reward) * moments[pair(feature, 0)] / moments[0]
    add_factor(core, count, row, information, information * mean_score + reward)
    # The impressions' original factors still pull toward their very low scores, so all scores are raised equally.
    rise = max(mean_score - shift[0] / precision[0], 0.0)
    for feature in range(core.width):
        shift[feature] += rise * precision[pair(feature, 0)]


def learn(
    core: Core,
    context: int,
    slot: int,
    position: int,
    shown: float,
    reward: float,
    picked_mean: float,
    picked_variance: float,
) -> None:
    """Update an item's posterior with impressions, or if `shown` is 0, with a reward for an earlier one.

    The item must have a row in the model's tables. If a refit is due or under way, a slice of it is done too.

    For an event of `decide`, `picked_mean` and `picked_variance` describe the score when the item was picked.
    Its impression then counts as unrewarded until its reward comes. For any other event the variance is 0.
    """
    row = core.row_of(slot)
    count = unpack(core, context, position)
    tallies = core.tallies_of(row)
    is_overdue = tallies[REWARD] + reward > _OVERDUE_RATIO * tallies[EXPECTED] + _OVERDUE_MARGIN
    if not shown and is_overdue and tallies[SHOWN] > 0 and core.moments_of(row)[0] > 0:
        _add_overdue_click(core, count, row, reward)
        # The click brings the next refit forward by the average number of impressions per unit of reward.
        core.due_at -= reward * core.impressions / (core.earned + 1.0)
        tally(core, count, row, 0.0, reward, reward / _OVERDUE_RATIO)
        call_refit(core.refit_kernel, (core, slot, 0.0))
    else:
        _add_event(core, count, row, shown, reward, picked_mean, picked_variance)
    if core.stage or core.clock >= core.due_at:
        call_refit(core.refit_kernel, (core, -1, REFIT_SLICE))


@helper
def _add_event(
    core: Core, count: int, row: int, shown: float, reward: float, picked_mean: float, picked_variance: float
) -> None:
    """Learn from one event of the item in `row`: add its Gaussian factor, and update the tallies and the posterior.

    The visitor's `count` features must be in `core.indexes` and `core.values`. Other arguments are as for `learn`.
    """
    mean, variance = score_of(core, count, row)
    is_decision = picked_variance > 0
    if not is_decision:
        picked_mean = mean
        picked_variance = max(variance, 1.0) if shown >= _LARGE_BATCH else variance
    if shown and is_decision:
        precision, shift = _pending_factor(picked_mean, picked_variance, core.amounts)
    else:
        precision, shift = factor_of(picked_mean, picked_variance, shown if shown else 1.0, reward, core.amounts)
    if not shown:
        pending_precision, pending_shift = _pending_factor(picked_mean, picked_variance, core.amounts)
        precision -= pending_precision
        shift -= pending_shift + min(precision, 0.0) * mean
        precision = max(precision, 0.0)
    expected = shown * rate_of((shift * variance + mean) / (precision * variance + 1.0), core.amounts)
    add_factor(core, count, row, precision, shift)
    tally(core, count, row, shown, reward, expected)
    _condition(core, count, row, precision, shift - precision * mean, variance)
    core.usual_deviation += 0.02 * min(shown, 1.0) * (math.sqrt(variance) - core.usual_deviation)


@helper
def _condition(core: Core, count: int, row: int, precision: float, slope: float, variance: float) -> None:
    """Apply a factor to the item's posterior at once, as a Kalman filter would. Other items benefit at the next refit.

        gain = covariance @ x,    damping = 1 / (1 + precision * variance)
        mean += damping * slope * gain,    covariance -= damping * precision * gain gain'

    `slope` is the derivative of the log factor at the score's mean, and `variance` is the score's variance. The
    covariance update is costly, so weak factors are accumulated and applied together with the last one's x.
    """
    indexes = int64s(core.indexes, core.width)
    values = float64s(core.values, core.width)
    means = core.all_means()
    covariances = core.all_covariances()
    stride = core.row_capacity
    gains = core.vector(0)
    damping = 1.0 / (1.0 + precision * variance)
    for feature in range(core.width):
        gains[feature] = 0.0
    for entry in range(count):
        index = indexes[entry]
        at = pair(index, 0) * stride + row
        for feature in range(core.width):
            gains[feature] += values[entry] * covariances[at]
            at += stride if feature < index else (feature + 1) * stride
    for feature in range(core.width):
        means[feature * stride + row] += gains[feature] * slope * damping
    deferred = float64s(core.deferred_precisions, stride)
    precision += deferred[row]
    if precision * variance < _LEAST_SHRINKAGE:
        deferred[row] = precision
        return
    deferred[row] = 0.0
    damping = 1.0 / (1.0 + precision * variance)
    at = row
    for feature in range(core.width):
        scaled = gains[feature] * precision * damping
        for other in range(feature + 1):
            covariances[at] -= scaled * gains[other]
            at += stride
