"""Picks among a given list of candidate items, at a cost that depends on their number and not on the catalogue's size.

The policy's heap or sum tree is left as it is. Instead a bandit is *narrowed* for one pick: it gets a list of the arms
that it may choose, and those arms are marked.
"""

from typing import Any

from ..kernels.jit import helper
from ..kernels.layout import NONE, Arms
from ..kernels.memory import int32s, uint8s
from .steps import Core, select_in


@helper
def fill_among(core: Core, among: Any, slots: Any, propensities: Any, with_propensities: bool) -> int:
    """Fill `slots` with distinct picks from the candidates in `among`, and return how many candidates are distinct.

    If there are fewer candidates than `slots`, the rest are left as they are. `among` is overwritten. If
    `with_propensities` is set, `propensities` gets each pick's probability given the picks before it.
    """
    marks, left = uint8s(core.marks, core.slots), 0
    for slot in among:
        if not marks[slot]:
            marks[slot], among[left] = 1, slot
            left += 1
    for place in range(left):
        marks[among[place]] = 0
    eligible = left
    for position in range(min(len(slots), eligible)):
        slot, propensity = core.newcomer_among(among, left), 1.0
        if slot == NONE:
            slot, propensity = _choose(core, among, left, with_propensities)
        else:
            core.note(slot)
        slots[position], propensities[position] = slot, propensity
        left -= 1
        for place in range(left):
            if among[place] == slot:
                among[place] = among[left]
    return eligible


@helper
def _choose(core: Core, among: Any, count: int, with_propensity: bool) -> tuple[int, float]:
    """Return the slot that the policy picks from the first `count` of `among`, and the probability of that pick.

    The probability is computed only if `with_propensity` is set, and is otherwise 1.
    """
    top, cluster = core.up_to_date(0), 0
    arms = top
    if core.bandit_count > 1:
        for place in range(count):
            _offer(top, core.cluster(among[place]))
        cluster = select_in(top, core.rng(), True)
        arms = core.up_to_date(1 + cluster)
    for place in range(count):
        if core.bandit_count == 1 or core.cluster(among[place]) == cluster:
            _offer(arms, among[place] - arms._first_slot)
    slot = arms._first_slot + select_in(arms, core.rng(), True)
    core.note(slot)
    of_cluster, of_item = core.propensities_now(slot, True) if with_propensity else (1.0, 1.0)
    _widen(arms)
    _widen(top)
    return slot, of_item * of_cluster


@helper
def _offer(arms: Arms, arm: int) -> None:
    """Add the `arm` to the candidates to which the bandit's next pick is restricted, unless it is already one."""
    marks = uint8s(arms._marks, arms.size)
    if not marks[arm]:
        marks[arm] = 1
        int32s(arms._candidates, arms.size)[arms._candidate_count] = arm
        arms._candidate_count += 1


@helper
def _widen(arms: Arms) -> None:
    """Clear the bandit's list of candidates, so that it may again pick any open arm."""
    for place in range(arms._candidate_count):
        uint8s(arms._marks, arms.size)[int32s(arms._candidates, arms.size)[place]] = 0
    arms._candidate_count = 0
