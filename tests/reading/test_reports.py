"""Summary reports, sampled logs, returns and refunds, each against the totals that were planted in it."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import replay
from clustering.categories import category_splitter
from replay import InputError
from replay.report.log import summarise

from ..samples import click_log
from .test_shapes import counts, load, said

FIGURES = ["Impressions", "Clicks"]


def report(seed=0, ads=("kettle", "lamp", "Total Recall", "All Stars")):
    rng = np.random.default_rng(seed)
    rows = pd.MultiIndex.from_product([ads, ["phone", "desk", "tv"]], names=["Ad", "Device"]).to_frame(index=False)
    shown = rng.integers(500, 9_000, len(rows))
    return rows.assign(Impressions=shown, Clicks=rng.binomial(shown, 0.04))


def by_item(rows):
    return {ad: tuple(sums) for ad, sums in rows.groupby("Ad")[FIGURES].sum().iterrows()}


def with_subtotals(rows, label, is_above=False):
    """Add a row for each ad. `label` gives its first two cells."""
    parts = []
    for ad, group in rows.groupby("Ad", sort=False):
        subtotal = pd.DataFrame([[*label(ad), *group[FIGURES].sum()]], columns=rows.columns)
        parts += [subtotal, group] if is_above else [group, subtotal]
    return pd.concat(parts, ignore_index=True)


def total(rows, item, device="", scale=1):
    return pd.DataFrame([[item, device, *(rows[FIGURES].sum() * scale).astype(int)]], columns=rows.columns)


LAYOUTS = {
    "no total": lambda rows: rows,
    "an unnamed first row": lambda rows: pd.concat([total(rows, ""), rows]),
    "a total in any language": lambda rows: pd.concat([rows, total(rows, "Genel Toplam")]),
    "a total above the sum": lambda rows: pd.concat([rows, total(rows, "Total", scale=1.3)]),
    "totals of several kinds": lambda rows: pd.concat(
        [rows, total(rows, " --", "Total: Account", 1.1), total(rows[::2], " --", "Total: Search")]
    ),
    "a pivot table": lambda rows: pd.concat(
        [with_subtotals(rows, lambda ad: (f"{ad} Total", "")), total(rows, "Grand Total")]
    ),
    "a rollup": lambda rows: pd.concat([total(rows, ""), with_subtotals(rows, lambda ad: (ad, ""), is_above=True)]),
    "a breakdown with All": lambda rows: with_subtotals(rows, lambda ad: (ad, "All")).sample(frac=1, random_state=0),
    "subtotals without a label": lambda rows: pd.concat(
        [with_subtotals(rows, lambda ad: (ad.upper(), "x"), is_above=True), total(rows, "Eindtotaal")]
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@given(st.integers(0, 1_000))
def test_totals_and_subtotals_are_left_out_and_named(layout, seed):
    found = load(LAYOUTS[layout](report(seed)))
    assert counts(found) == by_item(report(seed))
    assert said(found, "Left out as totals") == (layout != "no total")


def test_small_counts_that_add_up_by_chance_are_no_totals():
    rows = pd.DataFrame({"Ad": list("abcdef"), "Impressions": [1, 1, 2, 3, 4, 7], "Clicks": [0, 1, 1, 0, 0, 0]})
    assert counts(load(rows)) == by_item(rows)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (report().assign(Ad=lambda rows: rows["Ad"].mask(rows["Ad"].duplicated())), "Repeat All Item Labels"),
        (pd.concat([report(), total(report(), "Total", scale=0.6)]), "do not add up"),
        (report().rename(columns={"Clicks": "Impressions", "Impressions": "Clicks"}), "is more than the row's"),
        (report().assign(**{"Link clicks": 3, "Clicks (all)": 5}).drop(columns="Clicks"), "several kinds of click"),
        (pd.concat([report().assign(**{"Click type": kind}) for kind in "ab"]), "repeats the impressions"),
        (report().assign(Ad=lambda rows: "1.2021" + (rows.index % 4).astype(str) + "E+17"), "has rounded"),
    ],
)
def test_a_report_that_cannot_be_read_soundly_is_refused(rows, message):
    with pytest.raises(InputError, match=message):
        load(rows)


def test_downloads_that_overlap_count_each_day_once():
    days = [report(day).assign(Day=f"2026-05-{day:02}") for day in range(1, 6)]
    found = load(pd.concat(days[:4] + days[2:]))
    assert counts(found) == by_item(pd.concat(days)) and said(found, "copies of other rows")


def test_measures_are_outcomes_and_what_the_report_groups_by_is_context():
    rows = pd.concat([report(hour).assign(Hour=hour) for hour in range(6)], ignore_index=True)
    rng = np.random.default_rng(0)
    rows = rows.assign(
        Cost=(rows["Clicks"] * 1.3).map("${:,.2f}".format),
        CTR=(rows["Clicks"] / rows["Impressions"]).map("{:.2%}".format),
        Conversions=rng.integers(3, size=len(rows)),
        Share=rng.choice(["< 10%", "12%", "> 90%"], len(rows)),
    )
    roles = load(rows).schema.roles
    assert [roles[name] for name in ("Device", "Hour")] == ["context"] * 2
    assert [roles[name] for name in ("Cost", "CTR", "Conversions", "Share")] == ["outcome"] * 4


# Samples

RATES = [0.2, 0.1, 0.05, 0.05]


def sampled(log, keep, rng):
    """Keep every click and this share of the other rows."""
    return log[(log["click"] == 1) | (rng.random(len(log)) < keep)]


@pytest.mark.parametrize(
    "column",
    [
        lambda click: {"sample_weight": np.where(click, 1, 1 / 0.3)},
        lambda click: {"weight": np.where(click, 1, 1 / 0.3)},
        lambda click: {"sampling_rate": np.where(click, "100%", "30%")},
        lambda click: {"sample_rate": np.where(click, None, 0.3)},
        lambda click: {"neg_sample_rate": 0.3},
    ],
)
def test_weights_and_rates_give_the_whole_sites_totals(column):
    kept = sampled(click_log(RATES, 6_000), 0.3, np.random.default_rng(0))
    found = counts(load(kept.assign(**column(kept["click"] == 1))))
    for item, rows in kept.groupby("item"):
        clicks = rows["click"].sum()
        assert found[str(item)] == pytest.approx((clicks + (len(rows) - clicks) / 0.3, clicks), abs=0.51)


def test_an_even_sample_is_no_surer_than_its_rows():
    log = click_log(RATES, 3_000)
    assert summarise(load(log.assign(sample_rate=0.1))).startswith("30,000 impressions")
    pd.testing.assert_frame_equal(replay.estimate(log.assign(sample_rate=0.1)), replay.estimate(log))


def test_intervals_of_an_uneven_sample_are_as_wide_as_its_errors():
    """With one other row kept for about four clicks, counting each as 30 rows would halve the intervals."""
    errors = []
    for seed in range(40):
        log = click_log(RATES, 12_000, seed=seed).drop(columns="propensity")
        kept = sampled(log, 1 / 30, np.random.default_rng(seed + 100))
        table = replay.estimate(kept.assign(sample_weight=np.where(kept["click"], 1, 30)))
        errors.append((table["ctr"] - np.mean(RATES)) / (table["ctr_high"] - table["ctr_low"]) * 4)
        assert table.attrs["evidence"] == "randomised"
    spread = np.sqrt(np.mean(np.square(errors), axis=0))
    assert np.all((spread > 0.6) & (spread < 1.3)), spread


def test_a_products_weight_is_no_sampling_weight():
    log = click_log(RATES, 500)
    assert counts(load(log.assign(weight=log["item"] + 1))) == counts(load(log))


# Returns and refunds


@pytest.mark.parametrize(
    "column",
    [
        {"Net quantity": ["2", "-1"]},
        {"qty": ["2", "1-"]},
        {"amount": ["$5.00", "($5.00)"]},
        {"status": ["shipped", "Returned"]},
        {"is_return": [False, True]},
        {"type": ["sale", "return"]},
    ],
)
def test_a_return_is_not_a_choice(column):
    rows = pd.DataFrame({"user": np.arange(40) // 4, "item": np.arange(40) % 7})
    is_return = rows.index % 5 == 0
    [(name, values)] = column.items()
    assert len(load(rows.assign(**{name: np.array(values)[1 * is_return]})).events["item"]) == 32


def earned(dataset):
    return (dataset.events["click"] * dataset.units.scale).round(3).tolist()


def test_a_refund_lowers_its_buyers_amount_first_and_then_its_items():
    rows = [(1, "a", 30), (2, "a", 10), (3, "b", 0), (1, "a", -10), (4, "b", 8), (5, "b", 24), (6, "b", -8)]
    found = load(pd.DataFrame(rows, columns=["user", "item", "revenue"]), reward="revenue")
    assert earned(found) == [20, 10, 0, 0, 6, 18, 0] and said(found, "2 refunds of 18.00")


def test_a_total_below_a_log_of_amounts_is_left_out():
    rows = pd.DataFrame({"item": [*"ababab", "Summe"], "revenue": [5, 0, 7, 2, 0, 0, 14]})
    assert earned(load(rows, reward="revenue")) == [5, 0, 7, 2, 0, 0]


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%Y"])
def test_a_weeks_report_is_a_week_long_with_the_day_first_or_the_month(spelling):
    def days(first):
        return pd.concat(report(day.day).assign(Day=f"{day:{spelling}}") for day in pd.date_range(first, periods=7))

    assert np.ptp(load(days("2026-05-02")).visits.time) == 6 * 86_400
    with pytest.raises(InputError, match="day/month or month/day"):  # These could be the first seven months.
        load(days("2026-01-01"))


@pytest.mark.parametrize("refund", [{"price": 5, "quantity": 1}, {"price": -5}, {"price": 20, "item_refund": 5}])
def test_a_refund_event_lowers_the_purchase_that_it_undoes(refund):
    day = 86_400
    events = [
        *({"event": "impression", "user": user, "time": 0} for user in (1, 2, 3)),
        {"event": "purchase", "user": 1, "time": 60, "price": 20, "quantity": 2},
        *[{"event": "refund", "user": 1, "time": 9 * day, **refund}] * 2,
        {"event": "refund", "user": 4, "time": 9 * day, **refund},
        {"event": "refund_rejected", "user": 1, "time": 10 * day, "price": 20},
    ]
    found = load(pd.DataFrame(events).assign(item="a"), reward="price")
    assert earned(found) == [35, 0, 0] and said(found, "5.00 is for no amount that this log counts")


@pytest.mark.parametrize(
    ("cells", "is_split"),
    [
        (["a b", "a", "b c a", "c a", "b"], True),
        (["Action/Comedy", "Drama/Action", "Comedy", "Drama/Comedy"], True),
        (["Science Fiction", "Science", "Fiction", "Literary Fiction", "Film Noir"], False),
        (["Red Wine", "White Wine", "Red Meat", "White Meat", "Wine", "Meat"], False),
        (["Hip-Hop/Rap", "R&B/Soul", "N/A", "Rap"], False),
    ],
)
def test_categories_are_split_where_their_parts_combine_freely(cells, is_split):
    assert (category_splitter(cells)(cells[0]) != cells[:1]) == is_split
