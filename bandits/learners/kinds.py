"""Chooses the kind of learner that runs a policy."""

from ..catalogue import Catalogue
from ..policies.contextual import Contextual
from ..policies.two_level import AnyPolicy, is_plain_python
from ..request import Event
from .base import Learner, LearnerState
from .contextual.learner import ContextualLearner
from .counting import CountingLearner
from .python import PythonLearner


def _kind_for(policy: AnyPolicy) -> type[Learner]:
    if isinstance(policy, Contextual):
        return ContextualLearner
    return PythonLearner if is_plain_python(policy) else CountingLearner


def start_learner(policy: AnyPolicy, catalogue: Catalogue, seed: int | None, reward_scale: float | None) -> Learner:
    """Return a learner that runs the policy and knows nothing yet. It takes over the catalogue."""
    return _kind_for(policy).start(policy, catalogue, seed, reward_scale)


def restore_learner(state: LearnerState) -> Learner:
    """Return the learner whose `state` this is."""
    return _kind_for(state.policy).from_state(state)


def precompile(learner: Learner) -> None:
    """Compile the code that learns from other workers, so that no request and no fork waits for the compiler.

    A throwaway learner with the same policy does the work, so `learner` is unchanged.
    """
    cluster = 0 if learner.catalogue.has_clusters else None
    catalogue = Catalogue.of([0], {0: cluster} if learner.catalogue.has_clusters else None, {})
    twin = start_learner(learner.policy, catalogue, 0, None)
    twin.put(1, cluster, {})
    twin.learn([Event(1, 1, 1.0, 0.0)])
    twin.remove(0)
