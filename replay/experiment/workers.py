"""The interface of workers that simulate blocks of replicates, and workers that use this machine's cores."""

import typing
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

# A task is a cell (one policy with one clustering) and the numbers of the replicates to simulate for it.
Task = tuple[Cell, range]


@dataclass(frozen=True)
class Study:
    """Everything that a worker needs to simulate any cell of a run.

    Attributes:
        protocol: The evaluation protocol, which holds the data.
        labels: For each clustering, every item's cluster number, shape (items,).
    """

    protocol: Protocol
    labels: dict[Method, np.ndarray]

    def play(self, number: int, cell: Cell, replicates: range) -> tuple[int, Outcome]:
        """Simulate the cell's `replicates`, and return (`number`, outcome) so that the caller can identify the task."""
        labels = None if cell.is_flat else self.labels[cell.method.source]
        return number, self.protocol.play(cell, labels, replicates)


class Workers(typing.Protocol):
    """A pool that runs simulation tasks in parallel. `LocalWorkers` and `DaskWorkers` implement it."""

    count: int  # This many tasks can run at once.

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[int, Outcome]]:
        """Run the tasks, and yield (index in `tasks`, outcome) for each as it finishes."""

    def close(self) -> None:
        """Stop any tasks that are still running, and release the pool's resources."""


def code_version() -> str:
    """Return a fingerprint of the source code that results depend on, which is all four packages."""
    root = Path(__file__).parents[2]
    return "".join(source_digest(root / package) for package in ("bandits", "clustering", "replay", "tlbandit"))


_process_study: list[Study] = []  # In a worker process, this holds the one study that the process was started with.


def _initialise_process(study: Study) -> None:
    """Set up a new worker process: limit its numerical libraries to one thread, and keep `study` for its tasks."""
    threadpool_limits(1)
    _process_study.append(study)


def _play_in_process(number: int, cell: Cell, replicates: range) -> tuple[int, Outcome]:
    """Simulate the cell's `replicates` with this worker process's study, and return (`number`, outcome)."""
    return _process_study[0].play(number, cell, replicates)


class LocalWorkers:
    """`Workers` that run up to `count` tasks at once on this machine.

    Compiled policies release the GIL, so they run on threads that share one copy of the data. Plain-Python policies
    hold it, so they run in separate processes if `count` is above one.
    """

    def __init__(self, study: Study, count: int) -> None:
        self._study = study
        self.count = count
        # Even a single job gets a thread, which leaves the main thread free to handle Ctrl-C.
        self._threads = ThreadPool(count)
        self._processes: ProcessPoolExecutor | None = None

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[int, Outcome]]:
        """Run the tasks, and yield (index in `tasks`, outcome) for each as it finishes."""
        thread_tasks = []
        process_tasks = []
        for number, (cell, replicates) in enumerate(tasks):
            if cell.is_plain_python and self.count > 1:
                process_tasks.append((number, cell, replicates))
            else:
                thread_tasks.append((number, cell, replicates))
        # The jobs already fill the cores, so numerical libraries get one thread each. The warning filters are restored
        # afterwards, because libraries change them on import or temporarily, which is not thread-safe.
        with threadpool_limits(1), warnings.catch_warnings():
            yield from self._threads.imap_unordered(lambda task: self._study.play(*task), thread_tasks)
        if not process_tasks:
            return
        if self._processes is None:
            # Each run starts a new pool. joblib's shared pool outlives a run, and would keep an old version of a
            # policy's module.
            self._processes = ProcessPoolExecutor(self.count, initializer=_initialise_process, initargs=(self._study,))
        for future in as_completed([self._processes.submit(_play_in_process, *task) for task in process_tasks]):
            yield future.result()

    def close(self) -> None:
        """Tell the running replicates to stop, and shut down the threads and any worker processes."""
        self._study.protocol.horizon.stop[0] = 1
        self._threads.terminate()
        if self._processes:
            self._processes.shutdown(kill_workers=True)
