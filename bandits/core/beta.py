"""The Beta distribution in terms of *depth*, y = -ln(1 - x).

Depth keeps the order of x. Its density is log-concave for a, b >= 1, and plain exponential for a = 1:
an item without a click, which is most items.
"""

import ctypes
import math
from typing import Any

import llvmlite.binding
from numba import types
from scipy.special import cython_special

from .compiling import inlined, outlined

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _from_scipy(name: str) -> Any:
    """Link SciPy's double-precision C function by name: a ctypes pointer would prevent caching."""
    capsule = next(
        capsule
        for exported, capsule in cython_special.__pyx_capi__.items()
        if exported.endswith(name) and _capsule_name(capsule).startswith(b"double (double, double, double")
    )
    llvmlite.binding.add_symbol(f"tlbandit_{name}", _capsule_pointer(capsule, _capsule_name(capsule)))
    number = types.float64
    return types.ExternalFunction(f"tlbandit_{name}", number(number, number, number, types.intc))


_betainc = _from_scipy("betainc")
_betaincinv = _from_scipy("betaincinv")


@outlined
def log_gamma(x: float) -> float:
    """Stirling's series. C's lgamma writes to a global, over which threads would contend."""
    shift = 1.0
    while x < 12.0:
        shift *= x
        x += 1.0
    r = 1.0 / (x * x)
    series = (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r / 1188)))) / x
    result = (x - 0.5) * math.log(x) - x + 0.9189385332046728 + series
    return result if shift == 1.0 else result - math.log(shift)


@inlined
def log_beta(a: float, b: float) -> float:
    return log_gamma(a) + log_gamma(b) - log_gamma(a + b)


@inlined
def log_rate(depth: float) -> float:
    """ln x."""
    return math.log(-math.expm1(-depth))


@inlined
def tail(a: float, b: float, depth: float) -> float:
    """The chance of a draw beyond `depth`."""
    return math.exp(-b * depth) if a == 1.0 else _betainc(b, a, math.exp(-depth), 0)


@outlined
def quantile(a: float, b: float, chance: float) -> float:
    """The depth beyond which a draw falls with the given chance."""
    return -math.log(chance) / b if a == 1.0 else -math.log(_betaincinv(b, a, chance, 0))
