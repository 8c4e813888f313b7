"""Defines the records that kernels (compiled functions) work on, and the functions that look them up.

A flat policy has one bandit. With two levels, one bandit picks the cluster and each cluster has its own. A bandit's
*arms* are items or clusters. Arms that its policy cannot tell apart share a *group*, and the groups fill the *nodes*
of a binary tree, numbered from 1: a heap or a sum tree.
"""

from typing import Any

import numpy as np

from .jit import helper
from .memory import int32s, prefetch, readonly_column, uint8s
from .rng import Rng, nth_below
from .structs import Address, Int32, dtype_of, reader

NONE = -1

# An arm's status says that it is eligible, is left out of this pick, was removed, or has never held an item.
OPEN, EXCLUDED, ABSENT, VACANT = range(4)

# The arena has room for every arm twice over after compaction, for the largest group to double, and for some slack.
ARENA_PER_ARM = 6
BUCKETS_PER_ARM = 8
# In a large catalogue a uniform pick would miss the cache three times, which costs several whole rounds. So its
# memory is fetched this many picks early. Reading ahead never changes a choice.
AHEAD = 8


class Arm:
    """The record of one arm: the counts that its policy uses, and where the arm is in its group."""

    shown: float
    reward: float
    group: Int32
    position: Int32  # This is its index among its group's members.


class Group:
    """A set of arms that have the same counts, and so the same index. `IndexPolicy.index` gets one in place of an arm.

    Example:
        >>> from bandits import Bandit
        >>> from bandits.compiled import IndexPolicy
        >>> class LeastShown(IndexPolicy):
        ...     def index(self, arm, level):
        ...         return -arm.shown
        >>> bandit = Bandit(LeastShown(), ["a", "b"])
        >>> bandit.update("a", 1)
        >>> bandit.select()
        'b'
    """

    shown: float
    """The number of times that each arm in the group was shown."""
    reward: float
    """The total reward that each arm in the group has earned."""
    tag: float
    """One further number that the group's arms share, as `IndexPolicy.tag` returned it for them."""
    _score: float  # In a heap, this is a lower bound on the index. In a sum tree, it is one member's weight.
    _cached: float  # The policy may keep any value here that it derives from the counts.
    _next: Int32  # This is the next group in its hash bucket, or in the list of free groups.
    _start: Int32  # This is the index in the arena of its first member.
    _size: Int32
    _capacity: Int32
    _node: Int32


class Node:
    """One node of a bandit's binary tree, which is a heap or a sum tree. It holds one group of arms."""

    value: float  # In a heap, this is an upper bound on the group's index. In a sum tree, it is the group's weight.
    total: float  # In a sum tree, this is the sum of the weights in the node's subtree.
    group: Int32


class Totals:
    """The impressions and the reward that have been reported for one item. Unlike an arm's counts, they never decay."""

    shown: float
    reward: float


_ARM_BYTES, _TOTALS_BYTES = dtype_of(Arm).itemsize, dtype_of(Totals).itemsize


class Arms:
    """The arms of one bandit, numbered from 0, with their counts and their eligibility for the current pick.

    The arms are the items or, with two levels, either the clusters or the items of one cluster.

    Numbers change when the catalogue does, and some belong to no item. State that a policy declares follows its arm.

    Example:
        >>> from bandits import Bandit
        >>> from bandits.compiled import CompiledPolicy
        >>> class MostClicks(CompiledPolicy):
        ...     def select(self, arms, rng):
        ...         best = arms.any_eligible(rng)
        ...         for arm in range(arms.size):
        ...             if arms.is_eligible(arm) and arms.reward[arm] > arms.reward[best]:
        ...                 best = arm
        ...         return best
        >>> bandit = Bandit(MostClicks(), ["a", "b", "c"])
        >>> bandit.update("c", 1)
        >>> bandit.select()
        'c'
    """

    size: int
    """The arms are numbered from 0 to `size - 1`. This includes ineligible arms, and numbers that have no item."""
    count: int
    """The number of arms that are in the catalogue now, including any that the current pick may not choose."""
    total: float
    """The number of impressions that this bandit has counted so far, over all its arms."""
    # These fields describe the policy.
    _policy: Address  # This points to the policy's record of settings and state.
    _select: Address  # This is the compiled `select`, or 0 if the policy picks uniformly.
    _update: Address  # This is the compiled `update`, or 0 if the policy ignores feedback.
    _propensity: Address  # This is the compiled `propensity`, or 0 until that is needed.
    _counts_pending: int
    _weighs_feedback: int
    _half_life: float  # This is 0 if the counts never decay.
    _fading: Address  # This points to the policy's table of state by arm. The columns that decay come first.
    _fading_columns: int
    _columns: int
    # These fields describe the arms.
    _arms: Address
    _statuses: Address
    _barred: int  # This is the number of arms whose status is not OPEN.
    _candidates: Address  # If this list is not empty, the current pick may choose only the arms in it.
    _candidate_count: int
    _marks: Address  # This says for each arm whether it is in the list of candidates.
    _first_slot: int
    _cluster_of: Address  # This holds each arm's cluster. It is 0 unless the bandit has items of several clusters.
    _totals: Address  # This points to the items' `Totals`. It is 0 unless there are enough to be worth prefetching.
    # These fields hold the groups, which can be rebuilt from the arms.
    _groups: Address
    _nodes: Address
    _arena: Address
    _buckets: Address
    _node_count: int
    _groups_used: int
    _free_group: int
    _arena_used: int
    _bucket_mask: int
    _ties: int  # This is the number of arms that tied for the last pick.
    # These fields are saved, and so is `total`.
    _faded_at: float  # This is the time on the engine's clock up to which the counts have decayed.
    _valid_until: float  # The policy's bounds hold up to this `total`. Decay or renumbering resets it to 0.
    _arm_counter: int  # This is the position in the random stream for uniform picks among all arms.
    _member_counter: int  # This is the position in the random stream for picks within a large group.

    @property
    def shown(self) -> np.ndarray:
        """Return how often each arm was shown, as a read-only array of shape (size,)."""
        return readonly_column(self._arms, self.size, _ARM_BYTES)

    @property
    def reward(self) -> np.ndarray:
        """Return each arm's total reward, as a read-only array of shape (size,)."""
        return readonly_column(self._arms + 8, self.size, _ARM_BYTES)

    @property
    def eligible_count(self) -> int:
        """Return the number of arms that the current pick may choose from. In `select` it is at least 1."""
        return self._candidate_count or self.size - self._barred

    def is_eligible(self, arm: int) -> bool:
        """Return whether the current pick may choose the `arm`. A number that is out of range is not eligible."""
        if not 0 <= arm < self.size:
            return False
        return uint8s(self._marks, self.size)[arm] != 0 if self._candidate_count else not is_barred(self, arm)

    def any_eligible(self, rng: Rng) -> int:
        """Return one of the eligible arms, drawn uniformly at random with `rng`."""
        return candidate(self, rng.below(self._candidate_count)) if self._candidate_count else self._any_open(rng)

    def _any_open(self, rng: Rng) -> int:
        """Return a uniformly random arm among those whose status is OPEN, ignoring any list of candidates."""
        if not self._arm_counter:
            self._arm_counter = rng.bits()  # type: ignore[assignment]
        while True:
            self._arm_counter += 1
            if self._totals:
                fetch(self, nth_below(self._arm_counter + 2 * AHEAD, self.size))
            arm = nth_below(self._arm_counter, self.size)
            if not is_barred(self, arm):
                return arm


read_arms, read_totals = reader(Arms), reader(Totals)
_read_arm, _read_group, _read_node = reader(Arm), reader(Group), reader(Node)


@helper
def arm_at(arms: Arms, arm: int) -> Arm:
    """Return the record of the arm with this number, by reference."""
    return _read_arm(arms._arms, arm, arms.size)


@helper
def group_at(arms: Arms, group: int) -> Group:
    """Return the record of the group with this number, by reference."""
    return _read_group(arms._groups, group, arms.size)


@helper
def node_at(arms: Arms, node: int) -> Node:
    """Return the record of the tree node with this number, by reference. The root is node 1."""
    return _read_node(arms._nodes, node - 1, arms.size)


@helper
def group_in(arms: Arms, node: int) -> Group:
    """Return the record of the group that is stored in this `node` of the tree."""
    return group_at(arms, node_at(arms, node).group)


@helper
def group_of(arms: Arms, arm: int) -> Group:
    """Return the record of the group that the `arm` belongs to. The arm must be in one."""
    return group_at(arms, arm_at(arms, arm).group)


@helper
def candidate(arms: Arms, place: int) -> int:
    """Return the arm at index `place` in the list of candidates to which the current pick is restricted."""
    return int32s(arms._candidates, arms._candidate_count)[place] + 0  # Adding 0 widens the number to 64 bits.


@helper
def statuses(arms: Arms) -> Any:
    """Return the writable array of each arm's status: OPEN, EXCLUDED, ABSENT or VACANT."""
    return uint8s(arms._statuses, arms.size)


@helper
def is_barred(arms: Arms, arm: int) -> bool:
    """Return whether the `arm` cannot be picked because its status is not OPEN."""
    return arms._barred > 0 and statuses(arms)[arm] != OPEN


@helper
def fetch(arms: Arms, arm: int) -> None:
    """Ask the CPU to load the `arm`'s totals and counts into its cache, because the arm will be picked soon."""
    prefetch(arms._totals + _TOTALS_BYTES * arm)
    if arms._update:
        prefetch(arms._arms + _ARM_BYTES * arm)


@helper
def after_subtree(node: int) -> int:
    """Return the node that a depth-first walk visits next after skipping this `node`'s subtree, or 1 if it is done."""
    while node & 1:
        node >>= 1
    return node + 1
