"""Prepares a log's visits for the compiled environment that replays them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from bandits.kernels.layout import NONE
from bandits.kernels.structs import Record
from bandits.learners.contextual.visits import ContextualVisits, CountingVisits
from tlbandit.arrays import Flags, Floats, Ints, group_rows

from ..logged.data import LoggedData
from ..logged.eligibility import Eligibility, Lists
from ..models.factors import MOST_EXPOSURES, Factors
from ..models.visit_sample import VisitSample
from .cells import Cell
from .simulator import Simulator


@dataclass(frozen=True)
class VisitPool:
    """The arrays that describe the visits, keyed by the fields of `bandits.learners.contextual.visits.Visits`."""

    fields: dict[str, np.ndarray | int]
    replayed_share: float  # After this share of the visits, the users' histories are reset to the log's end.

    @classmethod
    def of(
        cls, data: LoggedData, sample: VisitSample, replayed_share: float, has_fatigue: bool, hides_consumed: bool
    ) -> Self:
        """Collect each visit's eligible items, and its user's history if fatigue or consumption needs that."""
        rows = sample.visits
        no_lists = Lists.empty(len(data), data.item_count)
        eligibility = data.eligibility or Eligibility(no_lists, no_lists)
        fields: dict[str, np.ndarray | int] = {"visits": len(rows), "hides_consumed": hides_consumed}
        fields |= {"rows": sample.row_count, "row_of": sample.table_row.astype(np.int32)}
        for name, lists in (("candidate", eligibility.candidates), ("excluded", eligibility.excluded)):
            fields |= _list_fields(name, lists.ranks[lists.list_of[sample.rows]])
        fields["fatigue_length"] = MOST_EXPOSURES + 1 if has_fatigue else 0
        if has_fatigue or hides_consumed:
            return cls(fields | _histories(data, rows), replayed_share)
        return cls(fields | {"user_of": np.arange(len(rows), dtype=np.int32), "users": len(rows)}, replayed_share)


def _list_fields(name: str, lists: sparse.csr_array) -> dict[str, np.ndarray | int]:
    lists.sort_indices()
    return {f"{name}_starts": lists.indptr.astype(np.int64), f"{name}_items": lists.indices.astype(np.int32)}


def _histories(data: LoggedData, rows: Ints) -> dict[str, np.ndarray | int]:
    """Return what each visit's user saw and clicked in the log, and what the visit's own page showed."""
    assert data.user is not None
    unit: Ints = np.arange(len(data)) if data.unit is None else data.unit
    page: Ints = np.arange(len(data)) if data.page is None else data.page
    user_of = group_rows(unit[rows]).astype(np.int32)
    user_of_unit = np.full(unit.max() + 1, NONE)
    user_of_unit[unit[rows]] = user_of
    visit_of_page = np.full(page.max() + 1, NONE)
    visit_of_page[page[rows]] = np.arange(len(rows))
    user = user_of_unit[unit]
    visit = visit_of_page[page]
    users = int(user_of.max()) + 1

    def table(is_included: Flags, owner: Ints, owners: int, values: Ints | None = None) -> sparse.csr_array:
        values = np.ones(is_included.sum(), np.int32) if values is None else values
        return sparse.csr_array((values, (owner[is_included], data.item[is_included])), (owners, data.item_count))

    seen = table(user >= 0, user, users)
    is_click = (user >= 0) & (data.reward > 0)
    click_counts = table(is_click, user, users)
    clicked_on = table(is_click, user, users, visit[is_click] + 2)  # the offset keeps NONE from being an empty entry
    fields = _list_fields("seen", seen) | _list_fields("page", table(visit >= 0, visit, len(rows)))
    fields |= _list_fields("consumed", click_counts)
    clicked_on.sort_indices()
    consumed_on = np.where(click_counts.data == 1, clicked_on.data - 2, NONE).astype(np.int32)
    return fields | {"user_of": user_of, "users": users, "seen_counts": seen.data, "consumed_on": consumed_on}


class ReturningVisits:
    """An environment that replays a log's visits for one simulator."""

    def __init__(self, pool: VisitPool, cell: Cell, unsupported: Flags | None) -> None:
        """Allocate the state in which the compiled simulator replays the `pool` of visits for one cell.

        `unsupported` has shape (table rows, items), and flags the picks that lack overlap. The simulation tallies their
        number and their reward.
        """
        self._pool = pool
        self._cell = cell
        self._unsupported = 0 if unsupported is None else np.ascontiguousarray(unsupported, np.uint8)
        self.visit_count = int(pool.fields["visits"])
        self._queue = np.zeros(self.visit_count, np.int32)
        self._latest_visit = np.zeros(int(pool.fields["users"]), np.int32)
        self._fatigue = np.ones(MOST_EXPOSURES + 1)
        self._bot_rates = np.zeros(0)

    def __call__(self, simulator: Simulator, common: dict[str, np.ndarray | int]) -> Record:
        slots = len(simulator.order)
        slate = len(simulator.factors)
        for_learner = {} if self._cell.is_contextual else {"is_plain_python": self._cell.is_plain_python}
        self._record = Record(
            ContextualVisits if self._cell.is_contextual else CountingVisits,
            **common,
            **self._pool.fields,
            **for_learner,
            item_of=simulator.order.astype(np.int32),
            slot_of=np.argsort(simulator.order).astype(np.int32),
            factors=simulator.factors,
            positions=slate,
            fatigue=self._fatigue,
            unsupported=self._unsupported,
            queue=self._queue,
            latest_visit=self._latest_visit,
            previous_visit=np.zeros(self.visit_count, np.int32),
            shown=np.zeros((self.visit_count, slate), np.int32),
            clicked=np.zeros((self.visit_count, slate), np.uint8),
            is_barred=np.zeros(slots, np.uint8),
            barred=np.zeros(slots, np.int64),
            eligible=np.zeros(slots, np.int64),
            picked=np.zeros(slate, np.int64),
            propensities=np.zeros(slate),
        )
        return self._record

    def reset(self, factors: Factors, multipliers: Floats | None, visits: Ints) -> None:
        """Begin a run among these `visits`, with one draw's factors and its multipliers of shape (rows, items)."""
        fields = self._record.fields
        self._multipliers = None if multipliers is None else np.ascontiguousarray(multipliers, np.float32)
        fields["multipliers"] = 0 if self._multipliers is None else self._multipliers.ctypes.data
        self._fatigue[:] = factors.fatigue
        fields["continuation"] = factors.continuation
        fields["frailty"] = factors.frailty
        self._queue[: len(visits)] = visits
        fields["queue_length"] = len(visits)
        fields["cycle_length"] = max(round(self._pool.replayed_share * len(visits)), 1)
        fields["drawn"] = fields["unsupported_picks"] = fields["unsupported_reward"] = 0
        self._latest_visit[:] = NONE

    def add_bots(self, share: float, rates: Floats) -> None:
        """Have this `share` of the visits come from bots, who click each item at its entry of `rates`."""
        self._bot_rates = np.ascontiguousarray(rates, float)
        self._record.fields["bot_rates"] = self._bot_rates.ctypes.data
        self._record.fields["bot_share"] = share

    @property
    def unsupported_totals(self) -> Floats:
        """The number of unsupported picks since `reset`, and their expected reward."""
        return np.array([self._record.fields["unsupported_picks"], self._record.fields["unsupported_reward"]])
