"""A table's columns, and the conditions that a rule may put on each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tlbandit.names import ID
from tlbandit.numbers import parse_column

_MISSING = ["", "nan", "<na>", "nat"]
_NO_NUMBER = [*_MISSING, "na", "n/a", "null", "none", "?", "-"]
_MOST_VALUES, _FEW_VALUES, _DOMINANT_SHARE = 50, 10, 0.2
_WORDS = {
    2: ["low", "high"],
    3: ["low", "medium", "high"],
    4: ["very low", "low", "high", "very high"],
    5: ["very low", "low", "medium", "high", "very high"],
}


@dataclass(frozen=True)
class Variable:
    """Row i holds the value `words[codes[i]]`, so that each distinct value is looked at once."""

    name: str
    codes: np.ndarray
    words: np.ndarray  # in lower case, "" if missing
    spellings: np.ndarray
    numbers: np.ndarray | None  # NaN if missing; None unless the column is of numbers

    @classmethod
    def of(cls, name: str, values: pd.Series) -> "Variable":
        codes, spellings = pd.factorize(values.astype("str").fillna("").str.strip(), sort=True)
        lowered = spellings.str.casefold()
        merged, words = pd.factorize(lowered.where(~lowered.isin(_MISSING), ""))
        spellings = spellings[np.unique(merged, return_index=True)[1]]
        numbers = np.array(parse_column(words), float)
        numbers[np.isinf(numbers)] = np.nan
        numeric = np.isfinite(numbers).any() and words[np.isnan(numbers)].isin(_NO_NUMBER).all() and not ID.search(name)
        words = words.where(np.isfinite(numbers), "") if numeric else words
        return cls(
            name,
            merged[codes].astype(np.int32),
            words.to_numpy(object),
            spellings.to_numpy(object),
            numbers if numeric else None,
        )

    def at(self, rows: np.ndarray) -> "Variable":
        return replace(self, codes=self.codes[rows])

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.words))

    @property
    def is_id(self) -> bool:
        """Its values name rows or people, and describe no group."""
        counts = self.counts[self.words != ""]
        if len(counts) <= 2 * _FEW_VALUES:
            return False
        if ID.search(self.name):
            return True
        if self.numbers is None:
            return bool(counts.max() < max(0.01 * counts.sum(), 5))
        numbers = self.numbers[np.isfinite(self.numbers)]
        return bool(counts.max() == 1 and not (numbers % 1).any() and np.ptp(numbers) < 2 * len(numbers))


@dataclass(frozen=True)
class Condition:
    """`equals` a value, or lies strictly between two bounds. With a `peak`, it is a triangular fuzzy label."""

    column: str
    text: str
    equals: str | float | None = None
    above: float = -math.inf
    below: float = math.inf
    peak: float | None = None

    def covers(self, variable: Variable) -> np.ndarray:
        if isinstance(self.equals, str):
            return (variable.words == self.equals)[variable.codes]
        numbers: Any = variable.numbers
        return (numbers == self.equals if self.equals is not None else (numbers > self.above) & (numbers < self.below))[
            variable.codes
        ]

    def membership(self, variable: Variable) -> np.ndarray:
        if self.peak is None or variable.numbers is None:
            return self.covers(variable).astype(np.float32)
        corners = [(x, y) for x, y in ((self.above, 0), (self.peak, 1), (self.below, 0)) if math.isfinite(x)]
        return np.nan_to_num(np.interp(variable.numbers, np.array(corners)[:, 0], np.array(corners)[:, 1])).astype(
            np.float32
        )[variable.codes]

    def as_dict(self) -> dict[str, Any]:
        bounds = {name: bound for name in ("above", "below") if math.isfinite(bound := getattr(self, name))}
        return {"column": self.column, **(bounds if self.equals is None else {"equals": self.equals})}


def describe_columns(table: pd.DataFrame) -> tuple[list[Variable], list[str]]:
    """The columns that can describe a group, and the names of the ID-like ones."""
    variables = [Variable.of(str(name), values) for name, values in table.items()]
    return [v for v in variables if len(v.words) > 1 and not v.is_id], [v.name for v in variables if v.is_id]


def conditions_for(variable: Variable, labels: Sequence[int] = (3, 5), even: bool = False) -> list[Condition]:
    """`labels` gives the sizes of the fuzzy partitions of a column of numbers."""
    name, counts = variable.name, variable.counts
    found = [Condition(name, f"{name} is missing", "")] if counts[variable.words == ""].any() else []
    if variable.numbers is None:
        return found + [
            is_value(variable, code)
            for code in np.argsort(-counts, kind="stable")[:_MOST_VALUES]
            if variable.words[code]
        ]
    present = np.isfinite(variable.numbers) & (counts > 0)
    values, inverse = np.unique(variable.numbers[present], return_inverse=True)
    counts = np.bincount(inverse, counts[present])
    crisp = (counts >= _DOMINANT_SHARE * counts.sum()) | (len(values) <= _FEW_VALUES)
    for value in values[crisp].tolist():
        found.append(Condition(name, f"{name} = {value:.10g}", value))
        if value < values[-1] and len(values) > 2:
            found.append(Condition(name, f"{name} > {value:.10g}", above=value))
    if len(values) > 3:
        rest = ~crisp if len(values) > _FEW_VALUES else crisp
        for size in labels:
            steps = np.linspace(0, 1, size) if even else (np.arange(size) + 0.5) / size
            peaks = (
                values[0] + steps * np.ptp(values)
                if even
                else np.quantile(values[rest], steps, weights=counts[rest], method="inverted_cdf")
            )
            found.extend(_partition(name, np.unique(peaks).tolist()))
    return found


def is_value(variable: Variable, code: int) -> Condition:
    name, word = variable.name, variable.words[code]
    equals = word if variable.numbers is None or not word else float(variable.numbers[code])
    return Condition(name, f"{name} = {variable.spellings[code]}" if word else f"{name} is missing", equals)


def _partition(name: str, peaks: list[float]) -> list[Condition]:
    if len(peaks) < 2:
        return []
    words = _WORDS.get(len(peaks), [f"at level {level + 1} of {len(peaks)}" for level in range(len(peaks))])
    corners, labels = [-math.inf, *peaks, math.inf], []
    for word, above, peak, below in zip(words, corners, peaks, corners[2:], strict=False):
        reach = (
            f"< {below:.6g}"
            if peak == peaks[0]
            else f"> {above:.6g}"
            if peak == peaks[-1]
            else f"between {above:.6g} and {below:.6g}"
        )
        labels.append(Condition(name, f"{name} is {word} ({reach})", above=above, below=below, peak=peak))
    return labels
