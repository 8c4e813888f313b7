"""Simulates a shop that already has a recommender, for trying a bandit on top of it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from bandits.checks import as_count
from tlbandit.errors import InputError

_ITEMS = 60
_CATEGORIES = 5
_BRANDS = 4
_CUSTOMERS = 4_000
_CANDIDATES = 15
_SLOTS = 3
_EARLIER_PURCHASES = 8  # of each customer
_BASE_LOG_ODDS = -4.0
_POSITION_DECAY = 0.75  # Each position gets this share of the clicks of the one before it.
_TEMPERATURE = 0.25  # Today's page is the best candidates after Gumbel noise of this scale is added to their scores.
_START = pd.Timestamp("2026-03-02")
_SECONDS_A_VISIT = 30


class RankerShop:
    """A simulated shop whose ranker scores 15 candidates for each visit of a returning customer, and shows three.

    The ranker knows which categories each customer likes. It does not know which brands they like, and its idea of the
    items' appeal is out of date.

    Args:
        seed: The random seed from which the shop and its customers are drawn.

    Example:
        >>> shop = RankerShop()
        >>> for customer in shop.visits(100):
        ...     candidates = shop.candidates(customer)
        ...     clicked = shop.show(customer, shop.todays_page(candidates))
        >>> shop.export().columns.tolist()
        ['time', 'user', 'item', 'position', 'click', 'candidates']
    """

    def __init__(self, seed: int = 0) -> None:
        rng = self._rng = np.random.default_rng(as_count(seed, "seed"))
        self._ids = [f"sku-{number + 1:03}" for number in range(_ITEMS)]
        self._item_numbers = {item: number for number, item in enumerate(self._ids)}
        self._customers = {f"customer-{number + 1:04}": number for number in range(_CUSTOMERS)}
        # The next four arrays have shape (customers, items).
        by_category = rng.normal(0, 0.8, (_CUSTOMERS, _CATEGORIES))[:, np.arange(_ITEMS) % _CATEGORIES]
        by_brand = rng.normal(0, 0.8, (_CUSTOMERS, _BRANDS))[:, np.arange(_ITEMS) % _BRANDS]
        self._scores = rng.normal(0, 0.4, _ITEMS) + by_category
        self._rates = expit(_BASE_LOG_ODDS + self._scores + by_brand + rng.normal(0, 0.5, _ITEMS))
        liking = 2 * (by_category + by_brand) + rng.gumbel(size=by_brand.shape)
        self._purchases = np.argsort(-liking, axis=1)[:, :_EARLIER_PURCHASES]
        self._rows: list[dict[str, Any]] = []
        self._visit_count = 0

    def visits(self, count: int) -> Iterator[str]:
        """Yield a random customer ID, such as "customer-0042", for each of the next `count` visits."""
        customers = list(self._customers)
        for number in self._rng.integers(_CUSTOMERS, size=as_count(count, "count")):
            yield customers[number]

    def candidates(self, customer: str) -> dict[str, float]:
        """Return the ranker's top 15 items for a `customer` as `{item ID: score}`, best first."""
        scores = self._scores[self._number_of(customer)]
        return {self._ids[item]: round(float(scores[item]), 3) for item in np.argsort(-scores)[:_CANDIDATES]}

    def history(self, customer: str) -> list[str]:
        """Return the items that a `customer` bought before the first visit."""
        return [self._ids[item] for item in self._purchases[self._number_of(customer)]]

    def purchases(self) -> pd.DataFrame:
        """Return all customers' histories, as a table of `user` and `item`."""
        pairs = [(customer, item) for customer in self._customers for item in self.history(customer)]
        return pd.DataFrame(pairs, columns=["user", "item"])

    def todays_page(self, candidates: Mapping[str, float]) -> list[str]:
        """Return the logging policy's page: the IDs of the top three `candidates` after noise is added to scores."""
        noisy_scores = np.array(list(candidates.values())) + _TEMPERATURE * self._rng.gumbel(size=len(candidates))
        items = list(candidates)
        return [items[place] for place in np.argsort(-noisy_scores)[:_SLOTS]]

    def show(self, customer: str, page: Sequence[str], variant: str | None = None) -> list[str]:
        """Show a `page` of items to a `customer`, log it with any A/B test `variant`, and return the clicked items."""
        if unknown := [item for item in page if item not in self._item_numbers]:
            raise InputError(f"the shop has no item {unknown[0]!r}")
        rates = self._rates[self._number_of(customer), [self._item_numbers[item] for item in page]]
        clicks = self._rng.random(len(page)) < rates * _POSITION_DECAY ** np.arange(len(page))
        self._visit_count += 1
        visit = {"time": _START + pd.Timedelta(seconds=_SECONDS_A_VISIT * self._visit_count), "user": customer}
        if variant is not None:
            visit["variant"] = variant
        candidates = [{"item": item, "score": score} for item, score in self.candidates(customer).items()]
        for position, (item, click) in enumerate(zip(page, clicks, strict=True), 1):
            listed = candidates if position == 1 else None
            self._rows.append(visit | {"item": item, "position": position, "click": int(click), "candidates": listed})
        return [item for item, click in zip(page, clicks, strict=True) if click]

    def export(self) -> pd.DataFrame:
        """Return a row for each impression since the last export. A page's first row has its scored `candidates`."""
        rows, self._rows = self._rows, []
        return pd.DataFrame(rows)

    def _number_of(self, customer: str) -> int:
        if customer not in self._customers:
            raise InputError(f"the shop has no customer {customer!r}")
        return self._customers[customer]
