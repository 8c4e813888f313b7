"""Recommends by association rules that are mined within groups of similar users, as Ghobar (2017) does."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .features import category_matrix
from .mining import Rule, mine
from .model import Model, Parts, Training, Visitor, sample_rows

_MAX_KMEANS_ROWS = 5_000  # k-means is fitted to a sample of at most this many rows.
_MAX_ELBOW_CLUSTERS = 10  # The elbow method tries from 1 to this many clusters.
_MAX_CLUSTERS = 100  # A setting that asks for more clusters gets this many.
_MAX_CATEGORIES = 200  # Items are clustered by this many of the commonest categories.
_MIN_GROUP_SIZE = 4  # In a smaller group, one user alone would give a rule enough support.
_CATEGORIES_IN_A_REASON = 2  # An explanation describes a cluster of items by this many categories.
_NO_PARENT = -1  # This is the parent of a group that is not a subgroup.


class _Group(NamedTuple):
    """A k-means cluster of users, within which association rules are mined."""

    centre: np.ndarray  # This is the centroid, shape (items,).
    parent: int  # This is the index of the group that it was split from, or `_NO_PARENT`.
    hits: sparse.csr_array  # These are its users' rows of the user-item matrix.


class Rules(Model):
    """Recommends by the association rules of the visitor's group of users (Ghobar, 2017, chapter 4).

    k-means groups the users by their 0/1 rows of choices, and Apriori mines rules in each group. A group without rules
    is split once more, into subgroups. A rule fires if the visitor has chosen every item of its antecedent. Then

        score(i) = 1 + the highest support * confidence of the fired rules that recommend i, if there are any
                   1, if i is in the k-means cluster of items whose categories are nearest to the visitor's
                   0, otherwise

    The three settings are the numbers of groups, subgroups and item clusters. The elbow method finds any left out.
    """

    name = "rules"
    most_settings = 3

    @classmethod
    def learn(cls, training: Training, *settings: Any) -> Parts:
        """Group the users, mine each group's rules, cluster the items, and return all of this as named arrays.

        The rules of all groups are in one list, and those of group g start at index `first_rules[g]`.
        """
        group_count, subgroup_count, cluster_count = (*settings, None, None, None)[:3]
        hits = training.hits
        groups = _split_users(hits, group_count, _NO_PARENT, training.seed)
        rules_by_group: list[list[Rule]] = []
        groups_cut_short = 0
        for index, group in enumerate(groups):  # Subgroups are appended to the list, so the loop reaches them too.
            size = group.hits.shape[0]
            group_rules, was_cut_short = mine(group.hits) if size >= _MIN_GROUP_SIZE else ([], False)
            rules_by_group.append(group_rules)
            groups_cut_short += was_cut_short
            if not group_rules and group.parent == _NO_PARENT and size >= 2 * _MIN_GROUP_SIZE:
                groups.extend(_split_users(group.hits, subgroup_count, index, training.seed))
        rules = [rule for group_rules in rules_by_group for rule in group_rules]

        categories, category_names = category_matrix(training.items, most=_MAX_CATEGORIES)
        if category_names:
            cluster_centres, clusters = _kmeans(categories, cluster_count, training.seed)
        else:
            cluster_centres = np.zeros((0, 0))
            clusters = np.zeros(0, int)
        return {
            "centres": np.array([group.centre for group in groups]),
            "parents": np.array([group.parent for group in groups]),
            "first_rules": np.cumsum([0, *map(len, rules_by_group)]),
            "antecedents": _antecedent_matrix(rules, hits.shape[1]),
            "consequents": np.array([rule.consequent for rule in rules], np.int64),
            "measures": np.array([(rule.support, rule.confidence) for rule in rules]).reshape(-1, 2),
            "bounded": groups_cut_short,
            "categories": categories,
            "category_names": category_names,
            "cluster_centres": cluster_centres,
            "clusters": clusters,
        }

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self._squared_norms = np.square(parts["centres"]).sum(axis=1)
        self._antecedents_by_group = [parts["antecedents"][start:end] for start, end in pairwise(parts["first_rules"])]

    @property
    def caveat(self) -> str:
        """Return a warning that says in how many groups a size limit cut Apriori short, or "" if it never did."""
        groups_cut_short = self.parts["bounded"]
        if not groups_cut_short:
            return ""
        return (
            f"rules: Apriori was cut short in {groups_cut_short} of {len(self.parts['centres'])} groups, which keep "
            "only their shorter rules."
        )

    @cached_property
    def group_names(self) -> list[str]:
        """Return the name of each group of users, such as "2" for the second group and "2.1" for its first subgroup."""
        parents = self.parts["parents"].tolist()
        numbers = [parents[:group].count(parent) + 1 for group, parent in enumerate(parents)]
        return [
            str(number) if parent == _NO_PARENT else f"{numbers[parent]}.{number}"
            for number, parent in zip(numbers, parents, strict=True)
        ]

    def listed(self) -> Iterator[tuple[str, list[int], int, float, float]]:
        """Return an iterator of (group name, antecedent items, consequent, support, confidence) for each rule."""
        groups = np.repeat(self.group_names, np.diff(self.parts["first_rules"])).tolist()
        matrix = self.parts["antecedents"]
        antecedents = [matrix.indices[start:end].tolist() for start, end in pairwise(matrix.indptr)]
        consequents = self.parts["consequents"].tolist()
        supports, confidences = self.parts["measures"].T.tolist()
        return zip(groups, antecedents, consequents, supports, confidences, strict=True)

    def group_of(self, liked: np.ndarray) -> int:
        """Return the index of the user group nearest to a visitor who chose the `liked` items.

        If that group was split, the index is that of its nearest subgroup.
        """
        # This is the squared distance to each centre, minus the visitor's squared norm, which is the same for all.
        distances = self._squared_norms - 2 * self.parts["centres"][:, liked].sum(axis=1)
        group = _NO_PARENT
        for _ in range(2):  # The first step finds the group, and the second its subgroup.
            children = np.flatnonzero(self.parts["parents"] == group)
            if len(children):
                group = children[distances[children].argmin()]
        return group

    def fired(self, liked: np.ndarray) -> np.ndarray:
        """Return the indexes of the rules of the visitor's group whose whole antecedent is among the `liked` items."""
        group = self.group_of(liked)
        antecedents = self._antecedents_by_group[group]
        is_liked = np.zeros(len(self.by_popularity), np.float32)
        is_liked[liked] = 1
        lengths = np.diff(antecedents.indptr)
        fires = antecedents @ is_liked == lengths
        return self.parts["first_rules"][group] + np.flatnonzero(fires)

    def _strengths(self, rules: np.ndarray) -> np.ndarray:
        """Return support times confidence for each of the `rules`, which are given by their indexes."""
        return self.parts["measures"][rules].prod(axis=1)

    def _nearest_cluster(self, liked: np.ndarray) -> int | None:
        """Return the item cluster nearest to the `liked` items' mean categories, or None if they have none."""
        liked_categories = self.parts["categories"][liked]
        if not liked_categories.nnz:
            return None
        distances = np.square(self.parts["cluster_centres"] - liked_categories.mean(axis=0)).sum(axis=1)
        return int(distances.argmin())

    def scores(self, visitor: Visitor) -> np.ndarray | None:
        """Return each item's score for the visitor, shape (items,), or None if they have chosen nothing.

        It is above 1 if a rule recommends the item, 1 if the item is in the visitor's nearest item cluster, or else 0.
        """
        if not visitor.history:
            return None
        scores = np.zeros(len(visitor.seen))
        cluster = self._nearest_cluster(visitor.liked)
        if cluster is not None:
            scores[self.parts["clusters"] == cluster] = 1.0
        fired = self.fired(visitor.liked)
        np.maximum.at(scores, self.parts["consequents"][fired], 1 + self._strengths(fired))
        return scores

    def reason(self, visitor: Any, item: int, titles: Sequence[str]) -> str:
        """Return a phrase with the strongest rule or else the item cluster that led to the `item`, or "" if neither."""
        parts = self.parts
        score = visitor.scores()[item]
        if score > 1:
            fired = self.fired(visitor.liked)
            rules_for_item = fired[parts["consequents"][fired] == item]
            rule = rules_for_item[self._strengths(rules_for_item).argmax()]
            support, confidence = parts["measures"][rule]
            antecedent = " and ".join(titles[other] for other in parts["antecedents"][[rule]].indices)
            return f"rule: follows {antecedent} (support {support:.2f}, confidence {confidence:.2f})"
        if score:
            centre = parts["cluster_centres"][parts["clusters"][item]]
            main_columns = np.argsort(-centre)[:_CATEGORIES_IN_A_REASON]
            main_categories = ", ".join(
                parts["category_names"][column] for column in main_columns if centre[column] > 1e-6
            )
            return f"no rule, so the nearest cluster of items: {main_categories}"
        return ""


def _split_users(hits: sparse.csr_array, count: int | None, parent: int, seed: int) -> list[_Group]:
    """Split the users in `hits` into `count` groups by k-means, and return them as children of the group `parent`."""
    centres, labels = _kmeans(hits, count, seed)
    return [_Group(centre, parent, hits[labels == label]) for label, centre in enumerate(centres)]


def _antecedent_matrix(rules: list[Rule], item_count: int) -> sparse.csr_array:
    """Return a 0/1 matrix of shape (rules, items) that marks the items of each rule's antecedent."""
    row_starts = np.cumsum([0, *(len(rule.antecedent) for rule in rules)])
    columns = np.array([item for rule in rules for item in sorted(rule.antecedent)], np.int32)
    return sparse.csr_array((np.ones(len(columns), np.float32), columns, row_starts), (len(rules), item_count))


def _kmeans(rows: sparse.csr_array, count: int | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Cluster the `rows` by k-means, and return the centres, shape (clusters, columns), and each row's label.

    If `count` is None, the elbow method picks it: the k whose inertia lies furthest below the straight line from the
    inertia at k = 1 to that at k = 10.
    """
    from clustering.vectors import fit_kmeans

    # scikit-learn takes only sparse matrices with 32-bit indexes.
    rows = sparse.csr_array((rows.data, rows.indices.astype(np.int32), rows.indptr.astype(np.int32)), rows.shape)
    sample = sample_rows(rows, _MAX_KMEANS_ROWS, seed)
    if count is None:
        largest_k = min(_MAX_ELBOW_CLUSTERS, sample.shape[0])
        inertias = np.array([fit_kmeans(sample, k, seed, starts=1).inertia_ for k in range(1, largest_k + 1)])
        straight_line = np.linspace(inertias[0], inertias[-1], len(inertias))
        count = int((straight_line - inertias).argmax()) + 1
    kmeans = fit_kmeans(sample, min(count, sample.shape[0], _MAX_CLUSTERS), seed)
    return kmeans.cluster_centers_, kmeans.predict(rows)
