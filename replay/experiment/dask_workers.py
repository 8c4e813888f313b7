"""Workers that simulate blocks of replicates on a Dask cluster."""

import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from typing import cast

from distributed import Client, KilledWorker, Worker, WorkerPlugin, as_completed, get_worker
from threadpoolctl import threadpool_limits

from tlbandit.errors import InputError

from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from .workers import Study, Task, code_version

_WAIT_SECONDS = 20  # This is the timeout for reaching the scheduler, and again for a first worker to appear.


class _StudyPlugin(WorkerPlugin):
    """A Dask plugin that carries a run's data, and the client's code version, to every worker.

    The scheduler sends a plugin to each worker once, including a worker that joins or restarts later.
    """

    def __init__(self, study: Study) -> None:
        self.study = study
        self.code = code_version()

    def teardown(self, worker: Worker) -> None:
        """Tell the replicates that are still running on this worker to stop."""
        self.study.protocol.horizon.stop[0] = 1


def _play(plugin_name: str, number: int, cell: Cell, replicates: range) -> tuple[int, Outcome]:
    """Simulate a cell's `replicates` on the current Dask worker, and return the task's `number` and its outcome.

    The data comes from the worker's plugin `plugin_name`. A worker whose code differs from the client's raises
    `InputError`.
    """
    worker = get_worker()
    plugin = cast(_StudyPlugin, worker.plugins[plugin_name])
    if plugin.code != code_version():
        raise InputError(f"the Dask worker {worker.address} has another version of tlbandit than this machine")
    with threadpool_limits(1):  # Local workers have the same limit, so floating-point sums round alike.
        return plugin.study.play(number, cell, replicates)


class DaskWorkers:
    """`Workers` that run tasks on the Dask cluster whose scheduler is at `address`.

    The constructor connects and sends `study` to every worker. It raises `InputError` if there is no scheduler, or no
    worker with tlbandit. `count` is the cluster's total number of threads at that moment.
    """

    def __init__(self, study: Study, address: str) -> None:
        self._name = f"tlbandit-{uuid.uuid4().hex}"
        try:
            self._client = Client(address, timeout=_WAIT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"no Dask scheduler answers at {address}: {error}") from error
        try:
            self._client.wait_for_workers(1, timeout=_WAIT_SECONDS)
            self._client.register_plugin(_StudyPlugin(study), name=self._name)
        except (TimeoutError, ImportError) as error:
            self._client.close()
            raise InputError(f"the Dask cluster at {address} has no worker with tlbandit: {error}") from error
        self.count = sum(self._client.nthreads().values())

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[int, Outcome]]:
        """Run the tasks on the cluster, and yield (index in `tasks`, outcome) for each as it finishes."""
        # No other reference to the futures is kept, so that the cluster can free each result once it has been read.
        finished = as_completed(
            [self._client.submit(_play, self._name, number, *task, pure=False) for number, task in enumerate(tasks)],
            loop=self._client.loop,
        )
        for future in finished:
            try:
                yield future.result()
            except (KilledWorker, OSError, CancelledError) as error:
                raise InputError(f"the Dask cluster failed ({error}); run the same command to go on") from error

    def close(self) -> None:
        """Stop this run's replicates, remove its data from the workers and disconnect. The cluster stays up."""
        if self._client.status == "running":
            self._client.unregister_worker_plugin(self._name)
        self._client.close()
