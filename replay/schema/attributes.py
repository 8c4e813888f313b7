"""A table's attributes and features as a service would give them."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from bandits.features.values import GROUPED, as_number, is_code

_WITH_COMMA = re.compile(r"-?\d+,\d+")


def typed_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """A table's text as plain Python would have it."""
    numbers = {name: as_number(own) for name, own in values.items() if isinstance(own, str) and not is_code(name)}
    return {
        name: own if math.isnan(numbers.get(name, math.nan)) else numbers[name]
        for name, own in values.items()
        if own != ""
    }


def with_one_notation(column: Iterable[Any]) -> list:
    """A comma in its numbers parts thousands, unless one of them shows that it is the decimal point."""
    column = list(column)
    spelt = {own for own in column if isinstance(own, str) and "," in own}
    if decimals := {own for own in spelt if _WITH_COMMA.fullmatch(own)}:
        comma = "" if all(map(GROUPED.fullmatch, decimals)) else "."
        return [own.replace(",", comma) if isinstance(own, str) and own in decimals else own for own in column]
    return column
