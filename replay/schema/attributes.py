"""Converts a table's visitor attributes and item features from text to the values that a live service would pass."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from bandits.features.values import GROUPED, as_number, is_code

_NUMBER_WITH_COMMA = re.compile(r"-?\d+,\d+")


def typed_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `values` with numeric text converted to floats, and with empty strings left out.

    Text stays text if its key names a code, such as `zip` or `store_id`.
    """
    typed = {}
    for name, value in values.items():
        if value == "":
            continue
        number = as_number(value) if isinstance(value, str) and not is_code(name) else math.nan
        typed[name] = value if math.isnan(number) else number
    return typed


def with_one_notation(column: Iterable[Any]) -> list:
    """Return a column's cells with the comma in numbers such as "1,234" either removed or turned into a point.

    The commas are taken for thousands separators and removed, unless some cell, such as "1,5", shows that they are
    decimal commas. Only text with a single comma between digits is changed, and it stays text.
    """
    cells = list(column)
    with_comma = {cell for cell in cells if isinstance(cell, str) and "," in cell}
    numbers = {cell for cell in with_comma if _NUMBER_WITH_COMMA.fullmatch(cell)}
    if not numbers:
        return cells
    replacement = "" if all(map(GROUPED.fullmatch, numbers)) else "."
    return [cell.replace(",", replacement) if isinstance(cell, str) and cell in numbers else cell for cell in cells]
