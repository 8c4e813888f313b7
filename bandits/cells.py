"""Keeps an item's counts at each position, both in full and after exponential decay with a half-life.

A cell is the list [times shown, reward, decayed times shown, decayed reward, clock]. The clock measures time in
impressions, and says when the decay was last applied. The first four numbers are called the cell's *amounts*.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence

Cells = dict[int, list[float]]  # by position

_LARGEST_BATCH = 4_096
_BATCHES_PER_HALF_LIFE = 50


def add(cells: Cells, position: int, amounts: Sequence[float], clock: float, half_life: float) -> None:
    """Decay this position's cell up to `clock`, and add four amounts to it. A half-life of 0 means no decay."""
    cell = cells.get(position)
    if cell is None:
        cells[position] = [*amounts, clock]
        return
    decay = 0.5 ** ((clock - cell[4]) / half_life) if half_life else 1.0
    shown, reward, faded_shown, faded_reward = amounts
    cell[:] = cell[0] + shown, cell[1] + reward, cell[2] * decay + faded_shown, cell[3] * decay + faded_reward, clock


def read(cell: list[float], clock: float, half_life: float) -> list[float]:
    """Return a cell's four amounts, with the decay applied up to `clock`."""
    decay = 0.5 ** ((clock - cell[4]) / half_life) if half_life else 1.0
    return [cell[0], cell[1], cell[2] * decay, cell[3] * decay]


def total(cells: Cells) -> tuple[float, float]:
    """Return the times shown and the reward, summed over the positions and without decay."""
    shown = reward = 0.0
    for cell in cells.values():
        shown += cell[0]
        reward += cell[1]
    return shown, reward


class Batch:
    """Buffers unrewarded impressions, which are much faster to add to their cells together than one by one.

    All impressions in a batch decay as if they had the same age, so a short half-life makes batches small.
    """

    def __init__(self, half_life: float) -> None:
        self.items: list[Hashable] = []
        self.positions: list[int] = []
        self._size = min(half_life / _BATCHES_PER_HALF_LIFE or _LARGEST_BATCH, _LARGEST_BATCH)

    def add(self, items: Iterable[Hashable], positions: Iterable[int]) -> bool:
        """Add an impression of each item at the matching position, and return whether the batch is full."""
        self.items += items
        self.positions += positions
        return len(self.items) >= self._size

    def drain(self) -> Iterator[tuple[Hashable, int, Sequence[float]]]:
        """Empty the batch, and yield each of its items and positions with the four amounts to add to that cell."""
        counts = Counter(zip(self.items, self.positions, strict=True))
        self.items = []
        self.positions = []
        for (item, position), shown in counts.items():
            yield item, position, (float(shown), 0.0, float(shown), 0.0)
