"""Intervals for a cell's expected CTR, for the difference between two cells, and for a lift over production.

A cell is one policy with one clustering. Under bootstrapped replay, the variance is the Monte Carlo variance plus the
sampling variance of the data, which comes from influence functions. Under a reward model it is the variance between
posterior draws. docs/model.md has the formulas.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from tlbandit.arrays import TINY, Floats

from ..simulate.outcome import Outcome
from ..simulate.protocol import Bias, Protocol

ALPHA = 0.05
_NORMAL_SAMPLES = 20_000


@dataclass(frozen=True)
class Interval:
    """An estimate with the lower and upper ends of its confidence interval."""

    value: float
    low: float
    high: float


class Margins(NamedTuple):
    """The two independent parts of a confidence interval's half-width: Monte Carlo error and the data's error."""

    simulation: float  # the Monte Carlo error, which more replicates shrink
    data: float  # the sampling or posterior uncertainty, which only more data shrinks


@dataclass(frozen=True)
class Played:
    """A cell's outcome together with its protocol, which supplies the outcome's influence terms and bias bounds."""

    protocol: Protocol
    outcome: Outcome

    @cached_property
    def influence(self) -> Floats:
        return self.protocol.influence(self.outcome)

    @cached_property
    def bias(self) -> Bias:
        return self.protocol.bias(self.outcome)


def expected_ctr(protocol: Protocol, outcome: Outcome) -> Interval:
    """Return the outcome's mean CTR with its 95% interval, which also allows for the protocol's bias."""
    ctr = float(outcome.scores.mean())
    bias = protocol.bias(outcome)
    if protocol.draw_count:
        low, high = _log_interval(_draw_means(outcome.scores, protocol.draw_count), ALPHA)
    else:
        margin = math.hypot(*_margins(protocol, outcome.scores, protocol.influence(outcome), ALPHA, ALPHA))
        low, high = ctr - margin, ctr + margin
    largest_ctr = max(protocol.units.scale, ctr)
    return Interval(
        ctr, float(np.clip(low - bias.too_high, 0, ctr)), float(np.clip(high + bias.too_low, ctr, largest_ctr))
    )


def difference(one: Played, other: Played, comparisons: int = 1) -> tuple[Interval, Margins]:
    """Return the CTR of `one` minus that of `other`, paired on the replicates that both have, and its margins.

    The level is `ALPHA` divided by the number of `comparisons` (Bonferroni).
    """
    shared = min(len(one.outcome.scores), len(other.outcome.scores))
    gaps = one.outcome.scores[:shared] - other.outcome.scores[:shared]
    alpha = ALPHA / comparisons
    # Replicates are added until a difference is significant. To allow for those repeated looks, the Monte Carlo margin
    # uses half the level, unless the protocol has posterior draws.
    margins = _margins(one.protocol, gaps, one.influence - other.influence, alpha / 2, alpha)
    gap = float(gaps.mean())
    margin = math.hypot(*margins)
    # A bias that both cells share cancels.
    too_low = one.bias.too_low - other.bias.too_low
    too_high = one.bias.too_high - other.bias.too_high
    low = gap - margin + min(too_low, 0.0) - max(too_high, 0.0)
    high = gap + margin + max(too_low, 0.0) - min(too_high, 0.0)
    largest_gap = one.protocol.units.scale
    return Interval(gap, max(low, -largest_gap), min(high, largest_gap)), margins


def lift(protocol: Protocol, outcome: Outcome, alpha: float = ALPHA) -> Interval:
    """Return the lift, which is the outcome's CTR / production's CTR - 1. The two are paired by posterior draw.

    No policy earns more than the largest reward. The ratio's upper end is therefore capped at that reward divided by
    the lower end of production's own interval.
    """
    production = protocol.production_mean
    if not production:
        return Interval(math.nan, math.nan, math.nan)
    ratio = float(outcome.scores.mean()) / production
    bias = protocol.bias(outcome)
    low, high = _log_interval(_ratios_by_draw(protocol, outcome), alpha)
    least_production, _ = _log_interval(_draw_means(outcome.measures["production"], protocol.draw_count), alpha)
    largest_ratio = max(protocol.units.scale / (least_production or production), ratio)
    low = np.clip(low - bias.too_high / production, 0, ratio)
    high = np.clip(high + bias.too_low / production, ratio, largest_ratio)
    return Interval(ratio - 1, float(low) - 1, float(high) - 1)


def simultaneous_alpha(protocol: Protocol, contenders: Sequence[Outcome]) -> float:
    """Return the level at which the lifts of all the `contenders` are covered together with probability 1 - `ALPHA`.

    This is the max-t adjustment (Hothorn, Bretz and Westfall, 2008): contenders whose lifts move together between the
    draws cost little, and independent ones as much as under Šidák's correction.
    """
    logs = np.log(np.maximum([_ratios_by_draw(protocol, outcome) for outcome in contenders], TINY))
    centred = logs - logs.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(centred, axis=1)
    directions = centred[lengths > 0] / lengths[lengths > 0, None]
    if len(directions) < 2:
        return ALPHA
    root = np.linalg.qr(directions.T, "r")  # root.T @ root is the contenders' correlation matrix
    normals = np.random.default_rng(0).standard_normal((_NORMAL_SAMPLES, len(root))) @ root
    return min(2 * float(ndtr(-np.quantile(np.abs(normals).max(axis=1), 1 - ALPHA))), ALPHA)


def _ratios_by_draw(protocol: Protocol, outcome: Outcome) -> Floats:
    return _draw_means(outcome.scores / np.maximum(outcome.measures["production"], TINY), protocol.draw_count)


def _draw_means(values: Floats, draw_count: int) -> Floats:
    """Return the mean of each posterior draw's replicates."""
    draw = np.arange(len(values)) % draw_count
    return np.bincount(draw, values) / np.bincount(draw)


def _log_interval(draws: Floats, alpha: float) -> tuple[float, float]:
    """Return Student's prediction interval for one more of these positive draws, worked out on their logarithms.

    exp(mean(ln v) ± t(1 - alpha / 2, n - 1) sd(ln v) sqrt(1 + 1 / n))
    """
    if len(draws) < 2 or draws.min() <= 0:
        return 0.0, math.inf
    logs = np.log(draws)
    margin = stdtrit(len(logs) - 1, 1 - alpha / 2) * logs.std(ddof=1) * math.sqrt(1 + 1 / len(logs))
    return math.exp(logs.mean() - margin), math.exp(min(logs.mean() + margin, 700))


def _margins(protocol: Protocol, scores: Floats, influence: Floats, alpha: float, data_alpha: float) -> Margins:
    """Return the margins of the mean of `scores`: the simulation's at level `alpha`, and the data's at `data_alpha`."""
    if len(scores) < 2:
        return Margins(math.inf, 0.0)
    if protocol.draw_count:
        return _margins_over_draws(scores, protocol.draw_count, data_alpha)
    simulation = stdtrit(len(scores) - 1, 1 - alpha / 2) * scores.std(ddof=1) / math.sqrt(len(scores))
    data = stdtrit(min(protocol.sample_size - 1, 1e9), 1 - data_alpha / 2) * math.sqrt(np.square(influence).sum())
    return Margins(simulation, data)


def _margins_over_draws(scores: Floats, draw_count: int, alpha: float) -> Margins:
    """Split the prediction interval over the draws' means into Monte Carlo error and posterior uncertainty."""
    means = _draw_means(scores, draw_count)
    total = monte_carlo = means.var(ddof=1)
    # With fewer, the two parts cannot be separated, and all counts as Monte Carlo error.
    if len(scores) >= 2 * draw_count:
        within = np.sum((scores - means[np.arange(len(scores)) % draw_count]) ** 2) / (len(scores) - draw_count)
        monte_carlo = min(within * draw_count / len(scores), total)
    quantile = stdtrit(len(means) - 1, 1 - alpha / 2) * math.sqrt(1 + 1 / len(means))
    return Margins(quantile * math.sqrt(monte_carlo), quantile * math.sqrt(total - monte_carlo))


def selection_bias(contenders: list[Played]) -> float:
    """Return the upward bias that sampling error gives the highest of these cells' CTRs, if all are truly equal."""
    influences = np.array([contender.influence for contender in contenders])
    variances, directions = np.linalg.eigh(np.einsum("ik,jk->ij", influences, influences))
    normals = np.random.default_rng(0).standard_normal((2_000, len(contenders)))
    errors = normals @ (directions * np.sqrt(np.maximum(variances, 0))).T
    return float((errors.max(axis=1) - errors.mean(axis=1)).mean())


def mean_interval(values: Floats) -> tuple[Floats, Floats]:
    """Return the ends of Student's 95% interval for the mean over the first axis; NaN with a single value."""
    count = len(values)
    mean = values.mean(axis=0)
    margin = stdtrit(count - 1, 0.975) * values.std(axis=0, ddof=1) / np.sqrt(count) if count > 1 else np.nan
    return mean - margin, mean + margin
