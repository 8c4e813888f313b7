"""Lists the recommenders by name, and parses a name with settings, such as "svd:10"."""

import math
from dataclasses import dataclass

from tlbandit.errors import InputError

from .art1 import Art1
from .content import Content
from .demographic import Cases, LinUcb, Neural, Tree
from .linear import Ease, Svd
from .model import Model, Popular, Training
from .neighbours import ItemKnn, UserKnn
from .rules import Rules
from .taste import Taste

MODELS: dict[str, type[Model]] = {
    kind.name: kind
    for kind in (Taste, Popular, Ease, Svd, UserKnn, ItemKnn, Content, Rules, Art1, LinUcb, Cases, Tree, Neural)
}


@dataclass(frozen=True)
class ModelChoice:
    """A kind of recommender with the settings that the user gave it, which is ready to be fitted."""

    kind: type[Model]
    settings: tuple[float, ...]

    def check(self, users: int, items: int, has_attributes: bool) -> None:
        """Raise an `InputError` if the data is too large for the model, or lacks user attributes that it needs."""
        if refusal := self.kind.refusal(users, items):
            raise InputError(refusal)
        if self.kind.needs_attributes and not has_attributes:
            raise InputError(
                f"{self.kind.name} needs the users' attributes: give a table of them with --users, or as "
                "`users` in Python"
            )

    def fit(self, training: Training) -> Model:
        """Check that the `training` data suits the model, and return the model fitted to it."""
        user_count, item_count = training.hits.shape
        self.check(user_count, item_count, training.attributes is not None)
        return self.kind.fit(training, *self.settings)


def parse_model(name: str) -> ModelChoice | None:
    """Return the recommender and settings for a `name` such as "svd:10", or None if it names no recommender.

    Invalid settings raise an `InputError`.
    """
    model_name, *setting_texts = name.strip().split(":")
    kind = MODELS.get(model_name.lower())
    if kind is None:
        return None
    if len(setting_texts) > kind.most_settings:
        allowed = f"at most {kind.most_settings}" if kind.most_settings else "no"
        raise InputError(f"policy {name!r}: {kind.name} takes {allowed} settings")
    parse = int if kind.whole_settings else float
    try:
        settings = tuple(map(parse, setting_texts))
    except ValueError:
        settings = None
    if settings is None or not all(0 < setting < math.inf for setting in settings):
        expected = "whole number" if kind.whole_settings else "number"
        raise InputError(f"policy {name!r}: a setting must be a {expected} above 0")
    return ModelChoice(kind, settings)
