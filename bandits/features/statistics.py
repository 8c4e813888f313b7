"""Keeps statistics of each column's values in bounded memory, and decides which features the column gets.

A *name* is a categorical value, and a *code* is a whole number that is also treated as a category. A value is *dormant*
if it has stopped occurring.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from .candidates import CANDIDATE, PRIOR_WEIGHTS
from .encoder import BEND, CODE, NAME, NUMBER, PRESENT, ColumnRule, Feature, FeatureEncoder, candidate_rule
from .histogram import Histogram
from .values import Reading

MOST_COLUMNS = 200
MOST_CANDIDATE_FEATURES = 20
_WINDOW = 8_000  # All counts are halved when the rows pass this number.

# Categorical values
_MOST_COUNTED_NAMES = 200
_COMMONEST_NAMES = 100  # A column is an ID unless this many of its names make up half of its values.
_RAREST_SHARE = 0.002  # A name gets a feature once this share of the rows has it.
# A new name also gets one once it has occurred this often, and in `_BURST_SHARE` of the rows since it first did.
_BURST_COUNT = 5
_BURST_SHARE = 0.01
_MISSED_ARRIVALS = 8.0  # A value is dormant once it has missed this many expected occurrences in a row.
_MOST_DORMANT = 12  # This many dormant values keep their features, in case they come back as weekdays do.

# Numbers
_QUANTILES = np.array([0.01, 0.03, 0.08, 0.16, 0.3, 0.5, 0.7, 0.84, 0.92, 0.97, 0.99])
_SETTLED_NUMBERS = 300  # After this many, a column's encoding only changes if a quantile moves by `_MOVED_RANK`.
_MOVED_RANK = 0.1
# If a column's numbers correlate less than this with their normal scores, it gets a quantile transform.
_LEAST_NORMAL_CORRELATION = 0.9
_MOST_CODES = 32  # A column with at most this many distinct whole numbers also has a feature for each.
_MOST_CODES_IN_ALL = 40
_LARGEST_CODE = 1e6
_NUMBERS_TO_JUDGE_CODES = 1_000  # After this many numbers, a stray one no longer rules codes out.

# When there is too little room, features are ranked by how often they occur, times this weight for their kind.
_PRIORITY = {NAME: 20.0, NUMBER: 1.0, BEND: 1 / 30, PRESENT: 1 / 30, CODE: 1 / 40}


@dataclass(slots=True)
class _Occurrences:
    """A record of how often and when one categorical value, or any number at all, has occurred in a column."""

    count: float = 0.0  # This is halved whenever the row count is.
    first_row: int = 0
    last_row: int = 0
    is_dormant: bool = False
    has_returned: bool = False  # whether it has come back after being dormant

    def add(self, row: int) -> None:
        if self.is_dormant or not self.first_row:
            self.has_returned |= self.is_dormant
            self.is_dormant = False
            self.first_row = row
        self.count += 1
        self.last_row = row

    def to_list(self) -> list:
        return [self.count, self.first_row, self.last_row, self.is_dormant, self.has_returned]


@dataclass
class _Column:
    """The statistics of one column's values."""

    histogram: Histogram
    names: dict[int, _Occurrences] = field(default_factory=dict)  # by hash
    name_count: float = 0.0  # the decayed count of all its categorical values, including those dropped from `names`
    numbers: _Occurrences = field(default_factory=_Occurrences)
    are_whole: bool = True
    codes: dict[float, int] | None = field(default_factory=dict)  # None once its numbers are known not to be codes
    # the quantiles from which the column's current knots were made
    quantiles: list[float] = field(default_factory=list)

    def add_number(self, number: float, is_exact: bool) -> None:
        """Count a number. Unless `is_exact`, it may have been rounded, so a fraction does not rule out integers."""
        self.histogram.add(number)
        is_whole = number.is_integer()
        self.are_whole &= is_whole or not is_exact
        if self.codes is None or not (is_exact or is_whole):
            return
        if is_whole and abs(number) < _LARGEST_CODE and (number in self.codes or len(self.codes) < _MOST_CODES):
            self.codes[number] = self.codes.get(number, 0) + 1
        elif self.histogram.total <= _NUMBERS_TO_JUDGE_CODES:
            self.codes = None


class ColumnStatistics:
    """Summaries of the columns of visitors or items, from which their `FeatureEncoder` is made.

    No raw value of a visitor is kept: only the hashes of the commonest categories, a coarse histogram of each column's
    numbers, and the counts of a column's whole numbers if it has few.

    Attributes:
        names: The name of each column, by its key.
    """

    def __init__(self, of_items: bool = False) -> None:
        self._of_items = of_items
        self._rows = 0.0  # This row count is halved, with all other counts, when it passes `_WINDOW`.
        self._row_number = 0
        self._columns: dict[int, _Column] = {}
        self.names: dict[int, str] = {}

    def observe(self, reading: Reading, is_exact: bool = True) -> None:
        """Count one visitor's or item's values. `is_exact` is False if its numbers may have been rounded."""
        self._rows += 1
        self._row_number = row = self._row_number + 1
        for key, value in reading:
            column = self._columns.get(key) or self._columns.setdefault(key, _Column(Histogram(self._of_items)))
            if type(value) is int:
                (column.names.get(value) or column.names.setdefault(value, _Occurrences())).add(row)
                column.name_count += 1
            else:
                column.numbers.add(row)
                if not key & CANDIDATE:
                    column.add_number(value, is_exact)

    def encoder(self, old: FeatureEncoder, most_features: int) -> FeatureEncoder:
        """Return an encoder that suits the values so far, and keeps the `old` one's features as far as it can."""
        rules = {}
        for key, column in self._columns.items():
            self._mark_dormant(column)
            if not key & CANDIDATE:
                before = old.rules.get(key, ColumnRule())
                rules[key] = replace(self._number_rule(column, before), names=self._names_with_features(column, before))
        # With this many codes in all, the columns are more likely quantities than categories.
        if sum(len(rule.codes) for rule in rules.values()) > _MOST_CODES_IN_ALL:
            rules = {key: replace(rule, codes=[]) for key, rule in rules.items()}
        rules = {key: replace(rule, bends=False) if rule.codes else rule for key, rule in rules.items()}
        self._drop_long_dormant(rules)
        features = [(key, *feature) for key, rule in rules.items() for feature in rule.features()]
        candidate_keys = self._candidate_keys(old, min(most_features // 2, MOST_CANDIDATE_FEATURES))
        room = max(most_features - 1 - old.position_bands - len(candidate_keys), 0)
        if len(features) > room:
            features.sort(key=lambda feature: (self._priority(feature, old), feature), reverse=True)
            for key, kind, value in features[room:]:
                rules[key].drop(kind, value)
        rules |= {key: candidate_rule() for key in candidate_keys}
        rules = {key: rules[key] for key in sorted(rules) if rules[key].features()}
        self._trim(rules)
        return old if rules == old.rules else FeatureEncoder(rules, old.position_bands)

    def _candidate_keys(self, old: FeatureEncoder, most: int) -> list[int]:
        """Return the candidate features' keys: the built-in ones, then existing and frequent ones, up to `most`."""
        built_in = [key for key in old.candidate_keys if key in PRIOR_WEIGHTS]
        counts = {key: math.inf for key in old.candidate_keys if key not in PRIOR_WEIGHTS}
        for key, column in self._columns.items():
            if key in counts and column.numbers.is_dormant:
                del counts[key]
            elif (
                key & CANDIDATE
                and key not in PRIOR_WEIGHTS
                and column.numbers.count >= max(2, _RAREST_SHARE * self._rows)
            ):
                counts.setdefault(key, column.numbers.count)
        return built_in + sorted(counts, key=lambda key: (-counts[key], key))[: max(most - len(built_in), 0)]

    def _occurrences(self, key: int, kind: str, value: Any) -> _Occurrences:
        """Return the occurrences of the value behind a feature."""
        column = self._columns[key]
        return column.names.get(value, _Occurrences(is_dormant=True)) if kind == NAME else column.numbers

    def _priority(self, feature: Feature, old: FeatureEncoder) -> float:
        """Return a feature's priority when there are too many features. One that the model has counts double."""
        return _PRIORITY[feature[1]] * self._occurrences(*feature).count * (2 if feature in old.index_of else 1)

    # Values that stop occurring, such as old campaigns and app versions

    def _mark_dormant(self, column: _Column) -> None:
        """Mark the values of a column that would have come again by now if they were still in use."""
        for occurrences in () if self._of_items else (column.numbers, *column.names.values()):
            absence = self._row_number - occurrences.last_row
            rate = occurrences.count / min(self._rows, self._row_number - occurrences.first_row + 1)
            if occurrences.count and absence * max(rate, _RAREST_SHARE) > _MISSED_ARRIVALS:
                if occurrences is not column.numbers:
                    column.name_count -= occurrences.count
                occurrences.count = 0.0
                occurrences.is_dormant = True

    def _drop_long_dormant(self, rules: dict[int, ColumnRule]) -> None:
        """Drop the features of all but the latest few dormant values, unless a value has come back before."""
        dormant = []
        for key, rule in rules.items():
            for kind, value in rule.features():
                occurrences = self._occurrences(key, kind, value)
                if kind in (NAME, NUMBER) and occurrences.is_dormant and not occurrences.has_returned:
                    dormant.append((occurrences.last_row, key, kind, value))
        for _, key, kind, value in sorted(dormant, reverse=True)[_MOST_DORMANT:]:
            rules[key].drop(kind, value)

    # Categorical values

    def _names_with_features(self, column: _Column, before: ColumnRule) -> list[int]:
        """Return the hashes of the column's categorical values that get a feature each.

        They are the common ones and those of the earlier rule `before`. A visitor's column that looks like an ID gets
        none, and neither does a value that all the items share.
        """
        repeated = {name: seen for name, seen in column.names.items() if seen.count >= 2}
        if self._of_items:
            return sorted({*before.names, *(name for name, seen in repeated.items() if seen.count < self._rows)})
        counts = sorted((seen.count for seen in repeated.values()), reverse=True)
        # A column that looks like an ID gets no features, but keeps its old ones while it is too early to tell.
        if 2 * sum(counts[:_COMMONEST_NAMES]) < column.name_count:
            return before.names if column.name_count < min(20 * len(before.names), 40) else []
        common = set(before.names)
        for name, seen in repeated.items():
            burst_count = max(_BURST_COUNT, _BURST_SHARE * (self._row_number - seen.first_row))
            if seen.count >= min(_RAREST_SHARE * self._rows, burst_count):
                common.add(name)
        return sorted(common)

    # Numbers

    def _number_rule(self, column: _Column, before: ColumnRule) -> ColumnRule:
        """Return a rule with the features of a column's numbers. The caller fills in the categorical ones."""
        if column.numbers.is_dormant:
            return replace(before)
        if len(column.histogram.counts) < 2:
            return ColumnRule(knots=before.knots)
        middles, shares = column.histogram.sorted_bins()
        ranks = np.append(0.0, np.cumsum(shares))
        quantiles = middles[np.searchsorted(ranks[1:], _QUANTILES)]
        if column.are_whole and _look_like_ids_or_times(quantiles):
            return ColumnRule()
        total = column.histogram.total
        rule = ColumnRule(knots=before.knots, bends=len(middles) > 2 and total >= 10)
        rule.marks_presence = self._rows >= 20 and 0.02 < column.numbers.count / self._rows < 0.98
        if column.codes and 2 < len(column.codes) <= total / 4:
            rule.codes = sorted({*before.codes, *(code for code, count in column.codes.items() if count > 1)})
        # The model's coefficients depend on the knots, so the knots stay unless the distribution has shifted.
        if before.knots and column.quantiles and total > _SETTLED_NUMBERS:
            below = ranks[np.searchsorted(middles, column.quantiles, "left")]
            up_to = ranks[np.searchsorted(middles, column.quantiles, "right")]
            if np.all((below - _MOVED_RANK < _QUANTILES) & (up_to + _MOVED_RANK > _QUANTILES)):
                return rule
        column.quantiles = quantiles.tolist()
        places = sorted(set(column.quantiles)) if quantiles[0] < quantiles[-1] else [middles[0], middles[-1]]
        rule.knots = _knots(middles, shares, np.array(places))
        return rule

    # Upkeep

    def _trim(self, rules: dict[int, ColumnRule]) -> None:
        """Halve the counts if that is due, and forget the rarest columns and categories beyond the limits."""
        if len(self._columns) > MOST_COLUMNS:
            sizes = {key: column.name_count + column.numbers.count for key, column in self._columns.items()}
            ranked = sorted(sizes, key=lambda key: (key not in rules, -sizes[key]))
            self._columns = {key: self._columns[key] for key in ranked[:MOST_COLUMNS]}
        self.names = {key: name for key, name in self.names.items() if key in self._columns}
        for column in self._columns.values():
            column.histogram.trim()
            if len(column.names) > _MOST_COUNTED_NAMES:
                ranked_names = sorted(column.names.items(), key=lambda pair: (-pair[1].count, -pair[1].last_row))
                column.names = dict(ranked_names[:_MOST_COUNTED_NAMES])
        if self._rows > _WINDOW:
            self._rows /= 2
            for column in self._columns.values():
                column.name_count /= 2
                for occurrences in (column.numbers, *column.names.values()):
                    occurrences.count /= 2

    def to_dict(self) -> dict[str, Any]:
        """Return the statistics of visitors in a form that JSON can hold."""
        columns = [
            {
                "key": key,
                "name": self.names.get(key),
                "names": [[name, *occurrences.to_list()] for name, occurrences in column.names.items()],
                "name_count": column.name_count,
                "numbers": column.numbers.to_list(),
                "histogram": column.histogram.to_dict(),
                "are_whole": column.are_whole,
                "codes": None if column.codes is None else sorted(column.codes.items()),
                "quantiles": list(column.quantiles),
            }
            for key, column in self._columns.items()
        ]
        return {"rows": self._rows, "row_number": self._row_number, "columns": columns}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Return the statistics that `to_dict` described."""
        statistics = cls()
        statistics._rows = float(stored["rows"])
        statistics._row_number = int(stored["row_number"])
        for column in stored["columns"]:
            statistics._columns[column["key"]] = _Column(
                Histogram.from_dict(column["histogram"]),
                {name: _Occurrences(*occurrences) for name, *occurrences in column["names"]},
                column["name_count"],
                _Occurrences(*column["numbers"]),
                column["are_whole"],
                None if column["codes"] is None else dict(column["codes"]),
                list(column["quantiles"]),
            )
            if column["name"] is not None:
                statistics.names[column["key"]] = column["name"]
        return statistics


def _look_like_ids_or_times(quantiles: np.ndarray) -> bool:
    """Return whether integers with these `_QUANTILES` look like IDs or timestamps: large, and of similar size."""
    low, median, high = quantiles[[3, 5, -1]]
    return bool(median >= 1e8 and high < 12 * low and high < 2.5 * median)


def _knots(middles: np.ndarray, shares: np.ndarray, places: np.ndarray) -> list[list[float]]:
    """Return the knots of a piecewise linear map from numbers to z-scores, as [numbers, z-scores].

    `middles` and `shares` describe the histogram's bins, and `places` are the possible knots. The map is linear between
    the first and the last place. For numbers that are far from normal, it follows their normal scores through all the
    places instead.
    """
    normal_scores = ndtri(np.cumsum(shares) - shares / 2)

    def moments(values: np.ndarray) -> tuple[float, float]:
        mean = shares @ values
        return mean, np.sqrt(shares @ np.square(values - mean))

    ends = places[[0, -1]]
    heights = np.array([0.0, 1.0])
    scores = np.interp(middles, ends, heights)
    mean, deviation = moments(scores)
    correlation = shares @ ((scores - mean) * normal_scores) / (deviation * moments(normal_scores)[1])
    if len(places) > 2 and correlation < _LEAST_NORMAL_CORRELATION:
        ends = places
        heights = normal_scores[np.searchsorted(middles, places)]
        mean, deviation = moments(np.interp(middles, ends, heights))
    least_deviation = 0.1 * (heights[-1] - heights[0])  # so that a rare second value does not get a huge score
    return [ends.tolist(), np.clip((heights - mean) / max(deviation, least_deviation), -4, 4).tolist()]
