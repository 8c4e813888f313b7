"""The lift that an A/B test measured."""

import math

import numpy as np
from scipy.special import ndtri

from ..logged.data import LoggedData
from ..models.production import mean_and_variance
from ..schema.association import crossed, p_of_independence
from .statistics import ALPHA, Interval

_RAMP_SIGNIFICANCE = 0.001


def measured_lift(data: LoggedData) -> Interval | None:
    """Return the treated arm's mean reward over the control's, less 1; None without a test or without rewards.

    The interval is normal on the log of the ratio. If the split changed over time, as in a ramp-up, each row is
    weighted by the other arm's share of its time bin (Mantel and Haenszel, 1959), so that a trend is no lift.
    """
    if data.experiment is None or not np.ptp(arm := data.experiment.is_treated.astype(np.int8)):
        return None
    count = data.count if data.is_summed else None
    weight = np.ones(len(data))
    if data.clock and p_of_independence(arm, data.time_bin, count) < _RAMP_SIGNIFICANCE:
        sizes = crossed(arm, data.time_bin, count)
        weight = np.maximum(sizes[1 - arm, data.time_bin] / sizes.sum(axis=0)[data.time_bin], 1e-9)
    control, control_variance = mean_and_variance(data, weight * (arm == 0))
    treated, treated_variance = mean_and_variance(data, weight * (arm == 1))
    if not control or not treated:
        return None
    standard_error = math.sqrt(control_variance / control**2 + treated_variance / treated**2)
    ratio, margin = treated / control, math.exp(ndtri(1 - ALPHA / 2) * standard_error)
    return Interval(ratio - 1, ratio / margin - 1, ratio * margin - 1)
