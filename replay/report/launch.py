"""The launch decision in sentences, for someone who knows the shop and not the method."""

from dataclasses import dataclass

import numpy as np

from bandits.abtest.measurement import Measurement, Ruling
from bandits.abtest.sentences import describe_lifts, describe_test
from tlbandit.errors import counted

from ..decide.launch import Decision, Doubt, Launch
from ..decide.statistics import Interval
from ..decide.verdict import Verdict
from ..identify.identification import Identified, Reason, Unconfoundedness
from ..models.analysis import LogAnalysis
from ..models.production import Part
from ..protocols.log import Log
from ..simulate.cells import Cell
from .log import UNCONFOUNDED, describe_evidence, describe_obstacle

_QUOTED_VISITORS = 100_000
_FEW_ITEMS = 20
_LEADING_ITEMS = 3


@dataclass(frozen=True)
class LaunchReport:
    """What `.attrs["launch"]` and `run.json` hold."""

    decision: str
    headline: str
    evidence: str  # a sentence on it
    lift: Interval | None
    worth: str  # the lift in the rewards' units, or why it is withheld
    today: float
    assumptions: list[str]
    next_step: str
    visitors: int | None
    days: int | None
    measured: Interval | None
    measurement: str  # a sentence on what the log's A/B test measured, or "" without one
    details: list[str]  # on that test's other variants and its health
    forecast: str  # beside a test, whose decision is the headline: a sentence on the best bandit's lift

    @property
    def sentences(self) -> list[str]:
        next_step = f"Next: {self.next_step}"
        if self.measurement:
            return [self.headline, *self.details, next_step, self.forecast, self.worth, self.evidence]
        return [self.headline, self.worth, self.evidence, next_step]


def describe_launch(protocol: Log, verdict: Verdict, launch: Launch, obstacle: Reason | None) -> LaunchReport:
    """Return the launch decision in sentences.

    `obstacle` is why every estimate is withheld, if it is.
    """
    if launch.lift is None:
        headline = "Unsure: this log cannot say whether a bandit would beat what runs today."
        why = (
            describe_obstacle(protocol.log, obstacle)[0]
            if obstacle
            else f"what runs today has no {protocol.units.event}s in it"
        )
        worth = f"{why[0].upper()}{why[1:]}."
    else:
        headline = _headline(protocol, verdict.best, launch, launch.lift)
        worth = _worth(protocol, launch.today, launch.lift)
    test = launch.test and describe_test(launch.test)
    return LaunchReport(
        decision=launch.decision.value,
        headline=test.headline if test else headline,
        evidence=describe_evidence(protocol.log, protocol.identification),
        lift=launch.lift,
        worth=worth,
        today=launch.today,
        assumptions=_assumptions(protocol, verdict.best),
        next_step=test.next_step if test else _next_step(protocol, verdict, launch),
        visitors=launch.visitors,
        days=launch.days,
        measured=launch.measured,
        measurement=describe_lifts(launch.test) if launch.test else "",
        details=_test_details(launch.test) if launch.test else [],
        forecast=_forecast_beside_test(protocol, verdict.best, launch) if test else "",
    )


def _test_details(test: Measurement) -> list[str]:
    """Return sentences on what a test's headline leaves out: the lifts of any further variants, and its health."""
    has_further_lifts = len(test.test.labels) > 2 and test.ruling is not Ruling.INVALID
    lifts = [describe_lifts(test)] if has_further_lifts else []
    return [*lifts, *(check.finding for check in describe_test(test).checks)]


def _forecast_beside_test(protocol: Log, best: Cell, launch: Launch) -> str:
    if launch.lift is None:
        return "There is no forecast for a new bandit."
    condition = f", but only if {UNCONFOUNDED}" if Doubt.UNCHECKED_ASSUMPTION in launch.doubts else ""
    return (
        f"Apart from the test, here is a forecast, which does not change the decision. A new export of "
        f"{_plain_name(best)} would change {protocol.units.total} by {_spell(launch.lift)}{condition}."
    )


def describe_leading_items(log: LogAnalysis) -> str:
    """Return sentences that name the best of a few items by the reward model, or "" for a larger catalogue."""
    data = log.data
    shown = np.flatnonzero(data.shown)
    if not 1 < len(shown) <= _FEW_ITEMS or data.experiment or not data.reward_events:
        return ""
    rates = log.model.mean_rates * data.units.scale
    leaders = shown[np.argsort(-rates[shown], kind="stable")[:_LEADING_ITEMS]]
    named = ", ".join(f"{data.item_ids[item]!r} ({rates[item]:.3g})" for item in leaders)
    return (
        f"The leading items by estimated {data.units.rate} are {named}. If the items were shown at random, `tlbandit "
        "abtest` on this log says whether one is clearly the best, and how to split the next day's traffic."
    )


def _spell(lift: Interval) -> str:
    return f"{lift.value:+z.1%} ({lift.low:+z.1%} to {lift.high:+z.1%})"


def _headline(protocol: Log, best: Cell, launch: Launch, lift: Interval) -> str:
    name, total = _plain_name(best), protocol.units.total
    if launch.decision is Decision.LAUNCH:
        return f"Launch: {name} should beat what runs today, by {_spell(lift)}."
    if launch.decision is Decision.KEEP:
        return f"Keep what runs today: even the best rival, {name}, would change {total} by {_spell(lift)}."
    if Doubt.UNCHECKED_ASSUMPTION in launch.doubts:
        headline = f"Unsure: {name} would change {total} by {_spell(lift)}, but only if {UNCONFOUNDED}."
    else:
        headline = f"Unsure: {name} may or may not beat what runs today. It would change {total} by {_spell(lift)}."
    if Doubt.FEW_REWARDS in launch.doubts:
        headline += f" With {counted(protocol.log.data.reward_events, protocol.units.event)}, even that range is rough."
    return headline


def _plain_name(cell: Cell) -> str:
    name = f"the {cell.policy_name} bandit"
    if not cell.is_flat:
        name += (
            " with items in random groups" if cell.method.shuffled else f" with items grouped by {cell.clusters_name}"
        )
    return f"{name}, one for each segment of visitors," if cell.segments else name


def _worth(protocol: Log, today: float, lift: Interval) -> str:
    """Return the lift as an amount for each week, or if the log has no dates, for so many visitors."""
    traffic, units = protocol.log.traffic, protocol.units
    if traffic.weeks:
        total, period = today * traffic.impressions / traffic.weeks, "a week"
    else:
        total = today * traffic.impressions / traffic.visitors * _QUOTED_VISITORS
        period = f"for every {_QUOTED_VISITORS:,} visitors"

    def amount(share: float, sign: str = "+") -> str:
        return f"{float(f'{share * total:.3g}'):{sign}z,.{0 if total >= 100 else 2}f}"

    what = f"in {units.total}" if units.name else units.total
    return (
        f"That is {amount(lift.value)} {what} {period} ({amount(lift.low)} to {amount(lift.high)}), on today's "
        f"{amount(1, '')}: a {units.rate} of {today * (1 + lift.value):.4g} against {today:.4g}."
    )


def _next_step(protocol: Log, verdict: Verdict, launch: Launch) -> str:
    if launch.decision is Decision.KEEP:
        if "context" in verdict.comparisons and protocol.inputs and protocol.inputs.attributes:
            return "leave today's system on."
        return (
            "leave today's system on. If it tells visitors apart, log what it knows of them, and include --policy "
            "contextual."
        )
    assert launch.visitors is not None
    effort = f"about {counted(launch.visitors, 'visitor')}"
    if launch.days:
        effort += f", or {counted(launch.days, 'day')} at this log's traffic,"
    if launch.tested_lift is None:
        return (
            "give one visitor in ten a page of items picked at random, in random order, and log that too. It takes "
            f"{effort} in all. Then run this on those visitors' rows, or on all rows with each pick's propensity."
        )
    deploy = "put your class in service" if verdict.best.is_plain_python else "export the bandit"
    test = f"{deploy}, give it half of the visitors at random, and log both halves. It takes {effort}"
    if launch.decision is Decision.LAUNCH:
        return (
            f"confirm it in an A/B test: {test} to see a lift of {launch.tested_lift:.1%}, at least four times in "
            "five. `tlbandit abtest` reads that log."
        )
    step = (
        f"log an A/B test: {test} to tell whether it gains {launch.tested_lift:.0%} or more. "
        "`tlbandit abtest` reads that log."
    )
    if Doubt.UNCHECKED_ASSUMPTION in launch.doubts:
        return (
            f"if you know that production uses nothing else, run this again with --assume-unconfounded. If not, {step}"
        )
    return step


def _assumptions(protocol: Log, best: Cell) -> list[str]:
    """Return what a forecast for the `best` cell takes for granted."""
    log, schedule, found = protocol.log, protocol.horizon.schedule, protocol.identification
    policy = log.policy
    is_warm = protocol.is_warm and not best.is_plain_python
    start = "starts with all that this log says" if is_warm else "starts from nothing"
    if schedule.batch > 1:
        learning = f"is updated every {schedule.batch:,} visits"
    else:
        learning = "learns from each visit" if schedule.delay else "learns from each visit at once"
    if schedule.delay:
        learning += f", {counted(schedule.delay, 'visit')} late"
    assumptions = [
        f"The bandit {start}, shows {counted(schedule.slate, 'item')} a page, and {learning}. The figure is for its "
        f"first {counted(protocol.horizon.rounds, 'visit')}."
    ]
    if best.is_contextual and protocol.inputs and (attributes := protocol.inputs.attributes):
        assumptions.append(f"It is told each visitor's {', '.join(attributes)} before it picks.")
    if log.data.eligibility:
        assumptions.append("Each request gives it the eligible items, through `among` or `exclude`, as in this log.")
    if policy.hides_consumed:
        assumptions.append("Each request excludes the items that the visitor has already chosen, as production does.")
    turnover = ", and items go on coming and going" if policy.timeline.has_turnover else ""
    assumptions.append(f"Visitors go on behaving as they did in this log{turnover}.")
    if schedule.slate != log.traffic.slate:
        assumptions.append(
            f"The log's pages have {counted(log.traffic.slate, 'item')}, so the comparison is by impression."
        )
    if policy.misses_most_items:
        assumptions.append(
            f"It leaves out the {counted(log.support.unshown_items, 'item')} that this log never showed."
        )
    test = log.data.experiment
    if protocol.production.part is Part.CONTROL and test and test.control is not None:
        assumptions.append(f"Today means the test's {test.labels[test.control]!r}.")
    elif test and test.is_holdout:
        assumptions.append("Today means the bandit that wrote this log. The forecast leaves out the held-out users.")
    elif protocol.production.part is Part.RECENT:
        assumptions.append("Today means the log's last part, since things changed along the way.")
    if log.bots:
        assumptions.append("The bots go on visiting. It learns from them, but only people's rewards count.")
    if log.model.counts.factors.has_fatigue:
        assumptions.append("Visitors go on tiring of items that they have seen, under production too.")
    if isinstance(found, Identified) and found.unconfoundedness is not Unconfoundedness.BY_DESIGN:
        assumptions.append(f"{UNCONFOUNDED.capitalize()}.")
    return assumptions
