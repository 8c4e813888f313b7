"""Finds user IDs that behave like programs: far more active than people, and with a click pattern of their own."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtrc, xlogy

from tlbandit.arrays import Flags, Floats, divide, group_rows

from ..logged.data import LoggedData

# A user ID is tested as a bot if it has this many times the impressions of the user at the 95th percentile.
ACTIVITY_FACTOR = 4.0
SIGNIFICANCE = 0.001
# The prior on a bot's click rate has the weight of this many impressions. It is weak because a program tends to click
# an item always or never.
PRIOR_IMPRESSIONS = 0.2
_FEWEST_USERS = 100


@dataclass(frozen=True)
class Bots:
    """The user IDs of a log that were found to be programs, with what they were shown and what they clicked."""

    ids: int  # the number of bot IDs
    impressions: int
    is_bot: Flags  # by row
    share: float  # the bots' share of all impressions
    shown: Floats  # the bots' impressions of each item
    rewards: Floats  # the bots' total reward on each item

    def sample_rates(self, maturity: float, rng: np.random.Generator) -> Floats:
        """Return a posterior draw of the bots' mean reward on each item.

        The prior is a weak beta distribution centred on the bots' mean reward over all items. `maturity` is the share
        of all rewards that had arrived by the log's end.
        """
        rewards = np.minimum(self.rewards / maturity, self.shown)
        mean = (rewards.sum() + 0.5) / (self.shown.sum() + 1)
        return rng.beta(rewards + PRIOR_IMPRESSIONS * mean, self.shown - rewards + PRIOR_IMPRESSIONS * (1 - mean))


def find_bots(data: LoggedData) -> Bots | None:
    """Return the rows of the very active IDs whose clicks do not fit the other users' rates, or None without any.

    The test statistic is the Poisson deviance of an ID's clicks by item. It is compared with a chi-squared distribution
    of about the same mean: each item adds at most one degree of freedom, and less if few clicks are expected on it.
    """
    if data.user is None or not data.has_returning_users:
        return None
    activity = np.bincount(data.user + 1)
    activity[0] = 0  # unknown users
    if np.count_nonzero(activity) < _FEWEST_USERS:
        return None
    is_suspect = (activity > ACTIVITY_FACTOR * np.quantile(activity[activity > 0], 0.95))[data.user + 1]
    if not is_suspect.any():
        return None

    is_click = data.reward > 0
    usual_rate = is_click[~is_suspect].mean()
    item_rates = (data.total_by_item(is_click & ~is_suspect) + 1) / (
        data.total_by_item(~is_suspect) + divide(1.0, usual_rate, np.inf)
    )
    rows = np.flatnonzero(is_suspect)
    cell = group_rows(data.user[rows], data.item[rows])
    observed = np.bincount(cell, is_click[rows])
    expected = np.maximum(np.bincount(cell, item_rates[data.item[rows]]), 1e-9)
    cells = pd.DataFrame(
        {
            "user": np.bincount(cell, data.user[rows]) // np.bincount(cell),
            "deviance": 2 * (xlogy(observed, observed / expected) - observed + expected),
            "degrees": np.minimum(2 * expected * np.log(math.e + 1 / expected), 1.0),
        }
    )
    users = cells.groupby("user").sum()
    bot_ids = users.index[chdtrc(users["degrees"], users["deviance"]) < SIGNIFICANCE]
    is_bot = np.isin(data.user, bot_ids)
    if not len(bot_ids):
        return None
    shown, rewards = data.total_by_item(is_bot), data.total_by_item(is_bot * data.reward)
    return Bots(len(bot_ids), int(is_bot.sum()), is_bot, float(is_bot.mean()), shown, rewards)
