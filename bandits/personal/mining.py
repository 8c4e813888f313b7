"""Mines association rules, "users who chose all of A also chose c", with Apriori (Agrawal and Srikant, 1994).

    support(A => c)    = the share of the users who chose all of A, and c
    confidence(A => c) = support(A => c) / the share of the users who chose all of A

A is the rule's antecedent, and the single item c is its consequent.
"""

import math
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

# A rule needs at least this support and this confidence, as in Ghobar (2017).
SUPPORT = 0.3
CONFIDENCE = 0.4
# A small group of very active users has millions of frequent itemsets, so the search has three limits.
MOST_ITEMS = 200  # It uses only this many of the most frequent items.
MOST_CANDIDATES = 50_000  # It stops before it would count more itemsets than this,
MOST_CHECKS = 2 * 10**8  # or before the number of itemsets times the number of users would exceed this.
_TOLERANCE = 1e-12  # Confidences that differ by less than this are equal.


class Rule(NamedTuple):
    """An association rule: users who chose every item of the `antecedent` tend to choose the `consequent` too."""

    antecedent: frozenset[int]
    consequent: int
    support: float  # This share of all users chose both the antecedent and the consequent.
    confidence: float  # This share of the antecedent's users chose the consequent.


def mine(rows: sparse.csr_array) -> tuple[list[Rule], bool]:
    """Return the association rules of a 0/1 user-item matrix, and whether a size limit cut the search short.

    A rule is dropped as redundant if a rule with only part of its antecedent predicts the same item as confidently.
    """
    supports, was_cut_short = _frequent_sets(rows)
    itemsets = [itemset for itemset in supports if len(itemset) > 1]
    itemsets.sort(key=lambda itemset: (len(itemset), sorted(itemset)))
    # This maps (antecedent, consequent) to the best confidence of that rule and of all with part of its antecedent.
    best_confidence: dict[tuple[frozenset[int], int], float] = {}
    rules = []
    for itemset in itemsets:
        for consequent in sorted(itemset):
            antecedent = itemset - {consequent}
            confidence = supports[itemset] / supports[antecedent]
            best_of_shorter = max(best_confidence.get((antecedent - {item}, consequent), 0.0) for item in antecedent)
            best_confidence[antecedent, consequent] = max(confidence, best_of_shorter)
            if confidence >= CONFIDENCE - _TOLERANCE and confidence > best_of_shorter + _TOLERANCE:
                rules.append(Rule(antecedent, consequent, supports[itemset], confidence))
    return rules, was_cut_short


def _frequent_sets(rows: sparse.csr_array) -> tuple[dict[frozenset[int], float], bool]:
    """Return the support of each frequent itemset in a 0/1 user-item matrix, and whether a size limit left some out.

    Apriori is run for ever longer itemsets, until there are no longer ones or the next run would be too large.
    """
    with warnings.catch_warnings():  # Importing mlxtend turns on every DeprecationWarning in the process.
        from mlxtend.frequent_patterns import apriori

    user_count, item_count = rows.shape
    item_supports = np.bincount(rows.indices, minlength=item_count) / max(user_count, 1)
    frequent_count = int(np.sum(item_supports >= SUPPORT))
    by_support = np.argsort(-item_supports, kind="stable")
    items = np.sort(by_support[: min(frequent_count, MOST_ITEMS)])
    if len(items) < 2:
        return {}, False

    table = pd.DataFrame(rows[:, items].toarray().astype(bool))
    max_itemsets = min(MOST_CANDIDATES, MOST_CHECKS / user_count)
    length = 2
    while True:
        found = apriori(table, SUPPORT, max_len=length, low_memory=True)
        # Apriori makes a longer candidate from each pair of itemsets that differ only in their last item.
        prefixes = Counter(tuple(sorted(columns))[:-1] for columns in found["itemsets"] if len(columns) == length)
        next_candidates = sum(math.comb(count, 2) for count in prefixes.values())
        if not next_candidates or next_candidates + len(found) > max_itemsets:
            break
        length += 1

    item_of_column = items.tolist()
    itemsets = [frozenset(item_of_column[column] for column in columns) for columns in found["itemsets"]]
    was_cut_short = frequent_count > MOST_ITEMS or next_candidates > 0
    return dict(zip(itemsets, found["support"], strict=True)), was_cut_short
