"""What the estimators ask of a target."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bandits import Bandit
from tlbandit.errors import InputError

from ..logs.diagnosis import Diagnosis
from ..schema.dataset import Dataset


@dataclass(frozen=True)
class Chances:
    """Rows of the log for which the target would do the same are of one kind."""

    kind: np.ndarray  # by row
    table: sparse.csr_array  # [kind, item]; a kind without chances had none of the target's items on offer
    group: np.ndarray  # by kind: the visitors whom the target treats alike
    is_whole: bool = True  # else it has only the chances of the items that were shown


class Target(ABC):
    ids: list[str]  # of the items that it picks, if it names them
    attributes: tuple[str, ...] = ()  # of visitors, that it goes by
    bandit: Bandit | None = None

    @abstractmethod
    def chances(self, found: Diagnosis) -> Chances:
        """For a log that was `found` to be so."""

    def modelled(self, found: Diagnosis, chances: Chances, has_learnt: bool) -> tuple[float, float] | None:
        """Its CTR and the variance of that, if a model of the items alone could not follow it."""
        return None

    def check(self, dataset: Dataset) -> None:
        """Raise if it does not fit the log."""
        if self.ids and not dataset.items["item"][dataset.popularity > 0].isin(self.ids).any():
            known = dataset.items["item"]
            raise InputError(
                f"{dataset.name} never showed an item that the target picks, such as {self.ids[0]!r}"
                + ("" if known.isin(self.ids[:1]).any() else f"; it has IDs like {known[0]!r}")
            )


def moments_of(found: Diagnosis) -> tuple[np.ndarray, np.ndarray]:
    """The times at which the items on offer changed, and by row, the last of those before it."""
    changes = found.lives.changes if found.lives else np.zeros(1, int)
    if not found.clock or len(changes) == 1:
        return changes, np.zeros(len(found.events["item"]), np.int32)
    return changes, (np.searchsorted(changes, np.arange(len(found.clock)), "right") - 1)[found.clock.tick]
