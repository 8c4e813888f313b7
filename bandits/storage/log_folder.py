"""Reads a folder of decision logs line by line, without the libraries that an evaluation needs, and erases users."""

import bz2
import gzip
import heapq
import json
import lzma
import os
import secrets
import socket
import time
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, NamedTuple

from tlbandit.errors import InputError
from tlbandit.names import SERVED_LOG, USUAL_NAMES, plain

from ..holdout import user_as_text
from .files import replacing, write_text

INDEX = ".status.sqlite"  # A service keeps the totals for its status page in this file of the folder.
# This file has the times, items and rewards of the lines that were erased, and nothing about their visitors. Totals
# stay complete thanks to it, and it tells a rebuild what to leave out.
ERASED = ".erased.jsonl"
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_FIELDS_KEPT_AFTER_ERASURE = ("time", "item", "reward", "exact", "tlbandit_store")
_LOG_MARKER = b'"tlbandit_log"'
_LONGEST_LINE = 2**24
_SECONDS_FOR_LAST_WRITES = 1.0  # After a log is renamed, a write that had already opened it may take this long.


class Line(NamedTuple):
    """One line of a decision log: a decision, or a reward for an earlier one."""

    time: float  # in Unix seconds
    decision_id: str
    item: str
    fields: dict[str, Any]

    @property
    def is_decision(self) -> bool:
        return "exact" in self.fields

    @property
    def is_erased(self) -> bool:
        """Whether this line is the anonymous placeholder for a line that was erased."""
        return "erased" in self.fields

    @property
    def user(self) -> str | None:
        """The visitor's `user`, or an attribute with a name such as `user_id`, as text; or None if they have none."""
        name = "user" if "user" in self.fields else next(filter(_names_a_user, self.fields), None)
        user = None if name is None else self.fields[name]
        if isinstance(user, dict):
            user = user.get("id")
        return None if user is None else user_as_text(user)


@lru_cache(1_000)
def _names_a_user(name: str) -> bool:
    return plain(name) in USUAL_NAMES["user"]


def live_log(folder: Path) -> Path:
    """Return the log that this machine's workers append to.

    Its name has a hash of the host name, so that the folders of several machines can be merged.
    """
    return folder / f"{SERVED_LOG}{zlib.crc32(socket.gethostname().encode())}.jsonl"


def log_files(path: Path) -> list[Path]:
    """Return the decision logs in a folder, whatever they are called, or the path itself if it is a file."""
    if path.is_file():
        return [path]
    return [file for file in sorted(path.glob("*")) if not file.name.startswith(".") and _is_log(file)]


def with_erased(paths: list[Path]) -> list[Path]:
    """Return the logs of one folder, and also its record of erased lines if it has one."""
    return [*paths, *paths[0].parent.glob(ERASED)] if paths else []


def _is_log(path: Path) -> bool:
    """Return whether a file begins as a decision log does. Its first line may have been cut short."""
    try:
        with open_log(path) as file:
            return any(_LOG_MARKER in file.readline(_LONGEST_LINE) for _ in range(2))
    except (OSError, InputError):
        return False


@contextmanager
def open_log(path: Path) -> Iterator[IO[bytes]]:
    """Yield a log's bytes, which are unpacked if it is compressed. Raise `InputError` if they turn out damaged."""
    try:
        with _OPENERS.get(path.suffix, open)(path, "rb") as file:
            yield file
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is damaged, or is still being compressed ({error})") from error


def parse_line(text: bytes) -> Line | None:
    """Return what a line says, or None if it is blank or was cut short."""
    try:
        fields = json.loads(text)
        return Line(datetime.fromisoformat(fields["time"]).timestamp(), fields["decision_id"], fields["item"], fields)
    except (ValueError, LookupError, TypeError):
        return None


def read_lines(path: Path) -> Iterator[Line]:
    """Yield the valid lines of one log in the order of the file."""
    with open_log(path) as file:
        yield from filter(None, map(parse_line, file))


def merged_lines(paths: Iterable[Path]) -> Iterator[Line]:
    """Yield the lines of several logs, merged by their times."""
    return heapq.merge(*map(read_lines, paths), key=lambda line: line.time)


def erase_users(folder: str | os.PathLike[str], users: Collection[Any]) -> int:
    """Delete the decisions and rewards of these `users` from a bandit's `folder` of logs, and count those lines.

    A user is the `user` or `user_id` of a visitor, as text. A service may go on writing meanwhile: each log is first
    renamed, as in a rotation, so that new lines go to a new file.

    Example:
        >>> from pathlib import Path
        >>> from bandits import Bandit, Random
        >>> Path("logs").mkdir()
        >>> decision = Bandit(Random(), ["a"]).log_to("logs/decisions.jsonl").decide(visitor={"user": 7})
        >>> erase_users("logs", [7])
        1
    """
    folder = Path(folder)
    logs = log_files(folder) if folder.is_dir() else []
    if not logs:
        raise InputError(f"{folder} is not a folder of decision logs")
    for path in folder.glob(f"{SERVED_LOG}*"):
        if path not in logs and path.stat().st_size:
            raise InputError(f"{path} cannot be read as a decision log; unpack it, or move it away")
    for path in logs:
        if path.suffix == ".jsonl":
            path.rename(path.with_name(f"{path.name}.{time.time_ns()}"))
    time.sleep(_SECONDS_FOR_LAST_WRITES)
    closed = [path for path in log_files(folder) if path.suffix != ".jsonl"]

    users_to_erase = set(map(user_as_text, [users] if isinstance(users, str) else users))
    their_decisions = {line.decision_id for path in closed for line in read_lines(path) if line.user in users_to_erase}
    erased = {path: [line for line in read_lines(path) if line.decision_id in their_decisions] for path in closed}
    if not their_decisions:
        return 0
    for path in filter(erased.__getitem__, closed):
        _rewrite_without(path, their_decisions)
    _record_erased(folder / ERASED, [line for lines in erased.values() for line in lines])
    (folder / INDEX).unlink(missing_ok=True)
    return sum(map(len, erased.values()))


def _rewrite_without(path: Path, decision_ids: Collection[str]) -> None:
    """Replace a log by one without the lines of these decisions.

    A line that was cut short is dropped too, since it may belong to an erased user and no reader can use it.
    """
    with replacing(path) as new_file, open_log(path) as old_file:
        opener = _OPENERS.get(path.suffix)
        with opener(new_file, "wb") if opener else nullcontext(new_file) as output:
            for text in old_file:
                line = parse_line(text)
                if line and line.decision_id not in decision_ids:
                    output.write(text)


def _record_erased(path: Path, lines: list[Line]) -> None:
    """Add these lines to the record of erased ones, in the order of time, under new IDs and without their visitors."""
    new_ids = {line.decision_id: secrets.token_hex(8) for line in lines}
    records = [line.fields for line in read_lines(path)] if path.exists() else []
    for line in lines:
        kept = {name: line.fields[name] for name in _FIELDS_KEPT_AFTER_ERASURE if name in line.fields}
        records.append({"decision_id": new_ids[line.decision_id], **kept, "erased": True})
    records.sort(key=lambda record: (record["time"], "exact" not in record))
    write_text(path, "".join(f"{json.dumps(record)}\n" for record in records))
