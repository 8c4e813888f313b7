"""Feeds a sample of the visitors to the column statistics, and says when the feature encoder should be reviewed."""

from typing import Any, Self

from ...features.encoder import FeatureEncoder
from ...features.statistics import ColumnStatistics
from ...features.values import Reading

_ALL_OBSERVED = 500  # This many visitors are all observed at first, and after that one in `_MEAN_GAP`.
_MEAN_GAP = 16
_FIRST_REVIEW = 4
_REVIEW_GROWTH = 1.5
_LONGEST_REVIEW_GAP = 64  # in observed visitors, once not all are observed
_GOLDEN_RATIO_HASH = 2_654_435_761


class VisitorSampler:
    """Decides which visitors the statistics observe.

    Attributes:
        to_skip: How many visitors are to pass before the next is observed. The caller counts it down.
    """

    def __init__(self, statistics: ColumnStatistics | None = None, observed: int = 0) -> None:
        self.statistics = statistics or ColumnStatistics()
        self.to_skip = 0
        self._observed = observed
        self._review_at = observed + _FIRST_REVIEW

    def observe(self, reading: Reading, is_exact: bool) -> bool:
        """Add one visitor's (column, value) pairs to the statistics, and set how many visitors to skip next.

        Return whether it is time to choose the feature encoder anew.
        """
        self.statistics.observe(reading, is_exact)
        self._observed += 1
        # The gaps vary, so that a periodic pattern in the traffic cannot hide a kind of visitor.
        if self._observed >= _ALL_OBSERVED:
            self.to_skip = _MEAN_GAP // 2 + self._observed * _GOLDEN_RATIO_HASH % 2**32 * _MEAN_GAP // 2**32
        return self._observed >= self._review_at

    def review(self, encoder: FeatureEncoder, most_features: int) -> FeatureEncoder:
        """Return the encoder that suits the visitors so far, which may be the given one, and plan the next review."""
        latest = max(self._observed + _LONGEST_REVIEW_GAP, _ALL_OBSERVED)
        self._review_at = min(round(self._observed * _REVIEW_GROWTH), latest)
        return self.statistics.encoder(encoder, most_features)

    def to_dict(self) -> dict[str, Any]:
        """Return the sampler and its statistics in a form that JSON can hold."""
        return {"statistics": self.statistics.to_dict(), "counters": [self._observed, self.to_skip, self._review_at]}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Return the sampler that `to_dict` described."""
        sampler = cls(ColumnStatistics.from_dict(stored["statistics"]))
        sampler._observed, sampler.to_skip, sampler._review_at = map(int, stored["counters"])
        return sampler
