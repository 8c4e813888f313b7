"""Parses raw values into categories and numbers, whether they come as Python objects or as a table's text."""

import math
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any
from zlib import crc32

import numpy as np

from tlbandit.errors import InputError
from tlbandit.names import CODE, IDENTIFIER
from tlbandit.numbers import parse_number

# A decision log adds this prefix to an attribute whose name clashes with one of the log's own columns.
VISITOR_PREFIX = "visitor."
LARGEST_NUMBER = 1e150  # Larger numbers are left out, since their squares would not be finite.
_MAX_DEPTH = 20
_MOST_PARTS = 32  # Only this many of a list's entries are read.
_LONGEST_CACHED_TEXT = 100
_PLAIN_SCALARS = frozenset({str, int, bool, type(None)})

Features = dict[str, Any]  # one item's features, in types that JSON can hold
# A reading is a list of (column, value). The column is a 24-bit hash of its name. The value is an int for the hash of a
# category, or a float for a number.
Reading = list[tuple[int, int | float]]


def as_word(value: Any) -> str:
    """Return a value as text without case or surrounding spaces, which is "" if the value is missing."""
    word = "" if value is None else str(value).strip().casefold()
    return "" if word in ("nan", "<na>", "nat") else word


def as_json(value: Any, depth: int = 0) -> Any:
    """Return a value in the types that JSON has, with unknown objects as their text.

    NaN and infinities become None, as do records and lists that are nested more than 20 deep.
    """
    if type(value) in _PLAIN_SCALARS:
        return value
    if type(value) is float:
        return value if math.isfinite(value) else None
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping | list | tuple | set | frozenset) and depth >= _MAX_DEPTH:
        return None
    if isinstance(value, Mapping):
        return {str(name): as_json(part, depth + 1) for name, part in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        parts = value if isinstance(value, list | tuple) else sorted(value, key=str)
        return [as_json(part, depth + 1) for part in parts]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if value is None or isinstance(value, str | int | float) else str(value)


def as_features(features: Any, item: Any) -> dict[str, Any]:
    """Return a copy of one item's features that JSON can hold."""
    if features is not None and not hasattr(features, "items"):
        raise TypeError(f"the features of item {item!r} must be a dict, not {features!r:.60}")
    return {} if features is None else as_json(dict(features.items()))


def features_by_item(features: Any, items: list) -> Mapping[Any, Any]:
    """Return features by item, from a mapping or from a table with the items in its index or its `item` column."""
    if hasattr(features, "columns"):
        features = (features.set_index("item") if "item" in features.columns else features).to_dict("index")
    if features is not None and not hasattr(features, "keys"):
        raise TypeError("features must map each item to a dict of its features")
    if features is None or not len(features):
        return {}
    if items and not any(item in features for item in items):
        raise InputError(
            f"no item has features: they are for IDs like {next(iter(features.keys()))!r}, not {items[0]!r}"
        )
    return features


def plain(name: Any) -> str:
    """Return a column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", str(name).casefold())


def hash_of(word: str) -> int:
    """Return a 24-bit hash of a word. It is never 0xFFFFFF, which marks a number in a context token."""
    return crc32(word.encode(errors="replace")) % 0xFFFFFF


def column_key(name: Any) -> int:
    """Return the hash that stands for a column, which is the same for every spelling of its name."""
    return hash_of(plain(str(name).removeprefix(VISITOR_PREFIX)) or str(name))


def is_identifier(name: Any) -> bool:
    """Return whether a column's name, such as `user_id` or `email`, says that its values identify someone."""
    return bool(IDENTIFIER.fullmatch(plain(str(name).rpartition(".")[2])))


def parts_of(value: Any) -> list:
    """Return the entries of a list, or of text with `|` between them. Any other value is a list of one entry."""
    if isinstance(value, str):
        return value.split("|")
    if isinstance(value, list | tuple | set | frozenset | np.ndarray) and isinstance(value := as_json(value), list):
        return value
    return [value]


def flattened(attributes: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each attribute's name and value, with the fields of a nested record named as in `address.city`."""
    for name, value in attributes.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def read(attributes: Mapping[Any, Any] | None, names: dict[int, str] | None = None) -> Reading:
    """Return the categories and numbers in a visitor's attributes or an item's features, as (column, value) pairs.

    Missing values are left out, and so are columns that identify someone. If `names` is given, it gains the name of
    each column that had a value, by the column's key.
    """
    reading: Reading = []
    for name, value in attributes.items() if attributes else ():
        column, is_readable, _ = _column_info(name)
        if is_readable and (type(value) is int or (type(value) is str and len(value) <= _LONGEST_CACHED_TEXT)):
            entries = _cached_read_value(name, value)
        elif type(value) is not float and isinstance(value, Mapping):
            reading += read({f"{name}.{field}": part for field, part in as_json(value).items()}, names)
            continue
        else:
            entries = _read_value(name, value) if is_readable else []
        if entries is None:
            numbers = map(parse_number, _words_in(value))
            reading += read({f"{name}#{place}": number for place, number in enumerate(numbers, 1)}, names)
        elif entries:
            reading += entries
            if names is not None and column not in names:
                names[column] = str(name).removeprefix(VISITOR_PREFIX)[:100]
    return reading


def _read_value(name: Any, value: Any) -> Reading | None:
    """Return the reading of one column's value, or None if the value is a vector, whose parts count as columns."""
    column, _, has_codes = _column_info(name)
    if type(value) in (int, float) and not has_codes and abs(value) < LARGEST_NUMBER:
        return [(column, float(value))]
    words = _words_in(value)
    numbers = list(map(parse_number, words))
    if len(words) > 1 and _is_vector(numbers):
        return None
    reading: Reading = []
    for word, number in zip(words, numbers, strict=True):
        if math.isnan(number):
            reading.append((column, hash_of(word)))
        elif has_codes or len(words) > 1:
            reading.append((column, hash_of(repr(number))))
        elif abs(number) < LARGEST_NUMBER:
            reading.append((column, number))
    return reading


_cached_read_value = lru_cache(4_000, typed=True)(_read_value)


def _words_in(value: Any) -> list[str]:
    """Return those of a value's entries that are not missing, as words."""
    return [word for word in map(as_word, parts_of(value)[:_MOST_PARTS]) if word]


def _is_vector(numbers: list[float]) -> bool:
    """Return whether a list's entries are a vector's coordinates. A list of whole numbers counts as categories."""
    return all(abs(number) < LARGEST_NUMBER for number in numbers) and not all(map(float.is_integer, numbers))


@lru_cache(2_000, typed=True)
def _column_info(name: Any) -> tuple[int, bool, bool]:
    """Return a column's key, whether it may be read at all, and whether its numbers are categories."""
    return column_key(name), not is_identifier(name), is_code(str(name))


def is_code(name: str) -> bool:
    """Return whether a column's name, such as `store_id` or `zip`, says that its numbers are categories."""
    return bool(CODE.search(name) or CODE.search(name.casefold()))
