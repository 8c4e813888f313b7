import gzip
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay.datasets.loading import Loader
from replay.io.columns import Wanted
from replay.io.reading import read_table
from replay.schema.needs import Needs
from tlbandit import InputError

LOG = pd.DataFrame(
    {
        "item": ["007", "7", "NA", "crème brûlée", "7"],
        "click": [1, 0, 0, 1, 0],
        "propensity": [0.25, 0.125, 0.5, 1.0, 0.001],
        "time": pd.to_datetime(["2024-02-01", "2024-01-02", "2024-01-13", "2024-03-05", "2024-03-04"]),
    }
)
CSV = LOG.to_csv(index=False)
SAVED = {
    "plain.csv": CSV,
    "tabs.tsv": LOG.to_csv(index=False, sep="\t"),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "european.csv": LOG.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y").encode("cp1252"),
    "decomposed.csv": unicodedata.normalize("NFD", CSV),
    "bom.csv": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "unicode.txt": LOG.to_csv(index=False, sep="\t", date_format="%m/%d/%Y %I:%M %p").encode("utf-16"),
    "titled.csv": "Item report, March,,\n\n" + CSV.replace("\n7,", "\n,,,\n  \n7,"),
    "names.csv": CSV.replace("item,click,propensity,time", " Movie_ID ,CLICKED,pscore,Timestamp"),
    "words.csv": LOG.assign(click=["Yes", "no", "FALSE", "true", "N"]).to_csv(date_format="%d %b %Y"),
    "lines.jsonl": LOG.astype({"click": bool}).to_json(orient="records", lines=True, date_format="iso"),
    "spaced.csv": CSV.replace(",", ", ").replace("crème brûlée", '"crème brûlée"'),
    "ragged.csv": CSV.replace("time", "time,note").replace("01-02", "01-02,,,"),
    "sep.csv": "sep=;\n" + CSV.replace(",", ";").replace("\n", "\r"),
    "array.json": LOG.to_json(orient="records", date_format="iso", indent=1),
    "odd [name]*.csv": CSV,
    "columns.parquet": LOG.to_parquet,
    "book.xlsx": lambda path: LOG.to_excel(path, startrow=2, index=False),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_log_as_people_save_it(tmp_path, name):
    content = SAVED[name]
    content(tmp_path / name) if callable(content) else (tmp_path / name).write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    data = Loader(needs=Needs(time=True)).load(tmp_path / name)
    assert data.items["item"][data.events["item"]].tolist() == LOG["item"].tolist()
    assert data.events["click"].tolist() == LOG["click"].tolist()
    assert data.events["propensity"].tolist() == LOG["propensity"].tolist()
    assert np.argsort(data.events["time"]).tolist() == [1, 2, 0, 4, 3]


@given(
    st.lists(st.text("ab7 ,;|\t\"'\n#é", min_size=1, max_size=6).map(str.strip).filter(bool), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
)
def test_any_text_survives(tmp_path_factory, values, separator):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    pd.DataFrame({"item": values, "title": values}).to_csv(path, sep=separator, index=False)
    table = read_table(path, Wanted(["item", "title"]))
    assert table.text("item").tolist() == table.text("title").tolist() == values


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b,2,0.5,2024-01-01", "line 7, column 'click': '2'"),
        ("b,,0.5,2024-01-01", "line 7, column 'click': ''"),
        ("b,1,0,2024-01-01", "line 7, column 'propensity': '0'"),
        ("b,1,NaN,2024-01-01", "line 7, column 'propensity': 'NaN'"),
        (",1,0.5,2024-01-01", "line 7, column 'item': '' is an empty ID"),
        ("b,1", "line 7, column 'time': ''"),
        ("b,1,0.5,soon", "line 7, column 'time': 'soon'"),
        ("b,1,0.5,2024-01-01,extra", r"line \d.*b,1,0.5"),
        ('"b,1,0.5,2024-01-01', "line 7: a quote"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    (tmp_path / "log.csv").write_text(
        f'Title\nitem,click,propensity,time\n\n"a\na",0,0.5,2024-01-01\n,,,\n{row}\nc,0,1,2024-01-02\n'
    )
    with pytest.raises(InputError, match=rf"log\.csv.*({message})"):
        Loader(needs=Needs(time=True)).load(tmp_path / "log.csv")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "user,item,time\n1,a,01/02/2024\n2,b,02/01/2024\n", "day/month or month/day"),
        ("a.csv", 'user,item,rating\n1,a,"1,234"\n2,b,7\n', "thousands separator"),
        ("a.csv", "user,item,item\n1,a,b\n", "more than one column"),
        ("a.csv", "user,item\n1,a\nuser,item\n", "repeats the header"),
        ("a.csv", "1,2,5\n1,3,4\n", "add a header row"),
        ("a.csv", "user,item\n", "no rows"),
        ("a.jsonl", '{"item": "a", "click": 0}\n\n{"item": "b"}\n', "line 3, column 'click'"),
        ("a.jsonl", '{"item": "a", "click": 0}\n{"item": ', "cannot be read"),
        ("a.csv.gz", "not gzip", "cannot be read"),
        ("a.parquet", "not parquet", "cannot be read"),
        ("a.xlsx", "not a workbook", "cannot be read"),
    ],
)
def test_doubtful_and_broken_files(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        Loader(needs=Needs(time=True, ratings=True)).load(tmp_path / name)


def test_columns_and_encodings_can_be_named(tmp_path):
    (tmp_path / "a.csv").write_bytes("Kto,Co,item\n1,Łódź,x\n".encode("cp1250"))
    assert Loader({"user": "kto", "item": "Co"}, "cp1250").load(tmp_path / "a.csv").items["item"].tolist() == ["Łódź"]
    with pytest.raises(InputError, match="no table has a column called 'Cos'"):
        Loader({"user": "kto", "item": "Cos"}, "cp1250").load(tmp_path / "a.csv")


def test_items_follow_the_item_file_and_must_match():
    data = pd.DataFrame({"user": 1, "item": [10, 2, 33, 4]})
    assert Loader().load(data).items["item"].tolist() == ["2", "4", "10", "33"]
    assert Loader().load(data, pd.DataFrame({"id": [33, 5, 10.0]})).items["item"].tolist() == ["33", "10", "2", "4"]
    with pytest.raises(InputError, match=r"only 1 of its 4 item IDs.*'002'"):
        Loader().load(data, pd.DataFrame({"item": ["010", "002", "033", "4"]}))
    with pytest.raises(InputError, match="listed twice"):
        Loader().load(data, pd.DataFrame({"item": [2, 2], "title": ["a", "b"]}))


def test_lastfm_has_tags_for_categories(real_data):
    data = Loader().load(real_data / "lastfm-2k")
    assert (len(data.user_ids), len(data.items), len(data.events["item"])) == (1_892, 17_632, 92_834)
    assert data.items.set_index("title")["category"]["Lady Gaga"].startswith("pop|")
