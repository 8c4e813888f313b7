"""Models the logging policy. The probability of showing item a is factored as

    P(a | time, context, history) = share(a | time) * odds(context, a) * repeat ratio(history, a)

The model says whether the logging policy personalised, gives the stabilised weights, and measures overlap.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import chdtrc

from tlbandit.arrays import Flags, Floats, Ints, divide, group_rows
from tlbandit.contingency import crossed, p_of_independence

from ..logged.data import LoggedData
from .context_odds import DEPENDENCE_SIGNIFICANCE, LOG_ODDS_LIMIT, ContextOdds
from .history import HistoryEffects
from .propensities import PropensityCheck, Status, check_propensities, reward_z
from .regimes import find_regimes
from .swaps import find_swaps
from .timeline import Timeline, find_timeline

# A pick lacks overlap if P(item | context) / P(item) is below this.
LEAST_ODDS = 0.03
# A policy's estimate is withheld if more than this share of its picks lack overlap.
MOST_UNSUPPORTED = 1 / 3
UNIFORMITY_SIGNIFICANCE = 0.001
# Rows are not weighted if the log propensity hardly varies between visitors, and does not predict their rewards.
SMALL_PROPENSITY_VARIANCE = 0.05
PROPENSITY_REWARD_Z = 3.0
# In this first share of a log, an adaptive policy's picks still reflect its prior beliefs.
_OPENING_SHARE = 0.02
_OPENING_CLICKS = 10


@dataclass(frozen=True)
class LoggingPolicy:
    """The fitted model of how the system that made a log picked its items."""

    data: LoggedData
    timeline: Timeline
    propensities: PropensityCheck
    odds: ContextOdds | None  # None unless the policy depends on the context
    history: HistoryEffects | None  # None unless users return
    # This is P(a neighbouring page has the same item) / P(a random page has it), or NaN if it was not computed.
    neighbour_agreement: float

    @classmethod
    def fit(cls, data: LoggedData) -> Self:
        timeline = find_timeline(data)
        odds = None
        history = None
        agreement = np.nan
        has_context = bool(data.context) or bool(data.eligibility and data.eligibility.candidates.ranks.nnz)
        if has_context or data.has_returning_users or data.claims_certainty:
            swaps = find_swaps(data, order_is_time=timeline.is_adaptive)
            if has_context and (fitted := ContextOdds(data, swaps)).is_personalised:
                odds = fitted
            if data.has_returning_users:
                log_odds = odds.log_odds(swaps.row, swaps.swapped_item) if odds else np.zeros(len(swaps.row))
                history = HistoryEffects.fit(data, swaps, np.exp(log_odds))
            if len(swaps.row):
                agreement = np.mean(data.item[swaps.row] == swaps.swapped_item) / _collision_probability(data)
        return cls(data, timeline, check_propensities(data, timeline), odds, history, float(agreement))

    @property
    def regime(self) -> Ints:
        """Each row's regime, which is a spell with a mix of items of its own. A steady policy has only regime 0."""
        if self.timeline.is_adaptive and self.data.clock:
            return find_regimes(self.data)
        return np.zeros(len(self.data), np.int8)

    @property
    def visit_kind(self) -> Ints:
        """Each row's `LATER_PAGE`, `FIRST_PAGE` or `UNKNOWN_USER`; all 0 unless the items shown depended on that."""
        kind = self.data.visit_kind
        if kind.any() and p_of_independence(self.data.item, kind) < DEPENDENCE_SIGNIFICANCE:
            return kind
        return np.zeros_like(kind)

    @property
    def hides_consumed(self) -> bool:
        return self.history is not None and self.history.hides_consumed

    @property
    def has_real_propensities(self) -> bool:
        """Whether the picks were randomised with known probabilities, as they always are in a `Bandit`'s own log."""
        return self.data.is_decision_log or self.propensities.status is Status.REAL

    @cached_property
    def is_uniform(self) -> bool:
        """Whether every eligible item was shown about equally often in each position, whatever the time and user."""
        data = self.data
        is_shown = self.data.shown > 0
        if self.timeline.is_adaptive or self.odds or (self.history and self.history.shows_personalisation):
            return False
        if data.claims_certainty or self.weights is not None:
            return False
        shares = self._uniform_shares[is_shown]
        observed = crossed(data.item, data.position, data.effective_count, data.item_count)[is_shown]
        observed = observed[:, observed.any(axis=0)]
        expected = np.outer(shares / shares.sum(), observed.sum(axis=0))
        statistic = divide((observed - expected) ** 2, expected).sum()
        degrees = (len(observed) - 1) * observed.shape[1]
        return not degrees or bool(chdtrc(degrees, statistic) > UNIFORMITY_SIGNIFICANCE)

    @cached_property
    def _uniform_shares(self) -> Floats:
        """Each item's share of the impressions under a uniform choice among the eligible items that were shown."""
        data = self.data
        timeline = self.timeline
        is_shown = self.data.shown > 0
        if data.eligibility and not timeline.has_turnover:
            sizes = data.eligibility.sizes(np.asarray(float(is_shown.sum())))
            return data.eligibility.total_by_item(data.count / sizes) / data.impressions
        if timeline.clock is None or timeline.offers is None:
            return is_shown / is_shown.sum()
        return timeline.offers.uniform_shares(np.diff(timeline.clock.bounds), is_shown)

    # Weights

    def log_odds(self, rows: Ints, items: Ints) -> Floats:
        """Return ln(P(item | context) / P(item)) for each row's context and the item that is paired with it."""
        return self.odds.log_odds(rows, items) if self.odds else np.zeros(len(rows))

    @cached_property
    def logged_log_odds(self) -> Floats:
        """The value of ln(P(item | context) / P(item)) for each row's logged item."""
        return self.log_odds(np.arange(len(self.data)), self.data.item)

    @cached_property
    def weights(self) -> Floats | None:
        """The stabilised weight of each row (Robins et al., 2000), or None if the weights would change nothing.

            w = share(a | time) * odds(x, a) / logged propensity

        The reward model adjusts for the time and the context x. These weights remove the effect of whatever else the
        logging policy knew, so they need valid logged propensities.
        """
        data = self.data
        if data.propensity is None or data.is_decision_log or self.propensities.status is not Status.REAL:
            return None
        is_alike = self._propensity_variance(data.propensity) < SMALL_PROPENSITY_VARIANCE
        if is_alike and reward_z(data, data.propensity) < PROPENSITY_REWARD_Z:
            return None
        changes_over_time = self.timeline.is_adaptive or self.timeline.has_turnover
        period = data.time_bin if changes_over_time else np.zeros(len(data), np.int8)
        cell = group_rows(period, data.item)
        ones = np.ones(len(data))
        weights = data.total_by(cell, ones)[cell] / data.total_by(period, ones)[period] / data.propensity
        if self.odds:
            weights *= np.exp(self.logged_log_odds)
        return weights

    def _propensity_variance(self, propensity: Floats) -> float:
        """Return the variance of the log propensity between visitors, for one item in one position at one time.

        The estimate is half the mean squared difference between successive rows with the same item and position (von
        Neumann, 1941). Under an adaptive policy only the half of those pairs that are closest in time count, since the
        propensity also moves as the policy learns.
        """
        data = self.data
        moves_with_time = self.timeline.is_adaptive and data.clock is not None
        rows = data.chronological if moves_with_time else data.shuffled
        slot = group_rows(data.item[rows], data.position[rows])
        by_slot = np.argsort(slot, kind="stable")
        is_pair = np.diff(slot[by_slot]) == 0
        if not is_pair.any():
            return np.inf
        if moves_with_time:
            is_pair &= np.diff(by_slot) <= np.median(np.diff(by_slot)[is_pair])
        return float(np.mean(np.diff(np.log(propensity[rows[by_slot]]))[is_pair] ** 2) / 2)

    @cached_property
    def estimated_propensities(self) -> Floats | None:
        """Each row's probability of its item in its position under this model, or None if the policy was adaptive."""
        data = self.data
        if self.timeline.is_adaptive:
            return None
        if self.is_uniform:
            eligible = np.broadcast_to(self.timeline.count_on_offer(data.shown > 0), len(data))
            return 1 / (data.eligibility.sizes(eligible) if data.eligibility else eligible)
        slot = group_rows(data.item, data.position)
        inverse_odds = np.exp(-self.logged_log_odds) if self.odds else np.ones(len(data))
        opportunities = self.timeline.time_on_offer * self.eligible_share
        opportunities = opportunities[data.item] * data.total_by(data.position, np.ones(len(data)))[data.position]
        return data.total_by(slot, inverse_odds)[slot] / opportunities / inverse_odds

    @cached_property
    def prior_preference(self) -> Floats | None:
        """A score for each item of how often the policy showed it before it could learn from this log's rewards.

        Only the ratios between items matter. It is None for a uniform policy, or an adaptive one whose items turn over.
        """
        data = self.data
        timeline = self.timeline
        if self.is_uniform or (timeline.is_adaptive and timeline.has_turnover):
            return None
        if not timeline.is_adaptive:
            return (data.shown + 0.5) / np.maximum(timeline.time_on_offer * self.eligible_share, 1e-3)
        rows = data.chronological
        until_clicks = int(np.searchsorted(np.cumsum(data.reward[rows] > 0), _OPENING_CLICKS))
        opening = rows[: max(int(_OPENING_SHARE * len(rows)), until_clicks)]
        # An item has no rewards until it is first shown, so the time until then also reflects a prior belief.
        wait = np.full(data.item_count, len(rows))
        wait[data.item[rows[::-1]]] = np.arange(len(rows))[::-1]
        by_wait = len(opening) / np.maximum(wait, len(opening))
        return np.maximum(np.bincount(data.item[opening], data.count[opening], data.item_count), by_wait)

    # Overlap

    @cached_property
    def eligible_share(self) -> Floats:
        """For each item, the share of the impressions for which it was eligible."""
        data = self.data
        if data.eligibility is None:
            return np.ones(data.item_count)
        return np.maximum(data.eligibility.total_by_item(data.count.astype(float)), data.shown) / data.impressions

    @cached_property
    def never_shown_by_rule(self) -> Floats:
        """For each item, the probability that its propensity was 0, so that the log says nothing about it.

        If items go unshown by chance, others will have been shown only once or twice. With `ones` and `twos` as the
        numbers of those, ones^2 / (2 (twos + 1)) is a lower bound on the number unshown by chance (Chao, 1984). The
        remaining unshown items are taken to have had a propensity of 0.
        """
        data = self.data
        is_offered = (self.timeline.time_on_offer > 0) & (self.eligible_share > 0)
        if data.offered is not None and np.any(data.offered >= is_offered.sum()):
            return np.zeros(data.item_count)  # the bandit could have picked any of them
        unshown, ones, twos = (int(np.count_nonzero(data.shown[is_offered] == times)) for times in range(3))
        by_chance = ones**2 / (2 * (twos + 1))
        return (is_offered & (data.shown == 0)) * max(1 - by_chance / max(unshown, 1), 0.0)

    @property
    def misses_most_items(self) -> bool:
        """Whether more than `MOST_UNSUPPORTED` of the items, weighted by time available, could never be shown."""
        return float(np.average(self.never_shown_by_rule, weights=self.timeline.time_on_offer)) > MOST_UNSUPPORTED

    @cached_property
    def servable(self) -> Flags:
        """The items that an exported bandit may show, which are those that are available at the log's end.

        If the logging policy `misses_most_items`, the items that it never showed are left out.
        """
        offered = self.timeline.offered_at_end
        return offered & (self.data.shown > 0) if self.misses_most_items else offered

    def is_unsupported(self, log_odds: Floats) -> Flags:
        """Return whether each (context, item) pair with these log odds lacks overlap with the log.

        Valid propensities show how small the odds of an explored pair can be, so they lower the threshold.
        """
        least_odds = LEAST_ODDS
        if self.data.propensity is not None and self.has_real_propensities:
            smallest_logged = self.data.propensity.min() * np.count_nonzero(self.data.shown)
            least_odds = np.clip(smallest_logged / 4, 1.1 * np.exp(-LOG_ODDS_LIMIT), LEAST_ODDS)
        return log_odds < np.log(least_odds)


def _collision_probability(data: LoggedData) -> float:
    """Return the probability that two random impressions in one position have the same item."""
    counts = crossed(data.item, data.position, data.count if data.is_summed else None)
    return float(divide(counts**2, counts.sum(axis=0)).sum() / counts.sum())
