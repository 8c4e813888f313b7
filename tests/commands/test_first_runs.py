"""The standard comparison simulates only what can change its verdict, and `precompile` compiles ahead."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import replay
from bandits import Bandit, Thompson
from replay.decide.contest import Contest
from replay.experiment.plan import make_plan
from replay.settings import resolve

from ..samples import click_log, spread_rates

ROOT = Path(__file__).parents[2]
WORLD = "world:items=40"


def by_cell(table):
    return table.set_index(["policy", "clusters"])


def test_the_standard_comparison_stops_clear_losers_and_leaves_the_contenders_as_they_were():
    screened = replay.run(WORLD, rounds=1_000)
    full = replay.run(WORLD, rounds=1_000, replicates=100)
    assert set(full["replicates"]) == {100}
    assert set(screened["replicates"]) <= {25, 50, 100}
    assert by_cell(screened).loc[("random", "none"), "replicates"] == 25
    contenders = by_cell(screened).query("replicates == 100")
    pd.testing.assert_series_equal(contenders["ctr"], by_cell(full).loc[contenders.index, "ctr"])
    assert screened.attrs["verdict"][:2] == full.attrs["verdict"][:2]
    assert any("fell clearly behind" in note for note in screened.attrs["notes"])


@pytest.mark.parametrize(
    "settings",
    [
        {"policies": ["random", "thompson"]},
        {"clusters": "none"},
        {"stop_early": False},
        {"data": f"{WORLD},redraw=1"},
    ],
)
def test_other_runs_give_every_cell_all_replicates(settings):
    assert set(replay.run(**{"data": WORLD, "rounds": 300} | settings)["replicates"]) == {100}


def test_named_policies_can_stop_early_too():
    table = replay.run(WORLD, policies=["random", "thompson"], clusters="none", rounds=1_000, stop_early=True)
    assert table["replicates"].tolist() == [100, 25]


def test_a_standard_comparison_is_repeated_exactly_from_its_stored_settings(tmp_path):
    first = replay.run(WORLD, rounds=500, out=tmp_path / "first")
    again = replay.run(experiment=tmp_path / "first" / "settings.toml", jobs=1)
    assert first["replicates"].min() < 100
    pd.testing.assert_frame_equal(first, again)


def test_a_stopped_cell_gets_its_other_replicates_if_the_verdict_needs_it():
    plan = make_plan(resolve({"data": WORLD, "policies": ["thompson", "random"], "clusters": "none", "rounds": 500}))
    leader, baseline = plan.cells

    def play(cells, replicates):
        return [plan.protocol.play(cell, None, replicates) for cell in cells]

    outcomes = [*play([leader], range(40)), *play([baseline], range(20))]
    contest = Contest(plan.protocol, plan.cells, outcomes, play, 40)
    [whole] = play([baseline], range(40))
    assert contest[baseline].outcome.scores.tolist() == whole.scores.tolist()


def test_a_log_with_too_few_clicks_to_rank_policies_runs_two_unless_asked_for_more():
    log = click_log(spread_rates(20) / 10, 2_000)
    assert log["click"].sum() < 100
    table = replay.run(log, rounds=200)
    assert sorted(table["policy"]) == ["hierarchical", "random"]
    assert table.attrs["decision"] == "unsure"
    assert len(replay.run(log, rounds=200, replicates=4)) > 2
    assert len(replay.run(click_log(spread_rates(20), 2_000), rounds=200)) > 2


def test_after_precompile_a_service_compiles_nothing(tmp_path):
    Bandit(Thompson(), range(20)).save(tmp_path / "home.bandit")
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])

    def python(code):
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)
        return sorted((tmp_path / "kernels").rglob("*.nbc"))

    compiled = python("from tlbandit.commands.serving import main; main(['precompile', 'home.bandit'])")
    serve = """
from bandits import Bandit
with Bandit.load("home.bandit").share("store.sqlite") as one, Bandit.load("home.bandit").share("store.sqlite") as other:
    first, *_ = one.decide_many(3, exclude=[0])
    one.click(first.id, first.item)
    one.sync()
    other.sync()
    other.click(first.id, first.item)
    other.decide(among=[1, 2])
"""
    assert compiled
    assert python(serve) == compiled


def test_precompile_says_what_it_did_or_why_it_cannot(cli, monkeypatch):
    monkeypatch.setattr("bandits.kernels.jit._cache_error", None)
    status, out, _ = cli("precompile")
    assert (status, out.splitlines()[0]) == (0, "Compiled what a default run needs.")
    assert cli("precompile", "missing.bandit")[0] == 2
    assert cli("precompile", "--policy", "module.Class")[0] == 2

    Bandit(Thompson(), range(20)).save("home.bandit")
    monkeypatch.setattr("bandits.kernels.jit._cache_error", OSError("disk full"))
    status, _, errors = cli("precompile", "home.bandit")
    assert status == 2
    assert "disk full" in errors
