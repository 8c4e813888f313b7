"""Finds the rows of a log that a bandit was trained on. Evaluating it on those rows would bias its value upward."""

import numpy as np

from bandits import Bandit
from bandits.rewards import read_claim
from tlbandit.arrays import Flags, Floats

from ..logged.data import LoggedData

# Without decision IDs, a remembered click counts only if several of the clicks before it are remembered too.
_RECENT_CLICKS = 30
_FEWEST_MATCHES = 5
# Two sets of counts match if their squared differences are below this share of their Poisson variance.
_TOLERANCE = 0.02


def rows_learnt(bandit: Bandit, data: LoggedData) -> Flags:
    """Return whether each row is at or before the last one that the bandit is known to have counted."""
    time = np.arange(len(data)) if data.time is None else data.time
    return time <= max(_last_remembered_click(bandit, data, time), _end_of_matching_counts(bandit, data, time))


def _last_remembered_click(bandit: Bandit, data: LoggedData, time: Floats) -> float:
    """Return the time of the log's last click that the bandit remembers, or minus infinity.

    A served bandit remembers its latest clicks, and an exported one remembers those of the log that it was trained on.
    """
    remembered = dict(map(read_claim, bandit.__getstate__().clicks))
    rows = data.rewarded_rows()
    matches = np.array([token in remembered for token in data.click_tokens(rows)] if remembered else [], bool)
    if not data.is_decision_log and matches.any():  # another log may have a click at the same time by chance
        recent_matches = np.convolve(matches, np.ones(_RECENT_CLICKS))[: len(matches)]
        matches &= recent_matches >= min(_FEWEST_MATCHES, len(matches))
    return time[rows[matches]].max() if matches.any() else -np.inf


def _end_of_matching_counts(bandit: Bandit, data: LoggedData, time: Floats) -> float:
    """Return the time up to which the log's counts equal the bandit's, as after a warm start, or minus infinity."""
    counts_by_id = {str(item): bandit.counts(item) for item in bandit.items}
    counts = np.array([counts_by_id.get(item, (np.nan, np.nan)) for item in data.item_ids]) / [1, data.units.scale]
    is_known = ~np.isnan(counts[:, 0])
    shown, earned = counts[is_known].T
    rows = np.flatnonzero(is_known[data.item])
    rows = rows[np.argsort(time[rows], kind="stable")]
    rows = rows[: np.searchsorted(data.count[rows].cumsum(), shown.sum(), "right")]
    logged_shown = np.bincount(data.item[rows], data.count[rows], data.item_count)[is_known]
    logged_earned = np.bincount(data.item[rows], data.reward[rows] * data.count[rows], data.item_count)[is_known]
    # The match is approximate, because workers that share a store can be a few rows apart. Counts from unrelated rows
    # would differ by about their Poisson variance.
    has_same_rewards = np.square(logged_earned - earned).sum() < _TOLERANCE * logged_earned.sum()
    has_same_impressions = np.square(logged_shown - shown).sum() <= _TOLERANCE * logged_shown.sum() + 1
    return time[rows[-1]] if has_same_rewards and has_same_impressions else -np.inf
