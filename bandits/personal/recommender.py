"""A fitted recommender on the user's own IDs: for serving one visitor, and for saving."""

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


class Recommendation(NamedTuple):
    """One item of `Visit.recommend`.

    Example:
        >>> chosen = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "cake", "tea", "cake", "soap"]})
        >>> model = Recommender.fit("item-knn", chosen)
        >>> model.visit(["tea"]).recommend(1)
        [Recommendation(item='cake', title='cake', reason='goes with tea')]
    """

    item: Hashable
    """Its ID."""
    title: str
    """Or the ID as text, if it has none."""
    reason: str
    """In words for the visitor."""


class Recommender:
    """A model that is fitted once, on who chose what. Make one with `fit` or `load`.

    It never changes, so threads can share it. Each visitor gets a `Visit`.

    Example:
        >>> chosen = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "cake", "tea", "cake", "soap"]})
        >>> model = Recommender.fit("item-knn", chosen)
        >>> model.save("shop.model")
        >>> "tea" in Recommender.load("shop.model")
        True
    """

    def __init__(self, model: Model, items: list, titles: list[str]) -> None:
        self._model, self.items = model, items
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
        """Fit a recommender.

        Args:
            name: Such as `taste` or `svd:10`; docs/recommenders.md lists them.
            interactions: Each row is a `user` who chose an `item`. With a `rating`, `knn` can predict those.
            items: `item`, and perhaps `title`, `category` and `text`. `content` also offers those that no one chose.
            users: `user`, and attributes such as age.
            seed: The same seed gives the same model.
        """
        if (choice := parse_model(name)) is None:
            raise InputError(f"unknown recommender {name!r}; the recommenders are {', '.join(MODELS)}")
        if not {"user", "item"} <= set(getattr(interactions, "columns", ())):
            raise TypeError("interactions must be a DataFrame with the columns user and item")
        if "click" in interactions and not interactions["click"].eq(1).all():
            raise InputError("every row counts as a choice, so drop the rows that were not clicked")
        (user, user_ids), (item, item_ids) = (pd.factorize(interactions[column]) for column in ("user", "item"))
        if not len(user) or min(user.min(), item.min()) < 0:
            raise InputError("interactions must have rows, each with a user and an item")
        details = _details(items, "item", item_ids)
        if choice.kind.offers_unchosen and items is not None:
            item_ids = item_ids.append(pd.Index(items["item"]).difference(item_ids, sort=False))
            details = _details(items, "item", item_ids)
        attributes, shape = None if users is None else _details(users, "user", user_ids), (len(user_ids), len(item_ids))
        ratings = None
        if "rating" in interactions:
            codes, spellings = pd.factorize(interactions["rating"].astype("str").fillna(""))
            ratings = rating_matrix(user, item, np.array(parse_column(spellings))[codes], shape)
        model = choice.fit(Training(binary_matrix(user, item, shape), details, attributes, seed, ratings))
        return cls(model, item_ids.tolist(), column_text(details, "title"))

    def visit(
        self, history: Iterable[Hashable] = (), attributes: Mapping[str, Any] | None = None, seed: int | None = None
    ) -> "Visit":
        """Start on one visitor.

        Args:
            history: All that they are known to have chosen, oldest first. A dict also gives their rating of each.
            attributes: As in the `users` that the model was fitted with.
            seed: For a model that draws at random.
        """
        visitor = self._model.meet(attributes or {}, None if seed is None else [seed])
        visitor.recall([self._row(item) for item in dict.fromkeys(as_list(history, "history"))])
        if isinstance(history, Mapping):
            visitor.ratings = {self._row(item): float(own) for item, own in history.items() if pd.notna(own)}
        return Visit(self, visitor)

    def rules(self) -> pd.DataFrame:
        """What `rules` found: each rule's `group`, `antecedent`, `consequent`, `support` and `confidence`."""
        rows = [
            (
                group,
                [self.items[row] for row in rows],
                self.items[then],
                *measures,
                f"{' and '.join(self._titles[row] for row in rows)} => {self._titles[then]}",
            )
            for group, rows, then, *measures in self._as_rules().listed()
        ]
        return pd.DataFrame(rows, columns=["group", "antecedent", "consequent", "support", "confidence", "rule"])

    def _as_rules(self) -> Rules:
        if not isinstance(self._model, Rules):
            raise InputError(f"only the recommender rules has groups and rules, and this is {self._model.name}")
        return self._model

    def _row(self, item: Hashable) -> int:
        if item not in self._rows:
            raise KeyError(f"item {item!r} is not known to this recommender{spelling_hint(item, self._rows)}")
        return self._rows[item]

    def __contains__(self, item: Hashable) -> bool:
        return item in self._rows

    def save(self, path: FilePath) -> None:
        """Replaces `path` in one step, as `Bandit.save` does."""
        if "described" in self._model.parts:
            raise InputError("a plain-Python policy has no saved form")
        arrays: Arrays = {}
        shapes, values = {}, {}
        for name, part in self._model.parts.items():
            if sparse.issparse(part):
                shapes[name] = part.shape
                arrays |= {f"{name}.{field}": getattr(part.tocsr(), field) for field in ("data", "indices", "indptr")}
            elif isinstance(part, np.ndarray):
                arrays[name] = part
            else:
                values[name] = part
        header = {"kind": "recommender", "model": self._model.name, "items": list(map(ids.encode, self.items))}
        archive.write(path, header | {"titles": self._titles, "sparse": shapes, "values": values}, arrays)

    @classmethod
    def load(cls, path: FilePath) -> "Recommender":
        """The recommender that was saved to `path`."""
        return archive.read(path, "recommender", cls._from_archive)

    @classmethod
    def _from_archive(cls, header: Header, arrays: Arrays) -> "Recommender":
        parts: Parts = arrays | header["values"]
        for name, shape in header["sparse"].items():
            parts[name] = sparse.csr_array(
                tuple(parts.pop(f"{name}.{field}") for field in ("data", "indices", "indptr")), tuple(shape)
            )
            parts[name].check_format(full_check=True)
        model = {**MODELS, PerVisitor.name: PerVisitor}[header["model"]](parts)
        return cls(model, list(map(ids.decode, header["items"])), header["titles"])


class Visit:
    """One visitor's stay, from `Recommender.visit`. It is for one thread at a time.

    Example:
        >>> chosen = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": ["tea", "cake", "tea", "cake", "soap"]})
        >>> model = Recommender.fit("item-knn", chosen)
        >>> visit = model.visit()
        >>> visit.update("cake", 1)
        >>> visit.recommend(1)[0].item
        'tea'
    """

    def __init__(self, recommender: Recommender, visitor: Any) -> None:
        self._recommender, self._visitor = recommender, visitor

    def recommend(self, top: int = 10) -> list[Recommendation]:
        """The `top` best items that the visitor has neither had nor answered."""
        items, titles = self._recommender.items, self._recommender._titles
        rows = self._visitor.top(top) if as_count(top, "top") else ()
        return [Recommendation(items[row], titles[row], self._visitor.reason(row, titles)) for row in rows]

    def predicted_rating(self, item: Hashable) -> float | None:
        """Of the `item`, under `knn` if it was fitted to ratings and a neighbour has rated it."""
        return self._recommender._model.predicted_rating(self._visitor, self._recommender._row(item))

    def group(self) -> str:
        """Under `rules`, the visitor's group of users, as `Recommender.rules` names it."""
        model = self._recommender._as_rules()
        return model.group_names[model.group_of(self._visitor.liked)]

    def update(self, item: Hashable, liked: float) -> None:
        """Whether the visitor `liked` the `item`: 1 or 0. Only the first answer for an item counts."""
        row = self._recommender._row(item)
        if as_reward(liked, None) not in (0, 1):
            raise InputError(f"an answer is 0 or 1, not {liked}")
        if not self._visitor.seen[row]:
            self._visitor.observe(row, bool(liked))


def _details(frame: pd.DataFrame | None, key: str, wanted: pd.Index) -> pd.DataFrame:
    if frame is None:
        return pd.DataFrame(index=range(len(wanted)))
    keyed = frame.set_index(key)
    if not keyed.index.is_unique or 2 * wanted.isin(keyed.index).sum() < min(len(wanted), len(keyed)):
        raise InputError(f"the {key}s must be listed once each, under the same IDs as in the interactions")
    return keyed.reindex(wanted).reset_index(drop=True)
