"""Measures the quality of subgroup rules, with sets of rows stored as bitsets."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import xlogy

from .conditions import Condition, Variable

# A rule has one gene for each variable: 0 if it ignores the variable, and otherwise 1 + the index of its condition.
Genes = tuple[int, ...]
MEASURES = ("sensitivity", "unusualness", "confidence", "significance")  # `Rows.measure` defines these.
ROWS_PER_WORD = 64  # A bitset is an array of 64-bit words.
_TINY = 1e-300  # This replaces a denominator of 0.


def pack(flags: np.ndarray) -> np.ndarray:
    """Return the boolean `flags`, shape (rows,), as a bitset: a uint64 array that holds 64 rows in each word."""
    padding = np.zeros(-len(flags) % ROWS_PER_WORD, bool)
    return np.packbits(np.append(flags, padding), bitorder="little").view(np.uint64)


def count(bits: np.ndarray) -> int:
    """Return the number of rows in a bitset, which is the number of its set bits."""
    return int(np.bitwise_count(bits).sum())


class Rows:
    """A table's rows, prepared for measuring rules quickly: the rows that meet each condition are kept as a bitset.

    A row is positive if it has the target value that the rules predict.

    Attributes:
        size: The number of rows.
        positives: The number of positive rows.
        is_positive: Whether each row is positive, shape (rows,).
        all_bits: The bitset of all rows.
        positive_bits: The bitset of the positive rows.
        bits: For each variable, the bitset that each value of its gene covers, shape (1 + conditions, words).
    """

    def __init__(
        self, variables: Sequence[Variable], conditions: Sequence[Sequence[Condition]], target: np.ndarray, value: int
    ) -> None:
        """Find the rows that meet each condition. `target` is each row's class, and `value` is the positive class."""
        self.variables = variables
        self.conditions = conditions
        self._target = target
        self.is_positive = target == value
        self.size = len(target)
        self.positives = int(self.is_positive.sum())
        self.all_bits = pack(np.ones(len(target), bool))
        self.positive_bits = pack(self.is_positive)
        self.bits: list[np.ndarray] = []
        for variable, variable_conditions in zip(variables, conditions, strict=True):
            covered = [pack(condition.covers(variable)) for condition in variable_conditions]
            self.bits.append(np.array([self.all_bits, *covered]))

    def unpack(self, bits: np.ndarray) -> np.ndarray:
        """Return a bitset as a boolean array of shape (rows,)."""
        return np.unpackbits(bits.view(np.uint8), count=self.size, bitorder="little").view(bool)

    def cover(self, genes: Genes) -> np.ndarray:
        """Return the bitset of the rows that meet every condition of the rule `genes`."""
        covered = self.all_bits
        for variable, gene in enumerate(genes):
            if gene:
                covered = covered & self.bits[variable][gene]
        return covered

    def tally(self, bits: np.ndarray) -> tuple[int, int]:
        """Return the number of rows in a bitset, and the number of those that are positive."""
        return count(bits), count(bits & self.positive_bits)

    def measure(self, genes: Genes, names: Sequence[str]) -> list[float]:
        """Return the quality measures of the rule `genes`, in the order of their `names`.

        Of N rows, let P be positive, C covered by the rule, and CP both. Following Carmona et al.,

            sensitivity  = CP / P
            unusualness  = (C / N) * (CP / C - P / N)
            confidence   = the positive rows' share of the summed fuzzy membership
            significance = 2 * sum_k C_k * ln(C_k / (N_k * C / N))

        where class k of the target has N_k rows, of which C_k are covered.
        """
        bits = self.cover(genes)
        covered, covered_positives = self.tally(bits)
        measures = {
            "sensitivity": covered_positives / self.positives,
            "unusualness": (covered_positives - covered * self.positives / self.size) / self.size,
        }
        if "confidence" in names:
            measures["confidence"] = self._fuzzy_confidence(genes, bits) if covered else 0.0
        if "significance" in names:
            observed = np.array([count(bits & class_bits) for class_bits in self._class_bits])
            class_sizes = np.array([count(class_bits) for class_bits in self._class_bits])
            expected = class_sizes * max(covered, 1) / self.size
            measures["significance"] = 2 * float(xlogy(observed, observed / expected).sum())
        return [measures[name] for name in names]

    @cached_property
    def _class_bits(self) -> list[np.ndarray]:
        """Return a bitset for each class of the target, which holds the rows of that class."""
        return [pack(self._target == value) for value in np.unique(self._target)]

    def _fuzzy_confidence(self, genes: Genes, bits: np.ndarray) -> float:
        """Return the positive rows' share of the total membership in a rule, which covers the rows in `bits`.

        A row's membership in a rule is the least of its memberships in the rule's conditions.
        """
        rows = np.flatnonzero(self.unpack(bits))
        membership = np.ones(len(rows))
        for variable, gene in enumerate(genes):
            if gene:
                condition = self.conditions[variable][gene - 1]
                membership = np.minimum(membership, condition.membership(self.variables[variable].at(rows)))
        return float(membership[self.is_positive[rows]].sum() / max(membership.sum(), _TINY))
