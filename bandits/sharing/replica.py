"""A worker's copy of a store's content: the shared catalogue, counts and keys that result from applying its log."""

import json
import math
from dataclasses import dataclass, field, fields
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple, Self

from .. import cells
from ..decision_ids import MOST_KEYS
from ..features.values import Features
from ..request import EXCESS, NO_PAGE
from ..rewards import ROUNDING, bound_amount, impressions_claimed, read_claim
from .entries import ADD, MOVE, Change, Click, Entry, Floor
from .store import Record

MOST_WORKERS = 500
HOLD_SECONDS = 3_600.0  # A click waits this long for its item or its impression.
_MOST_NAMES = 200  # This limits the remembered catalogue digests, and the remembered names of the store.
_FEWEST_RETIRED = 1_000
_MOST_HELD = 10_000


@dataclass(slots=True)
class Row:
    """What the store knows of one item on offer."""

    life: float = 0.0  # when the item was last removed before it came back; this tells its counts from earlier ones
    cluster: str | None = None
    placed: float = 0.0  # when a worker added or moved it
    added: bool = False  # whether a call of `add` brought it, so that every worker is to have it
    features: Features = field(default_factory=dict)
    described: float = 0.0  # when a worker last set its features
    reported: float = 0.0  # its impressions by `update(item, 0)`, which clicks under the caller's own IDs may claim
    first_reported: float = 0.0  # when the first of those was made
    claimed: float = 0.0  # how many of those impressions clicks have claimed
    largest: float = 0.0  # the largest amount that was learnt from one impression
    cells: dict[int, list[float]] = field(default_factory=dict)

    @property
    def excess(self) -> float:
        """The part of the item's reward that lay above the cap on large rewards, and so is not learnt from."""
        return self.cells[EXCESS][1] if EXCESS in self.cells else 0.0

    def without_cells(self) -> list:
        """Return the values of all the fields in order, except the counts by position (`cells`)."""
        return list(_fields_but_cells(self))

    def to_list(self) -> list:
        """Return the row in a compact form that JSON can hold."""
        return [*self.without_cells(), [[position, *cell] for position, cell in self.cells.items()]]

    @classmethod
    def from_list(cls, stored: list) -> Self:
        """Return the row that `to_list` described."""
        row = cls(*stored[:-1])
        row.cells = {position: cell for position, *cell in stored[-1]}
        return row


_fields_but_cells = attrgetter(*[row_field.name for row_field in fields(Row)][:-1])


class Detail(NamedTuple):
    """One impression or click behind an item's latest counts, with its context, for a contextual learner."""

    key: str
    position: int
    shown: float
    reward: float
    context: str  # in Base64
    token: str = ""  # of a click
    earned: float = 0.0  # the total reward of the click's decision so far


class Advance(NamedTuple):
    """Impressions and reward that reached the store through a saved bandit, before the worker that made them synced.

    If that worker sends them later, this record keeps them from being counted twice.
    """

    shown: float
    reward: float
    time: float
    worker: str  # the worker that loaded the saved bandit


@dataclass
class Replica:
    """A worker's copy of the shared catalogue and counts, built by applying the store's log in order.

    Its size is at most in proportion to the number of items.

    Attributes:
        origins: The names of this store, and of lost ones whose counts were put back into it.
        rows: The items on offer, by key.
        retired: The time of removal of each recently removed item.
        retired_since: No removal after this time has been forgotten.
        digests: For the hash of each recent catalogue, when a worker first joined with it.
        seen: For each recent worker, the number and time of its last entry.
        forgotten: The time of the last entry of any worker that is no longer in `seen`.
        held: The clicks that await their item or their impression, by token, each with its worker.
        advances: By item key, counts taken from a saved bandit that the worker which made them may yet send.
        keys: The encryption keys for decision IDs. A worker that joins issues its IDs under the first.
        time: The time of the last entry, which rises with each one even if the store's clock goes back.
        clock: The number of impressions, by which counts fade.
        in_amounts: Whether rewards are amounts, as they were for the first worker to join.
        repairs: How often a worker has put back what the store had lost.
        checkpoint: One worker's `Checkpoint` as text, with each item's (times shown, reward) in the store by then.
        details: The latest impressions and clicks in order, until a learner takes them. They are not stored.
    """

    origins: list[str]
    rows: dict[str, Row] = field(default_factory=dict)
    retired: dict[str, float] = field(default_factory=dict)
    retired_since: float = 0.0
    digests: dict[str, float] = field(default_factory=dict)
    seen: dict[str, list] = field(default_factory=dict)
    forgotten: float = 0.0
    held: dict[str, list] = field(default_factory=dict)
    advances: dict[str, Advance] = field(default_factory=dict)
    keys: list[str] = field(default_factory=list)
    time: float = 0.0
    clock: float = 0.0
    half_life: float = 0.0
    in_amounts: bool | None = None
    repairs: int = 0
    checkpoint: tuple[str, dict[str, list[float]]] | None = None
    details: list[Detail] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Return the replica without its details, in a form that JSON can hold."""
        stored = vars(self) | {"rows": {key: row.to_list() for key, row in self.rows.items()}}
        del stored["details"]
        return stored

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Return the replica that `to_dict` described."""
        replica = cls(**stored)
        replica.rows = {key: Row.from_list(row) for key, row in stored["rows"].items()}
        replica.advances = {key: Advance(*advance) for key, advance in replica.advances.items()}
        return replica

    def dumps(self) -> str:
        """Return the replica as the text of a snapshot."""
        return json.dumps(self.to_dict(), separators=(",", ":"))

    @classmethod
    def loads(cls, snapshot: str, mark: str = "") -> Self:
        """Return the replica in a snapshot's text, or for an empty text, an empty replica of a store named `mark`."""
        return cls.from_dict(json.loads(snapshot)) if snapshot else cls([mark])

    def has(self, worker: str, number: int, time: float) -> bool:
        """Return whether the worker's log entry with this number has been applied.

        For a worker that is no longer remembered, assume so if `time` is no later than the last forgotten entry's.
        """
        return self.seen[worker][0] >= number if worker in self.seen else time <= self.forgotten

    def apply(self, record: Record, reader: str = "", without_gaps: bool = False) -> set[str]:
        """Apply one record of the log unless it is a repeat, and return the keys of the items that it affects.

        `reader` is the name of the calling worker, whose own impressions are left out of the result and of `details`.
        With `without_gaps`, an entry is also skipped unless its worker's previous entry has been applied.
        """
        stored = json.loads(record.entry)
        if "repairs" in stored:
            return self._repair(stored)
        entry = Entry(**stored)
        may_be_repeat = entry.is_retry or without_gaps or entry.worker in self.seen
        if may_be_repeat and self.has(entry.worker, entry.number, entry.time):
            return set()
        if without_gaps and entry.number != self.seen.get(entry.worker, [0])[0] + 1:
            return set()
        self.seen.pop(entry.worker, None)
        self.seen[entry.worker] = [entry.number, entry.time]
        self.time = max(math.nextafter(self.time, math.inf), entry.time)
        self.keys += [key for key in entry.keys if key not in self.keys]
        if entry.digest:
            self._register_worker(entry)
        for key, change in entry.changes.items():
            self._change(key, Change(*change))
        for key, floor in entry.floors.items():
            self._raise_to_floor(entry, key, Floor(*floor))
        self._count_impressions(entry)
        touched = {*entry.listed, *entry.changes, *entry.floors}
        counted = {key for key, _, _, _ in entry.counts}
        touched |= self._release_held(entry, touched | counted)
        if entry.worker != reader:
            touched |= counted
            for key, position, reward, context in zip(*(entry.details[start::4] for start in range(4)), strict=True):
                self.details.append(Detail(key, position, 1.0, reward, context))
        touched |= self._count_clicks(entry, dict(map(read_claim, record.repeats.split(","))))
        self._trim()
        return touched

    # The catalogue

    def _register_worker(self, entry: Entry) -> None:
        """Record the catalogue and the settings that a worker's first entry declares."""
        if entry.digest not in self.digests:
            self.rows |= {key: Row() for key in entry.listed if key not in self.rows and key not in self.retired}
        self.digests[entry.digest] = self.digests.pop(entry.digest, self.time)
        if entry.origin:
            self.origins.append(entry.origin)
        if self.in_amounts is None:
            self.in_amounts = entry.in_amounts
        if entry.half_life and entry.half_life != self.half_life:
            self._set_half_life(entry.half_life)
        self.time = math.nextafter(self.time, math.inf)  # The entry's own changes come after its catalogue.

    def _set_half_life(self, half_life: float) -> None:
        """Fade by this half-life from now on. Counts that never faded are taken to be spread evenly over the past."""
        decay = self.clock / half_life * math.log(2)
        kept = -math.expm1(-decay) / decay if decay and not self.half_life else 1.0
        for row in self.rows.values():
            for cell in row.cells.values():
                faded_shown, faded_reward = cells.read(cell, self.clock, self.half_life)[2:]
                cell[2:] = kept * faded_shown, kept * faded_reward, self.clock
        self.half_life = half_life

    def _change(self, key: str, change: Change) -> None:
        if change.removed:
            self.rows.pop(key, None)
            self.advances.pop(key, None)
            self.retired.setdefault(key, self.time)
        if change.then == ADD and key not in self.rows:
            self.rows[key] = Row(life=self.retired.pop(key, 0.0))
        row = self.rows.get(key)
        if row is None:
            return
        if change.then == MOVE or (change.then == ADD and not row.placed):
            row.cluster = change.cluster
            row.placed = self.time
        if change.then == ADD:
            row.added = True
        if change.features is not None:
            row.features = change.features
            row.described = self.time

    # Counts

    def _add(self, row: Row, position: int, shown: float, reward: float) -> None:
        if shown or reward:
            cells.add(row.cells, position, (shown, reward, shown, reward), self.clock, self.half_life)

    def _raise_to_floor(self, entry: Entry, key: str, floor: Floor) -> None:
        """Add the counts that a saved bandit has and the store never got, such as those of a worker that crashed."""
        row = self.rows.get(key)
        if row is None or (floor.life is not None and floor.life < row.life):
            return
        shown, reward = cells.total(row.cells)
        more_shown = max(floor.shown - shown, 0.0)
        more_reward = max(floor.reward - reward, 0.0)
        if more_shown or more_reward:
            excess = min(max(floor.excess - row.excess, 0.0), more_reward)
            self._add(row, NO_PAGE, more_shown, more_reward - excess)
            self._add(row, EXCESS, 0.0, excess)
            earlier = self.advances.pop(key, Advance(0.0, 0.0, 0.0, ""))
            total_shown = earlier.shown + more_shown
            self.advances[key] = Advance(total_shown, earlier.reward + more_reward, entry.time, entry.worker)

    def _settle_advance(self, key: str, shown: float, reward: float, time: float, worker: str) -> tuple[float, float]:
        """Return how much of these counts, made by `worker` at `time`, the store has already had from a saved bandit.

        That much is deducted from the item's entry in `advances`, so that it is matched only once.
        """
        advance = self.advances.get(key)
        if advance is None or time > advance.time or worker == advance.worker:
            return 0.0, 0.0
        shown = min(advance.shown, shown)
        reward = min(advance.reward, reward)
        self.advances[key] = advance._replace(shown=advance.shown - shown, reward=advance.reward - reward)
        return shown, reward

    def _count_impressions(self, entry: Entry) -> None:
        self.clock += sum(amounts[0] for _, _, _, amounts in entry.counts)
        for key, first_shown, position, amounts in entry.counts:
            if (row := self.rows.get(key)) is None:
                continue
            if key in self.advances:
                advanced = self._settle_advance(key, amounts[0], amounts[1], first_shown, entry.worker)
                amounts = [max(amount - part, 0.0) for amount, part in zip(amounts, advanced * 2, strict=True)]
            cells.add(row.cells, position, amounts, self.clock, self.half_life)
            if key in entry.unclaimed:
                row.first_reported = min(row.first_reported or math.inf, first_shown)
        for key in entry.unclaimed.keys() & self.rows.keys():
            self.rows[key].reported += entry.unclaimed[key]
        for key in entry.largest.keys() & self.rows.keys():
            self.rows[key].largest = max(self.rows[key].largest, entry.largest[key])

    def _count_clicks(self, entry: Entry, claimed: dict[str, float]) -> set[str]:
        """Credit an entry's clicks, hold those whose item or impression has yet to come, and return their items' keys.

        `claimed` has the reward that earlier entries reported for each click's token, which is not counted again.
        """
        touched = set()
        for stored in entry.clicks:
            click = Click(*stored)
            click = click._replace(before=max(click.before, claimed.get(click.token, 0.0)))
            touched.add(click.key)
            if click.reward <= click.before:
                continue
            if click.token in self.held:  # The click's earlier report is still held, so the two are merged.
                click = Click(*self.held.pop(click.token)[0])._replace(reward=click.reward)
            if not self._settle(click, entry.worker):
                self.held[click.token] = [click, entry.worker]
        return touched

    def _release_held(self, entry: Entry, keys: set[str]) -> set[str]:
        """Credit the waiting clicks on the items in `keys` that can now count, and drop all that have waited too long.

        Return the keys of the items whose clicks were credited or dropped.
        """
        released = set()
        for name, (stored, worker) in list(self.held.items()):
            click = Click(*stored)
            if click.time < entry.time - HOLD_SECONDS or (click.key in keys and self._settle(click, worker)):
                del self.held[name]
                released.add(click.key)
        return released

    def _settle(self, click: Click, worker: str) -> bool:
        """Credit a click, or drop it if its item was removed, and return True. Return False if it has to wait."""
        row = self.rows.get(click.key)
        if row is None:
            return click.key in self.retired
        if click.life is not None and click.life < row.life:
            return True
        if not click.is_verified:
            needed = impressions_claimed(click.reward, click.before, bool(click.scale))
            if not 0 < row.first_reported <= click.time or row.claimed + needed > row.reported + ROUNDING:
                return False
            row.claimed += needed
        rise = learnt = click.reward - click.before
        if click.scale:
            learnt, row.largest = bound_amount(click.reward, click.before, click.scale, row.largest)
        rise -= self._settle_advance(click.key, 0.0, rise, click.time, worker)[1]
        learnt = min(learnt, rise)
        self._add(row, click.position, 0.0, learnt)
        self._add(row, EXCESS, 0.0, rise - learnt)
        if click.context and learnt:
            self.details.append(
                Detail(click.key, click.position, 0.0, learnt, click.context, click.token, click.reward)
            )
        return True

    # Upkeep

    def _repair(self, repair: dict[str, Any]) -> set[str]:
        """Restore the data that the store had lost, and return the keys of the items that changed.

        Nothing changes if another worker has brought some of that data in the meantime.
        """
        is_outdated = any(self.seen.get(worker, [0])[0] != number for worker, number in repair["expects"].items())
        if is_outdated or repair["repairs"] != self.repairs:
            return set()
        lost = Replica.from_dict(repair["lost"])
        if lost.half_life and not self.half_life:
            self._set_half_life(lost.half_life)
        self.repairs += 1
        self.clock += lost.clock
        self.time = max(self.time, lost.time)
        for key in repair["dropped"]:
            self.rows.pop(key, None)
        for key, lost_row in lost.rows.items():
            row = Row(*lost_row.without_cells())
            row.cells = self.rows[key].cells if key in self.rows else {}
            self.rows[key] = row
            for position, cell in lost_row.cells.items():
                cells.add(row.cells, position, cell[:4], self.clock, self.half_life)
        self.origins += [origin for origin in lost.origins if origin not in self.origins]
        self.keys = list(dict.fromkeys(lost.keys + self.keys))
        self.retired = {key: time for key, time in (lost.retired | self.retired).items() if key not in self.rows}
        self.retired_since = max(self.retired_since, lost.retired_since)
        self.seen = dict(sorted((self.seen | lost.seen).items(), key=lambda pair: pair[1][1]))
        self.forgotten = max(self.forgotten, lost.forgotten)
        self.digests |= lost.digests
        self.held = lost.held
        self.advances = lost.advances
        self.checkpoint = lost.checkpoint or self.checkpoint
        self.in_amounts = lost.in_amounts
        self._trim()
        return {*repair["dropped"], *lost.rows}

    def _trim(self) -> None:
        """Drop the oldest workers, removals, advances, catalogues, held clicks and keys past their limits.

        `forgotten` and `retired_since` move up to the times of the workers and removals that were dropped.
        """
        for _, time in _drop_oldest(self.seen, MOST_WORKERS):
            self.forgotten = max(self.forgotten, time)
        for time in _drop_oldest(self.retired, max(len(self.rows), _FEWEST_RETIRED)):
            self.retired_since = max(self.retired_since, time)
        expiry = self.time - HOLD_SECONDS
        if self.advances and next(iter(self.advances.values())).time < expiry:
            self.advances = {key: advance for key, advance in self.advances.items() if advance.time >= expiry}
        _drop_oldest(self.digests, _MOST_NAMES)
        _drop_oldest(self.held, _MOST_HELD)
        del self.origins[2:-_MOST_NAMES]
        del self.keys[1 : -MOST_KEYS + 1]


def _drop_oldest(ordered: dict, most: int) -> list:
    """Remove a dict's first entries until it has at most `most`, and return their values."""
    return [ordered.pop(key) for key in list(islice(ordered, max(len(ordered) - most, 0)))]
