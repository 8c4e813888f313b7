"""Thompson sampling without a draw for every arm, and without approximation.

Only the highest draw matters, and it nearly always lies beyond a threshold (`node.level`, a depth)
learnt from recent winners. An exponential envelope over each arm's tail gives its chance of being a
candidate there. Exponential jumps along the summed hazards find the candidates, and rejection turns each
into an exact draw. If none survives, every arm is drawn given that it fell short.
"""

import math
from dataclasses import dataclass

from ..core import beta, lottery
from ..core.compiling import inlined, outlined
from ..core.draws import beta_depth, exponential
from ..core.layout import Group, Node, Rng, after_subtree, arm_at, group_at, seat_at, seated_group
from ..core.picking import any_member
from ..policy import CountingPolicy

_ALWAYS = math.inf  # the hazard of a group so likely to pass the threshold that it is simply drawn
_LIKELY = 0.5
_FEW = 8  # up to this many draws cost less than inverting the distribution of their maximum


@dataclass(frozen=True)
class Thompson(CountingPolicy):
    """The highest draw from Beta(1+s, 1+n-s).

    Thompson (1933), "On the likelihood that one unknown probability exceeds another".
    """

    name = "thompson"
    exact_chances = False

    @staticmethod
    def select_kernel(node: Node, rng: Rng) -> int:
        return any_member(node, seated_group(node, _winning_seat(node, rng)), rng)

    @staticmethod
    def chance_kernel(node: Node, rng: Rng, arm: int) -> float:
        # No formula, so draw again. Counting the real draw too keeps 1/chance all but unbiased.
        group = group_at(node, arm_at(node, arm).group)
        wins = draws = 1
        while draws < 400 or (wins < 10 and draws < 4_000):
            wins += _winning_seat(node, rng) == group.seat
            draws += 1
        return wins / (draws * group.size)

    @staticmethod
    def update_kernel(node: Node, arm: int, shown: float, reward: float) -> None:
        record = arm_at(node, arm)
        lottery.refile(node, arm, record.shown, record.reward, _hazard)


@inlined
def _winning_seat(node: Node, rng: Rng) -> int:
    best, leader = _draw_candidates(node, rng)
    fell_short = best <= node.level or not node.level
    if fell_short:
        best, leader = _draw_the_rest(node, rng, best, leader)
    node.lowest = min(node.lowest, best) if node.lowest else best
    if fell_short or node.work > 24.0 * node.seated + 60.0:
        _move_threshold(node)
    return leader


@inlined
def _shape(group: Group) -> tuple[float, float]:
    return 1.0 + group.reward, 1.0 + (group.shown - group.reward)


@outlined
def _move_threshold(node: Node) -> None:
    node.level, node.lowest, node.work = node.lowest, 0.0, 0.0
    node.low = beta.log_rate(node.level)
    node.high = 1.0 / math.expm1(node.level)  # the slope of `log_rate` there
    lottery.reweigh(node, _hazard)


@inlined
def _hazard(node: Node, group: Group) -> float:
    """-ln of the chance that a member is no candidate. Sets `group.rate`, the envelope's decay."""
    if not node.level:
        return 0.0
    a, b = _shape(group)
    group.rate = b - (a - 1.0) * node.high
    if a == 1.0:
        chance = math.exp(-b * node.level)
    elif group.rate <= 0.0 or group.rate**2 < 0.5 * (a - 1.0) * node.high * (1.0 + node.high):
        return _ALWAYS  # near or below the mode, where the envelope is poor
    else:
        chance = math.exp((a - 1.0) * node.low - b * node.level - beta.log_beta(a, b)) / group.rate
    return -math.log1p(-chance) if chance < _LIKELY else _ALWAYS


@inlined
def _draw_candidates(node: Node, rng: Rng) -> tuple[float, int]:
    best, leader = 0.0, 1
    jump = exponential(rng)
    seat = 1
    while True:
        if seat <= node.seated:
            record = seat_at(node, seat)
            if jump < record.total:
                if jump < record.value:
                    draw, jump = _draw_group(node, seated_group(node, seat), rng, jump, best)
                    if draw > best:
                        best, leader = draw, seat
                else:
                    jump -= record.value
                seat *= 2
                continue
            jump -= record.total
        seat = after_subtree(seat)
        if seat == 1:
            return best, leader


@inlined
def _draw_group(node: Node, group: Group, rng: Rng, jump: float, best: float) -> tuple[float, float]:
    """The better of `best` and the group's candidates, and what is left of the jump past its end."""
    if group.memo == _ALWAYS:
        node.work += min(group.size, _FEW)
        return _maximum(group, rng, math.inf, best), jump
    members = group.size
    while jump < members * group.memo:
        node.work += 1.0
        members -= 1 if members == 1 else min(int(jump / group.memo) + 1, members)
        beyond = exponential(rng) / group.rate
        # A candidate that could not lead needs no verdict.
        if node.level + beyond > best and (not group.reward or _accepts(node, group, rng, beyond)):
            best = node.level + beyond
        jump = exponential(rng)
    return best, jump - members * group.memo


@inlined
def _accepts(node: Node, group: Group, rng: Rng, beyond: float) -> bool:
    envelope = node.low + node.high * beyond
    return exponential(rng) > group.reward * (envelope - beta.log_rate(node.level + beyond))


@outlined
def _draw_the_rest(node: Node, rng: Rng, best: float, leader: int) -> tuple[float, int]:
    ceiling = node.level if node.level else math.inf
    for seat in range(1, node.seated + 1):
        group = seated_group(node, seat)
        if group.memo != _ALWAYS:
            draw = _maximum(group, rng, ceiling, best)
            if draw > best:
                best, leader = draw, seat
    return best, leader


@outlined
def _maximum(group: Group, rng: Rng, ceiling: float, best: float) -> float:
    """The better of `best` and the members' draws, given that none of them passed `ceiling`."""
    a, b = _shape(group)
    if group.size <= _FEW:
        for _ in range(group.size):
            draw = beta_depth(rng, a, b)
            while draw > ceiling:
                draw = beta_depth(rng, a, b)
            best = max(best, draw)
        return best
    chance = -math.expm1(math.log1p(-beta.tail(a, b, ceiling)) - exponential(rng) / group.size)
    return best if chance >= beta.tail(a, b, best) else max(best, beta.quantile(a, b, chance))
