"""The four estimators of a fixed target's CTR, each given only where the log meets its assumptions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import gammaincinv, stdtrit

from tlbandit.errors import InputError

from ..logs import sentences
from ..logs.diagnosis import MOST_UNKNOWN, Diagnosis
from ..logs.posterior import Posterior
from ..logs.priors import PRIOR_DOUBT
from ..resampling.impressions import rates_or_pooled
from ..resampling.rows import counts_of, summed
from ..schema.association import crossed
from .chances import Target

NAMES = ("ips", "snips", "dm", "dr")
_MOST_GROUPS, _DRAWS = 50, 200
_LEARNT = "the bandit learnt from all of these rows, so they would credit it with its own luck."


@dataclass(frozen=True)
class Figure:
    ctr: float = np.nan
    low: float = np.nan
    high: float = np.nan
    withheld: str = ""  # why


class Estimators:
    def __init__(self, found: Diagnosis, target: Target, clusters: np.ndarray | None, has_learnt: bool) -> None:
        """`clusters` are those of a bandit that `has_learnt` from these rows."""
        self._target, chances = target, target.chances(found)
        self._found, self._chances, self._clusters, self._has_learnt = found, chances, clusters, has_learnt
        logged = found.propensities
        events = found.events | {"kind": chances.kind}
        if logged and logged.are_real and not logged.are_conditional:
            events["inverse"] = 1 / logged.values
        self.model = model = found.model(summed(events))
        self._kind = model.events["kind"]
        # Rows from before any of the target's items was on offer are left out.
        is_scored = chances.table.sum(axis=1)[self._kind] > 0 if chances.is_whole else True
        self.scored_rows = int(np.sum(model.count * is_scored))
        if not self.scored_rows:
            raise InputError("none of the target's items was on offer in the rows that could score it")
        self._shares = model.count * is_scored / self.scored_rows  # by row
        self._position = model.events.get("position", np.zeros(len(model.item), int))
        seen = crossed(model.item, self._position, model.count, len(found.shown))
        self._unseen_here = float(np.sum(self._picks_by(self._position) * (seen.T == 0)))
        self._kept = [
            float(np.sum(self._picks_by(level, found.events) * table.T))
            for table, level in zip(found.ruled_out, found.strata.margins, strict=False)
        ]
        self.picks = self._picks_by(0 * self._position)[0]  # by item
        self.unsupported = round(min(self._unseen_here + max(self._kept, default=0.0), 1.0), 9)
        self._ratio, self._no_weights = self._ratios(seen)

    def _picks_by(self, level: np.ndarray, events: dict | None = None, factor: np.ndarray | float = 1.0) -> np.ndarray:
        """[level, item]: the target's share of the picks. `level` is by row of the model, or of the log's `events`."""
        kind, shares = (
            (self._kind, self._shares) if events is None else (self._chances.kind, counts_of(events) / self.scored_rows)
        )
        mix = sparse.csr_array((shares * factor, (level, kind)), (int(level.max()) + 1, self._chances.table.shape[0]))
        return (mix @ self._chances.table).toarray()

    # Weighting

    def _ratios(self, seen: np.ndarray) -> tuple[np.ndarray, str]:
        """The target's probability of each row's item in its position, over the logger's; and why they will not do."""
        found, model, logged = self._found, self.model, self._found.propensities
        chance = self._chances.table[self._kind, model.item]
        reason = "the logger adapted, and the log lacks each item's probability of its position at the time."
        if "inverse" in model.events:
            ratio = chance * model.events["inverse"]
            if not (reason := self._misfit(ratio)) or found.adapted or (logged and logged.weigh):
                return ratio, reason
        if found.is_uniform and not found.has_turnover:
            return chance * np.count_nonzero(found.shown), ""
        # A logger that never changed shows its probabilities by how often it picked each item.
        rows = seen.sum(axis=0) * found.time_on_offer[:, None]
        ratio = chance * (rows / np.maximum(seen, 1e-300))[model.item, self._position]
        if found.strata.names and not (logged and logged.weigh):
            ratio *= model.weight
        if logged and logged.weigh:
            return ratio, "the logger went by the visitor, and the log lacks each item's probability of its position."
        return ratio, reason if found.adapted else self._misfit(ratio)

    def _misfit(self, ratio: np.ndarray) -> str:
        """True ratios average 1 over the picks that the logger could make."""
        mean, variance = self._mean(ratio)
        gap = max(1 - self.unsupported - mean, mean - 1)
        if gap < 0.03 or gap < min(3 * np.sqrt(variance), 0.3 if self._found.adapted else np.inf):
            return ""
        return (
            f"its weights average {mean:.2f} and not 1, so the log lacks some of the target's picks, or their "
            "propensities are not their probabilities of that position."
        )

    @property
    def effective_rows(self) -> float:
        """For the target: by its weights if they hold, and else by the rows that its items have."""
        if not self._no_weights:
            return float(
                self.scored_rows * (self._shares @ self._ratio) ** 2 / max(self._shares @ self._ratio**2, 1e-300)
            )
        logged = self.model.logged
        return float(
            self.picks[logged].sum() ** 2
            / max(np.sum(self.picks[logged] ** 2 / self.model.effective_rows[logged]), 1e-300)
        )

    def _mean(self, values: np.ndarray) -> tuple[float, float]:
        """Over the scored rows, and its variance."""
        mean = float(self._shares @ values)
        return mean, self._variance(self._shares * (values - mean))

    def _variance(self, influence: np.ndarray) -> float:
        """Of a sum over the rows, each of which stands for its count. A visitor's rows move together."""
        model = self.model
        of_rows = float(np.sum(influence**2 / model.count))
        if model.visitor is None:
            return of_rows
        # Few visitors give a rough variance, which Student's quantile allows for.
        widening = (stdtrit(max(model.units - 1, 1), 0.975) / 1.96) ** 2
        return max(float(np.square(np.bincount(model.visitor, influence)).sum()) * widening, of_rows)

    def _weighted(self) -> dict[str, Figure]:
        model, ratio = self.model, self._ratio
        weight = max(self._shares @ ratio, 1e-300)
        (ips, variance), one_click = (
            self._mean(ratio * model.click),
            self._shares @ ratio**2 / weight / self.scored_rows,
        )
        snips, plain = ips / weight, _with_interval(ips, variance, one_click)
        variance = self._variance(self._shares * ratio * (model.click - snips) / weight)
        # The picks that the log says nothing about could have earned anything.
        figures = {
            "ips": Figure(ips, plain.low, min(plain.high + self.unsupported * model.rates.max(), 1.0)),
            "snips": _with_interval(snips, variance + (self.unsupported * snips / 2) ** 2, one_click),
        }
        if self.unsupported > 0.1 and "inverse" not in model.events and not self._found.is_uniform:
            figures["ips"] = Figure(withheld=f"it would count no reward for {self.unsupported:.0%} of the picks.")
        if not self._chances.is_whole:
            return figures
        # Each row is compared with a model that has not seen it, or the correction would be nil by construction.
        rest, pooled = (
            model.total_exposure[model.item] - model.exposure,
            model.total_clicks.sum() / model.total_exposure.sum(),
        )
        others = (model.total_clicks[model.item] - model.clicks) / np.maximum(rest, 1e-300)
        others = np.clip(np.where(self._found.shown[model.item] == 1, pooled, others), 0, 1)
        direct = (self._chances.table @ model.rates)[self._kind]
        direct += self._chances.table[self._kind, model.item] * (others - model.rates[model.item])
        mean, variance = self._mean(model.factor * direct + ratio * (model.click - model.factor * others))
        modelled = np.square([*(self.picks * model.deviations), *model.model_influence(self.picks)]).sum()
        return figures | {"dr": _with_interval(mean, variance + self.unsupported * modelled, one_click)}

    # The model

    @cached_property
    def _group(self) -> np.ndarray:
        return np.unique(self._chances.group, return_inverse=True)[1][self._kind]

    @property
    def uses_posterior(self) -> bool:
        """Else each item's own rate is right on average, whatever the target knows of the items."""
        found = self._found
        return found.adapted or self._has_learnt or len(found.periods) > 1 or found.modelled is not None

    def _direct(self) -> Figure:
        model, group = self.model, self._group
        weights, cell = self._picks_by(group, factor=model.factor), group * len(model.items) + model.item
        clicks, exposure = (
            np.bincount(cell, own * model.count, weights.size) for own in (model.clicks, model.exposure)
        )
        rates = rates_or_pooled(clicks, exposure, np.tile(model.rates, len(weights)))
        ctr, pull = float(weights.ravel() @ rates), weights.ravel() / np.maximum(exposure, 1e-300) * (exposure > 0)
        earned = (weights * rates.reshape(weights.shape)).sum(axis=1) / np.maximum(
            np.bincount(group, self._shares), 1e-300
        )
        residuals = pull[cell] * (model.clicks - rates[cell] * model.exposure) * model.count
        squares = np.bincount(cell, model.weight * model.exposure * model.count, weights.size)
        variance = max(
            self._variance(residuals + self._shares * (earned[group] - ctr)), pull**2 @ (squares * rates * (1 - rates))
        )
        # A group that never saw an item takes the others' word for it.
        guessed = (weights * (exposure == 0).reshape(weights.shape)).sum(axis=0) * model.logged @ model.rates / 2
        variance += guessed**2 + (max(self._kept, default=0.0) * ctr / 2) ** 2
        variance += np.square(model.model_influence(self.picks)).sum()
        return _with_interval(ctr, variance, pull**2 @ squares / max(pull @ exposure, 1e-300))

    def _from_posterior(self) -> Figure:
        found, model, group = self._found, self.model, self._group
        groups, periods, period = int(group.max()) + 1, len(found.periods), model.events.get("period", 0 * group)
        # Draws have the periods' levels in them.
        factor = model.factor / found.periods.levels[period]
        weights: np.ndarray = np.zeros((groups * periods, len(found.shown)))
        weights[: (group * periods + period).max() + 1] = self._picks_by(group * periods + period, factor=factor)
        weights = weights.reshape(groups, periods, -1)
        # A target that was made elsewhere may know which items are good, so those that it favours alike are pooled.
        labels = self._clusters if self._has_learnt else _favour(self.picks / np.maximum(found.time_on_offer, 1e-9))
        posterior, rng, totals = Posterior(found, [0]), np.random.default_rng(0), []
        counts, shares = model.evidence(group, groups), np.bincount(group, model.count) / model.count.sum()
        for number in range(_DRAWS):
            rates = posterior.draw(number, labels)
            rates = posterior.by_segment(rates, counts, shares, rng)[:, None] * rates if groups > 1 else rates[None]
            totals.append(np.sum(weights * rates))
        ctr, variance = float(np.mean(totals)), float(np.var(totals))
        variance += (max(self._kept, default=0.0) * ctr / 2) ** 2
        if groups > 1:
            earned = (weights * rates).sum(axis=(1, 2)) / np.maximum(np.bincount(group, self._shares), 1e-300)
            variance += self._mean(earned[group])[1]
        return _with_interval(ctr, variance * PRIOR_DOUBT**2, 0.0)

    # What is given

    def _obstacle(self) -> str:
        if (found := self._found).hides_its_grounds:
            return sentences.hidden_leaning(found)
        if max(self._kept, default=0.0) > MOST_UNKNOWN:
            return sentences.kept_from_visitors(found, max(self._kept))
        if (unseen := self.picks @ found.unseen) > MOST_UNKNOWN:
            return (
                f"the log never showed the items that get {unseen:.0%} of the target's picks. Log some rounds "
                "with them."
            )
        return (
            sentences.fixed_positions()
            if self._unseen_here > MOST_UNKNOWN and self.model.confounding(self.picks)
            else ""
        )

    @cached_property
    def figures(self) -> dict[str, Figure]:
        if obstacle := self._obstacle():
            return dict.fromkeys(NAMES, Figure(withheld=obstacle))
        reason = _LEARNT if self._has_learnt else self._no_weights
        figures = dict.fromkeys(("ips", "snips", "dr"), Figure(withheld=reason)) if reason else self._weighted()
        if not self._chances.is_whole:
            lacking = Figure(
                withheld="it needs the target's probabilities of all the items, not only of the one shown."
            )
            return {name: figures.get(name, lacking) for name in NAMES}
        if modelled := self._target.modelled(self._found, self._chances, self._has_learnt):
            figures["dm"] = _with_interval(*modelled, 0.0)
        elif self._group.max() >= _MOST_GROUPS:
            figures["dm"] = Figure(
                withheld="the target goes by the visitor in ways that a model of the items cannot follow."
            )
        else:
            figures["dm"] = self._from_posterior() if self.uses_posterior else self._direct()
        return {name: figures[name] for name in NAMES}

    @property
    def go_by(self) -> str:
        """The one that assumes least, unless an adaptive logger's weights leave it too little to go on."""
        logged = self._found.propensities
        order = (
            ("dm", "dr", "snips") if self._found.adapted and not (logged and logged.weigh) else ("dr", "snips", "dm")
        )
        dm, dr = self.figures["dm"], self.figures["dr"]
        order = order[1:] + order[:1] if order[0] == "dm" and (dm.ctr < dr.low or dm.ctr > dr.high) else order
        return next((name for name in order if not self.figures[name].withheld), "")


def _favour(shares: np.ndarray) -> np.ndarray | None:
    """Labels for the items whose shares are within a factor of three."""
    labels = np.floor(np.log(np.maximum(shares / shares.max(), 1e-4)) / np.log(3) + 0.5).astype(int)
    return labels - labels.min() if np.ptp(labels) else None


def _with_interval(ctr: float, variance: float, one_click: float) -> Figure:
    """Fay and Feuer's (1997) gamma interval for weighted counts, which holds with few clicks.

    Its upper end allows for one more click, of a weight that is typical for the target's picks.
    """
    low = gammaincinv(ctr**2 / variance, 0.025) * variance / ctr if ctr > 0 and variance > 0 else min(ctr, 0.0)
    mean, variance = max(ctr, 0.0) + one_click, variance + one_click**2
    high = gammaincinv(mean**2 / variance, 0.975) * variance / mean if variance > 0 else ctr
    return Figure(ctr, min(low, ctr), max(min(high, 1.0), ctr))
