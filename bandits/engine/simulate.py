"""The simulator's one loop: a learner meets an environment, on a schedule.

It is compiled for each pair of classes, whose records are as in `kernels.structs`. Visitors and items are numbers.

A learner has `listens`, `takes_sums`, `choose`, `learn_at_once`, `choose_slate`, `place`, `take` and `restock`; see
`steps.Core`.

An environment has `arrive()`, which gives the visitor; `fill(learner, page, slate, visitor)`, which has the learner
choose among the items that this visitor may see; `show(slot, position)`, which gives False once the data has run out,
and the impression's score; and `respond(slot, position)`, the reward that the learner gets to see.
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

_MOST_UNDER_WAY = 30_000_000


class Stopped(Exception):
    """Another thread asked the simulation to end."""


@dataclass(frozen=True)
class Schedule:
    slate: int = 1  # distinct items on each round's page
    batch: int = 1  # the learner hears only after every so many rounds
    delay: int = 0  # and then only of rounds that are at least this old


class _Feedback:
    """On one pick, or on all of a batch's picks of one item."""

    reward: float
    worth: float
    batch: int  # after which it is heard
    picks: Int32
    slot: Int32
    visitor: Int32
    position: Int32


_read_feedback = reader(_Feedback)


class Change:
    """An item comes or goes before a round."""

    round: int
    slot: int
    status: int


_read_change = reader(Change)


class _Run:
    slate: int
    batch: int
    delay: int
    picks_at_once: int  # whether a round is one unrestricted pick, whose feedback follows at once
    stop: Address  # of a flag
    page: Address  # this round's slots
    worths: Address  # by position
    queue: Address  # a ring of the feedback that is under way
    capacity: int
    latest: Address  # by slot: its last place in the queue, counted from 1
    slots: int
    sent: int  # feedback, as is the next
    heard: int
    batches: int  # that have ended
    rounds_left: int  # in this batch
    arrives_in: int  # the batch after which this round's feedback is heard
    arrival_left: int  # the rounds for which that stays so
    changes: Address  # in order of time
    change_count: int
    next_change: int
    round: int
    trace: Address  # [pick, slot or reward or score]
    traced: int

    def note(self, slot: int, reward: float, score: float) -> None:
        row = float64s(self.trace + 24 * self.traced, 3)
        row[0], row[1], row[2], self.traced = slot, reward, score, self.traced + 1

    def send(self, slot: int, worth: float, reward: float, visitor: int, position: int, is_summed: bool) -> None:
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
    earned, stop, page, listens = 0.0, uint8s(run.stop, 1), int64s(run.page, run.slate), learner.listens
    worths, is_heard, is_summed = float64s(run.worths, run.slate), run.batch == 1 and not run.delay, learner.takes_sums
    step = 16 if listens else 2**16  # rounds between looks at `stop`; a learner that ignores feedback is quick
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
    return _loop(learner, environment, run, rounds, True, False)


def _pages(learner: Any, environment: Any, run: _Run, rounds: int) -> float:
    return _loop(learner, environment, run, rounds, False, False)


def _traced(learner: Any, environment: Any, run: _Run, rounds: int) -> float:
    return _loop(learner, environment, run, rounds, run.picks_at_once != 0, True)


def _restock(learner: Any, slot: int, status: int) -> None:
    learner.restock(slot, status)


@global_compiler_lock
@cache
def _compiled_restock(learner: Any) -> Kernel:
    name = learner.name if learner.name.startswith("bandits.") else None
    return Kernel(_restock, types.void(learner, types.int64, types.int64), name)


@global_compiler_lock
@cache
def _compiled(loop: Any, learner: Any, environment: Any) -> Kernel:
    signature = types.float64(learner, environment, struct_of(_Run), types.int64)
    ours = all(kind.name.startswith("bandits.") for kind in (learner, environment))
    return Kernel(loop, signature, f"{learner.name}-{environment.name}" if ours else None)


_call_loop, _call_restock = caller(types.float64, *[types.int64] * 4), caller(types.void, *[types.int64] * 3)
_read_run = reader(_Run)


@entry_point(releases_gil=True)
def _play(
    loop: int, learner: int, environment: int, address: int, restock: int, stretches: np.ndarray, earned: np.ndarray
) -> None:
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
    """`stop` is an array of one byte. Once another thread sets it, `advance` raises `Stopped`."""

    def __init__(
        self, learner: Record, environment: Record, schedule: Schedule, stop: np.ndarray, worths: np.ndarray
    ) -> None:
        """`worths` are what an impression counts for in each position."""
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
        """Drop the feedback that is under way, and the changes."""
        run = self._records[2].fields
        run["heard"] = run["sent"]
        run["batches"] = run["round"] = run["change_count"] = run["next_change"] = 0
        batch, delay = self._schedule.batch, self._schedule.delay
        run["rounds_left"], run["arrives_in"], run["arrival_left"] = batch, delay // batch, batch - delay % batch

    def plan(self, changes: np.ndarray) -> None:
        """Rows of a `Change`'s fields, in order of time."""
        self._changes, run = np.ascontiguousarray(changes, np.int64), self._records[2].fields
        run["changes"], run["change_count"] = self._changes.ctypes.data, len(changes)
        self._restock = _compiled_restock(self._records[0].type).address

    def advance(self, stretches: np.ndarray) -> np.ndarray:
        """Play each stretch of rounds in turn, and return what it earned."""
        earned = np.empty(len(stretches))
        _play(*self._addresses, self._restock, stretches, earned)
        return earned

    def trace(self, stretches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`advance`, and for each pick its slot, the reward that the learner got to see, and its score."""
        (learner, environment, run), earned = self._records, np.empty(len(stretches))
        picks = np.empty((stretches.sum() * self._schedule.slate, 3))
        run.fields["trace"], run.fields["traced"] = picks.ctypes.data, 0
        loop = _compiled(_traced, learner.type, environment.type)
        _play(loop.address, *self._addresses[1:], self._restock, stretches, earned)
        return earned, picks[: run.fields["traced"]]
