"""Summarises a column's numbers without keeping any of them."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

_SIGNIFICANT_BITS = 5
_FEWEST_BINS = 6  # The grid is refined if the middle 80% of the numbers span fewer bins than this.
_FIRST_CHECK = 4
_MOST_BINS = 1_000
_HASH_MODULUS = 251
# If one value makes up the middle 80% of the numbers, at most this share of them differ from their predecessor.
_LEAST_CHANGING_SHARE = 0.4
_SMALLEST_NUMBER = 1e-150  # Smaller ones count as 0, since the slope between two of them would overflow.


@dataclass
class Histogram:
    """Counts numbers in bins that are 3% to 6% as wide as their distance from an origin, at first 0.

    Such bins suit any scale and any skew. If the numbers lie close together far from the origin, as years or one city's
    latitudes do, the origin moves to the middle bin and counting starts afresh with narrower bins. This only happens if
    consecutive numbers often differ, so the bins never narrow down to the value of one frequent visitor.
    """

    is_exact: bool = False  # whether to count each distinct number apart, for numbers that are not private
    origin: float = 0.0
    narrowest: float = 0.0  # the least width of a bin
    counts: dict[float, int] = field(default_factory=dict)  # by the middle of each bin
    total: int = 0
    rounded: int = 0  # how many numbers differed both from the middle of their bin and from the previous number
    last_hash: int = 0  # the previous number's hash, modulo `_HASH_MODULUS`

    def _width_at(self, number: float) -> float:
        distance = number - self.origin
        relative_width = math.ldexp(1.0, math.frexp(distance)[1] - _SIGNIFICANT_BITS) if distance else 0.0
        return max(relative_width, self.narrowest)

    def nearest(self, number: float) -> float:
        """Return the middle of the bin that a number falls in."""
        if abs(number) < _SMALLEST_NUMBER:
            number = 0.0
        if self.is_exact or number == self.origin:
            return number
        width = self._width_at(number)
        return self.origin + round((number - self.origin) / width) * width

    def add(self, number: float) -> None:
        """Count one number."""
        middle = number if number in self.counts else self.nearest(number)
        self.counts[middle] = self.counts.get(middle, 0) + 1
        number_hash = hash(number) % _HASH_MODULUS
        self.rounded += middle != number and number_hash != self.last_hash
        self.last_hash = number_hash
        self.total = total = self.total + 1
        if total >= _FIRST_CHECK and not total & (total - 1) and self.rounded > _LEAST_CHANGING_SHARE * total:
            self._refine()

    def _refine(self) -> None:
        """Move the origin to the median and start afresh, if most of the numbers share a few bins."""
        middles = sorted(self.counts)
        ranks = np.cumsum([self.counts[middle] for middle in middles]) / self.total
        low, median, high = (middles[index] for index in np.searchsorted(ranks, [0.1, 0.5, 0.9]))
        width = self._width_at(median)
        if high - low < _FEWEST_BINS * width:
            self.origin = median
            self.narrowest = math.ldexp(1.0, math.frexp(max(high - low, width))[1] - 1 - _SIGNIFICANT_BITS)
            self.counts = {}
            self.total = self.rounded = 0

    def sorted_bins(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the middles of the bins that are not empty in ascending order, and each one's share of the numbers."""
        middles = sorted(self.counts)
        counts = np.array(list(map(self.counts.__getitem__, middles)), float)
        return np.array(middles), counts / (counts.sum() or 1.0)

    def trim(self) -> None:
        """Drop the emptiest bins if there are too many, as when the numbers span very many orders of magnitude."""
        if len(self.counts) > _MOST_BINS and not self.is_exact:
            self.counts = dict(sorted(self.counts.items(), key=lambda pair: (-pair[1], pair[0]))[:_MOST_BINS])
            self.total = sum(self.counts.values())

    def to_dict(self) -> dict[str, Any]:
        """Return the histogram in a form that JSON can hold. The bins are sorted, to hide the order of arrival."""
        return vars(self) | {"counts": sorted(self.counts.items())}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Return the histogram that `to_dict` described."""
        histogram = cls(**stored)
        histogram.counts = dict(stored["counts"])
        return histogram
