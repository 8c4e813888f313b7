"""Scores the items for a visitor, and fills a page with those that have the highest upper bounds.

    bound = mean + f * sqrt(2 * variance / (f + 10)),    f = ln(1 + future information * variance)

The future information is the expected number of remaining impressions times the Fisher information of one. As in the
`hierarchical` policy, the bonus grows with that horizon, which is extrapolated from the impressions so far.
"""

import math
from typing import Any

import numpy as np

from ...kernels.jit import helper, outlined
from ...kernels.layout import NONE
from ...kernels.memory import float32s, float64s, int32s, int64s
from ...kernels.rng import read_rng
from .layout import Core, pair
from .learning import unpack

_FUTURE_SHARE = 0.55  # The assumed horizon is this share of (the impressions so far + `_HEAD_START`).
_HEAD_START = 8_000.0
_OPTIMISM = 2.0
# Items within this many standard deviations of the best bound share the picks, so that a batch is not all one item.
_WINDOW = 0.25
_MOST_UNIFORM = 0.01  # At most this share of the picks is uniform, which keeps every propensity above 0.
_UNIFORM_RATE = 0.2
# This offset makes every eligible bound positive, so that bounds can be compared by their bits, as integers.
_OFFSET = 64.0
_LOG_PER_BIT = math.log(2) / 2**23
_BITS_OF_1 = 127 * 2**23
# Candidates are sampled in blocks of this many, so that a block whose sampling weights are all 0 can be skipped.
BLOCK = 128


def rank(core: Core, context: int, candidates: int, count: int) -> None:
    """Put the upper bounds of `count` items, plus an offset, in `scores`. An item that is not on offer gets 0.

    `context` is the address of the visitor's features, and `candidates` that of slots, or 0 for the first slots.
    """
    has_only_intercept = float32s(context, 1)[0] == 1 and not core.is_described
    if has_only_intercept and core.is_dense and not candidates:
        # Without context features, an item's score is just its intercept. The posterior means and variances of the
        # intercepts are stored first in `means` and `covariances`, so they can be read in place.
        _write_bounds(core, core.means, core.covariances, count)
    else:
        predict(core, context, candidates, count)
        for place in range(count if core.is_described else 0):
            float32s(core.variances, count)[place] += float32s(core.added_variances, count)[place]
        _write_bounds(core, core.scores, core.variances, count)
    scores = float32s(core.scores, count)
    is_open = float32s(core.is_open, core.slots)
    for place in range(0 if candidates or core.on_offer == count else count):
        scores[place] *= is_open[place]


@helper
def _write_bounds(core: Core, means: int, variances: int, count: int) -> None:
    """Write each of `count` candidates' upper confidence bound, plus `_OFFSET`, to `core.scores`.

    `means` and `variances` are the addresses of arrays that hold the posterior mean and variance of each score.
    """
    rate = (core.earned + 1.0) / (core.impressions + 10.0)
    information = rate if core.amounts else max(rate * (1.0 - rate), 1e-6)
    future_information = np.float32(_FUTURE_SHARE * (core.impressions + _HEAD_START) * information)
    optimism = np.float32(_OPTIMISM * core.exploration)
    scores = float32s(core.scores, count)
    for place in range(count):
        variance = max(float32s(variances, count)[place], np.float32(0.0))
        # A float's bits, read as an integer, give its logarithm to within 0.06, far faster than `log`.
        bits = np.float32(np.float32(1.0) + future_information * variance).view(np.int32)
        future = np.float32(np.int32(bits - _BITS_OF_1)) * np.float32(_LOG_PER_BIT)
        bonus = future * np.sqrt(optimism * variance / (future + np.float32(10.0)))
        scores[place] = max(np.float32(1.0), float32s(means, count)[place] + bonus + np.float32(_OFFSET))


@outlined
def predict(core: Core, context: int, candidates: int, count: int) -> None:
    """Put the posterior mean and variance of `count` items' scores at the top position in `scores` and `variances`."""
    features = unpack(core, context, 0)
    if candidates:
        rows = int32s(core.candidate_rows, count)
        for place in range(count):
            rows[place] = max(core.row_of(int64s(candidates, count)[place]), 0)
        _predict_rows(core, features, core.scores, core.variances, core.candidate_rows, count)
    elif core.is_dense:
        _predict_rows(core, features, core.scores, core.variances, 0, count)
    else:
        _predict_rows(core, features, core.row_scores, core.row_variances, 0, core.rows_used)
        for row in range(core.rows_used):
            slot = core.slot_of(row)
            float32s(core.scores, count)[slot] = float32s(core.row_scores, core.rows_used)[row]
            float32s(core.variances, count)[slot] = float32s(core.row_variances, core.rows_used)[row]
    if core.is_described:
        _add_candidate_terms(core, features, candidates, count)
    if not core.is_dense:
        _predict_without_rows(core, features, candidates, count)


@outlined
def _add_candidate_terms(core: Core, features: int, candidates: int, count: int) -> None:
    """Add the terms of the candidates' features c to the `scores` and `variances` of the visitor's features x.

    mean += c . mean[c],    variance += 2 c' covariance[c, x] x + c' covariance[c, c] c
    """
    indexes = int64s(core.indexes, core.width)
    addresses = int64s(core.term_addresses, core.pairs + 4)
    factors = float32s(core.term_factors, core.pairs + 4)
    variances = float32s(core.variances, count)
    sums = float32s(core.covariance_sums, count)
    stride = 4 * core.row_capacity
    rows = core.candidate_rows if candidates or not core.is_dense else 0
    for place in range(count if rows and not candidates else 0):
        int32s(rows, count)[place] = max(core.row_of(place), 0)
    for one in range(core.candidate_width):
        feature = core.first_candidate_feature + one
        values = core.values_of(one)
        for entry in range(features):
            addresses[entry] = core.covariances + stride * pair(feature, indexes[entry])
            factors[entry] = 2.0 * float64s(core.values, core.width)[entry]
        _sum_terms(core, features, core.covariance_sums, rows, count)
        for other in range(one + 1):
            covariances = core.covariances + stride * pair(feature, core.first_candidate_feature + other)
            _add_products(core, core.covariance_sums, covariances, other, 1.0 if one == other else 2.0, rows, count)
        for place in range(count):
            variances[place] += values[place] * sums[place]
        _add_products(core, core.scores, core.means + stride * feature, one, 1.0, rows, count)


@outlined
def _add_products(core: Core, result: int, by_row: int, feature: int, factor: float, rows: int, count: int) -> None:
    """For each candidate, add `factor` * (its value of `feature`) * (its entry in `by_row`) to its float at `result`.

    `rows` is the address of the candidates' indexes in `by_row`, or 0 if they have the first entries.
    """
    sums = float32s(result, count)
    entries = float32s(by_row, core.row_capacity)
    values = core.values_of(feature)
    if rows:
        for place in range(count):
            sums[place] += np.float32(factor) * values[place] * entries[int32s(rows, count)[place]]
    else:
        for row in range(count):
            sums[row] += np.float32(factor) * values[row] * entries[row]


@outlined
def _predict_rows(core: Core, features: int, means: int, variances: int, rows: int, count: int) -> None:
    """Write the posterior mean and variance of `count` items' scores to the addresses `means` and `variances`.

    `rows` is the address of the items' indexes in the posterior tables, or 0 for the first ones. `features` is the
    number of the visitor's features in `core.indexes` and `core.values`.
    """
    indexes = int64s(core.indexes, core.width)
    values = float64s(core.values, core.width)
    addresses = int64s(core.term_addresses, core.pairs + 4)
    factors = float32s(core.term_factors, core.pairs + 4)
    stride = 4 * core.row_capacity
    for one in range(features):
        addresses[one] = core.means + stride * indexes[one]
        factors[one] = values[one]
    _sum_terms(core, features, means, rows, count)
    terms = 0
    for one in range(features):
        for other in range(one + 1):
            addresses[terms] = core.covariances + stride * pair(indexes[one], indexes[other])
            factors[terms] = values[one] * values[other] * (1.0 if one == other else 2.0)
            terms += 1
    _sum_terms(core, terms, variances, rows, count)


@outlined
def _sum_terms(core: Core, terms: int, result: int, rows: int, count: int) -> None:
    """Write to `result` the sum of the arrays at `term_addresses` times their `term_factors`, taking four at a time."""
    addresses = int64s(core.term_addresses, core.pairs + 4)
    factors = float32s(core.term_factors, core.pairs + 4)
    sums = float32s(result, count)
    capacity = core.row_capacity
    for spare in range(terms, terms + 3):
        addresses[spare] = addresses[0]
        factors[spare] = 0.0
    for at in range(0, terms, 4):
        a, b = float32s(addresses[at], capacity), float32s(addresses[at + 1], capacity)
        c, d = float32s(addresses[at + 2], capacity), float32s(addresses[at + 3], capacity)
        of_a, of_b, of_c, of_d = factors[at], factors[at + 1], factors[at + 2], factors[at + 3]
        if rows:
            for place in range(count):
                row = int32s(rows, count)[place]
                so_far = sums[place] if at else np.float32(0.0)
                sums[place] = so_far + ((of_a * a[row] + of_b * b[row]) + (of_c * c[row] + of_d * d[row]))
        else:
            for row in range(count):
                so_far = sums[row] if at else np.float32(0.0)
                sums[row] = so_far + ((of_a * a[row] + of_b * b[row]) + (of_c * c[row] + of_d * d[row]))


@outlined
def _predict_without_rows(core: Core, features: int, candidates: int, count: int) -> None:
    """Fill in `scores` and `variances` for the items with no posterior of their own, from their features z alone.

    With x as the visitor's centred features, and f and j running over the visitor's and the item's features,

        mean = sum of x[f] * weights[f, j] * z[j]
        variance = intercept variance + sum of x[f]**2 * (deviation's prior[f] + weight_variances[f, j] * z[j]**2)
    """
    centred, slopes, slope_variances = core.vector(0), core.vector(1), core.vector(2)
    weights = core.like_weights(core.weights)
    weight_variances = core.like_weights(core.weight_variances)
    columns = core.item_width
    for feature in range(core.width):
        centred[feature] = -float64s(core.centre, core.width)[feature]
    for entry in range(features):
        centred[int64s(core.indexes, core.width)[entry]] += float64s(core.values, core.width)[entry]
    for column in range(columns):
        slopes[column] = slope_variances[column] = 0.0
    deviation_variance = 0.0
    for feature in range(core.width):
        square = centred[feature] ** 2
        deviation_variance += square * core.prior(feature, columns)
        for column in range(columns):
            slopes[column] += centred[feature] * weights[feature * columns + column]
            slope_variances[column] += square * weight_variances[feature * columns + column] * (feature > 0)
    for place in range(count):
        slot = int64s(candidates, count)[place] if candidates else place
        if core.row_of(slot) != NONE:
            continue
        item_features = core.features_of(slot)
        mean = 0.0
        variance = deviation_variance + float32s(core.intercept_variances, core.slots)[slot]
        for entry in range(int(item_features[0])):
            column = int(item_features[1 + 2 * entry])
            value = item_features[2 + 2 * entry]
            mean += value * slopes[column]
            variance += value * value * slope_variances[column]
        # The sums above took the candidate's features to be 0, so they are corrected here.
        for number in range(core.candidate_width if core.is_described else 0):
            feature = core.first_candidate_feature + number
            change = core.values_of(number)[place]
            square_change = change * (change + 2.0 * centred[feature])
            variance += square_change * core.prior(feature, columns)
            for entry in range(int(item_features[0])):
                at = feature * columns + int(item_features[1 + 2 * entry])
                value = item_features[2 + 2 * entry]
                mean += change * weights[at] * value
                variance += square_change * weight_variances[at] * value * value
        float32s(core.scores, count)[place] = mean
        float32s(core.variances, count)[place] = variance


def fill(core: Core, count: int, eligible: int, length: int) -> None:
    """Draw `length` distinct indexes of the first `count` scores, of which `eligible` are positive, into `page`.

    The probability of each draw, given the draws before it, goes to `propensities`.
    """
    scores = float32s(core.scores, count)
    page = int64s(core.page, core.slots)
    rng = read_rng(core.rngs, 0, 2)
    uniform_share = min(_MOST_UNIFORM, _UNIFORM_RATE * math.sqrt(core.on_offer / max(core.impressions, 1.0)))
    core.uniform_share = uniform_share
    blocks = (count + BLOCK - 1) // BLOCK
    for position in range(length):
        if position == 0:
            _find_block_bests(core, count, 0, blocks)
        else:  # Only the block of the previous pick has changed.
            changed = page[position - 1] // BLOCK
            _find_block_bests(core, count, changed, changed + 1)
        total = _set_pick_weights(core, count, blocks)
        place = -1
        if rng.uniform() < uniform_share:
            left = rng.below(eligible - position)
            while left >= 0:
                place += 1
                left -= scores[place] > 0
        else:
            place = _place_of_weight(core, count, blocks, rng.below(total))
        page[position] = place
        block = place // BLOCK
        weight = int32s(core.sampling_weights, count)[place] if int32s(core.block_weights, blocks)[block] else 0
        propensity = (1.0 - uniform_share) * weight / total + uniform_share / (eligible - position)
        float64s(core.propensities, core.slots)[position] = propensity
        scores[place] = -scores[place]  # This makes it ineligible for the rest of the page.
    for position in range(length):
        scores[page[position]] = -scores[page[position]]


@outlined
def _find_block_bests(core: Core, count: int, first: int, stop: int) -> None:
    """Store the maximum score of each block of candidates in `core.block_bests`, for blocks `first` to `stop` - 1.

    A block is `BLOCK` consecutive candidates, and `count` is the number of all candidates.
    """
    bits = int32s(core.scores, count)
    for block in range(first, stop):
        highest = np.int32(0)
        for place in range(block * BLOCK, min((block + 1) * BLOCK, count)):
            highest = max(highest, bits[place])
        int32s(core.block_bests, stop)[block] = highest


@helper
def _place_of_weight(core: Core, count: int, blocks: int, weight: int) -> int:
    """Return the index of the first candidate whose cumulative sampling weight exceeds `weight`.

    If `weight` is uniform below the total weight, this samples a candidate in proportion to its weight.
    """
    block_weights = int32s(core.block_weights, blocks)
    block = 0
    while weight >= block_weights[block]:
        weight -= block_weights[block]
        block += 1
    sampling_weights = int32s(core.sampling_weights, count)
    place = block * BLOCK
    while weight >= sampling_weights[place]:
        weight -= sampling_weights[place]
        place += 1
    return place


@helper
def _set_pick_weights(core: Core, count: int, blocks: int) -> int:
    """Compute the candidates' sampling weights from their upper confidence bounds, and return the total weight.

    Each block's sum goes to `core.block_weights`. The candidates' weights go to `core.sampling_weights`, except in a
    block whose sum is 0, where that array keeps outdated values.
    """
    scores = float32s(core.scores, count)
    sampling_weights = int32s(core.sampling_weights, count)
    block_bests = float32s(core.block_bests, blocks)
    best = np.float32(0.0)
    for block in range(blocks):
        best = max(best, block_bests[block])
    slope = np.float32(32.0 / min(_WINDOW * core.usual_deviation * core.exploration + 1e-4, 0.9))
    total = 0
    for block in range(blocks):
        block_weight = np.int32(0)
        if _pick_weight(best - block_bests[block], slope):
            for place in range(block * BLOCK, min((block + 1) * BLOCK, count)):
                sampling_weights[place] = weight = _pick_weight(best - scores[place], slope)
                block_weight = np.int32(block_weight + weight)
        int32s(core.block_weights, blocks)[block] = block_weight
        total += int(block_weight)
    return total


@helper
def _pick_weight(shortfall: Any, slope: Any) -> Any:
    """Return the sampling weight of an item whose upper confidence bound is `shortfall` below the highest one.

        weight = floor(max(32 - shortfall * slope, 0) ** 2)

    The best score gets 1,024. The weights are whole numbers, so that they add up exactly in any order.
    """
    nearness = max(np.float32(32.0) - shortfall * slope, np.float32(0.0))
    return np.int32(nearness * nearness)
