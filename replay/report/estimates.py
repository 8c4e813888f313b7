"""The result of `estimate` in sentences."""

from tlbandit.errors import counted

from ..identify.identification import Reason
from ..ope.evaluation import Evaluation, Unmet
from .log import describe_obstacle
from .wording import joined

FEW_CLICKS = 30
ESTIMATORS = (
    "ips is inverse propensity scoring, snips its self-normalised form, dm the direct method and dr doubly robust. "
    "low and high are the ends of the 95% interval."
)


def why_withheld(evaluation: Evaluation, cause: Reason | Unmet | None) -> str:
    """Return why an estimator is withheld, as a clause with a full stop, or "" if it is not."""
    if cause is None:
        return ""
    if isinstance(cause, Reason):
        return ". ".join(describe_obstacle(evaluation.log, cause))
    if cause is Unmet.WEIGHTS_MISS_ONE:
        return (
            f"the importance weights average {evaluation.mean_weight:.2f} instead of 1, so either the log lacks some "
            "of the target's picks, or its propensities are not the probabilities of each item in its position."
        )
    return {
        Unmet.LEARNT_FROM_ROWS: "the bandit was trained on all of these rows, so they would overstate its reward.",
        Unmet.NO_PROPENSITIES: (
            "the logging policy adapted, and the log lacks the propensity of each item in its position."
        ),
        Unmet.UNCOUNTED_PICKS: f"the log has no data for {evaluation.unsupported:.0%} of the target's picks.",
        Unmet.ONLY_SHOWN_ITEMS: "the target's probabilities are needed for all items, not only for the one shown.",
        Unmet.UNKNOWN_CONTEXT: "the target depends on the visitor in ways that the reward model may not capture.",
    }[cause]


def describe_advice(evaluation: Evaluation) -> list[str]:
    """Return a sentence on the estimator to rely on, and then one for each reason to withhold others."""
    names_by_reason: dict[str, list[str]] = {}
    for name, result in evaluation.results.items():
        if result.withheld:
            names_by_reason.setdefault(why_withheld(evaluation, result.withheld), []).append(name)
    withheld = [
        f"{joined(names)} {'is' if len(names) == 1 else 'are'} withheld: {reason}"
        for reason, names in names_by_reason.items()
    ]
    if not evaluation.preferred:
        return ["This log cannot say what the target would earn.", *withheld]
    result, units = evaluation.results[evaluation.preferred], evaluation.log.data.units
    value, low, high = (number * units.scale for number in (result.value, result.low, result.high))
    advice = (
        f"The target's estimated {units.rate} is {value:.4g} (95% interval {low:.4g} to {high:.4g}), by "
        f"{evaluation.preferred}, the most reliable estimator for this log."
    )
    return [advice, *withheld]


def describe_target_support(evaluation: Evaluation, never_logged: int) -> list[str]:
    """Return sentences on the target policy's effective sample size, and on its picks that lack overlap with the log.

    `never_logged` is the number of the catalogue's items that the log never showed.
    """
    rows = counted(evaluation.scored_rows, "row")
    notes = [f"The effective sample size for this target is {evaluation.effective_rows:,.0f} of {rows}."]
    if never_logged:
        notes.append(f"The log never showed {counted(never_logged, 'item')} of the catalogue.")
    if evaluation.unsupported:
        notes.append(
            f"{evaluation.unsupported:.1%} of the target's picks are unsupported: production (almost) never showed "
            "that item to such a visitor."
        )
    if not evaluation.preferred:
        return notes
    if evaluation.unsupported and not evaluation.results["snips"].withheld:
        notes.append(
            "For those picks ips counts nothing, snips assumes the rate of the other picks, and dm and dr use the "
            "reward model."
        )
    clicks = evaluation.effective_rows * evaluation.results[evaluation.preferred].value
    if clicks < FEW_CLICKS:
        notes.append(
            f"The effective sample has only about {counted(clicks, evaluation.log.data.units.event)}, so the estimates "
            "are rough. Rely on the intervals."
        )
    return notes
