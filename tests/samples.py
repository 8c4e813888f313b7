"""Generated data with known answers."""

import sys

import numpy as np
import pandas as pd

COMMAND = [sys.executable, "-m", "replay"]
TOPICS = {
    "space": "rocket orbit planet comet galaxy",
    "food": "bread cheese soup oven spice",
    "sport": "goal league coach stadium medal",
}


def spread_rates(count):
    return np.geomspace(0.5, 0.03, count)


def interactions(rates, users, seed=0):
    rng = np.random.default_rng(seed)
    user, item = np.nonzero(rng.random((users, len(rates))) < rates)
    rating, time = rng.integers(1, 6, len(user)), rng.permutation(len(user)) * 86_400 + 10**9
    return pd.DataFrame({"user": user, "item": item, "rating": rating, "time": time})


def catalogue(count, seed=0):
    rng = np.random.default_rng(seed)
    topics = [list(TOPICS)[number % 3] for number in range(count)]
    text = [f"The {' and '.join(rng.choice(TOPICS[topic].split(), 6))} of Gertrude." for topic in topics]
    return pd.DataFrame(
        {"item": range(count), "title": [f"No. {n}" for n in range(count)], "category": topics, "text": text}
    )


class Cycle:
    """A plain-Python policy: each arm in turn."""

    def __init__(self, arms, rng):
        self.arms, self.turn = arms, 0

    def select(self):
        return self.turn % self.arms

    def update(self, arm, reward):
        self.turn += 1


def click_log(rates, rows, chances=None, seed=0):
    rng = np.random.default_rng(seed)
    chances = np.full(len(rates), 1 / len(rates)) if chances is None else np.asarray(chances) / np.sum(chances)
    item = rng.choice(len(rates), rows, p=chances)
    return pd.DataFrame(
        {"item": item, "click": 1 * (rng.random(rows) < np.asarray(rates)[item]), "propensity": chances[item]}
    )
