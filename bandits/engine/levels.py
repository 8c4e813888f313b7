"""Compiles the methods of one level of a policy, and allocates the state that the policy declares for its bandits."""

import re
import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core.compiler_lock import global_compiler_lock

from tlbandit.errors import InputError

from ..kernels.jit import Kernel
from ..kernels.layout import Arms, is_barred
from ..kernels.memory import caller
from ..kernels.rng import Rng
from ..kernels.structs import struct_of
from ..policies.base import is_built_in, label_of, per_class, setting_types
from ..policies.compiled import ArmState, ClusterState, CompiledPolicy, State, declared, state_columns, weighs_feedback

# Passed as a propensity, this stands for the one that the arm has at this moment. A warm start's is passed negated.
NOW = 0.0

_ARMS, _RNG, _WHOLE, _NUMBER = struct_of(Arms), struct_of(Rng), types.int64, types.float64
# Each tuple holds a kernel's return type, and then the types of its arguments after the policy's record.
_SELECT = _WHOLE, _ARMS, _RNG
_UPDATE = types.void, _ARMS, _WHOLE, _NUMBER, _NUMBER, _NUMBER, _RNG
_PROPENSITY = _NUMBER, _ARMS, _WHOLE, _RNG
call_select, call_update, call_propensity = (
    caller(returned, _WHOLE, *taken) for returned, *taken in (_SELECT, _UPDATE, _PROPENSITY)
)


def _select(policy: Any, arms: Arms, rng: Rng) -> int:
    """Return the arm that a built-in `select` method picks. It is trusted to be eligible."""
    return policy.select(arms, rng)


def _checked_select(policy: Any, arms: Arms, rng: Rng) -> int:
    """Return the arm that a user's `select` method picks, or raise an `InputError` if it is not an eligible arm."""
    arm = policy.select(arms, rng)
    if not arms.is_eligible(arm) or arm != int(arm):
        raise InputError("select returned something that is not an eligible arm")
    return int(arm)


def _update(policy: Any, arms: Arms, arm: int, shown: float, reward: float, propensity: float, rng: Rng) -> None:
    """Pass any new impressions and reward of the `arm` to the policy's `update`, then let it re-sort that arm.

    The `propensity` is ignored. With no impressions and no reward, only the policy's `_refresh` is called.
    """
    if shown or reward:
        policy.update(arms, arm, shown, reward)
    policy._refresh(arms, arm)


def _weighed_update(
    policy: Any, arms: Arms, arm: int, shown: float, reward: float, propensity: float, rng: Rng
) -> None:
    """Pass feedback to a policy whose `update` takes the pick's propensity, then let it re-sort the `arm`.

    A `propensity` of NOW is replaced by the arm's current one. A negative one marks the counts of a warm start, and is
    the negated estimate of their propensity.
    """
    if propensity < 0.0:
        policy._warm_start(arms, arm, shown, reward, -propensity)
    elif shown or reward:
        if propensity == NOW:
            is_needed = policy._weighs(reward) and not is_barred(arms, arm)
            propensity = policy.propensity(arms, arm, rng) if is_needed else 1.0
        policy.update(arms, arm, shown, reward, propensity)
    policy._refresh(arms, arm)


def _propensity(policy: Any, arms: Arms, arm: int, rng: Rng) -> float:
    """Return the probability with which the policy picks the `arm`, from its `propensity` method."""
    return policy.propensity(arms, arm, rng)


@per_class
def _record_dtype(kind: type[CompiledPolicy]) -> np.dtype:
    """Return the dtype of the record that is `self` in a policy's compiled methods.

    It has the settings, each `State`, and the addresses and lengths of the tables of state by arm and by cluster.
    """
    state = [(name, declaration.dtype) for name, declaration in declared(kind, State).items()]
    columns = [(name, np.int64) for name in ("_arm_state", "_arm_count", "_cluster_state", "_cluster_count")]
    return np.dtype([*setting_types(kind).items(), *state, *columns], align=True)


@global_compiler_lock
@per_class
def _compile(kind: type[CompiledPolicy], function: Callable[..., Any], shape: tuple) -> Kernel:
    """Compile `function` for the policy class `kind`. `shape` is its return type, then its types after the policy.

    Only built-in classes are cached on disk, because nothing shows when a constant or helper of a user's class has
    changed. If a user's class does not compile, an `InputError` is raised.
    """
    signature = shape[0](struct_of(kind, _record_dtype(kind), state_columns), *shape[1:])
    try:
        return Kernel(function, signature, kind.__name__ if is_built_in(kind) else None)
    except Exception as error:  # numba reports some faults in the code as plain Python errors.
        if is_built_in(kind):
            raise
        # numba's message starts with the engine's calls, and the cause comes after the last of those.
        cause = re.split(r"Failed in nopython mode pipeline.*\n", str(error))[-1].partition("During:")[0]
        raise InputError(
            f"policy {label_of(kind)} does not compile. numba says:\n{textwrap.dedent(cause).strip()}"
        ) from error


class Level:
    """One level of a running policy: the compiled methods that its bandits call, and the state that it declares."""

    def __init__(self, policy: CompiledPolicy, bandits: np.ndarray, arms: int, clusters: int) -> None:
        """Compile the `policy`, allocate its state, and store the addresses of both in the level's `bandits`.

        `bandits` are this level's rows of the engine's array of `Arms`. `arms` is their total number of arms, and
        `clusters` is the number of clusters that each of them keeps state for.
        """
        self.policy, self.bandits, kind = policy, bandits, type(policy)
        self.weighs_feedback = weighs_feedback(kind)
        by_arm, by_cluster = declared(kind, ArmState), declared(kind, ClusterState)
        self._records = records = np.zeros(len(bandits), _record_dtype(kind))
        self.arm_state = np.zeros((arms, len(by_arm)))
        self.cluster_state = np.zeros((len(bandits) * clusters, len(by_cluster)))
        for name, value in policy.settings.items():
            records[name] = value or 0
        self.place(slice(None))
        records["_cluster_state"] = self.cluster_state.ctypes.data + np.arange(len(bandits)) * clusters * 8 * len(
            by_cluster
        )
        records["_cluster_count"] = clusters
        self.bandit_state = {name: records[name] for name in declared(kind, State)}
        self.state = self.bandit_state | dict(zip(by_arm, self.arm_state.T, strict=True))
        self.state |= dict(zip(by_cluster, self.cluster_state.T, strict=True))
        self._initial = {
            name: declaration.initial for name, declaration in (declared(kind, State) | by_arm | by_cluster).items()
        }
        self.restart()

        bandits["_policy"] = records.ctypes.data + np.arange(len(bandits)) * records.itemsize
        bandits["_counts_pending"], bandits["_weighs_feedback"] = policy.counts_pending, self.weighs_feedback
        bandits["_half_life"] = policy.settings.get("half_life") or 0
        bandits["_columns"] = len(by_arm)
        bandits["_fading_columns"] = sum(declaration.fades for declaration in by_arm.values())
        if not policy._picks_uniformly:
            bandits["_select"] = _compile(
                kind, _select if is_built_in(kind.select) else _checked_select, _SELECT
            ).address
        if policy._learns:
            bandits["_update"] = _compile(kind, _weighed_update if self.weighs_feedback else _update, _UPDATE).address
        if self.weighs_feedback:
            self.compile_propensity()

    def place(self, rows: slice) -> None:
        """Point the bandits in `rows` at their part of the table of state by arm, once their arms are placed."""
        bandits, records = self.bandits[rows], self._records[rows]
        address = self.arm_state.ctypes.data + bandits["_first_slot"] * 8 * self.arm_state.shape[1]
        records["_arm_state"], records["_arm_count"], bandits["_fading"] = address, bandits["size"], address

    def restart(self) -> None:
        """Reset all the state that the policy declares to its initial values."""
        for name, initial in self._initial.items():
            self.state[name].fill(initial)

    def compile_propensity(self) -> None:
        """Compile the policy's `propensity` method if that has not been done, and give its address to the bandits."""
        self.bandits["_propensity"] = _compile(type(self.policy), _propensity, _PROPENSITY).address
