"""A generated catalogue, so that everything can be tried without data."""

import numpy as np
import pandas as pd

from ..io.table import Ids
from ..schema.dataset import Raw

NAME = "synthetic catalogue"
_THEMES = {
    "Space": "orbit rocket comet galaxy planet pilot station signal asteroid colony gravity telescope",
    "Crime": "detective alibi witness heist verdict motive suspect ransom fraud prison evidence informer",
    "Romance": "wedding letter promise heart dance rival courtship kiss reunion jealousy rose sweetheart",
    "Sea": "harbour sailor tide island storm whale anchor voyage lighthouse reef captain wreck",
    "Cooking": "kitchen recipe spice bakery feast chef harvest market oven vineyard sauce banquet",
    "Sport": "coach league medal sprint stadium referee trophy marathon striker season rookie goal",
    "Fantasy": "dragon wizard quest castle spell goblin crown prophecy sword enchanted giant potion",
    "Music": "melody guitar concert choir rhythm piano ballad drummer orchestra album chorus tour",
}
_COMMON = "journey secret friend family winter city stranger night village summer memory road morning neighbour"
_USERS, _ITEMS = 3_000, 1_200


def generate(with_visitors: bool) -> Raw:
    """Always the same data. Popularity is log-normal, and each user leans to one theme."""
    rng = np.random.default_rng(2017)
    themes, vocabularies = list(_THEMES), [words.split() for words in _THEMES.values()]
    theme = rng.choice(len(themes), _ITEMS, p=rng.dirichlet(np.full(len(themes), 12.0)))
    rows = []
    for number, first in enumerate(theme):
        second = rng.integers(len(themes))
        words = [
            *rng.choice(vocabularies[first], 9),
            *rng.choice(vocabularies[second], 2),
            *rng.choice(_COMMON.split(), 4),
        ]
        title = f"The {words[0]} and the {words[-1]} ({1970 + number % 55})"
        categories = dict.fromkeys([themes[first], themes[second]])
        rows.append((str(number + 1), title.title(), "|".join(categories), " ".join(rng.permutation(words)) + "."))
    appeal = np.exp(rng.normal(-4.3, 0.55, len(themes))[theme] + rng.normal(0, 1.05, _ITEMS))
    favourite = rng.integers(len(themes), size=(_USERS, 1))
    leaning = np.where(favourite == theme, 3.0, 0.7)
    chance = -np.expm1(-appeal * leaning * rng.lognormal(0, 0.5, (_USERS, 1)))
    user, item = np.nonzero(rng.random(chance.shape) < chance)
    values = {
        "rating": np.clip(np.round(rng.normal(3.3 + 0.25 * leaning[user, item], 1.0)), 1, 5),
        "time": 1.7e9 + rng.permutation(len(user)) * 60.0,
    }
    items = pd.DataFrame(rows, columns=["item", "title", "category", "text"])
    raw = Raw(NAME, "interactions", Ids.of(item + 1), Ids.of(user + 1), values, [(NAME, items)])
    if with_visitors:  # age says something about taste, and device nothing
        attributes = {
            "user": np.arange(_USERS) + 1,
            "age": 18 + 6 * favourite[:, 0] + rng.integers(12, size=_USERS),
            "device": rng.choice(["phone", "tablet", "desktop"], _USERS),
        }
        raw.users = NAME, pd.DataFrame(attributes).astype("str")
    raw.notes.append("This data is synthetic: it shows how the tool works, and says nothing about real visitors.")
    return raw
