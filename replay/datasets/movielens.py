"""Reads MovieLens folders in the formats in which GroupLens publishes them."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from ..io.columns import Wanted
from ..io.delimited import Layout
from ..io.table import Table
from ..schema.dataset import keyed_frame

Read = Callable[..., Table]  # This is a function that reads a table, with the signature of `Loader.read`.
RATINGS_FILES = ("ratings.dat", "u.data", "ratings.csv")

_RATINGS = ("user", "item", "rating", "time")
# These are the genres of the 100K release, in the order of their 0/1 columns in `u.item`.
_GENRES_100K = [
    "unknown",
    "Action",
    "Adventure",
    "Animation",
    "Children's",
    "Comedy",
    "Crime",
    "Documentary",
    "Drama",
    "Fantasy",
    "Film-Noir",
    "Horror",
    "Musical",
    "Mystery",
    "Romance",
    "Sci-Fi",
    "Thriller",
    "War",
    "Western",
]


def layout_of(path: Path) -> Layout | None:
    """Return the layout of a MovieLens ratings file that has no header, or None for any other file.

    Only the file's name is used, so the file is recognised outside its folder too.
    """
    if re.fullmatch(r"u\.data|u[1-5ab]\.(base|test)", path.name):
        return Layout("\t", _RATINGS)
    return Layout("::", _RATINGS) if path.name == "ratings.dat" else None


def read_fields(
    read: Read, path: Path, delimiter: str, names: Sequence[str], encoding: str | None = None, has_header: bool = False
) -> Table:
    """Read a published file of unquoted, delimited cells into a table whose columns are called `names`.

    A column named "" is skipped. If `has_header`, the file's first line is dropped.
    """
    return read(path, Wanted([], others=True), layout=Layout(delimiter, names, has_header, encoding))


def read_movies(folder: Path, read: Read) -> list[tuple[str, pd.DataFrame]]:
    """Return a list of one pair, the path and the table of a MovieLens folder's films, or [] if it has no such file.

    The table has a row for each film: its `item` ID, `title`, genres as `category`, and `tags` if the folder has any.
    """
    if (path := folder / "u.item").exists():
        table = read_fields(read, path, "|", ["item", "title", "", "", "", *_GENRES_100K], "latin-1")
        movies = keyed_frame(table, "item")
        genres = movies[_GENRES_100K[1:]] == "1"
        categories = ["|".join(genres.columns[row]) for row in genres.to_numpy()]
        movies = movies[["item", "title"]].assign(category=categories)
    elif (path := folder / "movies.dat").exists():
        # The 1M release, which has a file of users, is in Latin-1. The 10M release has none, and is in UTF-8.
        encoding = "latin-1" if (folder / "users.dat").exists() else None
        movies = keyed_frame(read_fields(read, path, "::", ["item", "title", "category"], encoding), "item")
    elif (path := folder / "movies.csv").exists():
        movies = keyed_frame(read(path, Wanted(["item"], ["title", "category"], others=True)), "item")
    else:
        return []
    tags = None
    if (folder / "tags.dat").exists():
        tags = read_fields(read, folder / "tags.dat", "::", ["", "item", "tags", ""])
    elif (folder / "tags.csv").exists():
        tags = read(folder / "tags.csv", Wanted(["item", "tags"]), may_be_empty=True)
    if tags:
        tags_by_item = commonest_tags(tags.text("item"), tags.text("tags"))
        movies["tags"] = movies["item"].map(tags_by_item).fillna("")
    return [(str(path), movies)]


def read_users(folder: Path, read: Read) -> tuple[str, pd.DataFrame] | None:
    """Return the path and the table of a MovieLens folder's users, or None if it has no such file.

    The table gives each user's age, gender and occupation. Postcodes are left out, because they nearly identify users.
    """
    if (path := folder / "u.user").exists():
        users = keyed_frame(read_fields(read, path, "|", ["user", "age", "gender", "occupation", ""]), "user")
        return str(path), users
    if (path := folder / "users.dat").exists():
        users = keyed_frame(read_fields(read, path, "::", ["user", "gender", "age", "occupation", ""]), "user")
        # The occupation is a numeric code, and the prefix keeps it from being read as a quantity.
        return str(path), users.assign(occupation="#" + users["occupation"])
    return None


def commonest_tags(items: pd.Series, tags: pd.Series, most: int = 30) -> pd.Series:
    """Return a Series, indexed by item, of up to `most` lower-case tags joined by `|`, the most frequent first.

    `items` and `tags` have a row for each time that a tag was given to an item.
    """
    counts = pd.DataFrame({"item": items, "tag": tags.str.lower()}).groupby(["item", "tag"]).size()
    ranked = counts.sort_values(ascending=False, kind="stable").reset_index()
    commonest = ranked.groupby("item").head(most)
    return commonest.groupby("item")["tag"].agg("|".join)
