"""The Last.fm folder of HetRec 2011. Artists' tags serve as their categories."""

from pathlib import Path

import pandas as pd

from .dataset import Raw, keyed_frame
from .fixed_formats import read_fields
from .movielens import commonest_tags

PLAYS_FILE = "user_artists.dat"


def read_lastfm(folder: Path) -> Raw:
    """The number of plays is the rating."""
    plays = read_fields(folder / PLAYS_FILE, "\t", ["user", "item", "rating"], header=True)
    raw = Raw(
        folder.resolve().name, "interactions", plays.ids("item"), plays.ids("user"), {"rating": plays.numbers("rating")}
    )
    if (path := folder / "artists.dat").exists():
        artists = keyed_frame(read_fields(path, "\t", ["item", "title", "", ""], header=True), "item")
        if (folder / "user_taggedartists.dat").exists():
            names = read_fields(folder / "tags.dat", "\t", ["tag", "name"], header=True, encoding="latin-1")
            given = read_fields(folder / "user_taggedartists.dat", "\t", ["", "item", "tag", "", "", ""], header=True)
            tags = given.text("tag").map(pd.Series(names.text("name").to_numpy(), names.text("tag")))
            artists["category"] = artists["item"].map(commonest_tags(given.text("item"), tags)).fillna("")
        raw.item_tables.append((str(path), artists))
    return raw
