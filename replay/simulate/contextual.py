"""The simulator for policies that use the visitor's context, and two environments in which visitors differ."""

from collections import deque

import numpy as np
from scipy import sparse

from bandits.engine.environments import Item
from bandits.kernels.layout import EXCLUDED, OPEN
from bandits.kernels.structs import Record, dtype_of
from bandits.learners.contextual.environments import Choices, LogisticVisitors
from bandits.learners.contextual.model import Model
from bandits.request import Visitor
from tlbandit.arrays import Floats, Ints

from ..schema.features import Pool
from .cells import Cell
from .horizon import Horizon
from .linear_bandits import CONTEXT, design_matrix
from .simulator import EnvironmentFactory, Simulator


class ModelSimulator(Simulator):
    """Simulates a policy that sees each visitor's context: the built-in contextual bandit, or a plain-Python policy.

    "Model" is the bandit's own `Model`, which learns during the run. It is not the log's reward model: the rewards come
    from the environment. A plain-Python policy gets the context through its `visitor` argument.
    """

    def __init__(
        self,
        cell: Cell,
        initial: Model,
        item_count: int,
        horizon: Horizon,
        pool: Pool,
        environment: EnvironmentFactory | None = None,
    ) -> None:
        """Set up a simulation in which visitors come from `pool`, and each replicate starts from the `initial` model.

        That model is not changed. Its first `item_count` slots must hold the items, in order.
        """
        self._initial = initial
        self.pool = pool
        self.model = initial.copy()
        self.model.set_visitors(pool.rows, pool.pair_values)
        self._design = design_matrix(pool.attributes, pool.origin) if cell.is_linear_bandit else None
        self.is_plain_python = cell.is_plain_python
        super().__init__(cell, None, item_count, horizon.stop, horizon.schedule, horizon.factors, environment)

    def make_learner(self, labels: Ints | None, item_count: int) -> tuple[Record, np.ndarray]:
        """Set `order` and `items`, and return the learner's record and random streams. `labels` is ignored."""
        if self.is_plain_python:
            record, rngs = super().make_learner(None, item_count)
            self.engine.described = self._cell.described
            return record, rngs
        self.order = np.arange(item_count)
        self.items = np.zeros(item_count, dtype_of(Item))
        return self.model.record, self.model.arrays["rngs"]

    def restart(self, streams: np.ndarray, counts: Floats | None) -> None:
        """Reset the learner to its initial state, with these random `streams`. `counts` is ignored."""
        if self.is_plain_python:
            super().restart(streams, None)
            self._pass_visitors()
        else:
            self.model.set_state(*self._initial.state())
            self.model.arrays["rngs"][:] = streams

    def visitor(self, number: int) -> Visitor:
        """Return the `visitor` argument that a plain-Python policy gets for visitor `number` of the pool.

        For `linucb` and `lints`, it holds only the visitor's context vector.
        """
        return self.pool.visitor(number) if self._design is None else {CONTEXT: self._design[number]}

    def _pass_visitors(self) -> None:
        """Install callbacks that give a plain-Python policy the visitor of each pick, and again with its feedback."""
        instance = self.engine.instances[0]
        fields = self.environment.fields
        awaiting_feedback = deque[Visitor]()

        def ask(*_: object) -> int:
            visitor_number = int(fields["visitor"]) if "visitor" in fields.dtype.names else 0
            instance.visitor = self.visitor(visitor_number)
            awaiting_feedback.append(instance.visitor)
            return instance.ask()

        def tell(arm: int, reward: float) -> int:
            instance.visitor = awaiting_feedback.popleft()
            return instance.tell(arm, reward)

        self._callbacks = ask, tell  # The kernels hold only their ids, so this keeps them alive.
        state = self.engine.levels[0].state
        state["_ask"][0] = id(ask)
        state["_tell"][0] = id(tell)


class LinearWorld:
    """An environment with logistic clicks: P(click | visitor, item) = sigmoid(contexts[visitor] @ coefficients[item]).

    The position's factor multiplies that probability. Write to `coefficients` in place, since compiled code reads it.
    """

    def __init__(self, contexts: Floats, item_count: int) -> None:
        """Store `contexts`, of shape (visitors, features), and zero `coefficients`, of shape (items, features)."""
        features = contexts.shape[1]
        self.coefficients = np.zeros((item_count, features), np.float32)
        # The kernels take a visitor as the number of its features, followed by (feature, value) pairs.
        self._rows = np.full((len(contexts), 1 + 2 * features), features, np.float32)
        self._rows[:, 1::2] = np.arange(features)
        self._rows[:, 2::2] = contexts

    def __call__(self, simulator: Simulator, common: dict[str, np.ndarray | int]) -> Record:
        """Return this environment's compiled record for `simulator`, given the fields `common` to all environments."""
        return Record(
            LogisticVisitors,
            **common,
            factors=simulator.factors,
            positions=len(simulator.factors),
            contexts=self._rows,
            row_length=self._rows.shape[1],
            visitors=len(self._rows),
            coefficients=self.coefficients,
            width=self.coefficients.shape[1],
        )


class RealUsers:
    """An environment in which a policy learns from a bootstrap resample of users, and is scored on those left out.

    Attributes:
        tallies: An array of shape (users, 2), summed over all replicates. It holds how many pages were scored on each
            user, and the hits on those pages, weighted by position and multiplied by a million.
    """

    def __init__(self, hits: sparse.csr_array) -> None:
        """Store `hits`, a 0/1 matrix of shape (users, items) that says which items each user chose."""
        self._hits = hits
        self._inside = np.zeros(hits.shape[0], np.int64)
        self._outside = np.zeros(hits.shape[0], np.int64)
        self._ask = self._fill_page  # The kernels hold only its id, so this keeps the bound method alive.
        self.tallies = np.zeros((hits.shape[0], 2), np.int64)

    def __call__(self, simulator: Simulator, common: dict[str, np.ndarray | int]) -> Record:
        """Return this environment's compiled record for `simulator`, given the fields `common` to all environments."""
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
        """Have a plain-Python policy pick a page of distinct items for a left-out `user`, and store it for scoring.

        Compiled code calls this with a second argument and expects a result. Neither is used, and the result is 0.
        """
        engine = self._simulator.engine
        instance = engine.instances[0]
        instance.visitor = self._simulator.visitor(user)
        for position in range(len(self._page)):
            self._page[position] = instance.ask()
            engine.statuses[self._page[position]] = EXCLUDED
        engine.statuses[self._page] = OPEN
        return 0

    def set_resample(self, multiplicity: Ints) -> None:
        """Choose the users to learn from and to score on, given how many times each user is in the resample."""
        left_out = np.flatnonzero(multiplicity == 0)
        self._inside[:] = np.repeat(np.arange(len(multiplicity)), multiplicity)
        self._outside[: len(left_out)] = left_out
        self._simulator.environment.fields["left_out"] = len(left_out)
