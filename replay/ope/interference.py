"""Corrects a fixed target's estimates for competition within a page and for fatigue.

The estimators assume no interference: an item earns the same whichever policy shows it. But on a better page, more
visitors click early and never reach the lower positions, and a policy that repeats items causes more fatigue.
"""

import numpy as np
from scipy.special import comb

from tlbandit.arrays import Floats, divide, first_rows, group_rows

from ..models.factors import MOST_EXPOSURES
from ..models.reward_model import RewardModel
from .probabilities import TargetProbabilities

_MOST_EARLIER_PAGES = 200


def competition_ratios(model: RewardModel, target: TargetProbabilities, share: Floats) -> Floats:
    """Return each position's mean multiplier on the target policy's pages, divided by that on the logged pages.

    `share` weights the rows. With h_j the target's click probability in position j, given no click above it,

        multiplier_k = position_k * (s_k + continuation * (1 - s_k)),    s_k = product over j < k of (1 - h_j)
    """
    data = model.data
    factors = model.counts.factors
    if not factors.has_competition:
        return np.ones(data.position_count)
    picks = target.by_item(data.position, share)
    hazards = divide(picks @ model.mean_rates, picks.sum(axis=1)) * factors.mean.position[: len(picks)]
    no_click_above = np.ones(data.position_count)
    no_click_above[: len(picks)] = factors.mean.no_click_above(hazards * model.mean_fatigue)
    multipliers = factors.mean.position * factors.mean.attention(no_click_above)
    return divide(multipliers, model.counts.position_means(factors.mean), 1.0)


def target_fatigue(model: RewardModel, target: TargetProbabilities, share: Floats) -> Floats:
    """Return each item's mean fatigue factor, had the target filled every page of the log.

    Each of a user's m earlier pages had the item with probability p, so their earlier exposures are Binomial(m, p).
    Here p is the page length times the target's probability of the item, averaged over the target's picks of it.
    """
    data = model.data
    if not model.counts.factors.has_fatigue or data.unit is None:
        return np.ones(data.item_count)
    kind_shares = np.bincount(target.kind, share, target.table.shape[0])
    probability = divide(kind_shares @ target.table.power(2), kind_shares @ target.table)
    on_page = np.minimum(probability * data.position_count, 1)[:, None]

    pages_by_user = np.bincount(data.unit if data.page is None else data.unit[first_rows(group_rows(data.page))])
    earlier = np.arange(min(pages_by_user.max(), _MOST_EARLIER_PAGES))
    pages_by_earlier_count = np.array([np.count_nonzero(pages_by_user > count) for count in earlier], float)
    pages_by_earlier_count[-1] += pages_by_user.sum() - pages_by_earlier_count.sum()
    fatigue = model.counts.factors.mean.fatigue
    mean = np.full(data.item_count, fatigue[-1])
    for exposures in range(MOST_EXPOSURES):
        missed = np.maximum(earlier - exposures, 0)
        binomial = comb(earlier, exposures) * on_page**exposures * (1 - on_page) ** missed
        mean += (fatigue[exposures] - fatigue[-1]) * binomial @ pages_by_earlier_count / pages_by_earlier_count.sum()
    return mean
