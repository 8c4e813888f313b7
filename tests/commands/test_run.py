import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

QUICK = ["--rounds", 200, "--replicates", 5]


def test_without_arguments_it_compares_on_data_labelled_synthetic(cli):
    status, out, _ = cli("run", *QUICK)
    assert status == 0 and "synthetic" in out and "Verdict" in out
    (results,) = Path("tlbandit-results").glob("*/results.csv")
    assert results.read_text().startswith("policy,clusters,rounds,replicates,ctr,ctr_low,ctr_high,relative_ctr,")
    table = pd.read_csv(results)
    assert table["ctr"].is_monotonic_decreasing and set(table["clusters"]) == {"none", "category", "kmeans:35"}


def test_every_policy_meets_every_clustering_under_the_names_typed(cli, shop):
    policies, clusters = ["Epsilon-Greedy:0.10", "bayes-ucb/first"], ["none", "lda:03"]
    options = [
        word for pair in zip(policies, clusters, strict=True) for word in ("--policy", pair[0], "--clusters", pair[1])
    ]
    assert cli("run", *shop, *options, *QUICK, "--out", "out")[0] == 0
    table = pd.read_csv("out/results.csv")
    assert set(zip(table["policy"], table["clusters"], strict=True)) == {(p, c) for p in policies for c in clusters}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.csv"], "missing.csv: no such file"),
        (["empty.csv"], "empty.csv is empty"),
        (["."], "not a known data set"),
        (["plain.csv", "--policy", "thomson"], "unknown policy"),
        (["plain.csv", "--policy", "epsilon-greedy:1.5"], "between 0 and 1"),
        (["plain.csv", "--policy", "nowhere.Policy"], "cannot be imported"),
        (["plain.csv", "--clusters", "kmeans:9"], "more clusters than there are items"),
        (["plain.csv", "--clusters", "lda:2"], "needs text"),
        (["plain.csv", "--min-rating", "4"], "needs a rating column"),
        (["plain.csv", "--windows", "2"], "needs a time column"),
        (["plain.csv", "--protocol", "topn"], "did you mean 'top-n'"),
        (["plain.csv", "--known", "1"], "it is for personal"),
        (["world", "--protocol", "bred-published"], "does not apply"),
        (["plain.csv", "--rounds", "0"], "rounds = 0"),
        (["plain.csv", "--rounds", "many"], "not a valid integer"),
        (["plain.csv", "--items", "missing.csv"], "no such file"),
    ],
)
def test_a_mistake_gets_one_message_and_no_files(cli, arguments, message):
    Path("empty.csv").touch()
    Path("notes.txt").write_text("Nothing to do with the table")
    Path("plain.csv").write_text("user,item\n1,a\n2,b\n2,c\n")
    status, out, err = cli("run", *arguments, "--out", "out")
    assert (status, out, err.count("Error:")) == (2, "", 1)
    assert message in err and not Path("out").exists()


def test_our_own_fault_is_not_reported_as_the_users(cli, monkeypatch):
    monkeypatch.setattr("replay.experiment.pipeline.make_plan", lambda settings: int("ours"))
    with pytest.raises(ValueError, match="ours"):
        cli("run")


def test_cluster_writes_the_assignment_and_shows_the_contents(cli, shop):
    status, out, _ = cli("cluster", *shop, "--clusters", "kmeans:3", "--out", "clusters.csv")
    assert status == 0 and "rocket" in out and "No. 0" in out
    table = pd.read_csv("clusters.csv")
    assert (
        list(table) == ["item", "cluster"]
        and table.groupby("cluster")["item"].agg(lambda i: len(set(i % 3))).eq(1).all()
    )


def test_cluster_does_not_write_over_its_input(cli, shop):
    before = shop[2].read_text()
    assert cli("cluster", *shop, "--clusters", "category", "--out", shop[2])[0] == 2
    assert shop[2].read_text() == before


def test_help_loads_no_heavy_library():
    program = (
        "import sys, replay.cli; replay.cli.main(['run', '--help']); print({'numpy', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("set()\n")
