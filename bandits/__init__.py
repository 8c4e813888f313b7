"""Bandit policies, and the `Bandit` that serves them."""

from .bandit import Bandit
from .names import parse_policy
from .policies.bayes_ucb import BayesUCB
from .policies.epsilon_greedy import EpsilonGreedy
from .policies.first import First
from .policies.random import Random
from .policies.thompson import Thompson
from .policies.two_level import TwoLevel
from .policies.ucb1 import UCB1
from .policies.ucb2 import UCB2

__all__ = [
    "UCB1",
    "UCB2",
    "Bandit",
    "BayesUCB",
    "EpsilonGreedy",
    "First",
    "Random",
    "Thompson",
    "TwoLevel",
    "parse_policy",
]
