"""What playing a cell leaves behind."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bandits.files import replacing


@dataclass(frozen=True)
class Outcome:
    curves: np.ndarray  # [replicate, stop]: clicks earned so far
    scores: np.ndarray  # [replicate]: clicks a round
    picks: np.ndarray  # [half of the run, item], summed over replicates
    measures: dict[str, np.ndarray]  # a protocol's further figures, by replicate

    @classmethod
    def join(cls, parts: Sequence["Outcome"]) -> "Outcome":
        """Whole counts and concatenation only, so how the work was split leaves no trace."""
        return cls(
            np.concatenate([part.curves for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.sum([part.picks for part in parts], axis=0),
            {name: np.concatenate([part.measures[name] for part in parts]) for name in parts[0].measures},
        )

    def save(self, path: Path) -> None:
        with replacing(path) as file:
            np.savez(
                file,
                allow_pickle=False,
                curves=self.curves,
                scores=self.scores,
                picks=self.picks,
                **self.measures,
            )

    @classmethod
    def load(cls, path: Path) -> "Outcome":
        with path.open("rb") as file, np.load(file) as stored:
            arrays = dict(stored)
        return cls(arrays.pop("curves"), arrays.pop("scores"), arrays.pop("picks"), arrays)
