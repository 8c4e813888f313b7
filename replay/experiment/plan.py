"""From settings to a plan: the data, the protocol, the cells and their clusterings, all checked."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import cpu_count

from bandits.policies.python import Described
from clustering import Clusters, Method, parse_clustering
from clustering.categories import categories_of
from tlbandit.errors import InputError

from ..protocols import candidates, make_protocol
from ..schema.attributes import typed_values
from ..schema.dataset import LOG, Dataset
from ..schema.events import Needs
from ..schema.features import Inputs
from ..settings import FILE_KEYS, HOW_KEYS, Settings
from ..simulate.cells import Cell, make_cells
from ..simulate.protocol import Protocol
from ..worlds.world import World
from .clusterings import fit_all, name_own

_MOST_ITEMS, _MOST_IMPRESSIONS = 10_000, 20_000_000  # for contextual in a standard comparison


@dataclass(frozen=True)
class Plan:
    settings: Settings  # with every default filled in
    dataset: Dataset
    protocol: Protocol
    cells: list[Cell]
    clusterings: dict[Method, Clusters]

    def stored_settings(self) -> dict[str, Any]:
        """An experiment file that repeats the run from anywhere."""
        stored = self.settings.model_dump(exclude={*HOW_KEYS, *FILE_KEYS}, exclude_none=True)
        stored["policies"] = list(dict.fromkeys(cell.spelling for cell in self.cells))
        for place, name in enumerate(stored["clusters"]):
            if (method := parse_clustering(name)).kind == "own" and method in self.clusterings:
                assignment = zip(self.dataset.items["item"], self.clusterings[method].assignment, strict=True)
                stored["clusters"][place] = {method.setting: dict(assignment)}
        sources = {key: _stored_source(getattr(self.settings, key)) for key in FILE_KEYS}
        return {key: source for key, source in sources.items() if source} | stored


def _stored_source(source: Any) -> Any:
    if isinstance(source, list):
        return list(map(_stored_source, source))
    if not isinstance(source, str | Path | World):
        return None
    path = Path(str(source))
    return str(path.resolve() if path.exists() or re.search(r"[*?[]", str(path)) else path)


def make_plan(settings: Settings, whole_catalogue: bool = False) -> Plan:
    """With `whole_catalogue`, a model that can offer items which no one chose gets those of the item file too."""
    given, own = name_own(settings.clusters or ())
    settings = settings.model_copy(update={"clusters": given or None})
    typed = make_cells(settings.policies or ["random"], settings.clusters or ["none"])  # typos first, before reading
    kinds = candidates(settings.protocol)
    rounds = settings.rounds or kinds[0].default_rounds
    needs = Needs(
        kind=kinds[0].reads if len(kinds) == 1 else None,
        rows_are_choices=len(kinds) == 1 and kinds[0].rows_are_choices,
        time=settings.windows > 1 or any(kind.reads_time(typed) for kind in kinds),
        visitors=settings.segments is not None or any(kind.reads_visitors for kind in kinds),
        personal=any("attributes" in kind.options for kind in kinds),
        attributes=settings.attributes or (),
        all_items=whole_catalogue and any(cell.is_recommender and cell.policy.kind.offers_unchosen for cell in typed),
        item_columns=[cell.method.setting for cell in typed if cell.method.kind == "column"],
    )
    dataset = settings.loader(needs, rounds=rounds).load(
        settings.data, settings.items, settings.text, settings.vectors, settings.users
    )
    fingerprint = dataset.fingerprint()
    if settings.fingerprint not in (None, fingerprint, fingerprint.partition("-")[0]):
        raise InputError(
            f"{dataset.name} is not the data that this experiment file was run on. To use it anyway, name the "
            "data yourself or delete the file's fingerprint"
        )
    if dataset.kind == LOG and settings.protocol == "log" and settings.fingerprint not in (None, fingerprint):
        # An experiment file of format 1, when there was no other way to run a log.
        settings = settings.model_copy(update={"start": settings.start or "cold", "slate": settings.slate or 1})
    protocol = make_protocol(dataset, settings)
    jobs = cpu_count() if settings.jobs in (None, -1) else settings.jobs
    assert jobs is not None
    names = settings.clusters or protocol.default_clusterings(dataset) or _supported(dataset.items, settings.seed)
    policies = settings.policies or [*protocol.default_policies(dataset), *_contextual_if_apt(protocol, settings)]
    cells = make_cells(policies, names, settings.half_life)
    if settings.half_life and not any(cell.forgets for cell in cells):
        raise InputError("--half-life applies to counting policies, such as thompson, and this run has none")
    if settings.segments:
        cells += [replace(cell, segments=settings.segments) for cell in cells if not cell.meets_visitors]
    for cell in cells:
        protocol.check(cell)
    if any(cell.asks for cell in cells):
        inputs = protocol.inputs or Inputs(dataset.items, {})
        described = Described(inputs.ids, None, list(map(typed_values, inputs.features)))
        cells = [replace(cell, described=described) if cell.asks else cell for cell in cells]
    uses_inputs = protocol.inputs and any(cell.asks or cell.is_contextual for cell in cells)
    if not uses_inputs and (settings.attributes is not None or settings.features is not None):
        raise InputError("--attribute and --feature are for the policy contextual, which this run lacks")
    clusterings = fit_all((cell.method for cell in cells if not cell.is_flat), dataset.items, settings.seed, own, jobs)
    filled = {
        "fingerprint": fingerprint,
        "protocol": protocol.name,
        "clusters": names,
        "jobs": jobs,
        "rounds": rounds,
        **protocol.conditions,
    }
    return Plan(settings.model_copy(update=filled), dataset, protocol, cells, clusterings)


def _contextual_if_apt(protocol: Protocol, settings: Settings) -> list[str]:
    """It joins the standard comparison if it has something to go by, and would not make that a long wait."""
    inputs, is_asked = protocol.inputs, settings.attributes is not None or settings.features is not None
    if inputs is None or (settings.clusters and all(parse_clustering(name).shuffled for name in settings.clusters)):
        return []
    impressions = protocol.horizon.impressions * settings.replicates
    if not is_asked and (len(inputs.ids) > _MOST_ITEMS or impressions > _MOST_IMPRESSIONS):
        protocol.notes.append("At this size contextual is slow, and so is left out; --policy contextual runs it.")
        return []
    return ["contextual"] * (is_asked or inputs.says_more_than_a_clustering)


def _supported(items: pd.DataFrame, seed: int) -> list[str]:
    """The clusterings that the catalogue can support."""
    names = ["none"]
    if len({own[0] if own else "" for own in categories_of(items)}) > 1:
        names.append("category")
    count = min(round(math.sqrt(len(items))), 100)
    if "vector" in items:
        names.append(f"vectors:{count}")
    if len(items) >= 50 and any(column in items for column in ("title", "text", "tags")):
        kmeans = Method("kmeans", str(count))
        try:
            fit_all([kmeans], items, seed)
        except InputError:  # too little text
            return names
        names.append(str(kmeans))
    return names
