"""A catalogue and what people did with it, whatever it was read from."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from .table import Ids, Table


@dataclass(frozen=True)
class Dataset:
    """`events` holds arrays of one length by column name; its `item` and `user` are row numbers."""

    name: str
    items: pd.DataFrame  # text columns: item, and any of title, category, text, tags and the file's own
    events: dict[str, np.ndarray]
    user_ids: np.ndarray
    notes: list[str] = field(default_factory=list)

    @property
    def popularity(self) -> np.ndarray:
        return np.bincount(self.events["item"], minlength=len(self.items))

    def fingerprint(self) -> str:
        digest = hashlib.sha256(frame_fingerprint(self.items).encode())
        for name, values in sorted(self.events.items()):
            digest.update(name.encode())
            digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()


def frame_fingerprint(frame: pd.DataFrame) -> str:
    digest = hashlib.sha256(repr(list(frame.columns)).encode())
    digest.update(pd.util.hash_pandas_object(frame, index=False).to_numpy().data)
    return digest.hexdigest()


@dataclass
class Raw:
    """What a format's reader found, before items are matched with events."""

    name: str
    item: Ids
    user: Ids | None
    values: dict[str, np.ndarray]
    item_tables: list[tuple[str, pd.DataFrame]] = field(default_factory=list)  # by source; later ones win
    notes: list[str] = field(default_factory=list)


def keyed_frame(table: Table, key: str) -> pd.DataFrame:
    """One row for each ID. A row may be repeated, but not contradicted."""
    table.ids(key)
    frame = pd.DataFrame({role: table.text(role) for role in table.columns}).drop_duplicates()
    repeated = frame.index[frame[key].duplicated()]
    if len(repeated):
        table.reject(key, int(repeated[0]), "is listed twice, with different details")
    return frame


def assemble(raw: Raw, listing: Sequence[str]) -> Dataset:
    """The catalogue is the items that occur in the events: as in the item file's `listing`, then by ID."""
    occurring = pd.Index(raw.item.names, dtype="str")
    notes = list(raw.notes)
    details = pd.DataFrame(index=occurring)
    for source, frame in raw.item_tables:
        frame = frame.set_index("item")
        matched = frame.index.intersection(occurring, sort=False)
        # Synopses for a few items are fine, and so is a catalogue far larger than the events.
        if 2 * len(matched) < min(len(frame), len(occurring)) or not len(matched):
            raise ValueError(
                f"{source}: only {len(matched):,} of its {len(frame):,} item IDs occur in {raw.name}. It has IDs "
                f"like {frame.index.difference(occurring)[0]!r}, the data like "
                f"{occurring.difference(frame.index)[0]!r}; IDs are compared as text"
            )
        if len(matched) < len(occurring):
            notes.append(f"{len(occurring) - len(matched):,} of {len(occurring):,} items are not in {Path(source).name}.")
        for column in frame:
            given = frame[column].reindex(occurring).fillna("")
            details[column] = given.where(given != "", details[column]) if column in details else given
    listed = pd.Index(listing, dtype="str")
    order = listed.intersection(occurring, sort=False).append(occurring.difference(listed, sort=False))
    events = {"item": order.get_indexer(occurring).astype(np.int32)[raw.item.codes], **raw.values}
    if raw.user is not None:
        events["user"] = raw.user.codes
    items = details.loc[order].rename_axis("item").reset_index()
    return Dataset(raw.name, items, events, raw.user.names if raw.user else np.empty(0, object), notes)
