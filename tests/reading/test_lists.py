"""Records that hold several items, against the same log with a row for each item."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay import InputError
from replay.io import json_lines
from replay.io.lists_in_text import parse_list

from .test_disguises import plain_log
from .test_shapes import counts, load, said

LOG = plain_log(200).assign(item=lambda log: "k" + log["item"].astype(str))
PAGES = [
    {"user": int(user), "time": str(time), "items": rows["item"].tolist(), "clicks": rows["click"].tolist()}
    for (time, user), rows in LOG.groupby(["time", "user"])
]


def clicked(page):
    return [item for item, click in zip(page["items"], page["clicks"], strict=True) if click]


def ga4(page):
    common = {
        "user_id": None,
        "user_pseudo_id": page["user"],
        "event_timestamp": pd.Timestamp(page["time"]).value // 1_000,
    }
    common["event_params"] = [{"key": key, "value": {"int_value": 1}} for key in "abc"]
    yield common | {"event_name": "page_view", "items": []}
    entries = [{"item_id": item, "item_list_index": "(not set)", "price": 2.5} for item in page["items"]]
    yield common | {"event_name": "view_item_list", "items": entries}
    yield from (common | {"event_name": "select_item", "items": [{"item_id": item}]} for item in clicked(page))


def segment(page):
    common = {"type": "track", "anonymousId": page["user"], "timestamp": page["time"]}
    products = [{"product_id": item, "position": slot} for slot, item in enumerate(page["items"], 1)]
    yield common | {"event": "Product List Viewed", "properties": {"products": products}}
    for item in clicked(page):
        yield common | {"event": "Product Clicked", "properties": {"product_id": item, "position": 9}}


def metarank(page):
    common = {"user": page["user"], "timestamp": page["time"]}
    yield common | {"event": "ranking", "items": [{"id": item} for item in page["items"]]}
    yield common | {"event": "interaction", "type": "dislike", "item": page["items"][0]}
    yield from (common | {"event": "interaction", "type": "click", "item": item} for item in clicked(page))


def session(page):
    shown = [{"item": item, "type": "impression", "slot": slot} for slot, item in enumerate(page["items"], 1)]
    events = shown + [{"item": item, "type": "click"} for item in clicked(page)]
    yield {"user": page["user"], "events": [event | {"ts": page["time"]} for event in events]}


def of_the_page(page):
    return {"user": page["user"], "time": page["time"]}


SHAPES = {
    "GA4": ga4,
    "Segment": segment,
    "Metarank": metarank,
    "sessions": session,
    "parallel lists": lambda page: [page],
    "a list of the clicked": lambda page: [
        of_the_page(page) | {"items": page["items"], "clicked_items": clicked(page)}
    ],
    "records with clicks": lambda page: [
        of_the_page(page) | {"shown": [{"sku": item, "clicked": item in clicked(page)} for item in page["items"]]}
    ],
}


def records_of(shape):
    return [record for page in PAGES for record in SHAPES[shape](page)]


def as_table(records):
    return pa.Table.from_struct_array(pa.array(records))


def assert_is_the_plain_log(found):
    plain = load(LOG)
    assert counts(found) == counts(plain)
    assert np.array_equal(found.events["position"], plain.events["position"])
    assert np.array_equal(found.visits.time, plain.visits.time)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("container", ["jsonl", "jsonl in small blocks", "json", "parquet", "pandas", "arrow"])
def test_each_item_gets_its_own_row(shape, container, tmp_path, monkeypatch):
    records = records_of(shape)
    source = tmp_path / f"events.{container.split()[0]}"
    if "small blocks" in container:
        monkeypatch.setattr(json_lines, "_BLOCK", 900)
    if container.startswith("json"):
        source.write_text(json.dumps(records) if container == "json" else "\n".join(map(json.dumps, records)))
    elif container == "parquet":
        pa.parquet.write_table(as_table(records), source, row_group_size=100)
    else:
        source = pd.DataFrame(records) if container == "pandas" else as_table(records)
    found = load(source)
    assert_is_the_plain_log(found)
    assert_is_the_plain_log(load(source, schema=found.schema.roles))


@pytest.mark.parametrize("spell", [str, json.dumps, np.array, "|".join, ", ".join, lambda ids: f"{{{','.join(ids)}}}"])
def test_lists_that_a_csv_file_spells_out(spell, tmp_path):
    rows = [of_the_page(page) | {"items": spell(page["items"]), "clicked": spell(clicked(page))} for page in PAGES]
    pd.DataFrame(rows).to_csv(tmp_path / "pages.csv", index=False, sep=";")
    assert_is_the_plain_log(load(tmp_path / "pages.csv"))


def test_records_that_a_csv_file_spells_out(tmp_path):
    pd.DataFrame(records_of("GA4")).to_csv(tmp_path / "events.csv", index=False)
    found = load(tmp_path / "events.csv")
    assert_is_the_plain_log(found)
    assert_is_the_plain_log(load(tmp_path / "events.csv", schema=found.schema.roles))


@given(st.lists(st.text("ab7 ,|'\"é[", min_size=1, max_size=4).map(str.strip).filter(bool), max_size=4))
def test_any_ids_survive_json_and_python(ids):
    assert parse_list(json.dumps(ids)) == parse_list(str(ids)) == ids


def test_a_record_without_items_is_left_out_and_counted():
    found = load(pd.DataFrame([*PAGES, of_the_page(PAGES[0]) | {"items": [], "clicks": []}]))
    assert counts(found) == counts(load(LOG)) and said(found, "1 record without an item")


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda page: {"clicks": max(page["clicks"])}, {}, "which of the record's items earned it"),
        (lambda page: {"revenue": 9.5 * max(page["clicks"])}, {"reward": "revenue"}, "which of the record's items"),
        (lambda page: {"item_id": "k0"}, {}, "both an item in 'item_id' and a list in 'items'"),
        (lambda page: {"clicks": ["x", 0, 0]}, {}, "row 0, column 'clicks': 'x'"),
    ],
)
def test_what_a_list_leaves_open_is_refused(change, settings, message):
    with pytest.raises(InputError, match=message):
        load(pd.DataFrame([page | change(page) for page in PAGES]), **settings)


def test_a_list_of_some_items_under_an_unknown_name_is_asked_about():
    pages = pd.DataFrame([of_the_page(page) | {"items": page["items"], "hits": clicked(page)} for page in PAGES])
    with pytest.raises(InputError, match="--column click=hits"):
        load(pages)
    assert load(pages, ignore="hits").kind == "interactions"


@pytest.mark.parametrize(("length", "message"), [(10_001, "lists 10,001 items in one record"), (5_000_000, "16 MB")])
def test_a_list_past_the_limit_is_refused_before_the_rest_is_read(length, message, tmp_path, monkeypatch):
    monkeypatch.setattr(json_lines, "_BLOCK", 1_000)
    (tmp_path / "a.jsonl").write_text(json.dumps({"user": 1, "items": ["k"] * length}) + "\nnever reached")
    with pytest.raises(InputError, match=rf"a\.jsonl, line 1 .*{message}"):
        load(tmp_path / "a.jsonl")


@pytest.mark.parametrize("ids", [[2**64 - 1, 2**64 - 2], ["2026-01-01", "2026-01-02"], [7, "007"]])
def test_json_ids_stay_as_they_are_written(ids, tmp_path):
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"user": 1, "items": [{"id": item}]}) + "\n" for item in ids))
    assert set(load(tmp_path / "a.jsonl").items["item"]) == set(map(str, ids))


def test_json_that_is_nested_too_deeply_is_refused(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"item": 1, "x": ' + "[" * 200_000 + "]" * 200_000 + "}")
    with pytest.raises(InputError, match="nested too deeply"):
        load(tmp_path / "a.jsonl")
