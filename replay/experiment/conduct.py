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

from ..decide.launch import decide
from ..decide.verdict import Verdict, judge
from ..protocols.log import Log
from ..report.findings import Findings, versions
from ..settings import FILE_KEYS, READING_KEYS, Settings
from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from .folder import CATALOGUE, Folder
from .handover import describe_catalogue
from .plan import Plan, make_plan
from .runner import Progress, Runner
from .tracing import check_trace, trace
from .workers import LocalWorkers, Study, Workers, code_version


def conduct(settings: Settings, progress: Progress = lambda *_: None, home: Path | None = None) -> Findings:
    """Carry out a run. Without `settings.out`, its results go to a new folder under `home`, or else nowhere."""
    progress("Reading and clustering", 0, 0)
    check_trace(plan := make_plan(settings))
    settings, stored = plan.settings, plan.stored_settings()
    # Where the files lie, and how they are spelled, is no part of what a run is.
    shared = {key: value for key, value in stored.items() if key not in (*FILE_KEYS, *READING_KEYS)}
    shared |= {"data": shared.pop("fingerprint"), "code": _digest([code_version(), versions()])}
    identity = shared | {"policy code": _digest([cell.identity for cell in plan.cells if cell.own_code])}
    if mappings := [entry for entry in stored["clusters"] if not isinstance(entry, str)]:  # too long to keep whole
        identity["clusters"] = [*(settings.clusters or ()), _digest(mappings)]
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
    plan.protocol.horizon.stop[0] = 0  # nothing is under way, and a figure that is drawn later may need a replicate
    return findings


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]


def _start_workers(study: Study, settings: Settings) -> Workers:
    if not settings.dask:
        return LocalWorkers(study, settings.jobs or 1)
    try:
        from .dask_workers import DaskWorkers
    except ImportError as error:
        raise InputError('--dask needs the dask extra: in a clone, pip install ".[dask]"') from error
    return DaskWorkers(study, settings.dask)


def _evaluate(plan: Plan, runner: Runner, path: Path | None) -> Findings:
    """Simulate the plan's cells, rank those that the data can speak for, and decide on a launch."""
    protocol = plan.protocol
    count = protocol.fixed_replicates or plan.settings.replicates

    def play(cells: Sequence[Cell], replicates: range) -> list[Outcome]:
        return runner.outcomes(cells, replicates, "Confirming" if replicates.start else "Replaying")

    estimated: list[tuple[Cell, Outcome]] = []
    withheld: list[tuple[Cell, Outcome]] = []
    for cell, outcome in zip(plan.cells, play(plan.cells, range(count)), strict=True):
        is_withheld = isinstance(protocol, Log) and protocol.withholds(outcome)
        (withheld if is_withheld else estimated).append((cell, outcome))
    resumed = runner.reused
    estimated.sort(key=lambda pair: (-pair[1].scores.mean(), pair[0].segments, pair[0].label))
    # Ranking the withheld cells would give their estimates away, so the one that needs no tuning goes first.
    withheld.sort(key=lambda pair: pair[0].policy_name != "hierarchical")
    if estimated:
        verdict = judge(protocol, [cell for cell, _ in estimated], [outcome for _, outcome in estimated], play, count)
        estimated.sort(key=lambda pair: pair[0] is not verdict.best)  # further replicates may have changed the leader
    else:
        verdict = Verdict(withheld[0][0], [cell for cell, _ in withheld[1:]])
    contenders = [outcome for cell, outcome in estimated if cell is verdict.best or cell in verdict.tied]
    return Findings(
        plan.settings,
        plan.dataset,
        protocol,
        plan.clusterings,
        [cell for cell, _ in estimated + withheld],
        [outcome for _, outcome in estimated + withheld],
        len(estimated),
        verdict,
        decide(protocol, verdict, contenders) if isinstance(protocol, Log) else None,
        path,
        resumed,
        trace(plan, [cell for cell in plan.cells if any(cell is other for other, _ in estimated)]),
    )


def _details(findings: Findings) -> dict[str, Any]:
    """Return what `run.json` says about the finished run."""
    verdict, details = findings.verdict, dict[str, Any]()
    if launch := findings.launch:
        details |= {"decision": launch.decision, "launch": asdict(launch)}
    if findings.evidence:
        details["evidence"] = findings.evidence
    return details | {
        "origins": findings.origins,
        "verdict": {
            "best": verdict.best.label,
            "tied": [cell.label for cell in verdict.tied],
            "confirmed": verdict.confirmed and asdict(verdict.confirmed),
            "gains": {role: asdict(gain) for role, gain in verdict.gains.items()},
            "sentences": findings.verdict_sentences,
        },
    }
