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

# A site-wide level with a smaller standard deviation over time hardly affects learning, so it is not simulated.
NOTABLE_LEVEL_SD = 0.1
_MOMENTS = 200  # If availability changes, the best page is found at this many points in time.
_SAMPLED_VISITS = 200  # Where eligibility differs between visits, the best page is looked for on this many visits.


@dataclass(frozen=True)
class Runs:
    """The rewards and picks of one cell's simulated replicates. Rewards are in the log's scaled units."""

    earned: Floats  # shape (replicates, stops): the reward in each block of rounds
    picks: Ints  # by item, summed over the replicates
    unsupported: Floats  # shape (replicates, 2): the number of picks without overlap, and their modelled reward


def page_factors(log: LogAnalysis, factors: Factors, slate: int) -> tuple[Floats, Floats]:
    """Return two arrays of position factors: given no click above the position, and averaged over such clicks.

    Beyond the log's last position, the factors fall as `usual_factors` do. They are scaled so that their mean equals
    that of the logged impressions, which makes rewards per impression comparable between page lengths.
    """
    order = log.model.page_order
    counts = log.model.counts
    logged_means = counts.position_means(factors)
    logged_mean_factor = np.average(logged_means[counts.cells.position], weights=counts.impressions)
    if len(order) == 1:
        shape = np.ones(slate) if slate <= log.traffic.slate else usual_factors(slate)
        return (shape * logged_mean_factor / shape.mean(),) * 2
    usual = usual_factors(max(slate, len(order)))
    continued = usual[len(order) :] / usual[len(order) - 1]
    unconditional, average = (
        np.append(values[order], values[order[-1]] * continued)[:slate] for values in (factors.position, logged_means)
    )
    return unconditional * logged_mean_factor / average.mean(), average * logged_mean_factor / average.mean()


class ModelEnvironment:
    """Simulates policies in the posterior draws of a log's reward model.

    A replicate uses draw `replicate % draw_count`, so all policies are compared on the same draws. With a warm start, a
    policy begins with the log's counts and runs on the rates at the log's end. With a cold start, it begins with no
    data, and its rounds are spread evenly over the log's time.
    """

    def __init__(self, log: LogAnalysis, horizon: Horizon, is_warm: bool) -> None:
        self.log = log
        self._horizon = horizon
        self._is_warm = is_warm
        self._model = log.model
        timeline = log.policy.timeline
        periods = self._model.counts.periods
        self._windows: Floats | None  # shape (2, items): each item's availability window, as shares of the rounds
        if is_warm:
            self._windows = future_windows(log.policy, horizon.rounds / log.traffic.pages, horizon.schedule.slate)
            self._period_edges = np.array([0.0, 1.0])
            self._period_levels = np.ones(1)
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
        """Return the item rates that a run uses in this draw, with shape (periods, items)."""
        rates = self._model.sample(draw).rates
        if self._is_warm or len(rates) == 1:
            return rates[-1:]
        return np.minimum(rates * self._period_levels[:, None], 1).astype(np.float32)

    def _factors_of(self, draw: int) -> Floats:
        """Return this draw's position factors, divided by the log's frailty term, which the environment reapplies."""
        sample = self._model.sample(draw)
        factors = page_factors(self.log, sample.factors, self._horizon.schedule.slate)[0]
        logged_rate = np.average(sample.rates.mean(axis=0), weights=self.log.data.shown) * self._model.mean_fatigue
        return factors / sample.factors.no_click_above(logged_rate * factors) ** sample.factors.frailty

    def start_of(self, members: np.ndarray | None) -> Floats | None:
        """Return each item's corrected [impressions, reward] for a warm start, shape (items, 2), or None if it is cold.

        They come from the rows in the mask `members`, or from all rows if that is None.
        """
        return self.log.start_counts(members)[1] * self.log.policy.servable[:, None] if self._is_warm else None

    @property
    def changes_over_time(self) -> bool:
        return self._windows is not None or len(self._period_levels) > 1

    @cached_property
    def best_rate(self) -> float:
        """The highest posterior mean rate of any item, at the average position."""
        return float(np.mean([rates.max(axis=0) for rates in self._rates], axis=0).max() * self._horizon.factors.mean())

    def uniform_and_best(self) -> tuple[float, Floats]:
        """Return the CTR of a uniform pick, and the cumulative reward of the best available page at each stop."""
        horizon = self._horizon
        data = self.log.data
        draws = np.array(self._rates)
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
        """Return the arrays of a sample of visits, set up so that its users return as often as in the forecast."""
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
        """Return whether even a context-free policy's reward depends on the visit, and not only on the items' rates."""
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
        model = self._model
        horizon = self._horizon
        data = self.log.data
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

        # Each segment's bandit has its own visits and its own initial counts.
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
        rates_by_part = self._rates[draw]
        levels = np.ones(len(cuts) + 1)
        if self._varying_levels is not None:
            cuts = np.arange(1, len(stretches))
            levels = self._varying_levels
            rates_by_part = np.broadcast_to(rates_by_part, (len(levels), rates_by_part.shape[1]))
        earned = []
        picks = np.zeros(self.log.data.item_count, np.int64)
        for rates, level, part in zip(rates_by_part, levels, np.split(stretches, cuts), strict=True):
            simulator.set_rates(np.array([rates * level, rates], np.float32))
            earned.append(simulator.advance(np.ascontiguousarray(part)))
            picks += simulator.take_picks()
        return np.concatenate(earned), picks

    @cached_property
    def _varying_levels(self) -> Floats | None:
        """The site-wide level of the rates in each block of a forecast's rounds, which varies as it did in the log.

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
        expected_reward = picks * self._rates[draw].mean(axis=0)
        return float(
            divide(expected_reward @ self._model.sample(draw).residual_confounding, expected_reward.sum(), 1.0)
        )

    def _bot_rates(self, bots: Bots, draw: int) -> Floats:
        """Return this draw's bot click rate for each item. A policy learns from those clicks but earns nothing."""
        late_rewards = self._model.late_rewards
        maturity = late_rewards.observed_share if late_rewards else 1.0
        return bots.sample_rates(maturity, np.random.default_rng([*self.log.seed, 5, draw]))[self.log.items]

    def _unsupported(self, draw: int, picks: Ints, earned: float, by_context: bool) -> Floats:
        """Return the number of unsupported picks, and the part of the reward `earned` that comes from them.

        `picks` has shape (items,). A pick is unsupported if the logging policy could never show its item. If
        `by_context` is set, each item also counts as unsupported on the share of visits where it lacks overlap.
        """
        pick_share = reward_share = self.log.policy.never_shown_by_rule
        sample = self._model.sample(draw)
        if by_context and sample.unsupported_reward is not None and (context := self._model.context):
            pick_share = np.maximum(pick_share, context.unsupported_share)
            reward_share = np.maximum(reward_share, sample.unsupported_reward)
        expected_reward = picks * self._rates[draw].mean(axis=0)
        return np.array([picks @ pick_share, earned * divide(expected_reward @ reward_share, expected_reward.sum())])
