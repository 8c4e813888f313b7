"""Runs the simulation loop, in which a learner picks items, an environment responds, and feedback follows a schedule.

The loop is compiled for each pair of learner and environment classes, whose instances are records as in
`kernels.structs`. Visitors are numbers, and items are known by slot.

A learner has `listens`, `takes_sums`, `choose`, `learn_at_once`, `choose_slate`, `place`, `take` and `restock`; see
`steps.Core`.

An environment has four methods. `arrive()` returns the next visitor. `fill(learner, page, slate, visitor)` has the
learner choose among the items that this visitor may see. `show(slot, position)` returns whether there was data left for
the impression, and its score. `respond(slot, position)` returns the reward that the learner gets to see.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.core.compiler_lock import global_compiler_lock

from tlbandit.errors import InputError

from ..kernels.jit import Kernel, entry_point, helper
from ..kernels.memory import caller, float64s, int64s, uint8s
from ..kernels.structs import Address, Int32, Record, dtype_of, reader, struct_of
from .environments import Unrestricted

_MOST_UNDER_WAY = 30_000_000  # At most this many impressions may await their feedback, which bounds the queue's memory.


class Stopped(Exception):
    """Raised by a simulation when another thread has asked it to end early."""


@dataclass(frozen=True)
class Schedule:
    """Says how many items a simulated round shows, and when the learner receives the feedback on them."""

    slate: int = 1  # Each round's page shows this many distinct items.
    batch: int = 1  # The learner receives feedback only once in this many rounds.
    delay: int = 0  # It then receives only the feedback that is at least this many rounds old.


class _Feedback:
    """A queued reward that the learner has yet to receive, for one pick or for all of a batch's picks of one item."""

    reward: float
    worth: float  # This is the number of impressions that the picks count as.
    batch: int  # The feedback is delivered at the end of the batch with this number.
    picks: Int32
    slot: Int32
    visitor: Int32
    position: Int32


_read_feedback = reader(_Feedback)


class Change:
    """A scheduled change of the catalogue: just before this `round`, the item in the `slot` gets this `status`."""

    round: int
    slot: int
    status: int


_read_change = reader(Change)


class _Run:
    """The state of the simulation loop: its schedule, its queue of delayed feedback, and its catalogue changes."""

    slate: int
    batch: int
    delay: int
    picks_at_once: int  # This says whether a round is one unrestricted pick, whose feedback follows at once.
    stop: Address  # This points to a flag that another thread sets to end the simulation.
    page: Address  # This holds the slots that were picked in this round.
    worths: Address  # This holds the number of impressions that a pick counts as in each position.
    queue: Address  # This is a ring buffer of the feedback that has yet to be delivered.
    capacity: int
    latest: Address  # This holds the number of each slot's latest entry in the queue, counted from 1.
    slots: int
    sent: int  # This many entries have been put in the queue.
    heard: int  # This many entries have been delivered.
    batches: int  # This many batches have ended.
    rounds_left: int  # This many rounds remain in the current batch.
    arrives_in: int  # This round's feedback is delivered at the end of the batch with this number.
    arrival_left: int  # After this many rounds, `arrives_in` moves on to the next batch.
    changes: Address  # This holds the planned `Change` records, sorted by round.
    change_count: int
    next_change: int
    round: int
    trace: Address  # This has a row of (slot, reward, score) for each pick.
    traced: int

    def note(self, slot: int, reward: float, score: float) -> None:
        """Append one pick's slot, observed reward and score to the trace of the simulation."""
        row = float64s(self.trace + 24 * self.traced, 3)
        row[0], row[1], row[2], self.traced = slot, reward, score, self.traced + 1

    def send(self, slot: int, worth: float, reward: float, visitor: int, position: int, is_summed: bool) -> None:
        """Queue one pick's feedback for later delivery to the learner. The pick counts as `worth` impressions.

        If `is_summed` is set, it is added to any queued feedback on the same slot that is due in the same batch.
        """
        latest = int64s(self.latest, self.slots)
        if is_summed and latest[slot] > self.heard:
            feedback = _read_feedback(self.queue, (latest[slot] - 1) & (self.capacity - 1), self.capacity)
            if feedback.batch == self.arrives_in:
                feedback.picks += 1
                feedback.worth += worth
                feedback.reward += reward
                return
        feedback = _read_feedback(self.queue, self.sent & (self.capacity - 1), self.capacity)
        feedback.slot, feedback.picks, feedback.worth, feedback.reward = slot, 1, worth, reward
        feedback.batch, feedback.visitor, feedback.position = self.arrives_in, visitor, position
        self.sent += 1
        latest[slot] = self.sent

    def end_round(self, learner: Any) -> None:
        """Count one round as finished. If that ends a batch, deliver all the feedback that is due to the `learner`."""
        self.arrival_left -= 1
        if not self.arrival_left:
            self.arrives_in, self.arrival_left = self.arrives_in + 1, self.batch
        self.rounds_left -= 1
        if not self.rounds_left:
            while self.heard < self.sent:
                feedback = _read_feedback(self.queue, self.heard & (self.capacity - 1), self.capacity)
                if feedback.batch > self.batches:
                    break
                learner.take(
                    feedback.slot, feedback.picks, feedback.worth, feedback.reward, feedback.visitor, feedback.position
                )
                self.heard += 1
            self.batches, self.rounds_left = self.batches + 1, self.batch


@helper
def _loop(learner: Any, environment: Any, run: _Run, rounds: int, at_once: bool, traces: bool) -> float:
    """Simulate this many `rounds`, or fewer if the environment's data runs out, and return the sum of their scores.

    `at_once` takes the fast path for one pick a round with immediate feedback. `traces` records every pick.
    """
    earned, stop, page, listens = 0.0, uint8s(run.stop, 1), int64s(run.page, run.slate), learner.listens
    worths, is_heard, is_summed = float64s(run.worths, run.slate), run.batch == 1 and not run.delay, learner.takes_sums
    # `stop` is checked once in this many rounds. A learner that ignores feedback is fast, and needs fewer checks.
    step = 16 if listens else 2**16
    for start in range(0, rounds, step):
        if stop[0]:
            raise Stopped
        for _ in range(min(step, rounds - start)):
            visitor, pick = environment.arrive(), (0, 0)
            length = 1
            if at_once:
                pick = learner.choose(visitor)
            else:
                length = environment.fill(learner, page, run.slate, visitor)
            for position in range(length):
                slot = pick[1] if at_once else page[position]
                is_shown, score = environment.show(slot, position)
                if not is_shown:
                    return earned
                earned += score
                reward = environment.respond(slot, position) if listens or traces else 0.0
                if traces:
                    run.note(slot, reward, score)
                if not at_once:
                    worth = worths[position] if is_summed else 1.0
                    learner.place(slot, worth, reward, is_heard, visitor, position)
                    if listens and not is_heard:
                        run.send(slot, worth, reward, visitor, position, is_summed and run.batch > 1)
                elif listens:
                    learner.learn_at_once(pick, reward, visitor)
            if not at_once and listens and not is_heard:
                run.end_round(learner)
    return earned


# With `at_once` a constant, the compiler drops all that a single pick does not need.
def _single_picks(learner: Any, environment: Any, run: _Run, rounds: int) -> float:
    """Simulate `rounds` of one pick each with immediate feedback, and return the sum of their scores."""
    return _loop(learner, environment, run, rounds, True, False)


def _pages(learner: Any, environment: Any, run: _Run, rounds: int) -> float:
    """Simulate `rounds` that may show several items or delay their feedback, and return the sum of their scores."""
    return _loop(learner, environment, run, rounds, False, False)


def _traced(learner: Any, environment: Any, run: _Run, rounds: int) -> float:
    """Simulate `rounds` while recording every pick in the run's trace, and return the sum of their scores."""
    return _loop(learner, environment, run, rounds, run.picks_at_once != 0, True)


def _restock(learner: Any, slot: int, status: int) -> None:
    """Tell the `learner` that the item in the `slot` has a new `status`, because it was added or removed."""
    learner.restock(slot, status)


@global_compiler_lock
@cache
def _compiled_restock(learner: Any) -> Kernel:
    """Return the kernel that adds or removes an item, compiled for the numba type `learner`."""
    name = learner.name if learner.name.startswith("bandits.") else None
    return Kernel(_restock, types.void(learner, types.int64, types.int64), name)


@global_compiler_lock
@cache
def _compiled(loop: Any, learner: Any, environment: Any) -> Kernel:
    """Return the simulation function `loop`, compiled for the numba types `learner` and `environment`.

    It is cached on disk only if both classes are part of this package.
    """
    signature = types.float64(learner, environment, struct_of(_Run), types.int64)
    ours = all(kind.name.startswith("bandits.") for kind in (learner, environment))
    return Kernel(loop, signature, f"{learner.name}-{environment.name}" if ours else None)


_call_loop, _call_restock = caller(types.float64, *[types.int64] * 4), caller(types.void, *[types.int64] * 3)
_read_run = reader(_Run)


@entry_point(releases_gil=True)
def _play(
    loop: int, learner: int, environment: int, address: int, restock: int, stretches: np.ndarray, earned: np.ndarray
) -> None:
    """Simulate consecutive `stretches` of rounds, and write each one's total score into `earned`.

    Planned changes of the catalogue are applied when they fall due. `loop` and `restock` are the addresses of kernels,
    and `learner`, `environment` and `address` (of the `_Run`) are those of records.
    """
    run = _read_run(address, 0, 1)
    for stretch in range(len(stretches)):
        end, earned[stretch] = run.round + stretches[stretch], 0.0
        while run.round < end:
            until = end
            while run.next_change < run.change_count:
                change = _read_change(run.changes, run.next_change, run.change_count)
                if change.round > run.round:
                    until = min(end, change.round)
                    break
                _call_restock(restock, (learner, change.slot, change.status))
                run.next_change += 1
            earned[stretch] += _call_loop(loop, (learner, environment, address, until - run.round))
            run.round = until


class Simulation:
    """Runs one learner against one environment in compiled code, with feedback that follows a `Schedule`."""

    def __init__(
        self, learner: Record, environment: Record, schedule: Schedule, stop: np.ndarray, worths: np.ndarray
    ) -> None:
        """Allocate the queue of feedback, and compile the loop for this `learner` and `environment`.

        `stop` is an array of one byte: once another thread sets it, `advance` raises `Stopped`. `worths` says how many
        impressions a pick counts as in each position, shape (slate,).
        """
        under_way = (schedule.delay + schedule.batch) * schedule.slate
        if under_way > _MOST_UNDER_WAY:
            raise InputError(f"{under_way:,} impressions would await feedback; the limit is {_MOST_UNDER_WAY:,}")
        self._schedule, self._latest = schedule, np.zeros(int(learner.fields["slots"]), np.int64)
        capacity = 1 << under_way.bit_length()
        is_unrestricted = issubclass(environment.kind, Unrestricted)
        run = Record(
            _Run,
            **vars(schedule),
            picks_at_once=is_unrestricted and schedule == Schedule(),
            stop=stop,
            page=np.zeros(schedule.slate, np.int64),
            worths=worths,
            queue=np.zeros(capacity, dtype_of(_Feedback)),
            capacity=capacity,
            latest=self._latest,
            slots=len(self._latest),
        )
        self._records = learner, environment, run
        is_single = schedule == Schedule() or (schedule.slate == 1 and not learner.fields["listens"])
        loop = _compiled(_single_picks if is_single and is_unrestricted else _pages, learner.type, environment.type)
        self._addresses = loop.address, learner.address, environment.address, self._records[2].address
        self._restock = 0
        self.restart()

    def restart(self) -> None:
        """Go back to round 0, and drop the undelivered feedback and the planned changes. The learner is not reset."""
        run = self._records[2].fields
        run["heard"] = run["sent"]
        run["batches"] = run["round"] = run["change_count"] = run["next_change"] = 0
        batch, delay = self._schedule.batch, self._schedule.delay
        run["rounds_left"], run["arrives_in"], run["arrival_left"] = batch, delay // batch, batch - delay % batch

    def plan(self, changes: np.ndarray) -> None:
        """Schedule changes of the catalogue. Each row of `changes` is (round, slot, new status), sorted by round."""
        self._changes, run = np.ascontiguousarray(changes, np.int64), self._records[2].fields
        run["changes"], run["change_count"] = self._changes.ctypes.data, len(changes)
        self._restock = _compiled_restock(self._records[0].type).address

    def advance(self, stretches: np.ndarray) -> np.ndarray:
        """Simulate `stretches[i]` further rounds for each i in turn, and return the total score of each stretch."""
        earned = np.empty(len(stretches))
        _play(*self._addresses, self._restock, stretches, earned)
        return earned

    def trace(self, stretches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Simulate the `stretches` of rounds, and return each one's total score, and a record of every pick.

        The record has shape (picks, 3). Its columns are the slot, the reward that the learner got to see, and the
        score.
        """
        (learner, environment, run), earned = self._records, np.empty(len(stretches))
        picks = np.empty((stretches.sum() * self._schedule.slate, 3))
        run.fields["trace"], run.fields["traced"] = picks.ctypes.data, 0
        loop = _compiled(_traced, learner.type, environment.type)
        _play(loop.address, *self._addresses[1:], self._restock, stretches, earned)
        return earned, picks[: run.fields["traced"]]
