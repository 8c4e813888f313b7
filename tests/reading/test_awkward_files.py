"""Tests files whose quoting or missing IDs are easy to misread."""

import numpy as np
import pandas as pd
import pytest

from replay.datasets.loading import Loader
from replay.io import delimited
from replay.io.columns import Wanted
from replay.io.reading import read_table
from tlbandit import InputError


def read_cells(path, columns):
    """Return the named columns of a file as lists of text."""
    table = read_table(path, Wanted(columns))
    return {column: table.text(column).tolist() for column in columns}


def test_two_multi_line_cells_near_the_top(tmp_path):
    path = tmp_path / "notes.csv"
    path.write_text('user,item,note\n1,a,"x\ny"\n2,b,c\n3,c,"p\nq"\n')
    assert read_cells(path, ["user", "item"]) == {"user": ["1", "2", "3"], "item": ["a", "b", "c"]}


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_multi_line_cells_in_any_row(tmp_path, delimiter):
    rng = np.random.default_rng(0)
    path = tmp_path / "notes.csv"
    for _ in range(10):
        texts = rng.choice(["plain", "two\nlines", "one, two\nand\nthree", 'a "quote"\nhere'], 8)
        frame = pd.DataFrame({"user": list("12345678"), "item": list("abcdefgh"), "text": texts})
        frame.to_csv(path, sep=delimiter, index=False)
        assert read_cells(path, list(frame)) == frame.to_dict("list")


def test_inch_marks_do_not_join_the_first_row_to_the_header(tmp_path):
    path = tmp_path / "records.csv"
    path.write_text('user,item,size in "\n1,a,7"\n2,b,12\n')
    assert read_cells(path, ["user", "item"]) == {"user": ["1", "2"], "item": ["a", "b"]}


def test_double_colons_after_a_quoted_cell_that_crosses_a_block(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_FIRST_BLOCK", 200)
    monkeypatch.setattr(delimited, "_BLOCK", 200)
    rng = np.random.default_rng(0)
    users = [str(user) for user in range(200)]
    items = rng.choice(list("abc"), len(users)).tolist()
    texts = ["plain"] * len(users)
    texts[50] = "\n".join(["a line"] * 60)  # It is longer than a block, so a block must end inside it.
    rows = [f'{user}::{item}::"{text}"\n' for user, item, text in zip(users, items, texts, strict=True)]
    path = tmp_path / "ratings.dat"
    path.write_text("user::item::text\n" + "".join(rows))
    assert read_cells(path, ["user", "item", "text"]) == {"user": users, "item": items, "text": texts}


def test_double_colons_inside_a_quoted_cell(tmp_path):
    (tmp_path / "a.dat").write_text('user::item\n1::"std::map"\n2::b\n')
    assert read_cells(tmp_path / "a.dat", ["item"]) == {"item": ["std::map", "b"]}


@pytest.mark.parametrize("placeholder", ["", "guest"])
@pytest.mark.parametrize("anonymous_event", ["click", "impression"])
def test_a_stream_in_which_one_side_of_the_join_is_all_anonymous(tmp_path, anonymous_event, placeholder):
    rng = np.random.default_rng(0)
    shown = pd.DataFrame({"user": rng.integers(50, size=300).astype(str), "item": rng.integers(5, size=300)})
    stream = pd.concat([shown.assign(event="impression"), shown[:60].assign(event="click")], ignore_index=True)
    stream.loc[stream["event"] == anonymous_event, "user"] = placeholder
    stream.to_csv(tmp_path / "events.csv", index=False)
    with pytest.raises(InputError, match=f"every '{anonymous_event}' is from a visitor who is not known"):
        Loader().load(tmp_path / "events.csv")
