"""Mistakes in what a user gave, and the wording of messages about them."""

import difflib
from collections.abc import Collection, Sequence
from typing import SupportsFloat

_MAX_NAMES_SHOWN = 60  # A message lists no more names than this.
_MAX_NAME_LENGTH = 200  # A longer name is a cell of data, and is cut short.
_MAX_INLINE_LENGTH = 80  # `shortened` cuts text to this many characters.


class InputError(ValueError):
    """Something that the caller gave cannot be used: a file, a setting, a name or a value.

    The message names the cause. Any other `ValueError` is a fault in tlbandit, and comes with its traceback.

    Example:
        >>> from bandits import InputError, parse_policy
        >>> try:
        ...     parse_policy("epsilon-greedy:2")
        ... except InputError as error:
        ...     print(error)
        epsilon-greedy: epsilon must be between 0 and 1, not 2
    """


def listed(names: Sequence[str], most: int = _MAX_NAMES_SHOWN) -> str:
    """Return names as a quoted list, each whole so that it can be typed back. It may end like "and 5 more"."""
    quoted = [repr(name[:_MAX_NAME_LENGTH]) for name in names]
    if len(names) > most + 1:
        return f"{', '.join(quoted[:most])} and {len(names) - most:,} more"
    return ", ".join(quoted)


def shortened(text: str) -> str:
    """Return a name or an ID, cut short with "..." if it is too long for a sentence or a table."""
    return text if len(text) <= _MAX_INLINE_LENGTH else f"{text[: _MAX_INLINE_LENGTH - 3]}..."


def suggest(typed: str, known: Collection[str], plural: str) -> str:
    """What to say after an unknown name: the nearest known one, if any is near, and all of them."""
    close = difflib.get_close_matches(typed.lower(), known, n=1)
    listing = f"{plural} are {', '.join(known)}"
    return f"did you mean {close[0]!r}? The {listing}" if close else f"the {listing}"


def counted(number: SupportsFloat, one: str, several: str = "") -> str:
    """Such as "1 item" and "1,200 items"."""
    digits = f"{float(number):z,.0f}"
    return f"{digits} {one if digits == '1' else several or one + 's'}"
