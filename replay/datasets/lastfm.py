"""The Last.fm folder of HetRec 2011. Artists' tags serve as their categories."""

from pathlib import Path

import pandas as pd

from ..schema.dataset import INTERACTIONS, Raw, keyed_frame
from .movielens import Read, commonest_tags, read_fields

PLAYS_FILE = "user_artists.dat"


def read_lastfm(folder: Path, read: Read) -> Raw:
    """The number of plays is the rating."""
    plays = read_fields(read, folder / PLAYS_FILE, "\t", ["user", "item", "rating"], has_header=True)
    raw = Raw(
        folder.resolve().name, INTERACTIONS, plays.ids("item"), plays.ids("user"), {"rating": plays.numbers("rating")}
    )
    if (path := folder / "artists.dat").exists():
        artists = keyed_frame(read_fields(read, path, "\t", ["item", "title", "", ""], has_header=True), "item")
        if (folder / "user_taggedartists.dat").exists():
            names = read_fields(read, folder / "tags.dat", "\t", ["tag", "name"], has_header=True, encoding="latin-1")
            given = read_fields(
                read, folder / "user_taggedartists.dat", "\t", ["", "item", "tag", "", "", ""], has_header=True
            )
            tags = given.text("tag").map(pd.Series(names.text("name").to_numpy(), names.text("tag")))
            artists["category"] = artists["item"].map(commonest_tags(given.text("item"), tags)).fillna("")
        raw.item_tables.append((str(path), artists))
    return raw
