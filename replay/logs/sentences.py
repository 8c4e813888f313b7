"""A diagnosis in plain words."""

import numpy as np

from bandits.engine.simulate import Schedule
from tlbandit.errors import counted

from ..logged.clock import BINS
from ..resampling.rows import counts_of
from ..schema.circumstances import CANDIDATES, SEGMENT
from .diagnosis import MOST_UNKNOWN, Diagnosis
from .production import Production
from .visitors import VISITOR

WARM, COLD = "starts with all that this log says", "starts from nothing"
_MOST_NAMED = 6


def describe(found: Diagnosis) -> list[str]:
    """A sentence or two each on the logger, its propensities, the visitors, the items and the rates."""
    return [_logger(found), _propensities(found), _visitors(found), *_items_and_rates(found)]


def assumptions(found: Diagnosis, production: Production, schedule: Schedule, rounds: int, is_warm: bool) -> list[str]:
    """Of a comparison with what runs today, for someone who does not know the method."""
    start = WARM if is_warm else COLD
    learning = (
        "learns from each visit at once" if schedule.batch == 1 else f"is updated every {schedule.batch:,} visits"
    )
    learning = (
        learning.removesuffix(" at once") + f", {counted(schedule.delay, 'visit')} late" if schedule.delay else learning
    )
    listed = [
        f"The bandit {start}, shows {counted(schedule.slate, 'item')} a page, and {learning}. The figure is for its "
        f"first {counted(rounds, 'visit')}.",
        "Visitors go on behaving as they did in this log"
        + (", and items go on coming and going." if found.has_turnover else ".")
        + " What else is on a page does not change an item's appeal.",
    ]
    if schedule.slate != production.slate:
        listed.append(f"The log's pages have {counted(production.slate, 'item')}, so the comparison is by impression.")
    if found.is_mostly_unseen:
        listed.append(f"It leaves out the {counted(np.sum(found.shown == 0), 'item')} that this log never showed.")
    if found.log.test:
        listed.append(f"Today means the test's {found.log.test.control!r}.")
    elif is_warm and "today" in found.events:
        listed.append("Today means the log's last part, since things changed along the way.")
    if is_warm and abs(found.periods.levels[-1] - 1) > 0.02:
        listed.append(
            "Both are taken at the log's average level; at its end, all rates were "
            f"{found.periods.levels[-1]:.2f} times that."
        )
    if (
        not found.is_uniform
        and found.log.decision_ids is None
        and not (found.propensities and found.propensities.are_real)
    ):
        listed.append("Today's system goes by nothing about a visitor that this log lacks.")
    return listed


def obstacle(found: Diagnosis, is_warm: bool) -> str:
    """Why the log cannot say what a policy would earn that may show any item to anyone, if it cannot."""
    if found.hides_its_grounds:
        return hidden_leaning(found)
    if found.average(found.kept_from) > MOST_UNKNOWN:
        return kept_from_visitors(found, found.average(found.kept_from))
    if found.is_mostly_unseen and not is_warm:
        return (
            f"it never showed {np.count_nonzero(found.unseen):,} of the {counted(len(found.shown), 'item')}. Log some "
            "rounds with those, or take them out of the item file."
        )
    return fixed_positions() if found.impressions.confounding(found.time_on_offer) else ""


def hidden_leaning(found: Diagnosis) -> str:
    if found.strata.too_fine:
        return (
            f"the logger went by {_named(found.strata.too_fine)}, more finely than so few rows can undo. Log the "
            "probability of each pick, or some rounds in which items are picked at random."
        )
    if found.log.claims_certainty:
        return (
            "the logger left nothing to chance, yet showed different visitors different items, by something that the "
            "log lacks. Log some rounds in which items are picked at random. If its propensities of 1 are only "
            "placeholders, --ignore that column."
        )
    return (
        "the logger foresaw who would respond, by something that the log lacks, and its propensities cannot be real. "
        "Log the true probability of each pick."
    )


def kept_from_visitors(found: Diagnosis, share: float) -> str:
    return (
        f"the logger went by {_named(found.strata.names)}, and {share:.0%} of the picks in question would show an item "
        "to visitors of a kind who never saw it. Log some rounds in which items are picked at random. If that column "
        "describes the item and not the visitor, --ignore it."
    )


def fixed_positions() -> str:
    return (
        "its items kept to their own positions, so an item's appeal cannot be told from its position's. Log some "
        "rounds in which items change places."
    )


def _named(names: list[str]) -> str:
    listed = [name if name in (SEGMENT, CANDIDATES, VISITOR) else repr(name[:40]) for name in names[:_MOST_NAMED]]
    listed += [f"{len(names) - _MOST_NAMED} more"] * (len(names) > _MOST_NAMED)
    return " and ".join(filter(None, [", ".join(listed[:-1]), listed[-1]]))


def _logger(found: Diagnosis) -> str:
    strata, logged = found.strata, found.propensities
    if found.adapted:
        text = "The logger adapted: it favoured different items " + (
            "at different times." if found.clock else "in different parts of the file."
        )
    elif found.is_uniform:
        text = "The logger was uniform: it showed the items about equally often."
    else:
        text = "The logger was not uniform: " + (
            "it favoured some items, the same at all times." if found.clock else "it favoured some items."
        )
        if (strata.names or "weight" in found.events) and found.clock:
            text = "The logger did not change over time."
        elif strata.names or "weight" in found.events:
            text = ""
    if found.modelled is not None:
        text += " The choice of item went with the visitor; a model of their tastes says what the others would earn."
    elif logged and logged.weigh:
        by = f", as {_named(strata.names)} shows" if strata.names else ", as its propensities show"
        text += f" The choice of item went with the visitor{by}; rows are weighted by 1/propensity to undo that."
    elif strata.names:
        text += f" The choice of item went with {_named(strata.names)}"
        text += (
            "."
            if strata.too_fine or found.average(found.kept_from) > MOST_UNKNOWN
            else "; rows are weighted to undo that."
        )
    elif strata.looked_at:
        tested = (
            _named(strata.looked_at) if len(strata.looked_at) <= 3 else f"the {len(strata.looked_at)} attributes read"
        )
        text += f" The choice of item did not go with {tested}."
    if strata.passed_over:
        text += f" Taken to describe the item, the time or the outcome, not the visitor: {_named(strata.passed_over)}."
        text += " If one is the visitor's, move it to --users or begin its name with visitor_."
    return text.strip()


def _propensities(found: Diagnosis) -> str:
    logged = found.propensities
    assumption = "The figures assume that the logger went by nothing about the visitor that the log lacks."
    if logged is None:
        claim = "Every propensity is 1, so these are no propensities, and are not used."
        return f"{claim if found.log.claims_certainty else 'The log has no propensities.'}" + f" {assumption}" * (
            not found.hides_its_grounds
        )
    if logged.are_conditional:
        return "Each propensity holds given the items above it, so it is not the item's probability of that position."
    if not logged.are_real:
        return (
            f"The propensities suggest a choice among about {counted(logged.implied, 'item')} at a time, which does "
            f"not fit the items on offer, so they are not used. {assumption * (found.log.decision_ids is None)}"
        ).strip()
    return "The propensities fit the number of items on offer."


def _visitors(found: Diagnosis) -> str:
    if found.log.visitor is None:
        return "The log names no visitors, so each row is taken for a new one."
    if "visitor" not in found.events:
        return "Visitors seldom return, so each row is taken for a new one."
    count = np.count_nonzero(np.bincount(found.events["visitor"]))
    if counts_of(found.events).sum() / count < 1.05 * len(found.log.positions):
        return "Visitors seldom return. The impressions of one page are taken to go together."
    return (
        f"Visitors return: {count:,} of them saw {counts_of(found.events).sum() / count:,.1f} impressions each, so the "
        "intervals go by visitors and not by rows."
    )


def _items_and_rates(found: Diagnosis) -> list[str]:
    clock, lives, periods = found.clock, found.lives, found.periods
    if not clock or not lives:
        return ["The log has no times, so items are taken to stay on offer, and rates to hold still."]
    items = "Every item was on offer throughout."
    if not lives.is_fixed:
        ever = lives.start < lives.end
        items = (
            f"Items come and go, {'by the item file' if lives.is_stated else 'as the log shows'}: "
            f"{np.sum(ever & (lives.start > 0)):,} arrived and {np.sum(ever & (lives.end < lives.ticks)):,} expired, "
            f"with about {found.time_on_offer.sum():,.0f} on offer at a time. Only those can be picked."
        )
    if len(periods) == 1:
        return [items, "Nothing shows that rates changed over time."]
    times = [clock.spell(edge / BINS) for edge in periods.edges[1:-1]]
    when = f"around {times[0]}" if len(times) == 1 else f"{len(times)} times, last around {times[-1]}"
    how = (
        "items changed against each other"
        if any(change.share for change in periods.changes)
        else f"all together, between {periods.levels.min():.2f} and {periods.levels.max():.2f} times their mean"
    )
    return [items, f"Rates changed {when}: {how}."]
