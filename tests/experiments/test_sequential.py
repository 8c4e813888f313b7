"""The confidence sequence against plain twins, and its error rates over many looks."""

import numpy as np
import pytest
from benchmarks import abtests
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from bandits.abtest import sequential
from bandits.abtest.sequential import PairCounts, growth_to_detect, lifts_of, p_values_of_loss, split_p_value
from bandits.abtest.tallies import Tallies
from replay.decide.abtest import measure


def pair(*values):
    return PairCounts(*(np.asarray(value, float) for value in values))


@pytest.mark.parametrize("counts", [(60, 1, 40, 1), (7, 1, 90, 9), (400, 3, 150, 1)])
def test_each_end_is_where_the_integrated_likelihood_ratio_reaches_one_over_alpha(counts):
    rewards, exposure, other_rewards, other_exposure = counts
    share = exposure / (exposure + other_exposure)

    def likelihood(p):
        return stats.binom.pmf(rewards, rewards + other_rewards, p)

    def prior(p):
        parts = zip(sequential.PRIOR_SDS, sequential.PRIOR_WEIGHTS, strict=True)
        return sum(weight * stats.beta.pdf(p, 1 / sd**2 / (1 - share), 1 / sd**2 / share) for sd, weight in parts)

    mean_likelihood = integrate.quad(lambda p: likelihood(p) * prior(p), 0, 1, points=[share], limit=200)[0]
    for end in lifts_of(pair(*counts), 0.05)[1:]:
        p = exposure * (1 + end) / (exposure * (1 + end) + other_exposure)
        assert mean_likelihood / likelihood(p) == pytest.approx(20, rel=1e-4)


@given(st.integers(0, 10**7), st.floats(0.01, 100), st.integers(1, 10**7))
def test_a_range_holds_its_estimate_and_agrees_with_the_p_value_and_the_swapped_sides(rewards, exposure, others):
    counts = pair(rewards, exposure, others, 1)
    value, low, high = lifts_of(counts, 0.05)
    assert -1 <= low <= value <= high and (high < 0) == (p_values_of_loss(counts) < 0.05)
    assert 1 + lifts_of(pair(others, 1, rewards, exposure), 0.05).low == pytest.approx(
        1 / (1 + high), rel=1e-4, abs=1e-9
    )


def test_a_thousand_looks_seldom_ever_miss_where_a_fixed_range_mostly_does():
    rewards, others = np.random.default_rng(0).poisson([[[6.0]], [[5.0]]], (2, 400, 1_000)).cumsum(axis=2)
    looks = np.unique(np.geomspace(1, 1_000, 200).astype(int)) - 1
    counts = pair(rewards[:, looks], 1, others[:, looks], 1)
    _, low, high = lifts_of(counts, 0.05)
    assert 0.005 < np.mean(((low > 0.2) | (high < 0.2)).any(axis=1)) <= 0.05
    errors = np.abs(counts.log_ratio - np.log(1.2)) / np.sqrt(
        1 / (counts.rewards + 1) + 1 / (counts.reference_rewards + 1)
    )
    assert np.mean((errors > 1.96).any(axis=1)) > 0.3


@pytest.mark.parametrize("lift", [0.03, 0.2, 1.0])
def test_the_advised_length_has_its_power(lift):
    exposure = growth_to_detect(1, 1, lift, 0.05)
    rewards, others = np.random.default_rng(0).poisson([[exposure * (1 + lift)], [exposure]], (2, 4_000))
    assert np.mean(lifts_of(pair(rewards, 1, others, 1), 0.05).low > 0) == pytest.approx(sequential.POWER, abs=0.025)


def test_the_check_of_the_split_holds_over_many_looks():
    shares = np.array([0.9, 0.1])
    sizes = np.random.default_rng(0).multinomial(500, shares, (200, 50)).cumsum(axis=1)
    assert np.mean([min(split_p_value(look, shares) for look in test) < 0.05 for test in sizes]) <= 0.05
    assert split_p_value(np.array([88_000, 12_000]), shares) < 1e-9


def test_strata_are_combined_as_mantel_and_haenszel_do():
    impressions = np.array([[950.0, 50], [500, 500], [100, 0]])
    rewards = np.array([[38.0, 3], [40, 52], [9, 0]])
    totals = impressions.sum(axis=1)
    ratio = np.sum(rewards[:, 1] * impressions[:, 0] / totals) / np.sum(rewards[:, 0] * impressions[:, 1] / totals)
    assert np.exp(Tallies(impressions, rewards, np.ones(2)).against(0).log_ratio[1]) == pytest.approx(ratio)


@pytest.mark.parametrize(
    "case", ["Returning users", "Heavy-tailed revenue, split 90/10", "The same, with returning users"]
)
def test_the_standard_error_is_about_the_spread_of_the_estimates_and_not_below_it(case):
    looks = (measure(abtests.NO_EFFECT[case].log(np.random.default_rng(seed))) for seed in range(150))
    counts = PairCounts(*np.stack([look.tallies.against(0) for look in looks], axis=1)[:, :, 1])
    # The signed root of the likelihood ratio is standard normal.
    share = counts.exposure / (counts.exposure + counts.reference_exposure)
    total = counts.rewards + counts.reference_rewards
    deviance = 2 * total * (stats.entropy([counts.rewards, counts.reference_rewards], [share, 1 - share]))
    assert 0.6 < np.sqrt(deviance.mean()) < 1.12


def test_following_the_next_share_loses_less_than_thompson_sampling_while_rates_fall():
    case, seeds = "6 headlines, rates halve", range(25)
    ours, theirs = (
        np.mean([abtests.regret(case, allocate, seed) for seed in seeds])
        for allocate in (abtests.follow_abtest, abtests.thompson)
    )
    assert ours < theirs
