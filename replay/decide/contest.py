"""Compares a run's cells, adding replicates where they are close, to find a verdict's leader, ties and gains."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..simulate.cells import FLAT, Cell, make_cells
from ..simulate.outcome import Outcome
from ..simulate.protocol import Protocol
from .statistics import Interval, Played, difference

# A function that simulates cells on a range of replicates, and returns an outcome for each cell.
Play = Callable[[Sequence[Cell], range], list[Outcome]]

_MOST_DOUBLINGS = 5
_MIN_BUDGET = 64  # The budget for extra replicates of all cells together, as a multiple of one cell's initial number.
_NEGLIGIBLE_SHARE = 0.01  # A Monte Carlo margin below this share of the leader's CTR is not worth reducing.


class Contest:
    """A sequential comparison of cells, which adds replicates while Monte Carlo error hides which cell is best.

    Each step doubles the replicates of the leader and of the undecided cells, at most five times and within a budget.
    Replicates come in blocks: block 0 is the initial ones, and each further block is as large as all before it.

    Attributes:
        cells: The cells, in the order of the results table.
        leader: The first of the cells that no other beats significantly.
        tied: The other cells that the leader does not beat significantly.
        undecided: The cells and baselines whose comparison with the leader more replicates could still settle.
        rivals: The leader's baselines, by role: "random", and where they apply "shared", "flat" and "shuffled".
        uniform: The cell that picks uniformly at random.
    """

    def __init__(
        self, protocol: Protocol, cells: Sequence[Cell], outcomes: Sequence[Outcome], play: Play, count: int
    ) -> None:
        """Run the comparison, calling `play` for any further replicates.

        The `cells` must be distinct, and ranked best first by their `outcomes` on the first `count` replicates. A cell
        that screening stopped has fewer, and gets the rest only if it turns out to be needed.
        """
        self._protocol = protocol
        self.cells = list(cells)
        self._play = play
        self._initial_replicates = count
        self._blocks = {cell.identity: [outcome] for cell, outcome in zip(cells, outcomes, strict=True)}
        self._played: dict[tuple[str, int], Played] = {}  # The key is (cell identity, number of blocks).
        self.uniform = make_cells(["random"], ["none"])[0]
        self._update_standings()
        if not protocol.fixed_replicates:
            self._add_replicates()

    def _add_replicates(self) -> None:
        """Double the replicates of the leader and the undecided cells until none is undecided or a limit is reached."""
        budget = max(_MIN_BUDGET, len(self.cells) // 2)
        for doublings in range(1, _MOST_DOUBLINGS + 1):
            contenders = [self.leader, *self.undecided]
            if doublings > 1:
                # A contextual cell's replicates cost as much as all the others' together, so it is doubled only once.
                contenders = [cell for cell in contenders if not cell.is_contextual]
            if len(contenders) < 2 or self.leader not in contenders:
                break
            for cell in contenders:
                doublings_done = len(self._blocks[cell.identity]) - 1
                budget -= 2**doublings - 2**doublings_done
            if budget < 0 and doublings > 1:
                break
            self._extend(contenders, doublings)
            self._update_standings()

    def _extend(self, cells: Sequence[Cell], doublings: int) -> None:
        """Simulate the blocks that the `cells` lack, until each has 2 ** `doublings` times the initial replicates."""
        for cell in cells:
            self._blocks.setdefault(cell.identity, [])
            self._complete_first_block(cell)
        for block in range(doublings + 1):
            lacking = {cell.identity: cell for cell in cells if len(self._blocks[cell.identity]) == block}
            if not lacking:
                continue
            end = self._initial_replicates * 2**block
            start = end // 2 if block else 0
            outcomes = self._play(list(lacking.values()), range(start, end))
            for identity, outcome in zip(lacking, outcomes, strict=True):
                self._blocks[identity].append(outcome)

    def _complete_first_block(self, cell: Cell) -> None:
        """Simulate the initial replicates that the cell lacks, if screening stopped it early."""
        blocks = self._blocks[cell.identity]
        if not blocks or len(blocks[0].scores) >= self._initial_replicates:
            return
        [rest] = self._play([cell], range(len(blocks[0].scores), self._initial_replicates))
        blocks[0] = Outcome.join([blocks[0], rest])
        self._played.pop((cell.identity, 1), None)

    def _update_standings(self) -> None:
        """Set `leader`, `rivals`, `undecided` and `tied` from the replicates so far, simulating any new baseline."""
        unbeaten = (cell for cell in self.cells if not self._is_beaten(cell))
        self.leader = next(unbeaten, self.cells[0])
        self.rivals = self._baselines()
        self._extend(list(self.rivals.values()), 0)
        others = {cell.identity: cell for cell in [*self.cells, *self.rivals.values()]}
        del others[self.leader.identity]
        self.undecided = [cell for cell in others.values() if self._needs_more_replicates(cell)]
        self.tied = [cell for cell in self.cells if cell is not self.leader and self.gap(self.leader, cell).low <= 0]

    def _is_beaten(self, cell: Cell) -> bool:
        """Return whether any of the run's cells has a significantly higher CTR than `cell`."""
        return any(self.gap(other, cell).low > 0 for other in self.cells)

    def _baselines(self) -> dict[str, Cell]:
        """Return the cells to compare the leader with, by role.

        "random" picks uniformly. If the leader has segments, "shared" is the best cell without them. If it has
        clusters, "flat" is the best cell without them, and "shuffled" is the leader with its cluster labels permuted,
        unless it is contextual or already shuffled.
        """
        leader = self.leader
        baselines = {"random": self.uniform}
        if leader.segments:
            unsegmented = (cell for cell in self.cells if not cell.segments)
            baselines["shared"] = next(unsegmented, replace(leader, segments=""))
        if not leader.is_flat:
            baselines["flat"] = self._best_flat()
            if not leader.method.shuffled and not leader.meets_visitors:
                baselines["shuffled"] = leader.on(replace(leader.method, shuffled=True))
        return baselines

    def _best_flat(self) -> Cell:
        """Return the best cell without clusters. If the run has none, each policy is first simulated without them."""
        flat_cells = [cell for cell in self.cells if cell.is_flat]
        if not flat_cells:
            flat_cells = list({cell.heading: cell.on(FLAT) for cell in self.cells}.values())
            self._extend(flat_cells, 0)
            flat_cells.sort(key=lambda cell: -self._blocks[cell.identity][0].scores.mean())
        return flat_cells[0]

    def _needs_more_replicates(self, cell: Cell) -> bool:
        """Return whether `cell` is tied with the leader, and more replicates could separate the two.

        More replicates shrink only the simulation's part of the interval's margin. That part must be large enough to
        matter, and the true gap must plausibly exceed the part that comes from the data.
        """
        gap, margins = difference(self[self.leader], self[cell], len(self.cells))
        leader_ctr = self[self.leader].outcome.scores.mean()
        is_tied = gap.low <= 0 <= gap.high
        simulation_matters = margins.simulation > max(margins.data / 2, _NEGLIGIBLE_SHARE * leader_ctr)
        could_be_significant = abs(gap.value) + margins.simulation > margins.data
        return is_tied and simulation_matters and could_be_significant

    def __getitem__(self, cell: Cell) -> Played:
        """Return the cell's results on all its replicates so far, or only on block 0 if the protocol fixes them."""
        blocks = self._blocks[cell.identity]
        if self._protocol.fixed_replicates:
            blocks = blocks[:1]  # Further blocks are other splits of the same users, so they are not independent.
        key = (cell.identity, len(blocks))
        if key not in self._played:
            self._played[key] = Played(self._protocol, Outcome.join(blocks))
        return self._played[key]

    def gap(self, one: Cell, other: Cell) -> Interval:
        """Return the CTR of `one` minus that of `other`, with a 95% interval Bonferroni-corrected for all the cells."""
        interval, _ = difference(self[one], self[other], len(self.cells))
        return interval

    def contextual_and_rival(self) -> tuple[Cell, Cell] | None:
        """Return the best contextual cell and a baseline to compare it with, or None if no cell is contextual.

        The baseline is the best cell that is neither contextual, segmented nor uniformly random. If there is none, the
        "hierarchical" policy is simulated without clusters and used instead.
        """
        ranked = [self.leader, *self.cells]
        contextual = [cell for cell in ranked if cell.meets_visitors]
        if not contextual:
            return None
        context_free = [
            cell
            for cell in ranked
            if not (cell.meets_visitors or cell.segments or cell.identity == self.uniform.identity)
        ]
        baseline = context_free[0] if context_free else make_cells(["hierarchical"], ["none"])[0]
        self._extend([baseline], 0)
        return contextual[0], baseline

    def fresh(self) -> Outcome:
        """Return the leader's outcome on the replicates after the initial ones, simulating a block if there are none.

        These replicates played no part in ranking the results table.
        """
        self._extend([self.leader], 1)
        return Outcome.join(self._blocks[self.leader.identity][1:])
