"""The rows of a log that a bandit has learnt from. On those it would be credited with its own luck."""

import numpy as np

from bandits import Bandit
from bandits.clicks import read_claim

from ..logs.diagnosis import Diagnosis

_RUN, _FEWEST_MATCHES = 30, 5


def rows_learnt(bandit: Bandit, found: Diagnosis) -> np.ndarray:
    """All up to the last that it is known to have counted."""
    time = np.arange(len(found.events["item"])) if found.log.time is None else found.log.time
    return time <= max(_by_its_clicks(bandit, found, time), _by_its_counts(bandit, found, time))


def _by_its_clicks(bandit: Bandit, found: Diagnosis, time: np.ndarray) -> float:
    """A bandit remembers its last clicks, and an export those of its log."""
    remembered, rows = dict(map(read_claim, bandit.__getstate__().clicks)), found.clicked_rows
    matches = np.array([token in remembered for token in found.tokens(rows)] if remembered else [], bool)
    if found.log.decision_ids is None and matches.any():  # another log may have a click at the same time by chance
        recent = np.convolve(matches, np.ones(_RUN))[: len(matches)]
        matches &= recent >= min(_FEWEST_MATCHES, len(matches))
    return time[rows[matches]].max() if matches.any() else -np.inf


def _by_its_counts(bandit: Bandit, found: Diagnosis, time: np.ndarray) -> float:
    """Whether its counts are those of the log's first rows, as after a warm start."""
    counts = {str(item): bandit.counts(item) for item in bandit.items}
    own = np.array([counts.get(item, (np.nan, np.nan)) for item in found.ids]) / [1, found.units.scale]
    item, count = found.events["item"], found.events.get("count", np.ones(len(time)))
    is_known = ~np.isnan(own[:, 0])
    rows = np.flatnonzero(is_known[item])
    rows = rows[np.argsort(time[rows], kind="stable")]
    rows = rows[: np.searchsorted(count[rows].cumsum(), np.nansum(own[:, 0]), "right")]
    earned = np.bincount(item[rows], found.events["click"][rows] * count[rows], len(own))[is_known]
    shown = np.bincount(item[rows], count[rows], len(own))[is_known]
    # Workers that share a store are a few rows apart. Counts of other rows would differ as Poisson ones do.
    gaps = np.square(earned - own[is_known, 1]).sum()
    is_same = gaps < 0.02 * earned.sum() and np.square(shown - own[is_known, 0]).sum() <= 0.02 * shown.sum() + 1
    return time[rows[-1]] if is_same else -np.inf
