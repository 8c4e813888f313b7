"""Runs a policy that the user wrote in plain Python inside the compiled engine."""

import inspect
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tlbandit.errors import InputError

from ..kernels.layout import OPEN, Arms
from ..kernels.memory import call_python
from ..kernels.rng import Rng
from .base import Policy
from .compiled import CompiledPolicy, State

# Given the number of arms and a generator, a factory makes an object with `select()` and `update(arm, reward)`.
Factory = Callable[..., Any]


@dataclass(frozen=True)
class Relay(CompiledPolicy):
    """A compiled policy that forwards each request for a pick, and each reward, to a user's plain-Python policy."""

    # These are the `id`s of the `Instance`'s `ask` and `tell`. If the second is 0, feedback is not forwarded.
    _ask = State()
    _tell = State()

    def select(self, arms: Arms, rng: Rng) -> int:
        return call_python(int(self._ask), 0, 0.0)

    def update(self, arms: Arms, arm: int, shown: float, reward: float) -> None:
        """Forward the `arm`'s `reward` to the Python policy, unless it came without an impression (`shown` is 0)."""
        if shown and self._tell:
            call_python(int(self._tell), arm, reward)


class Described(NamedTuple):
    """The ID, cluster and features of each arm. A plain-Python policy gets each field that its constructor names."""

    items: Sequence[Any]
    clusters: Sequence[Any] | None
    features: Sequence[Mapping[str, Any]]

    @classmethod
    def of_clusters(cls, names: Sequence[Any]) -> "Described":
        """Return the description of arms that are clusters: their `names` are the IDs, and they have no features."""
        return cls(list(names), None, [{}] * len(names))

    def at(self, arms: Iterable[int]) -> "Described":
        """Return the description of only these `arms`, in the order given."""
        arms = list(arms)
        return Described(*(None if values is None else [values[arm] for arm in arms] for values in self))  # type: ignore[arg-type]


def asks_for(policy: Any) -> set[str]:
    """Return which of "items", "clusters", "features" and "visitor" a plain-Python policy names as parameters.

    The first three are looked for in its constructor, and "visitor" in `select` and `update`. A compiled policy gives
    an empty set.
    """
    if isinstance(policy, Policy) or not callable(policy):
        return set()
    kind = policy.func if isinstance(policy, partial) else policy
    methods = [getattr(kind, name, None) for name in ("select", "update")]
    # The first two parameters are the number of arms and the generator, whatever they are called.
    named = set(_parameters(policy)[2:]) - set(getattr(policy, "keywords", ()))
    return named & set(Described._fields) | {"visitor" for method in methods if "visitor" in _parameters(method)}


def _parameters(function: Any) -> list[str]:
    """Return the names of the `function`'s parameters, or an empty list if it has no signature that can be read."""
    try:
        return list(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return []


class Instance:
    """Wraps one bandit's plain-Python policy object, so that the engine can ask it for picks and give it rewards."""

    def __init__(self, user_policy: Any, rng: np.random.Generator, statuses: np.ndarray) -> None:
        self.own, self.rng, self._statuses = user_policy, rng, statuses
        self._selects_by, self._updates_by = (
            _parameters(getattr(user_policy, name, None)) for name in ("select", "update")
        )
        self.takes_among = bool(set(self._selects_by) - {"visitor"})
        self.visitor: Mapping[str, Any] | None = None  # These are the visitor's attributes for the next call.
        # These methods are bound once and kept, because kernels call them by their `id`s.
        self.ask: Callable[..., int] = self._ask
        self.tell: Callable[[int, float], int] = self._tell

    @classmethod
    def start(
        cls, factory: Factory, rng: np.random.Generator, statuses: np.ndarray, described: Described | None
    ) -> "Instance":
        """Create the user's policy object by calling the `factory`, and return it wrapped for the engine.

        The factory gets the number of arms, `rng`, and the fields of `described` that it names. `statuses` is the
        engine's live array of the arms' statuses.
        """
        asked = {name: getattr(described, name) for name in asks_for(factory) - {"visitor"}} if described else {}
        return cls(factory(len(statuses), rng, **asked), rng, statuses)

    def _ask(self, *_: object) -> int:
        """Call the user's `select`, and return the arm that it picks after checking that the arm is eligible."""
        user_policy, statuses = self.own, self._statuses
        given: dict[str, Any] = {"visitor": self.visitor or {}} if "visitor" in self._selects_by else {}
        if np.count_nonzero(statuses):
            if not self.takes_among:
                raise TypeError(
                    f"some arms are not eligible, so {type(user_policy).__name__}.select needs the argument `among`"
                )
            given["among"] = np.flatnonzero(statuses == OPEN)
        arm = operator.index(user_policy.select(**given))
        if not 0 <= arm < len(statuses) or statuses[arm] != OPEN:
            raise InputError(
                f"{type(user_policy).__name__}.select() returned {arm}, which is not one of its eligible arms"
            )
        return arm

    def _tell(self, arm: int, reward: float) -> int:
        """Pass the `arm`'s `reward` to the user's `update`. The result is always 0, since the kernel expects an int."""
        self.own.update(arm, reward, **({"visitor": self.visitor or {}} if "visitor" in self._updates_by else {}))
        return 0


def factory_label(factory: Factory) -> str:
    """Return a readable name for a plain-Python policy: its class's name, with any arguments bound by `partial`."""
    if isinstance(factory, partial):
        settings = [*map(repr, factory.args), *(f"{name}={value!r}" for name, value in factory.keywords.items())]
        return f"{factory_label(factory.func)}({', '.join(settings)})"
    return getattr(factory, "__name__", type(factory).__name__)
