"""Compiled loops that visit every item in every round: what the engine's bookkeeping is compared with."""

import math
import time

import numba
import numpy as np

from bandits.core import beta

POLICIES = ("ucb1", "ucb2:0.5", "bayes-ucb", "thompson")


@numba.njit(error_model="numpy")
def _play(
    policy: int, rates: np.ndarray, shown: np.ndarray, reward: np.ndarray, rounds: int, rng: np.random.Generator
) -> None:
    index, total, arm, streak = np.empty(len(rates)), shown.sum(), 0, 0.0
    for _ in range(rounds):
        if streak < 1:
            log_total = math.log(total)
            for item in range(len(rates)):
                n, s = shown[item], reward[item]
                if policy == 0:
                    index[item] = s / n + math.sqrt(2 * log_total / n)
                elif policy == 1:
                    index[item] = s / n + math.sqrt(1.5 * (1 + log_total - math.log(n)) / (2 * n))
                elif policy == 2:
                    index[item] = beta.quantile(1 + s, 1 + n - s, 1 / (total + 1))
                else:
                    index[item] = rng.beta(1 + s, 1 + n - s)
            best, tied = -1.0, 0
            for item in range(len(rates)):
                tied = 1 if index[item] > best else tied + (index[item] == best)
                best = max(best, index[item])
            wanted, arm = int(rng.random() * tied), -1
            while wanted >= 0:
                arm += 1
                wanted -= index[arm] == best
            streak = math.ceil(1.5 * shown[arm]) - shown[arm] if policy == 1 else 1.0
        streak -= 1
        shown[arm] += 1
        reward[arm] += rng.random() < rates[arm]
        total += 1


def seconds_a_round(policy: str, rates: np.ndarray) -> float:
    """From the point where every item has been shown once."""
    rng, number = np.random.default_rng(0), POLICIES.index(policy)
    rounds, times = (6_000 if number < 2 else 300), []
    for _ in range(4):
        shown, reward = np.ones(len(rates)), 1.0 * (rng.random(len(rates)) < rates)
        start = time.perf_counter()
        _play(number, rates, shown, reward, rounds, rng)
        times.append((time.perf_counter() - start) / rounds)
    return min(times)
