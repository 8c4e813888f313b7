"""Runs blocks of replicates on this machine's cores."""

import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from pathlib import Path

import numpy as np
from joblib.externals.loky import ProcessPoolExecutor
from threadpoolctl import threadpool_limits

from bandits.kernels.jit import source_digest
from clustering import Method

from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from ..simulate.protocol import Protocol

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
        source_digest(Path(__file__).parents[2] / package) for package in ("bandits", "clustering", "replay")
    )


_received: list[Study] = []  # in a worker process


def _receive(study: Study) -> None:
    threadpool_limits(1)
    _received.append(study)


def _play_received(number: int, cell: Cell, replicates: range) -> tuple[int, Outcome]:
    return _received[0].play(number, cell, replicates)


class LocalWorkers:
    """Kernels release the GIL, so threads share one copy of the data. Plain-Python policies need processes."""

    def __init__(self, study: Study, count: int) -> None:
        self._study, self.count = study, count
        # Even one job gets a thread, which leaves the main one free to hear Ctrl-C.
        self._threads = ThreadPool(count)
        self._processes: ProcessPoolExecutor | None = None

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[int, Outcome]]:
        """Each task's position and outcome, as it ends."""
        here: list[tuple[int, Cell, range]] = []
        apart: list[tuple[int, Cell, range]] = []
        for number, (cell, replicates) in enumerate(tasks):
            (apart if cell.is_plain_python and self.count > 1 else here).append((number, cell, replicates))
        # The jobs already fill the cores. Libraries change the warning filters as they load, or for a while.
        with threadpool_limits(1), warnings.catch_warnings():
            yield from self._threads.imap_unordered(lambda task: self._study.play(*task), here)
        if apart:
            # The run's own processes: joblib's outlive a run, and would keep an old version of a policy's module.
            self._processes = self._processes or ProcessPoolExecutor(
                self.count, initializer=_receive, initargs=(self._study,)
            )
            for future in as_completed([self._processes.submit(_play_received, *task) for task in apart]):
                yield future.result()

    def close(self) -> None:
        self._study.protocol.stop[0] = 1
        self._threads.terminate()
        if self._processes:
            self._processes.shutdown(kill_workers=True)
