"""A store in a SQLite file, for workers on one machine."""

import math
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tlbandit.errors import InputError

from ..migrations.stores import upgrade_sqlite
from .store import CLICK_MEMORY_SECONDS, FORMAT, TIMEOUT_SECONDS, Cursor, Message, Record, Reply, Store, check_format

_TABLES = [
    # Every release reads the format here, and stays out of a store that is newer than itself.
    "TABLE IF NOT EXISTS tlbandit_stores (name TEXT PRIMARY KEY, format INTEGER, identity TEXT, version INTEGER)",
    "TABLE IF NOT EXISTS tlbandit_snapshots (name TEXT PRIMARY KEY, number INTEGER, mark TEXT, snapshot TEXT)",
    """TABLE IF NOT EXISTS tlbandit_log
       (name TEXT, number INTEGER, mark TEXT, repeats TEXT, entry TEXT, PRIMARY KEY (name, number))""",
    "TABLE IF NOT EXISTS tlbandit_clicks (name TEXT, token TEXT, worker TEXT, time REAL, PRIMARY KEY (name, token))",
    "INDEX IF NOT EXISTS tlbandit_click_times ON tlbandit_clicks (time)",
]
_PERMANENT_ERRORS = (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_PERM, sqlite3.SQLITE_READONLY)
_NOW = "SELECT (julianday('now') - 2440587.5) * 86400"


class SQLiteStore(Store):
    """The store called `name` in a SQLite file, which may hold others too."""

    def __init__(self, path: Path, name: str) -> None:
        self._path = path.absolute()
        self._name = name
        self._was_converted = False
        if not self._path.parent.is_dir() or self._path.is_dir():
            raise InputError(f"{path} cannot be a SQLite file: it must be a file's name in a folder that exists")

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield a new connection in a write transaction. It is closed afterwards, since it must never cross a fork."""
        try:
            with closing(sqlite3.connect(self._path, timeout=TIMEOUT_SECONDS, isolation_level=None)) as database:
                if not self._path.stat().st_size:
                    database.execute("PRAGMA auto_vacuum = FULL")  # so that the file shrinks with the catalogue
                database.execute("PRAGMA secure_delete = ON")  # so that what is dropped does not linger in the file
                database.execute("BEGIN IMMEDIATE")
                for table in _TABLES:
                    database.execute(f"CREATE {table}")
                yield database
                database.execute("COMMIT")
                if self._was_converted:  # Earlier formats left what they deleted in the file's unused space.
                    self._was_converted = False
                    with suppress(sqlite3.OperationalError):
                        database.execute("VACUUM")
        except sqlite3.DatabaseError as error:
            if self._is_transient(error):
                raise ConnectionError(f"{self._path} is not available: {error}") from error
            raise InputError(f"{self._path} is not a usable SQLite database: {error}") from error

    def _is_transient(self, error: sqlite3.DatabaseError) -> bool:
        """Return whether an error may go away by itself, as a lock, a full disk or a lack of file descriptors may."""
        if not isinstance(error, sqlite3.OperationalError):
            return False
        code = error.sqlite_errorcode & 0xFF
        if code == sqlite3.SQLITE_CANTOPEN:  # SQLite does not say why, so ask whether the permissions are to blame.
            is_file_usable = not self._path.exists() or os.access(self._path, os.R_OK | os.W_OK)
            return is_file_usable and os.access(self._path.parent, os.W_OK | os.X_OK)
        return code not in _PERMANENT_ERRORS

    def exchange(self, message: Message) -> Reply:
        name = self._name
        after = message.cursor.number
        snapshot = None
        with self._transaction() as database:
            [(now,)] = database.execute(_NOW)
            base = self._open(database, message.mark)
            if message.cursor != base and not self._has(database, message.cursor):
                [(snapshot,)] = database.execute("SELECT snapshot FROM tlbandit_snapshots WHERE name = ?", (name,))
                after = 0
            elif message.entry:
                database.execute(
                    "INSERT INTO tlbandit_log SELECT ?, coalesce(max(number), ?) + 1, ?, ?, ? "
                    "FROM tlbandit_log WHERE name = ?",
                    (name, base.number, message.mark, self._claim(database, message, now), message.entry, name),
                )
            rows = database.execute(
                "SELECT number, mark, repeats, entry FROM tlbandit_log WHERE name = ? AND number > ? ORDER BY number",
                (name, after),
            )
            return Reply(base, snapshot, list(map(Record._make, rows)), now)

    def _open(self, database: sqlite3.Connection, mark: str) -> Cursor:
        """Return the cursor of the snapshot, after creating the store with this `mark` or converting an old one."""
        name = self._name
        [found] = database.execute("SELECT format FROM tlbandit_stores WHERE name = ?", (name,)).fetchone() or [0]
        check_format(found, str(self._path))
        if found < FORMAT:
            upgrade_sqlite(database, name, found, mark)
            self._was_converted = found > 0
            database.execute("REPLACE INTO tlbandit_stores VALUES (?, ?, '', 0)", (name, FORMAT))
        database.execute("INSERT OR IGNORE INTO tlbandit_snapshots VALUES (?, 0, ?, '')", (name, mark))
        [base] = database.execute("SELECT number, mark FROM tlbandit_snapshots WHERE name = ?", (name,))
        return Cursor(*base)

    def _has(self, database: sqlite3.Connection, cursor: Cursor) -> bool:
        """Return whether the log has a record with the cursor's number and mark."""
        known = "SELECT 1 FROM tlbandit_log WHERE name = ? AND number = ? AND mark = ?"
        return bool(database.execute(known, (self._name, *cursor)).fetchall())

    def _claim(self, database: sqlite3.Connection, message: Message, now: float) -> str:
        """Record the highest reward reported for each of the message's clicks, and delete expired records of clicks.

        Return comma-separated "token=reward" for those clicks that other log entries had already reported a reward for.
        """
        repeats = []
        database.execute("DELETE FROM tlbandit_clicks WHERE time < ?", (now - CLICK_MEMORY_SECONDS,))
        for token, reward in message.clicks:
            found = "SELECT worker FROM tlbandit_clicks WHERE name = ? AND token = ?"
            claimant, *amounts = (database.execute(found, (self._name, token)).fetchone() or ["- 0 0"])[0].split()
            before = float(amounts[claimant == message.claimant]) if amounts else math.inf
            if before:
                repeats.append(f"{token}={before!r}")
            if reward > before and claimant != message.claimant:
                claim = self._name, token, f"{message.claimant} {reward!r} {before!r}", now
                database.execute("REPLACE INTO tlbandit_clicks VALUES (?, ?, ?, ?)", claim)
        return ",".join(repeats)

    def compact(self, cursor: Cursor, snapshot: str, keep_from: int) -> None:
        with self._transaction() as database:
            newer = "UPDATE tlbandit_snapshots SET number = ?, mark = ?, snapshot = ? WHERE name = ? AND number < ?"
            values = (*cursor, snapshot, self._name, cursor.number)
            if self._has(database, cursor) and database.execute(newer, values).rowcount:
                database.execute("DELETE FROM tlbandit_log WHERE name = ? AND number < ?", (self._name, keep_from))
