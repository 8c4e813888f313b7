"""Writes item IDs as JSON while keeping their types: 7, "7" and (7,) stay three items."""

import json
import uuid
from collections.abc import Hashable
from contextlib import suppress
from functools import lru_cache
from json.encoder import encode_basestring_ascii
from typing import Any

import numpy as np


def encode(value: Any) -> Any:
    """Return an ID as a value that JSON can hold. Raise `TypeError` if its type cannot be stored."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if type(value) is tuple:
        return {"tuple": [encode(part) for part in value]}
    if type(value) is bytes:
        return {"bytes": value.hex()}
    if type(value) is uuid.UUID:
        return {"uuid": str(value)}
    if isinstance(value, np.integer | np.floating | np.str_):
        return {"numpy": [value.dtype.str, value.item()]}
    raise TypeError(
        f"an ID of type {type(value).__name__} cannot be stored; use text, numbers, bytes, UUIDs or tuples of them"
    )


def decode(value: Any) -> Hashable:
    """Return the ID that `encode` turned into this value."""
    if not isinstance(value, dict):
        return value
    [(kind, content)] = value.items()
    if kind == "tuple":
        return tuple(map(decode, content))
    if kind == "numpy":
        return np.dtype(content[0]).type(content[1])
    return bytes.fromhex(content) if kind == "bytes" else uuid.UUID(content)


def key_of(item: Any) -> str:
    """Return the text by which stores and logs identify an item. A NumPy scalar has the key of its plain value."""
    if type(item) is str:
        return encode_basestring_ascii(item)
    if type(item) is int:
        return repr(item)
    return json.dumps(encode(item.item() if isinstance(item, np.generic) else item))


@lru_cache(2**14)
def from_key(key: str) -> Hashable:
    """Return the item that has this key."""
    return decode(json.loads(key))


def other_spellings(item: Hashable) -> list[Hashable]:
    """Return the IDs that differ from this one only by conversion to or from text, as in a URL: "7" for 7, and back."""
    if not isinstance(item, str):
        return [str(item)]
    for kind in (int, uuid.UUID):
        with suppress(ValueError):
            return [parsed] if str(parsed := kind(item)) == item else []
    return []
