"""Offline evaluation of bandit policies: `replay.run(...)` is `tlbandit run` for scripts."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tlbandit import InputError

if TYPE_CHECKING:
    from .datasets.shop import Shop
    from .estimating import estimate
    from .exporting import export
    from .running import run
    from .segmenting import segments
    from .studying import Results, study
    from .worlds.world import World

__all__ = ["InputError", "Results", "Shop", "World", "estimate", "export", "run", "segments", "study"]

# Loaded on first use, so that `tlbandit --help` does not wait for pandas and numba.
_HOMES = {
    "run": ".running",
    "World": ".worlds.world",
    "Shop": ".datasets.shop",
    "estimate": ".estimating",
    "export": ".exporting",
    "segments": ".segmenting",
    "study": ".studying",
    "Results": ".studying",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(_HOMES[name], __name__), name)
    return globals()[name]
