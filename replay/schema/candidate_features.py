"""Encodes the features that a log gives its candidates, such as a ranker's scores, as a served bandit would."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from bandits.features.candidates import encode_candidates
from bandits.features.statistics import MOST_CANDIDATE_FEATURES
from bandits.learners.contextual.history.model import HISTORY_KEYS
from bandits.request import Columns
from tlbandit import names
from tlbandit.arrays import Floats

_MOST_FEATURES = MOST_CANDIDATE_FEATURES - len(HISTORY_KEYS)
_RAREST_SHARE = 0.002  # A feature is kept if this share of the lists have it.


@dataclass(frozen=True)
class CandidateFeatures:
    """The encoded features of all the entries of some lists of candidates."""

    keys: list[int]  # ascending, as `bandits.features.candidates` makes them
    values: Floats  # shape (entries, keys)
    fields: list[str]  # the names of the fields that they come from
    left_out: list[str]  # and of those that seem to be known only after the pick


class CandidateEncoder:
    """Collects the features of one list of candidates after another."""

    def __init__(self) -> None:
        self._entries = 0
        self._lists = 0
        self._parts: dict[int, list[tuple[int, Any]]] = defaultdict(list)  # by key, each list's start and values
        self._fields: dict[str, None] = {}

    def add(self, columns: Columns, count: int) -> None:
        """Encode and store the features of the next list of `count` candidates.

        `columns` maps each field, such as "score", to a raw value for each candidate. It is empty if there are none.
        """
        self._fields |= dict.fromkeys(columns)
        usable = {name: _as_numbers(values) for name, values in columns.items() if _is_known_beforehand(name)}
        if usable:
            self._lists += 1
            for key, values in encode_candidates(usable, count).items():
                self._parts[key].append((self._entries, values))
        self._entries += count

    def features(self) -> CandidateFeatures | None:
        """Return the encoded features of all candidates so far, a row for each, or None if no list had any.

        Only the features that occur in the most lists are kept.
        """
        common = [key for key, parts in self._parts.items() if len(parts) >= _RAREST_SHARE * self._lists]
        keys = sorted(sorted(common, key=lambda key: -len(self._parts[key]))[:_MOST_FEATURES])
        if not keys:
            return None
        table = np.zeros((self._entries, len(keys)), np.float32)
        for column, key in enumerate(keys):
            for start, values in self._parts[key]:
                table[start : start + len(values), column] = values
        fields = [name for name in self._fields if _is_known_beforehand(name)]
        return CandidateFeatures(keys, table, fields, [name for name in self._fields if name not in fields])


def _as_numbers(values: list) -> list:
    """Return a column of text as floats if it all is numbers, which are much faster to encode, and else as it is."""
    if type(values[0]) is str:
        with suppress(ValueError, TypeError):
            return list(map(float, values))
    return values


@lru_cache(1_000)
def _is_known_beforehand(field: str) -> bool:
    """Return whether a candidate's field is known before the decision, judging by its name.

    It is true for "price" or "predicted_ctr", and false for a post-treatment field such as "position" or "clicked".
    """
    name = names.plain(field)
    if names.PREDICTION.fullmatch(name):
        return True
    return not (
        name in names.OTHER_REWARDS or names.AFTER_THE_PICK.fullmatch(name) or names.OF_THE_PICK.fullmatch(name)
    )
