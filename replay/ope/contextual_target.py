"""A contextual bandit as the target of `estimate`."""

import re
from array import array

import numpy as np
import pandas as pd
from scipy import sparse

from bandits import Bandit
from bandits.learners.contextual.learner import ContextualLearner
from bandits.requirements import SCORES
from tlbandit.arrays import Floats, Ints, first_rows, group_rows
from tlbandit.errors import InputError
from tlbandit.names import plain

from ..identify.logging_policy import LoggingPolicy
from ..logged.data import LoggedData
from ..logged.histories import Histories
from ..schema.dataset import Dataset
from ..schema.features import as_served, encode, taken
from .probabilities import Offers, Target, TargetProbabilities

# About this many picks are sampled in all, to estimate the target's probabilities.
_TOTAL_PICKS = 2_000_000
_FEWEST_PAGES = 4  # At least this many pages are sampled for each kind of visit.
_MOST_PAGES = 20_000


class ContextualTarget(Target):
    """A frozen contextual bandit as a target policy. For each row's visitor, it fills a page as long as the log's."""

    def __init__(self, bandit: Bandit, learner: ContextualLearner) -> None:
        self.bandit = bandit
        self._learner = learner
        self.ids = list(map(str, learner.catalogue.slots))
        self._requires_scores = SCORES in bandit.requires
        self._served_ids = dict(zip(self.ids, learner.catalogue.slots, strict=True))
        # A vector column gives the attributes "name#0", "name#1" and so on, which all need the column "name".
        self.attributes = tuple(dict.fromkeys(re.sub(r"#\d+$", "", name) for name in learner.attributes))

    def bind(self, dataset: Dataset) -> Dataset:
        extended = super().bind(dataset)
        columns = dataset.visits.attributes
        by_name = {plain(name.removeprefix("visitor.")): values for name, values in reversed(columns.items())}
        for name in self.attributes:
            if plain(name) not in by_name:
                raise InputError(f"the target uses each visitor's {name!r}, and {dataset.name} has no such column")
        candidates = dataset.visits.candidates
        if self._requires_scores and not (candidates and candidates.features):
            raise InputError(
                f"the target uses each candidate's scores, and {dataset.name} has no `candidates` with any"
            )
        self._context = {name: as_served(by_name[plain(name)]) for name in self.attributes}
        return extended

    def probabilities(self, policy: LoggingPolicy) -> TargetProbabilities:
        data = policy.data
        offers = Offers.of(policy)
        # Visits are numbered in order of their sets of eligible items, so those with the same set are consecutive.
        kinds_of_visit = [offers.of_row, *(values.codes[data.source_row] for values in self._context.values())]
        histories = Histories.of(data) if self._learner.describer.history else None
        if histories:
            kinds_of_visit += [histories.sequence_of, histories.length]
        visit = group_rows(*kinds_of_visit)
        examples = first_rows(visit)
        given_keys = data.eligibility.candidates.feature_keys if data.eligibility else []
        self._learner.allow_for_keys(given_keys, has_history=histories is not None)
        model = self._learner.model
        contexts = encode(model.encoder, taken(self._context, data.source_of(examples)), len(examples))
        model.set_visitors(contexts)
        model.reseed(0)
        slots = np.fromiter(self._learner.catalogue.slots.values(), int)
        item_of_slot = np.zeros(model.slots, int)
        item_of_slot[slots] = pd.Index(data.item_ids).get_indexer(self.ids)

        length = data.position_count
        page_count = int(np.clip(_TOTAL_PICKS // (len(examples) * length), _FEWEST_PAGES, _MOST_PAGES))
        kinds, items = [np.empty(0, int)], [np.empty(0, int)]
        starts = np.flatnonzero(np.diff(offers.of_row[examples])) + 1
        for offer, visits in enumerate(np.split(np.arange(len(examples)), starts)):
            is_open = offers.items(offer)[item_of_slot[slots]]
            if not is_open.any():
                continue
            model.arrays["is_open"][slots] = is_open
            model.core["on_offer"] = is_open.sum()
            shape = page_count, min(length, is_open.sum())
            if model.encoder.candidate_keys:
                pages = np.empty((len(visits), *shape), np.int32)
                for place, number in enumerate(visits):
                    model.set_visitors(
                        contexts[number, None], self._describe(data, histories, examples[number], item_of_slot)
                    )
                    pages[place] = model.pages(np.zeros(1), *shape)[0]
            else:
                pages = model.pages(visits, *shape)
            kinds.append(
                np.broadcast_to(visits[:, None, None] * length + np.arange(pages.shape[2]), pages.shape).ravel()
            )
            items.append(item_of_slot[pages.ravel()])
        cells = np.concatenate(kinds), np.concatenate(items)
        shape = len(examples) * length, data.item_count
        table = sparse.csr_array((np.full(len(cells[0]), 1 / page_count), cells), shape)
        return TargetProbabilities(visit.astype(np.int64) * length + data.position, table)

    def _describe(self, data: LoggedData, histories: Histories | None, row: int, item_of_slot: Ints) -> Floats:
        """Return the features that each of the bandit's slots has as a candidate of one row, shape (1, slots, keys)."""
        catalogue = self._learner.catalogue
        items = item_of_slot[: len(catalogue.items)]
        encoded = {}
        if data.eligibility and (lists := data.eligibility.candidates).feature_keys:
            columns = np.ascontiguousarray(lists.features_of(np.full(len(items), row), items).T)
            encoded = dict(zip(lists.feature_keys, columns, strict=True))
        chosen = data.item_ids[histories.of_row(row)] if histories else ()
        self._learner.describer.load(encoded, [self._served_ids.get(item) for item in chosen], array("q"))
        return self._learner.model.scratch["candidate_values"].T[None, : len(items)]
