"""Works out what a store has lost, from the replica of a worker that outlived the loss."""

import json
import operator
from collections.abc import Iterable
from dataclasses import replace

from .. import cells
from .replica import Replica, Row
from .store import Record


def repair_entry(found: Replica, its_records: Iterable[Record], known: Replica, my_records: Iterable[Record]) -> str:
    """Return the entry that gives the store what only this worker still has, or "" if there is nothing.

    `found` is the store as it is now and `known` as the worker last knew it. Each comes with its latest records.
    """
    if set(found.origins).isdisjoint(known.origins):  # The store began again empty.
        return _difference(found, _merged(found, known, are_disjoint=True))
    if _covers(found, known):
        return ""
    # The store was rolled back, or repaired by a worker that had seen less. Either side's records may bridge the gap.
    theirs = _extended(found, my_records)
    mine = _extended(known, its_records)
    if _covers(theirs, known):
        return _difference(found, theirs)
    return _difference(found, mine if _covers(mine, found) else _merged(theirs, mine, are_disjoint=False))


def _covers(one: Replica, other: Replica) -> bool:
    """Return whether the first replica has every entry that the other has."""
    return all(one.has(worker, *last) for worker, last in other.seen.items())


def _extended(replica: Replica, records: Iterable[Record]) -> Replica:
    """Return a copy of the replica with those of the records applied that follow on from what it has."""
    copy = Replica.loads(replica.dumps())
    for record in records:
        copy.apply(record, without_gaps=True)
    return copy


def _merged(new: Replica, old: Replica, are_disjoint: bool) -> Replica:
    """Return the union of two replicas. Disjoint counts add up, and of overlapping ones the greater is taken."""
    combine = operator.add if are_disjoint else max
    workers = old.seen | new.seen
    whole = replace(
        old,
        origins=old.origins + new.origins,
        rows={},
        retired=old.retired | new.retired,
        digests=new.digests | old.digests,
        seen={worker: max(old.seen.get(worker, [0]), new.seen.get(worker, [0])) for worker in workers},
        held=old.held | new.held,
        advances=old.advances | new.advances,
        clock=combine(old.clock, new.clock),
        half_life=old.half_life or new.half_life,
    )
    # A worker that joined the empty store with an old catalogue may have listed items again that had been removed.
    has_relisted = new.digests.keys() <= old.digests.keys()
    for key in old.rows | new.rows:
        sides = [(side, side.rows[key]) for side in (old, new) if key in side.rows]
        rows = [row for _, row in sides]
        life = max(row.life for row in rows)
        last_placed = max(rows, key=lambda row: row.placed)
        last_described = max(rows, key=lambda row: row.described)
        was_removed = whole.retired.get(key, 0) > max(life, last_placed.placed)
        if was_removed or (has_relisted and key not in old.rows and not last_placed.placed):
            continue
        whole.rows[key] = merged = Row(life, last_placed.cluster, last_placed.placed, any(row.added for row in rows))
        merged.features = last_described.features
        merged.described = last_described.described
        merged.first_reported = min((row.first_reported for row in rows if row.first_reported), default=0.0)
        for side, row in sides:
            if not are_disjoint and row.life != life:
                continue
            merged.reported = combine(merged.reported, row.reported)
            merged.claimed = combine(merged.claimed, row.claimed)
            merged.largest = max(merged.largest, row.largest)
            clock = whole.clock if are_disjoint and side is old else side.clock
            for position, cell in row.cells.items():
                before = merged.cells.get(position, [0.0] * 4)
                merged.cells[position] = [*map(combine, cells.read(cell, clock, whole.half_life), before), whole.clock]
    return whole


def _difference(found: Replica, whole: Replica) -> str:
    """Return a log entry, as JSON, that changes a store with the content `found` into one with the content `whole`."""
    seen = {worker: last for worker, last in whole.seen.items() if not found.has(worker, *last)}
    lost = replace(whole, rows={}, seen=seen, clock=max(whole.clock - found.clock, 0.0))
    dropped = [key for key in found.rows if key not in whole.rows]
    is_same_store = whole.origins[0] in found.origins
    for key, row in whole.rows.items():
        found_row = found.rows.get(key)
        if found_row and found_row.life < row.life and is_same_store:
            dropped.append(key)
            found_row = None
        missing = replace(row, cells={})
        for position, cell in row.cells.items():
            found_cell = found_row.cells.get(position) if found_row else None
            had = cells.read(found_cell, found.clock, whole.half_life) if found_cell else [0.0] * 4
            wanted = cells.read(cell, whole.clock, whole.half_life)
            more = [max(amount - part, 0.0) for amount, part in zip(wanted, had, strict=True)]
            if more[0] or more[1]:
                missing.cells[position] = [*more, 0.0]
        if missing.cells or not found_row or found_row.without_cells() != row.without_cells():
            lost.rows[key] = missing
    expects = {worker: found.seen.get(worker, [0])[0] for worker in seen}
    return json.dumps({"repairs": found.repairs, "expects": expects, "dropped": dropped, "lost": lost.to_dict()})
