"""Times, visitors, positions and outcomes under other names and notations: each gives what the plain log does."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import replay
from replay import InputError
from replay.io.cells import packed
from replay.io.table import Table
from replay.models.analysis import LogAnalysis
from replay.schema.needs import Needs
from replay.settings import resolve

from .test_shapes import QUICK, counts, load, said


def plain_log(pages=600):
    rng = np.random.default_rng(0)
    seconds = np.sort(rng.choice(28 * 86_400, pages, replace=False))
    log = pd.DataFrame({"time": pd.Timestamp("2026-03-01") + pd.to_timedelta(seconds, "s")})
    log = log.assign(user=rng.integers(100, size=pages)).loc[np.repeat(range(pages), 3)].reset_index(drop=True)
    items = rng.random((pages, 8)).argsort()[:, :3].ravel()
    return log.assign(item=items, position=log.index % 3 + 1, click=1 * (rng.random(len(log)) < 0.1))


def as_stream(log):
    clicks = log[log["click"] == 1].assign(event="click", time=log["time"] + pd.Timedelta("5s"))
    return pd.concat([log.assign(event="impression"), clicks]).drop(columns="click")


def split_time(log, date="%Y-%m-%d", names=("date", "time")):
    parts = dict(zip(names, (log["time"].dt.strftime(own) for own in (date, "%H:%M:%S")), strict=True))
    return log.drop(columns="time").assign(**parts)


def signed_out(log):
    return log.assign(anonymous_id=log["user"] + 1, user=log["user"].where(log["user"] < 40))


DISGUISES = {
    "date and time": split_time,
    "GA's date and a time": lambda log: split_time(log, "%Y%m%d", ("event_date", "time")),
    "German date and time": lambda log: split_time(log, "%d.%m.%Y", ("Datum", "Uhrzeit")),
    "a month's name and a time": lambda log: split_time(log, "%d %b %Y"),
    "a spreadsheet's days": lambda log: log.assign(
        time=(log["time"] - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")
    ),
    "a stream's date and time": lambda log: split_time(as_stream(log)),
    "shown_at": lambda log: log.rename(columns={"time": "shown_at"}),
    "sorted dates": lambda log: log.rename(columns={"time": "wann"}),
    "a web server's times": lambda log: log.assign(time=log["time"].dt.strftime("%d/%b/%Y:%H:%M:%S +0000")),
    **{name: lambda log, name=name: log.rename(columns={"user": name}) for name in ("cookie", "fullVisitorId")},
    "signed out": signed_out,
    "a stream of the signed out": lambda log: signed_out(as_stream(log)),
    **{name: lambda log, name=name: log.rename(columns={"position": name}) for name in ("item_list_index", "kachel")},
    "a position beside IDs": lambda log: log.rename(columns={"position": "kachel"}).assign(impression_id=log.index),
    "signing in to click": lambda log: (own := as_stream(log)).assign(
        anonymous_id=own["user"], user=own["user"].where((own["user"] < 40) | (own["event"] == "click"))
    ),
    "a duration beside logged_at": lambda log: log.assign(view_time=log.index % 90, logged_at=log.pop("time")),
    "a shop's ID beside a session's": lambda log: log.assign(customer_no=7, session_id=log.pop("user")),
    "clicked in 1970": lambda log: log.assign(
        clicked_at=log["time"].where(log.pop("click") == 1, pd.Timestamp(0)), converted=1 * (log.index % 50 == 0)
    ),
    "ones and blanks": lambda log: log.assign(click=log["click"].where(log["click"] == 1)),
    "ja and nein": lambda log: log.assign(click=log["click"].map({0: "Nein", 1: "Ja"})),
    "clicked_at": lambda log: log.assign(clicked_at=log["time"].where(log["click"] == 1)).drop(columns="click"),
    "a page called cart": lambda log: log.assign(placement=np.where(log.index % 9 < 6, "cart", "home")),
    "rows twice": lambda log: pd.concat([(own := log.assign(impression_id=log.index))[:500], own]),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_it_reads_as_the_plain_log(disguise, tmp_path):
    DISGUISES[disguise](plain_log()).to_csv(tmp_path / "log.csv", index=False)
    plain, found = load(plain_log()), load(tmp_path / "log.csv")
    assert counts(found) == counts(plain) and np.array_equal(found.events["position"], plain.events["position"])
    assert np.array_equal(found.visits.time, plain.visits.time)
    assert np.array_equal(*(pd.factorize(own.visits.visitor)[0] for own in (found, plain)))


def test_lookalikes_are_left_alone():
    log, rng = plain_log(), np.random.default_rng(0)
    found = load(
        log.drop(columns=["time", "position"]).assign(
            signup=log["time"], basket_rank=rng.integers(1, 4, len(log)), recommendation_id="popular"
        )
    )
    assert found.visits.time is None and "position" not in found.events and counts(found) == counts(load(log))
    shown_again = log.assign(recommendation_id=log["user"], time=log["time"].dt.date).drop(columns="position")
    assert counts(load(pd.concat([shown_again, shown_again.assign(click=rng.permutation(log["click"]))])))["0"][0] == (
        2 * counts(found)["0"][0]
    )
    all_items = log.assign(user=log.index // 3, item=log["item"].rank().groupby(log.index // 3).rank().astype(int))
    assert "position" not in load(all_items.drop(columns="position").assign(arm_no=all_items["item"])).events
    for times in (
        log["time"].mask(log.index % 99 == 0),
        log["time"].where(log["user"] < 30).groupby(log["user"]).transform("last"),
    ):
        assert load(log[["user", "item"]].assign(last_click_at=times)).kind == "interactions"
    dated = load(log.assign(time=log["time"].dt.date.astype(str), length="03:25"))
    assert not np.any(dated.visits.time % 86_400)


@pytest.mark.parametrize(("name", "values", "flag"), [("geklickt", ["nein", "ja"], "click"), ("revenue", [0, 9.5], "")])
def test_an_outcome_under_another_name_stops_the_run(name, values, flag):
    log = plain_log()
    with pytest.raises(InputError, match=f"--column click={name}" if flag else f"--reward {name}"):
        load(log[["user", "item"]].assign(**{name: np.array(values)[log["click"]]}))


def test_a_file_of_clicks_may_name_only_their_impressions(tmp_path):
    log = plain_log().rename_axis("impression_id")
    log.drop(columns="click").to_csv(shown := tmp_path / "impressions.csv")
    log[log["click"] == 1][["time"]].to_csv(clicks := tmp_path / "clicks.csv")
    assert counts(found := load([shown, clicks])) == counts(load(plain_log())) and said(found, "Joined")
    assert not said(found, "found no match")


@pytest.mark.parametrize("dates", [("0001-01-01", "9999-12-31"), ("01.01.1900", "31.12.9999")])
def test_a_date_that_never_comes_is_no_bound(dates):
    items = pd.DataFrame({"item": range(8), "start": dates[0], "end": dates[1]})
    found = LogAnalysis.of(resolve({"data": plain_log()}).loader(Needs()).load(plain_log(), items))
    assert found.policy.servable.all() and not found.policy.timeline.has_turnover


@pytest.mark.parametrize(("cells", "total"), [(["1.056 €"], None), (["1.056", "389"], None), (["1.056", "0.944"], 2)])
def test_a_point_that_may_part_thousands(cells, total):
    table = Table("t", {"x": pa.array([*cells, ""])}, {"x": "x"}, str)
    if total:
        assert table.amounts("x").sum() == total
    else:
        with pytest.raises(InputError, match="thousands separator"):
            table.amounts("x")


@pytest.mark.parametrize(("step", "weeks"), [("D", 4 / 7), ("7D", 4), ("MS", 120 / 7)])
def test_the_last_sum_covers_its_whole_period(step, weeks):
    sums = pd.DataFrame({"date": pd.date_range("2026-01-01", periods=4, freq=step)}).merge(
        pd.DataFrame({"item": ["a", "b"], "impressions": 1_000, "clicks": 50}), "cross"
    )
    assert LogAnalysis.of(load(sums)).traffic.weeks == pytest.approx(weeks, rel=0.02)


def test_rows_are_taken_from_pieces_with_many_values_between_them():
    pieces = [packed(pa.array([f"{piece} {row}" for row in range(20_000)])) for piece in range(2)]
    table = Table("t", {"x": pa.chunked_array(pieces)}, {"x": "x"}, str)
    assert table.take(np.array([1, 39_999])).text("x").tolist() == ["0 1", "1 19999"]


def test_an_export_does_not_replace_its_runs_log(cli):
    plain_log().to_csv("log.csv")
    replay.run("log.csv", out="out", **QUICK)
    status, _, errors = cli("export", "out", "--out", "log.csv", "--overwrite")
    assert status == 2 and "also an input" in errors and len(pd.read_csv("log.csv")) == len(plain_log())
