"""What each item would earn from all visitors, in the log of a contextual bandit.

Such a bandit shows an item to those who suit it, and to others about once in a thousand times. Weights then leave an
item a handful of rows. It knew nothing that its log lacks, though, so a model of the log can speak for the others.
"""

from dataclasses import replace

import numpy as np

from bandits.contextual.beliefs import expected_rates

from ..logs.diagnosis import Diagnosis
from ..logs.visitors import not_known_beforehand
from ..schema.dataset import Dataset
from .checking import draw_errors
from .fitting import LogModel, dense
from .inputs import Inputs

_WORLDS, _VISITORS = 50, 1_000
_SELDOM = 0.2  # of a uniform pick's propensity
_FAR_SPREADS = np.array([0.5, 0.7, 1.0])  # of the log of the model's error, for visitors who seldom got the item


def with_modelled_rates(found: Diagnosis, dataset: Dataset) -> Diagnosis:
    """Any other log's diagnosis is left as it is."""
    if not (found.log.saw_visitors and found.log.attributes and found.propensities):
        return found
    doubtful = not_known_beforehand(found.log, found.strata)
    inputs = Inputs(dataset.items.iloc[found.items], found.log.attributes, doubtful=doubtful)
    if not inputs.attributes:
        return found
    fitted, rng = LogModel(found, inputs, None, np.arange(len(found.events["item"])), 1), np.random.default_rng(0)
    sample = fitted.rows[fitted.sample(np.arange(len(fitted.rows)), _VISITORS)]
    traits, amounts = dense(fitted.visitors[sample[:, 0]], len(fitted.model.scheme.features)), bool(found.units.name)

    def rates(tastes: np.ndarray) -> np.ndarray:
        return expected_rates(traits @ tastes.T + fitted.offsets(tastes)[sample[:, 2], None], 0.0, amounts).mean(axis=0)

    worlds = np.array([rates(fitted.draw(rng)) for _ in range(_WORLDS)])
    return replace(found, modelled=np.minimum(worlds * _errors(fitted, worlds.mean(axis=0), rng).T, 1.0))


def _errors(fitted: LogModel, rates: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[item, world]. The rows check the model, and overrule it once they are many."""
    found, item, earned = fitted.found, fitted.rows[:, 1], fitted.seen[:, 1]
    assert found.propensities
    weight = 1 / found.propensities.values[fitted.origin]
    expected = fitted.expected(fitted.model, fitted.rows, fitted.seen[:, 2])

    def by_item(values: np.ndarray) -> np.ndarray:
        return np.bincount(item, weight * values, len(rates))

    # Where it speaks for others it errs alike for all items, as when effects add up in rates and not in log odds.
    is_far = weight * _SELDOM > found.time_on_offer.sum()
    far = draw_errors(earned[is_far].sum(), expected[is_far].sum(), _WORLDS, rng, _FAR_SPREADS)
    near = by_item(expected * ~is_far) / np.maximum(rates * len(item) * found.time_on_offer, 1e-300)
    expected = expected * np.where(is_far, far.mean(), 1)
    scale = by_item(expected) / np.maximum(by_item(weight * expected), 1e-300)
    counts = np.column_stack([by_item(earned), by_item(expected)]) * scale[:, None]
    own = [draw_errors(found_here, expected_here, _WORLDS, rng) for found_here, expected_here in counts]
    return (1 + np.outer(1 - np.minimum(near, 1), far - 1)) * own
