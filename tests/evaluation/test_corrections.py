"""Each correction in the intervals and the verdict, against a known truth. Each test fails without its correction."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import replay
from replay.decide.statistics import Played, selection_bias
from replay.simulate.bootstrap import sensitivity_of
from replay.simulate.cells import make_cells
from replay.simulate.simulator import Simulator

from ..samples import interactions
from .test_verdict import findings


def online(policy, rates, rounds, replicates, labels=None):
    """The policy's CTR on known rates, and its picks in each half of the rounds."""
    simulator = Simulator(make_cells([policy], ["none" if labels is None else "category"])[0], labels, len(rates))
    picks = np.zeros((2, len(rates)))
    for replicate in range(replicates):
        simulator.start(99, replicate)
        simulator.set_rates(np.array([rates, rates], np.float32))
        for half in range(2):
            simulator.advance(np.array([rounds // 2]))
            picks[half] += simulator.take_picks()
    return picks.sum(axis=0) @ rates / picks.sum(), picks


@pytest.mark.parametrize("labels", [None, np.arange(24) % 4])
def test_the_datas_variance_allows_for_better_items_being_picked_more(labels):
    """Against how far the true CTR moves when the rates are jittered, as sampling would."""
    rates, rng = np.geomspace(0.3, 0.02, 24), np.random.default_rng(0)
    deviations = np.sqrt(rates * (1 - rates) / 2_000)
    moved = np.std(
        [online("ucb1", rates + deviations * rng.standard_normal(24), 2_000, 40, labels)[0] for _ in range(300)]
    )
    stated = np.linalg.norm(sensitivity_of(online("ucb1", rates, 2_000, 400, labels)[1]) * deviations)
    assert 0.9 * moved < stated < 1.4 * moved


def test_on_thin_ratings_the_interval_reaches_up_to_what_is_earned_online():
    rates = expit(logit(0.05) + 0.5 * np.random.default_rng(0).standard_normal(300))
    settings = {"policies": "hierarchical", "rounds": 20_000, "replicates": 30}
    truth = online("hierarchical", rates, 20_000, 100)[0]
    runs = [findings(interactions(rates, 100, seed), **settings) for seed in range(8)]
    rows = pd.concat(run.table for run in runs)
    allowance = np.mean([run.protocol.bias(run.outcomes[0]).too_low for run in runs])
    assert 0 < truth - rows["ctr"].mean() < allowance and (rows["ctr_high"] > truth).all()
    assert all("may be an underestimate" in run.verdict_sentences[-1] for run in runs)


def test_an_item_is_not_scored_by_the_one_user_who_brought_it_into_the_catalogue():
    rates, errors = 0.4 / np.arange(1, 3_001) ** 0.9, []
    for seed in range(10):
        data = interactions(np.append(1, rates), 300, seed)  # the first keeps every user in the data
        row = replay.run(data, policies="random", rounds=50_000, replicates=20).iloc[0]
        truth = np.append(1, rates)[data["item"].unique()].mean()
        assert len(data) / 300 / data["item"].nunique() > 1.15 * truth
        errors.append([row["ctr"] / truth - 1, row["ctr_low"] < truth < row["ctr_high"]])
    assert abs(np.mean(errors, axis=0)[0]) < 0.03 and np.mean(errors, axis=0)[1] >= 0.8


def equal_cells(seed):
    """Thirty cells that each show another item for ever, where all items are equally good."""
    items = pd.DataFrame({"item": range(30)})
    policies = [type(f"Only{arm}", (Fixed,), {"arm": arm}) for arm in range(30)]
    data = interactions(np.full(30, 0.2), 400, seed)
    return findings(data, items=items, policies=policies, clusters="none", rounds=2, replicates=100, seed=seed)


class Fixed:
    def __init__(self, arms, rng):
        pass

    def select(self):
        return self.arm

    def update(self, arm, reward):
        pass


@pytest.fixture(scope="module")
def runs():
    return [equal_cells(seed) for seed in range(12)]


def test_the_luckiest_of_many_equal_cells_is_seldom_told_from_the_others(runs):
    apart = [29 - len(run.verdict.tied) for run in runs]
    assert np.mean(apart) < 1.5
    assert sum(run.verdict.gains["random"].low > 0 for run in runs) <= 1


def test_the_stated_luck_is_how_far_the_leader_is_flattered(runs):
    flattered = np.mean([run.verdict.confirmed.value for run in runs]) - 0.2
    assert np.mean(
        [selection_bias([Played(run.protocol, own) for own in run.outcomes]) for run in runs]
    ) == pytest.approx(flattered, rel=0.3)
    stated = [re.search(r"overstate its CTR by up to about ([\d.]+)%", " ".join(run.verdict_sentences)) for run in runs]
    assert np.mean([float(match[1]) for match in stated]) == pytest.approx(100 * flattered / (0.2 + flattered), rel=0.3)
