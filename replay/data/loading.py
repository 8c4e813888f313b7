"""Works out what DATA is, and reads it with the files that go with it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from . import download, movielens, synthetic
from .columns import USUAL_NAMES, Wanted, plain
from .dataset import Dataset, Raw, assemble, keyed_frame
from .reading import Source, read_table
from .table import Table

MAX_ITEMS = 5_000_000


@dataclass
class Loader:
    """Reads the tables of one run, and checks that each renamed column was met in one of them."""

    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    with_time: bool = False  # parsing times is slow, and most runs do not use them
    _met: set[str] = field(default_factory=set)

    def load(self, data: Source | None, items: Source | None = None, text: Source | None = None) -> Dataset:
        for role in self.columns:
            if role not in USUAL_NAMES:
                raise ValueError(f"--column {role}=...: the roles are {', '.join(USUAL_NAMES)}")
        raw = self._read_events(data)
        if len(raw.item.names) > MAX_ITEMS:
            raise ValueError(f"{raw.name} has {len(raw.item.names):,} items; the limit is {MAX_ITEMS:,}")
        if items is not None:
            raw.item_tables.append(self._read_items(items, ["item"], "items"))
        listed = raw.item_tables[-1][1]["item"] if raw.item_tables else []
        if text is not None:
            raw.item_tables.append(self._read_items(text, ["item", "text"], "text"))
        for role, name in self.columns.items():
            if plain(name) not in self._met and (role != "time" or self.with_time):
                raise ValueError(f"--column {role}={name}: no table has a column called {name!r}")
        return assemble(raw, listed)

    def read(self, source: Source, wanted: Wanted, label: str) -> Table:
        table = read_table(source, wanted, self.encoding, label)
        self._met.update(map(plain, table.headers.values()))
        return table

    def _read_items(self, source: Source, required: list[str], label: str) -> tuple[str, pd.DataFrame]:
        optional = ["title", "category", "text", "tags"] if label == "items" else []
        wanted = Wanted(required, optional, keyed=True, others=True, renamed=self.columns)
        table = self.read(source, wanted, f"the {label} DataFrame")
        return table.source, keyed_frame(table, "item")

    def _read_events(self, data: Source | None) -> Raw:
        if data is None:
            return synthetic.generate()
        wanted = Wanted(["user", "item"], ["rating", *["time"] * self.with_time], renamed=self.columns)
        if isinstance(data, str | Path):
            if not Path(data).exists() and str(data).lower() in download.RELEASES:
                data = download.fetch(str(data).lower())
            if not Path(data).exists():
                raise ValueError(
                    f"{data}: no such file or folder, nor a name to download ({', '.join(download.RELEASES)})"
                )
            if Path(data).is_dir():
                return self._read_folder(Path(data), wanted)
        table = self.read(data, wanted, "the data")
        return _interactions(Path(table.source).name, table)

    def _read_folder(self, folder: Path, wanted: Wanted) -> Raw:
        if not any((folder / name).exists() for name in movielens.RATINGS_FILES):
            raise ValueError(f"{folder} is not a known data set: it has none of {', '.join(movielens.RATINGS_FILES)}")
        raw = _interactions(folder.resolve().name, movielens.read_ratings(folder, wanted))
        raw.item_tables = movielens.read_movies(folder)
        return raw


def _interactions(name: str, table: Table) -> Raw:
    values = {}
    if "rating" in table:
        values["rating"] = table.numbers("rating")
    if "time" in table:
        values["time"] = table.times("time")
    return Raw(name, table.ids("item"), table.ids("user"), values)
