"""The one grammar of numbers that are written as text, for tables, requests and rules alike.

A number has a point or a comma as its decimal mark. The other of the two, a space or an apostrophe may separate its
thousands, and a percent sign divides it by 100. A few spellings, such as "1,234" and "1.234", fit both notations. In a
column they follow the other cells, and on their own they have the point as their decimal mark.
"""

import math
import re
from collections.abc import Iterable

POINT = "."
COMMA = ","

_SPACES = " \u00a0\u202f"
_APOSTROPHES = "'\u2019"
_MINUS_SIGN = "\u2212"


def other_mark(mark: str) -> str:
    """Return the comma for the point, and the point for the comma."""
    return COMMA if mark == POINT else POINT


def _pattern(decimal_mark: str) -> str:
    """Return the regular expression of a number with this decimal mark. Both Python and Arrow can match it."""
    separator = other_mark(decimal_mark)
    in_thousands = f"[1-9][0-9]{{0,2}}(?:(?:[{separator}][0-9]{{3}})+|(?:[{_SPACES}{_APOSTROPHES}][0-9]{{3}})+)"
    whole_part = f"[0-9]+|{in_thousands}"
    if decimal_mark == POINT:
        whole_part += "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"  # India groups its digits as in 12,34,567.
    digits = f"(?:{whole_part})(?:[{decimal_mark}][0-9]*)?|[{decimal_mark}][0-9]+"
    return f"[-+{_MINUS_SIGN}]?(?:{digits})(?:[eE][-+]?[0-9]+)?(?:[{_SPACES}]?%)?"


def _replacements(decimal_mark: str) -> dict[str, str]:
    """Return the replacements, in order, that turn a number with this decimal mark into one that `float` reads."""
    dropped = other_mark(decimal_mark) + _SPACES + _APOSTROPHES + "%"
    return dict.fromkeys(dropped, "") | {decimal_mark: POINT, _MINUS_SIGN: "-"}


# Both of these are by decimal mark.
PATTERNS = {mark: re.compile(_pattern(mark)) for mark in (POINT, COMMA)}
REPLACEMENTS = {mark: _replacements(mark) for mark in (POINT, COMMA)}
_TRANSLATIONS = {mark: str.maketrans(replacements) for mark, replacements in REPLACEMENTS.items()}


def parse_number(text: str, decimal_mark: str = POINT) -> float:
    """Return the number that `text` spells, or NaN if it is none. `decimal_mark` settles a spelling that fits both.

    Example:
        >>> [parse_number(text) for text in ("1,234", "1,5", "1.234,5", "2.5%")]
        [1234.0, 1.5, 1234.5, 0.025]
    """
    text = text.strip()
    for mark in (decimal_mark, other_mark(decimal_mark)):
        if PATTERNS[mark].fullmatch(text):
            number = float(text.translate(_TRANSLATIONS[mark]))
            return number / 100 if text.endswith("%") else number
    return math.nan


def decimal_mark_of(column: Iterable[str]) -> str:
    """Return a column's decimal mark: the comma if some cell needs it and none needs the point, and else the point."""
    needed = set()
    for text in column:
        if POINT in text or COMMA in text:
            fitting = [mark for mark, pattern in PATTERNS.items() if pattern.fullmatch(text.strip())]
            if len(fitting) == 1:
                needed.add(fitting[0])
    return COMMA if needed == {COMMA} else POINT


def parse_column(column: Iterable[str]) -> list[float]:
    """Return the numbers of a column's cells, with NaN for a cell that is not a number."""
    cells = list(column)
    decimal_mark = decimal_mark_of(cells)
    return [parse_number(text, decimal_mark) for text in cells]
