"""The record that the contextual kernels work on.

For a visitor with features x and an item a with features z[a],

    score(x, a) = x . coefficients[a],    coefficients[a] = weights @ z[a] + deviation[a]

The score is the log odds of a click, or the log of the mean amount. The weights are shared by all items, and each item
has a deviation of its own. The first feature of every visitor and of every item is 1.

What a request says about each of its candidates, such as a ranker's score, is a part of x that differs between items.

An item's *slot* is its index in the catalogue. An item that was shown also has a *row* in the model's tables, which
holds the Gaussian likelihood of its coefficients, and its posterior. The posterior of an item without a row follows
from its features and the weights. In a dense model every slot has the row of the same number, which is faster while the
catalogue is small.

Features are sparse, as `features.encoder` lays them out. A symmetric matrix is stored as its lower triangle, by rows.
"""

import math
from typing import Any

from numba import types

from ...features.tokens import STEPS
from ...kernels.jit import helper, outlined
from ...kernels.layout import OPEN
from ...kernels.memory import caller, float32s, float64s, int32s, int64s, uint8s
from ...kernels.structs import Address, reader, struct_of
from ...positions import LAST_POSITION

# The parameters of the four large kernels, after the record. They are called by address, so that each is compiled once
# and not again in every loop that uses it.
RANK = [types.int64] * 3
FILL = [types.int64] * 3
LEARN = [types.int64] * 3 + [types.float64] * 4
REFIT = [types.int64, types.float64]

# These are the columns of a row's tallies. EXPECTED is the reward that the model predicted as it added each factor.
SHOWN, REWARD, EXPECTED = range(3)
# When the candidates come ranked, exploration starts at 0 and reaches half its usual level after this many impressions.
_GUIDED_IMPRESSIONS = 200.0


class Core:
    """The sizes of a contextual model and the addresses of its arrays. It is also a learner for `engine.simulate`."""

    listens: int  # always 1, which tells the simulator that this learner uses feedback
    slots: int
    used: int  # the slots up to the last one that has held an item
    on_offer: int
    row_capacity: int
    rows_used: int
    is_dense: int
    width: int  # the number of a visitor's features, with those of positions
    first_candidate_feature: int
    candidate_width: int  # the number of those features that describe a candidate
    is_guided: int  # whether a candidate feature, such as the caller's order, ranks the items before any feedback
    item_width: int
    most_item_features: int  # the most features that one item can have set
    amounts: int  # whether rewards are amounts
    half_life: float
    rank_kernel: int
    fill_kernel: int
    learn_kernel: int
    refit_kernel: int
    rngs: Address

    # By slot
    is_open: Address  # 1.0 or 0.0
    item_features: Address
    row_of_slot: Address  # or NONE
    intercept_variances: Address  # the variance that the weights give to the item's first coefficient

    # By row
    slot_of_row: Address
    # `precisions` and `shifts` are the natural parameters of the Gaussian likelihood of the item's impressions.
    precisions: Address
    shifts: Address
    moments: Address  # the sum of x x' over its impressions, up to a factor
    tallies: Address
    faded_at: Address
    is_stale: Address  # whether it has had an impression since its margins were worked out
    # `margins` and `margin_shifts` are those parameters for `weights @ z`, with the item's deviation integrated out.
    margins: Address
    margin_shifts: Address
    # The posteriors have shapes (features, rows) and (pairs, rows), so that one pass scores all items.
    means: Address
    covariances: Address
    deferred_precisions: Address  # precision that has been applied to the item's mean, but not yet to its covariance

    # Shared by the items
    weights: Address  # shape (visitor's features, item's features)
    weight_variances: Address
    intercept_covariance: Address  # of the first row of the weights
    intercept_square: Address  # `intercept_covariance` as a full symmetric matrix, for fast reads; it is not saved
    priors: Address  # the weights' prior variances, with a further column for the items' deviations
    guesses: Address  # as `priors.guesses_for` returns them
    prior_weights: Address  # by visitor's feature, the prior mean of its weight that is common to all items
    groups: Address  # as `FeatureEncoder.groups`
    item_groups: Address
    position_features: Address  # by position from 0, the index of its feature, or 0 if it has none
    feature_sums: Address  # each feature's decayed sum over the impressions; the first is the number of impressions
    centre: Address  # the features' means, about which the priors are independent
    clock: float  # the impressions so far
    earned: float  # the decayed total reward
    summed_at: float  # the clock when `earned` and `feature_sums` were last decayed
    usual_deviation: float  # the posterior standard deviation of the scores of the latest picks

    # The refit that is under way
    due_at: float
    stage: int
    cursor: int
    iteration: int
    decrement: float
    blocks: Address  # shape (item pairs, visitor's features): a precision, later a covariance, for each row of weights
    # These three are the vectors of the conjugate gradient method, shaped like the weights.
    residual: Address
    direction: Address
    product: Address
    # These two are the squared sizes and degrees of freedom that estimate the prior variances, shaped like the priors.
    prior_squares: Address
    prior_freedom: Address

    # Scratch space
    indexes: Address  # `indexes` and `values` hold the current visitor's sparse features.
    values: Address
    term_addresses: Address
    term_factors: Address
    scores: Address  # This and the next three arrays are indexed by slot or by candidate.
    variances: Address
    sampling_weights: Address  # Outside uniform exploration, a candidate is sampled in proportion to its weight.
    candidate_rows: Address
    block_bests: Address  # the highest score in each block of `picking.BLOCK` consecutive candidates
    block_weights: Address  # the sum of the sampling weights in each such block
    candidate_values: Address  # shape (candidate_width, slots): the features of the request's candidates, by place
    added_variances: Address  # by place: what the features' own uncertainty adds to the score's variance
    is_described: int  # whether the current request has candidate features
    covariance_sums: Address  # by candidate
    joined: Address  # the sparse features of a visitor together with one candidate's
    row_scores: Address  # This and the next array are indexed by row.
    row_variances: Address
    matrix: Address  # a symmetric matrix over the visitor's or the item's features
    vectors: Address  # four vectors, each long enough for the visitor's or the item's features
    page: Address  # This and the next two arrays are indexed by position.
    places: Address  # the index of each of the page's items among the candidates
    propensities: Address
    uniform_share: float

    # In a simulation, visitors are known by their numbers.
    visitors: Address
    visitor_length: int
    pair_values: Address  # shape (visitors, items, candidate_width), or 0 if the candidates have no features
    pair_items: int

    # Views of the arrays

    @property
    def pairs(self) -> int:
        """The length of a symmetric matrix over the visitor's features."""
        return pair(self.width, 0)

    @property
    def impressions(self) -> float:
        """The number of impressions, with older ones discounted by the half-life."""
        return float64s(self.feature_sums, self.width)[0]

    @property
    def exploration(self) -> float:
        """The factor, from 0 to 1, by which exploration is scaled down while a given ranking is still trusted.

        It is 1 unless the candidates come ranked by the caller's order or by popularity. Then it starts at 0, and rises
        toward 1 with the number of impressions.
        """
        return self.clock / (self.clock + _GUIDED_IMPRESSIONS) if self.is_guided and self.is_described else 1.0

    def values_of(self, candidate_feature: int) -> Any:
        """Return a view of one per-request feature's values, with an entry for each candidate of the request."""
        return float32s(self.candidate_values + 4 * candidate_feature * self.slots, self.slots)

    @outlined
    def join(self, context: int, values: int, stride: int) -> int:
        """Return the address of the visitor's sparse features at `context`, followed by one candidate's, rounded.

        The candidate's features are floats at the address `values`, `stride` floats apart.
        """
        length = 1 + 2 * int(float32s(context, 1)[0])
        joined = float32s(self.joined, 1 + 2 * self.width)
        for cell in range(length):
            joined[cell] = float32s(context, length)[cell]
        for feature in range(self.candidate_width):
            step = as_step(float32s(values + 4 * feature * stride, 1)[0])
            joined[length] = self.first_candidate_feature + feature
            joined[length + 1] = step / STEPS
            length += 2 * (step != 0)
        joined[0] = length // 2
        return self.joined

    def row_of(self, slot: int) -> int:
        return int32s(self.row_of_slot, self.slots)[slot] + 0  # Adding 0 widens the index to 64 bits.

    def slot_of(self, row: int) -> int:
        return int32s(self.slot_of_row, self.row_capacity)[row] + 0

    def features_of(self, slot: int) -> Any:
        length = 1 + 2 * self.most_item_features
        return float32s(self.item_features + 4 * slot * length, length)

    def precision_of(self, row: int) -> Any:
        return float64s(self.precisions + 8 * row * self.pairs, self.pairs)

    def shift_of(self, row: int) -> Any:
        return float64s(self.shifts + 8 * row * self.width, self.width)

    def moments_of(self, row: int) -> Any:
        return float32s(self.moments + 4 * row * self.pairs, self.pairs)

    def margin_of(self, row: int) -> Any:
        return float32s(self.margins + 4 * row * self.pairs, self.pairs)

    def margin_shift_of(self, row: int) -> Any:
        return float64s(self.margin_shifts + 8 * row * self.width, self.width)

    def tallies_of(self, row: int) -> Any:
        return float64s(self.tallies + 8 * row * 3, 3)

    def stale_flags(self) -> Any:
        return uint8s(self.is_stale, self.row_capacity)

    def all_means(self) -> Any:
        return float32s(self.means, self.width * self.row_capacity)

    def all_covariances(self) -> Any:
        return float32s(self.covariances, self.pairs * self.row_capacity)

    def like_weights(self, address: int) -> Any:
        return float64s(address, self.width * self.item_width)

    def like_priors(self, address: int) -> Any:
        return float64s(address, self.width * (self.item_width + 1))

    def intercept_row(self, item_feature: int) -> Any:
        return float64s(self.intercept_square + 8 * item_feature * self.item_width, self.item_width)

    def prior(self, feature: int, item_feature: int) -> float:
        """Return a weight's prior variance, or the prior variance of a deviation if `item_feature` is `item_width`."""
        return self.like_priors(self.priors)[feature * (self.item_width + 1) + item_feature]

    def vector(self, number: int) -> Any:
        """Return scratch vector 0, 1, 2 or 3, which is as long as a visitor's or an item's features."""
        length = max(self.width, self.item_width + 1)
        return float64s(self.vectors + 8 * number * length, length)

    def position_feature(self, position: int) -> int:
        return int64s(self.position_features, LAST_POSITION)[min(position, LAST_POSITION - 1)]

    # What `engine.simulate` asks of a learner

    @property
    def takes_sums(self) -> bool:
        return False

    def context_of(self, visitor: int) -> int:
        """Return the address of a simulated visitor's sparse features."""
        return self.visitors + 4 * self.visitor_length * visitor

    def pair_address(self, visitor: int, slot: int) -> int:
        """Return the address of the features that a slot's item has as a simulated visitor's candidate."""
        return self.pair_values + 4 * self.candidate_width * (visitor * self.pair_items + slot)

    def context_with(self, visitor: int, slot: int) -> int:
        """Return the address of a simulated visitor's sparse features together with those of one candidate."""
        context = self.context_of(visitor)
        return self.join(context, self.pair_address(visitor, slot), 1) if self.pair_values else context

    @outlined
    def rank_for(self, visitor: int, candidates: int, count: int) -> None:
        """Put the upper confidence bounds of `count` items for a simulated visitor in `scores`.

        `candidates` is the address of the items' slots, or 0 for the first slots.
        """
        self.is_described = self.pair_values != 0
        for place in range(count if self.pair_values else 0):
            slot = int64s(candidates, count)[place] if candidates else place
            values = float32s(self.pair_address(visitor, min(slot, self.pair_items - 1)), self.candidate_width)
            for feature in range(self.candidate_width):
                self.values_of(feature)[place] = values[feature]
        call_rank(self.rank_kernel, (self, self.context_of(visitor), candidates, count))

    def pick_for(self, visitor: int, count: int) -> None:
        """Put `count` distinct slots for a simulated visitor in `page`."""
        self.rank_for(visitor, 0, self.used)
        call_fill(self.fill_kernel, (self, self.used, self.on_offer, count))

    def choose(self, visitor: int) -> tuple[int, int]:
        self.pick_for(visitor, 1)
        return 0, int64s(self.page, self.slots)[0]

    def choose_slate(self, page: list[int], count: int, visitor: int) -> None:
        self.pick_for(visitor, count)
        for position in range(count):
            page[position] = int64s(self.page, self.slots)[position]

    def learn_at_once(self, pick: tuple[int, int], reward: float, visitor: int) -> None:
        self.take(pick[1], 1, 1.0, reward, visitor, 0)

    def place(self, slot: int, worth: float, reward: float, is_heard: bool, visitor: int, position: int) -> None:
        if is_heard:
            self.take(slot, 1, worth, reward, visitor, position)

    def take(self, slot: int, picks: int, worth: float, reward: float, visitor: int, position: int) -> None:
        call_learn(self.learn_kernel, (self, self.context_with(visitor, slot), slot, position, 1.0, reward, 0.0, 0.0))

    def offers(self, slot: int) -> bool:
        return float32s(self.is_open, self.slots)[slot] > 0

    def restock(self, slot: int, status: int) -> None:
        is_open = float32s(self.is_open, self.slots)
        self.on_offer += (status == OPEN) - (is_open[slot] > 0)
        is_open[slot] = status == OPEN


read_core = reader(Core)
call_rank, call_fill, call_learn, call_refit = (
    caller(types.void, struct_of(Core), *parameters) for parameters in (RANK, FILL, LEARN, REFIT)
)


@helper
def as_step(value: float) -> int:
    """Return a candidate's feature rounded to a whole number of 1 / `STEPS`, the precision at which it is learnt."""
    return math.floor(value * STEPS + 0.5)


@helper
def pair(one: int, other: int) -> int:
    """Return the index of an entry in a symmetric matrix that is stored as its lower triangle."""
    high = max(one, other)
    return high * (high + 1) // 2 + min(one, other)
