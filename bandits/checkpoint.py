"""Serialises a contextual learner's model, apart from its counts, for a store or a results folder."""

import io
import json
from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Any, Self

import numpy as np


@dataclass
class Checkpoint:
    """A contextual learner's model in a form that a learner with another catalogue can adopt."""

    impressions: float  # the number of impressions that the model has learnt from
    keys: list[str]  # the keys of the items that the model knows
    values: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def dumps(self) -> str:
        """Return the checkpoint as text: a NumPy archive with a JSON header, in Base64."""
        file = io.BytesIO()
        header = json.dumps([self.impressions, self.keys, self.values]).encode()
        np.savez(file, allow_pickle=False, header=np.frombuffer(header, np.uint8), **self.arrays)
        return b64encode(file.getvalue()).decode()

    @classmethod
    def loads(cls, text: str) -> Self:
        """Return the checkpoint that `dumps` wrote."""
        with np.load(io.BytesIO(b64decode(text))) as stored:
            arrays = dict(stored)
        impressions, keys, values = json.loads(arrays.pop("header").tobytes())
        return cls(impressions, keys, values, arrays)
