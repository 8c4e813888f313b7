"""The fast kernels against their plain twins."""

from dataclasses import replace
from functools import partial

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from bandits import (
    KLUCB,
    MOSS,
    UCB1,
    UCB2,
    Bandit,
    BayesUCB,
    EpsilonGreedy,
    Exp3,
    First,
    Hierarchical,
    Random,
    Softmax,
    Thompson,
    TwoLevel,
    UCBTuned,
)
from bandits.engine import serve
from bandits.engine.engine import Engine
from bandits.kernels import beta
from bandits.kernels.rng import random_streams, read_rng

from .. import twins

INDEXES = [
    (EpsilonGreedy(0), twins.means),
    (UCB1(), twins.ucb1),
    (BayesUCB(), twins.bayes_ucb),
    (KLUCB(), twins.kl_ucb),
    (MOSS(), twins.moss),
    *((UCB1(c), partial(twins.ucb1, c=c)) for c in (0, 0.3)),
    *((KLUCB(c), partial(twins.kl_ucb, c=c)) for c in (0.2, 3)),
    *(
        (BayesUCB(a, b), partial(twins.bayes_ucb, alpha=a, beta=b))
        for a, b in [(1, 20), (0.5, 0.5), (0.02, 3), (30, 900)]
    ),
]


def started(policy, sizes, seed=0):
    engine = Engine(policy, sizes)
    engine.restart(random_streams(seed))
    return engine


def tally(engine, draws=40_000):
    picks = np.zeros(engine.slots)
    serve.sample_pages(engine.address, draws, np.empty(1, np.int64), picks[None])
    return picks


def pick(engine):
    """Unlike a served pick, it is not left pending."""
    return int(tally(engine, 1).argmax())


def taught(policy, shown, reward):
    engine = started(policy, len(shown))
    for arm in np.flatnonzero(shown):
        serve.update(engine.address, int(arm), float(shown[arm]), float(reward[arm]))
    return engine


@pytest.mark.parametrize(("policy", "index"), INDEXES)
@pytest.mark.parametrize(("arms", "fractional"), [(1, False), (5, False), (40, False), (40, True), (600, False)])
def test_every_choice_has_the_highest_index(policy, index, arms, fractional):
    rng = np.random.default_rng(arms)
    rates, shown, reward = rng.beta(1, 3, arms), np.zeros(arms), np.zeros(arms)
    engine = started(policy, arms)
    for _ in range(1_500):
        arm = pick(engine)
        assert arm in twins.best(index(shown, reward))
        if rng.random() < 0.1:  # feedback need not be for the last choice
            arm = int(rng.integers(arms))
        gain = rng.random() * rates[arm] if fractional else float(rng.random() < rates[arm])
        serve.update(engine.address, arm, 1.0, gain)
        shown[arm] += 1
        reward[arm] += gain


@pytest.mark.parametrize(("policy", "index"), INDEXES)
@given(
    st.lists(
        st.tuples(st.integers(0, 6), st.sampled_from([1, 1, 2, 50, 10**5]), st.sampled_from([0, 0.1, 0.5, 1])),
        max_size=80,
    )
)
def test_any_history_leaves_the_highest_index_on_top(policy, index, history):
    engine, shown, reward = started(policy, 7), np.zeros(7), np.zeros(7)
    for arm, times, mean in history:
        serve.update(engine.address, arm, float(times), float(times * mean))
        shown[arm] += times
        reward[arm] += times * mean
        assert pick(engine) in twins.best(index(shown, reward))


@pytest.mark.parametrize("alpha", [0, 0.1, 0.5, 1])
def test_ucb2_plays_the_papers_epochs(alpha):
    rng = np.random.default_rng(0)
    rates, shown, reward = rng.random(12), np.zeros(12), np.zeros(12)
    engine, twin = started(UCB2(alpha), 12), twins.UCB2(12, alpha)
    for _ in range(4_000):
        arm = pick(engine)
        assert arm in twin.allowed(shown, reward)
        twin.follow(arm, shown)
        gain = float(rng.random() < rates[arm])
        serve.update(engine.address, arm, 1.0, gain)
        shown[arm] += 1
        reward[arm] += gain


def test_each_of_two_levels_follows_its_own_policy_and_counts():
    rng = np.random.default_rng(1)
    engine = started(TwoLevel(BayesUCB(), UCB1()), np.array([1, 7, 20]))
    cluster_of, rates, shown, reward = np.repeat([0, 1, 2], [1, 7, 20]), rng.random(28) / 2, np.zeros(28), np.zeros(28)
    for _ in range(2_000):
        slot = pick(engine)
        assert cluster_of[slot] in twins.best(
            twins.bayes_ucb(np.bincount(cluster_of, shown), np.bincount(cluster_of, reward))
        )
        members = np.flatnonzero(cluster_of == cluster_of[slot])
        assert slot - members[0] in twins.best(twins.ucb1(shown[members], reward[members]))
        gain = float(rng.random() < rates[slot])
        serve.update(engine.address, slot, 1.0, gain)
        shown[slot] += 1
        reward[slot] += gain


POSTERIORS = {
    "few": ([0, 1, 5, 20, 100], [0, 1, 2, 9, 55]),
    "crowds": ([0] * 5 + [1] * 60 + [3] * 40 + [12] * 20 + [60], [0] * 65 + [1] * 40 + [7] * 20 + [52]),
    "sharp": ([4000, 3000, 500, 200] + [150] * 30, [210, 150, 20, 6] + [1] * 15 + [0] * 15),
    "untried": ([0] * 3 + [1] * 12, [0] * 15),
    "fractional": ([0.5, 2.5, 7, 7, 30], [0.2, 2.5, 0.01, 3.3, 22.4]),
}


@pytest.mark.parametrize("case", POSTERIORS)
@pytest.mark.parametrize("threshold", ["adapting", "too high", "too low"])
@pytest.mark.parametrize("prior", [(1, 1), (1, 20), (0.5, 0.5), (3, 7), (0.01, 0.01), (0.01, 50)], ids=str)
def test_thompson_picks_each_arm_as_often_as_its_draw_is_highest(case, threshold, prior):
    shown, reward = (np.array(values, float) for values in POSTERIORS[case])
    engine = taught(Thompson(*prior), shown, reward)
    state = engine.levels[0].state
    if threshold == "adapting":
        picks = tally(engine, 150_000)
    else:
        picks = np.zeros(len(shown))
        pick(engine)
        low = state["_threshold"][0] * 0.6
        for _ in range(20_000):
            # Forces the threshold down, or else up to the last winner, which half of the next fall short of.
            state["_lowest_winner"][0], state["_work"][0] = low if threshold == "too low" else 0, 1e9
            picks[pick(engine)] += 1
    twins.assert_follows(picks, twins.thompson_chances(shown, reward, *prior))


def test_thompson_stays_exact_while_it_learns():
    rng = np.random.default_rng(2)
    rates, shown, reward = rng.beta(1, 4, 50), np.zeros(50), np.zeros(50)
    engine = started(Thompson(), 50)
    for rounds in (60, 300, 3_000):
        for _ in range(rounds):
            arm = pick(engine)
            gain = float(rng.random() < rates[arm])
            serve.update(engine.address, arm, 1.0, gain)
            shown[arm] += 1
            reward[arm] += gain
        twins.assert_follows(tally(engine), twins.thompson_chances(shown, reward))


@pytest.mark.parametrize(
    "policy",
    [
        Random(),
        EpsilonGreedy(0),
        UCB1(),
        UCB2(),
        BayesUCB(),
        Thompson(),
        KLUCB(),
        Softmax(),
        Exp3(),
        MOSS(),
        UCBTuned(),
    ],
    ids=str,
)
@pytest.mark.parametrize("arms", [3, 300, 10_500])
def test_ties_are_broken_uniformly(policy, arms):
    picks = tally(started(policy, arms), 120_000 if arms > 300 else 20_000)
    twins.assert_follows(picks, np.full(arms, 1 / arms))


def test_epsilon_greedy_ties_equal_means_and_explores_all_arms():
    engine = taught(EpsilonGreedy(0.2), np.array([2, 4, 5, 0]), np.array([1, 2, 1, 0]))
    twins.assert_follows(tally(engine), [0.45, 0.45, 0.05, 0.05])


def test_epsilon_decays():
    engine = taught(EpsilonGreedy(0.8, decay=10), np.array([10, 20]), np.array([5, 5]))
    twins.assert_follows(tally(engine), [0.9, 0.1])


@pytest.mark.parametrize("half_life", [None, 4_000])
@pytest.mark.parametrize("fractional", [False, True])
def test_ucb_tuned_goes_by_the_variance_of_the_rewards(fractional, half_life):
    rng, rates, sums = np.random.default_rng(0), np.array([0.1, 0.11, 0.5, 0.51, 0.52]), np.zeros((3, 5))
    engine = started(UCBTuned(half_life=half_life), 5)
    for turn in range(1, 12_000):
        arm = pick(engine)
        assert arm in twins.best(twins.ucb_tuned(*sums))
        gain = rates[arm] + rng.uniform(-0.1, 0.1) if fractional and arm % 2 else float(rng.random() < rates[arm])
        serve.update(engine.address, arm, 1.0, gain)
        sums[:, arm] += 1, gain, gain**2
        sums *= 0.5**0.25 if half_life and turn % 1_000 == 0 else 1


@pytest.mark.parametrize("count", [30, 3_000])
def test_moss_counts_the_whole_catalogue_as_it_changes(count):
    rng, bandit = np.random.default_rng(0), Bandit(MOSS(), range(count))
    shown = np.append(rng.integers(1, 9, 12), np.full(count - 12, 20)).astype(float)
    reward = np.round(shown * 0.3)
    bandit.warm_start(dict(enumerate(zip(shown, reward, strict=True))))
    for turn in range(400):
        if turn % 25 == 0 and len(bandit.items) > 0.55 * count:
            for item in bandit.items[-count // 25 :]:
                bandit.remove(item)
        item, gain = bandit.select(among=range(12)), rng.random()
        assert item in twins.best(twins.moss(shown, reward, len(bandit.items))[:12])
        bandit.update(item, gain)
        shown[item] += 1
        reward[item] += gain


@pytest.mark.parametrize("temperature", [0.3, 1e-5])
def test_softmax_follows_its_formula(temperature):
    shown, reward = np.array([0, 4, 2, 10, 10, 3] * 3), np.array([0, 2, 1, 9, 1, 1] * 3)
    chances = special.softmax(twins.means(shown, reward) / temperature)
    twins.assert_follows(tally(taught(Softmax(temperature), shown, reward)), chances)


def test_exp3_follows_the_paper_beyond_the_range_of_floats():
    rng, logs, engine = np.random.default_rng(0), np.zeros(4), started(Exp3(0.5), 4)
    for rounds in (40, 15_000):
        for _ in range(rounds):
            chances, arm = 0.5 * special.softmax(logs) + 0.5 / 4, pick(engine)
            gain = float(rng.random() < [0.1, 0.7, 0.7, 0.4][arm])
            serve.update(engine.address, arm, 1.0, gain)
            logs[arm] += 0.5 * gain / (4 * chances[arm])
        twins.assert_follows(tally(engine), 0.5 * special.softmax(logs) + 0.5 / 4)
    assert logs.max() > 710


# A greedy policy leaves a count to fade to exactly the limit at which it is dropped, where rounding decides.
@pytest.mark.parametrize(("policy", "index"), [pair for pair in INDEXES if pair[0] != UCB1(0)])
def test_faded_counts_are_what_the_index_sees_at_both_levels(policy, index):
    rng, cluster_of = np.random.default_rng(3), np.repeat([0, 1, 2], 4)
    engine, rates = started(replace(policy, half_life=40), np.array([4, 4, 4])), rng.random(12)
    items, clusters = np.zeros((2, 12)), np.zeros((2, 3))
    for turn in range(1, 900):
        slot = pick(engine)
        cluster = cluster_of[slot]
        assert cluster in twins.best(index(*clusters)) and slot % 4 in twins.best(
            index(*items[:, cluster_of == cluster])
        )
        gain = float(rng.random() < rates[slot])
        serve.update(engine.address, slot, 1.0, gain)
        items[:, slot] += 1, gain
        clusters[:, cluster] += 1, gain
        if turn % 10 == 0:
            for counts in (items, clusters):
                counts *= 0.5**0.25 * (counts[0] * 0.5**0.25 >= 1 / 64)


def test_first_takes_the_first():
    assert tally(started(First(), np.array([2, 3])), 10).tolist() == [10, 0, 0, 0, 0]


@numba.njit
def raw_stream(rngs, count):
    return [read_rng(rngs.ctypes.data, 0, 2).bits() for _ in range(count)]


@numba.njit
def betas(rngs, a, b):
    return np.array([read_rng(rngs.ctypes.data, 0, 2).beta(a, b) for _ in range(20_000)])


@numba.njit
def bracket(a, b, odds, later):
    return beta.bracket_quantiles(a, b, odds, later)


@numba.njit
def quantile(a, b, probability):
    return beta.quantile(a, b, probability)


def test_the_table_of_normal_quantiles_keeps_its_error_bound():
    odds = 2 ** np.random.default_rng(0).uniform(2, [[4], [80]], (2, 10_000)).ravel()
    errors = [beta.normal_quantile(each) + special.ndtri(1 / each) for each in odds]
    assert np.abs(errors).max() < beta._NORMAL_ERROR


def test_the_random_stream_is_numpys_sfc64():
    seed = np.random.SeedSequence(5).spawn(1)[0]
    assert raw_stream(random_streams(5), 50) == np.random.SFC64(seed).random_raw(50).tolist()


@pytest.mark.parametrize(
    ("a", "b"), [(1, 1), (1, 30), (9, 1), (1.01, 1.01), (2, 500), (4e5, 6e6), (0.5, 0.5), (0.05, 9), (3, 0.4)]
)
def test_beta_draws(a, b):
    drawn = betas(random_streams(0), float(a), float(b))
    assert stats.kstest(drawn, stats.beta(a, b).cdf).pvalue > 1e-3


@numba.njit
def ziggurats(rngs):
    return [
        np.array([read_rng(rngs.ctypes.data, 0, 2).normal() for _ in range(10**6)]),
        np.array([read_rng(rngs.ctypes.data, 0, 2).exponential() for _ in range(10**6)]),
    ]


def test_normal_and_exponential_draws_into_the_tails():
    edges = np.array([-np.inf, *np.linspace(-4, 10, 141), np.inf])
    for drawn, law in zip(ziggurats(random_streams(0)), (stats.norm, stats.expon), strict=True):
        twins.assert_follows(np.histogram(drawn, edges)[0], np.diff(law.cdf(edges)))


@given(st.floats(1, 1e7))
def test_log_gamma(x):
    assert beta.log_gamma(x) == pytest.approx(special.gammaln(x), rel=1e-13, abs=1e-13)


def test_brackets_hold_the_true_quantiles():
    rng = np.random.default_rng(0)
    for a, b, odds in 1 + 10 ** rng.uniform(-2, 7, (5_000, 3)):
        low, high = bracket(a, b, odds, 1.2 * odds)
        assert low <= -np.log(special.betaincinv(b, a, 1 / odds))
        assert high >= -np.log(special.betaincinv(b, a, 1 / (1.2 * odds)))


def test_the_brackets_from_the_cube_approximation_hold_at_any_odds():
    rng = np.random.default_rng(2)
    for a, b in 60 * 10 ** (6 * rng.random((5_000, 2)) ** 3):
        odds = 4 * 10 ** rng.uniform(0, 14)
        low, high = bracket(a, b, odds, odds)
        assert low <= -np.log(special.betaincinv(b, a, 1 / odds)) <= high


def test_quantiles_agree_with_scipys():
    rng = np.random.default_rng(1)
    for a, b, odds in 1 + 10 ** rng.uniform(-2, 7, (5_000, 3)):
        assert quantile(a, b, 1 / odds) == pytest.approx(-np.log(special.betaincinv(b, a, 1 / odds)), rel=1e-8)


def test_hierarchical_picks_the_highest_index_under_its_current_priors():
    rng, cluster_of = np.random.default_rng(4), np.repeat(range(5), [1, 9, 30, 60, 100])
    engine, rates = started(Hierarchical(), np.bincount(cluster_of)), rng.beta(1, 20, 200) * (1 + cluster_of % 2)
    shown, reward, others = np.zeros(200), np.zeros(200), 0
    for _ in range(3_000):
        slot, state = pick(engine), engine.levels[0].state
        count = state["_item_strength"] + shown
        mean = (state["_item_strength"] * state["_cluster_bound"][cluster_of] + reward) / count
        future = np.log1p(state["_rounds_to_come"] / count)
        width = (1.6 * future**2 / (future + 10) + state["_boldness"] * future) / (count + 1)
        # The larger root of (x - mean)^2 = width x (1 - x).
        index = (2 * mean + width + np.sqrt((2 * mean + width) ** 2 - 4 * (1 + width) * mean**2)) / (2 * (1 + width))
        others += slot not in twins.best(index)
        gain = float(rng.random() < rates[slot])
        serve.update(engine.address, slot, 1.0, gain)
        shown[slot] += 1
        reward[slot] += gain
    assert 12 <= others <= 48  # one pick in a hundred is uniform


def test_hierarchical_recovers_planted_priors():
    rng = np.random.default_rng(5)
    means = rng.beta(0.1 * 40, 0.9 * 40, 300)
    rates = rng.beta(np.repeat(means, 100) * 15, np.repeat(1 - means, 100) * 15)
    engine = started(Hierarchical(), np.full(300, 100))
    counts = np.column_stack([np.full(len(rates), 30.0), rng.binomial(30, rates)])
    serve.merge(engine, np.arange(len(rates)), counts, counts)
    pick(engine)
    state = engine.levels[0].state
    fitted = [state[name][0] for name in ("_mean", "_item_strength", "_cluster_strength")]
    assert fitted == pytest.approx((0.1, 15, 40), rel=0.2) and np.corrcoef(state["_cluster_mean"], means)[0, 1] > 0.97
