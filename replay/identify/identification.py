"""Decides what a log can identify, from the model of its logging policy."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from functools import reduce
from operator import add

import numpy as np
from scipy import sparse

from tlbandit.arrays import chunks

from .logging_policy import MOST_UNSUPPORTED, LoggingPolicy


class Evidence(StrEnum):
    """The study design of a log: how its items were assigned to visitors."""

    EXPERIMENT = "experiment"  # the log contains an A/B test
    RANDOMISED = "randomised"  # the items were picked uniformly, or with valid logged propensities
    OBSERVATIONAL = "observational"


class Unconfoundedness(Enum):
    """The grounds for assuming that the logging policy used no information about a user beyond the log's columns."""

    BY_DESIGN = auto()  # the picks were uniform, or valid propensities remove the effect of any such information
    CHECKED = auto()  # the repeat ratio of returning users shows no hidden personalisation
    ASSUMED = auto()  # the log cannot test this assumption, and the user has accepted it
    UNCHECKED = auto()  # the log cannot test this assumption, so the estimates hold only if it is true


class Reason(Enum):
    """Names the flaw of a log, such as hidden personalisation or no overlap, for which estimates are withheld."""

    HIDDEN_PERSONALISATION = auto()  # users get the same items again, and the columns do not explain it
    DETERMINISTIC = auto()  # every propensity is 1, yet similar visits got different items
    SCORES_FOR_PROPENSITIES = auto()  # the logged propensities are invalid, yet they predict the reward
    TIME_CONFOUNDING = auto()  # the items that look best were shown when all items earned more than the model explains
    FIXED_POSITIONS = auto()  # items kept to fixed positions, so item and position effects cannot be separated
    UNSHOWN_ITEMS = auto()  # the logging policy could never show too many of the items
    NO_OVERLAP = auto()  # too many of the target policy's (context, item) pairs lack overlap


@dataclass(frozen=True)
class Identified:
    """The finding that a log can estimate other policies' rewards without confounding, and on what grounds."""

    evidence: Evidence
    unconfoundedness: Unconfoundedness


@dataclass(frozen=True)
class NotIdentified:
    """The finding that a log cannot estimate other policies' rewards, and why."""

    evidence: Evidence
    reason: Reason


def identify(policy: LoggingPolicy, assume_unconfounded: bool) -> Identified | NotIdentified:
    """Return whether the rewards of other picks can be estimated without confounding, and on what grounds.

    `assume_unconfounded` only settles what the log cannot check. It never overrides evidence of confounding.
    """
    is_randomised = policy.has_real_propensities or policy.is_uniform
    evidence = Evidence.RANDOMISED if is_randomised else Evidence.OBSERVATIONAL
    if policy.data.experiment:
        evidence = Evidence.EXPERIMENT
    # Propensities that are equal for all visitors claim that nobody was treated differently. The log may contradict
    # that claim, so it is still checked for confounding.
    explains_differences = policy.data.is_decision_log or policy.weights is not None
    if not explains_differences and (reason := _evidence_of_confounding(policy)):
        return NotIdentified(Evidence.EXPERIMENT if policy.data.experiment else Evidence.OBSERVATIONAL, reason)
    if is_randomised:
        return Identified(evidence, Unconfoundedness.BY_DESIGN)
    if policy.history and policy.history.is_informative:
        return Identified(evidence, Unconfoundedness.CHECKED)
    return Identified(evidence, Unconfoundedness.ASSUMED if assume_unconfounded else Unconfoundedness.UNCHECKED)


def _evidence_of_confounding(policy: LoggingPolicy) -> Reason | None:
    """Return the first sign that the logging policy used information that the log lacks, or None if there is none."""
    if policy.history and policy.history.shows_personalisation:
        return Reason.HIDDEN_PERSONALISATION
    if policy.propensities.predicts_reward:
        return Reason.SCORES_FOR_PROPENSITIES
    # A deterministic policy that ignores the user either repeats its last page or rotates its items. If neighbouring
    # pages instead agree about as often as two random pages do, the policy must have depended on the user.
    data = policy.data
    varies = data.shown.max() < 0.9 * data.impressions / data.position_count
    looks_random = 0.5 < policy.neighbour_agreement < 2
    if data.claims_certainty and varies and looks_random and not (policy.odds or policy.timeline.is_adaptive):
        return None if data.is_summed or data.time is None else Reason.DETERMINISTIC
    return None


def has_fixed_positions(policy: LoggingPolicy) -> bool:
    """Return whether so many items kept to fixed positions that item effects are confounded with position effects.

    Two positions can be compared only if a chain of items, each shown in two positions, links them.
    """
    data = policy.data
    if data.position_count < 2:
        return False
    parts = (
        sparse.csr_array(
            (data.count[rows].astype(float), (data.item[rows], data.position[rows])),
            (data.item_count, data.position_count),
        )
        for rows in chunks(len(data))
    )
    shown = reduce(add, parts)
    component = sparse.csgraph.connected_components(shown.T @ shown)[1]
    largest = np.bincount(component, shown.sum(axis=0)).max()
    return bool(1 - largest / data.impressions > MOST_UNSUPPORTED)
