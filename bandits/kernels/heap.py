"""Finds the arm with the highest index (its score, such as a UCB) exactly, from a max-heap of groups of equal arms.

An index that grows with the rounds cannot be a heap's key. So a policy's `_bracket(arms, group)` returns a lower bound
on the index, and an upper bound that holds for some rounds ahead. The heap is ordered by the upper bounds. The exact
index, `_index_now(arms, group)`, is computed only for groups whose upper bound reaches the best index found so far.
"""

import math
from typing import Any

from . import groups
from .groups import any_member
from .jit import helper, outlined
from .layout import NONE, Arms, Group, after_subtree, candidate, group_at, group_in, group_of, is_barred, node_at
from .rng import Rng, scramble, to_unit


@helper
def refile(policy: Any, arms: Arms, arm: int, shown: float, reward: float, tag: float) -> None:
    """Move an `arm` to the group with the key (shown, reward, tag), and restore the heap's order.

    It is called when the arm's counts or status change. An arm that is not open is left in no group.
    """
    left = groups.leave(arms, arm)
    vacated = left != NONE and group_at(arms, left)._size == 0
    if not is_barred(arms, arm):
        number = groups.join(arms, arm, shown, reward, tag, vacated)
        group = group_at(arms, number)
        if group._size == 1:
            group._score, bound = policy._bracket(arms, group)
            _settle(arms, group._node, number, bound)
            return
    if vacated:
        node = group_at(arms, left)._node
        if groups.release_node(arms, node):
            _settle(arms, node, node_at(arms, node).group, node_at(arms, node).value)


@helper
def tighten(policy: Any, arms: Arms) -> None:
    """Replace the top group's upper bound by its exact index, until the group with the highest index is on top.

    This is valid only for a policy whose index never rises while a group's counts stay the same.
    """
    leader = NONE
    while node_at(arms, 1).group != leader:
        leader = node_at(arms, 1).group
        _sink(arms, 1, leader, policy._index_now(arms, group_at(arms, leader)))
    group_in(arms, 1)._score = node_at(arms, 1).value


@outlined
def rebracket(policy: Any, arms: Arms) -> None:
    """Compute the lower and upper bounds on every group's index again, and rebuild the heap from them."""
    for node in range(arms._node_count, 0, -1):
        group = group_in(arms, node)
        group._score, bound = policy._bracket(arms, group)
        _sink(arms, node, node_at(arms, node).group, bound)


@helper
def highest(policy: Any, arms: Arms, rng: Rng) -> int:
    """Return an eligible arm with the highest index, breaking ties uniformly. Their number is left in `arms._ties`."""
    if not arms._candidate_count:
        return any_member(arms, _leader(policy, arms, rng), rng)
    best = _best_candidate(policy, arms)
    wanted = rng.below(arms._ties)
    for place in range(arms._candidate_count):
        wanted -= _has_index(arms, group_of(arms, candidate(arms, place)), best)
        if wanted < 0:
            break
    return candidate(arms, place)


@outlined
def share_of_highest(policy: Any, arms: Arms, arm: int, rng: Rng) -> float:
    """Return the probability that a greedy pick returns the `arm`: 1 / ties if its index is the highest, or else 0."""
    best = (
        _best_candidate(policy, arms) if arms._candidate_count else policy._index_now(arms, _leader(policy, arms, rng))
    )
    return 1.0 / arms._ties if policy._index_now(arms, group_of(arms, arm)) == best else 0.0


@helper
def _leader(policy: Any, arms: Arms, rng: Rng) -> Group:
    """Return the group with the highest index, and set `arms._ties` to the number of arms that have that index."""
    leader = group_in(arms, 1)
    arms._ties = leader._size
    # The top group's score is a lower bound on its index, so it wins if both children's upper bounds are lower.
    for node in range(2, min(arms._node_count, 3) + 1):
        if node_at(arms, node).value >= leader._score:
            return _search(policy, arms, rng)
    return leader


@outlined
def _best_candidate(policy: Any, arms: Arms) -> float:
    """Return the highest index among this pick's candidate arms, and set `arms._ties` to the number that have it.

    The candidate with the highest upper bound is evaluated first, because its index rules out most of the others.
    """
    first = group_of(arms, candidate(arms, 0))
    for place in range(1, arms._candidate_count):
        group = group_of(arms, candidate(arms, place))
        if node_at(arms, group._node).value > node_at(arms, first._node).value:
            first = group
    first._score = best = policy._index_now(arms, first)
    arms._ties, last = 0, first._node
    for place in range(arms._candidate_count):
        group = group_of(arms, candidate(arms, place))
        if node_at(arms, group._node).value >= best:
            if group._node != first._node and group._node != last:
                group._score, last = policy._index_now(arms, group), group._node
            if group._score > best:
                best, arms._ties = group._score, 0
            arms._ties += group._score == best
    return best


@helper
def _has_index(arms: Arms, group: Group, best: float) -> bool:
    """Return whether the `group`'s index equals `best`, the highest that `_best_candidate` has just found.

    That function leaves an outdated score only in groups whose upper bound is below `best`, so the bound is checked
    too.
    """
    return group._score == best and node_at(arms, group._node).value >= best


@outlined
def _search(policy: Any, arms: Arms, rng: Rng) -> Group:
    """Return the group with the highest index, by a walk of the heap that skips subtrees whose bound is too low.

    Tied groups win in proportion to their sizes, and `arms._ties` is set to the number of their arms.
    """
    best, leader = -math.inf, group_in(arms, 1)
    node = 1
    while True:
        if node <= arms._node_count and node_at(arms, node).value >= best:
            group = group_in(arms, node)
            group._score = value = policy._index_now(arms, group)
            if value > best:
                best, arms._ties, leader = value, group._size, group
            elif value == best:
                arms._ties += group._size
                if _arrival(group, rng) < _arrival(leader, rng):
                    leader = group
            node *= 2
        else:
            node = after_subtree(node)
            if node == 1:
                if arms._ties > leader._size:
                    rng.bits()
                return leader


@helper
def _arrival(group: Group, rng: Rng) -> float:
    """Return a random time for breaking ties between groups: the earliest wins, so each wins in proportion to its size.

    The time is exponential, with the group's size as its rate. It depends on the group's key and on the state of `rng`,
    which it does not advance. So the order of the heap affects no choice, and need not be saved.
    """
    next_bits = rng._next_bits()
    return (
        -math.log(to_unit(scramble(next_bits + scramble(groups.hash_key(group.shown, group.reward, group.tag)))))
        / group._size
    )


@helper
def _settle(arms: Arms, node: int, group: int, value: float) -> None:
    """Put the `group` into the heap at `node` with this `value`, and sift it up or down to restore the heap's order."""
    start = node
    while node > 1 and node_at(arms, node >> 1).value < value:
        parent = node_at(arms, node >> 1)
        groups.place(arms, node, parent.group, parent.value)
        node >>= 1
    if node == start:
        _sink(arms, node, group, value)
    else:
        groups.place(arms, node, group, value)


@helper
def _sink(arms: Arms, node: int, group: int, value: float) -> None:
    """Put the `group` into the heap at `node` with this `value`, and sift it down until no child has a higher value."""
    while 2 * node <= arms._node_count:
        child = 2 * node
        if child < arms._node_count:
            child += node_at(arms, child + 1).value > node_at(arms, child).value
        larger = node_at(arms, child)
        if larger.value <= value:
            break
        groups.place(arms, node, larger.group, larger.value)
        node = child
    groups.place(arms, node, group, value)
