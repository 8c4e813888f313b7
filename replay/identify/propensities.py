"""Checks whether a log's propensities are the logging policy's real probabilities."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from tlbandit.arrays import Floats, divide, group_rows

from ..logged.data import LoggedData
from .timeline import Timeline

# The mean of 1 / propensity may miss the number of eligible items by this share, beyond its sampling error.
TOLERANCE = 0.25
WINSORISED_ROWS = 5
_Z = 4.0


class Status(Enum):
    """Whether a log has propensities, and whether they can be the logging policy's real probabilities."""

    ABSENT = auto()
    ALL_ONE = auto()  # a placeholder, or a deterministic policy
    IMPLAUSIBLE = auto()
    CONDITIONAL = auto()  # valid, but each is conditional on the items above it on the page
    REAL = auto()


@dataclass(frozen=True)
class PropensityCheck:
    """The result of testing a log's propensities against the number of eligible items."""

    status: Status
    implied_items: float = np.nan  # the mean of 1 / propensity
    predicts_reward: bool = False  # they are implausible yet predict the reward, so they may be a personalised score


def check_propensities(data: LoggedData, timeline: Timeline) -> PropensityCheck:
    """Test the identity E[1 / p] = K, which holds for real propensities p over K eligible items.

    The mean is winsorised, so that a handful of tiny propensities cannot make an invalid column pass.
    """
    if data.propensity is None:
        return PropensityCheck(Status.ALL_ONE if data.claims_certainty else Status.ABSENT)
    eligible = timeline.count_on_offer(data.shown > 0)
    if data.eligibility:
        eligible = data.eligibility.sizes(np.asarray(eligible))
    ratio = 1 / (data.propensity * eligible)
    if not data.is_summed:
        rank = len(data) - 1 - min(WINSORISED_ROWS, len(data) // 100)
        ratio = np.minimum(ratio, np.partition(ratio, rank)[rank])
    mean = data.total(ratio) / data.impressions
    standard_error = np.sqrt(data.total((ratio - mean) ** 2)) / data.impressions
    implied_items = data.total(1 / data.propensity) / data.impressions
    if data.is_decision_log and data.position_count > 1:
        return PropensityCheck(Status.CONDITIONAL, implied_items)
    if abs(mean - 1) < TOLERANCE + _Z * standard_error and not _is_placeholder(data, timeline):
        return PropensityCheck(Status.REAL, implied_items)
    return PropensityCheck(Status.IMPLAUSIBLE, implied_items, reward_z(data, data.propensity) > _Z)


def _is_placeholder(data: LoggedData, timeline: Timeline) -> bool:
    """Return whether all rows have one propensity, although the items were clearly not shown equally often."""
    if data.propensity is None or np.ptp(data.propensity) or timeline.has_turnover or data.eligibility:
        return False
    shown = data.shown[data.shown > 0]
    by_chance = shown.mean() * (1 + _Z * np.sqrt(2 / len(shown)))
    return bool(shown.var() - by_chance > (TOLERANCE * shown.mean()) ** 2)


def reward_z(data: LoggedData, propensity: Floats) -> float:
    """Return the z-score of the rewards' covariance with the log propensity, within an item, position and time bin."""
    stratum = group_rows(data.item, data.position, data.time_bin)
    sizes = data.total_by(stratum, np.ones(len(data)))

    def centred(values: Floats) -> Floats:
        return values - (data.total_by(stratum, values) / sizes)[stratum]

    products = centred(np.log(propensity)) * centred(data.reward)
    return float(divide(data.total(products), np.sqrt(data.total(products**2)) + 1e-6))
