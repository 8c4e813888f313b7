"""Chooses and encodes the visitor attributes and item features that a contextual model uses in a run.

They pass through the feature encoder of a served bandit, so that a simulation sees what a service would. An encoded
row is sparse: it holds the number of features that are set, then an (index, value) pair for each, then zeros.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bandits import Contextual
from bandits.catalogue import Catalogue
from bandits.features.encoder import FeatureEncoder
from bandits.features.items import ItemEncoder
from bandits.features.statistics import ColumnStatistics
from bandits.features.values import Features, column_key, is_code, read
from bandits.learners.contextual.learner import ContextualLearner
from bandits.learners.contextual.model import bands_of, most_features, slots_for
from bandits.learners.contextual.sampling import VisitorSampler
from clustering.art1 import years
from clustering.categories import categories_of
from clustering.clusters import column_text
from tlbandit.arrays import group_rows, renumber
from tlbandit.errors import InputError, suggest
from tlbandit.names import AVAILABILITY, COUNTED_FROM_OUTCOMES, plain

from ..io.cells import as_numbers
from ..io.table import Ids
from .attributes import typed_values, with_one_notation
from .schema import Role

_MAX_SAMPLED_VISITORS = 4_000  # The feature encoder is fitted to at most this many visitors.
_MAX_DISTINCT_NUMBERS = 1_000  # A column with more distinct values has its numbers binned before they are encoded.
_MAX_CATEGORIES = 500
_MAX_DESCRIBED_ITEMS = 50_000  # In a larger catalogue, the item matrix holds only the categories.
_VECTOR_DECIMALS = 6
# An encoded row starts with three cells: the number of pairs, and the pair (0, 1) for the intercept.
_PAIR_COUNT_CELL = 0
_INTERCEPT_VALUE_CELL = 2
_LEADING_CELLS = 3


def chosen(names: Iterable[str], wanted: Sequence[str], flag: str) -> list[str]:
    """Return those of the column `names` that match the `wanted` ones, ignoring case and punctuation.

    The single name "none" selects no column, unless a column has that name.

    Raises:
        InputError: If a wanted name matches no column. The message cites the command-line option `flag`.
    """
    by_plain_name = {plain(name): name for name in names}
    if [plain(name) for name in wanted] == ["none"] and "none" not in by_plain_name:
        return []
    for name in wanted:
        if plain(name) not in by_plain_name:
            hint = suggest(name, by_plain_name.values(), "columns") if by_plain_name else "there are none"
            raise InputError(f"{flag} {name}: no such column; {hint}")
    return list(dict.fromkeys(by_plain_name[plain(name)] for name in wanted))


def item_columns(items: pd.DataFrame) -> dict[str, list]:
    """Return a catalogue's possible features by name, each as a list of the items' values as a service would pass them.

    The ID, the availability dates and copies of other columns are left out. A `year` is added if any item has one, in
    a column or in its title. If there is a `text` column, the titles only fill its empty cells.
    """
    columns: dict[str, list] = {}
    availability_names = {name for names in AVAILABILITY.values() for name in names}
    for name in items.columns.drop(["item", "title", "text"], errors="ignore"):
        is_copy = any(items[name].equals(items[other]) for other in ("title", "text", *columns) if other in items)
        if not is_copy and plain(name) not in availability_names:
            columns[name] = with_one_notation(items[name].tolist())
    if "category" in columns:
        columns["category"] = categories_of(items)
    if "vector" in columns:
        columns["vector"] = [
            vector.astype(float).round(_VECTOR_DECIMALS).tolist() if np.ndim(vector) else None
            for vector in columns["vector"]
        ]
    item_years = years(items)
    if any(item_years):
        columns = {name: values for name, values in columns.items() if plain(name) != "year"}
        columns["year"] = [year or None for year in item_years]
    if "text" in items:
        titles = column_text(items, "title")
        texts = column_text(items, "text")
        columns["text"] = [text or title for title, text in zip(titles, texts, strict=True)]
    elif "title" in items:
        columns["title"] = column_text(items, "title")
    return columns


def as_served(values: Ids) -> Ids:
    """Return a column with numbers such as "1,5" rewritten with a point, as a service would pass them.

    The rows keep their codes.
    """
    return Ids(values.codes, np.array(with_one_notation(values.names), object))


class Pool(NamedTuple):
    """The visitors that a simulator draws from, numbered from 0.

    Attributes:
        rows: Each visitor's encoded features, shape (visitors, row length).
        attributes: The data set's attribute columns, by name.
        origin: Each visitor's index in those columns, shape (visitors,).
        pair_values: Each item's features as each visitor's candidate, shape (visitors, items, features), if any.
    """

    rows: np.ndarray
    attributes: Mapping[str, Ids]
    origin: np.ndarray
    pair_values: np.ndarray | None = None

    def visitor(self, number: int) -> dict[str, Any]:
        """Return one visitor's attributes by name, with numbers as floats and with missing values left out."""
        cells = {name: values.names[values.codes[self.origin[number]]] for name, values in self.attributes.items()}
        return typed_values(cells)


class _ItemColumns(NamedTuple):
    """The item columns that a model may use, by name, and the names of those left out because they leak the outcome."""

    usable: dict[str, list]
    leaking: list[str]


class _FittedEncoder(NamedTuple):
    """The visitors' feature encoder, the column statistics it was fitted to, and how many visitors those cover."""

    encoder: FeatureEncoder
    statistics: ColumnStatistics
    sample_size: int


class Inputs:
    """The visitor attributes and item features that a contextual model uses, and their encoding.

    Attributes:
        ids: The item IDs, in the order of the catalogue.
        visitors: The number of visitors, or 1 if there are no attributes.
    """

    def __init__(
        self,
        items: pd.DataFrame,
        attributes: Mapping[str, Ids],
        wanted_attributes: Sequence[str] | None = None,
        wanted_features: Sequence[str] | None = None,
        roles: Mapping[str, Role] | None = None,
    ) -> None:
        """Select the columns that the model may use.

        Args:
            items: The catalogue, with a row for each item.
            attributes: Columns with a value for each visitor, which is a log's row, a user or a synthetic visitor.
            wanted_attributes: The attributes that the user chose, or None for all those that are context.
            wanted_features: The item columns that the user chose, or None for all that do not leak the outcome.
            roles: What each attribute of a log describes. Without it, every attribute is context.
        """
        self._items = items
        self._wanted_features = wanted_features
        self.ids: list[str] = items["item"].tolist()
        if wanted_attributes is None:
            roles = roles or dict.fromkeys(attributes, Role.CONTEXT)
            names = [name for name, role in roles.items() if role is Role.CONTEXT]
            self._not_context = [name for name, role in roles.items() if role in (Role.ITEM, Role.TIME, Role.OUTCOME)]
        else:
            names = chosen(attributes, wanted_attributes, "--attribute")
            self._not_context = []
        self._context = {name: as_served(values) for name, values in attributes.items() if name in names}
        self.visitors = len(next(iter(attributes.values())).codes) if attributes else 1

    @cached_property
    def _item_columns(self) -> _ItemColumns:
        """Return the item columns that a model may use, and the names of those left out for leaking the outcome.

        They are the user's choice, or by default all but those named like a count of outcomes.
        """
        columns = item_columns(self._items)
        if self._wanted_features is not None:
            names = chosen(columns, self._wanted_features, "--feature")
            return _ItemColumns({name: columns[name] for name in names}, leaking=[])
        leaking = [name for name in columns if COUNTED_FROM_OUTCOMES.search(name.casefold())]
        usable = {name: values for name, values in columns.items() if name not in leaking}
        return _ItemColumns(usable, leaking)

    @cached_property
    def features(self) -> list[Features]:
        """Return a dict of features for each item, in the order of `ids`, with missing values left out."""
        columns = self._item_columns.usable
        return [
            {name: values[item] for name, values in columns.items() if values[item] not in ("", None, [])}
            for item in range(len(self.ids))
        ]

    @cached_property
    def _item_encoder(self) -> ItemEncoder:
        """Return the encoder of the items' features, fitted without any clusters."""
        return ItemEncoder.fit(self.features)

    @cached_property
    def feature_names(self) -> list[str]:
        """Return the names of the item columns that yield at least one feature that tells items apart."""
        encoded_columns = set(self._item_encoder.columns)
        return [name for name in self._item_columns.usable if name in encoded_columns]

    @cached_property
    def _fitted(self) -> _FittedEncoder:
        """Return the feature encoder for the visitors' attributes, fitted to a fixed random sample of visitors."""
        sample_size = min(self.visitors, _MAX_SAMPLED_VISITORS) if self._context else 0
        sample = np.random.default_rng(0).choice(self.visitors, sample_size, replace=False)
        varying = {
            name: values.names[values.codes[sample]] for name, values in self._context.items() if _varies(values)
        }
        statistics = ColumnStatistics()
        for cells in zip(*varying.values(), strict=True):
            visitor = dict(zip(varying, cells, strict=True))
            statistics.observe(read(visitor, statistics.names))
        max_features = most_features(slots_for(len(self.ids)))
        return _FittedEncoder(statistics.encoder(FeatureEncoder(), max_features), statistics, sample_size)

    @cached_property
    def attributes(self) -> dict[str, Ids]:
        """Return the attribute columns that the encoder uses, by name. It does not use IDs or constant columns."""
        rules = self._fitted.encoder.rules
        encoded_names = {self._fitted.statistics.names[key] for key in rules}
        # A column of vectors is encoded as one column for each component, named "name#1", "name#2" and so on.
        return {
            name: values
            for name, values in self._context.items()
            if column_key(name) in rules or f"{name}#1" in encoded_names
        }

    def pool(self, visitors: np.ndarray) -> Pool:
        """Return a `Pool` of the visitors with these indexes, for a simulator to draw from."""
        if not self.attributes:  # All visitors are then alike.
            visitors = np.zeros_like(visitors)
        return Pool(self.encode(visitors), self.attributes, visitors)

    def encode(self, visitors: np.ndarray) -> np.ndarray:
        """Return the encoded rows of the visitors with these indexes, as float32 of shape (visitors, row length).

        A row holds a count followed by that many (feature, value) pairs. `dense` turns the rows into a matrix.
        """
        return encode(self._fitted.encoder, taken(self.attributes, visitors), len(visitors))

    @property
    def says_more_than_a_clustering(self) -> bool:
        """Return whether there is any visitor attribute, or any item feature beyond a single category for each item."""
        extra_features = set(self.feature_names)
        if all(len(item.get("category", ())) <= 1 for item in self.features):
            extra_features.discard("category")
        return bool(self.attributes or extra_features)

    @property
    def not_known_beforehand(self) -> list[str]:
        """Return the names of the columns that are left out because they are not context known before a decision.

        They are the attributes that describe the item, the time or the outcome, and item columns that count outcomes.
        """
        return [*self._not_context, *self._item_columns.leaking]

    @property
    def uninformative(self) -> list[str]:
        """Return the sorted names of the context columns that the encoder does not use, such as IDs and constants."""
        return sorted(self._context.keys() - self.attributes.keys())

    @cached_property
    def categories(self) -> np.ndarray:
        """Return a code for each item's first category, shape (items,), with 0 for the commonest.

        The code is -1 if the item has no category, is alone in it, or the category is not among the 500 commonest.
        """
        if "category" not in self._items:
            return np.full(len(self.ids), -1)
        first_category = pd.Series([names[0] if names else None for names in categories_of(self._items)], dtype=object)
        sizes = first_category.value_counts()
        common_categories = sizes.index[sizes > 1][:_MAX_CATEGORIES]
        return common_categories.get_indexer(first_category)

    @cached_property
    def item_matrix(self) -> tuple[sparse.csr_array, np.ndarray]:
        """Return the items' design matrix, shape (items, features), and a group code for each feature.

        Features that come from the same column share a group. The matrix has no intercept, and its last features are
        a one-hot encoding of `categories`, if there are at least two.
        """
        item_count = len(self.ids)
        blocks = [sparse.csr_array((item_count, 0))]
        groups: list[int] = []
        has_other_columns = any(name != "category" for name in self._item_columns.usable)
        if has_other_columns and item_count <= _MAX_DESCRIBED_ITEMS:
            features = [{name: item[name] for name in item if name != "category"} for item in self.features]
            item_encoder = ItemEncoder.fit(features)
            matrix = dense(item_encoder.rows(features), len(item_encoder.columns))
            blocks.append(sparse.csr_array(matrix[:, 1:]))  # Feature 0 is the intercept.
            source_columns = np.array(item_encoder.columns[1:], object)
            groups += pd.factorize(source_columns)[0].tolist()
        category_count = int(self.categories.max()) + 1
        if category_count > 1:
            items = np.flatnonzero(self.categories >= 0)
            cells = (items, self.categories[items])
            blocks.append(sparse.csr_array((np.ones(len(items)), cells), shape=(item_count, category_count)))
            category_group = len(groups)
            groups += [category_group] * category_count
        return sparse.hstack(blocks, "csr"), np.array(groups, int)

    def learner(
        self,
        policy: Contextual,
        labels: np.ndarray | None,
        slate: int,
        scale: float | None,
        candidate_keys: Sequence[int] = (),
    ) -> ContextualLearner:
        """Return a new contextual learner that has the items' features and the fitted encoder, but no rewards yet.

        Args:
            policy: The settings of the contextual policy.
            labels: Each item's cluster, shape (items,), or None for no clusters.
            slate: The number of items on a page.
            scale: The factor that turns a stored reward back into an amount, or None if the rewards are clicks.
            candidate_keys: The keys of the features that the candidates of a request have.
        """
        clusters = None if labels is None else dict(zip(self.ids, labels.tolist(), strict=True))
        features_by_id = dict(zip(self.ids, self.features, strict=True))
        catalogue = Catalogue.of(self.ids, clusters, features_by_id)
        item_encoder = self._item_encoder if labels is None else None  # Otherwise the cluster is a further feature.
        learner = ContextualLearner.start(policy, catalogue, 0, scale, item_encoder)
        statistics = ColumnStatistics.from_dict(self._fitted.statistics.to_dict())  # The learner updates its own copy.
        learner.sampler = VisitorSampler(statistics, self._fitted.sample_size)
        learner.model.stays_dense = True
        encoder = FeatureEncoder(self._fitted.encoder.rules, bands_of(slate)).with_candidate_keys(candidate_keys)
        learner.use(learner.model.rearranged(encoder))
        learner.model.refit()
        return learner


def _varies(values: Ids) -> bool:
    """Return whether a column has different values in at least two rows."""
    return bool(np.ptp(values.codes))


def encode(encoder: FeatureEncoder, attributes: Mapping[str, Ids], count: int) -> np.ndarray:
    """Encode the `attributes` of `count` visitors, and return their sparse rows as float32, shape (count, row length).

    A row holds the number of features that are set, then an (index, value) pair for each, then zeros. The first pair is
    the intercept, (0, 1). Each distinct value goes once through the feature `encoder`, as it would in a service.
    """
    # Columns whose names differ only in spelling, such as `device_type` and `deviceType`, are one attribute.
    columns_by_attribute = defaultdict[int, dict[str, Ids]](dict)
    for name, values in attributes.items():
        columns_by_attribute[column_key(name)][name] = values if is_code(name) else _binned(values)
    lookups = []
    for columns in columns_by_attribute.values():
        codes, combinations = _distinct_combinations(columns)
        lookups.append((_encoded_pairs(encoder, combinations), codes))

    row_length = _LEADING_CELLS + sum(pairs.shape[1] for pairs, _ in lookups)
    rows = np.zeros((count, row_length), np.float32)
    cells = rows.ravel()  # This is a view of `rows`, and one index into it is faster than two.
    row_starts = np.arange(count) * row_length
    next_free = row_starts + _LEADING_CELLS
    for pairs, codes in lookups:
        for column in range(0, pairs.shape[1], 2):
            feature_indexes = pairs[:, column][codes]
            cells[next_free] = feature_indexes
            cells[next_free + 1] = pairs[:, column + 1][codes]
            next_free += 2 * (feature_indexes > 0)  # A pair of zeros is padding, which the next pair overwrites.
    rows[:, _PAIR_COUNT_CELL] = (next_free - row_starts) // 2
    rows[:, _INTERCEPT_VALUE_CELL] = 1
    return rows


def _encoded_pairs(encoder: FeatureEncoder, visitors: Sequence[Mapping[str, str]]) -> np.ndarray:
    """Return each visitor's (feature index, value) pairs end to end and padded with zeros, shape (visitors, cells)."""
    entries_by_visitor = [encoder.pairs(encoder.rounded(read(visitor))) for visitor in visitors]
    width = max(map(len, entries_by_visitor), default=0)
    pairs = np.zeros((len(visitors), width), np.float32)
    for row, entries in zip(pairs, entries_by_visitor, strict=True):
        row[: len(entries)] = entries
    return pairs


def _distinct_combinations(columns: Mapping[str, Ids]) -> tuple[np.ndarray, list[dict[str, str]]]:
    """Return a code for each row's combination of values in `columns`, and for each code those values by column."""
    if len(columns) == 1:
        [(name, values)] = columns.items()
        return values.codes, [{name: value} for value in values.names]
    groups = group_rows(*(values.codes for values in columns.values()))
    _, first_rows, codes = np.unique(groups, return_index=True, return_inverse=True)
    combinations = [{name: values.names[values.codes[row]] for name, values in columns.items()} for row in first_rows]
    return codes, combinations


def dense(rows: np.ndarray, width: int) -> np.ndarray:
    """Return encoded rows, each a count followed by (feature, value) pairs, as a matrix of shape (rows, width)."""
    pair_counts = rows[:, :1]
    feature_indexes = rows[:, 1::2]
    feature_values = rows[:, 2::2]
    is_used = np.arange(rows.shape[1] // 2) < pair_counts
    row_of_pair = np.nonzero(is_used)[0]
    matrix = np.zeros((len(rows), width))
    matrix[row_of_pair, feature_indexes[is_used].astype(int)] = feature_values[is_used]
    return matrix


def taken(attributes: Mapping[str, Ids], visitors: np.ndarray) -> dict[str, Ids]:
    """Return the attribute columns at the indexes `visitors`, recoded to list only the values that occur there."""
    selected = {}
    for name, values in attributes.items():
        old_codes, new_codes = renumber(values.codes[visitors])
        selected[name] = Ids(new_codes, values.names[old_codes])
    return selected


def _binned(values: Ids) -> Ids:
    """Return a column with its distinct numbers cut into at most 1,000 bins by rank, each replaced by its middle one.

    This makes encoding faster, and moves a feature by about 0.01. Text, and a column with few values, are unchanged.
    """
    if len(values.names) <= _MAX_DISTINCT_NUMBERS:
        return values
    numbers = as_numbers(values.names)
    number_count = np.count_nonzero(np.isfinite(numbers))
    code_by_rank = np.argsort(numbers)[:number_count]  # Text is NaN here, which sorts last.
    bin_size = number_count // _MAX_DISTINCT_NUMBERS + 1
    bin_starts = np.arange(number_count) // bin_size * bin_size
    middle_ranks = np.minimum(bin_starts + bin_size // 2, number_count - 1)
    replacement = np.arange(len(numbers))
    replacement[code_by_rank] = code_by_rank[middle_ranks]
    kept_codes, new_codes = np.unique(replacement, return_inverse=True)
    return Ids(new_codes[values.codes], values.names[kept_codes])
