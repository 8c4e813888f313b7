"""Defines the base classes of policies whose methods numba compiles, and the kinds of state that they may declare."""

import difflib
import inspect
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ..kernels.jit import helper
from ..kernels.layout import NONE, Arms
from ..kernels.memory import column
from ..kernels.rng import Rng
from .base import Policy, is_built_in, per_class, setting

_SHARE_PRIOR = 5.0  # At this many impressions, an arm's observed share counts as much as its known propensity.


class State:
    """Declares, as a class attribute of a policy, one number that each of its bandits keeps and that is saved with it.

    Args:
        initial: The number's value before the first round.

    Example:
        >>> from bandits import Bandit
        >>> from bandits.compiled import CompiledPolicy
        >>> class InTurn(CompiledPolicy):
        ...     turn = State(initial=-1)
        ...     def select(self, arms, rng):
        ...         self.turn += 1
        ...         arm = int(self.turn) % arms.size
        ...         return arm if arms.is_eligible(arm) else arms.any_eligible(rng)
        >>> bandit = Bandit(InTurn(), ["a", "b"])
        >>> [bandit.select() for _ in range(3)]
        ['a', 'b', 'a']
    """

    dtype: ClassVar[type] = np.float64

    def __init__(self, initial: float = 0.0) -> None:
        self.initial = initial

    if TYPE_CHECKING:

        def __get__(self, policy: object, kind: type) -> Any: ...

        def __set__(self, policy: object, value: float) -> None: ...


class ArmNumber(State):
    """Declares policy state that holds the number of one arm, and is kept up to date when the arms are renumbered.

    Its value is -1 at first, and again once that arm is gone.

    Example:
        >>> from bandits import Bandit
        >>> from bandits.compiled import CompiledPolicy
        >>> class WinStay(CompiledPolicy):
        ...     winner = ArmNumber()
        ...     def select(self, arms, rng):
        ...         return self.winner if arms.is_eligible(self.winner) else arms.any_eligible(rng)
        ...     def update(self, arms, arm, shown, reward):
        ...         self.winner = arm if reward else -1
        >>> bandit = Bandit(WinStay(), range(100))
        >>> bandit.update(42, 1)
        >>> bandit.select()
        42
    """

    dtype = np.int64

    def __init__(self) -> None:
        super().__init__(NONE)


class ArmState:
    """Declares, as a class attribute of a policy, a number for each arm. In compiled methods it is an array.

    Args:
        initial: The number's value for a new arm.
        fades: Whether the number decays with the arm's counts, if the policy has a half-life.

    Example:
        >>> from bandits import Bandit
        >>> from bandits.compiled import IndexPolicy
        >>> class LastReward(IndexPolicy):
        ...     last = ArmState(initial=0.5)
        ...     def update(self, arms, arm, shown, reward):
        ...         self.last[arm] = reward
        ...     def tag(self, arm):
        ...         return self.last[arm]
        ...     def index(self, arm, level):
        ...         return arm.tag
        >>> bandit = Bandit(LastReward(), ["a", "b"])
        >>> bandit.update("a", 0)
        >>> bandit.select()
        'b'
    """

    def __init__(self, initial: float = 0.0, fades: bool = False) -> None:
        self.initial, self.fades = initial, fades

    if TYPE_CHECKING:

        def __get__(self, policy: object, kind: type) -> np.ndarray: ...


class ClusterState(ArmState):
    """Declares a number for each cluster, for a policy of one level that shares information within clusters."""


@dataclass(frozen=True)
class CompiledPolicy(Policy):
    """The base class of policies that are compiled to machine code. Write `select`, and any other methods you need.

    numba compiles the methods. In them, `self` has the settings, the declared state and the other methods.

    Example:
        >>> from bandits import Bandit
        >>> class Last(CompiledPolicy):
        ...     def select(self, arms, rng):
        ...         arm = arms.size - 1
        ...         while not arms.is_eligible(arm):
        ...             arm -= 1
        ...         return arm
        >>> Bandit(Last(), ["a", "b", "c"]).select_many(2)
        ['c', 'b']
    """

    counts_pending: ClassVar[bool] = False
    """If True, a pick counts as an impression before its feedback arrives, which keeps picks from repeating."""
    exact_propensities: ClassVar[bool] = True
    """This is True if the `propensity` method returns exact probabilities, and False if it returns estimates."""
    _learns: ClassVar[bool] = True  # If False, the engine keeps no counts and passes on no feedback.
    _picks_uniformly: ClassVar[bool] = False  # If True, the engine picks uniformly without calling `select`.
    _pools_clusters: ClassVar[bool] = False  # If True, the policy uses the clusters itself, with no second level.
    # Each key is valid only with the methods listed for it. A subclass that overrides one of those does not inherit it.
    _depends: ClassVar[dict[str, tuple[str, ...]]] = {
        "propensity": ("select",),
        "exact_propensities": ("propensity",),
        "_picks_uniformly": ("select",),
        "_warm_start": ("update",),
        "_learns": ("select", "update"),
    }

    def __init_subclass__(cls) -> None:
        """Reset each inherited attribute in `_depends` to its default, if a method it relies on is overridden."""

        def distance(name: str) -> int:
            return next(place for place, parent in enumerate(cls.__mro__) if name in vars(parent))

        for name, methods in cls._depends.items():
            if min(map(distance, methods)) < distance(name):
                setattr(cls, name, _original(cls, name))

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_methods(type(self))

    def select(self, arms: Arms, rng: Rng) -> int:
        """Return the number of the eligible arm to show next, among the `arms`. All randomness must come from `rng`."""
        raise NotImplementedError

    def update(self, arms: Arms, arm: int, shown: float, reward: float) -> None:
        """Update the policy's state, after `shown` impressions and their `reward` were added to `arm` of the `arms`.

        `shown` is usually 1, but is 0 for a late click, and any amount for a warm start or other workers' counts.
        A method with the further parameter `propensity` also gets the probability that the arm had when it was picked.
        """

    def propensity(self, arms: Arms, arm: int, rng: Rng) -> float:
        """Return the probability with which `select` picked the `arm` that it has just returned.

        `Bandit.decide` needs this method. It may draw from `rng`, and should leave `arms` and the state as they are.
        """
        raise NotImplementedError

    def _warm_start(self, arms: Arms, arm: int, shown: float, reward: float, propensity: float) -> None:
        """Learn the `arm`'s counts from a warm start, for a policy whose `update` takes a propensity.

        The policy did not make those picks, so the `propensity` is an estimate. By default this calls `update`.
        """
        self.update(arms, arm, shown, reward, propensity)  # type: ignore[call-arg]

    def _weighs(self, reward: float) -> bool:
        """Return whether `update` needs the pick's propensity for this `reward`. If not, it is not computed."""
        return True

    def _refresh(self, arms: Arms, arm: int) -> None:
        """Update the policy's heap or sum tree, if any, after the `arm` was added or its counts or status changed."""

    def _prior(self) -> tuple[float, float]:
        """Return the two shapes (alpha, beta) of the Beta prior on an arm's click rate. By default it is uniform."""
        return 1.0, 1.0


@dataclass(frozen=True)
class CountingPolicy(CompiledPolicy):
    """The base class of compiled policies that choose by the arms' counts, which a half-life can make decay.

    Args:
        half_life: The number of rounds after which past counts have half their weight. By default they never decay.

    Example:
        >>> from bandits import UCB1
        >>> print(UCB1(half_life=500))
        ucb1:half-life=500
    """

    half_life: float | None = setting(None, least=1, keyword_only=True)


@helper
def likely_propensity(shown: Any, total: Any, known: Any) -> Any:
    """Estimate the probability with which an arm was picked, given that it had `shown` of `total` impressions.

    The estimate is that share, shrunk toward the `known` propensity when the counts are small. One impression is left
    out of both counts, because the one that is being weighted says nothing about how likely it was.
    """
    return (np.maximum(shown - 1.0, 0.0) + _SHARE_PRIOR) / (np.maximum(total - 1.0, 0.0) + _SHARE_PRIOR / known)


def has_propensities(policy: CompiledPolicy) -> bool:
    """Return whether the policy can state the probability of its picks, which is so if it defines `propensity`."""
    return type(policy).propensity is not CompiledPolicy.propensity


@per_class
def weighs_feedback(kind: type[CompiledPolicy]) -> bool:
    """Return whether the policy class's `update` takes a `propensity`, with which to weight each reward."""
    return "propensity" in inspect.signature(kind.update).parameters


@per_class
def declared(kind: type[CompiledPolicy], scope: type) -> dict[str, Any]:
    """Return, by name, the state that a policy class declares of one `scope`: `State`, `ArmState` or `ClusterState`.

    State that decays under a half-life comes first.
    """
    found = {name: inspect.getattr_static(kind, name) for name in dir(kind)}
    found = {
        name: attribute
        for name, attribute in found.items()
        if type(attribute) is scope or (scope is State and isinstance(attribute, State))
    }
    return dict(sorted(found.items(), key=lambda pair: not getattr(pair[1], "fades", False)))


def state_columns(kind: type[CompiledPolicy]) -> dict[str, property]:
    """Return, by name, a property for each `ArmState` and `ClusterState`, which gives compiled methods its array."""
    by_arm, by_cluster = declared(kind, ArmState), declared(kind, ClusterState)
    return {name: _arm_column(8 * place, 8 * len(by_arm)) for place, name in enumerate(by_arm)} | {
        name: _cluster_column(8 * place, 8 * len(by_cluster)) for place, name in enumerate(by_cluster)
    }


def _arm_column(offset: int, stride: int) -> property:
    """Return a property that views one column of a policy's table of state by arm. Both arguments are in bytes."""

    def get(policy: Any) -> np.ndarray:
        return column(policy._arm_state + offset, policy._arm_count, stride)

    get.__qualname__ = f"arm_column_{offset}"  # Compiled functions are linked by name, so each needs its own.
    return property(get)


def _cluster_column(offset: int, stride: int) -> property:
    """Return a property that views one column of a policy's table of state by cluster. Both arguments are in bytes."""

    def get(policy: Any) -> np.ndarray:
        return column(policy._cluster_state + offset, policy._cluster_count, stride)

    get.__qualname__ = f"cluster_column_{offset}"
    return property(get)


@per_class
def _check_methods(kind: type[CompiledPolicy]) -> None:
    """Raise a `TypeError` if a policy class lacks a required method, misspells one, or gives one wrong parameters."""
    bases = [parent for parent in kind.__mro__ if is_built_in(parent)]
    known = {
        name: list(inspect.signature(method).parameters)
        for parent in bases
        for name, method in vars(parent).items()
        if inspect.isfunction(method) and not name.startswith("_")
    }
    for name in (name for name in dir(kind) if not name.startswith("_") and callable(getattr(kind, name))):
        method = inspect.getattr_static(kind, name)
        if name not in known:
            meant = [other for other in known if name == f"{other}_kernel"] or difflib.get_close_matches(
                name, known, 1, 0.8
            )
            if meant:
                raise TypeError(f"{kind.__name__}.{name} would never be called; did you mean {meant[0]}?")
            continue
        given = list(inspect.signature(method).parameters) if inspect.isfunction(method) else []
        if len(given) - (name == "update" and given[-1:] == ["propensity"]) != len(known[name]):
            raise TypeError(
                f"{kind.__name__}.{name} is compiled, and must be a method that takes ({', '.join(known[name])}). "
                "For a policy in plain Python, write a class that extends none of tlbandit's"
            )
    needed = "index" if "index" in known else "select"
    if _original(kind, needed) is getattr(kind, needed):
        raise TypeError(f"{kind.__name__} needs a method {needed}({', '.join(known[needed])})")
    if weighs_feedback(kind) and kind.propensity is CompiledPolicy.propensity:
        raise TypeError(f"{kind.__name__}.update takes a propensity, so the class needs a method propensity")


def _original(kind: type, name: str) -> Any:
    """Return the attribute `name` as it is defined in the built-in base class of `kind` that first introduced it."""
    return next(vars(parent)[name] for parent in reversed(kind.__mro__) if name in vars(parent) and is_built_in(parent))
