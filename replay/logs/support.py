"""How much a log can say, and what a bandit that is exported from it starts with."""

from typing import Any

import numpy as np

from tlbandit.errors import counted

from ..resampling.impressions import Impressions
from ..resampling.rows import counts_of
from ..schema.dataset import Dataset
from .diagnosis import Diagnosis

# Telling an item that is half again as good as the rest, at 5% error and 80% power: (2.8 / 0.5)^2.
CLICKS_AN_ITEM = 31
FEWEST_CLICKS, _REMEMBERED_CLICKS = 100, 5_000


def summarise(log: Dataset) -> str:
    count, units = log.events.get("count"), log.units
    earned = log.events["click"].sum(dtype=float) if count is None else log.events["click"] @ count.astype(float)
    rows = len(log.events["item"]) if count is None else count.sum()
    total = (
        f"{earned * units.scale:,.{0 if earned * units.scale > 1_000 else 2}f} in {units.name}"
        if units.name
        else counted(earned, "click")
    )
    return ", ".join([counted(rows, "impression"), total, counted(len(log.items), "item")])


class Support:
    def __init__(self, found: Diagnosis) -> None:
        impressions, offered = found.impressions, found.time_on_offer > 0
        self.rows, self.clicks = int(found.shown.sum()), float(impressions.click @ impressions.count.astype(float))
        self._units, self._since, self.is_test = found.units, found.periods.last_upheaval, found.log.test is not None
        self.rewards = float((impressions.click > 0) @ impressions.count) if found.units.name else self.clicks
        self.effective_rows = _effective_rows(found)
        self.items, self.never_logged = int(offered.sum()), int(np.sum(found.shown == 0))
        self._logged = int(np.count_nonzero(found.shown))
        self.notes = [
            f"Support: the effective sample size is {self.effective_rows:,.0f} of {counted(self.rows, 'row')}, and "
            f"the log never showed {counted(self.never_logged, 'item')}."
        ]
        if found.average(found.unseen) > 0.05 and not found.is_mostly_unseen:
            self.notes.append(
                "So many items were never logged that a uniform pick, and any policy that tries them, is hard to "
                "judge. To compare policies on the logged items alone, take the others out of the item file.",
            )
        clicked = found.clicked_rows[-_REMEMBERED_CLICKS:]
        history = self.history(impressions, np.ones(len(impressions.item), bool))
        if found.modelled is not None:  # the counts that would say as much
            rates = found.modelled.mean(axis=0)
            shown = np.minimum(rates * (1 - rates) / np.maximum(found.modelled.var(axis=0), 1e-300), found.shown)
            history["corrected"] = np.column_stack([shown, shown * rates * found.units.scale]).tolist()
        self.handover: dict[str, Any] = {
            "history": history,
            "reward_scale": found.units.scale if found.units.name else None,
            "off_offer": np.flatnonzero(~found.to_serve).tolist(),
            "clicks": found.tokens(clicked),
        }

    def history(self, impressions: Impressions, members: np.ndarray) -> dict[str, list]:
        return impressions.history(members, self._since, self._units.scale)

    def objection(self, shows_gain: bool) -> str:
        effective_clicks = self.clicks * self.effective_rows / self.rows
        wanted = max(CLICKS_AN_ITEM * self._logged, FEWEST_CLICKS)
        if effective_clicks >= wanted or (shows_gain and self.rewards >= FEWEST_CLICKS):
            return ""
        needed = float(f"{self.rows * wanted / max(effective_clicks, self.effective_rows / self.rows):.2g}")
        return (
            f"This log is too thin to rank policies: with {counted(self.rewards, self._units.event)} over "
            f"{counted(self.items, 'item')}, no policy shows a gain that can be trusted. It would take about "
            f"{counted(needed, 'row')}, logged the same way, to tell an item that is half again as good from the rest."
        )


def _effective_rows(found: Diagnosis) -> float:
    """Kish's size, under the weights that would make the log uniform."""
    if found.is_uniform:
        return float(found.shown.sum())
    logged = found.propensities
    if logged and logged.are_real and not logged.are_conditional and (logged.weigh or not found.adapted):
        weights = counts_of(found.events) / logged.values
        return float(weights.sum() ** 2 / np.sum(weights / logged.values))
    effective, shares = found.impressions.effective_rows[found.shown > 0], found.time_on_offer[found.shown > 0]
    return float(min(shares.sum() ** 2 / np.sum(shares**2 / effective), found.shown.sum()))


def position_notes(impressions: Impressions) -> list[str]:
    if (positions := impressions.effects.get("position")) is None:
        return []
    if not positions.separable:
        return ["Some items kept to positions that the others never had, so their rates are confounded with position."]
    return [
        f"Rates are stated at the log's average position; its {len(positions.factors)} positions multiply them by "
        f"{positions.factors.min():.2f} to {positions.factors.max():.2f}."
    ]
