"""Defines the baseline policy that picks uniformly at random."""

from dataclasses import dataclass

from ..kernels.layout import Arms
from ..kernels.rng import Rng
from .compiled import CompiledPolicy


@dataclass(frozen=True)
class Random(CompiledPolicy):
    """Picks every eligible arm with the same probability, whatever it has earned.

    Example:
        >>> from bandits import Bandit
        >>> Bandit(Random(), range(4)).decide().propensity
        0.25
    """

    name = "random"
    _learns = False
    _picks_uniformly = True

    def select(self, arms: Arms, rng: Rng) -> int:
        return arms.any_eligible(rng)

    def propensity(self, arms: Arms, arm: int, rng: Rng) -> float:
        return 1.0 / arms.eligible_count
