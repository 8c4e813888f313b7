"""Offline evaluation of bandit policies. `replay.run(...)` does in Python what the `tlbandit run` command does."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tlbandit import InputError

if TYPE_CHECKING:
    from .abtesting import abtest
    from .datasets.ranker_shop import RankerShop
    from .datasets.shop import Shop
    from .estimating import estimate
    from .exporting import export
    from .running import run
    from .segmenting import segments
    from .studying import Results, study
    from .worlds.world import World

__all__ = [
    "InputError",
    "RankerShop",
    "Results",
    "Shop",
    "World",
    "abtest",
    "estimate",
    "export",
    "run",
    "segments",
    "study",
]

# The module that defines each public name. It is imported on first use, so that `tlbandit --help` does not wait for
# pandas and numba.
_DEFINING_MODULES = {
    "run": ".running",
    "World": ".worlds.world",
    "Shop": ".datasets.shop",
    "RankerShop": ".datasets.ranker_shop",
    "abtest": ".abtesting",
    "estimate": ".estimating",
    "export": ".exporting",
    "segments": ".segmenting",
    "study": ".studying",
    "Results": ".studying",
}


def __getattr__(name: str) -> Any:
    """Import and return the public function or class called `name`, and keep it for later look-ups."""
    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(_DEFINING_MODULES[name], __name__)
    globals()[name] = getattr(module, name)
    return globals()[name]
