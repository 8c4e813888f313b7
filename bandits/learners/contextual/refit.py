"""Refits the shared weights, every item's posterior and the priors, a slice of the work at a time.

1. Gather: integrate each item's deviation out of its Gaussian factor, which leaves a factor on the weights.
2. Invert: find the covariance of each row of the weights, given the other rows.
3. Multiply: solve for the weights' mean by conjugate gradients, with those covariances as the preconditioner.
4. Publish: give each item its posterior, and then update the priors.

All progress is kept in `Core`, so a refit can stop after any item, and be saved. The refit works in centred features,
in which the priors are independent. Each step returns about how many multiplications it took.
"""

import math
from typing import Any

from ...kernels.jit import helper, outlined
from ...kernels.layout import NONE
from ...kernels.memory import float32s, float64s, int64s
from .layout import Core, pair
from .priors import prior_mean, update_priors

IDLE, _GATHER, _INVERT, _MULTIPLY, _PUBLISH = range(5)
_GROWTH = 0.2  # A refit is due when the impressions have grown by this share, or by `_LEAST_GAP`.
_LEAST_GAP = 5.0
_MOST_ITERATIONS = 15
_SOLVER_TOLERANCE = 0.1  # The solver stops once the remaining gain in log likelihood is about this small.
_NEGLIGIBLE = 0.1  # Terms are not integrated out while their prior variance times precision sums to less than this.
# A position effect's variance is conditional on the other weights, with which it is strongly confounded, so it is
# widened by this factor.
_POSITION_INFLATION = 4.0


def refit(core: Core, slot: int, budget: float) -> None:
    """Start or continue refitting the weights, posteriors and priors, for about `budget` multiplications.

    If `slot` is not negative, that item's posterior is recomputed, and no new refit is started.
    """
    if slot >= 0:
        _publish(core, slot, False)
    elif core.stage == IDLE:
        _begin(core)
    while budget > 0 and core.stage != IDLE:
        at = core.cursor
        core.cursor += 1
        if core.stage == _GATHER:
            budget -= _gather(core, at) if at < core.rows_used else _enter(core, _INVERT)
        elif core.stage == _INVERT:
            budget -= _invert(core, at) if at < core.width else _choose_direction(core)
        elif core.stage == _MULTIPLY:
            budget -= _multiply(core, at) if at < core.rows_used else _step(core)
        elif at < core.used:
            budget -= _publish(core, at, True)
        else:
            update_priors(core)
            budget -= 30 * core.width * (core.item_width + 1) + _enter(core, IDLE)


@helper
def _enter(core: Core, stage: int) -> int:
    core.stage = stage
    core.cursor = 0
    return 1


@helper
def _decay_since(core: Core, clock: float) -> float:
    """Return the factor by which data has decayed since the model's clock stood at `clock`."""
    return 0.5 ** ((core.clock - clock) / core.half_life) if core.half_life else 1.0


@helper
def _scale(array: Any, length: int, factor: float) -> None:
    for at in range(length):
        array[at] *= factor


@helper
def _clear(address: int, length: int) -> None:
    for at in range(length):
        float64s(address, length)[at] = 0.0


@helper
def _has_data(core: Core, row: int) -> bool:
    return core.precision_of(row)[0] > 0


@outlined
def _begin(core: Core) -> None:
    """Start a refit: decay the model's totals, recompute the features' means, and reset the solver for the weights.

    This also sets when the next refit is due.
    """
    sums = float64s(core.feature_sums, core.width)
    kept = _decay_since(core, core.summed_at)
    _scale(sums, core.width, kept)
    core.earned *= kept
    core.summed_at = core.clock
    for feature in range(core.width):
        float64s(core.centre, core.width)[feature] = sums[feature] / max(sums[0], 1.0) if feature else 0.0
    remembered = min(sums[0], 1.5 * core.half_life if core.half_life else math.inf)
    core.due_at = core.clock + max(_GROWTH * remembered, _LEAST_GAP)

    columns = core.item_width
    _clear(core.blocks, core.width * pair(columns, 0))
    _clear(core.prior_squares, core.width * (columns + 1))
    _clear(core.prior_freedom, core.width * (columns + 1))
    _clear(core.direction, core.width * columns)
    for at in range(core.width * columns):
        from_prior_mean = core.like_weights(core.weights)[at] - prior_mean(core, at // columns, at % columns)
        core.like_weights(core.residual)[at] = -from_prior_mean / core.prior(at // columns, at % columns)
    core.iteration = 0
    _enter(core, _GATHER)


@outlined
def _integrate_out(core: Core, size: int, first_prior: int, step: int) -> int:
    """Integrate an independent normal term out of each variable of a Gaussian likelihood, and return the work it took.

    The likelihood's precision is in `core.matrix` and its shift in scratch vector 0, and both are overwritten. The
    terms' variances are every `step`-th of the priors from `first_prior` on.
    """
    precision = float64s(core.matrix, pair(size, 0))
    shift, column = core.vector(0), core.vector(1)
    skipped = 0.0
    work = size
    for pivot in range(size):
        variance = core.like_priors(core.priors)[first_prior + pivot * step]
        weight = variance * max(precision[pair(pivot, pivot)], 0.0)
        if skipped + weight < _NEGLIGIBLE:
            skipped += weight
            continue
        pivot_shift = shift[pivot]
        for one in range(size):
            column[one] = precision[pair(one, pivot)]
        start = 0
        for one in range(size):
            scaled = column[one] * (variance / (1.0 + weight))
            shift[one] -= scaled * pivot_shift
            for other in range(one + 1):
                precision[start + other] -= scaled * column[other]
            start += one + 1
        work += start
    return work


@outlined
def _marginalise(core: Core, row: int) -> int:
    """Store what one item's impressions say about the shared weights, and return about how much work that took.

    That is the item's Gaussian likelihood in centred features, with its own deviation integrated out. It goes to this
    `row` of `core.margins` and `core.margin_shifts`, and the row's stale flag is cleared.
    """
    centre = float64s(core.centre, core.width)
    precision, shift = core.precision_of(row), core.shift_of(row)
    centred_precision, centred_shift = float64s(core.matrix, core.pairs), core.vector(0)
    for one in range(core.width):
        start = pair(one, 0)
        centred_shift[one] = shift[one] - centre[one] * shift[0]
        with_intercept = precision[start] - centre[one] * precision[0]
        for other in range(one + 1):
            moved = centre[other] * with_intercept + centre[one] * precision[pair(other, 0)]
            centred_precision[start + other] = precision[start + other] - moved
    work = _integrate_out(core, core.width, core.item_width, core.item_width + 1)
    for at in range(core.pairs):
        core.margin_of(row)[at] = centred_precision[at]
    for feature in range(core.width):
        core.margin_shift_of(row)[feature] = centred_shift[feature]
    core.stale_flags()[row] = 0
    return work + 2 * core.pairs


@outlined
def _apply_to_item(core: Core, row: int, matrix: int) -> int:
    """Put `matrix @ z` in scratch vector 0 and M times that in vector 1, and return about how much work that took.

    z is the features of the item in `row`, and M the precision of its likelihood with its own deviation integrated out.
    `matrix` is the address of a matrix shaped like the weights.
    """
    width = core.width
    entries = core.like_weights(matrix)
    coefficients, weighted = core.vector(0), core.vector(1)
    features = core.features_of(core.slot_of(row))
    count = int(features[0])
    for feature in range(width):
        coefficient = 0.0
        for entry in range(count):
            coefficient += features[2 + 2 * entry] * entries[feature * core.item_width + int(features[1 + 2 * entry])]
        coefficients[feature] = coefficient
        weighted[feature] = 0.0
    if not _has_data(core, row):
        return width * count
    margin = core.margin_of(row)
    for one in range(width):
        start = pair(one, 0)
        total = margin[start + one] * coefficients[one]
        for other in range(one):
            total += margin[start + other] * coefficients[other]
            weighted[other] += margin[start + other] * coefficients[one]
        weighted[one] += total
    return width * (count + width)


@helper
def _add_outer_product(core: Core, row: int, matrix: int) -> None:
    """Add the outer product of vector 1 and the item's features to the matrix at this address."""
    entries = core.like_weights(matrix)
    features = core.features_of(core.slot_of(row))
    for entry in range(int(features[0])):
        column = int(features[1 + 2 * entry])
        for feature in range(core.width):
            entries[feature * core.item_width + column] += core.vector(1)[feature] * features[2 + 2 * entry]


@outlined
def _gather(core: Core, row: int) -> int:
    """Add the data of the item in `row` to the linear system for the shared weights, and return the work it took.

    The item's statistics are first decayed in place, and its own deviation is integrated out of its likelihood. The
    result adds to `core.residual` and to the precisions in `core.blocks`. Work is in multiplications, roughly.
    """
    if not _has_data(core, row):
        return 4
    width = core.width
    if core.half_life:
        faded_at = float64s(core.faded_at, core.row_capacity)
        kept = _decay_since(core, faded_at[row])
        faded_at[row] = core.clock
        _scale(core.precision_of(row), core.pairs, kept)
        _scale(core.shift_of(row), width, kept)
        _scale(core.moments_of(row), core.pairs, kept)
        _scale(core.tallies_of(row), 3, kept)
    work = _marginalise(core, row) + 2 * _apply_to_item(core, row, core.weights)
    gradient, diagonal = core.vector(1), core.vector(2)
    for feature in range(width):
        gradient[feature] = core.margin_shift_of(row)[feature] - gradient[feature]
        diagonal[feature] = max(core.margin_of(row)[pair(feature, feature)], 0.0)
    _add_outer_product(core, row, core.residual)

    features = core.features_of(core.slot_of(row))
    count = int(features[0])
    blocks = float64s(core.blocks, width * pair(core.item_width, 0))
    for one in range(count):
        for other in range(one + 1):
            start = pair(int(features[1 + 2 * one]), int(features[1 + 2 * other])) * width
            product = features[2 + 2 * one] * features[2 + 2 * other]
            for feature in range(width):
                blocks[start + feature] += product * diagonal[feature]
    return work + width * count * count // 2


@outlined
def _invert(core: Core, feature: int) -> int:
    """Turn the precision of one visitor feature's weights into their posterior covariance, given the other weights.

    This overwrites it in `core.blocks`, sets the weights' variances, and returns about how much work that took.
    """
    width = core.width
    columns = core.item_width
    size = pair(columns, 0)
    blocks = float64s(core.blocks, width * size)
    margin = float64s(core.matrix, size)
    for at in range(size):
        margin[at] = blocks[at * width + feature]
    work = _integrate_out(core, columns, feature * (columns + 1), 1)
    for one in range(columns):
        for other in range(one + 1):
            explained = margin[pair(one, other)] * core.prior(feature, other)
            covariance = core.prior(feature, one) * ((one == other) - explained)
            blocks[pair(one, other) * width + feature] = covariance
            if feature == 0:
                float64s(core.intercept_covariance, size)[pair(one, other)] = covariance
                core.intercept_row(one)[other] = core.intercept_row(other)[one] = covariance
        variance = max(blocks[pair(one, one) * width + feature], 0.0)
        core.like_weights(core.weight_variances)[feature * columns + one] = variance
    return work + 3 * size


@outlined
def _choose_direction(core: Core) -> int:
    """Choose the next conjugate-gradient direction for the weights, and return about how much work that took.

    If the solver is done, the refit moves on to recomputing the items' posteriors.
    """
    width = core.width
    columns = core.item_width
    residual = core.like_weights(core.residual)
    direction = core.like_weights(core.direction)
    product = core.like_weights(core.product)
    blocks = float64s(core.blocks, width * pair(columns, 0))
    decrement = 0.0
    for feature in range(width):
        for one in range(columns):
            preconditioned = 0.0
            for other in range(columns):
                preconditioned += blocks[pair(one, other) * width + feature] * residual[feature * columns + other]
            product[feature * columns + one] = preconditioned
            decrement += preconditioned * residual[feature * columns + one]
    momentum = decrement / core.decrement if core.iteration else 0.0
    for at in range(width * columns):
        direction[at] = product[at] + momentum * direction[at]
        product[at] = direction[at] / core.prior(at // columns, at % columns)
    is_done = not decrement > (_SOLVER_TOLERANCE if core.iteration else 0.0) or core.iteration == _MOST_ITERATIONS
    core.decrement = decrement
    core.iteration += 1
    return width * columns * columns + _enter(core, _PUBLISH if is_done else _MULTIPLY)


@helper
def _multiply(core: Core, row: int) -> int:
    """Add one item's part of the weights' precision times the search direction to `core.product`.

    Return about how many multiplications that took.
    """
    if not core.margin_of(row)[0] > 0:  # The item had no impression yet when the gather stage reached it.
        return 4
    work = _apply_to_item(core, row, core.direction)
    _add_outer_product(core, row, core.product)
    return 2 * work


@outlined
def _step(core: Core) -> int:
    """Take one conjugate-gradient step on the weights, choose the next direction, and return the work it took."""
    size = core.width * core.item_width
    direction = core.like_weights(core.direction)
    product = core.like_weights(core.product)
    curvature = 0.0
    for at in range(size):
        curvature += direction[at] * product[at]
    if not curvature > 0:
        return _enter(core, _PUBLISH)
    for at in range(size):
        core.like_weights(core.weights)[at] += core.decrement / curvature * direction[at]
        core.like_weights(core.residual)[at] -= core.decrement / curvature * product[at]
    return _choose_direction(core)


@outlined
def _publish(core: Core, slot: int, is_evidence: bool) -> int:
    """Recompute an item's posterior from the shared weights and its own data, and return the work it took.

    If `is_evidence`, the item's deviation is also added to the sums from which the prior variances are estimated.
    """
    float32s(core.intercept_variances, core.slots)[slot] = _intercept_variance(core, slot)
    row = core.row_of(slot)
    if row == NONE:
        return 10 * int(core.features_of(slot)[0]) ** 2
    width = core.width
    has_data = _has_data(core, row)
    work = _marginalise(core, row) if has_data and core.stale_flags()[row] else 0
    work += 2 * _apply_to_item(core, row, core.weights) + (6 * core.pairs if has_data else 10 * width)
    _find_shared_variances(core, slot)
    if has_data:
        _add_deviation(core, row, is_evidence)
    else:
        float64s(core.faded_at, core.row_capacity)[row] = core.clock

    # Undoing the centring changes only the first coefficient, and so only the covariance's first row and column.
    mean, with_intercept, shared_variances = core.vector(0), core.vector(1), core.vector(3)
    covariance = float64s(core.matrix, core.pairs)
    means, covariances = core.all_means(), core.all_covariances()
    centre = float64s(core.centre, width)
    stride = core.row_capacity
    for one in range(width):
        variance = covariance[pair(one, one)] if has_data else core.prior(one, core.item_width) + shared_variances[one]
        covariances[pair(one, one) * stride + row] = variance
        with_intercept[one] = variance * (-centre[one] if one else 1.0)
    for one in range(width if has_data else 0):
        for other in range(one):
            covariances[pair(one, other) * stride + row] = entry = covariance[pair(one, other)]
            with_intercept[one] += entry * (-centre[other] if other else 1.0)
            with_intercept[other] -= entry * centre[one]
    for one in range(1, width):
        means[one * stride + row] = mean[one]
        covariances[pair(one, 0) * stride + row] = with_intercept[one]
        mean[0] -= centre[one] * mean[one]
        with_intercept[0] -= centre[one] * with_intercept[one]
    float64s(core.deferred_precisions, stride)[row] = 0.0
    means[row] = mean[0]
    covariances[row] = with_intercept[0]
    return work


@helper
def _intercept_variance(core: Core, slot: int) -> float:
    """Return the variance that the weights give to an item's first coefficient, z' intercept_covariance z."""
    features = core.features_of(slot)
    count = int(features[0])
    # Column indexes and values are stored as float32. They are converted once, outside the nested loop below.
    columns, values = int64s(core.vectors, count), core.vector(2)
    for entry in range(count):
        columns[entry] = int(features[1 + 2 * entry])
        values[entry] = features[2 + 2 * entry]
    variance = 0.0
    for one in range(count):
        covariances = core.intercept_row(columns[one])
        across = 0.5 * values[one] * covariances[columns[one]]
        for other in range(one):
            across += values[other] * covariances[columns[other]]
        variance += 2.0 * values[one] * across
    return max(variance, 0.0)


@helper
def _find_shared_variances(core: Core, slot: int) -> None:
    """Put in vector 3 the variance that the weights give to each of an item's coefficients."""
    variances = core.vector(3)
    weight_variances = core.like_weights(core.weight_variances)
    features = core.features_of(slot)
    variances[0] = float32s(core.intercept_variances, core.slots)[slot]
    for feature in range(1, core.width):
        variance = 0.0
        for entry in range(int(features[0])):
            column = int(features[1 + 2 * entry])
            variance += features[2 + 2 * entry] ** 2 * weight_variances[feature * core.item_width + column]
        variances[feature] = variance


@helper
def _add_deviation(core: Core, row: int, is_evidence: bool) -> None:
    """Add the item's deviation to the mean of its coefficients in vector 0, and put their covariance in `matrix`.

    With D as the deviation's prior covariance, and (M, m) as the precision and shift of the item's likelihood with that
    deviation integrated out,

        deviation = D (m - M weights z),    covariance = D - D M D + what is left of the weights' uncertainty
    """
    width = core.width
    mean, weighted, priors, shared_variances = core.vector(0), core.vector(1), core.vector(2), core.vector(3)
    margin, precision = core.margin_of(row), core.precision_of(row)
    covariance = float64s(core.matrix, core.pairs)
    centre = float64s(core.centre, width)
    groups = int64s(core.groups, width)
    for one in range(width):
        priors[one] = prior = core.prior(one, core.item_width)
        deviation = prior * (core.margin_shift_of(row)[one] - weighted[one])
        mean[one] += deviation
        if is_evidence:
            at = one * (core.item_width + 1) + core.item_width
            core.like_priors(core.prior_squares)[at] += deviation**2
            core.like_priors(core.prior_freedom)[at] += min(max(prior * margin[pair(one, one)], 0.0), 1.0)
        for other in range(one + 1):
            covariance[pair(one, other)] = -prior * margin[pair(one, other)] * priors[other]
        covariance[pair(one, one)] += prior
        # The better the item's own impressions determine a coefficient, the less the weights' uncertainty adds to it.
        if groups[one] >= 0:
            centring = centre[one] * (2.0 * precision[pair(one, 0)] - centre[one] * precision[0])
            information = max(precision[pair(one, one)] - centring, 0.0)
            covariance[pair(one, one)] += shared_variances[one] / (1.0 + prior * information) ** 2
    # If an item was only shown low on the page, its score at the top inherits the uncertainty of the position effect.
    response = core.vector(1)
    for position in range(width):
        for one in range(width if groups[position] < 0 else 0):
            response[one] = (one == position) - priors[one] * margin[pair(one, position)]
            scaled = _POSITION_INFLATION * shared_variances[position] * response[one]
            for other in range(one + 1):
                covariance[pair(one, other)] += scaled * response[other]
