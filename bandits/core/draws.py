"""Random numbers from a state that lives in an array, which costs nothing to pass to a kernel."""

import math
from collections.abc import Callable

import numpy as np

from .compiling import inlined
from .layout import Rng


def seeded_state(seed: np.random.SeedSequence) -> tuple[int, ...]:
    return tuple(np.random.SFC64(seed).state["state"]["state"].tolist())


@inlined
def bits(rng: Rng) -> np.uint64:
    """One step of SFC64, the same stream as NumPy's."""
    a, b, c, counter = rng.a, rng.b, rng.c, rng.counter
    result = a + b + counter
    rng.counter = counter + np.uint64(1)
    rng.a = b ^ (b >> np.uint64(11))
    rng.b = c + (c << np.uint64(3))
    rng.c = ((c << np.uint64(24)) | (c >> np.uint64(40))) + result
    return result


@inlined
def scramble(counter: np.uint64) -> np.uint64:
    """SplitMix64's output for this counter."""
    mixed = counter * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


@inlined
def to_unit(word: np.uint64) -> float:
    """Strictly between 0 and 1, so that its logarithm is finite."""
    return (float(np.int64(word >> np.uint64(12))) + 0.5) * 2.0**-52


@inlined
def uniform(rng: Rng) -> float:
    return to_unit(bits(rng))


@inlined
def below(rng: Rng, count: int) -> int:
    return int(uniform(rng) * count)


def _ziggurat(
    height: Callable[[float], float], inverse: Callable[[float], float], start: float, area: float, layers: int
) -> tuple[np.ndarray, np.ndarray]:
    """The widths of layers of equal area under a density, and its heights there (Marsaglia and Tsang, 2000)."""
    edges = [area / height(start), start]
    while len(edges) < layers:
        edges.append(inverse(area / edges[-1] + height(edges[-1])))
    return np.array([*edges, 0.0]), np.array([*map(height, edges), 1.0])


_EDGES, _HEIGHTS = _ziggurat(
    lambda x: math.exp(-x * x / 2), lambda y: math.sqrt(-2 * math.log(y)), 3.442619855899, 9.91256303526217e-3, 128
)
_SLOPE_EDGES, _SLOPE_HEIGHTS = _ziggurat(
    lambda x: math.exp(-x), lambda y: -math.log(y), 7.69711747013104972, 3.949659822581572e-3, 256
)


@inlined
def exponential(rng: Rng) -> float:
    passed = 0.0
    while True:
        word = bits(rng)
        layer = word & np.uint64(255)
        above = layer + np.uint64(1)
        x = to_unit(word) * _SLOPE_EDGES[layer]
        if x < _SLOPE_EDGES[above]:
            return passed + x
        if layer == 0:  # the tail is the same distribution again
            passed += _SLOPE_EDGES[1]
        elif _SLOPE_HEIGHTS[layer] + uniform(rng) * (_SLOPE_HEIGHTS[above] - _SLOPE_HEIGHTS[layer]) < math.exp(-x):
            return passed + x


@inlined
def normal(rng: Rng) -> float:
    while True:
        word = bits(rng)
        layer = word & np.uint64(127)
        above = layer + np.uint64(1)
        x = (2.0 * to_unit(word) - 1.0) * _EDGES[layer]
        if abs(x) < _EDGES[above]:
            return x
        if layer == 0:
            while True:
                beyond = exponential(rng) / _EDGES[1]
                if 2.0 * exponential(rng) > beyond * beyond:
                    return math.copysign(_EDGES[1] + beyond, x)
        if _HEIGHTS[layer] + uniform(rng) * (_HEIGHTS[above] - _HEIGHTS[layer]) < math.exp(-0.5 * x * x):
            return x


@inlined
def gamma(rng: Rng, shape: float) -> float:
    """Marsaglia and Tsang's method, for shapes of 1 or more."""
    centre = shape - 1.0 / 3.0
    scale = 1.0 / math.sqrt(9.0 * centre)
    while True:
        x = normal(rng)
        cube = (1.0 + scale * x) ** 3
        if cube > 0.0:
            u = uniform(rng)
            if u < 1.0 - 0.0331 * x**4 or math.log(u) < 0.5 * x * x + centre * (1.0 - cube + math.log(cube)):
                return centre * cube


@inlined
def beta_depth(rng: Rng, a: float, b: float) -> float:
    """-ln(1 - X) for X from Beta(a, b), where a, b >= 1."""
    return exponential(rng) / b if a == 1.0 else math.log(1.0 + gamma(rng, a) / gamma(rng, b))
