"""Intervals for a cell's expected CTR, and for the difference between two cells."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from ..logs.priors import PRIOR_DOUBT
from ..simulate.outcome import Outcome
from ..simulate.protocol import Protocol

ALPHA = 0.05
_MANY_WORLDS = 40  # so that the lowest is beyond the 2.5th percentile


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


class Margins(NamedTuple):
    simulation: float  # more replicates shrink it
    data: float  # only more data does


@dataclass(frozen=True)
class Played:
    """A cell's outcome, with what the statistics ask of its protocol."""

    protocol: Protocol
    outcome: Outcome

    @cached_property
    def influence(self) -> np.ndarray:
        return self.protocol.influence(self.outcome)

    @cached_property
    def shortfall(self) -> float:
        return self.protocol.shortfall(self.outcome)


def expected_ctr(protocol: Protocol, outcome: Outcome) -> Interval:
    ctr = float(outcome.scores.mean())
    margin = math.hypot(*_margins(protocol, outcome.scores, protocol.influence(outcome), ALPHA, ALPHA))
    above = _above(protocol, outcome, margin)
    return Interval(
        ctr, max(ctr - _below(protocol, outcome.scores, margin), 0.0), min(ctr + above, max(protocol.units.scale, ctr))
    )


def difference(one: Played, other: Played, comparisons: int = 1) -> tuple[Interval, Margins]:
    """`one` less `other` on the replicates that both have, as one of so many `comparisons`."""
    shared = min(len(one.outcome.scores), len(other.outcome.scores))
    gaps, alpha = one.outcome.scores[:shared] - other.outcome.scores[:shared], ALPHA / comparisons
    # Replicates are added until a gap is clear, and those looks take the other half.
    margins = _margins(one.protocol, gaps, one.influence - other.influence, alpha / 2, alpha)
    gap, margin, bias = float(gaps.mean()), math.hypot(*margins), one.shortfall - other.shortfall
    most = one.protocol.units.scale
    return Interval(gap, max(gap - margin + min(bias, 0.0), -most), min(gap + margin + max(bias, 0.0), most)), margins


def lift(protocol: Protocol, outcome: Outcome, is_today: bool = False, comparisons: int = 1) -> Interval:
    """Over the log's own mean reward, or over that of the part that stands for today."""
    rival, alpha = protocol.rival(outcome, is_today), ALPHA / comparisons
    if not (mean := float(rival.scores.mean())):
        return Interval(math.nan, math.nan, math.nan)
    ratio = float(outcome.scores.mean()) / mean
    gaps, influence = outcome.scores - ratio * rival.scores, protocol.influence(outcome) - ratio * rival.influence
    margins = _margins(protocol, gaps, influence, ALPHA, alpha)
    shared = ndtri(1 - alpha / 2) * ratio * rival.error
    margin = math.hypot(*margins, shared) / mean
    highest = protocol.units.scale / mean
    return Interval(
        ratio - 1,
        max(ratio - _below(protocol, gaps, margin * mean, shared) / mean, 0) - 1,
        min(ratio + _above(protocol, outcome, margin * mean) / mean, max(highest, ratio)) - 1,
    )


def _below(protocol: Protocol, scores: np.ndarray, margin: float, other: float = 0.0) -> float:
    """With amounts, a few worlds with a rich item make most of the variance. Then the lowest of many says more."""
    if not protocol.units.name or not _MANY_WORLDS <= protocol.worlds <= len(scores):
        return margin
    world = np.arange(len(scores)) % protocol.worlds
    lowest = np.min(np.bincount(world, scores) / np.bincount(world))
    return min(margin, math.hypot(PRIOR_DOUBT * (scores.mean() - lowest), other))


def _above(protocol: Protocol, outcome: Outcome, margin: float) -> float:
    """A posterior has a long upper tail, and replay errs low."""
    ctr = float(outcome.scores.mean())
    return margin * (1 + min(margin / ctr, 1) / 2) if protocol.worlds and ctr else margin + protocol.shortfall(outcome)


def _margins(protocol: Protocol, scores: np.ndarray, influence: np.ndarray, alpha: float, data_alpha: float) -> Margins:
    if len(scores) < 2:
        return Margins(math.inf, 0.0)
    if protocol.worlds:
        return _margins_over_worlds(scores, protocol.worlds, data_alpha)
    simulation = stdtrit(len(scores) - 1, 1 - alpha / 2) * scores.std(ddof=1) / math.sqrt(len(scores))
    data = stdtrit(min(protocol.sample_size - 1, 1e9), 1 - data_alpha / 2) * math.sqrt(np.square(influence).sum())
    return Margins(simulation, data)


def _margins_over_worlds(scores: np.ndarray, worlds: int, alpha: float) -> Margins:
    """Runs in one world differ by luck, and the worlds by what the data leaves open."""
    world = np.arange(len(scores)) % worlds
    runs = np.bincount(world)
    means, quantile = np.bincount(world, scores) / runs, PRIOR_DOUBT * stdtrit(len(runs) - 1, 1 - alpha / 2)
    if len(scores) < 2 * worlds:  # too few to tell the two apart
        return Margins(quantile * means.std(ddof=1), 0.0)
    luck = np.sum((scores - means[world]) ** 2) / (len(scores) - worlds) * np.mean(1 / runs)
    between = max(means.var(ddof=1) - luck, 0.0) * (1 + 1 / worlds)
    # Luck also blurs the estimate of the worlds' variance, so that gets its standard error added.
    blur = math.hypot(between, luck * math.sqrt(2 / (worlds - 1))) - between
    return Margins(quantile * math.sqrt(luck / worlds + blur), quantile * math.sqrt(between))


def selection_bias(contenders: list[Played]) -> float:
    """How much luck in the data would add to the best of these cells, were they truly equal."""
    influences = np.array([contender.influence for contender in contenders])
    variances, directions = np.linalg.eigh(np.einsum("ik,jk->ij", influences, influences))
    draws = np.random.default_rng(0).standard_normal((2_000, len(contenders)))
    luck = draws @ (directions * np.sqrt(np.maximum(variances, 0))).T
    return float((luck.max(axis=1) - luck.mean(axis=1)).mean())
