"""Implements the two steps that serving and simulation share: picking an item, and learning from feedback.

Items are known here by *slot*, which is their index once they are sorted by cluster. A pick is *pending* until its
feedback arrives. A newly added item is owed a *trial*: one forced pick, so that even a greedy policy tries it.
"""

from typing import Any

from ..kernels import groups
from ..kernels.jit import entry_point, helper, outlined
from ..kernels.layout import ABSENT, EXCLUDED, NONE, OPEN, Arms, arm_at, read_arms, statuses
from ..kernels.memory import float64s, int32s, uint8s
from ..kernels.rng import Rng, read_rng
from ..kernels.structs import Address, reader
from .levels import NOW, call_propensity, call_select, call_update

TRIAL_EVERY = 10  # While new items are waiting, one decision in this many is a trial.
FADES_PER_HALF_LIFE = 4  # Counts decay in this many steps during each half-life.
FORGOTTEN_BELOW = 1 / 64  # A count that decays below this becomes 0, which limits the arms that each step updates.

# These are the probabilities of picking the cluster, and the item within it. With one level, only the second is used.
Propensities = tuple[float, float]


class Core:
    """The record through which compiled code uses an `Engine`, with methods that pick items and learn from feedback.

    It is a learner in the sense of `simulate`. Its policies use no context, so its methods ignore the `visitor`.
    """

    bandits: Address  # This holds the only bandit, or the one that picks the cluster and then one for each cluster.
    bandit_count: int
    slots: int
    cluster_of: Address
    totals: Address
    pending: Address  # This holds the number of each slot's picks that await feedback.
    # This holds the `Propensities` of each slot's pending picks, or of its last. It is 0 unless feedback is weighted.
    propensities: Address
    rngs: Address  # This holds the policy's random generator, and then a simulated environment's.
    listens: int  # This says whether any level learns from feedback.
    pools_clusters: int
    takes_sums: int  # This says whether feedback may be summed by item, and a pick count as other than 1 impression.
    owes_trials: int  # This says whether newly added items get a trial.
    newcomers: Address  # This is the queue of added slots that are owed a trial. No slot joins it twice.
    owed: Address  # This says for each slot whether it is still owed a trial.
    marks: Address  # This holds a flag for each slot, with which `candidates` finds duplicates.
    first_newcomer: int
    newcomer_end: int
    on_trial: int  # This is the slot that was last picked as a trial.
    # These fields are saved.
    clock: float  # This counts the impressions so far, and is the time by which counts decay.
    turn: int  # This counts the decisions since the last trial, while new items are waiting.
    last_pick: int  # This slot's pick is not yet counted in `pending`, since its feedback usually comes next.

    # Choosing

    def choose(self, visitor: int) -> tuple[int, int]:
        """Pick one item, and return its cluster and its slot. The cluster is meaningful only with two levels.

        If a new item's trial is due, that item is returned instead of the policy's choice.
        """
        if self.first_newcomer < self.newcomer_end:
            slot = self._newcomer()
            if slot != NONE:
                return self.cluster(slot), slot
        top, rng = self.up_to_date(0), self.rng()
        arm = select_in(top, rng, False)
        if self.bandit_count == 1:
            return 0, arm
        arms = self.up_to_date(1 + arm)
        return arm, arms._first_slot + select_in(arms, rng, False)

    def choose_slate(self, slots: Any, count: int, visitor: int) -> None:
        """Pick `count` distinct items for one page, and write their slots into `slots`.

        The picks stay excluded from further picks until the caller passes each of them to `place`.
        """
        if count > 1 and self.pools_clusters:
            self.prepare()
        for position in range(count):
            slots[position] = slot = self.choose(0)[1]
            self.note(slot)
            if position + 1 < count:
                arms = self.bandit_of(slot)
                if arms._update or arms.eligible_count == 1:
                    self.set_status(slot, EXCLUDED)
                else:  # The policy keeps no tree to update, and the item's cluster stays open.
                    statuses(arms)[slot - arms._first_slot] = EXCLUDED
                    arms._barred += 1

    def fill(self, slots: Any, count: int, propensities: Any, with_propensities: bool) -> None:
        """Pick `count` distinct items, and write their slots into `slots`. They are all eligible again afterwards.

        If `with_propensities` is set, `propensities` gets each pick's probability given the picks before it.
        """
        for position in range(count):
            self.on_trial = NONE
            slots[position] = slot = self.choose(0)[1]
            self.note(slot)
            if with_propensities:
                of_cluster, of_item = (1.0, 1.0) if slot == self.on_trial else self.propensities_now(slot, True)
                propensities[position] = of_item * of_cluster
            if position + 1 < count:
                self.set_status(slot, EXCLUDED)
        for position in range(count - 1):
            self.set_status(slots[position], OPEN)

    def prepare(self) -> None:
        """Apply any decay or refit that is due in the top bandit, before some items are excluded from a pick.

        A policy that pools its clusters fits its priors to the open items, so it must refit while all are open.
        """
        top = self.up_to_date(0)
        if self.pools_clusters and top.total >= top._valid_until and top.eligible_count:
            select_in(top, self.rng(), False)

    @outlined
    def propensities_now(self, slot: int, of_both_levels: bool) -> Propensities:
        """Return the current probabilities of picking the `slot`'s cluster, and of picking its item within the cluster.

        Unless `of_both_levels` is set, a probability is computed only for a level whose `update` takes a propensity,
        and is otherwise 1. With one level, the first is always 1.
        """
        top, arms, rng = self.bandit(0), self.bandit_of(slot), self.rng()
        of_cluster = of_item = 1.0
        if of_both_levels or arms._weighs_feedback:
            of_item = call_propensity(arms._propensity, (arms._policy, arms, slot - arms._first_slot, rng))
        if self.bandit_count > 1 and (of_both_levels or top._weighs_feedback):
            of_cluster = call_propensity(top._propensity, (top._policy, top, self.cluster(slot), rng))
        return of_cluster, of_item

    def note(self, slot: int) -> None:
        """Store the propensities with which the `slot` was just picked, for weighting its feedback later.

        Feedback names an item and not a pick, so an item's pending picks share the harmonic mean of their propensities.
        Nothing is stored unless the policy weights its feedback by propensities.
        """
        if self.propensities:
            now, waiting = self.propensities_now(slot, False), self._pending()[slot]
            kept = float64s(self.propensities + 16 * slot, 2)
            for level in range(2):
                shared = waiting > 0 and kept[level] > 0
                kept[level] = (waiting + 1) / (waiting / kept[level] + 1 / now[level]) if shared else now[level]

    def noted(self, slot: int) -> Propensities:
        """Return the cluster's and the item's propensity by which to weight feedback on the item in `slot`.

        They were stored when the item was picked, as harmonic means if several of its picks are pending. If the policy
        does not weight its feedback, both are NOW, which stands for the current propensity.
        """
        if not self.propensities:
            return NOW, NOW
        kept = float64s(self.propensities + 16 * slot, 2)
        return kept[0], kept[1]

    @outlined
    def _newcomer(self) -> int:
        """Return the slot of a new item whose forced trial is due in this decision, or NONE if there is none.

        Without such trials, a greedy policy might never show a new item.
        """
        if self._is_trial_due():
            queue = int32s(self.newcomers, self.slots)
            for place in range(self.first_newcomer, self.newcomer_end):
                if self._is_owed(queue[place]) and self._status(queue[place]) == OPEN:
                    return self._start_trial(queue[place])
        return NONE

    @outlined
    def newcomer_among(self, slots: Any, count: int) -> int:
        """Return a new item among the first `count` of `slots` whose forced trial is due now, or else NONE."""
        if self.first_newcomer < self.newcomer_end and self._is_trial_due():
            for place in range(count):
                if self._is_owed(slots[place]):
                    return self._start_trial(slots[place])
        return NONE

    def _is_trial_due(self) -> bool:
        """Count one decision, and return whether enough have passed for a waiting new item to get its forced trial."""
        self.turn += 1
        while self.turn >= TRIAL_EVERY and self.first_newcomer < self.newcomer_end:
            if self._is_owed(int32s(self.newcomers, self.slots)[self.first_newcomer]):
                return True
            self.first_newcomer += 1
        return False

    def _is_owed(self, slot: int) -> bool:
        """Return whether the `slot`'s item still awaits the forced trial that a new item gets.

        If the item has been shown or removed meanwhile, its trial is cancelled here.
        """
        owed, arms = uint8s(self.owed, self.slots), self.bandit_of(slot)
        if owed[slot] and (self._status(slot) >= ABSENT or arm_at(arms, slot - arms._first_slot).shown):
            owed[slot] = 0
        return owed[slot] != 0

    def _start_trial(self, slot: int) -> int:
        """Record that the new item in the `slot` is getting its forced trial now, and return the slot."""
        uint8s(self.owed, self.slots)[slot], self.turn, self.on_trial = 0, 0, slot
        if int32s(self.newcomers, self.slots)[self.first_newcomer] == slot:
            self.first_newcomer += 1
        return self.on_trial

    def _status(self, slot: int) -> int:
        """Return the status of the item in the `slot`: OPEN, EXCLUDED, ABSENT or VACANT."""
        arms = self.bandit_of(slot)
        return statuses(arms)[slot - arms._first_slot]

    # Learning

    def learn_at_once(self, pick: tuple[int, int], reward: float, visitor: int) -> None:
        """Learn one impression and its `reward` for the `pick`, the (cluster, slot) that `choose` has just returned."""
        self.learn(pick[0], pick[1], 1.0, 0.0, reward, (NOW, NOW))

    def place(self, slot: int, worth: float, reward: float, is_heard: bool, visitor: int, position: int) -> None:
        """Record that one pick of a page was shown, as `worth` impressions, and make its `slot` eligible again.

        If `is_heard` is set, the `reward` is learnt now. Otherwise the pick is pending until `take` delivers its
        reward.
        """
        arms = self.bandit_of(slot)
        arm = slot - arms._first_slot
        if statuses(arms)[arm] != OPEN:
            # Counting the pick below also puts the arm back in the policy's tree.
            is_refiled = (is_heard or arms._counts_pending) and not arms._half_life
            if arms.eligible_count and (is_refiled or not arms._update):
                statuses(arms)[arm] = OPEN
                arms._barred -= 1
            else:
                self.set_status(slot, OPEN)
        if not is_heard and self.listens:
            self._pending()[slot] += 1
        if not (self.listens and (is_heard or arms._counts_pending or self.bandit(0)._counts_pending)):
            return
        shown, held = (worth, 0.0) if is_heard else (0.0, -worth)
        self.learn(self.cluster(slot), slot, shown, held, reward if is_heard else 0.0, self.noted(slot))

    def take(self, slot: int, picks: int, worth: float, reward: float, visitor: int, position: int) -> None:
        """Learn the delayed feedback on a number of pending `picks` of the `slot`, which then stop being pending.

        Together they count as `worth` impressions, and earned the total `reward`.
        """
        self._pending()[slot] -= picks
        self.learn(self.cluster(slot), slot, worth, worth, reward, self.noted(slot))

    def learn(self, cluster: int, slot: int, shown: float, held: float, reward: float, had: Propensities) -> None:
        """Add `shown` impressions and their total `reward` to the counts of the `slot` and of its `cluster`.

        `held` of those impressions were pending, so a policy that counts pending picks has them already. A negative
        `held` adds new pending picks. `had` holds the propensities that the cluster and the item had when they were
        picked.
        """
        top, rng = self.up_to_date(0), self.rng()
        if self.bandit_count == 1:
            _count(top, slot, shown, held, reward, had[1], rng)
        else:
            arms = self.up_to_date(1 + cluster)
            _count(arms, slot - arms._first_slot, shown, held, reward, had[1], rng)
            _count(top, cluster, shown, held, reward, had[0], rng)
        self.clock += shown

    @outlined
    def learn_aged(self, slot: int, counts: tuple[float, float], faded: tuple[float, float], had: Propensities) -> None:
        """Add past (impressions, reward) to the `slot` and its cluster, without advancing the clock.

        A level with a half-life gets `faded`, which is the `counts` after decay, and any other level gets the `counts`.
        `had` holds the propensities that the cluster and the item had when they were picked.
        """
        for level in range(2 if self.bandit_count > 1 else 1):
            arms = self.up_to_date(0 if level or self.bandit_count == 1 else 1 + self.cluster(slot))
            shown, reward = faded if arms._half_life else counts
            _count(
                arms,
                self.cluster(slot) if level else slot - arms._first_slot,
                shown,
                0.0,
                reward,
                had[1 - level],
                self.rng(),
            )

    @outlined
    def shift(self, slot: int, shown: float, reward: float) -> None:
        """Add `shown` and `reward`, which may be negative, to the counts of the `slot` and of its cluster.

        This is a correction and not feedback: the policy's `update` is not called, and neither the clock nor the
        bandits' totals change.
        """
        for level in range(2 if self.bandit_count > 1 else 1):
            arms = self.up_to_date(0 if level or self.bandit_count == 1 else 1 + self.cluster(slot))
            arm = self.cluster(slot) if level else slot - arms._first_slot
            if arms._update:
                counts = arm_at(arms, arm)
                counts.reward = max(counts.reward + reward, 0.0)
                counts.shown = max(counts.shown + shown, counts.reward)
                refresh(arms, arm, self.rng())

    @outlined
    def hold(self, slot: int) -> None:
        """Record a pick of the `slot` as pending. A policy that counts pending picks counts it as an impression now."""
        self._pending()[slot] += 1
        self.learn(self.cluster(slot), slot, 0.0, -1.0, 0.0, self.noted(slot))

    @outlined
    def settle(self, slot: int, shown: float, reward: float) -> None:
        """Learn `shown` impressions of the `slot` and their total `reward`.

        Up to `shown` of the slot's picks that were awaiting feedback are marked as answered.
        """
        held = min(self._pending()[slot], int(shown))
        if held:
            self._pending()[slot] -= held
        had = self.noted(slot) if held or not shown else (NOW, NOW)
        self.learn(self.cluster(slot), slot, shown, float(held), reward, had)

    def up_to_date(self, number: int) -> Arms:
        """Return the bandit with this `number`, after applying any half-life decay of its counts that is due."""
        arms = self.bandit(number)
        if arms._half_life and self.clock >= arms._faded_at + arms._half_life / FADES_PER_HALF_LIFE:
            _fade(arms, self.clock, self.rng())
        return arms

    # The catalogue

    @outlined
    def set_status(self, slot: int, status: int) -> None:
        """Set the `status` of the item in the `slot`. With two levels, its cluster's status is updated to match.

        A cluster is OPEN if any of its items is, EXCLUDED if all that it has are excluded, and ABSENT if it has none.
        """
        arms = self.bandit_of(slot)
        _set_status(arms, slot - arms._first_slot, status, self.rng())
        if self.bandit_count > 1:
            of_cluster = OPEN if arms.eligible_count else EXCLUDED if arms.count else ABSENT
            _set_status(self.bandit(0), self.cluster(slot), of_cluster, self.rng())

    def restock(self, slot: int, status: int) -> None:
        """Add an item to the catalogue by setting its `slot` to OPEN, or take it out with another `status`.

        If the policy gives trials to new items, an added item joins the queue for one.
        """
        self.set_status(slot, status)
        if status == OPEN and self.owes_trials:
            int32s(self.newcomers, self.slots)[self.newcomer_end], uint8s(self.owed, self.slots)[slot] = slot, 1
            self.newcomer_end += 1

    def offers(self, slot: int) -> bool:
        """Return whether the item in the `slot` can be picked now, which is so if its status is OPEN."""
        return self._status(slot) == OPEN

    def eligible_items(self) -> int:
        """Return the number of items that a pick may choose from."""
        count = 0
        for number in range(0 if self.bandit_count == 1 else 1, self.bandit_count):
            count += self.bandit(number).eligible_count
        return count

    def bandit(self, number: int) -> Arms:
        """Return the bandit with this `number`: 0 is the top or only one, and 1 + c picks the items of cluster c."""
        return read_arms(self.bandits, number, self.bandit_count)

    def bandit_of(self, slot: int) -> Arms:
        """Return the bandit that has the item in the `slot` as one of its arms."""
        return self.bandit(0 if self.bandit_count == 1 else 1 + self.cluster(slot))

    def cluster(self, slot: int) -> int:
        """Return the number of the cluster that the item in the `slot` belongs to."""
        return int32s(self.cluster_of, self.slots)[slot]

    def rng(self) -> Rng:
        """Return the policy's random number generator."""
        return read_rng(self.rngs, 0, 2)

    def _pending(self) -> Any:
        """Return the writable array of the number of each slot's picks that still await feedback."""
        return int32s(self.pending, self.slots)


_read_core = reader(Core)


@helper
def core_at(address: int) -> Core:
    """Return the engine's `Core` record that is stored at this memory `address`, by reference."""
    return _read_core(address, 0, 1)


@helper
def select_in(arms: Arms, rng: Rng, is_narrowed: bool) -> int:
    """Return the arm that one bandit's policy picks. `is_narrowed` says whether it must keep to candidates."""
    if arms._select:
        return call_select(arms._select, (arms._policy, arms, rng))
    # A call would cost more than a uniform pick does.
    return arms.any_eligible(rng) if is_narrowed else arms._any_open(rng)


@helper
def refresh(arms: Arms, arm: int, rng: Rng) -> None:
    """Tell the bandit's policy that the `arm`'s counts or status changed, so that it updates its heap or tree."""
    call_update(arms._update, (arms._policy, arms, arm, 0.0, 0.0, NOW, rng))


@helper
def _set_status(arms: Arms, arm: int, status: int, rng: Rng) -> None:
    """Set one `arm`'s status, update the bandit's numbers of arms, and tell its policy if the arm opened or closed."""
    before = statuses(arms)[arm]
    statuses(arms)[arm] = status
    change = (status != OPEN) - (before != OPEN)
    arms._barred += change
    arms.count += (status < ABSENT) - (before < ABSENT)
    if change and arms._update:
        refresh(arms, arm, rng)


@helper
def _count(arms: Arms, arm: int, shown: float, held: float, reward: float, propensity: float, rng: Rng) -> None:
    """Add `shown` impressions and their `reward` to one `arm`'s counts, and pass them to the policy's `update`.

    For a policy that counts pending picks, the `held` impressions that it has already counted are subtracted first.
    The impressions never fall below the reward. A policy without an `update` keeps no counts, so nothing happens.
    """
    if arms._counts_pending:
        shown -= held
    if not arms._update or not (shown or reward):
        return
    counts = arm_at(arms, arm)
    counts.shown += shown
    counts.reward += reward
    if counts.reward > counts.shown:  # A click has arrived after its impression had decayed.
        arms.total += counts.reward - counts.shown
        counts.shown = counts.reward
    arms.total += shown
    call_update(arms._update, (arms._policy, arms, arm, shown, reward, propensity, rng))


@outlined
def _fade(arms: Arms, clock: float, rng: Rng) -> None:
    """Decay one bandit's counts by its half-life, for the time up to `clock`. Counts that become tiny are set to 0."""
    # All bandits age by one clock, so a cluster that is seldom picked forgets as fast as the others.
    interval = arms._half_life / FADES_PER_HALF_LIFE
    fades = max((clock - arms._faded_at) // interval, 1.0)
    arms._faded_at += fades * interval
    factor = 0.5 ** (fades / FADES_PER_HALF_LIFE)
    arms.total = 0.0
    for arm in range(arms.size):
        counts = arm_at(arms, arm)
        if counts.shown:
            kept = factor if counts.shown * factor >= FORGOTTEN_BELOW else 0.0
            counts.shown *= kept
            counts.reward *= kept
            arms.total += counts.shown
            for place in range(arms._fading_columns):
                float64s(arms._fading, arms.size * arms._columns)[arm * arms._columns + place] *= kept
            refresh(arms, arm, rng)
    arms._valid_until = 0.0


@entry_point(releases_gil=True)
def restart(address: int) -> None:
    """Reset to 0 the counts of every arm of the engine at this `address`, and rebuild the groups of arms."""
    core = core_at(address)
    for number in range(core.bandit_count):
        arms = core.bandit(number)
        if arms._update:
            groups.clear(arms)
            for arm in range(arms.size):
                counts = arm_at(arms, arm)
                counts.shown = counts.reward = 0.0
                refresh(arms, arm, core.rng())


@entry_point()
def admit(address: int, slot: int) -> None:
    """Add a new item to the engine at this `address`, by opening its vacant `slot` and queueing any trial for it."""
    core_at(address).restock(slot, OPEN)


@entry_point()
def set_statuses(address: int, slots: Any, status: int) -> None:
    """Give the same `status` to the items in all these `slots` of the engine at this `address`."""
    for slot in slots:
        core_at(address).set_status(slot, status)
