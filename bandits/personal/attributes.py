"""Visitors' attributes as numbers."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tlbandit.errors import InputError
from tlbandit.numbers import parse_number

from ..features.values import as_word

_MOST_LEVELS = 50

# By column: {"low", "high", "mean"} for numbers, or {"levels"} for names.
Scheme = dict[str, dict[str, Any]]


def learn_scheme(attributes: pd.DataFrame) -> Scheme:
    """Columns that only tell visitors apart, such as names and postcodes, are left out."""
    scheme: Scheme = {}
    for name, values in attributes.items():
        counts = values.map(as_word).value_counts().drop("", errors="ignore")
        numbers = np.array([parse_number(word) for word in counts.index])
        if len(counts) > 1 and np.isfinite(numbers).all():
            scheme[str(name)] = {
                "low": numbers.min(),
                "high": numbers.max(),
                "mean": np.average(numbers, weights=counts),
            }
        elif len(counts) > 1 and counts.iloc[0] > 1 and 2 * counts.iloc[:_MOST_LEVELS].sum() > counts.sum():
            scheme[str(name)] = {"levels": sorted(counts.index[:_MOST_LEVELS])}
    if not scheme:
        raise InputError("the users have no attribute that some of them share and others do not")
    return scheme


def encode(scheme: Scheme, attributes: Mapping[str, Any]) -> np.ndarray:
    """Scaled so that each attribute adds at most 1 to the sum of absolute differences between two visitors."""
    given = {str(name).casefold(): value for name, value in attributes.items()}
    encoded: list[float] = []
    for name, rule in scheme.items():
        word = as_word(given.get(name.casefold()))
        if "levels" in rule:
            encoded.extend(0.5 * (word == level) for level in rule["levels"])
            continue
        number = parse_number(word) if word else rule["mean"]
        if not math.isfinite(number):
            raise InputError(f"the attribute {name!r} must be a number, not {word!r}")
        encoded.append((number - rule["low"]) / (rule["high"] - rule["low"] or 1))
    return np.array(encoded, np.float32)


def describe(scheme: Scheme, attributes: Mapping[str, Any]) -> str:
    used = {name.casefold() for name in scheme}
    return ", ".join(
        f"{name} {value}" for name, value in attributes.items() if str(name).casefold() in used and as_word(value)
    )
