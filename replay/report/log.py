"""What was found about a log, in sentences."""

from collections.abc import Sequence

import numpy as np

from tlbandit.errors import counted

from ..identify.identification import Evidence, Identified, NotIdentified, Reason, Unconfoundedness
from ..identify.logging_policy import LoggingPolicy
from ..identify.propensities import Status
from ..logged.clock import BINS
from ..models.analysis import LogAnalysis
from ..schema.dataset import Dataset
from ..schema.schema import Role
from ..schema.visits import SEGMENT
from .wording import joined

UNCONFOUNDED = "production uses no information about a visitor beyond this log's columns"
_MOST_NAMED = 6
_NOTABLE_LEVEL = 0.15  # A change of all rates over time is reported from this size on, on the log scale.
_NOTABLE_EFFICIENCY = 0.95  # The effective sample size is reported if it is below this share of the rows.
_LOG_RANDOM_PAGES = "Log some pages whose items are picked at random, with the probability of each pick."


def summarise(log: Dataset) -> str:
    """Return a log's impressions, clicks or total amount, and items, in one line."""
    count, units = log.events.get("count"), log.units
    earned = log.events["click"].sum(dtype=float) if count is None else log.events["click"] @ count.astype(float)
    impressions = len(log.events["item"]) if count is None else count.sum()
    impressions *= log.visits.sampling.scale
    earned *= log.visits.sampling.scale
    total = counted(earned, "click")
    if units.name:
        total = f"{earned * units.scale:,.{0 if earned * units.scale > 1_000 else 2}f} in {units.name}"
    return ", ".join([counted(impressions, "impression"), total, counted(len(log.items), "item")])


def describe_log(log: LogAnalysis, found: Identified | NotIdentified) -> list[str]:
    """Return a sentence or two each on the evidence, the logging policy, the visitors, the items and the rewards."""
    parts = [
        describe_evidence(log, found),
        _logging_policy(log),
        _propensities(log.policy),
        _visitors(log),
        _items(log.policy),
        _eligibility(log.policy),
        _shown_scores(log),
        *_rewards(log),
    ]
    return [part for part in parts if part]


def describe_evidence(log: LogAnalysis, found: Identified | NotIdentified) -> str:
    """Return what kind of evidence the log is, and why it is taken to be unconfounded if it is."""
    kind = {
        Evidence.EXPERIMENT: "Evidence: an experiment.",
        Evidence.RANDOMISED: "Evidence: randomised logging.",
        Evidence.OBSERVATIONAL: "Evidence: an observational log.",
    }[found.evidence]
    if isinstance(found, NotIdentified):
        return kind
    why_not = "it has no user IDs" if log.data.user is None else "too few of its users return"
    if log.policy.history and log.policy.history.avoids_repeats:
        why_not = "production avoids showing a user the same item again"
    grounds = {
        Unconfoundedness.BY_DESIGN: "",
        Unconfoundedness.CHECKED: f"A check on returning users supports the assumption that {UNCONFOUNDED}.",
        Unconfoundedness.ASSUMED: f"As you asked, we assume that {UNCONFOUNDED}.",
        Unconfoundedness.UNCHECKED: f"The log cannot rule out unobserved confounding, because {why_not}.",
    }[found.unconfoundedness]
    return f"{kind} {grounds}".strip()


def describe_obstacle(log: LogAnalysis, reason: Reason) -> tuple[str, str]:
    """Return why estimates are withheld, as a clause, and a sentence or two on what to log instead."""
    policy = log.policy
    if reason is Reason.HIDDEN_PERSONALISATION:
        assert policy.history is not None
        ratio = max(policy.history.of_seen.ratio, policy.history.of_clicked.ratio)
        return (
            "production personalised by something that the log does not record, which confounds every estimate (users "
            f"were shown the same items again {ratio:.2f} times as often as the log's columns explain)",
            f"{_LOG_RANDOM_PAGES} Or log what production knows about each visitor.",
        )
    if reason is Reason.DETERMINISTIC:
        return (
            "production was deterministic, and chose different items for different visitors by something that the log "
            "does not record",
            f"{_LOG_RANDOM_PAGES} If the propensities of 1 are only placeholders, --ignore that column.",
        )
    if reason is Reason.SCORES_FOR_PROPENSITIES:
        return (
            "the propensities cannot be real probabilities, and they predict the reward, so production used "
            "information that the log does not record",
            "Log the true probability of each pick.",
        )
    if reason is Reason.TIME_CONFOUNDING:
        return (
            "production favoured some items at times when every item earned more, as in a campaign, and the log does "
            "not allow the two effects to be separated",
            f"{_LOG_RANDOM_PAGES} Or run this again on a period without campaigns.",
        )
    if reason is Reason.FIXED_POSITIONS:
        return (
            "items always appeared in their own positions, so item quality cannot be separated from position bias",
            "Log some pages in which items change places.",
        )
    if reason is Reason.UNSHOWN_ITEMS or not policy.odds:
        return (
            f"the log never showed {log.support.unshown_items:,} of the {counted(log.data.item_count, 'item')}",
            "Log some pages with those items, or take them out of the item file.",
        )
    return (
        f"there is too little overlap, since production's choice depended on {_context_names(policy)}, and over a "
        "third of the new picks would show an item to a kind of visitor who never saw it",
        f"{_LOG_RANDOM_PAGES} If such a column describes the item and not the visitor, --ignore it.",
    )


def describe_support(log: LogAnalysis) -> list[str]:
    """Return notes on the log's effective size, its unshown items and its positions."""
    support, policy = log.support, log.policy
    size = f"{support.effective_impressions:,.0f} of {counted(support.impressions, 'row')}"
    notes = []
    if support.effective_impressions < _NOTABLE_EFFICIENCY * support.impressions:
        notes.append(f"The effective sample size is {size}.")
    if support.unshown_items:
        notes.append(f"The log never showed {counted(support.unshown_items, 'item')} of the catalogue.")
    if policy.never_shown_by_rule.mean() > 0.05 and not policy.misses_most_items:
        notes.append(
            "So many items were never logged that random picks, and any policy that tries those items, are "
            "hard to evaluate. To compare policies on the logged items alone, take the others out of the item file."
        )
    return notes + describe_positions(log)


def describe_positions(log: LogAnalysis) -> list[str]:
    if log.data.position_count < 2:
        return []
    counts = log.model.counts
    worths = counts.position_means(counts.factors.mean) * log.model.mean_fatigue
    return [
        f"Rates are for the average position. Position bias multiplies them by {worths.min():.2f} to "
        f"{worths.max():.2f} across the {len(worths)} positions."
    ]


def named(names: Sequence[str]) -> str:
    """Return columns' names in quotes as an English list, cut short if they are many."""
    listed = [name if name == SEGMENT else repr(name[:40]) for name in names[:_MOST_NAMED]]
    if len(names) > _MOST_NAMED:
        listed.append(f"{len(names) - _MOST_NAMED} more")
    return joined(listed)


def _context_names(policy: LoggingPolicy) -> str:
    assert policy.odds is not None
    context = policy.data.context
    if policy.odds.columns:
        return named([context[number].label for number in policy.odds.columns])
    if policy.data.eligibility and policy.data.eligibility.candidates.ranks.nnz:
        return "the candidates' order or scores"
    return f"a combination of {named([column.label for column in context])}"


def _logging_policy(log: LogAnalysis) -> str:
    policy, context = log.policy, log.data.context
    if policy.timeline.is_adaptive:
        when = "at different times" if log.data.clock else "in different parts of the file"
        sentences = [f"The logging policy adapted: it favoured different items {when}."]
    elif policy.is_uniform:
        sentences = ["The logging policy was uniform."]
    else:
        steady = ", and did not change over time" if log.data.clock else ""
        sentences = [f"The logging policy was not uniform{steady}."]
    if policy.odds:
        sentences.append(f"Its choice depended on {_context_names(policy)}, which the estimates adjust for.")
    elif context:
        labels = [column.label for column in context]
        tested = named(labels) if len(labels) <= 3 else "any context column"
        sentences.append(f"Its choice did not depend on {tested}.")
    if policy.weights is not None:
        sentences.append("Rows are weighted by their inverse propensities, which removes any other confounding.")
    if others := [name for name, role in log.roles.items() if role in (Role.ITEM, Role.TIME, Role.OUTCOME)]:
        sentences.append(
            f"Columns that seem to describe the item, the time or the outcome are not used as context: {named(others)}."
        )
        sentences.append("To use one as context, add --column context=NAME.")
    return " ".join(sentences)


def _propensities(policy: LoggingPolicy) -> str:
    check = policy.propensities
    if check.status is Status.IMPLAUSIBLE:
        return (
            f"The propensities suggest a choice among about {counted(check.implied_items, 'item')} at a time, which "
            "does not match the number of available items, so they are not used."
        )
    return {
        Status.ABSENT: "The log has no propensities.",
        Status.ALL_ONE: "Every propensity is 1, so they are taken for placeholders, and are not used.",
        Status.CONDITIONAL: (
            "Each propensity is conditional on the items above it on the page, so it is not the marginal "
            "probability of that item in that position."
        ),
        Status.REAL: "The propensities are plausible.",
    }[check.status]


def _visitors(log: LogAnalysis) -> str:
    traffic = log.traffic
    if log.data.user is None:
        text = "The log has no user IDs, so each page counts as a new visitor."
    elif traffic.pages < 1.05 * traffic.visitors:
        text = "Visitors seldom return."
    else:
        text = (
            f"Visitors return: {traffic.visitors:,.0f} of them saw {traffic.impressions / traffic.visitors:,.1f} "
            "impressions each on average, so standard errors are clustered by visitor."
        )
    if bots := log.bots:
        text += (
            f" Left out as bots: {counted(bots.ids, 'user ID')} with {counted(bots.impressions, 'impression')}, which "
            "are far more active than other users and respond differently."
        )
    return text


def _items(policy: LoggingPolicy) -> str:
    offers = policy.timeline.offers
    if offers is None:
        return "The log has no timestamps, so item availability and reward rates are assumed to be constant."
    source = "according to the item file" if offers.is_stated else "as the log shows"
    if offers.is_fixed:
        return f"Every item was available throughout the log's period, {source}."
    was_offered = offers.start < offers.end
    arrived, expired = np.sum(was_offered & (offers.start > 0)), np.sum(was_offered & (offers.end < offers.ticks))
    return (
        f"Items come and go, {source}: {arrived:,} "
        f"arrived and {expired:,} expired, with about {policy.timeline.time_on_offer.sum():,.0f} available at a time. "
        "Policies pick only available items."
    )


def _eligibility(policy: LoggingPolicy) -> str:
    sentences = []
    if eligibility := policy.data.eligibility:
        size = eligibility.sizes(np.asarray(float(policy.data.item_count))).mean()
        sentences.append(f"A page had {counted(size, 'eligible item')} on average, and each policy picks among those.")
    if policy.hides_consumed:
        sentences.append("A user is never shown an item that they have clicked, and each policy obeys that rule.")
    return " ".join(sentences)


def _shown_scores(log: LogAnalysis) -> str:
    """Return advice to log every candidate's score if the log seems to score only the items shown, and otherwise ""."""
    if not log.shown_scores or log.pairs.given_keys:
        return ""
    return (
        f"If {named(log.shown_scores)} is production's score of the item shown, it cannot say what other items "
        "would have earned. To evaluate re-ranking, log each page's `candidates`, shown or not, as a list of records "
        "with `item` and `score`."
    )


def _rewards(log: LogAnalysis) -> list[str]:
    model, clock, event = log.model, log.data.clock, log.data.units.event
    factors, periods, sentences = model.counts.factors, model.counts.periods, []
    if factors.has_competition:
        sentences.append(
            f"Items on a page compete: after a {event}, those below earn {factors.mean.continuation:.0%} as much."
        )
    if factors.has_fatigue:
        once, twice = factors.mean.fatigue[1:3]
        sentences.append(
            f"Visitors tire of an item: it earns {once:.0%} as much when they have seen it once, and {twice:.0%} "
            "when they have seen it twice."
        )
    if np.ptp(factors.mean.visit_kind):
        sentences.append(
            "Production showed new or unknown users other items, and their rates differ, so estimates adjust for that."
        )
    if np.ptp(factors.mean.regime):
        sentences.append(
            "All reward rates changed whenever production changed its mix of items, as in a campaign, so estimates "
            "compare items under the same mix."
        )
    if clock is None:
        return sentences
    if late := model.late_rewards:
        delay = f", after {late.mean_delay / 3_600:,.1f} hours on average" if clock.has_dates else ""
        sentences.append(
            f"Rewards seem to come late{delay}: about {1 - late.observed_share:.0%} of them were still to come when "
            "the log ended, and the estimates include those."
        )
    levels = factors.mean.time[np.unique(model.counts.cells.time_bin)]
    if len(periods) > 1:
        times = [clock.spell(edge / BINS) for edge in periods.edges[1:-1]]
        when = f"around {times[0]}" if len(times) == 1 else f"{len(times)} times, last around {times[-1]}"
        sentences.append(f"The items' reward rates changed relative to each other {when}.")
    elif np.ptp(np.log(levels)) > 2 * _NOTABLE_LEVEL:
        sentences.append(
            f"All reward rates drifted together, between {levels.min():.2f} and {levels.max():.2f} times their mean."
        )
    else:
        sentences.append("No drift in reward rates was found.")
    return sentences
