"""Defines the two-level policy, and functions that handle policies of one level and of two alike."""

from dataclasses import dataclass

from tlbandit.errors import InputError

from .base import Policy
from .python import Factory, asks_for, factory_label

Level = Policy | Factory


@dataclass(frozen=True)
class TwoLevel:
    """A policy in which one bandit picks a cluster, that cluster's own bandit picks an item, and both learn the reward.

    This is the TL-Bandit of Rodrigues (2017).

    Args:
        cluster_policy: The policy that picks the cluster. It may be a plain-Python class.
        item_policy: The policy that picks an item within that cluster. It may be a plain-Python class too.

    Example:
        >>> from bandits import UCB1, Bandit, First
        >>> policy = TwoLevel(UCB1(), First())
        >>> bandit = Bandit(policy, ["a", "b", "c"], clusters={"a": 1, "b": 1, "c": 2})
        >>> bandit.update("c", 1)
        >>> print(policy, bandit.select())
        ucb1/first a
    """

    cluster_policy: Level
    item_policy: Level

    def __post_init__(self) -> None:
        """Raise an error if either of the two policies cannot run as one level of a two-level bandit."""
        for level in map(_check_level, (self.cluster_policy, self.item_policy)):
            if getattr(level, "_stands_alone", False):
                raise InputError(f"{level} cannot be one of two levels; given clusters, it takes them as a feature")
            if asks_for(level) & {"clusters", "visitor"}:
                raise InputError(
                    f"{label(level)} asks for the clusters or the visitor, so it cannot be one of two levels"
                )

    def __str__(self) -> str:
        return label(self)


AnyPolicy = Level | TwoLevel


def parts_of(policy: AnyPolicy) -> tuple[Level, ...]:
    """Return a `TwoLevel`'s cluster policy and item policy, or a tuple of just the `policy` if it is any other."""
    return (policy.cluster_policy, policy.item_policy) if isinstance(policy, TwoLevel) else (_check_level(policy),)


def levels_of(policy: AnyPolicy, clustered: bool) -> tuple[Level, ...]:
    """Return the policy that runs at each level, top first, for a catalogue that is `clustered` or not.

    With clusters, a single policy runs at both levels, unless it uses the clusters or the visitor itself.
    """
    parts = parts_of(policy)
    if len(parts) == 2 and not clustered:
        raise InputError(f"{policy} has two levels, so it needs clusters")
    pools = getattr(policy, "_pools_clusters", False) or asks_for(policy) & {"clusters", "visitor"}
    return parts * 2 if clustered and len(parts) == 1 and not pools else parts


def is_plain_python(policy: AnyPolicy) -> bool:
    """Return whether the policy, or either of its two levels, is a user's plain-Python class and not a `Policy`."""
    return not all(isinstance(part, Policy) for part in parts_of(policy))


def label(policy: AnyPolicy) -> str:
    """Return the policy's name for display, such as "thompson/ucb1". Two different policies may have the same label."""
    return "/".join(str(part) if isinstance(part, Policy) else factory_label(part) for part in parts_of(policy))


def _check_level(policy: object) -> Level:
    """Return the `policy` unchanged if it can run at one level, and otherwise raise a `TypeError` that says why."""
    if isinstance(policy, type) and issubclass(policy, Policy):
        raise TypeError(f"write {policy.__name__}() with its parentheses")
    if isinstance(policy, Policy) or callable(policy):
        return policy
    if hasattr(policy, "select") and hasattr(policy, "update"):
        raise TypeError(
            f"pass the class {type(policy).__name__}, not an instance: each cluster and replicate gets its "
            "own, made with the arguments (arms, rng)"
        )
    raise TypeError(f"{policy!r} is not a policy for one level; use one such as Thompson()")
