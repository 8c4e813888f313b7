"""Clusters that the item file already names."""

import pandas as pd

from .clusters import Clusters, column_text

UNCATEGORISED = "(none)"


def by_category(items: pd.DataFrame) -> Clusters:
    """The first of each item's `|`-separated categories. Spellings that differ only in case are one."""
    spellings: dict[str, str] = {}

    def assign(items: pd.DataFrame) -> list[str]:
        firsts = (listed.strip("| ").split("|")[0].strip() for listed in column_text(items, "category"))
        return [spellings.setdefault(first.casefold(), first or UNCATEGORISED) for first in firsts]

    clusters = Clusters.named(assign(items), assign)
    if clusters.names == [UNCATEGORISED]:
        raise ValueError("no item has a category; give an item file with a 'category' column")
    return clusters
