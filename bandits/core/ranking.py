"""Finds the arm with the highest index, exactly, from a max-heap of groups.

An index that grows with the round count cannot be a heap's key. So a policy gives a *bracket*: its
index now, and a bound on it up to the node's `horizon`. The heap holds the bounds, and only groups whose
bound reaches the best index found are looked at.
"""

import math
from collections.abc import Callable

from . import groups
from .compiling import inlined, outlined
from .draws import bits, scramble, to_unit
from .layout import NONE, Group, Node, Rng, after_subtree, group_at, is_barred, seat_at, seated_group
from .picking import any_member

Bracket = Callable[[Node, Group], tuple[float, float]]


@inlined
def refile(node: Node, arm: int, shown: float, reward: float, tag: int, bracket: Bracket) -> None:
    """Move an arm whose counts or eligibility changed to the group of its new key."""
    left = groups.leave(node, arm)
    vacated = left != NONE and group_at(node, left).size == 0
    if not is_barred(node, arm):
        number = groups.join(node, arm, shown, reward, tag, vacated)
        group = group_at(node, number)
        if group.size == 1:
            group.memo, bound = bracket(node, group)
            _settle(node, group.seat, number, bound)
            return
    if vacated:
        seat = group_at(node, left).seat
        if groups.unseat(node, seat):
            _settle(node, seat, seat_at(node, seat).group, seat_at(node, seat).value)


@inlined
def top(node: Node, rng: Rng) -> int:
    """The best arm, for an index that is its own bound and differs between groups."""
    leader = seated_group(node, 1)
    node.ties = leader.size
    return any_member(node, leader, rng)


@inlined
def tighten(node: Node, index: Callable[[Node, Group], float]) -> None:
    """Bring the best group to the top, for an index that can only fall while its group is left alone."""
    leader = NONE
    while seat_at(node, 1).group != leader:
        leader = seat_at(node, 1).group
        _sink(node, 1, leader, index(node, group_at(node, leader)))


@inlined
def is_stale(node: Node) -> bool:
    return node.total >= node.horizon or node.work > node.seated + 8


@inlined
def move_horizon(node: Node) -> None:
    """Look further ahead if the bounds lasted, and less far if they were too loose to rule much out."""
    lasted = node.total >= node.horizon
    node.window = min(2.0 * node.window + 1.0, 0.5 * node.total + 2.0) if lasted else 0.5 * node.window
    node.horizon = node.total + node.window + 1.0
    node.work = 0.0


@outlined
def rebracket(node: Node, bracket: Bracket) -> None:
    for seat in range(node.seated, 0, -1):
        group = seated_group(node, seat)
        group.memo, bound = bracket(node, group)
        _sink(node, seat, seat_at(node, seat).group, bound)


@inlined
def highest(node: Node, rng: Rng, index: Callable[[Node, Group], float]) -> int:
    """An arm with the highest `index`, uniform among those that tie."""
    leader = seated_group(node, 1)
    node.ties = leader.size
    # `memo` is an earlier index of the leader, and so a floor under today's.
    for seat in range(2, min(node.seated, 3) + 1):
        if seat_at(node, seat).value >= leader.memo:
            leader = _search(node, rng, index)
            break
    return any_member(node, leader, rng)


@outlined
def _search(node: Node, rng: Rng, index: Callable[[Node, Group], float]) -> Group:
    best, leader = -math.inf, seated_group(node, 1)
    seat = 1
    while True:
        if seat <= node.seated and seat_at(node, seat).value >= best:
            group = seated_group(node, seat)
            group.memo = value = index(node, group)
            node.work += 1.0
            if value > best:
                best, node.ties, leader = value, group.size, group
            elif value == best:
                node.ties += group.size
                if _arrival(group, rng) < _arrival(leader, rng):
                    leader = group
            seat *= 2
        else:
            seat = after_subtree(seat)
            if seat == 1:
                if node.ties > leader.size:
                    bits(rng)
                return leader


@inlined
def _arrival(group: Group, rng: Rng) -> float:
    """Tied groups race, each as fast as it is large. The heap's order plays no part, so it need not be saved."""
    next_bits = rng.a + rng.b + rng.counter
    return (
        -math.log(to_unit(scramble(next_bits + scramble(groups.hash_key(group.shown, group.reward, group.tag)))))
        / group.size
    )


@inlined
def _settle(node: Node, seat: int, group: int, value: float) -> None:
    start = seat
    while seat > 1 and seat_at(node, seat >> 1).value < value:
        parent = seat_at(node, seat >> 1)
        groups.place(node, seat, parent.group, parent.value)
        seat >>= 1
    if seat == start:
        _sink(node, seat, group, value)
    else:
        groups.place(node, seat, group, value)


@inlined
def _sink(node: Node, seat: int, group: int, value: float) -> None:
    while 2 * seat <= node.seated:
        child = 2 * seat
        if child < node.seated:
            child += seat_at(node, child + 1).value > seat_at(node, child).value
        larger = seat_at(node, child)
        if larger.value <= value:
            break
        groups.place(node, seat, larger.group, larger.value)
        seat = child
    groups.place(node, seat, group, value)
