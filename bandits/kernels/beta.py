"""Computes tails and quantiles of the Beta distribution, on the scale of *depth*: y = -ln(1 - x) for a rate x.

Depth rises with x, so comparing depths compares rates. Its density is log-concave for a >= 1. For a = 1 it is
exponential, and that is the case of an item without a click, which is most items.
"""

import ctypes
import math
from typing import Any

import llvmlite.binding
import numpy as np
from numba import types
from scipy.special import cython_special, ndtri

from .jit import helper, outlined

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _from_scipy(name: str) -> Any:
    """Return the SciPy special function with this `name`, of three floats, in a form that compiled code can call.

    It is linked by a symbol's name, because a ctypes pointer would keep numba from caching its callers.
    """
    capsule = next(
        capsule
        for exported, capsule in cython_special.__pyx_capi__.items()
        if exported.endswith(name) and _capsule_name(capsule).startswith(b"double (double, double, double")
    )
    llvmlite.binding.add_symbol(f"tlbandit_{name}", _capsule_pointer(capsule, _capsule_name(capsule)))
    number = types.float64
    return types.ExternalFunction(f"tlbandit_{name}", number(number, number, number, types.intc))


# Outside these depths 1 - x loses its digits, or underflows. Priors far below 1 reach both.
_SHALLOW, _DEEP = 1e-8, 600.0
_MOST_COUNTS = 1e6  # When a + b is above this, the log of the density has too few accurate digits.
# `approximate_quantile` errs by at most `_CUBE_ERROR` * (2 + z^3) / min(a, b) in the normal score z, as the tests check
# against SciPy. With counts below `_LARGE_COUNT`, the resulting bounds are too loose to save any time.
_LARGE_COUNT = 60.0
_CUBE_ERROR = 0.025
# This is the convergence tolerance of `quantile`. Once |ln(tail probability / target probability)| is below it, one
# more step of Halley's method brings the tail probability's relative error below 1e-10, apart from rounding.
_LAST_EXCESS = 1e-3
_NORMAL_ERROR = 0.0002  # This bounds the error of `normal_quantile`.

# The table of normal quantiles has 32 rows for each doubling of the odds, from odds of 2 on.
_HIGHEST_ODDS = 2.0**80
_BITS_OF_2 = int(np.float64(2.0).view(np.int64))
_BITS_WITHIN_STEP = 47
_PER_STEP = 2.0**-_BITS_WITHIN_STEP
_TABLE_ODDS = (_BITS_OF_2 + (np.arange(79 * 32 + 2) << _BITS_WITHIN_STEP)).view(np.float64)
_NORMAL_QUANTILES = -ndtri(1.0 / _TABLE_ODDS)

_betainc = _from_scipy("betainc")
_betaincinv = _from_scipy("betaincinv")


@outlined
def log_gamma(x: float) -> float:
    """Return ln Gamma(x) for x > 0, by Stirling's series.

    C's lgamma is avoided because it writes to a global variable, over which threads would contend.
    """
    shift = 1.0
    while x < 12.0:
        shift *= x
        x += 1.0
    r = 1.0 / (x * x)
    series = (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r / 1188)))) / x
    result = (x - 0.5) * math.log(x) - x + 0.9189385332046728 + series
    return result if shift == 1.0 else result - math.log(shift)


@helper
def log_beta(a: float, b: float) -> float:
    """Return the logarithm of the Beta function, ln B(a, b)."""
    return log_gamma(a) + log_gamma(b) - log_gamma(a + b)


@helper
def log_rate(depth: float) -> float:
    """Return ln x for the rate x that has this `depth`, where depth = -ln(1 - x)."""
    return math.log(-math.expm1(-depth))


@helper
def tail(a: float, b: float, depth: float) -> float:
    """Return the probability that -ln(1 - X) exceeds `depth`, where X is drawn from Beta(a, b)."""
    if a == 1.0:
        return math.exp(-b * depth)
    if depth < _SHALLOW:
        return 1.0 - _betainc(a, b, -math.expm1(-depth), 0)
    return _betainc(b, a, math.exp(-depth), 0) if depth < _DEEP else math.exp(-b * depth - log_beta(a, b)) / b


@helper
def rough_tail(a: float, b: float, depth: float, log_norm: float) -> float:
    """Return `tail` to about three digits, several times as fast. `log_norm` is `log_beta(a, b)`."""
    if a == 1.0 or a + b >= _MOST_COUNTS or not _SHALLOW < depth < -math.log(_SHALLOW):
        return tail(a, b, depth)
    rate = -math.expm1(-depth)
    density = math.exp((a - 1.0) * math.log(rate) - b * depth - log_norm)
    if rate * (a + b) > a:
        ratio = _tail_over_density(a, b, rate, 1e-4)
        return density * ratio if ratio else tail(a, b, depth)
    ratio = _tail_over_density(b, a, 1.0 - rate, 1e-4)  # Below the mean, the other tail's fraction converges faster.
    return 1.0 - density * rate / (1.0 - rate) * ratio if ratio else tail(a, b, depth)


@outlined
def quantile(a: float, b: float, probability: float) -> float:
    """Return the value that -ln(1 - X) exceeds with the given `probability`, where X is drawn from Beta(a, b).

    In the upper tail, Halley's method on the tail's logarithm finds it far sooner than SciPy's general inverse does:

        step = ratio * excess / (1 + excess * (1 + ratio * slope) / 2)

    Here excess = ln(tail / probability), ratio = tail / density, and slope is the derivative of ln(density).
    """
    if a == 1.0:
        return -math.log(probability) / b
    if min(a, b) >= 1.0 and probability <= 0.25 and a + b < _MOST_COUNTS:
        depth = approximate_quantile(a, b, normal_quantile(1.0 / probability))
        target = math.log(probability) + log_beta(a, b)
        for _ in range(8):
            rate = -math.expm1(-depth)
            ratio = _tail_over_density(a, b, rate, 1e-13)
            if ratio == 0.0:
                break
            excess = math.log(ratio) + (a - 1.0) * math.log(rate) - b * depth - target
            slope = (a - 1.0) * (1.0 - rate) / rate - b
            depth += ratio * excess / (1.0 + 0.5 * excess * (1.0 + ratio * slope))
            if abs(excess) < _LAST_EXCESS:
                return depth
    depth = -math.log(_betaincinv(b, a, probability, 0))
    if depth < _SHALLOW:
        return -math.log1p(-_betaincinv(a, b, 1.0 - probability, 0))
    return depth if depth < _DEEP else -(math.log(probability * b) + log_beta(a, b)) / b


@outlined
def bracket_quantiles(a: float, b: float, odds: float, later_odds: float) -> tuple[float, float]:
    """Return cheap bounds on two upper quantiles of the depth -ln(1 - X), where X is drawn from Beta(a, b).

    The first is a lower bound on the depth that is exceeded with probability 1 / `odds`. The second is an upper bound
    on the depth that is exceeded with probability 1 / `later_odds`.

    With large counts, `approximate_quantile` and a bound on its error give both. Otherwise the tail is evaluated once
    near the answer, for a fraction of the cost of inverting it: past the mode the tail is convex and its logarithm is
    concave, so their tangents fall on either side.
    """
    if a == 1.0:
        return -math.log(1.0 / odds) / b, -math.log(1.0 / later_odds) / b
    if min(a, b) < 1.0:
        return quantile(a, b, 1.0 / odds), quantile(a, b, 1.0 / later_odds) * (1.0 + _MARGIN)
    if odds < 4.0:
        return 0.0, quantile(a, b, 1.0 / later_odds) + _MARGIN
    z = normal_quantile(odds)
    if min(a, b) >= _LARGE_COUNT:
        later_z = normal_quantile(later_odds)
        error = _CUBE_ERROR / min(a, b) * (2.0 + later_z**3) + _NORMAL_ERROR
        return approximate_quantile(a, b, z - error), approximate_quantile(a, b, later_z + error)
    depth = approximate_quantile(a, b, z)
    rate = 1.0 - math.exp(-depth) if depth > 0.01 else -math.expm1(-depth)
    log_density = (a - 1.0) * math.log(rate) - b * depth - log_beta(a, b)
    ratio = _tail_over_density(a, b, rate, 1e-5) if a + b < _MOST_COUNTS else 0.0
    if ratio == 0.0:
        ratio = tail(a, b, depth) * math.exp(-log_density)
    excess = math.log(ratio * odds) + log_density  # This is ln(the tail here / the wanted tail).
    floor = depth + ratio * (excess - excess * excess if abs(excess) < 1.0 else -math.expm1(-excess))
    ceiling = depth + ratio * (
        excess + (later_odds - odds) / odds if later_odds < 1.01 * odds else excess + math.log(later_odds / odds)
    )
    margin = _MARGIN * depth + 1e-3 * ratio + 1e-3 * abs(ceiling - depth) + 1e-3 * abs(floor - depth)
    past_mode = b * (1.0 + min(floor - depth, 0.0)) >= (a + b - 1.0) * (1.0 - rate)
    return floor - margin if past_mode else 0.0, ceiling + margin


@helper
def _tail_over_density(a: float, b: float, rate: float, tolerance: float) -> float:
    """Return the tail probability over the density of the depth -ln(1 - X) at X = `rate`, for X from Beta(a, b).

    It uses the continued fraction of DLMF 8.17.22, which converges quickly in the upper tail. If that does not reach
    the relative `tolerance`, the result is 0.
    """
    rest, before, now, before_under, under = 1.0 - rate, 1.0, 1.0, 0.0, 1.0
    value = 0.0
    for m in range(60):
        odd = -(b + m) * (a + b + m) * rest / ((b + 2 * m) * (b + 2 * m + 1))
        even = (m + 1) * (a - m - 1) * rest / ((b + 2 * m + 1) * (b + 2 * m + 2))
        before, before_under = now + odd * before, under + odd * before_under
        now, under = before + even * now, before_under + even * under
        last, value = value, under / now
        if abs(value - last) < tolerance * value:
            return value * rate / b
    return 0.0


_MARGIN = 1e-9  # Bounds are widened by this, so that rounding errors cannot cross them.


@helper
def normal_quantile(odds: float) -> float:
    """Return the z that a standard normal variable exceeds with probability 1 / `odds`, for odds of 4 or more.

    It interpolates in a table, within `_NORMAL_ERROR` for odds up to 2 ** 80. Higher odds get the table's last value.
    """
    # To avoid a logarithm, the table is indexed by the IEEE 754 bits of `odds`. The exponent and the first 5 mantissa
    # bits give the row, and the remaining bits give the weight for interpolating between that row and the next.
    bits = np.float64(max(2.0, min(odds, _HIGHEST_ODDS))).view(np.int64) - _BITS_OF_2
    row = bits >> _BITS_WITHIN_STEP
    fraction = (bits - (row << _BITS_WITHIN_STEP)) * _PER_STEP
    return _NORMAL_QUANTILES[row] + fraction * (_NORMAL_QUANTILES[row + 1] - _NORMAL_QUANTILES[row])


@helper
def approximate_quantile(a: float, b: float, z: float) -> float:
    """Return an approximate quantile of the depth -ln(1 - X), for X from Beta(a, b), at the normal score `z`.

    This is Wilson and Hilferty's cube approximation, matched to the first three cumulants of the depth:

        depth = mean + (2 * deviation / skew) * ((1 + w) ** 3 - 1),    w = (skew / 6) * (z - skew / 6)

    The cube is multiplied out, which saves dividing by the skew.
    """
    near, far = 1.0 / (b - 0.5), 1.0 / (a + b - 0.5)
    deviation = math.sqrt(a * near * far)
    sixth_of_skew = (near + far) / (6.0 * deviation)
    shifted_z = z - sixth_of_skew
    w = sixth_of_skew * shifted_z
    return math.log1p(a * near) + deviation * shifted_z * (1.0 + w + w * w * (1 / 3))
