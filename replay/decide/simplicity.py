"""Finds a policy that is simpler than a verdict's leader, and that the leader does not clearly beat."""

from dataclasses import dataclass

from bandits.policies.random import Random

from ..simulate.cells import Cell
from .verdict import Verdict

# These roles of `Verdict.comparisons` each take one feature away from the leader, the costliest to serve first.
_SIMPLIFYING_ROLES = ("context", "shared", "flat")


@dataclass(frozen=True)
class Simpler:
    """A simpler alternative to the leader.

    Attributes:
        cell: The alternative. It may be a baseline that was simulated only for the verdict.
        role: Its key in `Verdict.comparisons`, or "" if it is only one of the cells that are tied with the leader.
        is_better: Whether it clearly beats the leader, which only a baseline outside the results table can.
    """

    cell: Cell
    role: str = ""
    is_better: bool = False


def simpler_alternative(verdict: Verdict) -> Simpler | None:
    """Return the best policy that does without the leader's context, segments or clusters at no clear loss, if any."""
    for role in _SIMPLIFYING_ROLES:
        comparison = verdict.comparisons.get(role)
        if comparison is None or comparison.cell is not verdict.best:
            continue
        if comparison.gain.low <= 0 and _is_simpler(comparison.rival, verdict.best):
            return Simpler(comparison.rival, role, is_better=comparison.gain.high < 0)
    return next((Simpler(cell) for cell in verdict.tied if _is_simpler(cell, verdict.best)), None)


def _is_simpler(cell: Cell, leader: Cell) -> bool:
    """Return whether the bandit `cell` takes less to serve than the bandit `leader`.

    Recommenders are not ordered by complexity, and picking at random does not count as an alternative.
    """
    if cell.is_recommender or leader.is_recommender or isinstance(cell.policy, Random):
        return False
    return _complexity(cell) < _complexity(leader)


def _complexity(cell: Cell) -> tuple[bool, bool, bool]:
    """Return whether the cell needs context, segments and clusters. Simpler cells give tuples that sort first."""
    return cell.meets_visitors, bool(cell.segments), not cell.is_flat
