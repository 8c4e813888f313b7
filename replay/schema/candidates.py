"""Reads lists of items from a log's cells: a page's candidates, or the items that it had to exclude."""

import json
import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from bandits.checks import as_columns
from bandits.request import SCORE_NAME, Columns
from tlbandit.arrays import Flags, Floats, Ints, first_rows, group_rows
from tlbandit.errors import InputError
from tlbandit.names import plain

from ..io.cells import Column, as_numbers, encode, is_list, list_lengths
from ..io.lists_in_text import parse_list
from ..io.table import Ids, Table
from .candidate_features import CandidateEncoder, CandidateFeatures
from .decision_log import BLANK_ID, item_names


@dataclass(frozen=True)
class ItemLists:
    """A list of items for some rows of a log. List i has the entries from `starts[i]` to `starts[i + 1]`."""

    list_of: Ints  # by row, or -1 for a row without a list
    starts: Ints
    items: Ids  # by entry
    scores: Floats | None  # by entry, with NaN for an entry without one; None if no entry has one
    features: CandidateFeatures | None = None  # of the entries

    @classmethod
    def read(cls, table: Table, key: str, cells: Column | None = None) -> Self | None:
        """Parse the column `key`, or `cells` in its place. Return None if every cell is empty.

        A cell is a list of IDs or of records with `item` and further fields such as `score`, or a dict from
        each ID to its score or its fields. As text, it is JSON or `a|b|c`.
        """
        spellings = table.values(key) if cells is None else Ids.of(cells)
        lengths: list[int] = []
        items: list[str] = []
        scores: list[str] = []
        encoder = CandidateEncoder()
        for number, spelling in enumerate(spellings.names):
            try:
                entries = _parse(spelling)
                columns = as_columns(list(entries.values())) if any(entries.values()) else {}
            except InputError as error:
                table.reject(key, int(np.argmax(spellings.codes == number)), f"has too many fields: {error}")
            except (ValueError, LookupError, TypeError):
                row = int(np.argmax(spellings.codes == number))
                table.reject(key, row, "is not a list of item IDs, or of records with an 'item'")
            lengths.append(len(entries))
            items += entries.keys()
            scores += map(str, _scores_in(columns, len(entries)))
            encoder.add(columns, len(entries))
        if not items:
            return None
        list_of = np.where(np.array(lengths)[spellings.codes] > 0, spellings.codes, -1)
        numbers = as_numbers(scores)
        known_scores = numbers if np.isfinite(numbers).any() else None
        ids = Ids.of(pa.array(items, pa.string()))
        return cls(list_of, np.cumsum([0, *lengths]), ids, known_scores, encoder.features())

    @classmethod
    def of_page_field(cls, table: Table, cells: Column) -> Self | None:
        """Return the lists in a decision log's `among` or `exclude`, or None if every cell is empty.

        Lists of IDs are read as integer codes, so an entry takes a few bytes and its ID may hold any character.
        """
        if not is_list(cells.type) or pa.types.is_nested(cells.type.value_type):
            return cls.read(table, "item", cells)
        list_of, lists, names = _distinct_lists(cells)
        if not lists:
            return None
        starts = np.cumsum([0, *map(len, lists)])
        return cls(list_of, starts, Ids(np.concatenate(lists), names), None)

    def with_features(self, table: Table, cells: Column) -> Self:
        """Return a decision log's lists with their features, which `cells` has by row as the text of a JSON object."""
        texts = Ids.of(cells)
        rows = np.flatnonzero(self.list_of >= 0)
        described = group_rows(self.list_of[rows], texts.codes[rows])
        encoder = CandidateEncoder()
        entries = []
        scores: list[str] = []
        for row in rows[first_rows(described)].tolist():
            entries.append(np.arange(*self.starts[self.list_of[row] :][:2]))
            try:
                columns = json.loads(texts.names[texts.codes[row]] or "{}")
                is_sound = all(
                    isinstance(values, list) and len(values) == len(entries[-1]) for values in columns.values()
                )
            except (ValueError, AttributeError):
                is_sound = False
            if not is_sound:
                table.reject("item", row, "has `among_features` that do not match its `among`")
            encoder.add(columns, len(entries[-1]))
            scores += map(str, _scores_in(columns, len(entries[-1])))
        list_of = np.full(len(self.list_of), -1)
        list_of[rows] = described
        items = Ids(self.items.codes[np.concatenate(entries)], self.items.names)
        return type(self)(list_of, np.cumsum([0, *map(len, entries)]), items, as_numbers(scores), encoder.features())

    def include_any(self, catalogue: pd.Index) -> Flags:
        """Return whether each row's list has an item of the `catalogue`. It is true for a row without a list."""
        has_item = np.diff(self.ranks(catalogue).indptr) > 0
        return has_item[self.list_of] | (self.list_of < 0)

    def ranks(self, catalogue: pd.Index) -> sparse.csr_array:
        """Return each item's place in each list from 1, shape (lists + 1, items). The last list is an empty one.

        An entry whose item is not in the `catalogue` is left out, but still takes up its place.
        """
        item = catalogue.get_indexer(self.items.names).astype(np.int32)[self.items.codes]
        starts = np.append(self.starts, len(item)).astype(np.int32)
        rank = np.arange(1, len(item) + 1, dtype=np.int32)
        rank -= np.repeat(starts[:-1], np.diff(starts))
        is_unknown = item < 0
        rank[is_unknown] = 0
        item[is_unknown] = 0
        ranks = sparse.csr_array((rank, item, starts), (len(starts) - 1, len(catalogue)))
        ranks.eliminate_zeros()
        ranks.sort_indices()
        return ranks


def _distinct_lists(cells: Column) -> tuple[Ints, list[Ints], np.ndarray]:
    """Return each row's list number or -1, the distinct lists as codes without repeats, and the ID of each code.

    The lists are numbered in order of their text, as `ItemLists.read` numbers them. Saved fingerprints rely on that.
    """
    spelling_codes, spellings = encode(pc.list_flatten(cells))
    ids = Ids.of(item_names(spellings))
    lengths = list_lengths(cells)
    filled_rows = np.flatnonzero(lengths)
    bounds = np.append(0, np.cumsum(lengths[filled_rows]))
    number_by_key: dict[bytes, int] = {}
    numbers = []
    for start, end in pairwise(bounds):
        key = ids.codes[spelling_codes[start:end]].tobytes()
        numbers.append(number_by_key.setdefault(key, len(number_by_key)))

    lists = [np.frombuffer(key, ids.codes.dtype) for key in number_by_key]
    order = sorted(range(len(lists)), key=lambda number: "|".join(ids.names[lists[number]].tolist()))
    list_of = np.full(len(cells), -1)
    list_of[filled_rows] = np.argsort(order)[numbers]
    return list_of, [_without_repeats(lists[number]) for number in order], ids.names


def _without_repeats(codes: Ints) -> Ints:
    """Return the codes in their order, each only where it first occurs."""
    distinct = dict.fromkeys(codes.tolist())
    return codes if len(distinct) == len(codes) else np.fromiter(distinct, codes.dtype)


def _parse(spelling: str) -> dict[str, dict]:
    """Parse one cell's list of candidates into `{item ID: its other fields}`, as in `{"a": {"score": "0.9"}}`.

    The items keep their order.
    """
    if re.match(r"\{[^:]*:", spelling):  # It is spelt as a dict in `among` is: each item with its score or its fields.
        (by_item,) = parse_list(f"[{spelling}]")
        if "item" not in by_item:
            return {item.strip(): own if isinstance(own, dict) else {SCORE_NAME: own} for item, own in by_item.items()}
    records = (entry if isinstance(entry, dict) else {"item": entry} for entry in parse_list(spelling))
    return {str(record.pop("item")).strip() or BLANK_ID: record for record in records}


def _scores_in(columns: Columns, count: int) -> list:
    """Return the field `score` of `count` candidates, or a None for each."""
    return next((values for name, values in columns.items() if plain(name) == SCORE_NAME), [None] * count)
