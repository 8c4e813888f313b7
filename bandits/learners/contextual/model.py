"""Owns a `Core` and its arrays, and makes a new one when the features or the number of items change."""

import math
import mmap
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ...features.encoder import FeatureEncoder
from ...kernels.jit import direct
from ...kernels.layout import NONE
from ...kernels.rng import Rng, Seed, random_streams
from ...kernels.structs import Record, dtype_of
from ...positions import LAST_POSITION
from . import calls
from .layout import SHOWN, Core
from .picking import BLOCK
from .priors import first_priors, guesses_for, is_guided, prior_weights
from .refit import IDLE

MOST_FEATURES = 128  # of a visitor
# This bounds (items) * (pairs of a visitor's features), which is the size of a table once all items have been shown.
_MOST_ENTRIES = 25_000_000
# While that product is at most this, at 20 bytes an entry, every item has a row from the start.
_MOST_DENSE_ENTRIES = 1_000_000
_ROW_GROWTH = 1.06  # With the spare rows of `slots_for`, a model that is full grows by an eighth.
_COPIED_ENTRIES = 50_000  # Rows are copied in parts of this size, so that no large temporary array is needed.
_LARGE_BYTES = 500_000
_CACHE_LINE_BYTES = 64
_POSITION_BANDS = np.array([1, 2, 3, 4, 6, 9, 16])  # Each band starts at one of these positions, counted from 0.
_BRIEF_REFIT_BUDGET = 3e7  # the multiplications that a refit may take while a request waits
_SAVED_FIELDS = (
    *("used", "on_offer", "rows_used", "amounts", "clock", "earned", "summed_at", "usual_deviation"),
    *("due_at", "stage", "cursor", "iteration", "decrement"),
)
# These arrays hold the statistics of each row's impressions.
_BY_ROW = ("precisions", "shifts", "moments", "tallies", "margins", "margin_shifts")


def most_features(slots: int) -> int:
    """Return how many features a visitor may have in a model with this many slots."""
    return min(max(math.isqrt(2 * _MOST_ENTRIES // slots), 1), MOST_FEATURES)


def bands_of(length: int) -> int:
    """Return how many features the positions of a page of this length need."""
    return int(np.searchsorted(_POSITION_BANDS, length))


def slots_for(count: int) -> int:
    """Return a number of slots or rows with some to spare for `count` items.

    Beyond a handful it is an odd number of cache lines, which keeps a table's rows from evicting each other.
    """
    return count + 1 if count < 8 else ((count + count // 16 + 4) // 16 + 1 | 1) * 16


def _pairs(width: int) -> int:
    return width * (width + 1) // 2


def _zeros(shape: tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
    """Return an array of zeros that starts on a cache line, so that no vector instruction reads from two lines.

    A large one is memory-mapped, so its pages go back to the system when it is freed.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < _LARGE_BYTES:
        memory = np.zeros(size + _CACHE_LINE_BYTES, np.uint8)
        start = -memory.ctypes.data % _CACHE_LINE_BYTES
        return memory[start : start + size].view(dtype).reshape(shape)
    return np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), dtype).reshape(shape)


class Model:
    """The contextual model's memory, with the operations on it that are not compiled.

    Attributes:
        arrays: The arrays that make up the model's state, by the names of their fields in `Core`.
        scratch: The working arrays, which are not saved.
        core: The record's scalar fields.
        stays_dense: Whether every slot has a row whatever the model's size, which simulations and fits to a log need.
    """

    def __init__(
        self,
        encoder: FeatureEncoder,
        item_features: np.ndarray,
        item_groups: list[int],
        half_life: float,
        row_capacity: int | None = None,
    ) -> None:
        """Make an untrained model with a slot for each row of `item_features`, which it may use without copying.

        With a `row_capacity` it has room for that many shown items. Without one it is dense: every slot has a row.
        """
        self.encoder = encoder
        self.item_groups = item_groups
        self.half_life = half_life
        self.slots = slots = len(item_features)
        self.is_dense = row_capacity is None
        self.stays_dense = False
        self.row_capacity = rows = row_capacity or slots
        width = len(encoder.features)
        columns = len(item_groups)
        pairs = _pairs(width)
        longest = max(width, columns + 1)
        self.arrays: dict[str, np.ndarray] = {
            "rngs": np.zeros(2, dtype_of(Rng)),
            "item_features": np.ascontiguousarray(item_features, np.float32),
            "is_open": np.zeros(slots, np.float32),
            "intercept_variances": np.zeros(slots, np.float32),
            "row_of_slot": np.arange(slots, dtype=np.int32) if self.is_dense else np.full(slots, NONE, np.int32),
            "slot_of_row": np.arange(rows, dtype=np.int32),
            "precisions": _zeros((rows, pairs)),
            "shifts": _zeros((rows, width)),
            "moments": _zeros((rows, pairs), np.float32),
            "tallies": np.zeros((rows, 3)),
            "deferred_precisions": np.zeros(rows),
            "faded_at": np.zeros(rows),
            "is_stale": np.zeros(rows, np.uint8),
            "margins": _zeros((rows, pairs), np.float32),
            "margin_shifts": _zeros((rows, width)),
            "means": _zeros((width, rows), np.float32),
            "covariances": _zeros((pairs, rows), np.float32),
            "intercept_covariance": np.zeros(_pairs(columns)),
            "priors": first_priors(encoder, columns),
            "blocks": np.zeros((_pairs(columns), width)),
        }
        for name in ("feature_sums", "centre"):
            self.arrays[name] = np.zeros(width)
        for name in ("weights", "weight_variances", "residual", "direction", "product"):
            self.arrays[name] = np.zeros((width, columns))
        for name in ("prior_squares", "prior_freedom"):
            self.arrays[name] = np.zeros((width, columns + 1))
        self.arrays["weights"][:, 0] = prior_weights(encoder)
        self.scratch: dict[str, np.ndarray] = {
            "intercept_square": np.zeros((columns, columns)),
            "indexes": np.zeros(width, np.int64),
            "values": np.zeros(width),
            "term_addresses": np.zeros(pairs + 4, np.int64),
            "term_factors": np.zeros(pairs + 4, np.float32),
            "scores": _zeros((slots,), np.float32),
            "variances": _zeros((slots,), np.float32),
            "sampling_weights": np.zeros(slots, np.int32),
            "candidate_rows": np.zeros(slots, np.int32),
            "block_bests": np.zeros(slots // BLOCK + 1, np.float32),
            "block_weights": np.zeros(slots // BLOCK + 1, np.int32),
            "candidate_values": np.zeros((len(encoder.candidate_keys), slots), np.float32),
            "added_variances": np.zeros(slots, np.float32),
            "covariance_sums": np.zeros(slots, np.float32),
            "joined": np.zeros(1 + 2 * width, np.float32),
            "row_scores": np.zeros(rows, np.float32),
            "row_variances": np.zeros(rows, np.float32),
            "matrix": np.zeros(_pairs(longest) + 6 * longest),
            "vectors": np.zeros(4 * longest),
            "page": np.zeros(slots, np.int64),
            "places": np.zeros(slots, np.int64),
            "propensities": np.zeros(slots),
        }
        band = np.minimum(np.searchsorted(_POSITION_BANDS, np.arange(LAST_POSITION), "right"), encoder.position_bands)
        self.record = Record(
            Core,
            **self.arrays,
            **self.scratch,
            **{name: kernel.address for name, kernel in calls.kernels().items()},
            guesses=guesses_for(encoder),
            prior_weights=prior_weights(encoder),
            groups=np.array(encoder.groups, np.int64),
            item_groups=np.array([*item_groups, 0], np.int64),
            position_features=np.where(band, width - encoder.position_bands - 1 + band, 0).astype(np.int64),
            listens=1,
            slots=slots,
            row_capacity=rows,
            is_dense=self.is_dense,
            width=width,
            first_candidate_feature=width - encoder.position_bands - len(encoder.candidate_keys),
            candidate_width=len(encoder.candidate_keys),
            is_guided=is_guided(encoder),
            item_width=columns,
            most_item_features=item_features.shape[1] // 2,
            half_life=half_life,
            usual_deviation=1.0,
        )
        self.core = self.record.fields
        self.address = self.record.address

    @classmethod
    def sized_for(
        cls, encoder: FeatureEncoder, item_features: np.ndarray, item_groups: list[int], half_life: float, rows: int
    ) -> Self:
        """Return a model that is dense if that takes little memory, and else has room for `rows` shown items."""
        if len(item_features) * _pairs(len(encoder.features)) <= _MOST_DENSE_ENTRIES:
            return cls(encoder, item_features, item_groups, half_life)
        capacity = min(slots_for(max(int(rows * _ROW_GROWTH), 64)), len(item_features))
        return cls(encoder, item_features, item_groups, half_life, capacity)

    @property
    def clock(self) -> float:
        """The number of impressions so far."""
        return float(self.core["clock"])

    def reseed(self, seed: Seed) -> None:
        self.arrays["rngs"][:] = random_streams(seed)

    # For simulations and for fits to a log

    def set_visitors(self, rows: np.ndarray, pair_values: np.ndarray | None = None) -> None:
        """Give the model the sparse feature vectors of visitors, who are known by their indexes from then on.

        `pair_values` has each item's features as each visitor's candidate, in shape (visitors, items, features).
        """
        self._pair_values = None if pair_values is None else np.ascontiguousarray(pair_values, np.float32)
        self.core["pair_values"] = 0 if self._pair_values is None else self._pair_values.ctypes.data
        self.core["pair_items"] = 0 if self._pair_values is None else self._pair_values.shape[1]
        self._visitors = np.ascontiguousarray(rows, np.float32)
        self.core["visitors"] = self._visitors.ctypes.data
        self.core["visitor_length"] = rows.shape[1]

    def pages(self, visitors: np.ndarray, draws: int, length: int) -> np.ndarray:
        """Return the slots of `draws` pages for each of these visitors, shape (visitors, draws, length)."""
        pages = np.empty((len(visitors), draws, length), np.int32)
        calls.sample_pages(self.address, visitors.astype(np.int64), length, pages)
        return pages

    def scores(self, impressions: np.ndarray) -> np.ndarray:
        """Return the posterior mean and variance of each impression's linear predictor, with shape (rows, 2).

        Each row of `impressions` holds a visitor's index, an item's slot and a position.
        """
        assert self.is_dense
        scores = np.empty((len(impressions), 2))
        calls.score_impressions(self.address, np.ascontiguousarray(impressions, np.int32), scores)
        return scores

    def last_pick_probabilities(self, count: int) -> np.ndarray:
        """Return the propensity of each of the `count` candidates in the latest request, whose slate size must be 1."""
        is_weighted = np.repeat(self.scratch["block_weights"] > 0, BLOCK)[:count]
        weights = self.scratch["sampling_weights"][:count] * is_weighted
        uniform_share = self.core["uniform_share"]
        return (1 - uniform_share) * weights / weights.sum() + uniform_share / count

    # Refits

    def refit(self, times: int = 1, budget: float = math.inf) -> None:
        """Refit the weights, posteriors and priors `times` times, each within about `budget` multiplications.

        If a refit runs out of budget, no more are started, and later learning finishes that one bit by bit.
        """
        for _ in range(times):
            self.core["stage"] = IDLE
            direct(calls.work)(self.address, -1, budget)
            if self.core["stage"] != IDLE:
                break

    def refit_briefly(self, times: int = 1) -> None:
        """Refit up to `times` times, on a budget of work small enough for a request to wait for."""
        self.refit(times, _BRIEF_REFIT_BUDGET)

    def _publish(self, slot: int) -> None:
        direct(calls.work)(self.address, slot, 0.0)

    # Items

    def use_slots(self, count: int) -> None:
        """Note that the first `count` slots have held items."""
        self.core["used"] = count
        if self.is_dense:
            self.core["rows_used"] = count

    def rows_with_data(self) -> np.ndarray:
        """Return the indexes, in the tables of per-item statistics, of the items that have any data."""
        used = self.core["rows_used"]
        return np.flatnonzero((self.arrays["precisions"][:used, 0] > 0) | (self.arrays["tallies"][:used, SHOWN] > 0))

    def add_row(self, slot: int) -> bool:
        """Give an item an empty row in the tables of statistics and posteriors, and return whether there was room."""
        row = int(self.core["rows_used"])
        if row == self.row_capacity:
            return False
        self.core["rows_used"] = row + 1
        self.arrays["row_of_slot"][slot] = row
        self.arrays["slot_of_row"][row] = slot
        self._publish(slot)
        return True

    def clear(self, slot: int) -> None:
        """Reset the statistics of one slot's impressions."""
        row = self.arrays["row_of_slot"][slot]
        if row != NONE:
            for name in _BY_ROW:
                self.arrays[name][row] = 0
            self.arrays["covariances"][:, row] = 0

    def forget(self) -> None:
        """Forget all impressions."""
        for slot in self.arrays["slot_of_row"][self.rows_with_data()].tolist():
            self.clear(slot)
        self.arrays["feature_sums"][:] = self.arrays["faded_at"][:] = 0
        self.core["clock"] = self.core["earned"] = self.core["summed_at"] = 0
        self.refit_briefly()

    def describe(self, slot: int, features: np.ndarray) -> None:
        """Set an item's sparse feature vector, which must fit `item_features`, and recompute the item's posterior."""
        self.arrays["item_features"][slot, : len(features)] = features
        self._publish(slot)

    # Changing the layout

    def rearranged(
        self,
        encoder: FeatureEncoder,
        item_features: np.ndarray | None = None,
        item_groups: list[int] | None = None,
        more_slots: Sequence[int] = (),
    ) -> "Model":
        """Return a new model for this encoder, which keeps this model's data on the features that both have.

        The new model may have other `item_features`, with at least as many slots. If they come from another item
        encoder, pass that encoder's `item_groups`. Each of `more_slots` gets a row. The new model's next refit is due
        at once, and it may share this model's array of item features.
        """
        features = self.arrays["item_features"] if item_features is None else item_features
        groups = item_groups or self.item_groups
        slots = np.union1d(self.arrays["slot_of_row"][self.rows_with_data()], more_slots).astype(np.int32)
        if self.stays_dense:
            model = Model(encoder, features, groups, self.half_life)
            model.stays_dense = True
        else:
            model = Model.sized_for(encoder, features, groups, self.half_life, len(slots))
        for name in _SAVED_FIELDS:
            model.core[name] = self.core[name]
        model.core["stage"] = IDLE
        model.core["due_at"] = 0.0
        if model.is_dense:
            model.use_slots(int(self.core["used"]))
            slots = np.arange(self.core["used"])
        else:
            model.arrays["slot_of_row"][: len(slots)] = slots
            model.arrays["row_of_slot"][slots] = np.arange(len(slots))
            model.core["rows_used"] = len(slots)

        sources = np.array([self.encoder.index_of.get(feature, NONE) for feature in encoder.features])
        model._copy_shared(self, sources, has_same_item_features=not item_groups)
        has_row = slots < self.slots
        has_row[has_row] = self.arrays["row_of_slot"][slots[has_row]] != NONE
        model._copy_rows(self, sources, slots[has_row])
        for slot in slots[~has_row].tolist():
            model._publish(slot)
        return model

    def _copy_shared(self, old: "Model", sources: np.ndarray, has_same_item_features: bool) -> None:
        """Copy the state that is not kept by row, such as the weights and the priors, from the `old` model.

        `sources` has the index in the `old` model of each of this model's visitor features, or NONE.
        """
        new_arrays, old_arrays = self.arrays, old.arrays
        kept = np.flatnonzero(sources != NONE)
        sources = sources[kept]
        slots = min(self.slots, old.slots)
        new_arrays["rngs"][:] = old_arrays["rngs"]
        for name in ("is_open", "intercept_variances"):
            new_arrays[name][:slots] = old_arrays[name][:slots]
        for name in ("feature_sums", "centre"):
            new_arrays[name][kept] = old_arrays[name][sources]
        if has_same_item_features:
            new_arrays["intercept_covariance"][:] = old_arrays["intercept_covariance"]
            self._fill_intercept_square()
            for name in ("priors", "weights", "weight_variances"):
                new_arrays[name][kept] = old_arrays[name][sources]
        else:
            new_arrays["priors"][kept[:, None], [0, -1]] = old_arrays["priors"][sources[:, None], [0, -1]]
            new_arrays["weights"][kept, 0] = old_arrays["weights"][sources, 0]

    def _copy_rows(self, old: "Model", sources: np.ndarray, slots: np.ndarray) -> None:
        """Copy these items' statistics and posteriors from the `old` model, with zeros for features that are new.

        Both models must have storage for the items. `sources` has the index in the `old` model of each of this model's
        visitor features, or NONE.
        """
        new_arrays, old_arrays = self.arrays, old.arrays
        one, other = sources[np.array(np.tril_indices(len(sources)))]
        high, low = np.maximum(one, other), np.minimum(one, other)
        pair_sources = np.where(low == NONE, NONE, _pairs(high) + low)
        step = max(_COPIED_ENTRIES // len(pair_sources), 1)
        for start in range(0, len(slots), step):
            new_rows = new_arrays["row_of_slot"][slots[start : start + step]]
            old_rows = old_arrays["row_of_slot"][slots[start : start + step]]
            for name, indexes in (("precisions", pair_sources), ("moments", pair_sources), ("shifts", sources)):
                new_arrays[name][new_rows] = old_arrays[name][old_rows].take(indexes, axis=1) * (indexes != NONE)
            for name, indexes in (("covariances", pair_sources), ("means", sources)):
                copied = old_arrays[name].take(old_rows, axis=1).take(indexes, axis=0)
                new_arrays[name][:, new_rows] = copied * (indexes != NONE)[:, None]
            for name in ("tallies", "faded_at"):
                new_arrays[name][new_rows] = old_arrays[name][old_rows]
            new_arrays["is_stale"][new_rows] = 1

    # Saving and restoring

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the model's scalars and its arrays. The arrays are its own, not copies."""
        values = {name: self.core[name].item() for name in _SAVED_FIELDS}
        return values | {"row_capacity": None if self.is_dense else self.row_capacity}, self.arrays

    def set_state(self, values: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        """Load the `state` of a model with the same layout."""
        for name, array in self.arrays.items():
            if arrays[name].shape != array.shape:
                raise ValueError(f"its {name} do not match its features")
            np.copyto(array, arrays[name], "no")
        for name in _SAVED_FIELDS:
            self.core[name] = values[name]
        self._fill_intercept_square()

    def _fill_intercept_square(self) -> None:
        """Write out in full the symmetric matrix whose lower triangle is `intercept_covariance`."""
        square = self.scratch["intercept_square"]
        rows, columns = np.tril_indices(len(square))
        square[rows, columns] = square[columns, rows] = self.arrays["intercept_covariance"]

    def check(self) -> None:
        """Raise `ValueError` if the state, perhaps from a damaged file, could make the kernels index out of bounds."""
        core = self.core
        features, is_open = self.arrays["item_features"], self.arrays["is_open"]
        row_of_slot, slot_of_row = self.arrays["row_of_slot"], self.arrays["slot_of_row"]
        rows = self.slots if self.is_dense else core["rows_used"]
        slots_with_rows = np.flatnonzero(row_of_slot != NONE)
        is_sound = (
            0 <= core["used"] <= self.slots
            and 0 <= core["rows_used"] <= min(self.row_capacity, core["used"])
            and np.array_equal(np.sort(slot_of_row[:rows]), slots_with_rows)
            and np.array_equal(row_of_slot[slot_of_row[:rows]], np.arange(rows))
            and np.all(slot_of_row[: core["rows_used"]] < core["used"])
            and core["cursor"] >= 0
            and np.isin(is_open, (0, 1)).all()
            and core["on_offer"] == is_open[: core["used"]].sum()
            and core["usual_deviation"] >= 0
            and np.all((features[:, 0] >= 0) & (features[:, 0] <= features.shape[1] // 2))
            and np.all((features[:, 1::2] >= 0) & (features[:, 1::2] < len(self.item_groups)))
        )
        if not is_sound:
            raise ValueError("its model does not hold together")

    @classmethod
    def from_state(
        cls,
        encoder: FeatureEncoder,
        item_groups: list[int],
        half_life: float,
        values: dict[str, Any],
        arrays: dict[str, np.ndarray],
    ) -> Self:
        """Return a model with these features and a copy of this `state`."""
        model = cls(encoder, np.zeros_like(arrays["item_features"]), item_groups, half_life, values["row_capacity"])
        model.set_state(values, arrays)
        return model

    def __reduce__(self) -> tuple:
        given = self.encoder, self.item_groups, self.half_life, *self.state()
        return Model.from_state, given, {"stays_dense": self.stays_dense}

    def copy(self) -> Self:
        """Return an independent model with the same state."""
        model = self.from_state(self.encoder, self.item_groups, self.half_life, *self.state())
        model.stays_dense = self.stays_dense
        return model
