"""Encodes a table's columns as variables, and lists the conditions that a subgroup's rule may put on each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tlbandit.names import ID
from tlbandit.numbers import parse_column

_MISSING = ["", "nan", "<na>", "nat"]  # These mean a missing value in any column.
_MISSING_NUMBER = [*_MISSING, "na", "n/a", "null", "none", "?", "-"]  # These do in a column that is otherwise numeric.
_MAX_NOMINAL_VALUES = 50  # Only this many of a nominal column's commonest values get a condition.
_FEW_VALUES = 10  # In a numeric column with no more distinct values than this, each gets crisp conditions.
_DOMINANT_SHARE = 0.2  # In any numeric column, so does a value that fills this share of the rows.
_MIN_FUZZY_VALUES = 4  # A numeric column needs this many distinct values to get fuzzy labels.
_MIN_ID_VALUES = 21  # A column with fewer distinct values is never taken for an ID.
# A text column is an ID if even its commonest value has less than this share of the rows, or fewer rows than this.
_MIN_GROUP_SHARE = 0.01
_MIN_GROUP_ROWS = 5
# These are the names of the labels of a fuzzy partition, by its size.
_LABEL_NAMES = {
    2: ["low", "high"],
    3: ["low", "medium", "high"],
    4: ["very low", "low", "high", "very high"],
    5: ["very low", "low", "medium", "high", "very high"],
}


@dataclass(frozen=True)
class Variable:
    """One column of a table, stored as its distinct values and a code for each row: row i holds `words[codes[i]]`.

    Attributes:
        name: The column's name.
        codes: Each row's index into the next three arrays, shape (rows,).
        words: The distinct values as lower-case text, with "" for a missing value, shape (values,).
        spellings: The same values as the table spells them.
        numbers: The same values as numbers, with NaN for a missing value, or None if the column is not numeric.
    """

    name: str
    codes: np.ndarray
    words: np.ndarray
    spellings: np.ndarray
    numbers: np.ndarray | None

    @classmethod
    def of(cls, name: str, values: pd.Series) -> "Variable":
        """Return the variable for a column's `values`. Values that differ only in case count as one.

        It is numeric if every value is a number or missing, unless the `name` is that of an ID.
        """
        texts = values.astype("str").fillna("").str.strip()
        spelling_of_row, spellings = pd.factorize(texts, sort=True)
        lowered = spellings.str.casefold()
        word_of_spelling, words = pd.factorize(lowered.where(~lowered.isin(_MISSING), ""))
        _, first_spellings = np.unique(word_of_spelling, return_index=True)
        numbers = np.array(parse_column(words), float)
        numbers[np.isinf(numbers)] = np.nan
        is_number = np.isfinite(numbers)
        is_numeric = is_number.any() and words[~is_number].isin(_MISSING_NUMBER).all() and not ID.search(name)
        if is_numeric:
            words = words.where(is_number, "")
        return cls(
            name,
            word_of_spelling[spelling_of_row].astype(np.int32),
            words.to_numpy(object),
            spellings[first_spellings].to_numpy(object),
            numbers if is_numeric else None,
        )

    def at(self, rows: np.ndarray) -> "Variable":
        """Return this variable restricted to the `rows`, which are given as a mask or as indexes."""
        return replace(self, codes=self.codes[rows])

    @property
    def counts(self) -> np.ndarray:
        """Return the number of rows that hold each distinct value, shape (values,)."""
        return np.bincount(self.codes, minlength=len(self.words))

    @property
    def is_id(self) -> bool:
        """Return whether the column seems to identify single rows or people, and so cannot describe a group.

        It must have many values, and also an ID's name, only rare text values, or nearly consecutive unique integers.
        """
        counts = self.counts[self.words != ""]
        if len(counts) < _MIN_ID_VALUES:
            return False
        if ID.search(self.name):
            return True
        if self.numbers is None:
            return bool(counts.max() < max(_MIN_GROUP_SHARE * counts.sum(), _MIN_GROUP_ROWS))
        numbers = self.numbers[np.isfinite(self.numbers)]
        are_unique = counts.max() == 1
        are_whole = not (numbers % 1).any()
        return bool(are_unique and are_whole and np.ptp(numbers) < 2 * len(numbers))


@dataclass(frozen=True)
class Condition:
    """A test on one column of a table: its value either equals a given one, or lies strictly between two bounds.

    Attributes:
        column: The column's name.
        text: The condition in words, such as "age > 30".
        equals: The required value, with "" for a missing one, or None if the bounds apply instead.
        above: The exclusive lower bound.
        below: The exclusive upper bound.
        peak: If given, the condition is a triangular fuzzy label, whose membership is 1 here and 0 at the bounds.
    """

    column: str
    text: str
    equals: str | float | None = None
    above: float = -math.inf
    below: float = math.inf
    peak: float | None = None

    def covers(self, variable: Variable) -> np.ndarray:
        """Return whether each row of the `variable` meets the condition to any degree, shape (rows,)."""
        numbers: Any = variable.numbers
        if isinstance(self.equals, str):
            holds_by_value = variable.words == self.equals
        elif self.equals is not None:
            holds_by_value = numbers == self.equals
        else:
            holds_by_value = (numbers > self.above) & (numbers < self.below)
        return holds_by_value[variable.codes]

    def membership(self, variable: Variable) -> np.ndarray:
        """Return the degree, from 0 to 1, to which each row of the `variable` meets the condition, shape (rows,).

        A crisp condition gives only 0 or 1. A fuzzy label falls linearly from 1 at its peak to 0 at each finite bound.
        """
        if self.peak is None or variable.numbers is None:
            return self.covers(variable).astype(np.float32)
        triangle = ((self.above, 0), (self.peak, 1), (self.below, 0))
        corners = np.array([(value, degree) for value, degree in triangle if math.isfinite(value)])
        degree_by_value = np.interp(variable.numbers, corners[:, 0], corners[:, 1])
        return np.nan_to_num(degree_by_value).astype(np.float32)[variable.codes]

    def as_dict(self) -> dict[str, Any]:
        """Return the condition for JSON: its "column", and either "equals" or its finite "above" and "below"."""
        if self.equals is not None:
            return {"column": self.column, "equals": self.equals}
        bounds = {"above": self.above, "below": self.below}
        finite_bounds = {name: bound for name, bound in bounds.items() if math.isfinite(bound)}
        return {"column": self.column, **finite_bounds}


def describe_columns(table: pd.DataFrame) -> tuple[list[Variable], list[str]]:
    """Return a variable for each column that is neither constant nor an ID, and the names of the ID columns."""
    variables = [Variable.of(str(name), values) for name, values in table.items()]
    usable = [variable for variable in variables if len(variable.words) > 1 and not variable.is_id]
    id_names = [variable.name for variable in variables if variable.is_id]
    return usable, id_names


def conditions_for(variable: Variable, labels: Sequence[int] = (3, 5), even: bool = False) -> list[Condition]:
    """Return all the conditions that a rule may put on the `variable`.

    A nominal variable gets one for each common value. A numeric one gets `= v` and `> v` for each value v that fills
    much of it, and a partition into fuzzy labels (low, medium, high) for each size in `labels`. The labels' peaks are
    at quantiles, or evenly spaced if `even` is set. Either kind gets "is missing" if some values are.
    """
    name = variable.name
    counts = variable.counts
    conditions = []
    if counts[variable.words == ""].any():
        conditions.append(Condition(name, f"{name} is missing", ""))
    if variable.numbers is None:
        commonest = np.argsort(-counts, kind="stable")[:_MAX_NOMINAL_VALUES]
        return conditions + [is_value(variable, code) for code in commonest if variable.words[code]]

    # Different spellings, such as "1" and "1.0", may be one number.
    is_present = np.isfinite(variable.numbers) & (counts > 0)
    values, value_of_word = np.unique(variable.numbers[is_present], return_inverse=True)
    value_counts = np.bincount(value_of_word, counts[is_present])
    has_few_values = len(values) <= _FEW_VALUES
    is_crisp = (value_counts >= _DOMINANT_SHARE * value_counts.sum()) | has_few_values
    for value in values[is_crisp].tolist():
        conditions.append(Condition(name, f"{name} = {value:.10g}", value))
        if value < values[-1] and len(values) > 2:
            conditions.append(Condition(name, f"{name} > {value:.10g}", above=value))
    if len(values) < _MIN_FUZZY_VALUES:
        return conditions

    # Among many values, a dominant one is left out of the quantiles, or most of the peaks would fall on it.
    in_quantiles = ~is_crisp | has_few_values
    for size in labels:
        if even:
            peaks = values[0] + np.linspace(0, 1, size) * np.ptp(values)
        else:
            levels = (np.arange(size) + 0.5) / size
            peaks = np.quantile(values[in_quantiles], levels, weights=value_counts[in_quantiles], method="inverted_cdf")
        conditions.extend(_partition(name, np.unique(peaks).tolist()))
    return conditions


def is_value(variable: Variable, code: int) -> Condition:
    """Return the condition that the `variable` equals its distinct value number `code`, which may be "missing"."""
    name = variable.name
    word = variable.words[code]
    if not word:
        return Condition(name, f"{name} is missing", "")
    value = word if variable.numbers is None else float(variable.numbers[code])
    return Condition(name, f"{name} = {variable.spellings[code]}", value)


def _partition(name: str, peaks: list[float]) -> list[Condition]:
    """Return a triangular fuzzy label on the column `name` for each of the ascending `peaks`, if there are two or more.

    Each label reaches from the previous peak to the next one. The first and the last are unbounded on their outer side.
    """
    size = len(peaks)
    if size < 2:
        return []
    label_names = _LABEL_NAMES.get(size, [f"at level {level + 1} of {size}" for level in range(size)])
    lower_bounds = [-math.inf, *peaks[:-1]]
    upper_bounds = [*peaks[1:], math.inf]
    labels = []
    for label_name, above, peak, below in zip(label_names, lower_bounds, peaks, upper_bounds, strict=True):
        if peak == peaks[0]:
            extent = f"< {below:.6g}"
        elif peak == peaks[-1]:
            extent = f"> {above:.6g}"
        else:
            extent = f"between {above:.6g} and {below:.6g}"
        labels.append(Condition(name, f"{name} is {label_name} ({extent})", above=above, below=below, peak=peak))
    return labels
