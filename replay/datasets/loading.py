"""Works out what kind of data the DATA argument refers to, and reads it with the files that accompany it."""

import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from tlbandit.errors import InputError, listed
from tlbandit.names import LIKE_VARIANTS, TESTED_THINGS, VARIANTS, plain

from ..arrays import release_free_memory
from ..io.columns import MissingColumn, Wanted, short_names
from ..io.reading import Source, files_of, read_table
from ..io.table import Ids, Table
from ..schema import events, matrix, roles, streams
from ..schema.context import with_roles
from ..schema.dataset import INTERACTIONS, LOG, WORLD, Dataset, Raw, assemble, describe_use, keyed_frame
from ..schema.details import DETAILS
from ..schema.inquiry import Inquiry, OpenQuestions
from ..schema.labelled import LABEL, read_labelled
from ..schema.needs import Needs
from ..schema.schema import AMOUNT, INFERRED_ROLES, NamedColumns, Role
from ..schema.selection import worth_reading
from ..schema.variants import TestSettings
from ..schema.visits import Visits, read_availability
from ..worlds.world import World
from . import download, lastfm, movielens, synthetic, vectors

MAX_ITEMS = 5_000_000
_OBD_ITEMS = "item_context.csv"  # Each campaign of the Open Bandit Dataset has an item file of this name.
_MAX_WORLD_NAME = 120  # A world's name is shortened to this many characters.
_MAX_ITEM_SUGGESTIONS = 8


class _FirstRows(Exception):
    """Ends the reading of a file once its first rows are known, and carries those as `table`."""

    def __init__(self, table: Table) -> None:
        self.table = table

    @classmethod
    def stop_at(cls, sample: Table) -> NoReturn:
        """Raise this exception with the `sample` that `read_table` offers to its `worth_reading`."""
        raise cls(sample)


@dataclass
class Loader:
    """Reads the tables of one run, and checks that each column that the user named occurs in one of them.

    Attributes:
        columns: The column or columns that the user gave for each role, with `--column` or a schema.
        encoding: The encoding of text files, or None to detect it.
        ignore: The names of the columns to leave out.
        needs: What the run requires of the data.
        items_suffice: Whether the data may be just an item file, without events.
        rounds: The length of the run, which decides the size of a synthetic world's catalogue.
        files: The files that have been read so far.
    """

    columns: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    encoding: str | None = None
    ignore: Sequence[str] = ()
    needs: Needs = field(default_factory=Needs)
    items_suffice: bool = False
    rounds: int = 10_000
    files: list[Path] = field(default_factory=list)
    _seen_columns: set[str] = field(default_factory=set)  # It holds the normalised names from every table so far.

    def load(
        self,
        data: Source | World | None,
        items: Source | None = None,
        text: Source | None = None,
        embeddings: Source | None = None,
        users: Source | None = None,
    ) -> Dataset:
        """Read the data and the tables that accompany it, and return them as one `Dataset`.

        Args:
            data: A log or interactions (as files or a DataFrame), a known data set's folder, a MovieLens release to
                download, a synthetic world or its name, or None for the generated catalogue.
            items: A table of the items' titles, categories and other details.
            text: A table of the items' descriptions.
            embeddings: A table or a NumPy file of the items' vectors.
            users: A table of the users' attributes.
        """
        inquiry = Inquiry(self._named)
        try:
            raw = self._read_data(data, inquiry)
            raw.notes[:0] = inquiry.notes
            self._add_side_tables(raw, items, text, embeddings, users)
            self._seen_columns.update(short for name in inquiry.headers for short in short_names(name))
            self._check_named_columns(raw)
            dataset = assemble(raw, self.files, self.needs.visitors, self.needs.all_items)
            if dataset.kind == LOG:
                dataset = with_roles(dataset, inquiry, self.needs.test)
        except InputError as obstacle:
            if inquiry.questions and not isinstance(obstacle, OpenQuestions):
                raise inquiry.refusal(obstacle) from None
            raise
        if inquiry.questions:
            raise inquiry.refusal()
        return replace(dataset, schema=inquiry.schema())

    @cached_property
    def _named(self) -> NamedColumns:
        """The columns to which the user gave a role with `--column` or a schema, validated as `NamedColumns`."""
        return NamedColumns.of(self.columns)

    def _add_side_tables(
        self, raw: Raw, items: Source | None, text: Source | None, embeddings: Source | None, users: Source | None
    ) -> None:
        """Read the tables that describe the items and the users, as `load` takes them, and add them to `raw`."""
        release_free_memory()
        if len(raw.item.names) > MAX_ITEMS:
            raise InputError(f"{raw.name} has {len(raw.item.names):,} items; the limit is {MAX_ITEMS:,}")
        if items is not None:
            raw.item_tables.append(self._read_items(items, raw.notes, log=raw if raw.kind == LOG else None))
        # The item file decides the order of the items, except that it cannot reorder those of a world.
        if raw.item_tables and not (raw.world and items is not None):
            _, item_file = raw.item_tables[-1]
            raw.listing = item_file["item"]
        if raw.details is not None:
            raw.item_tables.insert(0, (raw.name, raw.details))
        if text is not None:
            raw.item_tables.append(self._read_items(text, raw.notes, synopses=True))
        if embeddings is not None:
            raw.item_tables.append(self._read_vectors(embeddings, raw.listing, raw.notes))
        if users is not None:
            table = self.read(users, self.wanted(["user"], keyed=True, others=True), "the users DataFrame")
            raw.users = table.source, keyed_frame(table, "user")
            taken = {"user": table.headers["user"]}
            raw.notes.append(describe_use(Path(table.source).name, table, taken, table.others))

    def _check_named_columns(self, raw: Raw) -> None:
        """Raise an InputError if a flag names a column that no table had, or if `--reward` is given without a log."""
        self._seen_columns.update(map(plain, raw.visits.attributes))
        name_by_flag = {
            f"--column {role}={name}": name
            for role, given in self.columns.items()
            for name in ([given] if isinstance(given, str) else given)
            if role not in (AMOUNT, Role.UNUSED)
        }
        if reward := self.needs.reward:
            # With a decision log, it may be just a name for what the log calls `reward`.
            if raw.visits.decision_ids is None:
                name_by_flag[f"--reward {reward}"] = reward
            if raw.kind != LOG:
                raise InputError(f"--reward needs a log of impressions, and {raw.name} is none")
        name_by_flag |= {f"--ignore {name}": name for name in self.ignore}
        for flag, name in name_by_flag.items():
            if plain(name) not in self._seen_columns:
                raise InputError(f"{flag}: no table has a column called {name!r}")

    def wanted(self, required: Sequence[str], optional: Sequence[str] = (), **how: Any) -> Wanted:
        """Return a `Wanted` for these roles that follows the user's `--column` and `--ignore`.

        A column given for the reward takes the role of the click. `how` may set `keyed` and `others`.
        """
        renamed = {"click" if role in ("reward", AMOUNT) else role: name for role, name in self._named.first.items()}
        further = [*self.needs.attributes, *self.needs.item_columns, *self._named.further]
        return Wanted(required, optional, **how, renamed=renamed, ignored=set(map(plain, self.ignore)), further=further)

    def read(self, source: Source, wanted: Wanted, label: str = "", **how: Any) -> Table:
        """Return the wanted columns of a source as a table, and record its files and column names.

        `label` is what messages call a DataFrame, and `how` is passed on to `read_table`.
        """
        table = read_table(source, wanted, self.encoding, label, **how)
        self.files += files_of(source)
        # The user may refer to a column by its name, by the last part of a nested name, or by its number.
        self._seen_columns.update(short for name in table.all_headers for short in short_names(name))
        self._seen_columns.update(str(position + 1) for position in wanted.positions.values())
        return table

    def _read_items(
        self, source: Source, notes: list[str], synopses: bool = False, log: Raw | None = None
    ) -> tuple[str, pd.DataFrame]:
        """Return an item file's name and a table with a row for each item, and add a note on its columns to `notes`.

        If `synopses`, the file must have a text column. If `log` is given, its `availability` is set to the
        windows that the file states.
        """
        if synopses:
            wanted = self.wanted(["item", "text"], [], keyed=True, others=True)
            label = "the text DataFrame"
        else:
            wanted = self.wanted(["item"], DETAILS, keyed=True, others=True)
            label = "the items DataFrame"
        table = self.read(source, wanted, label)
        taken = {role: table.headers[role] for role in table.columns if role in table}
        notes.append(describe_use(Path(table.source).name, table, taken, table.others))
        if log:
            log.availability = read_availability(table, self._named.first, log.visits.time is not None)
        return table.source, keyed_frame(table, "item")

    def _read_vectors(self, source: Source, listing: Sequence[str], notes: list[str]) -> tuple[str, pd.DataFrame]:
        """Return the name of a source of embeddings, and a table with the columns `item` and `vector`.

        `listing` gives the item of each row of an `.npy` file. For a table, a note on its columns is added to `notes`.
        """
        if isinstance(source, str | Path) and Path(source).suffix.lower() in (".npy", ".npz"):
            self.files.append(Path(source))
            return str(source), vectors.from_numpy(Path(source), listing)
        table = self.read(source, self.wanted(["item"], keyed=True, others=True), "the vectors DataFrame")
        taken = {"item": table.headers["item"]}
        notes.append(describe_use(Path(table.source).name, table, taken, table.others, "the vector"))
        return table.source, vectors.from_table(table)

    def _read_data(self, data: Source | World | None, inquiry: Inquiry) -> Raw:
        """Work out what kind of data this is, and read, download or generate it.

        It is tried in turn as None (the generated catalogue), a synthetic world, a MovieLens release's name, a known
        data set's folder, a table of events, and a user-item matrix.
        """
        if self.needs.label:
            return self._read_labelled(data, self.needs.label, inquiry)
        if data is None:
            return synthetic.generate(self.needs.visitors or self.needs.personal)
        if isinstance(data, str) and data.partition(":")[0] == "world" and not Path(data).exists():
            data = World.parse(data)
        if isinstance(data, World):
            return self._read_world(data)
        if isinstance(data, str | Path):
            if not Path(data).exists():
                release = str(data).lower()
                if release in download.RELEASES:
                    data = download.fetch(release)
                elif release.startswith("ml-") and not Path(data).suffix:
                    releases = ", ".join(download.RELEASES)
                    raise InputError(f"{data}: no such file or folder, nor a name to download ({releases})")
            if Path(data).is_dir() and (raw := self._read_known_folder(Path(data), inquiry)):
                return raw
        try:
            return self._read_events(data, inquiry)
        except MissingColumn as error:
            if inquiry.source:  # The item was found, and another column is missing.
                raise
            if raw := self._read_matrix(data):
                return raw
            no_item = MissingColumn(f"{error}. For a classification table, use tlbandit run FILE --label NAME")
            raise self._questions_without_item(data) or no_item from None

    def _read_labelled(self, data: Source | World | None, label: str, inquiry: Inquiry) -> Raw:
        """Read a classification table, whose column `label` holds the items."""
        if data is None or isinstance(data, World):
            raise InputError("--label needs a table")
        unused = [name for name, role in self._named.further.items() if role == Role.UNUSED]
        ignored = {*map(plain, self.ignore), *unused}
        table = self.read(data, Wanted([LABEL], renamed={LABEL: label}, others=True, ignored=ignored), "the data")
        return read_labelled(Path(table.source).name, table.with_role("item", LABEL), inquiry)

    def _read_world(self, world: World) -> Raw:
        """Return a synthetic world's catalogue and its visitors' attributes, as data without events."""
        # `shorten` cuts only at spaces, so a space is put after each stated click rate and then taken out again.
        spaced_name = str(world).replace("/", "/ ")
        name = textwrap.shorten(spaced_name, _MAX_WORLD_NAME, placeholder="...").replace("/ ", "/")
        note = "This world is synthetic: it says nothing about real visitors."
        raw = _catalogue_only(name, WORLD, world.catalogue(self.rounds), world=world, notes=[note])
        return replace(raw, visits=Visits().with_users(world.visitors(), slice(None)))

    def _wanted_events(self) -> Wanted:
        """Return the `Wanted` for a table of events, which requires the item and allows roles such as the click."""
        optional = [*events.OPTIONAL, *(role for role in INFERRED_ROLES if role in self.columns)]
        if self.needs.time:
            optional.append("time")
        if "click-time" in self.columns:
            optional.remove("click")
        keep_others = self.needs.visitors and self.needs.kind != INTERACTIONS
        wanted = self.wanted(["item"], optional, keyed=self.items_suffice, others=keep_others)
        further = self._named.further
        unused = {name for name, role in further.items() if role == Role.UNUSED}
        if self.needs.test.is_required:  # A test needs no items, so its variants may stand in for them.
            variant = self._named.first.get(Role.VARIANT)
            usual = [*VARIANTS, "*variant", *LIKE_VARIANTS, *TESTED_THINGS]
            wanted = replace(wanted, stand_ins=[plain(variant)] if variant else usual)
        return replace(wanted, ignored={*wanted.ignored, *unused}, reserved=further.keys(), opens_lists=True)

    def _questions_without_item(self, data: Source) -> OpenQuestions | None:
        """Return, without raising it, an error that asks which column is the item and lists any follow-up questions.

        They are found on the file's first rows. Return None if no column has a usual name, or none could be the item.
        """
        wanted = self._wanted_events()
        try:
            item_optional = replace(wanted, required=[], optional=["item", *wanted.optional], stand_ins=())
            self.read(data, item_optional, "the data", worth_reading=_FirstRows.stop_at)
        except _FirstRows as stop:
            sample = stop.table
        except InputError:
            return None
        else:
            return None
        if self.needs.test.is_required and "item" not in sample:
            variant = self._named.first.get(Role.VARIANT)
            lack = f"no column {variant!r}" if variant else "no column that is clearly its variants"
            return OpenQuestions(f"{sample.source} has {lack}. Add --variant with one of {listed(sample.all_headers)}")
        candidates = roles.possible_items(sample)
        if not (sample.roles and candidates) or "item" in sample or "item" in self.columns:
            return None
        inquiry = Inquiry(self._named)
        examples = listed([sample.headers[key] for key in candidates], _MAX_ITEM_SUGGESTIONS)
        inquiry.ask(f"It has no 'item' column, so which one names the item: {examples}? Add --column item=NAME.")
        with suppress(InputError):  # On a part of the file, and with a guess for the item, an error may mean nothing.
            raw = events.read_events("", sample.with_role("item", candidates[0]), wanted, self.needs, inquiry)
            if raw.kind == LOG:
                with_roles(assemble(raw, [], as_table=False, all_items=False), inquiry, TestSettings())
        return inquiry.refusal()

    def _read_events(self, data: Source, inquiry: Inquiry, name: str = "") -> Raw:
        """Read a table with a row for each event as a log or as interactions, named `name` or else after its file.

        If `items_suffice` and the table has no user, click or event column, it is read as a catalogue instead.
        """
        needs = self.needs
        paths = files_of(data)
        wanted = self._wanted_events()
        # Impressions and clicks may come in separate files, such as `impressions.csv` and `clicks.csv`.
        events_in_names = {event for path in paths for event in streams.event_in_name(path).values()}
        both_events = len(events_in_names) == 2
        read = partial(
            self.read,
            data,
            label="the data",
            layout=movielens.layout_of(paths[0]) if paths and not wanted.positions else None,
            worth_reading=partial(worth_reading, wanted=wanted, needs=needs, named=self._named),
            constants=streams.event_in_name if both_events else lambda path: {},
        )
        try:
            table = read(wanted)
        except MissingColumn as error:
            if not both_events:
                raise
            # A file of clicks may give only the request ID of each click's impression, and no item.
            table = read(replace(wanted, required=["request"], optional=["item", *wanted.optional], keyed=False))
            if "item" not in table:
                raise error
        name = name or Path(table.source).name
        if needs.reward and "tlbandit_log" not in table and plain(needs.reward) not in self._seen_columns:
            wanted_reward = replace(wanted, renamed={"click": needs.reward})
            raise wanted_reward.not_found(table.all_headers, table.source, "click", "")
        if self.items_suffice and not any(role in table for role in ("user", "click", "event")):
            notes: list[str] = []
            _, items = self._read_items(data, notes)
            return _catalogue_only(name, "catalogue", items, notes=notes)
        if self.items_suffice:  # Only the items matter, so any rows may be taken as interactions.
            needs = replace(needs, rows_are_choices=True)
        return events.read_events(name, table, wanted, needs, inquiry)

    def _read_matrix(self, data: Source) -> Raw | None:
        """Read a table with a row for each user and a column for each item as interactions.

        Return None if it is not such a table, if the run needs a log, or if the user has named an item column.
        """
        if self.needs.kind == LOG or "item" in self.columns:
            return None

        def all_or_none(sample: Table) -> list[str]:
            """Return the keys of all columns if the sample is a user-item matrix, or else raise MissingColumn."""
            if not matrix.item_columns(sample):
                raise MissingColumn
            return sample.others

        try:
            table = self.read(data, self.wanted([]), "the data", worth_reading=all_or_none)
        except InputError:
            return None
        keys = matrix.item_columns(table)
        return matrix.read_matrix(Path(table.source).name, table, keys) if keys else None

    def _read_known_folder(self, folder: Path, inquiry: Inquiry) -> Raw | None:
        """Read a folder of Last.fm, MovieLens or the Open Bandit Dataset, or return None if it is none of these."""
        name = folder.resolve().name
        if (folder / lastfm.PLAYS_FILE).exists():
            return lastfm.read_lastfm(folder, self.read)
        if ratings := next((folder / file for file in movielens.RATINGS_FILES if (folder / file).exists()), None):
            raw = self._read_events(ratings, inquiry, name)
            raw.item_tables = movielens.read_movies(folder, self.read)
            # MovieLens's demographics say next to nothing about preferences. Unless the run asks for them, visitors
            # stay anonymous, as in the papers.
            is_wanted = self.needs.visitors or self.needs.attributes
            raw.users = movielens.read_users(folder, self.read) if is_wanted else None
            return raw
        campaigns = sorted(path.parent for depth in ("", "*/", "*/*/") for path in folder.glob(depth + _OBD_ITEMS))
        if len(campaigns) > 1:
            raise InputError(f"{folder} holds several logs; give one of {', '.join(map(str, campaigns))}")
        return self._read_open_bandit(campaigns[0], inquiry) if campaigns else None

    def _read_open_bandit(self, folder: Path, inquiry: Inquiry) -> Raw:
        """Read the log and the item file in the folder of one campaign of the Open Bandit Dataset."""
        logs = [path for path in folder.glob("*.csv") if path.name != _OBD_ITEMS]
        path = logs[0] if len(logs) == 1 else folder / f"{folder.resolve().name}.csv"
        raw = self._read_events(path, inquiry, "-".join(folder.resolve().parts[-2:]))
        source, items = self._read_items(folder / _OBD_ITEMS, [])
        # The features are anonymised, so the first one that is not a number serves as the category.
        raw.item_tables.append((source, items.assign(category=items.get("item_feature_1", ""))))
        return raw


def _catalogue_only(
    name: str, kind: str, items: pd.DataFrame, world: World | None = None, notes: Sequence[str] = ()
) -> Raw:
    """Return data that has these items and no events."""
    ids = Ids(np.empty(0, np.int32), items["item"].to_numpy())
    return Raw(name, kind, ids, None, {}, [(name, items)], list(notes), world)
