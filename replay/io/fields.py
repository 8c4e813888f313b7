"""Chooses which keys of JSON objects become columns.

A column has a cell for every row. If each key of a map such as `{"sku-123": 2, "sku-98": 1}` became one, memory would
grow with the rows times the IDs. So only a limited number of rare keys become columns. The number of common keys is
limited already, since the file has to spell each of them out in a fixed share of its rows.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import pyarrow as pa

from tlbandit.errors import counted, listed

from .cells import is_list
from .columns import Wanted

MAX_RARE_FIELDS = 200
_LEAST_COMMON_SHARE = 0.1  # A key is rare if a smaller share of the objects has it, or if only one object does.
_MAX_MAPS_NAMED = 5

Keys: TypeAlias = tuple[str, ...]  # These lead from the top of a record to a value within it.


@dataclass
class _Objects:
    """The number of JSON objects read at one nested path, and which of their keys were kept or left out."""

    count: int = 0
    kept: set[str] = field(default_factory=set)
    left_out: set[str] = field(default_factory=set)


class FieldChooser:
    """Decides which keys of a table's JSON objects become columns, and leaves out rare keys if there are too many.

    Each key is decided when it first occurs, so that a column is either whole or absent.
    """

    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted
        self._objects: defaultdict[Keys, _Objects] = defaultdict(_Objects)
        self._rare_fields = 0

    def choose(self, place: Keys, key_counts: Mapping[str, int], object_count: int) -> list[str]:
        """Return the keys that become columns, for the next `object_count` JSON objects at the nested path `place`.

        `key_counts` says how many of those objects have each key.
        """
        objects = self._objects[place]
        objects.count += object_count
        new = [key for key in key_counts if key not in objects.kept and key not in objects.left_out]
        least_common_count = max(_LEAST_COMMON_SHARE * objects.count, 2)
        rare = [key for key in new if key_counts[key] < least_common_count]
        if objects.left_out or self._rare_fields + len(rare) > MAX_RARE_FIELDS:
            # A row is a record even if it has IDs among its keys. An object within it may be a map and nothing else.
            is_map = bool(place) and 2 * sum(key_counts[key] for key in rare) > sum(key_counts.values())
            unwanted = new if is_map else rare
            objects.left_out.update(key for key in unwanted if not self._wanted.may_need(".".join((*place, key))))
        else:
            self._rare_fields += len(rare)
        objects.kept.update(key for key in new if key not in objects.left_out)
        return [key for key in key_counts if key in objects.kept]

    @property
    def has_left_out(self) -> bool:
        """Whether any JSON key so far has been left out of the table as too rare to be a column."""
        return any(objects.left_out for objects in self._objects.values())

    def field_count(self, schema: pa.Schema) -> int:
        """Return the number of distinct JSON fields, at any depth, among those kept so far and those in `schema`."""
        known = {(*place, key) for place, objects in self._objects.items() for key in objects.kept}
        return len(known.union(_fields_of(pa.struct(schema))))

    def keep_all(self, schema: pa.Schema, row_count: int) -> None:
        """Record that each field of a schema has become a column, for a further `row_count` rows."""
        keys_by_place = defaultdict(set)
        for *place, key in _fields_of(pa.struct(schema)):
            keys_by_place[tuple(place)].add(key)
        for known_place, keys in keys_by_place.items():
            self._objects[known_place].kept |= keys
            self._objects[known_place].count += row_count

    def remarks(self) -> list[str]:
        """Return a remark for the user on the keys that were left out, or an empty list if there were none."""
        left_out = {place: objects.left_out for place, objects in self._objects.items() if objects.left_out}
        if not left_out:
            return []
        owners = ["its records"] if () in left_out else []
        if names := [".".join(place) for place in left_out if place]:
            owners.append(listed(names, _MAX_MAPS_NAMED))
        keys = counted(sum(map(len, left_out.values())), "key")
        example = listed([min(next(iter(left_out.values())))])
        return [f"was read without {keys} of {' and of '.join(owners)} (too rare to be columns, such as {example})"]


def _fields_of(kind: pa.DataType, place: Keys = ()) -> Iterator[Keys]:
    """Yield the path of each field of an Arrow type, at any depth, such as `("user",)` and `("user", "id")`."""
    if is_list(kind):
        yield from _fields_of(kind.value_type, place)
    elif pa.types.is_struct(kind):
        for member in kind:
            yield (*place, member.name)
            yield from _fields_of(member.type, (*place, member.name))
