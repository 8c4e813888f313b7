"""Everything that a `Bandit` has learnt, apart from its locks, log and store."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from . import ids
from .archive import Arrays, Header
from .core import state, steps
from .names import parse_policy
from .policies.two_level import AnyPolicy
from .roster import Roster
from .sharing.ledger import Absorbed


@dataclass
class Snapshot:
    policy: AnyPolicy
    items: list
    clusters: list | None
    removed: list
    arrays: Arrays
    instances: dict[int, Any]  # of plain-Python policies, by node
    seeded: bool
    clicks: list[str]
    absorbed: Absorbed

    @classmethod
    def take(cls, roster: Roster, seeded: bool, clicks: list[str], absorbed: Absorbed) -> "Snapshot":
        engine = roster.engine
        instances = {number: (callbacks.instance, callbacks.rng) for number, callbacks in engine.callbacks.items()}
        clusters = None if roster.clusters is None else list(roster.clusters)
        return cls(
            engine.policy,
            list(roster.items),
            clusters,
            list(roster.removed),
            state.capture(engine),
            instances,
            seeded,
            clicks,
            absorbed,
        )

    def roster(self) -> Roster:
        engine = state.revive(self.policy, self.clusters is not None, self.arrays, self.instances)
        present = [item is not None for item in self.items]
        if not np.array_equal(present, engine.item_barred == steps.OPEN) or len(self.clusters or [None]) != len(
            engine.sizes
        ):
            raise ValueError("its items do not match its counts")
        return Roster(engine, self.items, self.clusters, self.removed)

    def header(self) -> Header:
        if self.instances:
            raise TypeError(
                "a plain-Python policy cannot be saved without pickle; pickle the bandit if you trust the file"
            )
        return {
            "kind": "bandit",
            "policy": str(self.policy),
            "items": list(map(ids.encode, self.items)),
            "clusters": None if self.clusters is None else list(map(ids.encode, self.clusters)),
            "removed": list(map(ids.encode, self.removed)),
            "seeded": self.seeded,
            "clicks": self.clicks,
            "store": self.absorbed.store,
            "absorbed": self.absorbed.counts,
        }

    @classmethod
    def from_archive(cls, header: Header, arrays: Arrays) -> "Snapshot":
        items, clusters, removed = (
            None if header[key] is None else list(map(ids.decode, header[key]))
            for key in ("items", "clusters", "removed")
        )
        absorbed = Absorbed(header["store"], {key: (float(n), float(s)) for key, (n, s) in header["absorbed"].items()})
        return cls(
            parse_policy(header["policy"]),
            items or [],
            clusters,
            removed or [],
            arrays,
            {},
            header["seeded"],
            header["clicks"],
            absorbed,
        )
