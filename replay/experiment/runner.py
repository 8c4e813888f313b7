"""Getting each cell's outcome: from the results folder if it is stored there, and otherwise from the workers."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from .folder import Folder
from .workers import Study, Task, Workers

# A progress callback receives the stage's name, the number of replicates that are done, and their total.
Progress = Callable[[str, int, int], None]

_TASKS_PER_WORKER = 4  # Cells are split until each worker has about this many tasks, so that none sits idle.


class Runner:
    """Simulates cells (each one policy with one clustering) on the workers, reusing outcomes that are already stored.

    Args:
        study: The evaluation protocol and the cluster labels.
        context: Text that goes into every cache key. It must differ whenever a change in the data, the settings or the
            code could change an outcome.
        workers: The local or Dask workers that run the simulations.
        folder: The results folder that stores outcomes, or None to store nothing.
        progress: The callback to tell whenever a block of replicates finishes.

    Attributes:
        resumed: The number of cells so far whose first replicates were loaded from the folder rather than simulated.
    """

    def __init__(self, study: Study, context: str, workers: Workers, folder: Folder | None, progress: Progress) -> None:
        self._study = study
        self._context = context
        self._workers = workers
        self._folder = folder
        self._progress = progress
        self.resumed = 0

    def outcomes(self, cells: Sequence[Cell], replicates: range, stage: str) -> list[Outcome]:
        """Return each cell's outcome over the replicates numbered `replicates`, in the order of `cells`.

        Outcomes that the folder holds are loaded. The rest are simulated, and each is saved as soon as it is complete.
        `stage` is the name under which progress is reported.
        """
        keys = [self._key(cell, replicates) for cell in cells]
        finished = self._load_stored(keys)
        if replicates.start == 0:
            self.resumed += len(finished)
        missing = {key: cell for key, cell in zip(keys, cells, strict=True) if key not in finished}

        task_keys, tasks = self._tasks(missing, replicates)
        parts: dict[str, dict[int, Outcome]] = defaultdict(dict)  # These are indexed by cell key, then task number.
        done = len(finished) * len(replicates)
        total = len(set(keys)) * len(replicates)
        self._progress(stage, done, total)
        for number, part in self._workers.run(tasks):
            key = task_keys[number]
            parts[key][number] = part
            if len(parts[key]) == task_keys.count(key):
                in_order = [part for _, part in sorted(parts.pop(key).items())]
                finished[key] = Outcome.join(in_order)
                if self._folder:
                    self._folder.save_outcome(key, finished[key])
            _, block = tasks[number]
            done += len(block)
            self._progress(stage, done, total)
        return [finished[key] for key in keys]

    def _tasks(self, cells: dict[str, Cell], replicates: range) -> tuple[list[str], list[Task]]:
        """Return the tasks' cache keys and the tasks, both in starting order. `cells` maps a cache key to its cell.

        A contextual cell takes as long as all the others together, and its first block also fits its model. So that
        block starts first, and the rest come last, to be shared between the workers.
        """
        first: list[tuple[str, Task]] = []
        middle: list[tuple[str, Task]] = []
        last: list[tuple[str, Task]] = []
        for key, cell in cells.items():
            blocks = self._split(replicates, 1 if cell.is_contextual else len(cells))
            tasks = [(key, (cell, block)) for block in blocks]
            if cell.is_contextual:
                first += tasks[:1]
                last += tasks[1:]
            else:
                middle += tasks
        ordered = first + middle + last
        return [key for key, _ in ordered], [task for _, task in ordered]

    def _load_stored(self, keys: Sequence[str]) -> dict[str, Outcome]:
        """Return a dict from key to outcome for those of the cache `keys` that the results folder holds."""
        if self._folder is None:
            return {}
        loaded = {key: self._folder.load_outcome(key) for key in keys}
        return {key: outcome for key, outcome in loaded.items() if outcome is not None}

    def _split(self, replicates: range, cell_count: int) -> list[range]:
        """Split `replicates` into enough consecutive blocks that `cell_count` cells keep every worker busy.

        With plenty of cells, the result is a single block.
        """
        blocks_per_cell = math.ceil(_TASKS_PER_WORKER * self._workers.count / max(cell_count, 1))
        size = math.ceil(len(replicates) / blocks_per_cell)
        return [replicates[start : start + size] for start in range(0, len(replicates), size)]

    def _key(self, cell: Cell, replicates: range) -> str:
        """Return an outcome's cache key: a hash of the run's context, the cell, its cluster labels and `replicates`."""
        digest = hashlib.sha256(f"{self._context} {cell.identity} {replicates}".encode())
        if not cell.is_flat:
            digest.update(self._study.labels[cell.method.source].tobytes())
        return digest.hexdigest()[:24]
