"""Whether to launch the best bandit in place of what runs today, and how much traffic the next step needs.

The burden of proof is on a launch. It takes all of these:

1. The log identifies the bandit's value, on grounds that were checked, hold by design, or were accepted by the user.
2. The log has at least `FEWEST_CLICKS` rewards.
3. The lift's interval is above 0, with no reward for the picks that the log cannot speak for.
4. That holds at a level that allows for every policy that is tied for the lead.
5. It holds both on the replicates that chose the leader and on fresh ones.
6. No A/B test in the log measured a clear loss.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

import numpy as np
from scipy.special import ndtri

from ..arrays import Floats
from ..identify.identification import Identified, Unconfoundedness
from ..identify.support import CLICKS_AN_ITEM, FEWEST_CLICKS
from ..logged.traffic import Traffic
from ..models.analysis import LogAnalysis
from ..models.production import mean_and_variance
from ..protocols.log import Log
from ..simulate.outcome import Outcome
from .measurement import measured_lift
from .statistics import ALPHA, Interval, lift, simultaneous_alpha
from .verdict import Verdict

POWER = 0.8
# After an `unsure` decision, the advised A/B test is sized for at least this lift.
SMALLEST_TESTED_LIFT = 0.05
# When estimates are withheld, the advice is to give this share of the visitors random pages.
RANDOM_SHARE = 0.1


class Decision(StrEnum):
    """What to do with the best bandit, as `.attrs["decision"]` names it."""

    LAUNCH = "launch"
    KEEP = "keep"
    UNSURE = "unsure"


class Doubt(Enum):
    """What keeps a decision at `unsure`, whatever the lift's interval says."""

    UNCHECKED_ASSUMPTION = auto()
    FEW_REWARDS = auto()
    MEASURED_LOSS = auto()


@dataclass(frozen=True)
class Launch:
    """The launch decision with the numbers behind it, before they are put into sentences."""

    decision: Decision
    lift: Interval | None  # over production, or None if it is withheld
    today: float  # production's mean reward for an impression
    measured: Interval | None  # if the log holds an A/B test
    doubts: tuple[Doubt, ...] = ()
    tested_lift: float | None = None  # that the advised A/B test is sized to find
    visitors: int | None = None  # that the next step needs
    days: int | None = None  # that those take at the log's traffic


def decide(protocol: Log, verdict: Verdict, contenders: Sequence[Outcome]) -> Launch:
    """Return the launch decision. `contenders` are the table's outcomes of the leader and of those tied with it."""
    log, data = protocol.log, protocol.log.data
    measured = measured_lift(data)
    if verdict.fresh is None or not data.reward_events or not protocol.production_mean:
        today = data.total(data.reward) / data.impressions * data.units.scale
        visitors, days = _effort(log.traffic, _visitors_for_random_pages(log))
        return Launch(Decision.UNSURE, None, today, measured, visitors=visitors, days=days)

    alpha = simultaneous_alpha(protocol, contenders)
    first, fresh = lift(protocol, contenders[0], alpha), lift(protocol, verdict.fresh, alpha)
    gain = Interval(fresh.value, min(fresh.low, first.low), max(fresh.high, first.high))
    doubts = _doubts(protocol, gain, measured)
    today = protocol.production.mean
    if gain.high < 0 and not doubts:
        return Launch(Decision.KEEP, gain, today, measured)
    decision = Decision.LAUNCH if gain.low > 0 and not doubts else Decision.UNSURE
    tested_lift = gain.value if decision is Decision.LAUNCH else max(gain.value, SMALLEST_TESTED_LIFT)
    size = _test_size(log, today / data.units.scale, tested_lift, protocol.exposure(verdict.fresh))
    return Launch(decision, gain, today, measured, doubts, tested_lift, *_effort(log.traffic, size))


def _doubts(protocol: Log, gain: Interval, measured: Interval | None) -> tuple[Doubt, ...]:
    found, doubts = protocol.identification, []
    if isinstance(found, Identified) and found.unconfoundedness is Unconfoundedness.UNCHECKED:
        doubts.append(Doubt.UNCHECKED_ASSUMPTION)
    if protocol.log.data.reward_events < FEWEST_CLICKS:
        doubts.append(Doubt.FEW_REWARDS)
    if measured and measured.high < 0 < gain.low:
        doubts.append(Doubt.MEASURED_LOSS)
    return tuple(doubts)


def _test_size(log: LogAnalysis, today: float, gain: float, picks: Floats) -> float:
    """Return the visitors, in both halves together, with which a two-sided test finds a lift of `gain`.

        n = 2 (z(1 - alpha / 2) + z(power))^2 (v_control + v_bandit) / gain^2

    Each v is one visitor's variance over the squared mean of production, which earns `today`. The variance of rare
    rewards grows with their mean, and with the typical amount that the bandit's shares of the `picks` bring.
    """
    data, model = log.data, log.model
    mean, variance = mean_and_variance(data, data.ones)
    control_variance = variance / mean * log.traffic.visitors / today
    amounts, rates = model.counts.dispersion.typical_amount, model.sample(0).rates[-1]
    if data.units.name:
        rates = np.mean([model.sample(number).rates[-1] for number in range(model.draw_count)], axis=0)
    bandit_amount, logged_amount = (
        np.average(amounts, weights=shares * rates + 1e-300) for shares in (picks, data.shown)
    )
    bandit_variance = control_variance * (1 + gain) * bandit_amount / logged_amount
    return 2 * (ndtri(1 - ALPHA / 2) + ndtri(POWER)) ** 2 * (control_variance + bandit_variance) / gain**2


def _visitors_for_random_pages(log: LogAnalysis) -> float:
    """Return how many visitors it takes until the `RANDOM_SHARE` of them has given every item enough clicks."""
    clicks_by_visitor = max(log.data.total(log.data.reward), 1) / log.traffic.visitors
    return CLICKS_AN_ITEM * log.data.item_count / clicks_by_visitor / RANDOM_SHARE


def _effort(traffic: Traffic, visitors: float) -> tuple[int, int | None]:
    """Return a number of visitors rounded to two digits, and the days that they take if the log has dates."""
    rounded = int(float(f"{min(max(visitors, 100), 1e15):.2g}"))
    return rounded, math.ceil(rounded / traffic.visitors * traffic.weeks * 7) if traffic.weeks else None
