"""Describes an A/B test's measurement in sentences."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tlbandit.errors import counted, listed, shortened

from .measurement import Fault, Measurement, Ruling

_MOST_NAMED = 6
_MOST_SHARES_STATED = 3


class Check(NamedTuple):
    """A health check's title, outcome and finding. `passed` is None if the check could not be made."""

    title: str
    passed: bool | None
    finding: str


@dataclass(frozen=True)
class ABTestReport:
    """The sentences that report one analysis of an A/B test."""

    headline: str
    details: list[str]
    next_step: str
    checks: list[Check]
    method: list[str]

    @property
    def sentences(self) -> list[str]:
        return [self.headline, *self.details, f"Next: {self.next_step}"]


def describe_test(found: Measurement) -> ABTestReport:
    """Return the decision on a test with its reasons, its health checks and how it was measured."""
    return ABTestReport(_headline(found), _details(found), _next_step(found), _checks(found), _method(found))


def spell_lift(found: Measurement, variant: int) -> str:
    """Return a variant's lift with its confidence interval, such as "+12.0% (+3.1% to +21.7%)"."""
    value, low, high = (float(values[variant]) for values in found.lifts)
    if np.isnan(value):
        return "not known"
    if np.isinf(high):
        return f"at least {low:+z,.1%}" if low > 0 else "not known"
    return f"{value:+z,.1%} ({low:+z,.1%} to {high:+z,.1%})"


def describe_lifts(found: Measurement) -> str:
    """Return one sentence on what the test measured, or on why it measured nothing."""
    if found.ruling is Ruling.INVALID:
        return "This log is of an A/B test that failed a health check, so its lift is withheld."
    findings = []
    for variant in np.flatnonzero(found.is_challenger)[:_MOST_NAMED]:
        finding = "no clear difference"
        if found.lifts.low[variant] > 0:
            finding = "a clear gain"
        elif found.lifts.high[variant] < 0:
            finding = "a clear loss"
        findings.append(f"{finding} for {_name(found, variant)}, {spell_lift(found, variant)}")
    reference = _name(found, found.reference)
    return f"This log is of an A/B test. Against {reference}, it measured {'; '.join(findings)}."


def _name(found: Measurement, variant: int) -> str:
    return repr(shortened(found.test.labels[variant]))


def _names(found: Measurement, is_listed: np.ndarray) -> str:
    return listed([shortened(found.test.labels[variant]) for variant in np.flatnonzero(is_listed)], _MOST_NAMED)


def spell_probability(probability: float) -> str:
    """Return a probability in whole percent, and never as 0% or 100%."""
    if probability > 0.99:
        return "over 99%"
    return "under 1%" if probability < 0.01 else f"{probability:.0%}"


def _headline(found: Measurement) -> str:
    if found.ruling is Ruling.INVALID:
        return (
            "Invalid: "
            + {
                Fault.MISMATCH: "the test has a sample ratio mismatch, so its lift cannot be trusted.",
                Fault.CROSSOVERS: "users were in more than one variant, so the test's lift cannot be trusted.",
                Fault.EXPOSURE: "the variants differ in impressions per user, so their rates cannot be compared.",
                Fault.NO_OVERLAP: "the variants were never shown side by side, so they cannot be compared.",
            }[found.faults[0]]
        )
    reference = _name(found, found.reference)
    challenger = _name(found, found.challenger)
    lift = spell_lift(found, found.challenger)
    has_one_challenger = len(found.test.labels) == 2
    if found.test.control is None:
        if found.ruling is Ruling.SHIP:
            return f"Ship: {reference} is clearly the best variant. The next one, {challenger}, is at {lift}."
        if not found.rewards.any():
            return f"Continue: no variant has had a {found.units.event} yet."
        probability = spell_probability(found.p_best[found.leader])
        return f"Continue: {reference} leads, but not clearly. Its probability of being the best is {probability}."
    if found.ruling is Ruling.SHIP:
        return f"Ship: {challenger} beat {reference} in the test, with a lift of {lift}."
    if found.ruling is Ruling.ROLL_BACK and has_one_challenger:
        return f"Roll back: {challenger} lost to {reference} in the test, with a lift of {lift}."
    if found.ruling is Ruling.ROLL_BACK:
        return (
            f"Roll back: every variant lost to {reference} in the test. The best, {challenger}, has a lift of {lift}."
        )
    if has_one_challenger:
        return f"Continue: the test cannot yet tell {challenger} from {reference}. Its lift is {lift}."
    return f"Continue: no variant is clearly ahead of {reference} yet. The likeliest, {challenger}, is at {lift}."


def _details(found: Measurement) -> list[str]:
    """Return the findings of any failed checks, or else sentences on the variants that the headline leaves out."""
    if found.ruling is Ruling.INVALID:
        return [check.finding for check in _checks(found) if check.passed is False]
    details = []
    if found.ruling is Ruling.SHIP and found.test.control is not None:
        is_contender = found.is_challenger & ~found.is_beaten
        is_contender[found.challenger] = False
        if is_contender.any():
            details.append(f"It is not clearly ahead of {_names(found, is_contender)}.")
    is_loser = found.lifts.high < 0
    if found.ruling is not Ruling.ROLL_BACK and is_loser.any() and found.winner != found.reference:
        details.append(f"Clearly worse than {_name(found, found.reference)}: {_names(found, is_loser)}.")
    if found.split.changes and found.winner is not None and not (found.test.is_among_items or found.test.is_holdout):
        details.append("The split changed over time. If you did not change it, one side may have lost rows.")
    has_no_overlap = found.tallies.shared_impressions(found.reference) == 0
    if has_no_overlap.any():
        details.append(
            f"Never shown at the same time as {_name(found, found.reference)}: {_names(found, has_no_overlap)}."
        )
    return details


def _next_step(found: Measurement) -> str:
    if found.winner is not None:
        return f"give all the traffic to {_name(found, found.winner)}."
    if found.ruling is Ruling.INVALID:
        return _remedy(found)
    step = "keep the test running, and look again whenever you like."
    if effort := found.effort:
        size = counted(float(f"{effort.units:.2g}"), found.split.unit.value)
        days = f", or {counted(effort.days, 'day')}" if effort.days else ""
        step += f" At this split, finding a difference of {effort.lift:.0%} takes about {size} in all{days}."
    if found.test.control is None:
        step += " To lose less meanwhile, give each variant its next share, and keep the dates in the log."
    else:
        step += " The next shares are optional: they lose less reward meanwhile, but make the test longer."
    return step


def _remedy(found: Measurement) -> str:
    """Return what to do about a test's first fault."""
    if found.faults[0] is Fault.MISMATCH:
        dates = "" if len(found.assignment.periods.starts) > 1 else " If it changed over time, add a column of dates."
        if found.test.is_among_items:
            dates += " If one name covers several variants, give the column that tells them apart with --variant."
        return (
            "find where rows were lost or assigned wrongly. If the split was meant to be uneven, state it, as in "
            f"--split 90/10, or add --split any if it was random but had no fixed shares.{dates}"
        )
    return {
        Fault.CROSSOVERS: "assign each user by a hash of their ID, and start the test again.",
        Fault.EXPOSURE: "check that every variant logs all its impressions. If they do, compare what users earn, "
        "with a log that has one row for each user.",
        Fault.NO_OVERLAP: "run the variants at the same time and in the same places, and assign users at random.",
    }[found.faults[0]]


def _checks(found: Measurement) -> list[Check]:
    fits_split = Fault.MISMATCH not in found.faults if found.split.is_checked else None
    keeps_users = Fault.CROSSOVERS not in found.faults if found.crossovers else None
    checks = [
        Check("Split", fits_split, _describe_split(found)),
        Check("Assignment", keeps_users, _describe_crossovers(found)),
    ]
    if (exposure := found.impressions_lifts) is not None:
        is_different = found.is_challenger & ((exposure.low > 0) | (exposure.high < 0))
        finding = "No variant clearly differs in impressions per user."
        if is_different.any():
            variant = int(np.argmax(is_different.astype(int) + found.is_explained_by_exposure))
            finding = (
                f"The impressions per user of {_name(found, variant)} differ by {exposure.value[variant]:+.0%} from "
                f"those of {_name(found, found.reference)}."
            )
        if Fault.EXPOSURE in found.faults:
            finding += " That accounts for most of the difference in their rates, as lost rows would."
        checks.append(Check("Impressions per user", Fault.EXPOSURE not in found.faults, finding))
    if Fault.NO_OVERLAP in found.faults:
        finding = f"No variant was shown at the same time as {_name(found, found.reference)}, in a like place."
        checks.append(Check("Overlap", False, finding))
    return checks


def _describe_split(found: Measurement) -> str:
    """Return sentences that state the split, and say how it fits the intended one."""
    split = found.split
    shares = split.sizes / split.sizes.sum()
    if len(shares) <= _MOST_SHARES_STATED:
        parts = [f"{_name(found, row)} {split.sizes[row]:,.0f} ({share:.1%})" for row, share in enumerate(shares)]
        stated = f"The split of {split.unit}s is {', '.join(parts)}."
    else:
        stated = (
            f"The split goes from {counted(split.sizes.min(), split.unit)} ({shares.min():.1%}) for "
            f"{_name(found, int(shares.argmin()))} to {split.sizes.max():,.0f} ({shares.max():.1%}) for "
            f"{_name(found, int(shares.argmax()))}."
        )
        if not np.ptp(shares):
            stated = f"The split gives each variant {counted(split.sizes[0], split.unit)} ({shares[0]:.1%})."
    if split.changes:
        return f"{stated} It changed over time, as in a ramp or under a bandit, so it is not held to fixed shares."
    if split.intended is None:
        return f"{stated} It is not checked, since it had no fixed shares."
    intended = "equal shares"
    if np.ptp(split.intended):
        intended = "the intended " + "/".join(f"{100 * share:.3g}" for share in split.intended)
    if split.is_mismatch:
        return f"{stated} That is too far from {intended} to be chance."
    return f"{stated} That fits {intended}."


def _describe_crossovers(found: Measurement) -> str:
    crossovers = found.crossovers
    if crossovers is None:
        return "Without user IDs, we cannot check that each user kept to one variant."
    users = counted(crossovers.users, "user")
    if not crossovers.several:
        return f"Each of the {users} was in one variant."
    variants = "both variants" if len(found.test.labels) == 2 else "more than one variant"
    stated = f"{crossovers.several:,} of {users} {'is' if crossovers.several == 1 else 'are'} in {variants}"
    if found.test.is_among_items:
        return f"{stated}, which is usual among items."
    if crossovers.are_too_many:
        return f"{stated}."
    if crossovers.unexplained < crossovers.several:
        return f"{stated}, but a ramp explains {crossovers.several - crossovers.unexplained:,} of them."
    return f"{stated}, which is too few to matter."


def _method(found: Measurement) -> list[str]:
    """Return sentences on how the confidence intervals were computed and what they assume."""
    left_out = f"Left out: {counted(found.outside_impressions, 'impression')} without a variant."
    exclusion_note = [left_out] if found.outside_impressions else []
    if found.ruling is Ruling.INVALID:
        return exclusion_note
    sentences = ["The ranges hold however often you look, and allow for the number of variants."]
    if found.crossovers is None:
        kind = "impression" if found.assignment.unit is None else "page"
        sentences.append(f"Without user IDs each {kind} counts as independent, which is too hopeful if users return.")
    else:
        sentences.append("All of a user's impressions count as one observation.")
    if found.split.changes:
        sentences.append("Lifts compare the variants at like times, so they can differ from the ratios of the rates.")
    if found.test.control is None:
        advice = "" if found.test.is_among_items else " If one is the control, name it with --control NAME."
        sentences.append(f"There is no control, so each lift is against the leader.{advice}")
    return sentences + exclusion_note
