"""Sums an A/B test's impressions and rewards by variant and stratum, and compares the variants within the strata."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from tlbandit.arrays import Floats, Ints, divide
from tlbandit.contingency import crossed

from .sequential import PairCounts

# A dispersion is at least this share of the mean reward, so that rewards that never vary have finite effective counts.
_LEAST_DISPERSION = 1e-4


class Observations(NamedTuple):
    """The rows of a test. Each array has shape (rows,), and its codes are numbered from 0."""

    variant: Ints
    reward: Floats  # the reward per impression
    size: Ints | None  # the impressions that a row stands for, or None for one each
    unit: Ints | None  # the row's randomisation unit, which has only one variant, or None if impressions are the units
    are_means: bool = False  # whether a row's reward is the mean of its impressions' rewards, each from 0 to 1


@dataclass(frozen=True)
class Tallies:
    """The totals from which variants are compared. Within a stratum, such as an hour, they had similar traffic."""

    impressions: Floats  # shape (strata, variants)
    rewards: Floats  # shape (strata, variants)
    dispersion: Floats  # by variant: the variance of its total reward over that total's mean

    @classmethod
    def of(cls, rows: Observations, stratum: Ints, variant_count: int, page_count: float) -> Self:
        """Sum the `rows`, which are of `page_count` pages, by their `stratum` and their variant."""
        totals = rows.reward if rows.size is None else rows.reward * rows.size
        impressions = crossed(stratum, rows.variant, rows.size, levels=variant_count)
        rewards = crossed(stratum, rows.variant, totals, levels=variant_count)
        stratum_rates = divide(rewards.sum(axis=1), impressions.sum(axis=1))
        dispersion = _dispersions(rows, stratum_rates[stratum], variant_count)
        # Each stratum's rate was fitted to the same rewards, which takes a degree of freedom from the residuals.
        dispersion *= page_count / max(page_count - len(impressions), 1)
        min_dispersion = _LEAST_DISPERSION * stratum_rates.max() or 1.0
        return cls(impressions, rewards, np.maximum(dispersion, min_dispersion))

    @cached_property
    def stratum_rates(self) -> Floats:
        """Each stratum's mean reward over all the variants, shape (strata, 1)."""
        return divide(self.rewards.sum(axis=1), self.impressions.sum(axis=1))[:, None]

    def of_strata(self, is_kept: np.ndarray) -> Self:
        """Return the tallies of only the flagged strata, with the same dispersions."""
        return replace(self, impressions=self.impressions[is_kept], rewards=self.rewards[is_kept])

    def shared_impressions(self, reference: int) -> Floats:
        """Return how many of each variant's impressions can be matched with the `reference` variant's in a stratum.

        That is the sum over the strata of min(variant's impressions, reference's impressions). It is 0 for a variant
        that never ran at the same time as the reference.
        """
        return np.minimum(self.impressions, self.impressions[:, [reference]]).sum(axis=0)

    def against(self, reference: int) -> PairCounts:
        """Return the effective counts of each variant and of the `reference` variant, compared within the strata.

        With n and n' as their impressions, a stratum has the weight w = n n' / (n + n') (Mantel and Haenszel, 1959).
        With m as its mean reward, r as a side's rewards in it and phi as that side's dispersion, the side has

            exposure = sum(w m)^2 / (phi sum(w^2 m / n)),    rewards = exposure sum(w r / n) / sum(w m)

        Such a Poisson count has the relative variance of the weighted rate. With one stratum it is r / phi.
        """
        reference_impressions = self.impressions[:, [reference]]
        weight = divide(self.impressions * reference_impressions, self.impressions + reference_impressions)
        expected = np.sum(weight * self.stratum_rates, axis=0)

        def effective(impressions: Floats, rewards: Floats, dispersion: Floats) -> tuple[Floats, Floats]:
            impression_weight = divide(weight, impressions)
            variance = dispersion * np.sum(weight * impression_weight * self.stratum_rates, axis=0)
            scale = divide(expected, variance)
            return scale * np.sum(impression_weight * rewards, axis=0), scale * expected

        return PairCounts(
            *effective(self.impressions, self.rewards, self.dispersion),
            *effective(reference_impressions, self.rewards[:, [reference]], self.dispersion[reference]),
        )


def _dispersions(rows: Observations, expected_rate: Floats, variant_count: int) -> Floats:
    """Return each variant's dispersion: the larger of its own and that of all the variants together.

    A dispersion is the sum of the units' squared residuals divided by the sum of their rewards. A variant's own
    residuals are taken from its own mean. The pooled residuals are taken from each row's `expected_rate`, as if the
    variants did not differ. Pooling keeps a small variant from seeming precise just because it has not yet had one of
    the rare large amounts.
    """
    count = 1 if rows.size is None else rows.size
    if rows.unit is None:
        variant, reward, expected, copies = rows.variant, rows.reward, expected_rate, count
    else:
        reward = np.bincount(rows.unit, count * rows.reward)
        expected = np.bincount(rows.unit, count * expected_rate)
        variant = np.zeros(len(reward), rows.variant.dtype)
        variant[rows.unit] = rows.variant
        copies = 1

    def by_variant(values: Floats) -> Floats:
        return np.bincount(variant, copies * values, variant_count)

    totals = by_variant(reward)
    relative_rates = divide(totals, by_variant(expected))
    # Rewards from 0 to 1 with a known mean vary most if each is 0 or 1.
    within_row_variance = by_variant(reward * (1 - reward)) if rows.are_means and rows.unit is None else 0.0
    per_variant = divide(
        by_variant(np.square(reward - relative_rates[variant] * expected)) + within_row_variance, totals
    )
    pooled = divide(np.sum(by_variant(np.square(reward - expected)) + within_row_variance), totals.sum())
    return np.maximum(per_variant, pooled)
