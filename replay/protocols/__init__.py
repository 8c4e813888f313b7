"""The registry of evaluation protocols. A protocol is a way to evaluate a policy on one kind of data."""

from collections.abc import Sequence

from tlbandit.errors import InputError, suggest

from ..schema.dataset import Dataset
from ..settings import Settings
from ..simulate.protocol import CONTEXT, Protocol
from .interactions import Interactions
from .labels import Labels
from .log import Log
from .online import Online
from .personal import Personal
from .published import PublishedInteractions, PublishedLog
from .single_pass import SinglePass
from .top_n import TopN

# For each kind of data, the default is the first protocol here that reads it.
PROTOCOLS = (Interactions, Log, Online, Labels, Personal, TopN, SinglePass, PublishedInteractions, PublishedLog)


def candidates(name: str | None) -> list[type[Protocol]]:
    """Return the protocol classes called `name`, at most one for each kind of data, or each kind's default for None.

    An unknown name raises `InputError`.
    """
    # In reversed order, an earlier protocol overwrites a later one that reads the same kind of data.
    by_data_kind = {protocol.reads: protocol for protocol in reversed(PROTOCOLS) if name in (None, protocol.name)}
    if not by_data_kind:
        raise InputError(f"unknown protocol {name!r}: {suggest(name or '', _names(PROTOCOLS), 'protocols')}")
    return list(by_data_kind.values())


def make_protocol(dataset: Dataset, settings: Settings) -> Protocol:
    """Return the protocol that the settings name, or else the default for this data, set up for the data set.

    Raises:
        InputError: If the protocol does not apply to this kind of data, or does not take a setting that was given.
    """
    applicable = [protocol for protocol in candidates(settings.protocol) if protocol.reads == dataset.kind]
    if not applicable:
        raise InputError(
            f"--protocol {settings.protocol} does not apply to {dataset.name}; leave it out to get the one that does"
        )
    chosen = applicable[0]
    all_options = dict.fromkeys(option for protocol in PROTOCOLS for option in protocol.options)
    for option in all_options:
        if option not in chosen.options and getattr(settings, option) != Settings.model_fields[option].default:
            takers = ", ".join(_names([protocol for protocol in PROTOCOLS if option in protocol.options]))
            flag = option.removesuffix("s") if option in CONTEXT else option.replace("_", "-")
            raise InputError(
                f"--{flag} does not apply to {dataset.name} under --protocol {chosen.name}; it is for {takers}"
            )
    return chosen(dataset, settings)


def _names(protocols: Sequence[type[Protocol]]) -> list[str]:
    """Return the distinct names of the `protocols`, in order."""
    return list(dict.fromkeys(protocol.name for protocol in protocols))
