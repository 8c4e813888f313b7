"""The interface of a store, which keeps an ordered log of the workers' entries and a snapshot of its older part.

A store treats both as opaque text. Each worker applies the log to its own `Replica`, so all reach the same counts.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from tlbandit.errors import InputError

FORMAT = 3
CLICK_MEMORY_SECONDS = 7 * 24 * 3600
TIMEOUT_SECONDS = 5.0


class Cursor(NamedTuple):
    """A place in the log. The random mark distinguishes it from the same place in a lost or rolled-back log."""

    number: int
    mark: str


class Record(NamedTuple):
    """One entry at its place in the log."""

    number: int
    mark: str
    repeats: str  # comma-separated "token=reward" for this entry's clicks that other entries had already reported
    entry: str


@dataclass(frozen=True)
class Message:
    """What a worker sends in one exchange: how far it has read, and perhaps an entry to append."""

    cursor: Cursor
    mark: str  # a random mark for the new record, or for the start of a store that is empty
    entry: str  # "" to only read
    claimant: str  # "worker.number", which identifies the entry and stays the same when it is sent again
    clicks: list[tuple[str, float]]  # tokens, and the rewards to claim for them


@dataclass(frozen=True)
class Reply:
    """A store's answer to a message: the records after its cursor.

    If the store does not know the cursor, it appends nothing, and gives its snapshot and all its records.
    """

    base: Cursor  # the place in the log that the snapshot reaches
    snapshot: str | None  # "" if the store began empty
    records: list[Record]
    time: float  # the store's clock, in seconds since 1970


class Store(ABC):
    """An ordered log that all workers append their feedback to and read. Each call is one transaction.

    A call raises `ConnectionError` while the store is down, and `InputError` if it can never work. A store of an
    earlier format is converted by the first call.

    So that a click counts once, the store keeps the highest reward reported for its token as "claimant reward before".
    `claimant` names the entry that reported it, and `before` is the highest that other entries had reported until then.
    A token that is stored with only a claimant can earn no more.
    """

    @abstractmethod
    def exchange(self, message: Message) -> Reply:
        """Append the message's entry if it has one, and return the records after its cursor."""

    @abstractmethod
    def compact(self, cursor: Cursor, snapshot: str, keep_from: int) -> None:
        """Store a snapshot of the log up to `cursor` and drop the records before `keep_from`, unless it is outdated."""


def check_format(found: int, where: str) -> None:
    """Raise `InputError` if a store has a newer format than this release reads."""
    if found > FORMAT:
        raise InputError(f"{where} has format {found}, from a newer tlbandit; this one reads up to {FORMAT}")
