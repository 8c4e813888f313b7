"""Random numbers from a state that lives in an array, which costs nothing to pass to a kernel."""

import math

import numpy as np

from .compiling import inlined, outlined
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


@outlined
def beta_depth(rng: Rng, a: float, b: float) -> float:
    """-ln(1 - X) for X from Beta(a, b), where a, b >= 1, by Cheng's (1978) rejection method."""
    if a == 1.0:
        return exponential(rng) / b
    total = a + b
    scale = 1.0 / math.sqrt(1.0 + 2.0 * (a - 1.0) * (b - 1.0) / ((a - 1.0) + (b - 1.0)))
    while True:
        u = uniform(rng)
        step = scale * math.log(u / (1.0 - u))
        w = a * math.exp(step)
        if total * math.log(total / (b + w)) + a * step >= math.log(4.0 * u * (1.0 - u) * uniform(rng)):
            return math.log1p(w / b)
