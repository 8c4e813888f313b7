"""What a run's figures do and do not show, in sentences."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tlbandit.errors import counted

from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from ..simulate.protocol import Protocol
from .contest import Contest, Play
from .statistics import Interval, difference, expected_ctr, selection_bias

_NAMED_TIES = 3
_CONTENDERS = 30
_FEW_REPLICATES = 20


@dataclass(frozen=True)
class Verdict:
    best: Cell
    tied: list[Cell]  # the others that cannot be told from it
    confirmed: Interval | None  # on fresh replicates, unless the figures are withheld
    gains: dict[str, Interval]  # over "random", "flat", "shuffled" and "shared"; "context" is a contextual cell's
    sentences: list[str]  # the headline first
    fresh: Outcome | None = None  # the best's, from which `confirmed` comes
    context: str = ""  # the sentence on what a contextual cell adds

    @property
    def has_sole_winner(self) -> bool:
        return not self.tied


def judge(protocol: Protocol, cells: Sequence[Cell], outcomes: Sequence[Outcome], play: Play, count: int) -> Verdict:
    """`cells` are ranked by their `outcomes` on `count` replicates, best first."""
    distinct: dict[str, tuple[Cell, Outcome]] = {}
    for cell, outcome in zip(cells, outcomes, strict=True):
        distinct.setdefault(cell.identity, (cell, outcome))
    cells, outcomes = zip(*distinct.values(), strict=True)
    if protocol.obstacle:
        headline = f"This log cannot rank policies, and their figures are withheld: {protocol.obstacle}"
        return Verdict(cells[0], list(cells[1:]), None, {}, [headline])
    contest = Contest(protocol, cells, outcomes, play, count)
    best, tied, fresh = contest.leader, contest.tied, contest.fresh()
    gains = {role: contest.gap(best, rival) for role, rival in contest.rivals.items()}
    confirmed = expected_ctr(protocol, fresh)
    times = f", {confirmed.value / protocol.baseline:.2f} times a uniform pick" if protocol.baseline else ""
    earnings = (
        f"On {counted(len(fresh.scores), *protocol.fresh)} it earns a {protocol.units.rate} of {confirmed.value:.4g} "
        f"(95% interval {confirmed.low:.4g} to {confirmed.high:.4g}){times}."
    )
    gainers = [cell for cell in cells if contest.gap(cell, contest.uniform).low > 0]
    hopefuls = [] if gainers else _hopefuls(protocol, contest, outcomes)
    if objection := protocol.objection(bool(gainers)):
        sentences = [
            f"{protocol.caveat} {objection}".strip(),
            f"The leader, {best.label}, may be ahead by chance. {earnings}",
        ]
        return Verdict(best, [cell for cell in cells if cell is not best], confirmed, {}, sentences + hopefuls, fresh)
    headline = _headline(best, tied, len(cells))
    if not gainers:
        headline = f"No policy shows a {'clear ' * bool(hopefuls)}gain over a uniform pick on this data. {headline}"
    sentences = [f"{protocol.caveat} {headline}".strip(), earnings, *hopefuls]
    if gainers and best not in gainers:
        sentences.append(f"Its gain over a uniform pick is uncertain, but that of {gainers[0].label} is clear.")
    if best is not cells[0]:
        sentences.append(f"{cells[0].label} led after {counted(count, 'replicate')}, but fell behind on further ones.")
    if not protocol.fixed_replicates and (contest.undecided or (not gainers and count < _FEW_REPLICATES)):
        names = ", ".join(cell.label for cell in contest.undecided[:_NAMED_TIES]) or "a uniform pick"
        sentences.append(f"More --replicates might tell it from {names}.")
    sentences += _against_rivals(contest, gains)
    context = ""
    if pair := contest.contextual_and_rival():
        gains["context"], level = contest.gap(*pair), float(contest[pair[1]].outcome.scores.mean())
        context = _what_context_adds(*pair, gains["context"], level, bool(protocol.inputs.attributes))
        sentences.append(context)
    if protocol.sample_size < math.inf:  # else no replicates share any data
        luck = selection_bias([contest[cell] for cell in [best, *tied][:_CONTENDERS]])
        sentences.extend(_biases(confirmed.value, luck, protocol.shortfall(fresh), len(cells)))
    return Verdict(best, tied, confirmed, gains, sentences, fresh, context)


def _hopefuls(protocol: Protocol, contest: Contest, outcomes: Sequence[Outcome]) -> list[str]:
    """A sentence on the cells that the table seems to put above a uniform pick, though none clearly is."""
    names = [
        cell.label
        for cell, outcome in zip(contest.cells, outcomes, strict=True)
        if cell.identity != contest.uniform.identity
        and outcome.scores.mean() > protocol.baseline
        and (
            expected_ctr(protocol, outcome).low > protocol.baseline
            or difference(contest[cell], contest[contest.uniform])[0].low > 0
        )
    ]
    return [
        f"Taken alone, {_listed(names)} would seem to beat a uniform pick; but that pick's own figure is "
        "uncertain too, "
        f"and among {counted(len(contest.cells), 'cell')} chance can do as much."
    ] * bool(names)


def _against_rivals(contest: Contest, gains: dict[str, Interval]) -> list[str]:
    best, sentences = contest.leader, []

    def compared(role: str) -> str:
        return _compare(gains[role], float(contest[contest.rivals[role]].outcome.scores.mean()))

    if "flat" in gains:
        sentences.append(f"Against the best flat policy, {contest.rivals['flat'].heading}, it {compared('flat')}.")
    elif any(not cell.is_flat for cell in contest.cells) and not (best.is_recommender or best.is_contextual):
        sentences.append("It is flat itself: no clustering here did clearly better.")
    if "shuffled" in gains:
        meaning = (
            "this grouping beats the average one of the same sizes"
            if gains["shuffled"].low > 0
            else "nothing shows that this grouping is better than any other with the same sizes"
        )
        sentences.append(f"Against its shuffled control it {compared('shuffled')}: {meaning}.")
    elif best.method.shuffled:
        sentences.append("It is a shuffled control: the clusters' sizes help here, not what they contain.")
    if "shared" in gains:
        meaning = "serving segments separately pays" if gains["shared"].low > 0 else "nothing shows that segments pay"
        sentences.append(f"Against the best shared bandit it {compared('shared')}: {meaning}.")
    elif any(cell.segments for cell in contest.cells):
        sentences.append("It is one bandit for all visitors: no cell with segments did clearly better.")
    return sentences


def _what_context_adds(cell: Cell, rival: Cell, gain: Interval, level: float, has_attributes: bool) -> str:
    subject = "personalising" if has_attributes else "knowing the items' features"
    meaning = f"{subject} pays" if gain.low > 0 else f"nothing shows that {subject} pays here"
    return f"Against the best policy without context, {rival.label}, {cell.label} {_compare(gain, level)}: {meaning}."


def _headline(best: Cell, tied: list[Cell], choices: int) -> str:
    if choices == 1:
        return f"The only cell is {best.label}."
    if not tied:
        return f"The winner is {best.label}: it is clearly ahead of every other cell."
    return (
        f"No sole winner: {best.label} leads the table, but cannot be told from "
        f"{_listed([cell.label for cell in tied])}."
    )


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_NAMED_TIES]) + (
        f" and {len(names) - _NAMED_TIES} more" if len(names) > _NAMED_TIES else ""
    )


def _compare(gain: Interval, level: float) -> str:
    finding = "gains" if gain.low > 0 else "loses" if gain.high < 0 else "shows no clear difference,"
    if not level:
        return f"{finding} {gain.value:+z.4g} ({gain.low:+z.4g} to {gain.high:+z.4g})"
    return f"{finding} {gain.value / level:+z.1%} ({gain.low / level:+z.1%} to {gain.high / level:+z.1%})"


def _biases(ctr: float, luck: float, shortfall: float, choices: int) -> list[str]:
    sentences = []
    if choices > 1 and ctr:
        size = (
            f"may still flatter the leader by up to about {luck / ctr:.1%}"
            if luck / ctr >= 5e-4
            else "adds under 0.1% of bias here"
        )
        sentences.append(
            f"Fresh replicates remove the luck of the simulation, but share the data; luck in the data {size}."
        )
    if ctr and shortfall / ctr >= 0.02:
        sentences.append(
            f"The data is thin for this many rounds, so the figure errs low, by up to about {shortfall / ctr:.0%}; "
            "the upper end of the interval allows for that."
        )
    return sentences
