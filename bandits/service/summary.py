"""Works out what the status page and the metrics say about one bandit. This runs in a process of its own."""

import sqlite3
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tlbandit.arrays import divide
from tlbandit.errors import InputError

from ..abtest.measurement import Measurement
from ..abtest.rows import Experiment, ExperimentRows
from ..abtest.sentences import ABTestReport, describe_test
from ..bandit import Bandit
from ..holdout import BANDIT, CONTROL
from ..learners.base import Belief
from ..units import Units
from .log_index import ascii_text, catch_up, opened_index

SECONDS_TO_CATCH_UP = 3.0
_MOST_BARS = 100
_FEWEST_BARS = 30
_MINUTES_PER_BAR = (1, 5, 15, 60, 360, 1_440)
# A time step with less than this share of the median traffic shows no rate, since its noise would dwarf the others.
_LEAST_SHARE_FOR_A_RATE = 0.1
_MOST_ITEMS = 10
# An A/B test's result is cached for this multiple of the time that it took to compute, but only if that comes to more
# than `_SHORTEST_REUSE_SECONDS`.
_REUSE_FACTOR = 10
_SHORTEST_REUSE_SECONDS = 10.0
_SECONDS_PER_DAY = 86_400


class Traffic(NamedTuple):
    """Impressions and their mean rewards in equal steps of time, of which the last is the present one."""

    start: float  # in Unix seconds
    minutes_a_step: int
    impressions: list[float]
    rates: list[float]  # the mean reward of each step's impressions


class ShownItem(NamedTuple):
    """An item's share of the recent impressions, and the bandit's estimate for it, which is None after its removal."""

    item: str
    share: float
    belief: Belief | None


class HoldoutResult(NamedTuple):
    """What `abtest` says about a bandit's holdout."""

    decision: str
    report: ABTestReport
    lift: tuple[float, float, float]  # the estimate, and the lower and upper ends of its interval
    users: list[float]  # This list and `rates` each hold the control's value and then the bandit's.
    rates: list[float]


@dataclass
class Summary:
    """One bandit's totals over all its logs."""

    impressions: int = 0
    reward: float = 0.0
    traffic: Traffic | None = None
    items: list[ShownItem] = field(default_factory=list)
    holdout: HoldoutResult | None = None
    is_complete: bool = True  # False while some of the log has yet to be read
    error: str = ""  # why the log could not be summed up, if it could not


_cached_results: dict[Path, tuple[float, HoldoutResult | None]] = {}  # by log folder: (expiry time, result)


def summarise(folder: Path, are_amounts: bool, bandit: Bandit | None) -> Summary:
    """Return the summary of a bandit's `folder` of logs, with its traffic and items only if given the `bandit`."""
    try:
        with opened_index(folder) as index:
            is_complete = catch_up(index, folder, SECONDS_TO_CATCH_UP)
            index.execute("BEGIN")
            [(impressions, reward)] = index.execute("SELECT total(impressions), total(reward) FROM minutes")
            summary = Summary(int(impressions), reward, is_complete=is_complete)
            if is_complete:
                summary.holdout = _recent_holdout_result(index, folder, are_amounts)
            if bandit is not None and impressions:
                summary.traffic = _traffic(index)
                summary.items = _shown_items(index, bandit)
            return summary
    except (OSError, InputError, sqlite3.Error) as error:
        return Summary(error=str(error))


def read_on(folder: Path) -> bool:
    """Read some more of a folder's logs into its index, and return whether there is nothing more that can be read."""
    try:
        with opened_index(folder) as index:
            return catch_up(index, folder, SECONDS_TO_CATCH_UP)
    except (OSError, InputError, sqlite3.Error):
        return True


def _traffic(index: sqlite3.Connection) -> Traffic:
    """Return the traffic since the first decision in the finest steps that fit, or else that of the last 100 days."""
    [(first, last)] = index.execute("SELECT min(minute), max(minute) FROM minutes")
    last = max(last, int(time.time() // 60))
    step = next((step for step in _MINUTES_PER_BAR if last // step - first // step < _MOST_BARS), _MINUTES_PER_BAR[-1])
    count = int(np.clip(last // step - first // step + 1, _FEWEST_BARS, _MOST_BARS))
    start = (last // step - count + 1) * step
    totals = np.zeros((count, 2))
    query = "SELECT (minute - ?1) / ?2, total(impressions), total(reward) FROM minutes WHERE minute >= ?1 GROUP BY 1"
    for place, impressions, reward in index.execute(query, (start, step)):
        totals[place] = impressions, reward
    impressions, rewards = totals.T
    is_busy = impressions >= _LEAST_SHARE_FOR_A_RATE * np.median(impressions[impressions > 0].tolist() or [0])
    return Traffic(60.0 * start, step, impressions.tolist(), (divide(rewards, impressions) * is_busy).tolist())


def _shown_items(index: sqlite3.Connection, bandit: Bandit) -> list[ShownItem]:
    """Return the items that the bandit has shown most often in the last `RECENT_HOURS` hours of its log."""
    [(total,)] = index.execute("SELECT total(impressions) FROM items")
    query = "SELECT item, total(impressions) FROM items GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT ?"
    beliefs = {ascii_text(belief.id): belief for belief in bandit.beliefs() if belief.kind == "item"}
    return [
        ShownItem(item.encode().decode("unicode_escape"), impressions / total, beliefs.get(item))
        for item, impressions in index.execute(query, (_MOST_ITEMS,))
    ]


def _recent_holdout_result(index: sqlite3.Connection, folder: Path, are_amounts: bool) -> HoldoutResult | None:
    started = time.monotonic()
    expires_at, result = _cached_results.get(folder, (0.0, None))
    if started < expires_at:
        return result
    result = _holdout_result(index, are_amounts)
    cache_seconds = _REUSE_FACTOR * (time.monotonic() - started)
    expires_at = time.monotonic() + cache_seconds if cache_seconds > _SHORTEST_REUSE_SECONDS else 0.0
    _cached_results[folder] = expires_at, result
    return result


def _holdout_result(index: sqlite3.Connection, are_amounts: bool) -> HoldoutResult | None:
    """Return the measurement of the holdout, or None unless both variants have had a page."""
    found = index.execute("SELECT time, user, is_control, share, impressions, reward FROM pages")
    pages = np.fromiter(found, np.dtype((float, 6)))
    seconds, user, is_control, share, impressions, reward = pages.T
    if is_control.all() or not is_control.any():
        return None
    intended = None if np.ptp(share) else np.array([share[0], 1 - share[0]])
    days = np.ptp(seconds) / _SECONDS_PER_DAY
    rows = ExperimentRows(
        test=Experiment((is_control == 0).astype(np.int8), (CONTROL, BANDIT), 0, intended, is_holdout=True),
        reward=reward / impressions,
        count=impressions.astype(int),
        user=np.unique(user, return_inverse=True)[1],
        page=np.arange(len(pages)),
        time=seconds,
        has_dates=True,
        units=Units("reward") if are_amounts else Units(),
        days=days if days >= 1 else None,
    )
    test = Measurement.of(rows)
    value, low, high = (float(values[1]) for values in test.lifts)
    report = describe_test(test)
    return HoldoutResult(test.ruling.value, report, (value, low, high), test.split.sizes.tolist(), test.rates.tolist())
