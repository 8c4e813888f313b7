"""Decides which of a log's further columns are context: known about the visit before an item was picked.

Leaving a confounder out would bias every estimate, so a column is context unless its values show otherwise. A name
only settles a case that the values leave open.
"""

import re
from enum import Enum

import numpy as np
from scipy.special import entr

from ..arrays import Flags, Floats, Ints
from ..io.columns import plain
from .association import crossed, levels_of, p_of_independence
from .dataset import Dataset
from .visits import SEGMENT, Visits

_VISITOR_NAME = re.compile(
    r"(user|visitor|customer|member|client).*|.*(device|browser|platform|country|region|city|locale|segment|gender).*"
    r"|os|age|agegroup|sex|audience|cohort|persona|taste|interest|referrer|(loyalty|credit|churn|rfm|lead).*"
)
_ITEM_NAME = re.compile(r"(item|product|article|creative).*|.*(price|discount|stock)|bid|cost")
_SCORE_NAME = re.compile(r".*(score|rank|prediction)")
_LABEL_NAME = re.compile(r"name|title|label|url|sku|slug|brand|categor")
_OUTCOME_NAME = re.compile(
    r"(?!.*(past|prev|prior|last|total|lifetime|avg|average|mean|history|before|since))"
    r".*(dwell|scroll|timeonpage|timespent|watchtime|watched|readtime|viewtime|addtocart|addedto|clicked|clicktime"
    r"|converted|conversion|purchased|bought|bounce|liked|feedback|engage|after).*|duration.*"
)
_CALENDAR_NAME = re.compile(r"hour(ofday)?|weekday|dayofweek|dow|(is)?weekend|daypart|timeofday")

MOST_TESTED_ROWS = 200_000
_SIGNIFICANCE = 0.001
# A column that explains more than this share of the reward's entropy is taken to be post-treatment.
_MOST_DEVIANCE_OF_CONTEXT = 0.25
# The item must explain this share of a column's entropy for the column to describe it.
_LEAST_ENTROPY_OF_ITEM_COLUMN = 0.4


class Role(Enum):
    """What a further column of a log describes."""

    CONTEXT = "context"  # the visit; it is adjusted for, and a policy may use it
    SEGMENT = "segment"  # which of a segmented bandit's parts answered; it is only adjusted for
    CANDIDATES = "candidates"  # the items that the page was chosen from
    VARIANT = "variant"  # the arm of an A/B test
    ITEM = "item"
    TIME = "time"
    OUTCOME = "outcome"  # a post-treatment variable


def infer_roles(dataset: Dataset) -> dict[str, Role]:
    """Return the role of each further column of a log, by its name."""
    log, rows = dataset.visits, np.arange(len(dataset.events["item"]))
    if not log.attributes:
        return {}
    if len(rows) > MOST_TESTED_ROWS:  # whole stretches, so that pages and sessions stay together
        stretch = rows // 1_000
        rows = rows[stretch % (len(rows) // MOST_TESTED_ROWS + 1) == 0]
    if log.time is not None:
        rows = rows[np.argsort(log.time[rows], kind="stable")]
    events = dataset.events
    sample = _Sample(log.at(rows), events["item"][rows], events["click"][rows], "propensity" in events)
    test, roles = log.test, {}
    for name, values in log.attributes.items():
        if name == SEGMENT:
            roles[name] = Role.SEGMENT
        elif name == log.candidates_column:
            roles[name] = Role.CANDIDATES
        elif test and name == test.column:
            roles[name] = Role.VARIANT
        else:
            roles[name] = sample.role_of(name, levels_of(values)[values.codes[rows]])
    return roles


class _Sample:
    """Rows of a log in time order, on which its columns are tested. A column is given as a level for each row."""

    def __init__(self, log: Visits, item: Ints, reward: Floats, has_propensities: bool) -> None:
        self._log, self._has_propensities = log, has_propensities
        self._item = np.unique(item, return_inverse=True)[1]
        self._is_rewarded = reward > 0

    def role_of(self, name: str, level: Ints) -> Role:
        """Return the role of the column called `name`."""
        if not np.ptp(level):
            return Role.CONTEXT
        if is_set_by_reward(level, self._is_rewarded):
            return Role.OUTCOME
        if self._tells_the_time(level):
            return Role.CONTEXT if _CALENDAR_NAME.fullmatch(plain(name)) else Role.TIME
        if name in self._log.of_visitors or self._stays_with_users(level):
            return Role.CONTEXT
        if self._is_outcome(name, level):
            return Role.OUTCOME
        return Role.ITEM if self._describes_the_item(name, level) else Role.CONTEXT

    def _is_outcome(self, name: str, level: Ints) -> bool:
        """Return whether the column follows from the reward.

        A confounder is associated with the item among the unrewarded rows too, so such a column is never an outcome.
        """
        is_rewarded, item = self._is_rewarded, self._item
        if is_rewarded.all() or not is_rewarded.any():
            return False
        if p_of_independence(item[~is_rewarded], level[~is_rewarded]) < _SIGNIFICANCE:
            return False
        if _explained_entropy(level, is_rewarded.astype(int)) > _MOST_DEVIANCE_OF_CONTEXT:
            return True
        if _OUTCOME_NAME.fullmatch(plain(name)):
            return p_of_independence(is_rewarded.astype(int), level) < _SIGNIFICANCE
        # A column that names the clicked item is associated with the item only through the rewarded rows.
        return (
            is_rewarded.mean() < 0.3
            and p_of_independence(item[is_rewarded], level[is_rewarded]) < 1e-12
            and (p_of_independence(item, level) < _SIGNIFICANCE / 10)
        )

    def _describes_the_item(self, name: str, level: Ints) -> bool:
        """Return whether the column is a property of the item or of its impression, and not of the visit."""
        if self._varies_within_pages(level):
            return True
        if _VISITOR_NAME.fullmatch(plain(name)):
            return False
        table = crossed(self._item, level)
        rows = len(level)
        if table.sum() - table.max(axis=1).sum() > 0.02 * (rows - len(table)):  # the item does not determine it
            # A score may be the visitor's, so it is only left out where propensities would correct for that.
            is_score = self._has_propensities and _SCORE_NAME.fullmatch(plain(name))
            is_named_so = bool(is_score or _ITEM_NAME.fullmatch(plain(name)))
            return is_named_so and _explained_entropy(self._item, level) > _LEAST_ENTROPY_OF_ITEM_COLUMN
        # If the column also determines the item, it may be the input of a deterministic logging policy.
        determines_the_item = table.max(axis=0).sum() > 0.98 * rows
        return not (self._log.claims_certainty and determines_the_item and not _LABEL_NAME.search(plain(name)))

    def _tells_the_time(self, level: Ints) -> bool:
        """Return whether consecutive rows almost never differ in the column."""
        time = self._log.time
        if time is None or np.count_nonzero(np.diff(time)) < 100:
            return False
        return bool(np.mean(level[1:] != level[:-1]) < 0.01 * (1 - _collision_probability(level)))

    def _stays_with_users(self, level: Ints) -> bool:
        """Return whether a user keeps the column's value, whatever item they are shown."""
        if (user := self._log.visitor) is None:
            return False
        order = np.argsort(user, kind="stable")
        is_return = (np.diff(user[order]) == 0) & (user[order][1:] >= 0) & (np.diff(self._item[order]) != 0)
        changes = np.diff(level[order])[is_return] != 0
        return len(changes) >= 100 and bool(changes.mean() < 0.01 * (1 - _collision_probability(level)))

    def _varies_within_pages(self, level: Ints) -> bool:
        """Return whether the column differs between the rows that one user was shown at one time."""
        time, user, positions = self._log.time, self._log.visitor, len(self._log.positions)
        if time is None or user is None or positions < 2:
            return False
        order = np.lexsort([user, time])
        same_page = (np.diff(time[order]) == 0) & (np.diff(user[order]) == 0) & (user[order][1:] >= 0)
        # With dates for times, one user's rows of a whole day look like one page.
        are_pages = 20 <= same_page.sum() <= len(level) * (1 - 0.9 / positions)
        return bool(are_pages and np.mean(np.diff(level[order])[same_page] != 0) > 0.2)


def is_set_by_reward(level: Ints, is_rewarded: Flags) -> bool:
    """Return whether a column has a default value on unrewarded rows that rewarded rows seldom or never have."""
    sizes = np.bincount(level[~is_rewarded], minlength=1)
    default_share = sizes.max() / max(sizes.sum(), 1)
    has_default = level[is_rewarded] == sizes.argmax()
    only_rewards_change_it = default_share >= 0.999 and not has_default.all()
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
