"""Simulates a policy that uses the visitor's context, and the environments in which visitors differ."""

from collections import deque

import numpy as np
from scipy import sparse

from bandits.contextual.environments import Choices, Tastes
from bandits.contextual.model import Model
from bandits.engine.environments import Item
from bandits.kernels.layout import EXCLUDED, OPEN
from bandits.kernels.structs import Record, dtype_of
from bandits.learner import Visitor

from ..arrays import Floats, Ints
from ..schema.features import Pool
from .cells import Cell
from .horizon import Horizon
from .simulator import EnvironmentFactory, Simulator


class ModelSimulator(Simulator):
    """Runs the contextual learner, or in its place a plain-Python policy that asks for the visitor."""

    def __init__(
        self,
        cell: Cell,
        initial: Model,
        item_count: int,
        horizon: Horizon,
        pool: Pool,
        environment: EnvironmentFactory | None = None,
    ) -> None:
        """Each replicate starts from a copy of the `initial` model, whose first slots hold the items."""
        self._initial, self.pool = initial, pool
        self.model = initial.copy()
        self.model.meet(pool.rows)
        self.is_plain_python = cell.is_plain_python
        super().__init__(cell, None, item_count, horizon.stop, horizon.schedule, horizon.factors, environment)

    def make_learner(self, labels: Ints | None, item_count: int) -> tuple[Record, np.ndarray]:
        if self.is_plain_python:
            made = super().make_learner(None, item_count)
            self.engine.described = self._cell.described
            return made
        self.order = np.arange(item_count)
        self.items = np.zeros(item_count, dtype_of(Item))
        return self.model.record, self.model.arrays["rngs"]

    def restart(self, streams: np.ndarray, counts: Floats | None) -> None:
        if self.is_plain_python:
            super().restart(streams, None)
            self._pass_visitors()
        else:
            self.model.set_state(*self._initial.state())
            self.model.arrays["rngs"][:] = streams

    def _pass_visitors(self) -> None:
        """Give a plain-Python policy the visitor of each pick, and the same one again with that pick's feedback."""
        instance, fields = self.engine.instances[0], self.environment.fields
        awaiting_feedback = deque[Visitor]()

        def ask(*_: object) -> int:
            instance.visitor = self.pool.visitor(int(fields["visitor"]) if "visitor" in fields.dtype.names else 0)
            awaiting_feedback.append(instance.visitor)
            return instance.ask()

        def tell(arm: int, reward: float) -> int:
            instance.visitor = awaiting_feedback.popleft()
            return instance.tell(arm, reward)

        self._callbacks = ask, tell  # the kernels hold only their ids
        state = self.engine.levels[0].state
        state["_ask"][0], state["_tell"][0] = id(ask), id(tell)


class LinearWorld:
    """An environment in which an item's log odds are its `coefficients` times the visitor's true context."""

    def __init__(self, contexts: Floats, item_count: int) -> None:
        """`contexts` has shape (visitors, features). The `coefficients`, with shape (items, features), start at 0."""
        features = contexts.shape[1]
        self.coefficients = np.zeros((item_count, features), np.float32)
        # The kernels take a visitor as the number of its features, followed by (feature, value) pairs.
        self._rows = np.full((len(contexts), 1 + 2 * features), features, np.float32)
        self._rows[:, 1::2] = np.arange(features)
        self._rows[:, 2::2] = contexts

    def __call__(self, simulator: Simulator, common: dict[str, np.ndarray | int]) -> Record:
        return Record(
            Tastes,
            **common,
            factors=simulator.factors,
            positions=len(simulator.factors),
            traits=self._rows,
            row_length=self._rows.shape[1],
            visitors=len(self._rows),
            tastes=self.coefficients,
            width=self.coefficients.shape[1],
        )


class RealUsers:
    """An environment in which a policy learns from a resample's users, and is scored on the users left out."""

    def __init__(self, hits: sparse.csr_array) -> None:
        """`hits` has shape (users, items), and says which items each user chose."""
        self._hits = hits
        self._inside = np.zeros(hits.shape[0], np.int64)
        self._outside = np.zeros(hits.shape[0], np.int64)
        self._ask = self._fill_page  # bound once, since the kernels hold its id
        self.tallies = np.zeros((hits.shape[0], 2), np.int64)  # by user: pages scored, and hits in millionths

    def __call__(self, simulator: Simulator, common: dict[str, np.ndarray | int]) -> Record:
        assert isinstance(simulator, ModelSimulator)
        self._simulator = simulator
        self._page = np.zeros(len(simulator.factors), np.int64)
        return Record(
            Choices,
            **common,
            factors=simulator.factors,
            positions=len(simulator.factors),
            learner=simulator.model.address,
            starts=self._hits.indptr.astype(np.int64),
            chosen=np.asarray(self._hits.indices, np.int32),
            users=len(self.tallies),
            inside=self._inside,
            outside=self._outside,
            page=self._page,
            ask=id(self._ask) if simulator.is_plain_python else 0,
            tallies=self.tallies,
        )

    def _fill_page(self, user: int, _: float) -> int:
        """Have a plain-Python policy pick the page by which it is scored, for a user who was left out."""
        engine = self._simulator.engine
        instance = engine.instances[0]
        instance.visitor = self._simulator.pool.visitor(user)
        for position in range(len(self._page)):
            self._page[position] = instance.ask()
            engine.statuses[self._page[position]] = EXCLUDED
        engine.statuses[self._page] = OPEN
        return 0

    def set_resample(self, multiplicity: Ints) -> None:
        """Set the resample, given how many times each user is in it."""
        left_out = np.flatnonzero(multiplicity == 0)
        self._inside[:] = np.repeat(np.arange(len(multiplicity)), multiplicity)
        self._outside[: len(left_out)] = left_out
        self._simulator.environment.fields["left_out"] = len(left_out)
