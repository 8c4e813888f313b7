"""MovieLens folders as GroupLens ships them."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from ..io.columns import Wanted
from ..io.delimited import Layout
from ..io.table import Table
from ..schema.dataset import keyed_frame

Read = Callable[..., Table]  # as `Loader.read`
RATINGS_FILES = ("ratings.dat", "u.data", "ratings.csv")

_RATINGS = ("user", "item", "rating", "time")
_GENRES_100K = [
    *(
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
    ),
    *("Film-Noir", "Horror", "Musical", "Mystery", "Romance", "Sci-Fi", "Thriller", "War", "Western"),
]


def layout_of(path: Path) -> Layout | None:
    """For the files of ratings that have no header, with or without their folder."""
    if re.fullmatch(r"u\.data|u[1-5ab]\.(base|test)", path.name):
        return Layout("\t", _RATINGS)
    return Layout("::", _RATINGS) if path.name == "ratings.dat" else None


def read_fields(
    read: Read, path: Path, delimiter: str, names: Sequence[str], encoding: str | None = None, has_header: bool = False
) -> Table:
    """A published file, whose columns come under the given names."""
    return read(path, Wanted([], others=True), layout=Layout(delimiter, names, has_header, encoding))


def read_movies(folder: Path, read: Read) -> list[tuple[str, pd.DataFrame]]:
    """The folder's item table, if it has one, with the films' tags."""
    if (path := folder / "u.item").exists():
        movies = keyed_frame(
            read_fields(read, path, "|", ["item", "title", "", "", "", *_GENRES_100K], "latin-1"), "item"
        )
        genres = movies[_GENRES_100K[1:]] == "1"
        movies = movies[["item", "title"]].assign(category=["|".join(genres.columns[row]) for row in genres.to_numpy()])
    elif (path := folder / "movies.dat").exists():
        encoding = (
            "latin-1" if (folder / "users.dat").exists() else None
        )  # the 1M release has users, and the 10M is UTF-8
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
        movies["tags"] = movies["item"].map(commonest_tags(tags.text("item"), tags.text("tags"))).fillna("")
    return [(str(path), movies)]


def read_users(folder: Path, read: Read) -> tuple[str, pd.DataFrame] | None:
    """Postcodes are left out: they all but name the user."""
    if (path := folder / "u.user").exists():
        return str(path), keyed_frame(read_fields(read, path, "|", ["user", "age", "gender", "occupation", ""]), "user")
    if (path := folder / "users.dat").exists():
        users = keyed_frame(read_fields(read, path, "::", ["user", "gender", "age", "occupation", ""]), "user")
        return str(path), users.assign(occupation="#" + users["occupation"])  # a code, not a quantity
    return None


def commonest_tags(items: pd.Series, tags: pd.Series, most: int = 30) -> pd.Series:
    """Each item's tags, joined by `|`, the most often given first."""
    counts = pd.DataFrame({"item": items, "tag": tags.str.lower()}).groupby(["item", "tag"]).size()
    ranked = counts.sort_values(ascending=False, kind="stable").reset_index().groupby("item").head(most)
    return ranked.groupby("item")["tag"].agg("|".join)
