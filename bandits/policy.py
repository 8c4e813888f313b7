"""What every built-in policy is: an immutable recipe that names two kernels."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from numbers import Real
from typing import ClassVar

from .core.layout import Node, Rng


@dataclass(frozen=True)
class Policy:
    """A rule for choosing among arms. It holds settings only; a `Bandit` holds what is learnt."""

    name: ClassVar[str]
    learns: ClassVar[bool] = True

    @staticmethod
    def select_kernel(node: Node, rng: Rng) -> int:
        """Return an arm that is not barred. There is always one."""
        raise NotImplementedError

    @staticmethod
    def update_kernel(node: Node, arm: int, shown: float, reward: float) -> None:
        """Take note that `shown` and `reward` were just added to the arm's counts.

        With both 0, the arm is new to the policy, or was barred or let back in.
        """
        raise NotImplementedError

    @property
    def parameter(self) -> float:
        """The policy's one setting, as its kernels find it in the node."""
        return next((float(getattr(self, field.name)) for field in fields(self) if not field.kw_only), 0.0)

    def _require(self, setting: str, allowed: Callable[[float], bool], expected: str) -> None:
        value = getattr(self, setting)
        if isinstance(value, bool) or not isinstance(value, Real):
            raise TypeError(f"{self.name}: {setting} must be a number, not {value!r}")
        if not (math.isfinite(value) and allowed(float(value))):
            raise ValueError(f"{self.name}: {setting} must be {expected}, not {value}")

    def __str__(self) -> str:
        has_parameter = any(not field.kw_only for field in fields(self))
        return f"{self.name}:{self.parameter!r}".removesuffix(".0") if has_parameter else self.name
