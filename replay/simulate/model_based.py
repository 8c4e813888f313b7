"""Runs policies online in the posterior draws of a log's reward model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bandits.positions import usual_factors
from tlbandit.arrays import Floats, Ints, divide

from ..identify.bots import Bots
from ..logged.clock import BINS
from ..models.analysis import LogAnalysis
from ..models.factors import Factors
from ..models.greedy_check import greedy_ratios
from ..models.visit_sample import VisitSample
from .cells import Cell
from .horizon import Horizon
from .segments import arrivals
from .simulator import Simulator
from .trials import Trial
from .turnover import future_windows
from .visits import ReturningVisits, VisitPool

NOTABLE_LEVEL_SD = 0.1  # If all rates rise and fall by less than this, it makes no difference to what a policy learns.
_MOMENTS = 200  # Where items come and go, the best page is looked for at this many moments.
_SAMPLED_VISITS = 200  # Where eligibility differs between visits, the best page is looked for on this many visits.


@dataclass(frozen=True)
class Runs:
    """The results of some replicates, each with one row. Rewards are in the log's scaled units."""

    earned: Floats  # shape (replicates, stops): in each stretch of rounds
    picks: Ints  # by item, summed over the replicates
    unsupported: Floats  # shape (replicates, 2): the picks that the log cannot speak for, and their modelled reward


def page_factors(log: LogAnalysis, factors: Factors, slate: int) -> tuple[Floats, Floats]:
    """Return the factors of a page's positions: without a click above them, and on average.

    Past the log's last position they fall as `usual_factors` do. They are scaled so that the average position is worth
    what the log's is, which makes pages of any length comparable by impression.
    """
    order, counts = log.model.page_order, log.model.counts
    logged_means = counts.position_means(factors)
    mean_worth = np.average(logged_means[counts.cells.position], weights=counts.impressions)
    if len(order) == 1:
        shape = np.ones(slate) if slate <= log.traffic.slate else usual_factors(slate)
        return (shape * mean_worth / shape.mean(),) * 2
    usual = usual_factors(max(slate, len(order)))
    continued = usual[len(order) :] / usual[len(order) - 1]
    unconditional, average = (
        np.append(values[order], values[order[-1]] * continued)[:slate] for values in (factors.position, logged_means)
    )
    return unconditional * mean_worth / average.mean(), average * mean_worth / average.mean()


class ModelEnvironment:
    """A replicate runs in the draw `replicate % draw_count`, so every policy meets the same draws.

    A warm policy starts with the log's counts, and runs on the rates at the log's end. A cold one starts from nothing,
    with its rounds spread evenly over the log's time.
    """

    def __init__(self, log: LogAnalysis, horizon: Horizon, is_warm: bool) -> None:
        self.log, self._horizon, self._is_warm = log, horizon, is_warm
        self._model, timeline = log.model, log.policy.timeline
        periods = self._model.counts.periods
        self._windows: Floats | None  # shape (2, items): when each is on offer, as shares of the rounds
        if is_warm:
            self._windows = future_windows(log.policy, horizon.rounds / log.traffic.pages, horizon.schedule.slate)
            self._period_edges, self._period_levels = np.array([0.0, 1.0]), np.ones(1)
        else:
            self._windows = timeline.windows if timeline.has_turnover else None
            self._period_edges = np.array(periods.edges) / BINS
            counts = self._model.counts
            level = counts.impressions * counts.factors.mean.level(counts.cells)
            levels = divide(counts.by_period(level).sum(axis=1), counts.by_period(counts.impressions).sum(axis=1), 1.0)
            self._period_levels = levels / np.average(levels, weights=np.diff(periods.edges))
        self._rates = [self._rates_of(number) for number in range(log.draw_count)]
        self._factors = [self._factors_of(number) for number in range(log.draw_count)]
        self._start = self.start_of(None)
        self._pools: dict[tuple[int, int], VisitPool] = {}

    def _rates_of(self, draw: int) -> Floats:
        """Return the rates that a run meets in this draw, with shape (periods, items)."""
        rates = self._model.sample(draw).rates
        if self._is_warm or len(rates) == 1:
            return rates[-1:]
        return np.minimum(rates * self._period_levels[:, None], 1).astype(np.float32)

    def _factors_of(self, draw: int) -> Floats:
        """Return this draw's position factors as the environment takes them, which is before frailty is applied."""
        sample = self._model.sample(draw)
        factors = page_factors(self.log, sample.factors, self._horizon.schedule.slate)[0]
        logged_rate = np.average(sample.rates.mean(axis=0), weights=self.log.data.shown) * self._model.mean_fatigue
        return factors / sample.factors.no_click_above(logged_rate * factors) ** sample.factors.frailty

    def start_of(self, members: np.ndarray | None) -> Floats | None:
        """Return the counts that a bandit for the flagged rows, or for all, starts with; None for a cold start."""
        return self.log.start_counts(members)[1] * self.log.policy.servable[:, None] if self._is_warm else None

    @property
    def changes_over_time(self) -> bool:
        return self._windows is not None or len(self._period_levels) > 1

    @cached_property
    def best_rate(self) -> float:
        """The highest posterior mean rate of any item, at the average position."""
        return float(np.mean([rates.max(axis=0) for rates in self._rates], axis=0).max() * self._horizon.factors.mean())

    def uniform_and_best(self) -> tuple[float, Floats]:
        """Return the CTR of a uniform pick, and the cumulative reward of the best page on offer at each stop."""
        horizon, data, draws = self._horizon, self.log.data, np.array(self._rates)
        moments = (np.arange(_MOMENTS) + 0.5) / _MOMENTS
        period = np.searchsorted(self._period_edges, moments) - 1
        eligible = np.ones((1, data.item_count), bool)
        if data.eligibility:
            eligible = data.eligibility.table(self._model.visits[:_SAMPLED_VISITS])
            draws = draws.mean(axis=0, keepdims=True)

        def values(period: int, on_offer: np.ndarray | bool) -> list[float]:
            allowed = eligible & on_offer
            rates = draws[:, period] * allowed  # a row for each draw, or for each visit
            uniform = divide(rates.sum(axis=1, dtype=float), allowed.sum(axis=1)).mean()
            return [uniform * horizon.factors.mean(), horizon.best_page(rates).mean()]

        if (windows := self._windows) is None:
            uniform, best = np.transpose([values(number, True) for number in range(draws.shape[1])])[:, period]
        else:
            offers = ((windows[0] <= moment) & (moment < windows[1]) for moment in moments)
            uniform, best = np.transpose(list(map(values, period, offers)))
        cumulative = np.append(0, best.cumsum()) * horizon.rounds / _MOMENTS
        return float(uniform.mean()), np.interp(horizon.stops, np.linspace(0, horizon.rounds, _MOMENTS + 1), cumulative)

    # Simulation

    def _pool_of(self, sample: VisitSample) -> VisitPool:
        """Return the arrays of a sample of visits, whose users are to return as often as in the forecast's rounds."""
        key = sample.row_count, len(sample.visits)
        if key not in self._pools:
            all_visits = len(self._model.visits)
            replayed_share = 1.0 if len(sample.visits) == all_visits else min(self._horizon.rounds / all_visits, 1.0)
            has_fatigue = self._model.counts.factors.has_fatigue
            hides_consumed = self.log.policy.hides_consumed
            self._pools[key] = VisitPool.of(self.log.data, sample, replayed_share, has_fatigue, hides_consumed)
        return self._pools[key]

    @cached_property
    def _greedy_ratios(self) -> Floats:
        return greedy_ratios(self._model, self._horizon.schedule.slate, np.random.default_rng([*self.log.seed, 4]))

    def _depends_on_the_visit(self) -> bool:
        """Return whether a policy that ignores the context still earns more than its items' rates can tell."""
        factors = self._model.counts.factors
        restricts = self.log.data.eligibility is not None or self.log.policy.hides_consumed
        competes = factors.has_competition and self._horizon.schedule.slate > 1
        return restricts or competes or factors.has_fatigue or self.log.bots is not None

    def play(
        self,
        cell: Cell,
        labels: Ints | None,
        replicates: range,
        window: int = 0,
        trial: Trial | None = None,
        segment_of: Ints | None = None,
    ) -> Runs:
        """Simulate a cell. It needs a `trial` if it uses the context, or each row's segment if it has segments."""
        model, horizon, data = self._model, self._horizon, self.log.data
        uses_context = trial is not None or segment_of is not None
        context = model.context if uses_context or (data.eligibility and self.log.policy.odds) else None
        visits = None
        sample = VisitSample.whole(np.zeros(1, int))  # If the visits are all alike, any one will do.
        if uses_context or self._depends_on_the_visit():
            sample = context.visits if context else VisitSample.whole(model.visits)
            visits = ReturningVisits(self._pool_of(sample), cell, context.unsupported if context else None)
        rows = sample.rows
        visit_count = len(sample.visits)
        simulator: Simulator
        if trial:
            pool = trial.inputs.pool(data.source_of(rows))
            if context and (keys := trial.learner.model.encoder.candidate_keys):
                pool = pool._replace(pair_values=context.pair_values[..., list(map(model.pairs.keys.index, keys))])
            simulator = trial.simulator(pool, visits)
        else:
            simulator = Simulator(
                cell, labels, data.item_count, horizon.stop, horizon.schedule, horizon.factors, visits
            )

        # Each bandit has its own visits and its own start.
        bandits = [(np.arange(visit_count), self._start)]
        if segment_of is not None:
            segment_of_visit = segment_of[rows][sample.table_row]
            bandits = [
                (np.flatnonzero(segment_of_visit == segment), self.start_of(segment_of == segment))
                for segment in np.unique(segment_of_visit)
            ]
        shares = np.array([len(members) for members, _ in bandits]) / visit_count

        runs = Runs(
            np.zeros((len(replicates), len(horizon.stops))),
            np.zeros(data.item_count, np.int64),
            np.zeros((len(replicates), 2)),
        )
        for row, replicate in enumerate(replicates):
            draw = replicate % self.log.draw_count
            multipliers = context.sample_table(draw) if context else None
            rounds = arrivals(shares, horizon.stretches, horizon.seed, replicate) if len(shares) > 1 else None
            for number, (members, start) in enumerate(bandits):
                simulator.start(horizon.seed, replicate, window + number, counts=start)
                if visits:
                    visits.reset(model.sample(draw).factors, multipliers, members)
                if visits and self.log.bots:
                    visits.add_bots(self.log.bots.share, self._bot_rates(self.log.bots, draw))
                stretches = horizon.stretches if rounds is None else rounds[number]
                earned, picks = self._run(simulator, draw, stretches)
                if trial:
                    earned *= self._greedy_ratios[draw]
                elif not uses_context:
                    earned *= self._residual_confounding(draw, picks)
                earned = np.minimum(earned, stretches * horizon.schedule.slate)
                runs.earned[row] += earned
                runs.picks[:] += picks
                runs.unsupported[row] += self._unsupported(draw, picks, earned.sum(), by_context=context is None)
                if visits:
                    runs.unsupported[row] += visits.unsupported_totals
        return runs

    def _run(self, simulator: Simulator, draw: int, stretches: Ints) -> tuple[Floats, Ints]:
        """Run a started simulator through the periods of a draw. Return each stretch's reward and each item's picks."""
        horizon = self._horizon
        simulator.factors[:] = self._factors[draw]
        if self._windows is not None:
            simulator.set_availability(*np.rint(self._windows * stretches.sum()).astype(np.int64))
        cuts = np.searchsorted(horizon.stops, self._period_edges[1:-1] * horizon.rounds + 1e-6, "right")
        rates_by_part, levels = self._rates[draw], np.ones(len(cuts) + 1)
        if self._varying_levels is not None:
            cuts, levels = np.arange(1, len(stretches)), self._varying_levels
            rates_by_part = np.broadcast_to(rates_by_part, (len(levels), rates_by_part.shape[1]))
        earned, picks = [], np.zeros(self.log.data.item_count, np.int64)
        for rates, level, part in zip(rates_by_part, levels, np.split(stretches, cuts), strict=True):
            simulator.set_rates(np.array([rates * level, rates], np.float32))
            earned.append(simulator.advance(np.ascontiguousarray(part)))
            picks += simulator.take_picks()
        return np.concatenate(earned), picks

    @cached_property
    def _varying_levels(self) -> Floats | None:
        """For each stretch of a forecast, the level of all rates, which rises and falls as it did over the log.

        A policy learns from clicks at that level, which can mislead it, but is scored at the average one. This is None
        if the level hardly varied, or if the rounds already follow the log's periods.
        """
        counts = self._model.counts
        totals = np.bincount(counts.cells.time_bin, counts.impressions * counts.factors.mean.level(counts.cells), BINS)
        levels = divide(totals, np.bincount(counts.cells.time_bin, counts.impressions, BINS), 1.0)
        if len(self._period_levels) > 1 or levels.std() < NOTABLE_LEVEL_SD:
            return None
        return levels[(self._horizon.stops - 1) * BINS // self._horizon.rounds]

    def _residual_confounding(self, draw: int, picks: Ints) -> float:
        """Return this draw's factor on the reward of these picks, for the error in adjusting for the context."""
        worth = picks * self._rates[draw].mean(axis=0)
        return float(divide(worth @ self._model.sample(draw).residual_confounding, worth.sum(), 1.0))

    def _bot_rates(self, bots: Bots, draw: int) -> Floats:
        """Return this draw's rate at which the log's bots click each item. They go on, though only people count."""
        late_rewards = self._model.late_rewards
        maturity = late_rewards.observed_share if late_rewards else 1.0
        return bots.sample_rates(maturity, np.random.default_rng([*self.log.seed, 5, draw]))[self.log.items]

    def _unsupported(self, draw: int, picks: Ints, earned: float, by_context: bool) -> Floats:
        """Return the number of unsupported picks, and their share of what was `earned`, from the picks by item.

        An item is unsupported if it was never shown, and if `by_context`, for the visits that it lacks overlap with.
        """
        pick_share = reward_share = self.log.policy.never_shown_by_rule
        sample = self._model.sample(draw)
        if by_context and sample.unsupported_reward is not None and (context := self._model.context):
            pick_share = np.maximum(pick_share, context.unsupported_share)
            reward_share = np.maximum(reward_share, sample.unsupported_reward)
        worth = picks * self._rates[draw].mean(axis=0)
        return np.array([picks @ pick_share, earned * divide(worth @ reward_share, worth.sum())])
