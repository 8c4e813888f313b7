"""A cell is one policy with one clustering: a row of the results."""

import hashlib
import importlib
import secrets
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from bandits import Contextual, Policy, TwoLevel, parse_policy
from bandits.personal.registry import MODELS, ModelChoice, parse_model
from bandits.policies.base import is_built_in
from bandits.policies.compiled import CountingPolicy
from bandits.policies.python import Described, asks_for
from bandits.policies.registry import spell
from bandits.policies.two_level import is_plain_python, label, parts_of
from clustering import Method, parse_clustering
from tlbandit.errors import InputError

from .sweeps import Sweep, members

MAX_CELLS = 10_000
_OURS = ("__main__", "__mp_main__", "bandits", "clustering", "replay", "tlbandit")
FLAT = Method("none")


@dataclass(frozen=True)
class Cell:
    """The names are as typed."""

    policy_name: str
    clusters_name: str
    policy: Any
    method: Method
    spelling: str  # of the policy, for an experiment file
    code: str = ""  # a fingerprint of the user's own code in it
    segments: str = ""  # where each segment of visitors has a bandit of its own
    sweep: Sweep | None = None
    described: Described | None = field(default=None, compare=False)  # the items, if its policy asks about them

    @property
    def is_flat(self) -> bool:
        return self.method == FLAT

    @property
    def label(self) -> str:
        return self.heading + (
            ""
            if self.is_recommender or (self.is_contextual and self.is_flat)
            else " (flat)"
            if self.is_flat
            else f" on {self.clusters_name}"
        )

    @property
    def heading(self) -> str:
        """All but its clustering."""
        return self.policy_name + (" per segment" if self.segments else "")

    @property
    def is_recommender(self) -> bool:
        """These use no clusters, and have one cell whatever the clusterings."""
        return isinstance(self.policy, ModelChoice)

    @property
    def is_contextual(self) -> bool:
        return isinstance(self.policy, Contextual)

    @property
    def asks(self) -> set[str]:
        """What its plain Python asks for."""
        return set() if self.is_recommender else set().union(*map(asks_for, parts_of(self.policy)))

    @property
    def meets_visitors(self) -> bool:
        return self.is_contextual or "visitor" in self.asks

    @property
    def running_policy(self) -> Any:
        """Without clusters there is nothing for an upper level to pick."""
        return self.policy.item_policy if self.is_flat and isinstance(self.policy, TwoLevel) else self.policy

    @property
    def own_code(self) -> bool:
        return bool(self.code)

    @property
    def is_plain_python(self) -> bool:
        return not self.is_recommender and is_plain_python(self.policy)

    @property
    def forgets(self) -> bool:
        return not self.is_recommender and any(getattr(part, "half_life", None) for part in parts_of(self.policy))

    def on(self, method: Method) -> "Cell":
        return replace(self, clusters_name=str(method), method=method)

    @property
    def identity(self) -> str:
        """Equal for two cells only if they would give the same results."""
        policy = self.policy if self.is_recommender else spell(self.policy)
        return f"{policy} {self.method} {self.code} {self.segments}"


def make_cells(policies: Sequence[Any], clusterings: Sequence[str], half_life: float | None = None) -> list[Cell]:
    """`half_life` goes to every counting policy that has none of its own."""
    named: dict[str, tuple[Any, str, Sweep | None]] = {}
    for given_label, given, spelling, sweep in members(policies):
        if isinstance(given, str):
            name, policy = given_label or given, parse_model(given) or parse_policy(given, import_policy, MODELS)
        else:
            name, policy, spelling = (
                given_label or label(given),
                given,
                f"{given_label}=" * bool(given_label) + spell(given),
            )
        earlier = named.setdefault(name, (policy, spelling or "", sweep))[0]
        if earlier != policy and not (isinstance(given, str) and repr(earlier) == repr(policy)):
            raise InputError(f"two different policies are called {name!r}; give each its own label")
    methods = {name: parse_clustering(name) for name in clusterings}
    if len(named) * len(methods) > MAX_CELLS:
        raise InputError(f"{len(named) * len(methods):,} cells are more than the limit of {MAX_CELLS:,}")
    cells = []
    for name, (policy, spelling, sweep) in named.items():
        if isinstance(policy, ModelChoice):
            cells.append(Cell(name, "none", policy, FLAT, spelling, sweep=sweep))
            continue
        code = " ".join(map(_code_digest, _own_code(policy)))
        policy = _forgetful(policy, half_life)
        own = [
            Cell(name, clusters, policy, method, spelling, code, sweep=sweep) for clusters, method in methods.items()
        ]
        # It sees all that clusterings are made from, so they are for the other policies, unless there is no flat cell.
        cells += [cell for cell in own if cell.is_flat and cell.is_contextual] or own
    return cells


def _forgetful(policy: Any, half_life: float | None) -> Any:
    if isinstance(policy, TwoLevel):
        return TwoLevel(_forgetful(policy.cluster_policy, half_life), _forgetful(policy.item_policy, half_life))
    return (
        replace(policy, half_life=policy.half_life or half_life)
        if isinstance(policy, CountingPolicy | Contextual)
        else policy
    )


def _own_code(policy: Any) -> list[Any]:
    """The classes and functions in it that are not ours."""
    kinds: list[Any] = [type(part) if isinstance(part, Policy) else part for part in parts_of(policy)]
    kinds = [kind.func if isinstance(kind, partial) and _has_only_numbers(kind) else kind for kind in kinds]
    return [kind for kind in kinds if not (isinstance(kind, type) and is_built_in(kind))]


def _has_only_numbers(factory: partial) -> bool:
    """Then its name says all that it adds."""
    return not factory.args and all(isinstance(value, int | float | None) for value in factory.keywords.values())


def import_policy(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        policy = getattr(importlib.import_module(module), attribute)
        if not (callable(policy) or isinstance(policy, Policy)):
            raise TypeError(f"it is a {type(policy).__name__}, and no class")
        return policy
    except Exception as error:
        raise InputError(f"policy {name!r} cannot be imported as module.Class: {error}") from error


def source_digest(policy: Any) -> str:
    """Of the files that define the user's own classes in it. Unlike `Cell.code`, it is the same in any process."""
    files = [getattr(sys.modules.get(getattr(own, "__module__", "")), "__file__", None) for own in _own_code(policy)]
    sources = [Path(file).read_bytes() for file in files if file and Path(file).is_file()]
    return hashlib.sha256(b"".join(sources)).hexdigest() if sources else ""


def _code_digest(factory: Any) -> str:
    """Covers the policy's own package, and every loaded module that is not an installed library."""
    module = sys.modules.get(getattr(factory, "__module__", ""))
    file = getattr(module, "__file__", None)
    importable = getattr(module, getattr(factory, "__qualname__", ""), None) is factory
    if module is None or file is None or module.__name__ == "__main__" or not importable:
        return secrets.token_hex(8)  # its behaviour cannot be read from files: never reuse
    package = module.__name__.partition(".")[0]
    digest = hashlib.sha256()
    for name, other in sorted(sys.modules.copy().items()):
        path = Path(getattr(other, "__dict__", {}).get("__file__") or "")
        installed = path.is_relative_to(sys.base_prefix) or path.is_relative_to(sys.prefix)
        top = name.partition(".")[0]
        if path.suffix == ".py" and path.is_file() and (top == package or not (installed or top in _OURS)):
            digest.update(path.read_bytes())
    return digest.hexdigest()
