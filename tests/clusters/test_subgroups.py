import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import replay
from bandits import Segment
from clustering.subgroups import Variable, describe_columns
from clustering.subgroups.conditions import conditions_for
from tlbandit import InputError

from ..commands.test_report import inspect_page


def visits(rows=6_000, rates=(0.1, 0.5), seed=0):
    """Mobile visitors from search are the planted subgroup."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "device": rng.choice(["mobile", "desktop", "tablet"], rows),
            "source": rng.choice(["search", "mail", "direct"], rows),
            "age": rng.integers(18, 80, rows),
            "spent": np.where(rng.random(rows) < 0.7, 0, rng.lognormal(3, 1, rows)).round(2),
        }
    )
    planted = (table["device"] == "mobile") & (table["source"] == "search")
    return table.assign(click=rng.random(rows) < np.where(planted, rates[1], rates[0]))


@pytest.mark.parametrize(("rows", "rates"), [(6_000, (0.1, 0.5)), (60_000, (0.003, 0.02))])
def test_a_planted_subgroup_is_found_alone_with_its_measures(rows, rates):
    table = visits(rows, rates)
    (rule,) = replay.segments(table, "click").to_dict("records")
    covered, click = (table["device"] == "mobile") & (table["source"] == "search"), table["click"]
    observed = click[covered].value_counts().sort_index()
    expected = click.value_counts(normalize=True).sort_index() * covered.sum()
    assert (rule["rule"], rule["rows"]) == ("device = mobile AND source = search", covered.sum())
    assert [rule[name] for name in ("confidence", "sensitivity", "unusualness", "significance")] == pytest.approx(
        [
            click[covered].mean(),
            covered[click].mean(),
            covered.mean() * (click[covered].mean() - click.mean()),
            stats.power_divergence(observed, expected, lambda_=0)[0],
        ]
    )


def test_a_second_separate_subgroup_is_listed_too():
    table = visits(20_000)
    table["click"] |= (table["spent"] > 0) & (table["device"] == "tablet") & (np.arange(len(table)) % 2 == 0)
    assert replay.segments(table, "click")["rule"].tolist() == [
        "device = mobile AND source = search",
        "device = tablet AND spent > 0",
    ]


def test_a_shuffled_target_gives_no_rule():
    table = visits()
    found = [
        len(
            replay.segments(
                table.assign(click=np.random.default_rng(seed).permutation(table["click"])), "click", seed=seed
            )
        )
        for seed in range(10)
    ]
    assert found.count(0) >= 9


def test_the_best_rule_is_the_exhaustive_best():
    close = 0
    for seed in range(10):
        rng, table = np.random.default_rng(seed), visits(3_000, seed=seed).drop(columns="click")
        effects = sum(rng.normal(size=3)[pd.factorize(table[name])[0]] for name in ("device", "source"))
        click = rng.random(len(table)) < 1 / (1 + np.exp(2 - effects - (table["age"] - 50) / 15 * rng.normal()))
        options = [
            [True, *(c.covers(variable) for c in conditions_for(variable))] for variable in describe_columns(table)[0]
        ]
        excess = (click - click.mean()).to_numpy() / len(table)
        best = max((excess * (a & b & c & d)).sum() for a, b, c, d in itertools.product(*options))
        close += replay.segments(table.assign(click=click), "click", seed=seed)["unusualness"][0] >= 0.98 * best
    assert close >= 9


def test_fuzzy_labels_follow_the_quantiles_or_are_even():
    variable = Variable.of("x", pd.Series([*range(1, 21), 1_000]))
    low, medium, high = conditions_for(variable, [3])
    assert (low.text, high.text) == ("x is low (< 11)", "x is high (> 11)")
    assert medium.membership(variable)[[3, 6, 10, 20]].tolist() == pytest.approx([0, 3 / 7, 1, 0])
    assert conditions_for(variable, [3], even=True)[1].peak == 500.5


def test_fuzzy_confidence_weighs_rows_by_membership():
    x = np.arange(2_001) / 20
    click = np.random.default_rng(0).random(len(x)) < x / 100
    rule = replay.segments(pd.DataFrame({"x": x, "click": click}), "click", labels=[3]).iloc[0]
    assert rule["rule"] == "x is high (> 50)" and rule["confidence"] == pytest.approx(
        np.average(click, weights=np.clip(x - 50, 0, 33.35))
    )


def test_a_service_matches_visitors_as_the_search_did():
    table = visits(300).assign(
        spent=lambda table: table["spent"].mask(table["age"] > 70), device=lambda table: table["device"].str.title()
    )
    for variable in describe_columns(table)[0]:
        for condition in conditions_for(variable):
            assert [
                Segment("", [condition.as_dict()]).holds(row) for row in table.to_dict("records")
            ] == condition.covers(variable).tolist()


def test_the_command_writes_rules_and_a_page_and_says_what_it_left_out(cli):
    table = visits().replace("mobile", "<b>=x</b>").rename(columns={"device": "=device"})
    table = table.assign(
        row=range(len(table)), userId=table.index % 500, click=table["click"].map({True: "Yes", False: "no"})
    )
    table.loc[::50, ["age", "click"]] = None
    table.to_csv("visits.csv", sep=";", decimal=",", index=False)
    status, out, _ = cli("segments", "visits.csv", "--target", "CLICK", "--out", "rules.csv")
    assert status == 0 and "like IDs were left out: row, userId" in out and "120 rows without" in out
    assert Path("rules.csv").read_text().startswith("rule,rows,confidence,sensitivity,unusualness,significance,")
    assert pd.read_csv("rules.csv")["rule"][0] == "'=device = <b>=x</b> AND source = search"
    page = inspect_page("rules.html", 360)
    assert page["images"] == 1 and "<b>=x</b>" in page["text"]
    assert cli("segments", "visits.csv", "--target", "source=mail", "--ignore", "click", "--out", "rules.csv")[0] == 0
    assert len(Path("rules.csv").read_text().splitlines()) == 1


@pytest.mark.parametrize(
    ("target", "message"), [("sale", "no 'sale' column"), ("many", "name a value"), ("device=tv", "no row has")]
)
def test_bad_targets(target, message):
    with pytest.raises(InputError, match=message):
        replay.segments(visits(100).assign(target=[0, 1] * 50, many=list(range(25)) * 4), target)


def test_other_objectives_give_a_narrower_rule():
    table = visits(20_000)
    table["click"] |= (table["age"] > 70) & (table["device"] == "tablet")
    rules = replay.segments(table, "click", objectives=["significance", "confidence"], evaluations=2_000)
    assert rules["confidence"].is_monotonic_decreasing and "tablet" in rules["rule"][0]


def test_online_shoppers(real_data):
    rule = replay.segments(real_data / "online-shoppers/online_shoppers_intention.csv", "Revenue").iloc[0]
    assert "PageValues" in rule["rule"] and rule["unusualness"] >= 0.085
