import json
import random
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import replay
from bandits import Bandit, Random
from replay.datasets.loading import Loader
from replay.io import json_lines
from replay.io.fields import MAX_RARE_FIELDS
from replay.io.lists_in_text import parse_list
from replay.io.reading import Wanted, read_table
from replay.logged.build import logged_data
from replay.schema.needs import Needs
from tlbandit.errors import InputError

AWKWARD = Path(__file__).parents[1] / "stored/2/awkward.jsonl"
EVERYTHING = Wanted(["item"], others=True)


def load(path, **needs):
    return Loader(needs=Needs(personal=True, **needs)).load(path)


def logged(path):
    dataset = load(path)
    return logged_data(dataset, dataset.visits.roles)


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def decision(number, item="a", **fields):
    line = {"decision_id": f"{number:032x}", "time": "2026-01-01T00:00:00", "item": item, "position": 1}
    return line | {"propensity": 0.5, "exact": True, "reward": number % 2, "eligible": 2, "tlbandit_log": 2} | fields


def test_a_log_with_a_cut_emoji_and_an_empty_id():
    assert "9 impressions, 3 clicks" in replay.estimate(AWKWARD).attrs["notes"][0]
    dataset = load(AWKWARD)
    assert dataset.items["item"].tolist() == ['""', "a", "b"]
    assert dataset.visits.attributes["query"].names.tolist() == ["cut \ufffd", "whole"]


@pytest.mark.parametrize(
    ("spelt", "read"),
    [
        (r"a\ud83d", "a\ufffd"),
        (r"\uDE00\uD83D", "\ufffd\ufffd"),
        (r"\ud83d\ud83d\ude00", "\ufffd😀"),
        (r"\\ud83d", r"\ud83d"),
        (r"\\\ud83d", "\\\ufffd"),
        (r"\\ud83d\ude00", "\\ud83d\ufffd"),
    ],
)
@pytest.mark.parametrize("layout", ["{}\n", "[{}]"])
def test_half_a_character_is_replaced_in_any_json(tmp_path, spelt, read, layout):
    path = tmp_path / "log.json"
    path.write_text(layout.format(f'{{"item": "{spelt}", "x{spelt}": ["{spelt}"]}}'))
    table = read_table(path, EVERYTHING)
    assert table.text("item")[0] == table.text(f"x{read}")[0] == read
    assert parse_list(f'["{spelt}"]') == [read]


def test_any_id_is_the_same_item_in_a_decision_its_click_and_the_lists(tmp_path):
    ids = ["", "NA", "null", "None", "nan", "item", "#N/A", "#REF!", "1.2e+15", "a|b", "[x", "{y}", "cut\ud83d"]
    names = ['""', *ids[1:-1], "cut\ufffd"]
    bandit = Bandit(Random(), [*ids, "  ", "z"], seed=0).log_to(path := tmp_path / "log.jsonl")
    for item in [*ids, "  "]:
        bandit.click(bandit.decide(among=[item, "z"], exclude=["z"]).id, item)
        bandit.decide(among=[item, "z"], exclude=[item])
    data = logged(path)
    assert data.item_ids[data.item[data.reward > 0]].tolist() == [*names, '""']
    allowed = data.eligibility.table(np.arange(len(data)))
    assert np.array_equal(allowed, np.eye(data.item_count, dtype=bool)[data.item])
    assert np.all(data.eligibility.candidates.lengths == 2)


def test_a_decision_without_an_item_is_refused(tmp_path):
    with pytest.raises(InputError, match="line 2, column 'item'"):
        load(write(tmp_path / "log.jsonl", [decision(0), decision(1, None)]))


@pytest.mark.parametrize("first", [0, 1])
def test_an_attribute_named_like_the_time_does_not_replace_it(tmp_path, monkeypatch, first):
    monkeypatch.setattr(json_lines, "_BLOCK", 100)
    lines = [({"tíme": row} if row % 2 == first else {}) | decision(row) for row in range(4)]
    assert load(write(tmp_path / "log.jsonl", lines)).visits.time.tolist() == [1_767_225_600] * 4


def test_lists_keep_their_order_and_equal_ones_are_shared(tmp_path, monkeypatch):
    monkeypatch.setattr(json_lines, "_BLOCK", 100)
    lists = [["b", "unseen", "b", "a"], None, ["a", "b"], ["b", "unseen", "b", "a"]]
    lines = [decision(number, "ab"[number % 2], among=among) for number, among in enumerate(lists)]
    first_format = decision(4, among="friends", tlbandit_log=1)
    path = write(tmp_path / "log.jsonl", [*lines, first_format])
    candidates = logged(path).eligibility.candidates
    assert candidates.list_of.tolist() == [1, 2, 0, 1, 2]
    assert candidates.ranks.toarray().tolist() == [[1, 2], [3, 1], [0, 0]]
    assert load(path, visitors=True).visitors["among"].tolist() == ["", "", "", "", "friends"]


def test_an_entry_of_a_long_list_takes_few_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(json_lines, "_BLOCK", 100_000)
    rng = random.Random(0)
    items = [f"s{number:05}" for number in range(2_000)]
    lists = [rng.sample(items, 1_000) for _ in range(300)]
    path = write(tmp_path / "log.jsonl", (decision(row, among[0], among=among) for row, among in enumerate(lists)))
    tracemalloc.start()
    try:
        dataset = Loader(encoding="utf-8").load(path)
        logged_data(dataset, dataset.visits.roles)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 40_000 * len(lists)


MAPS = {
    "nested": (lambda row: {"views": {f"sku-{row}": 2, f"sku-{row}b": 1, f"hit-{row % 3}": 1}}, "'views'"),
    "top": (lambda row: {f"sku-{row}": 2}, "its records"),
    "in a list": (lambda row: {"views": [{f"sku-{row}": 2}]}, "'views'"),
    "of records": (lambda row: {"views": {f"sku-{row}": {"price": 2}}}, "'views'"),
    "of maps": (lambda row: {"views": {f"shop-{row % 40}": {f"sku-{row // 40}": 2}}}, "'views.shop-"),
}


@pytest.mark.parametrize("shape", MAPS)
@pytest.mark.parametrize("is_decision_log", [True, False])
def test_a_map_keyed_by_ids_is_left_out_with_a_remark(tmp_path, shape, is_decision_log):
    visitor, owner = MAPS[shape]
    lines = [decision(row) if is_decision_log else {"item": "a"} for row in range(2_000)]
    records = (line | visitor(row) | {"geo": {"city": "Porto"}} for row, line in enumerate(lines))
    table = read_table(write(tmp_path / "log.jsonl", records), Wanted(["item"], others=True, opens_lists=True))
    assert len(table.all_headers) < (2 * MAX_RARE_FIELDS if shape == "of maps" else 15)
    assert table.text("geo.city").tolist() == ["Porto"] * len(lines)
    assert f"keys of {owner}" in table.remarks[0]


@pytest.mark.parametrize("line", [decision(0), {"item": "a"}])
def test_a_map_is_noticed_across_many_small_files(tmp_path, line):
    files = [
        write(tmp_path / f"{part}.jsonl", (line | {"views": {f"sku-{part}-{row // 2}": 1}} for row in range(40)))
        for part in range(50)
    ]
    table = read_table(files, EVERYTHING)
    assert len(table) == 2_000
    assert len(table.all_headers) < 2 * MAX_RARE_FIELDS + 20


def test_one_huge_map_gives_the_other_rows_no_columns(tmp_path):
    first = {"item": "a", "views": {f"sku-{number}": 1 for number in range(5_000)}}
    table = read_table(write(tmp_path / "log.jsonl", [first, *[{"item": "b"}] * 100]), EVERYTHING)
    assert table.all_headers == ["item", "views"]


def test_rare_fields_that_matter_survive_among_ids(tmp_path):
    lines = [decision(row, "ab"[row % 3 > 0], **{f"sku-{row}": 1}) for row in range(1_000)]
    lines[500] |= {"among": ["b", "a"], "exclude": ["a"], "tlbandit_later": 1, "coupon": "x", "cart": {"size": 3}}
    path = write(tmp_path / "log.jsonl", lines)
    assert "tlbandit_later" in read_table(path, EVERYTHING).columns
    dataset = Loader({"context": "coupon"}, needs=Needs(attributes=["cart.size"])).load(path)
    assert {"coupon", "cart.size"} <= dataset.visits.attributes.keys()
    assert dataset.visits.candidates.list_of[500] == dataset.visits.excluded.list_of[500] == 0
    assert "keys of its records" in " ".join(dataset.notes)


@pytest.mark.parametrize("line", [decision(0), {"item": "a"}])
def test_a_wide_record_and_a_few_rare_fields_are_no_map(tmp_path, line):
    wide = {"features": {f"f{number}": number for number in range(500)}}
    table = read_table(write(tmp_path / "log.jsonl", (line | wide | {f"r{n}": n} for n in range(60))), EVERYTHING)
    assert len(table.all_headers) == len(line) + 500 + 60
    assert not table.remarks


def test_arrow_joins_slices_whose_fields_differ(monkeypatch):
    monkeypatch.setattr(json_lines, "_SLICE", 1)
    records = [{"a": {"x": 1}, "l": []}, {"a": {"y": "2026-01-01", "x": 0.5}, "l": [{"k": 1}]}, {"l": [{"m": "z"}]}]
    parser = json_lines._ArrowParser(json_lines.FieldChooser(EVERYTHING))
    table = parser.parse("\n".join(map(json.dumps, records)))
    assert table["a"].to_pylist() == [{"x": 1, "y": None}, {"x": 0.5, "y": "2026-01-01"}, None]
    assert table["l"].to_pylist() == [[], [{"k": 1, "m": None}], [{"k": None, "m": "z"}]]


TEXT = st.text(st.characters(exclude_categories=()) | st.sampled_from('\ud83d\ude00\\"{}[]|, \n\0'), max_size=5)
TAKEN_NAMES = [
    *decision(0),
    *("among", "exclude", "page_id", "tlbandit_store", "visitor.item", "visitor", "ítem", "reward:float", "time:token"),
    *("user", "User", "user_id", "session_id", "timestamp", "hour", "candidates", "variant", "weight", "category"),
    *("a", "A", "a.a", " a", ""),
]
NAMES = st.sampled_from(TAKEN_NAMES) | TEXT
LEAVES = st.none() | st.booleans() | st.floats() | st.integers(-(10**400), 10**400) | st.integers(0, 3) | TEXT
VALUES = st.recursive(LEAVES, lambda parts: st.lists(parts) | st.dictionaries(NAMES, parts), max_leaves=4)


@given(
    items=st.lists(TEXT | st.sampled_from(["NA", "null", "item", "#N/A"]), min_size=2, max_size=4, unique=True),
    visits=st.lists(st.tuples(st.dictionaries(NAMES, VALUES, max_size=4), st.booleans()), min_size=1, max_size=5),
    torn_share=st.floats(0, 1),
    block=st.sampled_from([json_lines._BLOCK, 1_000]),
)
@example(["a", "b"], [({"a": {"tlbandit_log": 2}}, True)], 0.5, 1_000)
@example(["", " "], [({"ítem": 1, "user": 1, "User": [{"a": 1}], "time:token": 5}, True)] * 2, 0.0, 1_000)
def test_whatever_a_bandit_logs_reads_back(items, visits, torn_share, block):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_lines, "_BLOCK", block)
        path = Path(folder) / "log.jsonl"
        bandit = Bandit(Random(), items, seed=0).log_to(path)
        bandit.decide()
        intact_size = path.stat().st_size
        bandit.decide(visitor=visits[0][0])
        line_size = path.stat().st_size - intact_size
        kept_size = int(torn_share * (line_size - 1))
        path.write_bytes(path.read_bytes()[: intact_size + kept_size])
        impressions = 1 + (kept_size == line_size - 1)  # A line that lacks only its end is whole.
        for visitor, is_clicked in visits:
            page = bandit.decide_many(2, among=items, visitor=visitor)
            page.append(bandit.decide(exclude=items[:1], visitor=visitor))
            impressions += len(page)
            if is_clicked:
                bandit.click(page[1].id, page[1].item)
        data = logged(path)
    assert len(data) == impressions
    assert data.reward.sum() == sum(is_clicked for _, is_clicked in visits)
    assert data.eligibility.allows(np.arange(len(data))[-3:-1], data.item[-3:-1]).all()
