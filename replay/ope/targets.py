"""The kinds of target policy, and what each would have shown a log's visitors in each position."""

import zipfile
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from bandits import Bandit, SegmentedBandit
from bandits.bandit import DRAWS
from bandits.learners.base import Learner
from bandits.learners.contextual.learner import ContextualLearner
from bandits.learners.kinds import restore_learner
from tlbandit.arrays import Flags, Floats, Ints, first_rows, group_rows
from tlbandit.errors import InputError, counted
from tlbandit.names import plain

from ..datasets.loading import Loader
from ..identify.logging_policy import LoggingPolicy
from ..io.columns import MissingColumn
from ..io.reading import Source
from ..io.table import Ids, Table
from ..io.typed import ArrowStream
from ..schema.dataset import Dataset
from ..schema.features import as_served
from ..schema.schema import Role
from .contextual_target import ContextualTarget
from .probabilities import Offers, Target, TargetProbabilities

# The groups of visitors whom a target treats differently serve as a context column if there are at most this many.
MOST_GROUPS = 50
# A bandit's probabilities are estimated from at least this many sampled pages for each kind of visit.
_FEWEST_PAGES = 50
# A target's probabilities may miss a total of 1 by this much.
_ROUNDING = 0.011
# A page has a cell for every item, so only this many are held before they are made sparse.
_DENSE_PAGES = 100
_TARGET_GROUP = "the target's choice"

# A page function takes a group of visitors, a mask of the eligible items, and the share of the rows that have both. It
# returns the target's probabilities with shape (positions, items), or with one row for all positions.
_Page = Callable[[int, Flags, float], Floats]


def _by_offer(policy: LoggingPolicy, page: _Page, group: Ints | None = None) -> TargetProbabilities:
    """Return the probabilities of a target that depends only on the eligible items and on each row's `group`."""
    data = policy.data
    offers = Offers.of(policy)
    group = np.zeros(len(data), np.int8) if group is None else group
    kind = group_rows(group, offers.of_row)
    pages = (
        page(group[row], offers.items(offers.of_row[row]), rows / len(data))
        for row, rows in zip(first_rows(kind), np.bincount(kind), strict=True)
    )
    blocks = []
    while dense_pages := list(islice(pages, _DENSE_PAGES)):
        positions = len(dense_pages[0])
        blocks.append(sparse.csr_array(np.vstack(dense_pages)))
    kind = kind.astype(np.int64) * positions + data.position if positions > 1 else kind
    return TargetProbabilities(kind, sparse.vstack(blocks, "csr"))


class Uniform(Target):
    """Picks any eligible item with equal probability."""

    def __init__(self) -> None:
        self.ids = []

    def probabilities(self, policy: LoggingPolicy) -> TargetProbabilities:
        return _by_offer(policy, lambda group, is_offered, share: is_offered[None] / max(is_offered.sum(), 1))


class Shares(Target):
    """Picks by a table of `item` and `probability`, perhaps for each `position`, among the eligible items."""

    def __init__(self, table: Table) -> None:
        table.ids("item")
        rows = pd.DataFrame({"item": table.text("item"), "share": table.numbers("probability")})
        rows["position"] = table.text("position") if "position" in table else ""
        table.require("probability", rows["share"].between(0, 1), "is not between 0 and 1")
        table.require("item", ~rows.duplicated(["item", "position"]), "is listed twice")
        self._shares = rows.pivot(index="position", columns="item", values="share").fillna(0)
        self._source = table.source
        for position, total in self._shares.sum(axis=1).items():
            if abs(total - 1) > _ROUNDING:
                where = f" of position {position}" if position else ""
                raise InputError(f"{table.source}: the probabilities{where} add up to {total:.4g}, not 1")
        totals = self._shares.sum().sort_values(ascending=False, kind="stable")
        self.ids = totals.index[totals > 0].tolist()

    def bind(self, dataset: Dataset) -> Dataset:
        extended = super().bind(dataset)
        if list(self._shares.index) != [""]:
            logged = list(dataset.visits.positions) or ["1"]
            if set(logged) != set(self._shares.index):
                raise InputError(
                    f"{self._source} has the positions {', '.join(self._shares.index[:12])}, and {dataset.name} has "
                    f"{', '.join(logged[:12])}; they must be the same"
                )
            self._shares = self._shares.loc[logged]
        return extended

    def probabilities(self, policy: LoggingPolicy) -> TargetProbabilities:
        aligned = self._shares.reindex(columns=policy.data.item_ids, fill_value=0.0).to_numpy()

        def page(group: int, is_offered: Flags, share_of_rows: float) -> Floats:
            shares = aligned * is_offered
            return shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)

        return _by_offer(policy, page)


class Saved(Target):
    """A frozen context-free bandit, or one for each segment, as a target that fills pages as long as the log's."""

    def __init__(self, bandit: Bandit, learners: list[Learner]) -> None:
        self.bandit = bandit
        self._learners = learners
        self.ids = list(map(str, bandit.items))
        self._segments = bandit.segments if isinstance(bandit, SegmentedBandit) else []
        self.attributes = tuple({rule["column"]: None for segment in self._segments for rule in segment.conditions})
        self._segment_of: Ints | None = None

    def bind(self, dataset: Dataset) -> Dataset:
        extended = super().bind(dataset)
        by_name = {plain(name): values for name, values in dataset.visits.attributes.items()}
        for name in self.attributes:
            if plain(name) not in by_name:
                raise InputError(f"the target's segments use {name!r}, and {dataset.name} has no such column")
        if self.attributes:
            columns = {name: as_served(by_name[plain(name)]) for name in self.attributes}
            kind = group_rows(*(values.codes for values in columns.values()))
            visitors = (
                {name: values.names[values.codes[row]] for name, values in columns.items()} for row in first_rows(kind)
            )
            segments = [[segment.holds(visitor) for segment in self._segments].index(True) for visitor in visitors]
            self._segment_of = np.array(segments)[kind]
        return extended

    def probabilities(self, policy: LoggingPolicy) -> TargetProbabilities:
        data = policy.data
        positions = policy.data.position_count
        items_of = [
            pd.Index(data.item_ids).get_indexer(list(map(str, learner.catalogue.slots))) for learner in self._learners
        ]
        for learner in self._learners:
            learner.reseed(0)

        def page(segment: int, is_offered: Flags, share_of_rows: float) -> Floats:
            probabilities = np.zeros((positions, data.item_count))
            items = items_of[segment]
            page_count = max(int(DRAWS * share_of_rows / positions), _FEWEST_PAGES)
            if is_offered[items].any():
                sampled = self._learners[segment].probabilities(positions, is_offered[items], None, page_count)
                probabilities[:, items] = sampled
            return probabilities

        return _by_offer(policy, page, None if self._segment_of is None else self._segment_of[data.source_row])


class ByRow(Target):
    """A target policy that is given as a table of probabilities, with a row for each impression.

    The table has a column for each item, or a single `probability` column for the logged item.
    """

    def __init__(self, table: Table) -> None:
        self._source = table.source
        self._is_whole = "probability" not in table
        keys = table.others if self._is_whole else ["probability"]
        self._probabilities = np.column_stack([table.numbers(key) for key in keys])
        for key, column in zip(keys, self._probabilities.T, strict=True):
            table.require(key, (column >= 0) & (column <= 1), "is not between 0 and 1")
        self.ids = [table.headers[key].strip() for key in keys] if self._is_whole else []
        totals = self._probabilities.sum(axis=1)
        if self._is_whole and (is_wrong := np.abs(totals - 1) > _ROUNDING).any():
            place = table.place(int(is_wrong.argmax()))
            raise InputError(f"{place}: the probabilities add up to {totals[is_wrong][0]:.4g}, not 1")

    def bind(self, dataset: Dataset) -> Dataset:
        """Check that the table has a row for each impression, and return the data set with the target's items added.

        If the target treats only a few groups of visitors differently, and no column of the log determines those
        groups, the group is added as a context column.
        """
        if "count" in dataset.events or len(self._probabilities) != len(dataset.events["item"]):
            raise InputError(
                f"{self._source} has no 'item' column, so it needs a row for each impression of {dataset.name}, which "
                f"must not be summed. It has {counted(len(self._probabilities), 'row')} for "
                f"{counted(dataset.popularity.sum(), 'impression')}"
            )
        dataset = super().bind(dataset)
        if not self._is_whole:
            return dataset
        self._kind = group_rows(*(pd.factorize(column, sort=True)[0] for column in self._probabilities.T))
        log = dataset.visits
        kinds = self._kind.max() + 1
        is_known = any(
            len(values.names) <= MOST_GROUPS and group_rows(values.codes, self._kind).max() < len(values.names)
            for values in log.attributes.values()
        )
        if is_known or not 1 < kinds <= MOST_GROUPS:
            return dataset
        attributes = log.attributes | {_TARGET_GROUP: Ids.of(np.char.add("group ", self._kind.astype(str)))}
        log = replace(log, attributes=attributes, roles={**log.roles, _TARGET_GROUP: Role.CONTEXT})
        return replace(dataset, visits=log)

    def probabilities(self, policy: LoggingPolicy) -> TargetProbabilities:
        data = policy.data
        if not self._is_whole:
            rows = np.arange(len(data))
            shown = self._probabilities[data.source_row, 0]
            table = sparse.csr_array((shown, (rows, data.item)), (len(data), data.item_count))
            return TargetProbabilities(rows, table, is_whole=False, follows_context=False)
        distinct = self._probabilities[first_rows(self._kind)]
        kind, column = np.nonzero(distinct)
        item = pd.Index(data.item_ids).get_indexer(self.ids)[column]
        shares = distinct[kind, column] / distinct.sum(axis=1)[kind]
        table = sparse.csr_array((shares, (kind, item)), (len(distinct), data.item_count))
        return TargetProbabilities(self._kind[data.source_row], table, follows_context=len(distinct) <= MOST_GROUPS)


def read_target(target: Source | Bandit, loader: Loader) -> Target:
    """Return the target that a name, a bandit, a saved bandit or a table of probabilities stands for."""
    if isinstance(target, ArrowStream) and not isinstance(target, pd.DataFrame):
        target = pa.table(target)  # A stream can be read only once.
    if isinstance(target, str) and target.lower() == "uniform":
        return Uniform()
    if isinstance(target, str | Path) and _is_saved_bandit(Path(target)):
        loader.files.append(Path(target))
        target = Bandit.load(target, seed=0)
    if isinstance(target, Bandit):
        learners = [restore_learner(account.learner) for account in target.__getstate__().accounts]
        if not any(isinstance(learner, ContextualLearner) for learner in learners):
            return Saved(target, learners)
        if len(learners) > 1 or not isinstance(learners[0], ContextualLearner):
            raise InputError("a target with contextual bandits in segments must be given as its probabilities by row")
        return ContextualTarget(target, learners[0])
    try:
        wanted = loader.wanted(["item", "probability"], ["position"], keyed=True)
        return Shares(loader.read(target, wanted, "the target"))
    except MissingColumn:
        table = loader.read(target, loader.wanted([], ["item", "probability"], others=True), "the target")
        if "item" in table:
            raise
        return ByRow(table)


def _is_saved_bandit(path: Path) -> bool:
    return zipfile.is_zipfile(path) and path.suffix.lower() not in (".xlsx", ".xlsm")
