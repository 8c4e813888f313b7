"""What a run prints: the order of its parts, one lift for each policy, ties with simpler policies, and plain words."""

import html
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import replay
from replay.decide.simplicity import Simpler, simpler_alternative
from replay.decide.statistics import Interval
from replay.decide.verdict import Comparison, Verdict
from replay.simulate.cells import make_cells

from ..samples import click_log

QUICK = ["--rounds", 1_000, "--replicates", 20, "--jobs", 1, "--out", "out"]
JARGON = r"\b(cells?|flat|luck|rivals?|go(es)? by|errs|today)\b"
DEGENERATE = r"\b0 (items|rows|found)\b|\b1 (policies|items|others)\b|\bnan\b|\binf\b"


def visitors_alike() -> pd.DataFrame:
    """Return a log in which a bandit clearly pays, and in which the visitor's device makes no difference."""
    log = click_log(np.linspace(0.02, 0.08, 10), 40_000)
    return log.assign(device=np.random.default_rng(1).choice(["phone", "desktop"], len(log)))


def report_text(part: str = r"<body>(.*)</body>") -> str:
    """Return the text of the part of out/report.html that the regular expression's group matches."""
    markup = re.search(part, Path("out/report.html").read_text(), re.DOTALL)[1]
    return html.unescape(re.sub(r"<[^>]*>", " ", markup))


def assert_in_order(text: str, *phrases: str) -> None:
    places = [text.index(phrase) for phrase in phrases]
    assert places == sorted(places)


def assert_plain(out: str) -> None:
    """Check the terminal's output, less the paths at its end, and the report for jargon and degenerate sentences."""
    for text in (out.partition("Results:")[0], report_text()):
        assert not re.findall(JARGON, text) and not re.findall(DEGENERATE, text)


def test_a_log_gives_the_decision_then_the_table_then_the_diagnostics(cli):
    visitors_alike().to_csv("log.csv", index=False)
    out = cli("run", "log.csv", "--policy", "thompson", "--policy", "ucb1", *QUICK)[1]
    assert out.startswith("Launch: ")
    assert_in_order(out, "Evidence:", "Next:", "40,000 impressions", " rank ", "How the log was made", "'propensity'")
    assert_in_order(report_text(), "Launch", "Next step", "Verdict", "Ranking", "How the log was made", "'propensity'")
    assert_plain(out)


def test_ratings_give_the_verdict_before_the_table_and_its_box_holds_no_notes(cli, shop):
    options = ["--policy", "thompson", "--clusters", "none", "--clusters", "category"]
    out = cli("run", *shop, *options, *QUICK)[1]
    assert "interactions. Protocol" in out.splitlines()[0]
    assert_in_order(out, "Verdict:", "95% interval", "Next:", " rank ", "How the columns were read")
    assert_plain(out)
    cli("run", "world:items=20", "--policy", "thompson", *QUICK, "--overwrite")
    box = report_text(r'<section id="verdict">(.*?)</section>')
    assert "synthetic" not in box and "synthetic" in report_text(r'<ul id="notes">(.*?)</ul>')


def test_the_leader_has_one_lift_and_one_ctr(cli):
    visitors_alike().to_csv("log.csv", index=False)
    out = cli("run", "log.csv", "--policy", "contextual", "--policy", "ucb1", *QUICK)[1]
    record = json.loads(Path("out/run.json").read_text())
    lift, ctr = record["launch"]["lift"], f"{record['verdict']['confirmed']['value']:.4f}"
    leaders_lift = {f"{value:+.1%}" for value in lift.values()}
    leaders_row = next(line for line in out.splitlines() if re.match(r" +=?1 ", line))
    assert all(number in leaders_row for number in (ctr, *leaders_lift))
    for text in (out, report_text()):
        assert set(re.findall(r"CTR of (\d\.\d+) (?:\(|against)", text)) == {ctr}
        assert text.count(f"{lift['value']:+.1%} (") >= 2
    all_but_the_second_row = re.sub(r"\n +=?2 +\w+ .*", "", out)
    assert set(re.findall(r"[-+]\d+\.\d%", all_but_the_second_row)) == leaders_lift


def test_a_tie_with_a_simpler_policy_is_said_once_and_in_the_decision(cli):
    visitors_alike().to_csv("log.csv", index=False)
    out = cli("run", "log.csv", "--policy", "contextual", *QUICK)[1]
    decision = out.splitlines()[0]
    assert decision.startswith("Launch: the contextual bandit") and "A simpler policy, hierarchical" in decision
    assert "nothing shows that personalising pays" in decision and "--policy hierarchical" in out
    assert out.count("personalising pays") == report_text().count("personalising pays") == 1
    exported = cli("export", "out", "--out", "file.bandit")[1]
    assert exported.startswith(decision) and exported.count("personalising pays") == 1
    assert_plain(out)


def test_which_policy_counts_as_simpler():
    flat, clustered, random, _ = make_cells(["thompson", "random"], ["none", "category"])
    assert simpler_alternative(Verdict(clustered, [random, flat])) == Simpler(flat)
    assert simpler_alternative(Verdict(clustered, [random])) is None
    assert simpler_alternative(Verdict(flat, [clustered])) is None
    for gain, expected in (
        (Interval(0.02, 0.01, 0.03), None),
        (Interval(0.01, -0.01, 0.03), Simpler(flat, "flat")),
        (Interval(-0.02, -0.03, -0.01), Simpler(flat, "flat", is_better=True)),
    ):
        comparisons = {"flat": Comparison(clustered, flat, gain, 0.1)}
        assert simpler_alternative(Verdict(clustered, [], comparisons=comparisons)) == expected


@pytest.mark.parametrize("clicks", [0, 1, 38])
def test_one_policy_on_a_tiny_log_gets_whole_sentences(cli, clicks):
    log = click_log(np.zeros(80), 10_000)
    log.loc[: clicks - 1, "click"] = 1
    log.to_csv("log.csv", index=False)
    status, out, _ = cli("run", "log.csv", "--policy", "thompson", *QUICK)
    assert status == 0 and out.startswith("Unsure: ") and "never showed" not in out and "order of the table" not in out
    assert_plain(out)


def test_one_policy_is_compared_with_random_picks():
    table = replay.run("world:items=20,ctr=0.1", policies="thompson", clusters="none", rounds=2_000, replicates=20)
    assert table.attrs["verdict"][0] == "thompson clearly beats picking items at random."


def test_unsupported_is_explained_where_it_is_a_column(cli):
    click_log(np.linspace(0.02, 0.1, 10), 20_000).to_csv("log.csv", index=False)
    pd.DataFrame({"item": range(11)}).to_csv("items.csv", index=False)
    options = ["--items", "items.csv", "--policy", "random", "--start", "cold"]
    out = cli("run", "log.csv", *options, *QUICK)[1]
    assert all('"unsupported" is the share of picks' in text for text in (out, report_text()))
    assert "unsupported" not in cli("run", "log.csv", "--policy", "random", *QUICK, "--overwrite")[1]


def test_estimate_gives_its_answer_before_the_table_and_the_diagnostics(cli):
    visitors_alike().to_csv("log.csv", index=False)
    out = cli("estimate", "log.csv")[1]
    assert_in_order(out, "40,000 impressions", "estimated CTR", "snips ", "How the log was made", "'propensity'")
    assert not re.findall(JARGON, out)


def test_a_winner_whose_interval_overlaps_the_next_is_explained(cli):
    policies = "--policy", "hierarchical", "--policy", "thompson", "--clusters", "category", "--replicates", 30
    assert "can separate two whose intervals overlap" in cli("run", *policies)[1]
    assert "overlap" not in cli("run", "--policy", "hierarchical", "--policy", "random", "--replicates", 10)[1]
