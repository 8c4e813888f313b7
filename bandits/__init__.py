"""Bandit policies, and the `Bandit` that serves them. To write a policy, see `bandits.compiled`."""

from tlbandit import InputError

from .bandit import Bandit, SegmentedBandit
from .health import Health
from .learners.base import Belief
from .policies.base import Policy
from .policies.bayes_ucb import BayesUCB
from .policies.contextual import Contextual
from .policies.epsilon_greedy import EpsilonGreedy
from .policies.exp3 import Exp3
from .policies.first import First
from .policies.hierarchical import Hierarchical
from .policies.kl_ucb import KLUCB
from .policies.moss import MOSS
from .policies.random import Random
from .policies.registry import parse_policy
from .policies.softmax import Softmax
from .policies.thompson import Thompson
from .policies.two_level import TwoLevel
from .policies.ucb1 import UCB1
from .policies.ucb2 import UCB2
from .policies.ucb_tuned import UCBTuned
from .rebuilding import rebuild
from .request import Decision
from .segments import Segment
from .sharing.link import SyncStatus
from .storage.log_folder import erase_users

__all__ = [
    "KLUCB",
    "MOSS",
    "UCB1",
    "UCB2",
    "Bandit",
    "BayesUCB",
    "Belief",
    "Contextual",
    "Decision",
    "EpsilonGreedy",
    "Exp3",
    "First",
    "Health",
    "Hierarchical",
    "InputError",
    "Policy",
    "Random",
    "Segment",
    "SegmentedBandit",
    "Softmax",
    "SyncStatus",
    "Thompson",
    "TwoLevel",
    "UCBTuned",
    "erase_users",
    "parse_policy",
    "rebuild",
]
