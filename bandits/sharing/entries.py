"""What a worker appends to the store's log at each sync, with items as keys and times by the store's clock."""

from binascii import b2a_base64
from dataclasses import dataclass, field
from typing import NamedTuple

from ..features.values import Features

ADD = "add"
MOVE = "move"


def context_as_text(context: bytes) -> str:
    """Return a context token in Base64, as an entry holds it."""
    return b2a_base64(context, newline=False).decode()


class Change(NamedTuple):
    """All that one worker did to one item of the catalogue between two entries."""

    removed: bool
    then: str  # ADD, MOVE or "", which came after any removal
    cluster: str | None  # the key of its cluster
    features: Features | None  # None if they stay as they are


class Click(NamedTuple):
    """A reward for an impression that was counted earlier, perhaps by another worker."""

    token: str
    key: str
    position: int
    reward: float  # all that the decision has earned
    before: float  # the part of that which is known to have been reported already
    time: float  # It was no later than this.
    is_verified: bool  # whether its impression is known to exist; else it must claim one from `update(item, 0)`
    life: float | None  # the item's life in the store, as far as the worker knew
    scale: float | None  # the worker's reward scale
    context: str  # the context token, in Base64


class Floor(NamedTuple):
    """A lower bound on an item's counts in the store, taken from the saved file that a worker was loaded from.

    The store's counts are raised to it, which recovers feedback that was saved but never sent.
    """

    shown: float
    reward: float
    life: float | None
    excess: float


@dataclass
class Entry:
    """One worker's feedback and catalogue changes since its last sync, as one element of the store's log.

    It counts once however often it is sent, since each worker numbers its entries.
    """

    worker: str
    number: int
    time: float  # It was sealed no later than this.
    changes: dict[str, Change] = field(default_factory=dict)
    # Each has an item, a time no later than its first impression, a position, and the four amounts of a cell.
    counts: list[tuple[str, float, int, list[float]]] = field(default_factory=list)
    # The item, position, reward and Base64 context token of one of those impressions after another, in one flat list.
    details: list = field(default_factory=list)
    unclaimed: dict[str, int] = field(default_factory=dict)  # how many of them came by `update(item, 0)`
    largest: dict[str, float] = field(default_factory=dict)  # the largest amount learnt from one, if above the scale
    clicks: list[Click] = field(default_factory=list)
    floors: dict[str, Floor] = field(default_factory=dict)
    keys: list[str] = field(default_factory=list)  # keys of decision IDs that the store lacks
    is_retry: bool = False

    # Only a worker's first entry has the rest.
    digest: str = ""  # a hash of the catalogue that it came with
    listed: list[str] = field(default_factory=list)  # those of its items that are new to the store
    half_life: float = 0.0
    in_amounts: bool = False
    origin: str = ""  # the name that it gave the store before it had reached it
