"""Keeps arms with equal counts in one group, so that a round's cost depends on the number of groups and not of arms.

A group's *key* is its (shown, reward, tag), and a hash table finds the group of a key. Each group's members lie side by
side in one shared array, the *arena*. So joining, leaving and a uniform pick within a group take constant time.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from .jit import helper, outlined
from .layout import AHEAD, ARENA_PER_ARM, BUCKETS_PER_ARM, NONE, Arms, Group, arm_at, fetch, group_at, group_in, node_at
from .memory import int32s, prefetch
from .rng import Rng, nth_below

_WIDE = 256  # A group with fewer members stays in the CPU's cache, so its picks need no prefetching.


@helper
def arena_of(arms: Arms) -> Any:
    """Return the bandit's arena: the array of arm numbers in which each group's members lie side by side."""
    return int32s(arms._arena, ARENA_PER_ARM * arms.size)


@helper
def _buckets(arms: Arms) -> Any:
    """Return the bandit's hash table, which holds the number of the first group in each bucket, or NONE."""
    return int32s(arms._buckets, BUCKETS_PER_ARM * arms.size)


@helper
def any_member(arms: Arms, group: Group, rng: Rng) -> int:
    """Return one of the arms in the `group`, chosen uniformly at random."""
    first = arms._arena + 4 * group._start
    size: int = np.int64(group._size)  # type: ignore[assignment]
    members = int32s(first, size)
    if size < _WIDE:
        return members[0 if size == 1 else rng.below(size)]
    if not arms._member_counter:
        arms._member_counter = rng.bits()  # type: ignore[assignment]
    # The size is rounded up by at most 1/16, so that a prefetched position stays the same while the group shrinks.
    span = (size | ((1 << (59 - leading_zeros(size))) - 1)) + 1
    while True:
        arms._member_counter += 1
        if arms._totals:
            prefetch(first + 4 * nth_below(arms._member_counter + 2 * AHEAD, span))
            fetch(arms, members[min(nth_below(arms._member_counter + AHEAD, span), size - 1)])
        position = nth_below(arms._member_counter, span)
        if position < size:
            return members[position]


@outlined
def clear(arms: Arms) -> None:
    """Delete all of the bandit's groups, which leaves every arm in no group. The arms' counts are kept."""
    arms._node_count = arms._groups_used = arms._arena_used = arms._bucket_mask = 0
    arms._free_group = NONE
    _buckets(arms)[0] = NONE
    for arm in range(arms.size):
        arm_at(arms, arm).group = NONE


@helper
def leave(arms: Arms, arm: int) -> int:
    """Remove the `arm` from its group, and return that group's number, or NONE if the arm was in no group.

    A group that becomes empty is freed, but it stays in its tree node until the caller reuses or releases the node.
    """
    record = arm_at(arms, arm)
    number = record.group
    if number == NONE:
        return NONE
    group = group_at(arms, number)
    record.group = NONE
    group._size -= 1
    if group._size:
        arena = arena_of(arms)
        last = arena[group._start + group._size]
        arena[group._start + record.position] = last
        arm_at(arms, last).position = record.position
    else:
        _unlink(arms, number)
        group._next = arms._free_group
        arms._free_group = number
    return number


@helper
def join(arms: Arms, arm: int, shown: float, reward: float, tag: float, vacated: bool) -> int:
    """Add the `arm` to the group with the key (shown, reward, tag), creating it if needed, and return its number.

    A new group has size 1. `vacated` says that the arm has just left a group empty, and then a new group reuses that
    one's record and tree node. Otherwise it gets a new node at the end of the tree.
    """
    bucket = _bucket(arms, shown, reward, tag)
    number = _buckets(arms)[bucket]
    while number != NONE:
        group = group_at(arms, number)
        if group.shown == shown and group.reward == reward and group.tag == tag:
            break
        number = group._next
    if number == NONE:
        number = _allocate(arms)
        group = group_at(arms, number)
        group.shown, group.reward, group.tag = shown, reward, tag
        _link(arms, number, bucket)
        if not vacated:
            arms._node_count += 1
            group._node = arms._node_count
            node_at(arms, arms._node_count).group = number
            if 2 * arms._node_count > arms._bucket_mask:
                _grow_table(arms)
    group = group_at(arms, number)
    if group._size == group._capacity:
        _make_room(arms, group)
    arena_of(arms)[group._start + group._size] = arm
    record = arm_at(arms, arm)
    record.group, record.position = number, group._size
    group._size += 1
    return number


@helper
def release_node(arms: Arms, node: int) -> bool:
    """Remove an empty group's `node` from the tree, by moving the last node's group into it.

    Return whether a group was moved, which is False if the node was itself the last.
    """
    last = node_at(arms, arms._node_count)
    arms._node_count -= 1
    if node > arms._node_count:
        return False
    place(arms, node, last.group, last.value)
    return True


@helper
def place(arms: Arms, node: int, group: int, value: float) -> None:
    """Store the `group` and its `value` in the tree's `node`, and record in the group which node it is in."""
    record = node_at(arms, node)
    record.group, record.value = group, value
    group_at(arms, group)._node = node


@helper
def hash_key(shown: float, reward: float, tag: float) -> np.uint64:
    """Return a 64-bit hash of a group's key, which is its impressions, its total reward and its tag."""
    # Whole numbers differ only in a float's high bits, so those are folded down before each multiply.
    mixed = np.float64(shown).view(np.uint64) + np.float64(tag).view(np.uint64)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    mixed += np.float64(reward).view(np.uint64)
    return (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)


@helper
def _bucket(arms: Arms, shown: float, reward: float, tag: float) -> int:
    """Return the index of the hash table's bucket for a group with these counts and this tag."""
    return np.int64(hash_key(shown, reward, tag) >> np.uint64(33)) & arms._bucket_mask  # type: ignore[return-value]


@helper
def _link(arms: Arms, number: int, bucket: int) -> None:
    """Insert the group with this `number` at the front of a hash `bucket`'s linked list."""
    buckets = _buckets(arms)
    group_at(arms, number)._next = buckets[bucket]
    buckets[bucket] = number


@helper
def _unlink(arms: Arms, number: int) -> None:
    """Remove the group with this `number` from its hash bucket's linked list."""
    group = group_at(arms, number)
    buckets = _buckets(arms)
    bucket = _bucket(arms, group.shown, group.reward, group.tag)
    if buckets[bucket] == number:
        buckets[bucket] = group._next
        return
    before = group_at(arms, buckets[bucket])
    while before._next != number:
        before = group_at(arms, before._next)
    before._next = group._next


@helper
def _allocate(arms: Arms) -> int:
    """Return the number of an empty group record: the one freed most recently, or else one that was never used."""
    number = arms._free_group
    if number != NONE:
        arms._free_group = group_at(arms, number)._next
        return number
    number = arms._groups_used
    arms._groups_used += 1
    group = group_at(arms, number)
    group._size = group._capacity = 0
    return number


@outlined
def _grow_table(arms: Arms) -> None:
    """Double the number of buckets in the hash table of groups, starting from 8, and insert every group again."""
    arms._bucket_mask = 2 * arms._bucket_mask + 1 if arms._bucket_mask else 7
    for bucket in range(arms._bucket_mask + 1):
        _buckets(arms)[bucket] = NONE
    for node in range(1, arms._node_count + 1):
        group = group_in(arms, node)
        _link(arms, node_at(arms, node).group, _bucket(arms, group.shown, group.reward, group.tag))


@outlined
def _make_room(arms: Arms, group: Group) -> None:
    """Move a full `group`'s members to the end of the arena, with room for twice as many and one more."""
    wanted = 2 * group._size + 1
    if arms._arena_used + wanted > ARENA_PER_ARM * arms.size:
        _compact(arms)
    arena = arena_of(arms)
    for position in range(group._size):
        arena[arms._arena_used + position] = arena[group._start + position]
    group._start, group._capacity = arms._arena_used, wanted
    arms._arena_used += wanted


@outlined
def _compact(arms: Arms) -> None:
    """Close the gaps in the arena by laying out all groups again, each with room for twice its members."""
    arms._arena_used = 0
    for number in range(arms._groups_used):
        group = group_at(arms, number)
        group._start, group._capacity = arms._arena_used, 2 * group._size
        arms._arena_used += group._capacity
    for arm in range(arms.size):
        record = arm_at(arms, arm)
        if record.group != NONE:
            arena_of(arms)[group_at(arms, record.group)._start + record.position] = arm
