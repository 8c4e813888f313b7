"""Whether to launch the best bandit in place of what runs today, and what to do next."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from tlbandit.errors import counted

from ..logs.production import Production
from ..logs.sentences import COLD, WARM
from ..logs.support import CLICKS_AN_ITEM, FEWEST_CLICKS
from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from ..simulate.protocol import Protocol
from .statistics import ALPHA, Interval, lift
from .verdict import Verdict

_POWER = 0.8
_SMALLEST_TESTED = 0.05  # a lift that an unsure log is told to look for
_RANDOM_SHARE = 0.1
_QUOTED_VISITORS = 100_000


@dataclass(frozen=True)
class Launch:
    """Its sentences are for someone who knows the shop, and not the method."""

    decision: str  # launch, keep or unsure
    headline: str
    lift: Interval | None  # over today, unless it is withheld
    worth: str  # the lift in the rewards' units
    today: float  # the mean reward of an impression
    assumptions: list[str]
    next_step: str
    visitors: int | None = None  # that the next step needs, and the days that they take
    days: int | None = None
    measured: Interval | None = None  # if the log is of an A/B test
    measurement: str = ""

    @property
    def sentences(self) -> list[str]:
        return list(filter(None, [self.headline, self.measurement, self.worth, f"Next: {self.next_step}"]))


def decide(protocol: Protocol, verdict: Verdict, first: Outcome, choices: int) -> Launch | None:
    """`first` is the leader's outcome in the table, among so many `choices`."""
    if (production := protocol.production) is None or protocol.caveat:
        return None
    units, today = protocol.units, production.whole.mean * protocol.units.scale
    common: dict[str, Any] = {"assumptions": list(protocol.assumptions), **_measurement(protocol, production)}
    if verdict.fresh is None or not today:
        rate = max(production.whole.mean, 1 / production.impressions) * production.impressions / production.visitors
        visitors, days = _effort(production, CLICKS_AN_ITEM * len(production.whole.exposure[0]) / rate / _RANDOM_SHARE)
        step = (
            f"give one visitor in ten a page of items picked at random, in random order, and log that too. It takes "
            f"{_spell(visitors, days)} in all. Then run this on those visitors' rows."
        )
        headline = "Unsure: this log cannot say whether a bandit would beat what runs today."
        why = protocol.obstacle.partition(". ")[0] or f"it has no {units.event}s"
        return Launch(
            "unsure",
            headline,
            None,
            f"{why[0].upper()}{why[1:]}.",
            today,
            next_step=step,
            visitors=visitors,
            days=days,
            **common,
        )

    # The table's replicates chose the leader, so fresh ones must agree. A posterior has already discounted the luck
    # in the data; replay has not, and allows for the number of cells instead.
    fresh, again = (lift(protocol, own, True, 1 if protocol.worlds else choices) for own in (verdict.fresh, first))
    gain = Interval(fresh.value, min(fresh.low, again.low), max(fresh.high, again.high))
    today, name = float(protocol.rival(verdict.fresh, True).scores.mean()), _plain_name(verdict.best)
    is_enough = protocol.rewards >= FEWEST_CLICKS
    decision = "launch" if gain.low > 0 and is_enough else "keep" if gain.high < 0 and is_enough else "unsure"
    change = f"{gain.value:+z.1%} ({gain.low:+z.1%} to {gain.high:+z.1%})"
    headline = {
        "launch": f"Launch: {name} should beat what runs today, by {change}.",
        "keep": f"Keep what runs today: even the best rival, {name}, would change {units.total} by {change}.",
        "unsure": f"Unsure: {name} may or may not beat what runs today. It would change {units.total} by {change}.",
    }[decision]
    if not is_enough:
        headline += f" With {counted(protocol.rewards, units.event)}, even that range is rough."
    worth = _worth(protocol, production, today, gain)
    if verdict.best.is_contextual and (attributes := protocol.inputs.attributes):
        common["assumptions"].insert(1, f"It is told each visitor's {', '.join(attributes)} before it picks.")
    if verdict.best.is_plain_python:
        common["assumptions"][0] = common["assumptions"][0].replace(WARM, COLD)
    if decision == "keep":
        step = "leave today's system on." + (
            " If it tells visitors apart, log what it knows of them, and include --policy contextual."
            * (not verdict.context or not protocol.inputs.attributes)
        )
        return Launch(decision, headline, gain, worth, today, next_step=step, **common)
    wanted = gain.value if decision == "launch" else max(gain.value, _SMALLEST_TESTED)
    visitors, days = _effort(production, _test_size(production, wanted, protocol.exposure(verdict.fresh)))
    test = (
        f"{'put your class in service' if verdict.best.is_plain_python else 'export the bandit'}, give it half of the "
        f"visitors at random, and log both halves. It takes {_spell(visitors, days)}"
    )
    step = (
        f"confirm it in an A/B test: {test} to see a lift of {wanted:.1%}, four times in five."
        if decision == "launch"
        else f"log an A/B test: {test} to tell whether it gains {wanted:.0%} or more. Then run this on that log."
    )
    return Launch(decision, headline, gain, worth, today, next_step=step, visitors=visitors, days=days, **common)


def _plain_name(cell: Cell) -> str:
    grouped = "in random groups" if cell.method.shuffled else f"grouped by {cell.clusters_name}"
    grouped = f" with items {grouped}" * (not cell.is_flat)
    return f"the {cell.policy_name} bandit{grouped}{', one for each segment of visitors,' * bool(cell.segments)}"


def _test_size(production: Production, gain: float, picks: np.ndarray) -> float:
    """Visitors in both halves together, for a two-sided test.

    The variance of rare rewards grows with their mean, and with the size of those that the bandit's `picks` bring.
    """
    whole = production.whole
    spread = whole.variance / whole.mean * production.visitors / max(production.today.mean, 1e-300)
    both = spread * (1 + (1 + gain) * production.size_of_rewards(picks))
    return 2 * (ndtri(1 - ALPHA / 2) + ndtri(_POWER)) ** 2 * both / gain**2


def _effort(production: Production, visitors: float) -> tuple[int, int | None]:
    visitors = _rounded(min(max(visitors, 100), 1e15), 2)
    weeks = production.weeks
    return int(visitors), (weeks and math.ceil(visitors / production.visitors * weeks * 7)) or None


def _spell(visitors: int, days: int | None) -> str:
    return f"about {counted(visitors, 'visitor')}" + (
        f", or {counted(days, 'day')} at this log's traffic," if days else ""
    )


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def _worth(protocol: Protocol, production: Production, today: float, gain: Interval) -> str:
    if weeks := production.weeks:
        total, period = today * production.impressions / weeks, "a week"
    else:
        total, period = (
            today * production.impressions / production.visitors * _QUOTED_VISITORS,
            f"for every {_QUOTED_VISITORS:,} visitors",
        )

    def amount(share: float, sign: str = "+") -> str:
        return f"{_rounded(share * total, 3):{sign}z,.{0 if total >= 100 else 2}f}"

    units = protocol.units
    return (
        f"That is {amount(gain.value)} {'in ' * bool(units.name)}{units.total} {period} ({amount(gain.low)} to "
        f"{amount(gain.high)}), on today's {amount(1, '')}: a {units.rate} of {today * (1 + gain.value):.4g} "
        f"against {today:.4g}."
    )


def _measurement(protocol: Protocol, production: Production) -> dict[str, Any]:
    control, tested = production.today, production.tested
    if tested is None or production.test is None or not control.mean or not tested.mean:
        return {}
    ratio, error = tested.mean / control.mean, math.sqrt(sum(own.variance / own.mean**2 for own in (control, tested)))
    margin = math.exp(ndtri(1 - ALPHA / 2) * error)
    measured = Interval(ratio - 1, ratio / margin - 1, ratio * margin - 1)
    finding = "a clear gain" if measured.low > 0 else "a clear loss" if measured.high < 0 else "no clear difference"
    return {
        "measured": measured,
        "measurement": f"This log is of an A/B test, which measured {finding}: {production.test.tested!r} changed "
        f"{protocol.units.total} by {measured.value:+z.1%} ({measured.low:+z.1%} to {measured.high:+z.1%}) against "
        f"{production.test.control!r}.",
    }
