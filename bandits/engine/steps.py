"""One decision and one piece of feedback, flat or in two levels. Serving and simulation both take these steps.

Items are known here by *slot*: their place once sorted by cluster.
"""

from typing import Any

from ..kernels import groups
from ..kernels.jit import entry_point, helper, outlined
from ..kernels.layout import ABSENT, EXCLUDED, NONE, OPEN, Arms, arm_at, read_arms, statuses
from ..kernels.memory import float64s, int32s, uint8s
from ..kernels.rng import Rng, read_rng
from ..kernels.structs import Address, reader
from .levels import NOW, call_propensity, call_select, call_update

TRIAL_EVERY = 10
FADES_PER_HALF_LIFE = 4
FORGOTTEN_BELOW = 1 / 64  # bounds how many arms each fade has to refile

# Of the cluster, and of the item within it. With one level, only the second counts.
Propensities = tuple[float, float]


class Core:
    """The compiled half of an `Engine`, and so a learner as `simulate` wants one. It has no use for the visitor."""

    bandits: Address  # the flat one, or the one that picks the cluster followed by the clusters' own
    bandit_count: int
    slots: int
    cluster_of: Address
    totals: Address
    pending: Address  # by slot: picks that await feedback
    propensities: Address  # by slot and level, of its pending or else its last picks; 0 unless feedback is weighed
    rngs: Address  # the policy's stream, then a simulated environment's
    listens: int  # whether feedback matters to it
    pools_clusters: int
    takes_sums: int  # whether feedback may be added up by item, and an impression be worth other than 1
    owes_trials: int  # to items that arrive
    newcomers: Address  # a queue of added slots that are owed a trial; a slot is only ever added once
    owed: Address  # by slot: whether it still is
    marks: Address  # by slot, for `candidates`
    first_newcomer: int
    newcomer_end: int
    on_trial: int  # the last slot that was picked from it
    # What is saved.
    clock: float  # impressions so far, by which counts fade
    turn: int  # decisions since the last trial, while newcomers wait
    last_pick: int  # not yet in `pending`, since its feedback usually comes next

    # Choosing

    def choose(self, visitor: int) -> tuple[int, int]:
        """A cluster and a slot. The cluster is only meaningful with two levels."""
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
        """Write distinct picks to `slots`. Each must then get a `place`, which lets it be picked again."""
        if count > 1 and self.pools_clusters:
            self.prepare()
        for position in range(count):
            slots[position] = slot = self.choose(0)[1]
            self.note(slot)
            if position + 1 < count:
                arms = self.bandit_of(slot)
                if arms._update or arms.eligible_count == 1:
                    self.set_status(slot, EXCLUDED)
                else:  # no policy needs to hear of it, and its cluster stays open
                    statuses(arms)[slot - arms._first_slot] = EXCLUDED
                    arms._barred += 1

    def fill(self, slots: Any, count: int, propensities: Any, with_propensities: bool) -> None:
        """Distinct picks, and on request each one's propensity given those before it."""
        for position in range(count):
            self.on_trial = NONE
            slots[position] = slot = self.choose(0)[1]
            self.note(slot)
            if with_propensities:
                top, own = (1.0, 1.0) if slot == self.on_trial else self.propensities_now(slot, True)
                propensities[position] = own * top
            if position + 1 < count:
                self.set_status(slot, EXCLUDED)
        for position in range(count - 1):
            self.set_status(slots[position], OPEN)

    def prepare(self) -> None:
        """Do what is due before the choice is narrowed: a pooling policy must refit on all its items."""
        top = self.up_to_date(0)
        if self.pools_clusters and top.total >= top._valid_until and top.eligible_count:
            select_in(top, self.rng(), False)

    @outlined
    def propensities_now(self, slot: int, of_both_levels: bool) -> Propensities:
        """Else only of a level that weighs its feedback."""
        top, arms, rng = self.bandit(0), self.bandit_of(slot), self.rng()
        of_cluster = of_item = 1.0
        if of_both_levels or arms._weighs_feedback:
            of_item = call_propensity(arms._propensity, (arms._policy, arms, slot - arms._first_slot, rng))
        if self.bandit_count > 1 and (of_both_levels or top._weighs_feedback):
            of_cluster = call_propensity(top._propensity, (top._policy, top, self.cluster(slot), rng))
        return of_cluster, of_item

    def note(self, slot: int) -> None:
        """Keep the propensities of a pick just made for its feedback, by when they will have changed.

        Feedback names an item and not a pick, so an item's pending picks share the mean of their weights.
        """
        if self.propensities:
            now, waiting = self.propensities_now(slot, False), self._pending()[slot]
            kept = float64s(self.propensities + 16 * slot, 2)
            for level in range(2):
                shared = waiting > 0 and kept[level] > 0
                kept[level] = (waiting + 1) / (waiting / kept[level] + 1 / now[level]) if shared else now[level]

    def noted(self, slot: int) -> Propensities:
        if not self.propensities:
            return NOW, NOW
        kept = float64s(self.propensities + 16 * slot, 2)
        return kept[0], kept[1]

    @outlined
    def _newcomer(self) -> int:
        """The slot whose trial is due, if any. Left to itself, a greedy policy might never try it."""
        if self._is_trial_due():
            queue = int32s(self.newcomers, self.slots)
            for place in range(self.first_newcomer, self.newcomer_end):
                if self._is_owed(queue[place]) and self._status(queue[place]) == OPEN:
                    return self._start_trial(queue[place])
        return NONE

    @outlined
    def newcomer_among(self, slots: Any, count: int) -> int:
        if self.first_newcomer < self.newcomer_end and self._is_trial_due():
            for place in range(count):
                if self._is_owed(slots[place]):
                    return self._start_trial(slots[place])
        return NONE

    def _is_trial_due(self) -> bool:
        self.turn += 1
        while self.turn >= TRIAL_EVERY and self.first_newcomer < self.newcomer_end:
            if self._is_owed(int32s(self.newcomers, self.slots)[self.first_newcomer]):
                return True
            self.first_newcomer += 1
        return False

    def _is_owed(self, slot: int) -> bool:
        owed, arms = uint8s(self.owed, self.slots), self.bandit_of(slot)
        if owed[slot] and (self._status(slot) >= ABSENT or arm_at(arms, slot - arms._first_slot).shown):
            owed[slot] = 0
        return owed[slot] != 0

    def _start_trial(self, slot: int) -> int:
        uint8s(self.owed, self.slots)[slot], self.turn, self.on_trial = 0, 0, slot
        if int32s(self.newcomers, self.slots)[self.first_newcomer] == slot:
            self.first_newcomer += 1
        return self.on_trial

    def _status(self, slot: int) -> int:
        arms = self.bandit_of(slot)
        return statuses(arms)[slot - arms._first_slot]

    # Learning

    def learn_at_once(self, pick: tuple[int, int], reward: float, visitor: int) -> None:
        """Feedback for what `choose` just gave."""
        self.learn(pick[0], pick[1], 1.0, 0.0, reward, (NOW, NOW))

    def place(self, slot: int, worth: float, reward: float, is_heard: bool, visitor: int, position: int) -> None:
        """Count a pick of a slate as `worth` impressions: with its reward, or else as pending until `take`."""
        arms = self.bandit_of(slot)
        arm = slot - arms._first_slot
        if statuses(arms)[arm] != OPEN:
            is_refiled = (is_heard or arms._counts_pending) and not arms._half_life  # by counting it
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
        """Feedback for so many pending picks."""
        self._pending()[slot] -= picks
        self.learn(self.cluster(slot), slot, worth, worth, reward, self.noted(slot))

    def learn(self, cluster: int, slot: int, shown: float, held: float, reward: float, had: Propensities) -> None:
        """Add `shown` impressions and their reward. Policies that count pending picks have had `held` of them."""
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
        """Add past impressions and their reward. A level with a half-life gets them as they have `faded`."""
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
        """Correct the counts that the policy goes by. It is no feedback, and takes no time."""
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
        """Note a pick whose feedback is still to come."""
        self._pending()[slot] += 1
        self.learn(self.cluster(slot), slot, 0.0, -1.0, 0.0, self.noted(slot))

    @outlined
    def settle(self, slot: int, shown: float, reward: float) -> None:
        """Take feedback, for pending picks as far as there are any."""
        held = min(self._pending()[slot], int(shown))
        if held:
            self._pending()[slot] -= held
        had = self.noted(slot) if held or not shown else (NOW, NOW)
        self.learn(self.cluster(slot), slot, shown, float(held), reward, had)

    def up_to_date(self, number: int) -> Arms:
        arms = self.bandit(number)
        if arms._half_life and self.clock >= arms._faded_at + arms._half_life / FADES_PER_HALF_LIFE:
            _fade(arms, self.clock, self.rng())
        return arms

    # The catalogue

    @outlined
    def set_status(self, slot: int, status: int) -> None:
        """A cluster is as eligible as its most eligible item."""
        arms = self.bandit_of(slot)
        _set_status(arms, slot - arms._first_slot, status, self.rng())
        if self.bandit_count > 1:
            of_cluster = OPEN if arms.eligible_count else EXCLUDED if arms.count else ABSENT
            _set_status(self.bandit(0), self.cluster(slot), of_cluster, self.rng())

    def restock(self, slot: int, status: int) -> None:
        """A vacant slot opens for an item that arrives, or an open one closes."""
        self.set_status(slot, status)
        if status == OPEN and self.owes_trials:
            int32s(self.newcomers, self.slots)[self.newcomer_end], uint8s(self.owed, self.slots)[slot] = slot, 1
            self.newcomer_end += 1

    def offers(self, slot: int) -> bool:
        return self._status(slot) == OPEN

    def eligible_items(self) -> int:
        """Return the number of items that a pick may choose from."""
        count = 0
        for number in range(0 if self.bandit_count == 1 else 1, self.bandit_count):
            count += self.bandit(number).eligible_count
        return count

    def bandit(self, number: int) -> Arms:
        return read_arms(self.bandits, number, self.bandit_count)

    def bandit_of(self, slot: int) -> Arms:
        return self.bandit(0 if self.bandit_count == 1 else 1 + self.cluster(slot))

    def cluster(self, slot: int) -> int:
        return int32s(self.cluster_of, self.slots)[slot]

    def rng(self) -> Rng:
        return read_rng(self.rngs, 0, 2)

    def _pending(self) -> Any:
        return int32s(self.pending, self.slots)


_read_core = reader(Core)


@helper
def core_at(address: int) -> Core:
    return _read_core(address, 0, 1)


@helper
def select_in(arms: Arms, rng: Rng, is_narrowed: bool) -> int:
    if arms._select:
        return call_select(arms._select, (arms._policy, arms, rng))
    # A call would cost more than a uniform pick does.
    return arms.any_eligible(rng) if is_narrowed else arms._any_open(rng)


@helper
def refresh(arms: Arms, arm: int, rng: Rng) -> None:
    call_update(arms._update, (arms._policy, arms, arm, 0.0, 0.0, NOW, rng))


@helper
def _set_status(arms: Arms, arm: int, status: int, rng: Rng) -> None:
    before = statuses(arms)[arm]
    statuses(arms)[arm] = status
    change = (status != OPEN) - (before != OPEN)
    arms._barred += change
    arms.count += (status < ABSENT) - (before < ABSENT)
    if change and arms._update:
        refresh(arms, arm, rng)


@helper
def _count(arms: Arms, arm: int, shown: float, held: float, reward: float, propensity: float, rng: Rng) -> None:
    if arms._counts_pending:
        shown -= held
    if not arms._update or not (shown or reward):
        return
    counts = arm_at(arms, arm)
    counts.shown += shown
    counts.reward += reward
    if counts.reward > counts.shown:  # a click that came after its impression had faded
        arms.total += counts.reward - counts.shown
        counts.shown = counts.reward
    arms.total += shown
    call_update(arms._update, (arms._policy, arms, arm, shown, reward, propensity, rng))


@outlined
def _fade(arms: Arms, clock: float, rng: Rng) -> None:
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
    """Forget all counts, and introduce every arm to its policy."""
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
    core_at(address).restock(slot, OPEN)


@entry_point()
def set_statuses(address: int, slots: Any, status: int) -> None:
    for slot in slots:
        core_at(address).set_status(slot, status)
