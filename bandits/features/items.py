"""Encodes items' features as numbers. Text and vectors are reduced to their leading principal directions."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from .encoder import FeatureEncoder
from .statistics import ColumnStatistics
from .values import Features, flattened, read

MOST_FEATURES = 80  # This limit does not count the principal components of texts and vectors.
_MOST_FITTED_ITEMS = 4_000
_MOST_WORDS = 4_000
_MOST_PROJECTED_COLUMNS = 2
_TEXT_DIRECTIONS = 8
_VECTOR_DIRECTIONS = 16
_POWER_ITERATIONS = 6
# Thai, Lao, Japanese and Chinese have no spaces, so there every two letters in a row count as a word.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([^\W\d_{_UNSPACED}]{{2,}})")


def _words(text: Any) -> list[str]:
    found = _WORD.findall(unicodedata.normalize("NFKC", text[:5_000]).casefold()) if isinstance(text, str) else []
    return [letters or word for letters, word in found]


def _is_vector(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 1 and all(type(part) in (float, int) for part in value)


@dataclass
class _Projection:
    """Maps one column of text or vectors to a few coordinates. Text first becomes a TF-IDF vector of unit length."""

    column: str
    words: list[str] | None  # None for vectors
    # The matrix has a row for each word or dimension and a column for each principal direction. An extra last row holds
    # the offsets that centre the coordinates, and an extra last column holds the words' IDF weights.
    matrix: np.ndarray

    def __post_init__(self) -> None:
        self._word_numbers = {word: number for number, word in enumerate(self.words or ())}

    def points(self, values: Sequence[Any]) -> Any:
        """Return the values as vectors, shape (values, words or dimensions), with zeros for an unusable one."""
        size = len(self.matrix) - 1
        if self.words is None:
            vectors = [value if _is_vector(value) and len(value) == size else [0.0] * size for value in values]
            return np.array(vectors, float)
        numbers = self._word_numbers
        rows = [sorted({numbers[word] for word in _words(value) if word in numbers}) for value in values]
        starts = np.cumsum([0, *map(len, rows)])
        columns = np.array([number for row in rows for number in row], int)
        weights = self.matrix[columns, -1]
        lengths = np.sqrt(np.bincount(np.repeat(np.arange(len(rows)), np.diff(starts)), weights**2, len(rows)))
        return sparse.csr_array((weights / np.repeat(lengths, np.diff(starts)), columns, starts), (len(rows), size))

    def project(self, values: Sequence[Any]) -> np.ndarray:
        """Return the values' coordinates, shape (values, directions), with zeros for an unusable one."""
        points = self.points(values)
        coordinates = np.clip(points @ self.matrix[:-1, :-1] - self.matrix[-1, :-1], -3, 3)
        return coordinates * (abs(points).sum(axis=1) > 0)[:, None]

    @classmethod
    def fit(cls, column: str, values: list) -> Self | None:
        """Return the projection of a column's values, or None unless they are vectors or texts with words in common."""
        vectors = [value for value in values if _is_vector(value)]
        if 2 * len(vectors) > len(values) and any(part % 1 for vector in vectors for part in vector):
            words = None
            most_directions = _VECTOR_DIRECTIONS
            weights = np.ones(Counter(map(len, vectors)).most_common(1)[0][0] + 1)
        else:
            texts = {value for value in values if isinstance(value, str)}
            documents = [set(_words(text)) for text in texts]
            if 2 * len(texts) < len(values) or np.median([0, *map(len, documents)]) < 3:
                return None
            frequency = Counter(word for document in documents for word in document)
            shared = [word for word in frequency if 2 <= frequency[word] <= max(0.6 * len(texts), 2)]
            words = sorted(shared, key=lambda word: (-frequency[word], word))[:_MOST_WORDS]
            most_directions = _TEXT_DIRECTIONS
            weights = np.log(1 + len(texts) / np.array([*map(frequency.__getitem__, words), 1]))
        points = cls(column, words, weights[:, None]).points(values)
        points = points[np.flatnonzero(abs(points).sum(axis=1))]
        if min(points.shape) < 2:
            return None
        mean, directions = _principal_directions(points, most_directions)
        if not directions.size:
            return None
        return cls(column, words, np.column_stack([np.vstack([directions, mean @ directions]), weights]))


def _principal_directions(points: Any, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the points' mean and their leading principal directions, scaled so that the variances add up to 1.

    The directions have shape (dimensions, at most `most`), and come from randomised subspace iteration (Halko,
    Martinsson and Tropp, 2011).
    """
    mean = points.mean(axis=0)
    basis = np.random.default_rng(0).standard_normal((points.shape[1], min(2 * most, *points.shape)))
    for _ in range(_POWER_ITERATIONS):
        coordinates = points @ basis - mean @ basis
        basis = np.linalg.qr(points.T @ coordinates - np.outer(mean, coordinates.sum(axis=0)))[0]
    _, singular_values, rotation = np.linalg.svd(points @ basis - mean @ basis, full_matrices=False)
    kept = np.flatnonzero(singular_values[:most] > 1e-6 * abs(points).max())
    total_squares = max(np.square(singular_values[kept]).sum(), 1e-300)
    return mean, basis @ rotation[kept].T * np.sqrt(points.shape[0] / total_squares)


class ItemEncoder:
    """Encodes the features of one catalogue's items, and of items that are added to it later.

    Attributes:
        groups: For each feature, the first of the features that share its prior variance.
        columns: For each feature, the name of the column that it comes from.
    """

    def __init__(self, encoder: FeatureEncoder, projections: list[_Projection], names: dict[int, str]) -> None:
        self._encoder = encoder
        self._projections = projections
        self._names = names
        self.groups = list(encoder.groups)
        self.columns = [names.get(column, "") for column, _, _ in encoder.features]
        for projection in projections:
            directions = projection.matrix.shape[1] - 1
            self.groups += [len(self.groups)] * directions
            self.columns += [projection.column] * directions

    @staticmethod
    def sample_of(count: int) -> list[int]:
        """Return the indexes of the sample that `fit` takes from `count` items. A caller need only prepare those."""
        return np.sort(np.random.default_rng(0).permutation(count)[:_MOST_FITTED_ITEMS]).tolist()

    @classmethod
    def fit(cls, items: Sequence[Features]) -> Self:
        """Return an encoder that suits these items' features."""
        sample = [dict(flattened(items[index])) for index in cls.sample_of(len(items))]
        columns = dict.fromkeys(name for item in sample for name in item if isinstance(item[name], str | list))
        fitted = (_Projection.fit(name, [item[name] for item in sample if item.get(name)]) for name in columns)
        projections = sorted(filter(None, fitted), key=lambda each: (each.words is not None, -len(each.matrix)))
        projected = {projection.column for projection in projections}
        statistics = ColumnStatistics(of_items=True)
        for item in sample:
            statistics.observe(read({name: item[name] for name in item if name not in projected}, statistics.names))
        encoder = statistics.encoder(FeatureEncoder(), MOST_FEATURES)
        return cls(encoder, projections[:_MOST_PROJECTED_COLUMNS], statistics.names)

    def rows(self, items: Sequence[Features]) -> np.ndarray:
        """Return the items' sparse rows as `FeatureEncoder.row` lays them out, padded with zeros to one length."""
        flat = [dict(flattened(item)) for item in items]
        projected = {projection.column for projection in self._projections}
        plain = [self._encoder.row(read({name: item[name] for name in item if name not in projected})) for item in flat]
        first_direction = len(self._encoder.features)
        directions = len(self.groups) - first_direction
        # The directions' pairs come first, so that they stand in the same cells of every row.
        rows = np.zeros((len(items), max(map(len, plain), default=3) + 2 * directions), np.float32)
        for row, plain_row in zip(rows, plain, strict=True):
            row[0] = plain_row[0] + directions
            row[1 + 2 * directions : 2 * directions + len(plain_row)] = plain_row[1:]
        if directions:
            coordinates = [each.project([item.get(each.column) for item in flat]) for each in self._projections]
            rows[:, 1 : 2 * directions : 2] = first_direction + np.arange(directions)
            rows[:, 2 : 2 * directions + 1 : 2] = np.hstack(coordinates)
        return rows

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the encoder as values that JSON can hold, and as named arrays."""
        values = {
            "encoder": self._encoder.to_dict(),
            "projections": [[projection.column, projection.words] for projection in self._projections],
            "names": list(self._names.items()),
        }
        return values, {f"projection{number}": each.matrix for number, each in enumerate(self._projections)}

    @classmethod
    def from_state(cls, values: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        """Return the encoder that `state` described."""
        projections = [
            _Projection(column, words, arrays[f"projection{number}"])
            for number, (column, words) in enumerate(values["projections"])
        ]
        return cls(FeatureEncoder.from_dict(values["encoder"]), projections, dict(values["names"]))
