"""Streams, sums, several files and doubtful columns: each gives what the plain table would, or says why not."""

import gzip
import json
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import replay
from bandits import Bandit, EpsilonGreedy
from replay import InputError
from replay.io import delimited, json_lines, reading
from replay.io.columns import Wanted
from replay.schema.needs import Needs
from replay.settings import resolve

from ..samples import click_log, interactions, spread_rates

QUICK = {"policies": "thompson", "clusters": "none", "rounds": 300, "replicates": 6, "jobs": 1}


def load(data, needs=None, **settings):
    settings = resolve({"data": data, **settings})
    return settings.loader(needs or Needs()).load(settings.data)


def counts(dataset):
    """Impressions and clicks by item."""
    events = dataset.events
    clicks = np.bincount(events["item"], events["click"] * events.get("count", 1))
    return dict(zip(dataset.items["item"], zip(dataset.popularity.tolist(), clicks.tolist(), strict=True), strict=True))


def said(dataset, words):
    return words in " ".join(dataset.notes)


# Doubtful columns

PAIRS = interactions(spread_rates(6), users=60)[["user", "item"]]
FLAGS = np.arange(len(PAIRS)) % 3 == 0
LOG = click_log([0.4, 0.2, 0.1], 600, [6, 3, 1])


@pytest.mark.parametrize(
    ("table", "message", "settling", "kind"),
    [
        (PAIRS.assign(y=1 * FLAGS), "--column click=y.*--ignore y", {"columns": {"click": "y"}}, "log"),
        (PAIRS.assign(Gekauft=np.where(FLAGS, "yes", "no")), "'Gekauft'", {"ignore": "gekauft"}, "interactions"),
        (PAIRS.assign(vote=2 * FLAGS - 1), "'vote' may say", {"protocol": "interactions"}, "interactions"),
        (PAIRS.assign(label=1 * FLAGS, response=1 * ~FLAGS), "--column click=", {"ignore": "label"}, "log"),
        (PAIRS.assign(y=["?", *1 * FLAGS[1:]]), "'y' may say", {"ignore": "y"}, "interactions"),
        (PAIRS.assign(response=FLAGS / 2), "'response' may say", {"columns": {"reward": "response"}}, "log"),
        (
            PAIRS.assign(response=["?", *1 * FLAGS[1:]]),
            "row 0, column 'response'",
            {"ignore": "response"},
            "interactions",
        ),
        (PAIRS.assign(rating=1 * FLAGS), "--min-rating 1", {"min_rating": 1}, "interactions"),
        (
            PAIRS.assign(what=np.where(FLAGS, "click", "shown")),
            "--column event=what",
            {"ignore": "what"},
            "interactions",
        ),
        (LOG.rename(columns={"propensity": "x3"}), "--column propensity=x3", {"columns": {"propensity": "x3"}}, "log"),
        (LOG.drop(columns="propensity").assign(prob=0.02), "--column propensity=prob", {"ignore": "prob"}, "log"),
        (PAIRS.assign(user=np.where(FLAGS, PAIRS["user"], -1)), "'-1' holds 66%", {"anonymous": -1}, "interactions"),
    ],
)
def test_a_column_that_would_change_the_answer_stops_the_run_until_it_is_settled(
    table, message, settling, kind, tmp_path
):
    with pytest.raises(InputError, match=message):
        replay.run(table, **QUICK)
    replay.run(table, **QUICK, **settling, out=tmp_path)
    assert f'protocol = "{kind}"' in (tmp_path / "settings.toml").read_text()


def test_attributes_of_the_user_or_the_item_are_no_outcome():
    dataset = load(
        PAIRS.assign(member=PAIRS["user"] % 2, on_sale=PAIRS["item"] < 2, quantity=1, note="x").rename(
            columns={"member": "vip"}
        )
    )
    unused = dict.fromkeys(["vip", "on_sale", "quantity", "note"], "unused")
    assert dataset.schema.roles == {"user": "user", "item": "item", **unused}


def test_a_rare_outcome_far_down_a_file_is_noticed(tmp_path):
    rows = np.arange(200_000)
    pd.DataFrame({"user": rows // 4, "item": rows % 50, "hit": 1 * (rows == 190_000)}).to_csv(
        tmp_path / "a.csv", index=False
    )
    with pytest.raises(InputError, match="'hit'"):
        load(tmp_path / "a.csv")


@pytest.mark.parametrize("placeholder", [None, "null", "(not set)", "Guest"])
def test_unknown_visitors_are_not_one_person(placeholder):
    dataset = load(PAIRS.assign(user=PAIRS["user"].astype(object).where(FLAGS, placeholder)))
    assert len(dataset.events["user"]) == FLAGS.sum() and said(dataset, "Set aside")


def test_a_reward_can_be_named():
    dataset = load(pd.DataFrame({"item": list("aab"), "watched": [0.5, 0, 1]}), columns={"reward": "watched"})
    assert counts(dataset) == {"a": (2, 0.5), "b": (1, 1)}


def test_a_table_with_its_own_titles_and_columns():
    table = PAIRS.assign(name=PAIRS["user"].map("Ann {}".format), genre=PAIRS["item"] % 2, brand=PAIRS["item"] // 3)
    table = table.assign(title=PAIRS["item"].map("Film {}".format).where(~FLAGS), text=np.arange(len(table)))
    items = load(table, Needs(item_columns=["Brand"])).items
    assert items.iloc[5].to_dict() == {"item": "5", "title": "Film 5", "category": "1", "Brand": "1"}


def test_a_page_in_one_cell_is_not_taken_for_an_item():
    with pytest.raises(InputError, match="each impression needs its own row"):
        load(pd.DataFrame({"user": [1, 2], "item": "a-1 b-0"}))


# Streams


def stream(shown="impression", clicked="click", seed=0):
    """Visitors who return to the same items, with clicks up to 20 minutes late; and the true counts."""
    rng = np.random.default_rng(seed)
    views = click_log([0.4, 0.2, 0.1], 400, seed=seed).assign(user=rng.integers(9, size=400), event=shown)
    views = views.assign(time=1_700_000_000 + 1_500 * np.arange(400), request_id=np.arange(400))
    clicks = views[views["click"] > 0].assign(event=clicked, propensity=None)
    clicks["time"] += rng.integers(1_200, size=len(clicks))
    truth = views.groupby(views["item"].astype(str))["click"].agg(lambda own: (len(own), own.sum())).to_dict()
    return pd.concat([views, clicks]).drop(columns="click").sample(frac=1, random_state=0).reset_index(drop=True), truth


@pytest.mark.parametrize(
    "reshape",
    [
        lambda rows: rows,
        lambda rows: rows.drop(columns=["user", "time"]),
        lambda rows: rows.drop(columns="request_id"),
        lambda rows: rows.assign(request_id=np.arange(len(rows))),
        lambda rows: rows.assign(item=rows["item"].where(rows["event"] == "impression")),
        lambda rows: rows.assign(
            request_id=rows["request_id"].where((rows["event"] != "click") | (rows.index % 2 == 0))
        ),
        lambda rows: rows.drop(columns="request_id").assign(time=rows["time"] * 10**6),
        lambda rows: rows.drop(columns="request_id").assign(time=pd.to_datetime(rows["time"], unit="s", utc=True)),
        lambda rows: rows.drop(columns="request_id").assign(time=pd.to_datetime(rows["time"], unit="s").astype(str)),
        lambda rows: rows.sort_values("time").drop(columns=["request_id", "time"]),
        lambda rows: rows.drop(columns="request_id").rename(columns={"user": "session_id", "event": "action"}),
        lambda rows: rows.replace({"impression": "view_item_list", "click": "select_item"}),
        lambda rows: rows.replace({"impression": "View", "click": "CLICK"}),
        lambda rows: rows.assign(reward=1 * (rows["event"] == "click")),
        lambda rows: pd.concat([rows, rows[:90]]),
        lambda rows: pd.concat(
            [rows, rows[:30].assign(event="page_view", item=None), rows[:9].assign(event="purchase")]
        ),
    ],
)
def test_a_stream_gives_its_log(reshape):
    rows, truth = stream()
    dataset = load(reshape(rows))
    assert counts(dataset) == truth and len(dataset.events["propensity"]) == 400
    assert said(dataset, "Joined") and not said(dataset, "found no match")


def test_the_window_decides_which_rewards_find_their_impression():
    rows, truth = stream()
    late = rows.groupby("request_id")["time"].agg(np.ptp).gt(900).sum()
    dataset = load(rows.drop(columns="request_id"), join_window="15m")
    assert dataset.events["click"].sum() == sum(clicks for _, clicks in truth.values()) - late
    assert said(dataset, f"within 15m; {late} found no match")
    with pytest.raises(InputError, match=r"found an impression.*--join-window"):
        load(rows.drop(columns="request_id"), join_window=10)


def test_a_reward_goes_to_the_latest_impression_before_it():
    rows = [
        ("shown", 1, 0),
        ("shown", 2, 10),
        ("click", None, 10),
        ("shown", 3, 11),
        ("click", None, -5),
        ("click", None, 10),
    ]
    dataset = load(pd.DataFrame(rows, columns=["event", "position", "time"]).assign(user=1, item="a"))
    assert dataset.events["click"].tolist() == [0, 1, 0] and said(
        dataset, "1 found no match. Left out: 1 repeated reward."
    )


def test_events_can_be_named():
    rows, truth = stream("Anzeige", "Kauf")
    with pytest.raises(InputError, match=r"'Anzeige' \(400\).*--impression-event"):
        load(rows)
    rows = pd.concat([rows, rows[rows["event"] == "Anzeige"].assign(event="click")])
    assert counts(load(rows, impression_event="anzeige", reward_event="Kauf")) == truth
    with pytest.raises(InputError, match="no such event"):
        load(rows, impression_event="anzeige", reward_event="buy")


def test_a_stream_without_impressions_is_interactions():
    dataset = load(PAIRS.assign(event=np.resize(["view", "addtocart", "view", "remove_from_cart"], len(PAIRS))))
    assert dataset.kind == "interactions" and len(dataset.events["item"]) == len(PAIRS) - len(PAIRS) // 4
    assert said(dataset, "no impressions, so these are interactions") and said(dataset, "left out: 'remove_from_cart'")


def test_nested_events_and_a_file_for_each_kind(tmp_path, monkeypatch):
    rows, truth = stream()
    monkeypatch.setattr(json_lines, "_BLOCK", 300)
    records = [
        {"type": row.event, "userId": row.user, "ts": row.time, "properties": {"product_id": row.item}}
        for row in rows.itertuples()
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, [*[{"type": "page_view", "ts": 1}] * 30, *records])))
    pa.parquet.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")
    for name, own in rows.groupby("event"):
        own.drop(columns="event").dropna(axis=1).to_csv(tmp_path / f"{name}s.csv", index=False)
    assert [counts(load(tmp_path / name)) for name in ("a.jsonl", "a.parquet", "*.csv")] == [truth] * 3


# Sums


@pytest.mark.parametrize("rows", [5_000, 300_000])
def test_sums_give_what_their_rows_would(rows):
    log = click_log([0.1, 0.05, 0.02], rows, [1, 2, 3]).assign(
        position=np.arange(rows) % 2, day=np.arange(rows) * 4 // rows
    )
    sums = (
        log.groupby(["day", "item", "position", "propensity"])["click"]
        .agg(impressions="size", clicks="sum")
        .reset_index()
    )
    counted = log.value_counts().reset_index()
    figures = ["ctr", "ctr_low", "ctr_high"]
    for settings in (QUICK | {"replicates": 50}, QUICK | {"replicates": 50, "windows": 2}):
        expected = replay.run(log, **settings)[figures]
        for table in (sums, counted):  # their posterior draws differ
            pd.testing.assert_frame_equal(replay.run(table, **settings)[figures], expected, rtol=5 / rows**0.5)
    pd.testing.assert_frame_equal(replay.estimate(sums)[figures], replay.estimate(log)[figures], rtol=0.02)


def test_a_trillion_impressions_cost_what_their_rows_do(tmp_path):
    Path(path := tmp_path / "ads.csv").write_text(
        'Ad ID;Impr.;Clicks\na;"600.000.000.000";6.000.000.000\nb;400,000,000,000;8 000 000 000\n'
        "c;0;0\nTotal;1000000000000;14000000000\n"
    )
    row = replay.run(path, **QUICK | {"policies": "first"}, out=tmp_path / "out").iloc[0]
    assert 0.00999 < row["ctr_low"] < 0.01 < row["ctr_high"] < 0.01001
    assert replay.export(tmp_path / "out").counts("b") == (4e11, 8e9)


def test_sums_by_segment_and_bad_sums():
    sums = pd.DataFrame({"item": list("abab"), "device": list("xxyy"), "views": 2_000, "clicks": [600, 40, 40, 600]})
    assert replay.run(sums, segments="device", **QUICK)["ctr"].tolist() == pytest.approx([0.29, 0.16], abs=0.02)
    for table, settings, message in [
        (sums.assign(impressions=100), {}, "row 0, column 'clicks': '600' is more than"),
        (sums.assign(impressions=1000.5), {}, "is not a count"),
        (sums, {"protocol": "single-pass"}, "holds sums"),
    ]:
        with pytest.raises(InputError, match=message):
            replay.run(table, **settings)


def test_ratings_with_a_column_for_each_item():
    table = PAIRS.assign(stars=np.where(FLAGS, 5, 2))
    wide = table.pivot(index="user", columns="item", values="stars").add_prefix("film ")
    long = table.assign(item=table["item"].map("film {}".format))
    assert replay.run(wide, min_rating=4, **QUICK).equals(replay.run(long, min_rating=4, **QUICK))


@pytest.mark.parametrize("header", [False, ["Kunde", "Artikel"]])
def test_columns_by_place_with_or_without_a_header(tmp_path, header):
    PAIRS.to_csv(tmp_path / "a.csv", header=header, index=False)
    PAIRS.to_excel(tmp_path / "a.xlsx", header=header, index=False)
    for name in ("a.csv", "a.xlsx"):
        assert load(tmp_path / name, columns={"user": 1, "item": 2}).fingerprint() == load(PAIRS).fingerprint()


# Several files


def test_a_list_a_pattern_and_a_folder(cli, tmp_path):
    Path("days").mkdir()
    LOG[:200].to_csv("days/day-2.csv", index=False)
    LOG[200:500][LOG.columns[::-1]].rename(columns=str.upper).to_csv("days/day-10.csv.gz", sep=";", index=False)
    LOG[500:].to_csv("days/day-11.csv", index=False)
    LOG[:0].to_csv("days/day-12.csv", index=False)
    Path("days/day-13.csv").touch()
    LOG.to_parquet("parts", partition_cols=["click"])
    for source in ("days", "days/day-*", sorted(Path("days").iterdir()) * 2, "parts"):
        assert counts(load(source)) == counts(load(LOG))
    assert load("days").fingerprint() == load(LOG).fingerprint()
    for data in (["days/day-2.csv", "days/day-11.csv"], ["days/*"]):
        assert cli("run", *data, "--policy", "ucb1", "--rounds", 50, "--out", "one", "--overwrite")[0] == 0
        assert cli("run", "--experiment", "one/settings.toml", "--out", "two", "--overwrite")[0] == 0
        assert Path("one/results.csv").read_text() == Path("two/results.csv").read_text()
    Path("days/day-11.csv").write_text("item,click,propensity\n1,0,0.5\n1,7,0.5\n")
    assert "day-11.csv, line 3, column 'click'" in cli("estimate", "days")[2]
    Path("days/day-11.csv").write_text("item,click\n1,0\n")
    assert "day-11.csv has no 'propensity' column, unlike" in cli("estimate", "days")[2]


@pytest.mark.parametrize("names", [[".2.gz", ".1"], ["-20260228.gz", "-20260301"]])
def test_a_click_finds_its_decision_in_a_rotated_log(tmp_path, names):
    bandit, path, decisions = (
        Bandit(EpsilonGreedy(0.5), ["a", "b"], seed=0).log_to(tmp_path / "d.jsonl"),
        tmp_path / "d.jsonl",
        [],
    )
    for name in [*names, None]:
        for decision in decisions[::3]:
            bandit.click(decision.id, decision.item)
        decisions = [bandit.decide() for _ in range(30 * bool(name))]
        if name:
            Path(f"{path}{name}").write_bytes((gzip.compress if "gz" in name else bytes)(path.read_bytes()))
            path.unlink()
    assert [path.name.removeprefix("d.jsonl") for path in reading.files_of(f"{path}*")] == [*names, ""]
    for source in (f"{path}*", tmp_path):
        assert counts(load(source)) == {item: bandit.counts(item) for item in "ab"}


# One reader


def test_parquets_ordinary_types(tmp_path):
    ids = [uuid.UUID(int=number) for number in (1, 2, 1)]
    columns = {
        "user": pa.array([12345678901234.0, 7.0, 7.0]),
        "item": pa.array([own.bytes for own in ids], pa.uuid()),
        "sku": pa.array([own.bytes for own in ids], pa.binary(16)),
        "code": pa.array([Decimal("7.00")] * 3),
        "context": [{"device": {"os": "x"}, "seen": [{"id": 1}]}] * 3,
        "labels": pa.array([[("a", 1)]] * 3, pa.map_(pa.string(), pa.int8())),
        "blob": [b"\xff"] * 3,
    }
    pa.parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    dataset = load(tmp_path / "a.parquet")
    assert dataset.user_ids.tolist() == ["7", "12345678901234"] and dataset.items["item"].tolist() == list(
        map(str, ids[:2])
    )
    table = reading.read_table(tmp_path / "a.parquet", Wanted(["item"], others=True))
    assert [table.text(key)[0] for key in ("sku", "code", "context.device.os")] == [str(ids[0]), "7", "x"]


def test_blocks_may_end_anywhere(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_FIRST_BLOCK", 40)
    monkeypatch.setattr(delimited, "_BLOCK", 17)
    texts = [f'Line one,\n"two"\n\nthree {number}' if number % 3 else f'{number}" nail' for number in range(50)]
    text = pd.DataFrame({"item": range(50), "text": texts}).to_csv(index=False)
    (tmp_path / "a.csv").write_text(text)
    table = reading.read_table(tmp_path / "a.csv", Wanted(["item", "text"]))
    assert table.text("text").tolist() == texts
    assert table.place(49).endswith(f"line {text[: text.index(chr(10) + '49,')].count(chr(10)) + 2}")


def test_the_first_accent_may_come_late(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"user,item\n" + b"1,tea\n2,milk\n" * 900_000 + "2,crème brûlée".encode("cp1252"))
    dataset = load(tmp_path / "a.csv")
    assert "crème brûlée" in dataset.items["item"].tolist() and said(dataset, "read as Windows-1252")


def test_a_table_past_the_limit_is_refused_from_its_first_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_ROWS", 1_000_000)
    (tmp_path / "a.csv").write_bytes(b"user,item\n" + b"1,a\n" * 4_000_000 + b'"never reached')
    with pytest.raises(InputError, match="more than the limit of 1,000,000 rows"):
        load(tmp_path / "a.csv")


# Commands


@pytest.mark.parametrize(
    "command",
    [
        "run ratings.csv --items clusters.csv --out . --overwrite",
        "run results.csv --out . --overwrite",
        "run ratings.csv --experiment settings.toml --out . --overwrite",
        "cluster r*.csv --items items.csv --clusters category --out results.csv",
        "estimate log.csv --items items.csv --out items.csv",
        "segments log.csv --target click --out log.csv",
        "export done --out done/catalogue.json --overwrite",
    ],
)
def test_no_command_writes_over_its_input(cli, shop, command):
    Path("clusters.csv").write_bytes(shop[2].read_bytes())
    Path("results.csv").write_bytes(shop[0].read_bytes())
    Path("settings.toml").write_text("rounds = 20")
    LOG.to_csv("log.csv", index=False)
    replay.run(LOG, **QUICK, out="done") if "export" in command else None
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    status, _, err = cli(*command.split())
    assert (
        status == 2
        and "is also an input" in err
        and before == {path: path.read_bytes() for path in Path().rglob("*.*")}
    )


def test_a_run_resumes_from_its_own_settings(cli, shop):
    cli("run", *shop, "--policy", "ucb1", "--rounds", 20, "--out", "out")
    assert cli("run", "--experiment", "out/settings.toml", "--out", "out")[0] == 0


@pytest.mark.parametrize(
    "flags", ["--segments a --segments b", "--rounds 5 --rounds=6", "--column user=a --column USER=b"]
)
def test_one_value_given_twice(cli, flags):
    status, _, err = cli("run", *flags.split())
    assert status == 2 and ("more than once" in err or "only one column" in err)


def test_one_of_a_thing_is_singular(cli):
    Path("a.csv").write_text("item,click\na,1\na,0\n")
    assert (
        "2 impressions, 1 click, 1 item. Protocol: log, 1 replicate of 1 round,"
        in cli("run", "a.csv", "--rounds", 1, "--replicates", 1)[1]
    )
