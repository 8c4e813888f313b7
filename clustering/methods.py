"""Parses the name of a clustering, such as "kmeans:17", and fits the method that it names."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tlbandit.errors import InputError, suggest

from .art1 import by_art1
from .categories import by_category, by_column
from .clusters import Clusters
from .own import by_own

# This shows how each kind of clustering is written. K is a number of clusters, and V a vigilance.
_FORMS = {
    "none": "none",
    "category": "category",
    "kmeans": "kmeans:K",
    "lda": "lda:K",
    "column": "column:NAME",
    "art1": "art1:V",
    "vectors": "vectors:K",
    "own": "own:NAME",
    "shuffled": "shuffled:CLUSTERING",
}
MAX_CLUSTERS = 2_000  # A clustering's name may ask for at most this many clusters.


@dataclass(frozen=True)
class Method:
    """A clustering method and its setting, as parsed from a name such as `lda:17`.

    Args:
        kind: The algorithm, such as `lda`.
        setting: The text after the colon, such as `17`, or empty if there is none.
        shuffled: Whether this is the control that keeps that clustering's sizes but assigns the items at random.

    Example:
        >>> print(Method("lda", "17", shuffled=True))
        shuffled:lda:17
    """

    kind: str
    setting: str = ""
    shuffled: bool = False

    @property
    def source(self) -> "Method":
        """Return this method without shuffling, which is the one that a shuffled control takes its sizes from."""
        return replace(self, shuffled=False)

    @property
    def count(self) -> int | None:
        """Return the number of clusters that the name asks for, or None for a method that takes no such number."""
        return int(self.setting) if _FORMS[self.kind].endswith(":K") else None

    def __str__(self) -> str:
        parts = ["shuffled"] if self.shuffled else []
        parts += [part for part in (self.kind, self.setting) if part]
        return ":".join(parts)

    def check(self, item_count: int) -> None:
        """Raise an `InputError` if the method asks for more clusters than `item_count`, or than the limit."""
        if self.count and self.count > item_count:
            raise InputError(f"{self} asks for more clusters than there are items ({item_count:,})")
        if self.count and self.count > MAX_CLUSTERS:
            raise InputError(f"{self} asks for more clusters than the limit of {MAX_CLUSTERS:,}")


def parse_clustering(name: str) -> Method:
    """Return the method that a `name` such as `kmeans:17` stands for, or raise an `InputError` if it is invalid.

    Example:
        >>> parse_clustering("kmeans:17").count
        17
    """
    kind, _, setting = (part.strip() for part in name.partition(":"))
    kind = kind.lower()
    if kind not in _FORMS:
        raise InputError(f"unknown clustering {name!r}: {suggest(kind, _FORMS.values(), 'clusterings')}")
    form = _FORMS[kind]
    if bool(setting) != (":" in form):
        raise InputError(f"clustering {name!r} must be written {form}")
    if kind == "shuffled":
        source = parse_clustering(setting)
        if source.kind == "none":
            raise InputError(f"clustering {name!r} has no clusters to shuffle; try shuffled:category")
        return replace(source, shuffled=True)
    if kind == "art1":
        is_number = re.fullmatch(r"\d*\.?\d+", setting)
        if not (is_number and 0 < float(setting) <= 1):
            raise InputError(f"clustering {name!r}: the vigilance V must be above 0 and at most 1")
    if form.endswith(":K"):
        if not setting.isdecimal() or int(setting) < 1:
            raise InputError(f"clustering {name!r}: K must be a whole number, 1 or more")
        setting = str(int(setting))
    return Method(kind, setting)


def fit(name: object, items: pd.DataFrame, seed: int = 0) -> Clusters:
    """Return the clusters into which the named method groups the items.

    Args:
        name: A method, such as `category` or `kmeans:17`; docs/policies.md lists them. It may also be a mapping from
            each `item` to its cluster, or a scikit-learn estimator, which gets the items' vectors or else embeddings
            of their text.
        items: A table with a row for each item, and any of the columns `title`, `category`, `text`, `tags` and
            `vector`.
        seed: The same seed gives the same clusters.

    Example:
        >>> items = pd.DataFrame({"item": ["alien", "heat", "solaris"], "category": ["sci-fi", "crime", "sci-fi"]})
        >>> fit("category", items).assignment
        ['sci-fi', 'crime', 'sci-fi']
    """
    if not isinstance(name, str | Method):
        return by_own(name, items, seed)
    method = parse_clustering(name) if isinstance(name, str) else name
    if method.kind == "own":
        raise InputError(f"{method.source} is not among this run's own clusterings, which are mappings or estimators")
    method.check(len(items))
    if method.shuffled:
        return fit(method.source, items, seed).shuffled(np.random.default_rng(seed))
    if method.kind == "none":
        return Clusters.named(["all"] * len(items), lambda new_items: ["all"] * len(new_items))
    if method.kind == "category":
        return by_category(items)
    if method.kind == "art1":
        return by_art1(items, float(method.setting))
    if method.kind == "column":
        return by_column(items, method.setting)
    # The other methods are imported only when needed, because scikit-learn and nltk take a second to load.
    if method.kind == "vectors":
        from .vectors import by_vectors

        return by_vectors(items, int(method.setting), seed)
    from .topics import by_text

    return by_text(items, method.kind, int(method.setting), seed)
