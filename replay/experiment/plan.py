"""Planning a run: loading its data, choosing its protocol and cells, and clustering its items."""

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

from ..datasets.history import with_history
from ..datasets.loading import Loader
from ..protocols import candidates, make_protocol
from ..schema.attributes import typed_values
from ..schema.dataset import INTERACTIONS, LOG, Dataset
from ..schema.features import Inputs
from ..schema.needs import Needs
from ..settings import FILE_KEYS, HOW_KEYS, Settings
from ..simulate.cells import Cell, make_cells
from ..simulate.protocol import Protocol
from ..worlds.world import World
from .clusterings import fit_all, name_own

# The policy `contextual` is slow, so the default comparison leaves it out beyond either of these sizes.
_MAX_CONTEXTUAL_ITEMS = 10_000
_MAX_CONTEXTUAL_IMPRESSIONS = 20_000_000  # This counts the simulated impressions of all replicates.

# If the data cannot rank policies, the standard comparison has only the baseline and the policy that needs no tuning.
_UNRANKED_POLICIES = ("random", "hierarchical")

_MAX_DEFAULT_CLUSTERS = 100  # By default, the number of clusters is the square root of the item count, up to this.
_MIN_ITEMS_FOR_KMEANS = 50  # A smaller catalogue is not clustered by its text unless the user asks.
_GLOB_CHARACTER = r"[*?[]"


@dataclass(frozen=True)
class Plan:
    """Everything that a run needs before it starts to simulate, loaded and checked.

    Attributes:
        settings: The run's settings, with the protocol, clusterings, rounds, jobs and data fingerprint filled in, as
            well as any settings that the protocol took from the data.
        dataset: The loaded data.
        protocol: The evaluation protocol, set up for that data.
        cells: The cells to evaluate. Each is one policy with one clustering.
        clusterings: The fitted clusters of each method. A shuffled control uses the entry for its `method.source`.
    """

    settings: Settings
    dataset: Dataset
    protocol: Protocol
    cells: list[Cell]
    clusterings: dict[Method, Clusters]

    def stored_settings(self) -> dict[str, Any]:
        """Return the content of an experiment file that repeats this run from any working directory.

        Paths are made absolute, and a clustering that the user supplied is written out item by item. Inputs that were
        DataFrames are left out, and so are the settings that cannot change a result.
        """
        stored = self.settings.model_dump(exclude={*HOW_KEYS, *FILE_KEYS}, exclude_none=True)
        stored["policies"] = list(dict.fromkeys(cell.spelling for cell in self.cells))
        for index, name in enumerate(stored["clusters"]):
            method = parse_clustering(name)
            if method.kind == "own" and method in self.clusterings:
                assignment = zip(self.dataset.items["item"], self.clusterings[method].assignment, strict=True)
                stored["clusters"][index] = {method.setting: dict(assignment)}
        sources = {key: _stored_source(getattr(self.settings, key)) for key in FILE_KEYS}
        return {key: source for key, source in sources.items() if source} | stored


def _stored_source(source: Any) -> Any:
    """Return a data source as the text, or list of texts, that an experiment file stores, or None for a DataFrame.

    An existing path or a glob pattern is made absolute. The name of a data set or a world is not. None stays None.
    """
    if isinstance(source, list):
        return list(map(_stored_source, source))
    if not isinstance(source, str | Path | World):
        return None
    path = Path(str(source))
    if path.exists() or re.search(_GLOB_CHARACTER, str(path)):
        return str(path.resolve())
    return str(path)


def make_plan(settings: Settings, whole_catalogue: bool = False) -> Plan:
    """Load the data, choose the protocol and the cells, cluster the items, and return all of these as a `Plan`.

    Args:
        settings: The run's validated settings.
        whole_catalogue: Whether to keep the item file's items that no user chose. This applies only if one of the
            policies is a recommender that can offer such items.

    Raises:
        InputError: If the data cannot be read, or the settings do not suit it or each other.
    """
    given_clusterings, custom_clusterings = name_own(settings.clusters or ())
    settings = settings.model_copy(update={"clusters": given_clusterings or None})
    # Parse the names that the user gave first, so that a typo is reported before the data is read.
    protocol_types = candidates(settings.protocol)
    per_user = not protocol_types[0].has_runs
    requested_cells = make_cells(settings.policies or ["random"], settings.clusters or ["none"], per_user=per_user)
    rounds = settings.rounds or protocol_types[0].default_rounds

    needs = _data_needs(settings, protocol_types, requested_cells, whole_catalogue)
    loader = settings.loader(needs, rounds=rounds)
    dataset = loader.load(settings.data, settings.items, settings.text, settings.vectors, settings.users)
    if settings.history is not None:
        dataset = with_history(dataset, _load_history(settings), settings.min_rating)
    fingerprint = dataset.fingerprint()
    format_1_fingerprint = fingerprint.partition("-")[0]
    if settings.fingerprint not in (None, fingerprint, format_1_fingerprint):
        raise InputError(
            f"{dataset.name} is not the data that this experiment file was run on. To use it anyway, name the "
            "data yourself or delete the file's fingerprint"
        )
    is_format_1_experiment = settings.fingerprint not in (None, fingerprint)
    if is_format_1_experiment and dataset.kind == LOG and settings.protocol == "log":
        # When format 1 was written, every run on a log had a cold start and one item on a page.
        settings = settings.model_copy(update={"start": settings.start or "cold", "slate": settings.slate or 1})

    protocol = make_protocol(dataset, settings)
    jobs = cpu_count() if settings.jobs in (None, -1) else settings.jobs
    assert jobs is not None
    if _is_standard_comparison(settings):
        settings = _economise(settings, protocol)
    clustering_names = (
        settings.clusters
        or protocol.default_clusterings(dataset)
        or _supported_clusterings(dataset.items, settings.seed)
    )
    cells = _checked_cells(settings, dataset, protocol, clustering_names)
    methods = [cell.method for cell in cells if not cell.is_flat]
    clusterings = fit_all(methods, dataset.items, settings.seed, custom_clusterings, jobs)
    decided_settings = {
        "fingerprint": fingerprint,
        "protocol": protocol.name,
        "clusters": clustering_names,
        "jobs": jobs,
        "rounds": rounds,
        **protocol.conditions,
    }
    return Plan(settings.model_copy(update=decided_settings), dataset, protocol, cells, clusterings)


def _is_standard_comparison(settings: Settings) -> bool:
    """Return whether the user left it to the run to choose the policies, the clusterings and the replicates."""
    return not (settings.policies or settings.clusters or "replicates" in settings.model_fields_set)


def _economise(settings: Settings, protocol: Protocol) -> Settings:
    """Return the settings of a standard comparison without the simulations that could not change its verdict.

    Cells that are clearly behind stop early. If the data cannot rank policies at all, and the user asked for no
    context, there is only one policy beside the baseline, and `protocol.notes` gets a note.
    """
    changes: dict[str, Any] = {}
    if settings.stop_early is None and protocol.can_stop_early:
        changes["stop_early"] = True
    if not protocol.can_rank and not _asks_for_contextual(settings):
        changes["policies"] = list(_UNRANKED_POLICIES)
        changes["clusters"] = ["none"]
        protocol.notes.append("There are too few rewards to rank policies, so only two ran; --policy runs any other.")
    return settings.model_copy(update=changes)


def _load_history(settings: Settings) -> Dataset:
    """Return the choices in the history file. Its columns have the usual names, or those that `--column` gives."""
    has_ratings = settings.min_rating is not None
    needs = Needs(kind=INTERACTIONS, rows_are_choices=True, time=True, ratings=has_ratings, is_history=True)
    named = {role: name for role, name in settings.columns.items() if role in ("user", "item")}
    try:
        return Loader({}, settings.encoding, (), needs).load(settings.history)
    except InputError:
        if not named:
            raise
    return Loader(named, settings.encoding, (), needs).load(settings.history)


def _data_needs(
    settings: Settings, protocol_types: list[type[Protocol]], cells: list[Cell], whole_catalogue: bool
) -> Needs:
    """Return what must be read from the data so that `cells` can run under any of the `protocol_types`."""
    only_protocol = protocol_types[0] if len(protocol_types) == 1 else None
    return Needs(
        kind=only_protocol.reads if only_protocol else None,
        rows_are_choices=only_protocol is not None and only_protocol.rows_are_choices,
        time=settings.windows > 1 or any(protocol.reads_time(cells) for protocol in protocol_types),
        visitors=settings.segments is not None or any(protocol.reads_visitors for protocol in protocol_types),
        personal=any("attributes" in protocol.options for protocol in protocol_types),
        attributes=settings.attributes or (),
        all_items=whole_catalogue and any(cell.is_recommender and cell.policy.kind.offers_unchosen for cell in cells),
        item_columns=[cell.method.setting for cell in cells if cell.method.kind == "column"],
    )


def _checked_cells(settings: Settings, dataset: Dataset, protocol: Protocol, clustering_names: list[str]) -> list[Cell]:
    """Return the run's cells: each policy with each clustering, and a per-segment copy if the settings ask for one.

    Raises:
        InputError: If the protocol cannot evaluate a cell, or a setting applies to none of the cells.
    """
    policies = settings.policies or [*protocol.default_policies(dataset), *_default_contextual(protocol, settings)]
    cells = make_cells(policies, clustering_names, settings.half_life, per_user=not protocol.has_runs)
    if settings.half_life and not any(cell.forgets for cell in cells):
        raise InputError("--half-life applies to counting policies, such as thompson, and this run has none")
    if settings.segments:
        cells += [replace(cell, segments=settings.segments) for cell in cells if not cell.meets_visitors]
    for cell in cells:
        protocol.check(cell)
    if any(cell.asks for cell in cells):
        # A plain-Python policy's signatures ask for optional arguments, so it is given the items' IDs and features.
        inputs = protocol.inputs or Inputs(dataset.items, {})
        described = Described(inputs.ids, None, list(map(typed_values, inputs.features)))
        cells = [replace(cell, described=described) if cell.asks else cell for cell in cells]
    uses_inputs = protocol.inputs and any(cell.asks or cell.is_contextual for cell in cells)
    if _names_context_columns(settings) and not uses_inputs:
        raise InputError("--attribute and --feature are for the policy contextual, which this run lacks")
    if settings.history is not None and not any(cell.is_contextual for cell in cells):
        raise InputError("--history is for the policy contextual, which this run lacks")
    return cells


def _names_context_columns(settings: Settings) -> bool:
    """Return whether the user gave `--attribute` or `--feature`."""
    return settings.attributes is not None or settings.features is not None


def _asks_for_contextual(settings: Settings) -> bool:
    """Return whether the user gave a setting that only the policy `contextual` uses."""
    return _names_context_columns(settings) or settings.history is not None


def _default_contextual(protocol: Protocol, settings: Settings) -> list[str]:
    """Return `["contextual"]` if that policy should join the default comparison, and otherwise an empty list.

    It needs a protocol that supports it and a clustering that is not a shuffled control. Then it joins if the user
    named columns for it, or if the run is small enough and the data has context, candidates' features, useful histories
    or item features beyond one category. If it is left out for the run's size, `protocol.notes` gets a note.
    """
    inputs = protocol.inputs
    if inputs is None:
        return []
    if settings.clusters and all(parse_clustering(name).shuffled for name in settings.clusters):
        return []
    if _asks_for_contextual(settings):
        return ["contextual"]
    impressions = protocol.horizon.impressions * settings.replicates
    if len(inputs.ids) > _MAX_CONTEXTUAL_ITEMS or impressions > _MAX_CONTEXTUAL_IMPRESSIONS:
        protocol.notes.append("At this size contextual is slow, and so is left out; --policy contextual runs it.")
        return []
    has_context = inputs.says_more_than_a_clustering or (protocol.log and protocol.log.pairs.keys)
    return ["contextual"] if has_context else []


def _supported_clusterings(items: pd.DataFrame, seed: int) -> list[str]:
    """Return "none" and the names of the default clusterings that the items' categories, vectors and text allow."""
    names = ["none"]
    first_categories = {categories[0] if categories else "" for categories in categories_of(items)}
    if len(first_categories) > 1:
        names.append("category")
    cluster_count = min(round(math.sqrt(len(items))), _MAX_DEFAULT_CLUSTERS)
    if "vector" in items:
        names.append(f"vectors:{cluster_count}")
    has_text = any(column in items for column in ("title", "text", "tags"))
    if has_text and len(items) >= _MIN_ITEMS_FOR_KMEANS:
        kmeans = Method("kmeans", str(cluster_count))
        try:
            fit_all([kmeans], items, seed)
        except InputError:  # The items have too little text to cluster.
            return names
        names.append(str(kmeans))
    return names
