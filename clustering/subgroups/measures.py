"""The quality of rules on some rows. A rule is a tuple with one gene a variable: 0, or 1 + its condition's number."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import xlogy

from .conditions import Condition, Variable

Genes = tuple[int, ...]
MEASURES = ("sensitivity", "unusualness", "confidence", "significance")


def pack(flags: np.ndarray) -> np.ndarray:
    """64 rows to a word, so that covering is an AND and counting a popcount."""
    return np.packbits(np.append(flags, np.zeros(-len(flags) % 64, bool)), bitorder="little").view(np.uint64)


def count(bits: np.ndarray) -> int:
    return int(np.bitwise_count(bits).sum())


class Rows:
    def __init__(
        self, variables: Sequence[Variable], conditions: Sequence[Sequence[Condition]], target: np.ndarray, value: int
    ) -> None:
        """`target` is each row's class, and `value` the one that rules imply."""
        self.variables, self.conditions, self._target = variables, conditions, target
        self.is_positive = target == value
        self.size, self.positives = len(target), int(self.is_positive.sum())
        self.all_bits, self.positive_bits = pack(np.ones(len(target), bool)), pack(self.is_positive)
        self.bits = [
            np.array([self.all_bits, *(pack(condition.covers(variable)) for condition in own)])
            for variable, own in zip(variables, conditions, strict=True)
        ]

    def unpack(self, bits: np.ndarray) -> np.ndarray:
        return np.unpackbits(bits.view(np.uint8), count=self.size, bitorder="little").view(bool)

    def cover(self, genes: Genes) -> np.ndarray:
        covered = self.all_bits
        for variable, gene in enumerate(genes):
            if gene:
                covered = covered & self.bits[variable][gene]
        return covered

    def tally(self, bits: np.ndarray) -> tuple[int, int]:
        """The rows, and the positives among them."""
        return count(bits), count(bits & self.positive_bits)

    def measure(self, genes: Genes, names: Sequence[str]) -> list[float]:
        bits = self.cover(genes)
        covered, hits = self.tally(bits)
        figures = {
            "sensitivity": hits / self.positives,
            "unusualness": (hits - covered * self.positives / self.size) / self.size,
        }
        if "confidence" in names:
            figures["confidence"] = self._fuzzy_confidence(genes, bits) if covered else 0.0
        if "significance" in names:
            observed = np.array([count(bits & own) for own in self._class_bits])
            expected = np.array([count(own) for own in self._class_bits]) * max(covered, 1) / self.size
            figures["significance"] = 2 * float(xlogy(observed, observed / expected).sum())
        return [figures[name] for name in names]

    @cached_property
    def _class_bits(self) -> list[np.ndarray]:
        return [pack(self._target == value) for value in np.unique(self._target)]

    def _fuzzy_confidence(self, genes: Genes, bits: np.ndarray) -> float:
        """A row belongs to a rule as much as to its weakest condition."""
        rows = np.flatnonzero(self.unpack(bits))
        parts = [
            self.conditions[v][gene - 1].membership(self.variables[v].at(rows)) for v, gene in enumerate(genes) if gene
        ]
        membership = np.min([np.ones(len(rows)), *parts], axis=0)
        return float(membership[self.is_positive[rows]].sum() / max(membership.sum(), 1e-300))
