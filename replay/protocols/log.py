"""Impressions with a click column: a replicate resamples the rows."""

import numpy as np

from ..data.dataset import Dataset
from ..outcome import Outcome
from .bootstrap import Bootstrap, cut_windows
from .impressions import Impressions, propensities
from .interactions import renumber

# Telling an item that is half again as good as the rest, at 5% error and 80% power: (2.8 / 0.5)^2.
_CLICKS_AN_ITEM = 31
_FEWEST_CLICKS = 100


class Support:
    """How much a log can say."""

    def __init__(self, dataset: Dataset) -> None:
        events = dataset.events
        chances, note = propensities(events)
        self.rows, self.clicks = len(chances), float(events["click"].sum(dtype=float))
        self.effective_rows = float(np.sum(1 / chances) ** 2 / np.sum(chances**-2.0))
        self.items, self.never_logged = len(dataset.items), int(np.sum(dataset.popularity == 0))
        self.summary = f"{self.rows:,} impressions, {self.clicks:,.0f} clicks, {self.items:,} items"
        self.assumptions = [note] if note else []
        self.notes = list(self.assumptions)
        self.notes.append(
            f"Support: the effective sample size is {self.effective_rows:,.0f} of {self.rows:,} rows, and "
            f"{self.never_logged:,} items were never logged."
        )

        if self.never_logged > 0.05 * self.items:
            self.notes.append(
                "So many items were never logged that a uniform pick, and any policy that tries them, is "
                "hard to judge. "
                "To compare policies on the logged items alone, take the others out of the item file.",
            )

    def objection(self, shows_gain: bool) -> str:
        effective_clicks = self.clicks * self.effective_rows / self.rows
        wanted = max(_CLICKS_AN_ITEM * (self.items - self.never_logged), _FEWEST_CLICKS)
        if effective_clicks >= wanted or (shows_gain and self.clicks >= _FEWEST_CLICKS):
            return ""
        needed = float(f"{self.rows * wanted / max(effective_clicks, self.effective_rows / self.rows):.2g}")
        return (
            f"This log is too thin to rank policies: with {self.clicks:,.0f} clicks over {self.items:,} items, no "
            f"policy shows a gain that can be trusted. It would take about {needed:,.0f} rows, logged the same way, "
            "to tell an item that is half again as good from the rest."
        )


class Log(Bootstrap):
    name = "log"
    measured = ("unsupported",)
    method = (
        "Each replicate resamples the log's rows. In a round the policy sees the click of one of its item's rows "
        "in the resample, drawn by 1/propensity. The round is scored by the item's click rate in the rows that the "
        "resample left out. An item without rows on either side takes that side's pooled rate, and its picks count "
        "as unsupported. With positions, rates are stated at the log's average position."
    )

    def __init__(self, dataset: Dataset, windows: int, rounds: int, seed: int) -> None:
        periods = []
        for rows in cut_windows(dataset.events, windows, dataset.name):
            events = {name: values[rows] for name, values in dataset.events.items()}
            items = np.arange(len(dataset.items))
            if windows > 1:
                items, events["item"] = renumber(events["item"])
            periods.append(Impressions(events, items))
        super().__init__(periods, len(dataset.items), rounds, seed)
        self.support = Support(dataset)
        self._history = history_of(dataset) if windows > 1 else periods[0].history(np.ones(self.support.rows, bool))
        self.summary, self.sample_size = self.support.summary, max(self.support.effective_rows, 2)
        self.notes += self.support.notes + position_notes(periods[0])

    def influence(self, outcome: Outcome) -> np.ndarray:
        pairs = zip(self.periods, self.sensitivities(outcome), strict=True)
        return np.concatenate([period.influence(sensitivity) for period, sensitivity in pairs])

    def columns(self, outcome: Outcome) -> dict[str, float]:
        return {
            "unsupported": float(outcome.measures["unsupported"].mean()),
            "effective_sample_size": self.support.effective_rows,
            "items_never_logged": self.support.never_logged,
        }

    def history(self) -> dict[str, list]:
        return self._history

    def objection(self, shows_gain: bool) -> str:
        if not shows_gain and not all(period.positions.separable for period in self.periods):
            return (
                "This log cannot rank policies: its items kept to their own positions, so an item's appeal cannot "
                "be told from its position's. Log some rounds in which items change places."
            )
        return self.support.objection(shows_gain)


def history_of(dataset: Dataset) -> dict[str, list]:
    whole = Impressions(dataset.events, np.arange(len(dataset.items)))
    return whole.history(np.ones(len(whole.item), bool))


def position_notes(impressions: Impressions) -> list[str]:
    factors = impressions.positions.factors
    if len(factors) == 1:
        return []
    if not impressions.positions.separable:
        return [
            "Some items kept to positions that the others never had, so their rates are confounded with "
            "position; the intervals allow for that."
        ]
    return [
        f"Rates are stated at the log's average position; its {len(factors)} positions multiply them by "
        f"{factors.min():.2f} to {factors.max():.2f}."
    ]
