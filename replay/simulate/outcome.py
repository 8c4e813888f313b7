"""What playing a cell leaves behind."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bandits.storage.files import replacing


@dataclass(frozen=True)
class Outcome:
    curves: np.ndarray  # [replicate, stop]: clicks earned so far
    scores: np.ndarray  # [replicate]: clicks a round
    picks: np.ndarray  # [half of the run, item], summed over replicates
    measures: dict[str, np.ndarray]  # a protocol's further figures, by replicate
    traces: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # further whole counts, summed
    note: str = ""

    @classmethod
    def join(cls, parts: Sequence["Outcome"]) -> "Outcome":
        """Whole counts and concatenation only, so how the work was split leaves no trace."""
        return cls(
            np.concatenate([part.curves for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.sum([part.picks for part in parts], axis=0),
            {name: np.concatenate([part.measures[name] for part in parts]) for name in parts[0].measures},
            np.sum([part.traces for part in parts], axis=0),
            parts[0].note,
        )

    def save(self, path: Path) -> None:
        own = {name: value for name, value in vars(self).items() if name != "measures"}
        with replacing(path) as file:
            np.savez(file, allow_pickle=False, **own, **self.measures)

    @classmethod
    def load(cls, path: Path) -> "Outcome":
        with path.open("rb") as file, np.load(file) as stored:
            arrays = dict(stored)
        curves, scores, picks, traces, note = map(arrays.pop, ("curves", "scores", "picks", "traces", "note"))
        return cls(curves, scores, picks, arrays, traces, str(note))
