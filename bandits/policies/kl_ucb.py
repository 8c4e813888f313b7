"""Defines the KL-UCB policy, whose confidence bounds come from the Kullback-Leibler divergence."""

import math
from dataclasses import dataclass

from ..kernels.jit import helper, outlined
from ..kernels.layout import Arms, Group
from .base import setting
from .index import IndexPolicy

_CERTAIN = 1e300  # This is the index of an arm with a mean of 1: above all others, except an untried arm's.


@dataclass(frozen=True)
class KLUCB(IndexPolicy):
    """Picks untried arms first, and then the arm with the highest rate q for which `n KL(s/n, q) <= c ln t`.

    An arm has been shown n times and earned s, and t is the total of n over all arms. KL is the Kullback-Leibler
    divergence between two Bernoulli distributions.

    Garivier and Cappé (2011), "The KL-UCB algorithm for bounded stochastic bandits and beyond", without its ln ln t.

    Args:
        c: The weight of exploration. A higher value explores more.
        half_life: The number of rounds after which past counts have half their weight. By default they never decay.

    Example:
        >>> from bandits import Bandit
        >>> bandit = Bandit(KLUCB(c=0.5), ["a", "b"])
        >>> bandit.warm_start({"a": (1_000, 100), "b": (50, 0)})
        >>> bandit.select()
        'a'
    """

    name = "kl-ucb"
    c: float = setting(1.0, least=0, most=1e9)

    def level(self, total: float, count: int) -> float:
        """Return c ln t, where t is the `total` of impressions. The `count` of arms is not used."""
        return self.c * math.log(max(total, 1.0))

    @outlined
    def index(self, arm: Group, level: float) -> float:
        """Return -ln(1 - q) for the highest q with n KL(s/n, q) <= `level`, or infinity if the `arm` is untried."""
        # The divergence is convex in the depth -ln(1 - q), so Newton's steps from above never overshoot.
        if not arm.shown:
            return math.inf
        mean, allowed = arm.reward / arm.shown, level / arm.shown
        if mean >= 1.0:
            return _CERTAIN
        if not mean or not allowed:
            return allowed - math.log1p(-mean)
        budget = allowed - (mean * math.log(mean) + (1.0 - mean) * math.log1p(-mean))
        depth = budget / (1.0 - mean)
        near = _guess(mean, allowed)
        if mean < near < 1.0:  # A Newton step from any point past the mean lands above the answer.
            start = -math.log1p(-near)
            depth = min(depth, start - ((1.0 - mean) * start - mean * math.log(near) - budget) * near / (near - mean))
        for _ in range(60):
            rate = -math.expm1(-depth)
            step = ((1.0 - mean) * depth - mean * math.log(rate) - budget) * rate / (rate - mean)
            if not step > 1e-13 * depth:
                break
            depth -= step
        return depth

    def _bracket(self, arms: Arms, group: Group) -> tuple[float, float]:
        """Return a lower bound on the `group`'s index now, and an upper bound that holds until `arms._valid_until`."""
        now, later = self.level(arms.total, arms.count), self.level(max(arms._valid_until, arms.total), arms.count)
        mean = group.reward / group.shown if group.shown else 0.0
        near = _guess(mean, now / group.shown) if mean else 0.0
        # If the guess is near the answer, evaluating the divergence there once gives both bounds.
        if mean * (1.0 + 1e-4) < near < 0.999:
            depth, slope = -math.log1p(-near), 1.0 - mean / near
            divergence = mean * math.log(mean / near) + (1.0 - mean) * (math.log1p(-mean) + depth)
            step, bend = (now / group.shown - divergence) / slope, (1.0 - near) / (near - mean)
            if abs(step) * bend < 0.1:  # `bend` bounds the ratio of the second derivative to the first.
                floor, ceiling = (
                    depth + step - 3.0 * step * step * bend,
                    depth + (later / group.shown - divergence) / slope,
                )
                return floor * (1.0 - 1e-8), ceiling * (1.0 + 1e-8)
        return self.index(group, now), self.index(group, later) * (1.0 + 1e-9)


@helper
def _guess(mean: float, allowed: float) -> float:
    """Return an approximation, to third order, of the rate q above `mean` at which KL(mean, q) equals `allowed`."""
    half, scale = allowed * (1.0 - 2.0 * mean) / 3.0, 1.0 + 2.0 * allowed / 9.0
    return mean + (half + math.sqrt(half * half + 2.0 * scale * allowed * mean * (1.0 - mean))) / scale
