import pandas as pd

from replay.io.reading import Wanted, read_table


def test_text_that_repeats_is_held_once_and_reads_the_same(tmp_path):
    devices = ["a" * 40, "b" * 40, ""] * 10_000
    pd.DataFrame({"item": 1, "device": devices}).to_csv(path := tmp_path / "log.csv", index=False)
    table = read_table(path, Wanted(("item",), others=True))
    assert table.text("device").tolist() == devices
    assert sum(column.nbytes for column in table.columns.values()) < 12 * len(devices)
