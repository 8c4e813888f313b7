import numpy as np
import pandas as pd
import pytest

import replay
from bandits import First, Thompson, TwoLevel
from replay.datasets.loading import Loader
from replay.simulate.cells import make_cells
from replay.simulate.simulator import Simulator
from tlbandit import InputError

from .. import twins
from ..samples import Cycle, catalogue, interactions, spread_rates

TEXTBOOK = ["random", "epsilon-greedy:0.1", "epsilon-greedy:0.5", "ucb1", "ucb2:0.5", "bayes-ucb", "thompson"]
# Relative CTR from plain loops on all of ML-1M, and the standard deviation of one run.
EXPECTED = {
    "none": [(1.00, 0.01), (7.39, 1.45), (5.22, 0.59), (1.04, 0.01), (1.06, 0.01), (1.18, 0.03), (1.18, 0.01)],
    "category": [(0.94, 0.01), (6.30, 1.50), (3.58, 0.41), (1.26, 0.04), (2.06, 0.50), (3.79, 1.23), (3.68, 1.25)],
}


def test_movielens_gives_the_expected_values(real_data):
    table = replay.run(real_data / "ml-1m", policies=[*TEXTBOOK, "first"], clusters=list(EXPECTED))
    relative = table.set_index(["clusters", "policy"])["relative_ctr"]
    for clusters, figures in EXPECTED.items():
        for policy, (mean, deviation) in zip(TEXTBOOK, figures, strict=True):
            assert relative[clusters, policy] == pytest.approx(mean, abs=0.012 + 3 * deviation * np.sqrt(2 / 100))
    assert relative["none", "first"] == pytest.approx(7.70, abs=0.05)
    np.testing.assert_allclose(table["ctr"] / table["relative_ctr"], 0.04468, atol=1e-5)
    np.testing.assert_allclose((table["clicks"] + table["regret"]) / 446.8, 12.70, atol=0.01)


def test_priors_give_the_expected_values_on_movielens(real_data):
    """From plain loops."""
    expected = {"bayes-ucb:alpha=1:beta=20": 8.4, "thompson:alpha=1:beta=20": 7.7, "bayes-ucb:alpha=1:beta=5": 1.5}
    table = replay.run(real_data / "ml-1m", policies=list(expected), clusters="none", replicates=200)
    assert table.set_index("policy")["relative_ctr"].to_dict() == pytest.approx(expected, rel=0.05)


def test_a_prior_given_as_a_warm_start_also_raises_t(real_data):
    rates = Loader().load(real_data / "ml-1m").popularity / 6_040
    simulator, earned = Simulator(make_cells(["bayes-ucb"], ["none"])[0], None, len(rates)), []
    for run in range(400):
        simulator.start(0, run, counts=np.tile([19.0, 0.0], (len(rates), 1)))
        simulator.set_rates(np.array([rates, rates], np.float32))
        earned.append(simulator.advance(np.array([10_000]))[0] / 10_000)
    assert np.mean(earned) / rates.mean() == pytest.approx(9.2, abs=0.2)


def test_movielens_1m_has_too_few_distinct_times_for_windows(real_data):
    with pytest.raises(InputError, match="have the same time"):
        replay.run(real_data / "ml-1m", windows=2)


def test_it_agrees_with_drawing_users_one_by_one():
    data = interactions(spread_rates(8), users=40)
    hits = pd.crosstab(data["user"], data["item"]).to_numpy()
    rng, scores = np.random.default_rng(0), []
    for _ in range(300):
        sample = rng.integers(len(hits), size=len(hits))
        left_out = np.delete(hits, sample, axis=0).mean(axis=0)
        shown, reward = np.zeros(8), np.zeros(8)
        for _ in range(100):
            arm = rng.choice(list(twins.best(twins.ucb1(shown, reward))))
            shown[arm] += 1
            reward[arm] += hits[rng.choice(sample), arm]
        scores.append(shown @ left_out / 100)
    row = replay.run(data, policies="ucb1", clusters="none", rounds=100, replicates=3_000).iloc[0]
    assert row["ctr"] == pytest.approx(np.mean(scores), abs=3.5 * np.std(scores) / np.sqrt(300))
    assert [row["ctr_p10"], row["ctr_p90"]] == pytest.approx(np.percentile(scores, [10, 90]), abs=0.015)


@pytest.mark.parametrize("seed", range(3))
def test_noise_shows_no_gain(seed):
    data = interactions(np.full(500, 0.05), users=60, seed=seed)
    table = replay.run(data, policies=TEXTBOOK, clusters="none", replicates=40)
    uniform = table["ctr"][0] / table["relative_ctr"][0]
    assert (table["ctr_low"] < uniform).all() and (table["ctr_high"] > uniform).all()
    assert table.attrs["verdict"][0].startswith("No policy shows a gain")


def test_intervals_narrow_to_the_datas_own_uncertainty_and_no_further():
    data = interactions(np.full(40, 0.3), users=500)
    row = replay.run(data, policies="first", clusters="none", rounds=10, replicates=2_000).iloc[0]
    assert row["ctr_high"] - row["ctr_low"] == pytest.approx(2 * 1.96 * np.sqrt(0.3 * 0.7 / 500), rel=0.1)


def test_results_depend_on_the_seed_alone():
    data, items = interactions(spread_rates(30), users=100), catalogue(30)

    def row(policies, clusters, data=data, **settings):
        table = replay.run(
            data, items=items, policies=policies, clusters=clusters, rounds=300, replicates=13, **settings
        )
        return table.set_index(["policy", "clusters"]).loc["thompson", "shuffled:category"].tolist()

    alone = row("thompson", "shuffled:category", jobs=1)
    assert alone == row(["ucb1", "thompson"], ["none", "shuffled:category"], jobs=3)
    assert alone == row("thompson", "shuffled:category", pd.concat([data, data[:50]]).sample(frac=1, random_state=0))
    assert alone != row("thompson", "shuffled:category", seed=1)


def test_users_and_catalogue_are_fixed_before_the_minimum_rating():
    data = pd.DataFrame({"user": [1, 2, 3, 4, 1], "item": list("aaabc"), "rating": [5, 4, 1, 2, 4]})
    row = replay.run(data, policies="first", clusters="none", min_rating=4, rounds=10).iloc[0]
    assert row["ctr"] / row["relative_ctr"] == pytest.approx(3 / (4 * 3), rel=1e-5)


def test_each_window_has_its_own_catalogue():
    early = pd.DataFrame({"user": range(40), "item": "old", "time": range(40)})
    late = pd.DataFrame({"user": range(40), "item": ["x", "y"] * 20, "time": range(100, 140)})
    row = replay.run(pd.concat([late, early]), policies=Cycle, clusters="none", windows=2, rounds=10, jobs=1).iloc[0]
    assert (row["ctr"], row["relative_ctr"]) == pytest.approx((0.75, 1))


def test_shuffled_clusters_are_dealt_anew_in_each_replicate():
    data = pd.DataFrame({"user": [*range(50), 0, 0], "item": [0] * 50 + [1, 2]})
    items = pd.DataFrame({"item": range(3), "category": ["alone", "pair", "pair"]})
    table = replay.run(data, items=items, policies="random", clusters=["category", "shuffled:category"], rounds=2_000)
    rows = table.set_index("clusters")[["ctr_p10", "ctr_p90"]]
    np.testing.assert_allclose(rows.loc[["category", "shuffled:category"]], [[0.5, 0.5], [0.25, 0.5]], atol=0.05)


def test_policy_objects_and_plain_classes_run_in_other_processes():
    data, items = interactions(spread_rates(9), users=80), catalogue(9)
    settings = {"items": items, "clusters": "category", "rounds": 90, "replicates": 4}
    policies = [TwoLevel(Thompson(), Cycle), TwoLevel(Cycle, First())]
    table = replay.run(data, policies=policies, jobs=2, **settings)
    assert set(table["policy"]) == {"thompson/Cycle", "Cycle/first"}
    assert table.equals(replay.run(data, policies=policies, jobs=1, **settings))
