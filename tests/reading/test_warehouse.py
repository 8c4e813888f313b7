"""Tables from warehouses and other libraries, and the one parser each of numbers and of times."""

import math
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

import replay
from bandits.features.values import read
from bandits.personal.attributes import learn_scheme
from clustering.subgroups.conditions import Variable
from replay import InputError
from replay.io.cells import as_numbers
from tlbandit.numbers import parse_column

from .test_disguises import plain_log
from .test_shapes import QUICK, load, said

LOG = plain_log(300).assign(item=lambda log: "k" + log["item"].astype(str), propensity=0.125)
TABLE = pa.Table.from_pandas(LOG)
UNUSUAL_TYPES = pa.table(
    {
        "time": TABLE["time"].cast(pa.timestamp("ns", "Asia/Tokyo")),
        "user": pa.array(map(Decimal, LOG["user"].tolist()), pa.decimal128(12, 2)),
        "item": TABLE["item"].cast(pa.string_view()),
        "position": TABLE["position"].cast(pa.uint8()),
        "click": pa.array(LOG["click"].to_numpy(np.float16)),
        "propensity": pa.array(LOG["propensity"].to_numpy(np.float16)),
    }
)


def written(write, name):
    write(UNUSUAL_TYPES, name)
    return name


def parts_without_endings():
    Path("unload").mkdir()
    for number in range(2):
        pa.parquet.write_table(TABLE.slice(450 * number, 450), f"unload/2026_0{number}_bucket")
    return "unload"


SOURCES = {
    "PyArrow": lambda: UNUSUAL_TYPES,
    "a stream that can be read once": lambda: TABLE.to_reader(100),
    "Polars": lambda: pl.from_arrow(TABLE).with_columns(pl.col("item").cast(pl.Categorical)),
    "DuckDB": lambda: duckdb.from_arrow(TABLE).project("* REPLACE (propensity::DECIMAL(9, 4) AS propensity)"),
    "pandas on Arrow": lambda: UNUSUAL_TYPES.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas with times in its index": lambda: LOG.set_index("time"),
    "Feather": lambda: written(pa.feather.write_feather, "log.feather"),
    "Parquet under another name": lambda: written(pa.parquet.write_table, "log.csv"),
    "Parquet parts without endings": parts_without_endings,
}


@pytest.mark.parametrize("source", SOURCES)
def test_it_is_the_same_data(source, cli):
    assert load(SOURCES[source]()).fingerprint() == load(LOG).fingerprint()


def test_every_function_takes_a_table_that_speaks_arrow():
    items = pd.DataFrame({"item": LOG["item"].unique(), "category": list("aabbccdd")})
    target = items[["item"]].assign(probability=0.125)
    log = LOG.assign(tenure=pd.Timedelta("1D"))
    with_intervals = duckdb.from_df(log)
    assert replay.run(with_intervals, items=pl.from_pandas(items), **QUICK).equals(
        replay.run(log, items=items, **QUICK)
    )
    assert replay.estimate(pl.from_pandas(LOG), pl.from_pandas(target)).equals(replay.estimate(LOG, target))
    visits = pd.DataFrame({"x": np.arange(400) % 4, "y": np.arange(400) % 4 == 0})
    rules = [replay.segments(table, "y", evaluations=200) for table in (pl.from_pandas(visits), visits)]
    assert len(rules[0]) and rules[0].equals(rules[1])


@pytest.mark.parametrize(
    ("marker", "kind"),
    [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg"), (".hoodie/x", "Hudi")],
)
@pytest.mark.parametrize("source", ["table", "table/data", "table/data/*.parquet"])
def test_a_versioned_table_is_refused_by_name(marker, kind, source, cli):
    for path in map(Path, [f"table/{marker}", "table/data/part-0.parquet", "table/data/part-1.parquet"]):
        path.parent.mkdir(parents=True, exist_ok=True)
        pa.parquet.write_table(TABLE, path)
    with pytest.raises(InputError, match=f"in the {kind} format"):
        load(source)


# Numbers


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,234", "7"], [1234, 7]),
        (["1,234", "1,5", "2.500"], [1.234, 1.5, 2500]),
        (["1,234.5", "1 234", "1'234.5", "12,34,567"], [1234.5, 1234, 1234.5, 1234567]),
        (["2,5 %", "\u22123", "1e-3"], [0.025, -3, 0.001]),
    ],
)
def test_every_caller_reads_a_column_alike(cells, numbers):
    assert parse_column(cells) == as_numbers(cells).tolist() == numbers
    variable = Variable.of("x", pd.Series(cells))
    assert variable.numbers[variable.codes].tolist() == numbers


def test_every_caller_reads_one_value_alike():
    [(_, for_contextual)] = read({"income": "1,234"})
    assert for_contextual == learn_scheme(pd.DataFrame({"income": ["1,234", "5"]}))["income"]["high"] == 1234


@given(st.lists(st.text("0012.,' %-e", max_size=7) | st.from_regex(r"1[.,]234", fullmatch=True), max_size=4))
def test_the_parser_of_columns_is_the_twin_of_that_of_cells(cells):
    np.testing.assert_array_equal(as_numbers(cells), parse_column(cells))


@given(st.integers(0, 10**12), st.sampled_from([".,", ",.", ", ", ".'"]))
def test_an_amount_survives_any_notation(cents, marks):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(".,", marks))
    assert math.isclose(as_numbers([text])[0], cents / 100)


def test_a_workbooks_error_is_a_bad_cell_and_its_numbers_are_never_ambiguous(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["item", "revenue"], ["a", 1.056], ["b", 0], ["b", 389]):
        workbook.active.append(row)
    workbook.save(path := tmp_path / "log.xlsx")
    found = load(path, reward="revenue")
    assert found.events["click"].sum() * found.units.scale == pytest.approx(390.056)
    workbook.active["B3"] = "#REF!"
    workbook.save(path)
    with pytest.raises(InputError, match="row 3, column 'revenue': '#REF!'"):
        load(path, reward="revenue")


# Times

IN_BERLIN = LOG["time"] + pd.Timedelta("1h")
SECONDS = LOG["time"].astype("datetime64[s]").astype(int)


@pytest.mark.parametrize(
    "times",
    [
        IN_BERLIN.dt.strftime("%a %b %d %Y %H:%M:%S GMT+0100 (Central European Standard Time)"),
        IN_BERLIN.dt.strftime("%Y-%m-%d %H:%M:%S GMT+1"),
        IN_BERLIN.dt.strftime("%Y-%m-%d %H:%M:%S +0100 CET"),
        IN_BERLIN.dt.strftime("%Y-%m-%dT%H:%M:%S+01:00[Europe/Berlin]"),
        (LOG["time"] - pd.Timedelta("330min")).dt.strftime("%Y-%m-%d %H:%M:%S UTC-05:30"),
        LOG["time"].dt.strftime("%Y-%m-%d %H:%M:%S.000 UTC"),
        LOG["time"].dt.strftime("%Y%m%d%H%M%S"),
        SECONDS * np.where(LOG["user"] % 2, 1, 1_000),
    ],
)
def test_a_time_in_any_spelling(times):
    assert np.array_equal(load(LOG.assign(time=times)).visits.time, SECONDS)


@pytest.mark.parametrize("stray", ["2099-01-01", "1970-01-01"])
def test_a_stray_date_is_named_and_set_aside(stray):
    log = LOG.assign(time=LOG["time"].mask(LOG.index == 7, pd.Timestamp(stray)))
    found = load(log)
    assert said(found, f"1 row, such as '{stray}") and said(found, "row 7")
    assert np.array_equal(found.visits.time, SECONDS.drop(7))


def test_a_pause_in_a_log_is_no_stray_date():
    log = LOG.assign(time=LOG["time"] + pd.to_timedelta(365 * (LOG.index > 600), "D"))
    assert len(load(log).visits.time) == len(LOG)


@pytest.mark.parametrize(("hours", "period"), [(3, "for every 100,000 visitors"), (24, "a week")])
def test_a_week_is_not_extrapolated_from_under_a_day(hours, period):
    seconds = (SECONDS - SECONDS.min()) / np.ptp(SECONDS) * hours * 3_600
    launch = replay.run(LOG.assign(time=SECONDS.min() + seconds), **QUICK).attrs["launch"]
    assert period in launch["worth"] and (launch["days"] is None) == (hours < 24)
