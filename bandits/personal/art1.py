"""Recommends the kind of item that a visitor chooses most, which an ART1 network finds in their history."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clustering import art1
from tlbandit.errors import InputError

from .model import Model, Parts, Training, Visitor

_DEFAULT_VIGILANCE = 0.6  # An item joins a category only if its prototype has this share of the item's features.


class Art1(Model):
    """Recommends the newest items of the visitor's main kind (Tarazona, Chávez and Ferro, 2013).

    An ART1 network clusters the visitor's items by their binary features: genres, decade and age rating. The prototype
    of its largest category is the set of features that all of that category's items share. Then

        score(item) = 1 + its year if it has every feature of the prototype, and otherwise 0

    The one setting is the network's vigilance; see `clustering.art1.Network`.
    """

    name = "art1"
    most_settings = 1
    whole_settings = False
    reads_order = True

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        features_by_item = parts["traits"]
        self._bits: dict[str, int] = {}  # This maps each feature to its bit in a pattern.
        self._patterns = art1.patterns(features_by_item, self._bits)
        self._items_with: dict[str, list[int]] = {feature: [] for feature in self._bits}
        for item, features in enumerate(features_by_item):
            for feature in set(features):
                self._items_with[feature].append(item)

    @classmethod
    def learn(cls, training: Training, *settings: Any) -> Parts:
        """Return each item's features and year, and the vigilance. The network itself is trained for each visitor."""
        features = art1.features(training.items)
        vigilance = settings[0] if settings else _DEFAULT_VIGILANCE
        if vigilance > 1:
            raise InputError(f"art1: the vigilance must be at most 1, not {vigilance}")
        if not any(features):
            raise InputError("art1 needs items with a category, a year or an age rating")
        return {"traits": features, "years": np.array(art1.years(training.items)), "vigilance": vigilance}

    def prototype(self, visitor: Visitor) -> list[str]:
        """Cluster the visitor's history with ART1, and return the features shared by the largest category's items.

        Of equally large categories, the one used most recently wins. The list is empty if no chosen item has features.
        """
        network = art1.Network(self.parts["vigilance"])
        categories = [network.learn(self._patterns[item]) for item in visitor.history if self._patterns[item]]
        if not categories:
            return []
        sizes = np.bincount(categories)
        largest = max(reversed(categories), key=lambda category: sizes[category])
        prototype = network.prototypes[largest]
        return [feature for feature, bit in self._bits.items() if (prototype >> bit) & 1]

    def scores(self, visitor: Visitor) -> np.ndarray | None:
        """Return 1 + year for items that match the visitor's prototype and 0 for others, or None if there is none."""
        features = self.prototype(visitor)
        if not features:
            return None
        items_with_features = np.concatenate([self._items_with[feature] for feature in features])
        matched_counts = np.bincount(items_with_features, minlength=len(self._patterns))
        return np.where(matched_counts == len(features), 1.0 + self.parts["years"], 0.0)

    def reason(self, visitor: Any, item: int, titles: Sequence[str]) -> str:
        """Return a phrase that lists the features of the visitor's main category, or "" if the `item` is not in it."""
        if not visitor.scores()[item]:
            return ""
        return f"in the person's main category: {', '.join(self.prototype(visitor))}"
