"""Wraps a fitted recommender so that it uses the caller's item IDs, serves visitors, and can be saved."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from clustering.clusters import column_text
from tlbandit.errors import InputError
from tlbandit.numbers import parse_column

from ..checks import as_count, as_list, as_reward, spelling_hint
from ..storage import archive, ids
from ..storage.archive import Arrays, FilePath, Header
from .model import Model, Parts, Training, binary_matrix, rating_matrix
from .per_visitor import PerVisitor
from .registry import MODELS, parse_model
from .rules import Rules

_CSR_FIELDS = ("data", "indices", "indptr")  # A sparse matrix is saved as these three arrays.


class Recommendation(NamedTuple):
    """One recommended item with its title and an explanation, as `Visit.recommend` returns it.

    Example:
        >>> chosen = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "cake", "tea", "cake", "soap"]})
        >>> model = Recommender.fit("item-knn", chosen)
        >>> model.visit(["tea"]).recommend(1)
        [Recommendation(item='cake', title='cake', reason='goes with tea')]
    """

    item: Hashable
    """The item's ID, as it was given to `Recommender.fit`."""
    title: str
    """The item's title, or its ID as text if it has no title."""
    reason: str
    """A phrase that tells the visitor why the item is recommended."""


class Recommender:
    """A recommendation model that is fitted once, to which users chose which items. Make one with `fit` or `load`.

    It never changes, so threads can share it. Each visitor gets a `Visit`.

    Example:
        >>> chosen = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "cake", "tea", "cake", "soap"]})
        >>> model = Recommender.fit("item-knn", chosen)
        >>> model.save("shop.model")
        >>> "tea" in Recommender.load("shop.model")
        True
    """

    def __init__(self, model: Model, items: list, titles: list[str]) -> None:
        self._model = model
        self.items = items
        self._titles = [title or str(item) for item, title in zip(items, titles, strict=True)]
        self._rows = {item: row for row, item in enumerate(items)}

    @classmethod
    def fit(
        cls,
        name: str,
        interactions: pd.DataFrame,
        items: pd.DataFrame | None = None,
        users: pd.DataFrame | None = None,
        seed: int = 0,
    ) -> "Recommender":
        """Return a recommender of the named kind, fitted to the users' past choices.

        Args:
            name: The kind of model, such as `taste` or `svd:10`; docs/recommenders.md lists them.
            interactions: A table in which each row says that a `user` chose an `item`. If it has a `rating` column,
                `knn` can predict ratings.
            items: A table with the column `item`, and optionally `title`, `category` and `text`. The `content` model
                also recommends the items in it that no one chose.
            users: A table with the column `user`, and columns of attributes such as age.
            seed: The same seed gives the same model.
        """
        choice = parse_model(name)
        if choice is None:
            raise InputError(f"unknown recommender {name!r}; the recommenders are {', '.join(MODELS)}")
        if not {"user", "item"} <= set(getattr(interactions, "columns", ())):
            raise TypeError("interactions must be a DataFrame with the columns user and item")
        if "click" in interactions and not interactions["click"].eq(1).all():
            raise InputError("every row counts as a choice, so drop the rows that were not clicked")
        user_codes, user_ids = pd.factorize(interactions["user"])
        item_codes, item_ids = pd.factorize(interactions["item"])
        if not len(user_codes) or min(user_codes.min(), item_codes.min()) < 0:  # A missing ID has the code -1.
            raise InputError("interactions must have rows, each with a user and an item")
        catalogue = _rows_for(items, "item", item_ids)
        if choice.kind.offers_unchosen and items is not None:
            unchosen_ids = pd.Index(items["item"]).difference(item_ids, sort=False)
            item_ids = item_ids.append(unchosen_ids)
            catalogue = _rows_for(items, "item", item_ids)
        attributes = None if users is None else _rows_for(users, "user", user_ids)
        shape = (len(user_ids), len(item_ids))
        ratings = None
        if "rating" in interactions:
            rating_codes, rating_texts = pd.factorize(interactions["rating"].astype("str").fillna(""))
            rating_values = np.array(parse_column(rating_texts))[rating_codes]
            ratings = rating_matrix(user_codes, item_codes, rating_values, shape)
        hits = binary_matrix(user_codes, item_codes, shape)
        model = choice.fit(Training(hits, catalogue, attributes, seed, ratings))
        return cls(model, item_ids.tolist(), column_text(catalogue, "title"))

    def visit(
        self, history: Iterable[Hashable] = (), attributes: Mapping[str, Any] | None = None, seed: int | None = None
    ) -> "Visit":
        """Return a new `Visit`, which recommends items to one visitor and learns from their answers.

        Args:
            history: All the items that the visitor is known to have chosen, oldest first. It may be a dict from each
                item to the visitor's rating of it.
            attributes: The visitor's values for the columns of the `users` table that the model was fitted with.
            seed: The seed for a model that picks at random.
        """
        visitor = self._model.meet(attributes or {}, None if seed is None else [seed])
        distinct_items = dict.fromkeys(as_list(history, "history"))
        visitor.recall([self._row(item) for item in distinct_items])
        if isinstance(history, Mapping):
            visitor.ratings = {self._row(item): float(rating) for item, rating in history.items() if pd.notna(rating)}
        return Visit(self, visitor)

    def rules(self) -> pd.DataFrame:
        """Return a table of the association rules that a `rules` model found. Other models raise an `InputError`.

        Its columns are `group`, `antecedent`, `consequent`, `support`, `confidence`, and the `rule` in words.
        """
        rows = []
        for group, antecedent, consequent, support, confidence in self._as_rules().listed():
            antecedent_ids = [self.items[row] for row in antecedent]
            antecedent_titles = " and ".join(self._titles[row] for row in antecedent)
            text = f"{antecedent_titles} => {self._titles[consequent]}"
            rows.append((group, antecedent_ids, self.items[consequent], support, confidence, text))
        return pd.DataFrame(rows, columns=["group", "antecedent", "consequent", "support", "confidence", "rule"])

    def _as_rules(self) -> Rules:
        """Return the underlying model if it is a `rules` model, and otherwise raise an `InputError`."""
        if not isinstance(self._model, Rules):
            raise InputError(f"only the recommender rules has groups and rules, and this is {self._model.name}")
        return self._model

    def _row(self, item: Hashable) -> int:
        """Return the model's number for the item with this ID, or raise a `KeyError` if the ID is unknown."""
        if item not in self._rows:
            raise KeyError(f"item {item!r} is not known to this recommender{spelling_hint(item, self._rows)}")
        return self._rows[item]

    def __contains__(self, item: Hashable) -> bool:
        return item in self._rows

    def save(self, path: FilePath) -> None:
        """Write the recommender to the file `path`. An existing file is replaced atomically."""
        if "described" in self._model.parts:
            raise InputError("a plain-Python policy has no saved form")
        arrays: Arrays = {}
        sparse_shapes = {}
        json_values = {}
        for name, part in self._model.parts.items():
            if sparse.issparse(part):
                sparse_shapes[name] = part.shape
                arrays |= {f"{name}.{field}": getattr(part.tocsr(), field) for field in _CSR_FIELDS}
            elif isinstance(part, np.ndarray):
                arrays[name] = part
            else:
                json_values[name] = part
        header = {
            "kind": "recommender",
            "model": self._model.name,
            "items": [ids.encode(item) for item in self.items],
            "titles": self._titles,
            "sparse": sparse_shapes,
            "values": json_values,
        }
        archive.write(path, header, arrays)

    @classmethod
    def load(cls, path: FilePath) -> "Recommender":
        """Return the recommender that `save` wrote to the file `path`."""
        return archive.read(path, "recommender", cls._from_archive)

    @classmethod
    def _from_archive(cls, header: Header, arrays: Arrays) -> "Recommender":
        """Return the recommender that is rebuilt from a saved file's JSON `header` and its `arrays`."""
        parts: Parts = arrays | header["values"]
        for name, shape in header["sparse"].items():
            csr_arrays = tuple(parts.pop(f"{name}.{field}") for field in _CSR_FIELDS)
            parts[name] = sparse.csr_array(csr_arrays, tuple(shape))
            parts[name].check_format(full_check=True)
        model_classes = {**MODELS, PerVisitor.name: PerVisitor}
        model = model_classes[header["model"]](parts)
        items = [ids.decode(item) for item in header["items"]]
        return cls(model, items, header["titles"])


class Visit:
    """One visitor's session with a recommender, which recommends items to them and learns from their answers.

    `Recommender.visit` makes it. Only one thread may use it at a time.

    Example:
        >>> chosen = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "cake", "tea", "cake", "soap"]})
        >>> model = Recommender.fit("item-knn", chosen)
        >>> visit = model.visit()
        >>> visit.update("cake", 1)
        >>> visit.recommend(1)[0].item
        'tea'
    """

    def __init__(self, recommender: Recommender, visitor: Any) -> None:
        self._recommender = recommender
        self._visitor = visitor

    def recommend(self, top: int = 10) -> list[Recommendation]:
        """Return the `top` best items, best first, leaving out those that the visitor has chosen or answered."""
        items = self._recommender.items
        titles = self._recommender._titles
        rows = self._visitor.top(top) if as_count(top, "top") else ()
        return [Recommendation(items[row], titles[row], self._visitor.reason(row, titles)) for row in rows]

    def predicted_rating(self, item: Hashable) -> float | None:
        """Return the rating that the visitor is expected to give the `item`, or None if it cannot be predicted.

        Only `knn` predicts ratings, and only if it was fitted to ratings and a similar user has rated the item.
        """
        return self._recommender._model.predicted_rating(self._visitor, self._recommender._row(item))

    def group(self) -> str:
        """Return the name of the group of users that a `rules` model puts the visitor in, such as "2" or "2.1".

        The names are those in the table of `Recommender.rules`. Other models raise an `InputError`.
        """
        model = self._recommender._as_rules()
        return model.group_names[model.group_of(self._visitor.liked)]

    def update(self, item: Hashable, liked: float) -> None:
        """Record whether the visitor `liked` the `item`, as 1 or 0. Only the first answer for an item counts."""
        row = self._recommender._row(item)
        if as_reward(liked, None) not in (0, 1):
            raise InputError(f"an answer is 0 or 1, not {liked}")
        if not self._visitor.seen[row]:
            self._visitor.observe(row, bool(liked))


def _rows_for(table: pd.DataFrame | None, id_column: str, wanted_ids: pd.Index) -> pd.DataFrame:
    """Return the row of the `table` for each of the `wanted_ids`, in that order. An unlisted ID gets an empty row.

    If the table repeats an ID, or too few of its IDs match, an `InputError` is raised.
    """
    if table is None:
        return pd.DataFrame(index=range(len(wanted_ids)))
    by_id = table.set_index(id_column)
    if not by_id.index.is_unique or 2 * wanted_ids.isin(by_id.index).sum() < min(len(wanted_ids), len(by_id)):
        raise InputError(f"the {id_column}s must be listed once each, under the same IDs as in the interactions")
    return by_id.reindex(wanted_ids).reset_index(drop=True)
