"""Decides which of a log's further columns are context: known about the visit before an item was picked.

Leaving a confounder out would bias every estimate, and so would adjusting for an outcome. A column is context unless
its values show otherwise. A name only settles a case that the values allow, and the user is asked where the values
point both ways and the answer would change.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.special import bdtrc, entr

from tlbandit import names
from tlbandit.arrays import Flags, Ints, divide, first_rows, group_rows
from tlbandit.contingency import crossed, p_of_independence

from ..io.cells import as_numbers
from ..io.table import Ids
from .association import levels_of
from .dataset import Dataset
from .inquiry import Inquiry
from .schema import SHARED_ROLES, Role, Use
from .variant_column import find_test
from .variants import TestSettings
from .visits import AMONG, SEGMENT, Visits

MOST_TESTED_ROWS = 200_000
_SIGNIFICANCE = 0.001
# A column that explains more than this share of the reward's entropy is taken to be post-treatment.
_MOST_DEVIANCE_OF_CONTEXT = 0.25
# The item must explain this share of a column's entropy for the column to describe it.
_LEAST_ENTROPY_OF_ITEM_COLUMN = 0.4
# A column is a step on the way to the reward if the rows without it would have had this many rewards at the others'
# rate, and have at most this share of that.
_FEWEST_MISSED_REWARDS = 10
_MOST_REWARDS_WITHOUT_A_STEP = 0.01
# It may be one if they have at most the first of these shares, or the second if it is also named like one.
_MOST_REWARDS_OF_A_SUSPECT = 0.1
_MOST_REWARDS_OF_A_NAMED_SUSPECT = 0.5
# If the rewards that those rows miss are under this share of all rewards, the column's role hardly moves an estimate.
_LEAST_SHARE_OF_MISSED_REWARDS = 0.01
_NEARLY_ALL = 0.98
# A column varies within pages if their rows differ in it at least this share as often as random rows do, judging by at
# least so many pairs of rows.
_LEAST_CHANGES_IN_A_PAGE = 0.4
_FEWEST_PAGE_PAIRS = 20
_LONGEST_PAGE = 20  # An ID that more rows than this share on average may name a placement, and not a page.


def with_roles(dataset: Dataset, inquiry: Inquiry, test_settings: TestSettings) -> Dataset:
    """Return the log with each extra column classified, for example as context, item attribute or outcome.

    The roles go in `visits.roles`, and any A/B test in `visits.test`. Roles and questions are recorded in `inquiry`.
    """
    log = dataset.visits
    given = {name: inquiry.named.further.get(names.plain(name)) for name in log.attributes}
    roles = {name: Role(role) for name, role in given.items() if role in SHARED_ROLES} | dict(log.roles)
    attributes = {name: values for name, values in log.attributes.items() if roles.get(name) is not Role.UNUSED}
    log = replace(log, attributes=attributes, roles=roles)
    dataset = replace(dataset, visits=log)
    sample = cache(lambda: _Sample(dataset, inquiry))
    test = find_test(dataset, inquiry, test_settings, lambda name: sample().is_of_the_item(name))
    uses: dict[str, Use] = {}
    for name in attributes:
        if name == SEGMENT:
            uses[name] = Use(Role.SEGMENT, "")
        elif name == log.candidates_column:
            uses[name] = Use(Role.CANDIDATES, "its name and values")
        elif test and name == test.column:
            uses[name] = Use(Role.VARIANT, "its name and values")
        elif name in roles:
            uses[name] = inquiry.uses.get(name, Use(roles[name], ""))
        elif test_settings.is_required:
            uses[name] = Use(Role.UNUSED, "an A/B test does not need it")
        else:
            uses[name] = sample().use_of(name)
        if name not in (SEGMENT, AMONG):
            inquiry.assign(name, *uses[name])
    roles = {name: Role(use.role) for name, use in uses.items()}
    return replace(dataset, visits=replace(log, roles=roles, test=test))


def _tested_rows(dataset: Dataset) -> Ints:
    """Return at most `MOST_TESTED_ROWS` of a log's impressions, as row numbers in time order."""
    rows = np.arange(len(dataset.events["item"]))
    counts = dataset.events.get("count")
    if counts is not None and not dataset.visits.sampling.is_uneven:
        rng = np.random.default_rng(0)
        share = min(MOST_TESTED_ROWS / counts.sum(), 1.0)
        rows = rng.permutation(np.repeat(rows, rng.binomial(counts, share)))
    elif len(rows) > MOST_TESTED_ROWS:  # Whole stretches are taken, so that pages and sessions stay together.
        stretch = rows // 1_000
        rows = rows[stretch % (len(rows) // MOST_TESTED_ROWS + 1) == 0]
    time = dataset.visits.time
    return rows if time is None else rows[np.argsort(time[rows], kind="stable")]


class _Sample:
    """A sample of a log's impressions in time order, on which statistical tests decide each column's role.

    A method's `level` is the column's binned value in each sampled row, shape (rows,), from `levels_of`.
    """

    def __init__(self, dataset: Dataset, inquiry: Inquiry) -> None:
        rows = _tested_rows(dataset)
        events = dataset.events
        self._inquiry = inquiry
        self._columns: Mapping[str, Ids] = dataset.visits.attributes
        self._log: Visits = dataset.visits.at(rows)
        self._has_propensities = "propensity" in events
        self._is_summed = "count" in events and not dataset.visits.sampling.is_uneven
        self._item = group_rows(events["item"][rows])
        self._is_rewarded = events["click"][rows] > 0

    def use_of(self, name: str) -> Use:
        """Return the role of the column called `name`, with the reason for it."""
        values = self._log.attributes[name]
        level = levels_of(self._columns[name])[values.codes]
        plain_name = names.plain(name)
        if self._is_part_of_the_item(name, values.codes):
            return Use(Role.ITEM, "each of its values goes with one item")
        if not np.ptp(level):
            return Use(Role.CONTEXT, "its values are all alike or all rare, so it has little effect")
        if is_set_by_reward(level, self._is_rewarded):
            return Use(Role.OUTCOME, "the reward sets it")
        if self._tells_the_time(level):
            return Use(Role.CONTEXT if names.CALENDAR.fullmatch(plain_name) else Role.TIME, "it follows the time")
        if name in self._log.of_visitors or self._stays_with_users(level):
            return Use(Role.CONTEXT, "it belongs to the visitor")
        if reason := self._why_an_outcome(name, values, level):
            return Use(Role.OUTCOME, reason)
        if self._varies_within_pages(level):
            return Use(Role.ITEM, "it varies within a page")
        if self._describes_the_item(plain_name, level):
            return Use(Role.ITEM, "it follows the item")
        self._ask_if_a_step(name, values, level)
        return Use(Role.CONTEXT, "it seems to be known before the pick")

    def is_of_the_item(self, name: str) -> bool:
        """Return whether the column called `name` describes the item or its impression, as a product's size does."""
        codes = self._log.attributes[name].codes
        level = levels_of(self._columns[name])[codes]
        if self._is_part_of_the_item(name, codes):
            return True
        return self._varies_within_pages(level) or self._describes_the_item(names.plain(name), level)

    def _why_an_outcome(self, name: str, values: Ids, level: Ints) -> str | None:
        """Return a reason to treat the column as post-treatment, such as "no reward comes without it", or else None.

        A confounder is associated with the item among the unrewarded rows too. Such a column is an outcome only if it
        is a step that every reward must take.
        """
        is_rewarded, item = self._is_rewarded, self._item
        if is_rewarded.all() or not is_rewarded.any():
            return None
        is_a_step = self._rewards_without(values, level) <= _MOST_REWARDS_WITHOUT_A_STEP
        if is_a_step and not names.OF_THE_VISITOR.fullmatch(names.plain(name)):
            return "no reward comes without it"
        if p_of_independence(item[~is_rewarded], level[~is_rewarded]) < _SIGNIFICANCE:
            return None
        if _explained_entropy(level, is_rewarded.astype(int)) > _MOST_DEVIANCE_OF_CONTEXT:
            return "it foretells the reward too well"
        if names.AFTER_THE_PICK.fullmatch(names.plain(name)):
            goes_with_rewards = p_of_independence(is_rewarded.astype(int), level) < _SIGNIFICANCE
            return "its name, and it goes with the reward" if goes_with_rewards else None
        # A column that names the clicked item is associated with the item only through the rewarded rows.
        names_the_click = (
            is_rewarded.mean() < 0.3
            and p_of_independence(item[is_rewarded], level[is_rewarded]) < 1e-12
            and p_of_independence(item, level) < _SIGNIFICANCE / 10
        )
        return "it says which item was rewarded" if names_the_click else None

    def _rewards_without(self, values: Ids, level: Ints) -> float:
        """Return the reward rate of the rows that lack a step of a funnel, as a share of the other rows' rate.

        A row lacks it if its cell is empty, 0 or no. In a column of labels, it lacks it unless it has the one label
        that has nearly all the rewards. The result is infinite if too few rows lack it to tell, or to matter.
        """
        is_off = values.names_like(names.BLANK) | (as_numbers(values.names) == 0)
        is_off |= np.isin(np.char.lower(values.names.astype(str)), names.FALSE)
        lacks_step = is_off[values.codes]
        rewards_by_level = np.bincount(level, self._is_rewarded)
        if rewards_by_level.max() > _NEARLY_ALL * rewards_by_level.sum():
            lacks_step = level != rewards_by_level.argmax()
        # Each item is compared with itself, or else a column that only marks the items without rewards would pass.
        rates = divide(np.bincount(self._item, self._is_rewarded & ~lacks_step), np.bincount(self._item, ~lacks_step))
        expected = rates[self._item[lacks_step]].sum()
        if expected < max(_FEWEST_MISSED_REWARDS, _LEAST_SHARE_OF_MISSED_REWARDS * self._is_rewarded.sum()):
            return np.inf
        return float(self._is_rewarded[lacks_step].sum() / expected)

    def _ask_if_a_step(self, name: str, values: Ids, level: Ints) -> None:
        """Ask the user whether a column is context or an outcome, if it may be a funnel step such as add-to-cart.

        It may be one if it depends on the item, and the rows without it have few rewards.
        """
        is_named_a_step = names.FUNNEL_STEP.fullmatch(names.plain(name))
        is_named_the_visitors = names.OF_THE_VISITOR.fullmatch(names.plain(name))
        limit = _MOST_REWARDS_OF_A_NAMED_SUSPECT if is_named_a_step else _MOST_REWARDS_OF_A_SUSPECT
        if is_named_the_visitors:
            limit = _MOST_REWARDS_WITHOUT_A_STEP
        if self._rewards_without(values, level) <= limit and p_of_independence(self._item, level) < _SIGNIFICANCE:
            suspicion = "depends on the item, and few rewards come without it, so it may be known only after the pick"
            self._inquiry.ask_about(name, suspicion, Role.OUTCOME, Role.CONTEXT)

    def _is_part_of_the_item(self, name: str, codes: Ints) -> bool:
        """Return whether the column divides the items further, as the ID of an item's variant does.

        Each of its values then goes with one item. So does a column by which a policy picks without any chance, so it
        must also have a fitting name, or propensities must rule that out.
        """
        if name in self._log.of_visitors or not np.ptp(self._item):
            return False
        items_of_value = np.bincount(codes[first_rows(group_rows(codes, self._item))])
        value_count = np.count_nonzero(items_of_value)
        is_repeated = 2 * value_count < len(codes)
        divides_items = value_count > self._item.max() + 1 and np.mean(items_of_value[codes] == 1) > _NEARLY_ALL
        is_named_so = names.PART_OF_THE_ITEM.fullmatch(names.last_part(name))
        return bool(is_repeated and divides_items and (is_named_so or self._has_propensities))

    def _describes_the_item(self, plain_name: str, level: Ints) -> bool:
        """Return whether the column is a property of the item or of its impression, and not of the visit."""
        if names.OF_THE_VISITOR.fullmatch(plain_name):
            return False
        table = crossed(self._item, level)
        rows = len(level)
        wrong_given_item = rows - table.max(axis=1).sum()
        # A rare flag is easy to guess without the item, so knowing the item must also remove most wrong guesses.
        wrong_without_item = rows - table.sum(axis=0).max()
        if wrong_given_item > min((1 - _NEARLY_ALL) * (rows - len(table)), wrong_without_item / 2):
            # The item does not determine it. A score may be the visitor's, so it is only left out where propensities
            # would correct for that.
            is_score = self._has_propensities and names.SCORE.fullmatch(plain_name)
            is_named_so = bool(is_score or names.OF_THE_ITEM.fullmatch(plain_name))
            return is_named_so and _explained_entropy(self._item, level) > _LEAST_ENTROPY_OF_ITEM_COLUMN
        # If the column also determines the item, it may be the input of a deterministic logging policy.
        determines_the_item = table.max(axis=0).sum() > _NEARLY_ALL * rows
        return not (self._log.claims_certainty and determines_the_item and not names.ITEM_LABEL.fullmatch(plain_name))

    def _tells_the_time(self, level: Ints) -> bool:
        """Return whether the column is a function of time, as a week's number is, and so seldom changes row to row."""
        time = self._log.time
        if time is not None and self._is_summed:
            return not np.any((np.diff(level) != 0) & (np.diff(time) == 0))
        if time is None or np.count_nonzero(np.diff(time)) < 100:
            return False
        return bool(np.mean(level[1:] != level[:-1]) < 0.01 * (1 - _collision_probability(level)))

    def _stays_with_users(self, level: Ints) -> bool:
        """Return whether the column is nearly constant for each user, across rows that show them different items."""
        if (user := self._log.visitor) is None:
            return False
        order = np.argsort(user, kind="stable")
        is_return = (np.diff(user[order]) == 0) & (user[order][1:] >= 0) & (np.diff(self._item[order]) != 0)
        changes = np.diff(level[order])[is_return] != 0
        return len(changes) >= 100 and bool(changes.mean() < 0.01 * (1 - _collision_probability(level)))

    def _varies_within_pages(self, level: Ints) -> bool:
        """Return whether the column differs between the rows of one page: those with its ID, or one user and time."""
        log = self._log
        positions = len(log.positions)
        if log.page is not None:
            page = log.page
            most_rows = float(max(positions, _LONGEST_PAGE))
        elif log.time is not None and log.visitor is not None and positions > 1:
            is_known = log.visitor >= 0
            level = level[is_known]
            page = group_rows(np.unique(log.time[is_known], return_inverse=True)[1], log.visitor[is_known])
            most_rows = positions / 0.9  # With dates for times, one user's rows of a whole day look like one page.
        else:
            return False
        order = np.argsort(page, kind="stable")
        same_page = np.diff(page[order]) == 0
        are_pages = _FEWEST_PAGE_PAIRS <= same_page.sum() <= len(level) * (1 - 1 / most_rows)
        if not are_pages:
            return False
        changes = np.mean(np.diff(level[order])[same_page] != 0)
        return bool(changes > _LEAST_CHANGES_IN_A_PAGE * (1 - _collision_probability(level)))


def is_set_by_reward(level: Ints, is_rewarded: Flags) -> bool:
    """Return whether a column has a default value on unrewarded rows that rewarded rows seldom or never have.

    A sparse attribute also has its default nearly everywhere. So the rows with other values must have significantly
    more rewards than as many random rows would.
    """
    sizes = np.bincount(level[~is_rewarded], minlength=1)
    default_share = sizes.max() / max(sizes.sum(), 1)
    has_default = level[is_rewarded] == sizes.argmax()
    changed_rows = np.count_nonzero(level != sizes.argmax())
    p_value = bdtrc(np.count_nonzero(~has_default) - 1, changed_rows, is_rewarded.mean())
    only_rewards_change_it = default_share >= 0.999 and p_value < _SIGNIFICANCE
    every_reward_changes_it = default_share > 0.7 and len(has_default) >= 20 and not has_default.any()
    return bool(only_rewards_change_it or every_reward_changes_it)


def _collision_probability(level: Ints) -> float:
    """Return the probability that two random rows have the same level."""
    return float(np.sum((np.bincount(level) / len(level)) ** 2))


def _explained_entropy(predictor: Ints, target: Ints) -> float:
    """Return the share of the target's entropy that the predictor explains, less what it would explain by chance."""
    table = crossed(predictor, target)
    within = entr(table).sum() - entr(table.sum(axis=1)).sum()
    total = entr(table.sum(axis=0)).sum() - entr(table.sum())
    return float((total - within - np.count_nonzero(table) / 2) / max(total, 1e-300))
