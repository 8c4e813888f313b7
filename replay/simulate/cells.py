"""The cells of a run. A cell is one policy with one clustering, and gives one row of the results."""

import hashlib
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
from bandits.policies.registry import import_policy, spell
from bandits.policies.two_level import is_plain_python, label, parts_of
from clustering import Method, parse_clustering
from tlbandit.errors import InputError

from .linear_bandits import LINEAR_BANDITS, parse_linear_bandit
from .sweeps import Sweep, members

MAX_CELLS = 10_000
FLAT = Method("none")  # The clustering of a flat cell, whose policy picks among all items directly.

# The fingerprint of a user's policy leaves out the running script and tlbandit's packages.
_UNHASHED_PACKAGES = ("__main__", "__mp_main__", "bandits", "clustering", "replay", "tlbandit")


@dataclass(frozen=True)
class Cell:
    """One policy paired with one clustering of the items. A run evaluates each cell and gives it a row of results.

    Attributes:
        policy_name: The policy's name as the user typed it, or the label that the user gave it.
        clusters_name: The clustering's name as the user typed it.
        policy: A bandit policy, a class or function that makes a plain-Python one, or a recommender's `ModelChoice`.
        method: The parsed clustering, or `FLAT` for none.
        spelling: The text that specifies the policy in an experiment file. All cells of a sweep share it.
        code: A fingerprint of the user-written code in the policy, or "" if the policy is built in.
        segments: The `--segments` setting if each segment of visitors has a separate bandit, and otherwise "".
        sweep: The policy's place in a parameter sweep, if it is part of one.
        described: The items' IDs and features, if the policy is in plain Python and has any `asks`.
    """

    policy_name: str
    clusters_name: str
    policy: Any
    method: Method
    spelling: str
    code: str = ""
    segments: str = ""
    sweep: Sweep | None = None
    described: Described | None = field(default=None, compare=False)

    @property
    def is_flat(self) -> bool:
        """Return whether the cell uses no clustering."""
        return self.method == FLAT

    @property
    def label(self) -> str:
        """Return the cell's full display name, such as "thompson on category" or "ucb1 (flat)".

        A recommender, or a contextual policy without clusters, is shown with no mention of a clustering.
        """
        if self.is_recommender or (self.meets_visitors and self.is_flat):
            return self.heading
        if self.is_flat:
            return f"{self.heading} (flat)"
        return f"{self.heading} on {self.clusters_name}"

    @property
    def heading(self) -> str:
        """Return the cell's display name without its clustering, such as "thompson" or "thompson per segment"."""
        return f"{self.policy_name} per segment" if self.segments else self.policy_name

    @property
    def is_recommender(self) -> bool:
        """Return whether the policy is a personalised recommender rather than a bandit policy.

        A recommender uses no clusters, so it has one cell however many clusterings the run has.
        """
        return isinstance(self.policy, ModelChoice)

    @property
    def is_contextual(self) -> bool:
        """Return whether the policy is the built-in contextual bandit, `Contextual`."""
        return isinstance(self.policy, Contextual)

    @property
    def is_linear_bandit(self) -> bool:
        """Return whether the policy is one of the baselines `linucb` and `lints`."""
        return getattr(self.policy, "func", self.policy) in LINEAR_BANDITS.values()

    @property
    def asks(self) -> set[str]:
        """Return the optional arguments that a plain-Python policy's signatures name.

        They are any of "items", "clusters", "features" and "visitor". The set is empty for all other policies.
        """
        if self.is_recommender:
            return set()
        return set().union(*map(asks_for, parts_of(self.policy)))

    @property
    def meets_visitors(self) -> bool:
        """Return whether the policy is a bandit that must be given each visitor's context."""
        return self.is_contextual or "visitor" in self.asks

    @property
    def uses_item_features(self) -> bool:
        """Return whether the policy is given the items' features."""
        return self.is_contextual or "features" in self.asks

    @property
    def running_policy(self) -> Any:
        """Return the policy that is actually run: `policy`, or only its item level if it has two and the cell is flat.

        Without clusters, the cluster level of a two-level policy would have nothing to pick.
        """
        if self.is_flat and isinstance(self.policy, TwoLevel):
            return self.policy.item_policy
        return self.policy

    @property
    def own_code(self) -> bool:
        """Return whether the policy contains user-written code."""
        return bool(self.code)

    @property
    def is_plain_python(self) -> bool:
        """Return whether any level of the bandit policy runs as interpreted Python rather than as a compiled kernel."""
        return not self.is_recommender and is_plain_python(self.policy)

    @property
    def forgets(self) -> bool:
        """Return whether any level of the bandit policy has a half-life, and so discounts old observations."""
        return not self.is_recommender and any(getattr(part, "half_life", None) for part in parts_of(self.policy))

    def on(self, method: Method) -> "Cell":
        """Return a copy of the cell that has the same policy and the clustering `method`."""
        return replace(self, clusters_name=str(method), method=method)

    @property
    def identity(self) -> str:
        """Return a cache key that two cells share only if they would give the same results."""
        policy = self.policy if self.is_recommender else spell(self.policy)
        return f"{policy} {self.method} {self.code} {self.segments}"


def make_cells(
    policies: Sequence[Any], clusterings: Sequence[str], half_life: float | None = None, per_user: bool = False
) -> list[Cell]:
    """Return a cell for each pair of a policy and a clustering, ordered by policy, with parameter sweeps expanded.

    A recommender gets one flat cell. So does a contextual policy, if "none" is among the clusterings.

    Args:
        policies: Policy names, policy objects, or mappings from labels to either.
        clusterings: Clustering names, such as "none" or "kmeans:17".
        half_life: The half-life to give to every counting or contextual policy that does not set one.
        per_user: Whether the protocol recommends to one user at a time, so that "linucb" is the hybrid recommender.

    Raises:
        InputError: If a name is invalid, two different policies share a name, or there would be over `MAX_CELLS` cells.
    """
    named = _parse_policies(policies, per_user)
    methods = {name: parse_clustering(name) for name in clusterings}
    cell_count = len(named) * len(methods)
    if cell_count > MAX_CELLS:
        raise InputError(
            f"{cell_count:,} combinations of a policy and clusters are more than the limit of {MAX_CELLS:,}"
        )
    cells = []
    for name, (policy, spelling, sweep) in named.items():
        if isinstance(policy, ModelChoice):
            cells.append(Cell(name, "none", policy, FLAT, spelling, sweep=sweep))
            continue
        code = " ".join(map(_code_digest, _user_code(policy)))
        policy = _with_default_half_life(policy, half_life)
        policy_cells = [
            Cell(name, clusters, policy, method, spelling, code, sweep=sweep) for clusters, method in methods.items()
        ]
        # A contextual policy already sees the item features that clusterings are made from, so it is run with
        # clusters only if the run has no flat cell for it.
        flat_contextual = [
            cell for cell in policy_cells if cell.is_flat and (cell.is_contextual or cell.is_linear_bandit)
        ]
        cells += flat_contextual or policy_cells
    return cells


def _parse_policies(policies: Sequence[Any], per_user: bool) -> dict[str, tuple[Any, str, Sweep | None]]:
    """Return a mapping from each distinct policy's display name to (policy object, spelling, place in a sweep).

    A policy that is given twice is kept once. Two different policies with the same name raise `InputError`.
    """
    named: dict[str, tuple[Any, str, Sweep | None]] = {}
    for given_label, given, spelling, sweep in members(policies):
        policy: Any
        if isinstance(given, str):
            name = given_label or given
            policy = None if per_user else parse_linear_bandit(given)
            policy = (
                policy
                or parse_model(given)
                or parse_policy(given, import_policy, MODELS if per_user else MODELS | LINEAR_BANDITS)
            )
        else:
            name = given_label or label(given)
            policy = given
            spelling = f"{given_label}={spell(given)}" if given_label else spell(given)
        earlier, _, _ = named.setdefault(name, (policy, spelling or "", sweep))
        # Parsing one name twice can give objects that are unequal but print alike, such as two `partial`s.
        if earlier != policy and not (isinstance(given, str) and repr(earlier) == repr(policy)):
            raise InputError(f"two different policies are called {name!r}; give each its own label")
    return named


def _with_default_half_life(policy: Any, half_life: float | None) -> Any:
    """Return the policy with `half_life` set on each of its counting or contextual levels that has none."""
    if isinstance(policy, TwoLevel):
        return TwoLevel(
            _with_default_half_life(policy.cluster_policy, half_life),
            _with_default_half_life(policy.item_policy, half_life),
        )
    if isinstance(policy, CountingPolicy | Contextual):
        return replace(policy, half_life=policy.half_life or half_life)
    return policy


def _user_code(policy: Any) -> list[Any]:
    """Return the class or factory function of each level of the policy that is not built into tlbandit."""
    factories: list[Any] = []
    for part in parts_of(policy):
        factory: Any = type(part) if isinstance(part, Policy) else part
        if isinstance(factory, partial) and _binds_only_numbers(factory):
            factory = factory.func
        if not (isinstance(factory, type) and (is_built_in(factory) or factory in LINEAR_BANDITS.values())):
            factories.append(factory)
    return factories


def _binds_only_numbers(factory: partial) -> bool:
    """Return whether the partial binds nothing but keyword arguments that are numbers or None.

    The policy's name spells out such arguments in full, so only the wrapped function needs a fingerprint.
    """
    return not factory.args and all(isinstance(value, int | float | None) for value in factory.keywords.values())


def source_digest(policy: Any) -> str:
    """Return the SHA-256 hex digest of the files that define the policy's user-written classes, or "" if none do.

    Unlike `Cell.code`, which depends on the modules that are loaded, the digest is the same in every process.
    """
    sources = []
    for factory in _user_code(policy):
        module = sys.modules.get(getattr(factory, "__module__", ""))
        file = getattr(module, "__file__", None)
        if file and Path(file).is_file():
            sources.append(Path(file).read_bytes())
    return hashlib.sha256(b"".join(sources)).hexdigest() if sources else ""


def _code_digest(factory: Any) -> str:
    """Return a hex digest of the source files that a user-written policy class or function may depend on.

    It covers the loaded modules of the policy's package, and every other loaded module that is neither an installed
    library, tlbandit itself nor the running script. If the policy cannot be imported from a file, files do not
    determine its behaviour, so the result is a random token and stored results are never reused.
    """
    module = sys.modules.get(getattr(factory, "__module__", ""))
    file = getattr(module, "__file__", None)
    importable = getattr(module, getattr(factory, "__qualname__", ""), None) is factory
    if module is None or file is None or module.__name__ == "__main__" or not importable:
        return secrets.token_hex(8)
    policy_package = module.__name__.partition(".")[0]
    digest = hashlib.sha256()
    for name, loaded in sorted(sys.modules.copy().items()):
        path = Path(getattr(loaded, "__dict__", {}).get("__file__") or "")
        is_installed = path.is_relative_to(sys.base_prefix) or path.is_relative_to(sys.prefix)
        package = name.partition(".")[0]
        is_user_code = package == policy_package or not (is_installed or package in _UNHASHED_PACKAGES)
        if path.suffix == ".py" and path.is_file() and is_user_code:
            digest.update(path.read_bytes())
    return digest.hexdigest()
