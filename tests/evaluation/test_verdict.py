"""The verdict on planted answers. scripts/calibration measures its error rates at full size."""

import re

import numpy as np
import pandas as pd
import pytest

from replay import World
from replay.decide.statistics import Played, difference
from replay.experiment.pipeline import run_pipeline
from replay.settings import resolve

from ..samples import Cycle, click_log, interactions


def findings(data, **settings):
    return run_pipeline(resolve({"data": data, "rounds": 1_000, "replicates": 40, "jobs": 1, **settings}))


def test_a_grouping_that_matters_beats_flat_and_its_control():
    rates = np.repeat([0.4, 0.03, 0.03, 0.03, 0.03], 100)
    items = pd.DataFrame({"item": range(500), "category": np.repeat(list("abcde"), 100)})
    found = findings(interactions(rates, 400), items=items, policies=["thompson", "random"], clusters="category")
    verdict = found.verdict
    assert verdict.best.label == "thompson on category" and verdict.has_sole_winner
    assert all(verdict.gains[rival].low > 0.1 for rival in ("random", "flat", "shuffled"))
    assert verdict.confirmed.value != found.outcomes[0].scores.mean()
    assert len(found.table) == 2


def test_a_meaningless_grouping_does_not_beat_its_control():
    items = pd.DataFrame({"item": range(200), "category": np.repeat(list("abcd"), 50)})
    data = interactions(np.tile(np.linspace(0.02, 0.4, 50), 4), 1_000)
    found = findings(data, items=items, policies="thompson", clusters="category")
    assert found.verdict.gains["shuffled"].low < 0
    assert re.search(
        "nothing shows that the clusters' contents|contents do not help", " ".join(found.verdict_sentences)
    )


def test_equal_cells_seldom_give_a_sole_winner_and_intervals_cover():
    policies = ["random", "first", "epsilon-greedy:0.1", "thompson"]
    runs = [
        findings(interactions(np.full(20, 0.2), 300, seed), policies=policies, clusters="none", seed=seed)
        for seed in range(30)
    ]
    assert sum(run.verdict.has_sole_winner for run in runs) <= 3
    rows = pd.concat(run.table for run in runs)
    assert ((rows["ctr_low"] <= 0.2) & (rows["ctr_high"] >= 0.2)).mean() >= 0.9


def test_a_gap_of_a_fifth_is_found_with_5000_users():
    rates = np.array([0.12, *np.full(19, (2 - 0.12) / 19)])  # `first` earns 0.12, `random` 0.10
    runs = [
        findings(interactions(rates, 5_000, seed), policies=["first", "random"], clusters="none") for seed in range(10)
    ]
    assert sum(run.verdict.has_sole_winner and run.verdict.best.policy_name == "first" for run in runs) >= 8


def test_further_replicates_settle_what_only_luck_left_level():
    settings = {"policies": ["epsilon-greedy:0.2", "epsilon-greedy:0.33"], "clusters": "none", "rounds": 3_000}
    runs = [findings(World(items=20, ctr=0.1), **settings, replicates=8, seed=seed) for seed in range(20)]
    assert sum(run.verdict.has_sole_winner for run in runs) >= 18
    assert all(run.cells[0].policy_name == "epsilon-greedy:0.2" for run in runs if run.verdict.has_sole_winner)
    first_looks = [difference(*(Played(run.protocol, own) for own in run.outcomes), 2)[0] for run in runs]
    assert sum(gap.low > 0 for gap in first_looks) <= 8
    assert all(run.cells[0] is run.verdict.best and (run.table["replicates"] == 8).all() for run in runs)


@pytest.mark.parametrize("seed", range(8))
def test_ties_gains_and_headline_agree(seed):
    rng = np.random.default_rng(seed)
    items = pd.DataFrame({"item": range(40), "category": np.arange(40) % 4})
    rates = 0.1 * rng.lognormal(0, 0.05 * seed, 4)[items["category"]]
    settings = {"policies": ["first", "ucb1", "hierarchical"], "clusters": ["none", "category"], "replicates": 20}
    found = findings(interactions(rates, 300, seed), items=items, **settings)
    verdict, text = found.verdict, " ".join(found.verdict_sentences)
    if "flat" in verdict.gains:
        rival = next(cell for cell in found.cells if cell.is_flat)
        assert (rival in verdict.tied) == (verdict.gains["flat"].low <= 0)
    if "No policy shows a gain" in text:
        assert (found.table["ctr_low"] <= found.protocol.baseline).all() and verdict.gains["random"].low <= 0


class Second(Cycle):
    def select(self):
        return 1


def test_a_gain_of_a_cell_that_does_not_lead_is_not_denied():
    """The first item was lucky in few rows. The second's smaller gain is certain."""
    log = click_log([0.15, 0.2, *[0.05] * 18], 60_000, [0.004, *[1] * 19])
    log.loc[log["item"] == 0, "click"] = 1 * (np.arange(np.sum(log["item"] == 0)) % 3 == 0)
    found = findings(log, policies=["first", Second], clusters="none", rounds=100)
    verdict, sentences = found.verdict, found.verdict_sentences
    assert verdict.best.policy_name == "first" and verdict.gains["random"].low < 0
    assert "No policy" not in sentences[0] and "Second is clear" in " ".join(sentences)
