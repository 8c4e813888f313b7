"""One name for several policies, and labels."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

from tlbandit.errors import InputError

_SEVERAL = re.compile(r":\s*(?:([\w-]+)\s*=)?([^:/=]*,[^:/=]*)")
_MOST = 10_000


class Sweep(NamedTuple):
    """A policy's place in one."""

    line: str  # the policy with all else as it is
    setting: str
    value: float


class Member(NamedTuple):
    label: str  # "" unless the user gave one
    policy: Any  # a name for one policy, or the object
    spelling: str | None  # as typed, for all of its sweep
    sweep: Sweep | None


def members(policies: Sequence[Any]) -> Iterator[Member]:
    """Of names such as `LABEL=ucb1:c=1,2`, objects, and mappings from labels to either."""
    for given in policies:
        for label, policy in given.items() if isinstance(given, Mapping) else [("", given)]:
            if isinstance(policy, str) and not label and re.match(r"[^:]*=", policy):
                label, _, policy = policy.partition("=")
                label = label.strip() or "="
            if not isinstance(label, str) or re.search(r"[:=]", label):
                raise InputError(f"a policy's label is text without ':' or '=', not {label!r}")
            yield from _swept(label, policy.strip()) if isinstance(policy, str) else [Member(label, policy, None, None)]


def _swept(label: str, name: str) -> Iterator[Member]:
    found, spelling = list(_SEVERAL.finditer(name)), f"{label}={name}" if label else name
    choices = [[value.strip() for value in own[2].split(",")] for own in found]
    if prod(map(len, choices)) > _MOST:
        raise InputError(f"policy {name!r:.80} sweeps more than the limit of {_MOST:,} settings")
    for own, listed in zip(found, choices, strict=True):
        if re.fullmatch(r"0,\d+", own[2].strip()) and not own[1]:
            raise InputError(
                f"policy {name!r}: write 0.{listed[1]} with a point, or for a sweep of two, 0.0,{listed[1]}"
            )

    def with_values(values: Sequence[str]) -> str:
        pieces, end = list[str](), 0
        for own, value in zip(found, values, strict=True):
            pieces, end = [*pieces, name[end : own.start(2)], value], own.end(2)
        return "".join([*pieces, name[end:]])

    for values in product(*choices):
        sweep = None
        if found and re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", values[0], re.IGNORECASE):
            line = f"{label} {', '.join(values[1:])}".strip() if label else with_values(["…", *values[1:]])
            sweep = Sweep(line, found[0][1] or "setting", float(values[0]))
        yield Member(f"{label} {', '.join(values)}".strip() if label else "", with_values(values), spelling, sweep)
