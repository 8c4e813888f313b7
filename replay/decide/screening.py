"""Stops simulating the cells that are clearly behind, so that a run's replicates go to those that could be best.

This is racing (Maron and Moore, 1993). A replicate's result does not depend on what else is simulated, so a cell that
runs to the end has exactly the results that it would have without screening.
"""

from collections.abc import Callable, Sequence

from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from ..simulate.protocol import Protocol
from .contest import Play
from .statistics import Played, difference

_HALVINGS = 2  # The cells are compared after a quarter of the replicates, and again after half.
_FEWEST_REPLICATES = 20  # With fewer, the spread of a cell's replicates is too poorly known to stop it.


def screen(
    protocol: Protocol, cells: Sequence[Cell], play: Play, count: int, is_ranked: Callable[[Outcome], bool]
) -> list[Outcome]:
    """Return each cell's outcome on `count` replicates, or on the first of them if it was clearly behind by then.

    A cell stops when the interval of the leader's gain over it is above 0, with a Bonferroni correction for the number
    of cells and of interim looks. Only cells whose outcome `is_ranked` can lead or be stopped.
    """
    looks = _looks(protocol, count)
    outcomes: dict[int, Outcome] = {}  # The key is the cell's index.
    running = list(range(len(cells)))
    for start, end in zip([0, *looks], [*looks, count], strict=True):
        parts = play([cells[index] for index in running], range(start, end))
        for index, part in zip(running, parts, strict=True):
            outcomes[index] = Outcome.join([outcomes[index], part]) if start else part
        if end < count:
            ranked = {index: Played(protocol, outcomes[index]) for index in running if is_ranked(outcomes[index])}
            behind = _clearly_behind(ranked, comparisons=len(cells) * len(looks))
            running = [index for index in running if index not in behind]
    return [outcomes[index] for index in range(len(cells))]


def _looks(protocol: Protocol, count: int) -> list[int]:
    """Return the numbers of replicates at the interim looks. No look comes before every posterior draw was used."""
    fewest = max(_FEWEST_REPLICATES, protocol.draw_count)
    shares = (count // 2**halvings for halvings in range(_HALVINGS, 0, -1))
    return [replicates for replicates in shares if replicates >= fewest]


def _clearly_behind(results: dict[int, Played], comparisons: int) -> set[int]:
    """Return the keys of the `results` whose CTR is significantly below the highest, allowing for the `comparisons`."""
    if not results:
        return set()
    leader = max(results.values(), key=lambda played: played.outcome.scores.mean())
    return {key for key, played in results.items() if difference(leader, played, comparisons)[0].low > 0}
