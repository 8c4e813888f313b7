"""The records that kernels work on, and the pointers between them.

A *node* is one bandit: the only one of a flat policy, or the cluster picker and each cluster's own
bandit of a two-level one. Its *arms* are items or clusters. Arms that a policy cannot tell apart share
a *group*, and the groups fill a binary tree of *seats*, numbered from 1.

Records hold raw addresses of NumPy arrays that `Engine` owns. Nothing here checks bounds.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .compiling import inlined

# numba records
Node = Any
Group = Any
Pool = Any
Rng = Any
NONE = -1


def record(**fields: str) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


RNG = record(a="u8", b="u8", c="u8", counter="u8")

ARM = record(
    shown="f8",
    reward="f8",
    extra="f8",  # the policy's own
    group="i4",
    position="i4",  # among its group's members
)

# What the engine's user keeps for each item.
TALLY = record(
    shown="f8",
    reward="f8",
)

GROUP = record(
    shown="f8",  # with `reward` and `tag`, the key that its members share
    reward="f8",
    memo="f8",  # the policy's own, worked out from the key
    rate="f8",  # likewise
    tag="i4",
    next="i4",  # in its hash bucket, or in the free list
    start="i4",  # of its members in the arena
    size="i4",
    capacity="i4",
    seat="i4",
)

SEAT = record(
    value="f8",  # what the tree is ordered by, or the group's weight
    total="f8",  # of the weights in the subtree
    group="i4",
)

# What a pooling policy holds about one cluster.
POOL = record(size="f8", shown="f8", reward="f8", mean="f8", hope="f8", jitter="f8")

NODE = record(
    select="i8",  # 0 for a uniform pick
    update="i8",  # 0 for a policy that ignores feedback
    arms="i8",
    groups="i8",
    seats="i8",
    arena="i8",
    buckets="i8",
    barred="i8",
    tallies="i8",  # 0 unless the catalogue is so large that they are worth fetching ahead
    first_slot="i8",
    size="i8",
    barred_count="i8",
    parameter="f8",
    counts_pending="i8",
    fade_interval="f8",  # 0 for counts that never fade
    pools="i8",
    pool_count="i8",
    pool_of="i8",
    # The state of the groups, which can be rebuilt from the arms.
    seated="i8",
    groups_used="i8",
    free_group="i8",
    arena_used="i8",
    bucket_mask="i8",
    ties="i8",  # how many arms the last pick was uniform among
    # What is learnt besides the arms. All start at 0, and mean what the policy says they mean.
    total="f8",
    faded_at="f8",
    horizon="f8",
    window="f8",
    work="f8",
    level="f8",
    low="f8",
    high="f8",
    lowest="f8",
    streak_arm="i8",
    streak_left="f8",
    arm_ticket="i8",
    member_ticket="i8",
    mean="f8",
    item_spread="f8",
    item_strength="f8",
    cluster_spread="f8",
    cluster_strength="f8",
    boldness="f8",
    phase="f8",
    fitted_at="f8",
)
LEARNT = NODE.names[NODE.names.index("total") :]  # type: ignore[index, union-attr]

# Room for every arm twice over after compaction, for the largest group to double, and for slack.
ARENA_PER_ARM = 6

SELECT = types.int64(numba.from_dtype(NODE), numba.from_dtype(RNG))
CHANCE = types.float64(numba.from_dtype(NODE), numba.from_dtype(RNG), types.int64)
UPDATE = types.void(numba.from_dtype(NODE), types.int64, types.float64, types.float64)


def record_reader(dtype: np.dtype) -> Any:
    """Make `read(address, index)`, which gives a record of the array at `address` by reference."""
    record_type = numba.from_dtype(dtype)

    @intrinsic
    def read(typing_context: Any, address: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            first = builder.inttoptr(arguments[0], context.get_value_type(record_type))
            return builder.gep(first, [arguments[1]])

        return record_type(types.int64, types.int64), generate

    return read


def _pointer_maker(element: Any) -> Any:
    @intrinsic
    def point(typing_context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

        return types.CPointer(element)(types.int64), generate

    return point


def _call_by_address(kernel: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        returns_nothing = kernel.return_type == types.void
        returned = ir.VoidType() if returns_nothing else context.get_value_type(kernel.return_type)
        prototype = ir.FunctionType(returned, [value.type for value in arguments[1:]])
        result = builder.call(builder.inttoptr(arguments[0], prototype.as_pointer()), arguments[1:])
        return context.get_dummy_value() if returns_nothing else result

    return kernel.return_type(types.int64, *kernel.args), generate


@intrinsic
def call_select(typing_context: Any, address: Any, node: Any, rng: Any) -> Any:
    return _call_by_address(SELECT)


@intrinsic
def call_chance(typing_context: Any, address: Any, node: Any, rng: Any, arm: Any) -> Any:
    return _call_by_address(CHANCE)


@intrinsic
def call_update(typing_context: Any, address: Any, node: Any, arm: Any, shown: Any, reward: Any) -> Any:
    return _call_by_address(UPDATE)


@intrinsic
def prefetch(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        prototype = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        for_reading, keep_close, as_data = word(0), word(3), word(1)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), for_reading, keep_close, as_data])
        return context.get_dummy_value()

    return types.void(types.int64), generate


int32s, uint8s = map(_pointer_maker, (types.int32, types.uint8))
read_node, read_rng = record_reader(NODE), record_reader(RNG)
_read_arm, _read_group, _read_seat, _read_pool = map(record_reader, (ARM, GROUP, SEAT, POOL))


@inlined
def arm_at(node: Node, arm: int) -> Any:
    return _read_arm(node.arms, arm)


@inlined
def group_at(node: Node, group: int) -> Group:
    return _read_group(node.groups, group)


@inlined
def seat_at(node: Node, seat: int) -> Any:
    return _read_seat(node.seats, seat - 1)


@inlined
def pool_at(node: Node, cluster: int) -> Pool:
    return _read_pool(node.pools, cluster)


@inlined
def seated_group(node: Node, seat: int) -> Group:
    return group_at(node, seat_at(node, seat).group)


@inlined
def is_barred(node: Node, arm: int) -> bool:
    return node.barred_count > 0 and uint8s(node.barred)[arm] != 0


@inlined
def after_subtree(seat: int) -> int:
    """The seat that a depth-first walk reaches on leaving this one's subtree; 1 ends the walk."""
    while seat & 1:
        seat >>= 1
    return seat + 1
