"""Plays one cell's policy on the compiled engine, a replicate at a time."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache

import numpy as np

from bandits.engine import serve
from bandits.engine.engine import Engine, sort_by_cluster
from bandits.engine.environments import Item, Rates, collect_picks, load_rates
from bandits.engine.simulate import Schedule, Simulation, Stopped
from bandits.kernels.layout import ABSENT, OPEN, VACANT
from bandits.kernels.rng import random_streams
from bandits.kernels.structs import Record, dtype_of
from tlbandit.errors import InputError

from .cells import Cell
from .seeds import PLAYING, SHUFFLING

# Every cell uses the same ones, and making them holds the GIL.
_streams = lru_cache(10_000)(random_streams)
_recorded = ContextVar[list[np.ndarray] | None]("recorded", default=None)


@contextmanager
def recording() -> Iterator[list[np.ndarray]]:
    """Collect every pick that this thread's simulators make, as arrays whose rows are (item, reward, score)."""
    token = _recorded.set(parts := list[np.ndarray]())
    try:
        yield parts
    finally:
        _recorded.reset(token)


# Makes an environment's record for a simulator, given the fields that every environment has.
EnvironmentFactory = Callable[["Simulator", dict[str, np.ndarray | int]], Record]


class Simulator:
    """Runs one cell's policy. By default each item has a click rate, which its position's factor multiplies."""

    order: np.ndarray  # the item in each slot

    def __init__(
        self,
        cell: Cell,
        labels: np.ndarray | None,
        item_count: int,
        stop: np.ndarray | None = None,
        schedule: Schedule | None = None,
        factors: Sequence[float] | np.ndarray | None = None,
        environment: EnvironmentFactory | None = None,
    ) -> None:
        """`labels` are the items' clusters. Another thread can end a run by setting the one byte of `stop`."""
        self._cell = cell
        self._labels = labels
        self._schedule = schedule or Schedule()
        self._stop = np.zeros(1, np.uint8) if stop is None else stop
        self._make_environment = environment or _rates_environment
        self.factors = np.ones(self._schedule.slate) if factors is None else np.array(factors, float)
        if not len(self.factors) == self._schedule.slate <= item_count:
            raise InputError(f"a slate of {self._schedule.slate:,} needs as many items, and a factor for each position")
        # As in a served bandit, an impression counts by its position's worth, and the average position for 1.
        self._worths = self.factors / self.factors.mean()
        self._arrange(labels, item_count)

    def _arrange(self, labels: np.ndarray | None, item_count: int) -> None:
        learner, rngs = self.make_learner(labels, item_count)
        self.environment = self._make_environment(self, {"items": self.items, "slots": item_count, "rngs": rngs})
        self._simulation = Simulation(learner, self.environment, self._schedule, self._stop, self._worths)

    def make_learner(self, labels: np.ndarray | None, item_count: int) -> tuple[Record, np.ndarray]:
        """Return the learner's record and its random streams, and set `order` and `items`."""
        self.order, sizes = (np.arange(item_count), item_count) if labels is None else sort_by_cluster(labels)
        self.engine = Engine(self._cell.running_policy, sizes)
        if described := self._cell.described:
            self.engine.described = described._replace(clusters=None if labels is None else labels.tolist()).at(
                self.order
            )
        self.items = self.engine.totals.view(dtype_of(Item))
        return self.engine.record, self.engine.rngs

    def start(self, seed: int, *replicate: int, counts: np.ndarray | None = None) -> None:
        """Begin a replicate. A warm start's `counts` have shape (items, 2): impressions and total reward.

        A plain-Python policy cannot take counts, so it always starts cold.
        """
        if self._labels is not None and self._cell.method.shuffled:
            dealt = np.random.default_rng([seed, SHUFFLING, *replicate]).permutation(self._labels)
            self._arrange(dealt, len(dealt))
        self._simulation.restart()
        with blaming_own_code(self._cell):
            self.restart(_streams((seed, PLAYING, *replicate)), counts)

    def restart(self, streams: np.ndarray, counts: np.ndarray | None) -> None:
        self.engine.restart(streams)
        if counts is not None and not self._cell.is_plain_python:
            serve.warm_start(self.engine, np.arange(len(counts)), *[counts[self.order]] * 2)

    def set_lives(self, starts: np.ndarray, ends: np.ndarray) -> None:
        """Put each item on offer from its round in `starts` until its round in `ends`. Some item must always be."""
        starts, ends, slots = starts[self.order], ends[self.order], np.arange(len(self.order))
        is_late = (starts > 0) | (starts >= ends)
        steps = [
            (0 * starts, VACANT, is_late),
            (starts, OPEN, is_late & (starts < ends)),
            (ends, ABSENT, starts < ends),
        ]
        changes = np.concatenate(
            [np.column_stack([rounds, slots, np.full(len(slots), status)])[rows] for rounds, status, rows in steps]
        )
        self._simulation.plan(changes[np.argsort(changes[:, 0], kind="stable")])

    def set_rates(self, rates: np.ndarray) -> None:
        """Set the click rates, with shape (2, items): those that the policy learns from, and those that score it."""
        load_rates(self.items, self.order, rates)

    def advance(self, stretches: np.ndarray) -> np.ndarray:
        """Play each stretch of rounds, and return what it earned."""
        with blaming_own_code(self._cell):
            if (parts := _recorded.get()) is None:
                return self._simulation.advance(stretches)
            earned, picks = self._simulation.trace(stretches)
            parts.append(np.column_stack([self.order[picks[:, 0].astype(int)], picks[:, 1:]]))
            return earned

    def take_picks(self) -> np.ndarray:
        """Return how often each item was picked since the last call."""
        picks = np.empty(len(self.order), np.int64)
        collect_picks(self.items, self.order, picks)
        return picks


def _rates_environment(simulator: Simulator, common: dict[str, np.ndarray | int]) -> Record:
    return Record(Rates, **common, factors=simulator.factors, positions=len(simulator.factors))


@contextmanager
def blaming_own_code(cell: Cell) -> Iterator[None]:
    """Turn an exception from a policy that the user wrote into an `InputError` that names the policy."""
    try:
        yield
    except Exception as error:
        if isinstance(error, Stopped) or not cell.own_code:
            raise
        frame = traceback.extract_tb(error.__traceback__)[-1]
        # Compiled code leaves no frames.
        place = f" at {frame.filename}, line {frame.lineno}" if cell.is_plain_python else ""
        raise InputError(f"policy {cell.policy_name} failed{place}: {error!r}") from error
