"""Exports the names needed to write a compiled policy.

docs/own-policy.md is the guide, and `bandits.testing` checks such a policy.
"""

from .kernels.jit import helper
from .kernels.layout import Arms, Group
from .kernels.rng import Rng
from .policies.base import setting
from .policies.compiled import ArmNumber, ArmState, CompiledPolicy, CountingPolicy, State
from .policies.index import IndexPolicy

__all__ = [
    "ArmNumber",
    "ArmState",
    "Arms",
    "CompiledPolicy",
    "CountingPolicy",
    "Group",
    "IndexPolicy",
    "Rng",
    "State",
    "helper",
    "setting",
]
