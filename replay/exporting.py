"""Building a bandit that a service can load from the results folder of a finished run.

The folder's `catalogue.json`, whose content comes from `experiment.handover`, describes the items and each cell (one
policy with one clustering). Older folders lack some of its keys, which are therefore read with `get`.
"""

import json
import warnings
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bandits import Bandit, Segment, SegmentedBandit
from bandits.account import StoredCounts
from bandits.checkpoint import Checkpoint
from bandits.learners.contextual.learner import ContextualLearner
from bandits.learners.counting import CountingLearner
from bandits.migrations.archives import upgrade_exported_cell
from bandits.migrations.format_1 import UNNAMED_STORE
from bandits.policies.registry import from_stored, import_policy
from bandits.policies.two_level import AnyPolicy
from bandits.requirements import CANDIDATES, NO_REPEATS
from bandits.storage.ids import from_key, key_of
from clustering import Clusters, parse_clustering
from tlbandit.errors import InputError, counted

from .decide.statistics import Interval
from .experiment.folder import CATALOGUE, RESULTS, read_record
from .report.wording import spell_lift
from .simulate.cells import source_digest

_JsonObject = dict[str, Any]


def export(
    folder: str | Path, policy: str | None = None, clusters: str | None = None, segments: str | None = None
) -> Bandit:
    """Return a finished run's best cell (one policy with one clustering) as a bandit that is ready to serve.

    If the run was on a log, the bandit is warm-started from that log. If the run's decision was to keep the production
    system, a `UserWarning` says so.

    Args:
        folder: The run's results folder. If the policy is user-written, its module is imported.
        policy: Consider only the cells with this policy, spelt as in the run's results.
        clusters: Consider only the cells with this clustering.
        segments: Consider only the cells with this `segments` setting, or "none" for those without segments.

    Example:
        >>> import replay
        >>> _ = replay.run("world:items=20", policies="ucb1", clusters="none", replicates=5, out="results")
        >>> export("results")
        <Bandit ucb1 over 20 items>
    """
    bandit, sentences = export_cell(Path(folder), policy, clusters, segments)
    if read_record(Path(folder)).get("decision") == "keep":
        warnings.warn(sentences[0], stacklevel=2)
    return bandit


def export_cell(
    folder: Path, policy: str | None, clusters: str | None, segments: str | None
) -> tuple[Bandit, list[str]]:
    """Return a bandit for the best matching cell of the run in `folder`, and sentences that describe it to the user.

    `policy`, `clusters` and `segments` each restrict the choice of cell, unless they are None. If the run's decision
    was to keep the production system, the first sentence says so.

    Raises:
        InputError: If the run is unfinished, no cell matches, or the cell's policy cannot be exported.
    """
    record = read_record(folder)
    catalogue = _read_catalogue(folder)
    cell = _best_matching_cell(
        catalogue["cells"], {"policy": policy, "clusters": clusters, "segments": segments}, folder
    )
    cell.update(upgrade_exported_cell(record["tlbandit_results_format"], cell))
    if cell["runs"] is None:
        raise InputError(
            f"{cell['policy']} cannot be exported. The baselines linucb and lints and plain-Python policies have no "
            "saved form, so run and export contextual instead. A recommender for one person is saved by "
            "`tlbandit recommend --save`"
        )
    cluster_of = _cluster_assignment(cell, catalogue, record)
    running_policy = _load_policy(cell, folder)
    bandit = _build_bandit(running_policy, cluster_of, cell, catalogue)
    sentences = [
        *_describe_decision(cell, catalogue, record),
        *_describe_contents(cell, catalogue),
        *_describe_usage(bandit, cell, catalogue),
    ]
    is_decided = record.get("launch", {}).get("lift") and cell is catalogue["cells"][0]
    if not is_decided:  # Otherwise the launch decision has said what there is to say about this policy.
        sentences.append(f"The run's verdict: {record['verdict']['sentences'][0]}")
    return bandit, sentences


def _read_catalogue(folder: Path) -> _JsonObject:
    """Return the content of the folder's `catalogue.json`. Raise `InputError` if it is unreadable or not yet final."""
    if not (folder / RESULTS).exists():
        raise InputError(f"the run in {folder} is not finished; repeat its command first")
    try:
        return json.loads((folder / CATALOGUE).read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise InputError(f"{folder / CATALOGUE} cannot be read; repeat the run's command to write it again") from error


def _best_matching_cell(cells: list[_JsonObject], filters: dict[str, str | None], folder: Path) -> _JsonObject:
    """Return the first of `cells`, which are ordered best first, whose fields equal `filters`, ignoring case.

    A filter of None matches every cell. If no cell matches, an `InputError` lists the values that are available.
    """
    for field, wanted in filters.items():
        matching = [cell for cell in cells if wanted is None or cell[field].lower() == wanted.lower()]
        if not matching:
            available = dict.fromkeys(cell[field] for cell in cells)
            raise InputError(f"the run in {folder} has no {field} {wanted!r}; it has {', '.join(available)}")
        cells = matching
    return cells[0]


def _cluster_assignment(cell: _JsonObject, catalogue: _JsonObject, record: _JsonObject) -> dict[Hashable, Any] | None:
    """Return a dict from each item's ID to its cluster in this cell, or None if the cell uses no clustering."""
    method = parse_clustering(cell["clusters"])
    if method.kind == "none":
        return None
    stored = catalogue["clusterings"][str(method.source)]
    clusters = Clusters(np.array(stored["labels"]), stored["names"])
    if method.shuffled:
        clusters = clusters.shuffled(np.random.default_rng(record["identity"]["seed"]))
    return dict(zip(_served_ids(catalogue).values(), clusters.assignment, strict=True))


def _load_policy(cell: _JsonObject, folder: Path) -> AnyPolicy:
    """Return the policy that the cell ran. Raise `InputError` if it is user-written and its code has since changed."""
    policy = from_stored(cell["runs"], import_policy)
    if cell.get("source", "") != source_digest(policy):
        raise InputError(f"the code of {cell['policy']} has changed since the run in {folder}; run it again first")
    return policy


def _served_ids(catalogue: _JsonObject) -> dict[str, Hashable]:
    """Return a dict from the text of each of the catalogue's items to the ID that the exported bandit gives it.

    That is the text, unless the run was on a decision log whose service had other IDs, such as integers.
    """
    keys = catalogue.get("served_keys", {})
    return {text: from_key(keys[text]) if text in keys else text for text in catalogue["items"]}


def _exported_rows(catalogue: _JsonObject) -> dict[Hashable, int]:
    """Return a dict from the ID of each item that the bandit will offer to its index in the catalogue's lists."""
    excluded_rows = set(catalogue.get("off_offer", ()))
    return {item: row for row, item in enumerate(_served_ids(catalogue).values()) if row not in excluded_rows}


def _by_item(values: list[Any], row_of: dict[Hashable, int]) -> dict[Hashable, Any]:
    """Return a dict from each item in `row_of` to its entry in `values`, which has one for each catalogue item."""
    return {item: values[row] for item, row in row_of.items()}


def _build_bandit(
    policy: AnyPolicy, cluster_of: dict[Hashable, Any] | None, cell: _JsonObject, catalogue: _JsonObject
) -> Bandit:
    """Return the bandit for a cell in its starting state. It is a `SegmentedBandit` if the cell has segments."""
    if cell["segments"] == "none":
        bandit = _build_single_bandit(policy, cluster_of, cell, catalogue, catalogue["history"])
    else:
        stored_segments = catalogue["segments"]
        segments = [Segment(stored["name"], stored["conditions"]) for stored in stored_segments]
        bandits = [
            _build_single_bandit(policy, cluster_of, cell, catalogue, stored["history"]) for stored in stored_segments
        ]
        bandit = SegmentedBandit(segments, bandits)

    bandit.requires = cell.get("requires", ())
    if CANDIDATES in bandit.requires:
        bandit._was_evaluated_on(catalogue["candidate_fields"], _left_out_candidates(catalogue, bandit))
    if catalogue["history"]:
        # Tell the bandit which of the log's counts a shared store also holds, and which clicks came last, so that it
        # counts neither twice.
        exported = _exported_rows(catalogue)
        ids = _served_ids(catalogue)
        in_stores = []
        for store, totals in catalogue.get("in_stores", {}).items():
            counts = {key_of(ids[text]): [*totals[text], 0.0, 0.0] for text in totals if ids.get(text) in exported}
            in_stores.append(StoredCounts(store, counts, is_upper_bound=store == UNNAMED_STORE))
        bandit._has_counted(in_stores, catalogue.get("clicks", ()))
    return bandit


def _left_out_candidates(catalogue: _JsonObject, bandit: Bandit) -> list[Hashable]:
    """Return the IDs that the log's lists of candidates may hold, and that its exported `bandit` does not offer.

    A decision log has the type of only those IDs that it showed, so any other has the type that they all have.
    """
    has_integers = all(type(item) is int for item in bandit.items)
    unshown = [int(text) if has_integers and text.isdecimal() else text for text in catalogue["unshown_candidates"]]
    return [*unshown, *(item for item in _served_ids(catalogue).values() if item not in bandit)]


def _build_single_bandit(
    policy: AnyPolicy,
    cluster_of: dict[Hashable, Any] | None,
    cell: _JsonObject,
    catalogue: _JsonObject,
    history: _JsonObject | None,
) -> Bandit:
    """Return one unsegmented bandit over the exported items, warm-started from `history` if there is one.

    `history` holds the log's raw and corrected counts, for all visitors or for one segment. A contextual cell starts
    from its checkpoint instead, and takes only the raw counts from `history`.
    """
    row_of = _exported_rows(catalogue)
    features = catalogue.get("features")
    bandit = Bandit(
        policy,
        list(row_of),
        clusters=None if cluster_of is None else {item: cluster_of[item] for item in row_of},
        reward_scale=catalogue.get("reward_scale"),
        features=_by_item(features, row_of) if features else None,
    )
    counts = _by_item(history["counts"], row_of) if history else {}
    learner = bandit._learner
    if isinstance(learner, ContextualLearner):
        checkpoint = Checkpoint.loads(cell["checkpoint"])
        ids = _served_ids(catalogue)
        learner.adopt(replace(checkpoint, keys=[key_of(ids[str(from_key(key))]) for key in checkpoint.keys]), counts)
    elif history:
        bandit.warm_start(counts, corrected=_by_item(history["corrected"], row_of))
    if catalogue.get("positions") and isinstance(learner, CountingLearner):
        learner.positions.start_from(catalogue["positions"])
    return bandit


def _describe_decision(cell: _JsonObject, catalogue: _JsonObject, record: _JsonObject) -> list[str]:
    """Return sentences on the run's launch decision if it bears on this cell, and on the lift of a runner-up."""
    sentences: list[str] = []
    is_leader = cell is catalogue["cells"][0]
    launch = record.get("launch")
    if launch and (is_leader or launch["decision"] == "keep"):
        sentences += filter(None, [launch["headline"], launch.get("forecast")])
    if not is_leader and cell.get("lift"):
        lift = spell_lift(Interval(*cell["lift"]))
        sentences.append(f"This is not the run's leader. Its own lift over production is {lift}.")
    return sentences


def _describe_contents(cell: _JsonObject, catalogue: _JsonObject) -> list[str]:
    """Return sentences on the exported bandit's policy, its items and the impressions that it starts with."""
    row_of = _exported_rows(catalogue)
    id_types = "have the types that the logging service used" if catalogue.get("served_keys") else "are strings"
    clusters = "" if cell["clusters"] == "none" else f" with {cell['clusters']} clusters"
    sentences = [f"Exported {cell['policy']}{clusters}, over {counted(len(row_of), 'item')}. Item IDs {id_types}."]
    excluded_count = len(set(catalogue.get("off_offer", ())))
    if excluded_count:
        sentences.append(
            f"It leaves out {counted(excluded_count, 'item')} that the log never showed, or that were no longer "
            "available at its end."
        )
    if unshown := catalogue.get("unshown_candidates"):
        sentences.append(
            f"The log's lists have {counted(len(unshown), 'candidate')} that it never showed. The forecast skipped "
            "them, and so does the bandit until you `add` them."
        )
    if history := catalogue["history"]:
        impressions = [shown for shown, _ in _by_item(history["counts"], row_of).values()]
        qualifier = " of the exported items" if excluded_count else ""
        sentences.append(f"It is warm-started with the log's {counted(sum(impressions), 'impression')}{qualifier}.")
        if never_shown := impressions.count(0):
            sentences.append(
                f"The log never showed {counted(never_shown, 'item')}, and most policies will spend their first "
                "picks on those."
            )
    return sentences


def _describe_usage(bandit: Bandit, cell: _JsonObject, catalogue: _JsonObject) -> list[str]:
    """Return sentences on what callers must pass to the bandit, and a warning if the run evaluated a cold start."""
    sentences = []
    if cell["segments"] != "none":
        segment_names = [segment["name"] for segment in catalogue["segments"]]
        sentences.append(f"Pass each call a `visitor`; the segments are: {'; '.join(segment_names)}.")
    learner = bandit._learner
    if isinstance(learner, ContextualLearner) and learner.attributes:
        sentences.append(f"Pass each call a `visitor` with: {', '.join(learner.attributes)}.")
    if isinstance(learner, ContextualLearner) and catalogue.get("candidate_fields"):
        fields = ", ".join(catalogue["candidate_fields"])
        sentences.append(f"Pass each call its candidates as `among={{item: features}}`, with: {fields}.")
    elif CANDIDATES in bandit.requires:
        sentences.append("Pass each call its candidates as `among`: the run evaluated re-ranking those.")
    elif catalogue.get("was_restricted") and NO_REPEATS not in bandit.requires:
        sentences.append("Pass each call `among` or `exclude`, as in the log: the run assumed that restriction.")
    if isinstance(learner, ContextualLearner) and learner.describer.history:
        sentences.append("Pass each call the visitor's `history`, as the run assumed.")
    if NO_REPEATS in bandit.requires:
        sentences.append(
            "A visitor must not get an item twice: pass theirs as `history` or `exclude`, or omit them from `among`."
        )
    if bandit.reward_scale:
        sentences.append("Its rewards are amounts from 0 up: report each with `click(id, item, amount)` or `update`.")
    if catalogue["history"] and catalogue.get("start") == "cold":
        sentences.append(
            "The run's estimates are for a cold start. To evaluate this file, run again with --start warm."
        )
    return sentences
