"""A catalogue and what people did with it, whatever it was read from."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from tlbandit.errors import InputError, counted

from ..io.columns import plain
from ..io.table import Ids, Table
from ..worlds.world import World
from .circumstances import Circumstances
from .units import Units

INTERACTIONS, LOG, WORLD = "interactions", "log", "world"  # the kinds of data
_MOST_LISTED = 12
_BOOKKEEPING = ("exact", "tlbandit_log", "tlbandit_store")  # of a decision log


@dataclass(frozen=True)
class Dataset:
    """`events` holds arrays of one length by column name; its `item` and `user` are row numbers.

    A row of a log that has a `count` stands for that many impressions.
    """

    name: str
    kind: str  # interactions, log, world or catalogue
    items: pd.DataFrame  # item, any of title, category, text, tags and the file's own columns, and `vector`
    events: dict[str, np.ndarray]
    user_ids: np.ndarray
    notes: list[str]
    world: World | None
    users: pd.DataFrame | None  # attributes as text, by user ID
    visitors: pd.DataFrame | None  # attributes for each of `user_ids`, or for each row of a log
    files: list[Path]  # that it was read from
    # Of a decision log, by store and item: the impressions and reward that a store was told of too.
    in_stores: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    circumstances: Circumstances = field(default_factory=Circumstances)  # of a log's rows; else attributes by user
    lives: np.ndarray | None = None  # [start or end, item] by a log's item file; NaN where it does not say
    lists_items: bool = False  # its table has a place for each item, whether anyone chose it or not
    units: Units = field(default_factory=Units)

    @property
    def popularity(self) -> np.ndarray:
        return np.bincount(self.events["item"], self.events.get("count"), len(self.items))

    def with_items(self, ids: Sequence[str]) -> "Dataset":
        """With those of them that its catalogue lacks, as items that were never shown."""
        new = pd.Index(ids, dtype="str").difference(self.items["item"], sort=False)
        items = pd.concat([self.items, pd.DataFrame({"item": new})], ignore_index=True)
        lives = None if self.lives is None else np.pad(self.lives, [(0, 0), (0, len(new))], constant_values=np.nan)
        return replace(self, items=items, lives=lives)

    def is_hit(self, min_rating: float | None) -> np.ndarray:
        """Which rows count as a click."""
        clicked = self.events["click"] > 0 if "click" in self.events else np.ones(len(self.events["item"]), bool)
        if min_rating is None:
            return clicked
        if "rating" not in self.events:
            raise InputError(f"--min-rating needs a rating column, and {self.name} has none")
        ratings = self.events["rating"]
        if ratings.max() < min_rating:
            raise InputError(f"no rating reaches --min-rating {min_rating:g}; the highest is {ratings.max():g}")
        return clicked & (ratings >= min_rating)

    def fingerprint(self) -> str:
        """It may have a second part, on a log's circumstances or users' attributes, which those of format 1 lack."""
        digest = hashlib.sha256(f"{frame_fingerprint(self.items)} {self.world}".encode())
        digest.update(f"{self.units.name} {self.units.scale}".encode() if self.units.name else b"")
        if self.visitors is not None:
            digest.update(frame_fingerprint(self.visitors).encode())
        for name, values in sorted(self.events.items()):
            digest.update(name.encode())
            digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest() + (
            f"-{self.circumstances.fingerprint()}" if self.kind == LOG or self.circumstances.attributes else ""
        )


def frame_fingerprint(frame: pd.DataFrame) -> str:
    digest = hashlib.sha256(repr(list(frame.columns)).encode())
    digest.update(
        pd.util.hash_pandas_object(frame.drop(columns="vector", errors="ignore"), index=False).to_numpy().data
    )
    for vector in frame.get("vector", ()):
        digest.update(np.asarray(vector).tobytes())
    return digest.hexdigest()


@dataclass
class Raw:
    """What a format's reader found, before items are matched with events."""

    name: str
    kind: str
    item: Ids
    user: Ids | None
    values: dict[str, np.ndarray]
    item_tables: list[tuple[str, pd.DataFrame]] = field(default_factory=list)  # by source; later ones win
    notes: list[str] = field(default_factory=list)
    world: World | None = None
    users: tuple[str, pd.DataFrame] | None = None
    context: pd.DataFrame | None = None  # a log's own further columns
    details: pd.DataFrame | None = None  # of the items, from the events' own table
    in_stores: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    circumstances: Circumstances = field(default_factory=Circumstances)
    lives: pd.DataFrame | None = None
    lists_items: bool = False
    units: Units = field(default_factory=Units)


def describe_use(
    name: str, table: Table, taken: Mapping[str, str], further: Sequence[str] = (), further_are: str = "attributes"
) -> str:
    """One line on what each of a table's columns was taken for. `further` are keys, and `taken` gives headers."""

    def listed(headers: Sequence[str]) -> str:
        more = f" and {len(headers) - _MOST_LISTED:,} more" if len(headers) > _MOST_LISTED + 1 else ""
        return ", ".join(repr(header[:40]) for header in headers[: _MOST_LISTED if more else None]) + more

    kept, taken = [table.headers[key] for key in further], {**taken, **table.merged}
    used = set(map(plain, [*taken.values(), *kept]))
    parts = [", ".join(f"{role} = {header!r}" for role, header in taken.items() if role not in _BOOKKEEPING)]
    parts += [f"{further_are}: {listed(kept)}"] * bool(kept)
    unused = [header for header in table.all_headers if plain(header) not in used]
    parts += [f"unused: {listed(unused)}"] * bool(unused)
    return f"Columns of {name}{''.join(f', {remark}' for remark in table.remarks)}: {'; '.join(filter(None, parts))}."


def keyed_frame(table: Table, key: str) -> pd.DataFrame:
    """One row for each ID. A row may be repeated, but not contradicted."""
    table.ids(key)
    frame = pd.DataFrame({role: table.text(role) for role in table.columns}).drop_duplicates()
    if "category" in frame:
        frame["category"] = frame["category"].replace("(no genres listed)", "")  # as MovieLens writes none
    repeated = frame.index[frame[key].duplicated()]
    if len(repeated):
        table.reject(key, int(repeated[0]), "is listed twice, with different details")
    # A column keeps its own name too, such as "genre", for `column:NAME`.
    own_names = {
        table.headers[role]: frame[role] for role in frame if role != key and table.headers[role].lower() not in frame
    }
    return frame.assign(**own_names)


def assemble(raw: Raw, listing: Sequence[str], files: list[Path], as_table: bool, all_items: bool) -> Dataset:
    """Items are ordered as in the item file's `listing`, then by ID.

    The catalogue of interactions is the items that occur in them. A log's also has those never shown.
    With `as_table`, what is known of the visitors is also in `visitors`.
    """
    occurring, listed = pd.Index(raw.item.names, dtype="str"), pd.Index(listing, dtype="str")
    order = listed if raw.kind == LOG or all_items else listed.intersection(occurring, sort=False)
    order = order.append(occurring.difference(listed, sort=False))
    details, notes = pd.DataFrame(index=order), list(raw.notes)
    for source, frame in raw.item_tables:
        frame = frame.set_index("item")
        _check_overlap(frame.index, occurring, source, raw.name, "item")
        if absent := len(order.difference(frame.index, sort=False)):
            notes.append(f"{Path(source).name} lacks {absent:,} of {counted(len(order), 'item')}.")
        for column in frame:
            given = frame[column].reindex(order)
            if column != "vector":
                given = given.replace("", None).fillna(details.get(column, ""))
            details[column] = given
    events = {"item": order.get_indexer(occurring).astype(np.int32)[raw.item.codes], **raw.values}
    if raw.user is not None and raw.kind != "log":
        events["user"] = raw.user.codes
    items = details.rename_axis("item").reset_index()
    user_ids, users, visitors = raw.user.names if raw.user else np.empty(0, object), None, raw.context
    circumstances = raw.circumstances
    if raw.users:
        source, users = raw.users[0], raw.users[1].set_index("user")
        if raw.user is None:
            raise InputError(f"{source} describes users, but {raw.name} has no user column")
        _check_overlap(users.index, pd.Index(user_ids, dtype="str"), source, raw.name, "user")
        visitors = users.reindex(user_ids).fillna("").reset_index(drop=True)
        circumstances = circumstances.with_users(visitors, raw.user.codes if raw.kind == LOG else slice(None))
        if raw.kind == LOG:
            rows = None if raw.context is None else visitors.take(raw.user.codes).reset_index(drop=True)
            visitors = None if rows is None else rows.join(raw.context, rsuffix=" (log)")
    return Dataset(
        raw.name,
        raw.kind,
        items,
        events,
        user_ids,
        notes,
        raw.world,
        users,
        visitors if as_table else None,
        files,
        raw.in_stores,
        circumstances,
        None if raw.lives is None else raw.lives.reindex(order, columns=["start", "end"]).to_numpy(float).T,
        raw.lists_items,
        raw.units,
    )


def _check_overlap(listed: pd.Index, occurring: pd.Index, source: str, name: str, key: str) -> None:
    """Synopses for a few items are fine, and so is a catalogue far larger than the events."""
    matched = len(listed.intersection(occurring, sort=False))
    if 2 * matched < min(len(listed), len(occurring)):
        raise InputError(
            f"{source}: only {matched:,} of its {len(listed):,} {key} IDs occur in {name}. It has IDs like "
            f"{listed.difference(occurring)[0]!r}, the data like {occurring.difference(listed)[0]!r}; IDs are "
            "compared as text"
        )
