"""Converts a shared store in SQLite or Redis. Its log keeps its numbers and marks, and its clicks stay as they are."""

import re
import sqlite3
from typing import Any

from . import format_1, format_2


def upgrade_sqlite(database: sqlite3.Connection, name: str, version: int, mark: str) -> None:
    """Convert the store called `name` from format `version` to the latest, within the caller's transaction.

    Format 1 had totals and no log of entries. They become the snapshot of a new log, whose start has the random name
    `mark`. A new store has `version` 0, and nothing to convert.
    """
    if version == 1:
        [(identity,)] = database.execute("SELECT identity FROM tlbandit_stores WHERE name = ?", (name,))
        rows = database.execute("SELECT item, shown, reward FROM tlbandit_totals WHERE name = ?", (name,))
        snapshot = format_1.snapshot_of_totals(
            identity, {item: f"{shown!r} {reward!r}" for item, shown, reward in rows}
        )
        database.execute("INSERT INTO tlbandit_snapshots VALUES (?, 0, ?, ?)", (name, mark, snapshot))
        if not database.execute("SELECT 1 FROM tlbandit_stores WHERE format = 1 AND name != ?", (name,)).fetchall():
            for table in ("totals", "own", "workers"):
                database.execute(f"DROP TABLE tlbandit_{table}")
    for (snapshot,) in database.execute("SELECT snapshot FROM tlbandit_snapshots WHERE name = ?", (name,)).fetchall():
        entries = dict(database.execute("SELECT number, entry FROM tlbandit_log WHERE name = ?", (name,)))
        snapshot, converted = format_2.upgrade_store(snapshot, list(entries.values()))
        database.execute("UPDATE tlbandit_snapshots SET snapshot = ? WHERE name = ?", (snapshot, name))
        for number, entry in zip(entries, converted, strict=True):
            database.execute("UPDATE tlbandit_log SET entry = ? WHERE name = ? AND number = ?", (entry, name, number))


def upgrade_redis(client: Any, prefix: str, latest: int, mark: str) -> None:
    """Convert the store whose keys have this prefix to the `latest` format, unless another worker gets there first.

    Format 1 had totals and no log of entries. `mark` is then the random name for the start of its new log.
    """
    state_key, meta_key, totals_key = (prefix + name for name in ("state", "meta", "totals"))

    def convert(pipeline: Any) -> None:
        meta = pipeline.hgetall(meta_key)
        version = int(meta.get("format", latest))
        if version >= latest:
            return
        state = pipeline.hgetall(state_key)
        if version == 1:
            snapshot = format_1.snapshot_of_totals(meta["identity"], pipeline.hgetall(totals_key))
            state = {"first": 1, "last": 0, "base": 0, "base_mark": mark, "snapshot": snapshot}
        records = {field: text.split(" ", 1) for field, text in state.items() if re.fullmatch(r"r\d+", field)}
        pipeline.multi()
        if state:  # It may have been evicted.
            state["snapshot"], entries = format_2.upgrade_store(
                state["snapshot"], [text for _, text in records.values()]
            )
            for (field, (repeats, _)), entry in zip(records.items(), entries, strict=True):
                state[field] = f"{repeats} {entry}"
            pipeline.hset(state_key, mapping=state)
        pipeline.hset(meta_key, "format", latest)
        pipeline.delete(totals_key, prefix + "changes")

    client.transaction(convert, state_key, meta_key, totals_key)
    for key in client.scan_iter(re.sub(r"[][*?\\]", r"\\\g<0>", prefix) + "worker:*", 1_000):
        client.delete(key)
