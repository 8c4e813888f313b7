"""The feature encoder, which says what each feature stands for and turns a visitor or an item into a sparse row.

A row is an array of float32: the number of features that are set, and then the index and the value of each. The input
is a *reading*, which is the list of (column key, value) pairs that `values.read` returns.
"""

import operator
from array import array
from bisect import bisect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from . import tokens
from .candidates import CANDIDATE, LARGEST_VALUE
from .tokens import STEPS
from .values import LARGEST_NUMBER, Reading, column_key, is_code, is_identifier, read

# The kinds of feature.
NAME = "name"  # 1 if the column has this categorical value
NUMBER = "number"  # the z-score of the column's number
BEND = "bend"  # the absolute z-score less its expected value, which lets a linear model fit a V shape
PRESENT = "present"  # 1 if the column has a number
CODE = "code"  # 1 if the column has this whole number
POSITION = "position"  # 1 if the item stands in this band of positions

# A feature is (column key, kind, value). The value is a category's hash, a code, a position band or 0.
Feature = tuple[int, str, Any]

_MEAN_ABSOLUTE_SCORE = 0.8  # E|z| for a standard normal z
_MOST_CACHED = 1_000  # This limits the cached sets of columns, and the cached values of one column.
_ROW_START = array("f", [0, 0, 1]).tobytes()  # a place for the count, and the intercept
_FLOATS = (float, np.floating)
_HASHABLE_SCALARS = (str, int, type(None), np.integer, np.bool_)


@dataclass
class ColumnRule:
    """A rule that says which features one column is encoded as."""

    names: list[int] = field(default_factory=list)  # the hashes of the categories that have a feature
    knots: list[list[float]] = field(default_factory=list)  # [numbers, their z-scores], for linear interpolation
    bends: bool = False
    marks_presence: bool = False
    codes: list[float] = field(default_factory=list)

    def features(self) -> list[tuple[str, Any]]:
        """Return the kind and the value of each of the column's features, in order."""
        features: list[tuple[str, Any]] = [(NAME, name) for name in self.names]
        if self.knots:
            flags = {NUMBER: True, BEND: self.bends, PRESENT: self.marks_presence}
            features += [(kind, 0) for kind, is_set in flags.items() if is_set]
            features += [(CODE, code) for code in self.codes]
        return features

    def drop(self, kind: str, value: Any) -> None:
        """Remove one feature. Removing the NUMBER feature also removes the column's BEND, PRESENT and CODE features."""
        if kind == NAME:
            self.names = [name for name in self.names if name != value]
        elif kind == CODE:
            self.codes = [code for code in self.codes if code != value]
        elif kind == NUMBER:
            self.knots = []
        elif kind == BEND:
            self.bends = False
        else:
            self.marks_presence = False

    def score(self, number: float) -> float:
        """Return a number's standard score."""
        return _interpolate(number, *self.knots)

    def number_at(self, step: int) -> float:
        """Return the number whose z-score is `step / STEPS`. It represents all numbers that round to that step."""
        numbers, scores = self.knots
        return _interpolate(step / STEPS, scores, numbers)

    def rounded(self, number: float) -> float:
        """Return a code as it is, and any other number rounded to the nearest step of its score."""
        return number if number in self.codes else self.number_at(round(self.score(number) * STEPS))


def candidate_rule() -> ColumnRule:
    """Return the rule of a candidate's feature, whose values come standardised and are taken as they are."""
    ends = [-LARGEST_VALUE, LARGEST_VALUE]
    return ColumnRule(knots=[ends, ends])


def _interpolate(point: float, points: list[float], values: list[float]) -> float:
    """Interpolate linearly between the ascending `points` and their `values`, with constant extrapolation."""
    right = bisect(points, point)
    if right == 0 or right == len(points):
        return values[0] if right == 0 else values[-1]
    share = (point - points[right - 1]) / (points[right] - points[right - 1])
    return values[right - 1] + share * (values[right] - values[right - 1])


class FeatureEncoder:
    """Encodes (column key, value) pairs as a sparse feature vector, by a `ColumnRule` for each column.

    Feature 0 is always 1. The visitor's features follow, then a candidate's, and the last are those of position bands.

    Attributes:
        features: The (column key, kind, value) that each feature stands for.
        index_of: The index of each entry of `features`.
        groups: For each feature, the first of the features that share its prior variance, or -1 for a position's.
        candidate_keys: The keys of the columns that describe a candidate. Each has exactly one feature.
    """

    def __init__(self, rules: dict[int, ColumnRule] | None = None, position_bands: int = 0) -> None:
        self.rules = rules or {}
        self.position_bands = position_bands
        self.features: list[Feature] = [(0, "", 0)]
        self.features += [(key, *feature) for key, rule in self.rules.items() for feature in rule.features()]
        self.candidate_keys = [key for key in self.rules if key & CANDIDATE]
        self._longest_row = 1 + 2 * (len(self.features) - len(self.candidate_keys))
        self.features += [(0, POSITION, band) for band in range(position_bands)]
        self.index_of = {feature: index for index, feature in enumerate(self.features)}
        first_of_group: dict[tuple[int, str], int] = {}
        self.groups = [
            -1 if kind == POSITION else first_of_group.setdefault((key, kind), index)
            for index, (key, kind, _) in enumerate(self.features)
        ]
        self._row_bytes = _CachedRenderer(self, lambda reading: array("f", self.pairs(reading)).tobytes())
        self._packed_bytes = _CachedRenderer(self, tokens.pack)

    def __reduce__(self) -> tuple:
        return FeatureEncoder, (self.rules, self.position_bands)

    def joined(self, other: "FeatureEncoder") -> "FeatureEncoder":
        """Return an encoder that also has the other encoder's columns, categories and position bands."""
        rules = other.rules | self.rules
        for key in self.rules.keys() & other.rules.keys():
            rules[key] = replace(rules[key], names=sorted({*rules[key].names, *other.rules[key].names}))
        return FeatureEncoder(dict(sorted(rules.items())), max(self.position_bands, other.position_bands))

    def with_candidate_keys(self, keys: Iterable[int]) -> "FeatureEncoder":
        """Return an encoder that also has the candidates' features with these keys."""
        return self.joined(FeatureEncoder({key: candidate_rule() for key in keys}))

    def used(self, reading: Reading) -> Reading:
        """Return the part of a reading that has features, with each category once and one number for each column."""
        kept: dict[Feature, tuple[int, int | float]] = {}
        for key, value in reading:
            feature = (key, NUMBER, 0) if type(value) is float else (key, NAME, value)
            if feature in self.index_of:
                kept.setdefault(feature, (key, value))
        return list(kept.values())

    def rounded(self, reading: Reading) -> Reading:
        """Return the part of a reading that has features, with its numbers rounded. A model learns only from this."""
        used = self.used(reading)
        return [(key, self.rules[key].rounded(value) if type(value) is float else value) for key, value in used]

    def pairs(self, reading: Reading) -> list[float]:
        """Return a flat list of the index and value of each feature that a reading sets, apart from the intercept."""
        index_of = self.index_of
        pairs: list[float] = []
        for key, value in self.used(reading):
            if type(value) is int:
                pairs += (index_of[key, NAME, value], 1.0)
                continue
            rule = self.rules[key]
            score = rule.score(value)
            pairs += (index_of[key, NUMBER, 0], score)
            if rule.bends:
                pairs += (index_of[key, BEND, 0], abs(score) - _MEAN_ABSOLUTE_SCORE)
            if rule.marks_presence:
                pairs += (index_of[key, PRESENT, 0], 1.0)
            if value in rule.codes:
                pairs += (index_of[key, CODE, value], 1.0)
        return pairs

    def row(self, reading: Reading) -> array:
        """Return the sparse row of a reading, whose numbers are taken as they are."""
        pairs = self.pairs(reading)
        return array("f", (len(pairs) // 2 + 1, 0, 1, *pairs))

    def encode(self, visitor: Mapping[Any, Any] | None) -> array:
        """Return the sparse row of a visitor. It equals `row(rounded(read(visitor)))`, and is much faster."""
        row = array("f", _ROW_START + self._row_bytes.render(visitor))
        # A feature can be set twice if a vector's component is also given as a column. The kernels lack the room.
        if len(row) > self._longest_row:
            return self.row(self.rounded(read(visitor)))
        row[0] = len(row) // 2
        return row

    def pack(self, visitor: Mapping[Any, Any] | None) -> bytes:
        """Return the rounded reading of a visitor as bytes for a context token."""
        return self._packed_bytes.render(visitor)[: tokens.MOST_PACKED_BYTES]

    def to_dict(self) -> dict[str, Any]:
        """Return the encoder in a form that JSON can hold."""
        rules = [[key, asdict(rule)] for key, rule in self.rules.items()]
        return {"rules": rules, "position_bands": self.position_bands}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Return the encoder that `to_dict` described."""
        return cls({key: ColumnRule(**rule) for key, rule in stored["rules"]}, stored["position_bands"])


class _Memo(dict[Any, bytes]):
    """A cache of the results of a function of one argument. It keeps the non-empty results, up to a limit."""

    def __init__(self, function: Callable[[Any], bytes]) -> None:
        self._function = function

    def __missing__(self, argument: Any) -> bytes:
        result = self._function(argument)
        # A value that has no feature is not cached, because it may identify a person.
        if (result or not argument) and len(self) < _MOST_CACHED:
            self[argument] = result
        return result


class _CachedRenderer:
    """Turns a visitor's rounded reading into bytes, by joining the cached bytes of each attribute's value."""

    def __init__(self, encoder: FeatureEncoder, to_bytes: Callable[[Reading], bytes]) -> None:
        self._encoder = encoder
        self._to_bytes = to_bytes
        self._functions: dict[tuple[Any, type], Callable[[Any], bytes]] = {}  # by a column's name and a value's type
        self._layouts: dict[tuple, list[Callable[[Any], bytes]] | None] = {}  # by all a visitor's names and types
        self._last_layout: tuple = ()
        self._last_functions: list[Callable[[Any], bytes]] | None = None
        self._last_visitor: Mapping[Any, Any] | None = None
        self._last_values: dict[Any, Any] = {}
        self._last_bytes = b""

    def render(self, visitor: Mapping[Any, Any] | None) -> bytes:
        """Return the bytes of a visitor's rounded reading."""
        if not visitor:
            return b""
        if visitor is self._last_visitor and visitor == self._last_values:  # An update usually follows its pick.
            return self._last_bytes
        values = visitor.values()
        layout = (*visitor, *map(type, values))
        if layout != self._last_layout:  # Comparing is faster than hashing.
            self._last_functions = self._plan(layout)
            self._last_layout = layout
        functions = self._last_functions
        if not functions:
            return self._render_whole(visitor)
        self._last_visitor = visitor
        self._last_values = {**visitor}
        self._last_bytes = b"".join(map(operator.call, functions, values))
        return self._last_bytes

    def _render_whole(self, attributes: Mapping[Any, Any]) -> bytes:
        return self._to_bytes(self._encoder.rounded(read(attributes)))

    def _plan(self, layout: tuple) -> list[Callable[[Any], bytes]] | None:
        """Return an encoding function for each of a visitor's values, or None if they must be encoded together.

        `layout` holds the attributes' names and then their types. The values must be encoded together if one is a list
        or a record, or if two of the names are spellings of one column.
        """
        if layout not in self._layouts:
            if len(self._layouts) >= _MOST_CACHED or len(self._functions) >= _MOST_CACHED:
                self._layouts.clear()
                self._functions.clear()
            names, kinds = layout[: len(layout) // 2], layout[len(layout) // 2 :]
            are_scalars = all(issubclass(kind, _FLOATS + _HASHABLE_SCALARS) for kind in kinds)
            is_plain = are_scalars and len(set(map(column_key, names))) == len(names)
            self._layouts[layout] = list(map(self._function_for, names, kinds)) if is_plain else None
        return self._layouts[layout]

    def _function_for(self, name: Any, kind: type) -> Callable[[Any], bytes]:
        """Return the function that gives the bytes for a value of this type in this column."""
        if (name, kind) not in self._functions:
            self._functions[name, kind] = self._new_function(name, kind)
        return self._functions[name, kind]

    def _new_function(self, name: Any, kind: type) -> Callable[[Any], bytes]:
        key = column_key(name)
        rule = self._encoder.rules.get(key)
        by_value = _Memo(lambda value: self._render_whole({name: value}))
        is_number = issubclass(kind, (*_FLOATS, int, np.integer)) and kind is not bool
        if is_identifier(name) or (is_number and rule is None):
            return lambda value: b""
        if not is_number or rule is None or not rule.knots or is_code(str(name)):
            return by_value.__getitem__
        by_step = _Memo(lambda step: self._to_bytes([(key, rule.number_at(step))]))
        numbers, scores = rule.knots
        codes = frozenset(rule.codes)

        def number_bytes(value: Any) -> bytes:
            if value in codes or not -LARGEST_NUMBER < value < LARGEST_NUMBER:
                return by_value[value]
            return by_step[round(_interpolate(float(value), numbers, scores) * STEPS)]

        # Whole numbers repeat, so each is worked out only once.
        return number_bytes if issubclass(kind, _FLOATS) else _Memo(number_bytes).__getitem__
