"""Tasks for a bandit on top of a recommender: a shop with a ranker's scores, and real users with their histories."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

from .common import real_data

CANDIDATES = 50
COMMONEST_ITEMS = 1_000
IREC_TEST_USERS = 189
IREC_ROUNDS = 100


@dataclass(frozen=True)
class RankedShop:
    """A shop's requests, each with a visitor and a ranker's candidates. The arrays have a row for each round."""

    items: pd.DataFrame
    visitors: pd.DataFrame
    candidates: np.ndarray  # the best scored first
    scores: np.ndarray
    probabilities: np.ndarray  # of a click on each candidate
    luck: np.ndarray  # A pick is clicked if its probability is above this.

    def earned(self, places: list[int]) -> float:
        """Return the mean click probability of the candidates at these places, one for each round from the first."""
        return float(self.probabilities[np.arange(len(places)), places].mean())


def ranked_shop(
    seed: int, ranker: str, rounds: int = 50_000, items: int = 200, candidates: int = CANDIDATES
) -> RankedShop:
    """Return a shop in which 0.8 log odds of each visitor's taste show only to the `ranker`.

    A `fresh` ranker scores the true log odds. Since a `stale` one was trained, the items' appeal has moved by 0.5 log
    odds, and a quarter of them are new to it and are taken to have the average appeal. A `useless` one scores noise.
    """
    rng = np.random.default_rng([seed, 23])
    genre = rng.integers(8, size=items)
    price = rng.lognormal(3, 0.6, items)
    device = rng.integers(3, size=rounds)
    age = rng.normal(40, 12, rounds)
    listed = np.array([rng.choice(items, candidates, replace=False) for _ in range(rounds)])

    appeal = rng.normal(0, 0.7, items) + rng.normal(0, 0.3, 8)[genre]
    change = rng.normal(0, 0.5, items) * (ranker != "fresh")
    by_device = rng.normal(0, 0.4, (3, 8))[device[:, None], genre[listed]]
    by_age = 0.3 * (age[:, None] - 40) / 12 * (np.log(price[listed]) - 3) / 0.6
    taste = by_device + by_age + rng.normal(0, 0.8, listed.shape)
    log_odds = -4.7 + (appeal + change)[listed] + taste
    is_known = rng.random(items) > 0.25
    scores = {
        "fresh": log_odds,
        "stale": (appeal * is_known)[listed] + taste,
        "useless": rng.normal(size=listed.shape),
    }[ranker]
    order = np.argsort(-scores, axis=1)
    return RankedShop(
        pd.DataFrame({"genre": np.char.add("g", genre.astype(str)), "price": price.round(2)}),
        pd.DataFrame({"device": np.array(["phone", "tablet", "pc"])[device], "age": age.round(1)}),
        *(np.take_along_axis(values, order, axis=1) for values in (listed, scores, expit(log_odds))),
        rng.random(rounds),
    )


@cache
def choices(name: str) -> np.ndarray:
    """Return whether each user of a real data set chose each of its commonest items, with shape (users, items)."""
    file, separator, header, columns = {
        "ML-1M": ("ml-1m/ratings.dat", ":", None, [0, 2]),
        "Last.fm": ("lastfm-2k/user_artists.dat", "\t", 0, [0, 1]),
        "ml-latest-small": ("ml-latest-small/ratings.csv", ",", 0, [0, 1]),
    }[name]
    pairs = pd.read_csv(real_data(file), sep=separator, header=header, usecols=columns)
    user, item = (pd.factorize(values)[0] for _, values in pairs.items())
    chose = np.zeros((user.max() + 1, item.max() + 1), bool)
    chose[user, item] = True
    return chose[:, np.argsort(-chose.sum(axis=0), kind="stable")[:COMMONEST_ITEMS]]


@dataclass
class ReturningUsers:
    """Real users who come again and again, and are never shown an item twice.

    Attributes:
        chose: Whether each user would choose each item.
        arrivals: The user of each round.
        known: The histories that the bandit may start from.
        histories: What each user has chosen so far.
    """

    chose: np.ndarray
    arrivals: list[int]
    known: list[list[int]]
    histories: list[list[int]]

    def __post_init__(self) -> None:
        self._seen = [list(history) for history in self.histories]
        self.hits = 0

    def requests(self) -> Iterator[tuple[int, list[int], list[int]]]:
        """Yield each round's user, their history, and the items that they must not be shown."""
        for user in self.arrivals:
            if len(self._seen[user]) < self.chose.shape[1]:
                yield user, self.histories[user], self._seen[user]

    def respond(self, user: int, item: int) -> bool:
        """Show the user an item, and return whether they choose it."""
        self._seen[user].append(item)
        if is_hit := bool(self.chose[user, item]):
            self.histories[user].append(item)
            self.hits += 1
        return is_hit


def returning_users(name: str, seed: int, rounds: int, known_share: float) -> ReturningUsers:
    """Return random arrivals of a data set's users, of whose items a random `known_share` is known beforehand."""
    rng = np.random.default_rng([seed, 24])
    chose = choices(name)
    known = [rng.permutation(np.flatnonzero(row)).tolist() for row in chose & (rng.random(chose.shape) < known_share)]
    return ReturningUsers(chose, rng.integers(len(chose), size=rounds).tolist(), known, [list(each) for each in known])


def irec(seed: int) -> ReturningUsers:
    """Return iRec's tutorial benchmark: ML-100k's latest users come 100 times each, and ratings of 4 and 5 are hits."""
    ratings = pd.read_csv(real_data("ml-100k/u.data"), sep="\t", names=["user", "item", "rating", "time"])
    likes = np.zeros((ratings["user"].max() + 1, ratings["item"].max()), bool)
    likes[ratings["user"], ratings["item"] - 1] = ratings["rating"] >= 4
    by_arrival = ratings.groupby("user")["time"].min().sort_values(kind="stable").index
    known = [np.flatnonzero(row).tolist() for row in likes[by_arrival[:-IREC_TEST_USERS]]]
    arrivals = np.random.default_rng([seed, 25]).permutation(np.repeat(np.arange(IREC_TEST_USERS), IREC_ROUNDS))
    return ReturningUsers(
        likes[by_arrival[-IREC_TEST_USERS:]], arrivals.tolist(), known, [[] for _ in range(IREC_TEST_USERS)]
    )
