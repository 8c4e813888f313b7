"""Random numbers from a state that lives in an array, which costs nothing to pass to a kernel."""

import math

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


@inlined
def exponential(rng: Rng) -> float:
    return -math.log(uniform(rng))


def _ziggurat_edges() -> np.ndarray:
    """The widths of 128 layers of equal area under exp(-x^2 / 2), from Marsaglia and Tsang (2000)."""
    start, area = 3.442619855899, 9.91256303526217e-3
    edges = [area / math.exp(-0.5 * start**2), start]
    while len(edges) < 128:
        edges.append(math.sqrt(-2.0 * math.log(area / edges[-1] + math.exp(-0.5 * edges[-1] ** 2))))
    return np.array([*edges, 0.0])


_EDGES = _ziggurat_edges()
_HEIGHTS = np.exp(-0.5 * _EDGES**2)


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
