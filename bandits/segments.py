"""Segments of visitors, each of which has a learner of its own in a `SegmentedBandit`."""

import json
import math
from typing import Any, NamedTuple

from tlbandit.numbers import parse_number

from .features.values import VISITOR_PREFIX, as_word
from .request import Visitor


class Segment(NamedTuple):
    """The group of visitors who meet all of some conditions on their attributes.

    Example:
        >>> young = Segment("young", [{"column": "age", "below": 30}])
        >>> young.holds({"Age": "24"}), young.holds({})
        (True, False)
    """

    name: str
    """A label for reports."""
    conditions: list[dict[str, Any]]
    """Each condition has a `column`, and either `equals` ("" for missing) or the open bounds `above` and `below`."""

    def holds(self, visitor: Visitor) -> bool:
        """Return whether a `visitor` with these attributes is in the segment. Case does not matter."""
        words = {str(name).casefold(): as_word(value) for name, value in visitor.items()}
        # A decision log may add this prefix to an attribute's name.
        words |= {VISITOR_PREFIX + name: word for name, word in words.items()}
        return all(_meets(words.get(condition["column"].casefold(), ""), condition) for condition in self.conditions)


def _meets(word: str, condition: dict[str, Any]) -> bool:
    if "equals" in condition:
        return condition["equals"] == (word if isinstance(condition["equals"], str) else parse_number(word))
    return condition.get("above", -math.inf) < parse_number(word) < condition.get("below", math.inf)


def store_suffix(segment: Segment) -> str:
    """Return the suffix of the bandit's name under which a store keeps this segment's counts.

    The suffix depends only on the segment's conditions.
    """
    return f" {json.dumps(segment.conditions, sort_keys=True)}"
