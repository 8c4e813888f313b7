"""Simulates a shop whose true click rates are known, for trying every step from an event export to a launch."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from bandits.checks import as_count
from tlbandit.errors import InputError, suggest

_CATEGORIES = ("Kitchen", "Garden", "Books", "Toys", "Sport")
_MAX_ITEMS = 1_000

_DEVICES = np.array(["phone", "desktop", "tablet"])
_DEVICE_NUMBERS = {name: number for number, name in enumerate(_DEVICES.tolist())}
_DEVICE_SHARES = (0.5, 0.35, 0.15)
_DEVICE_LOG_ODDS = (-0.15, 0.2, 0.0)
_BASE_LOG_ODDS = -3.2
_POSITION_DECAY = 0.75  # Each position gets this share of the clicks of the one before it.
_PURCHASE_RATE = 0.3  # This share of the clicks leads to a purchase.

_PRODUCTIONS = ("uniform", "popular", "personalised")
_RANDOM_SHARE = 0.1  # The logging policy fills this share of the pages uniformly at random.

_START = np.datetime64("2026-03-02T00:00:00")
_VISITORS_A_DAY = 4_000
_SECONDS_PER_DAY = 86_400
_EVENTS = np.array(["impression", "click", "purchase"])
_EVENT_DELAYS = np.array([0, 8, 240])  # Each kind of event comes this many seconds after the visitor arrives.
_NO_CLICK = -1.0  # It stands in place of the revenue of an impression that was not clicked.


class Shop:
    """A simulated shop in which each visitor sees one page of items.

    The probability of a click depends on the item, the visitor's device and the position. Some clicks lead to a
    purchase.

    Args:
        items: The number of items that the shop sells.
        slots: The number of items on a page.
        production: The logging policy. `uniform` picks items at random, `popular` favours the items that it estimates
            to be the most clicked, and `personalised` does that separately for each device.
        skill: How accurate the estimates of `popular` and `personalised` are, from 0 to 1.
        seed: The random seed from which the shop and its visitors are drawn.

    Example:
        >>> shop = Shop(slots=2)
        >>> shop.history(visitors=500)["event"].value_counts().index.tolist()
        ['impression', 'click', 'purchase']
    """

    def __init__(
        self, items: int = 30, slots: int = 3, production: str = "popular", skill: float = 0.6, seed: int = 0
    ) -> None:
        if production not in _PRODUCTIONS:
            raise InputError(f"unknown production {production!r}: {suggest(production, _PRODUCTIONS, 'productions')}")
        if not 1 <= as_count(slots, "slots") <= as_count(items, "items") <= _MAX_ITEMS or not 0 <= skill <= 1:
            raise InputError("a shop has up to 1,000 items, from 1 to that many slots, and a skill from 0 to 1")
        rng = np.random.default_rng(as_count(seed, "seed"))
        self._rng = rng
        category = np.arange(items) % len(_CATEGORIES)
        appeal = rng.normal(0, 0.2, len(_CATEGORIES))[category] + rng.normal(0, 0.4, items)
        # This array, the click rates and the logging policy's scores all have shape (devices, items).
        appeal_by_device = appeal + rng.normal(0, 0.3, (len(_DEVICES), items))
        self._rates = expit(_BASE_LOG_ODDS + np.array(_DEVICE_LOG_ODDS)[:, None] + appeal_by_device)
        self._position_bias = _POSITION_DECAY ** np.arange(slots)
        # Cheap items get more clicks, so the most clicked items are seldom the most lucrative.
        self._prices = np.round(30 * np.exp(rng.normal(0, 0.6, items) - 0.8 * appeal), 2)

        if production == "personalised":
            signal = appeal_by_device
        else:
            signal = np.tile(_DEVICE_SHARES @ appeal_by_device, (len(_DEVICES), 1))
        estimate = signal
        if items > 1:
            noise = rng.standard_normal(items)
            estimate = skill * signal / signal.std() + np.sqrt(1 - skill**2) * noise
        inverse_temperature = 0 if production == "uniform" else 1 + 5 * skill**4
        self._logging_scores = estimate * inverse_temperature

        self._ids = pd.Index([f"sku-{number + 1:03}" for number in range(items)])
        self._numbers = {item: number for number, item in enumerate(self._ids)}
        self.items = pd.DataFrame(
            {"item": self._ids, "category": np.array(_CATEGORIES)[category], "price": self._prices}
        )
        """The catalogue, with the columns `item`, `category` and `price`. It can be used as an item file."""
        self._visitor_count = 0
        self._shown: list[tuple[dict[str, Any], np.ndarray, np.ndarray]] = []

    def history(self, visitors: int) -> pd.DataFrame:
        """Simulate that many new `visitors` under the logging policy, and return their events in time order.

        There is a row for each impression, click and purchase, with the columns `time`, `user`, `device`, `event`,
        `item`, `position` and `revenue`.
        """
        users, device = self._draw_visitors(visitors)
        pages = self._draw_logging_pages(device)
        return self._events(users, device, pages, self._draw_revenue(device, pages))

    def visitors(self, count: int) -> Iterator[dict[str, Any]]:
        """Yield `count` new visitors, each as a dict with the keys `user` and `device`."""
        for user, device in zip(*self._draw_visitors(count), strict=True):
            yield {"user": int(user), "device": str(_DEVICES[device])}

    def todays_page(self, visitor: dict[str, Any]) -> list[str]:
        """Draw a page for the `visitor` from the logging policy, and return its item IDs in order of position."""
        page = self._draw_logging_pages(self._device_numbers([visitor]))[0]
        return self._ids[page].tolist()

    def show(self, visitor: dict[str, Any], page: Sequence[str], **columns: str) -> dict[str, float]:
        """Show a `page` of item IDs to the `visitor`, and return the revenue of each item that is clicked.

        A click without a purchase has a revenue of 0. The visit is recorded for `export`, with any further `columns`.
        """
        items = np.array([self._numbers.get(item, -1) for item in page])
        if len(page) != len(self._position_bias) or items.min() < 0:
            raise InputError(f"a page is {len(self._position_bias)} of the shop's items, not {page!r:.80}")
        revenue = self._draw_revenue(self._device_numbers([visitor]), items[None])[0]
        self._shown.append((visitor | columns, items, revenue))
        return {item: amount for item, amount in zip(page, revenue.tolist(), strict=True) if amount >= 0}

    def export(self) -> pd.DataFrame:
        """Return the events of every page passed to `show`, in the form of `history` with any further columns."""
        if not self._shown:
            raise InputError("nothing has been shown yet")
        visitors, pages, revenue = zip(*self._shown, strict=True)
        visits = pd.DataFrame(visitors)
        users = visits["user"].to_numpy()
        events = self._events(users, self._device_numbers(visitors), np.array(pages), np.array(revenue))
        further_columns = visits.drop(columns="device").drop_duplicates("user")
        return events.merge(further_columns, on="user")

    def worth(self, visitors: Sequence[dict[str, Any]], pages: Sequence[Sequence[str]]) -> tuple[float, float]:
        """Return the true expected clicks and revenue per impression, when `visitors` see their respective `pages`."""
        items = self._ids.get_indexer(np.ravel(pages)).reshape(len(pages), -1)
        click_rates = self._rates[self._device_numbers(visitors)[:, None], items] * self._position_bias
        revenue = float(np.mean(click_rates * self._prices[items])) * _PURCHASE_RATE
        return float(click_rates.mean()), revenue

    def _device_numbers(self, visitors: Sequence[dict[str, Any]]) -> np.ndarray:
        """Return the index of each visitor's device in `_DEVICES`, shape (visitors,)."""
        return np.array([_DEVICE_NUMBERS[visitor["device"]] for visitor in visitors])

    def _draw_visitors(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the next `count` user IDs, which run on from 1, and a random device number for each."""
        self._visitor_count += as_count(count, "visitors")
        users = np.arange(self._visitor_count - count, self._visitor_count) + 1
        return users, self._rng.choice(len(_DEVICES), count, p=_DEVICE_SHARES)

    def _draw_logging_pages(self, device: np.ndarray) -> np.ndarray:
        """Draw a page from the logging policy for each visitor's device, as item numbers of shape (visitors, slots).

        Sorting the scores plus Gumbel noise samples items from their softmax without replacement.
        """
        uses_scores = self._rng.random((len(device), 1)) > _RANDOM_SHARE
        scores = self._logging_scores[device] * uses_scores
        ranking = np.argsort(-scores - self._rng.gumbel(size=scores.shape), axis=1)
        return ranking[:, : len(self._position_bias)]

    def _draw_revenue(self, device: np.ndarray, pages: np.ndarray) -> np.ndarray:
        """Draw the visitors' responses to their pages, and return each impression's revenue, shape (visitors, slots).

        It is `_NO_CLICK` (-1) without a click, and 0 for a click without a purchase.
        """
        rng = self._rng
        clicked = rng.random(pages.shape) < self._rates[device[:, None], pages] * self._position_bias
        # The log-normal factor has a mean of 1, so a purchase brings in the item's price on average.
        spent = np.round(self._prices[pages] * rng.lognormal(-0.18, 0.6, pages.shape), 2)
        bought = rng.random(pages.shape) < _PURCHASE_RATE
        return np.where(clicked, spent * bought, _NO_CLICK)

    def _events(self, users: np.ndarray, device: np.ndarray, pages: np.ndarray, revenue: np.ndarray) -> pd.DataFrame:
        """Return a table with a row for each impression, click and purchase in these visits, in time order.

        `users` and `device` have shape (visitors,), and `pages` and `revenue` have shape (visitors, slots).
        """
        shown = np.ones(revenue.shape, bool)
        clicked = revenue > _NO_CLICK
        bought = revenue > 0
        kind, row, position = np.nonzero([shown, clicked, bought])
        seconds = (users[row] - 1) * _SECONDS_PER_DAY // _VISITORS_A_DAY + _EVENT_DELAYS[kind]
        event = _EVENTS[kind]
        events = {
            "time": _START + seconds.astype("timedelta64[s]"),
            "user": users[row],
            "device": _DEVICES[device[row]],
            "event": event,
            "item": self._ids[pages[row, position]],
            "position": position + 1,
            "revenue": np.where(event == "purchase", revenue[row, position], np.nan),
        }
        return pd.DataFrame(events).sort_values("time", kind="stable", ignore_index=True)
