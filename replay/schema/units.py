"""What a reward is: a click, or an amount such as revenue."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Units:
    """Amounts are kept divided by `scale`, so that all that works on clicks works on them."""

    name: str = ""  # of the amounts
    scale: float = 1.0
    hits: str = ""  # what their rate is called, where clicks are hits on a person's own items

    @classmethod
    def of(cls, name: str, amounts: np.ndarray, item: np.ndarray) -> "Units":
        """Amounts over their mean square by their mean vary as clicks do. No well-known item's mean may come near 1."""
        if not amounts.any():
            return cls(name[:40])
        rows = np.bincount(item)
        best = np.max(np.bincount(item, amounts) / (rows + 20))
        # A power of two divides without rounding.
        return cls(name[:40], 2.0 ** round(np.log2(max(amounts @ amounts / amounts.sum(), 2 * best))))

    @property
    def rate(self) -> str:
        return f"mean {self.name}" if self.name else self.hits or "CTR"

    @property
    def total(self) -> str:
        return self.name or ("hits" if self.hits else "clicks")

    @property
    def event(self) -> str:
        return "reward" if self.name else "click"

    @property
    def column(self) -> str:
        """Of the results, for the total."""
        return "reward" if self.name else "clicks"
