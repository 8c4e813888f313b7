"""Divides the visitors into segments, for cells that run one bandit for each."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from scipy import sparse

from bandits import Segment
from tlbandit.errors import InputError

from ..arrays import Floats, Ints
from ..io.columns import plain
from .seeds import SEGMENTING


class Segmentation:
    """The segments of a column, or those that subgroup discovery finds. A visitor is a user, or a row of a log."""

    def __init__(
        self,
        setting: str,
        visitors: pd.DataFrame | None,
        used: Ints,
        choices: sparse.csr_array,
        seed: int,
        not_context: Collection[str] = (),
    ) -> None:
        """`setting` is a column's name or "auto". `used` are the rows of `visitors` that `choices` has a row for.

        `choices` has shape (visitors, items). The columns that are `not_context` are never divided by.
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
        self.is_searched, self._choices = setting == "auto", choices
        if self.is_searched:
            partition = partitions.by_taste(self._variables, choices, np.random.default_rng([seed, SEGMENTING]))
        else:
            partition = partitions.by_column(self._variables[0])
        self.segments: list[Segment] = partition.segments  # found on all the data; an export serves these
        self.labels: Ints = partition.labels(self._variables)

    @property
    def shares(self) -> Floats:
        """Each segment's share of the visitors."""
        return np.bincount(self.labels, minlength=len(self.segments)) / len(self.labels)

    def labels_from(self, members: Ints, rng: np.random.Generator) -> Ints:
        """Return every visitor's segment, if the segments are searched for among these `members` alone."""
        from . import partitions

        if not self.is_searched:
            return self.labels
        variables = [variable.at(members) for variable in self._variables]
        return partitions.by_taste(variables, self._choices[members], rng).labels(self._variables)


def arrivals(shares: Floats, stretches: Ints, seed: int, replicate: int) -> Ints:
    """Return how many of each stretch's rounds go to each segment, with shape (segments, stretches)."""
    rng = np.random.default_rng([seed, SEGMENTING, replicate + 1, 1])
    return np.ascontiguousarray(rng.multinomial(stretches, shares).T)
