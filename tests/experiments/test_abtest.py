"""`abtest` on logs with planted answers, in the shapes that people have them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import replay
from replay import InputError, Shop

from ..commands.test_report import inspect_page

EXPORTS = Path(__file__).parents[1] / "reading/exports"
START = pd.Timestamp("2026-03-02")
QUICK = {"policies": "hierarchical", "clusters": "none", "rounds": 2_000, "replicates": 10, "jobs": 1}


def counts(clicks, names=("control", "new"), impressions=10_000, column="variant"):
    return pd.DataFrame({column: list(names), "impressions": impressions, "clicks": clicks})


def visits(lift=0.0, rows=40_000, users=8_000, names=("control", "new"), seed=0):
    """A log of ten days, in which users return, differ in their rates, and keep their variants."""
    rng = np.random.default_rng(seed)
    user = rng.integers(users, size=rows)
    variant = rng.integers(len(names), size=users)[user]
    rate = 0.1 * rng.gamma(4, 0.25, users)[user] * np.where(variant > 0, 1 + lift, 1)
    time = START + pd.to_timedelta(np.linspace(0, 10, rows, endpoint=False), "D")
    log = {"time": time, "user": user, "variant": np.array(names)[variant], "item": rng.integers(5, size=rows)}
    return pd.DataFrame(log | {"click": 1 * (rng.random(rows) < rate)})


def outcome(result):
    return result.attrs["decision"], result.attrs["winner"]


def said(result):
    return " ".join([*result.attrs["verdict"], *result.attrs["notes"]])


@pytest.mark.parametrize(
    ("clicks", "expected"),
    [
        ([500, 700], ("ship", "new")),
        ([500, 330], ("roll-back", "control")),
        ([500, 560], ("continue", None)),
        ([30, 0], ("roll-back", "control")),
        ([0, 30], ("ship", "new")),
        ([0, 0], ("continue", None)),
        ([1, 0], ("continue", None)),
    ],
)
def test_decisions_on_two_variants(clicks, expected, tmp_path):
    result = replay.abtest(counts(clicks), out=tmp_path)
    assert outcome(result) == expected
    assert result["ctr"].tolist() == pytest.approx(np.divide(clicks, 10_000))
    assert result["p_best"].sum() == pytest.approx(1) and result["next_share"].sum() == pytest.approx(1)
    assert "nan" not in said(result) and "inf" not in said(result)


def test_the_three_exports():
    uneven, both, three = (
        replay.abtest(EXPORTS / f"ab-{name}.csv") for name in ("uneven-split", "both-sides", "three-sides")
    )
    assert outcome(uneven) == ("invalid", None) and "15,000" in said(uneven) and "10,725" in said(uneven)
    assert uneven["next_share"].tolist() == [0.5, 0.5]
    assert outcome(both) == ("invalid", None) and "75 of 150 users are in both variants" in said(both)
    assert outcome(three) == ("ship", "bandit")
    assert three.set_index("variant")["lift"].to_dict() == pytest.approx({"control": 0, "bandit": 0.4, "editor": -0.4})


def test_one_loser_among_several_is_named_and_the_test_goes_on():
    result = replay.abtest(counts([500, 510, 300], ["control", "same", "bad"]))
    assert outcome(result) == ("continue", None) and "Clearly worse than 'control': 'bad'" in said(result)
    assert result.set_index("variant")["next_share"]["bad"] == 0


def test_more_variants_make_each_range_wider():
    two = replay.abtest(counts([500, 600]))
    six = replay.abtest(counts([500, 600, 550, 550, 550, 550], ["control", *"uvwxy"]))
    assert six["lift_low"][1] < two["lift_low"][1] - 0.01


@pytest.mark.parametrize(
    ("column", "names", "settings"),
    [
        ("bucket", ("legacy", "new_ranker"), {}),
        ("Experiment Group", ("Variant A", "Variant B"), {}),
        ("arm", ("old", "fresh"), {}),
        ("treatment", (0, 1), {}),
        ("flavour", ("control", "new"), {"variant": "flavour"}),
        ("flavour", ("red", "blue"), {"variant": "flavour", "control": "RED"}),
    ],
)
@pytest.mark.parametrize("has_items", [True, False])
def test_any_names_with_or_without_items(column, names, settings, has_items):
    table = counts([500, 330], names, column=column)
    result = replay.abtest(table.assign(item="x") if has_items else table, **settings)
    assert outcome(result) == ("roll-back", str(names[0])) and result.attrs["schema"][column] == "variant"


def test_a_column_of_any_name_with_a_control_is_found_far_down_a_wide_log():
    log = visits(-0.3).rename(columns={"variant": "flavour"})
    noise = {f"noise_{number}": np.random.default_rng(number).integers(3, size=len(log)) for number in range(20)}
    log = pd.concat([pd.DataFrame(noise), log], axis=1)
    assert outcome(replay.abtest(log)) == ("roll-back", "control")


def test_spellings_of_a_variant_are_one_and_blank_rows_are_outside_the_test():
    log = visits(0.3)
    untidy = log.assign(variant=log["variant"].where(log.index % 3 > 0, log["variant"].str.upper() + " "))
    result = replay.abtest(pd.concat([untidy, log.head(100).assign(variant=None)]))
    pd.testing.assert_frame_equal(result, replay.abtest(log))
    assert "100 impressions without a variant" in said(result)


def test_rows_for_users_sums_for_users_and_a_summary_of_conversions():
    log = visits(0.3)
    by_user = log.groupby(["user", "variant"], as_index=False).agg(
        impressions=("click", "size"), clicks=("click", "sum")
    )
    whole = replay.abtest(log.drop(columns="time"))
    pd.testing.assert_frame_equal(replay.abtest(by_user), whole)
    amounts = replay.abtest(by_user.assign(revenue=30.0 * by_user["clicks"]).drop(columns="clicks"), reward="revenue")
    assert amounts["lift_low"].tolist() == pytest.approx(whole["lift_low"].tolist(), abs=1e-4)
    assert amounts["ctr"].tolist() == pytest.approx((30 * whole["ctr"]).tolist())

    converted = by_user[["user", "variant"]].assign(converted=by_user["clicks"] > 0)
    summary = converted.groupby("variant", as_index=False).agg(
        visitors=("user", "size"), conversions=("converted", "sum")
    )
    assert replay.abtest(summary)["lift_low"].tolist() == pytest.approx(replay.abtest(converted)["lift_low"].tolist())
    with pytest.raises(InputError, match="hide how much amounts vary"):
        replay.abtest(counts([500, 700]).rename(columns={"clicks": "revenue"}), reward="revenue")


def test_a_stream_gives_what_its_joined_rows_do():
    shop = Shop()
    for number, visitor in enumerate(shop.visitors(6_000)):
        shop.show(visitor | {"variant": ["control", "new"][number % 2]}, shop.todays_page(visitor))
    events = shop.export()
    result = replay.abtest(events, reward="revenue").set_index("variant")
    shown = events[events["event"] == "impression"]
    revenue = events.groupby("user")["revenue"].sum().groupby(shown.groupby("user")["variant"].first()).sum()
    assert result["ctr"].to_dict() == pytest.approx((revenue / shown["variant"].value_counts()).to_dict())


def test_the_user_is_the_unit():
    log = visits(users=300, seed=1)
    with_users, without = replay.abtest(log), replay.abtest(log.drop(columns="user"), split="any")
    widths = [result["lift_high"][1] - result["lift_low"][1] for result in (with_users, without)]
    assert widths[0] > 1.7 * widths[1] and with_users["users"].sum() == 300
    assert outcome(with_users) == ("continue", None)


def test_headlines_need_no_control_and_an_unsure_leader_does_not_get_all_the_traffic():
    clicks = np.array([150, 171, 160, 140, 148, 120])
    result = replay.abtest(counts(clicks, "abcdef", 5_000, "headline"))
    draws = np.random.default_rng(1).beta(1 + clicks, 5_001 - clicks, (200_000, 6))
    assert result["p_best"].tolist() == pytest.approx(np.bincount(draws.argmax(axis=1), minlength=6) / 2e5, abs=0.015)
    assert outcome(result) == ("continue", None) and result.attrs["control"] is None and "'b' leads" in said(result)
    assert result["next_share"].max() < 0.85 and result["next_share"].min() > 0.002
    clear = replay.abtest(counts([150, 290, 160], "xyz", 5_000, "item"))
    assert outcome(clear) == ("ship", "y") and clear["next_share"].tolist() == [0, 1, 0]


def test_items_are_compared_within_positions_and_users_may_see_several():
    rng = np.random.default_rng(0)
    first = 1 * (rng.random(20_000) < 0.2)  # Item 0 is usually on top, where clicks are three times as likely.
    log = pd.DataFrame({"item": np.column_stack([first, 1 - first]).ravel(), "position": [1, 2] * 20_000})
    log["user"] = np.repeat(rng.integers(5_000, size=20_000), 2)
    log["click"] = rng.random(40_000) < np.where(log["position"] == 1, 0.15, 0.05)
    result = replay.abtest(log)
    assert result["ctr"][0] > 1.5 * result["ctr"][1] and outcome(result) == ("continue", None)


@pytest.mark.parametrize(
    "split", ["90/10", "90%/10%", "new=10,control=90", [9, 1], {"new": 0.1, "control": 0.9}, "any"]
)
def test_an_uneven_split_is_a_mismatch_unless_it_is_stated(split):
    table = counts([100, 450], ("new", "control"), [1_000, 9_000])
    assert outcome(replay.abtest(table)) == ("invalid", None)
    assert outcome(replay.abtest(table, split=split)) == ("ship", "new")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"split": "90/5/5"}, "a share for each of the variants 'control', 'new'"),
        ({"split": {"control": 1}}, "a share for each"),
        ({"split": "half"}, "a share for each"),
        ({"split": "100/0"}, "above 0"),
        ({"split": "control=x/new=1"}, "give each variant a number"),
        ({"split": {"control": 1, "neu": 1}}, "no variant 'neu'; did you mean 'new'"),
        ({"control": "old"}, "no variant 'old'"),
        ({"variant": "side"}, "side"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        replay.abtest(counts([500, 600]), **settings)


def test_too_few_variants_or_too_many():
    with pytest.raises(InputError, match="two variants or more"):
        replay.abtest(counts([500], ["control"]))
    with pytest.raises(InputError, match="may have 200 variants"):
        replay.abtest(counts(5, range(201), 100, "item"))


def test_lost_rows_are_no_gain_even_if_no_user_is_lost():
    log = visits(users=2_000)
    is_lost = (log["variant"] == "new") & (log["click"] == 0) & (log.index % 3 == 0)
    result = replay.abtest(log[~is_lost])
    assert result["lift_low"][1] > 0 and outcome(result) == ("invalid", None) and "impressions per user" in said(result)


def test_users_who_come_back_more_are_no_mismatch():
    log = visits(0.3, users=2_000)
    assert outcome(replay.abtest(log[(log["variant"] == "new") | (log.index % 4 > 0)])) == ("ship", "new")


@pytest.mark.parametrize("lift", [0.0, 0.4])
def test_a_ramp_under_a_trend_moves_users_and_is_neither_a_mismatch_nor_an_effect(lift):
    rng, log = np.random.default_rng(1), visits(rows=80_000)
    is_late = log.index > 40_000
    is_new = rng.random(8_000)[log["user"]] < np.where(is_late, 0.5, 0.05)
    log["variant"] = np.where(is_new, "new", "control")
    log["click"] = rng.random(len(log)) < np.where(is_late, 0.1, 0.04) * (1 + lift * is_new)
    result = replay.abtest(log)
    assert result["ctr"][1] > (1.3 + lift) * result["ctr"][0] and result["lift"][1] == pytest.approx(lift, abs=0.08)
    assert result.attrs["decision"] == ("ship" if lift else "continue") and "a ramp explains" in said(result)
    log["variant"] = np.where(rng.random(len(log)) < np.where(is_late, 0.5, 0.2), "new", "control")
    assert outcome(replay.abtest(log)) == ("invalid", None)


def test_a_ramp_of_new_users_only_is_compared_by_when_they_came():
    rng = np.random.default_rng(0)
    entry = np.repeat(rng.integers(2, size=20_000), 4)
    is_new = np.repeat(rng.random(20_000), 4) < np.where(entry, 0.5, 0.05)
    day = np.where(entry | (np.arange(80_000) % 4 > 0), 1, 0)
    log = pd.DataFrame({"day": START + pd.to_timedelta(day, "D"), "user": np.arange(80_000) // 4})
    log = log.assign(variant=np.where(is_new, "new", "control"), click=rng.random(80_000) < np.where(entry, 0.1, 0.04))
    assert outcome(replay.abtest(log)) == ("continue", None)


def test_before_and_after_is_no_test():
    table = counts([500, 700]).assign(day=["2026-03-02", "2026-03-03"])
    assert outcome(replay.abtest(table)) == ("invalid", None) and "side by side" in said(replay.abtest(table))


def test_a_daily_split_under_a_trend_does_not_crown_the_headline_that_had_the_good_days():
    days = pd.DataFrame({"day": ["2026-03-02"] * 2 + ["2026-03-03"] * 2, "headline": ["x", "y"] * 2})
    result = replay.abtest(days.assign(impressions=[10_000, 10_000, 18_000, 2_000], clicks=[200, 220, 1_080, 132]))
    assert result["ctr"][0] > result["ctr"][1] and result["p_best"][1] > 0.85
    assert result["lift"][0] == pytest.approx(1 / 1.1 - 1)


def test_the_command_writes_a_folder_that_a_later_look_replaces_and_no_other(cli):
    counts([500, 700], ["control", "=cmd()"]).to_csv("week.csv", index=False)
    for _ in range(2):
        status, out, _ = cli("abtest", "week.csv", "--split", "50/50")
        assert status == 0 and out.startswith("Ship: '=cmd()' beat 'control'")
    assert "\n'=cmd()" in Path("tlbandit-results/week-abtest/results.csv").read_text()
    Path("results.csv").write_text("mine")
    status, _, errors = cli("abtest", "week.csv", "--out", ".")
    assert status == 2 and "not those of an A/B test" in errors and Path("results.csv").read_text() == "mine"


def test_summed_revenue_is_refused_whatever_its_counts_are_called():
    table = pd.DataFrame({"variant": ["control", "B"], "visitors": [9_000, 1_000], "revenue": [9_000.5, 1_500.5]})
    with pytest.raises(InputError, match="hide how much amounts vary"):
        replay.abtest(table, reward="revenue")


@pytest.mark.parametrize("column", ["variant", "properties.variant", "homepage_variant"])
@pytest.mark.parametrize("has_items", [True, False])
def test_a_stream_needs_its_variant_only_on_its_impressions(column, has_items):
    shown = visits(-0.3, names=("A", "B")).rename(columns={"variant": column})
    clicked = shown[shown["click"] > 0].assign(event="click", **{column: None})
    events = pd.concat([shown.assign(event="impression"), clicked]).drop(columns=["click", *["item"] * (not has_items)])
    result = replay.abtest(events)
    assert outcome(result) == ("roll-back", "A") and result["clicks"].sum() == shown["click"].sum()


@pytest.mark.parametrize(("name", "periods"), [("week", (1, 2)), ("Nth day", (0, 1)), ("day", ("Mon", "Tue"))])
def test_periods_that_are_not_dates_are_compared_apart(name, periods):
    table = counts([180, 20, 60, 540], ["control", "B"] * 2, [9_000, 1_000, 1_000, 9_000])
    result = replay.abtest(table.assign(**{name: np.repeat(periods, 2)}))
    assert outcome(result) == ("continue", None) and result["lift"][1] == pytest.approx(0, abs=1e-6)


def test_two_tests_in_one_table_are_not_pooled():
    with pytest.raises(InputError, match="several tests"):
        replay.abtest(counts([50, 70, 20, 30], ["control", "B"] * 2).assign(experiment=list("xxyy")))


def test_rows_that_are_lost_from_the_second_day_on_are_no_ramp_and_no_gain():
    log = visits(users=2_000)
    is_lost = (log["variant"] == "new") & (log["click"] == 0) & (log.index % 3 == 0) & (log.index > 4_000)
    assert outcome(replay.abtest(log[~is_lost])) == ("invalid", None)


def test_a_ramp_too_small_to_show_in_the_shares_shows_in_its_moves():
    log = visits(users=2_000, rows=8_000)
    bucket = np.random.default_rng(0).random(2_000)[log["user"]]
    log["variant"] = np.where(bucket < np.where(log.index > 4_000, 0.53, 0.5), "new", "control")
    assert outcome(replay.abtest(log)) == ("continue", None)


def test_an_archive_of_headlines_has_the_times_when_they_were_made():
    table = counts([30, 90, 35], "xyz", 3_000, "headline").assign(created_at=START + pd.to_timedelta([0, 1, 2], "min"))
    assert outcome(replay.abtest(table)) == ("ship", "y")


def test_a_control_that_equals_the_sum_of_the_others_stays_and_an_empty_variant_is_named():
    table = counts([30, 9, 10, 11, 0], ["control", "banner", "Popup", "strip", "new"], [3_000, 1_500, 1_000, 500, 0])
    result = replay.abtest(table, split="6/3/2/1")
    assert result["variant"].tolist() == ["control", "banner", "Popup", "strip"] and outcome(result)[0] == "continue"
    assert "for having no impressions" in said(result)


@pytest.mark.parametrize(
    ("column", "names", "settings", "control"),
    [
        ("variant", ("10% off", "free shipping"), {}, None),
        ("is_control", (False, True), {"variant": "is_control"}, "true"),
        ("treatment", (True, False), {"control": True}, "true"),
    ],
)
def test_which_variant_is_the_control(column, names, settings, control):
    found = replay.abtest(counts([500, 510], names, column=column), **settings).attrs["control"]
    assert (found and found.lower()) == control


def test_small_summaries_and_what_a_table_without_clear_rewards_is_told():
    table = pd.DataFrame({"Variation": ["Original", "B"], "Visitors": 50, "Unique Conversions": [1, 1]})
    assert replay.abtest(table)["ctr"].tolist() == [0.02, 0.02]
    with pytest.raises(InputError, match="--column click=NAME"):
        replay.abtest(table.rename(columns={"Unique Conversions": "Goal"}))
    with pytest.raises(InputError, match="add --reward orders"):
        replay.abtest(pd.DataFrame({"user": range(4), "variant": list("ABAB"), "orders": [0, 2, 1, 0]}))


# Runs on a log that holds a test


def log_of_a_test(lift, names=("control", "new"), column="variant"):
    """A log in which a bandit would gain a lot by showing item 4, whatever the test measured."""
    log = visits(rows=30_000, users=30_000, names=names)
    rates = np.where(log["item"] == 4, 0.2, 0.05) * np.where(log["variant"] == names[0], 1, 1 + lift)
    return log.assign(click=np.random.default_rng(5).random(len(log)) < rates).rename(columns={"variant": column})


@pytest.mark.parametrize(
    ("lift", "names", "column", "decision", "word"),
    [
        (-0.3, ("legacy", "new_ranker"), "bucket", "keep", "Roll back"),
        (-0.3, ("control", "b", "c"), "variant", "keep", "Roll back"),
        (0.0, ("control", "new"), "variant", "unsure", "Continue"),
        (0.3, ("control", "new"), "variant", "launch", "Ship"),
    ],
)
def test_a_run_leads_with_the_measurement_and_no_forecast_overrules_it(lift, names, column, decision, word, cli):
    log_of_a_test(lift, names, column).to_csv("log.csv", index=False)
    status, out, _ = cli("run", "log.csv", "--policy", "hierarchical", "--replicates", "10", "--out", "out")
    record = json.loads(Path("out/run.json").read_text())
    assert status == 0 and out.startswith(f"{word}: ") and f"<h1>{word}</h1>" in Path("out/report.html").read_text()
    assert (
        record["decision"] == decision and record["evidence"] == "experiment" and record["launch"]["lift"]["low"] > 0.5
    )
    assert record["launch"]["measured"]["low"] < lift < record["launch"]["measured"]["high"]


def test_a_run_withholds_the_lift_of_an_invalid_test_until_its_split_is_stated():
    log = log_of_a_test(0.4)
    log = log[(log["variant"] == "control") | (log["user"] % 3 == 0)]
    launch = replay.run(log, **QUICK).attrs["launch"]
    assert (launch["decision"], launch["measured"]) == ("unsure", None) and launch["headline"].startswith("Invalid")
    assert replay.run(log, split="75/25", **QUICK).attrs["decision"] == "launch"


def test_a_products_size_is_no_test_and_a_doubtful_column_is_mentioned():
    log = log_of_a_test(0.0).assign(variant=lambda log: np.array(["S", "M", "L", "M", "S"])[log["item"]])
    table = replay.run(log.assign(group=np.where(log["user"] % 2, "blue", "green")), **QUICK)
    notes = " ".join(table.attrs["notes"])
    assert table.attrs["evidence"] == "randomised" and "add --variant group" in notes
    assert "The leading items by estimated CTR are '4' (0.2" in notes and "`tlbandit abtest`" in notes


@pytest.mark.parametrize("width", [390, 1280])
def test_the_page_has_the_decision_the_ranges_and_the_checks_on_one_screen(width, tmp_path):
    replay.abtest(visits(0.3), out=tmp_path)
    page = inspect_page(tmp_path / "report.html", width)
    first_screen = page["first screen"]
    assert "Ship" in first_screen and first_screen.count("IMG") == 2 and "Health checks" in first_screen
    assert any(part.startswith("Split.") for part in first_screen)


def test_names_stay_text_on_the_page(tmp_path):
    names = ("control", "<script>alert(1)</script>" * 9, "$x^2$", "_hidden")
    replay.abtest(visits(names=names), out=tmp_path)
    text = inspect_page(tmp_path / "report.html", 390)["text"]
    assert all(name[:30] in text for name in names)
