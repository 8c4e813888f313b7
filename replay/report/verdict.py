"""A verdict in sentences."""

from collections.abc import Sequence

from tlbandit.errors import counted

from ..decide.verdict import Comparison, Verdict
from ..simulate.cells import Cell
from ..simulate.protocol import Protocol

_MOST_NAMED = 3
_FEW_REPLICATES = 20


def describe_verdict(protocol: Protocol, verdict: Verdict) -> list[str]:
    """Return the sentences of a verdict whose estimates are not withheld, with the headline first."""
    assert verdict.fresh is not None and verdict.confirmed is not None
    best, ctr = verdict.best, verdict.confirmed
    times_uniform = f", {ctr.value / protocol.baseline:.2f} times a uniform pick" if protocol.baseline else ""
    earnings = (
        f"On {counted(len(verdict.fresh.scores), *protocol.fresh)} it earns a {protocol.units.rate} of {ctr.value:.4g} "
        f"(95% interval {ctr.low:.4g} to {ctr.high:.4g}){times_uniform}."
    )
    if verdict.rows_needed:
        return [
            f"{protocol.caveat} {_too_thin(protocol, verdict.rows_needed)}".strip(),
            f"The leader, {best.label}, may be ahead by chance. {earnings}",
            *_seeming_gains(verdict),
        ]

    headline = _headline(verdict)
    if not verdict.beat_uniform:
        gain = "clear gain" if verdict.seem_to_beat_uniform else "gain"
        headline = f"No policy shows a {gain} over a uniform pick on this data. {headline}"
    sentences = [f"{protocol.caveat} {headline}".strip(), earnings, *_seeming_gains(verdict)]
    if verdict.beat_uniform and best not in verdict.beat_uniform:
        clear = verdict.beat_uniform[0].label
        sentences.append(f"Its gain over a uniform pick is uncertain, but that of {clear} is clear.")
    if best is not verdict.cells[0]:
        replicates = counted(verdict.replicates, "replicate")
        sentences.append(f"{verdict.cells[0].label} led after {replicates}, but fell behind on further ones.")
    has_few_replicates = not verdict.beat_uniform and verdict.replicates < _FEW_REPLICATES
    if not protocol.fixed_replicates and (verdict.undecided or has_few_replicates):
        names = ", ".join(cell.label for cell in verdict.undecided[:_MOST_NAMED]) or "a uniform pick"
        sentences.append(f"More --replicates might tell it from {names}.")
    sentences += _against_rivals(verdict)
    if context := describe_context(protocol, verdict):
        sentences.append(context)
    if verdict.selection_bias is not None and ctr.value:
        shortfall = protocol.bias(verdict.fresh).too_low / ctr.value
        sentences += _biases(verdict.selection_bias / ctr.value, shortfall, len(verdict.cells))
    return sentences


def describe_context(protocol: Protocol, verdict: Verdict) -> str:
    """Return the sentence on what the best contextual cell adds, or "" if the verdict has no such comparison."""
    if (comparison := verdict.comparisons.get("context")) is None:
        return ""
    subject = "knowing the items' features"
    if protocol.inputs and protocol.inputs.attributes:
        subject = "personalising"
    elif protocol.log and protocol.log.pairs.keys:
        subject = "using the candidates' scores" if protocol.log.pairs.given_keys else "using the visitor's history"
    meaning = f"{subject} pays" if comparison.gain.low > 0 else f"nothing shows that {subject} pays here"
    return (
        f"Against the best policy without context, {comparison.rival.label}, {comparison.cell.label} "
        f"{_gain(comparison)}: {meaning}."
    )


def _too_thin(protocol: Protocol, rows_needed: float) -> str:
    assert protocol.log is not None
    support = protocol.log.support
    return (
        f"This log is too thin to rank policies: with {counted(support.reward_events, protocol.units.event)} over "
        f"{counted(support.offered_items, 'item')}, no policy shows a gain that can be trusted. It would take about "
        f"{counted(float(f'{rows_needed:.2g}'), 'row')}, logged the same way, to tell an item that is half again as "
        "good from the rest."
    )


def _seeming_gains(verdict: Verdict) -> list[str]:
    if not verdict.seem_to_beat_uniform:
        return []
    return [
        f"Taken alone, {_listed(verdict.seem_to_beat_uniform)} would seem to beat a uniform pick; but that pick's own "
        f"figure is uncertain too, and among {counted(len(verdict.cells), 'cell')} chance can do as much."
    ]


def _against_rivals(verdict: Verdict) -> list[str]:
    best, sentences = verdict.best, []
    if flat := verdict.comparisons.get("flat"):
        sentences.append(f"Against the best flat policy, {flat.rival.heading}, it {_gain(flat)}.")
    elif any(not cell.is_flat for cell in verdict.cells) and not (best.is_recommender or best.is_contextual):
        sentences.append("It is flat itself: no clustering here did clearly better.")
    if shuffled := verdict.comparisons.get("shuffled"):
        meaning = (
            "this grouping beats the average one of the same sizes"
            if shuffled.gain.low > 0
            else "nothing shows that this grouping is better than any other with the same sizes"
        )
        sentences.append(f"Against its shuffled control it {_gain(shuffled)}: {meaning}.")
    elif best.method.shuffled:
        sentences.append("It is a shuffled control: the clusters' sizes help here, not what they contain.")
    if shared := verdict.comparisons.get("shared"):
        meaning = "serving segments separately pays" if shared.gain.low > 0 else "nothing shows that segments pay"
        sentences.append(f"Against the best shared bandit it {_gain(shared)}: {meaning}.")
    elif any(cell.segments for cell in verdict.cells) and not best.segments:
        sentences.append("It is one bandit for all visitors: no cell with segments did clearly better.")
    return sentences


def _headline(verdict: Verdict) -> str:
    best = verdict.best.label
    if len(verdict.cells) == 1:
        return f"The only cell is {best}."
    if not verdict.tied:
        return f"The winner is {best}: it is clearly ahead of every other cell."
    return f"No sole winner: {best} leads the table, but cannot be told from {_listed(verdict.tied)}."


def _listed(cells: Sequence[Cell]) -> str:
    names = ", ".join(cell.label for cell in cells[:_MOST_NAMED])
    return names + (f" and {len(cells) - _MOST_NAMED} more" if len(cells) > _MOST_NAMED else "")


def _gain(comparison: Comparison) -> str:
    """Return a verb and the gain's interval, as a share of the rival's CTR unless that is 0."""
    gain, level = comparison.gain, comparison.rival_ctr
    finding = "gains" if gain.low > 0 else "loses" if gain.high < 0 else "shows no clear difference,"
    if not level:
        return f"{finding} {gain.value:+z.4g} ({gain.low:+z.4g} to {gain.high:+z.4g})"
    return f"{finding} {gain.value / level:+z.1%} ({gain.low / level:+z.1%} to {gain.high / level:+z.1%})"


def _biases(selection: float, shortfall: float, cell_count: int) -> list[str]:
    """Return sentences on the two biases of replay, which are given as shares of the leader's CTR."""
    sentences = []
    if cell_count > 1:
        size = (
            f"may still flatter the leader by up to about {selection:.1%}"
            if selection >= 5e-4
            else "adds under 0.1% of bias here"
        )
        sentences.append(
            f"Fresh replicates remove the luck of the simulation, but share the data; luck in the data {size}."
        )
    if shortfall >= 0.02:
        sentences.append(
            f"The data is thin for this many rounds, so the figure errs low, by up to about {shortfall:.0%}; "
            "the upper end of the interval allows for that."
        )
    return sentences
