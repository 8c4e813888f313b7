"""Finds the spells in which the logging policy showed a distinct mix of items, such as a campaign's hours or days.

A site often promotes an item just when its visitors are keenest, so time confounds on scales much finer than the log's
time bins. Adjusting for the policy's probabilities removes that confounding (Rosenbaum and Rubin, 1983). They are
modelled by a hidden Markov model, whose state is called the *regime*:

    P(item | time) = shares[regime(time), item]

A tick's regime is inferred from the picks up to that tick only. A policy that learns stays with an item for as long as
it is lucky, so a regime inferred with hindsight would be a post-treatment variable. The shares are fitted by
alternating between that inference and counting each regime's items, and use no rewards.
"""

from itertools import pairwise

import numpy as np
from scipy.special import xlogy

from tlbandit.arrays import Floats, Ints, renumber
from tlbandit.contingency import crossed

from ..logged.data import LoggedData

MOST_REGIMES = 10
SWITCH_PENALTY = 5.0  # A change of regime costs this much log likelihood.
_MOST_ITEMS = 30  # The most shown items are modelled one by one, and the others as a single item.
_SHORTEST_WINDOW = 50  # A new regime starts from a window of at least this many impressions.
_WINDOW_GROWTH = 3
_PSEUDO_IMPRESSIONS = 5.0  # A regime's shares are smoothed with this many impressions of the whole log's mix.
_TRAINING_STEPS = 3


def find_regimes(data: LoggedData) -> Ints:
    """Return each row's regime, numbered from 0. The log must have times."""
    assert data.clock is not None
    rank = np.argsort(np.argsort(-data.shown, kind="stable"))
    item = np.minimum(rank, _MOST_ITEMS)[data.item]
    counts = crossed(data.clock.tick, item, data.effective_count, len(data.clock))
    overall = counts.sum(axis=0) / counts.sum()
    log_shares = _starting_regimes(counts, overall)
    regime_of_tick = np.zeros(len(counts), np.int8)
    for _ in range(_TRAINING_STEPS if len(log_shares) > 1 else 0):
        regime_of_tick = renumber(filtered_states(counts @ log_shares.T, SWITCH_PENALTY))[1].astype(np.int8)
        totals = np.eye(regime_of_tick.max() + 1)[regime_of_tick].T @ counts
        log_shares = _smoothed_log_shares(totals, overall)
    return regime_of_tick[data.clock.tick]


def _starting_regimes(counts: Floats, overall: Floats) -> Floats:
    """Return the log shares of the first guesses at the regimes, shape (regimes, items), from `counts` by tick.

    The first has the whole log's mix. Each further one has the mix of the window of time that the earlier ones explain
    worst, for as long as that window's deviance is more than the cost of a regime's shares, start and end.
    """
    cumulative = np.vstack([np.zeros(len(overall)), counts.cumsum(axis=0)])
    length = int(np.ceil(_SHORTEST_WINDOW * len(counts) / max(counts.sum(), 1)))
    by_length = [cumulative[-1:]]
    while length < len(counts):
        by_length.append(np.diff(cumulative[::length], axis=0))
        length *= _WINDOW_GROWTH
    windows = np.vstack(by_length)
    saturated = xlogy(windows, windows / np.maximum(windows.sum(axis=1, keepdims=True), 1e-12)).sum(axis=1)

    log_shares = _smoothed_log_shares(cumulative[-1:], overall)
    while len(log_shares) < MOST_REGIMES:
        misfit = saturated - (windows @ log_shares.T).max(axis=1)
        if misfit.max() < len(overall) + 2 * np.log(len(counts)):
            break
        log_shares = np.vstack([log_shares, _smoothed_log_shares(windows[[misfit.argmax()]], overall)])
    return log_shares


def _smoothed_log_shares(counts: Floats, overall: Floats) -> Floats:
    """Return the log of each item's share in each row of `counts`, smoothed toward the `overall` shares."""
    smoothed = counts + _PSEUDO_IMPRESSIONS * overall + 1e-12
    return np.log(smoothed / smoothed.sum(axis=1, keepdims=True))


def filtered_states(log_likelihoods: Floats, switch_penalty: float) -> Ints:
    """Return for each step the state in which the best path up to that step ends (Viterbi, 1967).

    A path scores the sum of its states' log likelihoods, less a penalty for each change of state. `log_likelihoods` has
    shape (steps, states), and the result has shape (steps,).
    """
    best_ending_in = log_likelihoods.copy()
    for previous, current in pairwise(best_ending_in):
        current += np.maximum(previous, max(previous.tolist()) - switch_penalty)
    return best_ending_in.argmax(axis=1)
