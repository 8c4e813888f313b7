"""Runs inside another library's environment: prints its select-plus-update steps a second."""

import importlib.util
import json
import random
import sys
import time
import types
from collections.abc import Callable
from importlib.metadata import version
from typing import Any
from unittest.mock import MagicMock

Player = tuple[Callable[[], Any], Callable[[Any, float], Any]]


def smpybandits(arms: int) -> dict[str, Player]:
    from SMPyBandits import Policies

    policies = {
        "random": Policies.Uniform(arms),
        "epsilon-greedy:0.1": Policies.EpsilonGreedy(arms, 0.1),
        "ucb1": Policies.UCB(arms),
        "bayes-ucb": Policies.BayesUCB(arms),
        "thompson": Policies.Thompson(arms),
        "kl-ucb": Policies.klUCB(arms),
        "softmax:0.1": Policies.Softmax(arms, 0.1),
        "exp3": Policies.Exp3(arms, 0.1),
    }
    for policy in policies.values():
        policy.startGame()
    return {name: (policy.choice, policy.getReward) for name, policy in policies.items()}


def river(arms: int) -> dict[str, Player]:
    from river import bandit, proba

    ids = list(range(arms))
    policies = {
        "random": bandit.RandomPolicy(),
        "epsilon-greedy:0.1": bandit.EpsilonGreedy(0.1),
        "ucb1": bandit.UCB(1),
        "bayes-ucb": bandit.BayesUCB(),
        "thompson": bandit.ThompsonSampling(proba.Beta()),
    }
    return {name: (lambda policy=policy: policy.pull(ids), policy.update) for name, policy in policies.items()}


def obp(arms: int) -> dict[str, Player]:
    # Skips the package's own imports, which load PyTorch for its neural policies.
    spec: Any = importlib.util.find_spec("obp")
    for name, folder in (("obp", ""), ("obp.policy", "/policy")):
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [spec.submodule_search_locations[0] + folder]
    import sklearn.utils  # noqa: F401  (before the stand-in below, which SciPy would inspect)

    sys.modules["torch"] = MagicMock()
    from obp.policy.contextfree import BernoulliTS, EpsilonGreedy, Random

    policies = {
        "random": Random(arms),
        "epsilon-greedy:0.1": EpsilonGreedy(arms, epsilon=0.1),
        "thompson": BernoulliTS(arms),
    }
    return {
        name: (lambda policy=policy: policy.select_action()[0], policy.update_params)
        for name, policy in policies.items()
    }


def speed(player: Player, rates: list[float]) -> float:
    select, update = player
    for arm, rate in enumerate(rates):  # some libraries just walk down the list until every arm has been tried
        update(arm, random.random() < rate)
    best, batch = 0.0, 20
    deadline = time.perf_counter() + 0.6
    while (start := time.perf_counter()) < deadline:
        for _ in range(batch):
            arm = select()
            update(arm, random.random() < rates[arm])
        best = max(best, batch / (time.perf_counter() - start))
        batch = min(2 * batch, max(20, int(best / 10)))
    return best


if __name__ == "__main__":
    library, request = sys.argv[1], json.load(sys.stdin)
    players = {"SMPyBandits": smpybandits, "river": river, "obp": obp}[library](len(request["rates"]))
    speeds = {name: speed(players[name], request["rates"]) for name in request["policies"] if name in players}
    print("\n" + json.dumps([version(library), speeds]))
