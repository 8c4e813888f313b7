"""An item's counts at each position, both in full and as they have faded under a half-life.

A cell is the list [times shown, reward, faded times shown, faded reward, clock]. The clock counts impressions, and
says up to when the faded counts have faded. The first four numbers are called its *amounts*.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence

Cells = dict[int, list[float]]  # by position

_LARGEST_BATCH = 4_096
_BATCHES_PER_HALF_LIFE = 50


def add(cells: Cells, position: int, amounts: Sequence[float], clock: float, half_life: float) -> None:
    """Add four amounts, as they stand at `clock`, to the cell of this position. A half-life of 0 fades nothing."""
    cell = cells.get(position)
    if cell is None:
        cells[position] = [*amounts, clock]
        return
    kept = 0.5 ** ((clock - cell[4]) / half_life) if half_life else 1.0
    shown, reward, faded_shown, faded_reward = amounts
    cell[:] = cell[0] + shown, cell[1] + reward, cell[2] * kept + faded_shown, cell[3] * kept + faded_reward, clock


def read(cell: list[float], clock: float, half_life: float) -> list[float]:
    """Return a cell's four amounts as they stand at `clock`."""
    kept = 0.5 ** ((clock - cell[4]) / half_life) if half_life else 1.0
    return [cell[0], cell[1], cell[2] * kept, cell[3] * kept]


def total(cells: Cells) -> tuple[float, float]:
    """Return the times shown and the reward, summed over the positions and without fading."""
    shown = reward = 0.0
    for cell in cells.values():
        shown += cell[0]
        reward += cell[1]
    return shown, reward


class Batch:
    """The latest impressions without a reward, which are much faster to add to their cells together than one by one.

    They are taken to be of one age, so under a short half-life a batch holds only a few.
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
