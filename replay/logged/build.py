"""Turns a data set whose columns have their roles into `LoggedData`."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from bandits.abtest.rows import Experiment
from tlbandit.arrays import Floats, Ints, group_rows

from ..arrays import earlier_sums
from ..io.cells import as_numbers
from ..io.table import Ids
from ..schema.association import levels_of
from ..schema.candidates import ItemLists
from ..schema.dataset import Dataset
from ..schema.schema import Role
from .data import ContextColumn, LoggedData
from .eligibility import Eligibility, Lists, Sequences

_LONGEST_PAGE = 100  # An ID that averages more rows than this names a placement or an algorithm, and not a page.
# A column is numeric if at least this share of its filled cells are numbers.
_LEAST_NUMERIC_SHARE = 0.99


def logged_data(dataset: Dataset, roles: Mapping[str, Role]) -> LoggedData:
    """Convert a click log's `Dataset` to the arrays of a `LoggedData`.

    `roles` maps the name of each further column to its role, such as context.
    """
    events = dataset.events
    log = dataset.visits
    rows = len(events["item"])
    position = events.get("position", np.zeros(rows, np.int8))
    page = None if "count" in events else _number_pages(dataset, position)
    context = [
        _context_column(name, log.attributes[name])
        for name, role in roles.items()
        if role in (Role.CONTEXT, Role.SEGMENT) and np.ptp(log.attributes[name].codes)
    ]
    experiment = None
    if test := log.test:
        experiment = Experiment(
            variant=test.variants.codes,
            labels=tuple(test.variants.names),
            control=0 if test.has_control else None,
            shares=test.shares,
            is_among_items=test.is_among_items,
            is_holdout=test.is_holdout,
        )
    eligibility = None
    catalogue = pd.Index(dataset.items["item"])
    if log.candidates or log.excluded:
        candidates = _lists(log.candidates, page, rows, catalogue)
        eligibility = Eligibility(candidates, _lists(log.excluded, page, rows, catalogue))
    return LoggedData(
        item_ids=dataset.items["item"].to_numpy(),
        item=events["item"],
        reward=events["click"],
        count=events.get("count", np.broadcast_to(np.int64(1), rows)),
        units=dataset.units,
        position=position,
        position_labels=tuple(log.positions),
        page=page,
        time=log.time,
        user=log.visitor,
        propensity=events.get("propensity"),
        claims_certainty=log.claims_certainty,
        context=tuple(context),
        eligibility=eligibility,
        earlier_choices=_earlier_choices(dataset, catalogue),
        logged_histories=_histories(log.histories, page, catalogue) if log.histories else None,
        experiment=experiment,
        stated_availability=dataset.availability,
        decision_ids=log.decision_ids,
        offered=log.eligible,
        sampling=log.sampling,
    )


def _number_pages(dataset: Dataset, position: Ints) -> Ints | None:
    """Return each row's page number, or None if every row is a page of its own.

    A page is the rows that share a page ID, or else a time and a user, with each position at most once. Without
    either, it is a run of rising positions in the file.
    """
    log = dataset.visits
    if log.page is not None and 1 < len(position) / (log.page.max() + 1) <= _LONGEST_PAGE:
        key = log.page
    elif len(log.positions) < 2:
        return None
    elif log.time is not None and _repeats_often(log.time):
        moment = pd.factorize(log.time, sort=True)[0]
        key = moment if log.visitor is None else group_rows(moment, log.visitor + 1)
    else:
        starts_page = np.append(True, position[1:] <= position[:-1])
        if log.visitor is not None:
            starts_page[1:] |= log.visitor[1:] != log.visitor[:-1]
        # In a file that is not in page order, few runs start at the top.
        return np.cumsum(starts_page) - 1 if np.mean(position[starts_page] == 0) > 0.9 else None
    if len(log.positions) > 1:
        slot = group_rows(key, position)
        if slot.max() + 1 < len(slot):
            key = group_rows(key, earlier_sums(slot, np.ones(len(slot), np.int32)))
    return key if key.max() + 1 < len(key) else None


def _repeats_often(time: Floats) -> bool:
    """Return whether many rows share their time with another, as the rows of a page do."""
    return len(pd.unique(time)) < 0.8 * len(time)


def _context_column(label: str, values: Ids) -> ContextColumn:
    numbers = as_numbers(values.names)
    sizes = values.sizes
    is_quantity = sizes[np.isfinite(numbers)].sum() >= _LEAST_NUMERIC_SHARE * sizes[values.names != ""].sum()
    return ContextColumn(label, values.codes, levels_of(values), numbers if is_quantity else None)


def _lists(lists: ItemLists | None, page: Ints | None, rows: int, catalogue: pd.Index) -> Lists:
    """Return each row's candidates or excluded items as item numbers, with their ranks, scores and features.

    A list on one row of a page holds for the whole page. Without `lists`, every row's is empty.
    """
    if lists is None:
        return Lists.empty(rows, len(catalogue))
    ranks = lists.ranks(catalogue)
    found = Lists(_list_of_page(lists, page), ranks)
    if lists.scores is None and lists.features is None:
        return found
    entries = np.repeat(lists.starts, np.diff(ranks.indptr)) + ranks.data - 1
    if lists.scores is not None and np.isfinite(lists.scores[entries]).any():
        found = replace(found, scores=lists.scores[entries])
    if lists.features:
        found = replace(found, features=lists.features.values[entries], feature_keys=lists.features.keys)
    return found


def _list_of_page(lists: ItemLists, page: Ints | None) -> Ints:
    """Return for each row the index of the list given on its page, or that of a final empty list if none was given."""
    list_of = lists.list_of
    if page is not None:
        list_of_page = np.full(page.max() + 1, -1)
        np.maximum.at(list_of_page, page, list_of)
        list_of = list_of_page[page]
    return np.where(list_of < 0, len(lists.starts) - 1, list_of)


def _histories(lists: ItemLists, page: Ints | None, catalogue: pd.Index) -> tuple[Sequences, Ints]:
    """Return a decision log's distinct histories, followed by an empty one, and each row's index among them."""
    owners = np.repeat(np.arange(len(lists.starts) - 1), np.diff(lists.starts))
    items = catalogue.get_indexer(lists.items.names)[lists.items.codes]
    return Sequences.of(owners, items, len(lists.starts)), _list_of_page(lists, page)


def _earlier_choices(dataset: Dataset, catalogue: pd.Index) -> Sequences | None:
    """Return each user's items from the `--history` file, or None if there is no such file.

    The log's users come first, in the log's order. Users who appear only in the history file follow them.
    """
    choices = dataset.visits.earlier_choices
    if choices is None:
        return None
    users = pd.Index(dataset.user_ids, dtype="str")
    users = users.append(pd.Index(choices["user"]).difference(users))
    return Sequences.of(users.get_indexer(choices["user"]), catalogue.get_indexer(choices["item"]), len(users))
