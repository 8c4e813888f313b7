"""Stand-ins, with invented values, for the files that ad platforms, analytics tools and warehouses export."""

from pathlib import Path

import pytest

import replay

EXPORTS = Path(__file__).parent / "exports"
QUICK = ["--policy", "hierarchical", "--clusters", "none", "--rounds", 200, "--replicates", 5, "--jobs", 1]
# Each file has its flags, and phrases that the run must print.
RUNS = {
    "average-position.csv": (["--column", "item=page"], ["40 items", "'Position' outcome it is an average"]),
    "blank-count.csv": ([], ["2,712 impressions, 118 clicks", "A blank is read as no clicks: 1 row", "line 3)"]),
    "blank-day.csv": ([], ["2,700 impressions, 158 clicks", "no number of impressions: 1 row", "line 3)"]),
    "clicks-above-impressions.csv": ([], ["2,701 impressions, 119 clicks", "capped at them: 1 row", "line 3)"]),
    "cost-as-probability.csv": ([], ["4,798 impressions, 226 clicks", "'Cost per click' outcome"]),
    "data-row-as-header.csv": (["--column", "click=Link clicks"], ["2,650 impressions, 123 clicks, 3 items"]),
    "empty-user-column.csv": ([], ["10 users", "20 interactions", "'domain_userid' user"]),
    "funnel-step.csv.gz": ([], ["'step2' outcome no reward comes without it"]),
    "items-array.jsonl": ([], ["36 impressions, 6 clicks", "slate 3"]),
    "list-columns.parquet": (
        ["--column", "item=article_ids_inview", "--column", "click=article_ids_clicked"],
        ["36 impressions, 12 clicks", "slate 3"],
    ),
    "list-view-and-product-view.csv": ([], ["60 impressions, 10 clicks"]),
    "list-view-as-choice.csv": ([], ["60 impressions, 10 clicks"]),
    "long-names.jsonl": (["--column", "item=event_attributes.target.target_ref"], ["20 interactions"]),
    "own-log-exclude.jsonl.gz": ([], ["Evidence: randomised"]),
    "ranking-events.jsonl": (
        ["--impression-event", "ranking", "--reward-event", "interaction"],
        ["36 impressions, 6 clicks", "slate 3"],
    ),
    "refund-in-revenue.csv": (["--reward", "revenue"], ["61 impressions, 720.00 in revenue", "1 refund of 20.00"]),
    "report-metrics.csv": ([], ["'spend', 'reach' outcome it scales with the counts"]),
    "returned-goods.csv": ([], ["20 interactions", "Left out as returns, which are not choices: 4 rows"]),
    "sampled-non-clicks.csv": ([], ["3,000 impressions, 60 clicks"]),
    "session-arrays.jsonl": (
        ["--column", "item=events.aid", "--column", "user=session"],
        ["10 users", "30 interactions"],
    ),
    "spaced-genres.inter": (["--items", EXPORTS / "spaced-genres.item"], ["160 interactions"]),
    "subtotal-rows.csv": ([], ["2,650 impressions, 123 clicks, 3 items", "totals of other rows: 3 rows"]),
    "total-above-the-sum.tsv": ([], ["3,500 impressions, 140 clicks, 4 items", "totals of other rows: 2 rows"]),
}
QUESTIONS = {
    "average-position.csv": "which one names the item: 'page'",
    "list-columns.parquet": "lists in 'article_ids_inview', 'article_ids_clicked'",
    "long-names.jsonl": "'event_attributes.target.target_ref'",
    "session-arrays.jsonl": "'events.aid'",
}


def test_every_export_is_tried():
    names = {path.name for path in EXPORTS.iterdir() if not path.name.startswith("ab-")}  # Those are for `abtest`.
    assert names == {*RUNS, "spaced-genres.item"}


@pytest.mark.parametrize("name", RUNS)
def test_it_is_read_rightly_and_again_from_its_schema(cli, name):
    flags, phrases = RUNS[name]
    status, out, err = cli("run", EXPORTS / name, *flags, *QUICK, "--out", "first")
    out = " ".join(out.split())
    assert status == 0, err
    assert [phrase for phrase in phrases if phrase not in out] == [], out

    items = flags if "--items" in flags else []
    status, _, err = cli("run", EXPORTS / name, *items, "--schema", "first/schema.toml", *QUICK, "--out", "second")
    assert status == 0, err
    for file in ("results.csv", "schema.toml"):
        assert Path("second", file).read_text() == Path("first", file).read_text()


@pytest.mark.parametrize("name", QUESTIONS)
def test_without_its_flags_the_run_asks(cli, name):
    status, _, err = cli("run", EXPORTS / name, *QUICK)
    assert status == 2 and QUESTIONS[name] in err, err


def run(name, **settings):
    return replay.run(EXPORTS / name, clusters="none", replicates=20, jobs=1, **settings)


def test_a_forecast_obeys_exclude():
    assert run("own-log-exclude.jsonl.gz", policies="hierarchical")["ctr"][0] <= 0.43


def test_a_funnel_step_is_not_adjusted_for():
    table = run("funnel-step.csv.gz", policies=["hierarchical", "first", "random"]).set_index("policy")["ctr"]
    assert table["first"] == pytest.approx(0.25, abs=0.01)
    assert table["random"] == pytest.approx((0.25 + 0.197) / 2, abs=0.01)


def test_spend_and_reach_do_not_withhold_a_reports_lift():
    assert run("report-metrics.csv", policies="hierarchical").attrs["launch"]["lift"]["value"] == pytest.approx(
        0.3, abs=0.05
    )


def test_an_average_position_gives_pages_of_one_item(cli):
    assert "slate" not in cli("run", EXPORTS / "average-position.csv", "--column", "item=page", *QUICK)[1]


def test_genres_are_split_at_spaces(cli):
    files = [EXPORTS / "spaced-genres.inter", "--items", EXPORTS / "spaced-genres.item"]
    assert "24 items in 2 clusters" in cli("cluster", *files, "--column", "category=class", "--clusters", "category")[1]
