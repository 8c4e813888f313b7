"""Runs blocks of replicates on this machine's cores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from bandits.core.compiling import source_digest
from clustering import Method

from .cells import Cell
from .outcome import Outcome
from .protocols.base import Protocol

Task = tuple[Cell, range]


@dataclass(frozen=True)
class Study:
    """All that a worker needs."""

    protocol: Protocol
    labels: dict[Method, np.ndarray]

    def play(self, number: int, cell: Cell, replicates: range) -> tuple[int, Outcome]:
        return number, self.protocol.play(cell, None if cell.is_flat else self.labels[cell.method.source], replicates)


def code_version() -> str:
    """A fingerprint of the code that results depend on."""
    return "".join(
        source_digest(Path(__file__).parents[1] / package) for package in ("bandits", "clustering", "replay")
    )


class LocalWorkers:
    def __init__(self, study: Study, count: int) -> None:
        self._study, self.count = study, count

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[int, Outcome]]:
        """Each task's position and outcome, as it ends."""
        # Kernels release the GIL, so threads share one copy of the data. Plain Python needs processes.
        for backend, plain in (("threading", False), ("loky", True)):
            chosen = [(number, *task) for number, task in enumerate(tasks) if bool(task[0].own_code) == plain]
            if chosen:
                pool = Parallel(self.count, backend=backend, return_as="generator_unordered")
                with threadpool_limits(1):  # the jobs already fill the cores
                    yield from pool(delayed(self._study.play)(*task) for task in chosen)

    def close(self) -> None:
        pass
