"""Divides the visitors into segments, for cells that run one bandit for each."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from scipy import sparse

from bandits import Segment
from tlbandit.arrays import Floats, Ints
from tlbandit.errors import InputError
from tlbandit.names import plain

from .seeds import SEGMENTING


class Segmentation:
    """A division of the visitors into segments, by the values of one column or by subgroup discovery.

    A visitor is a user, or a row of a log.

    Attributes:
        segments: The segments' definitions, found from all the data. An exported bandit uses these.
        labels: The segment number of each visitor in use.
        is_searched: Whether the segments come from subgroup discovery.
        left_out: The names of the columns that could not be used to define segments.
    """

    def __init__(
        self,
        setting: str,
        visitors: pd.DataFrame | None,
        used: Ints,
        choices: sparse.csr_array,
        seed: int,
        not_context: Collection[str] = (),
    ) -> None:
        """Find the segments, or raise `InputError` if there is no column to define them by.

        Args:
            setting: The name of the column to segment by, or "auto" for subgroup discovery over all columns.
            visitors: The visitors' attributes, with a row for each visitor.
            used: The rows of `visitors` to segment.
            choices: What those visitors chose, with shape (len(used), items).
            seed: The seed of the subgroup discovery.
            not_context: The names of columns that must not define segments.
        """
        from clustering.subgroups import describe_columns  # scipy.stats is slow to import

        from . import partitions

        if visitors is None or not len(visitors.columns):
            raise InputError(
                "--segments needs something known about the visitors: a --users file, or further columns in a log"
            )
        columns = [name for name in visitors if setting == "auto" or plain(name) == plain(setting)]
        if not columns:
            raise InputError(f"--segments {setting}: the visitors have no such column; they have {', '.join(visitors)}")
        variables, self.left_out = describe_columns(visitors[columns])
        barred = set(map(plain, not_context))
        self.left_out += [variable.name for variable in variables if plain(variable.name) in barred]
        self._variables = [variable.at(used) for variable in variables if plain(variable.name) not in barred]
        if not self._variables:
            raise InputError(
                f"--segments {setting}: no column divides the visitors; each is constant, an ID, or given by the "
                "item or the reward"
            )
        self.is_searched = setting == "auto"
        self._choices = choices
        if self.is_searched:
            partition = partitions.by_taste(self._variables, choices, np.random.default_rng([seed, SEGMENTING]))
        else:
            partition = partitions.by_column(self._variables[0])
        self.segments: list[Segment] = partition.segments
        self.labels: Ints = partition.labels(self._variables)

    @property
    def shares(self) -> Floats:
        """Return each segment's share of the visitors, with shape (segments,)."""
        return np.bincount(self.labels, minlength=len(self.segments)) / len(self.labels)

    def labels_from(self, members: Ints, rng: np.random.Generator) -> Ints:
        """Return every visitor's segment number, with subgroup discovery repeated on only the visitors in `members`.

        This keeps the other visitors' choices from leaking into the segments. Segments by a column do not change.
        """
        from . import partitions

        if not self.is_searched:
            return self.labels
        variables = [variable.at(members) for variable in self._variables]
        partition = partitions.by_taste(variables, self._choices[members], rng)
        return partition.labels(self._variables)


def arrivals(shares: Floats, stretches: Ints, seed: int, replicate: int) -> Ints:
    """Return how many rounds of each block go to each segment, with shape (segments, blocks).

    `stretches` holds the blocks' lengths. Each is split by a multinomial draw with the segments' `shares`.
    """
    rng = np.random.default_rng([seed, SEGMENTING, replicate + 1, 1])
    return np.ascontiguousarray(rng.multinomial(stretches, shares).T)
