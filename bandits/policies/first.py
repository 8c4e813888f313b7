"""Defines the baseline policy that always makes the same choice."""

from dataclasses import dataclass

from ..kernels.jit import outlined
from ..kernels.layout import Arms, candidate, is_barred
from ..kernels.rng import Rng
from .compiled import CompiledPolicy


@dataclass(frozen=True)
class First(CompiledPolicy):
    """Always picks the first eligible arm in the order of listing, as a baseline that never learns.

    Example:
        >>> from bandits import Bandit
        >>> Bandit(First(), ["b", "a"]).select()
        'b'
    """

    name = "first"
    _learns = False

    def select(self, arms: Arms, rng: Rng) -> int:
        if arms._candidate_count:
            return self._first_candidate(arms)
        arm = 0
        while is_barred(arms, arm):
            arm += 1
        return arm

    @outlined
    def _first_candidate(self, arms: Arms) -> int:
        """Return the lowest-numbered arm among the candidates to which this pick is restricted."""
        arm = candidate(arms, 0)
        for place in range(1, arms._candidate_count):
            arm = min(arm, candidate(arms, place))
        return arm

    def propensity(self, arms: Arms, arm: int, rng: Rng) -> float:
        return 1.0
