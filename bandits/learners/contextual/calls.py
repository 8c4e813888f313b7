"""The contextual kernels that Python calls. `address` points to a `Core`, and `context` to a visitor's features."""

from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.core.compiler_lock import global_compiler_lock

from ...features.tokens import STEPS
from ...kernels.jit import Kernel, entry_point, helper
from ...kernels.memory import float32s, int32s, int64s, uint8s
from ...kernels.structs import struct_of
from . import layout, learning, picking, refit
from .layout import Core, call_fill, call_learn, call_rank, call_refit, read_core

_LEAST_CAVITY_PRECISION = 0.05
_LARGEST_CAVITY_STEP = 8.0


@global_compiler_lock
@cache
def kernels() -> dict[str, Kernel]:
    """Compile the functions that rank, fill a page, learn and refit, and return them by their field names in `Core`."""
    wanted: dict[str, tuple[Any, list]] = {
        "rank_kernel": (picking.rank, layout.RANK),
        "fill_kernel": (picking.fill, layout.FILL),
        "learn_kernel": (learning.learn, layout.LEARN),
        "refit_kernel": (refit.refit, layout.REFIT),
    }
    return {
        name: Kernel(function, types.void(struct_of(Core), *parameters), f"contextual-{name}")
        for name, (function, parameters) in wanted.items()
    }


@entry_point()
def select(address: int, context: int) -> int:
    """Pick one of all the items on offer, and return its slot."""
    core = read_core(address, 0, 1)
    core.is_described = False
    call_rank(core.rank_kernel, (core, context, 0, core.used))
    call_fill(core.fill_kernel, (core, core.used, core.on_offer, 1))
    return int64s(core.page, 1)[0]


@entry_point()
def pick_page(
    address: int,
    context: int,
    is_described: int,
    candidates: int,
    candidate_count: int,
    excluded: int,
    excluded_count: int,
    length: int,
) -> int:
    """Put up to `length` distinct slots in the record's `page`, and return the number of slots that were eligible.

    `candidates` and `excluded` are addresses of slots. The candidates may repeat, and are overwritten. With candidates,
    the exclusions are ignored. Without candidates, all items on offer but the excluded ones are eligible. If
    `is_described`, the candidates must be distinct, and their features must be in the record's `candidate_values`.
    """
    core = read_core(address, 0, 1)
    core.is_described = is_described
    page, places = int64s(core.page, core.slots), int64s(core.places, core.slots)
    if not candidate_count:
        call_rank(core.rank_kernel, (core, context, 0, core.used))
        for index in range(excluded_count):
            float32s(core.scores, core.used)[int64s(excluded, excluded_count)[index]] = 0.0
        eligible = core.on_offer - excluded_count
        call_fill(core.fill_kernel, (core, core.used, eligible, min(length, eligible)))
        for position in range(min(length, eligible)):
            places[position] = page[position]
        return eligible

    slots = int64s(candidates, candidate_count)
    is_listed = int32s(core.sampling_weights, core.slots)  # This buffer is not needed until the page is filled.
    for index in range(candidate_count):
        is_listed[slots[index]] = 0
    eligible = 0
    for index in range(candidate_count):
        if not is_listed[slots[index]]:
            is_listed[slots[index]] = 1
            slots[eligible] = slots[index]
            eligible += 1
    call_rank(core.rank_kernel, (core, context, candidates, eligible))
    call_fill(core.fill_kernel, (core, eligible, eligible, min(length, eligible)))
    for position in range(min(length, eligible)):
        places[position] = page[position]
        page[position] = slots[page[position]]
    return eligible


@entry_point()
def round_picks(address: int, length: int, steps: int) -> None:
    """Write the per-request features of the last page's items, rounded to signed bytes, to the address `steps`.

    The shape is (length, features).
    """
    core = read_core(address, 0, 1)
    for position in range(length):
        place = int64s(core.places, core.slots)[position]
        for feature in range(core.candidate_width):
            at = position * core.candidate_width + feature
            uint8s(steps, length * core.candidate_width)[at] = layout.as_step(core.values_of(feature)[place]) & 255


@entry_point()
def show_page(address: int, visitor: int, steps: int, page: int, length: int, scores: int) -> None:
    """Learn that each item of a page was shown and has no reward yet, and write its score's mean and variance.

    `page` is the address of the items' slots, `visitor` that of the visitor's features, and `steps` that of the items'
    rounded per-request features, or 0. `scores` gets each mean and variance from before that item's update.
    """
    core = read_core(address, 0, 1)
    picked = float32s(scores, 2 * length)
    for position in range(length):
        slot = int64s(page, length)[position]
        context = _with_steps(core, visitor, steps + position * core.candidate_width) if steps else visitor
        mean, variance = learning.score_of(core, learning.unpack(core, context, position), core.row_of(slot))
        picked[2 * position] = mean
        picked[2 * position + 1] = variance
        event = (core, context, slot, position, 1.0, 0.0, picked[2 * position], picked[2 * position + 1])
        call_learn(core.learn_kernel, event)


@helper
def _with_steps(core: Core, visitor: int, steps: int) -> int:
    """Return the address of a visitor's sparse features joined with one item's, which are signed bytes at `steps`."""
    values = float32s(core.vectors, core.candidate_width)
    for feature in range(core.candidate_width):
        values[feature] = np.int8(uint8s(steps, core.candidate_width)[feature]) / STEPS
    return core.join(visitor, core.vectors, 1)


@entry_point()
def learn(
    address: int,
    context: int,
    slot: int,
    position: int,
    shown: float,
    reward: float,
    picked_mean: float,
    picked_variance: float,
) -> None:
    """Update the model at `address` with impressions of an item, or if `shown` is 0, with a reward for an earlier one.

    `picked_mean` and `picked_variance` describe the score when `decide` picked the item. For any other event the
    variance is 0.
    """
    core = read_core(address, 0, 1)
    call_learn(core.learn_kernel, (core, context, slot, position, shown, reward, picked_mean, picked_variance))


@entry_point()
def score(address: int, context: int, slot: int, position: int) -> tuple[float, float]:
    """Return the posterior mean and variance of an item's score for a visitor, at a position counted from 0.

    The item must have a row in the model's tables of posteriors.
    """
    core = read_core(address, 0, 1)
    return learning.score_of(core, learning.unpack(core, context, position), core.row_of(slot))


@entry_point()
def predict(address: int, context: int, is_described: int) -> None:
    """Put the posterior mean and variance of every used slot's score in the record's `scores` and `variances`."""
    core = read_core(address, 0, 1)
    core.is_described = is_described
    picking.predict(core, context, 0, core.used)


@entry_point(releases_gil=True)
def work(address: int, slot: int, budget: float) -> None:
    """Refit the model for about `budget` multiplications, or if `slot` is not -1, recompute that item's posterior."""
    core = read_core(address, 0, 1)
    call_refit(core.refit_kernel, (core, slot, budget))


@entry_point(releases_gil=True)
def sample_pages(address: int, visitors: np.ndarray, length: int, pages: np.ndarray) -> None:
    """Fill `pages`, of shape (visitors, draws, length), with the slots of pages for these simulated visitors."""
    core = read_core(address, 0, 1)
    for index in range(len(pages)):
        core.rank_for(visitors[index], 0, core.used)
        for draw in range(pages.shape[1]):
            call_fill(core.fill_kernel, (core, core.used, core.on_offer, length))
            for position in range(length):
                pages[index, draw, position] = int64s(core.page, length)[position]


@entry_point(releases_gil=True)
def score_impressions(address: int, impressions: np.ndarray, scores: np.ndarray) -> None:
    """Write to `scores` the mean and variance of each (visitor, slot, position) in `impressions`, in a dense model."""
    core = read_core(address, 0, 1)
    for index in range(len(impressions)):
        count = learning.unpack(core, core.context_of(impressions[index, 0]), impressions[index, 2])
        scores[index, 0], scores[index, 1] = learning.score_of(core, count, impressions[index, 1])


@entry_point(releases_gil=True)
def propagate(address: int, impressions: np.ndarray, outcomes: np.ndarray, factors: np.ndarray, first_new: int) -> None:
    """Make one sweep of expectation propagation (Minka, 2001) over logged impressions, in a dense model.

    Each impression's factor is worked out anew against its cavity, which is the posterior without that factor.
    `impressions` has rows of (visitor, slot, position), `outcomes` of (times shown, reward, a known offset of the
    score) and `factors` of (precision, shift). The impressions from `first_new` on are also added to the tallies.
    """
    core = read_core(address, 0, 1)
    for index in range(len(impressions)):
        row = impressions[index, 1]
        shown, reward, offset = outcomes[index, 0], outcomes[index, 1], outcomes[index, 2]
        old_precision, old_shift = factors[index, 0], factors[index, 1]
        count = learning.unpack(core, core.context_of(impressions[index, 0]), impressions[index, 2])
        mean, variance = learning.score_of(core, count, row)
        cavity_precision = max(1.0 / variance - old_precision, _LEAST_CAVITY_PRECISION)
        step = (old_precision * mean - old_shift) / cavity_precision
        cavity_mean = mean + min(max(step, -_LARGEST_CAVITY_STEP), _LARGEST_CAVITY_STEP)
        precision, shift = learning.factor_of(cavity_mean + offset, 1.0 / cavity_precision, shown, reward, core.amounts)
        shift -= precision * offset
        learning.add_factor(core, count, row, precision - old_precision, shift - old_shift)
        factors[index, 0] = precision
        factors[index, 1] = shift
        if index >= first_new:
            learning.tally(core, count, row, shown, reward, reward)
