"""The columns that `contextual` goes by in a run, and its learner before any feedback."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from bandits import Contextual
from bandits.contextual.learner import ContextualLearner
from bandits.contextual.model import bands_of, most_features
from bandits.contextual.stock import slots_for
from bandits.contextual.visitors import Watch
from bandits.features.census import Census
from bandits.features.items import Description
from bandits.features.scheme import Scheme
from bandits.features.values import column_key, is_code, read
from bandits.learner import Features, start_learner
from clustering.art1 import years
from clustering.categories import categories_of
from clustering.clusters import column_text
from tlbandit.errors import InputError, suggest

from ..arrays import group_rows, renumber
from ..io.cells import as_numbers
from ..io.columns import plain
from ..io.table import Ids
from .attributes import typed_values, with_one_notation
from .circumstances import LIFE_NAMES
from .context import Role

_MOST_COUNTED, _MOST_DISTINCT = (
    4_000,
    1_000,
)  # visitors for the scheme; and numbers of a column, past which they are banded
_MOST_CATEGORIES = 500
_MOST_DESCRIBED_ITEMS = 50_000  # beyond this, only their categories are covariates of the items' rates
_OF_THE_OUTCOME = re.compile(
    r"click|(?<![a-z])(ctr|cvr)(?![a-z])|impression|(?<!re)(?<!over)(?<!inter)view(s|ed|count|$)|conversion|popularity"
    r"|(?<![a-z])plays|play.?count|(num|n).?ratings|ratings?.?count"
)


def chosen(names: Iterable[str], wanted: Sequence[str], flag: str) -> list[str]:
    """The `names` that the user `wanted`, which may be "none"."""
    by_plain = {plain(name): name for name in names}
    if [plain(name) for name in wanted] == ["none"] and "none" not in by_plain:
        return []
    for name in wanted:
        if plain(name) not in by_plain:
            hint = suggest(name, by_plain.values(), "columns") if by_plain else "there are none"
            raise InputError(f"{flag} {name}: no such column; {hint}")
    return list(dict.fromkeys(by_plain[plain(name)] for name in wanted))


def item_columns(items: pd.DataFrame) -> dict[str, list]:
    """By name, each item's value as a service would give it."""
    columns: dict[str, list] = {}
    bounds = {name for names in LIFE_NAMES.values() for name in names}
    for name in items.columns.drop(["item", "title", "text"], errors="ignore"):
        is_copy = any(items[name].equals(items[other]) for other in ("title", "text", *columns) if other in items)
        if not is_copy and plain(name) not in bounds:
            columns[name] = with_one_notation(items[name].tolist())
    if "category" in columns:
        columns["category"] = categories_of(items)
    if "vector" in columns:
        columns["vector"] = [own.astype(float).round(6).tolist() if np.ndim(own) else None for own in columns["vector"]]
    if any(found := years(items)):
        columns = {name: own for name, own in columns.items() if plain(name) != "year"}
        columns["year"] = [year or None for year in found]
    if "text" in items:
        columns["text"] = [
            text or title for title, text in zip(*(column_text(items, own) for own in ("title", "text")), strict=True)
        ]
    elif "title" in items:
        columns["title"] = column_text(items, "title")
    return columns


def as_served(values: Ids) -> Ids:
    return Ids(values.codes, np.array(with_one_notation(values.names), object))


class Pool(NamedTuple):
    """Visitors by number, as a simulator meets them."""

    rows: np.ndarray
    attributes: Mapping[str, Ids]
    origin: np.ndarray  # their numbers in those

    def visitor(self, number: int) -> dict[str, Any]:
        """With numbers as floats, and without what is missing."""
        return typed_values(
            {name: values.names[values.codes[self.origin[number]]] for name, values in self.attributes.items()}
        )


class Inputs:
    """The visitors' attributes and the items' features that a contextual model uses, and their encoding."""

    def __init__(
        self,
        items: pd.DataFrame,
        attributes: Mapping[str, Ids],
        wanted_attributes: Sequence[str] | None = None,
        wanted_features: Sequence[str] | None = None,
        roles: Mapping[str, Role] | None = None,
    ) -> None:
        """`attributes` have a value for each visitor: a log's row, a user, or one of a world's pool.

        The wanted columns are those that the user chose. Without a choice, a log's `roles` say which are context.
        """
        self._items, self._wanted_features = items, wanted_features
        self.ids: list[str] = items["item"].tolist()
        if wanted_attributes is None:
            roles = roles or dict.fromkeys(attributes, Role.CONTEXT)
            names = [name for name, role in roles.items() if role is Role.CONTEXT]
            self._not_context = [name for name, role in roles.items() if role in (Role.ITEM, Role.TIME, Role.OUTCOME)]
        else:
            names = chosen(attributes, wanted_attributes, "--attribute")
            self._not_context = []
        self._offered = {name: as_served(values) for name, values in attributes.items() if name in names}
        self.visitors = len(next(iter(attributes.values())).codes) if attributes else 1

    @cached_property
    def _item_columns(self) -> tuple[dict[str, list], list[str]]:
        """Those to use, and the names of those that were counted from such data as they would be judged on."""
        columns = item_columns(self._items)
        if self._wanted_features is not None:
            return {name: columns[name] for name in chosen(columns, self._wanted_features, "--feature")}, []
        counted = [name for name in columns if _OF_THE_OUTCOME.search(name.casefold())]
        return {name: own for name, own in columns.items() if name not in counted}, counted

    @cached_property
    def features(self) -> list[Features]:
        """By item."""
        columns = self._item_columns[0].items()
        return [
            {name: own[item] for name, own in columns if own[item] not in ("", None, [])}
            for item in range(len(self.ids))
        ]

    @cached_property
    def feature_names(self) -> list[str]:
        """Of the items' columns that tell them apart."""
        used = set(Description.fit(self.features).columns)
        return [name for name in self._item_columns[0] if name in used]

    @cached_property
    def _census(self) -> tuple[Census, Scheme, int]:
        census, rng = Census(), np.random.default_rng(0)
        rows = rng.choice(self.visitors, min(self.visitors, _MOST_COUNTED) * bool(self._offered), replace=False)
        varying = {name: own for name, own in self._offered.items() if np.ptp(own.codes)}
        for values in zip(*(own.names[own.codes[rows]] for own in varying.values()), strict=True):
            census.observe(read(dict(zip(varying, values, strict=True)), census.names))
        return census, census.scheme(Scheme(), most_features(slots_for(len(self.ids)))), len(rows)

    @cached_property
    def attributes(self) -> dict[str, Ids]:
        """Those that tell visitors apart, and are no IDs."""
        census, scheme, _ = self._census
        used = {census.names[key] for key in scheme.rules}
        return {
            name: values
            for name, values in self._offered.items()
            if column_key(name) in scheme.rules or f"{name}#1" in used
        }

    def pool(self, visitors: np.ndarray) -> Pool:
        visitors = visitors if self.attributes else 0 * visitors
        return Pool(self.encode(visitors), self.attributes, visitors)

    def encode(self, visitors: np.ndarray) -> np.ndarray:
        return encode(self._census[1], taken(self.attributes, visitors), len(visitors))

    @property
    def says_more_than_a_clustering(self) -> bool:
        has_one_category = all(len(own.get("category", ())) < 2 for own in self.features)
        return bool(self.attributes or set(self.feature_names) - ({"category"} if has_one_category else set()))

    @property
    def not_known_beforehand(self) -> list[str]:
        """The columns that are left out because they describe the item, the time or the outcome."""
        return [*self._not_context, *self._item_columns[1]]

    @property
    def uninformative(self) -> list[str]:
        """The attributes that are left out because they are IDs or constant."""
        return sorted(self._offered.keys() - self.attributes.keys())

    @cached_property
    def categories(self) -> np.ndarray:
        """A number for each item's first category, or -1 if it has none, or one that is among the rarest."""
        if "category" not in self._items:
            return np.full(len(self.ids), -1)
        first = pd.Series([names[0] if names else None for names in categories_of(self._items)], dtype=object)
        sizes = first.value_counts()
        return sizes.index[sizes > 1][:_MOST_CATEGORIES].get_indexer(first)

    @cached_property
    def item_matrix(self) -> tuple[sparse.csr_array, np.ndarray]:
        """The items' features with shape (items, features), and for each feature the number of its source column."""
        blocks, groups = [sparse.csr_array((len(self.ids), 0))], []
        if len(self.ids) <= _MOST_DESCRIBED_ITEMS and self._item_columns[0].keys() - {"category"}:
            features = [{name: item[name] for name in item if name != "category"} for item in self.features]
            description = Description.fit(features)
            blocks.append(sparse.csr_array(dense(description.rows(features), len(description.columns))[:, 1:]))
            groups += pd.factorize(np.array(description.columns[1:], object))[0].tolist()
        if (category_count := int(self.categories.max()) + 1) > 1:
            items = np.flatnonzero(self.categories >= 0)
            shape = len(self.ids), category_count
            blocks.append(sparse.csr_array((np.ones(len(items)), (items, self.categories[items])), shape))
            groups += [len(groups)] * category_count
        return sparse.hstack(blocks, "csr"), np.array(groups, int)

    def learner(
        self, policy: Contextual, labels: np.ndarray | None, slate: int, scale: float | None
    ) -> ContextualLearner:
        """It has seen who the visitors are, and nothing of what they like."""
        clusters = None if labels is None else dict(zip(self.ids, labels.tolist(), strict=True))
        learner = start_learner(policy, self.ids, clusters, 0, dict(zip(self.ids, self.features, strict=True)))
        assert isinstance(learner, ContextualLearner)
        census, scheme, watched = self._census
        learner.reward_scale, learner.watch = scale, Watch(Census.from_dict(census.to_dict()), watched)
        learner.use(learner.model.rearranged(Scheme(scheme.rules, bands_of(slate))))
        learner.model.refit()
        return learner


def encode(scheme: Scheme, attributes: Mapping[str, Ids], count: int) -> np.ndarray:
    """A row for each of `count` visitors. Each distinct value goes through the scheme as a served one does."""
    tables, spellings = [], defaultdict[int, dict[str, Ids]](dict)
    for name, values in attributes.items():
        spellings[column_key(name)][name] = values if is_code(name) else _banded(values)
    for columns in spellings.values():  # `device_type` and `deviceType` are one attribute
        codes, distinct = _together(columns)
        entries = [scheme.entries(read(own)) for own in distinct]
        table = np.zeros((len(entries), max(map(len, entries), default=0)), np.float32)
        for row, own in zip(table, entries, strict=True):
            row[: len(own)] = own
        tables.append((table, codes))
    length = 3 + sum(table.shape[1] for table, _ in tables)
    rows, ends = np.zeros((count, length), np.float32), np.arange(count) * length + 3
    for table, codes in tables:
        for column in range(0, table.shape[1], 2):  # an empty entry is overwritten by the next
            indexes = table[:, column][codes]
            rows.ravel()[ends], rows.ravel()[ends + 1] = indexes, table[:, column + 1][codes]
            ends += 2 * (indexes > 0)
    rows[:, 0], rows[:, 2] = (ends - np.arange(count) * length) // 2, 1
    return rows


def _together(columns: Mapping[str, Ids]) -> tuple[np.ndarray, list[dict[str, str]]]:
    """A code for each visitor, and by code the columns' values."""
    if len(columns) == 1:
        ((name, values),) = columns.items()
        return values.codes, [{name: value} for value in values.names]
    _, examples, codes = np.unique(
        group_rows(*(own.codes for own in columns.values())), return_index=True, return_inverse=True
    )
    return codes, [{name: own.names[own.codes[row]] for name, own in columns.items()} for row in examples]


def dense(rows: np.ndarray, width: int) -> np.ndarray:
    """Return encoded rows, each a count followed by (feature, value) pairs, as a matrix of shape (rows, width)."""
    values = np.zeros((len(rows), width))
    is_used = np.arange(rows.shape[1] // 2) < rows[:, :1]
    values[np.nonzero(is_used)[0], rows[:, 1::2][is_used].astype(int)] = rows[:, 2::2][is_used]
    return values


def taken(attributes: Mapping[str, Ids], visitors: np.ndarray) -> dict[str, Ids]:
    """With only the values that those have."""
    kept = {name: renumber(values.codes[visitors]) for name, values in attributes.items()}
    return {name: Ids(codes, attributes[name].names[used]) for name, (used, codes) in kept.items()}


def _banded(values: Ids) -> Ids:
    """Of many distinct numbers, close ones become one, which moves their features by about a hundredth."""
    if len(values.names) <= _MOST_DISTINCT:
        return values
    numbers = as_numbers(pa.array(values.names, pa.string()))[0]
    order = np.argsort(numbers)[: np.count_nonzero(np.isfinite(numbers))]
    step, stands_for = len(order) // _MOST_DISTINCT + 1, np.arange(len(numbers))
    stands_for[order] = order[np.minimum(np.arange(len(order)) // step * step + step // 2, len(order) - 1)]
    kept, codes = np.unique(stands_for, return_inverse=True)
    return Ids(codes[values.codes], values.names[kept])
