"""A verdict in sentences.

A sentence here gives the leader's CTR as the results table does, and a gap between two policies as a difference in
CTR. No gap is a percentage, so that the only lift that a reader meets is the lift over production.
"""

from dataclasses import dataclass, field

from tlbandit.errors import counted

from ..decide.simplicity import simpler_alternative
from ..decide.statistics import Interval
from ..decide.verdict import Comparison, Verdict
from ..simulate.cells import Cell
from ..simulate.protocol import Protocol
from .wording import Wording

_FEW_REPLICATES = 20
_NOTABLE_SELECTION_BIAS = 5e-4  # Both biases are mentioned from these shares of the leader's CTR upwards.
_NOTABLE_SHORTFALL = 0.02
_LACKING = {"context": "context", "shared": "segments", "flat": "clusters"}  # What each role's baseline does without.


@dataclass(frozen=True)
class VerdictReport:
    """The sentences of a verdict.

    Attributes:
        ranking: Which policy leads, and whether it does so clearly.
        simpler: That a simpler policy is tied with the leader, or "" if none is.
        reasons: What the leader earns, and how it compares with its baselines.
        caveats: Why the leader's estimate may be too high or too low.
    """

    ranking: str
    simpler: str = ""
    reasons: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)

    @property
    def headline(self) -> str:
        """The ranking, followed by any tie with a simpler policy."""
        return f"{self.ranking} {self.simpler}".strip()


def describe_verdict(protocol: Protocol, verdict: Verdict, ctr: Interval, wording: Wording) -> VerdictReport:
    """Return the sentences of a verdict whose estimates are not withheld.

    `ctr` is the leader's, as the table shows it: `verdict.confirmed` itself, or its CTR on the first replicates.
    """
    reasons = [_earnings(protocol, verdict, ctr, wording), *_against_random(verdict, wording)]
    if verdict.rows_needed:
        if len(verdict.cells) > 1:
            reasons.insert(0, "The order of the table may be due to chance.")
        return VerdictReport(f"{protocol.caveat} {_too_thin(protocol, verdict.rows_needed)}".strip(), "", reasons)

    if verdict.best is not verdict.cells[0]:
        replicates = counted(verdict.replicates, "replicate")
        reasons.append(f"{wording.name(verdict.cells[0])} led after {replicates}, but fell behind on further ones.")
    reasons += _against_baselines(protocol, verdict, wording)
    return VerdictReport(
        ranking=f"{protocol.caveat} {_ranking(verdict, wording)}".strip(),
        simpler=describe_simpler(protocol, verdict, wording),
        reasons=reasons,
        caveats=_biases(protocol, verdict, ctr),
    )


def describe_simpler(protocol: Protocol, verdict: Verdict, wording: Wording) -> str:
    """Return a sentence that names a simpler policy which the leader does not clearly beat, or "" if there is none."""
    simpler = simpler_alternative(verdict)
    if simpler is None:
        return ""
    name = wording.name(simpler.cell)
    if not _is_in_table(verdict, simpler.cell):
        name += " (run only as a baseline)"
    finding = "clearly beats" if simpler.is_better else "is statistically tied with"
    meaning = f", so {_no_evidence(protocol, verdict.best, simpler.role)}" if simpler.role else ""
    return f"A simpler policy, {name}, {finding} {wording.name(verdict.best)}{meaning}."


def describe_context(protocol: Protocol, verdict: Verdict, wording: Wording) -> str:
    """Return the sentence on what the best contextual policy adds, or "" if the verdict has no such comparison."""
    if "context" not in verdict.comparisons:
        return ""
    gap = _gap_to_baseline(protocol, verdict, "context", wording)
    if _is_in_headline(verdict, "context"):
        return f"{gap}."
    return f"{gap}: {_meaning(protocol, verdict.comparisons['context'], 'context')}."


def describe_more_replicates(protocol: Protocol, verdict: Verdict, wording: Wording) -> str:
    """Return advice to run more replicates if Monte Carlo error may be hiding a difference, and otherwise ""."""
    if protocol.fixed_replicates or verdict.rows_needed or verdict.fresh is None:
        return ""
    if verdict.undecided:
        return f"More --replicates might separate the leader from {wording.names(verdict.undecided)}."
    if not verdict.beat_uniform and verdict.replicates < _FEW_REPLICATES:
        return "More --replicates might show a gain over random picks."
    return ""


def _ranking(verdict: Verdict, wording: Wording) -> str:
    """Return a sentence or two on which policy leads, which are tied with it, and whether any beats random picks."""
    best = wording.name(verdict.best)
    gain = "clear gain" if verdict.seem_to_beat_uniform else "gain"
    if len(verdict.cells) == 1:
        if verdict.beat_uniform:
            return f"{best} clearly beats picking items at random."
        return f"No policy shows a {gain} over picking items at random on this data. Only {best} was run."
    if verdict.tied:
        ranking = f"No sole winner: {best} leads, but is statistically tied with {wording.names(verdict.tied)}."
    else:
        others = [cell for cell in verdict.cells if cell is not verdict.best]
        beaten = wording.name(others[0]) if len(others) == 1 else "every other policy in the table"
        ranking = f"The winner is {best}: it is clearly ahead of {beaten}."
    if verdict.beat_uniform:
        return ranking
    return f"No policy shows a {gain} over picking items at random on this data. {ranking}"


def _earnings(protocol: Protocol, verdict: Verdict, ctr: Interval, wording: Wording) -> str:
    """Return sentences on the leader's `ctr`, and on whether it held up on data that played no part in the ranking."""
    assert verdict.fresh is not None and verdict.confirmed is not None
    times_random = f", {ctr.value / protocol.baseline:.2f} times that of random picks" if protocol.baseline else ""
    earnings = (
        f"{wording.name(verdict.best)} has a {protocol.units.rate} of {wording.rate(ctr.value)} "
        f"(95% interval {wording.rate(ctr.low)} to {wording.rate(ctr.high)}){times_random}."
    )
    fresh = counted(len(verdict.fresh.scores), *protocol.fresh)
    if ctr is verdict.confirmed:
        return earnings
    if verdict.confirmed.value < ctr.low:
        return f"{earnings} In a check on {fresh} it fell below that interval, so the table may overstate it."
    if verdict.rows_needed:  # Fresh replicates share the data, so on a thin log they would be false comfort.
        return earnings
    return f"{earnings} A check on {fresh} bears that out."


def _too_thin(protocol: Protocol, rows_needed: float) -> str:
    """Return sentences on a log with too few rewards to rank policies, and on how many rows it would take."""
    assert protocol.log is not None
    support = protocol.log.support
    return (
        f"This log is too thin to rank policies: with {counted(support.reward_events, protocol.units.event)} over "
        f"{counted(support.offered_items, 'item')}, no policy shows a gain that can be trusted. It would take about "
        f"{counted(float(f'{rows_needed:.2g}'), 'row')}, logged the same way, to detect an item that is 1.5 times as "
        "good as the rest."
    )


def _against_random(verdict: Verdict, wording: Wording) -> list[str]:
    """Return a sentence on gains over random picks, if the table could give the wrong idea of them."""
    if verdict.seem_to_beat_uniform:
        allowance = "the uncertainty of that baseline"
        if len(verdict.cells) > 1:
            allowance += f" and for having compared {len(verdict.cells):,} policies"
        return [
            f"{wording.names(verdict.seem_to_beat_uniform)} may seem to beat random picks, but the gain is not "
            f"significant after allowing for {allowance}."
        ]
    if verdict.beat_uniform and verdict.best not in verdict.beat_uniform:
        clear = wording.name(verdict.beat_uniform[0])
        return [f"The leader's gain over random picks is uncertain, but that of {clear} is clear."]
    return []


def _against_baselines(protocol: Protocol, verdict: Verdict, wording: Wording) -> list[str]:
    """Return a sentence each on what clusters, segments and context add, unless the headline has said it."""
    best = verdict.best
    comparisons = verdict.comparisons
    sentences = [
        f"{_gap_to_baseline(protocol, verdict, role, wording)}: {_meaning(protocol, comparisons[role], role)}."
        for role in _LACKING
        if role in comparisons and not _is_in_headline(verdict, role)
    ]
    if "shuffled" in comparisons:
        sentences.append(_against_shuffled(protocol, comparisons["shuffled"], wording))
    elif best.method.shuffled:
        sentences.append("The leader's clusters are random, so any gain comes from their sizes and not their contents.")
    has_tried_clusters = any(not cell.is_flat for cell in verdict.cells)
    if has_tried_clusters and best.is_flat and not (best.is_recommender or best.meets_visitors):
        sentences.append("No clustering did clearly better than none.")
    if any(cell.segments for cell in verdict.cells) and not best.segments:
        sentences.append("A separate bandit for each segment did not do clearly better than one for all visitors.")
    return sentences


def _is_in_headline(verdict: Verdict, role: str) -> bool:
    """Return whether the verdict's first sentence already says that a baseline is tied with the leader.

    `role` is the baseline's key in `verdict.comparisons`, such as "flat" for the best policy without clusters.
    """
    simpler = simpler_alternative(verdict)
    return simpler is not None and simpler.role == role


def _gap_to_baseline(protocol: Protocol, verdict: Verdict, role: str, wording: Wording) -> str:
    """Return a sentence, without its full stop, on the gap to the baseline with this `role`."""
    comparison = verdict.comparisons[role]
    subject = "The leader" if comparison.cell is verdict.best else wording.name(comparison.cell)
    name = comparison.rival.heading if role == "flat" else wording.name(comparison.rival)
    kind = "the best policy" if _is_in_table(verdict, comparison.rival) else "a baseline"
    return f"{subject} {_gap(protocol, comparison.gain, f'{kind} without {_LACKING[role]}, {name}', wording)}"


def _is_in_table(verdict: Verdict, cell: Cell) -> bool:
    """Return whether the user's run has this cell, as opposed to its being simulated only as a baseline."""
    return any(other.identity == cell.identity for other in verdict.cells)


def _meaning(protocol: Protocol, comparison: Comparison, role: str) -> str:
    """Return a clause such as "personalising pays", or one that says nothing shows it if the gain is not significant.

    `role` names the baseline, and so the feature that the leader has and the baseline lacks.
    """
    if comparison.gain.low > 0:
        return f"{_feature(protocol, comparison.cell, role)} pays"
    return _no_evidence(protocol, comparison.cell, role)


def _no_evidence(protocol: Protocol, cell: Cell, role: str) -> str:
    """Return a clause such as "nothing shows that segments pay here", for the baseline with this `role`."""
    if role == "shared":
        return "nothing shows that segments pay here"
    return f"nothing shows that {_feature(protocol, cell, role)} pays here"


def _against_shuffled(protocol: Protocol, comparison: Comparison, wording: Wording) -> str:
    """Return a sentence on whether the leader's clusters do better than random ones of the same sizes."""
    gap = _gap(protocol, comparison.gain, "the same policy with random clusters of the same sizes", wording)
    if comparison.gain.low > 0:
        return f"The leader {gap}: the clusters' contents help."
    if comparison.gain.high < 0:
        return f"The leader {gap}: the clusters' contents do not help."
    return f"The leader {gap}: nothing shows that the clusters' contents help."


def _gap(protocol: Protocol, gain: Interval, baseline: str, wording: Wording) -> str:
    """Return text such as "beats ucb1 (difference in CTR +0.001 to +0.004)", where "ucb1" is the `baseline`."""
    verb = "is tied with"
    if gain.low > 0:
        verb = "beats"
    elif gain.high < 0:
        verb = "loses to"
    low, high = (f"{end:+.{wording.decimals}f}" for end in (gain.low, gain.high))
    return f"{verb} {baseline} (difference in {protocol.units.rate} {low} to {high})"


def _feature(protocol: Protocol, cell: Cell, role: str) -> str:
    """Return a phrase, such as "personalising", for what the `cell`'s policy adds to a simpler baseline policy.

    `role` is the baseline's key in `verdict.comparisons`.
    """
    if role == "flat":
        return "having two levels"
    if role == "shared":
        return "serving segments separately"
    if protocol.inputs and protocol.inputs.attributes:
        return "personalising"
    if cell.is_contextual and protocol.log and protocol.log.pairs.keys:
        pairs = protocol.log.pairs
        if pairs.given_keys and pairs.history:
            return "using scores and histories"
        return "using the candidates' scores" if pairs.given_keys else "using the visitor's history"
    if cell.uses_item_features and protocol.inputs and protocol.inputs.feature_names:
        return "knowing the items' features"
    return "a contextual policy"


def _biases(protocol: Protocol, verdict: Verdict, ctr: Interval) -> list[str]:
    """Return sentences on the two biases that replaying a finite sample gives the leader's `ctr`, if they matter."""
    if verdict.selection_bias is None or verdict.fresh is None or not ctr.value:
        return []
    rate = protocol.units.rate
    sentences = []
    selection = verdict.selection_bias / ctr.value
    if selection >= _NOTABLE_SELECTION_BIAS:
        sentences.append(
            f"The leader was chosen and scored on the same data, which may overstate its {rate} by up to about "
            f"{selection:.1%} of its value."
        )
    if protocol.bias(verdict.fresh).too_low / ctr.value >= _NOTABLE_SHORTFALL:
        sentences.append(
            f"The data is sparse for a run of this length, so the leader's {rate} may be an underestimate. The upper "
            "end of its interval allows for that."
        )
    return sentences
