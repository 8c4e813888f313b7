"""Learns item co-occurrence from histories. This is the `svd` recommender's model, updated as histories arrive.

With x as a history's 0/1 vector, n as each item's weighted count and d = n ** 1/4, it keeps the leading eigenvectors V
and eigenvalues L of

    C = sum over histories of weight * (x / d) (x / d)'

and scores item a by s[a] = d[a] * V[a] . (F * V' (x / d)), leaving a itself out of x. The filter is F = S / (S + ridge
* L[0]), where S is L less its last entry (the noise), as in probabilistic PCA (Tipping and Bishop, 1999). Then

    affinity = ln(floor + (1 - floor) * (s[a] / sum of s) / (n[a] / sum of n))

No history is kept. Each one is added to the sketch C [V, random columns], from which the Nyström method (Tropp et al.,
2017) gives the next V. A request takes time in proportion to (history length + candidates) * rank.
"""

import math
from typing import Any

import numpy as np
from scipy import sparse

from ....features.low_rank import leading_directions
from ....kernels.jit import helper, reordering
from ....kernels.memory import float32s, int32s, int64s, uint8s
from ....kernels.structs import Address, Record, reader

RANK = 56
_COLUMNS = RANK + 8  # The extra columns are random, so that the sketch can find directions that V lacks.
_ITEM_EXPONENT = 0.25
# A history's weight is its length to one of these powers. A request's history is weighted less than a starting history,
# since it is seen again each time that it has grown.
_START_EXPONENT = -0.5
_SERVED_EXPONENT = -1.0
_PSEUDO_COUNT = 0.5  # This is added to each item's weighted count.
_RIDGE = 0.04
_AFFINITY_FLOOR = 0.05
_LARGEST_AFFINITY = 4.0
_GROWTH = 0.3  # A refit is due when the histories have grown by this share, or by `_LEAST_GAP`.
_LEAST_GAP = 10.0
_FINGERPRINTS = 4_096
_RANDOM_ROWS = 4_096
_NEGLIGIBLE = 1e-4  # Eigenvalues below this share of the largest are rounding errors.
_SAVED_FIELDS = ("fitted", "sketched", "refits")


class Directions:
    """The arrays of a streaming SVD of which items occur together in histories, laid out for compiled code."""

    slots: int
    directions: Address  # shape (slots, columns): V, and then random columns
    sketch: Address  # the same shape: C @ directions, over the histories since the last refit
    counts: Address  # by slot: n, as of the last refit
    new_counts: Address  # by slot: what the histories since then add to n
    inverse_scales: Address  # by slot: 1 / d
    lift_scales: Address  # by slot: d * sum of n / n, or 0 for an item that was in no history
    own_scores: Address  # by slot: what the item itself would add to s / d
    filters: Address  # by column: F, or 0 for a random column
    totals: Address  # by column: the sum over the items of d * V
    fingerprints: Address  # hashes of recent histories, so that a repeated one counts once between refits
    fitted: float  # the decayed count of the histories that the eigenvectors V were fitted to
    sketched: float  # the count of the histories in the Nyström sketch, from which the next V is fitted
    refits: int
    # Scratch space
    coordinates: Address  # by column
    is_chosen: Address  # flags by slot, which the caller of `describe` sets for the history

    def direction_of(self, slot: int) -> Any:
        return float32s(self.directions + 4 * _COLUMNS * slot, _COLUMNS)

    def inverse_scale(self, slot: int) -> float:
        return float32s(self.inverse_scales, self.slots)[slot]


read_directions = reader(Directions)


@helper
def _project(model: Directions, history: int, length: int) -> None:
    """Project a history onto the SVD's directions, and put the result in `model.coordinates`.

    `history` is the address of `length` distinct slots. Each item is divided by the fourth root of its smoothed count.
    """
    coordinates = float32s(model.coordinates, _COLUMNS)
    for column in range(_COLUMNS):
        coordinates[column] = 0.0
    for entry in range(length):
        slot = int64s(history, length)[entry]
        direction, inverse_scale = model.direction_of(slot), model.inverse_scale(slot)
        for column in range(_COLUMNS):
            coordinates[column] += inverse_scale * direction[column]


@helper
def observe(model: Directions, history: int, length: int) -> float:
    """Add a history of distinct slots to the data for the next refit, and return how many histories await that refit.

    A history that has already come since the last refit is usually skipped.
    """
    slots = int64s(history, length)
    fingerprint = model.refits
    for entry in range(length):
        fingerprint = (fingerprint * 1_000_003 + slots[entry] + 1) & 0x7FFFFFFF
    fingerprints = int32s(model.fingerprints, _FINGERPRINTS)
    place, remainder = fingerprint % (_FINGERPRINTS - 3), 1 + fingerprint % 251
    if fingerprints[place] == remainder:
        return model.sketched
    fingerprints[place] = remainder

    _project(model, history, length)
    coordinates = float32s(model.coordinates, _COLUMNS)
    weight = np.float32(length**_SERVED_EXPONENT)
    for entry in range(length):
        slot = slots[entry]
        sketch = float32s(model.sketch + 4 * _COLUMNS * slot, _COLUMNS)
        scaled = weight * model.inverse_scale(slot)
        for column in range(_COLUMNS):
            sketch[column] += scaled * coordinates[column]
        float32s(model.new_counts, model.slots)[slot] += weight
    model.sketched += 1.0
    return model.sketched


@reordering
def describe(model: Directions, history: int, length: int, candidates: int, count: int, affinities: int) -> None:
    """Write to `affinities` the log of how much more often than usual each of `count` items occurs with a history.

    `history` is the address of distinct slots, and `candidates` that of the items' slots, or 0 for the first slots.
    """
    _project(model, history, length)
    coordinates, filters = float32s(model.coordinates, _COLUMNS), float32s(model.filters, _COLUMNS)
    total = np.float32(0.0)
    for column in range(_COLUMNS):
        coordinates[column] *= filters[column]
        total += coordinates[column] * float32s(model.totals, _COLUMNS)[column]
    for entry in range(length):
        slot = int64s(history, length)[entry]
        total -= float32s(model.own_scores, model.slots)[slot] / model.inverse_scale(slot)
    for place in range(count):
        slot = int64s(candidates, count)[place] if candidates else place
        direction = model.direction_of(slot)
        score = np.float32(0.0)
        for column in range(_COLUMNS):
            score += direction[column] * coordinates[column]
        score -= uint8s(model.is_chosen, model.slots)[slot] * float32s(model.own_scores, model.slots)[slot]
        lift_scale = float32s(model.lift_scales, model.slots)[slot]
        lift = max(score, 0.0) * lift_scale / total if total > 0 and lift_scale > 0 else 1.0
        float32s(affinities, count)[place] = min(
            math.log(np.float32(_AFFINITY_FLOOR + (1.0 - _AFFINITY_FLOOR) * lift)), _LARGEST_AFFINITY
        )


class StreamingSvd:
    """A truncated SVD of which items occur together in histories, which is updated without keeping the histories.

    Attributes:
        by_slot: The model's arrays that have a row for each slot, by name.
        address: The address of the struct that compiled code reads, which changes with each refit.
        due_at: The next refit is due once this many histories have come since the last.
    """

    def __init__(self, slots: int) -> None:
        """Make an untrained model with room for this many slots."""
        self.by_slot: dict[str, np.ndarray] = {
            name: np.zeros((slots, _COLUMNS), np.float32) for name in ("directions", "sketch")
        }
        self.by_slot |= {name: np.zeros(slots, np.float32) for name in ("counts", "new_counts")}
        self._fingerprints = np.zeros(_FINGERPRINTS, np.int32)
        self._eigenvalues = np.zeros(0)
        self._publish(dict.fromkeys(_SAVED_FIELDS, 0))

    def _publish(self, values: dict[str, Any]) -> None:
        """Rebuild the struct that compiled code reads from the arrays and these counters, which changes `address`.

        This also draws the sketch's random columns anew and sets when the next refit is due.
        """
        directions, counts = self.by_slot["directions"], self.by_slot["counts"]
        rank = len(self._eigenvalues)
        directions[counts == 0, :rank] = 0
        rng = np.random.default_rng(values["refits"])
        random_rows = rng.standard_normal((min(len(counts), _RANDOM_ROWS), _COLUMNS - rank), np.float32)
        directions[:, rank:] = random_rows[rng.permutation(len(counts)) % len(random_rows)] / math.sqrt(len(counts))
        smoothed = counts + _PSEUDO_COUNT
        scales = smoothed**_ITEM_EXPONENT
        filters = np.zeros(_COLUMNS, np.float32)
        noise = self._eigenvalues[-1] if 0 < rank >= min(RANK, int(np.count_nonzero(counts))) else 0.0
        signal = self._eigenvalues - noise
        filters[:rank] = signal / (signal + _RIDGE * self._eigenvalues.max(initial=0.0))
        self._inverse_scales = 1 / scales
        self._lift_scales = (counts > 0) * scales * counts.sum() / smoothed
        self._own_scores = np.einsum("ij,ij,j->i", directions, directions, filters) / scales
        self._record = Record(
            Directions,
            **values,
            **self.by_slot,
            slots=len(counts),
            inverse_scales=self._inverse_scales,
            lift_scales=self._lift_scales,
            own_scores=self._own_scores,
            filters=filters,
            totals=scales @ directions,
            fingerprints=self._fingerprints,
            coordinates=np.zeros(_COLUMNS, np.float32),
            is_chosen=np.zeros(len(counts), np.uint8),
        )
        self.address = self._record.address
        self.due_at = max(_GROWTH * values["fitted"], _LEAST_GAP)

    def _values(self) -> dict[str, Any]:
        return {name: self._record.fields[name].item() for name in _SAVED_FIELDS}

    @property
    def size(self) -> float:
        """How many histories the model has learnt from, with older ones discounted."""
        return float(self._record.fields["fitted"] + self._record.fields["sketched"])

    def refit(self, kept: float = 1.0) -> None:
        """Recompute the SVD from the old fit, weighted by `kept`, and the histories that have come since."""
        arrays, values = self.by_slot, self._values()
        counts = kept * arrays["counts"] + arrays["new_counts"]
        known = np.flatnonzero(counts)
        probes = arrays["directions"][known]
        old = probes[:, : len(self._eigenvalues)]
        sketch = arrays["sketch"][known] + old @ (kept * self._eigenvalues[:, None] * (old.T @ probes)).astype(
            np.float32
        )
        core_values, core_vectors = _leading_eigenpairs(probes.T @ sketch, _COLUMNS)
        root = sketch @ (core_vectors / np.sqrt(core_values)).astype(np.float32)  # C is about root @ root.T
        growth = (counts[known] + _PSEUDO_COUNT) / (arrays["counts"][known] + _PSEUDO_COUNT)
        root /= growth[:, None] ** _ITEM_EXPONENT
        eigenvalues, rotation = _leading_eigenpairs(root.T @ root, RANK)
        self._set_fit(known, root @ (rotation / np.sqrt(eigenvalues)).astype(np.float32), eigenvalues, counts)
        fitted = kept * values["fitted"] + values["sketched"]
        self._publish({"fitted": fitted, "sketched": 0.0, "refits": values["refits"] + 1})

    def _set_fit(self, slots: np.ndarray, directions: np.ndarray, eigenvalues: np.ndarray, counts: np.ndarray) -> None:
        """Store a new fit and clear the sketch. `directions` has a row for each of `slots`, and other slots get 0."""
        for values in self.by_slot.values():
            values[:] = 0
        self.by_slot["directions"][slots, : len(eigenvalues)] = directions
        self.by_slot["counts"][:] = counts
        self._eigenvalues = eigenvalues

    def fit(self, people: np.ndarray, slots: np.ndarray) -> None:
        """Fit the SVD from scratch to the distinct pairs of a person, numbered from 0, and an item's slot."""
        lengths = np.bincount(people)
        weights = lengths[people] ** _START_EXPONENT
        counts = np.bincount(slots, weights, len(self.by_slot["counts"]))
        known, columns = np.unique(slots, return_inverse=True)
        entries = np.sqrt(weights) / (counts[slots] + _PSEUDO_COUNT) ** _ITEM_EXPONENT
        choices = sparse.csr_array((entries, (people, columns)))
        directions = leading_directions(choices, RANK, 0)
        projected = choices @ directions
        eigenvalues, rotation = _leading_eigenpairs(projected.T @ projected, RANK)
        self._set_fit(known, directions @ rotation, eigenvalues, counts)
        self._publish(self._values() | {"fitted": float(np.count_nonzero(lengths)), "sketched": 0.0})

    def forget(self, slot: int) -> None:
        """Forget all about one slot's item."""
        self.by_slot["directions"][slot, : len(self._eigenvalues)] = 0
        for name in ("sketch", "counts", "new_counts"):
            self.by_slot[name][slot] = 0
        self._lift_scales[slot] = self._own_scores[slot] = 0
        self._inverse_scales[slot] = _PSEUDO_COUNT**-_ITEM_EXPONENT

    def state(self) -> dict[str, Any]:
        """Return the model's state apart from `by_slot`, in a form that JSON can hold."""
        fingerprints = self._fingerprints.astype(np.uint8).tobytes().hex()
        return self._values() | {"eigenvalues": self._eigenvalues.tolist(), "fingerprints": fingerprints}

    def set_state(self, stored: dict[str, Any]) -> None:
        """Load the values that `state` returned. `by_slot` must have been filled first."""
        self._eigenvalues = np.array(stored["eigenvalues"][:RANK], float)
        self._fingerprints[:] = np.frombuffer(bytes.fromhex(stored["fingerprints"]), np.uint8)
        self._publish({name: stored[name] for name in _SAVED_FIELDS})


def _leading_eigenpairs(symmetric: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `most` of a symmetric matrix's largest eigenvalues that are clearly positive, and their vectors."""
    values, vectors = np.linalg.eigh((symmetric + symmetric.T).astype(float) / 2)
    leading = np.flatnonzero(values > _NEGLIGIBLE * max(values.max(initial=0.0), 1e-20))[::-1][:most]
    return values[leading], vectors[:, leading]
