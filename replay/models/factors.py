"""Models the rate factors that all items share: position, time, kind of visit, fatigue, and a click higher on the page.

    multiplier = position[k] * level[time, visit] * fatigue[earlier exposures] * (continuation after a higher click)

The last factor is the dependent click model (Guo, Liu and Wang, 2009). At 0 a page gets at most one click, as in the
cascade model, and at 1 its items are independent.

When the items of a page compete, the visitors who reach a position without clicking tend to be those who click less.
With a gamma frailty of variance v between visitors, the click rate is therefore proportional to (probability of no
click above) ** v. Here v = 0 is the cascade model, and v = 1 gives a page the click rate of a multinomial logit.
Preferences that are correlated across a page's items raise v further. A log cannot separate v from the position
effects, so v is drawn from its prior.
"""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from tlbandit.arrays import Floats, Ints, first_rows, group_rows, renumber

from ..arrays import normal_quantiles
from ..identify.logging_policy import LoggingPolicy
from ..logged.clock import BINS
from .poisson import Regression, Term, fit_poisson

MOST_EXPOSURES = 10  # Fatigue is taken to stop growing after this many exposures.
FINDING_Z = 2.5  # Fatigue and competition enter the model if they lower the rate by this many standard errors.
LEVEL_SIGNIFICANCE = 0.001  # The tests of whether times, regimes or kinds of visit differ in rate use this level.
# A policy that learns moves to regimes with better items, and pooling the items would credit that gain to the regimes.
# With this gamma shape the items' effects are nearly free, so regimes are compared only within each item.
WITHIN_ITEM_SHAPE = 0.1
# These five are the priors' standard deviations, on the log scale.
POSITION_SD = 1.0
TIME_SD = 1.0
WEEKDAY_SD = 0.25
FATIGUE_SD = 0.5
CONTINUATION_SD = 3.0
# The frailty variance v has an exponential prior with this mean, which puts a fifth of its mass above 1.
MEAN_FRAILTY = 0.6
# When a model adjusts a rate to conditions other than the log's, the log of the adjustment has this relative error.
ADJUSTMENT_SD = 0.15
_HIGHEST_RATE = 0.99  # A position's rate is capped at this, so that some visitors always reach the lower ones.
_DAY_PARTS = 8
_FEWEST_DAYS_FOR_WEEKDAYS = 13  # In a shorter log, the weekdays could not be told from a trend.
_BINS_A_SPAN = 5
_MOST_FITTED_CELLS = 100_000


@dataclass(frozen=True)
class Conditions:
    """The item, position, time, earlier exposures and other covariates that a row's expected reward depends on.

    Each array has an entry for each row of a log, or for each cell of rows with equal covariates.
    """

    item: Ints
    position: Ints
    time_bin: Ints
    day_part: Ints
    weekday: Ints
    regime: Ints  # of the logging policy, which is 0 throughout unless the reward model finds that it needs them
    visit_kind: Ints  # whether the user was new or unknown, if the logging policy depended on that
    exposures: Ints  # how often the user was shown the item before, capped at `MOST_EXPOSURES`
    follows_click: Ints

    @classmethod
    def of(cls, policy: LoggingPolicy) -> Self:
        """Return the conditions of each row. The time of day and the weekday are included only for an adaptive policy.

        Under any other logging policy, they cannot be a confounder.
        """
        data = policy.data
        day_part = weekday = np.zeros(len(data), np.int8)
        if policy.timeline.is_adaptive and data.time is not None and data.clock and data.clock.has_dates:
            day_part = (data.time % 86_400 * _DAY_PARTS // 86_400).astype(np.int8)
            if data.clock.last_time - data.clock.times[0] >= _FEWEST_DAYS_FOR_WEEKDAYS * 86_400:
                weekday = (data.time // 86_400 % 7).astype(np.int8)
        exposures = np.minimum(data.earlier_exposures, MOST_EXPOSURES).astype(np.int8)
        return cls(
            item=data.item,
            position=data.position,
            time_bin=data.time_bin,
            day_part=day_part,
            weekday=weekday,
            regime=np.zeros(len(data), np.int8),
            visit_kind=policy.visit_kind,
            exposures=exposures,
            follows_click=data.follows_click.astype(np.int8),
        )

    def take(self, rows: Ints) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def grouped(self) -> tuple[Self, Ints]:
        """Return the distinct conditions, and each row's index among them."""
        cell = group_rows(*(getattr(self, field.name) for field in fields(self)))
        first = first_rows(cell)
        # The cells index the factors in every draw, which NumPy does fastest with its native integers.
        return type(self)(*(getattr(self, field.name)[first].astype(np.intp) for field in fields(self))), cell


@dataclass(frozen=True)
class Factors:
    """One draw or estimate of the multipliers on an item's rate for position, time, fatigue and other conditions.

    They are scaled so that their product averages 1 over the log's impressions.
    """

    position: Floats
    time: Floats  # by time bin
    day_part: Floats
    weekday: Floats
    regime: Floats
    visit_kind: Floats
    fatigue: Floats  # by the number of earlier exposures
    continuation: float
    frailty: float = 0.0  # the exponent v * (1 - continuation) on the probability of no click above

    def level(self, conditions: Conditions) -> Floats:
        """Return the part of the multiplier that no policy can change: that of the time and the kind of visit."""
        by_time = self.time[conditions.time_bin] * self.day_part[conditions.day_part] * self.weekday[conditions.weekday]
        return by_time * self.regime[conditions.regime] * self.visit_kind[conditions.visit_kind]

    def page_effect(self, conditions: Conditions) -> Floats:
        """Return the part of the multiplier that depends on the position and on clicks above it."""
        effect = self.position[conditions.position]
        if self.continuation < 1:
            effect *= np.where(conditions.follows_click, self.continuation, 1.0)
        return effect

    def no_click_above(self, rates: Floats) -> Floats:
        """Return for each position the probability that no higher one is clicked, from the positions' click `rates`."""
        return np.append(1, np.cumprod(1 - np.minimum(rates, _HIGHEST_RATE))[:-1])

    def attention(self, no_click_above: Floats) -> Floats:
        """Return each position's expected multiplier from clicks above it: 1 without one, and `continuation` after one.

        `no_click_above` is each position's probability that no higher position is clicked.
        """
        return no_click_above + self.continuation * (1 - no_click_above)

    def multiplier(self, conditions: Conditions) -> Floats:
        return self.level(conditions) * self.page_effect(conditions) * self.fatigue[conditions.exposures]


class FactorModel:
    """The posterior of the multipliers on an item's rate for position, time, fatigue and other conditions.

    It comes from one Poisson regression on cells of rows with equal conditions.
    """

    def __init__(
        self,
        cells: Conditions,
        impressions: Floats,
        reward: Floats,
        exposure: Floats,
        positions: int,
        preference: Floats | None,
        is_adaptive: bool,
    ) -> None:
        """Fit the factors, and keep only those for which the log has evidence.

        `impressions`, `reward` and `exposure` are the cells' totals, the last two as effective counts.

        `preference` is the logging policy's standardised prior preference for each item. It is a covariate, so that the
        top position is not credited with the appeal of the items that the policy put there.
        """
        self._cells = cells
        self._impressions = impressions
        self._positions = positions
        # The factors are few, so a sample of whole items determines them well.
        kept = np.flatnonzero(cells.item % (len(reward) // _MOST_FITTED_CELLS + 1) == cells.item.min())
        kept = kept if len(kept) > _MOST_FITTED_CELLS // 10 else np.arange(len(reward))
        sample = cells.take(kept)
        terms = _terms(sample, cells, positions, preference)
        item = renumber(sample.item)[1]

        def fit(terms: dict[str, Term]) -> Regression:
            largest_shape = WITHIN_ITEM_SHAPE if "regime" in terms else np.inf
            return fit_poisson(terms, reward[kept], exposure[kept], item, largest_shape=largest_shape)

        regression = fit(terms)
        for name in ("regime", "visit_kind"):
            if name in terms and regression.p_of_equal_levels(name) > LEVEL_SIGNIFICANCE:
                del terms[name]
                regression = fit(terms)
        # Shrinking a confounder's coefficients leaves a part of its effect with the items (Hahn et al., 2018). So if
        # the policy and the level both changed over time, the level is fitted with its full prior spread.
        time_terms = [name for name in ("time", "span", "day_part") if name in terms]
        if is_adaptive and any(regression.p_of_equal_levels(name) < LEVEL_SIGNIFICANCE for name in time_terms):
            terms |= {name: replace(terms[name], learns_sd=False) for name in time_terms}
            regression = fit(terms)

        repeats = sample.exposures > 0
        mean_repeat = np.array([1.0, np.average(sample.exposures, weights=impressions[kept] * repeats + 1e-12)])
        self.has_fatigue = "fatigue" in terms and regression.z_score("fatigue", mean_repeat) < -FINDING_Z
        self.has_competition = "continuation" in terms and regression.z_score("continuation") < -FINDING_Z
        absent = {"fatigue": not self.has_fatigue, "continuation": not self.has_competition}
        needed = {name: term for name, term in terms.items() if not (absent.get(name) or name in regression.vanished)}
        if len(needed) < len(terms):
            regression = fit(needed)
        self._regression: Regression = regression
        self.mean = self._factors(regression.coefficients())

    def sample(self, count: int, rng: np.random.Generator) -> list[Factors]:
        """Return `count` posterior draws of the factors."""
        coefficient_draws = self._regression.sample(count, rng)
        # A log measures fatigue only at its own mix of items and exposures. Another policy has a different mix, so each
        # draw scales the fatigue coefficients by a random error.
        fatigue_errors = 1 + ADJUSTMENT_SD * normal_quantiles(count, rng)
        frailties = -MEAN_FRAILTY * np.log((rng.permutation(count) + 0.5) / count)
        draws = []
        for coefficients, fatigue_error, frailty in zip(coefficient_draws, fatigue_errors, frailties, strict=True):
            if "fatigue" in coefficients:
                coefficients["fatigue"] = coefficients["fatigue"] * fatigue_error
            draw = self._factors(coefficients)
            draws.append(replace(draw, frailty=frailty * (1 - draw.continuation)))
        return draws

    @property
    def position_error(self) -> float:
        """The largest posterior standard deviation of a position's log factor, relative to the mean of them all."""
        if "position" not in self._regression.slices:
            return 0.0
        part = self._regression.slices["position"]
        centring = np.eye(self._positions) - 1 / self._positions
        return float(np.sqrt(np.diag(centring @ self._regression.covariance[part, part] @ centring).max()))

    def _factors(self, coefficients: dict[str, Floats]) -> Factors:
        """Return the factors that these regression coefficients imply, scaled as `Factors` requires."""
        first_repeat, each_repeat = coefficients.get("fatigue", np.zeros(2))
        exposures = np.arange(MOST_EXPOSURES + 1)
        by_span = coefficients.get("span", np.zeros(BINS // _BINS_A_SPAN)).repeat(_BINS_A_SPAN)
        raw = Factors(
            position=np.exp(coefficients.get("position", np.zeros(self._positions))),
            time=np.exp(coefficients.get("time", np.zeros(BINS)) + by_span),
            day_part=np.exp(coefficients.get("day_part", np.zeros(_DAY_PARTS))),
            weekday=np.exp(coefficients.get("weekday", np.zeros(7))),
            regime=np.exp(coefficients.get("regime", np.zeros(self._cells.regime.max() + 1))),
            visit_kind=np.exp(coefficients.get("visit_kind", np.zeros(self._cells.visit_kind.max() + 1))),
            fatigue=np.exp(np.minimum(first_repeat * (exposures > 0) + each_repeat * exposures, 0)),
            continuation=min(float(np.exp(coefficients.get("continuation", np.zeros(1))[0])), 1.0),
        )
        weight_without_level = self._impressions * raw.page_effect(self._cells) * raw.fatigue[self._cells.exposures]
        mean_level = weight_without_level @ raw.level(self._cells) / weight_without_level.sum()
        position = raw.position * self._impressions.sum() / weight_without_level.sum()
        return replace(raw, position=position, time=raw.time / mean_level)


def fatigue_term(exposures: Ints) -> Term:
    """Return the fatigue term, f1 * [n > 0] + f2 * n, where n is the capped number of earlier exposures."""
    return Term.of_values(np.column_stack([exposures > 0, np.minimum(exposures, MOST_EXPOSURES)]), FATIGUE_SD)


def _terms(cells: Conditions, all_cells: Conditions, positions: int, preference: Floats | None) -> dict[str, Term]:
    """Return the regression's terms for the conditions that vary between `cells`, which are some of `all_cells`."""
    terms = {}
    if preference is not None:
        terms["preference"] = Term.of_values(preference[cells.item], 1.0)
    if positions > 1:
        terms["position"] = Term.of_levels(cells.position, positions, POSITION_SD)
    if cells.time_bin.any():
        terms["time"] = Term.of_levels(cells.time_bin, BINS, TIME_SD, learns_sd=True)
        # A coarser time effect captures slow changes, such as a weekend, which independent priors would shrink away.
        terms["span"] = Term.of_levels(cells.time_bin // _BINS_A_SPAN, BINS // _BINS_A_SPAN, TIME_SD, learns_sd=True)
    if cells.day_part.any():
        terms["day_part"] = Term.of_levels(cells.day_part, _DAY_PARTS, TIME_SD, learns_sd=True)
    if cells.weekday.any():
        # Its spread is not learnt, because a weekly rotation of the items would hide it.
        terms["weekday"] = Term.of_levels(cells.weekday, 7, WEEKDAY_SD)
    for name in ("regime", "visit_kind"):
        if (levels := getattr(all_cells, name).max() + 1) > 1:
            terms[name] = Term.of_levels(getattr(cells, name), levels, TIME_SD)
    if cells.exposures.any():
        terms["fatigue"] = fatigue_term(cells.exposures)
    if cells.follows_click.any():
        terms["continuation"] = Term.of_values(cells.follows_click, CONTINUATION_SD)
    return terms
