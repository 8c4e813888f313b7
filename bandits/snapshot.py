"""Holds a `Bandit`'s state, apart from its lock, log and store, and converts it to and from a file's layout."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .account import AccountState, StoredCounts
from .catalogue import CatalogueState
from .checks import as_scale
from .holdout import Holdout
from .learners.base import LearnerState
from .policies.registry import from_stored, to_stored
from .segments import Segment
from .storage import ids
from .storage.archive import Arrays, Header


@dataclass
class Snapshot:
    """A copy of a bandit's state, from which it is saved, pickled and copied."""

    segments: list[Segment]  # empty for a bandit without segments
    accounts: list[AccountState]  # one for each segment, or a single one
    seeded: bool
    clicks: list[str]  # the remembered rewards, from `ClickMemory.claims`
    keys: dict[str, Any]  # the keys of the decision IDs, from `KeyRing.to_dict`
    requires: list[str]  # what each request must supply
    score_fields: list[str]  # the candidate fields that an exported bandit was evaluated with
    holdout: Holdout | None

    def to_archive(self) -> tuple[Header, Arrays]:
        """Return the header and arrays of a file. Arrays are named as if in folders, as in `0/learner/totals`."""
        arrays: Arrays = {}
        for number, account in enumerate(self.accounts):
            arrays |= {f"{number}/learner/{name}": array for name, array in account.learner.arrays.items()}
            arrays |= {f"{number}/tables/{name}": array for name, array in account.tables.items()}
            arrays[f"{number}/catalogue/order"] = np.array(account.learner.catalogue.order, np.int32)
        header = {
            "kind": "bandit",
            "segments": list(map(list, self.segments)),
            "accounts": list(map(_encode, self.accounts)),
            "seeded": self.seeded,
            "clicks": self.clicks,
            "keys": self.keys,
            "requires": self.requires,
            "score_fields": self.score_fields,
            "holdout": self.holdout,
        }
        return header, arrays

    @classmethod
    def from_archive(cls, header: Header, arrays: Arrays) -> Self:
        """Return the snapshot that `to_archive` laid out."""
        accounts = [_decode(stored, _folder(arrays, f"{number}/")) for number, stored in enumerate(header["accounts"])]
        segments = [Segment(*segment) for segment in header["segments"]]
        holdout = header["holdout"] and Holdout.of(*header["holdout"])
        names = ("seeded", "clicks", "keys", "requires", "score_fields")
        return cls(segments, accounts, holdout=holdout, **{name: header[name] for name in names})


def _folder(arrays: Arrays, prefix: str) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def _encode(account: AccountState) -> dict[str, Any]:
    """Return all of an account's state but its arrays, in a form that JSON can hold."""
    learner = account.learner
    catalogue = learner.catalogue
    id_lists = {"items": catalogue.items, "clusters": catalogue.clusters, "removed": catalogue.removed, **learner.ids}
    return {
        "policy": to_stored(learner.policy),
        "reward_scale": learner.reward_scale,
        "ids": {name: listed and list(map(ids.encode, listed)) for name, listed in id_lists.items()},
        "features": catalogue.features if any(catalogue.features) else None,
        "values": learner.values,
        "in_stores": list(map(vars, account.in_stores)),
    }


def _decode(stored: dict[str, Any], arrays: Arrays) -> AccountState:
    """Return the account's state from what `_encode` returned and from its arrays."""
    id_lists = {name: listed and list(map(ids.decode, listed)) for name, listed in stored["ids"].items()}
    items = id_lists.pop("items")
    features = stored["features"] or [""] * len(items)
    order = arrays["catalogue/order"].tolist()
    catalogue = CatalogueState(items, id_lists.pop("clusters"), features, order, id_lists.pop("removed"))
    policy = from_stored(stored["policy"])
    scale = as_scale(stored["reward_scale"])
    learner = LearnerState(policy, catalogue, scale, stored["values"], _folder(arrays, "learner/"), id_lists)
    return AccountState(learner, _folder(arrays, "tables/"), [StoredCounts(**counts) for counts in stored["in_stores"]])
