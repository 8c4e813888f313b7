"""The posterior of each item's rate, for the average visit under the log's average conditions.

    rate[a] = tilt[a] * u[a],    ln tilt[a] = covariates[a] . gamma,    u[a] ~ prior

The covariates let similar items borrow strength from each other. They are the item's category, its other features, and
the logging policy's prior preference for it. An adaptive logging policy does not bias this posterior, since its picks
depended only on rewards that the posterior conditions on.
"""

from collections.abc import Mapping

import numpy as np

from tlbandit.arrays import Floats, Ints

from . import gamma
from .change_points import Periods
from .poisson import Term, fit_poisson
from .priors import Grid, Likelihoods, draw_rates, sample_priors

FEWEST_ITEMS_FOR_COVARIATES = 5
# An adaptive policy measures only a few items well, and those have similar rates. A regression would fit them exactly
# and be overconfident about all other items. So when the covariates are fitted to an adaptive log, the residuals u are
# taken to vary at least as much as a gamma distribution of this shape.
ADAPTIVE_SHAPE = 30.0
CLEAR_Z = 2.5  # `tilt_unless_doubtful` keeps a term whose coefficient is more than this many standard errors from 0.


class ItemModel:
    """The posterior distribution of every item's rate in each period, from which draws can be taken."""

    def __init__(
        self,
        exposure: Floats,
        rewards: Floats,
        periods: Periods,
        terms: Mapping[str, Term],
        is_adaptive: bool,
        rng: np.random.Generator,
    ) -> None:
        """Fit the covariates' coefficients, and sample the prior of the rates.

        `exposure` and `rewards` are effective counts with shape (periods, items). `terms` have a row by item.
        """
        self._rewards = rewards
        self._periods = periods
        total_exposure, total_rewards = exposure.sum(axis=0), rewards.sum(axis=0)
        self._terms = terms if np.count_nonzero(total_exposure) >= FEWEST_ITEMS_FOR_COVARIATES else {}
        items = np.arange(len(total_exposure))
        largest_shape = ADAPTIVE_SHAPE if is_adaptive else np.inf
        self._regression = fit_poisson(self._terms, total_rewards, total_exposure, items, largest_shape=largest_shape)
        self.tilt = self._unscaled_tilt(self._regression.coefficients())
        self.tilt /= np.average(self.tilt, weights=total_exposure + 1e-12)

        _, spell_exposure, spell_rewards = self._spells(exposure * self.tilt, rng)
        self.gamma_prior = gamma.fit(spell_exposure, spell_rewards)
        self._grid = Grid(self.gamma_prior.mean)
        self._priors = sample_priors(self._grid, Likelihoods(self._grid, spell_exposure, spell_rewards), rng)
        expected = self.gamma_prior.mean * self.tilt * total_exposure
        # Each item's weight in the estimate of the mean rate is proportional to this.
        self._information = expected / (self.gamma_prior.shape + expected) + 1e-12

    def sample(self, number: int, exposure: Floats, quantiles: Floats, rng: np.random.Generator) -> Floats:
        """Return posterior draw `number` of the rates, with shape (periods, items), given that draw's `exposure`.

        `quantiles` has a uniform number for each item, which is the posterior quantile of its rate in the last period.
        """
        tilt = self._unscaled_tilt(self._regression.sample(1, rng)[0])
        # The sampled prior already carries the uncertainty of the mean rate, so the tilt must not add to it.
        tilt /= np.average(tilt / self.tilt, weights=self._information)
        spell, spell_exposure, spell_rewards = self._spells(exposure * tilt, rng)
        prior = self._priors[number % len(self._priors)]
        by_spell = rng.random(len(spell_rewards))
        by_spell[spell[-1]] = quantiles
        rates = draw_rates(self._grid, prior, np.maximum(spell_exposure, spell_rewards), spell_rewards, by_spell)
        return rates[spell] * tilt

    def tilt_unless_doubtful(self, term: str) -> Floats:
        """Return each item's rate multiplier from its covariates (`tilt`), without `term` unless that is significant.

        `term` names a covariate that has a single coefficient.
        """
        if term not in self._terms or abs(self._regression.z_score(term)) > CLEAR_Z:
            return self.tilt
        tilt = self._unscaled_tilt(self._regression.coefficients() | {term: np.zeros(1)})
        return tilt / np.average(tilt / self.tilt, weights=self._information)

    def _unscaled_tilt(self, coefficients: Mapping[str, Floats]) -> Floats:
        log_tilt = np.zeros(self._rewards.shape[1])
        for name, term in self._terms.items():
            log_tilt += term.columns @ coefficients[name]
        return np.exp(log_tilt)

    def _spells(self, exposure: Floats, rng: np.random.Generator) -> tuple[Ints, Floats, Floats]:
        """Draw which items changed at each change point. A spell is a run of periods in which an item keeps its rate.

        Return the spell of each (period, item), and each spell's exposure and rewards.
        """
        counts = np.array([exposure, self._rewards])
        spells = [np.arange(exposure.shape[1])]
        since_change = counts[:, 0]
        for period, change in enumerate(self._periods.changes, 1):
            has_changed = rng.random(exposure.shape[1]) < change.probabilities(since_change, counts[:, period])
            spells.append(np.where(has_changed, spells[-1].max() + np.cumsum(has_changed), spells[-1]))
            since_change = since_change * ~has_changed + counts[:, period]
        spell = np.array(spells)
        return spell, np.bincount(spell.ravel(), exposure.ravel()), np.bincount(spell.ravel(), self._rewards.ravel())
