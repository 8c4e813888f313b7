"""Generates a catalogue and its ratings, so that every command can be tried without data."""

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
_USERS = 3_000
_ITEMS = 1_200
_SEED = 2017
# An item's appeal is multiplied by one of these, depending on whether its theme is the user's favourite.
_FAVOURITE_AFFINITY = 3.0
_OTHER_AFFINITY = 0.7


def generate(with_visitors: bool) -> Raw:
    """Return synthetic ratings of a catalogue with titles, categories and synopses. Every call gives the same data.

    The items' popularity is log-normal, and each user prefers one theme. If `with_visitors`, the users also have an
    age, which predicts their favourite theme, and a device, which predicts nothing.
    """
    rng = np.random.default_rng(_SEED)
    themes = list(_THEMES)
    vocabularies = [words.split() for words in _THEMES.values()]
    theme_shares = rng.dirichlet(np.full(len(themes), 12.0))
    theme = rng.choice(len(themes), _ITEMS, p=theme_shares)
    rows = []
    for number, main_theme in enumerate(theme):
        second_theme = rng.integers(len(themes))
        words = [
            *rng.choice(vocabularies[main_theme], 9),
            *rng.choice(vocabularies[second_theme], 2),
            *rng.choice(_COMMON.split(), 4),
        ]
        title = f"The {words[0]} and the {words[-1]} ({1970 + number % 55})"
        categories = dict.fromkeys([themes[main_theme], themes[second_theme]])
        synopsis = " ".join(rng.permutation(words)) + "."
        rows.append((str(number + 1), title.title(), "|".join(categories), synopsis))
    theme_effect = rng.normal(-4.3, 0.55, len(themes))
    item_effect = rng.normal(0, 1.05, _ITEMS)
    appeal = np.exp(theme_effect[theme] + item_effect)
    favourite = rng.integers(len(themes), size=(_USERS, 1))
    affinity = np.where(favourite == theme, _FAVOURITE_AFFINITY, _OTHER_AFFINITY)
    activity = rng.lognormal(0, 0.5, (_USERS, 1))
    probability = -np.expm1(-appeal * affinity * activity)
    user, item = np.nonzero(rng.random(probability.shape) < probability)
    values = {
        "rating": np.clip(np.round(rng.normal(3.3 + 0.25 * affinity[user, item], 1.0)), 1, 5),
        "time": 1.7e9 + rng.permutation(len(user)) * 60.0,
    }
    items = pd.DataFrame(rows, columns=["item", "title", "category", "text"])
    raw = Raw(NAME, "interactions", Ids.of(item + 1), Ids.of(user + 1), values, [(NAME, items)])
    if with_visitors:
        attributes = {
            "user": np.arange(_USERS) + 1,
            "age": 18 + 6 * favourite[:, 0] + rng.integers(12, size=_USERS),
            "device": rng.choice(["phone", "tablet", "desktop"], _USERS),
        }
        raw.users = NAME, pd.DataFrame(attributes).astype("str")
    raw.notes.append("This data is synthetic: it shows how the tool works, and says nothing about real visitors.")
    return raw
