"""Keeps arms with the same key together, so that a round's cost follows the distinct keys alone.

A hash table finds the group of a key. Each group's members lie side by side in an arena, which makes
joining, leaving and a uniform pick among tied arms constant in time.
"""

import numpy as np

from .compiling import inlined, outlined
from .layout import ARENA_PER_ARM, NONE, Group, Node, arm_at, group_at, int32s, seat_at, seated_group


@outlined
def clear(node: Node) -> None:
    node.seated = node.groups_used = node.arena_used = node.bucket_mask = 0
    node.free_group = NONE
    int32s(node.buckets)[0] = NONE
    for arm in range(node.size):
        arm_at(node, arm).group = NONE


@inlined
def leave(node: Node, arm: int) -> int:
    """Take the arm out of its group. Returns that group, freed but still seated if it is now empty."""
    record = arm_at(node, arm)
    number = record.group
    if number == NONE:
        return NONE
    group = group_at(node, number)
    record.group = NONE
    group.size -= 1
    if group.size:
        arena = int32s(node.arena)
        last = arena[group.start + group.size]
        arena[group.start + record.position] = last
        arm_at(node, last).position = record.position
    else:
        _unlink(node, number)
        group.next = node.free_group
        node.free_group = number
    return number


@inlined
def join(node: Node, arm: int, shown: float, reward: float, tag: int, vacated: bool) -> int:
    """Put the arm in the group of this key, which has size 1 if it is new.

    A new group takes over the one that the arm has just `vacated`, seat included, or else a new seat.
    """
    bucket = _bucket(node, shown, reward, tag)
    number = int32s(node.buckets)[bucket]
    while number != NONE:
        group = group_at(node, number)
        if group.shown == shown and group.reward == reward and group.tag == tag:
            break
        number = group.next
    if number == NONE:
        number = _allocate(node)
        group = group_at(node, number)
        group.shown, group.reward, group.tag = shown, reward, tag
        _link(node, number, bucket)
        if not vacated:
            node.seated += 1
            group.seat = node.seated
            seat_at(node, node.seated).group = number
            if 2 * node.seated > node.bucket_mask:
                _grow_table(node)
    group = group_at(node, number)
    if group.size == group.capacity:
        _make_room(node, group)
    int32s(node.arena)[group.start + group.size] = arm
    record = arm_at(node, arm)
    record.group, record.position = number, group.size
    group.size += 1
    return number


@inlined
def unseat(node: Node, seat: int) -> bool:
    """Give an emptied group's seat to the last group. False if it was the last seat itself."""
    last = seat_at(node, node.seated)
    node.seated -= 1
    if seat > node.seated:
        return False
    place(node, seat, last.group, last.value)
    return True


@inlined
def place(node: Node, seat: int, group: int, value: float) -> None:
    record = seat_at(node, seat)
    record.group, record.value = group, value
    group_at(node, group).seat = seat


@inlined
def hash_key(shown: float, reward: float, tag: int) -> np.uint64:
    # Whole numbers differ only in a float's high bits, so those are folded down before each multiply.
    mixed = np.float64(shown).view(np.uint64) + np.uint64(tag)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    mixed += np.float64(reward).view(np.uint64)
    return (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)


@inlined
def _bucket(node: Node, shown: float, reward: float, tag: int) -> int:
    return np.int64(hash_key(shown, reward, tag) >> np.uint64(33)) & node.bucket_mask


@inlined
def _link(node: Node, number: int, bucket: int) -> None:
    buckets = int32s(node.buckets)
    group_at(node, number).next = buckets[bucket]
    buckets[bucket] = number


@inlined
def _unlink(node: Node, number: int) -> None:
    group = group_at(node, number)
    buckets = int32s(node.buckets)
    bucket = _bucket(node, group.shown, group.reward, group.tag)
    if buckets[bucket] == number:
        buckets[bucket] = group.next
        return
    before = group_at(node, buckets[bucket])
    while before.next != number:
        before = group_at(node, before.next)
    before.next = group.next


@inlined
def _allocate(node: Node) -> int:
    number = node.free_group
    if number != NONE:
        node.free_group = group_at(node, number).next
        return number
    number = node.groups_used
    node.groups_used += 1
    group = group_at(node, number)
    group.size = group.capacity = 0
    return number


BUCKETS_PER_ARM = 8


@outlined
def _grow_table(node: Node) -> None:
    node.bucket_mask = 2 * node.bucket_mask + 1 if node.bucket_mask else 7
    for bucket in range(node.bucket_mask + 1):
        int32s(node.buckets)[bucket] = NONE
    for seat in range(1, node.seated + 1):
        group = seated_group(node, seat)
        _link(node, seat_at(node, seat).group, _bucket(node, group.shown, group.reward, group.tag))


@outlined
def _make_room(node: Node, group: Group) -> None:
    wanted = 2 * group.size + 1
    if node.arena_used + wanted > ARENA_PER_ARM * node.size:
        _compact(node)
    arena = int32s(node.arena)
    for position in range(group.size):
        arena[node.arena_used + position] = arena[group.start + position]
    group.start, group.capacity = node.arena_used, wanted
    node.arena_used += wanted


@outlined
def _compact(node: Node) -> None:
    node.arena_used = 0
    for number in range(node.groups_used):
        group = group_at(node, number)
        group.start, group.capacity = node.arena_used, 2 * group.size
        node.arena_used += group.capacity
    for arm in range(node.size):
        record = arm_at(node, arm)
        if record.group != NONE:
            int32s(node.arena)[group_at(node, record.group).start + record.position] = arm
