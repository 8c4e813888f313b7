"""Learns the prior variances of the shared weights and the items' deviations, which say how much each column matters.

Each refit takes one step of MacKay's (1992) update, variance = sum of squared coefficients / their degrees of freedom.
A variance is the product of three factors, each estimated from a pool of coefficients and shrunk toward an initial
guess: one for the kind of coefficient, one for the visitor's column and one for the item's column.
"""

import math

import numpy as np

from ...features.candidates import AFFINITY, CANDIDATE, HISTORY_LENGTH, MATCH, ORDER, POPULARITY, PRIOR_WEIGHTS, REPEAT
from ...features.encoder import POSITION, FeatureEncoder
from ...kernels.jit import helper, outlined
from ...kernels.memory import float64s, int64s
from .layout import Core

USUAL_SCORE = -2.0  # This is the prior mean of the intercept: the score of an average item for an average visitor.
_USUAL_SCORE_VARIANCE = 4.0
_NO_VARIANCE = 1e-10

# A coefficient is common to all items, goes with an item's feature, or is one item's deviation.
_COMMON, _BY_ITEM_FEATURE, _DEVIATION = range(3)
# These are the initial variances of those three kinds: first for the intercept, then for a visitor's other features.
_GUESSES = np.array([[_USUAL_SCORE_VARIANCE, 0.2, 1.0], [0.05, 0.03, 0.03]])
# The intercept's initial variances are multiplied by these if the caller's order or popularity already ranks the items.
_SCALES_IF_RANKED = {ORDER: (1.0, 0.25, 0.25), POPULARITY: (1.0, 0.1, 0.05)}
# A position's and a candidate's features have these variances, which are not learnt. The picks depend on a candidate's
# features so closely that differences between the items' responses to them could not be told from chance.
_POSITION_VARIANCES = (2.0, _NO_VARIANCE, _NO_VARIANCE)
_CANDIDATE_VARIANCES = (0.2, 0.0001, 0.001)
_HISTORY_VARIANCES = {
    **dict.fromkeys((AFFINITY, REPEAT, HISTORY_LENGTH, POPULARITY), (0.2, 0.002, 0.01)),
    MATCH: (_NO_VARIANCE,) * 3,  # The match is learnt on the scale of the scores, so its weight stays at 1.
}
# An initial guess has the weight of this many coefficients in the pool of a kind, and in that of a column.
_KIND_STRENGTH = 5.0
_COLUMN_STRENGTH = 3.0
_LEAST_VARIANCE = 1e-5
_MOST_VARIANCE = 30.0
# A deviation's variance is at least this share of the common effect's. While one item gets nearly all the picks, its
# own response looks common to all, and the variance would otherwise collapse and stop the exploration of the others.
_LEAST_DEVIATION_SHARE = 0.25


def guesses_for(encoder: FeatureEncoder) -> np.ndarray:
    """Return the starting prior variances of the model's coefficients, shape (2, 3).

    The rows are for the intercept and for a visitor's other features. The columns are for an effect that is common to
    all items, one that goes with an item's feature, and one item's own deviation.
    """
    guesses = _GUESSES.copy()
    guesses[0] *= min((shares for key, shares in _SCALES_IF_RANKED.items() if key in encoder.rules), default=(1, 1, 1))
    return guesses


def first_priors(encoder: FeatureEncoder, item_width: int) -> np.ndarray:
    """Return the prior variances before any data, shaped as `Core.priors`, for this encoder's features."""
    priors = guesses_for(encoder).repeat([1, len(encoder.features) - 1], axis=0)
    for index, (key, kind, _) in enumerate(encoder.features):
        if kind == POSITION:
            priors[index] = _POSITION_VARIANCES
        elif key & CANDIDATE:
            priors[index] = _HISTORY_VARIANCES.get(key, _CANDIDATE_VARIANCES)
    return priors.repeat([1, item_width - 1, 1], axis=1)


def prior_weights(encoder: FeatureEncoder) -> np.ndarray:
    """Return the prior mean of each feature's weight that is common to all items."""
    return np.array([USUAL_SCORE, *(PRIOR_WEIGHTS.get(key, 0.0) for key, _, _ in encoder.features[1:])])


def is_guided(encoder: FeatureEncoder) -> bool:
    """Return whether the encoder has a feature that ranks the items before any feedback."""
    return any(key in encoder.rules for key in _SCALES_IF_RANKED)


@helper
def prior_mean(core: Core, feature: int, column: int) -> float:
    """Return the prior mean of the weight of a visitor's `feature` and an item's feature `column`."""
    return 0.0 if column else float64s(core.prior_weights, core.width)[feature]


@helper
def _is_learnt(core: Core, feature: int) -> bool:
    """Return whether a feature's prior variances are learnt, which holds for the intercept and visitor features."""
    return feature < core.first_candidate_feature


@helper
def _kind_of_coefficient(core: Core, column: int) -> int:
    return _COMMON if column == 0 else _DEVIATION if column == core.item_width else _BY_ITEM_FEATURE


@outlined
def update_priors(core: Core) -> None:
    """Re-estimate the prior variances in `core.priors` by one step of MacKay's (1992) update.

    `prior_squares` and `prior_freedom` must hold the squared sizes and degrees of freedom of the items' deviations.
    Those of the shared weights are filled in here.
    """
    priors = core.like_priors(core.priors)
    columns = core.item_width + 1
    for feature in range(core.width):
        for column in range(columns):
            at = feature * columns + column
            part = _kind_of_coefficient(core, column)
            if part != _DEVIATION:
                weight = core.like_weights(core.weights)[feature * core.item_width + column]
                variance = core.like_weights(core.weight_variances)[feature * core.item_width + column]
                core.like_priors(core.prior_squares)[at] = (weight - prior_mean(core, feature, column)) ** 2
                core.like_priors(core.prior_freedom)[at] = max(1.0 - variance / priors[at], 0.0)
            if _is_learnt(core, feature):
                priors[at] = float64s(core.guesses, 6)[3 * (feature > 0) + part]
    for stage in range(3):
        _rescale_pools(core, stage)
    for feature in range(1, core.width):
        if _is_learnt(core, feature):
            deviation = feature * columns + core.item_width
            priors[deviation] = max(priors[deviation], _LEAST_DEVIATION_SHARE * priors[feature * columns])


@helper
def _pool_of(core: Core, stage: int, feature: int, column: int) -> int:
    """Return the number of the group of coefficients whose prior variances are rescaled together with this one's.

    Stage 0 groups all coefficients by kind (common, by item feature, or one item's deviation). Stage 1 groups those of
    visitors' features by kind and attribute. Stage 2 groups those of items' features by the item's attribute alone.
    Intercepts are always kept apart from slopes.

    The result is -1 if this stage leaves the coefficient's variance alone.
    """
    group = int64s(core.groups, core.width)[feature]
    part = _kind_of_coefficient(core, column)
    if not _is_learnt(core, feature) or (feature == 0 and column == 0):
        return -1
    if stage == 0:
        return 3 * (feature > 0) + part
    if stage == 1:
        return 3 * group + part if feature else -1
    item_group = int64s(core.item_groups, core.item_width + 1)[column]
    return 2 * item_group + (feature > 0) if part == _BY_ITEM_FEATURE else -1


@outlined
def _rescale_pools(core: Core, stage: int) -> None:
    """Multiply the prior variances of each group of coefficients by one factor, estimated from that group's sizes.

    `stage` 0 groups them by kind of coefficient, 1 by the visitor's attribute, and 2 by the item's attribute.
    """
    priors = core.like_priors(core.priors)
    columns = core.item_width + 1
    pools = 3 * max(core.width, columns)
    squares = float64s(core.matrix, pools)
    freedom = float64s(core.matrix + 8 * pools, pools)
    for pool in range(pools):
        squares[pool] = freedom[pool] = _KIND_STRENGTH if stage == 0 else _COLUMN_STRENGTH
    for at in range(core.width * columns):
        pool = _pool_of(core, stage, at // columns, at % columns)
        if pool >= 0:
            squares[pool] += core.like_priors(core.prior_squares)[at] / priors[at]
            freedom[pool] += core.like_priors(core.prior_freedom)[at]
    for at in range(core.width * columns):
        pool = _pool_of(core, stage, at // columns, at % columns)
        if pool >= 0 and math.isfinite(squares[pool]):
            priors[at] = min(max(priors[at] * squares[pool] / freedom[pool], _LEAST_VARIANCE), _MOST_VARIANCE)
