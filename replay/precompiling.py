"""Compiles the kernels of a default run ahead of time, by making a very short run on each kind of data."""

from collections.abc import Iterator
from typing import Any

from .datasets.ranker_shop import RankerShop
from .datasets.shop import Shop
from .experiment.pipeline import run_pipeline
from .settings import resolve
from .simulate.protocol import DEFAULT_POLICIES

_SHORT_RUN = {"policies": [*DEFAULT_POLICIES, "contextual"], "clusters": "none", "rounds": 20, "replicates": 2}
_VISITS = 2_000  # A log of this many visits has enough clicks for every part of the reward model to be fitted.


def precompile_runs() -> None:
    """Compile and cache what the standard comparison needs on ratings, on click logs and in synthetic worlds."""
    for data_settings in _kinds_of_data():
        run_pipeline(resolve(_SHORT_RUN | data_settings))


def _kinds_of_data() -> Iterator[dict[str, Any]]:
    """Yield the settings of a run on each kind of data that has a simulation loop of its own."""
    yield {}  # These are ratings by users who have attributes.
    yield {"attributes": "none"}
    yield {"data": "world:items=20,attributes=2,lifetime=10"}
    for slots in (1, 3):
        yield {"data": Shop(slots=slots, production="uniform").history(_VISITS)}
    shop = RankerShop()
    for customer in shop.visits(_VISITS):
        shop.show(customer, shop.todays_page(shop.candidates(customer)))
    yield {"data": shop.export(), "history": shop.purchases()}
