"""Runs blocks of replicates on a Dask cluster."""

import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

from distributed import Client, KilledWorker, WorkerPlugin, as_completed, get_worker
from threadpoolctl import threadpool_limits

from tlbandit.errors import InputError

from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from .workers import Study, Task, code_version

_WAIT_SECONDS = 20


class _Delivery(WorkerPlugin):
    """The scheduler hands a plugin to each worker once, also to one that joins or restarts later."""

    def __init__(self, study: Study) -> None:
        self.study, self.code = study, code_version()

    def teardown(self, worker: Any) -> None:
        self.study.protocol.stop[0] = 1


def _play(delivery_name: str, number: int, cell: Cell, replicates: range) -> tuple[int, Outcome]:
    worker = get_worker()
    delivery: Any = worker.plugins[delivery_name]
    if delivery.code != code_version():
        raise InputError(f"the Dask worker {worker.address} has another version of tlbandit than this machine")
    with threadpool_limits(1):  # as on one machine, so that sums round alike
        return delivery.study.play(number, cell, replicates)


class DaskWorkers:
    def __init__(self, study: Study, address: str) -> None:
        self._name = f"tlbandit-{uuid.uuid4().hex}"
        try:
            self._client = Client(address, timeout=_WAIT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"no Dask scheduler answers at {address}: {error}") from error
        try:
            self._client.wait_for_workers(1, timeout=_WAIT_SECONDS)
            self._client.register_plugin(_Delivery(study), name=self._name)
        except (TimeoutError, ImportError) as error:
            self._client.close()
            raise InputError(f"the Dask cluster at {address} has no worker with tlbandit: {error}") from error
        self.count = sum(self._client.nthreads().values())

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[int, Outcome]]:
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
        if self._client.status == "running":
            self._client.unregister_worker_plugin(self._name)
        self._client.close()
