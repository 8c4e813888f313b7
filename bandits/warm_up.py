"""Compiles a bandit's kernels before it serves, for a service's workers and for the `precompile` command."""

import copy

from .bandit import Bandit
from .learners.kinds import precompile

_WARM_UP_VISITS = 400  # This is enough for every policy to run its periodic refits, which need compiling too.
_WARM_UP_ITEMS = 8


def warm_up(bandit: Bandit) -> None:
    """Compile every kernel that serving this bandit needs, by making each kind of call on a copy of it."""
    twin = copy.deepcopy(bandit).hold_out(0)
    twin.requires = ()
    cluster = "warm-up" if twin._learner.catalogue.has_clusters else None
    items = [f"warm-up {number}" for number in range(_WARM_UP_ITEMS)]
    for number, item in enumerate(items):
        twin.add(item, cluster, {"number": number})
    scores = {item: {"score": number % 3, "other": number} for number, item in enumerate(items)}
    requests: list[dict] = [{}, {"exclude": items[:1]}, {"among": items}, {"among": scores}]
    for visit in range(_WARM_UP_VISITS):
        history = items[visit % 5 : visit % 7] if twin._learner.uses_context else None
        request = requests[visit % (len(requests) if twin._learner.uses_context else 3)]
        decisions = twin.decide_many(1 + visit % 5, visitor={"warm-up": visit % 2}, history=history, **request)
        if visit % 3 == 0:
            twin.click(decisions[0].id, decisions[0].item, 1)
    precompile(twin._learner)
    if twin._learner.uses_context:
        twin.beliefs()  # The status page lists the beliefs, and only a contextual learner has kernels for them.
    if cluster:
        twin.move(items[0], "warm-up too")
    twin.remove(items[0])
