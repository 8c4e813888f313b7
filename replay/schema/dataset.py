"""The `Dataset`, which holds a catalogue and its events in one form, whatever files they were read from.

Each format's reader returns a `Raw`, and `assemble` joins that to the item and user files to make the `Dataset`.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from bandits.units import Units
from tlbandit.errors import InputError, counted, listed
from tlbandit.names import plain

from ..io.table import Ids, Table
from ..worlds.world import World
from .attributes import with_one_notation
from .schema import Schema
from .visits import Visits

# These are the kinds of data set.
INTERACTIONS = "interactions"  # Each event is an item that a user chose, such as a rating or a purchase.
LOG = "log"  # Each event is an item that was shown, with its reward.
LABELS = "labels"  # Each event is a row of a classification table, and its item is the row's label.
WORLD = "world"  # The data is synthetic, and its true reward rates are known.

_MAX_HEADERS_LISTED = 12
_MOVIELENS_NO_CATEGORY = "(no genres listed)"
_MIN_MATCHED_SHARE = 0.5  # Of the shorter of two lists of IDs that are joined, this share must be in the other.


@dataclass(frozen=True)
class Dataset:
    """A catalogue of items, and the events in which they were shown or chosen.

    Attributes:
        name: What messages call the data set.
        kind: `INTERACTIONS`, `LOG`, `LABELS`, `WORLD`, or "catalogue" for items without events.
        items: A row for each item. Its ID is in the column `item`, and there may be `title`, `category`, `text`,
            `tags`, `vector` and the item file's other columns.
        events: Arrays of shape (rows,), by name. `item` indexes `items`, and `user` indexes `user_ids`. A log's row
            that has a `count` stands for that many impressions.
        user_ids: The distinct user IDs, as text.
        notes: Sentences for the user on how the data was read.
        world: The model that generates a synthetic data set, or None.
        users: The user file's attributes as text, indexed by user ID, or None.
        visitors: The attributes of each of `user_ids`, or of each row of a log. It is None unless it was asked for.
        files: The files that were read.
        in_stores: The totals of a decision log that a shared store has also recorded, as
            `{store: {item: [impressions, reward]}}`.
        served_keys: For a decision log, the stored key of each item that the service did not know by its text.
        visits: The context of each row of a log. For other kinds of data, it holds each user's attributes.
        availability: The start and end of each item's window in Unix seconds, shape (2, items), if a log's item file
            states them. They are NaN for an item or a bound that the file lacks.
        lists_items: Whether the source is a user-by-item matrix, which lists every item even if no one chose it.
        units: The name and scale of the rewards, if they are amounts and not clicks.
        schema: What each column of the table of events was taken for.
    """

    name: str
    kind: str
    items: pd.DataFrame
    events: dict[str, np.ndarray]
    user_ids: np.ndarray
    notes: list[str]
    world: World | None
    users: pd.DataFrame | None
    visitors: pd.DataFrame | None
    files: list[Path]
    in_stores: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    served_keys: dict[str, str] = field(default_factory=dict)
    visits: Visits = field(default_factory=Visits)
    availability: np.ndarray | None = None
    lists_items: bool = False
    units: Units = field(default_factory=Units)
    schema: Schema = field(default_factory=lambda: Schema({}))

    @property
    def popularity(self) -> np.ndarray:
        """Return each item's number of impressions in a log, or else its number of events, shape (items,)."""
        return np.bincount(self.events["item"], self.events.get("count"), len(self.items))

    def with_items(self, ids: Sequence[str]) -> "Dataset":
        """Return a copy in which those `ids` that the catalogue lacks are appended to it, as items without events."""
        new_ids = pd.Index(ids, dtype="str").difference(self.items["item"], sort=False)
        items = pd.concat([self.items, pd.DataFrame({"item": new_ids})], ignore_index=True)
        windows = self.availability
        if windows is not None:
            windows = np.pad(windows, [(0, 0), (0, len(new_ids))], constant_values=np.nan)
        return replace(self, items=items, availability=windows)

    def is_hit(self, min_rating: float | None) -> np.ndarray:
        """Return a mask, shape (rows,), of the events that count as positive feedback.

        An event must have a click if the data has clicks, and a rating of at least `min_rating` if that is given.

        Raises:
            InputError: If `min_rating` is given and no rating reaches it, or there are no ratings.
        """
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
        """Return a hexadecimal hash of the data, which is saved with results to detect that the data has changed.

        For a log, or for users with attributes, a hyphen and a hash of the context follow. Results saved in format 1
        have only the part before the hyphen.
        """
        digest = hashlib.sha256(f"{frame_fingerprint(self.items)} {self.world}".encode())
        if self.units.name:
            digest.update(f"{self.units.name} {self.units.scale}".encode())
        if self.visitors is not None:
            digest.update(frame_fingerprint(self.visitors).encode())
        for name, values in sorted(self.events.items()):
            digest.update(name.encode())
            digest.update(np.ascontiguousarray(values).data)
        if self.kind == LOG or self.visits.attributes:
            return f"{digest.hexdigest()}-{self.visits.fingerprint()}"
        return digest.hexdigest()


def frame_fingerprint(frame: pd.DataFrame) -> str:
    """Return a hexadecimal SHA-256 hash of a DataFrame's column names and cells, ignoring its index.

    A column named `vector` may hold an array in each cell.
    """
    digest = hashlib.sha256(repr(list(frame.columns)).encode())
    scalar_columns = frame.drop(columns="vector", errors="ignore")
    row_hashes = pd.util.hash_pandas_object(scalar_columns, index=False)
    digest.update(row_hashes.to_numpy().data)
    for vector in frame.get("vector", ()):
        digest.update(np.asarray(vector).tobytes())
    return digest.hexdigest()


@dataclass
class Raw:
    """The events and side tables that a reader found, before `assemble` joins them into a `Dataset`.

    The attributes that are not listed here mean the same as in `Dataset`.

    Attributes:
        item: Each event's item ID.
        user: Each event's user ID, or None if there are none.
        values: The events' other arrays, such as `click` or `rating`, each of shape (rows,).
        item_tables: Tables that describe the items, each after the name of its source. Later ones take precedence.
        listing: The item file's IDs. The catalogue follows their order, and ends with the events' other items by ID.
        users: The name of the user file and its table, or None.
        context: A log's columns without a role as text, with a row for each event, if they were asked for.
        details: A table that describes the items, built from columns of the event table, or None.
        availability: The `start` and `end` of the items' availability in Unix seconds, indexed by item ID, or None.
    """

    name: str
    kind: str
    item: Ids
    user: Ids | None
    values: dict[str, np.ndarray]
    item_tables: list[tuple[str, pd.DataFrame]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    world: World | None = None
    listing: Sequence[str] = ()
    users: tuple[str, pd.DataFrame] | None = None
    context: pd.DataFrame | None = None
    details: pd.DataFrame | None = None
    in_stores: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    served_keys: dict[str, str] = field(default_factory=dict)
    visits: Visits = field(default_factory=Visits)
    availability: pd.DataFrame | None = None
    lists_items: bool = False
    units: Units = field(default_factory=Units)


def describe_use(
    name: str, table: Table, taken: Mapping[str, str], further: Sequence[str] = (), further_are: str = "attributes"
) -> str:
    """Return a sentence for the user that says how each of a table's columns was used, and which were not.

    Args:
        name: What the sentence calls the table.
        table: The table that was read.
        taken: The header of the column that was used for each role.
        further: The keys of the columns that were used without a role.
        further_are: What the sentence calls the `further` columns.
    """
    further_headers = [table.headers[key] for key in further]
    used = set(map(plain, [*taken.values(), *further_headers]))
    unused_headers = [header for header in table.all_headers if plain(header) not in used]

    parts = []
    if taken:
        parts.append(", ".join(f"{role} = {header!r}" for role, header in taken.items()))
    if further_headers:
        parts.append(f"{further_are}: {listed(further_headers, _MAX_HEADERS_LISTED)}")
    if unused_headers:
        parts.append(f"unused: {listed(unused_headers, _MAX_HEADERS_LISTED)}")
    return " ".join([f"Columns of {name}: {'; '.join(parts)}.", *describe_remarks(name, table)])


def describe_remarks(name: str, table: Table) -> list[str]:
    """Return a list of one sentence on how a file was read, such as "log.csv has no header.", or an empty list."""
    return [f"{name} {' and '.join(table.remarks)}."] if table.remarks else []


def keyed_frame(table: Table, key: str) -> pd.DataFrame:
    """Return an item or user file as a DataFrame of text, with one row for each ID in the column `key`.

    A column with a role also appears under its name in the file, so that `column:genre` still finds a `genre` column
    that was read as the category. Identical rows count once.

    Raises:
        InputError: If an ID is empty, or occurs in rows that differ.
    """
    table.ids(key)  # This raises an error if an ID is empty.
    frame = pd.DataFrame({column: table.text(column) for column in table.columns}).drop_duplicates()
    if "category" in frame:
        frame["category"] = frame["category"].replace(_MOVIELENS_NO_CATEGORY, "")
    conflicting_rows = frame.index[frame[key].duplicated()]
    if len(conflicting_rows):
        table.reject(key, int(conflicting_rows[0]), "is listed twice, with different details")
    aliases = {}
    for column in frame:
        header = table.headers[column]
        if column != key and header.lower() not in frame:
            aliases[header] = frame[column]
    return frame.assign(**aliases)


def assemble(raw: Raw, files: list[Path], as_table: bool, all_items: bool) -> Dataset:
    """Join a reader's events to its item and user tables, and return them as a `Dataset`.

    Args:
        raw: What the reader found.
        files: The files that were read.
        as_table: Whether to supply the visitors' attributes as a table too, in `Dataset.visitors`.
        all_items: Whether the catalogue keeps the listed items that are in no event. A log's always does.

    Raises:
        InputError: If an item or user table has too few IDs in common with the events.
    """
    event_items = pd.Index(raw.item.names, dtype="str")
    listed_items = pd.Index(raw.listing, dtype="str")
    keeps_all_listed = raw.kind == LOG or all_items
    catalogue = listed_items if keeps_all_listed else listed_items.intersection(event_items, sort=False)
    catalogue = catalogue.append(event_items.difference(listed_items, sort=False))
    items, item_notes = _merge_item_tables(raw, catalogue, event_items)

    catalogue_row_by_code = catalogue.get_indexer(event_items).astype(np.int32)
    events = {"item": catalogue_row_by_code[raw.item.codes], **raw.values}
    if raw.user is not None and raw.kind != LOG:
        events["user"] = raw.user.codes
    users, visitors, visits = _join_user_table(raw)
    windows = None
    if raw.availability is not None:
        windows = raw.availability.reindex(catalogue, columns=["start", "end"]).to_numpy(float).T
    return Dataset(
        name=raw.name,
        kind=raw.kind,
        items=items,
        events=events,
        user_ids=np.empty(0, object) if raw.user is None else raw.user.names,
        notes=[*raw.notes, *item_notes],
        world=raw.world,
        users=users,
        visitors=visitors if as_table else None,
        files=files,
        in_stores=raw.in_stores,
        served_keys=raw.served_keys,
        visits=visits,
        availability=windows,
        lists_items=raw.lists_items,
        units=raw.units,
    )


def _merge_item_tables(raw: Raw, catalogue: pd.Index, event_items: pd.Index) -> tuple[pd.DataFrame, list[str]]:
    """Return `raw.item_tables` merged into a row for each ID in `catalogue`, and a note on each that lacks items.

    A later table's text replaces an earlier one's, unless it is empty. `event_items` are the IDs that occur in events.
    """
    merged = pd.DataFrame(index=catalogue)
    notes = []
    for source, frame in raw.item_tables:
        frame = frame.set_index("item")
        _require_matching_ids(frame.index, event_items, source, raw.name, "item")
        if missing := len(catalogue.difference(frame.index, sort=False)):
            notes.append(f"{Path(source).name} lacks {missing:,} of {counted(len(catalogue), 'item')}.")
        for column in frame:
            values = frame[column].reindex(catalogue)
            if column != "vector":
                earlier_values = merged.get(column, "")
                values = values.replace("", None).fillna(earlier_values)
            merged[column] = values
    return merged.rename_axis("item").reset_index(), notes


def _join_user_table(raw: Raw) -> tuple[pd.DataFrame | None, pd.DataFrame | None, Visits]:
    """Join any user file to the events, and return the `users`, `visitors` and `visits` of the `Dataset`."""
    if raw.users is None:
        return None, raw.context, raw.visits
    source, users = raw.users
    users = users.set_index("user").apply(with_one_notation).astype("str")
    if raw.user is None:
        raise InputError(f"{source} describes users, but {raw.name} has no user column")
    _require_matching_ids(users.index, pd.Index(raw.user.names, dtype="str"), source, raw.name, "user")
    by_user = users.reindex(raw.user.names).fillna("").reset_index(drop=True)
    if raw.kind != LOG:
        return users, by_user, raw.visits.with_users(by_user, slice(None))
    by_row = None
    if raw.context is not None:
        by_row = by_user.take(raw.user.codes).reset_index(drop=True)
        by_row = by_row.join(raw.context, rsuffix=" (log)")
    return users, by_row, raw.visits.with_users(by_user, raw.user.codes)


def _require_matching_ids(in_file: pd.Index, occurring: pd.Index, source: str, name: str, role: str) -> None:
    """Raise an InputError if the IDs `in_file`, from `source`, mostly differ from those `occurring` in the events.

    The overlap is measured against the shorter list, so a file may describe only a few items, or many more than occur.
    The message calls the events `name`, and `role` is "item" or "user".
    """
    matched = len(in_file.intersection(occurring, sort=False))
    if matched < _MIN_MATCHED_SHARE * min(len(in_file), len(occurring)):
        raise InputError(
            f"{source}: only {matched:,} of its {len(in_file):,} {role} IDs occur in {name}. It has IDs like "
            f"{in_file.difference(occurring)[0]!r}, the data like {occurring.difference(in_file)[0]!r}; IDs are "
            "compared as text"
        )
