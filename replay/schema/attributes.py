"""Converts a table's visitor attributes and item features from text to the values that a live service would pass."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from bandits.features.values import is_code
from tlbandit.numbers import COMMA, POINT, decimal_mark_of, parse_number


def typed_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `values` with numeric text converted to floats, and with empty strings left out.

    Text stays text if its key names a code, such as `zip` or `store_id`.
    """
    typed = {}
    for name, value in values.items():
        if value == "":
            continue
        number = parse_number(value) if isinstance(value, str) and not is_code(name) else math.nan
        typed[name] = value if math.isnan(number) else number
    return typed


def with_one_notation(column: Iterable[Any]) -> list:
    """Return a column's cells as a list, with numbers in decimal-comma notation rewritten with a decimal point.

    Only a column with decimal commas changes: there "1,234" becomes "1.234", and "1.234" becomes "1234.0".
    """
    cells = list(column)
    texts = {cell for cell in cells if isinstance(cell, str)}
    if decimal_mark_of(texts) == POINT:
        return cells
    numbers = {text: parse_number(text, COMMA) for text in texts if COMMA in text or POINT in text}
    respelt = {text: repr(number) for text, number in numbers.items() if not math.isnan(number)}
    return [respelt.get(cell, cell) if isinstance(cell, str) else cell for cell in cells]
