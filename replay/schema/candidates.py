"""Reads lists of items from a log's cells: a page's candidates, or the items that it had to exclude."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from ..arrays import Floats, Ints
from ..io.cells import Column, as_numbers
from ..io.lists_in_text import parse_list
from ..io.table import Ids, Table


@dataclass(frozen=True)
class ItemLists:
    """A list of items for some rows of a log. List i has the entries from `starts[i]` to `starts[i + 1]`."""

    list_of: Ints  # by row, or -1 for a row without a list
    starts: Ints
    items: Ids  # by entry
    scores: Floats  # by entry, or NaN

    @classmethod
    def read(cls, table: Table, key: str, cells: Column | None = None) -> Self | None:
        """Parse the column `key`, or `cells` in its place. Return None if every cell is empty.

        A cell is a list of IDs or of records with `item` and perhaps `score`. As text, it is JSON or `a|b|c`.
        """
        spellings = table.values(key) if cells is None else Ids.of(cells)
        lengths: list[int] = []
        items: list[str] = []
        scores: list[str] = []
        for number, spelling in enumerate(spellings.names):
            try:
                entries = _parse(spelling)
            except (ValueError, LookupError, TypeError):
                row = int(np.argmax(spellings.codes == number))
                table.reject(key, row, "is not a list of item IDs, or of records with an 'item'")
            lengths.append(len(entries))
            items += entries.keys()
            scores += entries.values()
        if not items:
            return None
        list_of = np.where(np.array(lengths)[spellings.codes] > 0, spellings.codes, -1)
        numbers = as_numbers(scores)
        return cls(list_of, np.cumsum([0, *lengths]), Ids.of(pa.array(items, pa.string())), numbers)

    def in_catalogue(self, catalogue: pd.Index) -> tuple[Ints, Ints, Ints]:
        """Return the entries whose items are in the `catalogue`: their indexes, their lists and their item numbers."""
        item = catalogue.get_indexer(self.items.names)[self.items.codes]
        entries = np.flatnonzero(item >= 0)
        lists = np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))
        return entries, lists[entries], item[entries]


def _parse(spelling: str) -> dict[str, str]:
    """Return the items of one cell in their order, each with the text of its score."""
    entries = parse_list(spelling)
    records = (entry if isinstance(entry, dict) else {"item": entry} for entry in entries)
    return {str(record["item"]).strip(): str(record.get("score")) for record in records}
