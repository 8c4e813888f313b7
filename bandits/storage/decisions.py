"""Writes the decision log that `tlbandit run` and `tlbandit estimate` read."""

import json
import logging
import math
import os
import time
from collections import deque
from collections.abc import Hashable, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from json.encoder import encode_basestring_ascii as quoted
from pathlib import Path
from typing import Any

import orjson

from tlbandit.errors import InputError

from ..decision_ids import nonce_of
from ..features.values import VISITOR_PREFIX, as_json, plain
from ..holdout import Holdout
from ..request import LONGEST_HISTORY, Decision, Request, Visitor
from . import ids

LOG_FORMAT = 3
VARIANT_FIELD = "variant"
# Each page-level field maps to the log format that introduced it. In older logs, that name may be a visitor attribute.
PAGE_FIELDS = {"page_id": 2, "eligible": 2, "among": 2, "exclude": 2, "among_features": 3, "history": 3}
# A visitor attribute gets a prefix if its name, ignoring case and punctuation, is one that the log's readers interpret.
_RESERVED = frozenset(
    {
        *("decisionid", "time", "item", "position", "propensity", "exact", "reward", "click", "rating", "impressions"),
        *("event", "pageid", "eligible", "among", "exclude", "amongfeatures", "history"),
        *("tlbanditlog", "tlbanditstore", "tlbandititem", "tlbanditsegment", "tlbanditholdout"),
    }
)
_MOST_BACKLOG_BYTES = 2**25
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
_LINE_END = f'"tlbandit_log": {LOG_FORMAT}}}\n'
_encode = json.JSONEncoder(allow_nan=False, check_circular=False).encode
_ONLY_JSON_TYPES = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME
_logger = logging.getLogger("tlbandit")


def now() -> int:
    """Return the Unix time in whole milliseconds."""
    return int(time.time() * 1000)


def spelt_time(milliseconds: int) -> str:
    """Return a Unix time in ISO 8601 and UTC."""
    second, millisecond = divmod(milliseconds, 1000)
    return f"{_spelt_second(second)}.{millisecond:03}+00:00"


@lru_cache(1)
def _spelt_second(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).strftime("%Y-%m-%dT%H:%M:%S")


class DecisionLog:
    """A JSON Lines file to which each call makes one appending write, so that several processes can share it.

    The file is opened anew for each write, so it may be renamed at any time. Writing never raises. Lines that cannot be
    written, as on a full disk, wait in a bounded backlog for the next write that succeeds.

    Attributes:
        error: Why the last write failed, or None if it succeeded.
        lost_lines: How many lines were dropped because the backlog was full.
    """

    def __init__(self) -> None:
        self.path: str | None = None  # Nothing is written until `open` sets it.
        self.error: OSError | None = None
        self.lost_lines = 0
        self._backlog: deque[bytes] = deque()
        self._backlog_bytes = 0

    def open(self, path: str | os.PathLike[str]) -> None:
        """Send all later lines to this file. Raise an error now if the path can never work."""
        file = Path(path).absolute()
        if file.suffix != ".jsonl":
            raise InputError(f"a decision log is JSON Lines, so its name must end in .jsonl, unlike {path}")
        if not file.parent.is_dir():
            raise InputError(f"cannot write {path}: there is no folder {file.parent}")
        try:
            os.close(os.open(file, _APPEND, 0o666))
        except (PermissionError, IsADirectoryError):
            raise
        except OSError as error:  # A disk that is full now must not keep a worker from starting.
            self._fail(error)
        self.path = str(file)

    def write_page(
        self,
        request: Request,
        decisions: Sequence[Decision],
        eligible: int,
        store: str | None,
        segment: int | None,
        holdout: Holdout | None,
    ) -> None:
        """Append a line for each decision of one page, which was picked from `eligible` items.

        `store` names the store that also counts these impressions, and `segment` is the number of the segment that
        served the page. Either may be None, as may the bandit's `holdout`.
        """
        visitor = request.visitor
        if holdout and visitor:  # A visitor attribute named "variant" must not be mistaken for the holdout's variant.
            visitor = {_rename_if_variant(name): value for name, value in visitor.items()}
        start = "{" + _visitor_fields(visitor) if visitor else "{"
        page_id = nonce_of(decisions[0].id)
        end = f'"exact": {"true" if decisions[0].exact else "false"}, "reward": 0, "page_id": "{page_id}", '
        if store:
            end += f'"tlbandit_store": {quoted(store)}, '
        if segment is not None:
            end += f'"tlbandit_segment": {segment}, '
        if holdout:
            end += f'"{VARIANT_FIELD}": "{decisions[0].variant}", "tlbandit_holdout": {holdout.share!r}, '
        recent_history = request.history and request.history[-LONGEST_HISTORY:]
        lists = ""
        for name, items in (("among", request.among), ("exclude", request.exclude), ("history", recent_history)):
            if items:
                lists += f'"{name}": {_as_text(list(map(str, items)))}, '
        # The features go in one JSON string, so their varying names and types cannot break a reader.
        if request.described:
            lists += f'"among_features": {quoted(_as_text(request.described))}, '
        text = ""
        for decision_id, decided_at, item, position, propensity, _, _ in decisions:
            text += (
                f'{start}"decision_id": "{decision_id}", "time": "{decided_at}", {_item_fields(item)}'
                f'"position": {position}, "propensity": {propensity!r}, "eligible": {eligible + 1 - position}, '
                f"{lists}{end}{_LINE_END}"
            )
            lists = ""  # These lists are written only on the page's first line.
        self._append(text.encode())

    def write_click(self, decision_id: str, item: Hashable, reward: float) -> None:
        """Append the line that gives a decision its reward."""
        fields = f'"decision_id": {quoted(decision_id)}, "time": "{spelt_time(now())}", "item": {quoted(str(item))}'
        self._append(f'{{{fields}, "reward": {reward!r}, {_LINE_END}'.encode())

    def _append(self, lines: bytes) -> None:
        """Write these lines after any that are waiting, or else add them to the backlog if it has room."""
        self._backlog.append(lines)
        self._backlog_bytes += len(lines)
        self.flush()
        if self._backlog_bytes > _MOST_BACKLOG_BYTES:
            self._backlog_bytes -= len(dropped := self._backlog.pop())
            self.lost_lines += dropped.count(b"\n")

    def flush(self) -> None:
        """Write the backlog as far as the disk allows, one page or click to a write."""
        if not self._backlog or self.path is None:
            return
        try:
            descriptor = os.open(self.path, _APPEND, 0o666)
            try:
                while self._backlog:
                    self._write_oldest(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:
            self._fail(error)
        else:
            self.error = None

    def _write_oldest(self, descriptor: int) -> None:
        """Write the backlog's first entry. After a partial write, keep the lines not fully written, and raise."""
        lines = self._backlog[0]
        written = os.write(descriptor, lines)
        if written == len(lines):
            self._backlog_bytes -= len(self._backlog.popleft())
            return
        # Another process may append next, so the incomplete line cannot be continued. Readers skip it.
        complete = lines.rfind(b"\n", 0, written) + 1
        self._backlog[0] = b"\n" + lines[complete:]
        self._backlog_bytes += 1 - complete
        raise OSError(f"only {written:,} of {len(lines):,} bytes could be written; the disk may be full")

    def _fail(self, error: OSError) -> None:
        if self.error is None:
            _logger.error("The decision log cannot be written. Serving goes on, and lines wait in memory: %s", error)
        self.error = error

    def after_fork(self) -> None:
        """Drop the backlog in a child process, since the parent will write it."""
        self._backlog.clear()
        self._backlog_bytes = 0


def _as_text(value: Any) -> str:
    """Return a list of IDs or the candidates' features as JSON, with all non-ASCII characters escaped.

    Unescaped, a character such as U+2028 would be a line break to some readers of the log. orjson is faster, but cannot
    escape such characters or convert other types, so the standard library writes the values that need either.
    """
    try:
        return orjson.dumps(value, option=_ONLY_JSON_TYPES).decode("ascii")
    except (orjson.JSONEncodeError, UnicodeDecodeError):
        return _encode(as_json(value))


def _visitor_fields(visitor: Visitor) -> str:
    """Return a visitor's attributes as the fields of a JSON object, each followed by a comma."""
    fields = ""
    for name, value in visitor.items():
        # `json.dumps` has a high cost per call, so the commonest types are encoded without it.
        if type(value) is str:
            encoded = quoted(value)
        elif type(value) in (int, float) and -math.inf < value < math.inf:
            encoded = repr(value)
        else:
            encoded = _encode(as_json(value))
        fields += f"{_field_name(name)}: {encoded}, "
    return fields


@lru_cache(2_000, typed=True)
def _rename_if_variant(name: Any) -> Any:
    """Return the name of a visitor's attribute, with a prefix if it would clash with the holdout's variant field."""
    return f"{VISITOR_PREFIX}{name}" if plain(name) == VARIANT_FIELD else name


@lru_cache(2_000, typed=True)
def _field_name(name: Any) -> str:
    """Return the quoted name that a visitor's attribute has in the log."""
    return quoted(f"{VISITOR_PREFIX}{name}" if plain(name) in _RESERVED else str(name))


def _item_fields(item: Hashable) -> str:
    """Return the item's JSON field as text, followed by its key if a reader could not recover it from that text."""
    text = str(item)
    fields = f'"item": {quoted(text)}, '
    if isinstance(item, str) and text.isprintable() and text.strip() == text != "":
        return fields
    try:
        return f'{fields}"tlbandit_item": {quoted(ids.key_of(item))}, '
    except TypeError:  # Such an ID cannot be saved or shared either.
        return fields
