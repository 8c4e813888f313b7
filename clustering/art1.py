"""Clusters items by their genres, decade and age rating with an ART1 network, as Tarazona et al. (2013) do."""

import re
from dataclasses import dataclass, field

import pandas as pd

from tlbandit.errors import InputError

from .categories import categories_of
from .clusters import Clusters, column_text

_AGE_COLUMNS = ("mpaa", "agerating", "certification", "certificate")  # The names that an age rating's column may have.
_YEAR = re.compile(r"\(((?:18|19|20)\d\d)\)\s*$")  # This matches the end of "Alien (1979)".
_CHOICE_BIAS = 0.01  # Because this is above 0, the larger of two prototypes that a pattern contains wins.
_TOLERANCE = 1e-9  # A match that equals the vigilance must pass the test despite rounding errors.


@dataclass
class Network:
    """An ART1 network with fast learning, which clusters binary patterns one by one (Carpenter and Grossberg, 1987).

    Each category has a prototype w. With |.| the number of set bits, a pattern x joins the category that has

        the highest  |x AND w| / (0.01 + |w|)    among those with    |x AND w| >= vigilance * |x|

    That prototype then becomes x AND w. If no category passes the vigilance test, x starts a new one.

    Attributes:
        vigilance: The share of a pattern's features that a prototype must have. A higher one gives more categories.
        prototypes: Each category's prototype. Like a pattern, it is an int with one bit for each feature.
    """

    vigilance: float
    prototypes: list[int] = field(default_factory=list)

    def match(self, pattern: int) -> int | None:
        """Return the number of the category that best fits the `pattern`, or None if none passes the vigilance test."""
        min_overlap = self.vigilance * pattern.bit_count() - _TOLERANCE
        best_score = -1.0
        winner = None
        for category, prototype in enumerate(self.prototypes):
            overlap = (pattern & prototype).bit_count()
            # An empty pattern matches only an empty prototype, because learning it would erase any other.
            if overlap >= min_overlap and (overlap or pattern == prototype):
                score = overlap / (_CHOICE_BIAS + prototype.bit_count())
                if score > best_score:
                    best_score = score
                    winner = category
        return winner

    def learn(self, pattern: int) -> int:
        """Put a `pattern`, given as a bitmask, in the best fitting category or a new one, and return its number."""
        category = self.match(pattern)
        if category is None:
            self.prototypes.append(pattern)
            return len(self.prototypes) - 1
        self.prototypes[category] &= pattern
        return category


def years(items: pd.DataFrame) -> list[int]:
    """Return each item's year, from a `year` column or else a title such as "Alien (1979)". It is 0 if unknown."""
    found = []
    for year, title in zip(_column(items, ("year",)), column_text(items, "title"), strict=True):
        match = _YEAR.search(f"({year[:4]})") or _YEAR.search(title)
        found.append(int(match[1]) if match else 0)
    return found


def features(items: pd.DataFrame) -> list[list[str]]:
    """Return each item's categories, decade and age rating as one list, such as ["crime", "1990s", "rated R"]."""
    rows = zip(categories_of(items), years(items), _column(items, _AGE_COLUMNS), strict=True)
    features_by_item = []
    for categories, year, age_rating in rows:
        item_features = list(categories)
        if year:
            item_features.append(f"{year // 10}0s")
        if age_rating:
            item_features.append(f"rated {age_rating.upper()}")
        features_by_item.append(item_features)
    return features_by_item


def _column(items: pd.DataFrame, names: tuple[str, ...]) -> list[str]:
    """Return the text of the first column with one of the `names`, ignoring case and punctuation, or else all ""."""
    matches = (column for column in items if re.sub(r"[\W_]", "", str(column).lower()) in names)
    return column_text(items, next(matches, ""))


def patterns(listed: list[list[str]], bits: dict[str, int]) -> list[int]:
    """Return each item's list of features in `listed` as a bit mask.

    `bits` maps each feature to the position of its bit. Features that it lacks are added to it.
    """
    masks = []
    for item_features in listed:
        mask = 0
        for feature in item_features:
            mask |= 1 << bits.setdefault(feature, len(bits))
        masks.append(mask)
    return masks


def by_art1(items: pd.DataFrame, vigilance: float) -> Clusters:
    """Return the clusters that an ART1 network finds in one pass over the items, in the order that they are listed."""
    bits: dict[str, int] = {}
    network = Network(vigilance)
    names = [f"art1-{network.learn(pattern) + 1}" for pattern in patterns(features(items), bits)]
    if not bits:
        raise InputError("art1 needs items with a category, a year or an age rating")

    def assign(new_items: pd.DataFrame) -> list[str]:
        """Return each new item's cluster name, without learning. Items that match no cluster share one extra name."""
        new_names = []
        for pattern in patterns(features(new_items), dict(bits)):
            category = network.match(pattern)
            if category is None:
                category = len(network.prototypes)
            new_names.append(f"art1-{category + 1}")
        return new_names

    return Clusters.named(names, assign)
