"""Keeps a bandit's groups of arms in a sum tree, so that an arm can be drawn by weight in logarithmic time.

Each node holds one group's weight, and the total of its subtree. A policy's `_weight(arms, group)` returns the weight
of one member of a group.
"""

import math
from typing import Any

from . import groups
from .groups import any_member
from .jit import helper, outlined
from .layout import NONE, Arms, Group, candidate, group_at, group_in, group_of, is_barred, node_at
from .rng import Rng


@helper
def refile(policy: Any, arms: Arms, arm: int, shown: float, reward: float) -> None:
    """Move an `arm` to the group with the key (shown, reward), and update the tree's sums.

    It is called when the arm's counts or status change. An arm that is not open is left in no group.
    """
    left = groups.leave(arms, arm)
    vacated = left != NONE and group_at(arms, left)._size == 0
    if left != NONE and not vacated:
        resize(arms, group_at(arms, left))
    if not is_barred(arms, arm):
        group = group_at(arms, groups.join(arms, arm, shown, reward, 0.0, vacated))
        if group._size == 1:
            group._score = policy._weight(arms, group)
            vacated = False
        resize(arms, group)
    if vacated:
        node = group_at(arms, left)._node
        moved = groups.release_node(arms, node)
        _add_up_from(arms, (arms._node_count + 1) >> 1)
        if moved:
            _add_up_from(arms, node)


@outlined
def reweigh(policy: Any, arms: Arms) -> None:
    """Ask the policy for every group's weight again, and recompute all the sums in the tree."""
    for node in range(arms._node_count, 0, -1):
        group = group_in(arms, node)
        group._score = policy._weight(arms, group)
        node_at(arms, node).value = group._score * group._size if group._size else 0.0
        _add_up(arms, node)


@helper
def keep_in_range(policy: Any, arms: Arms) -> None:
    """Rescale all the weights if their total is close to underflow or overflow.

    The policy's weights must be exponential in `group.reward - policy._shift`. The shift is reset to the highest
    `group.reward`, or to 0 if that is higher.
    """
    if not 1e-100 < node_at(arms, 1).total < 1e100:
        policy._shift = 0.0
        for node in range(1, arms._node_count + 1):
            policy._shift = max(policy._shift, group_in(arms, node).reward)
        reweigh(policy, arms)


@helper
def draw(policy: Any, arms: Arms, rng: Rng) -> int:
    """Return a random eligible arm, drawn with a probability in proportion to its weight."""
    if arms._candidate_count:
        return _among_candidates(policy, arms, NONE, rng.uniform())[0]
    while True:  # This repeats only if rounding carried the point past the last leaf.
        point, node = rng.uniform() * node_at(arms, 1).total, 1
        while node <= arms._node_count:
            point -= node_at(arms, node).value
            if point < 0.0:
                return any_member(arms, group_in(arms, node), rng)
            node *= 2
            if node < arms._node_count and point >= node_at(arms, node).total:
                point -= node_at(arms, node).total
                node += 1


@helper
def share(policy: Any, arms: Arms, arm: int) -> float:
    """Return the probability that a weighted draw returns the `arm`: its weight over that of all eligible arms."""
    if arms._candidate_count:
        return _among_candidates(policy, arms, arm, 0.0)[1]
    return group_of(arms, arm)._score / node_at(arms, 1).total


@outlined
def _among_candidates(policy: Any, arms: Arms, arm: int, point: float) -> tuple[int, float]:
    """Return the candidate arm at the fraction `point` of the candidates' summed weight, and the `arm`'s share of it.

    The share is 0 if `arm` is NONE. The weights are computed afresh, relative to the best candidate, because relative
    to the best of all arms they may underflow.
    """
    shift, policy._shift = policy._shift, -math.inf
    for place in range(arms._candidate_count):
        policy._shift = max(policy._shift, group_of(arms, candidate(arms, place)).reward)
    total = 0.0
    for place in range(arms._candidate_count):
        total += policy._weight(arms, group_of(arms, candidate(arms, place)))
    point *= total
    for place in range(arms._candidate_count):
        point -= policy._weight(arms, group_of(arms, candidate(arms, place)))
        if point < 0.0:
            break
    arm_share = 0.0 if arm == NONE else policy._weight(arms, group_of(arms, arm)) / total
    policy._shift = shift
    return candidate(arms, place), arm_share


@helper
def resize(arms: Arms, group: Group) -> None:
    """Update the weight in the `group`'s node after its size or its members' weight changed, and the sums above it."""
    node_at(arms, group._node).value = group._score * group._size if group._size else 0.0
    _add_up_from(arms, group._node)


@helper
def _add_up_from(arms: Arms, node: int) -> None:
    """Recompute the subtree totals of the `node` and of each of its ancestors, up to the root."""
    while node:
        _add_up(arms, node)
        node >>= 1


@helper
def _add_up(arms: Arms, node: int) -> None:
    """Set the `node`'s total to its own weight plus the totals of its children."""
    # The total is summed afresh, not adjusted, so that rounding errors never build up.
    record = node_at(arms, node)
    total = record.value
    if 2 * node <= arms._node_count:
        total += node_at(arms, 2 * node).total
        if 2 * node < arms._node_count:
            total += node_at(arms, 2 * node + 1).total
    record.total = total
