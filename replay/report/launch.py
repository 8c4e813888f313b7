"""The launch decision in sentences, for someone who knows the shop and not the method."""

from dataclasses import dataclass

import numpy as np

from bandits.abtest.measurement import SMALLEST_TESTED_LIFT, Measurement, Ruling
from bandits.abtest.sentences import describe_lifts, describe_test
from tlbandit.errors import counted, listed

from ..decide.launch import Decision, Doubt, Launch
from ..decide.simplicity import simpler_alternative
from ..decide.statistics import Interval
from ..decide.verdict import Verdict
from ..identify.identification import Identified, Reason, Unconfoundedness
from ..models.analysis import LogAnalysis
from ..models.production import Part
from ..protocols.log import Log
from ..schema.schema import Role, Schema
from ..simulate.cells import Cell
from .log import UNCONFOUNDED, describe_evidence, describe_obstacle
from .verdict import describe_simpler
from .wording import Wording, joined, spell_lift

_QUOTED_VISITORS = 100_000
_FEW_ITEMS = 20
_LEADING_ITEMS = 3


@dataclass(frozen=True)
class LaunchReport:
    """A launch decision with its lift, explanation and next step, as `.attrs["launch"]` and `run.json` hold it."""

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
    def reasons(self) -> list[str]:
        """The sentences that justify the decision: an A/B test's details, or the forecast gain and its evidence."""
        return self.details if self.measurement else [self.worth, self.evidence]

    @property
    def beside_test(self) -> list[str]:
        """The sentences on the forecast, if an A/B test made the decision."""
        return [self.forecast, self.worth, self.evidence] if self.measurement else []


def describe_launch(
    protocol: Log, verdict: Verdict, launch: Launch, obstacle: Reason | None, wording: Wording, schema: Schema
) -> LaunchReport:
    """Return the launch decision in sentences.

    `obstacle` is why every estimate is withheld, if it is.
    """
    if launch.lift is None:
        headline = "Unsure: this log cannot say whether a bandit would beat production."
        why = f"production earned no {protocol.units.event}s in this log"
        if obstacle:
            why = describe_obstacle(protocol.log, obstacle)[0]
        worth = f"{why[0].upper()}{why[1:]}."
        forecast = "There is no forecast for a new bandit."
    else:
        name = _plain_name(verdict.best, wording)
        simpler = describe_simpler(protocol, verdict, wording)
        headline = f"{_headline(protocol, name, launch, launch.lift)} {simpler}".strip()
        worth = _worth(protocol, launch.today, launch.lift, wording)
        forecast = f"{_forecast_beside_test(protocol, name, launch, launch.lift)} {simpler}".strip()
    test = launch.test and describe_test(launch.test)
    return LaunchReport(
        decision=launch.decision.value,
        headline=test.headline if test else headline,
        evidence=describe_evidence(protocol.log, protocol.identification),
        lift=launch.lift,
        worth=worth,
        today=launch.today,
        assumptions=_assumptions(protocol, verdict.best, schema),
        next_step=test.next_step if test else _next_step(protocol, verdict, launch),
        visitors=launch.visitors,
        days=launch.days,
        measured=launch.measured,
        measurement=describe_lifts(launch.test) if launch.test else "",
        details=_test_details(launch.test) if launch.test else [],
        forecast=forecast if test else "",
    )


def _test_details(test: Measurement) -> list[str]:
    """Return sentences on what a test's headline leaves out: the lifts of any further variants, and its health."""
    has_further_lifts = len(test.test.labels) > 2 and test.ruling is not Ruling.INVALID
    lifts = [describe_lifts(test)] if has_further_lifts else []
    return [*lifts, *(check.finding for check in describe_test(test).checks)]


def _forecast_beside_test(protocol: Log, name: str, launch: Launch, lift: Interval) -> str:
    """Return sentences on the forecast for the bandit called `name`, for a log whose A/B test makes the decision."""
    condition = f", but only if {UNCONFOUNDED}" if Doubt.UNCHECKED_ASSUMPTION in launch.doubts else ""
    return (
        f"Separately from the test, and with no effect on the decision: a new export of {name} is forecast to change "
        f"{protocol.units.total} by {spell_lift(lift)}{condition}."
    )


def describe_leading_items(log: LogAnalysis) -> str:
    """Return sentences that name the best of a few items by the reward model, or "" for a larger catalogue."""
    data = log.data
    shown = np.flatnonzero(data.shown)
    if not 1 < len(shown) <= _FEW_ITEMS or data.experiment or not data.reward_events:
        return ""
    rates = log.model.mean_rates * data.units.scale
    leaders = shown[np.argsort(-rates[shown], kind="stable")[:_LEADING_ITEMS]]
    named = joined([f"{data.item_ids[item]!r} ({rates[item]:.3g})" for item in leaders])
    return (
        f"The leading items by estimated {data.units.rate} are {named}. If the items were shown at random, `tlbandit "
        "abtest` on this log says whether one is clearly the best, and how to split the next day's traffic."
    )


def _headline(protocol: Log, name: str, launch: Launch, lift: Interval) -> str:
    """Return the decision's headline for the bandit called `name`, such as "Launch: ... should beat production"."""
    change = f"change {protocol.units.total} by {spell_lift(lift)}"
    if launch.decision is Decision.LAUNCH:
        return f"Launch: {name} should beat production, with a lift of {spell_lift(lift)}."
    if launch.decision is Decision.KEEP:
        return f"Keep the production policy: even the best one tried, {name}, would {change}."
    if Doubt.UNCHECKED_ASSUMPTION in launch.doubts:
        headline = f"Unsure: {name} would {change}, but only if {UNCONFOUNDED}."
    else:
        headline = f"Unsure: {name} may or may not beat production. Its estimated lift is {spell_lift(lift)}."
    if Doubt.FEW_REWARDS in launch.doubts:
        rewards = counted(protocol.log.data.reward_events, protocol.units.event)
        headline += f" The log has only {rewards}, which is too few for a decision or a reliable interval."
    return headline


def _plain_name(cell: Cell, wording: Wording) -> str:
    """Return a name such as "the thompson bandit with category clusters"."""
    name = f"the {cell.policy_name} bandit{wording.clusters(cell)}"
    return f"{name} (one for each segment of visitors)" if cell.segments else name


def _worth(protocol: Log, today: float, lift: Interval, wording: Wording) -> str:
    """Return a sentence that turns the lift into extra reward a week, or for a fixed number of visitors without dates.

    `today` is production's mean reward on one impression.
    """
    traffic, units = protocol.log.traffic, protocol.units
    if traffic.weeks:
        total, period = today * traffic.impressions / traffic.weeks, "a week"
    else:
        total = today * traffic.impressions / traffic.visitors * _QUOTED_VISITORS
        period = f"for every {_QUOTED_VISITORS:,} visitors"

    decimals = 0 if total >= 100 else 1 if total >= 10 else 2  # This gives production's total three digits.

    def amount(share: float, sign: str = "+") -> str:
        return f"{float(f'{share * total:.3g}'):{sign}z,.{decimals}f}"

    what = f"in {units.total}" if units.name else units.total
    return (
        f"That is {amount(lift.value)} {what} {period} ({amount(lift.low)} to {amount(lift.high)}) on top of "
        f"production's {amount(1, '')}, or a {units.rate} of {wording.rate(today * (1 + lift.value))} against "
        f"{wording.rate(today)}."
    )


def _next_step(protocol: Log, verdict: Verdict, launch: Launch) -> str:
    """Return the action to recommend for a launch decision. It starts in lower case, to follow the label "Next:"."""
    if launch.decision is Decision.KEEP:
        if "context" in verdict.comparisons and protocol.inputs and protocol.inputs.attributes:
            return "leave production as it is."
        return (
            "leave production as it is. If it personalises, log the context that it uses, and run this again with "
            "--policy contextual."
        )
    assert launch.visitors is not None
    effort = f"about {counted(launch.visitors, 'visitor')}"
    if launch.days:
        effort += f", or {counted(launch.days, 'day')} at this log's traffic"
    if launch.tested_lift is None:
        return (
            "show one visitor in ten a page of items picked at random, in random order, and log those pages too. That "
            f"takes {effort}. Then run this again on those visitors' rows, or on all rows with their propensities."
        )
    deploy = "Put your class in service" if verdict.best.is_plain_python else "Export the bandit (`tlbandit export`)"
    target = f"a lift of {SMALLEST_TESTED_LIFT:.0%}" if launch.tested_lift == SMALLEST_TESTED_LIFT else "such a lift"
    test = (
        f"{deploy}, serve it to a random half of the visitors, and give the log to `tlbandit abtest`. Detecting "
        f"{target} with 80% power takes {effort}.{_simpler_option(verdict)}"
    )
    if launch.decision is Decision.LAUNCH:
        return f"confirm it in an A/B test. {test}"
    if Doubt.UNCHECKED_ASSUMPTION in launch.doubts:
        return (
            "if you know that production uses nothing else, run this again with --assume-unconfounded. If not, run "
            f"an A/B test. {test}"
        )
    if Doubt.FEW_REWARDS in launch.doubts:
        return f"collect a longer log, or run an A/B test. {test} The true lift may be much smaller and take longer."
    return f"run an A/B test. {test}"


def _simpler_option(verdict: Verdict) -> str:
    """Return a space and a sentence on how to try the simpler policy that the decision names, or "" without one."""
    simpler = simpler_alternative(verdict)
    if simpler is None:
        return ""
    options = f"--policy {simpler.cell.policy_name} --clusters {simpler.cell.clusters_name}"
    return f" For a decision on the simpler policy, run this again with only {options}."


def _assumptions(protocol: Log, best: Cell, schema: Schema) -> list[str]:
    """Return a sentence for each assumption of the `best` cell's forecast, such as its start and page length."""
    log, schedule, found = protocol.log, protocol.horizon.schedule, protocol.identification
    policy = log.policy
    is_warm = protocol.is_warm and not best.is_plain_python
    start = "is warm-started from this log" if is_warm else "starts from nothing"
    if schedule.batch > 1:
        learning = f"is updated every {schedule.batch:,} visits"
    else:
        learning = "learns from each visit" if schedule.delay else "learns from each visit at once"
    if schedule.delay:
        learning += f", {counted(schedule.delay, 'visit')} late"
    assumptions = [
        f"The bandit {start}, shows {counted(schedule.slate, 'item')} a page, and {learning}. The forecast is for its "
        f"first {counted(protocol.horizon.rounds, 'visit')}."
    ]
    if best.is_contextual and protocol.inputs and (attributes := protocol.inputs.attributes):
        assumptions.append(f"Each request gives it the visitor's {joined(list(attributes))}.")
    if log.data.eligibility:
        assumptions.append("Each request gives it the eligible items, through `among` or `exclude`, as in this log.")
    if policy.hides_consumed:
        assumptions.append("Each request excludes the items that the visitor has already chosen, as production does.")
    turnover = ", and items keep arriving and expiring" if policy.timeline.has_turnover else ""
    assumptions.append(f"Visitors keep behaving as they did in this log{turnover}.")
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
        assumptions.append(f"The baseline is the test's control, {test.labels[test.control]!r}.")
    elif test and test.is_holdout:
        assumptions.append("The baseline is the bandit that wrote this log, without the held-out users.")
    elif protocol.production.part is Part.RECENT:
        assumptions.append("The baseline is the last part of the log, since production or the rates changed.")
    assumptions += _corrections_to_production(protocol)
    if log.bots:
        assumptions.append("Bots keep visiting. The bandit learns from them, but only people's rewards count.")
    if log.model.counts.factors.has_fatigue:
        assumptions.append("Visitors keep tiring of items that they have seen, under production too.")
    if isinstance(found, Identified) and found.unconfoundedness is not Unconfoundedness.BY_DESIGN:
        assumptions.append(f"{UNCONFOUNDED.capitalize()}.")
        unused = [name for name, use in schema.columns.items() if use.role == Role.UNUSED]
        if unused:
            assumptions.append(f"Nor does it depend on the columns that this run left unused: {listed(unused)}.")
    return assumptions


def _corrections_to_production(protocol: Log) -> list[str]:
    """Return a sentence on why production's rate is not the log's raw one, or none if nothing was corrected."""
    log, units = protocol.log, protocol.units
    applies_by_correction = {
        "uses only the baseline's rows": protocol.production.part is not Part.WHOLE,
        "leaves out bots": log.bots is not None,
        f"includes the {units.event}s that are still to arrive": log.model.late_rewards is not None,
        "allows for further fatigue": log.model.counts.factors.has_fatigue,
        "allows for the items that visitors will use up": log.policy.hides_consumed,
    }
    corrections = [correction for correction, applies in applies_by_correction.items() if applies]
    if not corrections:
        return []
    return [f"Production's {units.rate} differs from the log's overall rate, because it {joined(corrections)}."]
