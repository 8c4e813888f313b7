"""Lets the workers of one service see each other's faults, through a small file for each."""

import json
import math
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tlbandit.errors import InputError

from .placement import Placement

_SECONDS_UNTIL_GONE = 10.0  # A worker that has not written for this long is taken to have ended.
_BYTES_PER_BANDIT = 4_096
_LONGEST_MESSAGE = 120


class WorkerState(NamedTuple):
    """The health of one bandit at one worker."""

    worker: int  # the worker's process ID
    bandit: str
    faults: dict[str, str]  # the message of each present error, by its kind
    is_failing: bool  # whether the store rejects the bandit with an error that retrying will not fix
    sync_age: float  # in seconds
    lost_log_lines: int


def state_of(placement: Placement) -> WorkerState:
    """Return the health of a bandit at this worker."""
    health = placement.bandit.health
    faults = placement.faults
    messages = {kind: str(error)[-_LONGEST_MESSAGE:] for kind, error in faults.items()}
    is_failing = isinstance(faults.get("store"), InputError)
    sync_age = health.sync.age if health.sync else math.inf
    return WorkerState(os.getpid(), placement.name, messages, is_failing, sync_age, health.lost_log_lines)


class Heartbeats:
    """Writes this worker's states to its file in a folder, and reads those of the others.

    The file keeps its size and is overwritten in place, so that a worker can still report after the disk fills up.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._file = folder and folder / f"{os.getpid()}.json"

    def write(self, placements: Iterable[Placement]) -> None:
        states = list(map(state_of, placements))
        if self._file:
            text = json.dumps([time.time(), states]).ljust(_BYTES_PER_BANDIT * len(states))
            with suppress(OSError), self._file.open("r+" if self._file.exists() else "w") as file:
                file.write(text)

    def states(self, placements: Iterable[Placement]) -> list[WorkerState]:
        """Return the states of this worker's `placements` as they are now, and the latest ones of the other workers."""
        states = list(map(state_of, placements))
        for path in self._folder.glob("*.json") if self._folder else ():
            with suppress(OSError, ValueError):  # The other worker is in the middle of a write, or has just ended.
                written_at, worker_states = json.loads(path.read_text())
                if path != self._file and time.time() - written_at < _SECONDS_UNTIL_GONE:
                    states += map(WorkerState._make, worker_states)
        return states

    def close(self) -> None:
        if self._file:
            self._file.unlink(missing_ok=True)
