"""What a target would have shown each of a log's visitors, in each position."""

import zipfile
from abc import abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bandits import Bandit, SegmentedBandit
from bandits.bandit import DRAWS
from bandits.contextual.learner import ContextualLearner
from bandits.learner import Learner
from tlbandit.errors import InputError, counted

from ..datasets.loading import Loader
from ..io.columns import MissingColumn, plain
from ..io.table import Table
from ..logs.diagnosis import Diagnosis
from ..logs.visitors import combine
from ..schema.dataset import Dataset
from .chances import Chances, Target, moments_of
from .personal import Personal

_FEWEST_DRAWS = 50


class _Fixed(Target):
    """It goes by no more than a visitor's group, the position and the items on offer."""

    def groups(self, found: Diagnosis) -> np.ndarray | None:
        return None

    @abstractmethod
    def page(self, found: Diagnosis, group: int, on_offer: np.ndarray, share_of_rows: float) -> np.ndarray:
        """[position, item], or one row for all positions."""

    def chances(self, found: Diagnosis) -> Chances:
        count, (changes, moment) = len(found.events["item"]), moments_of(found)
        if (groups := self.groups(found)) is not None:
            moment = moment + groups * len(changes)
        sizes, pages = np.bincount(moment), []
        for group, change in zip(*np.divmod(np.flatnonzero(sizes), len(changes)), strict=True):
            on_offer = found.lives.at(changes[change]) if found.lives else np.ones(len(found.shown), bool)
            pages.append(
                sparse.csr_array(self.page(found, group, on_offer, sizes[group * len(changes) + change] / count))
            )
        slots = pages[0].shape[0]
        kind = (np.cumsum(sizes > 0, dtype=np.int32) - 1)[moment] if len(sizes) > 1 else moment
        kind = kind * slots + found.events["position"] if slots > 1 else kind
        return Chances(kind, sparse.vstack(pages, "csr"), np.repeat(np.flatnonzero(sizes) // len(changes), slots))


class Uniform(_Fixed):
    ids = []  # noqa: RUF012

    def page(self, found: Diagnosis, group: int, on_offer: np.ndarray, share_of_rows: float) -> np.ndarray:
        return on_offer[None] / on_offer.sum()


class Shares(_Fixed):
    """A table of `item` and `probability`, perhaps for each `position`."""

    def __init__(self, table: Table) -> None:
        table.ids("item")
        rows = pd.DataFrame({"item": table.text("item"), "share": table.numbers("probability")})
        rows["position"] = table.text("position") if "position" in table else ""
        table.require("probability", rows["share"].between(0, 1), "is not between 0 and 1")
        table.require("item", ~rows.duplicated(["item", "position"]), "is listed twice")
        self._shares, self._source = (
            rows.pivot(index="position", columns="item", values="share").fillna(0),
            table.source,
        )
        for position, total in self._shares.sum(axis=1).items():
            if abs(total - 1) > 0.011:  # room for rounding
                where = f" of position {position}" * bool(position)
                raise InputError(f"{table.source}: the probabilities{where} add up to {total:.4g}, not 1")
        totals = self._shares.sum().sort_values(ascending=False, kind="stable")
        self.ids, self._aligned = totals.index[totals > 0].tolist(), np.empty(0)

    def check(self, dataset: Dataset) -> None:
        super().check(dataset)
        if list(self._shares.index) != [""]:
            logged = list(dataset.circumstances.positions) or ["1"]
            if set(logged) != set(self._shares.index):
                raise InputError(
                    f"{self._source} has the positions {', '.join(self._shares.index[:12])}, and {dataset.name} has "
                    f"{', '.join(logged[:12])}; they must be the same"
                )
            self._shares = self._shares.loc[logged]

    def chances(self, found: Diagnosis) -> Chances:
        self._aligned = self._shares.reindex(columns=found.ids, fill_value=0.0).to_numpy()
        return super().chances(found)

    def page(self, found: Diagnosis, group: int, on_offer: np.ndarray, share_of_rows: float) -> np.ndarray:
        shares = self._aligned * on_offer
        return shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)


class Saved(_Fixed):
    """A bandit as it stands, filling pages as long as the log's."""

    def __init__(self, bandit: Bandit, learners: list[Learner]) -> None:
        self.bandit, self.ids = bandit, list(map(str, bandit.items))
        self._segments = bandit.segments if isinstance(bandit, SegmentedBandit) else []
        self.attributes = tuple({own["column"]: None for segment in self._segments for own in segment.conditions})
        self._learners = learners
        self._places: list[np.ndarray] = []

    def check(self, dataset: Dataset) -> None:
        super().check(dataset)
        for name in self.attributes:
            if plain(name) not in map(plain, dataset.circumstances.attributes):
                raise InputError(f"the target's segments go by {name!r}, and {dataset.name} has no such column")

    def groups(self, found: Diagnosis) -> np.ndarray | None:
        if not self.attributes:
            return None
        by_name = {plain(name): values for name, values in found.log.attributes.items()}
        columns = {name: by_name[plain(name)] for name in self.attributes}
        _, examples, kind = np.unique(
            combine([own.codes for own in columns.values()]), return_index=True, return_inverse=True
        )
        visitors = ({name: own.names[own.codes[row]] for name, own in columns.items()} for row in examples)
        return np.array([[own.holds(visitor) for own in self._segments].index(True) for visitor in visitors])[kind]

    def chances(self, found: Diagnosis) -> Chances:
        self._places = [pd.Index(found.ids).get_indexer(list(map(str, own.items))) for own in self._learners]
        for learner in self._learners:
            learner.reseed(0)
        return super().chances(found)

    def page(self, found: Diagnosis, group: int, on_offer: np.ndarray, share_of_rows: float) -> np.ndarray:
        slots, places = max(len(found.log.positions), 1), self._places[group]
        page, draws = np.zeros((slots, len(on_offer))), max(int(DRAWS * share_of_rows / slots), _FEWEST_DRAWS)
        if on_offer[places].any():
            page[:, places] = self._learners[group].probabilities(slots, on_offer[places], None, draws)
        return page


class ByRow(Target):
    """A row for each impression: a column for each item, or one `probability`, of the item that was shown."""

    def __init__(self, table: Table) -> None:
        keys = ["probability"] if "probability" in table else table.others
        self._source, self._is_whole = table.source, "probability" not in table
        self._chances = np.column_stack([table.numbers(key) for key in keys])
        for key, column in zip(keys, self._chances.T, strict=True):
            table.require(key, (column >= 0) & (column <= 1), "is not between 0 and 1")
        self.ids = [table.headers[key].strip() for key in keys] if self._is_whole else []
        totals = self._chances.sum(axis=1)
        if self._is_whole and (wrong := np.abs(totals - 1) > 0.011).any():
            raise InputError(
                f"{table.place(int(wrong.argmax()))}: the probabilities add up to {totals[wrong][0]:.4g}, not 1"
            )

    def check(self, dataset: Dataset) -> None:
        if "count" in dataset.events or len(self._chances) != len(dataset.events["item"]):
            raise InputError(
                f"{self._source} has no 'item' column, so it needs a row for each impression of {dataset.name}, which "
                f"must not be summed. It has {counted(len(self._chances), 'row')} for "
                f"{counted(dataset.popularity.sum(), 'impression')}"
            )
        super().check(dataset)

    def chances(self, found: Diagnosis) -> Chances:
        if self._is_whole:
            distinct, kind = np.unique(self._chances, axis=0, return_inverse=True)
            row, column = np.nonzero(distinct)
            cells = (
                distinct[row, column] / distinct.sum(axis=1)[row],
                (row, pd.Index(found.ids).get_indexer(self.ids)[column]),
            )
            return Chances(kind, sparse.csr_array(cells, (len(distinct), len(found.ids))), np.arange(len(distinct)))
        kind = np.arange(len(self._chances))
        table = sparse.csr_array((self._chances[:, 0], (kind, found.events["item"])), (len(kind), len(found.ids)))
        return Chances(kind, table, 0 * kind, is_whole=False)


def read_target(target: Any, loader: Loader) -> Target:
    if isinstance(target, str) and target.lower() == "uniform":
        return Uniform()
    if (
        isinstance(target, str | Path)
        and zipfile.is_zipfile(target)
        and Path(target).suffix.lower() not in (".xlsx", ".xlsm")
    ):
        loader.files.append(Path(target))
        target = Bandit.load(target, seed=0)
    if isinstance(target, Bandit):
        learners = list(Learner.restore(target.__getstate__().learner).accounts().values())
        if not any(isinstance(own, ContextualLearner) for own in learners):
            return Saved(target, learners)
        if len(learners) > 1 or not isinstance(learners[0], ContextualLearner):
            raise InputError("a target with contextual bandits in segments must be given as its probabilities by row")
        return Personal(target, learners[0])
    try:
        return Shares(
            loader.read(target, loader.wanted(["item", "probability"], ["position"], keyed=True), "the target")
        )
    except MissingColumn:
        table = loader.read(target, loader.wanted([], ["item", "probability"], others=True), "the target")
        if "item" in table:
            raise
        return ByRow(table)
