"""Reads the Last.fm data set of HetRec 2011."""

from pathlib import Path

import pandas as pd

from ..schema.dataset import INTERACTIONS, Raw, keyed_frame
from .movielens import Read, commonest_tags, read_fields

PLAYS_FILE = "user_artists.dat"


def read_lastfm(folder: Path, read: Read) -> Raw:
    """Return a Last.fm folder as interactions between users and artists, with the number of plays as the rating.

    If the folder has them, the artists' names serve as their titles, and their commonest tags as their categories.
    """
    plays = read_fields(read, folder / PLAYS_FILE, "\t", ["user", "item", "rating"], has_header=True)
    name = folder.resolve().name
    raw = Raw(name, INTERACTIONS, plays.ids("item"), plays.ids("user"), {"rating": plays.numbers("rating")})
    if (path := folder / "artists.dat").exists():
        artists = keyed_frame(read_fields(read, path, "\t", ["item", "title", "", ""], has_header=True), "item")
        taggings_path = folder / "user_taggedartists.dat"
        if taggings_path.exists():
            names = read_fields(read, folder / "tags.dat", "\t", ["tag", "name"], has_header=True, encoding="latin-1")
            taggings = read_fields(read, taggings_path, "\t", ["", "item", "tag", "", "", ""], has_header=True)
            name_by_tag = pd.Series(names.text("name").to_numpy(), names.text("tag"))
            tags = taggings.text("tag").map(name_by_tag)
            tags_by_artist = commonest_tags(taggings.text("item"), tags)
            artists["category"] = artists["item"].map(tags_by_artist).fillna("")
        raw.item_tables.append((str(path), artists))
    return raw
