"""What every policy is: immutable settings, with a name."""

import inspect
import math
from collections.abc import Callable
from dataclasses import Field, dataclass, field, fields
from functools import cache
from numbers import Real
from typing import Any, ClassVar, TypeVar, cast, get_args, get_type_hints

from tlbandit.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])


def per_class(function: Function) -> Function:
    """`functools.cache`, which mypy would take a frozen dataclass's own class to be no key for."""
    return cast(Function, cache(function))


def setting(
    default: float | None,
    *,
    least: float = -math.inf,
    above: float = -math.inf,
    most: float = math.inf,
    unnamed: bool = False,
    keyword_only: bool = False,
) -> Any:
    """A policy's setting with its allowed range. A dataclass field without this is a setting too, of any value.

    Args:
        default: Its value where none is given. With None it may be left unset, which compiled code sees as 0.
        least: The lowest value allowed.
        above: What it must exceed.
        most: The highest value allowed.
        unnamed: Write it without its name, as in `epsilon-greedy:0.1`.
        keyword_only: In Python, take it only by its name.

    Example:
        >>> from dataclasses import dataclass
        >>> from bandits.compiled import IndexPolicy
        >>> @dataclass(frozen=True)
        ... class Optimist(IndexPolicy):
        ...     bonus: float = setting(1.0, above=0)
        ...     def index(self, arm, level):
        ...         return (arm.reward + self.bonus) / (arm.shown + 1)
        >>> Optimist(bonus=3).settings
        {'half_life': None, 'bonus': 3.0}
    """
    limits = {"least": least, "above": above, "most": most, "unnamed": unnamed}
    return field(default=default, kw_only=keyword_only, metadata=limits)


@dataclass(frozen=True)
class Policy:
    """A rule for choosing items. It holds settings only; a `Bandit` holds what is learnt.

    Its `str` is a label for people. To write a policy, see `bandits.compiled`.

    Example:
        >>> from bandits import Thompson
        >>> policy = Thompson(beta=20)
        >>> print(policy, policy.settings["alpha"])
        thompson:beta=20 1.0
    """

    name: ClassVar[str]
    """In labels. A class that gives none, as one's own need not, is `module.Class`."""

    def __post_init__(self) -> None:
        for own, kind in _declared(type(self)):
            if getattr(self, own.name) is not None or own.default is not None:
                object.__setattr__(self, own.name, _checked(self, own, kind))

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting's value, by name."""
        return {own.name: getattr(self, own.name) for own, _ in _declared(type(self))}

    def __str__(self) -> str:
        return label_of(type(self)) + spell_settings(self)


def is_built_in(kind: Any) -> bool:
    return kind.__module__.startswith("bandits.policies.")


def label_of(kind: type[Policy]) -> str:
    """A name is never inherited, so that no subclass is taken for its parent."""
    return vars(kind).get("name") or f"{kind.__module__}.{kind.__qualname__}"


def spell_settings(policy: Policy) -> str:
    """As they follow a policy's name. Those at their default are left out, unless they are unnamed."""
    words = []
    for own, _ in sorted(_declared(type(policy)), key=lambda pair: (not is_unnamed(pair[0]), pair[0].kw_only)):
        value = getattr(policy, own.name)
        if is_unnamed(own) or value != own.default:
            words.append(":" + ("" if is_unnamed(own) else f"{own.name.replace('_', '-')}=") + _spell(value))
    return "".join(words)


def is_unnamed(own: Field) -> bool:
    return own.metadata.get("unnamed", False)


def setting_types(kind: type[Policy]) -> dict[str, type]:
    return {own.name: own_type for own, own_type in _declared(kind)}


@per_class
def _declared(kind: type[Policy]) -> list[tuple[Field, type]]:
    hints, names = get_type_hints(kind), {own.name for own in fields(kind)}
    for parent in kind.__mro__:
        annotated = inspect.get_annotations(parent)
        declared = annotated if "__dataclass_fields__" in vars(parent) else ()
        for name in (*annotated, *vars(parent)):
            meant = name in names or isinstance(vars(parent).get(name), Field) or hints.get(name) in (float, int, bool)
            if meant and name not in declared:
                raise TypeError(
                    f"{parent.__name__}.{name} would have no effect: a setting needs its type, as in "
                    f"`{name}: float = 1.0`, and the class needs @dataclass(frozen=True)"
                )
    declared_types = []
    for own in fields(kind):
        options = set(get_args(hints[own.name]) or [hints[own.name]]) - {type(None)}
        if len(options) != 1 or not options <= {float, int, bool}:
            raise TypeError(f"{kind.__name__}.{own.name}: a setting is a float, an int or a bool")
        declared_types.append((own, options.pop()))
    return declared_types


def _checked(policy: Policy, own: Field, kind: type) -> Any:
    value, subject = getattr(policy, own.name), f"{label_of(type(policy))}: {own.name} must be"
    if kind is bool:
        if value not in (0, 1):
            raise InputError(f"{subject} true or false, not {value!r}")
        return bool(value)
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{subject} a number, not {value!r}")
    least, above = (own.metadata.get(limit, -math.inf) for limit in ("least", "above"))
    number, most = float(value), own.metadata.get("most", math.inf)
    if not (math.isfinite(number) and above < number and least <= number <= most):
        limits = {f"{least:g} or more": least, f"above {above:g}": above, f"at most {most:g}": most}
        expected = " and ".join(words for words, limit in limits.items() if math.isfinite(limit)) or "finite"
        if math.isfinite(least) and math.isfinite(most):
            expected = f"between {least:g} and {most:g}"
        raise InputError(f"{subject} {expected}, not {_spell(number)}")
    if kind is int and not (number.is_integer() and abs(number) < 2**53):
        raise InputError(f"{subject} a whole number, not {_spell(number)}")
    return kind(value)


def _spell(value: Any) -> str:
    return repr(value).lower().removesuffix(".0")
