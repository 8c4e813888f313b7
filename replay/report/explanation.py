"""Explains what a trained contextual model depends on, for the report.

Everything here is computed from the model's own coefficients. It describes the model, and is not a statistical test.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bandits.features.candidates import POPULARITY
from bandits.learners.contextual.beliefs import expected_rates
from bandits.learners.contextual.model import Model
from tlbandit.arrays import Flags, Floats, Ints

from ..io.cells import as_numbers
from ..io.table import Ids
from ..models.analysis import LogAnalysis
from ..schema.features import dense, encode, taken
from ..simulate.trials import Trial

SCORES_SOURCE = "the candidates' scores"
HISTORY_SOURCE = "the visitor's history"
ATTRIBUTES_SOURCE = "the visitor's attributes"

# These limits on the samples keep the explanation fast.
_SAMPLED_VISITORS = 3_000
_SHORTLIST_VISITORS = 100
_SHORTLIST_ITEMS = 400
_SPREAD_VISITORS = 300
_SPREAD_ITEMS = 3_000

# These decide what the table of each group's favourite items shows.
_MIN_LOSS_SHOWN = 0.005
_MAX_ATTRIBUTES_SHOWN = 3
_MAX_GROUPS_SHOWN = 6
_MAX_ITEMS_SHOWN = 3

# An attribute is a quantity if it has more distinct values than this, and over this share of visitors have numbers.
_MAX_CATEGORY_VALUES = 12
_MIN_NUMERIC_SHARE = 0.5

# This is (a group's description, its share of the visitors, [(item, share of the group for whom that item is best)]).
Favourites = tuple[str, float, list[tuple[int, float]]]


@dataclass(frozen=True)
class Explanation:
    """A summary of what a trained contextual model depends on.

    Attributes:
        losses: For each visitor attribute, the share of the predicted reward that is lost if items are picked without
            it, in descending order.
        source_losses: The same for the candidates' features, the history and all attributes, if it has either of the
            first two.
        spreads: For each item feature, the standard deviation between items of its contribution to the linear score,
            in descending order.
        favourites: The items that the model most often ranks first, for groups of visitors that are defined by the most
            important attributes.
    """

    losses: pd.Series
    source_losses: pd.Series
    spreads: pd.Series
    favourites: list[Favourites]


@dataclass(frozen=True)
class _Sample:
    """Some visitors and the items that they may be shown, as a model sees them."""

    contexts: Floats  # shape (visitors, context features)
    coefficients: Floats  # shape (context features, items)
    pair_values: Floats  # shape (visitors, items, candidates' features)
    first_candidate_feature: int
    eligible: Flags  # shape (visitors, items)

    def scores(self) -> Floats:
        """Return the linear score of each item for each visitor, with minus infinity where it is not eligible."""
        slopes = self.coefficients[self.first_candidate_feature :][: self.pair_values.shape[2]]
        scores = self.contexts @ self.coefficients + np.einsum("vif,fi->vi", self.pair_values, slopes)
        return np.where(self.eligible, scores, -np.inf)

    def without_attribute(self, features: Ints) -> "_Sample":
        """Return the sample with these features of the visitors set to their means."""
        contexts = self.contexts.copy()
        contexts[:, features] = self.contexts[:, features].mean(axis=0)
        return replace(self, contexts=contexts)

    def without_source(self, is_hidden: Flags) -> "_Sample":
        """Return the sample with the flagged features of candidates set to each item's means where it is eligible."""
        totals = np.einsum("vif,vi->if", self.pair_values, self.eligible)
        means = totals / np.maximum(self.eligible.sum(axis=0), 1)[:, None]
        return replace(self, pair_values=np.where(is_hidden, means, self.pair_values))


def explain(trial: Trial, model: Model, log: LogAnalysis | None) -> Explanation:
    """Return what the trained `model` of a contextual cell depends on, and which items it prefers for which visitors.

    It is computed from the posterior mean coefficients, on a fixed sample of the trial's or the `log`'s visitors.
    """
    keys = model.encoder.candidate_keys
    context = log.model.context if log and keys else None
    visitors = np.random.default_rng(0).integers(trial.inputs.visitors, size=_SAMPLED_VISITORS)
    if log and context:
        visitors = log.data.source_of(context.rows[:_SAMPLED_VISITORS])
    attributes = taken(trial.inputs.attributes, visitors)
    contexts = _contexts(model, attributes, len(visitors))
    items = shortlist = np.flatnonzero(trial.on_offer)
    if context:
        pair_values = context.pair_values[: len(visitors), items]
        eligible = context.eligible[: len(visitors), items]
    else:
        shortlist = items[_shortlist(contexts, model.arrays["means"][:, items])]
        pair_values = np.zeros((len(visitors), len(shortlist), 0))
        eligible = np.ones(pair_values.shape[:2], bool)
    first_candidate_feature = int(model.core["first_candidate_feature"])
    sample = _Sample(contexts, model.arrays["means"][:, shortlist], pair_values, first_candidate_feature, eligible)

    ablated = {}
    for name, values in attributes.items():
        # An attribute's features are those that vary between visitors when it is encoded alone.
        features = np.flatnonzero(np.ptp(_contexts(model, {name: values}, len(visitors)), axis=0))
        ablated[name] = sample.without_attribute(features)
    attribute_losses = _losses(model, sample, ablated.items())
    sources = {}
    if log and context:
        is_given = np.isin(keys, log.pairs.given_keys)
        is_personal = ~is_given & (np.array(keys) != POPULARITY)
        flags = {SCORES_SOURCE: is_given, HISTORY_SOURCE: is_personal}
        sources = {name: sample.without_source(is_hidden) for name, is_hidden in flags.items() if is_hidden.any()}
    if sources and attributes:
        sources[ATTRIBUTES_SOURCE] = sample.without_attribute(np.arange(1, first_candidate_feature))

    best_items = shortlist[sample.scores().argmax(axis=1)]
    favourites: list[Favourites] = []
    for name in attribute_losses.index[attribute_losses > _MIN_LOSS_SHOWN][:_MAX_ATTRIBUTES_SHOWN]:
        for label, is_member in _groups(attributes[name]):
            item_shares = pd.Series(best_items[is_member]).value_counts(normalize=True)[:_MAX_ITEMS_SHOWN]
            favourites.append((f"{name}: {label}", float(is_member.mean()), list(item_shares.items())))
    spreads = _feature_spreads(trial, model, contexts, items)
    return Explanation(attribute_losses, _losses(model, sample, sources.items()), spreads, favourites)


def _contexts(model: Model, attributes: dict[str, Ids], count: int) -> Floats:
    """Return `count` visitors' `attributes` as the model encodes them, with shape (visitors, context features)."""
    return dense(encode(model.encoder, attributes, count), len(model.encoder.features))


def _shortlist(contexts: Floats, coefficients: Floats) -> Ints:
    """Return the indices of up to 400 items that come closest to the top score for any of the first 100 visitors.

    `contexts` has shape (visitors, context features), and `coefficients` has shape (context features, items).
    """
    scores = contexts[:_SHORTLIST_VISITORS] @ coefficients
    relative_scores = scores - scores.max(axis=1, keepdims=True)
    return np.argsort(-relative_scores.max(axis=0))[:_SHORTLIST_ITEMS]


def _losses(model: Model, sample: _Sample, ablated: Iterable[tuple[str, _Sample]]) -> pd.Series:
    """Return by name the share of the predicted reward that is lost in each of the `ablated` samples, largest first.

        loss = 1 - mean(rate of the item picked in the ablated sample) / mean(rate of the best item)

    The rates are predicted from the whole `sample`.
    """
    rates = expected_rates(sample.scores(), 0.0, bool(model.core["amounts"]))
    losses = {}
    for name, other in ablated:
        picks = other.scores().argmax(axis=1)
        losses[name] = 1 - rates[np.arange(len(rates)), picks].mean() / rates.max(axis=1).mean()
    return _descending(losses)


def _feature_spreads(trial: Trial, model: Model, contexts: Floats, items: Ints) -> pd.Series:
    """Return how much each item feature makes the scores of the `items` differ, by name, in descending order.

        spread = sqrt(mean over visitors of the variance over items of the feature's contribution to the score)

    `contexts` has shape (visitors, context features).
    """
    column_names = np.array(trial.learner.item_encoder.columns)  # A feature may be encoded in several columns.
    sampled_items = items[:: len(items) // _SPREAD_ITEMS + 1]
    item_features = dense(model.arrays["item_features"][sampled_items], len(column_names))
    visitor_weights = (contexts[:_SPREAD_VISITORS] - model.arrays["centre"]) @ model.arrays["weights"]
    spreads = {}
    for name in dict.fromkeys(column_names[1:]):  # Column 0 is the intercept.
        in_feature = column_names == name
        contributions = visitor_weights[:, in_feature] @ item_features[:, in_feature].T
        spreads[str(name)] = float(np.sqrt(np.mean(np.var(contributions, axis=1))))
    return _descending(spreads)


def _descending(values: dict[str, float]) -> pd.Series:
    """Return the `values` as a series that is indexed by name and sorted with the largest first."""
    return pd.Series(values, dtype=float).sort_values(ascending=False, kind="stable")


def _groups(values: Ids) -> list[tuple[str, Flags]]:
    """Group visitors by their `values` of one attribute, and return each group's label and membership mask.

    A quantity is split into terciles. Otherwise, the groups are the six commonest values, ignoring case.
    """
    numbers = as_numbers(values.names)[values.codes]
    if len(values.names) > _MAX_CATEGORY_VALUES and np.isfinite(numbers).mean() > _MIN_NUMERIC_SHARE:
        low, high = np.nanquantile(numbers, [1 / 3, 2 / 3], method="lower")
        terciles = [
            (f"up to {low:.4g}", numbers <= low),
            (f"{low:.4g} to {high:.4g}", (numbers > low) & (numbers <= high)),
            (f"above {high:.4g}", numbers > high),
        ]
        return [(label, is_member) for label, is_member in terciles if is_member.any()]
    words = pd.Series(values.names[values.codes]).str.casefold()
    commonest = words.value_counts().index[:_MAX_GROUPS_SHOWN]
    return [(word or "(missing)", (words == word).to_numpy()) for word in commonest]
