"""Keeps the totals of a bandit's decision logs in a SQLite file beside them, and reads only the lines that are new.

The logs are the only record that all workers write and that outlives them. The SQLite file is only a cache: if it is
deleted, it is rebuilt from the logs that remain.
"""

import hashlib
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO

from ..holdout import CONTROL
from ..storage.decisions import VARIANT_FIELD
from ..storage.log_folder import INDEX, Line, log_files, open_log, parse_line, with_erased

RECENT_HOURS = 24  # The items' shares of the traffic are computed over this many hours.
_CHUNK_BYTES = 8_000_000
_LOCK_SECONDS = 10.0
_TABLES = """
-- A log is known by its first line, so that it may be renamed or compressed. `size` is set once it is read to its end.
CREATE TABLE IF NOT EXISTS files (first_line INTEGER PRIMARY KEY, offset INTEGER, size INTEGER);
CREATE TABLE IF NOT EXISTS decisions (id INTEGER PRIMARY KEY, minute INTEGER, page INTEGER, reward REAL);
-- These wait for their decisions, which may be in a file that is read later.
CREATE TABLE IF NOT EXISTS rewards (id INTEGER PRIMARY KEY, reward REAL);
CREATE TABLE IF NOT EXISTS minutes (minute INTEGER PRIMARY KEY, impressions INTEGER, reward REAL);
CREATE TABLE IF NOT EXISTS items (hour INTEGER, item TEXT, impressions INTEGER, PRIMARY KEY (hour, item));
-- These are the pages that were served while there was a holdout.
CREATE TABLE IF NOT EXISTS pages (
    id INTEGER PRIMARY KEY, time REAL, user INTEGER, is_control INTEGER, share REAL, impressions INTEGER, reward REAL
);
"""


@contextmanager
def opened_index(folder: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection to the index of a folder of logs. An index that is damaged is deleted, to be made anew."""
    try:
        with closing(sqlite3.connect(folder / INDEX, timeout=_LOCK_SECONDS, isolation_level=None)) as index:
            index.execute("PRAGMA cache_size = -64000")
            index.executescript(_TABLES)
            yield index
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            (folder / INDEX).unlink(missing_ok=True)
        raise


def catch_up(index: sqlite3.Connection, folder: Path, seconds: float) -> bool:
    """Add the logs' new lines to the index for about this many `seconds` at most, and return whether it got to the end.

    Several processes may do so at once, since each chunk is read and added in one transaction.
    """
    deadline = time.monotonic() + seconds
    for path in with_erased(log_files(folder)):
        with suppress(FileNotFoundError):  # The log was just rotated.
            size = path.stat().st_size
            with open_log(path) as file:
                first_line = file.readline()
                is_done = not first_line.endswith(b"\n")
                while not is_done:
                    if time.monotonic() > deadline:
                        return False
                    index.execute("BEGIN IMMEDIATE")
                    with index:
                        is_done = _read_chunk(index, file, _hash_of(first_line), size)
    return True


def _read_chunk(index: sqlite3.Connection, file: IO[bytes], key: int, size: int) -> bool:
    """Add the next lines of an open log that has this `key` and `size`, and return whether they were its last."""
    found = index.execute("SELECT offset, size FROM files WHERE first_line = ?", (key,)).fetchone()
    offset, size_when_done = found or (0, None)
    if size_when_done == size:
        return True
    file.seek(offset)
    texts = file.readlines(_CHUNK_BYTES)
    is_done = sum(map(len, texts)) < _CHUNK_BYTES
    if texts and not texts[-1].endswith(b"\n"):  # The last line is still being written.
        texts.pop()
    _add(index, [line for line in map(parse_line, texts) if line])
    index.execute(
        "REPLACE INTO files VALUES (?, ?, ?)", (key, offset + sum(map(len, texts)), size if is_done else None)
    )
    return is_done


def _add(index: sqlite3.Connection, lines: list[Line]) -> None:
    """Add these decisions and rewards to the index's totals."""
    decisions = []
    rewards = []
    pages = []
    by_minute: Counter[int] = Counter()
    by_item: Counter[tuple[int, str]] = Counter()
    for line in lines:
        fields = line.fields
        decision_hash = _hash_of(f"{line.decision_id} {line.item}")
        if not line.is_decision:
            rewards.append((decision_hash, fields["reward"]))
            continue
        minute = int(line.time // 60)
        by_minute[minute] += 1
        page = None
        is_control = False
        if "tlbandit_holdout" in fields:
            page = _hash_of(fields["page_id"])
            is_control = fields[VARIANT_FIELD] == CONTROL
            pages.append((page, line.time, _hash_of(line.user or ""), is_control, fields["tlbandit_holdout"]))
        if not (is_control or line.is_erased):
            by_item[minute // 60, ascii_text(line.item)] += 1
        decisions.append((decision_hash, minute, page))

    add_impressions = "ON CONFLICT DO UPDATE SET impressions = impressions + excluded.impressions"
    index.executemany("INSERT OR IGNORE INTO decisions VALUES (?, ?, ?, 0)", sorted(decisions, key=lambda row: row[0]))
    index.executemany(f"INSERT INTO pages VALUES (?, ?, ?, ?, ?, 1, 0) {add_impressions}", pages)
    index.executemany(f"INSERT INTO minutes VALUES (?, ?, 0) {add_impressions}", by_minute.items())
    item_rows = [(hour, item, impressions) for (hour, item), impressions in by_item.items()]
    index.executemany(f"INSERT INTO items VALUES (?, ?, ?) {add_impressions}", item_rows)
    index.execute("DELETE FROM items WHERE hour <= (SELECT max(hour) FROM items) - ?", (RECENT_HOURS,))
    keep_highest = "ON CONFLICT DO UPDATE SET reward = max(reward, excluded.reward)"
    index.executemany(f"INSERT INTO rewards VALUES (?, ?) {keep_highest}", rewards)
    _credit_rewards(index)


def _credit_rewards(index: sqlite3.Connection) -> None:
    """Raise each decision's reward to the highest pending one, and add the increase to its minute and its page."""
    matched = index.execute(
        "SELECT id, minute, page, rewards.reward, decisions.reward FROM rewards CROSS JOIN decisions USING (id)"
    ).fetchall()
    for decision_hash, minute, page, reward, before in matched:
        if reward > before:
            index.execute("UPDATE decisions SET reward = ? WHERE id = ?", (reward, decision_hash))
            index.execute("UPDATE minutes SET reward = reward + ? WHERE minute = ?", (reward - before, minute))
            index.execute("UPDATE pages SET reward = reward + ? WHERE id = ?", (reward - before, page))
        index.execute("DELETE FROM rewards WHERE id = ?", (decision_hash,))


def ascii_text(item: object) -> str:
    """Return an item's ID escaped to ASCII for the index, since SQLite cannot store unpaired surrogates."""
    return str(item).encode("unicode_escape").decode()


def _hash_of(text: str | bytes) -> int:
    """Return a 53-bit hash of a text, which a float can hold exactly."""
    data = text if isinstance(text, bytes) else text.encode("utf-8", "surrogatepass")
    return int.from_bytes(hashlib.blake2b(data, digest_size=7).digest()) >> 3
