"""Ways to evaluate a policy on data: a file for each, and their one registry."""

from collections.abc import Sequence

from tlbandit.errors import InputError, suggest

from ..schema.dataset import Dataset
from ..settings import Settings
from ..simulate.protocol import CONTEXT, Protocol
from .interactions import Interactions
from .log import Log
from .online import Online
from .personal import Personal
from .published import PublishedInteractions, PublishedLog
from .single_pass import SinglePass
from .top_n import TopN

# The first for each kind of data is its default.
PROTOCOLS = (Interactions, Log, Online, Personal, TopN, SinglePass, PublishedInteractions, PublishedLog)


def candidates(name: str | None) -> list[type[Protocol]]:
    """Return the protocols that a run with this `--protocol` could get, at most one for each kind of data."""
    by_kind = {kind.reads: kind for kind in reversed(PROTOCOLS) if name in (None, kind.name)}
    if not by_kind:
        raise InputError(f"unknown protocol {name!r}: {suggest(name or '', _names(PROTOCOLS), 'protocols')}")
    return list(by_kind.values())


def make_protocol(dataset: Dataset, settings: Settings) -> Protocol:
    """Return the protocol for this data, having checked that it takes every setting that was given."""
    kind = next((kind for kind in candidates(settings.protocol) if kind.reads == dataset.kind), None)
    if kind is None:
        raise InputError(
            f"--protocol {settings.protocol} does not apply to {dataset.name}; leave it out to get the one that does"
        )
    for option in dict.fromkeys(option for other in PROTOCOLS for option in other.options):
        if option not in kind.options and getattr(settings, option) != Settings.model_fields[option].default:
            takers = ", ".join(_names([other for other in PROTOCOLS if option in other.options]))
            flag = option.removesuffix("s") if option in CONTEXT else option.replace("_", "-")
            raise InputError(
                f"--{flag} does not apply to {dataset.name} under --protocol {kind.name}; it is for {takers}"
            )
    return kind(dataset, settings)


def _names(kinds: Sequence[type[Protocol]]) -> list[str]:
    return list(dict.fromkeys(kind.name for kind in kinds))
