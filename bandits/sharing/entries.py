"""The entries that a worker appends to the store's log. They name items by key, and use the store's clock.

An item's *life* tells apart its periods in the catalogue. It is the time of the item's last removal before it was added
again, or 0 if there was none. Counts from an earlier life no longer apply.
"""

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
    """The net effect of one worker's changes to one item of the catalogue between two entries."""

    removed: bool
    then: str  # the action that followed any removal: ADD, MOVE, or "" for none
    cluster: str | None  # the key of its cluster
    features: Features | None  # None if they stay as they are


class Click(NamedTuple):
    """A reward for an impression that was counted earlier, perhaps by another worker."""

    token: str
    key: str
    position: int
    reward: float  # the decision's total reward so far
    before: float  # the part of `reward` that is known to have been reported already
    time: float  # an upper bound on the time of the click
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
    time: float  # an upper bound on the time at which the entry was made
    changes: dict[str, Change] = field(default_factory=dict)
    # Each count is (item key, a lower bound on the time of its first impression, position, the four amounts of a cell).
    counts: list[tuple[str, float, int, list[float]]] = field(default_factory=list)
    # This flat list repeats (item key, position, reward, Base64 context token) for individual impressions in `counts`.
    details: list = field(default_factory=list)
    unclaimed: dict[str, int] = field(default_factory=dict)  # by item, the impressions reported by `update(item, 0)`
    # This holds by item the largest amount that was learnt from one impression, if it is above the reward scale.
    largest: dict[str, float] = field(default_factory=dict)
    clicks: list[Click] = field(default_factory=list)
    floors: dict[str, Floor] = field(default_factory=dict)
    keys: list[str] = field(default_factory=list)  # encryption keys for decision IDs that the store lacks
    is_retry: bool = False

    # Only a worker's first entry sets the following fields.
    digest: str = ""  # a hash of the catalogue that the worker started with
    listed: list[str] = field(default_factory=list)  # the items of that catalogue that are new to the store
    half_life: float = 0.0
    in_amounts: bool = False
    origin: str = ""  # the provisional name that the worker used for the store before first reaching it
