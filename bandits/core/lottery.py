"""Keeps the groups in a sum tree, for policies that draw arms by weight.

A policy's `weigh` gives the weight of one member, which is kept in the group's `memo`.
"""

from collections.abc import Callable

from . import groups
from .compiling import inlined, outlined
from .draws import uniform
from .layout import NONE, Group, Node, Rng, arm_at, group_at, is_barred, seat_at, seated_group
from .picking import any_member

Weigh = Callable[[Node, Group], float]


@inlined
def refile(node: Node, arm: int, shown: float, reward: float, weigh: Weigh) -> None:
    """Move an arm whose counts or eligibility changed to the group of its new key."""
    left = groups.leave(node, arm)
    vacated = left != NONE and group_at(node, left).size == 0
    if left != NONE and not vacated:
        _resize(node, group_at(node, left))
    if not is_barred(node, arm):
        group = group_at(node, groups.join(node, arm, shown, reward, 0, vacated))
        if group.size == 1:
            group.memo = weigh(node, group)
            vacated = False
        _resize(node, group)
    if vacated:
        seat = group_at(node, left).seat
        moved = groups.unseat(node, seat)
        _add_up_from(node, (node.seated + 1) >> 1)
        if moved:
            _add_up_from(node, seat)


@outlined
def reweigh(node: Node, weigh: Weigh) -> None:
    for seat in range(node.seated, 0, -1):
        group = seated_group(node, seat)
        group.memo = weigh(node, group)
        seat_at(node, seat).value = group.memo * group.size
        _add_up(node, seat)


@inlined
def keep_in_range(node: Node, weigh: Weigh) -> None:
    """For weights that are exponential in `group.reward - node.level`: keep their sum far from 0 and infinity."""
    if not 1e-100 < seat_at(node, 1).total < 1e100:
        node.level = 0.0
        for seat in range(1, node.seated + 1):
            node.level = max(node.level, seated_group(node, seat).reward)
        reweigh(node, weigh)


@inlined
def draw(node: Node, rng: Rng) -> int:
    """An arm, in proportion to its weight."""
    while True:  # again only if rounding carried the point past the last leaf
        point, seat = uniform(rng) * seat_at(node, 1).total, 1
        while seat <= node.seated:
            point -= seat_at(node, seat).value
            if point < 0.0:
                return any_member(node, seated_group(node, seat), rng)
            seat *= 2
            if seat < node.seated and point >= seat_at(node, seat).total:
                point -= seat_at(node, seat).total
                seat += 1


@inlined
def share(node: Node, arm: int) -> float:
    return group_at(node, arm_at(node, arm).group).memo / seat_at(node, 1).total


@inlined
def _resize(node: Node, group: Group) -> None:
    seat_at(node, group.seat).value = group.memo * group.size
    _add_up_from(node, group.seat)


@inlined
def _add_up_from(node: Node, seat: int) -> None:
    while seat:
        _add_up(node, seat)
        seat >>= 1


@inlined
def _add_up(node: Node, seat: int) -> None:
    # Summed afresh, not adjusted, so that rounding errors never build up.
    record = seat_at(node, seat)
    total = record.value
    if 2 * seat <= node.seated:
        total += seat_at(node, 2 * seat).total
        if 2 * seat < node.seated:
            total += seat_at(node, 2 * seat + 1).total
    record.total = total
