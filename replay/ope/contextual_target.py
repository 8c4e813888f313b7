"""A contextual bandit as the target of `estimate`."""

import re

import numpy as np
import pandas as pd
from scipy import sparse

from bandits import Bandit
from bandits.learners.contextual.learner import ContextualLearner
from tlbandit.errors import InputError
from tlbandit.names import plain

from ..arrays import first_rows, group_rows
from ..identify.logging_policy import LoggingPolicy
from ..schema.dataset import Dataset
from ..schema.features import as_served, encode, taken
from .probabilities import Offers, Target, TargetProbabilities

# About this many picks are sampled in all, to estimate the target's probabilities.
_TOTAL_PICKS = 2_000_000
_FEWEST_PAGES = 4  # At least this many pages are sampled for each kind of visit.
_MOST_PAGES = 20_000


class ContextualTarget(Target):
    """The bandit as it stands, filling a page as long as the log's for each row's own visitor."""

    def __init__(self, bandit: Bandit, learner: ContextualLearner) -> None:
        self.bandit, self._learner = bandit, learner
        self.ids = list(map(str, learner.catalogue.slots))
        # A vector's parts are numbered after its column.
        self.attributes = tuple(dict.fromkeys(re.sub(r"#\d+$", "", name) for name in learner.attributes))

    def bind(self, dataset: Dataset) -> Dataset:
        extended = super().bind(dataset)
        columns = dataset.visits.attributes
        by_name = {plain(name.removeprefix("visitor.")): values for name, values in reversed(columns.items())}
        for name in self.attributes:
            if plain(name) not in by_name:
                raise InputError(f"the target goes by each visitor's {name!r}, and {dataset.name} has no such column")
        self._context = {name: as_served(by_name[plain(name)]) for name in self.attributes}
        return extended

    def probabilities(self, policy: LoggingPolicy) -> TargetProbabilities:
        data, model, offers = policy.data, self._learner.model, Offers.of(policy)
        # Visits are numbered in order of their offers, so each offer's visits are consecutive.
        visit = group_rows(offers.of_row, *(values.codes[data.source_row] for values in self._context.values()))
        examples = first_rows(visit)
        model.set_visitors(encode(model.encoder, taken(self._context, data.source_of(examples)), len(examples)))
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
            model.arrays["is_open"][slots], model.core["on_offer"] = is_open, is_open.sum()
            pages = model.pages(visits, page_count, min(length, is_open.sum()))
            kinds.append(
                np.broadcast_to(visits[:, None, None] * length + np.arange(pages.shape[2]), pages.shape).ravel()
            )
            items.append(item_of_slot[pages.ravel()])
        cells = np.concatenate(kinds), np.concatenate(items)
        shape = len(examples) * length, data.item_count
        table = sparse.csr_array((np.full(len(cells[0]), 1 / page_count), cells), shape)
        return TargetProbabilities(visit.astype(np.int64) * length + data.position, table)
