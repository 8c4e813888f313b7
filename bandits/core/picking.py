"""Uniform picks among many arms, without waiting for memory.

In a large catalogue each pick would miss the cache three times, which costs several whole rounds. These
picks therefore come from counter-based streams (a node's *tickets*), whose later values can be read
early so that their memory is fetched ahead. Reading ahead never changes a choice.
"""

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from .compiling import inlined
from .draws import below, bits, scramble, to_unit
from .layout import ARM, TALLY, Group, Node, Rng, int32s, is_barred, prefetch

_AHEAD = 8
_WIDE = 256  # a smaller group stays in the cache
_ARM_BYTES, _TALLY_BYTES = ARM.itemsize, TALLY.itemsize


@inlined
def any_arm(node: Node, rng: Rng) -> int:
    if not node.arm_ticket:
        node.arm_ticket = bits(rng)
    while True:
        node.arm_ticket += 1
        if node.tallies:
            _fetch(node, _position(node.arm_ticket + 2 * _AHEAD, node.size))
        arm = _position(node.arm_ticket, node.size)
        if not is_barred(node, arm):
            return arm


@inlined
def any_member(node: Node, group: Group, rng: Rng) -> int:
    members = int32s(node.arena + 4 * group.start)
    size: int = np.int64(group.size)  # type: ignore[assignment]
    if size < _WIDE:
        return members[0 if size == 1 else below(rng, size)]
    if not node.member_ticket:
        node.member_ticket = bits(rng)
    # Rounded up by at most 1/16, so that a ticket's position holds while the group shrinks.
    span = (size | ((1 << (59 - leading_zeros(size))) - 1)) + 1
    while True:
        node.member_ticket += 1
        if node.tallies:
            prefetch(node.arena + 4 * (group.start + _position(node.member_ticket + 2 * _AHEAD, span)))
            _fetch(node, members[min(_position(node.member_ticket + _AHEAD, span), size - 1)])
        position = _position(node.member_ticket, span)
        if position < size:
            return members[position]


@inlined
def _position(ticket: int, span: int) -> int:
    return int(to_unit(scramble(np.uint64(ticket))) * span)


@inlined
def _fetch(node: Node, arm: int) -> None:
    prefetch(node.tallies + _TALLY_BYTES * arm)
    if node.update:
        prefetch(node.arms + _ARM_BYTES * arm)
