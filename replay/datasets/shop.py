"""A generated shop, to try the whole way from an event export to a launch where the truth is known."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from bandits.checks import as_count
from tlbandit.errors import InputError, suggest

_CATEGORIES = ("Kitchen", "Garden", "Books", "Toys", "Sport")
_DEVICES, _TRAFFIC, _KEENNESS = np.array(["phone", "desktop", "tablet"]), (0.5, 0.35, 0.15), (-0.15, 0.2, 0.0)
_DEVICE_NUMBERS, _BUYS = {name: number for number, name in enumerate(_DEVICES.tolist())}, 0.3  # of those who click
_PRODUCTIONS = ("uniform", "popular", "personalised")
_START, _VISITORS_A_DAY, _RANDOM_SHARE = np.datetime64("2026-03-02T00:00:00"), 4_000, 0.1


class Shop:
    """Visitors see a page of items. They click by item, device and position, and some who click buy.

    Args:
        items: How many it sells.
        slots: The items on a page.
        production: What fills pages today. `uniform` picks at random; `popular` favours the items that it takes for
            the most clicked; `personalised` does that for each device.
        skill: How well those two know the items, from 0 to 1.
        seed: Which such shop it is.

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
        if not 1 <= as_count(slots, "slots") <= as_count(items, "items") <= 1_000 or not 0 <= skill <= 1:
            raise InputError("a shop has up to 1,000 items, from 1 to that many slots, and a skill from 0 to 1")
        self._rng = rng = np.random.default_rng(as_count(seed, "seed"))
        category = np.arange(items) % len(_CATEGORIES)
        appeal = rng.normal(0, 0.2, len(_CATEGORIES))[category] + rng.normal(0, 0.4, items)
        tastes = appeal + rng.normal(0, 0.3, (len(_DEVICES), items))
        self._rates, self._factors = expit(-3.2 + np.array(_KEENNESS)[:, None] + tastes), 0.75 ** np.arange(slots)
        # What is cheap gets clicked, so the most clicked items are seldom the most lucrative.
        self._prices = np.round(30 * np.exp(rng.normal(0, 0.6, items) - 0.8 * appeal), 2)
        known = tastes if production == "personalised" else np.tile(_TRAFFIC @ tastes, (len(_DEVICES), 1))
        guess = skill * known / known.std() + np.sqrt(1 - skill**2) * rng.standard_normal(items) if items > 1 else known
        self._favour = guess * (0 if production == "uniform" else 1 + 5 * skill**4)
        self._ids = pd.Index([f"sku-{number + 1:03}" for number in range(items)])
        self._numbers = {item: number for number, item in enumerate(self._ids)}
        self.items = pd.DataFrame(
            {"item": self._ids, "category": np.array(_CATEGORIES)[category], "price": self._prices}
        )
        """The catalogue, as an item file."""
        self._met, self._shown = 0, list[tuple[dict[str, Any], np.ndarray, np.ndarray]]()

    def history(self, visitors: int) -> pd.DataFrame:
        """An export of impression, click and purchase events, from so many further `visitors` under production."""
        numbers, device = self._arrive(visitors)
        pages = self._production(device)
        return self._events(numbers, device, pages, self._respond(device, pages))

    def visitors(self, count: int) -> Iterator[dict[str, Any]]:
        """A `count` of further visitors, each as a dict of `user` and `device`."""
        for number, device in zip(*self._arrive(count), strict=True):
            yield {"user": int(number), "device": str(_DEVICES[device])}

    def todays_page(self, visitor: dict[str, Any]) -> list[str]:
        """What production shows the `visitor`."""
        return self._ids[self._production(self._device([visitor]))[0]].tolist()

    def show(self, visitor: dict[str, Any], page: Sequence[str], **columns: str) -> dict[str, float]:
        """The items of the `page` that the `visitor` clicks, with what each brings in. `columns` go into `export`."""
        items = np.array([self._numbers.get(item, -1) for item in page])
        if len(page) != len(self._factors) or items.min() < 0:
            raise InputError(f"a page is {len(self._factors)} of the shop's items, not {page!r:.80}")
        revenue = self._respond(self._device([visitor]), items[None])[0]
        self._shown.append((visitor | columns, items, revenue))
        return {item: own for item, own in zip(page, revenue.tolist(), strict=True) if own >= 0}

    def export(self) -> pd.DataFrame:
        """The events of all that went through `show`."""
        if not self._shown:
            raise InputError("nothing has been shown yet")
        visitors, pages, revenue = zip(*self._shown, strict=True)
        known = pd.DataFrame(visitors)
        events = self._events(known["user"].to_numpy(), self._device(visitors), np.array(pages), np.array(revenue))
        return events.merge(known.drop(columns="device").drop_duplicates("user"), on="user")

    def worth(self, visitors: Sequence[dict[str, Any]], pages: Sequence[Sequence[str]]) -> tuple[float, float]:
        """The true clicks and revenue of an impression, if each of these `visitors` gets that one of the `pages`."""
        items = self._ids.get_indexer(np.ravel(pages)).reshape(len(pages), -1)
        chances = self._rates[self._device(visitors)[:, None], items] * self._factors
        return float(chances.mean()), float(np.mean(chances * self._prices[items])) * _BUYS

    def _device(self, visitors: Sequence[dict[str, Any]]) -> np.ndarray:
        return np.array([_DEVICE_NUMBERS[visitor["device"]] for visitor in visitors])

    def _arrive(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        self._met += as_count(count, "visitors")
        return np.arange(self._met - count, self._met) + 1, self._rng.choice(len(_DEVICES), count, p=_TRAFFIC)

    def _production(self, device: np.ndarray) -> np.ndarray:
        favour = self._favour[device] * (self._rng.random((len(device), 1)) > _RANDOM_SHARE)
        return np.argsort(-favour - self._rng.gumbel(size=favour.shape), axis=1)[:, : len(self._factors)]

    def _respond(self, device: np.ndarray, pages: np.ndarray) -> np.ndarray:
        """[visitor, position]: the revenue, or -1 without a click."""
        rng = self._rng
        clicked = rng.random(pages.shape) < self._rates[device[:, None], pages] * self._factors
        spent = np.round(self._prices[pages] * rng.lognormal(-0.18, 0.6, pages.shape), 2)
        return np.where(clicked, spent * (rng.random(pages.shape) < _BUYS), -1.0)

    def _events(self, numbers: np.ndarray, device: np.ndarray, pages: np.ndarray, revenue: np.ndarray) -> pd.DataFrame:
        found = [np.nonzero(revenue > least) for least in (-2, -1, 0)]
        kind = np.repeat(np.arange(3), [len(rows) for rows, _ in found])
        row, position = np.concatenate(found, axis=1)
        seconds = (numbers[row] - 1) * 86_400 // _VISITORS_A_DAY + np.array([0, 8, 240])[kind]
        events = {
            "time": _START + seconds.astype("timedelta64[s]"),
            "user": numbers[row],
            "device": _DEVICES[device[row]],
            "event": np.array(["impression", "click", "purchase"])[kind],
            "item": self._ids[pages[row, position]],
            "position": position + 1,
            "revenue": np.where(kind == 2, revenue[row, position], np.nan),
        }
        return pd.DataFrame(events).sort_values("time", kind="stable", ignore_index=True)
