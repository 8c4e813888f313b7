"""Works out what DATA is, and reads it with the files that go with it."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tlbandit.errors import InputError, suggest

from ..io.columns import ROLES, MissingColumn, Wanted, plain
from ..io.reading import Source, files_of, read_table
from ..io.table import Ids, Table
from ..schema import events, roles, streams, sums
from ..schema.circumstances import Circumstances, read_lives
from ..schema.dataset import INTERACTIONS, LOG, WORLD, Dataset, Raw, assemble, describe_use, keyed_frame
from ..schema.events import Needs
from ..worlds.world import World
from . import download, lastfm, movielens, synthetic, vectors

MAX_ITEMS = 5_000_000
_OBD_ITEMS = "item_context.csv"


@dataclass
class Loader:
    """Reads the tables of one run, and checks that each column that the user named was met in one of them."""

    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    ignore: Sequence[str] = ()
    needs: Needs = field(default_factory=Needs)
    items_suffice: bool = False  # DATA may be an item file
    rounds: int = 10_000  # a world's catalogue grows with them
    files: list[Path] = field(default_factory=list)  # that it has read
    _met: set[str] = field(default_factory=set)

    def load(
        self,
        data: Source | World | None,
        items: Source | None = None,
        text: Source | None = None,
        embeddings: Source | None = None,
        users: Source | None = None,
    ) -> Dataset:
        for role in self.columns:
            if role not in ROLES:
                raise InputError(f"--column {role}=...: {suggest(role, ROLES, 'roles')}")
        if {"click", "reward"} <= self.columns.keys():
            raise InputError("--column: name either the click or the reward, not both")
        raw = self._read_data(data)
        pa.default_memory_pool().release_unused()  # NumPy cannot use what the table's text has freed
        if len(raw.item.names) > MAX_ITEMS:
            raise InputError(f"{raw.name} has {len(raw.item.names):,} items; the limit is {MAX_ITEMS:,}")
        if items is not None:
            raw.item_tables.append(self._read_items(items, raw.notes, log=raw if raw.kind == LOG else None))
        listing = raw.item_tables[-1][1]["item"] if raw.item_tables and not (raw.world and items is not None) else []
        if raw.details is not None:
            raw.item_tables.insert(0, (raw.name, raw.details))
        if text is not None:
            raw.item_tables.append(self._read_items(text, raw.notes, synopses=True))
        if embeddings is not None:
            raw.item_tables.append(self._read_vectors(embeddings, listing, raw.notes))
        if users is not None:
            table = self.read(users, self.wanted(["user"], keyed=True, others=True), "the users DataFrame")
            raw.users = table.source, keyed_frame(table, "user")
            raw.notes.append(
                describe_use(Path(table.source).name, table, {"user": table.headers["user"]}, table.others)
            )
        named = {f"--column {role}={name}": name for role, name in self.columns.items()}
        if self.needs.reward:  # in a decision log it may be a name for what the log calls `reward`
            del named[f"--column reward={self.needs.reward}"]
            named |= (
                {f"--reward {self.needs.reward}": self.needs.reward} if raw.circumstances.decision_ids is None else {}
            )
            if raw.kind != LOG:
                raise InputError(f"--reward needs a log of impressions, and {raw.name} is none")
        for flag, name in (named | {f"--ignore {name}": name for name in self.ignore}).items():
            if plain(name) not in self._met:
                raise InputError(f"{flag}: no table has a column called {name!r}")
        return assemble(raw, listing, self.files, self.needs.visitors, self.needs.all_items)

    def wanted(self, required: Sequence[str], optional: Sequence[str] = (), **how: bool) -> Wanted:
        renamed = {"click" if role == "reward" else role: name for role, name in self.columns.items()}
        return Wanted(required, optional, **how, renamed=renamed, ignored=set(map(plain, self.ignore)))

    def read(self, source: Source, wanted: Wanted, label: str = "", **how: Any) -> Table:
        table = read_table(source, wanted, self.encoding, label, **how)
        self.files += files_of(source)
        names = [*table.all_headers, *(name.rpartition(".")[2] for name in table.all_headers)]
        self._met.update(map(plain, names), (str(place + 1) for place in wanted.positions.values()))
        return table

    def _read_items(
        self, source: Source, notes: list[str], synopses: bool = False, log: Raw | None = None
    ) -> tuple[str, pd.DataFrame]:
        wanted = self.wanted(
            *((["item", "text"], []) if synopses else (["item"], roles.DETAILS)), keyed=True, others=True
        )
        table = self.read(source, wanted, f"the {'text' if synopses else 'items'} DataFrame")
        taken = {role: table.headers[role] for role in table.columns if role in table}
        notes.append(describe_use(Path(table.source).name, table, taken, table.others))
        if log:
            log.lives = read_lives(table, self.columns, log.circumstances.time is not None)
        return table.source, keyed_frame(table, "item")

    def _read_vectors(self, source: Source, listing: Sequence[str], notes: list[str]) -> tuple[str, pd.DataFrame]:
        if isinstance(source, str | Path) and Path(source).suffix.lower() in (".npy", ".npz"):
            self.files.append(Path(source))
            return str(source), vectors.from_numpy(Path(source), listing)
        table = self.read(source, self.wanted(["item"], keyed=True, others=True), "the vectors DataFrame")
        notes.append(
            describe_use(Path(table.source).name, table, {"item": table.headers["item"]}, table.others, "the vector")
        )
        return table.source, vectors.from_table(table)

    def _read_data(self, data: Source | World | None) -> Raw:
        if data is None:
            return synthetic.generate(self.needs.visitors or self.needs.personal)
        if isinstance(data, str) and data.partition(":")[0] == "world" and not Path(data).exists():
            data = World.parse(data)
        if isinstance(data, World):
            note = "This world is synthetic: it says nothing about real visitors."
            world = _catalogue_only(
                textwrap.shorten(str(data).replace("/", "/ "), 120, placeholder="...").replace("/ ", "/"),
                WORLD,
                data.catalogue(self.rounds),
                world=data,
                notes=[note],
            )
            return replace(world, circumstances=Circumstances().with_users(data.visitors(), slice(None)))
        if isinstance(data, str | Path):
            if not Path(data).exists() and str(data).lower() in download.RELEASES:
                data = download.fetch(str(data).lower())
            elif not Path(data).exists() and str(data).lower().startswith("ml-") and not Path(data).suffix:
                raise InputError(
                    f"{data}: no such file or folder, nor a name to download ({', '.join(download.RELEASES)})"
                )
            if Path(data).is_dir() and (raw := self._read_known_folder(Path(data))):
                return raw
        try:
            return self._read_events(data)
        except MissingColumn:
            if raw := self._read_matrix(data):
                return raw
            raise

    def _read_events(self, data: Source, name: str = "") -> Raw:
        needs, paths = self.needs, files_of(data)
        optional = [
            *events.OPTIONAL,
            *["time"] * needs.time,
            *(role for role in ("time", "request") if role in self.columns),
        ]
        wanted = self.wanted(
            ["item"], optional, keyed=self.items_suffice, others=needs.visitors and needs.kind != INTERACTIONS
        )
        both_events = len({tuple(streams.event_in_name(path).values()) for path in paths} - {()}) == 2
        read = partial(
            self.read,
            data,
            label="the data",
            layout=movielens.layout_of(paths[0]) if paths and not wanted.positions else None,
            worth_reading=partial(
                roles.worth_reading,
                item_columns=needs.item_columns,
                renamed=wanted.renamed,
                attributes=needs.attributes,
                personal=needs.personal,
            ),
            constants=streams.event_in_name if both_events else lambda path: {},
        )
        try:
            table = read(wanted)
        except MissingColumn as error:
            if not both_events:
                raise
            # A file of clicks may name only their impressions.
            table = read(replace(wanted, required=["request"], optional=["item", *optional], keyed=False))
            if "item" not in table:
                raise error
        name = name or Path(table.source).name
        if needs.reward and "tlbandit_log" not in table and plain(needs.reward) not in self._met:
            raise replace(wanted, renamed={"click": needs.reward}).not_found(
                table.all_headers, table.source, "click", ""
            )
        if self.items_suffice and not any(role in table for role in ("user", "click", "event")):
            notes: list[str] = []
            return _catalogue_only(name, "catalogue", self._read_items(data, notes)[1], notes=notes)
        if self.items_suffice:  # only the items matter
            needs = replace(needs, rows_are_choices=True)
        return events.read_events(name, table, needs, self.columns)

    def _read_matrix(self, data: Source) -> Raw | None:
        if self.needs.kind == LOG or "item" in self.columns:
            return None

        def all_or_none(sample: Table) -> list[str]:
            if not sums.item_columns(sample):
                raise MissingColumn
            return sample.others

        try:
            table = self.read(data, self.wanted([]), "the data", worth_reading=all_or_none)
        except InputError:
            return None
        keys = sums.item_columns(table)
        return sums.read_matrix(Path(table.source).name, table, keys) if keys else None

    def _read_known_folder(self, folder: Path) -> Raw | None:
        name = folder.resolve().name
        if (folder / lastfm.PLAYS_FILE).exists():
            return lastfm.read_lastfm(folder, self.read)
        if ratings := next((folder / file for file in movielens.RATINGS_FILES if (folder / file).exists()), None):
            raw = self._read_events(ratings, name)
            raw.item_tables = movielens.read_movies(folder, self.read)
            # Its demographics say next to nothing about taste, so visitors stay anonymous, as in the papers.
            is_wanted = self.needs.visitors or self.needs.attributes
            raw.users = movielens.read_users(folder, self.read) if is_wanted else None
            return raw
        campaigns = sorted(path.parent for depth in ("", "*/", "*/*/") for path in folder.glob(depth + _OBD_ITEMS))
        if len(campaigns) > 1:
            raise InputError(f"{folder} holds several logs; give one of {', '.join(map(str, campaigns))}")
        return self._read_open_bandit(campaigns[0]) if campaigns else None

    def _read_open_bandit(self, folder: Path) -> Raw:
        logs = [path for path in folder.glob("*.csv") if path.name != _OBD_ITEMS]
        path = logs[0] if len(logs) == 1 else folder / f"{folder.resolve().name}.csv"
        raw = self._read_events(path, "-".join(folder.resolve().parts[-2:]))
        source, items = self._read_items(folder / _OBD_ITEMS, [])
        # The features are anonymised; this is the first that is not a number.
        raw.item_tables.append((source, items.assign(category=items.get("item_feature_1", ""))))
        return raw


def _catalogue_only(
    name: str, kind: str, items: pd.DataFrame, world: World | None = None, notes: Sequence[str] = ()
) -> Raw:
    ids = Ids(np.empty(0, np.int32), items["item"].to_numpy())
    return Raw(name, kind, ids, None, {}, [(name, items)], list(notes), world)
