"""The one comparison of cells from which a verdict's leader, ties and gains all come."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..simulate.cells import FLAT, Cell, make_cells
from ..simulate.outcome import Outcome
from ..simulate.protocol import Protocol
from .statistics import Interval, Played, difference

Play = Callable[[Sequence[Cell], range], list[Outcome]]  # cells, on these replicates

_MOST_DOUBLINGS = 5
_SMALLEST_BUDGET = 64  # times the run's replicates, for all contenders together
_NEGLIGIBLE = 0.01  # of the leader's CTR


class Contest:
    """Doubles the replicates of the leader, and of the cells that only the simulation's luck keeps level with it."""

    def __init__(
        self, protocol: Protocol, cells: Sequence[Cell], outcomes: Sequence[Outcome], play: Play, count: int
    ) -> None:
        """`cells` are ranked by their `outcomes` on the first `count` replicates, and distinct."""
        self._protocol, self.cells, self._play, self._count = protocol, list(cells), play, count
        self._blocks = {cell.identity: [outcome] for cell, outcome in zip(cells, outcomes, strict=True)}
        self._played: dict[tuple[str, int], Played] = {}
        self.uniform = make_cells(["random"], ["none"])[0]
        self._settle()
        budget = max(_SMALLEST_BUDGET, len(cells) // 2)
        for doublings in range(1, 0 if protocol.fixed_replicates else _MOST_DOUBLINGS + 1):
            # A contextual cell's replicates cost as much as all the others' together.
            contenders = [cell for cell in (self.leader, *self.undecided) if doublings == 1 or not cell.is_contextual]
            budget -= sum(2**doublings - 2 ** (len(self._blocks[cell.identity]) - 1) for cell in contenders)
            if len(contenders) < 2 or self.leader not in contenders or (budget < 0 and doublings > 1):
                break
            self._extend(contenders, doublings)
            self._settle()

    def _extend(self, cells: Sequence[Cell], doublings: int) -> None:
        for block in range(doublings + 1):
            behind = {cell.identity: cell for cell in cells if len(self._blocks.setdefault(cell.identity, [])) == block}
            replicates = range(self._count * (2**block // 2), self._count * 2**block)
            outcomes = self._play(list(behind.values()), replicates) if behind else []
            for identity, outcome in zip(behind, outcomes, strict=True):
                self._blocks[identity].append(outcome)

    def _settle(self) -> None:
        """The leader is the table's first cell that none clearly beats."""
        self.leader = next(
            (cell for cell in self.cells if not any(self.gap(other, cell).low > 0 for other in self.cells)),
            self.cells[0],
        )
        self.rivals = self._rivals()
        self._extend(list(self.rivals.values()), 0)
        others = {cell.identity: cell for cell in [*self.cells, *self.rivals.values()]}
        del others[self.leader.identity]
        self.undecided = list(filter(self._luck_decides, others.values()))
        self.tied = [cell for cell in self.cells if cell is not self.leader and self.gap(self.leader, cell).low <= 0]

    def _rivals(self) -> dict[str, Cell]:
        best, rivals = self.leader, {"random": self.uniform}
        if best.segments:
            rivals["shared"] = next((cell for cell in self.cells if not cell.segments), replace(best, segments=""))
        if not best.is_flat:
            flat = [cell for cell in self.cells if cell.is_flat]
            if not flat:
                flat = list({cell.heading: cell.on(FLAT) for cell in self.cells}.values())
                self._extend(flat, 0)
                flat.sort(key=lambda cell: -self._blocks[cell.identity][0].scores.mean())
            rivals["flat"] = flat[0]
            if not best.method.shuffled and not best.is_contextual:
                rivals["shuffled"] = best.on(replace(best.method, shuffled=True))
        return rivals

    def _luck_decides(self, cell: Cell) -> bool:
        gap, (simulation, data) = difference(self[self.leader], self[cell], len(self.cells))
        least = max(data / 2, _NEGLIGIBLE * self[self.leader].outcome.scores.mean())
        return gap.low <= 0 <= gap.high and simulation > least and abs(gap.value) + simulation > data

    def __getitem__(self, cell: Cell) -> Played:
        """On all its replicates."""
        blocks = self._blocks[identity := cell.identity]
        count = 1 if self._protocol.fixed_replicates else len(blocks)  # further splits are of the same users
        if (identity, count) not in self._played:
            self._played[identity, count] = Played(self._protocol, Outcome.join(blocks[:count]))
        return self._played[identity, count]

    def gap(self, one: Cell, other: Cell) -> Interval:
        """It allows for the number of cells."""
        return difference(self[one], self[other], len(self.cells))[0]

    def contextual_and_rival(self) -> tuple[Cell, Cell] | None:
        """The best contextual cell, and the best that treats all visitors alike, or failing that `hierarchical`."""
        ranked = [self.leader, *self.cells]
        if not (contextual := [cell for cell in ranked if cell.is_contextual]):
            return None
        others = [
            cell
            for cell in ranked
            if not (cell.is_contextual or cell.segments or cell.identity == self.uniform.identity)
        ]
        self._extend([rival := (others or make_cells(["hierarchical"], ["none"]))[0]], 0)
        return contextual[0], rival

    def fresh(self) -> Outcome:
        """The leader's, on the replicates that took no part in the table's ranking."""
        self._extend([self.leader], 1)
        return Outcome.join(self._blocks[self.leader.identity][1:])
