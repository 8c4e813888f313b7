"""What attributes do together. The model adds up their effects, but someone's own policy may find more than that."""

from itertools import combinations

import numpy as np

from ..logs import gamma
from ..logs.visitors import combine
from ..schema.association import levels_of
from .fitting import LogModel

_MOST_PAIRED, _ROWS_A_CELL = 8, 20


class Interactions:
    """By kind of visitor and item, a log's rewards over its model's. Kinds go by the attributes that it misses most."""

    def __init__(self, fitted: LogModel) -> None:
        item, (shown, rewards, levels), items = fitted.rows[:, 1], fitted.seen.T, len(fitted.inputs.ids)
        expected = shown * fitted.expected(fitted.model, fitted.rows, levels)
        columns = [levels_of(own)[own.codes] for own in fitted.inputs.attributes.values()]
        best, self._shape = -np.inf, gamma.SHAPES[-1]
        self.kind_of = np.zeros(len(fitted.found.events["item"]), np.int64)  # by row of the log
        self._counts = np.array([np.bincount(item, own, items) for own in (expected, rewards)])[:, None]
        for chosen in [*combinations(columns[:_MOST_PAIRED], 2), *[columns] * bool(columns)]:
            kind_of = combine(list(chosen)).astype(np.int64)
            if (cells := (int(kind_of.max()) + 1) * items) * _ROWS_A_CELL > shown.sum():
                continue
            cell = kind_of[fitted.origin] * items + item
            counts = np.array([np.bincount(cell, own, cells) for own in (expected, rewards)])
            fits = gamma.log_marginal(counts[0], counts[1], gamma.SHAPES[:, None], 1.0).sum(axis=1)
            if fits.max() > best:
                best, self._shape, self.kind_of = fits.max(), gamma.SHAPES[fits.argmax()], kind_of
                self._counts = counts.reshape(2, -1, items)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """[kind, item], from their posterior."""
        return rng.gamma(self._shape + self._counts[1]) / (self._shape + self._counts[0])
