"""The result of `estimate` in sentences."""

from tlbandit.errors import counted

from ..identify.identification import Reason
from ..ope.evaluation import Evaluation, Unmet
from .log import describe_obstacle

FEW_CLICKS = 30


def why_withheld(evaluation: Evaluation, cause: Reason | Unmet | None) -> str:
    """Return why an estimator is withheld, as a clause with a full stop, or "" if it is not."""
    if cause is None:
        return ""
    if isinstance(cause, Reason):
        return ". ".join(describe_obstacle(evaluation.log, cause))
    if cause is Unmet.WEIGHTS_MISS_ONE:
        return (
            f"its weights average {evaluation.mean_weight:.2f} and not 1, so the log lacks some of the target's picks, "
            "or their propensities are not their probabilities of that position."
        )
    return {
        Unmet.LEARNT_FROM_ROWS: "the bandit learnt from all of these rows, so they would credit it with its own luck.",
        Unmet.NO_PROPENSITIES: (
            "the logging policy adapted, and the log lacks each item's probability of its position at the time."
        ),
        Unmet.UNCOUNTED_PICKS: f"it would count no reward for {evaluation.unsupported:.0%} of the picks.",
        Unmet.ONLY_SHOWN_ITEMS: "it needs the target's probabilities of all the items, not only of the one shown.",
        Unmet.UNKNOWN_CONTEXT: "the target depends on the visitor in ways that the reward model may not follow.",
    }[cause]


def describe_advice(evaluation: Evaluation) -> list[str]:
    """Return a sentence on the estimator to rely on, and then one for each reason to withhold others."""
    names_by_reason: dict[str, list[str]] = {}
    for name, result in evaluation.results.items():
        if result.withheld:
            names_by_reason.setdefault(why_withheld(evaluation, result.withheld), []).append(name)
    withheld = [f"Withheld, {', '.join(names)}: {reason}" for reason, names in names_by_reason.items()]
    if not evaluation.preferred:
        return ["This log cannot say what the target would earn.", *withheld]
    result, units = evaluation.results[evaluation.preferred], evaluation.log.data.units
    value, low, high = (number * units.scale for number in (result.value, result.low, result.high))
    advice = f"Go by {evaluation.preferred}: a {units.rate} of {value:.4g} (95% interval {low:.4g} to {high:.4g})."
    return [advice, *withheld]


def describe_target_support(evaluation: Evaluation, never_logged: int) -> list[str]:
    """Return sentences on how much the log has to say about this target."""
    support = (
        f"Support: the effective sample size for this target is {evaluation.effective_rows:,.0f} of "
        f"{counted(evaluation.scored_rows, 'row')}"
    )
    if never_logged:
        support += f"; the log never showed {counted(never_logged, 'item')}"
    if evaluation.unsupported:
        support += f"; it has no rows like {evaluation.unsupported:.1%} of the target's picks"
    notes = [f"{support}."]
    if not evaluation.preferred:
        return notes
    if evaluation.unsupported and not evaluation.results["snips"].withheld:
        notes.append(
            "For those picks ips counts nothing, snips assumes the rate of the other picks, and dm and dr go by the "
            "model."
        )
    clicks = evaluation.effective_rows * evaluation.results[evaluation.preferred].value
    if clicks < FEW_CLICKS:
        notes.append(
            f"That amounts to about {counted(clicks, evaluation.log.data.units.event)}, too few for more than a rough "
            "figure: go by the intervals."
        )
    return notes
