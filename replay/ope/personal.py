"""A contextual bandit as the target of `estimate`."""

import re

import numpy as np
import pandas as pd
from scipy import sparse

from bandits import Bandit
from bandits.contextual.learner import ContextualLearner
from tlbandit.errors import InputError

from ..contextual.checking import errors_of
from ..contextual.fitting import LogModel
from ..contextual.inputs import Inputs, as_served, encode
from ..io.columns import plain
from ..io.table import Ids
from ..logs.diagnosis import Diagnosis
from ..logs.priors import PRIOR_DOUBT
from ..logs.visitors import combine, not_known_beforehand
from ..schema.dataset import Dataset
from .chances import Chances, Target, moments_of

_PICKS, _FEWEST_DRAWS, _MOST_DRAWS = 2_000_000, 4, 20_000  # in all; and pages for each kind of visitor
_WORLDS, _SAMPLED_ROWS = 40, 20_000


class Personal(Target):
    """As it stands, filling a page as long as the log's for each row's own visitor."""

    def __init__(self, bandit: Bandit, learner: ContextualLearner) -> None:
        self.bandit, self._learner, self.ids = bandit, learner, list(map(str, learner.items))
        # A vector's parts are numbered after its column.
        self.attributes = tuple(dict.fromkeys(re.sub(r"#\d+$", "", name) for name in learner.attributes))

    def check(self, dataset: Dataset) -> None:
        super().check(dataset)
        self._columns, self._items = {}, dataset.with_items(self.ids).items
        for name in self.attributes:
            found = [
                own for own in dataset.circumstances.attributes if plain(own.removeprefix("visitor.")) == plain(name)
            ]
            if not found:
                raise InputError(f"the target goes by each visitor's {name!r}, and {dataset.name} has no such column")
            self._columns[name] = found[0]

    def chances(self, found: Diagnosis) -> Chances:
        model, (changes, moment) = self._learner.model, moments_of(found)
        attributes = {name: as_served(found.log.attributes[column]) for name, column in self._columns.items()}
        _, examples, kind = np.unique(
            combine([moment, *(own.codes for own in attributes.values())]), return_index=True, return_inverse=True
        )
        model.meet(
            encode(
                model.scheme,
                {name: Ids(own.codes[examples], own.names) for name, own in attributes.items()},
                len(examples),
            )
        )
        model.reseed(0)
        slots, item_in = np.fromiter(self._learner.items.values(), int), np.zeros(model.slots, int)
        item_in[slots] = pd.Index(found.ids).get_indexer(self.ids)
        length, shape = max(len(found.log.positions), 1), len(found.ids)
        draws, entries = (
            int(np.clip(_PICKS // (len(examples) * length), _FEWEST_DRAWS, _MOST_DRAWS)),
            [np.empty((2, 0), int)],
        )
        for number, change in enumerate(changes):
            is_open = found.lives.at(change)[item_in[slots]] if found.lives else np.ones(len(slots), bool)
            model.arrays["is_open"][slots], model.core["on_offer"] = is_open, is_open.sum()
            if is_open.any() and len(visitors := np.flatnonzero(moment[examples] == number)):
                pages = model.pages(visitors, draws, min(length, is_open.sum()))
                rows = np.broadcast_to(visitors[:, None, None] * length + np.arange(pages.shape[2]), pages.shape)
                entries.append(np.array([rows.ravel(), item_in[pages.ravel()]]))
        cells = np.hstack(entries)
        table = sparse.csr_array((np.full(cells.shape[1], 1 / draws), tuple(cells)), (len(examples) * length, shape))
        kind = kind * length + found.events.get("position", 0)
        return Chances(kind, table, np.zeros(table.shape[0], int))

    def modelled(self, found: Diagnosis, chances: Chances, has_learnt: bool) -> tuple[float, float]:
        doubtful = not_known_beforehand(found.log, found.strata) - set(self._columns.values())
        fitted = LogModel(
            found, Inputs(self._items, found.log.attributes, doubtful=doubtful), None, np.arange(len(chances.kind)), 1
        )
        table, rng = chances.table, np.random.default_rng(0)
        sample = fitted.sample(np.flatnonzero(np.diff(table.indptr)[chances.kind[fitted.origin]]), _SAMPLED_ROWS)
        ends, rows = np.append(0, table.data.cumsum()), fitted.rows[sample]
        points = ends[table.indptr[chances.kind]] + rng.uniform(1e-6, 1 - 1e-6, len(chances.kind))
        picks = table.indices[np.minimum(np.searchsorted(ends, points), table.nnz) - 1]
        rows[:, 1] = picks[fitted.origin[sample]]
        # Rows that it has learnt from match its picks because they were lucky.
        errors = errors_of(
            fitted, _WORLDS, max(len(found.log.positions), 1), found.shown > 0, rng, None if has_learnt else picks
        )
        levels = np.exp(fitted.seen[sample, 2])
        earned = [np.mean(fitted.rates(fitted.draw(rng), rows) * levels) for _ in range(_WORLDS)]
        totals = np.array(earned) * errors * fitted.levels(_WORLDS, rng)
        return float(totals.mean()), float(totals.var(ddof=1) * PRIOR_DOUBT**2)
