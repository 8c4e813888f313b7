"""Gets cells' outcomes: from the results folder where they are stored, else from the workers."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from .folder import Folder
from .workers import Study

# Told the stage, the replicates done and their total.
Progress = Callable[[str, int, int], None]


class Runner:
    def __init__(self, study: Study, context: str, workers: Any, folder: Folder | None, progress: Progress) -> None:
        """`context` must differ whenever the data, the settings or the code could change an outcome."""
        self._study, self._context = study, context
        self._workers, self._folder, self._progress = workers, folder, progress
        self.reused = 0

    def outcomes(self, cells: Sequence[Cell], replicates: range, stage: str) -> list[Outcome]:
        keys = [self._key(cell, replicates) for cell in cells]
        stored = ((key, self._folder.load_outcome(key)) for key in keys if self._folder)
        found = {key: outcome for key, outcome in stored if outcome}
        self.reused += len(found)
        missing = {key: cell for key, cell in zip(keys, cells, strict=True) if key not in found}
        # Whole cells where there are plenty; else blocks, so that every worker has something to do.
        size = math.ceil(len(replicates) / math.ceil(4 * self._workers.count / max(len(missing), 1)))
        blocks = [replicates[start : start + size] for start in range(0, len(replicates), size)]
        owners = [key for key in missing for _ in blocks]
        parts: dict[str, dict[int, Outcome]] = defaultdict(dict)
        done, total = len(found) * len(replicates), len(set(keys)) * len(replicates)
        self._progress(stage, done, total)
        for number, part in self._workers.run([(cell, block) for cell in missing.values() for block in blocks]):
            key = owners[number]
            parts[key][number] = part
            if len(parts[key]) == len(blocks):
                found[key] = Outcome.join([part for _, part in sorted(parts.pop(key).items())])
                if self._folder:
                    self._folder.save_outcome(key, found[key])
            done += len(blocks[number % len(blocks)])
            self._progress(stage, done, total)
        return [found[key] for key in keys]

    def _key(self, cell: Cell, replicates: range) -> str:
        digest = hashlib.sha256(f"{self._context} {cell.identity} {replicates}".encode())
        if not cell.is_flat:
            digest.update(self._study.labels[cell.method.source].tobytes())
        return digest.hexdigest()[:24]
