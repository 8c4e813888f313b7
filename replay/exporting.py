"""From a results folder to a bandit that a service can load."""

import json
import warnings
from pathlib import Path

import numpy as np

from bandits import Bandit, Segment, SegmentedBandit
from bandits.checkpoint import Checkpoint
from bandits.policies.registry import from_stored
from bandits.storage.migrations import policy_from_1
from clustering import Clusters, parse_clustering
from tlbandit.errors import InputError, counted

from .experiment.folder import CATALOGUE, RESULTS, read_record
from .simulate.cells import import_policy, source_digest


def export(
    folder: str | Path, policy: str | None = None, clusters: str | None = None, segments: str | None = None
) -> Bandit:
    """The best cell of a finished run, as a bandit to serve. From a log, it starts with the log's counts.

    If the run's decision was to keep what runs today, this warns.

    Args:
        folder: The run's results. If its policy is one's own, that module is imported.
        policy: Take the best cell with this policy, as the run named it.
        clusters: Likewise, with this clustering.
        segments: Likewise, with these segments, or "none".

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
    """The bandit, and sentences on what it is."""
    record = read_record(folder)
    if not (folder / RESULTS).exists():
        raise InputError(f"the run in {folder} is not finished; repeat its command first")
    try:
        catalogue = json.loads((folder / CATALOGUE).read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise InputError(f"{folder / CATALOGUE} cannot be read; repeat the run's command to write it again") from error
    cell = _choose(catalogue["cells"], {"policy": policy, "clusters": clusters, "segments": segments}, folder)
    if cell["runs"] is None:
        raise InputError(
            f"{cell['policy']} cannot be exported. Plain-Python policies have no saved form, and a recommender "
            "for one person is saved by `tlbandit recommend --save`"
        )
    items, method, assignment = catalogue["items"], parse_clustering(cell["clusters"]), None
    if method.kind != "none":
        stored = catalogue["clusterings"][str(method.source)]
        fitted = Clusters(np.array(stored["labels"]), stored["names"])
        if method.shuffled:
            fitted = fitted.shuffled(np.random.default_rng(record["identity"]["seed"]))
        assignment = dict(zip(items, fitted.assignment, strict=True))

    stored = policy_from_1(cell["runs"]) if record["tlbandit_results_format"] == 1 else cell["runs"]
    runs = from_stored(stored, import_policy)
    if cell.get("source", "") != source_digest(runs):
        raise InputError(f"the code of {cell['policy']} has changed since the run in {folder}; run it again first")

    # A folder of format 1 has none of these, nor `in_stores`.
    off_offer, clicks = set(catalogue.get("off_offer", ())), catalogue.get("clicks", ())
    rows = {item: row for row, item in enumerate(items) if row not in off_offer}

    def start(history: dict | None) -> Bandit:
        bandit = Bandit(
            runs,
            list(rows),
            assignment and {item: assignment[item] for item in rows},
            None,
            catalogue.get("reward_scale"),
            {item: catalogue["features"][row] for item, row in rows.items()} if catalogue.get("features") else None,
        )
        if cell.get("checkpoint"):
            counts = {item: history["counts"][row] for item, row in rows.items()} if history else {}
            bandit._learner.adopt(Checkpoint.loads(cell["checkpoint"]), counts)
        elif history:
            bandit.warm_start(
                *({item: history[part][row] for item, row in rows.items()} for part in ("counts", "corrected"))
            )
        if positions := catalogue.get("positions"):
            bandit._learner.know_positions(positions)
        return bandit

    sentences = [
        f"Exported {cell['policy']} with clusters {cell['clusters']}, over {counted(len(rows), 'item')}. "
        "Their IDs are text."
    ]
    if off_offer:
        sentences.append(
            f"It leaves out {counted(len(off_offer), 'item')} that the log never showed, or that were not on "
            "offer at its end."
        )
    if history := catalogue["history"]:
        shown = [history["counts"][row][0] for row in rows.values()]
        sentences.append(
            f"It starts with the log's {counted(sum(shown), 'impression')}{' of its own items' * bool(off_offer)}."
        )
        if untried := shown.count(0):
            sentences.append(
                f"The log never showed {counted(untried, 'item')}, and most policies will spend their first "
                "picks on those."
            )
    if cell["segments"] == "none":
        bandit = start(history)
    else:
        parts = catalogue["segments"]
        bandit = SegmentedBandit(
            [Segment(part["name"], part["conditions"]) for part in parts], [start(part["history"]) for part in parts]
        )
        sentences.append(f"Pass each call a `visitor`; the segments are: {'; '.join(part['name'] for part in parts)}.")
    if names := bandit._learner.attributes:
        sentences.append(f"Pass each call a `visitor` with: {', '.join(names)}.")
    if history:
        in_stores = catalogue.get("in_stores", {}).items()
        bandit._has_counted(
            {store: {item: own[item] for item in own if item in rows} for store, own in in_stores}, clicks
        )
    if catalogue.get("was_restricted"):
        sentences.append("Pass each call `among` or `exclude`, as in the log: the run's figures keep to those items.")
    if bandit.reward_scale:
        sentences.append("Its rewards are amounts from 0 up: report each with `click(id, item, amount)` or `update`.")
    if history and catalogue.get("start") == "cold":
        sentences.append("The run's figures are for a cold start. To judge this file, run again with --start warm.")
    is_leader = cell is catalogue["cells"][0]
    if not is_leader and cell.get("lift"):
        change = "{:+z.1%} ({:+z.1%} to {:+z.1%})".format(*cell["lift"])
        sentences.insert(0, f"This is not the run's leader. Its own lift over the log's mean is {change}.")
    if (launch := record.get("launch")) and (is_leader or launch["decision"] == "keep"):
        sentences.insert(0, launch["headline"])
    return bandit, [*sentences, f"The run's verdict: {record['verdict']['sentences'][0]}"]


def _choose(cells: list[dict], asked: dict[str, str | None], folder: Path) -> dict:
    for key, wanted in asked.items():
        matching = [cell for cell in cells if wanted is None or cell[key].lower() == wanted.lower()]
        if not matching:
            raise InputError(
                f"the run in {folder} has no {key} {wanted!r}; it has "
                f"{', '.join(dict.fromkeys(cell[key] for cell in cells))}"
            )
        cells = matching
    return cells[0]
