"""Tests whether some items only look good because they were shown at times when every item earned more.

The reward model adjusts for time at a limited resolution, so brief or mild campaigns can escape it. The next visitors'
rewards serve as a negative control outcome (Lipsitch, Tchetgen Tchetgen and Cohen, 2010): if the model is right, they
do not depend on how good the items were that earlier visitors saw. The test is the score test of b in

    E[reward_i] = modelled mean_i * exp(b * s_i),    s_i = mean of ln rate[item_j] over the rows j just before row i

Only earlier rows count, so a logging policy that learns from rewards does not bias the test. With k as the slope of s_i
on ln rate[item_i], the share of the items' apparent differences that is really due to time is about b * k.
"""

import numpy as np

from tlbandit.arrays import TINY, Floats, divide, group_rows

from ..logged.data import LoggedData
from . import gamma
from .counts import Counts

EARLIER_ROWS = 20
TIME_CONFOUNDING_Z = 2.0  # The check fails if b is this many standard errors above 0,
LEAST_SHARE_DUE_TO_TIME = 0.05  # and b * k is at least this large.


def is_confounded_by_time(data: LoggedData, counts: Counts) -> bool:
    """Return whether rows earn clearly more than the model expects when they follow impressions of its best items."""
    if data.time is None or data.is_summed or not data.reward_events:
        return False
    share, z_score = _share_due_to_time(data, counts, data.time)
    return z_score > TIME_CONFOUNDING_Z and share > LEAST_SHARE_DUE_TO_TIME


def _share_due_to_time(data: LoggedData, counts: Counts, time: Floats) -> tuple[float, float]:
    """Return the estimate of b * k, and the z-score of b with errors that are clustered by user."""
    period = counts.periods.of(data.time_bin)
    log_rate = np.log(_shrunken_rates(counts))[period, data.item]
    log_rate -= divide(np.bincount(period, log_rate), np.bincount(period))[period]
    score = _mean_of_earlier_rows(log_rate, time)
    persistence = divide(score @ log_rate, log_rate @ log_rate)  # This is k.

    # Each item keeps its own observed mean in each period, so that only variation within an item is evidence.
    group = group_rows(period, data.item)
    exposure = counts.factors.mean.multiplier(counts.cells)[counts.cell_of_row] * counts.row_exposure
    expected = exposure * divide(np.bincount(group, data.reward), np.bincount(group, exposure))[group]
    score -= divide(np.bincount(group, expected * score), np.bincount(group, expected))[group]

    contributions = (data.reward - expected) * score
    by_unit = contributions if data.unit is None else np.bincount(data.unit, contributions)
    information = expected @ score**2
    independent_variance = information * counts.dispersion.typical_amount.mean()
    variance = max(by_unit @ by_unit, independent_variance, TINY)
    slope = divide(contributions.sum(), information)
    return float(slope * persistence), float(contributions.sum() / np.sqrt(variance))


def _shrunken_rates(counts: Counts) -> Floats:
    """Return each item's posterior mean rate under one gamma prior, with shape (periods, items)."""
    exposure = counts.exposure_under(counts.factors.mean)
    rewards = counts.by_period(counts.reward)
    prior = gamma.fit(exposure.ravel(), rewards.ravel())
    return (prior.shape + rewards) / (prior.shape / prior.mean + exposure)


def _mean_of_earlier_rows(values: Floats, time: Floats) -> Floats:
    """Return for each row the mean of `values` over the last `EARLIER_ROWS` rows with a strictly earlier time.

    Where there are fewer such rows, the missing ones count as 0.
    """
    order = np.argsort(time, kind="stable")
    cumulative = np.append(0, np.cumsum(values[order], dtype=float))
    end = np.empty(len(time), np.intp)
    end[order] = np.searchsorted(time[order], time[order])
    return (cumulative[end] - cumulative[np.maximum(end - EARLIER_ROWS, 0)]) / EARLIER_ROWS
