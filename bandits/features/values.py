"""Raw values as they are compared, whether they come as Python objects or as a table's text."""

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

VISITOR_PREFIX = "visitor."  # in a decision log, for an attribute whose name the log has a use for
_MOST_PARTS, _LARGEST = 32, 1e150  # of a list; and a number whose square is finite

Features = dict[str, Any]  # an item's, as JSON can hold them
# A column's key, with a name's key (an int) or a number (a float). Keys are hashes of 24 bits.
Reading = list[tuple[int, int | float]]


def as_word(value: Any) -> str:
    """An attribute as it is compared: without case, and "" if it is missing."""
    word = "" if value is None else str(value).strip().casefold()
    return "" if word in ("nan", "<na>", "nat") else word


def as_json(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(name): as_json(part) for name, part in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(as_json, value if isinstance(value, list | tuple) else sorted(value, key=str)))
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if value is None or isinstance(value, str | int | float) else str(value)


def as_features(features: Any, item: Any) -> dict[str, Any]:
    """A copy that JSON can hold."""
    if features is not None and not hasattr(features, "items"):
        raise TypeError(f"the features of item {item!r} must be a dict, not {features!r:.60}")
    return {} if features is None else as_json(dict(features.items()))


def features_by_item(features: Any, items: list) -> dict[Any, dict[str, Any]]:
    """From a mapping by item, or a table with the items in its index or its `item` column."""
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
    return {item: as_features(features[item], item) for item in items if item in features}


def plain(name: Any) -> str:
    return re.sub(r"[\W_]", "", str(name).casefold())


def hash_of(word: str) -> int:
    return crc32(word.encode(errors="replace")) % 0xFFFFFF  # the last is left for a note's own use


def column_key(name: Any) -> int:
    return hash_of(plain(str(name).removeprefix(VISITOR_PREFIX)) or str(name))


def is_identifier(name: Any) -> bool:
    return bool(IDENTIFIER.fullmatch(plain(str(name).rpartition(".")[2])))


def parts_of(value: Any) -> list:
    """A table has a list as text with `|` between its parts."""
    if isinstance(value, str):
        return value.split("|")
    if isinstance(value, list | tuple | set | frozenset | np.ndarray) and isinstance(value := as_json(value), list):
        return value
    return [value]


def flattened(attributes: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in attributes.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def read(attributes: Mapping[Any, Any] | None, names: dict[int, str] | None = None) -> Reading:
    """What is missing is left out, and so is a column that names someone. `names` gains those of the others."""
    reading: Reading = []
    for name, value in flattened(attributes or {}):
        key, is_read, has_codes = _about(name)
        words = [word for part in parts_of(value)[:_MOST_PARTS] if (word := as_word(part))] if is_read else []
        numbers = [parse_number(word) for word in words]
        if len(words) > 1 and all(abs(own) < _LARGEST for own in numbers) and not all(map(float.is_integer, numbers)):
            reading += read({f"{name}#{place}": own for place, own in enumerate(numbers, 1)}, names)  # a vector
            continue
        for word, number in zip(words, numbers, strict=True):
            if math.isnan(number):
                reading.append((key, hash_of(word)))
            elif has_codes or len(words) > 1:
                reading.append((key, hash_of(repr(number))))
            elif abs(number) < _LARGEST:
                reading.append((key, number))
        if words and names is not None:
            names.setdefault(key, name.removeprefix(VISITOR_PREFIX)[:100])
    return reading


@lru_cache(2_000)
def _about(name: str) -> tuple[int, bool, bool]:
    return column_key(name), not is_identifier(name), is_code(name)


def is_code(name: str) -> bool:
    """Its numbers are names."""
    return bool(CODE.search(name) or CODE.search(name.casefold()))
