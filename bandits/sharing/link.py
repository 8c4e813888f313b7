"""Carries a ledger's messages to its store, in the background and never under the bandit's lock."""

import atexit
import logging
import math
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from tlbandit.errors import InputError

from .. import forks
from .ledger import Ledger
from .store import Store

_logger = logging.getLogger("tlbandit")
_MOST_EXCHANGES = 20  # the limit for sending one entry; a store that must be read anew or repaired takes a few
_MOST_SYNCS_PER_INTERVAL = 20  # This limits how often a worker that has fallen behind syncs early.


def open_store(where: str | os.PathLike[str], name: str) -> Store:
    """Return the store called `name` in a SQLite file or at a Redis URL, without contacting it yet."""
    if isinstance(where, str) and "://" in where:
        if where.partition("://")[0] not in ("redis", "rediss", "unix"):
            raise InputError("a store is the path of a SQLite file, or a redis://, rediss:// or unix:// URL")
        try:
            from .redis_store import RedisStore
        except ImportError as error:
            raise InputError('a Redis store needs the redis extra: in a clone, pip install ".[redis]"') from error
        return RedisStore(where, name)
    from .sqlite_store import SQLiteStore

    return SQLiteStore(Path(where), name)


class SyncStatus(NamedTuple):
    """The state of a shared bandit's synchronisation with its store.

    Example:
        >>> from bandits import Bandit, Thompson
        >>> with Bandit(Thompson(), ["a"]).share("counts.sqlite") as bandit:
        ...     bandit.sync_status.error is None
        True
    """

    age: float
    """The seconds since its last successful sync; infinite if there was none."""
    error: Exception | None
    """Why the last sync failed, if it did. A `ConnectionError` may be temporary; an `InputError` is permanent."""


class Link:
    """Runs the exchanges between one ledger and its store, and remembers how the last one went."""

    def __init__(self, store: Store, ledger: Ledger, bandit_lock: Any, every: float | None) -> None:
        if every is not None and not every > 0:
            raise InputError(f"every must be a number of seconds above 0, or None, not {every}")
        self.store = store
        self.ledger = ledger
        self.exchanging = threading.Lock()
        self._bandit_lock = bandit_lock
        self._every = every
        self._closed = threading.Event()
        self._synced_at = -math.inf
        self._error: Exception | None = None

    @property
    def status(self) -> SyncStatus:
        return SyncStatus(time.monotonic() - self._synced_at, self._error)

    def start(self) -> None:
        """Sync a first time and start the background thread. A store that is merely down does not prevent that."""
        self._try_sync(ConnectionError)
        atexit.register(self._try_sync, Exception)
        self._start_thread()

    def after_fork(self, is_sound: bool) -> None:
        """Go on as another worker in a child process, with a background thread of its own."""
        self.ledger.fork(is_sound)
        self._closed = threading.Event()
        self._start_thread()

    def _start_thread(self) -> None:
        if self._every is not None:
            threading.Thread(target=self._keep_syncing, name="tlbandit-sync", daemon=True).start()

    def _keep_syncing(self) -> None:
        """Sync at every interval until the link is closed, and sooner when many impressions are unsent.

        The thread sleeps between syncs and does not poll. A fork that runs none of Python's hooks leaves the child's
        interpreter lock unusable if another thread is waking at that moment, so an idle worker must seldom wake.
        """
        assert self._every is not None
        while not self._closed.is_set():
            last_sync = time.monotonic()
            if self.ledger.fell_behind.wait(self._every):
                shortest_gap = self._every if self._error else self._every / _MOST_SYNCS_PER_INTERVAL
                self._closed.wait(last_sync + shortest_gap - time.monotonic())
            self._try_sync(Exception)
            self.ledger.fell_behind.clear()

    def _try_sync(self, tolerated: type[Exception]) -> None:
        """Sync, and swallow an error of the `tolerated` type. Log it unless the last sync failed with the same type."""
        before = self._error
        try:
            self.sync()
        except tolerated as error:
            if type(error) is not type(before):
                level = logging.WARNING if isinstance(error, ConnectionError) else logging.ERROR
                _logger.log(level, "Serving goes on, and feedback is kept until a sync succeeds: %s", error)

    def sync(self) -> None:
        """Send this worker's unsent feedback to the store, and update its learner with what other workers have sent.

        A failure is recorded in `status` and raised. A closed link does nothing.
        """
        forks.notice()  # The `atexit` hook calls this without going through the bandit, which would check for a fork.
        with self.exchanging:
            if not self._closed.is_set():
                self._exchange()

    def close(self, detach: Callable[[], None]) -> None:
        """Sync a last time, and then end the link and call `detach`. If the sync raises, the link stays open."""
        with self.exchanging:
            if not self._closed.is_set():
                self._exchange()
        self.stop(detach)

    def stop(self, detach: Callable[[], None]) -> None:
        """End the link without syncing, and call `detach` under the ledger's and the bandit's locks."""
        with self.exchanging, self.ledger.lock, self._bandit_lock:
            if not self._closed.is_set():
                self._closed.set()
                self.ledger.fell_behind.set()  # This wakes the background thread, so that it ends.
                self.ledger.leave()
                detach()
        atexit.unregister(self._try_sync)

    def _exchange(self) -> None:
        try:
            if self.ledger.is_resending:
                self._send()
            self._send()
            if self.ledger.has_more_to_send:
                self._send()
        except Exception as error:
            self._error = error
            raise
        self._synced_at = time.monotonic()
        self._error = None

    def _send(self) -> None:
        """Exchange messages until the store has confirmed the next batch of feedback, if any, and its reply is applied.

        The store's log is then compacted if that is due. Raise `ConnectionError` after too many exchanges.
        """
        for _ in range(_MOST_EXCHANGES):
            message = self.ledger.compose()
            if self.ledger.receive(message, self.store.exchange(message)):
                if message.entry and (compaction := self.ledger.compaction()):
                    self.store.compact(*compaction)
                return
        raise ConnectionError("the store keeps losing what it is sent")
