"""Simulates one cell's policy on the compiled bandit engine, one replicate at a time."""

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
from tlbandit.arrays import Floats, Ints
from tlbandit.errors import InputError

from .cells import Cell
from .seeds import PLAYING, SHUFFLING

# Every cell uses the same random streams, and making them holds the GIL, so they are cached by seed.
_cached_streams = lru_cache(maxsize=10_000)(random_streams)
_recorded_picks = ContextVar[list[Floats] | None]("recorded", default=None)


@contextmanager
def recording() -> Iterator[list[Floats]]:
    """Yield a list that collects the picks that this thread's simulators make within the context.

    Each call of `Simulator.advance` appends an array of shape (picks, 3), whose columns are the item, the reward that
    the policy observed, and the score that it was credited with.
    """
    recorded: list[Floats] = []
    token = _recorded_picks.set(recorded)
    try:
        yield recorded
    finally:
        _recorded_picks.reset(token)


# A function that returns a compiled environment's record, given the simulator and the fields common to all.
EnvironmentFactory = Callable[["Simulator", dict[str, np.ndarray | int]], Record]


class Simulator:
    """Runs one cell's policy against an environment. For each replicate, call `start`, `set_rates` and then `advance`.

    In the default environment, the probability of a click is the item's rate times its position's factor. The engine
    stores the items in slots, sorted by cluster, but the arrays that methods take and return are indexed by item.
    """

    order: Ints  # The number of the item in each slot.

    def __init__(
        self,
        cell: Cell,
        labels: Ints | None,
        item_count: int,
        stop: np.ndarray | None = None,
        schedule: Schedule | None = None,
        factors: Sequence[float] | Floats | None = None,
        environment: EnvironmentFactory | None = None,
    ) -> None:
        """Build the policy's learner and its environment.

        Args:
            cell: The policy and clustering to simulate.
            labels: Each item's cluster, or None for no clustering.
            item_count: The number of items.
            stop: An array of one byte, which another thread sets to cancel the run.
            schedule: The slate size, and the batching and delay of feedback.
            factors: The position bias, as a multiplier of the click rate for each position. The default is all ones.
            environment: Makes the environment, in place of the default one.
        """
        self._cell = cell
        self._labels = labels
        self._schedule = schedule or Schedule()
        self._stop = np.zeros(1, np.uint8) if stop is None else stop
        self._make_environment = environment or _rates_environment
        self.factors = np.ones(self._schedule.slate) if factors is None else np.array(factors, float)
        if not len(self.factors) == self._schedule.slate <= item_count:
            raise InputError(f"a slate of {self._schedule.slate:,} needs as many items, and a factor for each position")
        # As in a served bandit, an impression is weighted by its position's factor, scaled to a mean of 1.
        self._position_weights = self.factors / self.factors.mean()
        self._build(labels, item_count)

    def _build(self, labels: Ints | None, item_count: int) -> None:
        """Create the learner, the environment and the compiled simulation for items with these cluster `labels`."""
        learner, rngs = self.make_learner(labels, item_count)
        self.environment = self._make_environment(self, {"items": self.items, "slots": item_count, "rngs": rngs})
        self._simulation = Simulation(learner, self.environment, self._schedule, self._stop, self._position_weights)

    def make_learner(self, labels: Ints | None, item_count: int) -> tuple[Record, np.ndarray]:
        """Create the learner, and return its compiled record and the array that holds its random streams' state.

        This also sets `order`, and `items`, the array in which the environment keeps each slot's rates and picks.
        """
        sizes: Ints | int
        if labels is None:
            self.order = np.arange(item_count)
            sizes = item_count
        else:
            self.order, sizes = sort_by_cluster(labels)
        self.engine = Engine(self._cell.running_policy, sizes)
        if self._cell.described:
            clusters = None if labels is None else labels.tolist()
            self.engine.described = self._cell.described._replace(clusters=clusters).at(self.order)
        self.items = self.engine.totals.view(dtype_of(Item))
        return self.engine.record, self.engine.rngs

    def start(self, seed: int, *replicate: int, counts: Floats | None = None) -> None:
        """Reset the simulation for a new replicate, whose random numbers depend only on `seed` and `replicate`.

        For a warm start, `counts` has shape (items, 2) and holds each item's impressions and total reward. A
        plain-Python policy cannot take counts, so it always starts cold. If the clustering is a shuffled control, each
        replicate gets a new permutation of the cluster labels.
        """
        if self._labels is not None and self._cell.method.shuffled:
            shuffled_labels = np.random.default_rng([seed, SHUFFLING, *replicate]).permutation(self._labels)
            self._build(shuffled_labels, len(shuffled_labels))
        self._simulation.restart()
        with blaming_own_code(self._cell):
            self.restart(_cached_streams((seed, PLAYING, *replicate)), counts)

    def restart(self, streams: np.ndarray, counts: Floats | None) -> None:
        """Reset the learner with these random `streams`, and warm-start it from any `counts`, of shape (items, 2)."""
        self.engine.restart(streams)
        if counts is not None and not self._cell.is_plain_python:
            slot_counts = counts[self.order]
            serve.warm_start(self.engine, np.arange(len(counts)), slot_counts, slot_counts)

    def set_availability(self, starts: Ints, ends: Ints) -> None:
        """Make each item available from its round in `starts` up to, but not including, its round in `ends`.

        Both arrays have shape (items,). At least one item must be available in every round.
        """
        starts = starts[self.order]
        ends = ends[self.order]
        slots = np.arange(len(self.order))
        is_ever_available = starts < ends
        starts_unavailable = (starts > 0) | ~is_ever_available

        def status_changes(rounds: Ints, status: int) -> Ints:
            """Return a row of (round, slot, status) for every slot."""
            return np.column_stack([rounds, slots, np.full(len(slots), status)])

        vacancies = status_changes(np.zeros_like(starts), VACANT)[starts_unavailable]
        arrivals = status_changes(starts, OPEN)[starts_unavailable & is_ever_available]
        expiries = status_changes(ends, ABSENT)[is_ever_available]
        changes = np.concatenate([vacancies, arrivals, expiries])
        by_round = np.argsort(changes[:, 0], kind="stable")
        self._simulation.plan(changes[by_round])

    def set_rates(self, rates: Floats) -> None:
        """Set the click rates, of shape (2, items). Row 0 generates the policy's feedback, and row 1 scores it."""
        load_rates(self.items, self.order, rates)

    def advance(self, stretches: Ints) -> Floats:
        """Simulate consecutive blocks of rounds, whose lengths are `stretches`, and return each block's total score."""
        with blaming_own_code(self._cell):
            recorded = _recorded_picks.get()
            if recorded is None:
                return self._simulation.advance(stretches)
            earned, picks = self._simulation.trace(stretches)
            picked_items = self.order[picks[:, 0].astype(int)]
            recorded.append(np.column_stack([picked_items, picks[:, 1:]]))
            return earned

    def take_picks(self) -> Ints:
        """Return how often each item was picked since the last call, with shape (items,)."""
        picks = np.empty(len(self.order), np.int64)
        collect_picks(self.items, self.order, picks)
        return picks


def _rates_environment(simulator: Simulator, common: dict[str, np.ndarray | int]) -> Record:
    """Return the default environment, in which an item's click rate is the same for every visitor."""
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
