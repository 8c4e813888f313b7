"""Models the rewards that had not yet arrived when the log was exported (Chapelle, 2014).

With exponential delays, the share of an impression's expected reward that had arrived by then is

    maturity = 1 - exp(-(end of the log - time) / mean delay)
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax, xlogy

from tlbandit.arrays import Floats, Ints, divide

from ..logged.data import LoggedData
from .factors import MOST_EXPOSURES

LEAST_GAIN = 9.0  # A delay must raise the log likelihood by this much over that of a log with no missing rewards.
_DELAYS = np.geomspace(0.002, 0.4, 60)  # These mean delays are tried, as shares of the log's duration.
_STRETCHES = 200
_FITTING_ROUNDS = 20


@dataclass(frozen=True)
class LateRewards:
    """The fitted delay of a log's rewards, and the share of each row's reward that had arrived by the log's end."""

    mean_delay: float  # in the units of the log's times
    maturity: Floats  # by row
    observed_share: float  # the mean maturity
    level_error: float  # the posterior standard deviation of ln(observed_share)


def find_late_rewards(data: LoggedData, weight: Floats | None) -> LateRewards | None:
    """Return the fitted delay if rewards decline toward the log's end as exponential delays predict, or else None.

    The curve must fit better than a sudden fall does, so that a quiet last day or weekend is not taken for a delay.
    """
    clock = data.clock
    if clock is None or data.time is None or len(clock) < 4 or not data.reward_events:
        return None
    end = clock.last_time + np.median(np.diff(clock.times)) / 2  # the last timestamp stands for an interval too
    stretch_of_tick = np.unique((clock.bounds[:-1] * _STRETCHES).astype(int), return_inverse=True)[1]
    stretch = stretch_of_tick.astype(np.int16)[clock.tick]
    ones = data.ones
    age = end - data.total_by(stretch, data.time) / data.total_by(stretch, ones)

    # Without delays, each short stretch of time would earn its items' overall rates. Rewards are scaled so that their
    # variance is that of Poisson counts.
    weight = ones if weight is None else weight
    item_rate = divide(data.total_by_item(weight * data.reward), data.total_by_item(weight))
    scale = data.total(weight * data.reward) / data.total((weight * data.reward) ** 2)
    observed = data.total_by(stretch, weight * data.reward) * scale
    at_item_rate = weight * item_rate.astype(np.float32)[data.item]
    expected = (
        data.total_by(stretch, at_item_rate * _fatigue(data, stretch, weight * data.reward, at_item_rate)) * scale
    )
    expected *= observed.sum() / expected.sum()

    def gain(rewards: Floats, exposure: Floats) -> Floats:
        """Return the Poisson log likelihood gained by fitting a free level to these totals."""
        return xlogy(rewards, divide(rewards, exposure, 1.0))

    delays = _DELAYS * (end - clock.times[0])
    curves = -np.expm1(-age / delays[:, None])
    curve_gains = np.log(curves) @ observed + gain(observed.sum(), curves @ expected)
    early_rewards, early_exposure = observed.cumsum()[:-1], expected.cumsum()[:-1]
    step_gains = gain(early_rewards, early_exposure)
    step_gains += gain(np.maximum(observed.sum() - early_rewards, 0), expected.sum() - early_exposure)
    if curve_gains.max() < max(LEAST_GAIN, step_gains.max(initial=0)):
        return None

    best = curve_gains.argmax()
    posterior = softmax(curve_gains)
    log_shares = np.log(curves @ expected / expected.sum())
    level_error = np.sqrt(posterior @ (log_shares - posterior @ log_shares) ** 2)
    maturity = -np.expm1(-(end - data.time) / delays[best])
    return LateRewards(delays[best], maturity, data.total(maturity) / data.impressions, float(level_error))


def _fatigue(data: LoggedData, stretch: Ints, reward: Floats, expected: Floats) -> Floats | float:
    """Return each row's fatigue factor. Fatigue also lowers rewards late in a log, so it could be taken for a delay.

    The factor is fitted jointly with a free level for each `stretch` of time, by iterative proportional fitting.
    """
    exposures = np.minimum(data.earlier_exposures, MOST_EXPOSURES).astype(np.int8)
    levels = MOST_EXPOSURES + 1
    if not exposures.any():
        return 1.0
    cell = stretch * levels + exposures
    cells = _STRETCHES * levels
    observed, expected = (data.total_by(cell, values, cells).reshape(-1, levels) for values in (reward, expected))
    fatigue = np.ones(levels)
    for _ in range(_FITTING_ROUNDS):
        level = divide(observed.sum(axis=1), expected @ fatigue)
        fatigue = (observed.sum(axis=0) + 1) / (level @ expected + 1)
    return fatigue.astype(np.float32)[exposures]
