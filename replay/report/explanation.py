"""What a trained contextual model goes by, for the report. These are its beliefs, and no tests."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from bandits.contextual.beliefs import expected_rates
from bandits.contextual.model import Model

from ..io.cells import as_numbers
from ..io.table import Ids
from ..schema.features import dense, encode, taken
from ..simulate.trials import Trial

_VISITORS, _CONTENDERS, _ATTRIBUTES_SHOWN, _GROUPS, _ITEMS_SHOWN = 3_000, 400, 3, 6, 3
_MATTERS = 0.005


@dataclass(frozen=True)
class Explanation:
    losses: pd.Series  # by attribute, the share of the reward that is lost without it
    spreads: pd.Series  # by item feature, the standard deviation of what it adds to the score
    favourites: list[tuple[str, float, list[tuple[int, float]]]]  # visitors, their share, and items with theirs


def explain(trial: Trial, model: Model) -> Explanation:
    """Return what the trained `model` of a contextual cell depends on, and what it shows to whom."""
    inputs, rng = trial.inputs, np.random.default_rng(0)
    drawn, width = rng.integers(inputs.visitors, size=_VISITORS), len(model.scheme.features)
    sample = taken(inputs.attributes, drawn)

    def traits(attributes: dict[str, Ids]) -> np.ndarray:
        return dense(encode(model.scheme, attributes, _VISITORS), width)

    known, items = traits(sample), np.flatnonzero(trial.on_offer)
    means = model.arrays["means"][:, items]
    kept = np.argsort(-(known[:100] @ means - (known[:100] @ means).max(axis=1, keepdims=True)).max(axis=0))[
        :_CONTENDERS
    ]
    scores = known @ means[:, kept]
    rates, picks, losses = expected_rates(scores, 0.0, bool(model.core["amounts"])), scores.argmax(axis=1), {}
    for name in sample:
        own, blind = np.flatnonzero(np.ptp(traits({name: sample[name]}), axis=0)), known.copy()
        blind[:, own] = known[:, own].mean(axis=0)
        losses[name] = (
            1 - rates[np.arange(_VISITORS), (blind @ means[:, kept]).argmax(axis=1)].mean() / rates.max(axis=1).mean()
        )
    ranked = pd.Series(losses, dtype=float).sort_values(ascending=False, kind="stable")
    favourites = [
        (
            f"{name}: {label}",
            float(members.mean()),
            list(pd.Series(items[kept][picks[members]]).value_counts(normalize=True)[:_ITEMS_SHOWN].items()),
        )
        for name in ranked.index[ranked > _MATTERS][:_ATTRIBUTES_SHOWN]
        for label, members in _groups(sample[name])
    ]
    columns = np.array(trial.learner.description.columns)
    features = dense(model.arrays["item_features"][items[:: len(items) // _VISITORS + 1]], len(columns))
    weights = (known[:300] - model.arrays["centre"]) @ model.arrays["weights"]
    spreads = {
        str(name): float(np.sqrt(np.mean(np.var(weights[:, columns == name] @ features[:, columns == name].T, axis=1))))
        for name in dict.fromkeys(columns[1:])
    }
    return Explanation(ranked, pd.Series(spreads, dtype=float).sort_values(ascending=False, kind="stable"), favourites)


def _groups(values: Ids) -> list[tuple[str, np.ndarray]]:
    """Thirds of a quantity, or else the commonest values."""
    numbers = as_numbers(pa.array(values.names, pa.string()))[0][values.codes]
    if len(values.names) > 2 * _GROUPS and np.isfinite(numbers).mean() > 0.5:
        low, high = np.nanquantile(numbers, [1 / 3, 2 / 3], method="lower")
        groups = [
            (f"up to {low:.4g}", numbers <= low),
            (f"{low:.4g} to {high:.4g}", (numbers > low) & (numbers <= high)),
        ]
        return [own for own in [*groups, (f"above {high:.4g}", numbers > high)] if own[1].any()]
    words = pd.Series(values.names[values.codes]).str.casefold()
    return [(word or "(missing)", (words == word).to_numpy()) for word in words.value_counts().index[:_GROUPS]]
