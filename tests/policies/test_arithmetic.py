"""Our short translation of arithmetic, against numba's own translation of the same function."""

import itertools
import math
from functools import cache

import numba
import numpy as np
import pytest

from bandits.kernels.compiler import KernelCompiler

FLOATS = [-math.inf, -2.5, -0.0, 0.1, 7.0, 1e30, math.nan]
INTEGERS = [-(2**31), -7, -1, 0, 2, 2**31 - 1]
VALUES = {np.float64: FLOATS, np.float32: FLOATS, np.int64: INTEGERS, np.int32: INTEGERS}


def many_operations(first, second):
    total = first
    total += second
    total *= first > 0
    return (
        min(first, second),
        max(first, second),
        max(first, 0),
        first**2,
        second**3,
        0.5**second,
        first - second,
        first / second,
        first % 5,
        first // 3,
        first <= second,
        total,
    )


def truncated(number):
    return int(number)


@cache
def compiled_both_ways(function):
    ours = numba.njit(error_model="numpy", pipeline_class=KernelCompiler)(function)
    return ours, numba.njit(error_model="numpy")(function)


@pytest.mark.parametrize(
    "kinds", [(np.float64, np.float64), (np.float32, np.float32), (np.int32, np.int64), (np.int64, np.float32)]
)
def test_operators_and_extremes_give_numbas_values_and_types(kinds):
    ours, theirs = compiled_both_ways(many_operations)
    for first, second in itertools.product(*(map(kind, VALUES[kind]) for kind in kinds)):
        assert repr(ours(first, second)) == repr(theirs(first, second))
    assert ours.nopython_signatures[-1] == theirs.nopython_signatures[-1]


@pytest.mark.parametrize("number", [-2.9, 2.9, np.float32(1e9), np.int32(-5), 2**40, True])
def test_int_truncates_as_numba_does(number):
    ours, theirs = compiled_both_ways(truncated)
    assert ours(number) == theirs(number) == int(number)
    assert ours.nopython_signatures[-1] == theirs.nopython_signatures[-1]
