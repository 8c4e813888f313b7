"""Decides whether to launch the best bandit in place of production, and how much traffic the next step needs.

If the log holds an A/B test, its measurement decides. Otherwise the burden of proof is on a launch, which takes
all of these:

1. The log identifies the bandit's value, on grounds that were checked, hold by design, or were accepted by the user.
2. The log has at least `FEWEST_CLICKS` rewards.
3. The lift's interval is above 0, with no reward for the picks that lack overlap.
4. Condition 3 holds at a significance level that is adjusted for all the policies that are tied for the lead.
5. Condition 3 holds both on the replicates that chose the leader and on fresh ones.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto

import numpy as np

from bandits.abtest.measurement import ALPHA, SMALLEST_TESTED_LIFT, Measurement, Ruling
from bandits.abtest.sequential import growth_to_detect
from tlbandit.arrays import TINY, Floats

from ..identify.identification import Identified, Unconfoundedness
from ..identify.support import CLICKS_AN_ITEM, FEWEST_CLICKS
from ..logged.traffic import Traffic
from ..models.analysis import LogAnalysis
from ..models.production import mean_and_variance
from ..protocols.log import Log
from ..simulate.outcome import Outcome
from .abtest import measure
from .statistics import Interval, lift, simultaneous_alpha
from .verdict import Verdict

# When estimates are withheld, the advice is to give this share of the visitors random pages.
RANDOM_SHARE = 0.1


class Decision(StrEnum):
    """Whether to launch the best bandit, keep production or remain unsure, as `.attrs["decision"]` names it."""

    LAUNCH = "launch"
    KEEP = "keep"
    UNSURE = "unsure"


class Doubt(Enum):
    """Names a reason to keep a launch decision at `unsure`: an unchecked assumption, or too few rewards."""

    UNCHECKED_ASSUMPTION = auto()
    FEW_REWARDS = auto()


@dataclass(frozen=True)
class Launch:
    """The launch decision with the numbers behind it, before they are put into sentences."""

    decision: Decision
    lift: Interval | None  # over production, or None if it is withheld
    today: float  # production's mean reward for an impression
    doubts: tuple[Doubt, ...] = ()
    tested_lift: float | None = None  # the lift that the recommended A/B test is sized to detect
    visitors: int | None = None  # the number of visitors that the recommended next step needs
    days: int | None = None  # how long those visitors take to come, at the log's traffic
    test: Measurement | None = None  # if the log holds an A/B test

    @property
    def measured(self) -> Interval | None:
        """The measured lift of the best non-control variant, or None without a valid test or a finite interval."""
        if self.test is None or self.test.ruling is Ruling.INVALID:
            return None
        lift = [float(values[self.test.challenger]) for values in self.test.lifts]
        return Interval(*lift) if np.isfinite(lift).all() else None


def decide(protocol: Log, verdict: Verdict, contenders: Sequence[Outcome]) -> Launch:
    """Return the launch decision. `contenders` are the table's outcomes of the leader and of those tied with it."""
    forecast = _decide_by_forecast(protocol, verdict, contenders)
    if protocol.log.whole_test is None:
        return forecast
    test = measure(protocol.log.whole_test)
    decision = {Ruling.SHIP: Decision.LAUNCH, Ruling.ROLL_BACK: Decision.KEEP}.get(test.ruling, Decision.UNSURE)
    effort = test.effort
    visitors, days = (round(effort.units), effort.days) if effort else (None, None)
    return replace(forecast, decision=decision, test=test, visitors=visitors, days=days)


def _decide_by_forecast(protocol: Log, verdict: Verdict, contenders: Sequence[Outcome]) -> Launch:
    """Return the decision from the simulated lift, whose interval spans those of the initial and fresh replicates."""
    log = protocol.log
    data = protocol.log.data
    if verdict.fresh is None or not data.reward_events or not protocol.production_mean:
        production_mean = data.total(data.reward) / data.impressions * data.units.scale
        visitors, days = _effort(log.traffic, _visitors_for_random_pages(log))
        return Launch(Decision.UNSURE, None, production_mean, visitors=visitors, days=days)

    alpha = simultaneous_alpha(protocol, contenders)
    initial = lift(protocol, contenders[0], alpha)
    fresh = lift(protocol, verdict.fresh, alpha)
    gain = Interval(fresh.value, min(fresh.low, initial.low), max(fresh.high, initial.high))
    doubts = _doubts(protocol)
    production_mean = protocol.production.mean
    if gain.high < 0 and not doubts:
        return Launch(Decision.KEEP, gain, production_mean)
    decision = Decision.LAUNCH if gain.low > 0 and not doubts else Decision.UNSURE
    tested_lift = gain.value if decision is Decision.LAUNCH else max(gain.value, SMALLEST_TESTED_LIFT)
    size = _test_size(log, production_mean / data.units.scale, tested_lift, protocol.exposure(verdict.fresh))
    return Launch(decision, gain, production_mean, doubts, tested_lift, *_effort(log.traffic, size))


def _doubts(protocol: Log) -> tuple[Doubt, ...]:
    found = protocol.identification
    doubts = []
    if isinstance(found, Identified) and found.unconfoundedness is Unconfoundedness.UNCHECKED:
        doubts.append(Doubt.UNCHECKED_ASSUMPTION)
    if protocol.log.data.reward_events < FEWEST_CLICKS:
        doubts.append(Doubt.FEW_REWARDS)
    return tuple(doubts)


def _test_size(log: LogAnalysis, production_mean: float, gain: float, picks: Floats) -> float:
    """Return how many visitors, in both arms together, `abtest` needs to detect a lift of `gain`.

    Let v be the variance of one visitor's reward divided by its squared mean under production. A visitor then counts as
    1 / v effective rewards. If the bandit's shares of the `picks` bring larger amounts than the log's, v is raised in
    proportion.
    """
    data = log.data
    model = log.model
    mean, variance = mean_and_variance(data, data.ones)
    control_variance = variance / mean * log.traffic.visitors / production_mean
    amounts = model.counts.dispersion.typical_amount
    rates = model.sample(0).rates[-1]
    if data.units.name:
        rates = np.mean([model.sample(number).rates[-1] for number in range(model.draw_count)], axis=0)
    bandit_amount, logged_amount = (
        np.average(amounts, weights=shares * rates + 1e-300) for shares in (picks, data.shown)
    )
    exposure = 1 / (control_variance * max(bandit_amount / logged_amount, 1.0) + TINY)
    return 2 * growth_to_detect(exposure, exposure, gain, ALPHA)


def _visitors_for_random_pages(log: LogAnalysis) -> float:
    """Return how many visitors give every item enough clicks, if `RANDOM_SHARE` of them get random pages."""
    clicks_by_visitor = max(log.data.total(log.data.reward), 1) / log.traffic.visitors
    return CLICKS_AN_ITEM * log.data.item_count / clicks_by_visitor / RANDOM_SHARE


def _effort(traffic: Traffic, visitors: float) -> tuple[int, int | None]:
    """Return a number of visitors rounded to two digits, and the days that they take if the log has dates."""
    rounded = int(float(f"{min(max(visitors, 100), 1e15):.2g}"))
    return rounded, math.ceil(rounded / traffic.visitors * traffic.weeks * 7) if traffic.weeks else None
