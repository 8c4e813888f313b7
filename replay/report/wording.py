"""How policies, rates and lifts are written, so that they read the same in every sentence, table and figure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..decide.statistics import Interval
from ..simulate.cells import Cell

_MOST_NAMED = 3


@dataclass(frozen=True)
class Wording:
    """The names and number formats of one run.

    Attributes:
        has_clusters: Whether any policy of the run uses clusters. If none does, names do not mention them.
        decimals: The number of decimal places of a CTR or a mean reward.
    """

    has_clusters: bool
    decimals: int

    def name(self, cell: Cell) -> str:
        """Return a name such as "thompson", "thompson without clusters" or "thompson with category clusters"."""
        return f"{cell.heading}{self.clusters(cell)}"

    def clusters(self, cell: Cell) -> str:
        """Return the suffix of a cell's name: " with category clusters", say, or " without clusters", or ""."""
        if not cell.is_flat:
            return f" with {cell.clusters_name} clusters"
        if self.has_clusters and not (cell.is_recommender or cell.is_contextual or cell.is_linear_bandit):
            return " without clusters"
        return ""

    def names(self, cells: Sequence[Cell]) -> str:
        """Return the names of the first few cells as an English list, with a count of the rest."""
        names = [self.name(cell) for cell in cells]
        if len(names) > _MOST_NAMED + 1:
            names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED} others"]
        return joined(names)

    def rate(self, value: float) -> str:
        """Return a CTR or a mean reward with the decimal places that it has in the results table."""
        return f"{value:z.{self.decimals}f}"


def rate_decimals(largest: float, is_amount: bool) -> int:
    """Return the decimal places for a run's rates, given the `largest` of them, which is NaN if all are withheld.

    The largest amount gets at least four significant digits. The largest CTR gets three, and at least four decimals.
    """
    magnitude = math.floor(math.log10(largest)) if largest > 0 else 0
    return max(3 - magnitude, 0) if is_amount else max(4, 2 - magnitude)


def spell_lift(lift: Interval, label: str = "95% interval ") -> str:
    """Return text such as "+12.0% (95% interval +3.1% to +20.4%)", with `label` before the interval's ends."""
    return f"{lift.value:+z.1%} ({label}{lift.low:+z.1%} to {lift.high:+z.1%})"


def joined(phrases: Sequence[str]) -> str:
    """Return the `phrases` as an English list, such as "a, b and c"."""
    if len(phrases) < 2:
        return "".join(phrases)
    return f"{', '.join(phrases[:-1])} and {phrases[-1]}"
