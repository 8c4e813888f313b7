"""Labels and parameter sweeps in policy names: `mine=ucb1:c=1,2` is two policies, labelled `mine 1` and `mine 2`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

from tlbandit.errors import InputError

# This matches a setting with several values, such as ":c=1,2" or ":0.1,0.2", where the setting's name is optional.
_SWEPT_SETTING = re.compile(r":\s*(?:(?P<setting>[\w-]+)\s*=)?(?P<values>[^:/=]*,[^:/=]*)")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_MAX_COMBINATIONS = 10_000


class Sweep(NamedTuple):
    """A policy's place in a parameter sweep, for plotting the reward against the first swept setting.

    Attributes:
        line: The name of the plotted line. It is shared by the policies that differ only in that setting.
        setting: The setting's name, or "setting" if the user gave its values without a name.
        value: This policy's value of the setting.
    """

    line: str
    setting: str
    value: float


class Member(NamedTuple):
    """A single policy from the user's list, after its label is split off and any sweep is expanded.

    Attributes:
        label: The user's label followed by any swept values, or "" if the user gave no label.
        policy: The policy's name with one value for each setting, or the policy object that the user passed.
        spelling: The label and name as typed, which cover the whole sweep. It is None for a policy object.
        sweep: The policy's place in its sweep. It is None unless the first swept setting has a numeric value.
    """

    label: str
    policy: Any
    spelling: str | None
    sweep: Sweep | None


def members(policies: Sequence[Any]) -> Iterator[Member]:
    """Yield one `Member` for each single policy in `policies`, splitting off labels and expanding parameter sweeps.

    An entry is a name such as `LABEL=ucb1:c=1,2`, a policy object, or a mapping from labels to names or objects.
    """
    for given in policies:
        labelled = given.items() if isinstance(given, Mapping) else [("", given)]
        for label, policy in labelled:
            if isinstance(policy, str) and not label and re.match(r"[^:]*=", policy):
                label, _, policy = policy.partition("=")
                label = label.strip() or "="  # An empty label becomes one that the next check refuses.
            if not isinstance(label, str) or re.search(r"[:=]", label):
                raise InputError(f"a policy's label is text without ':' or '=', not {label!r}")
            if isinstance(policy, str):
                yield from _expand_sweep(label, policy.strip())
            else:
                yield Member(label, policy, None, None)


def _expand_sweep(label: str, name: str) -> Iterator[Member]:
    """Yield a `Member` for each combination of the comma-separated values in a policy name; one if it has no commas."""
    spelling = f"{label}={name}" if label else name
    swept = list(_SWEPT_SETTING.finditer(name))
    choices = [[value.strip() for value in match["values"].split(",")] for match in swept]
    if prod(map(len, choices)) > _MAX_COMBINATIONS:
        raise InputError(f"policy {name!r:.80} sweeps more than the limit of {_MAX_COMBINATIONS:,} settings")
    for match, listed in zip(swept, choices, strict=True):
        # In "epsilon-greedy:0,1", the comma may be a decimal comma.
        if re.fullmatch(r"0,\d+", match["values"].strip()) and not match["setting"]:
            raise InputError(
                f"policy {name!r}: write 0.{listed[1]} with a point, or for a sweep of two, 0.0,{listed[1]}"
            )

    def name_with(values: Sequence[str]) -> str:
        """Return the policy's name with each comma-separated list replaced by the corresponding one of `values`."""
        pieces = []
        end = 0
        for match, value in zip(swept, values, strict=True):
            pieces += [name[end : match.start("values")], value]
            end = match.end("values")
        return "".join([*pieces, name[end:]])

    def label_with(values: Sequence[str]) -> str:
        """Return the user's label followed by `values`, or "" if there is no label."""
        return f"{label} {', '.join(values)}".strip() if label else ""

    for values in product(*choices):
        sweep = None
        if swept and _NUMBER.fullmatch(values[0]):
            line = label_with(values[1:]) if label else name_with(["…", *values[1:]])
            sweep = Sweep(line, swept[0]["setting"] or "setting", float(values[0]))
        yield Member(label_with(values), name_with(values), spelling, sweep)
