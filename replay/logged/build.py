"""Turns a data set whose columns have their roles into `LoggedData`."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ..arrays import Floats, Ints, earlier_sums, group_rows
from ..io.cells import as_numbers
from ..io.table import Ids
from ..schema.association import levels_of
from ..schema.candidates import ItemLists
from ..schema.dataset import Dataset
from ..schema.schema import Role
from .data import ContextColumn, Experiment, LoggedData
from .eligibility import Eligibility, Lists

_LONGEST_PAGE = 100  # An ID that more rows than this share names a placement or an algorithm, and not a page.
# A column is numeric if at least this share of its filled cells are numbers.
_LEAST_NUMERIC_SHARE = 0.99


def logged_data(dataset: Dataset, roles: Mapping[str, Role]) -> LoggedData:
    """Return the typed log of a data set. `roles` has the role of each of its further columns."""
    events, log = dataset.events, dataset.visits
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
        experiment = Experiment(log.attributes[test.column].rows_with([test.tested]), test.control, test.tested)
    eligibility = None
    if log.candidates or log.excluded:
        catalogue = pd.Index(dataset.items["item"])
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
    """Return each row's candidates or excluded items as item numbers, with their ranks and scores.

    A list on one row of a page holds for the whole page. Without `lists`, every row's is empty.
    """
    if lists is None:
        return Lists.empty(rows, len(catalogue))
    list_of, list_count = lists.list_of, len(lists.starts) - 1
    if page is not None:
        list_of_page = np.full(page.max() + 1, -1)
        np.maximum.at(list_of_page, page, list_of)
        list_of = list_of_page[page]
    ranks = lists.ranks(catalogue)
    scores = None
    if lists.scores is not None:
        entries = np.repeat(lists.starts, np.diff(ranks.indptr)) + ranks.data - 1
        scores = lists.scores[entries]
    has_scores = scores is not None and np.isfinite(scores).any()
    return Lists(np.where(list_of < 0, list_count, list_of), ranks, scores if has_scores else None)
