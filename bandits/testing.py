"""Provides `check_policy`, which tests a compiled policy for the behaviour that every policy must have."""

import math
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy.special import chdtrc

from .bandit import Bandit
from .learners.kinds import restore_learner
from .policies.base import is_built_in
from .policies.compiled import ArmState, CompiledPolicy, State, declared, has_propensities
from .policies.index import IndexPolicy
from .policies.registry import parse_policy, spell
from .request import Request

__all__ = ["check_policy"]

_ITEMS = 12  # Each check starts with a catalogue of this many items.
_SIGNIFICANCE = 1e-5  # A statistical check fails if its p-value is below this.


def check_policy(policy: CompiledPolicy, *, order_matters: bool = False) -> None:
    """Test a compiled policy, both flat and in two levels, and raise an `AssertionError` that lists any faults.

    The policy must pick only eligible items as the catalogue changes, repeat its picks under the same seed, continue
    identically after saving and loading, and not depend on the order of the items. Its name must parse back to an equal
    policy, and its propensities must match the frequencies of its picks. An `IndexPolicy` must pick the item with the
    highest index, as computed in plain Python.

    Args:
        policy: An instance of the policy, with the settings to check.
        order_matters: Whether to skip the check of the items' order, for a policy that uses it on purpose, as `First`
            does.

    Example:
        >>> from bandits import UCB1
        >>> check_policy(UCB1(c=0.5))
    """
    if not isinstance(policy, CompiledPolicy):
        raise TypeError(f"{policy!r} is not a compiled policy; pass an instance, such as Mine()")
    checks: list[Callable[[CompiledPolicy, bool], str]] = [
        _check_name,
        _check_eligibility,
        _check_seed,
        _check_saving,
        _check_propensities,
        _check_index,
    ]
    faults: dict[str, None] = {}
    for check in checks + [_check_order] * (not order_matters):
        for clustered in (False, True):
            try:
                faults[check(policy, clustered)] = None
            except Exception as error:
                faults[f"it raises {error!r}"] = None
    if listed := "".join(f"\n- {fault}" for fault in faults if fault):
        raise AssertionError(f"{policy} fails its checks:{listed}")


def _bandit(policy: CompiledPolicy, clustered: bool, seed: int, items: Any = range(_ITEMS)) -> Bandit:
    """Return a small bandit for the checks that runs the `policy`, with its items in three clusters if `clustered`."""
    return Bandit(policy, items, {item: item % 3 for item in items} if clustered else None, seed)


def _serve(bandit: Bandit, rounds: int, seed: int = 0) -> list[int]:
    """Run the `bandit` for some `rounds` with random clicks, likelier for higher items, and return its picks."""
    picks = []
    for draw in np.random.default_rng(seed).random(rounds):
        picks.append(bandit.select())
        bandit.update(picks[-1], draw < 0.1 + 0.06 * (picks[-1] % _ITEMS))
    return picks


def _check_name(policy: CompiledPolicy, clustered: bool) -> str:
    """Return a description of the fault if parsing the policy's name gives another policy, and otherwise ""."""
    return "" if parse_policy(spell(policy)) == policy else f"its name {spell(policy)!r} reads back as another policy"


def _check_eligibility(policy: CompiledPolicy, clustered: bool) -> str:
    """Return a description of the fault if the policy picks an ineligible item as items come and go, or else ""."""
    bandit, rng = _bandit(policy, clustered, 0), np.random.default_rng(0)
    for new in range(_ITEMS, 8 * _ITEMS):
        bandit.add(new, new % 5 if clustered else None)
        bandit.remove(int(rng.choice(bandit.items)))
        among = set(rng.choice(bandit.items, 5, replace=False).tolist())
        slate = bandit.select_many(3, among=among)
        if not among >= set(slate) or len(set(slate)) != 3 or bandit.select(exclude=among) in among:
            return "it picks items that are not eligible"
        bandit.update_many((item, rng.random()) for item in slate)
    return ""


def _check_seed(policy: CompiledPolicy, clustered: bool) -> str:
    """Return a description of the fault if two runs with the same seed make different picks, and otherwise ""."""
    one, other = (_serve(_bandit(policy, clustered, 1), 300) for _ in range(2))
    return "" if one == other else "the same seed gives other picks: draw from `rng` alone"


def _check_saving(policy: CompiledPolicy, clustered: bool) -> str:
    """Return a description of the fault if a saved and loaded bandit picks unlike the original, or else ""."""
    bandit = _bandit(policy, clustered, 2)
    _serve(bandit, 200)
    bandit.add(_ITEMS, 0 if clustered else None)
    with tempfile.TemporaryDirectory() as folder:
        bandit.save(Path(folder) / "bandit")
        loaded = Bandit.load(Path(folder) / "bandit")
    return "" if _serve(loaded, 300, 1) == _serve(bandit, 300, 1) else "a loaded copy makes other picks"


def _check_propensities(policy: CompiledPolicy, clustered: bool) -> str:
    """Return a description of the fault if the stated propensities differ from the picks' frequencies, or else ""."""
    if not has_propensities(policy):
        return ""
    bandit = _bandit(policy, clustered, 3)
    _serve(bandit, 40)
    bandit.select_many(0)  # This does any refit that is due once, and not again in every copy.
    state, picks, stated = bandit._learner.state(), Counter[Any](), dict[Any, list[float]]()
    for seed in range(600):
        learner = restore_learner(state)
        learner.reseed(seed)
        page = learner.decide(Request(exclude=[3]))
        picks[page.items[0]] += 1
        stated.setdefault(page.items[0], []).append(page.propensities[0])
    shares = [float(np.mean(stated[item])) for item in picks]
    slack = 1e-9 if policy.exact_propensities else 0.1
    if min(shares) > 0 and sum(shares) <= 1 + slack:
        expected = 600 * np.array([*shares, max(1 - sum(shares), 0)])
        if _fits_expected(np.array([*picks.values(), 0]), expected):
            return ""
    return "its propensities are not the frequencies of its picks"


def _check_order(policy: CompiledPolicy, clustered: bool) -> str:
    """Return a description of the fault if reversing the list of items changes how often each is picked, or else ""."""

    def picks(items: range, first_seed: int) -> np.ndarray:
        counts = np.zeros(_ITEMS)
        for seed in range(first_seed, first_seed + 300):
            bandit = _bandit(policy, clustered, seed, items)
            if seed % 2:
                bandit.warm_start({item: (40, 4 * (item % 3)) for item in items})
            counts[bandit.select()] += 1
        return counts

    both = np.array([picks(range(_ITEMS), 0), picks(range(_ITEMS)[::-1], 300)])
    alike = _fits_expected(both.ravel(), np.tile(both.mean(axis=0), 2))
    return "" if alike else "its picks depend on the order of the items: break ties at random"


def _check_index(policy: CompiledPolicy, clustered: bool) -> str:
    """Return a description of the fault if the policy does not pick the arm with the highest index, and otherwise "".

    Only a flat `IndexPolicy` is checked, and only if its `index` is the user's own and depends on nothing but the
    counts.
    """
    kind = type(policy)
    if clustered or not isinstance(policy, IndexPolicy) or policy.half_life or kind.select is not IndexPolicy.select:
        return ""
    if (
        is_built_in(type(policy).index)
        or declared(kind, State).keys() != declared(IndexPolicy, State).keys()
        or declared(kind, ArmState)
    ):
        return ""
    bandit = _bandit(policy, False, 4)
    for turn in range(1_500):
        level = policy.level(float(turn), _ITEMS)
        counts: list[Any] = [
            SimpleNamespace(shown=float(n), reward=s, tag=0.0) for n, s in map(bandit.counts, range(_ITEMS))
        ]
        indexes = [policy.index(arm, level) for arm in counts]
        picked = indexes[_serve(bandit, 1, turn)[0]]
        if not math.isclose(picked, max(indexes), rel_tol=1e-9):
            return "it does not pick the highest index: neither `index` nor `level` may ever fall as rounds pass"
    return ""


def _fits_expected(observed: np.ndarray, expected: np.ndarray) -> bool:
    """Return whether the `observed` counts fit the `expected` ones, by a chi-squared test that pools rare outcomes."""
    rare = expected < 10
    observed, expected = (np.append(counts[~rare], counts[rare].sum() + 10) for counts in (observed, expected))
    return chdtrc(len(observed), np.sum((observed - expected) ** 2 / expected)) > _SIGNIFICANCE
