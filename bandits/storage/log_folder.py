"""Reads a folder of decision logs line by line, without the libraries that an evaluation needs, and erases users."""

import gzip
import heapq
import json
import os
import socket
import time
import zlib
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import IO, Any, NamedTuple

from tlbandit.errors import InputError
from tlbandit.names import SERVED_LOG

from .files import replacing

INDEX = ".status.sqlite"  # A service keeps the totals for its status page in this file of the folder.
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
    def user(self) -> str | None:
        """The visitor's `user` as text, or None if they have none."""
        user = self.fields.get("user")
        return None if user is None else str(user).strip()


def live_log(folder: Path) -> Path:
    """Return the file that this machine's workers append to. It has a number of its own, so folders can be merged."""
    return folder / f"{SERVED_LOG}{zlib.crc32(socket.gethostname().encode())}.jsonl"


def log_files(path: Path) -> list[Path]:
    """Return the decision logs in a folder, with rotated and gzipped ones, or the path itself if it is a file."""
    if path.is_file():
        return [path]
    return sorted(file for file in path.glob("*.jsonl*") if not file.name.startswith("."))


def open_log(path: Path) -> IO[bytes] | gzip.GzipFile:
    """Open a log for reading its bytes, which are unpacked if it is gzipped."""
    return gzip.open(path) if path.suffix == ".gz" else path.open("rb")


def parse_line(text: bytes) -> Line | None:
    """Return what a line says, or None if it is blank or was cut short."""
    try:
        fields = json.loads(text)
        return Line(datetime.fromisoformat(fields["time"]).timestamp(), fields["decision_id"], fields["item"], fields)
    except (ValueError, LookupError, TypeError):
        return None


def read_lines(path: Path) -> Iterator[Line]:
    """Yield the sound lines of one log in the order of the file."""
    with open_log(path) as file:
        yield from filter(None, map(parse_line, file))


def merged_lines(paths: Iterable[Path]) -> Iterator[Line]:
    """Yield the lines of several logs, merged by their times."""
    return heapq.merge(*map(read_lines, paths), key=lambda line: line.time)


def erase_users(folder: str | os.PathLike[str], users: Collection[Any]) -> int:
    """Delete the decisions and rewards of these `users` from a bandit's `folder` of logs, and count those lines.

    A user is the `user` of a visitor, compared as text. A service may go on writing meanwhile: each log is first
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
    if not folder.is_dir() or not log_files(folder):
        raise InputError(f"{folder} is not a folder of decision logs")
    wanted = {str(user).strip() for user in ([users] if isinstance(users, str) else users)}
    for path in log_files(folder):
        if path.suffix == ".jsonl":
            path.rename(path.with_name(f"{path.name}.{time.time_ns()}"))
    time.sleep(_SECONDS_FOR_LAST_WRITES)
    closed = [path for path in log_files(folder) if path.suffix != ".jsonl"]
    their_decisions = {line.decision_id for path in closed for line in read_lines(path) if line.user in wanted}
    erased = sum(_rewrite_without(path, their_decisions) for path in closed)
    (folder / INDEX).unlink(missing_ok=True)
    return erased


def _rewrite_without(path: Path, decision_ids: Collection[str]) -> int:
    """Replace a log by one without the lines of these decisions, and return how many those were.

    A line that was cut short is dropped too, since it may be theirs and no reader can use it.
    """
    erased = 0
    with replacing(path) as new_file, open_log(path) as old_file:
        packed = gzip.GzipFile(fileobj=new_file, mode="wb") if path.suffix == ".gz" else None
        for text in old_file:
            line = parse_line(text)
            if line and line.decision_id in decision_ids:
                erased += 1
            elif line:
                (packed or new_file).write(text)
        if packed:
            packed.close()
    return erased
