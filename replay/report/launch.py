"""The launch decision in sentences, for someone who knows the shop and not the method."""

from dataclasses import dataclass

from tlbandit.errors import counted

from ..decide.launch import Decision, Doubt, Launch
from ..decide.statistics import Interval
from ..decide.verdict import Verdict
from ..identify.identification import Identified, Reason, Unconfoundedness
from ..models.production import Part
from ..protocols.log import Log
from ..simulate.cells import Cell
from .log import UNCONFOUNDED, describe_evidence, describe_obstacle

_QUOTED_VISITORS = 100_000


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
    measurement: str

    @property
    def sentences(self) -> list[str]:
        return list(
            filter(None, [self.headline, self.measurement, self.worth, self.evidence, f"Next: {self.next_step}"])
        )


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
    return LaunchReport(
        launch.decision.value,
        headline,
        describe_evidence(protocol.log, protocol.identification),
        launch.lift,
        worth,
        launch.today,
        _assumptions(protocol, verdict.best),
        _next_step(protocol, verdict, launch),
        launch.visitors,
        launch.days,
        launch.measured,
        _measurement(protocol, launch.measured),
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
    if Doubt.MEASURED_LOSS in launch.doubts:
        headline += " The test in this log measured a loss, and a measurement outranks a forecast."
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
        return f"confirm it in an A/B test: {test} to see a lift of {launch.tested_lift:.1%}, four times in five."
    step = (
        f"log an A/B test: {test} to tell whether it gains {launch.tested_lift:.0%} or more. Then run this on that log."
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
    if protocol.production.part is Part.CONTROL and log.data.experiment:
        assumptions.append(f"Today means the test's {log.data.experiment.control_label!r}.")
    elif protocol.production.part is Part.RECENT:
        assumptions.append("Today means the log's last part, since things changed along the way.")
    if log.bots:
        assumptions.append("The bots go on visiting. It learns from them, but only people's rewards count.")
    if log.model.counts.factors.has_fatigue:
        assumptions.append("Visitors go on tiring of items that they have seen, under production too.")
    if isinstance(found, Identified) and found.unconfoundedness is not Unconfoundedness.BY_DESIGN:
        assumptions.append(f"{UNCONFOUNDED.capitalize()}.")
    return assumptions


def _measurement(protocol: Log, measured: Interval | None) -> str:
    if measured is None or (test := protocol.log.data.experiment) is None:
        return ""
    finding = "a clear gain" if measured.low > 0 else "a clear loss" if measured.high < 0 else "no clear difference"
    return (
        f"This log is of an A/B test, which measured {finding}: {test.treated_label!r} changed "
        f"{protocol.units.total} by {_spell(measured)} against {test.control_label!r}."
    )
