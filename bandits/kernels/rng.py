"""Generates random numbers in compiled code, from a state that lives in an array and so costs nothing to pass."""

import math
from collections.abc import Callable

import numpy as np

from .jit import helper, outlined
from .structs import dtype_of, reader

Seed = int | tuple[int, ...] | None


def _ziggurat(
    height: Callable[[float], float], inverse: Callable[[float], float], start: float, area: float, layers: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the tables for ziggurat sampling (Marsaglia and Tsang, 2000): each layer's width, and the density there.

    The `layers` are horizontal strips of equal `area` that cover the decreasing density `height`, whose inverse
    function is `inverse`. The density's tail begins at `start`.
    """
    edges = [area / height(start), start]
    while len(edges) < layers:
        edges.append(inverse(area / edges[-1] + height(edges[-1])))
    return np.array([*edges, 0.0]), np.array([*map(height, edges), 1.0])


# These are the ziggurat tables of the normal distribution, and then those of the exponential.
_EDGES, _HEIGHTS = _ziggurat(
    lambda x: math.exp(-x * x / 2), lambda y: math.sqrt(-2 * math.log(y)), 3.442619855899, 9.91256303526217e-3, 128
)
_SLOPE_EDGES, _SLOPE_HEIGHTS = _ziggurat(
    lambda x: math.exp(-x), lambda y: -math.log(y), 7.69711747013104972, 3.949659822581572e-3, 256
)


class Rng:
    """The random number generator of a compiled policy. It follows the run's seed, and is saved with the bandit.

    Example:
        >>> from bandits import Bandit
        >>> from bandits.compiled import CompiledPolicy
        >>> class Dice(CompiledPolicy):
        ...     def select(self, arms, rng):
        ...         arm = rng.below(arms.size)
        ...         return arm if arms.is_eligible(arm) else arms.any_eligible(rng)
        >>> Bandit(Dice(), ["a", "b"]).select(exclude=["a"])
        'b'
    """

    _a: np.uint64
    _b: np.uint64
    _c: np.uint64
    _counter: np.uint64

    def bits(self) -> np.uint64:
        """Return 64 random bits, by one step of the SFC64 generator. The stream is the same as NumPy's."""
        b, c, result = self._b, self._c, self._next_bits()
        self._counter += np.uint64(1)
        self._a = b ^ (b >> np.uint64(11))
        self._b = c + (c << np.uint64(3))
        self._c = ((c << np.uint64(24)) | (c >> np.uint64(40))) + result
        return result

    def _next_bits(self) -> np.uint64:
        """Return the 64 bits that the next call of `bits` will return, without advancing the generator."""
        return self._a + self._b + self._counter

    def uniform(self) -> float:
        """Return a uniform random number strictly between 0 and 1."""
        return to_unit(self.bits())

    def below(self, count: int) -> int:
        """Return a uniform random integer from 0 up to, but not including, `count`."""
        return int(self.uniform() * count)

    def exponential(self) -> float:
        """Return a draw from the exponential distribution with mean 1, by the ziggurat method."""
        passed = 0.0
        while True:
            word = self.bits()
            layer = word & np.uint64(255)
            above = layer + np.uint64(1)
            x = to_unit(word) * _SLOPE_EDGES[layer]
            if x < _SLOPE_EDGES[above]:
                return passed + x
            if layer == 0:  # Beyond the last edge, the tail is the same distribution shifted.
                passed += _SLOPE_EDGES[1]
            elif _SLOPE_HEIGHTS[layer] + self.uniform() * (_SLOPE_HEIGHTS[above] - _SLOPE_HEIGHTS[layer]) < math.exp(
                -x
            ):
                return passed + x

    def normal(self) -> float:
        """Return a draw from the normal distribution with mean 0 and variance 1, by the ziggurat method."""
        while True:
            word = self.bits()
            layer = word & np.uint64(127)
            above = layer + np.uint64(1)
            x = (2.0 * to_unit(word) - 1.0) * _EDGES[layer]
            if abs(x) < _EDGES[above]:
                return x
            if layer == 0:
                while True:
                    beyond = self.exponential() / _EDGES[1]
                    if 2.0 * self.exponential() > beyond * beyond:
                        return math.copysign(_EDGES[1] + beyond, x)
            if _HEIGHTS[layer] + self.uniform() * (_HEIGHTS[above] - _HEIGHTS[layer]) < math.exp(-0.5 * x * x):
                return x

    def beta(self, a: float, b: float) -> float:
        """Return a draw from the Beta distribution with the shapes `a` and `b`."""
        return -math.expm1(-self._beta_depth(a, b))

    def _beta_depth(self, a: float, b: float) -> float:
        """Return -ln(1 - X) for a random draw X from Beta(a, b)."""
        if a == 1.0:
            return self.exponential() / b
        if min(a, b) < 1.0:
            return self._spiked_depth(a, b)
        return math.log(1.0 + self._gamma(a) / self._gamma(b))

    @outlined
    def _spiked_depth(self, a: float, b: float) -> float:
        """Return -ln(1 - X) for a random draw X from Beta(a, b), in the case that a or b is below 1.

        A Gamma draw with a shape below 1 can be too small for a float, so this works with logarithms.
        """
        log_odds = math.log(self._gamma(a + (a < 1.0)) / self._gamma(b + (b < 1.0)))
        if a < 1.0:
            log_odds -= self.exponential() / a
        if b < 1.0:
            log_odds += self.exponential() / b
        return max(log_odds, 0.0) + math.log1p(math.exp(-abs(log_odds)))

    def _gamma(self, shape: float) -> float:
        """Return a draw from Gamma(`shape`, 1) for a shape of 1 or more, by Marsaglia and Tsang's (2000) method.

        With d = shape - 1/3 and a normal t of variance 1 / (9 d), the draw d * (1 + t)^3 is accepted with probability

            exp(3 d * (ln(1 + t) - t + t^2 / 2 - t^3 / 3))  >=  1 - (3/4) d t^4 / min(1 + t, 1)

        The bound follows from the remainder of the logarithm's series, and nearly always saves taking logarithms.
        """
        centre = shape - 1.0 / 3.0
        scale = math.sqrt(centre) * (1.0 / (3.0 * centre))  # This is 1 / sqrt(9 d), in a form that runs faster.
        while True:
            x = self.normal()
            t = scale * x
            cube = (1.0 + t) ** 3
            if cube > 0.0:
                u = self.uniform()
                if (1.0 - u) * min(1.0 + t, 1.0) > 0.75 * centre * t**4:
                    return centre * cube
                if math.log(u) < 0.5 * x * x + centre * (1.0 - cube + math.log(cube)):
                    return centre * cube


read_rng = reader(Rng)


def random_streams(seed: Seed) -> np.ndarray:
    """Return two independent `Rng` states from one `seed`: the policy's, and that of its simulated environment."""
    children = np.random.SeedSequence(seed).spawn(2)
    return np.array([tuple(np.random.SFC64(child).state["state"]["state"]) for child in children], dtype_of(Rng))


@helper
def scramble(counter: np.uint64) -> np.uint64:
    """Return 64 pseudo-random bits that depend only on the `counter`, as the SplitMix64 generator computes them."""
    mixed = counter * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


@helper
def to_unit(word: np.uint64) -> float:
    """Convert 64 random bits to a uniform float strictly between 0 and 1, so that its logarithm is finite."""
    return (float(np.int64(word >> np.uint64(12))) + 0.5) * 2.0**-52


@helper
def nth_below(counter: int, count: int) -> int:
    """Return a pseudo-random integer from 0 to `count` - 1 that depends only on the `counter`.

    Successive counters give a random stream whose future values can be computed early, for prefetching.
    """
    return int(to_unit(scramble(np.uint64(counter))) * count)
