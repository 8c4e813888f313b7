"""The record that the contextual kernels work on.

An item's log odds for a visitor are the visitor's features times the item's coefficients. Those are the item's features
times the shared weights, plus a part of its own. The first feature of each visitor and of each item is 1.

A visitor is a row of float32: the number of its features that are not 0, then the index and value of each.
Symmetric matrices keep their lower triangles, a row after another.
"""

from numba import types

from ..kernels.jit import helper
from ..kernels.layout import OPEN
from ..kernels.memory import caller, float32s, int64s
from ..kernels.structs import Address, reader, struct_of

LAST_POSITION = 31  # from 0; those below count as this one

# By address, so that each kernel is compiled once and not again in every loop that uses it.
_WHOLE, _NUMBER = types.int64, types.float64
RANK, FILL, REFIT = [_WHOLE] * 3, [_WHOLE] * 3, [_WHOLE, _NUMBER]
LEARN = [_WHOLE] * 3 + [_NUMBER] * 4


class Core:
    """It is also a learner, as `engine.simulate` has them."""

    listens: int  # always
    slots: int
    used: int  # slots up to the last that holds an item
    on_offer: int
    width: int  # a visitor's features
    item_width: int
    most_item_features: int  # of one item that are not 0
    amounts: int  # whether rewards are; then scores are logs of means, and not log odds
    half_life: float
    rank_kernel: int
    fill_kernel: int
    learn_kernel: int
    refit_kernel: int
    rngs: Address

    # By slot.
    is_open: Address  # 1.0 or 0.0
    item_features: Address  # a row for each, like a visitor's
    precisions: Address  # what its rows say about its coefficients, as a Gaussian's natural parameters
    shifts: Address
    tallies: Address  # [slot, times shown or reward or the reward that its factors allowed for]
    faded_at: Address
    is_stale: Address  # it has had a row since `margins` were worked out
    margins: Address  # the same parameters for the shared part of its coefficients, with its own integrated out
    margin_shifts: Address
    means: Address  # [feature, slot] and [pair, slot]: its posterior, so that one pass scores all the items
    covariances: Address

    # Shared by the items.
    weights: Address  # [visitor's feature, item's feature]
    weight_variances: Address
    main_covariance: Address  # of the first row of the weights
    priors: Address  # their variances, with a last column for the items' own parts
    groups: Address  # by visitor's feature: the first that has the same priors, or -1 for a position's
    item_groups: Address
    position_features: Address  # by position, or 0
    sums: Address  # of the visitors' features, faded
    centre: Address  # their means, about which the priors are independent
    clock: float  # impressions
    earned: float  # faded, like `sums`
    summed_at: float
    usual_deviation: float  # of the scores of the items that it picked lately

    # The refit that is under way.
    due_at: float
    stage: int
    cursor: int
    iteration: int
    decrement: float
    blocks: Address
    residual: Address
    direction: Address
    product: Address
    evidence: Address  # [sum of squares or degrees of freedom, as `priors`]

    # Scratch.
    indexes: Address
    values: Address
    terms: Address
    factors: Address
    scores: Address
    spreads: Address
    chances: Address
    square: Address
    vectors: Address
    page: Address
    propensities: Address
    uniform_share: float

    # In a simulation.
    visitors: Address
    row_length: int

    @property
    def pairs(self) -> int:
        return pair(self.width, 0)

    @property
    def takes_sums(self) -> bool:
        return False

    def row_of(self, visitor: int) -> int:
        return self.visitors + 4 * self.row_length * visitor

    def pick_for(self, visitor: int, count: int) -> None:
        call_rank(self.rank_kernel, (self, self.row_of(visitor), 0, self.used))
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
        call_learn(self.learn_kernel, (self, self.row_of(visitor), slot, position, 1.0, reward, 0.0, 0.0))

    def offers(self, slot: int) -> bool:
        return float32s(self.is_open, self.slots)[slot] > 0

    def restock(self, slot: int, status: int) -> None:
        is_open = float32s(self.is_open, self.slots)
        self.on_offer += (status == OPEN) - (is_open[slot] > 0)
        is_open[slot] = status == OPEN


read_core = reader(Core)
call_rank, call_fill, call_learn, call_refit = (
    caller(types.void, struct_of(Core), *own) for own in (RANK, FILL, LEARN, REFIT)
)


@helper
def pair(one: int, other: int) -> int:
    high = max(one, other)
    return high * (high + 1) // 2 + min(one, other)
