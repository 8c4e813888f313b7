"""Defines the base class of the Bayesian policies that put a fixed Beta prior on each arm's click rate."""

from dataclasses import dataclass

from ..kernels.layout import Group
from .base import setting
from .compiled import CountingPolicy


@dataclass(frozen=True)
class BetaPolicy(CountingPolicy):
    """The base class of policies in which each arm's click rate has the prior Beta(alpha, beta)."""

    # With a shape below 0.01, too many draws would round to 0, and tie.
    alpha: float = setting(1.0, least=0.01, most=1e9)
    beta: float = setting(1.0, least=0.01, most=1e9)

    def _prior(self) -> tuple[float, float]:
        return self.alpha, self.beta

    def _posterior(self, group: Group) -> tuple[float, float]:
        """Return the shapes of the Beta posterior of an arm in the `group`: (alpha + clicks, beta + non-clicks)."""
        return self.alpha + group.reward, self.beta + (group.shown - group.reward)
