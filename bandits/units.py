"""Describes whether a reward is a click or an amount such as revenue, and how to scale and name it."""

from dataclasses import dataclass

import numpy as np

from .rewards import bound_amounts

_MAX_NAME_LENGTH = 40
_SHRINKAGE_ROWS = 20  # Each item's mean gets this many extra zeros, so that a rare item does not set the scale.


@dataclass(frozen=True)
class Units:
    """Holds the name and scale of a log's rewards. The defaults describe clicks.

    Amounts are stored divided by `scale`, so that every method that works on clicks also works on them.

    Attributes:
        name: The name of the amounts, such as "revenue", or "" if the rewards are clicks.
        scale: The factor that turns a stored reward back into an amount.
        hits: The label of the hit rate, if a reward means that the user really chose the picked item, or else "".
    """

    name: str = ""
    scale: float = 1.0
    hits: str = ""

    @classmethod
    def of(cls, name: str, amounts: np.ndarray, item: np.ndarray) -> "Units":
        """Return units whose scale makes these amounts vary as clicks do. Both arrays have shape (rows,).

            scale = max(sum(amount ** 2) / sum(amount), 2 * the highest mean of an item)

        With the first term, the scaled amounts' mean square equals their mean, as it does for clicks. That term uses
        the amounts as a bandit with this scale would cap them, so that one outlier does not set the scale. The second
        term keeps the scaled mean of every often shown item well below 1. The scale is rounded to a power of two,
        because dividing by one causes no rounding error.
        """
        name = name[:_MAX_NAME_LENGTH]
        if not amounts.any():
            return cls(name)
        item_means = np.bincount(item, amounts) / (np.bincount(item) + _SHRINKAGE_ROWS)
        rewarded = np.flatnonzero(amounts)
        scale = _nearest_power_of_two(np.median(amounts[rewarded]))
        while True:
            learnt = bound_amounts(amounts[rewarded], item[rewarded], scale)
            next_scale = _nearest_power_of_two(max(learnt @ learnt / learnt.sum(), 2 * np.max(item_means)))
            if next_scale <= scale:
                return cls(name, next_scale)
            scale = next_scale

    @property
    def rate(self) -> str:
        """Return the label of the mean reward per impression, such as "CTR" or "mean revenue"."""
        if self.name:
            return f"mean {self.name}"
        return self.hits or "CTR"

    @property
    def total(self) -> str:
        """Return the label of the summed reward: the amounts' name, "hits" or "clicks"."""
        if self.name:
            return self.name
        return "hits" if self.hits else "clicks"

    @property
    def event(self) -> str:
        """Return the word for one rewarding event: "reward" for amounts, and otherwise "click"."""
        return "reward" if self.name else "click"

    @property
    def column(self) -> str:
        """Return the name of the results table's column for the summed reward: "reward" or "clicks"."""
        return "reward" if self.name else "clicks"


def _nearest_power_of_two(number: float) -> float:
    return 2.0 ** round(np.log2(number))
