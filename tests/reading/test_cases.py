"""Small stand-ins for files that people really have."""

from pathlib import Path

import pandas as pd
import pytest

import replay

QUICK = ["--policy", "random", "--rounds", 200, "--replicates", 5, "--jobs", 1]
RUNS = {
    "response-column.csv": ([], ["110 impressions, 35 clicks", "'response' click"]),
    "events.csv": ([], ["110 impressions, 35 clicks", "Joined 35 of 35 rewards"]),
    "anonymous-users.csv": ([], ["the user 'NA', with 111 rows (92%)", "9 interactions"]),
    "two-line-title.csv": ([], ["4 interactions"]),
    "quoted-header.csv": ([], ["18 interactions"]),
    "commas-in-header.tsv": ([], ["3 interactions", "'size (S,M,L,XL)' unused"]),
    "blank-rating.csv": ([], ["18 interactions", "every rating counts"]),
    "typed-header.inter": ([], ["24 interactions"]),
    "u.data": ([], ["24 interactions"]),
    "headerless.csv": (["--column", "user=1", "--column", "item=2"], ["24 interactions", "no header"]),
    "parts.parquet": ([], ["6 interactions"]),
    "summed-counts.csv": ([], ["25,700 impressions, 26 clicks"]),
    "column-per-item.csv": ([], ["30 users, 3 items, 21 interactions"]),
}
CLUSTERS = {
    "category-lists.csv": ("category", ["Drama"] * 3 + ["Comedy"] * 3),
    "category-commas.csv": ("category", ["Drama"] * 3 + ["Comedy"] * 3),
    "no-genres.csv": ("category", ["Drama", "(none)", "(none)"]),
    "gbk.csv": ("category", ["太空"] * 4 + ["警匪"] * 4),
    "backslash-quotes.csv": ("category", ["a", "b"]),
    "joined-table.csv": ("category", ["Drama", "Comedy"] * 2),
    "german.csv": ("kmeans:2", [0, 1] * 6),
    "chinese.csv": ("kmeans:2", [0] * 4 + [1] * 4),
}
REFUSALS = {
    "no-item-column.csv": ([], "has no 'item' column (found '', 'titulo'"),
    "packed-impressions.tsv": ([], "each impression needs its own row"),
    "headerless.csv": ([], "--column item=2"),
    "blank-rating.csv": (["--min-rating", 3], "line 9, column 'rating'"),
}
ESTIMATES = {"probability-column.csv": ({"item": "action"}, 0.40), "propensity-all-one.csv": ({}, 0.125)}


@pytest.fixture
def cases():
    return Path(__file__).parent / "cases"


def test_every_case_is_tried(cases):
    assert {path.name for path in cases.iterdir()} == {*RUNS, *CLUSTERS, *REFUSALS, *ESTIMATES}


@pytest.mark.parametrize("name", RUNS)
def test_runs(cli, cases, name):
    status, out, err = cli("run", cases / name, *RUNS[name][0], *QUICK)
    out = " ".join(out.split())
    assert status == 0 and [words for words in RUNS[name][1] if words not in out] == [], out + err


@pytest.mark.parametrize("name", CLUSTERS)
def test_clusters(cli, cases, name):
    method, expected = CLUSTERS[name]
    status, out, _ = cli("cluster", cases / name, "--clusters", method, "--out", "out.csv")
    found = pd.read_csv("out.csv")["cluster"]
    assert status == 0 and (found if method == "category" else found.factorize()[0]).tolist() == expected
    assert ("read as GB" in out) == (name == "gbk.csv") and ('The "Quoted" One' in out) == ("backslash" in name)


@pytest.mark.parametrize("name", REFUSALS)
def test_refusals(cli, cases, name):
    status, _, err = cli("run", cases / name, *REFUSALS[name][0], *QUICK)
    assert status == 2 and REFUSALS[name][1] in err


@pytest.mark.parametrize("name", ESTIMATES)
def test_a_uniform_pick(cases, name):
    columns, expected = ESTIMATES[name]
    table = replay.estimate(cases / name, columns=columns)
    assert table["ctr"].tolist() == pytest.approx([expected] * 4, abs=0.006)
    assert any("placeholders, and are not used" in note for note in table.attrs["notes"]) == (expected == 0.125)
    row = replay.run(cases / name, columns=columns, policies="random", rounds=10, replicates=2).iloc[0]
    assert row["ctr"] / row["relative_ctr"] == pytest.approx(expected, abs=0.006)
