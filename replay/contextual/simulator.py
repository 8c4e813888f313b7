"""Plays a contextual learner's model, a replicate at a time."""

from collections import deque

import numpy as np
from scipy import sparse

from bandits.contextual.environments import Choices, Tastes
from bandits.contextual.model import Model
from bandits.engine.environments import Item
from bandits.kernels.layout import EXCLUDED, OPEN
from bandits.kernels.structs import Record, dtype_of
from bandits.learner import Visitor

from ..simulate.cells import Cell
from ..simulate.protocol import Protocol
from ..simulate.simulator import Simulator
from .inputs import Pool


class ModelSimulator(Simulator):
    """Each replicate starts from the model `first`, whose first slots hold the items. All visitors are alike.

    A plain-Python policy that asks for the visitor plays in the model's place.
    """

    def __init__(self, cell: Cell, first: Model, item_count: int, protocol: Protocol, pool: Pool) -> None:
        self._first, self.model, self._pool = first, first.copy(), pool
        self.model.meet(pool.rows)
        super().__init__(cell, None, item_count, protocol.stop, protocol.schedule, protocol.factors)

    def make_learner(self, labels: np.ndarray | None, item_count: int) -> tuple[Record, np.ndarray]:
        if self._cell.is_plain_python:
            made = super().make_learner(None, item_count)
            self.engine.described = self._cell.described
            return made
        self.order, self.items = np.arange(item_count), np.zeros(item_count, dtype_of(Item))
        return self.model.record, self.model.arrays["rngs"]

    def restart(self, streams: np.ndarray, counts: np.ndarray | None) -> None:
        if self._cell.is_plain_python:
            super().restart(streams, None)
            self._introduce_visitors()
        else:
            self.model.set_state(*self._first.state())
            self.model.arrays["rngs"][:] = streams

    def _introduce_visitors(self) -> None:
        """Feedback comes in the order of the picks, however late."""
        instance, waiting, fields = self.engine.instances[0], deque[Visitor](), self.environment.fields

        def ask(*_: object) -> int:
            instance.visitor = self._pool.visitor(int(fields["visitor"]) if "visitor" in fields.dtype.names else 0)
            waiting.append(instance.visitor)
            return instance.ask()

        def tell(arm: int, reward: float) -> int:
            instance.visitor = waiting.popleft()
            return instance.tell(arm, reward)

        self._callbacks, state = (ask, tell), self.engine.levels[0].state
        state["_ask"][0], state["_tell"][0] = id(ask), id(tell)


class TasteSimulator(ModelSimulator):
    """In a world whose truth is linear in each visitor's `traits`."""

    def __init__(
        self,
        cell: Cell,
        first: Model,
        item_count: int,
        protocol: Protocol,
        pool: Pool,
        traits: np.ndarray,
        shares: np.ndarray | None = None,
        kind_of: np.ndarray | None = None,
    ) -> None:
        """`shares` are of the positions that make up an average one, and `kind_of` is by visitor."""
        self._traits, self._kind_of = traits, np.zeros(len(traits), np.int64) if kind_of is None else kind_of
        self.mix = np.array([[0.0, share] for share in ([1.0] if shares is None else shares)])
        self.ratios = np.ones((self._kind_of.max() + 1, item_count))
        self.tastes = np.zeros((item_count, int(traits[:, 1::2].max()) + 1), np.float32)
        super().__init__(cell, first, item_count, protocol, pool)

    def make_environment(self, **common: np.ndarray | int) -> Record:
        return Record(
            Tastes,
            **common,
            factors=self._factors,
            positions=self._schedule.slate,
            mix=self.mix,
            parts=len(self.mix),
            kind_of=self._kind_of,
            ratios=self.ratios,
            kinds=len(self.ratios),
            traits=self._traits,
            row_length=self._traits.shape[1],
            visitors=len(self._traits),
            tastes=self.tastes,
            width=self.tastes.shape[1],
            amounts=self.model.core["amounts"],
        )

    def set_tastes(self, tastes: np.ndarray) -> None:
        """[item, trait]"""
        self.tastes[:] = tastes[:, : self.tastes.shape[1]]


class ChoiceSimulator(ModelSimulator):
    """Among users, of whom `hits` says what they chose."""

    def __init__(self, cell: Cell, first: Model, protocol: Protocol, pool: Pool, hits: sparse.csr_array) -> None:
        self._hits, self._users = hits, np.zeros((2, hits.shape[0]), np.int64)
        self._page, self._ask = np.zeros(protocol.schedule.slate, np.int64), self._page_for
        self.tallies = np.zeros((hits.shape[0], 2), np.int64)
        super().__init__(cell, first, hits.shape[1], protocol, pool)

    def make_environment(self, **common: np.ndarray | int) -> Record:
        return Record(
            Choices,
            **common,
            factors=self._factors,
            positions=self._schedule.slate,
            learner=self.model.address,
            starts=self._hits.indptr.astype(np.int64),
            chosen=np.asarray(self._hits.indices, np.int32),
            users=len(self.tallies),
            inside=self._users[0],
            outside=self._users[1],
            page=self._page,
            ask=id(self._ask) if self._cell.is_plain_python else 0,
            tallies=self.tallies,
        )

    def _page_for(self, user: int, _: float) -> int:
        instance, statuses = self.engine.instances[0], self.engine.statuses
        instance.visitor = self._pool.visitor(user)
        for position in range(len(self._page)):
            self._page[position] = instance.ask()
            statuses[self._page[position]] = EXCLUDED
        statuses[self._page] = OPEN
        return 0

    def set_resample(self, drawn: np.ndarray) -> None:
        """How often each user is in it."""
        outside = np.flatnonzero(drawn == 0)
        self._users[0], self._users[1, : len(outside)] = np.repeat(np.arange(len(drawn)), drawn), outside
        self.environment.fields["left_out"] = len(outside)
