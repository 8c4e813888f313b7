"""The result of simulating one cell."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bandits.storage.files import replacing
from tlbandit.arrays import Floats, Ints


@dataclass(frozen=True)
class Outcome:
    """The results of simulating one cell for a number of replicates.

    Attributes:
        curves: The cumulative reward at each of the rounds in `Horizon.stops`, with shape (replicates, stops).
        scores: The mean reward per impression, such as the CTR, with shape (replicates,).
        picks: How often each item was picked in the first and the second half of a replicate, summed over replicates,
            with shape (2, items). A protocol that does not tell the halves apart puts all picks in the second row.
        measures: Further results of the protocol, by name, each with a row for each replicate.
        totals: Further integer counts of the protocol, by name, summed over replicates.
        note: A caveat about this cell for the report, or "".
    """

    curves: Floats
    scores: Floats
    picks: Ints
    measures: dict[str, Floats]
    totals: dict[str, Ints] = field(default_factory=dict)
    note: str = ""

    @classmethod
    def join(cls, parts: Sequence["Outcome"]) -> "Outcome":
        """Return one outcome that has the replicates of all the `parts`, in order.

        Only integers are summed, so the result is exactly the same however the replicates were divided into parts.
        """
        return cls(
            np.concatenate([part.curves for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.sum([part.picks for part in parts], axis=0),
            {name: np.concatenate([part.measures[name] for part in parts]) for name in parts[0].measures},
            {name: np.sum([part.totals[name] for part in parts], axis=0) for name in parts[0].totals},
            parts[0].note,
        )

    def save(self, path: Path) -> None:
        """Write the outcome to `path` in NumPy's .npz format, atomically replacing any existing file."""
        arrays = {name: value for name, value in vars(self).items() if not isinstance(value, dict)}
        arrays |= {f"measures.{name}": value for name, value in self.measures.items()}
        arrays |= {f"totals.{name}": value for name, value in self.totals.items()}
        with replacing(path) as file:
            np.savez(file, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, path: Path) -> "Outcome":
        """Return the outcome that `save` wrote to `path`."""
        with path.open("rb") as file, np.load(file) as stored:
            arrays = dict(stored)
        measures = _with_prefix(arrays, "measures.")
        totals = _with_prefix(arrays, "totals.")
        return cls(arrays["curves"], arrays["scores"], arrays["picks"], measures, totals, str(arrays["note"]))


def _with_prefix(arrays: dict[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """Return the arrays whose names start with `prefix`, keyed by the rest of their names."""
    return {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}
