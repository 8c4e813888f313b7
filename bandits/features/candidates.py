"""Encodes what a caller knows of each candidate of one request, such as a ranker's scores.

A number is standardised among the request's candidates, so its scale does not matter and may change at any time. A
categorical value is one-hot encoded, with 1 for the candidates that have it. The caller's order is one more feature:

    order = mean(ln rank) - ln rank

where the candidates are ranked by `score`, highest first, or as they are listed if they have none.
"""

import math
import struct
from array import array
from collections import Counter, defaultdict
from functools import lru_cache
from typing import Any

import numpy as np

from ..kernels.jit import direct, entry_point
from ..kernels.memory import float32s, float64s
from ..request import SCORE_NAME, Columns, Request
from .values import LARGEST_NUMBER, column_key, hash_of, is_code, is_identifier, read

CANDIDATE = 1 << 24  # This bit of a column's key says that it describes a candidate, and not the visitor.
# A candidate's feature is at most this large, so that it fits one byte of a context token.
LARGEST_VALUE = 7.9
_LARGEST_STANDARD_SCORE = 4.0
_MOST_NAMES = 8  # A column has features for this many of its commonest categories in one request.
_MISSING = hash_of("")
_ZERO = array("f", [0.0])

Encoded = dict[int, Any]  # This maps a feature's key to its value for each candidate, as an array or view of float32.


def _built_in(name: str) -> int:
    return CANDIDATE | hash_of(f"#{name}")


SCORE = CANDIDATE | column_key(SCORE_NAME)
ORDER = _built_in("order")
# `learners.contextual.history.model` describes these five.
AFFINITY = _built_in("affinity")
REPEAT = _built_in("repeat")
MATCH = _built_in("match")
HISTORY_LENGTH = _built_in("history length")
POPULARITY = _built_in("popularity")
# This key is not a model feature. Its values are added to the score's variance in the upper confidence bound.
MATCH_VARIANCE = 0
# These features are used from the first request that has them, and their weights have these prior means.
PRIOR_WEIGHTS = {SCORE: 0.3, ORDER: 0.3, AFFINITY: 0.8, REPEAT: 0.0, MATCH: 1.0, HISTORY_LENGTH: 0.0, POPULARITY: 0.9}


def encode_candidates(columns: Columns, count: int) -> Encoded:
    """Return the features of one request's `count` candidates, from their raw values."""
    encoded: Encoded = {ORDER: _listed_order(count)}
    for name, values in columns.items():
        key = _key_of_numbers(name)
        numbers = _plain_numbers(values) if key else None
        if key and numbers and _add_numbers(encoded, key, numbers) == 0:
            continue
        numeric, indicators = _read_column(name, values)
        encoded |= indicators
        for key, numbers in numeric.items():
            _add_numbers(encoded, key, numbers)
    return encoded


def callers_order(request: Request) -> list[int]:
    """Return the indexes into `request.among` in order of falling `score`, or in listed order without scores."""
    count = len(request.among or ())
    order = encode_candidates(request.described or {}, count)[ORDER]
    return sorted(range(count), key=order.__getitem__, reverse=True)


def _add_numbers(encoded: Encoded, key: int, numbers: array) -> int:
    """Add a numeric column to `encoded`, standardised, and return how many of its values are missing.

    If the column is the caller's score, the order feature is updated to match it.
    """
    encoded[key] = standardised = _ZERO * len(numbers)
    missing, is_descending = direct(_standardise)(*numbers.buffer_info(), standardised.buffer_info()[0])
    if key == SCORE and not is_descending:
        encoded[ORDER] = _order_by(np.array(numbers))
    return missing


@lru_cache(2_000, typed=True)
def _key_of_numbers(name: Any) -> int | None:
    """Return the key of a column's numbers, or None if its name says that they are IDs or codes."""
    return None if is_identifier(name) or is_code(str(name)) else CANDIDATE | column_key(name)


def _plain_numbers(values: list) -> array | None:
    """Return the values as doubles if they are all numbers, as they mostly are, and else None."""
    if isinstance(values[0], bool | np.bool_):
        return None
    try:
        return array("d", struct.pack(f"{len(values)}d", *values))  # This takes half the time of `array` alone.
    except (struct.error, OverflowError):
        return None


def _read_column(name: Any, values: list) -> tuple[dict[int, array], Encoded]:
    """Return a mixed column's numeric parts, with NaN where missing, and its one-hot indicators, both by key.

    A record or a vector has several numeric parts. A missing number gets an indicator, as a category does.
    """
    numeric: dict[int, array] = defaultdict(lambda: array("d", [math.nan]) * len(values))
    places_by_name: dict[tuple[int, int], list[int]] = defaultdict(list)
    for place, value in enumerate(values):
        for column, entry in read({name: value}):
            if isinstance(entry, float):
                numeric[CANDIDATE | column][place] = entry
            else:
                places_by_name[column, entry].append(place)
    if len(places_by_name) > max(_MOST_NAMES, sum(map(len, places_by_name.values())) / 2):
        places_by_name.clear()  # Nearly every candidate has a distinct value, such as its title.
    sizes = Counter({column_and_name: len(places) for column_and_name, places in places_by_name.items()})
    kept = {column_and_name: places_by_name[column_and_name] for column_and_name, _ in sizes.most_common(_MOST_NAMES)}
    for key, numbers in numeric.items():
        if missing := [place for place, number in enumerate(numbers) if math.isnan(number)]:
            kept[key - CANDIDATE, _MISSING] = missing

    indicators: Encoded = {}
    for (column, name_hash), places in kept.items():
        indicator = indicators[CANDIDATE | hash_of(f"{column} {name_hash}")] = _ZERO * len(values)
        for place in places:
            indicator[place] = 1.0
    return numeric, indicators


def _order_by(scores: np.ndarray) -> array:
    """Return the order feature for these scores. Equal ones share their mean rank, and missing ones come last."""
    keys = np.where(np.abs(scores) < LARGEST_NUMBER, -scores, np.inf)
    ordered = np.sort(keys)
    doubled_ranks = ordered.searchsorted(keys, "left") + ordered.searchsorted(keys, "right")
    order = _order_by_doubled_rank(len(scores)).take(doubled_ranks)
    return array("f", order.tobytes()) if ordered[0] < ordered[-1] else _listed_order(len(scores))


@lru_cache(256)
def _order_by_doubled_rank(count: int) -> np.ndarray:
    """Return a lookup table of the order feature for `count` candidates, with rank r (from 1) at index 2 r - 1."""
    ranks = (np.arange(2 * count) + 1) / 2
    return np.minimum(math.lgamma(count + 1) / count - np.log(ranks), LARGEST_VALUE).astype(np.float32)


@lru_cache(256)
def _listed_order(count: int) -> array:
    """Return the order feature of `count` candidates ranked as listed. The array is cached, so do not modify it."""
    return array("f", _order_by_doubled_rank(count)[1::2].tobytes())


@entry_point()
def _standardise(address: int, count: int, result: int) -> tuple[int, bool]:
    """Write the z-scores of the `count` doubles at `address` to the floats at `result`, clipped to [-4, 4].

    A number that is NaN or absurdly large counts as missing, and gets 0. Return how many are missing, and whether each
    number is below the one before it.
    """
    numbers, scores = float64s(address, count), float32s(result, count)
    known = 0
    origin = total = squares = 0.0  # Sums about the first number give equal numbers a variance of exactly 0.
    is_descending = True
    for place in range(count):
        is_descending &= place == 0 or numbers[place] < numbers[place - 1]
        if abs(numbers[place]) < LARGEST_NUMBER:
            origin = origin if known else numbers[place]
            known += 1
            total += numbers[place] - origin
            squares += (numbers[place] - origin) ** 2
    mean = total / max(known, 1)
    variance = squares / max(known, 1) - mean * mean
    scale = 1.0 / math.sqrt(variance) if variance > 0 else 0.0
    for place in range(count):
        score = (numbers[place] - origin - mean) * scale if abs(numbers[place]) < LARGEST_NUMBER else 0.0
        scores[place] = min(max(score, -_LARGEST_STANDARD_SCORE), _LARGEST_STANDARD_SCORE)
    return count - known, is_descending and known == count
