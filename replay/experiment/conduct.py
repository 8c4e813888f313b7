"""One run from start to end: plan, play, judge, write."""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tlbandit.errors import InputError

from ..decide.findings import Findings, versions
from ..decide.launch import decide
from ..decide.verdict import judge
from ..settings import FILE_KEYS, READING_KEYS, Settings
from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from .folder import CATALOGUE, Folder
from .handover import describe_catalogue
from .plan import Plan, make_plan
from .runner import Progress, Runner
from .tracing import check_trace, trace
from .workers import LocalWorkers, Study, code_version


def conduct(settings: Settings, progress: Progress = lambda *_: None, home: Path | None = None) -> Findings:
    """Without `settings.out`, results go to a folder of their own under `home`, or else nowhere."""
    progress("Reading and clustering", 0, 0)
    check_trace(plan := make_plan(settings))
    settings, stored = plan.settings, plan.stored_settings()
    # Where the files lie, and how they are spelled, is no part of what a run is.
    shared = {key: value for key, value in stored.items() if key not in (*FILE_KEYS, *READING_KEYS)}
    shared |= {"data": shared.pop("fingerprint"), "code": _digest([code_version(), versions()])}
    identity = shared | {"policy code": _digest([cell.identity for cell in plan.cells if cell.own_code])}
    if own := [entry for entry in stored["clusters"] if not isinstance(entry, str)]:  # too long to keep whole
        identity["clusters"] = [*(settings.clusters or ()), _digest(own)]
    context = _digest({key: value for key, value in shared.items() if key not in ("policies", "clusters")})
    slug = re.sub(r"\W+", "-", re.split("[.:]", plan.dataset.name)[0])[:40]
    path = settings.out or (home and home / f"{slug}-{_digest(identity)[:8]}")
    study = Study(plan.protocol, {method: clusters.labels for method, clusters in plan.clusterings.items()})
    inputs = [*plan.dataset.files, *filter(None, [settings.experiment])]
    with ExitStack() as stack:
        workers = stack.enter_context(closing(_start_workers(study, settings)))
        folder = (
            stack.enter_context(closing(Folder(path, identity, stored, settings.overwrite, inputs))) if path else None
        )
        findings = _evaluate(plan, Runner(study, context, workers, folder, progress), path)
        if folder:
            from ..report.files import render  # matplotlib is slow to import

            progress("Writing the report", 0, 0)
            folder.finish(render(findings) | {CATALOGUE: json.dumps(describe_catalogue(findings))}, _details(findings))
    plan.protocol.stop[0] = 0  # nothing is under way, and a figure that is drawn later may need a replicate
    return findings


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]


def _start_workers(study: Study, settings: Settings) -> Any:
    if not settings.dask:
        return LocalWorkers(study, settings.jobs or 1)
    try:
        from .dask_workers import DaskWorkers
    except ImportError as error:
        raise InputError('--dask needs the dask extra: in a clone, pip install ".[dask]"') from error
    return DaskWorkers(study, settings.dask)


def _evaluate(plan: Plan, runner: Runner, path: Path | None) -> Findings:
    count = plan.protocol.fixed_replicates or plan.settings.replicates

    def play(cells: Sequence[Cell], replicates: range) -> list[Outcome]:
        return runner.outcomes(cells, replicates, "Confirming" if replicates.start else "Replaying")

    played = zip(plan.cells, play(plan.cells, range(count)), strict=True)
    ranked = sorted(played, key=lambda pair: (-pair[1].scores.mean(), pair[0].segments, pair[0].label))
    if plan.protocol.obstacle:  # a ranking would be a figure too, so the cell that needs no tuning goes first
        ranked.sort(key=lambda pair: (pair[0].policy_name != "hierarchical", plan.cells.index(pair[0])))
    cells, outcomes = [cell for cell, _ in ranked], [outcome for _, outcome in ranked]
    notes = (
        plan.dataset.notes
        + plan.protocol.notes
        + list(dict.fromkeys(outcome.note for outcome in outcomes if outcome.note))
    )
    resumed = runner.reused
    verdict = judge(plan.protocol, cells, outcomes, play, count)
    leader = cells.index(verdict.best)  # further replicates may have changed it
    cells.insert(0, cells.pop(leader))
    outcomes.insert(0, outcomes.pop(leader))
    return Findings(
        plan.settings,
        plan.dataset,
        plan.protocol,
        plan.clusterings,
        cells,
        outcomes,
        verdict,
        decide(plan.protocol, verdict, outcomes[0], len(cells)),
        notes,
        path,
        resumed,
        trace(plan),
    )


def _details(findings: Findings) -> dict[str, Any]:
    verdict = findings.verdict
    return {
        **({"decision": launch.decision, "launch": asdict(launch)} if (launch := findings.launch) else {}),
        "origins": findings.protocol.origins,
        "verdict": {
            "best": verdict.best.label,
            "tied": [cell.label for cell in verdict.tied],
            "confirmed": verdict.confirmed and asdict(verdict.confirmed),
            "gains": {role: asdict(gain) for role, gain in verdict.gains.items()},
            "sentences": verdict.sentences,
        },
    }
