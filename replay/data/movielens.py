"""MovieLens folders as GroupLens ships them."""

from pathlib import Path

import pandas as pd

from .columns import Wanted
from .dataset import keyed_frame
from .fixed_formats import read_fields
from .reading import read_table
from .table import Table

RATINGS_FILES = ("ratings.dat", "u.data", "ratings.csv")

_GENRES_100K = [
    *("unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime", "Documentary", "Drama"),
    *(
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
    ),
]


def read_ratings(folder: Path, wanted: Wanted) -> Table:
    roles = [
        role if role in (*wanted.required, *wanted.optional) else "" for role in ("user", "item", "rating", "time")
    ]
    if (folder / "ratings.dat").exists():
        return read_fields(folder / "ratings.dat", "::", roles, encoding="latin-1")
    if (folder / "u.data").exists():
        return read_fields(folder / "u.data", "\t", roles, encoding="latin-1")
    return read_table(folder / "ratings.csv", wanted)


def read_movies(folder: Path) -> list[tuple[str, pd.DataFrame]]:
    """The folder's item table, if it has one, with the films' tags."""
    if (path := folder / "u.item").exists():
        roles = ["item", "title", "", "", "", *_GENRES_100K]
        movies = keyed_frame(read_fields(path, "|", roles, encoding="latin-1"), "item")
        genres = movies[_GENRES_100K[1:]] == "1"
        movies = movies[["item", "title"]].assign(category=["|".join(genres.columns[row]) for row in genres.to_numpy()])
    elif (path := folder / "movies.dat").exists():  # Latin-1 in the 1M release, UTF-8 in the 10M
        movies = keyed_frame(read_fields(path, "::", ["item", "title", "category"]), "item")
    elif (path := folder / "movies.csv").exists():
        movies = keyed_frame(read_table(path, Wanted(["item"], ["title", "category"], others=True)), "item")
    else:
        return []
    if "category" in movies:
        movies = movies.replace("(no genres listed)", "")
    tags = None
    if (folder / "tags.dat").exists():
        tags = read_fields(folder / "tags.dat", "::", ["", "item", "tags", ""])
    elif (folder / "tags.csv").exists():
        tags = read_table(folder / "tags.csv", Wanted(["item", "tags"]), may_be_empty=True)
    if tags:
        movies["tags"] = movies["item"].map(commonest_tags(tags.text("item"), tags.text("tags"))).fillna("")
    return [(str(path), movies)]


def read_users(folder: Path) -> tuple[str, pd.DataFrame] | None:
    """Postcodes are left out: they all but name the user."""
    if (path := folder / "u.user").exists():
        return str(path), keyed_frame(read_fields(path, "|", ["user", "age", "gender", "occupation", ""]), "user")
    if (path := folder / "users.dat").exists():
        users = keyed_frame(read_fields(path, "::", ["user", "gender", "age", "occupation", ""]), "user")
        return str(path), users.assign(occupation="#" + users["occupation"])  # a code, not a quantity
    return None


def commonest_tags(items: pd.Series, tags: pd.Series, most: int = 30) -> pd.Series:
    """Each item's tags, joined by `|`, the most often given first."""
    counts = pd.DataFrame({"item": items, "tag": tags.str.lower()}).groupby(["item", "tag"]).size()
    ranked = counts.sort_values(ascending=False, kind="stable").reset_index().groupby("item").head(most)
    return ranked.groupby("item")["tag"].agg("|".join)
