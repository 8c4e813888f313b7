"""The result of simulating one cell."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bandits.storage.files import replacing

from ..arrays import Floats, Ints


@dataclass(frozen=True)
class Outcome:
    curves: Floats  # shape (replicates, stops): the reward earned so far
    scores: Floats  # by replicate: the mean reward of an impression
    picks: Ints  # shape (2, items): picks in the first and the second half of the runs, summed over the replicates
    measures: dict[str, Floats]  # a protocol's further results, by replicate
    totals: dict[str, Ints] = field(default_factory=dict)  # its further whole counts, summed over the replicates
    note: str = ""

    @classmethod
    def join(cls, parts: Sequence["Outcome"]) -> "Outcome":
        """Combine blocks of replicates. Only whole numbers are added, so how the work was split leaves no trace."""
        return cls(
            np.concatenate([part.curves for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.sum([part.picks for part in parts], axis=0),
            {name: np.concatenate([part.measures[name] for part in parts]) for name in parts[0].measures},
            {name: np.sum([part.totals[name] for part in parts], axis=0) for name in parts[0].totals},
            parts[0].note,
        )

    def save(self, path: Path) -> None:
        arrays = {name: value for name, value in vars(self).items() if not isinstance(value, dict)}
        arrays |= {f"measures.{name}": value for name, value in self.measures.items()}
        arrays |= {f"totals.{name}": value for name, value in self.totals.items()}
        with replacing(path) as file:
            np.savez(file, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, path: Path) -> "Outcome":
        with path.open("rb") as file, np.load(file) as stored:
            arrays = dict(stored)
        measures, totals = (
            {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}
            for prefix in ("measures.", "totals.")
        )
        return cls(arrays["curves"], arrays["scores"], arrays["picks"], measures, totals, str(arrays["note"]))
