"""The attributes of visitors that a logger went by, and the weights that undo its leaning."""

import re
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
from scipy.special import entr

from ..io.columns import plain
from ..schema.association import crossed, levels_of, p_of_independence
from ..schema.circumstances import CANDIDATES, SEGMENT, Circumstances
from . import fine_columns

VISITOR = "who the visitor is"
_CLEAR = 0.001
_MOST_STRATA, _MOST_PAIRED, _FEWEST_VISITORS = 200, 8, 5
# Where the cells cannot say whether a column is about the visitor or the item, its name may.
_OF_VISITORS = re.compile(
    r"(user|visitor|customer|member|client).*|.*(device|browser|platform|country|region|city|locale|segment|gender).*"
    r"|os|age|agegroup|sex|audience|cohort|persona|taste|interest|referrer|(loyalty|credit|churn|rfm|lead).*"
)
_OF_ITEMS = re.compile(r"(item|product|article|creative).*|.*(score|price|discount|rank|prediction|stock)|bid|cost")
_OF_THE_OUTCOME = re.compile(
    r"(?!.*(past|prev|prior|last|total|lifetime|avg|average|mean|history|before|since))"
    r".*(dwell|scroll|timeonpage|timespent|watchtime|watched|readtime|viewtime|addtocart|addedto|clicked|clicktime"
    r"|converted|conversion|purchased|bought|bounce|liked|feedback|engage|after).*|duration.*"
)
_OF_THE_DAY = re.compile(r"hour(ofday)?|weekday|dayofweek|dow|(is)?weekend|daypart|timeofday")
_TELLS_TOO_MUCH = 0.25  # of the rewards' deviance; what is known of a visitor beforehand explains far less


@dataclass(frozen=True)
class Strata:
    names: list[str] = field(default_factory=list)  # of the columns that the choice of item went with
    margins: list[np.ndarray] = field(default_factory=list)  # codes by row: of their combinations, or if many of each
    looked_at: list[str] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)  # as being about the item, the time or the outcome
    too_fine: list[str] = field(default_factory=list)  # of `names`: those whose levels do not undo the leaning

    def weights(self, item: np.ndarray, count: np.ndarray) -> np.ndarray:
        """They give each item's rows the mix of visitors that the whole log has, as far as it met them."""
        weight, totals = np.ones(len(item)), np.bincount(item, count)[:, None]
        for _ in range(1 if len(self.margins) == 1 else 10):
            for level in self.margins:
                wanted = totals * np.bincount(level, count) / totals.sum()
                weight *= (wanted / np.maximum(crossed(item, level, weight * count), 1e-300))[item, level]
        return weight


def find_strata(log: Circumstances, events: dict[str, np.ndarray], rows: np.ndarray) -> Strata:
    """The tests look at these `rows`, which are in order of time."""
    item, click, count = events["item"], events["click"], events.get("count")
    # A logger may also show everyone the same items, in an order that goes by the visitor.
    choices = [item[rows], *([combine([item[rows], events["position"][rows]])] if "position" in events else [])]
    levels, passed_over, too_fine = dict[str, np.ndarray](), [], list[str]()
    position = events["position"][rows] if "position" in events else np.zeros(len(rows), int)

    def refined(name: str, value: np.ndarray, level: np.ndarray) -> np.ndarray:
        """Or else the `level` as it is, if that hides nothing about the many `value`s."""

        def hides(own: np.ndarray) -> bool:
            peers = combine([item[rows], own[rows], position])
            return fine_columns.clicks_follow(value[rows], item[rows], peers, click[rows])

        if log.saw_visitors or not (fine_columns.picks_follow(value[rows], item[rows], position) and hides(level)):
            return level
        too_fine.extend([name] * hides(level := fine_columns.grouped(value, item)))
        return level

    if count is None and returning(log.visitor, None) is not None:
        assert log.visitor is not None
        levels |= {VISITOR: own} if (own := refined(VISITOR, log.visitor, 0 * item)).any() else {}
    for name, values in log.attributes.items():
        level = levels_of(values)[values.codes]
        if count is None and level.max() + 2 < len(values.names) < len(item) / 3:
            level = refined(name, values.codes, level)
        if (log.test and name == log.test.column) or np.bincount(level[rows]).max() > 0.999 * len(rows):
            continue
        if name in (SEGMENT, CANDIDATES) or _is_of_visitors(name, log, level[rows], item[rows], click[rows], rows):
            levels[name] = level
        else:
            passed_over.append(name)

    def goes_with_item(level: np.ndarray, tests: int) -> bool:
        doubt = min(p_of_independence(own, level, None if count is None else count[rows]) for own in choices)
        return doubt < _CLEAR / tests / len(choices)

    names = [name for name, level in levels.items() if goes_with_item(level[rows], len(levels))]
    if SEGMENT in names:  # the bandit saw nothing else of the visitor, though its caller may have
        segments = [rows[levels[SEGMENT][rows] == segment] for segment in np.unique(levels[SEGMENT][rows])]
        names = [
            name
            for name in names
            if name == SEGMENT
            or min(p_of_independence(item[own], levels[name][own]) for own in segments) < _CLEAR / len(segments)
        ]
    # A rule on two columns need not show in either.
    pairs = list(combinations([name for name in levels if name not in names][:_MOST_PAIRED], 2)) if not names else []
    for pair in pairs:
        both = combine([levels[name][rows] for name in pair])
        if both.max() < _MOST_STRATA and goes_with_item(both, len(pairs)):
            names += [name for name in pair if name not in names]
    margins = [levels[name] for name in names]
    if len(margins) > 1:
        both = combine(margins)
        if both.max() < min(_MOST_STRATA, max(len(item) / len(np.unique(item[rows])) / 10, 12)):
            margins = [both]
    return Strata(names, margins, list(levels), passed_over, [name for name in too_fine if name in names])


def combine(codes: list[np.ndarray]) -> np.ndarray:
    combined = codes[0]
    for level in codes[1:]:
        combined = np.unique(combined.astype(np.int64) * (int(level.max()) + 1) + level, return_inverse=True)[1]
    return combined


def _is_of_visitors(
    name: str, log: Circumstances, level: np.ndarray, item: np.ndarray, click: np.ndarray, rows: np.ndarray
) -> bool:
    if follows_the_reward(level, click):
        return False
    if name not in log.of_visitors and (
        _OF_THE_OUTCOME.fullmatch(plain(name))
        or _deviance_explained(level, click > 0) > _TELLS_TOO_MUCH
        or _differs_within_pages(log, level, rows)
        or _follows_the_click(level, item, click > 0)
    ):
        return False
    if log.time is not None and len(np.unique(log.time[rows])) > 100:
        changes = np.mean(level[1:] != level[:-1]) / (1 + 1e-9 - np.sum((np.bincount(level) / len(level)) ** 2))
        if changes < 0.01:  # it tells the time
            return False
    if name in log.of_visitors or _OF_VISITORS.fullmatch(plain(name)):
        return True
    table = crossed(np.unique(item, return_inverse=True)[1], level)
    if _OF_ITEMS.fullmatch(plain(name)):
        return _stays_with_visitors(log, level, item, rows)
    if table.sum() - table.max(axis=1).sum() > 0.02 * (len(item) - len(table)):
        return True
    # It follows from the item. But if the item follows from it too, that may be what a certain logger went by.
    return log.claims_certainty and table.max(axis=0).sum() > 0.98 * len(item) and not _is_label(name)


def _stays_with_visitors(log: Circumstances, level: np.ndarray, item: np.ndarray, rows: np.ndarray) -> bool:
    """Whatever item they are shown."""
    if log.visitor is None:
        return False
    order = np.argsort(visitor := log.visitor[rows], kind="stable")
    is_return = (np.diff(visitor[order]) == 0) & (visitor[order][1:] >= 0) & (np.diff(item[order]) != 0)
    by_chance = np.sum((np.bincount(level) / len(level)) ** 2)
    return bool(is_return.sum() >= 100 and np.mean(np.diff(level[order])[is_return] == 0) > (9 + by_chance) / 10)


def _deviance_explained(level: np.ndarray, is_rewarded: np.ndarray) -> float:
    """Less what as many levels would by chance."""
    table = crossed(level, is_rewarded.astype(int))
    within, whole = (entr(own).sum() - entr(own.sum(axis=-1)).sum() for own in (table, table.sum(axis=0)))
    return float((whole - within - 2 * len(table)) / max(whole, 1e-300))


def _follows_the_click(level: np.ndarray, item: np.ndarray, is_rewarded: np.ndarray) -> bool:
    """A logger that went by a column shows that in the rows without a reward too."""
    if not 0 < is_rewarded.mean() < 0.3 or p_of_independence(item, level) > _CLEAR / 10:
        return False
    return p_of_independence(item[~is_rewarded], level[~is_rewarded]) > 0.01


def _differs_within_pages(log: Circumstances, level: np.ndarray, rows: np.ndarray) -> bool:
    """What is known of a visitor is the same for all that they are shown at one time."""
    if log.time is None or log.visitor is None or len(log.positions) < 2:
        return False
    time, visitor = log.time[rows], log.visitor[rows]
    order = np.lexsort([visitor, time])
    together = (np.diff(time[order]) == 0) & (np.diff(visitor[order]) == 0) & (visitor[order][1:] >= 0)
    is_a_page = 20 <= together.sum() <= len(rows) * (1 - 0.9 / len(log.positions))  # and not a day's visits
    return bool(is_a_page and np.mean(np.diff(level[order])[together] != 0) > 0.2)


def not_known_beforehand(log: Circumstances, strata: Strata) -> set[str]:
    """The attributes that a policy must not go by."""
    of_the_day = {name for name in log.attributes if _OF_THE_DAY.fullmatch(plain(name))}
    return {*strata.passed_over, SEGMENT, CANDIDATES, *(log.test[:1] if log.test else ())} - of_the_day


def follows_the_reward(level: np.ndarray, reward: np.ndarray) -> bool:
    """Whether a column is known only after the pick: it has a usual value, which rewarded rows seldom or never have."""
    sizes = np.bincount(level[reward == 0], minlength=1)
    usual, share = sizes.argmax(), sizes.max() / max(sizes.sum(), 1)
    rewarded = level[reward > 0] == usual
    return bool((share >= 0.999 and not rewarded.all()) or (share > 0.7 and len(rewarded) >= 20 and not rewarded.any()))


def _is_label(name: str) -> bool:
    return bool(re.search(r"name|title|label|url|sku|slug|brand|categor", plain(name)))


def ruled_out(table: np.ndarray) -> np.ndarray:
    """For a `table` of counts, each cell's chance of being empty by rule, and not by luck.

    Luck that leaves cells empty also leaves some with a single row, which bounds their number (Chao, 1984).
    """
    empty, ones, twos = (int(np.count_nonzero(table == count)) for count in range(3))
    by_luck = ones**2 / (2 * (twos + 1))
    return (table == 0) * max(1 - by_luck / max(empty, 1), 0.0)


def returning(visitor: np.ndarray | None, count: np.ndarray | None) -> np.ndarray | None:
    """By row, a number for each visitor, if enough of them return to matter. An unknown one is new each time."""
    if visitor is None:
        return None
    known = visitor >= 0
    sizes = np.bincount(visitor[known], None if count is None else count[known])
    repeats = np.sum(sizes * (sizes - 1.0)) / (len(visitor) if count is None else count.sum())
    if repeats < 0.1 or np.count_nonzero(sizes) < _FEWEST_VISITORS:
        return None
    return np.where(known, visitor, len(sizes) + np.cumsum(~known, dtype=np.int32) - 1)
